//! Version ranges in OLM's syntax, which is not Cargo's: a bare version is exact, and pre-releases match.

use std::cmp::Ordering;
use std::fmt;

use semver::Version;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    text: String,
    /// Any of these, each of which is all of its tests.
    alternatives: Vec<Vec<Test>>,
}

/// Which side of a span a version may be on. The span is one version, or all that a wildcard covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Test {
    sides: &'static [Ordering],
    from: Version,
    /// The first version past a wildcard.
    until: Option<Version>,
}

const OPERATORS: [(&str, &[Ordering]); 9] = [
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("==", &[Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
    ("=", &[Ordering::Equal]),
    ("!", &[Ordering::Less, Ordering::Greater]),
    ("", &[Ordering::Equal]),
];

impl Range {
    pub fn parse(text: &str) -> Result<Self, String> {
        let alternatives = text.split("||").map(tests).collect::<Option<_>>();
        alternatives.map(|alternatives| Self { text: text.trim().into(), alternatives }).ok_or_else(|| {
            format!("{text:?} is no version range; write it like \">=1.2.0 <1.3.0 || 2.x\", without ^, ~ or commas")
        })
    }

    pub fn holds(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|tests| tests.iter().all(|test| test.sides.contains(&test.side(version))))
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Test {
    fn side(&self, version: &Version) -> Ordering {
        match (version.cmp_precedence(&self.from), &self.until) {
            (Ordering::Greater, Some(until)) if version.cmp_precedence(until).is_lt() => Ordering::Equal,
            (side, _) => side,
        }
    }
}

fn tests(text: &str) -> Option<Vec<Test>> {
    let (mut rest, mut all) = (text.trim(), Vec::new());
    while !rest.is_empty() {
        let (tail, sides) =
            OPERATORS.iter().find_map(|(sign, sides)| Some((rest.strip_prefix(sign)?.trim(), *sides)))?;
        let (word, tail) = tail.split_once(char::is_whitespace).unwrap_or((tail, ""));
        let (from, until) = span(word)?;
        all.push(Test { sides, from, until });
        rest = tail.trim();
    }
    (!all.is_empty()).then_some(all)
}

fn span(word: &str) -> Option<(Version, Option<Version>)> {
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    Some(match Vec::from_iter(word.split('.'))[..] {
        [major, "x"] | [major, "x", "x"] => {
            (Version::new(number(major)?, 0, 0), Some(Version::new(number(major)? + 1, 0, 0)))
        }
        [major, minor, "x"] => {
            let (major, minor) = (number(major)?, number(minor)?);
            (Version::new(major, minor, 0), Some(Version::new(major, minor + 1, 0)))
        }
        _ => (Version::parse(word).ok()?, None),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_follow_olm() {
        for (range, inside, outside) in [
            ("1.2.3", "1.2.3+build", "1.2.4"),
            (">= 1.18.0 < 1.24.0", "1.23.3", "1.24.0"),
            (">=1.3.0 <1.3.1", "1.3.1-rc1", "1.3.0-rc1"),
            ("<1.0.0 || >2.0.0 !=2.1.0", "0.9.0", "2.1.0"),
            ("!1.0.0", "1.0.1", "1.0.0"),
            ("1.x", "1.9.9", "2.0.0"),
            (">1.2.x", "1.3.0", "1.2.9"),
            ("<=1.2.x", "1.2.9", "1.3.0"),
            ("==1.0.0-x.1", "1.0.0-x.1", "1.0.0"),
        ] {
            let holds = |version: &str| Range::parse(range).unwrap().holds(&version.parse().unwrap());
            assert!(holds(inside) && !holds(outside), "{range}");
        }
        for bad in ["", "^1.2.3", "~1.2.3", "1.2", ">=", "1.0.0 ||", ">=1.0.0, <2.0.0", "v1.0.0", "(1.0.0)"] {
            assert!(Range::parse(bad).is_err(), "{bad}");
        }
    }
}
