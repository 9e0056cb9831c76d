//! What the operator installer needs of the API server.

use std::collections::BTreeSet;

use http::Method;
use serde_json::Value;
use tokio::time::Instant;
use waveguide_olm::install::Platform;
use waveguide_policy::{ApiError, Read};

use super::api::object;
use super::{Kubernetes, PROBE};

impl Platform for Kubernetes {
    async fn select(&mut self, at: &Read, query: (&str, &str)) -> Result<Vec<Value>, ApiError> {
        self.pages(at, &[query]).await
    }

    async fn update_status(&mut self, at: &Read, body: &Value) -> Result<Value, ApiError> {
        self.write(Method::PUT, format!("{}/status?{}", object(at)?, self.terms()), body).await
    }

    fn act_as(&mut self, user: Option<String>) {
        self.user = user;
    }

    async fn version(&mut self) -> Result<String, ApiError> {
        if self.probe_at <= Instant::now() {
            (self.facts.version, self.probe_at) = (self.server_version().await?, Instant::now() + PROBE);
        }
        Ok(self.facts.version.clone())
    }

    fn follow(&mut self, reads: &BTreeSet<Read>) {
        self.discovery.clear();
        self.watches.set(reads);
    }

    async fn changes(&mut self) -> Vec<Read> {
        self.watches.next().await
    }
}
