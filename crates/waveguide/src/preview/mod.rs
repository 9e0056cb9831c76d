//! `diff -f`: the hub's objects as they are and as some files would leave them, and what that means for each cluster.

mod impact;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use waveguide_api::kinds::{KINDS, Kind};
use waveguide_api::resources::git::HELD_BY;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_client::view::newer;
use waveguide_client::{Hub, missing};
use waveguide_gitops::admit::{self, Item};
use waveguide_gitops::{site, sync};
use waveguide_hub::rest;
use waveguide_policy::place::Declared;

use self::impact::Impact;
use crate::cli::Diff;
use crate::files::{self, Findings};
use crate::output::{self, indented, some};

/// By kind's name and key.
type Objects = BTreeMap<(&'static str, Key), Value>;

/// One of the hub's own objects that the files create, change or remove.
struct Edit {
    verb: &'static str,
    kind: &'static str,
    key: Key,
}

/// Says whether nothing would change.
pub async fn run(hub: &Hub, flags: Diff) -> Result<bool> {
    let (sources, mut findings) = (files::objects(&flags.files, &flags.building)?, Findings::default());
    let source = followed(hub, &flags).await?;
    let skip_kinds = source.as_ref().map_or(&[][..], |source| &source.spec.skip_kinds);
    let terms = admit::Terms {
        namespace: "default",
        is_only_namespace: false,
        is_on_etcd: !hub.info.is_embedded(),
        skip_kinds,
    };
    let items = findings.admit(&sources, &terms).items;
    findings.conclude("a sync would apply nothing")?;
    // A credential that may not read the layers is warned of that below.
    let is_forbidden = |error: &anyhow::Error| error.downcast_ref().map(rest::code) == Some(403);
    crate::layers::vet(hub, &items, source.as_ref().map(Object::name), &mut findings)
        .await
        .or_else(|error| if is_forbidden(&error) { Ok(()) } else { Err(error) })?;
    findings.conclude("a sync would apply nothing")?;

    let mut warnings = Vec::new();
    let before = load(hub, &items, &mut warnings).await?;
    let (mut after, mut edits) = (before.clone(), Vec::new());
    lay_over(&mut after, &items, &mut edits);
    if let Some(source) = &source {
        prune(&mut after, &items, source, &mut edits, &mut warnings);
    }
    register(&mut after);
    let (before, after) = (declared(&before), declared(&after));
    if let Some(unknown) = flags
        .clusters
        .iter()
        .map(Key::global)
        .find(|key| !before.clusters.contains_key(key) && !after.clusters.contains_key(key))
    {
        return Err(missing(Kind::of::<ManagedCluster>(), &unknown));
    }
    let assignments = hub.all::<Assignment>().await?;
    let chosen = |id: &str| {
        assignments.iter().filter(|it| it.chosen_by.iter().any(|by| by == id)).map(|it| it.name().into()).collect()
    };
    let is_picked = |policy: &Key, cluster: &ManagedCluster| {
        (flags.clusters.is_empty() || flags.clusters.iter().any(|name| name == cluster.name()))
            && flags.selector.as_ref().is_none_or(|selector| selector.matches(cluster.label_map()))
            && (flags.policy.is_empty()
                || flags.policy.iter().any(|word| *word == policy.name || *word == policy.to_string()))
    };
    let is_edited = |namespace: &str| {
        edits.iter().any(|it| it.key.namespace == namespace && [ConfigMap::KIND, Secret::KIND].contains(&it.kind))
    };
    let impacts = impact::all(
        &before,
        &after,
        &impact::Scope { chosen: &chosen, is_picked: &is_picked, has_new_values: &is_edited, now: Time::now() },
    );
    warnings.extend(impacts.iter().filter_map(Impact::warning).collect::<BTreeSet<_>>());
    for edit in
        edits.iter().filter(|it| it.verb == "create" && [Rollout::KIND, ClusterGroupUpgrade::KIND].contains(&it.kind))
    {
        warnings
            .push(format!("the {} {} is new, and starts once it is applied unless it is paused", edit.kind, edit.key));
    }
    if edits.iter().any(|it| it.kind == NodeConfig::KIND) {
        warnings.push("NodeConfigs change; `waveguide config diff -f` shows which nodes that restarts".into());
    }
    print(&flags, source.as_ref(), &edits, &impacts, &warnings);
    Ok(edits.is_empty() && impacts.is_empty())
}

/// The source that the files are a work tree of: the one named, or else the only one with that path.
async fn followed(hub: &Hub, flags: &Diff) -> Result<Option<GitSource>> {
    if let Some(name) = &flags.source {
        return hub.need(&Key::global(name)).await.map(Some);
    }
    let [path] = &flags.files.paths[..] else { return Ok(None) };
    let Ok(path) = path.canonicalize() else { return Ok(None) };
    let Some(inner) =
        path.ancestors().find(|it| it.join(".git").exists()).and_then(|root| path.strip_prefix(root).ok())
    else {
        return Ok(None);
    };
    let is_same = |source: &&GitSource| Path::new(&source.spec.path).iter().filter(|part| *part != ".").eq(inner);
    let sources = newer::<GitSource>(hub).await?;
    let fitting = Vec::from_iter(sources.values().map(|it| &**it).filter(is_same));
    ensure!(
        fitting.len() < 2,
        "several GitSources have this path: {}; name one with --source",
        some(&Vec::from_iter(fitting.iter().map(|it| it.name())))
    );
    Ok(fitting.first().copied().cloned())
}

/// All that a sync can write. ConfigMaps and Secrets are read only where policies or the files are.
async fn load(hub: &Hub, items: &[Item<'_>], warnings: &mut Vec<String>) -> Result<Objects> {
    let (mut objects, is_value) = (Objects::new(), |kind: &Kind| kind.is::<ConfigMap>() || kind.is::<Secret>());
    let mut list = async |kind: &'static Kind, path: String, objects: &mut Objects| {
        match rest::list::<Value>(&hub.client, &path).await {
            Err(error) if rest::code(&error) == 403 => {
                let warning =
                    format!("this credential may not read {}, so what depends on them is left out", kind.plural);
                warnings.extend((!warnings.contains(&warning)).then_some(warning));
            }
            listed => {
                for mut object in rest::unless(404, listed)?.into_iter().flat_map(|list| list.items) {
                    (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.kind.into());
                    let [namespace, name] =
                        ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
                    objects.insert((kind.kind, Key::new(namespace, name)), object);
                }
            }
        }
        anyhow::Ok(())
    };
    for kind in KINDS.iter().filter(|kind| sync::is_synced(kind) && !is_value(kind)) {
        list(kind, kind.path("", ""), &mut objects).await?;
    }
    let of_policies = objects.keys().filter(|(kind, _)| *kind == Policy::KIND).map(|(_, key)| key);
    let of_files = items.iter().filter(|item| item.kind.is::<Policy>() || is_value(item.kind)).map(|item| &item.key);
    let homes = BTreeSet::from_iter(of_policies.chain(of_files).map(|key| key.namespace.clone()));
    for kind in KINDS.iter().filter(|kind| is_value(kind)) {
        let mut paths = Vec::from_iter(homes.iter().map(|home| kind.path(home, "")));
        let sources = objects.keys().filter(|(kind, _)| *kind == GitSource::KIND);
        paths.extend(sources.map(|(_, source)| format!("{}?labelSelector={HELD_BY}{source}", kind.path("", ""))));
        for path in paths {
            list(kind, path, &mut objects).await?;
        }
    }
    Ok(objects)
}

fn lay_over(objects: &mut Objects, items: &[Item], edits: &mut Vec<Edit>) {
    for Item { kind, key, checked, .. } in items {
        let (wanted, place) = (sync::stored_form(kind, checked.clone()), (kind.kind, key.clone()));
        let (verb, object) = match objects.get(&place) {
            None => ("create", wanted),
            Some(live) => ("update", sync::patched(live, &sync::patch(kind, &wanted, live))),
        };
        if objects.insert(place, object.clone()).is_none_or(|old| old != object) {
            edits.push(Edit { verb, kind: kind.kind, key: key.clone() });
        }
    }
}

fn prune(objects: &mut Objects, items: &[Item], source: &GitSource, edits: &mut Vec<Edit>, warnings: &mut Vec<String>) {
    let (label, staying) =
        (format!("{HELD_BY}{}", source.name()), BTreeSet::from_iter(items.iter().map(|it| (it.kind.kind, &it.key))));
    let (syncer, earlier) =
        (sync::Syncer { name: source.name(), commit: "", is_other: &|name| name != source.name() }, edits.len());
    let sites =
        BTreeSet::from_iter(objects.values().filter_map(|it| it["spec"]["clusterName"].as_str().map(String::from)));
    objects.retain(|(kind, key), live| {
        let is_kept = staying.contains(&(kind, key))
            || syncer.keeps(live)
            || *kind == ManagedCluster::KIND && sites.contains(&key.name);
        let goes = live["metadata"]["labels"].get(&label).is_some() && !is_kept;
        edits.extend(goes.then(|| Edit { verb: "remove", kind, key: key.clone() }));
        !goes
    });
    if sync::needs_approval(
        &source.spec,
        edits[earlier..].iter().map(|it| it.kind),
        items.iter().map(|it| it.kind.kind),
    ) {
        warnings.push(format!("removing {} objects will wait for approval", edits.len() - earlier));
    }
}

/// Does what the hub does for ClusterInstances.
fn register(objects: &mut Objects) {
    let sites = objects.iter().filter(|((kind, _), _)| *kind == ClusterInstance::KIND);
    let sites =
        Vec::from_iter(sites.filter_map(|(_, site)| serde_json::from_value::<ClusterInstance>(site.clone()).ok()));
    let named = BTreeSet::from_iter(sites.iter().map(|site| &site.spec.cluster_name));
    objects.retain(|(kind, key), it| {
        *kind != ManagedCluster::KIND
            || named.contains(&key.name)
            || !site::is_only_registered(&it["metadata"]["annotations"])
    });
    for site in &sites {
        let place = (ManagedCluster::KIND, Key::global(&site.spec.cluster_name));
        let live = objects.get(&place).cloned();
        if let Some(change) =
            site::registration(site, live.clone().and_then(|it| serde_json::from_value(it).ok()).as_ref())
        {
            objects.insert(place, sync::patched(&live.unwrap_or_default(), &change));
        }
    }
}

fn declared(objects: &Objects) -> Declared {
    let mut declared = Declared::default();
    objects.iter().for_each(|((kind, key), object)| declared.put(kind, key, object));
    declared
}

fn print(flags: &Diff, source: Option<&GitSource>, edits: &[Edit], impacts: &[Impact], warnings: &[String]) {
    let mut clusters = BTreeMap::<&String, Vec<Value>>::new();
    for impact in impacts {
        let entry = json!({"policy": impact.policy, "change": impact.change, "enforce": impact.enforce});
        impact.clusters.iter().for_each(|cluster| clusters.entry(cluster).or_default().push(entry.clone()));
    }
    if flags.output.is_json() {
        let objects =
            Value::from_iter(edits.iter().map(
                |it| json!({"change": it.verb, "kind": it.kind, "namespace": it.key.namespace, "name": it.key.name}),
            ));
        let clusters =
            Value::from_iter(clusters.iter().map(|(name, policies)| json!({"name": name, "policies": policies})));
        return output::json(
            &json!({"source": source.map(Object::name), "objects": objects, "clusters": clusters, "changes": impacts, "warnings": warnings}),
        );
    }
    match source {
        Some(source) => say!("Compared with the hub, as the GitSource {}.", source.name()),
        None => say!("Compared with the hub. Removed objects show only for a GitSource's folder, or with --source."),
    }
    edits.iter().for_each(|edit| say!("  {} {} {}", edit.verb, edit.kind, edit.key));
    for impact in impacts {
        let count =
            if impact.clusters.len() == 1 { "1 cluster".into() } else { format!("{} clusters", impact.clusters.len()) };
        say!("\n{} is {} on {count}: {}", impact.policy, impact.change, some(&impact.clusters));
        impact.errors.iter().for_each(|error| indented(&format!("template error: {error}"), 2));
        indented(&impact.diff, 2);
    }
    say!("\nClusters whose policies would change: {}.", clusters.len());
    warnings.iter().for_each(|warning| say!("warning: {warning}"));
}
