//! Signatures, in minisign's format.
//!
//! What is signed is a one-line statement of the digest, size, version and boards. A node can thus check it before it
//! downloads anything. The statement is the signature's trusted comment too, so that it travels with it.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub use minisign::PublicKey;
use minisign::{KeyPair, SecretKey, SecretKeyBox, SignatureBox};
use serde::{Deserialize, Serialize};
use waveguide_api::resources::ImageFile;

use crate::{Failure, Fault, format};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statement {
    waveguide_image: u32,
    sha256: String,
    size: u64,
    version: String,
    boards: Vec<String>,
}

/// With its line feed. Signatures in the field rest on these very bytes.
pub fn statement(file: &ImageFile) -> String {
    let (sha256, version, boards) = (file.digest.clone(), file.version.clone(), format::sorted(&file.boards));
    let statement = Statement { waveguide_image: 1, sha256, size: file.size, version, boards };
    serde_json::to_string(&statement).unwrap_or_default() + "\n"
}

/// The lines of a key or a signature, however it was saved.
fn tidy(text: &str) -> String {
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| format!("{line}\n")).collect()
}

fn parse(text: &str) -> Result<SignatureBox, Failure> {
    SignatureBox::from_string(&tidy(text))
        .map_err(|error| Fault::BadSignature.because(format!("the signature is no .minisig file: {error}")))
}

/// Gives the file a signature, and the version and boards in that. It checks no key: only a node holds those.
pub fn attach(file: &mut ImageFile, signature: &str) -> Result<(), Failure> {
    let comment = parse(signature)?.trusted_comment().unwrap_or_default();
    let Statement { version, boards, .. } = serde_json::from_str(&comment).map_err(|_| {
        Fault::BadSignature.because(
            "the signature states no version and boards, so no node would take it; use `waveguide image sign`, or \
             give minisign what `waveguide image statement` prints, both as -m and as -t",
        )
    })?;
    format::complete(file, &version, &boards, "the signature")?;
    if statement(file).trim_end() != comment {
        return Err(Fault::BadSignature.because("the signature is for another file, or other boards; sign it again"));
    }
    file.signature = tidy(signature);
    Ok(())
}

fn id_of(signature: &SignatureBox) -> String {
    signature.keynum().iter().rev().map(|byte| format!("{byte:02X}")).collect()
}

/// The id of the key that the file's signature names, as minisign prints it.
pub fn signer(file: &ImageFile) -> Option<String> {
    parse(&file.signature).ok().map(|signature| id_of(&signature))
}

pub fn verify(file: &ImageFile, keys: &[PublicKey]) -> Result<(), Failure> {
    let signature = parse(&file.signature)?;
    let key = keys.iter().find(|key| key.keynum() == signature.keynum()).ok_or_else(|| {
        let id = id_of(&signature);
        Fault::BadSignature.because(format!("it is signed by the key {id}, which is not among this node's keys"))
    })?;
    minisign::verify(key, &signature, Cursor::new(statement(file)), true, false, false).map_err(|_| {
        Fault::BadSignature
            .because("the signature does not cover this digest, version and boards; use `waveguide image sign`")
    })
}

/// From a `.pub` file's text, or its second line alone.
pub fn public_key(text: &str) -> Result<PublicKey> {
    let line = tidy(text).lines().last().unwrap_or_default().trim().to_owned();
    PublicKey::from_base64(&line).map_err(|_| anyhow!("this is no minisign public key"))
}

/// The texts of a secret key and its public key. Without a password the secret key is not encrypted.
pub fn generate(password: Option<String>) -> Result<(String, String)> {
    let pair = match password {
        Some(password) => KeyPair::generate_encrypted_keypair(Some(password))?,
        None => KeyPair::generate_unencrypted_keypair()?,
    };
    Ok((pair.sk.to_box(None)?.into_string(), pair.pk.to_box()?.into_string()))
}

/// Asks on the terminal if the key needs a password and none is given.
pub fn sign(file: &ImageFile, key: &Path, password: Option<String>) -> Result<String> {
    let text = std::fs::read_to_string(key).with_context(|| format!("cannot read {}", key.display()))?;
    let bytes = STANDARD.decode(tidy(&text).lines().last().unwrap_or_default()).unwrap_or_default();
    let secret = SecretKey::from_bytes(&bytes).map_err(|_| anyhow!("{} is no minisign secret key", key.display()))?;
    // minisign gives a key without a password no checksum, which the library would insist on.
    let secret = match bytes.get(2..4) {
        Some([0, 0]) => Ok(secret),
        _ => SecretKeyBox::from_string(&tidy(&text)).and_then(|boxed| SecretKey::from_box(boxed, password)),
    };
    let secret = secret.map_err(|error| anyhow!("cannot use {} as a minisign secret key: {error}", key.display()))?;
    let statement = statement(file);
    Ok(minisign::sign(None, &secret, statement.as_bytes(), Some(statement.trim_end()), None)?.into_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_covers_digest_size_version_and_boards() {
        let (key, (secret, public)) = (tempfile::NamedTempFile::new().unwrap(), generate(None).unwrap());
        std::fs::write(&key, secret).unwrap();
        let bare = ImageFile { digest: "d".into(), size: 3, ..ImageFile::default() };
        let full = ImageFile { version: "2".into(), boards: vec!["a".into()], ..bare.clone() };
        assert_eq!(
            statement(&full),
            "{\"waveguideImage\":1,\"sha256\":\"d\",\"size\":3,\"version\":\"2\",\"boards\":[\"a\"]}\n"
        );
        let saved = format!("\u{feff}{}\r\n", sign(&full, key.path(), None).unwrap().replace('\n', "\r\n"));
        let (mut file, keys) = (bare.clone(), [public_key(&public).unwrap()]);
        attach(&mut file, &saved).unwrap();
        assert_eq!(verify(&file, &keys), Ok(()));
        for other in [
            ImageFile { digest: "e".into(), ..file.clone() },
            ImageFile { size: 4, ..file.clone() },
            ImageFile { version: "3".into(), ..file.clone() },
            ImageFile { boards: Vec::new(), ..file.clone() },
        ] {
            assert!(verify(&other, &keys).unwrap_err().message.contains("does not cover"));
        }
        let stranger = [public_key(&generate(None).unwrap().1).unwrap()];
        assert!(verify(&file, &stranger).unwrap_err().message.contains("not among"));
        assert!(attach(&mut ImageFile { size: 4, ..bare }, &saved).unwrap_err().message.contains("another file"));
    }
}
