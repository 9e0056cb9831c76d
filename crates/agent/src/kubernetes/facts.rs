//! The cluster's version, claims and operators.

use std::collections::BTreeMap;

use serde_json::Value;
use waveguide_api::clip;
use waveguide_api::resources::{ClusterClaim, ClusterFacts, HOLD, Operators};
use waveguide_policy::{ApiError, Cluster, Failure, Read, Resource, operators};

use super::Kubernetes;

const MAX_CLAIMS: usize = 200;
const MAX_CLAIM_BYTES: usize = 1024;

impl Kubernetes {
    pub(super) async fn server_version(&self) -> Result<String, ApiError> {
        let version = self.fetch("/version").await?.and_then(|found| Some(found["gitVersion"].as_str()?.to_owned()));
        version.ok_or_else(|| Failure::Unavailable.because("it states no version"))
    }

    pub(super) async fn gather(&mut self) -> Result<ClusterFacts, ApiError> {
        let version = self.server_version().await?;
        let mut claims = BTreeMap::from([("kubeversion.open-cluster-management.io".to_owned(), version.clone())]);
        let mut claim = |name: &str, value: Option<&Value>| {
            claims
                .extend(value.and_then(Value::as_str).map(|value| (name.into(), clip(value, MAX_CLAIM_BYTES).into())));
        };
        let mut reads = vec![Read::new(&Resource::namespaces(), "", "kube-system")];
        let system = self.optional(&reads[0]).await?.pop().unwrap_or_default();
        claim("id.k8s.io", Some(&system["metadata"]["uid"]));
        let hold = system["metadata"]["annotations"][HOLD].as_str().filter(|why| *why != "false");

        let mut platform = None;
        if let Some(resource) = self.resource("config.openshift.io/v1", "ClusterVersion", false).await? {
            let at = Read::new(&resource, "", "version");
            for object in self.optional(&at).await? {
                let mut history = object["status"]["history"].as_array().into_iter().flatten();
                claim(
                    "version.openshift.io",
                    history.find(|entry| entry["state"] == "Completed").map(|entry| &entry["version"]),
                );
                claim("id.openshift.io", Some(&object["spec"]["clusterID"]));
                platform = Box::pin(self.platform(object, &mut reads)).await.map(Box::new);
            }
            reads.push(at);
        }
        if let Some(resource) =
            self.resource("cluster.open-cluster-management.io/v1alpha1", "ClusterClaim", false).await?
        {
            let at = Read::new(&resource, "", "");
            for object in self.optional(&at).await?.iter().take(MAX_CLAIMS) {
                claim(object["metadata"]["name"].as_str().unwrap_or_default(), Some(&object["spec"]["value"]));
            }
            reads.push(at);
        }
        let operators = Box::pin(self.operators(&mut reads)).await.map(Box::new);
        self.fact_reads = reads;
        let claims = claims.into_iter().map(|(name, value)| ClusterClaim { name, value }).collect();
        Ok(ClusterFacts {
            version,
            claims,
            error: String::new(),
            hold: hold.map(crate::local::reason).unwrap_or_default(),
            operators,
            platform,
        })
    }

    /// `None` without OLM's kinds. A failure here is reported beside the other facts, and holds up no policy.
    async fn operators(&mut self, reads: &mut Vec<Read>) -> Option<Operators> {
        let definition = Read::new(&Resource::crds(), "", &format!("subscriptions.{}", operators::GROUP));
        let is_defined = match self.get(&definition).await {
            Ok(found) => {
                reads.push(definition);
                found.is_some()
            }
            Err(_) => self.resource(&Resource::subscriptions().api_version, "Subscription", true).await != Ok(None),
        };
        is_defined.then_some(())?;
        let mut lists = Vec::new();
        for kind in [Resource::subscriptions(), Resource::csvs(), Resource::install_plans()] {
            let at = Read::new(&kind, "", "");
            let found = self.pages(&at, &[("labelSelector", &format!("!{}", operators::COPIED_FROM))]).await;
            reads.extend((!found.as_ref().is_err_and(|error| error.failure == Failure::Forbidden)).then_some(at));
            match found {
                Err(error) if error.failure != Failure::NotFound => {
                    return Some(Operators { items: Vec::new(), error: clip(&error.message, MAX_CLAIM_BYTES).into() });
                }
                found => lists.push(found.unwrap_or_default()),
            }
        }
        let mut found = operators::inventory(&lists[0], &lists[1], &lists[2]);
        let why = self.offers.rival().map_or("no OLM has acted on it yet".into(), |it| {
            format!("the agent takes the Deployment {it} for a real OLM, which has not acted on it yet")
        });
        for untouched in
            found.items.iter_mut().filter(|it| [&it.csv, &it.next, &it.message].iter().all(|it| it.is_empty()))
        {
            untouched.message = format!("NotResolved: {why}");
        }
        Some(found)
    }

    /// An agent with narrow rights does without the claims that it may not read.
    async fn optional(&mut self, at: &Read) -> Result<Vec<Value>, ApiError> {
        match if at.name.is_empty() { self.list(at).await } else { self.get(at).await.map(Vec::from_iter) } {
            Err(error) if error.failure == Failure::Forbidden => Ok(Vec::new()),
            found => found,
        }
    }
}
