//! Basic regular expressions, as `grep` reads them.

use regex::{Regex, RegexBuilder};

/// What is special only behind a backslash.
const SHY: &str = "(){}|+?";

pub fn basic(text: &str) -> Result<Regex, String> {
    let (mut pattern, mut letters, mut is_in_class) = (String::new(), text.chars(), false);
    while let Some(letter) = letters.next() {
        match letter {
            '\\' if !is_in_class => match letters.next() {
                Some(next) if SHY.contains(next) => pattern.push(next),
                next => pattern.extend([Some('\\'), next].into_iter().flatten()),
            },
            '*' if matches!(pattern.as_str(), "" | "^") => pattern.push_str(r"\*"),
            _ if SHY.contains(letter) || letter == '\\' => pattern.extend(['\\', letter]),
            _ => {
                is_in_class = letter == '[' || is_in_class && (letter != ']' || pattern.ends_with(':'));
                pattern.push(letter);
            }
        }
    }
    let built = RegexBuilder::new(&pattern).size_limit(1 << 20).build().ok().filter(|_| !text.is_empty());
    built.ok_or_else(|| format!("{:?} is no basic regular expression; write it like ^aws", crate::clip(text, 80)))
}

#[test]
fn a_pattern_is_read_as_grep_reads_it() {
    for (pattern, hit, miss) in
        [("^aws", "aws-ebs", "no-aws"), ("a+b", "a+b", "aab"), (r"\(x\|y\)z", "yz", "z"), ("[[:digit:]]$", "v1", "1v")]
    {
        assert!(basic(pattern).unwrap().is_match(hit) && !basic(pattern).unwrap().is_match(miss), "{pattern}");
    }
    assert!(["", "[a", r"a\"].iter().all(|it| basic(it).is_err()));
}
