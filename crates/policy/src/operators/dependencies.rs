//! Operators that are there for another's sake.

use serde_json::Value;

use super::{PROPERTIES, is_copy, is_manual, items, properties_in, text};
use crate::cluster::{ApiError, Cluster, Read, Resource, meta};

/// The annotation of a dependency's Subscription that is `Manual` only so that it does not move by itself.
const HELD: &str = "waveguide.dev/held-dependency";

/// Whether a bundle names, in any requirement, the package, an API or a label of another.
pub fn requires(dependent: &[Value], other: &[Value]) -> bool {
    fn names(test: &Value, other: &[Value]) -> bool {
        let has = |kind: &str, fields: &[&str]| {
            let is_same = |it: &Value| fields.iter().all(|field| it["value"][field] == test[field]);
            test[fields[0]].is_string() && other.iter().any(|it| it["type"] == kind && is_same(it))
        };
        let parts = ["/all/constraints", "/any/constraints"].into_iter().flat_map(|at| items(test, at));
        has("olm.package", &["packageName"])
            || has("olm.gvk", &["kind", "group", "version"])
            || has("olm.label", &["label"])
            || parts.chain(["gvk", "package"].iter().filter_map(|form| test.get(form))).any(|part| names(part, other))
    }
    dependent.iter().filter(|it| is_requirement(it)).any(|it| names(&it["value"], other))
}

fn is_requirement(property: &Value) -> bool {
    text(property, "/type").ends_with(".required") || property["type"] == "olm.constraint"
}

fn properties(csv: &Value) -> Vec<Value> {
    properties_in(&csv["metadata"]["annotations"][PROPERTIES])
}

pub fn has_requirements(csv: &Value) -> bool {
    properties(csv).iter().any(is_requirement)
}

pub fn depends_on(csv: &Value, other: &Value) -> bool {
    requires(&properties(csv), &properties(other))
}

/// Those of a namespace's CSVs that one requires, directly or not.
pub fn dependencies(csv: &Value, mut rest: Vec<Value>) -> Vec<Value> {
    rest.retain(|other| !is_copy(other) && meta(other, "name") != meta(csv, "name"));
    let mut found = Vec::new();
    while let Some(at) = rest.iter().position(|other| found.iter().chain([csv]).any(|it| depends_on(it, other))) {
        found.push(rest.remove(at));
    }
    found
}

pub fn is_pinned(subscription: &Value) -> bool {
    is_manual(subscription) && subscription["metadata"]["annotations"][HELD].is_null()
}

/// Call this before deleting a Subscription. Those that OLM generates are `Automatic`, and wait only while a neighbour
/// is `Manual`, so without the last one they would upgrade at once. Gives what it wrote.
pub async fn hold_dependencies(cluster: &mut impl Cluster, leaving: &Value) -> Result<Vec<Read>, ApiError> {
    let (all, mut written) = (Read::new(&Resource::subscriptions(), meta(leaving, "namespace"), ""), Vec::new());
    let mut others = cluster.list(&all).await?;
    others.retain(|it| meta(it, "name") != meta(leaving, "name"));
    if !is_manual(leaving) || others.iter().any(is_pinned) {
        return Ok(written);
    }
    others.retain(|it| {
        !is_manual(it) && it["spec"].is_object() && it["metadata"]["annotations"]["olm.generated-by"].is_string()
    });
    for mut other in others {
        (other["spec"]["installPlanApproval"], other["metadata"]["annotations"][HELD]) =
            ("Manual".into(), "true".into());
        let at = Read { name: meta(&other, "name").into(), ..all.clone() };
        cluster.update(&at, &other).await?;
        written.push(at);
    }
    Ok(written)
}
