//! Recognises the hub by its CA's fingerprint.
//!
//! That CA signs no server but the hub, so host names and dates add nothing. Leaving them out lets a site reach the
//! hub through NAT, and with a clock that is wrong.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// An instant at which every certificate of a hub is valid.
const ANY_TIME: Duration = Duration::from_secs(1_800_000_000);

/// The server at this address is not the hub.
#[derive(Debug)]
pub struct Stranger(pub String);

impl std::fmt::Display for Stranger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the certificate of {} is not from the CA that the join token names; ", self.0)?;
        f.write_str("check that the token is this hub's, and that no proxy intercepts TLS")
    }
}

impl std::error::Error for Stranger {}

/// `identity` is a certificate and its key, in PEM.
pub fn config(fingerprint: &str, identity: Option<(&str, &str)>) -> anyhow::Result<Arc<ClientConfig>> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Pinned { fingerprint: fingerprint.into(), algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&rustls::version::TLS13])?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => builder.with_client_auth_cert(
            vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
            PrivateKeyDer::from_pem_slice(key.as_bytes())?,
        )?,
    };
    config.alpn_protocols = vec![b"http/1.1".into(), waveguide_api::protocol::ca_hint(fingerprint)];
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config))
}

#[derive(Debug)]
struct Pinned {
    fingerprint: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let ca = chain.iter().find(|certificate| waveguide_api::digest(certificate) == self.fingerprint);
        let mut roots = RootCertStore::empty();
        roots.add(ca.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let time = UnixTime::since_unix_epoch(ANY_TIME);
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &leaf.try_into()?,
            &roots,
            &[],
            time,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
