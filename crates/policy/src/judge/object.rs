//! Judging and enforcing one named object.

use serde_json::Value;
use waveguide_api::resources::{Change, Properties, RecordDiff, Recreate};

use super::message::{Judged, Verdict};
use super::{Judge, Wanted, approve, diff};
use crate::cluster::{ApiError, Cluster, Failure, Read, meta};
use crate::compare::{as_stored, compare, essence, identical};
use crate::prune::Tracked;

/// How often an object that changes under us is read again, before the conflict is reported.
const ATTEMPTS: usize = 5;

/// The object changed since it was read.
struct Raced(ApiError);

impl<C: Cluster> Judge<'_, C> {
    /// `listed` is the object as a selector found it.
    pub(super) async fn named(&mut self, wanted: &Wanted<'_>, at: &Read, listed: Option<Value>) -> Judged {
        let (selected, mut listed, mut attempts) = (listed.is_some(), listed, 1);
        let mut judged = loop {
            let live = match listed.take() {
                Some(live) => Some(live),
                None => match self.cluster.get(at).await {
                    Ok(live) => live,
                    Err(error) => return Judged::new(at, self.unreadable(wanted.index, &error)),
                },
            };
            let attempt = match (live, wanted.forbidden) {
                (None, true) => Ok(Judged::new(at, Verdict::MissingAsExpected)),
                (None, false) => self.absent(wanted, at).await,
                (Some(live), true) => self.unwanted(at, &live).await,
                (Some(live), false) => self.present(wanted, at, &live).await,
            };
            match attempt {
                Ok(judged) => break judged,
                // The selector may no longer pick what has changed, so that takes a new list.
                Err(Raced(_)) if attempts < ATTEMPTS && !selected => attempts += 1,
                Err(Raced(error)) => {
                    self.result.partial = true;
                    break Judged::new(at, self.failed("K8s update template error", updating(at, &error)));
                }
            }
        };
        if at.resource.kind == "Subscription" && at.resource.group() == crate::operators::GROUP && !wanted.forbidden {
            self.subscribed.push(approve::Subscribed::new(wanted.index, at, &wanted.object));
        }
        if !wanted.forbidden && !judged.properties.uid.is_empty() {
            let created = judged.properties.created_by_policy.unwrap_or_else(|| self.created(&judged.properties.uid));
            judged.properties.created_by_policy = Some(created);
            self.result.tracked.push(Tracked { object: judged.id(), uid: judged.properties.uid.clone(), created });
        }
        judged
    }

    fn created(&self, uid: &str) -> bool {
        self.terms.known.iter().chain(&self.result.tracked).any(|known| known.created && known.uid == uid)
    }

    fn failed(&mut self, reason: &'static str, text: String) -> Verdict {
        self.result.retry = true;
        Verdict::Fault(reason, text)
    }

    async fn absent(&mut self, wanted: &Wanted<'_>, at: &Read) -> Result<Judged, Raced> {
        let mut judged = Judged::new(at, Verdict::NotFound);
        judged.properties.change = Some(Change::Create);
        if !(self.terms.may_enforce)() {
            return Ok(judged);
        }
        match self.cluster.create(at, &fresh(wanted, at)).await {
            Ok(created) => {
                self.result.writes.push(at.clone());
                judged.before = Some(Verdict::NotFound);
                judged.verdict = if wanted.object["status"].is_null() { Verdict::Created } else { unverified(at) };
                judged.properties = Properties { created_by_policy: Some(true), ..identity(&created) };
            }
            Err(error) if error.failure == Failure::Conflict => return Err(Raced(error)),
            Err(error) => judged.verdict = self.failed("K8s creation error", creating(at, &error)),
        }
        Ok(judged)
    }

    async fn unwanted(&mut self, at: &Read, live: &Value) -> Result<Judged, Raced> {
        let mut judged = Judged::new(at, Verdict::Found);
        judged.properties = Properties { change: Some(Change::Delete), ..identity(live) };
        if !meta(live, "deletionTimestamp").is_empty() || !(self.terms.may_enforce)() {
            return Ok(judged);
        }
        match self.cluster.delete(at, meta(live, "uid")).await {
            Ok(()) => {
                self.result.writes.push(at.clone());
                // Finalizers can keep an object for ever, and it is a violation for that long.
                if let Ok(None) = self.cluster.get(at).await {
                    judged = Judged::new(at, Verdict::Deleted);
                }
            }
            Err(error) if matches!(error.failure, Failure::Conflict | Failure::NotFound) => return Err(Raced(error)),
            Err(error) => judged.verdict = self.failed("K8s deletion error", deleting(at, &error)),
        }
        Ok(judged)
    }

    async fn present(&mut self, wanted: &Wanted<'_>, at: &Read, live: &Value) -> Result<Judged, Raced> {
        let mut judged = Judged { properties: identity(live), ..Judged::new(at, Verdict::Mismatch) };
        let comparison = match compare(&wanted.object, live, wanted.rules) {
            Ok(comparison) => comparison,
            Err(text) => return Ok(Judged { verdict: Verdict::Fault("K8s update template error", text), ..judged }),
        };
        if !comparison.unsure && comparison.status.is_none() {
            return Ok(Judged { verdict: Verdict::AsSpecified, ..judged });
        }
        let before = essence(live);
        let (mut after, mut changes, mut invalid) = (essence(&comparison.merged), comparison.differs, false);
        if comparison.unsure {
            match self.cluster.try_update(at, &comparison.merged).await {
                Ok(Some(reply)) => {
                    after = essence(&reply);
                    changes = !identical(&after, &before);
                    judged.properties.matches_after_dry_run = !changes && comparison.differs;
                }
                // An account that may only read cannot ask, so the local comparison stands.
                Ok(None) | Err(ApiError { failure: Failure::Forbidden, .. }) => {}
                Err(error) => {
                    let text = match error.failure {
                        Failure::Conflict | Failure::NotFound => return Err(Raced(error)),
                        Failure::Invalid => None,
                        Failure::Malformed => {
                            Some(format!("Error validating the object {}, the error is `{error}`", at.name))
                        }
                        _ => Some(format!(
                            "Error issuing a dry run update request for the object `{}`, the error is `{error}`",
                            at.name
                        )),
                    };
                    if let Some(text) = text {
                        return Ok(Judged { verdict: self.failed("K8s update template error", text), ..judged });
                    }
                    (changes, invalid) = (true, true);
                }
            }
        }
        if !changes {
            after = before.clone();
        }
        match &comparison.status {
            Some(status) => after["status"] = status.clone(),
            None if !changes => return Ok(Judged { verdict: Verdict::AsSpecified, ..judged }),
            None => {}
        }
        judged.properties.change = match (changes, invalid, wanted.template.recreate_option) {
            (false, ..) => None,
            (_, _, Some(Recreate::Always)) | (_, true, Some(Recreate::IfRequired)) => Some(Change::Recreate),
            (_, true, _) => None,
            _ => Some(Change::Update),
        };
        let recreates = judged.properties.change == Some(Change::Recreate);
        if recreates {
            // The new object is the template alone.
            after = essence(&as_stored(fresh(wanted, at)));
        }
        self.record_diff(wanted, at, &before, &after, &mut judged.properties);
        if recreates && !(self.terms.may_enforce)() && self.unfit(wanted, at).await.is_some() {
            judged.properties.change = None;
        }
        if !changes || !(self.terms.may_enforce)() {
            return Ok(judged);
        }
        let written = match judged.properties.change {
            Some(Change::Recreate) => self.recreate(wanted, at, live).await?,
            Some(_) => match self.cluster.update(at, &comparison.merged).await {
                Err(error) if matches!(error.failure, Failure::Conflict | Failure::NotFound) => {
                    return Err(Raced(error));
                }
                written => written.map_err(|error| updating(at, &error)),
            },
            None => Err(format!(
                "{} cannot be updated, likely due to immutable fields not matching, you may set spec[\"object-templates\"][].recreateOption to recreate the object",
                named(at)
            )),
        };
        match written {
            Ok(stored) => {
                self.result.writes.push(at.clone());
                let created_by_policy = Some(self.created(meta(live, "uid")));
                judged.properties = Properties { created_by_policy, ..identity(&stored) };
                if compare(&wanted.object, &stored, wanted.rules).is_ok_and(|now| now.status.is_none()) {
                    (judged.before, judged.verdict) = (Some(Verdict::Mismatch), Verdict::Updated);
                }
            }
            Err(text) => judged.verdict = self.failed("K8s update template error", text),
        }
        Ok(judged)
    }

    /// Why the template alone is no valid object. Other refusals may be due to the old object itself.
    async fn unfit(&mut self, wanted: &Wanted<'_>, at: &Read) -> Option<ApiError> {
        self.cluster.try_create(at, &fresh(wanted, at)).await.err().filter(|error| {
            error.failure == Failure::Malformed
                || (error.failure == Failure::Invalid && !error.message.contains("allocated"))
        })
    }

    async fn recreate(&mut self, wanted: &Wanted<'_>, at: &Read, live: &Value) -> Result<Result<Value, String>, Raced> {
        if let Some(error) = self.unfit(wanted, at).await {
            return Ok(Err(format!("Error validating the object {}, the error is `{error}`", at.name)));
        }
        let object = fresh(wanted, at);
        if !(self.terms.may_enforce)() {
            return Ok(Err(format!("{} was not recreated, as the grant ended", named(at))));
        }
        match self.cluster.delete(at, meta(live, "uid")).await {
            Ok(()) => Ok(self.cluster.create(at, &object).await.map_err(|error| creating(at, &error))),
            Err(error) if matches!(error.failure, Failure::Conflict | Failure::NotFound) => Err(Raced(error)),
            Err(error) => Ok(Err(deleting(at, &error))),
        }
    }

    fn record_diff(&mut self, wanted: &Wanted<'_>, at: &Read, before: &Value, after: &Value, into: &mut Properties) {
        match wanted.template.record_diff {
            Some(RecordDiff::None) => return,
            None if wanted.is_secret => into.diff = diff::REDACTED.into(),
            Some(_) if wanted.is_secret => into.diff = diff::WITHHELD.into(),
            Some(RecordDiff::Log) => self.result.logs.push(diff::unified(at, before, after)),
            None if diff::is_sensitive(&at.resource) => into.diff = diff::REDACTED.into(),
            None | Some(RecordDiff::InStatus) => into.diff = diff::truncated(diff::unified(at, before, after)),
        }
        into.changed_fields = diff::changed_fields(before, after);
    }
}

