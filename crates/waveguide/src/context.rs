//! For `check`: what a hub would know of one cluster, from files.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::selector::Selector;
use waveguide_api::validate::{Problems, admit};
use waveguide_api::{Key, Object, Time};
use waveguide_gitops::site;
use waveguide_policy::place::{Declared, Pattern};

use crate::files::{Findings, Source};

const OF_THE_CLUSTER: [&str; 2] = [ManagedCluster::KIND, ClusterInstance::KIND];
const READ: [&str; 8] = [
    ConfigMap::KIND,
    Secret::KIND,
    PolicySet::KIND,
    Placement::KIND,
    PlacementRule::KIND,
    PlacementBinding::KIND,
    ManagedClusterSet::KIND,
    ManagedClusterSetBinding::KIND,
];

pub struct HubContext {
    pub declared: Declared,
    pub cluster: Option<Arc<ManagedCluster>>,
}

impl HubContext {
    /// `stated` is what `--cluster` gave, and wins over what is `beside` the policies.
    pub fn read(beside: &[Source], stated: &[Source], findings: &mut Findings) -> Result<Self> {
        let mut declared = Declared::default();
        for (source, is_stated) in beside.iter().map(|it| (it, false)).chain(stated.iter().map(|it| (it, true))) {
            let (kind, mut problems, mut object) = (source.text("/kind"), Problems::default(), source.value.clone());
            if !(READ.contains(&kind) || is_stated && OF_THE_CLUSTER.contains(&kind)) {
                continue;
            }
            if let Some(kind) = source.kind(&mut problems) {
                problems = admit(kind, &mut object);
                let namespace =
                    Some(source.text("/metadata/namespace")).filter(|it| !it.is_empty()).unwrap_or("default");
                let key = Key::new(if kind.is_namespaced() { namespace } else { "" }, source.text("/metadata/name"));
                if problems.first_error().is_none() {
                    put(&mut declared, kind.kind, &key, object);
                }
            }
            // What is only beside the policies may be for another hub, with fields that this one refuses.
            if is_stated || READ[..2].contains(&kind) {
                findings.add(source, &problems);
            }
        }
        findings.conclude("nothing was checked")?;
        let count = declared.clusters.len();
        ensure!(
            stated.is_empty() || count == 1,
            "--cluster needs one ManagedCluster or ClusterInstance, and has {count}"
        );
        if let Some(cluster) = declared.clusters.values_mut().next().map(Arc::make_mut) {
            let name = cluster.name().to_owned();
            cluster.metadata.labels.get_or_insert_default().entry("name".into()).or_insert(name);
        }
        Ok(Self { cluster: declared.clusters.values().next().cloned(), declared })
    }

    /// Takes out the policies that the files bind to other clusters, and gives their keys.
    pub fn remove_unplaced(&mut self, policies: &mut Vec<Policy>) -> Vec<Key> {
        if self.cluster.is_none() {
            return Vec::new();
        }
        let declared = &mut self.declared;
        declared.policies = policies.iter().map(|policy| (policy.key(), Arc::new(policy.clone()))).collect();
        // The hub's built-in sets. Where the files bind no set, they are taken to be bound.
        let mut global = ManagedClusterSet::at(&Key::global("global"));
        global.spec.cluster_selector = ClusterSetSelector {
            selector_type: Some(SetSelectorType::LabelSelector),
            label_selector: Some(Selector::default()),
        };
        for set in [global, ManagedClusterSet::at(&Key::global("default"))] {
            declared.cluster_sets.entry(set.key()).or_insert(set.into());
        }
        let unbound = Vec::from_iter(
            declared
                .placements
                .keys()
                .filter(|it| declared.set_bindings.keys().all(|key| key.namespace != it.namespace))
                .cloned(),
        );
        for key in unbound.into_iter().map(|placement| Key::new(placement.namespace, "global")) {
            let binding = ManagedClusterSetBinding {
                spec: SetBindingSpec { cluster_set: "global".into() },
                ..ManagedClusterSetBinding::at(&key)
            };
            declared.set_bindings.insert(key, binding.into());
        }
        let (links, placed) = (declared.links(), declared.place(|_| Vec::new(), Time::now()));
        let is_known = |key: &Key| {
            let is_here = |name: &String| {
                declared.placements.contains_key(&Key::new(&key.namespace, name))
                    || declared.rules.contains_key(&Key::new(&key.namespace, name))
            };
            links
                .policies
                .get(key)
                .is_some_and(|all| all.iter().all(|it| is_here(&it.via.placement) || is_here(&it.via.placement_rule)))
        };
        let elsewhere = Vec::from_iter(
            placed.iter().filter(|(key, clusters)| clusters.is_empty() && is_known(key)).map(|(key, _)| (*key).clone()),
        );
        policies.retain(|policy| !elsewhere.contains(&policy.key()));
        elsewhere
    }

    /// The policy as the cluster would get it.
    pub fn copy(&self, policy: &Policy) -> Result<PolicyCopy> {
        let copy = self.declared.copy(policy);
        let Some(pattern) = Pattern::of(policy, &copy) else { return Ok(copy) };
        let rendering =
            pattern.reader(self.cluster.as_deref(), &|query| self.declared.look_up(query)).render(Time::now());
        let rendered = rendering.ok().context("a look-up has no answer")?.copy;
        let mut errors =
            rendered.errors.iter().filter(|(at, it)| !PolicyCopy::is_guard(it) && copy.errors.get(*at) != Some(it));
        match errors.next().filter(|_| self.cluster.is_none()) {
            Some((_, error)) => anyhow::bail!(
                "{}: {error}; --cluster FILE gives hub templates a ManagedCluster, ConfigMaps and Secrets",
                policy.key()
            ),
            None => Ok(rendered),
        }
    }
}

fn put(declared: &mut Declared, kind: &str, key: &Key, mut object: Value) {
    if kind == ClusterInstance::KIND {
        let cluster = serde_json::from_value(object).ok().and_then(|site| site::registration(&site, None));
        cluster.iter().for_each(|it| declared.put(ManagedCluster::KIND, &Key::of_json(it), it));
    } else {
        if !key.namespace.is_empty() {
            object["metadata"]["namespace"] = key.namespace.as_str().into();
        }
        declared.put(kind, key, &object);
    }
}
