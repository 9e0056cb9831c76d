//! A snapshot of etcd, the same file that `etcdctl snapshot save` writes.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use crate::grpc::{Address, Client};

/// What must stay free beside a snapshot, as the disk may be etcd's own.
const RESERVE: u64 = 256 << 20;

/// The files are read at each snapshot, so that they can be rotated.
#[derive(Clone)]
pub struct Etcd {
    /// The first that gives a snapshot is used.
    pub endpoints: Vec<http::Uri>,
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct SnapshotResponse {
    #[prost(uint64, tag = "2")]
    remaining_bytes: u64,
    #[prost(bytes = "vec", tag = "3")]
    blob: Vec<u8>,
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let all = CertificateDer::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty()).with_context(|| format!("{} holds no certificate in PEM", path.display()))
}

impl Etcd {
    fn address(&self, endpoint: &http::Uri) -> Result<Address> {
        let host = endpoint.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let tls = (endpoint.scheme_str() == Some("https")).then(|| self.tls()).transpose()?;
        Ok(Address::Host(host, endpoint.port_u16().unwrap_or(2379), tls.map(Arc::new)))
    }

    fn tls(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(self.ca.as_ref().context("an https endpoint needs --etcd-ca")?)?);
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let mut config = match &self.identity {
            Some((certificate, key)) => {
                let secret = PrivateKeyDer::from_pem_file(key)
                    .ok()
                    .with_context(|| format!("{} holds no key in PEM", key.display()))?;
                builder.with_client_auth_cert(certificates(certificate)?, secret)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".into()];
        Ok(config)
    }

    /// Whether its files can be used.
    pub fn vet(&self) -> Result<()> {
        self.endpoints.iter().try_for_each(|endpoint| self.address(endpoint).map(drop))
    }

    pub(super) async fn snapshot(&self, path: &Path) -> Result<()> {
        let mut faults = Vec::new();
        for endpoint in &self.endpoints {
            match self.save(endpoint, path).await {
                Ok(()) => return Ok(()),
                Err(error) => faults.push(format!("{endpoint}: {error:#}")),
            }
        }
        faults.extend((self.ca.is_some() && self.identity.is_none()).then(|| "it may need --etcd-cert".into()));
        Err(anyhow!(faults.join("; ")))
    }

    async fn save(&self, endpoint: &http::Uri, path: &Path) -> Result<()> {
        let plain = |status: tonic::Status| {
            anyhow!(std::error::Error::source(&status).map_or(status.message().into(), waveguide_api::root_cause))
        };
        let client = Client::connect(self.address(endpoint)?).await?;
        let mut stream =
            client.stream::<SnapshotResponse>("/etcdserverpb.Maintenance/Snapshot").await.map_err(plain)?;
        let (mut file, mut is_first) = (tokio::fs::File::create(path).await?, true);
        while let Some(SnapshotResponse { remaining_bytes, blob }) = stream.message().await.map_err(plain)? {
            if std::mem::take(&mut is_first) {
                super::files::check_room(path, remaining_bytes + RESERVE)?;
            }
            file.write_all(&blob).await?;
        }
        file.flush().await?;
        Ok(file.sync_all().await?)
    }
}

/// etcd ends a snapshot with the SHA-256 of the rest.
pub(super) fn check(path: &Path) -> Result<()> {
    let (mut file, mut hasher, mut stated) = (std::fs::File::open(path)?, Sha256::new(), Vec::new());
    let length = file.metadata()?.len().saturating_sub(32);
    std::io::copy(&mut file.by_ref().take(length), &mut hasher)?;
    file.read_to_end(&mut stated)?;
    ensure!(length > 0 && hasher.finalize()[..] == stated[..], "the snapshot does not have the hash that etcd gave it");
    Ok(())
}
