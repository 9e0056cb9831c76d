//! A block in words: the rule, who is using it, and when that should clear.

use std::collections::BTreeSet;

use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Key, Time, clip};

use super::{Ask, Block, Limits};
use crate::route::Snag;
use crate::terrain::Id;
use crate::{Cause, Presence, Reason, some};

/// How many users of a rule are named.
const MAX_USERS: usize = 100;

impl Limits<'_> {
    /// `ledger` holds the grants that these limits were made with.
    pub fn explain(&mut self, block: Block, ask: Ask, ledger: &Grants) -> Cause {
        self.tally();
        let (terrain, affected) = (self.terrain, self.affected(ask.id));
        let cuts = match affected.len() {
            1 => String::new(),
            _ => format!(" (it cuts off {})", terrain.some(&affected[1..])),
        };
        let subject =
            |id: Id| if id == ask.id { "it".into() } else { format!("it would cut off {}, which", terrain.name(id)) };
        let (rule, users, message) = match block {
            Block::Hold(id) => {
                let (place, why) = match (&terrain.targets[id].hold, &self.sites[id].hold) {
                    (Some(why), _) => (format!("by its annotation {HOLD}"), why.as_str()),
                    (_, why) => ("on the target itself".into(), why.as_deref().unwrap_or_default()),
                };
                (None, vec![], format!("{} is on hold, set {place}: {:?}", subject(id), clip(why, 200)))
            }
            Block::Fault(id) => {
                let finding = &terrain.findings[terrain.targets[id].fault.unwrap_or_default()];
                let rule = format!("{} {}", finding.kind, finding.name);
                (Some(rule), vec![], format!("{} is under a limit that cannot be read: {finding}", subject(id)))
            }
            Block::Partial => (None, vec![], "the hub cannot read every Topology, budget and window".into()),
            Block::Closed { opens, .. } => return self.closed(ask, &affected, opens),
            Block::NeverOpen { before } => {
                let (windows, needs) = (self.windows(&affected), brief(ask.seconds.max(1)));
                let message = match self.calendars(&affected).len() {
                    1 => format!("{windows} is never open for the {needs} that the step needs{cuts}"),
                    _ => format!("these windows never overlap for the {needs} that the step needs{cuts}: {windows}"),
                };
                let exception =
                    before.map(|time| format!("; only a change of the clocks makes an exception, at {time}"));
                (Some(windows), vec![], message + &exception.unwrap_or_default())
            }
            Block::NeverDomain { domain, needs } => {
                let (rule, allows) = (terrain.describe_domain(domain), self.allows(domain));
                let message = format!("{rule} can never be met: it allows {allows} down, and this takes {needs}{cuts}");
                (Some(rule), vec![], message)
            }
            Block::NeverSpread { budget, needs } => {
                let (rule, most) =
                    (format!("DisruptionBudget {}", terrain.budgets[budget].name), terrain.budgets[budget].max_domains);
                let message = format!("{rule} can never be met: maxDomains is {most}, and this takes {needs}{cuts}");
                (Some(rule), vec![], message)
            }
            Block::Domain(domain) => {
                let (rule, load) = (terrain.describe_domain(domain), self.loads.domains[domain]);
                let message = format!("{rule} allows {} of {} down{cuts}; down now", self.allows(domain), load.size);
                let is_down = |id: &Id| self.marks[*id].is_down() && !self.marks[*id].is_unjoined;
                (Some(rule), terrain.domains[domain].members.iter().copied().filter(is_down).collect(), message)
            }
            Block::Spread(index) => {
                let (budget, domains) =
                    (&terrain.budgets[index], terrain.domains.iter().filter(|it| it.budget == index));
                let rule = format!("DisruptionBudget {}", budget.name);
                let message = format!(
                    "{rule} allows changes in {} {} at a time{cuts}; being changed",
                    budget.max_domains, budget.per
                );
                (
                    Some(rule),
                    domains.flat_map(|it| &it.members).copied().filter(|id| self.marks[*id].taken > 0).collect(),
                    message,
                )
            }
            Block::Route(snag) => {
                let message = match snag {
                    Snag::Behind => "its only way to a gateway is being changed",
                    Snag::Carries => "it is the only way to a target that is being changed",
                    Snag::Gateway => "a network has one gateway down at a time",
                    Snag::LastWay => "it is the last way to a gateway for others, while these are down",
                };
                (Some("Topology".into()), self.in_the_way(ask.id), message.into())
            }
            Block::Strained => {
                let message = "the network has changed under the targets that are down, and has no way to spare";
                let network =
                    terrain.targets[ask.id].vertex.map_or(&[][..], |(it, _)| &terrain.networks[it].members[1..]);
                (
                    Some("Topology".into()),
                    network.iter().copied().filter(|id| self.marks[*id].is_holder).collect(),
                    message.into(),
                )
            }
            Block::Unsure(id) => {
                (None, vec![], format!("{} is in its network, and has not reached this hub yet", terrain.name(id)))
            }
        };
        let mut cause = Cause { rule, ..block.reason().because(message).into() };
        if block.reason() == Reason::Impossible {
            cause.wait.message += &self.gaps_near(ask.id, &affected);
        }
        if !users.is_empty() {
            self.add_users(&mut cause, &users, matches!(block, Block::Route(_) | Block::Strained), ledger);
        }
        cause
    }

    /// What is worth knowing of a target's place in the fleet, whatever the rollout.
    pub fn remarks(&mut self, id: Id) -> Vec<String> {
        let (terrain, site, mut all) = (self.terrain, &self.sites[id], Vec::new());
        all.extend(
            terrain.targets[id]
                .hold
                .iter()
                .chain(&site.hold)
                .map(|why| format!("It is on hold: {:?}.", clip(why, 200))),
        );
        let unwell = site.unwell.as_deref().filter(|_| site.hold.as_deref() != Some(crate::survey::LOST_GRANT));
        all.extend(unwell.map(|policy| match Key::from_dotted(policy) {
            Some(policy) => format!(
                "A Rollout failed on it, so it counts as down until it complies with {policy} and passes that Rollout's health checks. A retry or a new Rollout can repair it. Deleting the Rollout drops the checks, and taking the policy off the target drops that."
            ),
            None => "A rollback or an update did not finish on it, so it counts as down until it is at rest and healthy.".into(),
        }));
        all.extend(
            (!site.dead.is_empty()).then(|| format!("It reports these links dead: {}.", terrain.some(&site.dead))),
        );
        match self.place(id) {
            Some((shape, place)) => {
                let (above, behind) = (
                    Vec::from_iter(shape.above(place).map(|it| shape.targets[it])),
                    &shape.targets[shape.behind(place)],
                );
                all.extend(
                    (!above.is_empty())
                        .then(|| format!("Its only way to a gateway is through {}.", terrain.some(&above))),
                );
                all.extend(
                    (!behind.is_empty())
                        .then(|| format!("It is the only way to a gateway for {}.", terrain.some(behind))),
                );
            }
            None if terrain.targets[id].vertex.is_some() && site.presence == Presence::Live => {
                all.push("It is connected, but the graph gives it no path, so it counts as in no Topology.".into());
            }
            None => {}
        }
        all
    }

    /// A dead link or an unreachable target can make a limit impossible for only as long as it lasts.
    fn gaps_near(&self, head: Id, affected: &[Id]) -> String {
        let (terrain, inside) = (self.terrain, BTreeSet::from_iter(affected));
        let ways = affected
            .iter()
            .filter(|id| **id != head)
            .flat_map(|id| terrain.neighbours(*id).map(move |other| (*id, other)));
        let lost = ways.filter(|(_, other)| !inside.contains(other)).filter_map(|(id, other)| {
            match self.sites[other].presence {
                Presence::Live => {
                    Some(format!("the link from {} to {} is dead", terrain.name(id), terrain.name(other)))
                }
                _ if terrain.neighbours(other).all(|it| inside.contains(&it)) && !terrain.is_gateway(other) => None,
                _ => Some(format!("{} is unreachable", terrain.name(other))),
            }
        });
        let lost = BTreeSet::from_iter(lost);
        if lost.is_empty() {
            String::new()
        } else {
            format!("; that may change when the network heals: {}", some(lost))
        }
    }

    fn windows(&self, affected: &[Id]) -> String {
        let names = self.calendars(affected).into_iter().flat_map(|index| &self.terrain.calendars[index].windows);
        some(BTreeSet::from_iter(names))
    }

    fn closed(&self, ask: Ask, affected: &[Id], opens: Time) -> Cause {
        let all = Vec::from_iter(
            affected.iter().filter_map(|id| Some((*id, &self.terrain.calendars[self.terrain.targets[*id].calendar?]))),
        );
        let whose = |id: Id| {
            if id == ask.id { String::new() } else { format!(" for {}, which it would cut off", self.terrain.name(id)) }
        };
        let frozen = all.iter().find_map(|(id, calendar)| Some((*id, calendar.freeze_at(self.now)?)));
        let shut = all.iter().find(|(id, _)| self.opening(*id).is_none());
        let (rule, what) = match (frozen, shut) {
            (Some((id, freeze)), _) => {
                let reason =
                    if freeze.reason.is_empty() { String::new() } else { format!(" ({})", clip(&freeze.reason, 200)) };
                (format!("MaintenanceWindow {}", freeze.window), format!("has a freeze{reason}{}", whose(id)))
            }
            (_, Some((id, calendar))) => (some(&calendar.windows), format!("is closed{}", whose(*id))),
            _ => (
                self.windows(affected),
                format!("closes before the {} that the step needs have passed", brief(ask.seconds)),
            ),
        };
        let message = format!("{rule} {what}; it can start at {opens}");
        let wait = Block::Closed { opens, is_frozen: frozen.is_some() }.reason().because(message);
        Cause { rule: Some(rule), clears_at: Some(opens), ..wait.into() }
    }

    fn in_the_way(&mut self, id: Id) -> Vec<Id> {
        let Some((network, vertex)) = self.terrain.targets[id].vertex else { return Vec::new() };
        let culprits = self.net(network).outages.iter_mut().find_map(|outage| {
            let place = outage.shape.place(vertex)?;
            let snag = outage.check(place).err()?;
            Some(outage.culprits(place, snag).into_iter().map(|place| outage.shape.targets[place]).collect())
        });
        culprits.unwrap_or_default()
    }

    /// A route is surely free once all its users are back, and a budget has room once the first is.
    fn add_users(&mut self, cause: &mut Cause, users: &[Id], needs_all: bool, ledger: &Grants) {
        let each = Vec::from_iter(users.iter().take(MAX_USERS).map(|id| self.user(*id, ledger)));
        let ends = each.iter().map(|(_, end)| *end);
        cause.clears_at = if needs_all {
            ends.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max())
        } else {
            ends.flatten().min()
        };
        cause.used_by = users.iter().take(MAX_USERS).map(|id| self.terrain.name(*id).into()).collect();
        let named =
            some(each.iter().map(|(text, _)| text.as_str()).chain(std::iter::repeat_n("", users.len() - each.len())));
        cause.wait.message += &match cause.clears_at {
            Some(time) => format!(": {named}; that should clear by {time}"),
            None => format!(": {named}; that clears when those targets are healthy again, or deleted"),
        };
    }

    /// Why a target is down, and when it should be back.
    fn user(&mut self, id: Id, ledger: &Grants) -> (String, Option<Time>) {
        let (name, now) = (self.terrain.name(id), self.now);
        let end = |grant: &Grant| grant.next_end(now).filter(|_| grant.state == GrantState::Active);
        let heads = self.place(id).map(|(shape, place)| Vec::from_iter(shape.above(place).map(|it| shape.targets[it])));
        let head =
            heads.into_iter().flatten().find(|head| self.marks[*head].is_holder).map(|head| self.terrain.name(head));
        let (why, end) = match (ledger.of(name).filter(|_| self.marks[id].is_holder), head, self.sites[id].presence) {
            (Some((grant, holder)), ..) if grant.state == GrantState::Active => {
                (format!("in {}", holder.rollout), end(grant))
            }
            (Some((_, holder)), ..) => (format!("not back from {}", holder.rollout), None),
            (_, Some(head), _) => (format!("behind {head}"), ledger.grants.get(head).and_then(end)),
            (.., Presence::Offline) => ("unreachable".into(), None),
            (.., Presence::Unknown) => ("reconnecting".into(), None),
            _ if self.marks[id].is_holder => ("being changed".into(), None),
            _ => match self.sites[id].unwell.as_deref().and_then(Key::from_dotted) {
                Some(policy) => (format!("failed at {policy}, and not healthy yet"), None),
                None => ("failed, and not healthy yet".into(), None),
            },
        };
        (format!("{name} ({why})"), end)
    }
}
