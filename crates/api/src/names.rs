//! Kubernetes' rules for names and labels. Each check returns what to fix.

fn edged(text: &str, max: usize, edge: impl Fn(char) -> bool, inner: &str) -> bool {
    text.len() <= max
        && text.starts_with(&edge)
        && text.ends_with(&edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn lower(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn rule(holds: bool, text: &str, what: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{:?} is not valid: {what}", crate::clip(text, 80))) }
}

/// The name of a namespace or a target.
pub fn dns_label(text: &str) -> Result<(), String> {
    let what = "use at most 63 lower-case letters, digits and '-', with a letter or digit at each end";
    rule(edged(text, 63, lower, "-"), text, what)
}

/// The name of most objects.
pub fn dns_subdomain(text: &str) -> Result<(), String> {
    let what = "use at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end";
    rule(text.len() <= 253 && text.split('.').all(|part| edged(part, 253, lower, "-")), text, what)
}

/// The key of a label or an annotation.
pub fn label_key(text: &str) -> Result<(), String> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    let holds =
        edged(name, 63, |c| c.is_ascii_alphanumeric(), "-_.") && prefix.is_none_or(|p| dns_subdomain(p).is_ok());
    rule(holds, text, "a key is an optional DNS name and '/', then at most 63 letters, digits, '-', '_' and '.'")
}

pub fn label_value(text: &str) -> Result<(), String> {
    let what = "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    rule(text.is_empty() || edged(text, 63, |c| c.is_ascii_alphanumeric(), "-_."), text, what)
}

/// SHA-256, as it names a file.
pub fn digest(text: &str) -> Result<(), String> {
    let holds = text.len() == 64 && text.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
    rule(holds, text, "write the 64 lower-case hex digits that sha256sum prints")
}

/// Its lower-case words, with hyphens between.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-").to_ascii_lowercase()
}

/// Gives it in lower case, with two digits between colons.
pub fn mac_address(text: &str) -> Result<String, String> {
    let is_hex = |part: &&str| (1..=2).contains(&part.len()) && part.bytes().all(|c| c.is_ascii_hexdigit());
    let parts = Vec::from_iter(text.trim().splitn(7, [':', '-']));
    rule(parts.len() == 6 && parts.iter().all(is_hex), text, "write a MAC address like 00:1a:2b:3c:4d:5e")?;
    Ok(Vec::from_iter(parts.iter().map(|part| format!("{part:0>2}"))).join(":").to_lowercase())
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = crate::clip(word, 80).to_lowercase();
    let scored = candidates.into_iter().map(|known| (strsim::damerau_levenshtein(&word, &known.to_lowercase()), known));
    scored.min().filter(|(distance, _)| *distance <= (word.len() / 3).clamp(1, 3)).map(|(_, known)| known)
}
