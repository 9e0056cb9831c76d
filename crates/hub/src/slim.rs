//! What the caches leave out of objects, because no decision reads it. Such an object is patched, never saved whole.

use std::any::Any;

use waveguide_api::meta::LAST_APPLIED;
use waveguide_api::resources::*;
use waveguide_api::{Object, clip};
use waveguide_planner::rollout::MAX_MESSAGE_BYTES;

pub fn trim(object: &mut impl Object) {
    let object: &mut dyn Any = object;
    if let Some(content) = object.downcast_mut::<PolicyContent>() {
        content.spec = PolicyCopy::default();
    } else if let Some(report) = object.downcast_mut::<TargetReport>() {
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
    } else if let Some(site) = object.downcast_mut::<ClusterInstance>() {
        site.spec.nodes.clear();
        site.metadata
            .annotations
            .iter_mut()
            .for_each(|all| all.retain(|key, _| key != LAST_APPLIED && key != git::RECORD));
    }
}
