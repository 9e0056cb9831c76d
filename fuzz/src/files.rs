//! Parsers that read from the disk. A form feed divides the input among several files.

use tempfile::TempDir;
use waveguide_api::resources::ImageFile;
use waveguide_image::{format, signature};

fn folder(names: &[&str], bytes: &[u8]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in names.iter().zip(bytes.splitn(names.len(), |byte| *byte == 0x0c)) {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

/// Kustomizations, both generators, SiteConfigs and patches.
pub fn kustomization(bytes: &[u8]) {
    let folder = folder(&["kustomization.yaml", "a.yaml", "b.yaml", "c.yaml"], bytes);
    let options =
        waveguide_gitops::Options { root: Some(folder.path().into()), source_crs: Some(folder.path().into()) };
    _ = waveguide_gitops::build(folder.path(), &options);
}

pub fn catalog(bytes: &[u8]) {
    let folder = folder(&["a.yaml", "b.json"], bytes);
    _ = waveguide_olm::catalog::read(folder.path(), folder.path());
    waveguide_olm::fuzz::manifests(folder.path());
}

/// Images' headers, keys and signatures.
pub fn image(bytes: &[u8]) {
    let (folder, text) = (folder(&["image"], bytes), String::from_utf8_lossy(bytes));
    _ = (format::header(&folder.path().join("image")), signature::public_key(&text));
    let mut file = ImageFile::default();
    _ = signature::attach(&mut file, &text).map(|()| (signature::signer(&file), signature::verify(&file, &[])));
}

/// A hub's backup, and the layers of a container image.
pub fn archive(bytes: &[u8]) {
    waveguide_hub::fuzz::backup(bytes, folder(&[], b"").path());
    waveguide_olm::fuzz::layer(bytes, folder(&[], b"").path());
}

/// A node's settings, and what BIRD and RAUC print.
pub fn node(bytes: &[u8]) {
    let folder = folder(&["node.yaml"], bytes);
    waveguide_agent::node::fuzz::texts(&folder.path().join("node.yaml"), &String::from_utf8_lossy(bytes));
}
