//! The images that an order stands for: those of its releases, of its operators, and the additional ones.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use waveguide_api::resources::PrecacheOrder;
use waveguide_api::{pattern, yaml};
use waveguide_olm::catalog;
use waveguide_olm::registry::{Access, IMAGE_REFERENCES, Known, Login, Part, Reader, Registries, Wanted};
use waveguide_policy::operators::{items, text};

const MAX_IMAGES: usize = 4000;

/// With a remark on the packages that no catalog has.
pub async fn list(
    order: &PrecacheOrder,
    access: &Access,
    logins: &[Login],
    scratch: &Path,
) -> Result<(Vec<String>, String)> {
    let folder = std::fs::create_dir_all(scratch).and_then(|()| tempfile::tempdir_in(scratch));
    let folder = folder.with_context(|| format!("cannot write in {}", scratch.display()))?;
    let (registries, spec) = (Registries { access: access.clone(), cache: folder.path().into() }, &order.spec);
    let patterns = spec.exclude_precache_patterns.iter().map(|text| pattern::basic(text).map_err(anyhow::Error::msg));
    let (patterns, mut images) = (patterns.collect::<Result<Vec<_>>>()?, BTreeSet::new());

    for release in order.releases.iter().chain([&spec.platform_image]).filter(|it| !it.is_empty()) {
        let listed =
            load(&registries, release, Part::Release, logins, references).await.context("cannot read the release")?;
        let is_wanted =
            |(tag, image): &(String, String)| !patterns.iter().any(|it| it.is_match(tag) || it.is_match(image));
        images.extend(listed.into_iter().filter(is_wanted).map(|(_, image)| image).chain([release.clone()]));
    }
    let mut unmet =
        BTreeSet::from_iter(spec.operators_packages_and_channels.iter().filter(|_| !spec.operators_indexes.is_empty()));
    for index in &spec.operators_indexes {
        let catalog = load(&registries, index, Part::Catalog(String::new()), logins, catalog::read).await;
        let catalog = catalog.context("cannot read the catalog")?;
        images.insert(index.clone());
        for entry in &spec.operators_packages_and_channels {
            let (name, channel) = entry.split_once(':').unwrap_or((entry, ""));
            let Some(package) = catalog.packages.get(name.trim()) else { continue };
            let Some(channel) = package.channels(channel.trim()).next() else { continue };
            let head = &package.bundles[channel.head()];
            images.extend(head.related_images.iter().chain([&head.image]).filter(|it| !it.is_empty()).cloned());
            unmet.remove(entry);
        }
    }
    images.extend(spec.additional_images.iter().cloned());
    ensure!(images.len() <= MAX_IMAGES, "it comes to {} images, and the limit is {MAX_IMAGES}", images.len());
    let unmet = Vec::from_iter(unmet.into_iter().map(String::as_str)).join(", ");
    Ok((
        images.into_iter().collect(),
        if unmet.is_empty() { unmet } else { format!("; {} {unmet}", waveguide_api::resources::ErrandReport::UNMET) },
    ))
}

async fn load<T: Send + 'static>(
    registries: &Registries,
    image: &str,
    part: Part,
    logins: &[Login],
    read: Reader<T>,
) -> Result<T> {
    let wanted = Wanted { image: image.into(), part, namespace: String::new() };
    let mut pauses = [2, 10, 30].into_iter();
    loop {
        let loaded = registries.load(&wanted, logins, Known::default(), read).await;
        let is_passing =
            loaded.fault.as_ref().is_some_and(|it| it.reason == waveguide_olm::registry::Reason::RegistryUnreachable);
        match (loaded.content, pauses.next().filter(|_| is_passing)) {
            (Some((_, content)), _) => return Ok(content),
            (None, Some(seconds)) => tokio::time::sleep(std::time::Duration::from_secs(seconds)).await,
            (None, None) => return Err(anyhow!(loaded.fault.map(|fault| fault.message).unwrap_or_default())),
        }
    }
}

/// Each image of a release, after the name of its tag.
fn references(folder: &Path, shown: &Path) -> Result<Vec<(String, String)>, String> {
    let fault = |why: String| format!("{}: {why}", shown.join(IMAGE_REFERENCES).display());
    let bytes = std::fs::read(folder.join(IMAGE_REFERENCES)).map_err(|error| fault(error.to_string()))?;
    let stream =
        yaml::decode(&bytes).and_then(|text| yaml::parse_value(&text)).map_err(|error| fault(error.to_string()))?;
    let tags = Vec::from_iter(
        items(&stream, "/spec/tags").iter().map(|tag| (text(tag, "/name").into(), text(tag, "/from/name").into())),
    );
    match tags.is_empty() || tags.iter().any(|(_, image): &(String, String)| image.is_empty()) {
        true => Err(fault("spec.tags must each name an image".into())),
        false => Ok(tags),
    }
}
