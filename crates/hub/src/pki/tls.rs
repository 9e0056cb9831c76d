//! The hub's side of the handshake.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, ServerConfig, SignatureScheme};
use waveguide_api::protocol::ca_hint;

use super::{Authority, named, provider};

impl Authority {
    /// TLS for these URLs, with keys that are never stored. A chain includes its CA, for tokens to recognise.
    pub fn server_config<'a>(&self, urls: impl Iterator<Item = &'a String>) -> Result<Arc<ServerConfig>> {
        let hosts =
            urls.filter_map(|url| Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned()));
        let hosts = BTreeSet::from_iter(hosts.chain(["localhost", "127.0.0.1", "::1"].map(String::from)));
        let mut params = named("Waveguide hub", Some(ExtendedKeyUsagePurpose::ServerAuth));
        params.subject_alt_names = CertificateParams::new(Vec::from_iter(hosts))?.subject_alt_names;
        let mut chains = Vec::new();
        for ca in &self.cas {
            let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
            let chain = vec![params.signed_by(&key, &ca.issuer)?.into(), ca.der.clone()];
            let certified =
                CertifiedKey::from_der(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into(), &provider())?;
            chains.push((ca_hint(&ca.fingerprint), Arc::new(certified)));
        }
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(ProofOfKey(self.cas[0].verifier.clone())))
            .with_cert_resolver(Arc::new(Chains(chains)));
        Ok(Arc::new(config))
    }
}

/// By their hints. A client that gives none, such as `kubectl` or an older agent, knows only the oldest CA.
#[derive(Debug)]
struct Chains(Vec<(Vec<u8>, Arc<CertifiedKey>)>);

impl ResolvesServerCert for Chains {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let asked = self.0.iter().find(|(hint, _)| hello.alpn().into_iter().flatten().any(|offer| offer == hint));
        asked.or(self.0.first()).map(|(_, chain)| chain.clone())
    }
}

/// Lets the handshake prove only that the client holds its certificate's key. [`Authority::recognise`] checks the
/// issuer, so that a refusal can be a sentence and not a TLS alert.
#[derive(Debug)]
struct ProofOfKey(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
