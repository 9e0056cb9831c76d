//! The hub's certificate authority. During a rotation it has two CAs.

mod tls;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rcgen::*;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use waveguide_api::protocol::{Issued, Refusal, RefusalReason};
use waveguide_api::{Time, digest};

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub struct Authority {
    /// The oldest first. There is at least one.
    cas: Vec<Ca>,
    /// Of all of them, in PEM.
    pub certificate: String,
    lifetime: i64,
}

struct Ca {
    /// In PEM.
    certificate: String,
    der: CertificateDer<'static>,
    fingerprint: String,
    issuer: Issuer<'static, KeyPair>,
    verifier: Arc<dyn ClientCertVerifier>,
}

/// Whom a certificate names. It says enough for a restored hub to take back an agent that it has never heard of.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub name: String,
    pub is_node: bool,
    pub joined: Time,
}

/// What a certificate from this hub says.
#[derive(Clone, Debug)]
pub struct Bearer {
    pub subject: Subject,
    /// The hash of its public key.
    pub key: String,
    pub issued: Time,
    pub expires: Time,
    /// Its CA's [`short`] fingerprint.
    pub ca: String,
    /// Whether a CA has been added or retired since it was issued.
    pub is_outdated: bool,
}

pub fn short(fingerprint: &str) -> &str {
    waveguide_api::clip(fingerprint, 12)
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
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    // Some clients try only one CA of a name.
    let mut params = named(&format!("Waveguide CA {}", short(&digest(key.der_bytes()))), None);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params.self_signed(&key)?.pem() + &key.serialize_pem())
}

/// Each certificate with what follows it, which is its key.
pub fn split(pem: &str) -> Vec<String> {
    pem.split(BEGIN).skip(1).map(|rest| format!("{BEGIN}{rest}")).collect()
}

/// Of each certificate.
pub fn fingerprints(pem: &str) -> Vec<String> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().map(digest).collect()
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

impl Ca {
    fn new(pem: &str) -> Result<Self> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes())?;
        let key = KeyPair::try_from(&PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?;
        let mut roots = RootCertStore::empty();
        roots.add(der.clone())?;
        Ok(Self {
            certificate: format!("{}{END}\n", pem.split(END).next().context("it has no certificate")?),
            fingerprint: digest(&der),
            issuer: Issuer::from_ca_cert_der(&der, key)?,
            verifier: WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?,
            der,
        })
    }
}

impl Authority {
    pub fn new(pem: &str, lifetime: Duration) -> Result<Self> {
        let cas = split(pem).iter().map(|pem| Ca::new(pem)).collect::<Result<Vec<_>>>()?;
        ensure!(!cas.is_empty(), "it has no certificate");
        Ok(Self {
            certificate: cas.iter().map(|ca| ca.certificate.as_str()).collect(),
            cas,
            lifetime: lifetime.as_secs() as i64,
        })
    }

    fn newest(&self) -> &Ca {
        &self.cas[self.cas.len() - 1]
    }

    pub fn fingerprint(&self) -> String {
        self.newest().fingerprint.clone()
    }

    /// Names the rotation that is under way, or is `-`.
    fn rotation(&self) -> &str {
        if self.cas.len() > 1 { short(&self.newest().fingerprint) } else { "-" }
    }

    /// An agent that cannot change its CA stays with the oldest.
    pub fn issue(&self, subject: &Subject, key: &PublicKey, can_rotate: bool, now: Time) -> Result<Issued> {
        let ca = if can_rotate { self.newest() } else { &self.cas[0] };
        let rotation = if can_rotate { self.rotation() } else { "-" };
        let mut params = named(&subject.name, Some(ExtendedKeyUsagePurpose::ClientAuth));
        let kind = if subject.is_node { "node" } else { "cluster" };
        params
            .distinguished_name
            .push(DnType::OrganizationalUnitName, format!("{kind} {} {rotation}", subject.joined.0));
        params.not_before = time::OffsetDateTime::from_unix_timestamp(now.0)?;
        params.not_after = time::OffsetDateTime::from_unix_timestamp(now.plus(self.lifetime).0)?;
        Ok(Issued {
            name: subject.name.clone(),
            certificate: params.signed_by(key, &ca.issuer)?.pem(),
            ca: ca.certificate.clone(),
            trusted: if self.cas.len() > 1 { self.certificate.clone() } else { String::new() },
            renew_at: now.plus(self.lifetime * 2 / 3),
        })
    }

    /// Checks that one of the CAs signed the certificate, expired or not.
    pub fn recognise(&self, certificate: Option<&CertificateDer>) -> Result<Bearer, Refusal> {
        let foreign = |what| RefusalReason::ForeignCertificate.because(format!("{what}; join this hub with a token"));
        let certificate = certificate.ok_or_else(|| foreign("an agent must present its certificate"))?;
        let read = || {
            let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
            let issued = Time(parsed.validity.not_before.timestamp());
            let then = UnixTime::since_unix_epoch(Duration::from_secs(issued.0.try_into().ok()?));
            let ca = self.cas.iter().find(|ca| ca.verifier.verify_client_cert(certificate, &[], then).is_ok())?;
            // Version 0.1 wrote no unit.
            let unit = parsed.subject.iter_organizational_unit().next().and_then(|it| it.as_str().ok());
            let word = |index| unit?.split(' ').nth(index);
            let subject = Subject {
                name: parsed.subject.iter_common_name().next()?.as_str().ok()?.into(),
                is_node: word(0) == Some("node"),
                joined: Time(word(1).and_then(|it| it.parse().ok()).unwrap_or(0)),
            };
            Some(Bearer {
                subject,
                key: digest(&parsed.subject_pki.subject_public_key.data),
                issued,
                expires: Time(parsed.validity.not_after.timestamp()),
                ca: short(&ca.fingerprint).into(),
                is_outdated: word(2).unwrap_or("-") != self.rotation(),
            })
        };
        read().ok_or_else(|| foreign("the certificate was not issued by this hub"))
    }
}
