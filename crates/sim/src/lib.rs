//! Two kinds of simulation. Here, clusters and nodes in memory behind real agents, each with a TLS
//! connection of its own. In [`simulator`], the planner and a model of a fleet on a virtual clock, under faults.

pub mod record;
pub mod simulator;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::task::JoinSet;
pub use waveguide_agent::node::simulated::Model;
use waveguide_agent::{Options, Site};
use waveguide_api::resources::{ClusterClaim, ClusterFacts};
use waveguide_policy::{ApiError, Cluster, Failure, MemoryCluster, Read, Resource};

#[derive(Clone, Debug, Default)]
pub struct Simulated {
    pub name: String,
    pub claims: Vec<ClusterClaim>,
    /// How long each write takes.
    pub delay: Duration,
    /// Whether it refuses every write.
    pub stuck: bool,
    /// What it holds from the start.
    pub objects: MemoryCluster,
    /// A file for its [`record`]. What that ends with takes the place of `objects`.
    pub record: Option<PathBuf>,
}

struct Running {
    spec: Simulated,
}

/// Runs until every agent has been refused, and gives the last one's error. Each gets `shared` with its own name, and
/// a state folder inside the one given there.
pub async fn run(fleet: Vec<Simulated>, shared: Options) -> Result<()> {
    let mut agents = JoinSet::new();
    for spec in fleet {
        let (name, state_dir) = (spec.name.clone(), shared.state_dir.as_ref().map(|folder| folder.join(&spec.name)));
        let options = Options { name: Some(name.clone()), state_dir, ..shared.clone() };
        agents.spawn(async move { waveguide_agent::run(options, Running::resume(spec)?).await.context(name) });
    }
    finish(agents).await
}

/// Likewise for nodes, by name.
pub async fn run_nodes(fleet: Vec<(String, Model)>, shared: Options) -> Result<()> {
    let mut agents = JoinSet::new();
    for (name, model) in fleet {
        let state_dir = shared.state_dir.as_ref().map(|folder| folder.join(&name));
        let options = Options { name: Some(name.clone()), state_dir, ..shared.clone() };
        agents.spawn(async move { waveguide_agent::node::simulated::run(options, model).await.context(name) });
    }
    finish(agents).await
}

async fn finish(mut agents: JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = agents.join_next().await {
        match ended? {
            Err(error) if !agents.is_empty() => tracing::error!("{error:#}"),
            ended => ended?,
        }
    }
    Ok(())
}

impl Running {
    fn resume(mut spec: Simulated) -> Result<Self> {
        let entries = spec.record.as_deref().map(record::read).transpose()?.unwrap_or_default();
        if let Some(objects) = entries.into_iter().rev().find_map(|entry| entry.holds) {
            spec.objects = MemoryCluster::default();
            objects.into_iter().try_for_each(|it| spec.objects.insert(it)).map_err(anyhow::Error::msg)?;
        }
        Ok(Self { spec })
    }

    fn note(&self, at: &Read, object: &Value, has_ended: bool) -> Result<(), ApiError> {
        let Some(path) = &self.spec.record else { return Ok(()) };
        let holds = has_ended.then(|| self.spec.objects.objects().cloned().collect());
        let entry = record::Entry { at: record::now(), name: at.name.clone(), object: object.clone(), holds };
        record::append(path, &entry)
            .map_err(|error| Failure::Unavailable.because(format!("cannot write {}: {error}", path.display())))
    }

    async fn begin(&mut self, at: &Read, object: &Value) -> Result<&mut MemoryCluster, ApiError> {
        self.note(at, object, false)?;
        if !self.spec.delay.is_zero() {
            tokio::time::sleep(self.spec.delay).await;
        }
        match self.spec.stuck {
            true => Err(Failure::Forbidden.because("this simulated cluster is stuck")),
            false => Ok(&mut self.spec.objects),
        }
    }
}

impl Site for Running {
    async fn facts(&mut self) -> ClusterFacts {
        ClusterFacts { version: "simulated".into(), claims: self.spec.claims.clone(), ..ClusterFacts::default() }
    }

    /// Only its agent ever changes it.
    fn watch(&mut self, _: BTreeSet<Read>) {}

    async fn changed(&mut self) -> Vec<Read> {
        std::future::pending().await
    }
}

impl Cluster for Running {
    fn is_sealed(&self) -> bool {
        true
    }
    async fn resource(
        &mut self,
        api_version: &str,
        kind: &str,
        namespaced: bool,
    ) -> Result<Option<Resource>, ApiError> {
        self.spec.objects.resource(api_version, kind, namespaced).await
    }

    async fn namespaced_kinds(&mut self) -> Result<Vec<Resource>, ApiError> {
        self.spec.objects.namespaced_kinds().await
    }

    async fn get(&mut self, at: &Read) -> Result<Option<Value>, ApiError> {
        self.spec.objects.get(at).await
    }

    async fn list(&mut self, at: &Read) -> Result<Vec<Value>, ApiError> {
        self.spec.objects.list(at).await
    }

    async fn try_update(&mut self, at: &Read, object: &Value) -> Result<Option<Value>, ApiError> {
        self.spec.objects.try_update(at, object).await
    }

    async fn try_create(&mut self, at: &Read, object: &Value) -> Result<(), ApiError> {
        self.spec.objects.try_create(at, object).await
    }

    async fn create(&mut self, at: &Read, object: &Value) -> Result<Value, ApiError> {
        let stored = self.begin(at, object).await?.create(at, object).await?;
        self.note(at, object, true).map(|()| stored)
    }

    async fn update(&mut self, at: &Read, object: &Value) -> Result<Value, ApiError> {
        let stored = self.begin(at, object).await?.update(at, object).await?;
        self.note(at, object, true).map(|()| stored)
    }

    async fn delete(&mut self, at: &Read, uid: &str) -> Result<(), ApiError> {
        self.begin(at, &Value::Null).await?.delete(at, uid).await?;
        self.note(at, &Value::Null, true)
    }
}
