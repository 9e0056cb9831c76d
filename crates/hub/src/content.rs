//! What agents get of a policy, stored once under its hash. Content with a secret in it is kept in a Secret, and its
//! PolicyContent only names it.

use std::collections::VecDeque;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use kube::{Client, Error, Result};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};

use crate::rest;
use crate::table::Table;

const FIELD: &str = "policy.json";
/// Many clusters get the same content within moments.
const CACHE_BYTES: usize = 8 << 20;
const CACHE_ENTRIES: usize = 256;

pub struct Contents {
    client: Client,
    table: Arc<Table<PolicyContent>>,
    /// The most recently used comes first.
    cache: Mutex<VecDeque<(String, Arc<RawValue>)>>,
}

fn secret_key(stub: &PolicyContent) -> Key {
    // With the UID, removing an old one can never take the Secret of a new one.
    Key::new(SYSTEM_NAMESPACE, format!("content-{}", stub.id()))
}

impl Contents {
    pub fn new(client: Client, table: Arc<Table<PolicyContent>>) -> Self {
        Self { client, table, cache: Mutex::default() }
    }

    /// Safe to repeat.
    pub async fn store(&self, hash: &str, copy: &PolicyCopy) -> Result<()> {
        let (key, in_secret) = (Key::global(hash), copy.is_confidential());
        let stub = match self.table.get(&key) {
            Some(stub) => stub,
            None => {
                let named =
                    PolicyCopy { name: copy.name.clone(), revision: copy.revision.clone(), ..PolicyCopy::default() };
                let spec = if in_secret { named } else { copy.clone() };
                self.table.save(&PolicyContent { spec, in_secret, ..PolicyContent::at(&key) }).await?
            }
        };
        if !in_secret {
            return Ok(());
        }
        let text = serde_json::to_vec(copy).map_err(Error::SerdeError)?;
        let mut secret =
            Secret { data: [(FIELD.into(), STANDARD.encode(text))].into(), ..Secret::at(&secret_key(&stub)) };
        secret.metadata.owner_references = Some(vec![stub.as_owner()]);
        rest::unless(409, rest::create_with_namespace(&self.client, &secret).await).map(drop)
    }

    pub async fn remove(&self, stub: &PolicyContent) -> Result<()> {
        if stub.in_secret {
            let path = rest::path::<Secret>(&secret_key(stub));
            rest::unless(
                404,
                rest::call::<Box<RawValue>>(&self.client, Method::DELETE, &path, &serde_json::json!({})).await,
            )?;
        }
        self.table.delete(stub).await
    }

    /// A [`PolicyCopy`] as JSON.
    pub async fn fetch(&self, hash: &str) -> Result<Option<Arc<RawValue>>> {
        let cached = {
            let mut cache = self.cache.lock();
            cache.iter().position(|(known, _)| known == hash).and_then(|at| cache.remove(at)).map(|(_, json)| json)
        };
        let Some(json) = (match cached {
            Some(json) => Some(json),
            None => self.read(hash).await?.map(Arc::from),
        }) else {
            return Ok(None);
        };
        let (mut cache, mut bytes) = (self.cache.lock(), 0);
        cache.retain(|(known, _)| known != hash);
        cache.push_front((hash.into(), json.clone()));
        cache.truncate(CACHE_ENTRIES);
        cache.retain(|(_, json)| {
            bytes += json.get().len();
            bytes <= CACHE_BYTES
        });
        Ok(Some(json))
    }

    async fn read(&self, hash: &str) -> Result<Option<Box<RawValue>>> {
        #[derive(Deserialize)]
        struct Whole {
            spec: Box<RawValue>,
        }
        let Some(stub) = self.table.get(&Key::global(hash)) else { return Ok(None) };
        if !stub.in_secret {
            let whole =
                rest::call::<Whole>(&self.client, Method::GET, &rest::path::<PolicyContent>(&stub.key()), &()).await;
            return Ok(rest::unless(404, whole)?.map(|whole| whole.spec));
        }
        let secret = rest::get::<Secret>(&self.client, &secret_key(&stub)).await?;
        Ok(secret.and_then(|secret| serde_json::from_slice(&STANDARD.decode(secret.data.get(FIELD)?).ok()?).ok()))
    }
}
