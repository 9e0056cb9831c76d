//! Free space.

use std::path::Path;

use crate::{Failure, Fault, bytes};

pub fn free(folder: &Path) -> std::io::Result<u64> {
    let stats = rustix::fs::statvfs(folder)?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}

/// Fails unless `needed` bytes fit, and leave `reserve`.
pub fn check(folder: &Path, needed: u64, reserve: u64) -> Result<(), Failure> {
    match free(folder)? {
        free if free >= needed.saturating_add(reserve) => Ok(()),
        free => Err(Fault::NoSpace.because(format!(
            "{} has {} free, but the image needs {}, and {} must stay free",
            folder.display(),
            bytes(free),
            bytes(needed),
            bytes(reserve)
        ))),
    }
}

/// Reads a size such as `512`, `64MiB` or `1.5G`. `MB` counts in thousands, and `M`, `Mi` and `MiB` in 1,024s.
pub fn parse(text: &str) -> Result<u64, String> {
    let (number, unit) = text.trim().split_at(text.trim().find(char::is_alphabetic).unwrap_or(text.trim().len()));
    let unit = unit.to_lowercase();
    let factor =
        ["k", "m", "g", "t"].into_iter().zip(1..).find_map(|(letter, power)| match unit.strip_prefix(letter)? {
            "" | "i" | "ib" => Some(1024f64.powi(power)),
            "b" => Some(1000f64.powi(power)),
            _ => None,
        });
    let size = number.trim().parse::<f64>().ok().zip(factor.or(["", "b"].contains(&&*unit).then_some(1.0)));
    let size = size.map(|(number, factor)| number * factor).filter(|size| (0.0..1e18).contains(size));
    size.map(|size| size as u64).ok_or("write a size like 512KiB, 64MiB or 2GiB".into())
}

#[test]
fn sizes_are_read_with_their_units() {
    assert_eq!(["0", "1.5K", "2 MiB", "2MB"].map(|it| parse(it).unwrap()), [0, 1536, 2 << 20, 2_000_000]);
    assert!(["", "-1", "1e9", "5 parsecs", "99999999T"].iter().all(|it| parse(it).is_err()));
}
