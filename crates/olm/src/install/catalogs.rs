//! CatalogSources: what each holds, who sees it, and its status.

use std::sync::Arc;

use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use waveguide_api::Condition;
use waveguide_api::time::parse_duration;
use waveguide_policy::operators::{Offer, items, text, texts};
use waveguide_policy::{Resource, meta};

use super::json::{bounded, conditions, is_deleting};
use super::library::{Holding, Request};
use super::{Done, Olm, Platform};
use crate::catalog::{Catalog, Package};
use crate::registry::{Login, Part, Wanted, logins};
use crate::resolve;

const DEFAULT_POLL_SECONDS: i64 = 15 * 60;

pub struct Source {
    pub object: Value,
    pub logins: Vec<Login>,
    pub holding: Holding<Catalog>,
    /// Why its spec cannot be used.
    invalid: Option<String>,
    /// What is wrong with its pull secrets.
    remarks: String,
}

/// What the catalogs offer, for the policies of the same agent.
#[derive(Clone, Default)]
pub struct Offers(Arc<Mutex<Stock>>);

#[derive(Default)]
struct Stock {
    global_namespaces: Vec<String>,
    /// By name and namespace, best first. Absent while the agent does not provide OLM.
    catalogs: Option<Vec<(String, String, Arc<Catalog>)>>,
    rival: Option<String>,
}

impl Offers {
    pub(super) fn serve(&self, global_namespaces: &[String]) {
        self.0.lock().global_namespaces = global_namespaces.into();
    }

    /// The Deployment of a real OLM, if the agent stands aside for one.
    pub fn rival(&self) -> Option<String> {
        self.0.lock().rival.clone()
    }

    pub(super) fn publish(&self, sources: Result<&[Source], &str>) {
        let mut stock = self.0.lock();
        stock.rival = sources.err().map(String::from);
        stock.catalogs = sources.ok().map(|sources| {
            let mut ranked = Vec::from_iter(sources);
            ranked.sort_by_key(|it| std::cmp::Reverse(it.priority()));
            let named = |it: &Source| Some((it.name().into(), it.namespace().into(), it.holding.content.clone()?));
            ranked.into_iter().filter_map(named).collect()
        });
    }

    pub fn of(&self, package: &str, namespace: &str) -> Option<Vec<Offer>> {
        let stock = self.0.lock();
        let seen =
            stock.catalogs.as_ref()?.iter().filter(|it| it.1 == namespace || stock.global_namespaces.contains(&it.1));
        Some(Vec::from_iter(seen.filter_map(|(source, home, catalog)| {
            catalog.packages.get(package).map(|package| Offer {
                source: source.clone(),
                source_namespace: home.clone(),
                default_channel: package.default_channel.clone(),
                channels: package.channels.keys().cloned().collect(),
                suggested_namespace: package.head().suggested_namespace.clone(),
            })
        })))
    }
}

fn invalidity(spec: &Value) -> Option<String> {
    let advice = "build the catalog into an image, and set sourceType: grpc with spec.image";
    match (text(spec, "/sourceType"), text(spec, "/image").is_empty()) {
        ("grpc", false) => None,
        ("grpc", true) if text(spec, "/address").is_empty() => {
            Some("spec.image is required with sourceType grpc".into())
        }
        ("grpc", true) => Some(format!("spec.address is not supported, as no catalog server is called; {advice}")),
        (kind @ ("configmap" | "internal"), _) => Some(format!("the sourceType {kind} is not supported; {advice}")),
        (kind, _) => Some(format!("{kind:?} is no sourceType; write grpc")),
    }
}

/// In seconds. The error holds the interval that is used instead.
fn poll_interval(spec: &Value) -> Option<Result<i64, i64>> {
    let interval = spec.pointer("/updateStrategy/registryPoll/interval")?.as_str()?;
    Some(parse_duration(interval).map(|it| it.as_secs().max(1) as i64).map_err(|_| DEFAULT_POLL_SECONDS))
}

/// A Subscription's package, as its own catalog has it.
pub fn offered<'a>(subscription: &Value, sources: &[&'a Source]) -> Option<&'a Package> {
    let [package, name, namespace] =
        ["/spec/name", "/spec/source", "/spec/sourceNamespace"].map(|at| text(subscription, at));
    let source = sources.iter().find(|it| it.name() == name && it.namespace() == namespace)?;
    source.holding.content.as_ref()?.packages.get(package)
}

impl Source {
    pub fn name(&self) -> &str {
        meta(&self.object, "name")
    }

    pub fn namespace(&self) -> &str {
        meta(&self.object, "namespace")
    }

    fn priority(&self) -> i64 {
        self.object["spec"]["priority"].as_i64().unwrap_or(0)
    }

    pub fn generation(&self) -> i64 {
        self.object["metadata"]["generation"].as_i64().unwrap_or(0)
    }

