//! What is pre-cached, from a rollout's policies and its settings.

use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object};
use waveguide_policy::operators::text;

use crate::Estate;
use crate::contents::{catalogs, is_templated, subscribed};
use crate::sources::{Content, Source};

/// TALM's deprecated ConfigMap, in a rollout's namespace.
pub fn overrides(namespace: &str) -> Source {
    Source::Settings(Key::new(namespace, "cluster-group-upgrade-overrides"))
}

/// `None` until it has been fetched.
pub fn settings<'a>(estate: &'a Estate, namespace: &str) -> Option<Result<&'a Labels, String>> {
    let source = overrides(namespace);
    Some(match &estate.sources.get(&source)?.result {
        Ok(Content::Settings(data)) => Ok(data),
        Ok(Content::Graph(_)) => return None,
        Err(miss) => Err(format!("cannot read {source}: {miss}")),
    })
}

/// All but the release. `config` wins over `settings`, which win over the policies.
pub fn spec(
    policies: &[&Policy],
    config: Option<&PreCachingConfig>,
    settings: &Labels,
) -> Result<PrecacheSpec, String> {
    let config = config.map(|it| it.spec.clone()).unwrap_or_default();
    let lines = |key: &str| settings.get(key).into_iter().flat_map(|text| text.lines()).map(String::from).collect();
    let first = |lists: &[Vec<String>]| {
        let (mut list, mut seen) = (Vec::new(), std::collections::BTreeSet::new());
        for items in lists {
            let items = items.iter().map(|it| it.trim()).filter(|it| !it.is_empty() && seen.insert(*it));
            list = if list.is_empty() { items.map(String::from).collect() } else { list };
        }
        list
    };
    let packages = policies.iter().flat_map(|it| subscribed(it)).filter(|spec| !text(spec, "/name").is_empty());
    let packages = packages.map(|spec| format!("{}:{}", text(&spec, "/name"), text(&spec, "/channel"))).collect();
    let space = first(&[vec![config.space_required], lines("precache.spaceRequired"), vec!["35 GiB".into()]]);
    let space = PrecacheSpec::gibibytes(&space[0]).map_err(|why| format!("spaceRequired: {why}"))?;
    Ok(PrecacheSpec {
        platform_image: String::new(),
        operators_indexes: first(&[policies.iter().flat_map(|it| catalogs(it)).collect()]),
        operators_packages_and_channels: first(&[
            config.overrides.operators_packages_and_channels,
            lines("operators.packagesAndChannels"),
            packages,
        ]),
        exclude_precache_patterns: first(&[config.exclude_precache_patterns, lines("excludePrecachePatterns")]),
        space_required: space.to_string(),
        additional_images: first(&[config.additional_images]),
    })
}

/// Why no cluster could pull that.
pub fn fault(spec: &PrecacheSpec) -> Option<String> {
    let mut named = spec.operators_indexes.iter().chain(&spec.operators_packages_and_channels);
    let templated = named.find(|it| is_templated(it)).filter(|_| !spec.operators_indexes.is_empty());
    templated.map(|it| format!("{it} is a template, whose value is not known before a cluster renders it"))
}

/// For a Rollout whose steps are pinned. The error is a reason and a message.
pub fn of_rollout(
    rollout: &Rollout,
    policies: &[&Policy],
    estate: &Estate,
) -> Result<Option<PrecacheSpec>, (&'static str, String)> {
    let Some(PreCaching { config: name, .. }) = &rollout.spec.pre_caching else { return Ok(None) };
    let config = estate.precache_configs.get(&Key::new(rollout.ns(), name)).map(|it| &**it);
    if config.is_none() && !name.is_empty() {
        return Err(("ConfigNotFound", format!("spec.preCaching.config: there is no PreCachingConfig {name}")));
    }
    let invalid = |why: String| ("InvalidPreCaching", format!("spec.preCaching: {why}"));
    let mut spec = spec(policies, config, &Labels::new()).map_err(invalid)?;
    // A policy that names no image leaves the release to the cluster's own update service.
    let objects =
        policies.iter().flat_map(|it| crate::contents::wanted(it)).filter(|it| it["kind"] == "ClusterVersion");
    for object in objects.filter(|it| it["spec"]["desiredUpdate"].is_object()) {
        let image = Some(text(&object, "/spec/desiredUpdate/image")).filter(|it| !it.is_empty() && !is_templated(it));
        let image = image.filter(|it| ["", it].contains(&spec.platform_image.as_str()));
        let why = "the policies' ClusterVersions must name one release by its image; or use a clusterVersion step";
        spec.platform_image = image.ok_or_else(|| invalid(why.into()))?.into();
    }
    let is_empty =
        spec.operators_indexes.is_empty() && spec.additional_images.is_empty() && spec.platform_image.is_empty();
    match fault(&spec) {
        Some(why) => Err(invalid(why)),
        None if is_empty && rollout.update().is_none() => {
            Err(invalid("no step has a release or a CatalogSource, and no config has additionalImages".into()))
        }
        None => Ok(Some(spec)),
    }
}
