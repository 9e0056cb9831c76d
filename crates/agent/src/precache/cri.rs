//! The calls of the Container Runtime Interface, version 1, that pre-caching makes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use prost::Message;
use tonic::Status;
use waveguide_olm::registry::Login;

use crate::grpc::{Address, Client, Empty};

/// An `ImageSpec`, a `FilesystemIdentifier`, or the start of an `Image`.
#[derive(Clone, PartialEq, Message)]
struct Name {
    #[prost(string, tag = "1")]
    text: String,
}

/// A `PullImageRequest`. Without `auth`, an `ImageStatusRequest`.
#[derive(Clone, PartialEq, Message)]
struct ImageRequest {
    #[prost(message, optional, tag = "1")]
    image: Option<Name>,
    #[prost(message, optional, tag = "2")]
    auth: Option<AuthConfig>,
}

#[derive(Clone, PartialEq, Message)]
struct AuthConfig {
    #[prost(string, tag = "1")]
    username: String,
    #[prost(string, tag = "2")]
    password: String,
}

#[derive(Clone, PartialEq, Message)]
struct ImageStatusResponse {
    #[prost(message, optional, tag = "1")]
    image: Option<Name>,
}

#[derive(Clone, PartialEq, Message)]
struct ImageFsInfoResponse {
    #[prost(message, repeated, tag = "1")]
    image_filesystems: Vec<FilesystemUsage>,
}

#[derive(Clone, PartialEq, Message)]
struct FilesystemUsage {
    #[prost(message, optional, tag = "2")]
    fs_id: Option<Name>,
}

#[derive(Clone, PartialEq, Message)]
struct VersionResponse {
    #[prost(string, tag = "2")]
    runtime_name: String,
}

pub struct Runtime {
    client: Client,
    /// Such as `cri-o` or `containerd`.
    pub name: String,
}

fn plain(status: Status) -> anyhow::Error {
    anyhow!("{}", status.message())
}

fn about(image: &str, login: Option<&Login>) -> ImageRequest {
    let auth = login.map(|login| AuthConfig { username: login.user.clone(), password: login.password.clone() });
    ImageRequest { image: Some(Name { text: image.into() }), auth }
}

impl Runtime {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let connecting = async {
            let client = Client::connect(Address::Socket(socket.into())).await?;
            let version: VersionResponse =
                client.call("/runtime.v1.RuntimeService/Version", Empty {}).await.map_err(plain)?;
            anyhow::Ok(Self { client, name: version.runtime_name })
        };
        connecting.await.with_context(|| format!("no container runtime answers at {}", socket.display()))
    }

    pub async fn has(&self, image: &str) -> Result<bool> {
        let answer = self.client.call("/runtime.v1.ImageService/ImageStatus", about(image, None)).await;
        answer.map(|it: ImageStatusResponse| it.image.is_some()).map_err(plain)
    }

    pub async fn pull(&self, image: &str, login: Option<&Login>) -> Result<()> {
        self.client
            .call("/runtime.v1.ImageService/PullImage", about(image, login))
            .await
            .map(|Empty {}| ())
            .map_err(plain)
    }

    /// The node's folder that holds the images.
    pub async fn store(&self) -> Result<PathBuf> {
        let answer: ImageFsInfoResponse =
            self.client.call("/runtime.v1.ImageService/ImageFsInfo", Empty {}).await.map_err(plain)?;
        let first = answer.image_filesystems.into_iter().find_map(|usage| usage.fs_id);
        Ok(first.context("the container runtime does not say where it keeps images")?.text.into())
    }
}
