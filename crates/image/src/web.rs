//! A client for the servers that users name.

use futures::TryStreamExt;
use reqwest::{Client, ClientBuilder, Url};
use waveguide_api::root_cause;

use crate::download::Answer;
use crate::{Failure, Fault};

/// The proxy variables do not apply to this machine.
pub fn is_local(url: &Url) -> bool {
    url.host_str().is_some_and(|host| host == "localhost" || host == "[::1]" || host.starts_with("127."))
}

pub fn client(url: &Url, builder: impl Fn() -> ClientBuilder) -> Result<Client, String> {
    let builder = || if is_local(url) { builder().no_proxy() } else { builder() };
    // A machine without CA certificates can still call plain HTTP.
    builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(|error| root_cause(&error))
}

/// Asks for a file from a byte on. No error quotes the address, which may hold a secret.
pub async fn get(url: Url, from: u64) -> Result<Answer, Failure> {
    let plain = |error: reqwest::Error| root_cause(&error.without_url());
    let mut request = client(&url, Client::builder).map_err(|why| Fault::Unreachable.because(why))?.get(url);
    if from > 0 {
        request = request.header(http::header::RANGE, format!("bytes={from}-"));
    }
    let response = request.send().await.map_err(|error| Fault::Unreachable.because(plain(error)))?;
    let (status, headers) = (response.status(), response.headers().clone());
    Ok(Answer { status, headers, body: Box::pin(response.bytes_stream().map_err(plain)) })
}
