//! Warnings and findings beside a result. They go to standard error, unless the caller collects them.

use std::cell::RefCell;
use std::io::Write;

tokio::task_local! {
    static COLLECTED: RefCell<Vec<String>>;
}

/// One line.
#[macro_export]
macro_rules! note {
    ($($format:tt)*) => { $crate::notes::add(format!($($format)*)) };
}

pub fn add(text: String) {
    if are_collected() {
        COLLECTED.with(|all| all.borrow_mut().push(text));
    } else {
        line(std::io::stderr(), &text);
    }
}

pub fn are_collected() -> bool {
    COLLECTED.try_with(|_| ()).is_ok()
}

/// Gives the work's result, and what it noted.
pub async fn collect<T>(work: impl Future<Output = T>) -> (T, Vec<String>) {
    COLLECTED.scope(RefCell::default(), async { (work.await, COLLECTED.with(RefCell::take)) }).await
}

/// Text from users and clusters cannot drive the terminal, and a closed pipe is no error.
pub fn line(mut to: impl Write, text: &str) {
    let mut safe = String::with_capacity(text.len() + 1);
    for character in text.chars().chain(['\n']) {
        match character {
            // This escape is also valid inside a JSON string.
            c if c.is_control() && c != '\n' && c != '\t' => safe += &format!("\\u{:04x}", u32::from(c)),
            c => safe.push(c),
        }
    }
    if let Err(error) = to.write_all(safe.as_bytes())
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        _ = writeln!(std::io::stderr(), "error: cannot write the output: {error}");
        std::process::exit(2);
    }
}
