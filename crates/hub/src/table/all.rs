//! The tables that the engine decides from.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::Client;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use waveguide_api::Key;
use waveguide_api::resources::ocm::{ManifestWorkReplicaSet, ROOT_POLICY};
use waveguide_api::resources::*;

use super::{Scope, Table};
use crate::gateway::Seats;

fn needed() -> Option<Scope> {
    Some(Scope::ocm("", false))
}

fn optional() -> Option<Scope> {
    Some(Scope::ocm("", true))
}

fn roots() -> Option<Scope> {
    Some(Scope::ocm(&format!("labelSelector=%21{ROOT_POLICY}"), false))
}

/// `for_agents` says whether a change concerns the connection of the target with that name. `on_ocm` is what the table
/// follows on an OCM hub; with `None` it stays empty there.
macro_rules! tables {
    ($($field:ident: $kind:ty, for_agents: $for_agents:literal, on_ocm: $on_ocm:expr;)*) => {
        pub struct Tables {
            $(pub $field: Arc<Table<$kind>>,)*
            /// Rings on any change.
            pub bell: Arc<Notify>,
        }

        impl Tables {
            pub async fn load(client: &Client, is_ocm: bool, seats: &Arc<Seats>, stop: &CancellationToken) -> anyhow::Result<Self> {
                let bell = Arc::new(Notify::new());
                let ring = |for_agents: bool| {
                    let (bell, seats) = (bell.clone(), seats.clone());
                    move |key: &Key| {
                        bell.notify_one();
                        if for_agents {
                            seats.nudge(&key.name);
                        }
                    }
                };
                $(let $field = match if is_ocm { $on_ocm } else { Some(Scope::default()) } {
                    Some(scope) => Table::load(client, scope, ring($for_agents), stop).await?,
                    None => Table::new(client, Scope::default(), |_| {}),
                };)*
                Ok(Self { $($field,)* bell })
            }

            pub fn are_current(&self) -> bool {
                $(self.$field.is_current.load(Ordering::Relaxed))&&*
            }

            /// Waits until the watches have brought all that the embedded store has acknowledged.
            pub async fn catch_up_with(&self, store: &waveguide_store::Store) {
                $(self.$field.catch_up_with(store).await;)*
            }

            pub fn have_unreadable(&self) -> bool {
                $(!self.$field.state.lock().unreadable.is_empty())||*
            }

            pub fn set_drained(&self, is_drained: bool) {
                $(self.$field.set_drained(is_drained);)*
            }
        }
    };
}

tables! {
    clusters: ManagedCluster, for_agents: true, on_ocm: needed();
    reports: TargetReport, for_agents: true, on_ocm: None;
    assignments: Assignment, for_agents: true, on_ocm: optional();
    contents: PolicyContent, for_agents: false, on_ocm: None;
    cluster_sets: ManagedClusterSet, for_agents: false, on_ocm: None;
    set_bindings: ManagedClusterSetBinding, for_agents: false, on_ocm: None;
    placements: Placement, for_agents: false, on_ocm: None;
    rules: PlacementRule, for_agents: false, on_ocm: None;
    policies: Policy, for_agents: false, on_ocm: roots();
    policy_sets: PolicySet, for_agents: false, on_ocm: None;
    bindings: PlacementBinding, for_agents: false, on_ocm: None;
    upgrades: ClusterGroupUpgrade, for_agents: false, on_ocm: needed();
    groups: ImageBasedGroupUpgrade, for_agents: false, on_ocm: optional();
    templates: ManifestWorkReplicaSet, for_agents: false, on_ocm: optional();
    precache_configs: PreCachingConfig, for_agents: false, on_ocm: optional();
    nodes: ManagedNode, for_agents: true, on_ocm: optional();
    images: Image, for_agents: false, on_ocm: None;
    configs: NodeConfig, for_agents: false, on_ocm: None;
    histories: ConfigHistory, for_agents: false, on_ocm: None;
    strategies: ConfigStrategy, for_agents: false, on_ocm: None;
    topologies: Topology, for_agents: false, on_ocm: optional();
    budgets: DisruptionBudget, for_agents: false, on_ocm: optional();
    windows: MaintenanceWindow, for_agents: false, on_ocm: optional();
    rollouts: Rollout, for_agents: false, on_ocm: optional();
    sites: ClusterInstance, for_agents: false, on_ocm: None;
    sources: GitSource, for_agents: false, on_ocm: None;
    tokens: JoinToken, for_agents: false, on_ocm: None;
    ledgers: Ledger, for_agents: false, on_ocm: optional();
    fleets: Fleet, for_agents: false, on_ocm: None;
}
