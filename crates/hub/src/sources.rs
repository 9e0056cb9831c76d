//! Fetches what the planner asks for by a [`Source`]: for the engine, and for the commands that plan.

use std::sync::Arc;

use base64::prelude::*;
use reqwest::{Client, Url};
use waveguide_api::resources::ConfigMap;
use waveguide_api::{Key, Time, clip, root_cause};
use waveguide_image::web;
use waveguide_planner::sources::{Content, Fetched, Miss, Source};
use waveguide_planner::update::{Graph, MAX_GRAPH_BYTES};

use crate::rest;

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);
/// TALM's variable. With `true`, any certificate is accepted.
const INSECURE: &str = "INSECURE_GRAPH_CALL";

/// `store` is where the ConfigMaps are.
pub async fn fetch(source: &Source, store: Option<&kube::Client>) -> Fetched {
    let at = Time::now();
    let result = match source {
        Source::Service { upstream, channel, architecture } => {
            ask(upstream, channel, architecture).await.map(|graph| Content::Graph(Arc::new(graph)))
        }
        Source::Graph(key, entry) => config_map(store, key).await.and_then(|found| graph_in(found.as_ref(), entry)),
        Source::Settings(key) => config_map(store, key).await.map(|it| Content::Settings(it.unwrap_or_default().data)),
    };
    Fetched { at, result }
}

async fn config_map(store: Option<&kube::Client>, key: &Key) -> Result<Option<ConfigMap>, Miss> {
    let store = store.ok_or(Miss::Unreachable("it is not in the files, and there is no hub".into()))?;
    rest::get(store, key).await.map_err(|error| Miss::Unreachable(rest::describe(&error)))
}

/// An empty `entry` stands for its only key.
pub fn graph_in(config_map: Option<&ConfigMap>, entry: &str) -> Result<Content, Miss> {
    let ConfigMap { data, binary_data, .. } = config_map.ok_or(Miss::Unreachable("it does not exist".into()))?;
    let keys = Vec::from_iter(data.keys().chain(binary_data.keys()).map(String::as_str));
    let key = match keys[..] {
        [only] if entry.is_empty() => only,
        _ if keys.contains(&entry) => entry,
        _ => {
            return Err(Miss::Unreadable(format!(
                "its keys are [{}]; name one of them under graph.key",
                keys.join(", ")
            )));
        }
    };
    let binary = || BASE64_STANDARD.decode(&binary_data[key]).unwrap_or_default();
    let graph = Graph::read(&data.get(key).map_or_else(binary, |text| text.clone().into_bytes()));
    graph.map(|graph| Content::Graph(Arc::new(graph))).map_err(|why| Miss::Unreadable(format!("{key}: {why}")))
}

/// A cluster may name the address, so no redirect is followed, and no error quotes the address or the answer's text.
pub async fn ask(upstream: &str, channel: &str, architecture: &str) -> Result<Graph, Miss> {
    let url = Url::parse(upstream).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.ok_or(Miss::Unreachable("the address is no URL".into()))?;
    let stated = [("channel", channel), ("arch", architecture)].into_iter().filter(|(_, value)| !value.is_empty());
    for (name, value) in stated {
        let others = Vec::from_iter(url.query_pairs().into_owned().filter(|(other, _)| other != name));
        url.query_pairs_mut().clear().extend_pairs(others).append_pair(name, value);
    }
    let is_insecure = std::env::var(INSECURE).is_ok_and(|value| value == "true");
    let builder = || {
        let builder = Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none());
        builder.tls_danger_accept_invalid_certs(is_insecure)
    };
    let plain = |error: reqwest::Error| Miss::Unreachable(root_cause(&error.without_url()));
    let request = web::client(&url, builder).map_err(Miss::Unreachable)?.get(url).header("accept", "application/json");
    let (mut response, mut body) = (request.send().await.map_err(plain)?, Vec::new());
    if !response.status().is_success() {
        return Err(Miss::Refused(response.status().as_u16()));
    }
    while let Some(chunk) = response.chunk().await.map_err(plain)?.filter(|_| body.len() <= MAX_GRAPH_BYTES) {
        body.extend(chunk);
    }
    let read = tokio::task::spawn_blocking(move || Graph::read(&body)).await;
    let unquoted = |why: String| clip(&why.split('"').step_by(2).collect::<Vec<_>>().join("..."), 200).into();
    read.map_err(|error| error.to_string()).flatten().map_err(|why| Miss::Unreadable(unquoted(why)))
}
