//! Evaluates ImageBasedGroupUpgrades, and makes the templates and upgrades that carry them out.

use http::Method;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use waveguide_api::resources::ocm::ManifestWorkReplicaSet;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::ibgu::{self, Decision};

use super::{Backend, Engine, RETRY, in_parallel, upgrades, written};
use crate::rest;

impl<B: Backend> Engine<B> {
    pub(super) async fn run_image_based(&mut self) {
        for group in self.shared.tables.groups.all().into_iter().filter(|it| !it.is_deleting()) {
            let decision = ibgu::decide(&group, &self.world(), Time::now());
            let result = self.carry_out(&group, decision).await;
            if written(&self.shared, "an ImageBasedGroupUpgrade", result).is_none() {
                self.wake_in(RETRY);
            }
        }
    }

    async fn carry_out(&self, group: &ImageBasedGroupUpgrade, mut decision: Decision) -> kube::Result<()> {
        let (shared, user) = (&self.shared, format!("rollout:{}", group.key()));
        let edited = in_parallel(&decision.edits, 32, |(cluster, edits)| upgrades::edit(shared, &user, cluster, edits));
        edited.await.into_iter().collect::<kube::Result<()>>()?;
        let made = match decision.next {
            Some(item) => {
                self.make_item(&ImageBasedGroupUpgrade { status: decision.status.clone(), ..group.clone() }, item).await
            }
            None => Ok(()),
        };
        if let Some((error, condition)) = made.as_ref().err().zip(decision.status.conditions.last_mut()) {
            condition.message += &format!(": {}", rest::describe(error));
        }
        if decision.status != group.status {
            shared.tables.groups.save_status(group, &decision.status).await?;
        }
        made
    }

    async fn make_item(&self, group: &ImageBasedGroupUpgrade, item: usize) -> kube::Result<()> {
        let (tables, raw) = (&self.shared.tables, |object: Value| RawValue::from_string(object.to_string()));
        for action in &group.spec.plan[item].actions {
            let sent = if action == "Prep" { self.sent_along(group).await? } else { Vec::new() };
            let template = ibgu::template(group, action, &sent);
            let key = Key::new(group.ns(), template["metadata"]["name"].as_str().unwrap_or_default());
            // That of an earlier upgrade of this name is about to be collected, and has another image.
            let is_left =
                |it: &ManifestWorkReplicaSet| it.metadata.owner_references.is_some() && !it.is_owned_by(group);
            if tables.templates.get(&key).is_some_and(|it| is_left(&it)) {
                return Err(kube::Error::Service(
                    format!("the ManifestWorkReplicaSet {key} belongs to another").into(),
                ));
            }
            rest::unless(
                409,
                tables.templates.create(group.ns(), &raw(template).map_err(kube::Error::SerdeError)?).await,
            )?;
        }
        let upgrade = raw(ibgu::upgrade(group, item)).map_err(kube::Error::SerdeError)?;
        rest::unless(409, tables.upgrades.create(group.ns(), &upgrade).await).map(drop)
    }

    /// The ConfigMaps and the pull secret, as far as they exist.
    async fn sent_along(&self, group: &ImageBasedGroupUpgrade) -> kube::Result<Vec<Value>> {
        let (spec, mut all) = (&group.spec.ibu_spec, Vec::new());
        let secret = spec.seed_image_ref.pull_secret_ref.iter().map(|it| Secret::path(group.ns(), &it.name));
        for path in Vec::from_iter(spec.oadp_content.iter().map(|it| rest::path::<ConfigMap>(&it.key())).chain(secret))
        {
            all.extend(rest::unless(404, rest::call::<Value>(&self.client, Method::GET, &path, &json!(null)).await)?);
        }
        Ok(all)
    }
}
