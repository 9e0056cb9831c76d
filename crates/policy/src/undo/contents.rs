//! What else would go with an object that a rollout created, if it were deleted.

use serde_json::Value;

use crate::cluster::{ApiError, Cluster, Read, Resource, meta};
use crate::operators;

/// Kubernetes and OpenShift put these in every namespace, by kind and name. An empty name stands for any, and a
/// Secret is known by an annotation.
const FURNITURE: [(&str, &str); 13] = [
    ("Event", ""),
    ("Endpoints", ""),
    ("Lease", ""),
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", "openshift-service-ca.crt"),
    ("ServiceAccount", "default"),
    ("ServiceAccount", "builder"),
    ("ServiceAccount", "deployer"),
    ("RoleBinding", "system:deployers"),
    ("RoleBinding", "system:image-builders"),
    ("RoleBinding", "system:image-pullers"),
    ("Secret", "kubernetes.io/service-account.name"),
    ("Secret", "openshift.io/internal-registry-auth-token.service-account"),
];

/// Why the object must stay. By now the rollout's later objects are undone, so whatever is left is somebody else's.
pub async fn reason_to_keep(cluster: &mut impl Cluster, at: &Read, live: &Value) -> Result<Option<String>, ApiError> {
    let places = match at.resource.kind.as_str() {
        _ if !meta(live, "deletionTimestamp").is_empty() => return Ok(None),
        "PersistentVolumeClaim" | "PersistentVolume" if live["status"]["phase"] == "Bound" => {
            return Ok(Some("it is bound and may hold data, so it is kept".into()));
        }
        "Namespace" if at.resource == Resource::namespaces() => match cluster.namespaced_kinds().await {
            Ok(kinds) => Vec::from_iter(kinds.iter().map(|kind| Read::new(kind, &at.name, ""))),
            Err(error) => return Ok(Some(format!("what it holds cannot be listed, so it is kept: {error}"))),
        },
        "CustomResourceDefinition" => Vec::from_iter(defined(&live["spec"]).map(|kind| Read::new(&kind, "", ""))),
        "OperatorGroup" if at.resource.group() == operators::GROUP => {
            let csvs = super::operators::csvs_in(cluster, &at.namespace).await?;
            let member = csvs.iter().find(|it| meta(it, "deletionTimestamp").is_empty());
            return Ok(member.map(|it| format!("the operator {} needs it, so it is kept", meta(it, "name"))));
        }
        _ => return Ok(None),
    };
    for place in places.iter().filter(|place| !FURNITURE.contains(&(&place.resource.kind, ""))) {
        let kind = &place.resource.kind;
        if let Some(other) = cluster.list(place).await?.iter().find(|object| stands_alone(kind, object)) {
            let name = meta(other, "name");
            return Ok(Some(format!("it holds {kind} {name}, which the rollout did not create, so it is kept")));
        }
    }
    Ok(None)
}

fn defined(spec: &Value) -> Option<Resource> {
    let version = spec["versions"].as_array()?.iter().find(|version| version["served"] == true)?;
    Some(Resource {
        api_version: format!("{}/{}", spec["group"].as_str()?, version["name"].as_str()?),
        kind: spec["names"]["kind"].as_str()?.into(),
        plural: spec["names"]["plural"].as_str()?.into(),
        namespaced: spec["scope"] == "Namespaced",
    })
}

/// An object that has an owner goes or stays with it.
fn stands_alone(kind: &str, object: &Value) -> bool {
    let metadata = &object["metadata"];
    let is_furniture = |(other, name): &(&str, &str)| {
        *other == kind && (metadata["name"] == *name || kind == "Secret" && metadata["annotations"].get(name).is_some())
    };
    metadata["deletionTimestamp"].is_null()
        && metadata["ownerReferences"][0].is_null()
        && !FURNITURE.iter().any(is_furniture)
}
