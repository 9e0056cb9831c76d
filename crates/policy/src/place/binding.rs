//! From bindings and policy sets to where each policy applies, and with which action.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::{Key, Object};

use super::{Fit, placer_id};

/// One way in which a policy is tied to a placement.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub placer: String,
    pub via: PlacedBy,
    pub restricted: bool,
    enforce: bool,
    excluded: BTreeSet<String>,
}

/// Every binding, by what it binds. Keys need not exist as objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Links {
    pub policies: BTreeMap<Key, Vec<Link>>,
    pub sets: BTreeMap<Key, Vec<Link>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placed {
    pub fit: Fit,
    /// Whether a binding overrides the policy's action.
    pub enforce: bool,
}

impl Links {
    pub fn new<'a>(
        bindings: impl IntoIterator<Item = &'a PlacementBinding>,
        set: impl Fn(&Key) -> Option<&'a PolicySet>,
    ) -> Self {
        let mut links = Self::default();
        for binding in bindings.into_iter().filter(|binding| binding.placement_ref.is_consistent()) {
            let (target, key) = (&binding.placement_ref, |name: &str| Key::new(binding.ns(), name));
            let mut via = PlacedBy { placement_binding: binding.name().into(), ..PlacedBy::default() };
            *if target.kind == Placement::KIND { &mut via.placement } else { &mut via.placement_rule } =
                target.name.clone();
            let link = Link {
                placer: placer_id(&target.kind, &key(&target.name)),
                via,
                restricted: !binding.sub_filter.is_empty(),
                enforce: binding.binding_overrides.remediation_action == Some(Action::Enforce),
                excluded: BTreeSet::new(),
            };
            for subject in binding.subjects.iter().filter(|subject| subject.api_group == POLICY_GROUP) {
                let bound = if subject.kind == Policy::KIND { &mut links.policies } else { &mut links.sets };
                bound.entry(key(&subject.name)).or_default().push(link.clone());
                let Some(set) = set(&key(&subject.name)).filter(|_| subject.kind == PolicySet::KIND) else { continue };
                for member in &set.spec.policies {
                    let exclusions = set.spec.exclusions.iter().filter(|exclusion| exclusion.policy_name == *member);
                    links.policies.entry(key(member)).or_default().push(Link {
                        excluded: exclusions.flat_map(|exclusion| exclusion.cluster_names.clone()).collect(),
                        via: PlacedBy { policy_set: subject.name.clone(), ..link.via.clone() },
                        ..link.clone()
                    });
                }
            }
        }
        links
    }
}

impl Placed {
    /// Whether these links place a policy on a cluster. `fit` says how a placement regards that cluster.
    pub fn by<'a>(
        links: impl IntoIterator<Item = &'a Link>,
        cluster: &str,
        fit: impl Fn(&str) -> Option<Fit>,
    ) -> Option<Self> {
        let (mut best, mut enforce) = (None, false);
        for link in links.into_iter().filter(|link| !link.excluded.contains(cluster)) {
            let Some(fit) = fit(&link.placer) else { continue };
            enforce |= link.enforce;
            if !link.restricted {
                best = best.max(Some(fit));
            }
        }
        best.map(|fit| Self { fit, enforce })
    }

    pub fn action(self, policy: &Policy) -> Option<Action> {
        if self.enforce { Some(Action::Enforce) } else { policy.spec.remediation_action }
    }
}
