//! Sends a file to the hub. On a Kubernetes store that is another server than the kubeconfig's.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::TryStreamExt;
use reqwest::{Body, Url};
use tokio_util::io::ReaderStream;
use waveguide_api::protocol::UPLOAD_PATH;
use waveguide_api::root_cause;

use crate::Hub;

async fn accepted(response: reqwest::Response) -> Result<()> {
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let body: serde_json::Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    bail!("the hub refuses the file: {}", body["message"].as_str().unwrap_or(status.as_str()))
}

/// `secret` is the Image's ticket. Room is asked for first, so that a refusal comes before the transfer.
pub async fn upload(hub: &Hub, name: &str, secret: &str, path: &Path, size: u64) -> Result<()> {
    let mut failure = anyhow!("the hub states no address");
    for address in [hub.config.cluster_url.to_string()].iter().chain(&hub.info.addresses) {
        let url = Url::parse(&format!("{}{UPLOAD_PATH}/{name}?size={size}", address.trim_end_matches('/')))?;
        let client = hub.web_client(&url)?;
        match client.put(format!("{url}&dryRun=true")).bearer_auth(secret).timeout(Duration::from_secs(30)).send().await
        {
            Ok(response) => accepted(response).await?,
            Err(error) => {
                failure = anyhow!("cannot reach the hub at {address} to upload: {}", root_cause(&error));
                continue;
            }
        }
        let (bar, file) = (super::bar("Uploading", size), tokio::fs::File::open(path).await?);
        let chunks = ReaderStream::with_capacity(file, 256 << 10).inspect_ok(move |chunk| bar.inc(chunk.len() as u64));
        let response = client.put(url).bearer_auth(secret).body(Body::wrap_stream(chunks)).send().await;
        return accepted(response.map_err(|error| anyhow!("the upload broke off: {}", root_cause(&error)))?).await;
    }
    Err(failure)
}
