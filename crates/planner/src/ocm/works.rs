//! The ManifestWorks of a work rollout: when one is done, and which should exist.

use std::collections::BTreeMap;

use serde_json::json;
use waveguide_api::resources::ocm::{EXPECTED_VALUES, ManifestWork, ManifestWorkReplicaSet, expectations};
use waveguide_api::resources::*;
use waveguide_api::{Condition, Key, Object};
use waveguide_policy::works;

use super::mirror::Mirror;
use super::names::Namer;
use super::shelf::Owned;
use super::write::{Chores, Wanted};
use crate::Objects;

pub fn report(work: &ManifestWork) -> WorkReport {
    let holds = |kind: &&str| Condition::find(&work.status.conditions, kind).is_some_and(Condition::is_true);
    let expected = expectations(work.annotation(EXPECTED_VALUES));
    let is_up = ["Applied", "Available"].iter().all(holds) && expected.is_ok();
    works::report(work.name(), &work.status.resource_status, is_up, &expected.unwrap_or_default())
}

impl Chores {
    /// `granted` gives the step that each cluster may be at.
    pub(super) fn roll_works(
        &mut self,
        mirror: &Mirror,
        templates: &Objects<ManifestWorkReplicaSet>,
        cgu: &ClusterGroupUpgrade,
        status: &CguStatus,
        granted: &BTreeMap<&str, usize>,
    ) {
        let (namer, members) =
            (Namer::Upgrade(cgu, status), BTreeMap::from_iter(status.members().map(|(name, it)| (name.as_str(), it))));
        let template = |step: usize| cgu.spec.manifest_work_templates.get(step);
        let name = |step: usize| namer.recorded(&namer.work(template(step)?));
        let owner = namer.owner();
        for work in mirror.works.of(&owner) {
            let is_over = match members.get(work.ns()) {
                Some(member) => member.step().is_some_and(|step| name(step).as_deref() != Some(work.name())),
                None => cgu.spec.deletes_objects() && !members.is_empty(),
            };
            if is_over {
                self.delete(work);
            }
        }
        for (cluster, step) in granted {
            let source = template(*step).and_then(|name| templates.get(&Key::new(cgu.ns(), name)));
            if let Some(name) = template(*step).filter(|_| source.is_none()) {
                self.hindrance = Some(format!("the ManifestWorkReplicaSet {name} of the upgrade {owner} is gone"));
            }
            // The next work is made only once the one before is gone.
            let is_busy = mirror.works.within(cluster).any(|it| it.owner().as_ref() == Some(&owner));
            if let Some((name, source)) = name(*step).zip(source).filter(|_| !is_busy) {
                let annotation = Some((EXPECTED_VALUES, source.annotation(EXPECTED_VALUES).unwrap_or_default()));
                let wanted =
                    Wanted { key: &Key::new(*cluster, name), labels: &namer.labels(), annotation, starts: true };
                self.put(None::<&ManifestWork>, wanted, json!({"spec": source.spec.manifest_work_template}));
            }
        }
    }
}
