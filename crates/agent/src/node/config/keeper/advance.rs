//! A change that is under way: its file, its actions, its trial and its way back.

use std::time::{Duration, Instant};

use waveguide_api::resources::{ConfigOrder, fault_in_words};
use waveguide_api::time::brief;
use waveguide_image::crash;
use waveguide_nodeconfig::actions::REBOOT;

use super::Keeper;
use crate::grant::{Inbox, turn};
use crate::node::config::change::{Change, Phase};
use crate::node::config::{Doubt, Host};

/// The caller steps more often than this while a change is under way.
const NEAR: Duration = Duration::from_millis(500);
/// This many seconds after the instant, the others may be on their way back.
const LATE: i64 = 3;

impl<H: Host> Keeper<'_, H> {
    pub(super) async fn advance(&mut self, inbox: &Inbox) {
        let (boot, Some(change)) = (self.host.boot(), &mut self.memory.change) else { return };
        if change.is_written && change.boot != boot {
            (change.boot, change.boots, change.since, self.examined) = (boot, change.boots + 1, None, None);
            if change.boots > 1 && change.phase != Phase::Reverting {
                change.turn_back("it restarted a second time with the new config");
            }
        }
        let grant = inbox.orders.grant.as_ref().filter(|grant| turn(grant) == change.turn);
        let order = grant.and_then(|grant| {
            grant.config.as_deref().filter(|it| !it.called_off && (!grant.revoked || it.acknowledged))
        });
        let is_withdrawn = order.is_none() && !change.turn.is_empty();
        match change.phase {
            Phase::Reverting => self.carry_out().await,
            _ if !change.is_written
                && (is_withdrawn || order.is_some() && inbox.in_force(&change.turn, self.clock.now()).is_none()) =>
            {
                // The file may have been written just before the agent died.
                match self.file.hash == change.old.hash {
                    true => self.memory.fail("its grant ended before the change".into(), self.clock.now()),
                    false => change.withdraw("its rollout stopped"),
                }
            }
            _ if is_withdrawn => change.withdraw("its rollout stopped during the trial"),
            Phase::Staged if order.and_then(|it| it.at).is_some_and(|at| self.clock.now().since(at) >= LATE) => {
                self.memory.fail("it missed the instant, and changed nothing".into(), self.clock.now())
            }
            Phase::Staged => {
                if let Some(wait) =
                    order.and_then(|it| it.at).map(|at| self.clock.until(at)).filter(|wait| *wait < NEAR)
                {
                    change.phase = Phase::Applying;
                    _ = self.save().await;
                    tokio::time::sleep(order.and_then(|it| it.at).map_or(wait, |at| self.clock.until(at))).await;
                    self.carry_out().await;
                }
            }
            Phase::Applying if self.began.elapsed() < self.patience.last_word && !change.is_written => {}
            Phase::Applying => self.carry_out().await,
            Phase::OnTrial => self.try_out(order).await,
        }
    }

    /// Writes the file and runs the next action, in either direction. The way back does not stop for a failure.
    async fn carry_out(&mut self) {
        let Some(mut change) = self.memory.change.clone() else { return };
        let is_back = change.phase == Phase::Reverting;
        if !change.is_written {
            _ = self.save().await;
            crash::point("config-stored");
            match self.host.write(if is_back { &change.old } else { &change.new }.text.as_deref()) {
                Ok(()) => (change.is_written, change.boot) = (true, self.host.boot()),
                Err(error) if is_back => return self.error = format!("its old config cannot be written back: {error}"),
                Err(error) => {
                    return self.memory.fail(format!("its config file cannot be written: {error}"), self.clock.now());
                }
            }
            crash::point("config-written");
            self.memory.change = Some(change.clone());
            _ = self.save().await;
        }
        let result = match change.actions.get(change.done) {
            None if is_back => {
                tracing::warn!(because = change.because, "went back to the previous config");
                return self.memory.reverted(self.clock.now());
            }
            None => return self.memory.change = Some(Change { phase: Phase::OnTrial, since: None, ..change }),
            Some(action) if action == REBOOT && change.boots > 0 => Ok(()),
            Some(_) if let Some(asked) = change.since => match self.host.uptime().saturating_sub(asked) {
                waited if waited < self.patience.reboot.as_millis() as u64 => return,
                _ => Err(format!("it had not rebooted after {}", brief(self.patience.reboot.as_secs() as i64))),
            },
            Some(action) => {
                let mark = format!("{}.{}.{action}", change.id, if is_back { "back" } else { "forth" });
                let result = self.host.run(action, &mark, &change.keys).await;
                crash::point("config-acted");
                if action == REBOOT && result.is_ok() {
                    return self.memory.change = Some(Change { since: Some(self.host.uptime()), ..change });
                }
                result.map_err(|why| fault_in_words(&format!("the command for {action} failed"), &why))
            }
        };
        (change.done, change.since) = (change.done + 1, None);
        match result {
            Err(why) if is_back => tracing::warn!(why, "on the way back"),
            Err(why) => change.turn_back(&why),
            Ok(()) => {}
        }
        self.memory.change = Some(change);
    }

    /// `order` is `None` for a first config, which only has to keep the hub.
    async fn try_out(&mut self, order: Option<&ConfigOrder>) {
        let (uptime, Some(change)) = (self.host.uptime(), &mut self.memory.change) else { return };
        let elapsed = Duration::from_millis(uptime.saturating_sub(*change.since.get_or_insert(uptime)));
        if elapsed < self.patience.settle {
            return;
        } else if self.examined.as_ref().is_none_or(|(_, next)| *next <= Instant::now()) {
            crash::point("config-on-trial");
            let verdict = self.host.examine().await;
            let verdict = verdict.or_else(|doubt| {
                if order.is_none() && matches!(doubt, Doubt::Unhealthy(_)) { Ok(()) } else { Err(doubt) }
            });
            let pause = Duration::from_secs(if verdict.is_ok() { 3 } else { 1 });
            self.examined = Some((verdict, Instant::now() + pause));
        }
        let verdict = self.examined.as_ref().map_or(&Ok(()), |(verdict, _)| verdict);
        // The others of a set keep theirs on the same word, so it does not waver after that.
        if order.is_none_or(|it| it.acknowledged) && (verdict.is_ok() || order.is_some_and(|it| it.together)) {
            tracing::info!("the config is confirmed");
            crash::point("config-confirmed");
            return self.memory.keep(self.clock.now());
        }
        let limit =
            self.patience.trial + Duration::from_secs(order.map_or(0, |it| it.extra_seconds.clamp(0, 86_400)) as u64);
        if elapsed > limit {
            let (within, awaits) = (brief(limit.as_secs() as i64), order.map_or("", |it| &it.awaits));
            change.is_unheard = matches!(verdict, Err(Doubt::NoHub(_))) || verdict.is_ok() && awaits.is_empty();
            let because = match verdict {
                Err(Doubt::Unhealthy(why)) => {
                    format!("the health command did not pass with the new config within {within}: {why}")
                }
                Err(Doubt::Network(why)) => format!("{within} after the new config, {why}"),
                Err(Doubt::NoHub(why)) => {
                    format!("it did not reach the hub with the new config within {within}: {why}")
                }
                Ok(()) => format!("the hub did not acknowledge the new config within {within}: {awaits}"),
            };
            change.turn_back(because.trim_end_matches([':', ' ']));
        }
    }
}
