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

impl Wanted {
    pub fn path(&self) -> String {
        self.page_path(None, "")
    }

    /// `after` is an earlier page's token.
    pub fn page_path(&self, limit: Option<u32>, after: &str) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.selector.iter().map(|selector| ("labelSelector", selector)));
        query.extend_pairs(limit.filter(|_| self.key.name.is_empty()).map(|limit| ("limit", limit.to_string())));
        query.extend_pairs((!after.is_empty()).then_some(("continue", after)));
        format!("{}?{}", self.kind.path(&self.key.namespace, &self.key.name), query.finish())
            .trim_end_matches('?')
            .into()
    }

    /// With the token of the next page, unless this is the last.
    pub async fn fetch_page(&self, hub: &Hub, limit: u32, after: &str) -> Result<(Vec<Value>, String)> {
        hub.require(self.kind).await?;
        let page: rest::List<Value> =
            rest::call(&hub.client, Method::GET, &self.page_path(Some(limit), after), &()).await?;
        Ok((self.tidied(page.items), page.metadata.r#continue))
    }

    pub async fn fetch(&self, hub: &Hub) -> Result<Vec<Value>> {
        hub.require(self.kind).await?;
        let objects = if self.key.name.is_empty() {
            rest::list(&hub.client, &self.path()).await?.items
        } else {
            let found = rest::unless(404, rest::call(&hub.client, Method::GET, &self.path(), &()).await)?;
            vec![found.ok_or_else(|| missing(self.kind, &self.key))?]
        };
        Ok(self.tidied(objects))
    }

    fn tidied(&self, mut objects: Vec<Value>) -> Vec<Value> {
        for object in &mut objects {
            (object["apiVersion"], object["kind"]) = (json!(self.kind.api_version()), json!(self.kind.kind));
            object["metadata"].as_object_mut().map(|meta| meta.remove("managedFields"));
        }
        objects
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
