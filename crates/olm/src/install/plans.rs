//! Running an InstallPlan. Everything that can be checked is checked before the first write.

use std::sync::Arc;

use serde_json::{Value, json};
use waveguide_api::{Condition, Time};
use waveguide_policy::operators::{is_copy, items, package_named, text};
use waveguide_policy::{ApiError, Failure, Resource, meta};

use super::catalogs::Source;
use super::csvs::{UNFINISHED, phase_of, predecessor, successor};
use super::groups::{Group, OVERLAP};
use super::json::{Wanted, annotation, bounded, conditions, extend, is_deleting, slot};
use super::manifests::Absence;
use super::{Done, Olm, Platform, is_passing, rbac, steps};
use crate::bundle::{CRD, Manifests};

const GIVE_UP_SECONDS: i64 = 60;
const REST_SECONDS: i64 = 5;

/// Why a plan is not complete.
pub enum Stop {
    /// Something that is watched must change first.
    Waiting(String),
    /// Trying again cannot help.
    Hopeless(String),
    Refused(ApiError),
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}

/// One bundle of a plan, ready to be written.
struct Parcel<'a> {
    lookup: &'a Value,
    csv: Wanted,
    others: Vec<Wanted>,
}

pub fn package_in(lookup: &Value) -> String {
    package_named(&lookup["properties"])
}

pub fn has_started(plan: &Value) -> bool {
    plan["status"]["phase"] == "Installing" && plan["status"]["startTime"].is_string()
}

/// The status of an object's step.
fn step<'a>(status: &'a mut Value, lookup: &Value, object: &Value) -> &'a mut Value {
    let (wanted, mut all) = (steps::entry(lookup, object), items(status, "/plan").to_vec());
    let is_same = |it: &Value| {
        it["resolving"] == wanted["resolving"]
            && ["kind", "name"].iter().all(|key| it["resource"][key] == wanted["resource"][key])
    };
    let index = all.iter().position(is_same).unwrap_or(all.len());
    if index == all.len() {
        all.push(wanted);
        status["plan"] = all.into();
    }
    slot(&mut status["plan"][index], &["status"])
}

pub fn is_written(step: &Value) -> bool {
    ["Created", "Present", "WaitingForApi"].iter().any(|it| step == it)
}

impl<P: Platform> Olm<P> {
    /// Takes a plan as far as it can go now, and gives it as it is then.
    pub(super) async fn run_plan(&mut self, plan: Value, group: &Group, sources: &[&Source]) -> Done<Value> {
        let (uid, now) = (meta(&plan, "uid").to_owned(), self.now);
        if !matches!(text(&plan, "/status/phase"), "RequiresApproval" | "Installing") {
            return Ok(plan);
        } else if plan["spec"]["approved"] != true && !has_started(&plan) {
            let mut status = plan["status"].clone();
            extend(&mut status, &[], &json!({"phase": "RequiresApproval", "conditions": null, "message": null}));
            return self.api.set_status(&Resource::install_plans(), &plan, status, None).await;
        }
        let bundles =
            Vec::from_iter(items(&plan, "/status/bundleLookups").iter().map(|it| self.manifests(it, sources)));
        self.resting.retain(|_, until| *until > now);
        if let Some(until) = self.resting.get(&uid) {
            self.wake_at(*until);
            return Ok(plan);
        }
        let (mut stored, mut status) = (plan.clone(), plan["status"].clone());
        status["phase"] = "Installing".into();
        let result = Box::pin(self.execute(&mut stored, &mut status, group, bundles)).await;
        self.api.platform.act_as(None);
        let is_late = Time::parse(text(&status, "/startTime")).is_some_and(|start| now.since(start) >= GIVE_UP_SECONDS);
        let (phase, reason, message) = match result {
            Ok(()) => ("Complete", "", String::new()),
            Err(Stop::Waiting(why)) => ("Installing", "InstallCheckFailed", why),
            Err(Stop::Hopeless(why)) => ("Failed", "InstallComponentFailed", why),
            Err(Stop::Refused(error)) if is_late && !is_passing(&error) && error.failure != Failure::Forbidden => {
                ("Failed", "InstallComponentFailed", error.message)
            }
            Err(Stop::Refused(error)) => {
                let until = now.plus(if error.failure == Failure::Conflict { 1 } else { REST_SECONDS });
                self.resting.insert(uid, until);
                self.wake_at(until);
                ("Installing", "InstallComponentRetrying", error.message)
            }
        };
        let installed = (phase == "Complete" || !message.is_empty())
            .then(|| Condition::new("Installed", phase == "Complete", reason, &message));
        let found = conditions(&plan, Vec::from_iter(installed), now);
        extend(&mut status, &[], &json!({"phase": phase, "message": bounded(&message), "conditions": found}));
        self.api.set_status(&Resource::install_plans(), &stored, status, None).await
    }

