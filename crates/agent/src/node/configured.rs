//! Where the runtime meets the keeper of the config: what it reports, and the config that an image's trial carries.

use anyhow::Result;
use waveguide_api::protocol::FromAgent;
use waveguide_api::resources::*;
use waveguide_nodeconfig::tree;

use super::commit::LAST_WORD;
use super::config::{self, Host, Keeper, Machine, Patience};
use super::runtime::Runtime;
use super::trial::{Carried, Trial};

pub struct Configured<'a> {
    pub keeper: Keeper<'a, Machine<'a>>,
    /// The version and board for which the image's own files were read, and their hash.
    own: Option<([String; 2], String)>,
}

impl Runtime<'_> {
    pub(super) fn open_config(&mut self) -> Result<()> {
        let Some(own) = &self.settings.config else { return Ok(()) };
        let host = Machine {
            node: self.settings,
            own,
            state_dir: self.state_dir,
            link: self.fetcher.link,
            network: self.network,
        };
        let patience = Patience {
            trial: own.trial,
            settle: own.settle,
            reboot: self.settings.reboot_timeout,
            last_word: LAST_WORD,
        };
        let keeper = Keeper::open(host, patience, self.folder, self.clock, &self.progress.token_id)?;
        self.config = Some(Configured { keeper, own: None });
        Ok(())
    }

    pub(super) fn is_configuring(&self) -> bool {
        self.config.as_ref().is_some_and(|it| it.keeper.is_changing())
    }

    /// Adds the config's part to a report that has the node's.
    pub(super) fn observe_config(&mut self, observed: &mut Observed) {
        let (Some(Configured { keeper, own }), Some(node)) = (&mut self.config, &mut observed.node) else { return };
        let (inbox, identity) = (&self.progress.inbox, [node.running.version.clone(), node.board.clone()]);
        if let Some(folder) =
            keeper.host.own.bases.as_ref().filter(|_| own.as_ref().is_none_or(|(of, _)| *of != identity))
        {
            let files = config::own_bases(folder, &identity[0], &identity[1]);
            *own = Some((identity, if files.is_empty() { String::new() } else { tree::hash(&files) }));
            *self.fetcher.link.bases.lock() = serde_json::to_vec(&FromAgent::Bases { files }).ok().map(Into::into);
        }
        let own_bases = own.as_ref().map(|(_, hash)| hash.clone()).unwrap_or_default();
        node.config = Some(ConfigReport { firmware: self.settings.firmware(), own_bases, ..keeper.report(inbox) });
        observed.grant = keeper.grant_report(inbox).or(observed.grant.take());
    }

    /// Adds the network's part to a report.
    pub(super) async fn observe_network(&self, node: &mut NodeReport, is_on_trial: bool) {
        self.network.take_orders(self.progress.inbox.orders.node.as_ref().and_then(|it| it.network.clone()));
        node.network = self.network.report().map(Box::new);
        self.network.note_calm(!is_on_trial && !self.record.is_changing() && !self.is_configuring(), self.folder).await;
    }

    /// For a trial of the slot `new`. `Err` while that must wait.
    pub(super) fn carried(&self, new: &SlotContent, is_rollback: bool) -> Result<Option<Carried>, ()> {
        let Some(Configured { keeper, .. }) = &self.config else { return Ok(None) };
        let text = match is_rollback {
            _ if keeper.is_changing() => return Err(()),
            true => Trial::last_config(self.state_dir, &new.slot),
            false => keeper.carried(&self.progress.inbox, &new.version)?.map(Some),
        };
        text.map(|new| Ok(Carried { old: keeper.host.read().map_err(drop)?, new })).transpose()
    }
}
