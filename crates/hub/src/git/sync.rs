//! One sync of one source: fetch, build, try every write, make them, prune, and say what happened.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::git::*;
use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Condition, Key, Object, ObjectMeta, Time, clip, digest};
use waveguide_gitops::git::Credentials;
use waveguide_gitops::sync::{self, Syncer, Write};

use super::desired::{self, Desired, Wanted};
use crate::{Shared, rest};

const AT_ONCE: usize = 32;
const MAX_LISTED: usize = 20;
const MAX_HISTORY: usize = 10;

/// Why a sync stopped.
pub(super) struct Halt {
    reason: &'static str,
    errors: Vec<String>,
}

pub(super) fn halt(reason: &'static str, error: impl Into<String>) -> Halt {
    Halt { reason, errors: vec![error.into()] }
}

pub(super) fn store_failed(error: kube::Error) -> Halt {
    halt("StoreFailed", rest::describe(&error))
}

/// By kind's name and key, as JSON.
pub(super) type Held = BTreeMap<(&'static str, Key), Box<RawValue>>;

pub(super) struct Sync<'a> {
    pub shared: &'a Shared,
    pub client: &'a kube::Client,
    pub source: &'a GitSource,
    pub status: GitSourceStatus,
}

/// `kept` is the last build that worked, with its generation. With `only_news`, a commit that is in force is not
/// checked again. Says whether trying again soon would be pointless.
pub async fn run(
    shared: &Shared,
    client: &kube::Client,
    source: &GitSource,
    kept: &mut Option<(Option<i64>, Arc<Desired>)>,
    only_news: bool,
) -> bool {
    let mut sync = Sync { shared, client, source, status: source.status.clone() };
    let (result, status) = (sync.all(kept, only_news).await, &mut sync.status);
    let short = |commit: &str| clip(commit, 12).to_owned();
    let condition = match (&result, &status.pending_prune) {
        _ if source.spec.suspend => Condition::new(CONDITION_SYNCED, None, "Suspended", "spec.suspend is true"),
        (Ok(()), None) => {
            Condition::new(CONDITION_SYNCED, true, "Synced", format!("Applied {}", short(&status.commit)))
        }
        (Ok(()), Some(pending)) => {
            let (commit, count, name) = (short(&status.commit), pending.count, source.name());
            let message = format!(
                "Applied {commit}, but removing {count} objects waits for `waveguide sync {name} --approve-prune`"
            );
            Condition::new(CONDITION_SYNCED, false, "AwaitingApproval", message)
        }
        (Err(Halt { reason, errors }), _) => {
            let what = match *reason {
                "BuildFailed" => format!("Nothing of {} was applied", short(&status.fetched)),
                "FetchFailed" => "Cannot fetch".into(),
                _ => "Cannot sync".into(),
            };
            Condition::new(
                CONDITION_SYNCED,
                false,
                reason,
                format!("{what}: {}", errors.first().map_or("", |first| clip(first, 1000))),
            )
        }
    };
    if condition.clone().set(&mut status.conditions, Time::now()) {
        tracing::info!(source = source.name(), reason = condition.reason, "{}", condition.message);
    }
    let is_final = result.as_ref().err().is_none_or(|halt| ["BuildFailed", "InvalidSpec"].contains(&halt.reason));
    status.errors = result.err().map(|halt| halt.errors).unwrap_or_default();
    [&mut status.errors, &mut status.warnings].into_iter().for_each(|list| list.truncate(MAX_LISTED));
    (status.syncs, status.observed_generation) = (source.requested(), source.metadata.generation);
    shared.metrics.syncs.get_or_create(&[("result", condition.reason)]).inc();
    sync.save().await.is_ok() && is_final
}

