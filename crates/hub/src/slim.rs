//! What the caches leave out of objects, because no decision reads it. Such an object is patched, never saved whole.

use std::any::Any;

use serde_json::Value;
use waveguide_api::meta::LAST_APPLIED;
use waveguide_api::resources::ocm::*;
use waveguide_api::resources::*;
use waveguide_api::{Labels, Object, clip};
use waveguide_planner::rollout::MAX_MESSAGE_BYTES;

pub fn trim(object: &mut impl Object) {
    let object: &mut dyn Any = object;
    if let Some(content) = object.downcast_mut::<PolicyContent>() {
        content.spec = PolicyCopy::default();
    } else if let Some(report) = object.downcast_mut::<TargetReport>() {
        report.observed.cluster.operators = None;
        if let Some(revert) = report.observed.node.as_mut().and_then(|node| node.revert.as_mut()) {
            (revert.boot_log, revert.health_output) = Default::default();
        }
        for details in report.observed.policies.iter_mut().map(|policy| &mut policy.details) {
            details.retain(|template| template.compliant != Some(Compliance::Compliant));
            details.truncate(1);
            for template in details {
                (template.related_objects, template.compliancy_details) = Default::default();
                // A rollout quotes no more of a message than this.
                let cut = |text: &mut String| text.truncate(clip(text, MAX_MESSAGE_BYTES).len());
                template.history.iter_mut().for_each(|entry| cut(&mut entry.message));
            }
        }
    } else if let Some(history) = object.downcast_mut::<ConfigHistory>() {
        history.revisions.truncate(1);
        history.revisions.iter_mut().for_each(|latest| latest.spec = None);
    } else if let Some(site) = object.downcast_mut::<ClusterInstance>() {
        site.spec.nodes.clear();
        site.metadata
            .annotations
            .iter_mut()
            .for_each(|all| all.retain(|key, _| key != LAST_APPLIED && key != git::RECORD));
    }
}

/// On an OCM hub, where the objects are others', and many.
pub fn trim_for_ocm(object: &mut impl Object) {
    let object: &mut dyn Any = object;
    if let Some(policy) = object.downcast_mut::<Policy>() {
        keep(&mut policy.metadata.annotations, |key| key != LAST_APPLIED);
        policy.status.status.iter_mut().for_each(|item| item.clusternamespace = String::new());
    } else if let Some(cluster) = object.downcast_mut::<ManagedCluster>() {
        keep(&mut cluster.metadata.annotations, |key| key.contains(WAVEGUIDE_GROUP));
        (cluster.metadata.finalizers, cluster.spec, cluster.status.cluster_claims) = Default::default();
        let conditions = &mut cluster.status.conditions;
        conditions
            .retain(|it| [CONDITION_AVAILABLE, CONDITION_JOINED, CONDITION_ACCEPTED].contains(&it.r#type.as_str()));
        conditions.iter_mut().for_each(|it| (it.reason, it.message) = Default::default());
    } else if let Some(view) =
        object.downcast_mut::<ManagedClusterView>().filter(|it| it.label_map().contains_key(FOR_UPDATE))
    {
        // An action must repeat all of an object that it changes.
        let result = &mut view.status.result;
        if ["Subscription", "ClusterServiceVersion"].iter().any(|kind| result.get("kind").is_some_and(|it| it == kind))
        {
            result.remove("spec");
            let annotations = result.get_mut("metadata").and_then(|it| it.get_mut("annotations")?.as_object_mut());
            annotations.into_iter().for_each(|all| all.retain(|key, _| key == waveguide_policy::operators::PROPERTIES));
            let status = result.get_mut("status").and_then(Value::as_object_mut);
            status.into_iter().for_each(|all| all.retain(|key, _| ["installedCSV", "reason"].contains(&key.as_str())));
        }
        result.get_mut("metadata").and_then(Value::as_object_mut).map(|meta| meta.remove("managedFields"));
    } else if let Some(view) = object.downcast_mut::<ManagedClusterView>() {
        // Anyone's view may hold anything, even a Secret.
        const READ: [&str; 15] = [
            "name",
            "namespace",
            "resourceVersion",
            "approval",
            "approved",
            "clusterServiceVersionNames",
            "state",
            "installplan",
            "installPlanApproval",
            "currentCSV",
            "installedCSV",
            "bundleLookups",
            "active",
            "succeeded",
            "conditions",
        ];
        view.status.result.retain(|part, _| ["metadata", "spec", "status"].contains(&part.as_str()));
        let parts = view.status.result.values_mut().filter_map(Value::as_object_mut);
        parts.for_each(|part| part.retain(|field, _| READ.contains(&field.as_str())));
    } else if let Some(action) = object.downcast_mut::<ManagedClusterAction>() {
        action.spec.clear();
    } else if let Some(work) = object.downcast_mut::<ManifestWork>() {
        work.spec.clear();
    }
}

fn keep(all: &mut Option<Labels>, is_read: impl Fn(&str) -> bool) {
    all.iter_mut().for_each(|all| all.retain(|key, _| is_read(key)));
    all.take_if(|all| all.is_empty());
}
