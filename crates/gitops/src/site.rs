//! The ManagedCluster that a ClusterInstance or a SiteConfig registers.

use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Labels, Object};

use crate::source::map_at;
use crate::{Result, Source, sync};

/// An annotation of a ManagedCluster: the labels and annotations that its ClusterInstance last stated, as JSON.
pub const RECORD: &str = "waveguide.dev/registered";
/// An annotation of a ManagedCluster that a ClusterInstance created, and that goes with the last one to name it.
pub const CREATED: &str = "waveguide.dev/created-for-site";

/// `None` if it suppresses its ManagedCluster.
pub fn cluster_name(site: &ClusterInstance) -> Option<&str> {
    site.spec.suppressed_manifests.iter().all(|kind| kind != ManagedCluster::KIND).then_some(&site.spec.cluster_name)
}

/// Whether a ManagedCluster with these annotations exists only because a ClusterInstance named it.
pub fn is_only_registered(annotations: &Value) -> bool {
    annotations[CREATED].is_string() && annotations[git::SOURCE].is_null()
}

fn cluster(name: &str, metadata: Value) -> Value {
    let mut cluster = json!({"apiVersion": format!("{CLUSTER_GROUP}/v1"), "kind": ManagedCluster::KIND, "metadata": metadata, "spec": {"hubAcceptsClient": true}});
    cluster["metadata"]["name"] = name.into();
    cluster
}

/// A new ManagedCluster if there is none, else a merge patch. `None` if nothing is to be written.
pub fn registration(site: &ClusterInstance, live: Option<&ManagedCluster>) -> Option<Value> {
    let with = |extra: Option<&Labels>, stock: &[(&str, &str)]| -> Labels {
        extra
            .cloned()
            .into_iter()
            .flatten()
            .chain(stock.iter().map(|(key, value)| ((*key).into(), (*value).into())))
            .collect()
    };
    let labels =
        with(site.spec.extra_labels.get(ManagedCluster::KIND), &[("cloud", AUTO_DETECT), ("vendor", AUTO_DETECT)]);
    let annotations = with(
        site.spec.extra_annotations.get(ManagedCluster::KIND),
        &[("siteconfig.open-cluster-management.io/sync-wave", "2")],
    );
    let wanted = json!({"labels": labels, "annotations": annotations});
    let (name, record) = (cluster_name(site)?, wanted.to_string());
    let Some(live) = live else {
        let mut new = cluster(name, wanted);
        map_at(&mut new, &["metadata", "annotations"])
            .extend([(RECORD.into(), record.into()), (CREATED.into(), "true".into())]);
        return Some(new);
    };
    let earlier = live.annotation(RECORD).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    (wanted != earlier).then(|| {
        let mut patch =
            sync::changes(&json!({"metadata": wanted}), &json!({"metadata": Value::clone(&earlier)}), &json!(live));
        map_at(&mut patch, &["metadata", "annotations"]).insert(RECORD.into(), record.into());
        patch
    })
}

/// The rest of a SiteConfig only serves installation.
pub(crate) fn from_site_config(config: &Source) -> Result<Vec<Source>> {
    let (spec, mut objects) = (&config.value["spec"], Vec::new());
    for (at, site) in config.items(&spec["clusters"], "spec.clusters")? {
        let name = config.scalar(&site["clusterName"], &format!("{at}.clusterName"))?;
        waveguide_api::names::dns_label(&name).map_err(|why| config.error(&format!("{at}.clusterName"), why))?;
        let (at_labels, mut annotations) = (
            format!("{at}.clusterLabels"),
            config.strings(&spec["crAnnotations"]["add"][ManagedCluster::KIND], "spec.crAnnotations")?,
        );
        annotations.extend(
            config.strings(&site["crAnnotations"]["add"][ManagedCluster::KIND], &format!("{at}.crAnnotations"))?,
        );
        annotations.insert("ran.openshift.io/ztp-gitops-generated".into(), "{}".into());
        let metadata =
            json!({"labels": config.strings(&site["clusterLabels"], &at_labels)?, "annotations": annotations});
        let mut registered = config.derive(&at, cluster(&name, metadata));
        registered.include("metadata.labels", &config.derive(&at_labels, Value::Null));
        objects.push(registered);
    }
    if objects.is_empty() { Err(config.error("spec.clusters", "needs at least one cluster")) } else { Ok(objects) }
}
