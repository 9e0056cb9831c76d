//! Which of several files is for a version of the software or the firmware.

/// By which of Terragraph's four rules a file was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    Exact,
    /// The greatest release that is not newer.
    Release,
    Prefix,
    /// Nothing fits, so it is the latest.
    Fallback,
}

fn tokens(version: &str) -> Vec<&str> {
    let text = version.find("RELEASE_").map_or(version, |start| &version[start..]);
    text.split('(').next().unwrap_or_default().trim().split(['-', '_']).collect()
}

/// Major and minor. Both are 0 if it names no release.
pub fn release(version: &str) -> (u64, u64) {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        Some((digits.parse().ok()?, rest))
    }
    let joined = tokens(version).join("_");
    let Some((major, rest)) = joined.split("RELEASE_M").skip(1).find_map(number) else { return (0, 0) };
    (major, rest.strip_prefix('_').and_then(number).map_or(0, |(minor, _)| minor))
}

pub fn latest<'a>(files: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    files.max_by_key(|file| (release(file), *file))
}

pub fn software<'a>(version: &str, files: impl Iterator<Item = &'a str> + Clone) -> (Option<&'a str>, Match) {
    let (named, wanted) = (|name: &str| files.clone().find(|file| *file == name), release(version));
    if let Some(file) = named(version.trim()) {
        return (Some(file), Match::Exact);
    } else if wanted.0 > 0 {
        return (latest(files.filter(|file| release(file) <= wanted)), Match::Release);
    }
    let tokens = tokens(version);
    match (1..=tokens.len()).rev().find_map(|count| named(&tokens[..count].join("_"))) {
        Some(file) => (Some(file), Match::Prefix),
        None => (latest(files), Match::Fallback),
    }
}

pub fn firmware<'a>(version: &str, files: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    fn parts(version: &str) -> (&str, u64) {
        let split = version.rsplit_once('.').filter(|_| version.split('.').count() == 4);
        split.and_then(|(family, minor)| Some((family, minor.parse().ok()?))).unwrap_or((version, 0))
    }
    let (family, minor) = parts(version.trim());
    files.filter(|file| parts(file).0 == family && parts(file).1 <= minor).max_by_key(|file| parts(file).1)
}
