//! Sites as the SiteConfig operator declares them, and the marks of a site's first contact.

use std::collections::BTreeMap;

use super::{Conditions, Opaque};
use crate::Labels;

/// Where the upgrades of first contact are.
pub const ZTP_NAMESPACE: &str = "ztp-install";
pub const ZTP_RUNNING: &str = "ztp-running";
pub const ZTP_DONE: &str = "ztp-done";
/// The labels that the hub sets from what a cluster's agent reports.
pub const FACT_LABELS: [&str; 4] =
    ["clusterID", "openshiftVersion", "openshiftVersion-major", "openshiftVersion-major-minor"];
/// A label's value until the cluster has joined.
pub const AUTO_DETECT: &str = "auto-detect";
/// An annotation of a Policy: a whole number that orders it in a first contact.
pub const WAVE: &str = "ran.openshift.io/ztp-deploy-wave";
/// An annotation of a ManagedCluster that has joined: a [`SiteState`].
pub const SITE_STATE: &str = "waveguide.dev/site";
/// An annotation of a first contact's upgrade: the bound policies that it leaves out for lack of a wave.
pub const LEFT_OUT: &str = "waveguide.dev/without-wave";

resource! {
    /// A site. The hub registers its ManagedCluster, and installs nothing.
    #[schemars(extend("required" = ["spec"]))]
    pub struct ClusterInstance("siteconfig.open-cluster-management.io", "v1alpha1", "clusterinstances", Namespaced) {
        /// The site. Fields that only serve installation are kept, and not read.
        #[schemars(extend("required" = ["clusterName"], "additionalProperties" = true))]
        pub spec: ClusterInstanceSpec,
        /// Registered.
        pub status: Conditions,
    }
}

words! {
    #[serde(rename_all = "kebab-case")]
    pub enum SiteState {
        /// It joined with an ordinary token, as it was.
        Adopted,
        /// It joined with a `--ztp` token, and serves nobody yet.
        New,
        /// It was new, and its first contact is over.
        Configured,
    }
}

shapes! {
    pub struct ClusterInstanceSpec {
        /// The ManagedCluster's name.
        pub cluster_name: String,
        /// By kind. Those under ManagedCluster are the cluster's labels.
        pub extra_labels: BTreeMap<String, Labels>,
        /// Likewise.
        pub extra_annotations: BTreeMap<String, Labels>,
        /// With ManagedCluster among them, the site is not registered.
        pub suppressed_manifests: Vec<String>,
        /// SNO needs exactly one master.
        #[schemars(extend("enum" = ["SNO", "HighlyAvailable", "HighlyAvailableArbiter", "HostedControlPlane"]))]
        pub cluster_type: String,
        /// The site's machines.
        pub nodes: Vec<Opaque>,
    }
}

impl SiteState {
    pub fn of(cluster: &super::ManagedCluster) -> Option<Self> {
        let stated = crate::Object::annotation(cluster, SITE_STATE)?;
        [Self::Adopted, Self::New, Self::Configured].into_iter().find(|state| state.to_string() == stated)
    }
}