fn identity(object: &Value) -> Properties {
    Properties { uid: meta(object, "uid").into(), ..Properties::default() }
}

/// All of the wanted object, placed where it is to be created.
fn fresh(wanted: &Wanted<'_>, at: &Read) -> Value {
    let mut object = wanted.object.clone();
    object["metadata"]["name"] = at.name.as_str().into();
    object["metadata"]["namespace"] = at.namespace.as_str().into();
    if let Some(metadata) = object["metadata"].as_object_mut() {
        // Objects pasted from `kubectl get` carry these, and a creation with them is refused.
        metadata.retain(|key, value| !["resourceVersion", "uid"].contains(&key.as_str()) && value != "");
    }
    object
}

fn named(at: &Read) -> String {
    let place = if at.namespace.is_empty() { String::new() } else { format!(" in namespace {}", at.namespace) };
    format!("{} [{}]{place}", at.resource.plural, at.name)
}

fn unverified(at: &Read) -> Verdict {
    let text = "was created successfully, the status of the object will be verified in the next evaluation";
    Verdict::Fault("K8s creation success", format!("{} {text}", named(at)))
}

fn creating(at: &Read, error: &ApiError) -> String {
    format!("{} is missing, and cannot be created, reason: `{error}`", named(at))
}

fn deleting(at: &Read, error: &ApiError) -> String {
    format!("{} exists, and cannot be deleted, reason: `{error}`", named(at))
}

fn updating(at: &Read, error: &ApiError) -> String {
    format!("Error updating the object `{}`, the error is `{error}`", at.name)
}
