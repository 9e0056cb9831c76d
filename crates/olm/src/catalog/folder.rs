//! Reading a catalog from a folder. One thread cuts the files into documents, and the others parse them.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::mpsc::sync_channel;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use waveguide_api::yaml;

use super::Catalog;
use super::assemble::assemble;
use super::record::{self, Record};

/// Catalogs with inline manifests have JSON files of this order. YAML has the limit of its reader.
const MAX_FILE_BYTES: u64 = 512 << 20;
const MAX_THREADS: usize = 4;
const IGNORE_FILE: &str = ".indexignore";

/// One document's text.
struct Piece {
    file: String,
    /// How many lines come before it.
    above: usize,
    text: String,
    is_json: bool,
}

/// An error names the file, after `shown`, and the line.
pub fn read(root: &Path, shown: &Path) -> Result<Catalog, String> {
    let files = files(root).map_err(|why| format!("{}: {why}", shown.display()))?;
    let (send, receive) = sync_channel::<(usize, Piece)>(256);
    let (receive, parsed) = (Mutex::new(receive), Mutex::new(Vec::new()));
    let work = || {
        while let Ok((number, piece)) = { receive.lock().recv() } {
            let records = parse(&piece);
            parsed.lock().push((number, records));
        }
    };
    std::thread::scope(|scope| {
        let send = send;
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) {
            let thread = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work);
            thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        }
        let mut numbers = 0..;
        files.iter().try_for_each(|path| {
            let within = path.strip_prefix(root).ok().filter(|rest| !rest.as_os_str().is_empty());
            let file = within.map_or(shown.into(), |rest| shown.join(rest)).display().to_string();
            let mut found = |above, text: &str, is_json| {
                let piece = Piece { file: file.clone(), above, text: text.into(), is_json };
                _ = send.send((numbers.next().unwrap_or_default(), piece));
            };
            cut(path, &mut found).map_err(|error| place(&file, error.line as usize) + ": " + &error.message)
        })
    })?;
    let mut parsed = parsed.into_inner();
    parsed.sort_by_key(|(number, _)| *number);
    let records = parsed.into_iter().map(|(_, records)| records).collect::<Result<Vec<_>, _>>()?;
    let catalog = assemble(records.into_iter().flatten().collect())?;
    match catalog.packages.is_empty() {
        true => Err(format!("{}: holds no olm.package, so it is no catalog", shown.display())),
        false => Ok(catalog),
    }
}

fn place(file: &str, line: usize) -> String {
    if line == 0 { file.into() } else { format!("{file}:{line}") }
}

fn files(root: &Path) -> Result<Vec<PathBuf>, String> {
    std::fs::metadata(root).map_err(|error| error.to_string())?;
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false).add_custom_ignore_filename(IGNORE_FILE).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != IGNORE_FILE);
    let paths = walk.build().map(|entry| entry.map(ignore::DirEntry::into_path).map_err(|error| error.to_string()));
    paths.filter(|path| !path.as_ref().is_ok_and(|path| path.is_dir())).collect()
}

/// Gives `found` each document, with the number of lines above it and whether it is JSON.
fn cut(path: &Path, found: &mut impl FnMut(usize, &str, bool)) -> Result<(), yaml::Error> {
    let whole = |message: String| yaml::Error { line: 0, message };
    let metadata = std::fs::metadata(path).map_err(|error| whole(error.to_string()))?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(whole("is larger than 512 MiB, or no plain file; split or remove it".into()));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| whole(error.to_string()))?;
    let body = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    if body.trim_ascii_start().starts_with(b"{") {
        match serde_json::Deserializer::from_slice(body).into_iter::<&RawValue>().collect::<Result<Vec<_>, _>>() {
            Ok(values) => {
                let (mut above, mut counted) = (0, 0);
                for text in values.into_iter().map(RawValue::get) {
                    let start = text.as_ptr().addr() - body.as_ptr().addr();
                    above += body[counted..start].iter().filter(|byte| **byte == b'\n').count();
                    counted = start;
                    found(above, text, true);
                }
                return Ok(());
            }
            // It may still be YAML.
            Err(error) if yaml::read(&bytes).is_err() => return Err(json_fault(&error)),
            Err(_) => {}
        }
    }
    let text = yaml::decode(&bytes)?;
    drop(bytes);
    let (mut start, mut above, mut end, mut has_content) = (0, 0, 0, false);
    for (number, line) in text.split_inclusive('\n').enumerate() {
        if has_content && line.strip_prefix("---").is_some_and(|rest| !rest.starts_with(|c: char| !c.is_whitespace())) {
            found(above, &text[start..end], false);
            (start, above) = (end, number);
        }
        // A directive belongs to the document below it.
        has_content |= !line.starts_with(['%', '#', '\r', '\n']);
        end += line.len();
    }
    found(above, &text[start..], false);
    Ok(())
}

fn json_fault(error: &serde_json::Error) -> yaml::Error {
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    yaml::Error { line: error.line() as u64, message: format!("not valid JSON: {cause}") }
}

fn parse(Piece { file, above, text, is_json }: &Piece) -> Result<Vec<Record>, String> {
    let at = |line: u64| place(file, above + line.max(1) as usize);
    let values = match is_json {
        true => serde_json::from_str(text).map(|value| vec![value]).map_err(|error| json_fault(&error)),
        false => yaml::read_values(text),
    };
    let (mut records, first) = (Vec::new(), 1 + text.lines().take_while(|it| it.starts_with(['-', '#'])).count());
    for (index, value) in values.map_err(|error| format!("{}: {}", at(error.line), error.message))?.iter().enumerate() {
        // Lines are slow to keep, so only a fault is looked up.
        let locate = |why: String| {
            let documents = yaml::read(text.as_bytes()).unwrap_or_default();
            let field = why.split(':').next().unwrap_or_default();
            format!("{}: {why}", at(documents.get(index).map_or(1, |document| document.line_of(field))))
        };
        let found = record::read(value).map_err(locate)?;
        records.extend(found.map(|(package, content)| Record { place: at(first as u64), package, content }));
    }
    Ok(records)
}
