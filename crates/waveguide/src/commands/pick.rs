//! From words such as `policy a b` or `cgu/a` to objects.

use anyhow::{Context, Result, anyhow, ensure};
use http::Method;
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;
use waveguide_api::{Key, names};
use waveguide_client::{Hub, missing};
use waveguide_hub::rest;

use crate::cli::Pick;

/// One object, or with an empty name a collection.
pub struct Wanted {
    pub kind: &'static Kind,
    pub key: Key,
    pub selector: Option<String>,
}

pub fn parse(hub: &Hub, pick: &Pick) -> Result<Vec<Wanted>> {
    let (first, rest) = pick.words.split_first().context("name a kind, such as clusters, policies or cgu")?;
    let pairs: Vec<(&str, Option<&str>)> = if first.contains('/') {
        let pairs = pick.words.iter().map(|word| word.split_once('/').map(|(kind, name)| (kind, Some(name))));
        pairs.collect::<Option<_>>().context("write either KIND NAME... or KIND/NAME...")?
    } else if rest.is_empty() {
        first.split(',').map(|kind| (kind, None)).collect()
    } else {
        rest.iter().map(|name| (first.as_str(), Some(name.as_str()))).collect()
    };
    let wanted = |(kind, name): (&str, Option<&str>)| {
        let kind = Kind::called(kind).map_err(|why| anyhow!(why))?;
        if let Some(name) = name {
            names::dns_subdomain(name).map_err(|why| anyhow!("the name {why}"))?;
            ensure!(pick.selector.is_none() && !pick.all_namespaces, "a name cannot be combined with -l or -A");
        }
        let namespace =
            if kind.is_namespaced() && !pick.all_namespaces { hub.namespace(&pick.namespace) } else { String::new() };
        Ok(Wanted { kind, key: Key::new(namespace, name.unwrap_or_default()), selector: pick.selector.clone() })
    };
    pairs.into_iter().map(wanted).collect()
}

pub fn key_of(object: &Value) -> Key {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    Key::new(text("namespace"), text("name"))
}

impl Wanted {
    pub fn path(&self) -> String {
        let encode = |selector: &String| form_urlencoded::byte_serialize(selector.as_bytes()).collect::<String>();
        let query = self.selector.as_ref().map(|selector| format!("?labelSelector={}", encode(selector)));
        self.kind.path(&self.key.namespace, &self.key.name) + &query.unwrap_or_default()
    }

    pub async fn fetch(&self, hub: &Hub) -> Result<Vec<Value>> {
        hub.require(self.kind).await?;
        let mut objects: Vec<Value> = if self.key.name.is_empty() {
            rest::list(&hub.client, &self.path()).await?.items
        } else {
            let found = rest::unless(404, rest::call(&hub.client, Method::GET, &self.path(), &()).await)?;
            vec![found.ok_or_else(|| missing(self.kind, &self.key))?]
        };
        for object in &mut objects {
            (object["apiVersion"], object["kind"]) = (json!(self.kind.api_version()), json!(self.kind.kind));
            object["metadata"].as_object_mut().map(|meta| meta.remove("managedFields"));
        }
        Ok(objects)
    }

    pub fn note_none(&self) {
        let within = if self.key.namespace.is_empty() {
            String::new()
        } else {
            format!(" in the namespace {}", self.key.namespace)
        };
        note!("No {} found{within}.", self.kind.plural);
    }
}
