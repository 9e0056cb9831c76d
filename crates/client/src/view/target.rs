//! What is said of one target, beside its verdicts and its rollouts.

use waveguide_api::Object;
use waveguide_api::resources::*;
use waveguide_planner::cgu::first_contact;
use waveguide_planner::limits::Limits;

use super::View;
use crate::updates::leftovers;

impl View {
    /// Its holds, its place in the network, and what earlier work has left behind.
    pub fn remarks(&self, name: &str, limits: &mut Limits) -> Vec<String> {
        let mut remarks = limits.terrain.id(name).map(|id| limits.remarks(id)).unwrap_or_default();
        let left_out = self.upgrades.get(&first_contact::key(name)).and_then(|upgrade| upgrade.annotation(LEFT_OUT));
        remarks.extend(
            left_out
                .map(|names| format!("Its first contact leaves out these policies, as they have no wave: {names}.")),
        );
        let (paused, others) = leftovers(self, name);
        remarks.extend(others.iter().map(|it| format!("Mind that {it}.")));
        remarks.extend(paused.map(|pools| {
            format!("An update has left these pools paused: {pools}. A Rollout to its version unpauses them.")
        }));
        remarks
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
