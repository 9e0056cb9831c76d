//! What the caches leave out of objects, because no decision reads it. Such an object is patched, never saved whole.

use std::any::Any;

use waveguide_api::Object;
use waveguide_api::meta::LAST_APPLIED;
use waveguide_api::resources::*;

pub fn trim(object: &mut impl Object) {
    let object: &mut dyn Any = object;
    if let Some(content) = object.downcast_mut::<PolicyContent>() {
        content.spec = PolicyCopy::default();
    } else if let Some(site) = object.downcast_mut::<ClusterInstance>() {
        site.spec.nodes.clear();
        site.metadata
            .annotations
            .iter_mut()
            .for_each(|all| all.retain(|key, _| key != LAST_APPLIED && key != git::RECORD));
    }
}
