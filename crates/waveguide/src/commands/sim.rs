//! `sim`: simulated clusters and nodes against a hub.

use anyhow::{Result, anyhow, ensure};
use waveguide_api::kinds::Kind;
use waveguide_api::resources::{ClusterInstance, ManagedCluster, ManagedNode};
use waveguide_api::validate::admit;
use waveguide_api::{Object, names};
use waveguide_policy::MemoryCluster;
use waveguide_sim::{Model, Simulated};

use super::serve::{begin, token};
use crate::cli;
use crate::files::{self, Findings};

pub async fn run(flags: cli::Sim) -> Result<()> {
    let stop = begin(&flags.logging, "warn,waveguide::commands=info")?;
    let (mut fleet, nodes) = match (flags.clusters, flags.nodes) {
        (Some(count), _) => (
            numbered(&flags.prefix, count).map(|name| Simulated { name, ..Simulated::default() }).collect(),
            Vec::new(),
        ),
        (_, Some(count)) => (Vec::new(), numbered(&flags.prefix, count).collect()),
        _ => declared(&flags.files)?,
    };
    let (mut objects, mut findings) = (MemoryCluster::default(), Findings::default());
    for source in files::read(&cli::Files { paths: flags.objects, recursive: false })? {
        _ = objects.insert(source.value.clone()).map_err(|why| findings.error(&source, "", why));
    }
    findings.conclude("nothing was started")?;
    if let Some(folder) = &flags.record {
        std::fs::create_dir_all(folder)
            .map_err(|error| anyhow!("--record: cannot use {}: {error}", folder.display()))?;
    }
    for cluster in &mut fleet {
        cluster.record = flags.record.as_ref().map(|folder| folder.join(format!("{}.jsonl", cluster.name)));
        cluster.objects = objects.clone();
        names::dns_label(&cluster.name).map_err(|why| anyhow!("--prefix: {why}"))?;
        (cluster.delay, cluster.stuck) = (flags.delay, flags.stuck.contains(&cluster.name));
    }
    if let Some(stray) =
        flags.stuck.iter().find(|name| fleet.iter().all(|cluster| cluster.name != **name) && !nodes.contains(name))
    {
        anyhow::bail!("--stuck: {stray} is not one of the simulated targets");
    }
    nodes.iter().try_for_each(|name| names::dns_label(name)).map_err(|why| anyhow!("--prefix: {why}"))?;
    let model = Model {
        version: flags.node_version,
        firmware: flags.firmware,
        board: flags.board,
        delay: flags.delay,
        stuck: false,
    };
    let nodes = Vec::from_iter(
        nodes.into_iter().map(|name| (name.clone(), Model { stuck: flags.stuck.contains(&name), ..model.clone() })),
    );
    let options = waveguide_agent::Options {
        token: Some(token(&flags.join)?),
        state_dir: flags.state_dir,
        neighbours: flags.neighbours.command(),
        ..Default::default()
    };
    tracing::info!(clusters = fleet.len(), nodes = nodes.len(), "running simulated clusters and nodes");
    let both = async {
        tokio::try_join!(waveguide_sim::run(fleet, options.clone()), waveguide_sim::run_nodes(nodes, options)).map(drop)
    };
    stop.run_until_cancelled(both).await.unwrap_or(Ok(()))
}

fn numbered(prefix: &str, count: u32) -> impl Iterator<Item = String> {
    (1..=count).map(move |number| format!("{prefix}-{number}"))
}

/// The names and claims of the ManagedClusters in some files, and the names of their ManagedNodes.
fn declared(files: &cli::Files) -> Result<(Vec<Simulated>, Vec<String>)> {
    let mut nodes = std::collections::BTreeSet::new();
    let (mut findings, mut fleet) = (Findings::default(), std::collections::BTreeMap::new());
    for source in files::objects(files, &cli::Building::default())? {
        let mut object = source.value.clone();
        match source.text("/kind") {
            ManagedCluster::KIND => findings.add(&source, &admit(Kind::of::<ManagedCluster>(), &mut object)),
            ClusterInstance::KIND => {
                findings.add(&source, &admit(Kind::of::<ClusterInstance>(), &mut object));
                fleet.entry(source.text("/spec/clusterName").to_owned()).or_default();
                continue;
            }
            ManagedNode::KIND => {
                findings.add(&source, &admit(Kind::of::<ManagedNode>(), &mut object));
                nodes.insert(source.text("/metadata/name").to_owned());
                continue;
            }
            _ => continue,
        }
        let cluster: ManagedCluster = serde_json::from_value(object).unwrap_or_default();
        fleet.insert(cluster.name().to_owned(), cluster.status.cluster_claims);
    }
    findings.conclude("nothing was started")?;
    ensure!(!fleet.is_empty() || !nodes.is_empty(), "the files hold no ManagedCluster, ClusterInstance or ManagedNode");
    let clusters = fleet.into_iter().map(|(name, claims)| Simulated { name, claims, ..Simulated::default() });
    Ok((clusters.collect(), nodes.into_iter().collect()))
}
