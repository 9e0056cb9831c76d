//! Keys as text: parts between dots. A backslash makes the next character part of a name.

pub type Path = Vec<String>;

pub fn parse(text: &str) -> Path {
    let (mut parts, mut part, mut characters) = (Vec::new(), String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '.' => parts.push(std::mem::take(&mut part)),
            '\\' => part.push(characters.next().unwrap_or('\\')),
            other => part.push(other),
        }
    }
    parts.push(part);
    parts
}

pub fn format(path: &[impl AsRef<str>]) -> String {
    Vec::from_iter(path.iter().map(|part| part.as_ref().replace('\\', r"\\").replace('.', r"\."))).join(".")
}
