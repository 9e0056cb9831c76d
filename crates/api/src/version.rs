//! The order of images' versions, which are free text.

/// What a pre-release has right after its numbers.
const EARLY: [&str; 5] = ["alpha", "beta", "dev", "pre", "rc"];

/// The numbers, whether it is a final release, and the number of the pre-release.
fn rank(version: &str) -> Option<(Vec<u64>, bool, u64)> {
    let (text, separators) = match version.split_once("RELEASE_M") {
        Some((_, release)) => (release, ['_', '.']),
        // A dotted number is the version even if a product's name with a digit comes first.
        None => {
            let is_dotted = |word: &&str| word.trim_matches('.').contains('.');
            let mut words = version.split(|c: char| !c.is_ascii_digit() && c != '.');
            (words.find(is_dotted).and_then(|word| version.get(version.find(word)?..)).unwrap_or(version), ['.', '-'])
        }
    };
    let (mut rest, mut numbers) = (text.trim_start_matches(|c: char| !c.is_ascii_digit()), Vec::new());
    while let Some((number, after)) = leading_number(rest) {
        numbers.push(number);
        rest = after;
        match after.strip_prefix(separators) {
            Some(next) => rest = next,
            None => break,
        }
    }
    numbers.first()?;
    while numbers.last() == Some(&0) {
        numbers.pop();
    }
    let rest = rest.trim_start_matches(['-', '_', '~']).to_lowercase();
    let early = EARLY.iter().find_map(|word| rest.strip_prefix(word));
    let number = early.and_then(|after| leading_number(after.trim_start_matches(['.', '-']))).map_or(0, |it| it.0);
    Some((numbers, early.is_none(), number))
}

fn leading_number(text: &str) -> Option<(u64, &str)> {
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((digits.parse().ok()?, rest))
}

/// False unless both have a number.
pub fn is_older(version: &str, than: &str) -> bool {
    rank(version).zip(rank(than)).is_some_and(|(version, than)| version < than)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_by_their_numbers() {
        for (older, newer) in [
            ("Mesh 60 Release RELEASE_M77-0-g1 host 2021", "RELEASE_M77_1-9-g2"),
            ("RELEASE_M81_PRE", "RELEASE_M81"),
            ("RELEASE_M9", "RELEASE_M80"),
            ("v1.9.3", "1.10"),
            ("2.0.0-rc.1", "2.0.0-rc2"),
            ("2.0.0-rc9", "2.0"),
            ("mesh60 1.2", "mesh5 1.3"),
            ("2026-01-31", "2026-02-01"),
            ("m80", "m81"),
        ] {
            assert!(is_older(older, newer) && !is_older(newer, older), "{older} and {newer}");
        }
        for (a, b) in [("1.2", "1.2.0"), ("", "1"), ("stable", "2"), ("RELEASE_M80-1-ga", "RELEASE_M80-7-gb")] {
            assert!(!is_older(a, b) && !is_older(b, a), "{a} and {b}");
        }
    }
}
