//! Running an InstallPlan. Everything that can be checked is checked before the first write.

use std::sync::Arc;

use serde_json::{Value, json};
use waveguide_api::{Condition, Time};
use waveguide_policy::operators::{holding, is_copy, items, properties_in, text};
use waveguide_policy::{ApiError, Failure, Read, Resource, meta};

use super::catalogs::Source;
use super::components::CONVERTER;
use super::csvs::{UNFINISHED, phase_of, predecessor, successor};
use super::groups::{Group, OVERLAP};
use super::json::{Wanted, annotation, bounded, conditions, extend, is_deleting, slot, unset};
use super::library::Request;
use super::{Done, Olm, Platform, is_passing, place, rbac, safety, steps, webhooks};
use crate::bundle::{CRD, Manifests};
use crate::registry::{self, Part};

const GIVE_UP_SECONDS: i64 = 60;
const REST_SECONDS: i64 = 5;

/// Why a plan is not complete.
enum Stop {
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

/// Why a bundle is not at hand: a reason and a message, or nothing while it is being pulled.
pub type Absence = Option<(String, String)>;

pub fn package_in(lookup: &Value) -> String {
    let properties = properties_in(&lookup["properties"]);
    properties.iter().find(|it| it["type"] == "olm.package").map_or("", |it| text(it, "/value/packageName")).into()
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

fn is_written(step: &Value) -> bool {
    ["Created", "Present", "WaitingForApi"].iter().any(|it| step == it)
}

/// The CRD as it will be stored. A conversion that works stays until the new pods are ready.
fn upgraded(live: &Value, wanted: &Value, csv: &Value) -> Value {
    let (mut crd, own) = (live.clone(), &live["spec"]["conversion"]);
    crd["spec"] = wanted["spec"].clone();
    ["labels", "annotations"]
        .into_iter()
        .for_each(|part| extend(&mut crd, &["metadata", part], &wanted["metadata"][part]));
    let keeps = match webhooks::converter(csv, meta(live, "name")) {
        Some(_) => !text(own, "/webhook/clientConfig/caBundle").is_empty(),
        None => {
            !annotation(live, CONVERTER).is_empty()
                && text(wanted, "/spec/conversion/webhook/clientConfig/caBundle").is_empty()
        }
    };
    if keeps {
        *slot(&mut crd, &["spec", "conversion"]) = own.clone()
    } else {
        unset(&mut crd, &["metadata", "annotations", CONVERTER])
    }
    crd
}

impl<P: Platform> Olm<P> {
    pub(super) fn manifests(&mut self, lookup: &Value, sources: &[&Source]) -> Result<Arc<Manifests>, Absence> {
        let (name, from) = (text(lookup, "/identifier"), &lookup["catalogSourceRef"]);
        let failed =
            |reason: &str, why: &str| Some((reason.to_owned(), format!("the bundle {name} cannot be unpacked: {why}")));
        let source = sources.iter().find(|it| from["name"] == it.name() && from["namespace"] == it.namespace());
        let source = source.ok_or_else(|| failed("CatalogSourceNotFound", "its CatalogSource is gone"))?;
        let manifests = match text(lookup, "/path") {
            "" => {
                let bundle = source
                    .holding
                    .content
                    .as_ref()
                    .and_then(|it| it.packages.get(&package_in(lookup))?.bundles.get(name));
                let bundle = bundle.ok_or_else(|| failed("ImageNotFound", "its catalog no longer holds it"))?;
                Arc::new(Manifests::inline(&bundle.objects).map_err(|why| failed("MalformedContent", &why))?)
            }
            image => {
                let wanted =
                    registry::Wanted { image: image.into(), part: Part::Bundle, namespace: source.namespace().into() };
                let request =
                    Request { wanted, logins: source.logins.clone(), generation: source.generation(), poll: None };
                let holding = self.library.bundle(meta(&source.object, "uid"), request, self.now);
                holding
                    .content
                    .ok_or_else(|| holding.fault.and_then(|it| failed(&format!("{:?}", it.reason), &it.message)))?
            }
        };
        match meta(&manifests.csv, "name") {
            own if own == name => Ok(manifests),
            other => Err(failed("MalformedContent", &format!("it holds {other}"))),
        }
    }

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
                self.check(crd, &parcel.csv.object).await?;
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
                } else if !is_written(state) {
                    self.api.platform.act_as(group.user());
                    mark(state, self.api.put(&wanted.clone().owned_by(&csv)).await?);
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

    async fn check(&mut self, wanted: &Wanted, csv: &Value) -> Result<(), Stop> {
        let at = place(&wanted.resource, &wanted.object);
        let Some(live) = self.api.platform.get(&at).await? else {
            return self.api.platform.try_create(&at, &wanted.object).await.map_err(|error| refused(&at, error));
        };
        let new = upgraded(&live, &wanted.object, csv);
        let is_unsafe = |why: String| {
            let advice = "nothing was changed; mend that, then delete this InstallPlan to try again";
            Err(Stop::Hopeless(format!("UnsafeCRDChange: the CRD {} cannot be updated, as {why}; {advice}", at.name)))
        };
        if let Some(version) = safety::lost_version(&live, &new) {
            return is_unsafe(format!("it drops {version}, which is among its status.storedVersions"));
        }
        let [group, kind, plural] = ["/spec/group", "/spec/names/kind", "/spec/names/plural"].map(|at| text(&live, at));
        let converts = wanted.object["spec"]["conversion"]["strategy"] == "Webhook"
            || webhooks::converter(csv, &at.name).is_some();
        for (version, schema) in Vec::from_iter(safety::changed_schemas(&live, &new)) {
            let all = Read::new(&Resource::new(&format!("{group}/{version}"), kind, plural, false), "", "");
            match safety::rejection(schema, &self.api.platform.list(&all).await?) {
                Some(why) if converts => tracing::warn!(crd = at.name, "{why}; its conversion webhook must mend that"),
                Some(why) => return is_unsafe(why),
                None => {}
            }
        }
        self.api.platform.try_update(&at, &new).await.map(drop).map_err(|error| refused(&at, error))
    }

    /// Gives the stored CSV, and whether it is new.
    async fn put_csv(&mut self, wanted: &Wanted, group: &Group) -> Done<(Value, bool)> {
        self.api.platform.act_as(group.user());
        match self.api.get(&wanted.resource, group.namespace(), meta(&wanted.object, "name")).await? {
            Value::Null => Ok((self.api.create(wanted).await?, true)),
            live => Ok((live, false)),
        }
    }

    /// Says whether it is served.
    async fn put_crd(&mut self, wanted: &Wanted, csv: &Value, state: &mut Value) -> Done<bool> {
        self.api.platform.act_as(None);
        if !is_written(state) {
            *state = match self.api.platform.get(&place(&wanted.resource, &wanted.object)).await? {
                Some(live) => {
                    self.api.update(&wanted.resource, &upgraded(&live, &wanted.object, csv)).await.map(|_| "Present")?
                }
                None => self.api.create(wanted).await.map(|_| "WaitingForApi")?,
            }
            .into();
        }
        if state == "WaitingForApi" {
            let live = self.api.get(&wanted.resource, "", meta(&wanted.object, "name")).await?;
            if let Some(clash) = items(&live, "/status/conditions")
                .iter()
                .find(|it| it["type"] == "NamesAccepted" && it["status"] == "False")
            {
                return Err(Failure::Invalid.because(format!(
                    "the CRD {}: {}",
                    meta(&live, "name"),
                    text(clash, "/message")
                )));
            } else if live.is_null() {
                *state = "NotPresent".into();
            } else if holding(&live, "Established").is_some() {
                *state = "Created".into();
            }
        }
        Ok(state == "Created" || state == "Present")
    }
}

fn mark(state: &mut Value, is_new: bool) {
    if !is_written(state) {
        *state = if is_new { "Created" } else { "Present" }.into();
    }
}

fn refused(at: &Read, error: ApiError) -> Stop {
    match error.failure {
        Failure::Invalid | Failure::Malformed => {
            Stop::Hopeless(format!("UnsafeCRDChange: the API server refuses the CRD {}: {error}", at.name))
        }
        _ => Stop::Refused(error),
    }
}
