//! The hub's certificate authority.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rcgen::*;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use waveguide_api::protocol::{Issued, Refusal, RefusalReason};
use waveguide_api::{Time, digest};

pub struct Authority {
    /// In PEM.
    pub certificate: String,
    der: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    verifier: Arc<dyn ClientCertVerifier>,
    lifetime: i64,
}

/// What a certificate from this CA says.
#[derive(Clone, Debug)]
pub struct Bearer {
    pub name: String,
    /// The hash of its public key.
    pub key: String,
    pub expires: Time,
}

fn named(name: &str, purpose: Option<ExtendedKeyUsagePurpose>) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.use_authority_key_identifier_extension = purpose.is_some();
    params.extended_key_usages.extend(purpose);
    params
}

/// A new CA's certificate and key, in PEM. It does not expire, as that would strand every site at once.
pub fn new_authority() -> Result<String> {
    let (key, mut params) = (KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?, named("Waveguide CA", None));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params.self_signed(&key)?.pem() + &key.serialize_pem())
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// A signing request whose signature holds, and the hash of its key.
pub fn read_request(pem: &str) -> Result<(PublicKey, String), Refusal> {
    let request = CertificateSigningRequestParams::from_pem(pem)
        .map_err(|error| RefusalReason::BadRequest.because(format!("cannot read the signing request: {error}")))?;
    let hash = digest(request.public_key.der_bytes());
    Ok((request.public_key, hash))
}

impl Authority {
    pub fn new(pem: &str, lifetime: Duration) -> Result<Self> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes())?;
        let key = KeyPair::try_from(&PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?;
        let mut roots = RootCertStore::empty();
        roots.add(der.clone())?;
        const END: &str = "-----END CERTIFICATE-----";
        let certificate = pem.split("-----BEGIN CERTIFICATE-----").nth(1).and_then(|rest| rest.split(END).next());
        Ok(Self {
            certificate: format!("-----BEGIN CERTIFICATE-----{}{END}\n", certificate.unwrap_or_default()),
            issuer: Issuer::from_ca_cert_der(&der, key)?,
            verifier: WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?,
            der,
            lifetime: lifetime.as_secs() as i64,
        })
    }

    pub fn fingerprint(&self) -> String {
        digest(&self.der)
    }

    /// TLS for these URLs, with a key that is never stored. The chain includes the CA, for tokens to recognise.
    pub fn server_config<'a>(&self, urls: impl Iterator<Item = &'a String>) -> Result<Arc<ServerConfig>> {
        let hosts =
            urls.filter_map(|url| Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned()));
        let hosts =
            std::collections::BTreeSet::from_iter(hosts.chain(["localhost", "127.0.0.1", "::1"].map(String::from)));
        let (key, mut params) = (
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
            named("Waveguide hub", Some(ExtendedKeyUsagePurpose::ServerAuth)),
        );
        params.subject_alt_names = CertificateParams::new(Vec::from_iter(hosts))?.subject_alt_names;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into(), self.der.clone()];
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(ProofOfKey(self.verifier.clone())))
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Arc::new(config))
    }

    pub fn issue(&self, name: &str, key: &PublicKey, now: Time) -> Result<Issued> {
        let mut params = named(name, Some(ExtendedKeyUsagePurpose::ClientAuth));
        params.not_before = time::OffsetDateTime::from_unix_timestamp(now.0)?;
        params.not_after = time::OffsetDateTime::from_unix_timestamp(now.plus(self.lifetime).0)?;
        let certificate = params.signed_by(key, &self.issuer)?.pem();
        Ok(Issued {
            name: name.into(),
            certificate,
            ca: self.certificate.clone(),
            renew_at: now.plus(self.lifetime * 2 / 3),
        })
    }

    /// Checks that this CA signed the certificate, expired or not.
    pub fn recognise(&self, certificate: Option<&CertificateDer>) -> Result<Bearer, Refusal> {
        let foreign = |what| RefusalReason::ForeignCertificate.because(format!("{what}; join this hub with a token"));
        let certificate = certificate.ok_or_else(|| foreign("an agent must present its certificate"))?;
        let read = || {
            let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
            let issued = Duration::from_secs(parsed.validity.not_before.timestamp().try_into().ok()?);
            self.verifier.verify_client_cert(certificate, &[], UnixTime::since_unix_epoch(issued)).ok()?;
            Some(Bearer {
                name: parsed.subject.iter_common_name().next()?.as_str().ok()?.into(),
                key: digest(&parsed.subject_pki.subject_public_key.data),
                expires: Time(parsed.validity.not_after.timestamp()),
            })
        };
        read().ok_or_else(|| foreign("the certificate was not issued by this hub"))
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
