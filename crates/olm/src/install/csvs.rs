//! One step of one ClusterServiceVersion: gathering the facts, and acting on what [`phase`] makes of them.

use serde_json::{Value, json};
use waveguide_api::Time;
use waveguide_policy::operators::{items, text, texts};
use waveguide_policy::{Resource, meta};

use super::catalogs::Source;
use super::components::Stage;
use super::groups::{self, apis};
use super::json::{Cause, annotation, bounded, extend, is_deleting, seniority, slot, unset};
use super::phase::{self, Facts, Health, Next};
use super::webhooks::{self, Certificates};
use super::{Done, Olm, Platform, definitions, is_passing, requirements};

pub const FINALIZER: &str = "operators.coreos.com/csv-cleanup";
/// The annotation that names a CSV's plan until that is complete. Until then the CSV neither starts nor counts as
/// installed, so a plan that breaks off leaves the old pods running.
pub const UNFINISHED: &str = "waveguide.dev/install-plan";
const MAX_TRANSITIONS: usize = 20;

pub fn phase_of(csv: &Value) -> &str {
    text(csv, "/status/phase")
}

pub fn is_unfinished(csv: &Value) -> bool {
    !annotation(csv, UNFINISHED).is_empty()
}

fn replaces(newer: &Value, older: &Value) -> bool {
    newer["spec"]["replaces"] == older["metadata"]["name"] && meta(newer, "name") != meta(older, "name")
}

pub fn predecessor<'a>(csv: &Value, all: &'a [Value]) -> Option<&'a Value> {
    all.iter().find(|other| replaces(csv, other) && !is_deleting(other))
}

pub fn successor<'a>(csv: &Value, all: &'a [Value]) -> Option<&'a Value> {
    all.iter().find(|other| replaces(other, csv) && !is_deleting(other))
}

/// The others of its chain in one direction, the nearest first.
fn chain<'a>(
    csv: &Value,
    all: &'a [Value],
    step: for<'v> fn(&Value, &'v [Value]) -> Option<&'v Value>,
) -> Vec<&'a Value> {
    std::iter::successors(step(csv, all), |it| step(it, all)).take(all.len()).collect()
}

fn invalidity(csv: &Value, all: &[Value]) -> Option<Cause> {
    let names = Vec::from_iter(webhooks::deployments(csv).iter().map(|it| text(it, "/name")));
    let is_unserved = |api: &Value| !names.contains(&text(api, "/deploymentName"));
    if csv["spec"]["install"]["strategy"] != "deployment"
        || names.contains(&"")
        || webhooks::owned_services(csv).iter().any(is_unserved)
    {
        return Some((
            "InvalidInstallStrategy",
            "spec.install needs the strategy deployment, and each Deployment by name".into(),
        ));
    }
    let (kin, owned) = ([chain(csv, all, predecessor), chain(csv, all, successor)].concat(), apis(csv, "owned"));
    let is_installed = |it: &Value| matches!(phase_of(it), "InstallReady" | "Installing" | "Succeeded" | "Replacing");
    let rank = |it: &Value| (!is_installed(it), seniority(it).map(String::from));
    let mut others =
        all.iter().filter(|it| !kin.contains(it) && rank(it) < rank(csv) && it["status"]["reason"] != "OwnerConflict");
    let conflict = others.find_map(|other| {
        let api = apis(other, "owned").into_iter().find(|api| owned.contains(api)).map(|api| api.to_string());
        let deployment = webhooks::deployments(other).iter().map(|it| text(it, "/name")).find(|it| names.contains(it));
        let shared = api.or(deployment.map(|name| format!("the Deployment {name}")))?;
        Some(("OwnerConflict", format!("{shared} belongs to {}, which this CSV does not replace", meta(other, "name"))))
    });
    webhooks::fault(csv).map(|why| ("InvalidWebhookDescription", why)).or(conflict)
}

