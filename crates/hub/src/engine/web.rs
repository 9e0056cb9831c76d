//! The hub's calls to servers that users name. It follows no redirect, and no error quotes an address.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::Value;
use waveguide_api::root_cause;
use waveguide_image::web;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// The clients are made on first use: one for this machine, to which the proxy variables do not apply, and one for
/// all others.
#[derive(Clone, Default)]
pub struct Web(Arc<[OnceLock<Result<Client, String>>; 2]>);

impl Web {
    pub fn address(text: &str) -> Result<Url> {
        Url::parse(text).context("the URL is not valid")
    }

    fn client(&self, url: &Url) -> Result<&Client> {
        let builder = || Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none());
        let client = self.0[usize::from(web::is_local(url))].get_or_init(|| web::client(url, builder));
        client.as_ref().map_err(|why| anyhow!("{why}"))
    }

    pub async fn get(&self, url: Url) -> Result<(StatusCode, Vec<u8>)> {
        send(self.client(&url)?.get(url)).await
    }

    pub async fn post(&self, url: Url, body: &Value) -> Result<()> {
        let request = self.client(&url)?.post(url).header("content-type", "application/json").body(body.to_string());
        let (status, _) = send(request).await?;
        ensure!(status.is_success(), "the server answers {status}");
        Ok(())
    }
}

async fn send(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>)> {
    let plain = |error: reqwest::Error| anyhow!(root_cause(&error.without_url()));
    let (mut response, mut body) = (request.send().await.map_err(plain)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(plain)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_ANSWER_BYTES, "the answer is over 4 MiB");
    }
    Ok((response.status(), body))
}
