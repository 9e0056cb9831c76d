//! Reads and writes.

use std::time::Duration;

use http::{Method, Request, header};
use serde_json::{Value, json};
use waveguide_policy::operators::Offer;
use waveguide_policy::{ApiError, Cluster, Failure, Read, Resource};

use super::Kubernetes;

const PATIENCE: Duration = Duration::from_secs(30);

/// A policy's text must stay one segment of the URL.
fn segment(text: &str) -> Result<String, ApiError> {
    if matches!(text, "" | "." | "..") || text.contains(['/', '%']) {
        return Err(Failure::Malformed.because(format!("{text:?} is not a valid name")));
    }
    Ok(form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20"))
}

fn root(api_version: &str) -> Result<String, ApiError> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group)?, segment(version)?),
        None => format!("/api/{}", segment(api_version)?),
    })
}

pub(super) fn collection(at: &Read) -> Result<String, ApiError> {
    let within =
        if at.namespace.is_empty() { String::new() } else { format!("/namespaces/{}", segment(&at.namespace)?) };
    Ok(format!("{}{within}/{}", root(&at.resource.api_version)?, segment(&at.resource.plural)?))
}

pub(super) fn object(at: &Read) -> Result<String, ApiError> {
    Ok(format!("{}/{}", collection(at)?, segment(&at.name)?))
}

fn classify(error: kube::Error) -> ApiError {
    let kube::Error::Api(status) = error else {
        return Failure::Unavailable.because(waveguide_api::root_cause(&error));
    };
    let failure = match status.code {
        400 => Failure::Malformed,
        403 => Failure::Forbidden,
        404 => Failure::NotFound,
        409 => Failure::Conflict,
        422 => Failure::Invalid,
        _ => Failure::Unavailable,
    };
    failure.because(status.message)
}