/// Why an OperatorCondition forbids an upgrade.
fn veto(condition: &Value) -> Option<String> {
    let find = |list| items(condition, list).iter().find(|it| it["type"] == "Upgradeable");
    let stated = find("/spec/overrides").or(find("/spec/conditions"));
    let found = stated.or(find("/status/conditions"))?;
    let is_stale = stated.is_none() && found["observedGeneration"] != condition["metadata"]["generation"];
    let why = if is_stale { "its Upgradeable condition is out of date" } else { text(found, "/message") };
    (is_stale || found["status"] == "False").then(|| format!("{} is not upgradeable: {why}", meta(condition, "name")))
}

/// The status after a step. A change of phase or reason is logged.
fn moved(csv: &Value, phase: &str, (reason, message): Cause, now: Time) -> Value {
    let (mut status, message) = (json!({}), bounded(&message));
    extend(&mut status, &[], &csv["status"]);
    let is_news = status["phase"] != phase || status["reason"] != reason;
    if status["phase"] != phase {
        status["lastTransitionTime"] = json!(now);
    }
    let mut step = json!({"phase": phase, "reason": reason, "message": message});
    extend(&mut status, &[], &step);
    if is_news {
        extend(&mut step, &[], &json!({"lastUpdateTime": now, "lastTransitionTime": status["lastTransitionTime"]}));
        let log = items(csv, "/status/conditions");
        status["conditions"] =
            log[log.len().saturating_sub(MAX_TRANSITIONS - 1)..].iter().cloned().chain([step]).collect();
    }
    status
}

