//! The `agent` commands that are run on a node.

use std::path::Path;

use anyhow::{Result, ensure};
use waveguide_agent::node::check::{Grade, check};
use waveguide_agent::node::{self, by_hand};
use waveguide_api::time::brief;

use super::{hold, serve};
use crate::cli::{NodeAgent, OnNode, Output};
use crate::{output, slots};

pub async fn run(command: OnNode) -> Result<bool> {
    match command {
        OnNode::Node(flags) => return agent(*flags).await,
        OnNode::Status { state, output } => status(&state.state_dir, &output).await?,
        OnNode::Confirm(state) => say!("{}", by_hand::confirm(&state.state_dir).await?),
        OnNode::Revert { state, reason } => say!("{}", by_hand::revert(&state.state_dir, &reason).await?),
        OnNode::Hold { state_dir, reason } => hold::run(&state_dir, Some(&reason))?,
        OnNode::Release { state_dir } => hold::run(&state_dir, None)?,
    }
    Ok(true)
}

async fn agent(flags: NodeAgent) -> Result<bool> {
    let addresses = if flags.mac.is_empty() { node::mac_addresses() } else { flags.mac };
    let options = waveguide_agent::Options {
        name: flags.name,
        token: flags.join.as_deref().filter(|text| !text.is_empty()).map(serve::token).transpose()?,
        hubs: flags.hub.iter().map(ToString::to_string).collect(),
        state_dir: Some(flags.state.state_dir),
        neighbours: flags.neighbours.command(),
        ..Default::default()
    };
    if flags.action.is_none() {
        ensure!(!flags.output.is_json(), "--output is only for `agent node check`; --log-format sets the log's");
        let stop = serve::begin(&flags.logging, "info")?;
        let ended = stop.run_until_cancelled(Box::pin(node::run(options, &flags.config, addresses))).await;
        return ended.unwrap_or(Ok(())).map(|()| true);
    }
    let findings = check(&options, &flags.config, &addresses).await?;
    let word = |grade| match grade {
        Grade::Ok => "ok",
        Grade::Warning => "warning",
        Grade::Error => "error",
    };
    if flags.output.is_json() {
        output::json(&serde_json::json!({"items": findings}));
    } else {
        let rows = findings.iter().map(|it| vec![it.check.into(), word(it.result).into(), it.message.clone()]);
        output::table(&["check", "result", "details"], rows);
    }
    Ok(findings.iter().all(|it| it.result != Grade::Error))
}

async fn status(state_dir: &Path, format: &Output) -> Result<()> {
    let status = by_hand::status(state_dir).await?;
    if format.is_json() {
        output::json(&status);
        return Ok(());
    }
    say!("Node:     {}", if status.name.is_empty() { "it has not joined yet" } else { &status.name });
    match (status.agent_runs, status.connected) {
        (false, _) => say!("Agent:    not running"),
        (true, true) => say!("Agent:    running, and connected to the hub"),
        (true, false) => say!(
            "{}",
            format!("Agent:    running, with no link to the hub: {}", status.error).trim_end_matches([':', ' '])
        ),
    }
    if !status.hold.is_empty() {
        say!("Hold:     {}", status.hold);
    }
    if !status.node.running.slot.is_empty() {
        slots::print(&status.node, true);
    } else if let Some(network) = &status.node.network {
        crate::network::print(network);
    }
    for it in &status.leases {
        let left = it.seconds_left.map_or("ever".into(), |it| brief(it as i64));
        say!("Lease:    {} on {} through {}, for {left}", it.prefix, it.interface, it.via);
    }
    if let Some(config) = &status.node.config {
        let drift =
            config.drift.as_ref().map(|drift| format!("it differs from the hub's in {}", output::some(&drift.keys)));
        let news = [config.doing.clone(), config.error.clone(), drift.unwrap_or_default()]
            .into_iter()
            .find(|it| !it.is_empty());
        say!("Config:   {}", news.unwrap_or("no difference from the hub's is known".into()));
        config.rejected.iter().for_each(|it| say!("Rejected: a config at {}, because {}", it.at, it.because));
    }
    if let Some(seconds) = status.trial_seconds_left {
        say!(
            "\nIt reverts in {}. `waveguide agent confirm` keeps it, and `agent revert` leaves it now.",
            brief(seconds as i64)
        );
    }
    Ok(())
}
