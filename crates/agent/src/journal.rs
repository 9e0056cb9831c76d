//! Records each object before a Rollout's grant changes it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use waveguide_policy::operators::Offer;
use waveguide_policy::{ApiError, Cluster, Failure, Journal, Read, Resource};

use crate::state::{Folder, Kept};

/// The hub keeps as many outcomes.
const MAX_JOURNALS: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Journals {
    /// By the UID of their Rollout, oldest first.
    all: Vec<(String, Journal)>,
}

impl Kept for Journals {
    const FILE: &str = "journals.json";
}

impl Journals {
    pub fn get(&mut self, name: &str) -> Option<&mut Journal> {
        self.all.iter_mut().find(|(known, _)| known == name).map(|(_, journal)| journal)
    }

    /// Says whether it is new. An empty journal tells "nothing was changed" from "nothing is known".
    pub fn open(&mut self, name: &str) -> bool {
        let is_new = self.get(name).is_none();
        self.all.extend(is_new.then(|| (name.into(), Journal::default())));
        self.all.drain(..self.all.len().saturating_sub(MAX_JOURNALS));
        is_new
    }
}

/// A cluster whose writes for the granted policies go through a journal.
pub struct Recorder<'a, C> {
    pub cluster: &'a mut C,
    pub folder: &'a Folder,
    pub journals: &'a mut Journals,
    /// The journal, and the policies whose writes belong in it.
    pub name: &'a str,
    pub policies: &'a [String],
    pub is_recording: bool,
}

enum Write<'a> {
    Create(&'a Value),
    Update(&'a Value),
    Delete(&'a str),
}

impl<C: Cluster> Recorder<'_, C> {
    async fn make(&mut self, at: &Read, write: &Write<'_>) -> Result<Option<Value>, ApiError> {
        match write {
            Write::Create(object) => self.cluster.create(at, object).await.map(Some),
            Write::Update(object) => self.cluster.update(at, object).await.map(Some),
            Write::Delete(uid) => self.cluster.delete(at, uid).await.map(|()| None),
        }
    }

    async fn store(&mut self, journal: Journal) -> Result<(), ApiError> {
        self.journals.get(self.name).into_iter().for_each(|stored| stored.clone_from(&journal));
        let unsaved = |error| Failure::Unavailable.because(format!("the agent cannot record the change: {error:#}"));
        self.folder.save(self.journals).await.map_err(unsaved)
    }

    /// The record is on disk before the write is sent, and is corrected once its result is known.
    async fn write(&mut self, at: &Read, write: Write<'_>) -> Result<Value, ApiError> {
        let Some(earlier) = self.journals.get(self.name).filter(|_| self.is_recording).cloned() else {
            return self.make(at, &write).await.map(Option::unwrap_or_default);
        };
        let (live, wanted) = match write {
            Write::Create(object) => (None, Some(object)),
            Write::Update(object) => (self.cluster.get(at).await?, Some(object)),
            Write::Delete(_) => (self.cluster.get(at).await?, None),
        };
        let with = |written: Option<&Value>| {
            let mut journal = earlier.clone();
            journal.note(at, live.as_ref(), written);
            journal
        };
        self.store(with(wanted)).await?;
        let result = self.make(at, &write).await;
        match &result {
            Ok(stored) => self.store(with(stored.as_ref())).await?,
            // Without an answer, it may have been made.
            Err(error) if error.failure == Failure::Unavailable => {}
            Err(_) => self.store(earlier).await?,
        }
        result.map(Option::unwrap_or_default)
    }
}

impl<C: Cluster> Cluster for Recorder<'_, C> {
    fn act_for(&mut self, policy: &str) {
        self.is_recording = self.policies.iter().any(|granted| granted == policy);
    }

    fn is_sealed(&self) -> bool {
        self.cluster.is_sealed()
    }

    fn is_live(&self) -> bool {
        self.cluster.is_live()
    }

    fn offers(&self, package: &str, namespace: &str) -> Option<Vec<Offer>> {
        self.cluster.offers(package, namespace)
    }

    async fn resource(
        &mut self,
        api_version: &str,
        kind: &str,
        namespaced: bool,
    ) -> Result<Option<Resource>, ApiError> {
        self.cluster.resource(api_version, kind, namespaced).await
    }

    async fn get(&mut self, at: &Read) -> Result<Option<Value>, ApiError> {
        self.cluster.get(at).await
    }

    async fn list(&mut self, at: &Read) -> Result<Vec<Value>, ApiError> {
        self.cluster.list(at).await
    }

    async fn try_update(&mut self, at: &Read, object: &Value) -> Result<Option<Value>, ApiError> {
        self.cluster.try_update(at, object).await
    }

    async fn try_create(&mut self, at: &Read, object: &Value) -> Result<(), ApiError> {
        self.cluster.try_create(at, object).await
    }

    async fn create(&mut self, at: &Read, object: &Value) -> Result<Value, ApiError> {
        Box::pin(self.write(at, Write::Create(object))).await
    }

    async fn update(&mut self, at: &Read, object: &Value) -> Result<Value, ApiError> {
        Box::pin(self.write(at, Write::Update(object))).await
    }

    async fn delete(&mut self, at: &Read, uid: &str) -> Result<(), ApiError> {
        Box::pin(self.write(at, Write::Delete(uid))).await.map(drop)
    }
}
