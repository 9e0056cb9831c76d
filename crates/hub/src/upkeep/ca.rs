//! Adds a CA and retires the one before it. Hubs read them when they start.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http::Method;
use kube::Client;
use serde_json::json;
use waveguide_api::resources::Secret;

use crate::bootstrap::{ca_in, ca_key};
use crate::folder::{CA, write_private};
pub use crate::pki::{fingerprints, short};
use crate::{pki, rest};

pub enum Home {
    Folder(PathBuf),
    Kubernetes(Client),
}

/// The CAs as they are stored, the oldest first.
pub struct Stored {
    home: Home,
    each: Vec<String>,
    /// Of the Secret.
    version: Option<String>,
}

impl Stored {
    pub async fn read(home: Home) -> Result<Self> {
        let (pem, version) = match &home {
            Home::Folder(path) => {
                let pem = std::fs::read_to_string(path.join(CA));
                (
                    pem.with_context(|| {
                        format!(
                            "cannot read {}; run this where the hub does, with its --data-dir",
                            path.join(CA).display()
                        )
                    })?,
                    None,
                )
            }
            Home::Kubernetes(client) => {
                let secret = rest::get::<Secret>(client, &ca_key()).await?.unwrap_or_default();
                (
                    ca_in(&secret).with_context(|| format!("the Secret {} holds no CA", ca_key()))?,
                    secret.metadata.resource_version,
                )
            }
        };
        Ok(Self { home, each: pki::split(&pem), version })
    }

    pub fn fingerprints(&self) -> Vec<String> {
        fingerprints(&self.each.concat())
    }

    pub async fn add(&mut self) -> Result<()> {
        ensure!(self.each.len() == 1, "a rotation is under way; `waveguide hub ca retire` ends it");
        self.each.push(pki::new_authority()?);
        self.write().await
    }

    pub async fn retire(&mut self) -> Result<()> {
        ensure!(self.each.len() > 1, "there is only one CA; `waveguide hub ca rotate` adds another");
        self.each.remove(0);
        self.write().await
    }

    async fn write(&self) -> Result<()> {
        match &self.home {
            Home::Folder(path) => {
                ensure!(path.join(super::VERSION).exists(), "a hub of version 0.1 uses this folder; upgrade it first");
                super::check_owner(path).and_then(|()| write_private(&path.join(CA), &self.each.concat()))
            }
            Home::Kubernetes(client) => {
                let patch =
                    json!({"metadata": {"resourceVersion": self.version}, "stringData": {CA: self.each.concat()}});
                Ok(rest::text(client, Method::PATCH, &rest::path::<Secret>(&ca_key()), &patch).await.map(drop)?)
            }
        }
    }
}