    /// No attempt has ended since its spec changed.
    pub fn is_loading(&self) -> bool {
        self.invalid.is_none() && self.holding.checked.is_none()
    }

    /// A reason and a message, even if an earlier content stands in.
    pub fn fault(&self) -> Option<(String, String)> {
        let pulling = || {
            self.holding
                .fault
                .as_ref()
                .map(|it| (format!("{:?}", it.reason), format!("{}{}", it.message, self.remarks)))
        };
        self.invalid.clone().map(|why| ("SpecInvalidError".into(), why)).or_else(pulling)
    }

    pub fn seen_from(&self, namespace: &str) -> resolve::Source<'_> {
        let why = || {
            self.fault().map_or("it is still being pulled".into(), |(reason, message)| format!("{reason}: {message}"))
        };
        resolve::Source {
            name: self.name().into(),
            namespace: self.namespace().into(),
            priority: self.priority(),
            is_local: self.namespace() == namespace,
            catalog: self.holding.content.as_deref().ok_or_else(why),
        }
    }
}

impl<P: Platform> Olm<P> {
    pub(super) async fn sources(&mut self) -> Done<Vec<Source>> {
        let mut all = Vec::new();
        for object in self.api.list(&Resource::catalog_sources(), "").await?.iter().filter(|it| !is_deleting(it)) {
            let (spec, namespace) = (&object["spec"], meta(object, "namespace"));
            let (holding, invalid, remarks) = (Holding::default(), invalidity(spec), String::new());
            let mut source = Source { object: object.clone(), logins: Vec::new(), holding, invalid, remarks };
            for name in texts(spec, "/secrets") {
                let secret = self.api.get(&super::certificates::secrets(), namespace, name).await?;
                let data = [".dockerconfigjson", ".dockercfg"].iter().find_map(|key| secret["data"][key].as_str());
                let bytes = data
                    .and_then(|it| BASE64_STANDARD.decode(it).ok())
                    .ok_or("is absent, or has no .dockerconfigjson".to_owned());
                match bytes.and_then(|bytes| logins(&bytes)) {
                    Ok(found) => source.logins.extend(found),
                    Err(why) => source.remarks += &format!("; the Secret {name} {why}"),
                }
            }
            if source.invalid.is_none() {
                let part = Part::Catalog(text(spec, "/grpcPodConfig/extractContent/catalogDir").into());
                let request = Request {
                    wanted: Wanted { image: text(spec, "/image").into(), part, namespace: namespace.into() },
                    logins: source.logins.clone(),
                    generation: source.generation(),
                    poll: poll_interval(spec).map(|it| it.unwrap_or_else(|default| default)),
                };
                source.holding = self.library.catalog(meta(object, "uid"), request, self.now);
            }
            all.push(source);
        }
        Ok(all)
    }

    pub(super) async fn report(&mut self, source: &Source) -> Done {
        let Source { object, holding, .. } = source;
        let is_reported = |it: &Value| it["observedGeneration"] == source.generation();
        if source.is_loading() && items(object, "/status/conditions").iter().any(is_reported) {
            // The agent has restarted, and what it said before still stands.
            return Ok(());
        }
        let (mut status, digest) = (json!({}), holding.digest.clone().unwrap_or_default());
        let mut condition = match (source.fault(), &holding.content) {
            _ if source.is_loading() => Condition::new("Pulled", None, "Pulling", "the image is being pulled"),
            (Some((reason, message)), content) => {
                let stand_in = content.as_ref().map(|_| format!("; {digest} stays in use")).unwrap_or_default();
                status["reason"] =
                    if source.invalid.is_some() { "SpecInvalidError" } else { "RegistryServerError" }.into();
                status["message"] = bounded(&(message + &stand_in)).into();
                Condition::new("Pulled", false, &reason, text(&status, "/message"))
            }
            (None, content) => {
                if poll_interval(&object["spec"]).is_some_and(|it| it.is_err()) {
                    status["reason"] = "InvalidIntervalError".into();
                    status["message"] =
                        "spec.updateStrategy.registryPoll.interval is no duration, so 15m is used".into();
                }
                let count = content.as_ref().map_or(0, |it| it.packages.len());
                Condition::new("Pulled", true, "Pulled", format!("{digest}, packages: {count}"))
            }
        };
        let state = match holding.content {
            _ if source.is_loading() => "CONNECTING",
            Some(_) => "READY",
            None => "TRANSIENT_FAILURE",
        };
        condition.observed_generation = Some(source.generation() - i64::from(source.is_loading()));
        status["conditions"] = conditions(object, vec![condition], self.now);
        status["connectionState"] = json!({"lastObservedState": state});
        if poll_interval(&object["spec"]).is_some() && holding.fault.is_none() {
            status["latestImageRegistryPoll"] = json!(holding.checked);
        }
        self.api.set_status(&Resource::catalog_sources(), object, status, None).await.map(drop)
    }
}
