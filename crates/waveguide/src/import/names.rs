//! Maps free text to names that Kubernetes accepts, one to one.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::names::slug;
use waveguide_api::{clip, digest};

const MAX_BYTES: usize = 63;

/// A name that `rule` accepts stays. Any other becomes its lower-case words, and where two would then be the same,
/// it gains a hash of the original. So the order in the file plays no part.
pub fn assign<'a>(
    originals: impl IntoIterator<Item = &'a String>,
    prefix: &str,
    rule: fn(&str) -> Result<(), String>,
) -> BTreeMap<&'a String, String> {
    let whole = |original: &str| if prefix.is_empty() { original.to_owned() } else { format!("{prefix}-{original}") };
    let (valid, odd): (Vec<_>, Vec<_>) =
        BTreeSet::from_iter(originals).into_iter().partition(|it| rule(&whole(it)).is_ok());
    let mut names = BTreeMap::from_iter(valid.into_iter().map(|original| (original, whole(original))));
    let mut wanted = BTreeMap::<String, usize>::new();
    for name in names.values().cloned().chain(odd.iter().map(|original| slug(&whole(original)))) {
        *wanted.entry(name).or_default() += 1;
    }
    for original in odd {
        let mut name = slug(&whole(original));
        if wanted[&name] > 1 || name.is_empty() || name.len() > MAX_BYTES {
            let (stem, mut hash) = (clip(&name, MAX_BYTES - 7).trim_end_matches('-').to_owned(), original.clone());
            while wanted.contains_key(&name) {
                hash = digest(hash);
                name = format!("{}-{}", if stem.is_empty() { "node" } else { &stem }, &hash[..6]);
            }
            wanted.insert(name.clone(), 1);
        }
        names.insert(original, name);
    }
    names
}

#[test]
fn no_two_names_collide() {
    use waveguide_api::names::dns_label;
    let long = "x".repeat(70);
    let originals = ["a-1", "A-1", "a.1", "11-1.p1", "", "ø", "å", &long, &format!("{long}y")].map(String::from);
    let names = assign(&originals, "", dns_label);
    assert_eq!(BTreeSet::from_iter(names.values().filter(|name| dns_label(name).is_ok())).len(), originals.len());
    assert_eq!([&names[&originals[0]], &names[&originals[3]]], ["a-1", "11-1-p1"]);
    assert_eq!(names, assign(originals.iter().rev(), "", dns_label));
}
