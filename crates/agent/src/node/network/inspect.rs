//! The network's part of `agent node check`. It changes nothing.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use waveguide_nodeconfig::network::{Flaw, Reading};

use super::Settings;
use super::intent::local_name;
use super::keeper::files::run;
use super::kernel::Kernel;
use crate::node::config::read_file;

/// Each finding, with whether the node's present config needs it to be well.
pub async fn inspect(settings: &Settings, file: &Path) -> Vec<(bool, Result<String>)> {
    let mut all = Vec::new();
    let reading = super::read(&read_file(file).ok().flatten().unwrap_or("{}".into()));
    let Reading { network, faults } = reading.map_err(|why| all.push((true, Err(anyhow!(why))))).unwrap_or_default();
    all.extend(faults.iter().map(|it| (it.flaw != Flaw::Doubtful, Err(anyhow!("{it}")))));
    for (program, is_needed, purpose) in [
        (&settings.bird, network.bgp().is_some(), "a PoP with BGP"),
        (&settings.radvd, !network.cpe.is_empty(), "a CPE interface"),
    ] {
        let found = run("command", &["-v".as_ref(), program.as_ref()]).await;
        let found = found.map_err(|_| anyhow!("there is no program {program}, which {purpose} needs"));
        all.push((is_needed, found.map(|()| format!("{program} is there"))));
    }
    match async { Kernel::open(Arc::default())?.read().await }.await {
        Err(error) => all.push((true, Err(error.context("cannot read the kernel's routes")))),
        Ok(state) => {
            for name in network.pop.iter().map(|it| &it.interface).chain(network.cpe.keys()) {
                let own = local_name(name, settings);
                let link =
                    state.link(own).with_context(|| format!("there is no interface {own}; see network.interfaces"));
                all.push((true, link.map(|it| format!("{name} is the interface {}", it.name))));
            }
        }
    }
    all
}
