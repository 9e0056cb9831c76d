//! A node that is only a config in memory, behind the real link and the real keeper of configs. It takes no images.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use waveguide_api::resources::*;

use super::config::{Doubt, Host, Keeper, Patience};
use crate::clock::HubClock;
use crate::grant::Inbox;
use crate::link::{Link, NodeLink};
use crate::state::Folder;
use crate::{Options, trim};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub version: String,
    pub firmware: String,
    pub board: String,
    /// How long each action takes.
    pub delay: Duration,
    /// Whether it refuses every write.
    pub stuck: bool,
}

struct InMemory<'a> {
    model: &'a Model,
    text: Option<String>,
    boots: u32,
    started: Instant,
}

impl Host for InMemory<'_> {
    fn read(&self) -> io::Result<Option<String>> {
        Ok(self.text.clone())
    }

    fn write(&mut self, text: Option<&str>) -> io::Result<()> {
        if self.model.stuck {
            return Err(io::Error::other("this simulated node is stuck"));
        }
        self.text = text.map(String::from);
        Ok(())
    }

    fn has_command(&self, action: &str) -> bool {
        action != waveguide_nodeconfig::actions::DEFAULT
    }

    async fn run(&mut self, action: &str, _: &str, _: &[String]) -> Result<(), String> {
        tokio::time::sleep(self.model.delay).await;
        self.boots += u32::from(action == waveguide_nodeconfig::actions::REBOOT);
        Ok(())
    }

    async fn examine(&mut self) -> Result<(), Doubt> {
        Ok(())
    }

    fn boot(&self) -> String {
        self.boots.to_string()
    }

    fn uptime(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}

fn observe(keeper: &Keeper<InMemory>, inbox: &Inbox) -> Observed {
    let model = keeper.host.model;
    let mut node = NodeReport {
        board: model.board.clone(),
        running: SlotContent { slot: "a".into(), version: model.version.clone(), ..SlotContent::default() },
        config: Some(ConfigReport { firmware: model.firmware.clone(), ..keeper.report(inbox) }),
        ..NodeReport::default()
    };
    if let Some(order) = inbox.orders.node.as_ref().and_then(|orders| orders.prepare.as_ref()) {
        (node.status, node.request) = (UpgradeStatus::DownloadFailed, order.id.clone());
        (node.failure, node.reason) = ("Simulated".into(), "a simulated node takes no images".into());
    }
    let (agent_version, grant) = (env!("CARGO_PKG_VERSION").into(), keeper.grant_report(inbox));
    Observed { agent_version, grant, undoes: true, node: Some(Box::new(node)), ..Observed::default() }
}

/// Runs until the hub refuses it.
pub async fn run(options: Options, model: Model) -> Result<()> {
    let (folder, forgetful, shared) =
        (Folder::open(options.state_dir.as_deref())?, Folder::open(None)?, NodeLink::default());
    let mut link = Link::new(&options, &folder, Some(&shared))?;
    loop {
        link.enrol().await?;
        let clock = HubClock::resume(Default::default());
        let ((inbox, mut received), (observed, outbox)) = (watch::channel(Inbox::default()), watch::channel(None));
        let host = InMemory { model: &model, text: None, boots: 0, started: Instant::now() };
        let patience = Patience { trial: PATIENCE, reboot: PATIENCE, ..Patience::default() };
        let mut keeper = Keeper::open(host, patience, &forgetful, &clock, "")?;
        let keep = async {
            loop {
                let inbox = received.borrow_and_update().clone();
                while {
                    let before = keeper.progress();
                    keeper.step(&inbox, true, false).await;
                    keeper.progress() != before
                } {}
                let message = Arc::from(trim::message(observe(&keeper, &inbox)));
                observed.send_if_modified(|last| last.replace(Arc::clone(&message)) != Some(message));
                let pause = if keeper.is_changing() { Duration::from_millis(400) } else { Duration::MAX };
                _ = tokio::time::timeout(pause, received.changed()).await;
            }
        };
        tokio::select! {
            () = keep => {}
            revoked = link.serve(&clock, inbox, outbox) => revoked?,
        }
    }
}
