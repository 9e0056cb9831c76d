//! What is said of one target, beside its verdicts and its rollouts.

use waveguide_planner::inquiry;
use waveguide_planner::limits::Limits;

use super::View;

impl View {
    /// Its holds, its place in the network, and what earlier work has left behind.
    pub fn remarks(&self, name: &str, limits: &mut Limits) -> Vec<String> {
        inquiry::remarks(&self.world(), name, limits)
    }

    /// What a node runs, or a cluster's OpenShift version, or else its Kubernetes version. Empty if it is not known.
    pub fn version(&self, name: &str) -> &str {
        let (world, cluster) = (self.world(), self.clusters.get(&waveguide_api::Key::global(name)));
        let known = [
            world.node(name).map(|node| &node.running.version),
            world.platform(name).map(|platform| &platform.version),
            cluster.and_then(|cluster| crate::updates::stated_version(cluster)),
            world.observed(name).map(|observed| &observed.cluster.version),
        ];
        known.into_iter().flatten().find(|version| !version.is_empty()).map_or("", String::as_str)
    }
}
