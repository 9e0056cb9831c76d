//! What is kept of the Placements, rules and bindings on an OCM hub. A wave of new sites makes ten for each.

use std::borrow::Cow;
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize};

use super::ocm::{APP, FOR_POLICY, NO_BACKUP, RNAME, owner_in};
use super::*;
use crate::selector::Operator;
use crate::{Condition, Object, ObjectMeta};

/// It is read from the JSON of a `T`, and is never written back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Generated<T> {
    /// Without labels and annotations.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The rollout whose labels it has, as [`owner_in`] gives it.
    pub owner: Option<String>,
    pub rname: String,
    /// Whether it has the labels [`APP`] and [`NO_BACKUP`].
    pub is_marked: bool,
    pub form: Form,
    #[serde(skip)]
    kind: PhantomData<T>,
}

shapes! {
    pub struct Form {
        /// A placer's label [`FOR_POLICY`], or a binding's subject.
        pub policy: String,
        /// Those that a placer names.
        pub clusters: Vec<String>,
        /// Whether a placer selects by those names alone, or a binding enforces one policy through its namesake.
        pub is_plain: bool,
        /// Whether a binding's placer is a PlacementRule.
        pub is_by_rule: bool,
        /// What a Placement says while its namespace has no ManagedClusterSetBinding.
        pub unbound: Option<String>,
    }
}

pub trait Generable: Object {
    fn form(self) -> Form;
}

fn for_policy(placer: &impl Object) -> String {
    placer.label_map().get(FOR_POLICY).cloned().unwrap_or_default()
}

impl Generable for Placement {
    fn form(self) -> Form {
        let selectors = || self.spec.predicates.iter().map(|it| &it.required_cluster_selector.label_selector);
        let terms = || selectors().flat_map(|it| &it.match_expressions);
        let by_name = || terms().filter(|term| term.key == "name" && term.operator == Some(Operator::In));
        let tolerates = |key: &&str| {
            self.spec.tolerations.iter().any(|it| it.key == *key && it.operator == Some(TolerationOperator::Exists))
        };
        let unbound = Condition::find(&self.status.conditions, CONDITION_SATISFIED)
            .filter(|it| it.status == "False" && it.reason == "NoManagedClusterSetBindings");
        Form {
            policy: for_policy(&self),
            clusters: by_name().flat_map(|term| term.values.clone()).collect(),
            is_plain: [selectors().count(), terms().count(), by_name().count()] == [1; 3]
                && selectors().all(|it| it.match_labels.is_empty())
                && [TAINT_UNAVAILABLE, TAINT_UNREACHABLE].iter().all(tolerates),
            unbound: unbound.map(|it| it.message.clone()),
            ..Form::default()
        }
    }
}

impl Generable for PlacementRule {
    fn form(self) -> Form {
        Form {
            policy: for_policy(&self),
            // A rule without names would choose every cluster.
            is_plain: self.spec.cluster_replicas == self.spec.clusters.is_empty().then_some(0),
            clusters: self.spec.clusters.into_iter().map(|it| it.name).collect(),
            ..Form::default()
        }
    }
}

impl Generable for PlacementBinding {
    fn form(self) -> Form {
        Form {
            policy: self.subjects.first().map(|it| it.name.clone()).unwrap_or_default(),
            is_plain: matches!(&self.subjects[..], [only] if only.kind == Policy::KIND)
                && self.placement_ref.is_consistent()
                && self.placement_ref.name == self.name()
                && self.binding_overrides.remediation_action == Some(Action::Enforce)
                && self.sub_filter == "restricted",
            is_by_rule: self.placement_ref.kind == PlacementRule::KIND,
            ..Form::default()
        }
    }
}

impl<'de, T: Generable> Deserialize<'de> for Generated<T> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let whole = T::deserialize(json)?;
        let (meta, labels) = (whole.meta(), whole.label_map());
        let (owner, rname) = (owner_in(labels), whole.annotation(RNAME).unwrap_or_default().into());
        let is_marked = labels.contains_key(APP) && labels.contains_key(NO_BACKUP);
        let metadata = ObjectMeta {
            name: meta.name.clone(),
            namespace: meta.namespace.clone(),
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
            creation_timestamp: meta.creation_timestamp.clone(),
            deletion_timestamp: meta.deletion_timestamp.clone(),
            finalizers: meta.finalizers.clone(),
            ..ObjectMeta::default()
        };
        let form = if owner.is_some() { whole.form() } else { Form::default() };
        Ok(Self { metadata, owner, rname, is_marked, form, kind: PhantomData })
    }
}

impl<T: Generable> Object for Generated<T> {
    const GROUP: &str = T::GROUP;
    const VERSION: &str = T::VERSION;
    const KIND: &str = T::KIND;
    const PLURAL: &str = T::PLURAL;
    const SCOPE: crate::meta::Scope = T::SCOPE;
}

impl<T: Generable> kube_core::Resource for Generated<T> {
    type DynamicType = ();
    type Scope = kube_core::DynamicResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        T::KIND.into()
    }
    fn group(_: &()) -> Cow<'_, str> {
        T::GROUP.into()
    }
    fn version(_: &()) -> Cow<'_, str> {
        T::VERSION.into()
    }
    fn plural(_: &()) -> Cow<'_, str> {
        T::PLURAL.into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
