//! Plain calls to either store.

use http::{Method, Request, header};
use kube::{Client, Error, Resource, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waveguide_api::resources::{Namespace, Placement};
use waveguide_api::{Key, Object};

/// A PATCH is a merge patch.
pub fn request(method: Method, path: &str, body: &impl Serialize) -> Result<Request<Vec<u8>>> {
    let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let body = if method == Method::GET { Vec::new() } else { serde_json::to_vec(body).map_err(Error::SerdeError)? };
    Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, kind).body(body).map_err(Error::HttpError)
}

pub async fn call<T: DeserializeOwned>(
    client: &Client,
    method: Method,
    path: &str,
    body: &impl Serialize,
) -> Result<T> {
    serde_json::from_str(&text(client, method, path, body).await?).map_err(Error::SerdeError)
}

pub async fn text(client: &Client, method: Method, path: &str, body: &impl Serialize) -> Result<String> {
    let answer =
        tokio::time::timeout(std::time::Duration::from_secs(60), client.request_text(request(method, path, body)?));
    answer.await.map_err(|_| Error::Service("no answer within a minute".into()))?
}

pub fn path<T: Object>(key: &Key) -> String {
    T::path(&key.namespace, &key.name)
}

/// The HTTP status of a refusal; 0 if there was no answer.
pub fn code(error: &Error) -> u16 {
    if let Error::Api(status) = error { status.code } else { 0 }
}

/// Turns one status, such as 404, into `None`.
pub fn unless<T>(expected: u16, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if code(&error) == expected => Ok(None),
        result => result.map(Some),
    }
}

/// An error as a person should read it.
pub fn describe(error: &Error) -> String {
    match error {
        Error::Api(status) => status.message.clone(),
        _ => waveguide_api::root_cause(error),
    }
}

pub async fn get<T: Object>(client: &Client, key: &Key) -> Result<Option<T>> {
    unless(404, call(client, Method::GET, &path::<T>(key), &()).await)
}

/// Creates an object that has no resource version, and replaces one that has unless it has changed since.
pub async fn save<T: Object>(client: &Client, object: &T) -> Result<T> {
    let (method, path) = place_of(object);
    call(client, method, &path, object).await
}

pub(crate) fn place_of<T: Object>(object: &T) -> (Method, String) {
    match object.meta().resource_version {
        Some(_) => (Method::PUT, path::<T>(&object.key())),
        None => (Method::POST, T::path(object.ns(), "")),
    }
}

/// By discovery, which is open to all. `None` if the API server does not say.
pub async fn serves(client: &Client, api_version: &str, plural: &str) -> Option<bool> {
    let group = unless(404, client.list_api_group_resources(api_version).await).ok()?;
    Some(group.is_some_and(|group| group.resources.iter().any(|it| it.name == plural)))
}

/// OCM has PlacementDecisions, and Waveguide's own CRDs do not.
pub async fn is_ocm(client: &Client) -> bool {
    serves(client, &Placement::api_version(&()), "placementdecisions").await == Some(true)
}

pub async fn ensure_namespace(client: &Client, name: &str) -> Result<()> {
    let namespace = Namespace::at(&Key::global(name));
    if get::<Namespace>(client, &namespace.key()).await?.is_none() {
        unless(409, save(client, &namespace).await)?;
    }
    Ok(())
}

/// Creates an object, and first its namespace if that is missing.
pub async fn create_with_namespace<T: Object>(client: &Client, object: &T) -> Result<T> {
    if let Some(created) = unless(404, save(client, object).await)? {
        return Ok(created);
    }
    ensure_namespace(client, object.ns()).await?;
    save(client, object).await
}

#[derive(Deserialize)]
pub struct List<T> {
    pub metadata: ListMeta,
    pub items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
    pub r#continue: String,
}

/// All pages of a collection.
pub async fn list<T: DeserializeOwned>(client: &Client, path: &str) -> Result<List<T>> {
    let mut items = Vec::new();
    let metadata = each(client, path, |item| {
        items.push(item);
        Ok(())
    })
    .await?;
    Ok(List { metadata, items })
}

/// The same, holding one page at a time. Gives the first page's revision.
pub async fn each<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<ListMeta> {
    each_text(client, path, |text| take(serde_json::from_str(text.get()).map_err(Error::SerdeError)?)).await
}

/// The same, with each item as JSON.
pub async fn each_text(client: &Client, path: &str, mut take: impl FnMut(&RawValue) -> Result<()>) -> Result<ListMeta> {
    let first = format!("{path}{}limit=500", if path.contains('?') { '&' } else { '?' });
    let (mut next, mut revision) = (first.clone(), None);
    loop {
        let text = text(client, Method::GET, &next, &()).await?;
        let List::<&RawValue> { metadata, items } = serde_json::from_str(&text).map_err(Error::SerdeError)?;
        items.into_iter().try_for_each(&mut take)?;
        let resource_version = revision.take().unwrap_or(metadata.resource_version);
        if metadata.r#continue.is_empty() {
            return Ok(ListMeta { resource_version, ..ListMeta::default() });
        }
        (next, revision) = (format!("{first}&continue={}", metadata.r#continue), Some(resource_version));
    }
}
