//! The names and labels of the objects that a rollout gets.

use waveguide_api::resources::ocm::{OWNER, OWNER_NAMESPACE, OWNER_ROLLOUT};
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, clip, digest};

pub const SUFFIX: &str = "cluster-group-upgrades-operator/name-suffix";
pub const MAX_LABEL: usize = 63;

/// What a [`super::shelf::Shelf`] files an upgrade's objects under.
pub fn owner(cgu: &ClusterGroupUpgrade) -> String {
    cgu.key().to_string()
}

/// The same for a grant's holder. A Rollout goes by its UID.
pub fn owner_of(holder: &Reference) -> String {
    if holder.kind == Rollout::KIND { holder.uid.clone() } else { holder.key().to_string() }
}

/// A ClusterGroupUpgrade or a Rollout, as far as names go.
#[derive(Clone, Copy)]
pub enum Namer<'a> {
    Upgrade(&'a ClusterGroupUpgrade, &'a CguStatus),
    Rollout(&'a Rollout),
}

/// A name before its suffix, and the namespace in which it must be unique, if that is only one.
pub struct Desired {
    scope: String,
    pub name: String,
}

impl Desired {
    /// Its key in `status.safeResourceNames`.
    pub fn entry(&self) -> String {
        format!("{}/{}", self.scope, self.name)
    }
}

impl Namer<'_> {
    fn key(self) -> Key {
        match self {
            Self::Upgrade(cgu, _) => cgu.key(),
            Self::Rollout(rollout) => rollout.key(),
        }
    }

    pub fn placement(self, policy: &Key) -> Desired {
        let name = format!("{}-{}-placement", self.key().name, policy.name).to_lowercase();
        Desired { scope: policy.namespace.clone(), name }
    }

    pub fn subscription_view(self, subscription: &str) -> Desired {
        let Key { namespace, name } = self.key();
        Desired { scope: String::new(), name: format!("{name}-{namespace}-subscription-{subscription}").to_lowercase() }
    }

    pub fn work(self, template: &str) -> Desired {
        Desired { scope: String::new(), name: format!("{}.{template}", self.key().namespace) }
    }

    /// `None` until an upgrade's status has the name, as nothing is made under a name that is not on record.
    pub fn recorded(self, desired: &Desired) -> Option<String> {
        match self {
            Self::Upgrade(_, status) => status.safe_resource_names.get(&desired.entry()).cloned(),
            Self::Rollout(_) => Some(self.fresh(desired)),
        }
    }

    /// The suffix follows from the UID, so that every hub arrives at the same name.
    pub fn fresh(self, desired: &Desired) -> String {
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let (uid, stated) = match self {
            Self::Upgrade(cgu, _) => (cgu.id(), cgu.annotation(SUFFIX).filter(|it| !it.is_empty())),
            Self::Rollout(rollout) => (rollout.id(), None),
        };
        let drawn = || {
            let number = u64::from_str_radix(&digest(uid)[..16], 16).unwrap_or(0);
            let base = LETTERS.len() as u64;
            (0..5).map(|place| char::from(LETTERS[(number / base.pow(place) % base) as usize])).collect()
        };
        let suffix = stated.map_or_else(drawn, String::from);
        let stem = clip(&desired.name, 252_usize.saturating_sub(suffix.len() + desired.scope.len()));
        format!("{}-{suffix}", stem.trim_end_matches(|c: char| !c.is_ascii_alphanumeric() && c != '-'))
    }

    pub fn labels(self) -> Labels {
        match self {
            Self::Upgrade(cgu, _) => {
                [(OWNER.into(), cgu.name().into()), (OWNER_NAMESPACE.into(), cgu.ns().into())].into()
            }
            Self::Rollout(rollout) => [(OWNER_ROLLOUT.into(), rollout.id().into())].into(),
        }
    }

    pub fn action_labels(self) -> Labels {
        let Self::Upgrade(cgu, _) = self else { return self.labels() };
        let both = format!("{}-{}", cgu.ns(), cgu.name());
        [(OWNER.into(), clip(&both, MAX_LABEL).trim_end_matches(['-', '.']).into())].into()
    }

    pub fn owner(self) -> String {
        match self {
            Self::Upgrade(cgu, _) => owner(cgu),
            Self::Rollout(rollout) => rollout.id().into(),
        }
    }
}

/// The name that a template's ManifestWorks have, or will have.
pub fn work_name(cgu: &ClusterGroupUpgrade, status: &CguStatus, template: &str) -> String {
    let namer = Namer::Upgrade(cgu, status);
    let desired = namer.work(template);
    namer.recorded(&desired).unwrap_or_else(|| namer.fresh(&desired))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_to_fit_beside_its_scope() {
        let mut cgu = ClusterGroupUpgrade::at(&Key::new("n", "Up"));
        let policy = Key::new("scope", format!("{}.tail", "p".repeat(238)));
        let name = |cgu: &ClusterGroupUpgrade| {
            let namer = Namer::Upgrade(cgu, &cgu.status);
            namer.fresh(&namer.placement(&policy))
        };
        let drawn = name(&cgu);
        assert_eq!(drawn.rsplit_once('-').map(|(stem, suffix)| (stem.len(), suffix.len())), Some((241, 5)));
        cgu.metadata.annotations = Some([(SUFFIX.into(), "kuttl".into())].into());
        assert_eq!(name(&cgu), format!("up-{}-kuttl", "p".repeat(238)));
    }
}
