//! The objects of one kind, found by name or by the rollout whose labels they carry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use waveguide_api::resources::ocm::*;
use waveguide_api::{Key, Object};

use crate::Objects;

pub trait Owned: Object {
    fn owner(&self) -> Option<String> {
        owner_in(self.label_map())
    }
}

impl Owned for ManagedClusterView {}
impl Owned for ManagedClusterAction {}
impl Owned for ManifestWork {}

impl<T: Generable> Owned for Generated<T> {
    fn owner(&self) -> Option<String> {
        self.owner.clone()
    }
}

#[derive(Clone, Default)]
pub struct Shelf<T> {
    pub all: Objects<T>,
    owned: BTreeMap<String, BTreeSet<Key>>,
}

impl<T: Owned> Shelf<T> {
    /// Gives the object that was there.
    pub fn set(&mut self, key: &Key, new: Option<Arc<T>>) -> Option<Arc<T>> {
        let old = self.all.remove(key);
        if let Some(owner) = old.as_ref().and_then(|old| old.owner())
            && self.owned.get_mut(&owner).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            self.owned.remove(&owner);
        }
        if let Some(owner) = new.as_ref().and_then(|new| new.owner()) {
            self.owned.entry(owner).or_default().insert(key.clone());
        }
        self.all.extend(new.map(|new| (key.clone(), new)));
        old
    }

    /// Also those that are being deleted.
    pub fn of<'a>(&'a self, owner: &str) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.owned.get(owner).into_iter().flatten().filter_map(|key| self.all.get(key).map(|it| &**it))
    }

    pub fn owners(&self) -> impl Iterator<Item = &String> {
        self.owned.keys()
    }

    pub fn get(&self, key: &Key) -> Option<&T> {
        self.all.get(key).map(|it| &**it)
    }

    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a T> {
        within(&self.all, namespace)
    }
}

pub fn within<'a, T>(objects: &'a Objects<T>, namespace: &'a str) -> impl Iterator<Item = &'a T> {
    let from = objects.range(Key::new(namespace, "")..);
    from.take_while(move |(key, _)| key.namespace == namespace).map(|(_, it)| &**it)
}