impl<P: Platform> Olm<P> {
    pub(super) async fn csv(&mut self, csv: &Value, sources: &[Source]) -> Done {
        let (namespace, kind) = (meta(csv, "namespace"), Resource::csvs());
        if is_deleting(csv) {
            return self.clean_up(csv).await;
        }
        let groups = self.all_groups().await?;
        let (group, mut marked) = (groups::only(&groups, namespace), csv.clone());
        if is_unfinished(csv) {
            let plans = self.living(&Resource::install_plans(), namespace).await?;
            let generation = |plan: &Value| plan["spec"]["generation"].as_i64();
            match plans.iter().find(|plan| meta(plan, "name") == annotation(csv, UNFINISHED)) {
                Some(plan) if plan["status"]["phase"] == "Complete" => {
                    unset(&mut marked, &["metadata", "annotations", UNFINISHED])
                }
                Some(plan) if plans.iter().all(|other| generation(other) <= generation(plan)) => {}
                _ => return self.api.delete(&kind, csv).await,
            }
        }
        if !texts(csv, "/metadata/finalizers").any(|it| it == FINALIZER) {
            marked["metadata"]["finalizers"] = texts(csv, "/metadata/finalizers").chain([FINALIZER]).collect();
        }
        group.iter().for_each(|group| extend(&mut marked, &["metadata", "annotations"], &group.annotations()));
        let csv = &if marked == *csv { marked } else { self.api.update(&kind, &marked).await? };

        let (all, phase, required) = (self.csvs_in(namespace).await?, phase_of(csv), self.requirements(csv).await?);
        let (before, after, mut certificates) =
            (predecessor(csv, &all), chain(csv, &all, successor), self.certificates(csv).await?);
        let condition =
            self.api.get(&definitions::conditions(), namespace, before.map_or("", |it| meta(it, "name"))).await?;
        let unfinished =
            is_unfinished(csv).then(|| format!("the InstallPlan {} has not finished", annotation(csv, UNFINISHED)));
        let has_installed = |csv: &Value| {
            items(csv, "/status/conditions")
                .iter()
                .any(|it| it["phase"] == "InstallReady" || it["phase"] == "Succeeded")
        };
        let facts = Facts {
            age: Time::parse(text(csv, "/status/lastTransitionTime")).map_or(0, |then| self.now.since(then).abs()),
            refusal: group.as_ref().map_or_else(|cause| Some(cause.clone()), |group| group.refusal(csv, &groups)),
            invalid: invalidity(csv, &all),
            unmet: unfinished.or(requirements::unmet(&required)),
            veto: veto(&condition).filter(|_| !has_installed(csv)),
            is_early: before.is_some_and(|it| !matches!(phase_of(it), "Replacing" | "Deleting")),
            successor: after.first().map(|it| meta(it, "name").into()),
            is_overtaken: after.iter().any(|it| has_installed(it)),
            is_obsolete: before.is_none() && after.last().is_some_and(|it| phase_of(it) == "Succeeded"),
            fails_forward: group.as_ref().is_ok_and(|it| it.fails_forward()),
            health: self.health(csv, &certificates).await?,
        };
        let (age, is_ready) = (facts.age, facts.health == Health::Ready);
        let is_sound =
            facts.refusal.is_none() && facts.invalid.is_none() && facts.unmet.is_none() && facts.successor.is_none();
        let is_sound = is_sound
            && has_installed(csv)
            && matches!(facts.health, Health::Ready | Health::Unready(_) | Health::Stalled(_));
        let (step, mut mending) = (phase::next(phase, text(csv, "/status/reason"), facts), Ok(()));
        let step = match (step, &group) {
            (Next::Install, Ok(group)) => match self.equip(csv, group, &mut certificates, Stage::Anew).await {
                Ok(()) => Next::To("Installing", ("InstallSucceeded", "its components are written".into())),
                Err(error) if is_passing(&error) => return Err(error),
                Err(error) => Next::To("Failed", ("InstallComponentFailed", error.message)),
            },
            (step @ Next::To("Pending", _), Ok(group)) if phase == "Replacing" => {
                if Box::pin(self.restore(csv, group, sources)).await? { step } else { Next::Stay(None) }
            }
            (step, Ok(group)) if is_sound || matches!(step, Next::To("Succeeded", _)) => {
                mending = self
                    .equip(csv, group, &mut certificates, if is_ready { Stage::Ready } else { Stage::Waiting })
                    .await;
                // It has not succeeded until its webhooks are in place.
                match mending.as_ref().err().filter(|_| phase != "Succeeded" && is_ready) {
                    Some(error) if is_passing(error) => Next::Stay(None),
                    Some(error) => Next::To("Failed", ("InstallComponentFailed", error.message.clone())),
                    None => step,
                }
            }
            (step, _) => step,
        };
        let mut status = match step {
            Next::Delete => return self.api.delete(&kind, csv).await,
            Next::To(phase, cause) => moved(csv, phase, cause, self.now),
            Next::Stay(seconds) => {
                seconds.into_iter().for_each(|seconds| self.wake_at(self.now.plus(seconds)));
                csv["status"].clone()
            }
            Next::Install => csv["status"].clone(),
        };
        *slot(&mut status, &["requirementStatus"]) = required.into();
        self.date(&mut status, &certificates, phase::patience(phase, age));
        if status["phase"] != phase {
            tracing::info!(
                namespace,
                csv = meta(csv, "name"),
                phase = text(&status, "/phase"),
                reason = text(&status, "/reason"),
                "an operator moved on"
            );
        }
        self.api.set_status(&kind, csv, status, Some(("lastUpdateTime", self.now))).await.and(mending)
    }

    /// Notes when the certificates are due, and when time alone will move the CSV.
    fn date(&mut self, status: &mut Value, certificates: &Certificates, patience: Option<i64>) {
        let first = certificates.values().min_by_key(|it| it.renew_at);
        (status["certsLastUpdated"], status["certsRotateAt"]) =
            (json!(first.map(|it| it.issued)), json!(first.map(|it| it.renew_at)));
        for time in first.map(|it| it.renew_at).into_iter().chain(patience.map(|seconds| self.now.plus(seconds))) {
            if time > self.now {
                self.wake_at(time);
            }
        }
    }
}
