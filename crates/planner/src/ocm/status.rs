//! The fields of an upgrade's status that name its objects.

use std::collections::BTreeSet;

use waveguide_api::Object;
use waveguide_api::resources::ocm::{Generable, Generated};
use waveguide_api::resources::*;

use super::approvals::subscriptions;
use super::mirror::Mirror;
use super::names::Namer;
use super::shelf::Shelf;
use crate::{World, cgu};

/// Records the names that the upgrade needs now, and lists the objects that exist.
pub fn note_objects(cgu: &ClusterGroupUpgrade, status: &mut CguStatus, mirror: &Mirror, world: &World) {
    let is_unchecked = status.phase() == Phase::Preparing && status.objection().is_some();
    // The lists would only shrink, a moment before they go.
    if is_unchecked || cgu.spec.deletes_objects() && cgu::is_finishing(cgu, status, world) {
        return;
    }
    let (namer, policies) = (Namer::Upgrade(cgu, status), &status.managed_policies_for_upgrade);
    let mut desired = Vec::from_iter(policies.iter().map(|policy| namer.placement(&policy.key())));
    for step in BTreeSet::from_iter(status.members().filter_map(|(_, member)| member.step())) {
        desired.extend(cgu.spec.manifest_work_templates.get(step).map(|template| namer.work(template)));
        let content = policies.get(step).and_then(|policy| status.managed_policies_content.get(&policy.name));
        desired.extend(subscriptions(content, None).iter().map(|it| namer.subscription_view(&it.name)));
    }
    desired.retain(|desired| namer.recorded(desired).is_none());
    let (owner, fresh) = (namer.owner(), Vec::from_iter(desired.iter().map(|it| (it.entry(), namer.fresh(it)))));

    status.placements = adopt(&mirror.placements, &owner, status);
    status.placement_bindings = adopt(&mirror.bindings, &owner, status);
    let rules = adopt(&mirror.rules, &owner, status);
    // Today's CRD would drop the field, and it would be written again and again.
    if !status.placement_rules.is_empty() {
        status.placement_rules = rules;
    }
    fresh.into_iter().for_each(|(entry, name)| _ = status.safe_resource_names.entry(entry).or_insert(name));
}

/// Gives the objects' names, without the duplicates. One whose name is not on record is taken as it is.
fn adopt<T: Generable>(shelf: &Shelf<Generated<T>>, owner: &str, status: &mut CguStatus) -> Vec<String> {
    let mut names = Vec::new();
    let is_listed = |it: &&Generated<T>| {
        !it.is_deleting() && status.managed_policies_for_upgrade.iter().any(|kept| kept.namespace == it.ns())
    };
    for object in shelf.of(owner).filter(is_listed) {
        if !object.rname.is_empty() && !status.safe_resource_names.contains_key(&object.rname) {
            status.safe_resource_names.insert(object.rname.clone(), object.name().into());
        }
        let is_duplicate = status.safe_resource_names.get(&object.rname).is_some_and(|name| name != object.name());
        names.extend((!is_duplicate).then(|| object.name().to_owned()));
    }
    names.sort();
    names
}