    async fn execute(
        &mut self,
        stored: &mut Value,
        status: &mut Value,
        group: &Group,
        bundles: Vec<Result<Arc<Manifests>, Absence>>,
    ) -> Result<(), Stop> {
        let (plan, mut parcels) = (stored.clone(), Vec::new());
        status["attenuatedServiceAccountRef"] = self.account_of(group).await?.map_err(Stop::Waiting)?;
        for (lookup, manifests) in items(&plan, "/status/bundleLookups").iter().zip(bundles) {
            let manifests = manifests.map_err(|absence| Stop::Waiting(absence.unwrap_or_default().1))?;
            parcels.push(self.parcel(&plan, lookup, &manifests, status).await?);
        }
        for parcel in &parcels {
            self.await_turn(&plan, parcel, group).await?;
        }
        if !has_started(&plan) {
            status["startTime"] = json!(self.now);
            *stored = self.api.set_status(&Resource::install_plans(), &plan, status.clone(), None).await?;
        }
        for (parcel, crd) in parcels.iter().flat_map(|it| it.others.iter().map(move |other| (it, other))) {
            if crd.resource.kind == CRD && !is_written(step(status, parcel.lookup, &crd.object)) {
                self.check_crd(crd, &parcel.csv.object).await?;
            }
        }
        let mut are_served = true;
        for Parcel { lookup, csv, others } in &parcels {
            let (csv, is_new) = self.put_csv(csv, group).await?;
            mark(step(status, lookup, &csv), is_new);
            let generated = rbac::for_plan(&csv);
            for wanted in others.iter().chain(&generated) {
                let state = step(status, lookup, &wanted.object);
                if wanted.resource.kind == CRD {
                    are_served &= self.put_crd(wanted, &csv, state).await?;
                } else if is_new || !is_written(state) {
                    // A CSV that was deleted half-way took its objects with it.
                    self.api.platform.act_as(group.user());
                    mark(state, self.put_manifest(wanted, &csv).await?);
                }
            }
        }
        if !are_served {
            return Err(Stop::Waiting(String::new()));
        }
        self.api.platform.act_as(group.user());
        let all = status.get_mut("plan").and_then(Value::as_array_mut).into_iter().flatten();
        for entry in all.filter(|it| it["resource"]["kind"] == "Subscription" && !is_written(&it["status"])) {
            let manifest: Value = serde_json::from_str(text(entry, "/resource/manifest")).unwrap_or_default();
            let body = json!({"metadata": {"annotations": {"olm.generated-by": meta(&plan, "name")}}, "spec": manifest["spec"]});
            let others = self.living(&Resource::subscriptions(), group.namespace()).await?;
            let is_new = others.iter().all(|it| it["spec"]["name"] != manifest["spec"]["name"]);
            if is_new {
                self.api
                    .create(&Wanted::new(Resource::subscriptions(), group.namespace(), meta(&manifest, "name"), body))
                    .await?;
            }
            mark(slot(entry, &["status"]), is_new);
        }
        Ok(())
    }

    async fn parcel<'a>(
        &mut self,
        plan: &Value,
        lookup: &'a Value,
        manifests: &Manifests,
        status: &mut Value,
    ) -> Result<Parcel<'a>, Stop> {
        let mut others = Vec::new();
        for manifest in &manifests.others {
            let [api_version, kind] = ["/apiVersion", "/kind"].map(|at| text(manifest, at));
            let why = match steps::is_allowed(manifest) {
                true => self.api.platform.resource(api_version, kind, true).await?.ok_or("this cluster does not serve"),
                false => Err("a bundle may not hold"),
            };
            let resource = why.map_err(|why| {
                *step(status, lookup, manifest) = "UnsupportedResource".into();
                let (csv, name) = (text(lookup, "/identifier"), meta(manifest, "name"));
                Stop::Hopeless(format!(
                    "UnsupportedResource: {csv} holds {name}, a {kind} of {api_version}, which {why}"
                ))
            })?;
            others.push(steps::placed(resource, manifest, meta(plan, "namespace")));
        }
        Ok(Parcel { lookup, csv: steps::csv(plan, lookup, manifests), others })
    }

    /// CRDs are not changed under another namespace's operator, nor under one that cannot be replaced.
    async fn await_turn(&mut self, plan: &Value, Parcel { csv, .. }: &Parcel<'_>, group: &Group) -> Result<(), Stop> {
        let (groups, all, name) =
            (self.all_groups().await?, self.csvs_in(group.namespace()).await?, meta(&csv.object, "name"));
        let (live, old) = (self.api.get(&csv.resource, group.namespace(), name).await?, predecessor(&csv.object, &all));
        let copied = is_copy(&live).then(|| {
            let home = super::json::label(&live, waveguide_policy::operators::COPIED_FROM);
            format!(
                "{name} here is only a copy: the OperatorGroup of {home} overlaps this namespace's; narrow one of them"
            )
        });
        if let Some(why) = group.rival(&csv.object, &groups).or(copied) {
            // So that `kubectl get csv` shows the conflict, as it does under OLM.
            if live.is_null() && old.is_none() {
                self.put_csv(csv, group).await?;
            }
            return Err(Stop::Waiting(format!("{OVERLAP}: {why}")));
        }
        if !live.is_null() && (is_deleting(&live) || !["", meta(plan, "name")].contains(&annotation(&live, UNFINISHED)))
        {
            return Err(Stop::Waiting(format!("an earlier {name} is still being deleted")));
        }
        let Some(old) = old.filter(|_| live.is_null()) else { return Ok(()) };
        let is_alone = predecessor(old, &all).is_none() && successor(old, &all).is_none();
        match phase_of(old) {
            "Succeeded" if is_alone => Ok(()),
            "Failed" if group.fails_forward() => Ok(()),
            phase => {
                Err(Stop::Waiting(format!("{name} waits for {} to succeed, which is {phase:?}", meta(old, "name"))))
            }
        }
    }

    /// Gives the stored CSV, and whether it is new.
    async fn put_csv(&mut self, wanted: &Wanted, group: &Group) -> Done<(Value, bool)> {
        self.api.platform.act_as(group.user());
        match self.api.get(&wanted.resource, group.namespace(), meta(&wanted.object, "name")).await? {
            Value::Null => Ok((self.api.create(wanted).await?, true)),
            live => Ok((live, false)),
        }
    }
}

fn mark(state: &mut Value, is_new: bool) {
    if !is_written(state) {
        *state = if is_new { "Created" } else { "Present" }.into();
    }
}
