//! Applies a ManifestWork, and reports on it as OCM's work agent would.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use waveguide_api::resources::ocm::expectations;
use waveguide_api::resources::{ObjectId, ObjectName, WorkOrder, WorkReport};
use waveguide_api::{Condition, Time, clip};
use waveguide_policy::operators::{items, text};
use waveguide_policy::{Cluster, Failure, Read, meta, works};

use super::Kubernetes;
use crate::Duty;
use crate::state::Kept;

/// The objects that go when the work does: those that it made, and does not orphan.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Made {
    /// The grant and the work.
    work: String,
    objects: BTreeSet<ObjectId>,
}

impl Kept for Made {
    const FILE: &str = "work.json";
}

fn names(id: &Value, at: &Read) -> bool {
    let fits = |field, own: &str| [own, "*"].contains(&text(id, field));
    text(id, "/group") == at.resource.group()
        && id["resource"] == *at.resource.plural
        && fits("/name", &at.name)
        && fits("/namespace", &at.namespace)
}

fn is_orphaned(spec: &Value, at: &Read) -> bool {
    match text(spec, "/deleteOption/propagationPolicy") {
        "SelectivelyOrphan" => {
            items(spec, "/deleteOption/selectivelyOrphans/orphaningRules").iter().any(|it| names(it, at))
        }
        policy => policy == "Orphan",
    }
}

/// Whether the live value has all that the wanted one says. What the server adds is no difference.
fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Null) => true,
        (_, Value::Object(fields)) => fields.iter().all(|(key, value)| covers(&live[key], value)),
        (Value::Array(live), Value::Array(all)) => {
            live.len() == all.len() && live.iter().zip(all).all(|(a, b)| covers(a, b))
        }
        (Value::Null, _) => [json!([]), json!(""), json!(false)].contains(wanted),
        _ => live == wanted,
    }
}

/// The manifest's fields in place of the live ones. Labels and annotations are added to.
fn replaced(live: &Value, manifest: &Value) -> Value {
    let mut object = live.clone();
    for (key, value) in
        manifest.as_object().into_iter().flatten().filter(|(key, _)| !["metadata", "status"].contains(&key.as_str()))
    {
        object[key] = value.clone();
    }
    for field in ["labels", "annotations"] {
        manifest["metadata"][field]
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| object["metadata"][field][key] = value.clone());
    }
    object
}

impl Kubernetes {
    /// `None` until the work's document has come. Says too whether anything is left to try again.
    pub(super) async fn work(&mut self, duty: &Duty<'_>) -> Result<(Option<WorkReport>, bool)> {
        let grant = duty.inbox.orders.grant.as_ref().filter(|grant| !grant.revoked);
        let order = grant.and_then(|grant| Some((&grant.id, grant.work.as_deref()?)));
        let id = order.map(|(grant, order)| format!("{grant}/{}", order.name)).unwrap_or_default();
        if self.made.is_none() {
            self.made = Some(duty.folder.load()?);
        }
        self.work_reads.clear();
        if !self.retire(&id, duty).await? {
            return Ok((None, true));
        }
        let Some(((grant, WorkOrder { name, .. }), document)) = order.zip(duty.work.as_deref()) else {
            return Ok((None, false));
        };
        let document: Value = serde_json::from_str(document).unwrap_or_default();
        let mut all = Vec::new();
        for (ordinal, manifest) in items(&document, "/spec/workload/manifests").iter().enumerate() {
            all.push(self.manifest(&document["spec"], ordinal, manifest, duty).await);
        }
        let expected = expectations(document["expected"].as_str());
        let is_up = all.iter().all(|it| items(it, "/conditions").iter().take(2).all(|it| it["status"] == "True"));
        let status = [("manifests".to_owned(), all.into())].into_iter().collect();
        let report = works::report(name, &status, is_up && expected.is_ok(), &expected.unwrap_or_default());
        Ok((Some(WorkReport { grant: grant.clone(), ..report }), !is_up))
    }

    /// Removes what an earlier work made. Says whether nothing of that is left.
    async fn retire(&mut self, next: &str, duty: &Duty<'_>) -> Result<bool> {
        let Some(Made { objects, .. }) = self.made.as_ref().filter(|made| made.work != next) else { return Ok(true) };
        let objects = objects.clone();
        for id in &objects {
            let removal = async {
                let Some(resource) = self.resource(&id.api_version, &id.kind, false).await? else { return Ok(()) };
                let at = Read::new(&resource, &id.metadata.namespace, &id.metadata.name);
                match self.get(&at).await? {
                    Some(live) => self.delete(&at, meta(&live, "uid")).await,
                    None => Ok(()),
                }
            };
            match removal.await {
                Err(error) if error.failure == Failure::Unavailable => return Ok(false),
                Err(error) => tracing::warn!(%error, "cannot remove the {id}, which a finished work made"),
                Ok(()) => tracing::info!("removed the {id}, as its work is over"),
            }
        }
        let made = self.made.insert(Made { work: next.into(), objects: BTreeSet::new() });
        if !objects.is_empty() {
            duty.folder.save(made).await?;
        }
        Ok(true)
    }