impl Sync<'_> {
    async fn save(&self) -> kube::Result<()> {
        let table = &self.shared.tables.sources;
        loop {
            let stored = table
                .fetch(&self.source.key())
                .await?
                .filter(|it| it.id() == self.source.id() && it.status != self.status);
            let Some(stored) = stored else { return Ok(()) };
            if rest::unless(409, table.save_status(&stored, &self.status).await)?.is_some() {
                return Ok(());
            }
        }
    }

    async fn credentials(&self) -> Result<Credentials, Halt> {
        let key = self.source.spec.secret_ref.key();
        if key.name.is_empty() {
            return Ok(Credentials::new());
        }
        let secret = rest::get::<Secret>(self.client, &key).await.map_err(store_failed)?;
        let secret = secret.ok_or_else(|| halt("FetchFailed", format!("there is no Secret {key}")))?;
        let decode = |text: String| {
            base64::engine::general_purpose::STANDARD.decode(text.replace(['\r', '\n'], "")).unwrap_or_default()
        };
        Ok(secret.data.into_iter().map(|(key, text)| (key, String::from_utf8_lossy(&decode(text)).into())).collect())
    }

    async fn all(&mut self, kept: &mut Option<(Option<i64>, Arc<Desired>)>, only_news: bool) -> Result<(), Halt> {
        let (shared, source) = (self.shared, self.source);
        if source.spec.suspend {
            return Ok(());
        } else if let Some(problem) = Problems::of(source).first_error() {
            return Err(halt("InvalidSpec", problem.to_string()));
        }
        // A request builds afresh: the fallback folder or the kustomize program may be new.
        let known = kept.take().filter(|(generation, _)| {
            *generation == source.metadata.generation && source.requested() == source.status.syncs
        });
        let known = known.map(|(_, desired)| desired);
        let (spec, credentials, stop) = (source.spec.clone(), self.credentials().await?, shared.stop.child_token());
        let (commit, _stop_on_drop) =
            (known.as_ref().map(|it| it.commit.clone()).unwrap_or_default(), stop.clone().drop_guard());
        let checkout = tokio::task::spawn_blocking(move || desired::fetch(&spec, &credentials, &commit, &stop)).await;
        let checkout = checkout.map_err(|error| error.to_string()).flatten().map_err(|why| halt("FetchFailed", why))?;

        if only_news && checkout.is_none() && source.synced().is_some_and(Condition::is_true) {
            *kept = known.map(|desired| (source.metadata.generation, desired));
            return Ok(());
        }

        let _turn = shared.git.turn.lock().await;
        let (spec, fallback, is_on_etcd) = (source.spec.clone(), shared.git.source_crs.clone(), shared.store.is_none());
        let desired = match checkout {
            None => known.unwrap_or_default(),
            Some(checkout) => {
                let built =
                    tokio::task::spawn_blocking(move || desired::build(&spec, &checkout, fallback, is_on_etcd)).await;
                Arc::new(built.map_err(|error| halt("BuildFailed", error.to_string()))?)
            }
        };
        *kept = Some((source.metadata.generation, desired.clone()));
        self.status.fetched.clone_from(&desired.commit);
        if !desired.errors.is_empty() {
            return Err(Halt { reason: "BuildFailed", errors: desired.errors.clone() });
        }
        let is_other = |name: &str| name != source.name() && shared.tables.sources.get(&Key::global(name)).is_some();
        self.apply(&desired, &Syncer { name: source.name(), commit: &desired.commit, is_other: &is_other }).await
    }

    /// All that carries this source's label.
    async fn held(&self, warnings: &mut Vec<String>) -> Result<Held, Halt> {
        #[derive(Deserialize)]
        struct Head {
            metadata: ObjectMeta,
        }
        let mut held = Held::new();
        for kind in KINDS.iter().filter(|kind| sync::is_synced(kind)) {
            let path = format!("{}?labelSelector={HELD_BY}{}", kind.path("", ""), self.source.name());
            let listed =
                rest::unless(403, rest::list::<Box<RawValue>>(self.client, &path).await).map_err(store_failed)?;
            warnings
                .extend(listed.is_none().then(|| format!("the hub may not list {}, so none is pruned", kind.plural)));
            for text in listed.into_iter().flat_map(|list| list.items) {
                let Head { metadata } =
                    serde_json::from_str(text.get()).map_err(|error| halt("StoreFailed", error.to_string()))?;
                held.insert((kind.kind, Key::of(&metadata)), text);
            }
        }
        Ok(held)
    }

    pub(super) async fn call(&self, method: Method, path: &str, body: &Value) -> kube::Result<Option<Value>> {
        rest::unless(404, rest::call(self.client, method, path, body).await)
    }

    /// `listed` saves a read.
    async fn decide(&self, syncer: &Syncer<'_>, wanted: &Wanted, listed: Option<&RawValue>) -> kube::Result<Write> {
        let live = match listed {
            Some(text) => serde_json::from_str(text.get()).ok(),
            None => {
                self.call(Method::GET, &wanted.kind.path(&wanted.key.namespace, &wanted.key.name), &Value::Null).await?
            }
        };
        // Starting it again would undo its abort, or repeat its work.
        if live.is_none()
            && self.source.status.rollouts.get(&title(wanted.kind, &wanted.key)) == Some(&fingerprint(wanted))
        {
            return Ok(Write::Nothing);
        }
        Ok(syncer.write(
            wanted.kind,
            &serde_json::from_str(&wanted.body).unwrap_or_default(),
            &wanted.file,
            live.as_ref(),
        ))
    }

    /// Gives whether there was anything to write, and the other source that says otherwise if there is one.
    async fn write(
        &self,
        syncer: &Syncer<'_>,
        wanted: &Wanted,
        mut listed: Option<&RawValue>,
        query: &str,
    ) -> kube::Result<(bool, Option<String>)> {
        let Wanted { kind, key, .. } = wanted;
        let mut tries = 5;
        loop {
            let (method, name, body, other) = match self.decide(syncer, wanted, listed.take()).await? {
                Write::Nothing => return Ok((false, None)),
                Write::Yield(other, None) => return Ok((false, Some(other))),
                Write::Yield(other, Some(patch)) => (Method::PATCH, key.name.as_str(), patch, Some(other)),
                Write::Patch(patch) => (Method::PATCH, key.name.as_str(), patch, None),
                Write::Create(object) => (Method::POST, "", object, None),
            };
            let verb = if method == Method::POST { "create" } else { "patch" };
            match rest::call::<Box<RawValue>>(self.client, method, &(kind.path(&key.namespace, name) + query), &body)
                .await
            {
                Err(error) if rest::code(&error) == 409 && tries > 0 => tries -= 1,
                // The namespace is made before the real write.
                Err(error) if rest::code(&error) == 404 && verb == "create" && !query.is_empty() => {
                    return Ok((true, None));
                }
                Err(error) => return Err(error),
                Ok(_) => {
                    query.is_empty().then(|| self.audit(verb, kind, key));
                    return Ok((true, other));
                }
            }
        }
    }

    pub(super) fn audit(&self, verb: &str, kind: &Kind, key: &Key) {
        let entry = json!({"verb": verb, "resource": kind.plural, "namespace": key.namespace, "name": key.name, "commit": self.status.fetched});
        self.shared.audit.record(&format!("git:{}", self.source.name()), entry);
    }

    async fn apply(&mut self, desired: &Desired, syncer: &Syncer<'_>) -> Result<(), Halt> {
        let (mut warnings, mut errors, mut changed) = (desired.warnings.clone(), Vec::new(), Vec::new());
        let mut held = self.held(&mut warnings).await?;
        let listed = Vec::from_iter(desired.objects.iter().map(|it| held.remove(&(it.kind.kind, it.key.clone()))));
        let trials = Vec::from_iter(
            desired
                .objects
                .iter()
                .zip(&listed)
                .map(|(it, listed)| self.write(syncer, it, listed.as_deref(), "?dryRun=All")),
        );
        for (wanted, trial) in
            desired.objects.iter().zip(stream::iter(trials).buffered(AT_ONCE).collect::<Vec<_>>().await)
        {
            match trial {
                Ok((writes, other)) => {
                    changed.extend(writes.then_some(wanted));
                    warnings.extend(other.map(|other| {
                        format!("{}: the GitSource {other} says otherwise, and had it first", wanted.place)
                    }));
                }
                Err(error) if [400, 403, 413, 422].contains(&rest::code(&error)) => {
                    errors.push(format!("{}: {}", wanted.place, clip(&rest::describe(&error), 1000)))
                }
                Err(error) => return Err(store_failed(error)),
            }
        }
        drop(listed);
        let removed = held.keys().filter(|(kind, _)| *kind == NodeConfig::KIND);
        errors.extend(super::layers::errors(
            &self.shared.tables,
            desired,
            &Vec::from_iter(removed.map(|(_, key)| &*key.name)),
        ));
        if !errors.is_empty() {
            return Err(Halt { reason: "BuildFailed", errors });
        }
        if !changed.is_empty() {
            self.status.applying.clone_from(&desired.commit);
            self.save().await.map_err(store_failed)?;
            self.write_all(syncer, &changed).await?;
        }
        let rollouts = desired.objects.iter().filter(|it| sync::is_rollout(it.kind));
        self.status.rollouts = rollouts.map(|it| (title(it.kind, &it.key), fingerprint(it))).collect();
        let pruned = self.prune(desired, syncer, held, &mut warnings).await?;

        let status = &mut self.status;
        if status.commit != desired.commit || !changed.is_empty() || pruned > 0 {
            status.history.insert(
                0,
                AppliedCommit { commit: desired.commit.clone(), at: Some(Time::now()), written: changed.len(), pruned },
            );
            status.history.truncate(MAX_HISTORY);
        }
        (status.commit, status.applying, status.objects) =
            (desired.commit.clone(), String::new(), desired.objects.len());
        (status.warnings, status.skipped) = (warnings, desired.skipped.iter().take(100).cloned().collect());
        Ok(())
    }

    async fn write_all(&self, syncer: &Syncer<'_>, changed: &[&Wanted]) -> Result<(), Halt> {
        let declared =
            BTreeSet::from_iter(changed.iter().filter(|it| it.kind.is::<Namespace>()).map(|it| &it.key.name));
        let homes = BTreeSet::from_iter(
            changed.iter().map(|it| &it.key.namespace).filter(|it| !it.is_empty() && !declared.contains(it)),
        );
        let homes = Vec::from_iter(homes.into_iter().map(|name| rest::ensure_namespace(self.client, name)));
        stream::iter(homes).buffered(AT_ONCE).try_collect::<()>().await.map_err(store_failed)?;
        for same_kind in changed.chunk_by(|a, b| a.kind.kind == b.kind.kind) {
            let writes = Vec::from_iter(same_kind.iter().map(|wanted| self.write(syncer, wanted, None, "")));
            // Every write ends before the next kind's begin, and before an error is reported.
            let results: Vec<_> = stream::iter(writes).buffered(AT_ONCE).collect().await;
            if let Some((wanted, error)) =
                same_kind.iter().zip(results).find_map(|(it, result)| Some((it, result.err()?)))
            {
                return Err(halt(
                    "StoreFailed",
                    format!("{}: {}; the commit is only partly applied", wanted.place, rest::describe(&error)),
                ));
            }
        }
        Ok(())
    }
}

pub(super) fn title(kind: &Kind, key: &Key) -> String {
    format!("{} {key}", kind.kind)
}

fn fingerprint(wanted: &Wanted) -> String {
    digest(&wanted.body)[..16].into()
}