impl Kubernetes {
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        let kind = match method {
            Method::PATCH if path.contains("&force=") => "application/apply-patch+yaml",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let user = self.user.as_ref().filter(|_| method != Method::GET);
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, kind);
        let request = user.into_iter().fold(request, |request, user| request.header("Impersonate-User", user));
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        let request = request.map_err(|error| Failure::Malformed.because(error.to_string()))?;
        let answer = tokio::time::timeout(PATIENCE, self.client.request_text(request)).await;
        let text =
            answer.map_err(|_| Failure::Unavailable.because("no answer from the API server"))?.map_err(classify)?;
        serde_json::from_str(&text).map_err(|error| Failure::Unavailable.because(format!("unreadable answer: {error}")))
    }

    pub(crate) async fn fetch(&self, path: &str) -> Result<Option<Value>, ApiError> {
        match self.call(Method::GET, path, None).await {
            Err(error) if error.failure == Failure::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// The query of a write.
    pub(super) fn terms(&self) -> &'static str {
        match self.is_strict {
            true => "fieldManager=waveguide&fieldValidation=Strict",
            false => "fieldManager=waveguide-olm&fieldValidation=Ignore",
        }
    }

    pub(super) async fn write(&self, method: Method, path: String, body: &Value) -> Result<Value, ApiError> {
        if self.read_only {
            return Err(Failure::Forbidden.because("the agent is read-only"));
        }
        self.call(method, &path, Some(body)).await
    }

    /// With a merge patch.
    pub(crate) async fn patch(&self, at: &Read, patch: &Value) -> Result<Value, ApiError> {
        self.write(Method::PATCH, object(at)?, patch).await
    }

    pub(super) async fn server_side(
        &self,
        at: &Read,
        body: &Value,
        manager: &str,
        force: bool,
    ) -> Result<Value, ApiError> {
        self.write(Method::PATCH, format!("{}?fieldManager={}&force={force}", object(at)?, segment(manager)?), body)
            .await
    }

    pub(crate) async fn pages(&self, at: &Read, query: &[(&str, &str)]) -> Result<Vec<Value>, ApiError> {
        let (mut all, mut next) = (Vec::new(), String::new());
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(query).append_pair("limit", "500").finish();
        loop {
            let mut page =
                self.call(Method::GET, &format!("{}?{query}&continue={next}", collection(at)?), None).await?;
            for mut item in page["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
                // Lists of built-in kinds leave these out.
                (item["apiVersion"], item["kind"]) = (json!(at.resource.api_version), json!(at.resource.kind));
                all.push(item);
            }
            next =
                form_urlencoded::byte_serialize(page["metadata"]["continue"].as_str().unwrap_or_default().as_bytes())
                    .collect();
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    /// The kinds of one group and version, each with its verbs.
    async fn served(&mut self, api_version: &str) -> Result<Vec<(Resource, &Value)>, ApiError> {
        if !self.discovery.contains_key(api_version) {
            let found = self.fetch(&root(api_version)?).await?;
            self.discovery.insert(api_version.into(), found);
        }
        let entries = self.discovery[api_version].iter().filter_map(|list| list["resources"].as_array()).flatten();
        Ok(Vec::from_iter(entries.filter_map(|entry| {
            let resource = Resource {
                api_version: api_version.into(),
                kind: entry["kind"].as_str()?.into(),
                plural: entry["name"].as_str().filter(|name| !name.contains('/'))?.into(),
                namespaced: entry["namespaced"] == true,
            };
            Some((resource, &entry["verbs"]))
        })))
    }
}

impl Cluster for Kubernetes {
    fn is_live(&self) -> bool {
        true
    }

    fn offers(&self, package: &str, namespace: &str) -> Option<Vec<Offer>> {
        self.offers.of(package, namespace)
    }

    async fn resource(&mut self, api_version: &str, kind: &str, _: bool) -> Result<Option<Resource>, ApiError> {
        Ok(self.served(api_version).await?.into_iter().map(|(resource, _)| resource).find(|it| it.kind == kind))
    }

    async fn namespaced_kinds(&mut self) -> Result<Vec<Resource>, ApiError> {
        let (index, mut kinds) = (self.call(Method::GET, "/apis", None).await?, Vec::<Resource>::new());
        let versions =
            index["groups"].as_array().into_iter().flatten().filter_map(|group| group["versions"].as_array());
        for version in
            Vec::from_iter(versions.flatten().filter_map(|version| version["groupVersion"].as_str()).chain(["v1"]))
        {
            for (kind, verbs) in self.served(version).await? {
                let takes = |verb: &str| verbs.as_array().is_some_and(|verbs| verbs.iter().any(|it| it == verb));
                let is_known = kinds.iter().any(|it| it.plural == kind.plural && it.group() == kind.group());
                kinds.extend((kind.namespaced && takes("list") && takes("delete") && !is_known).then_some(kind));
            }
        }
        Ok(kinds)
    }

    async fn get(&mut self, at: &Read) -> Result<Option<Value>, ApiError> {
        self.fetch(&object(at)?).await
    }

    async fn list(&mut self, at: &Read) -> Result<Vec<Value>, ApiError> {
        self.pages(at, &[]).await
    }

    async fn try_update(&mut self, at: &Read, body: &Value) -> Result<Option<Value>, ApiError> {
        self.call(Method::PUT, &format!("{}?{}&dryRun=All", object(at)?, self.terms()), Some(body)).await.map(Some)
    }

    async fn try_create(&mut self, at: &Read, body: &Value) -> Result<(), ApiError> {
        self.call(Method::POST, &format!("{}?{}&dryRun=All", collection(at)?, self.terms()), Some(body)).await.map(drop)
    }

    async fn create(&mut self, at: &Read, body: &Value) -> Result<Value, ApiError> {
        self.write(Method::POST, format!("{}?{}", collection(at)?, self.terms()), body).await
    }

    async fn update(&mut self, at: &Read, body: &Value) -> Result<Value, ApiError> {
        self.write(Method::PUT, format!("{}?{}", object(at)?, self.terms()), body).await
    }

    async fn delete(&mut self, at: &Read, uid: &str) -> Result<(), ApiError> {
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        self.write(Method::DELETE, object(at)?, &options).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_another_path() {
        let at = |name| object(&Read::new(&Resource::namespaces(), "", name)).ok();
        assert_eq!(at("system:a b?c").unwrap(), "/api/v1/namespaces/system%3Aa%20b%3Fc");
        assert_eq!([at(".."), at("a/secrets"), at("a%2Fb"), at("")], [None, None, None, None]);
    }
}
