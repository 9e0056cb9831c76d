//! One image in one registry. `oci-client` checks each manifest and blob against its digest.

use std::io::Seek;
use std::path::Path;
use std::time::Duration;

use futures::TryStreamExt;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError, OciErrorCode};
use oci_client::manifest::{ImageIndexEntry, OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use waveguide_api::{clip, root_cause};

use super::{Access, Fault, Login, Reason, unwritable};

const CONNECT: Duration = Duration::from_secs(15);
const SILENCE: Duration = Duration::from_secs(30);
const MAX_CONFIG_BYTES: i64 = 4 << 20;
const MAX_IMAGE_BYTES: i64 = 4 << 30;
const MAX_LAYERS: usize = 256;
const FOLDER_LABEL: &str = "operators.operatorframework.io.index.configs.v1";
const DATABASE_LABEL: &str = "operators.operatorframework.io.index.database.v1";

pub struct Remote {
    client: Client,
    reference: Reference,
    manifest: OciImageManifest,
    pub digest: String,
}

fn classify(error: OciDistributionError) -> Fault {
    use OciDistributionError::*;
    let denied = || {
        Reason::Unauthorized
            .because("the registry refuses the pull; it needs a login from the cluster's pull secret, or a catalog's spec.secrets")
    };
    let missing = || Reason::ImageNotFound.because("the registry has no such image; push or mirror it");
    match &error {
        UnauthorizedError { .. } | AuthenticationFailure(_) | ServerError { code: 401 | 403, .. } => denied(),
        ImageManifestNotFoundError(_) | ServerError { code: 404, .. } => missing(),
        RegistryError { envelope, .. } => match envelope.errors.first().map(|it| &it.code) {
            Some(OciErrorCode::Unauthorized | OciErrorCode::Denied) => denied(),
            Some(
                OciErrorCode::ManifestUnknown
                | OciErrorCode::NameUnknown
                | OciErrorCode::BlobUnknown
                | OciErrorCode::NotFound,
            ) => missing(),
            _ => Reason::RegistryUnreachable.because(clip(&error.to_string(), 300)),
        },
        DigestError(_) => {
            Reason::DigestMismatch.because(format!("the registry sent other content than was asked for: {error}"))
        }
        UnsupportedMediaTypeError(_) | UnsupportedSchemaVersionError(_) => {
            Reason::UnsupportedImage.because(error.to_string())
        }
        _ => Reason::RegistryUnreachable
            .because(format!("cannot reach the registry: {}", clip(&root_cause(&error), 300))),
    }
}

/// The files are the same on every platform, so any will do that is no attestation.
fn any_platform(entries: &[ImageIndexEntry]) -> Option<String> {
    let is_image = |it: &&ImageIndexEntry| it.platform.as_ref().is_none_or(|it| it.os.to_string() != "unknown");
    let own = oci_client::client::current_platform_resolver(entries);
    own.or_else(|| entries.iter().find(is_image).map(|entry| entry.digest.clone()))
}

fn client(access: &Access, protocol: ClientProtocol) -> Result<Client, OciDistributionError> {
    let pem = |data: &Vec<u8>| Certificate { encoding: CertificateEncoding::Pem, data: data.clone() };
    Client::try_from(ClientConfig {
        protocol,
        extra_root_certificates: access.authorities.iter().map(pem).collect(),
        platform_resolver: Some(Box::new(any_platform)),
        connect_timeout: Some(CONNECT),
        read_timeout: Some(SILENCE),
        user_agent: concat!("waveguide/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    })
}

impl Remote {
    pub async fn find(access: &Access, reference: &Reference, given: &[Login]) -> Result<Self, Fault> {
        let logins =
            access.logins_for(reference, given).into_iter().map(|it| RegistryAuth::Basic(it.user, it.password));
        let mut last = Reason::RegistryUnreachable.because("no answer");
        for auth in Vec::from_iter(logins.chain([RegistryAuth::Anonymous])) {
            let plain = access.may_be_plain(reference.registry()).then_some(ClientProtocol::Http);
            for protocol in [ClientProtocol::Https].into_iter().chain(plain) {
                let client = client(access, protocol).map_err(classify)?;
                match client.pull_image_manifest(reference, &auth).await.map_err(classify) {
                    Ok((manifest, digest)) => {
                        return Ok(Self { client, reference: reference.clone(), manifest, digest });
                    }
                    Err(fault) => last = fault,
                }
                if last.reason != Reason::RegistryUnreachable {
                    break;
                }
            }
            if last.reason != Reason::Unauthorized {
                break;
            }
        }
        Err(last)
    }

    pub fn layers(&self) -> Result<&[OciDescriptor], Fault> {
        let layers = &self.manifest.layers;
        let bytes = layers.iter().fold(0, |sum: i64, layer| sum.saturating_add(layer.size.max(0)));
        match layers.len() > MAX_LAYERS || bytes > MAX_IMAGE_BYTES {
            true => Err(Reason::UnsupportedImage.because("it is over the limit of 256 layers or 4 GiB")),
            false => Ok(layers),
        }
    }

    /// The blob is asked for by its digest alone, so that a manifest cannot send the agent to another host.
    async fn copy(&self, blob: &OciDescriptor, most: i64, to: &mut (impl AsyncWrite + Unpin)) -> Result<(), Fault> {
        let is_digest =
            blob.digest.split(':').all(|part| !part.is_empty() && part.bytes().all(|it| it.is_ascii_alphanumeric()));
        if !is_digest || blob.size > most {
            return Err(
                Reason::UnsupportedImage.because("its manifest names a blob that is too large, or has no digest")
            );
        }
        let mut stream = self.client.pull_blob_stream(&self.reference, blob.digest.as_str()).await.map_err(classify)?;
        let changed =
            || Reason::DigestMismatch.because(format!("what the registry sent is not the blob {}", blob.digest));
        let broken = |error: std::io::Error| match error.get_ref().is_some_and(|it| it.is::<DigestError>()) {
            true => changed(),
            false => Reason::RegistryUnreachable.because(format!("the download broke off: {}", root_cause(&error))),
        };
        let mut left = blob.size;
        while let Some(bytes) = stream.try_next().await.map_err(broken)? {
            left = Some(left.saturating_sub(bytes.len() as i64)).filter(|left| *left >= 0).ok_or_else(changed)?;
            to.write_all(&bytes).await.map_err(unwritable)?;
        }
        to.flush().await.map_err(unwritable)
    }

    /// A whole layer, checked, in a file that has no name.
    pub async fn save(&self, layer: &OciDescriptor, folder: &Path) -> Result<std::fs::File, Fault> {
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(folder).map_err(unwritable)?);
        self.copy(layer, MAX_IMAGE_BYTES, &mut file).await?;
        let mut file = file.into_std().await;
        file.rewind().map(|()| file).map_err(unwritable)
    }

    pub async fn catalog_folder(&self) -> Result<String, Fault> {
        let mut bytes = Vec::new();
        self.copy(&self.manifest.config, MAX_CONFIG_BYTES, &mut bytes).await?;
        let labels = &serde_json::from_slice::<Value>(&bytes).unwrap_or_default()["config"]["Labels"];
        labels[FOLDER_LABEL].as_str().map(String::from).ok_or_else(|| {
            Reason::UnsupportedImage.because(match labels[DATABASE_LABEL].is_string() {
                true => "it is an SQLite catalog, which is not supported; convert it with `opm migrate`".into(),
                false => format!("it lacks the label {FOLDER_LABEL}; set spec.grpcPodConfig.extractContent.catalogDir"),
            })
        })
    }
}
