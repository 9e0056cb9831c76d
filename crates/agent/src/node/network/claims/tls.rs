//! TLS between two nodes. Each side takes any certificate that the fleet's CA has issued, whatever its dates: only the
//! hub can renew one, and customers must not depend on the hub.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, CommonState, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::state::{Folder, Identity, Kept};

/// Both ends, once the node has joined, with the time of the file that they were made from.
#[derive(Clone, Default)]
pub struct Credentials(Arc<Mutex<Option<(SystemTime, TlsAcceptor, TlsConnector)>>>);

impl Credentials {
    pub fn refresh(&self, state_dir: &Path) {
        let Ok(written) = std::fs::metadata(state_dir.join(Identity::FILE)).and_then(|it| it.modified()) else {
            return;
        };
        if self.0.lock().as_ref().is_none_or(|(known, ..)| *known != written)
            && let Ok((acceptor, connector)) = Folder::read(state_dir).and_then(|it| ends(&it))
        {
            *self.0.lock() = Some((written, acceptor, connector));
        }
    }

    pub fn acceptor(&self) -> Option<TlsAcceptor> {
        self.0.lock().as_ref().map(|(_, it, _)| it.clone())
    }

    pub fn connector(&self) -> Option<TlsConnector> {
        self.0.lock().as_ref().map(|(.., it)| it.clone())
    }
}

fn ends(identity: &Identity) -> Result<(TlsAcceptor, TlsConnector)> {
    let (provider, mut roots) = (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), RootCertStore::empty());
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(identity.ca.as_bytes()).flatten());
    let fellow = Arc::new(Fellow(WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?));
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
    let mut server = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(fellow.clone())
        .with_single_cert(chain.clone(), key.clone_key())?;
    server.send_tls13_tickets = 0;
    let client = rustls::ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(fellow)
        .with_client_auth_cert(chain, key)?;
    Ok((Arc::new(server).into(), Arc::new(client).into()))
}

/// The name in the other side's certificate.
pub fn peer(connection: &CommonState) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(connection.peer_certificates()?.first()?).ok()?;
    Some(parsed.subject.iter_common_name().next()?.as_str().ok()?.into())
}

#[derive(Debug)]
struct Fellow(Arc<dyn ClientCertVerifier>);

/// Both of rustls's traits ask for these.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.0.verify_tls12_signature(message, leaf, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.0.verify_tls13_signature(message, leaf, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.supported_verify_schemes()
        }
    };
}

impl ClientCertVerifier for Fellow {
    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let issued = Duration::from_secs(parsed.validity.not_before.timestamp().max(0) as u64);
        self.0.verify_client_cert(leaf, &[], UnixTime::since_unix_epoch(issued))
    }

    check_signatures!();
}

/// A PoP has only an agent's certificate to serve with.
impl ServerCertVerifier for Fellow {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify_client_cert(leaf, &[], now).map(|_| ServerCertVerified::assertion())
    }

    check_signatures!();
}

#[tokio::test]
async fn only_the_fleets_own_certificates_pass_even_once_they_have_expired() {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
    let authority = || {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (own, other) = (authority(), authority());
    let node = |issuer: &CertifiedIssuer<KeyPair>| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        (params.not_before, params.not_after) = (date_time_ymd(2020, 1, 1), date_time_ymd(2020, 2, 1));
        params.distinguished_name.push(DnType::CommonName, "n");
        let certificate = params.signed_by(&key, issuer).unwrap().pem();
        ends(&Identity { ca: own.pem(), certificate, key: key.serialize_pem(), ..Identity::default() }).unwrap()
    };
    for (pop, teller, passes) in [(&own, &own, true), (&own, &other, false), (&other, &own, false)] {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (accepted, _) =
            tokio::join!(node(pop).0.accept(near), node(teller).1.connect("pop".try_into().unwrap(), far));
        assert_eq!(accepted.ok().and_then(|it| peer(it.get_ref().1)), passes.then(|| "n".into()));
    }
}
