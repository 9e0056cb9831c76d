//! From a request's flags to a Rollout's fields.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use waveguide_api::Object;
use waveguide_api::amount::Amount;
use waveguide_api::resources::*;
use waveguide_api::time::Span;
use waveguide_client::nodes::original_name;
use waveguide_client::requests::{self, everyone};

use crate::cli::tg::{Attempts, Batching, Rebooting, Swarm};

fn seconds(count: impl std::fmt::Display) -> Option<Span> {
    Some(Span(format!("{count}s")))
}

impl Batching {
    fn concurrency(&self) -> Option<Amount> {
        if self.batch_size > 0 { Some(Amount::Number(self.batch_size.into())) } else { everyone() }
    }

    pub fn skips(&self, version: &str) -> bool {
        self.version.as_ref().is_some_and(|it| it.trim() == version)
    }
}

/// By its info hash, as a shell or a person may have lost the rest of the link.
pub fn image_of<'a>(images: &'a [Image], magnet: &str) -> Result<&'a Image> {
    let hash = |link: &str| Some(link.split_once("xt=urn:btih:")?.1.split('&').next()?.to_lowercase());
    let wanted = hash(magnet).context("-m takes a link that starts with magnet:?xt=urn:btih:")?;
    let found = images.iter().find(|it| hash(&it.status.magnet).as_ref() == Some(&wanted));
    found.context("no image of the library has that magnet link; `tg upgrade torrent list_images` shows theirs")
}

pub fn prepare(
    step: RolloutStep,
    batching: &Batching,
    timeout: u32,
    attempts: Option<&Attempts>,
    swarm: Option<&Swarm>,
) -> RolloutSpec {
    let timeout = batching.timeout.unwrap_or(timeout);
    let mut spec = requests::prepare(step);
    let images = &mut spec.images;
    (images.max_concurrency, images.timeout, images.retries) =
        (batching.concurrency(), seconds(timeout), batching.retries);
    images.attempts = attempts.map(|it| it.download_attempts as u32).filter(|it| (1..=10).contains(it));
    if let Some(swarm) = swarm {
        let positive = |value: i32| u32::try_from(value).ok().filter(|it| *it > 0);
        images.transport = if swarm.magnet.starts_with("magnet:") { Transport::BitTorrent } else { Transport::Https };
        images.torrent_timeout = seconds(swarm.download_timeout.map_or(timeout, |it| positive(it).unwrap_or(100)));
        images.download_limit = positive(swarm.download_limit);
        images.upload_limit = positive(swarm.upload_limit);
        images.max_connections = positive(swarm.max_connection);
    }
    spec
}

/// Terragraph calls a link `link-A-Z`, and names may have hyphens of their own.
pub fn links(names: &[String], nodes: &[ManagedNode]) -> Result<Vec<TopologyLink>> {
    let known =
        BTreeMap::from_iter(nodes.iter().flat_map(|it| [(original_name(it), it.name()), (it.name(), it.name())]));
    let link = |name: &String| {
        let ends = name.strip_prefix("link-").unwrap_or_default();
        let mut pairs =
            ends.match_indices('-').filter_map(|(at, _)| known.get(&ends[..at]).zip(known.get(&ends[at + 1..])));
        let (a, b) = pairs.next().with_context(|| format!("--skip_links: {name:?} is not link-A-Z for two nodes"))?;
        ensure!(pairs.next().is_none(), "--skip_links: {name:?} can be read in two ways");
        Ok(TopologyLink { a: (*a).into(), b: (*b).into() })
    };
    names.iter().map(link).collect()
}

pub fn commit(batching: &Batching, timeout: u32, rebooting: &Rebooting, skip_links: Vec<TopologyLink>) -> RolloutSpec {
    let usual = requests::commit();
    RolloutSpec {
        max_concurrency: batching.concurrency(),
        max_failures: everyone().filter(|_| rebooting.skip_failure),
        halt_on_gateway: !rebooting.skip_pop_failure,
        target_timeout: seconds(batching.timeout.unwrap_or(timeout)),
        images: ImageOptions {
            retries: batching.retries,
            reboot_delay: seconds(rebooting.delay).filter(|_| rebooting.delay > 0),
            skip_links,
            ..usual.images.clone()
        },
        ..usual
    }
}

#[test]
fn a_link_is_found_between_names_with_hyphens() {
    let node = |name: &str, original: &str| {
        let mut node = ManagedNode::at(&waveguide_api::Key::global(name));
        node.metadata.annotations = Some([(ORIGINAL_NAME.into(), original.into())].into());
        node
    };
    let nodes = [node("11-1-p1", "11-1.p1"), node("dut-1", "DUT-1")];
    let found = links(&["link-11-1.p1-DUT-1".into()], &nodes).unwrap();
    assert_eq!((&*found[0].a, &*found[0].b), ("11-1-p1", "dut-1"));
    assert!(links(&["link-11-1.p1-DUT-2".into()], &nodes).is_err());
}
