//! The serving certificate of a Deployment that has webhooks or APIServices.

use base64::prelude::*;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};
use waveguide_api::Time;
use waveguide_policy::Resource;
use x509_parser::pem::parse_x509_pem;

const DAY: i64 = 24 * 3600;
const LIFETIME: i64 = 730 * DAY;
const END: &str = "-----END CERTIFICATE-----";

pub fn secrets() -> Resource {
    Resource::new("v1", "Secret", "secrets", true)
}

/// All in PEM.
#[derive(Clone)]
pub struct Serving {
    certificate: String,
    key: String,
    /// After a renewal it also holds the CA before, as pods serve the old certificate until they are replaced.
    pub authority: String,
    pub issued: Time,
    pub renew_at: Time,
}

fn hosts(service: &str, namespace: &str) -> [String; 3] {
    ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{service}.{namespace}{suffix}"))
}

impl Serving {
    /// `None` if the Secret has no certificate for that Service.
    pub fn read(secret: &Value, service: &str, namespace: &str) -> Option<Self> {
        let part = |key: &str| String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok();
        let (certificate, key, authority) = (part("tls.crt")?, part("tls.key")?, part("olmCAKey")?);
        let [(_, leaf), (_, root)] =
            [parse_x509_pem(certificate.as_bytes()).ok()?, parse_x509_pem(authority.as_bytes()).ok()?];
        let (leaf, root) = (leaf.parse_x509().ok()?, root.parse_x509().ok()?);
        let names = &leaf.subject_alternative_name().ok()??.value.general_names;
        let is_for = |name: &x509_parser::extensions::GeneralName| matches!(name, x509_parser::extensions::GeneralName::DNSName(host) if *host == hosts(service, namespace)[1]);
        let fits = KeyPair::from_pem(&key).ok()?.public_key_raw() == &*leaf.public_key().subject_public_key.data;
        (names.iter().any(is_for) && leaf.issuer() == root.subject() && fits).then_some(())?;
        let (issued, expires) =
            (leaf.validity().not_before.timestamp(), leaf.validity().not_after.min(root.validity().not_after));
        Some(Self { issued: Time(issued), renew_at: Time(expires.timestamp() - DAY), certificate, key, authority })
    }

    pub fn issue(service: &str, namespace: &str, old: Option<&Self>, now: Time) -> anyhow::Result<Self> {
        // The API server's clock may be behind the agent's.
        let (issued, expires) = (now.plus(-3600), now.plus(LIFETIME));
        let params = |name: String, hosts: Vec<String>| {
            let mut params = CertificateParams::new(hosts)?;
            params.distinguished_name.push(DnType::CommonName, name);
            params.not_before = time::OffsetDateTime::from_unix_timestamp(issued.0)?;
            params.not_after = time::OffsetDateTime::from_unix_timestamp(expires.0)?;
            anyhow::Ok((params, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))
        };
        let (mut root, root_key) = params(format!("olm-selfsigned-{:016x}", fastrand::u64(..)), Vec::new())?;
        (root.is_ca, root.key_usages) =
            (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
        let (mut leaf, key) = params(waveguide_api::clip(service, 64).into(), hosts(service, namespace).into())?;
        (leaf.use_authority_key_identifier_extension, leaf.extended_key_usages) =
            (true, vec![ExtendedKeyUsagePurpose::ServerAuth]);
        let before = old.and_then(|old| old.authority.split_once(END)).map(|(first, _)| format!("{first}{END}\n"));
        let authority = root.self_signed(&root_key)?.pem() + &before.unwrap_or_default();
        let certificate = leaf.signed_by(&key, &Issuer::new(root, root_key))?.pem();
        Ok(Self { certificate, key: key.serialize_pem(), authority, issued, renew_at: expires.plus(-DAY) })
    }

    pub fn bundle(&self) -> String {
        BASE64_STANDARD.encode(&self.authority)
    }

    /// The Secret's fields.
    pub fn secret(&self) -> Value {
        let [certificate, key] = [&self.certificate, &self.key].map(|pem| BASE64_STANDARD.encode(pem));
        json!({"type": "kubernetes.io/tls", "data": {"tls.crt": certificate, "tls.key": key, "olmCAKey": self.bundle()}})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_is_due_a_day_before_the_end_and_trusts_the_one_ca_before() {
        let now = Time(1_800_000_000);
        let first = Serving::issue("s", "n", None, now).unwrap();
        assert_eq!(Serving::read(&first.secret(), "s", "n").unwrap().renew_at, now.plus(729 * DAY));
        assert!(Serving::read(&first.secret(), "s", "other").is_none());
        let second = Serving::issue("s", "n", Some(&first), now).unwrap();
        let third = Serving::issue("s", "n", Serving::read(&second.secret(), "s", "n").as_ref(), now).unwrap();
        assert!(second.authority.ends_with(&first.authority) && !third.authority.contains(&first.authority));
        assert_eq!(third.authority.matches(END).count(), 2);
    }
}