    /// Its entry in the status.
    async fn manifest(&mut self, spec: &Value, ordinal: usize, manifest: &Value, duty: &Duty<'_>) -> Value {
        let (mut config, mut live) = (&Value::Null, None);
        let applying = async {
            let (api_version, kind) = (text(manifest, "/apiVersion"), text(manifest, "/kind"));
            let resource = self.resource(api_version, kind, false).await?;
            let resource = resource.with_context(|| format!("the cluster has no kind {kind} in {api_version}"))?;
            let namespace = Some(meta(manifest, "namespace")).filter(|it| !it.is_empty()).unwrap_or("default");
            let at = Read::new(&resource, if resource.namespaced { namespace } else { "" }, meta(manifest, "name"));
            config = items(spec, "/manifestConfigs")
                .iter()
                .find(|it| names(&it["resourceIdentifier"], &at))
                .unwrap_or(config);
            self.work_reads.push(at.clone());
            live = self.get(&at).await?;
            let written = self.apply(&at, manifest, live.as_ref(), (spec, config), duty).await?;
            live = written.or(live.take());
            anyhow::Ok(())
        };
        // An API server's refusal may quote a Secret's value.
        let refusal = applying.await.err().map(|error| match manifest["kind"] == "Secret" {
            true => format!("the Secret {} cannot be applied", meta(manifest, "name")),
            false => format!("{error:#}"),
        });
        let feedback = live
            .as_ref()
            .filter(|it| it["kind"] != "Secret")
            .map_or(Ok(Vec::new()), |live| works::feedback(config, live));
        let condition = |kind: &str, fault: Option<&str>| {
            let reason = if fault.is_some() { format!("Not{kind}") } else { kind.into() };
            let condition = Condition::new(kind, fault.is_none(), &reason, clip(fault.unwrap_or(kind), 500));
            Condition { last_transition_time: Some(*self.work_began.get_or_init(Time::now)), ..condition }
        };
        let conditions = [
            condition("Applied", refusal.as_deref()),
            condition("Available", live.is_none().then_some("it does not exist")),
            condition("StatusFeedbackSynced", feedback.as_ref().err().map(String::as_str)),
        ];
        let [name, namespace] = ["name", "namespace"].map(|field| meta(manifest, field));
        let resource = json!({"ordinal": ordinal, "kind": manifest["kind"], "name": name, "namespace": namespace});
        json!({"resourceMeta": resource, "conditions": conditions, "statusFeedback": {"values": feedback.unwrap_or_default()}})
    }

    /// Gives the object if it was written.
    async fn apply(
        &mut self,
        at: &Read,
        manifest: &Value,
        live: Option<&Value>,
        (spec, config): (&Value, &Value),
        duty: &Duty<'_>,
    ) -> Result<Option<Value>> {
        let (mut wanted, strategy) =
            (waveguide_policy::as_stored(manifest.clone()), text(config, "/updateStrategy/type"));
        wanted.as_object_mut().map(|fields| fields.remove("status"));
        let is_upgrade = at.resource.kind == "ImageBasedUpgrade";
        if is_upgrade {
            self.pivot.prepare(&mut wanted, live);
        }
        if strategy == "ReadOnly" || live.is_some_and(|live| strategy == "CreateOnly" || covers(live, &wanted)) {
            return Ok(None);
        }
        anyhow::ensure!((duty.may_write)(), "its grant is not in force");
        if is_upgrade && ["Prep", "Upgrade"].contains(&text(&wanted, "/spec/stage")) {
            self.pack_for_pivot().await?;
        }
        if let Some(made) = self.made.as_mut().filter(|_| live.is_none() && !is_orphaned(spec, at)) {
            let metadata = ObjectName { namespace: at.namespace.clone(), name: at.name.clone() };
            if made.objects.insert(ObjectId {
                kind: at.resource.kind.clone(),
                metadata,
                api_version: at.resource.api_version.clone(),
            }) {
                duty.folder.save(made).await?;
            }
        }
        let stored = match live {
            _ if strategy == "ServerSideApply" => {
                let terms = &config["updateStrategy"]["serverSideApply"];
                self.server_side(
                    at,
                    &wanted,
                    terms["fieldManager"].as_str().unwrap_or("work-agent"),
                    terms["force"] == true,
                )
                .await?
            }
            Some(live) => self.update(at, &replaced(live, &wanted)).await?,
            None => self.create(at, &wanted).await?,
        };
        if live.is_none_or(|live| meta(live, "resourceVersion") != meta(&stored, "resourceVersion")) {
            tracing::info!(kind = at.resource.kind, name = at.name, "applied an object of a work");
        }
        Ok(Some(stored))
    }
}
