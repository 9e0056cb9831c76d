//! The kinds that are followed only on an OCM hub.

use std::sync::Arc;

use kube::Client;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use waveguide_api::resources::ocm::*;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_planner::ocm::Mirror;

use crate::table::{Scope, Table};

pub struct OcmTables {
    pub copies: Arc<Table<ReplicatedPolicy>>,
    pub placements: Arc<Table<Generated<Placement>>>,
    pub rules: Arc<Table<Generated<PlacementRule>>>,
    pub bindings: Arc<Table<Generated<PlacementBinding>>>,
    pub views: Arc<Table<ManagedClusterView>>,
    pub actions: Arc<Table<ManagedClusterAction>>,
    pub works: Arc<Table<ManifestWork>>,
    /// Only that of first contacts.
    pub namespaces: Arc<Table<Namespace>>,
}

/// While it lives, the tables keep a list of what has changed.
pub struct Following<'a>(&'a OcmTables);

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.0.set_drained(false);
    }
}

impl OcmTables {
    /// Upstream OCM has no views or actions, and serves work templates only behind a feature gate.
    pub async fn load(client: &Client, bell: &Arc<Notify>, stop: &CancellationToken) -> anyhow::Result<Self> {
        let ring = || {
            let bell = bell.clone();
            move |_: &Key| bell.notify_one()
        };
        let labelled = |label: &str, is_optional| Scope::ocm(&format!("labelSelector={label}"), is_optional);
        let named = Scope::ocm(&format!("fieldSelector=metadata.name%3D{ZTP_NAMESPACE}"), false);
        let tables = Self {
            copies: Table::load(client, labelled(ROOT_POLICY, false), ring(), stop).await?,
            placements: Table::load(client, Scope::ocm("", false), ring(), stop).await?,
            rules: Table::load(client, Scope::ocm("", true), ring(), stop).await?,
            bindings: Table::load(client, Scope::ocm("", false), ring(), stop).await?,
            views: Table::load(client, Scope::ocm("", true), ring(), stop).await?,
            actions: Table::load(client, Scope::ocm("", true), ring(), stop).await?,
            works: Table::load(client, labelled(OWNER, true), ring(), stop).await?,
            namespaces: Table::load(client, named, ring(), stop).await?,
        };
        tables.namespaces.set_drained(false);
        tables.set_drained(false);
        Ok(tables)
    }

    fn set_drained(&self, is_drained: bool) {
        self.copies.set_drained(is_drained);
        self.placements.set_drained(is_drained);
        self.rules.set_drained(is_drained);
        self.bindings.set_drained(is_drained);
        self.views.set_drained(is_drained);
        self.actions.set_drained(is_drained);
        self.works.set_drained(is_drained);
    }

    /// The next drain gives everything.
    pub fn follow_afresh(&self) -> Following<'_> {
        self.set_drained(true);
        Following(self)
    }

    /// Says whether anything had changed.
    pub fn drain_into(&self, mirror: &mut Mirror, mut on_copy: impl FnMut(&Key)) -> bool {
        fn each<T: Object>(table: &Table<T>, mut set: impl FnMut(&Key, Option<Arc<T>>)) -> bool {
            table.drain().into_iter().map(|(key, object)| set(&key, object)).count() > 0
        }
        let set_copy = |key: &Key, copy| {
            on_copy(key);
            mirror.set_copy(key, copy);
        };
        each(&self.copies, set_copy)
            | each(&self.placements, |key, placement| mirror.set_placement(key, placement))
            | each(&self.rules, |key, rule| mirror.set_rule(key, rule))
            | each(&self.bindings, |key, binding| mirror.set_binding(key, binding))
            | each(&self.views, |key, view| mirror.set_view(key, view))
            | each(&self.actions, |key, action| mirror.set_action(key, action))
            | each(&self.works, |key, work| mirror.set_work(key, work))
    }
}
