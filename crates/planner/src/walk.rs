//! Look-ups in the order of the names. Across a large fleet they take a fraction of the time that a search for each does.

use std::collections::btree_map::{BTreeMap, Iter};
use std::iter::Peekable;

use waveguide_api::Key;

pub trait Named {
    fn name(&self) -> &str;
}

impl Named for String {
    fn name(&self) -> &str {
        self
    }
}

/// Of a target, which has no namespace.
impl Named for Key {
    fn name(&self) -> &str {
        &self.name
    }
}

pub struct Walk<'a, K, V>(Peekable<Iter<'a, K, V>>);

impl<'a, K: Named, V> Walk<'a, K, V> {
    pub fn through(map: &'a BTreeMap<K, V>) -> Self {
        Self(map.iter().peekable())
    }

    /// Each name must come after the one before.
    pub fn to(&mut self, name: &str) -> Option<&'a V> {
        loop {
            match self.0.peek()?.0.name().cmp(name) {
                std::cmp::Ordering::Less => _ = self.0.next(),
                std::cmp::Ordering::Equal => return self.0.next().map(|(_, value)| value),
                std::cmp::Ordering::Greater => return None,
            }
        }
    }
}

#[test]
fn a_walk_finds_what_a_search_would() {
    let map = BTreeMap::from_iter(["b", "c", "e", "g"].map(|name| (Key::global(name), name)));
    let mut walk = Walk::through(&map);
    assert_eq!(["a", "c", "d", "e", "h"].map(|name| walk.to(name).copied()), [None, Some("c"), None, Some("e"), None]);
}
