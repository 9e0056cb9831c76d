//! Holds, routes, windows and budgets at one instant: whether a target may go down, given all that are down already.

mod budgets;
mod explain;
mod routes;
mod times;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use crate::route::{Gaps, Shape, Snag};
use crate::survey::{Site, Survey};
use crate::terrain::{Fit, Id, Terrain};
use crate::{Presence, Reason, Verdict, World};
pub(crate) use routes::HEALING;

/// Which limits an operator has let a target pass. None passes a route or a hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiver {
    #[default]
    None,
    /// Budgets and windows, but no freeze. A change that restarts nothing has it without an operator.
    Quiet,
    /// The budgets and windows that could never admit it.
    Impossible,
    /// All budgets, windows and freezes.
    All,
}

impl Waiver {
    pub fn of(rollout: &impl Object, target: &str, undoing: bool) -> Self {
        match [steer::FORCE, steer::OVERRIDE].map(|prefix| steer::get(rollout, &format!("{prefix}{target}"))) {
            [Some(direction), _] if direction == steer::direction(undoing) => Self::All,
            [_, Some("true")] => Self::Impossible,
            _ => Self::None,
        }
    }
}

/// A wish to start a step on a target.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub id: Id,
    /// How long the step should take.
    pub seconds: i64,
    pub waiver: Waiver,
    /// Whether it is for the first contact of this target.
    pub is_first_contact: bool,
}

/// The rule in the way. Budgets and domains are indexes into the terrain's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    Hold(Id),
    Fault(Id),
    Closed {
        opens: Time,
        is_frozen: bool,
    },
    /// With the remote time at which a change of the clocks would let it in.
    NeverOpen {
        before: Option<Time>,
    },
    Domain(usize),
    NeverDomain {
        domain: usize,
        needs: usize,
    },
    Spread(usize),
    NeverSpread {
        budget: usize,
        needs: usize,
    },
    Route(Snag),
    /// Those being changed break the route rules already, as the network has changed under them.
    Strained,
    /// It is not known whether this member of the network is up.
    Unsure(Id),
    Partial,
}

impl Block {
    pub fn reason(self) -> Reason {
        match self {
            Self::Hold(_) => Reason::Hold,
            Self::Fault(_) | Self::Partial => Reason::InvalidLimit,
            Self::Closed { is_frozen: true, .. } => Reason::Freeze,
            Self::Closed { .. } => Reason::Window,
            Self::Domain(_) | Self::Spread(_) => Reason::Budget,
            Self::NeverOpen { .. } | Self::NeverDomain { .. } | Self::NeverSpread { .. } => Reason::Impossible,
            Self::Route(_) | Self::Strained => Reason::Route,
            Self::Unsure(_) => Reason::Reconnecting,
        }
    }

    pub fn opens(self) -> Option<Time> {
        if let Self::Closed { opens, .. } = self { Some(opens) } else { None }
    }
}

/// Answers that stay true from one round to the next.
#[derive(Default)]
pub struct Memo {
    /// By network, the last few.
    shapes: HashMap<usize, Vec<(Gaps, Arc<Shape>)>>,
    /// By calendars and duration, with the time of asking.
    fits: HashMap<(Vec<usize>, i64), (Time, Option<Fit>)>,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    /// It holds a grant that may take it down.
    is_holder: bool,
    /// It counts in no budget.
    is_unjoined: bool,
    /// It is unreachable, or failed and still unhealthy.
    is_away: bool,
    /// How many holders take it down: itself, and those that it hangs behind.
    taken: u32,
}

/// What a holder's grant says about routes.
struct Holding {
    since: Time,
    dead: Vec<Id>,
    is_grouped: bool,
    is_over: bool,
}

pub struct Limits<'a> {
    pub(crate) survey: &'a Survey,
    pub terrain: &'a Terrain,
    sites: &'a [Site],
    pub now: Time,
    /// For finding an order: windows and holds are left out.
    pub is_timeless: bool,
    pub is_partial: bool,
    marks: Vec<Mark>,
    holdings: BTreeMap<Id, Holding>,
    loads: budgets::Loads,
    is_tallied: bool,
    /// By network: its state once it has been asked for, and the vertices of its holders and troubled targets.
    nets: Vec<Option<routes::Net>>,
    notable: Vec<Vec<usize>>,
}

impl<'a> Limits<'a> {
    /// With `grants` as the holders, whatever the world's own ledger says.
    pub fn new<'g>(
        survey: &'a Survey,
        world: &World,
        grants: impl IntoIterator<Item = (&'g String, &'g Grant)>,
        now: Time,
    ) -> Self {
        let (terrain, sites) = (&survey.terrain, &survey.sites[..]);
        let mut limits = Self {
            survey,
            terrain,
            sites,
            now,
            is_timeless: false,
            is_partial: false,
            marks: vec![Mark::default(); sites.len()],
            holdings: BTreeMap::new(),
            loads: budgets::Loads::new(survey),
            is_tallied: false,
            nets: terrain.networks.iter().map(|_| None).collect(),
            notable: vec![Vec::new(); terrain.networks.len()],
        };
        for &id in &survey.troubled {
            limits.marks[id].is_unjoined = sites[id].presence == Presence::NeverJoined;
        }
        let is_away = |id: &Id| {
            sites[*id].unwell.is_some() || matches!(sites[*id].presence, Presence::Offline | Presence::Unknown)
        };
        let failed = (!terrain.budgets.is_empty()).then(|| failed_upgrades(world)).into_iter().flatten();
        for id in survey.troubled.iter().copied().filter(is_away).chain(failed.filter_map(|name| terrain.id(name))) {
            limits.mark(id, |mark| mark.is_away = true);
        }
        for (name, grant) in grants.into_iter().filter(|(_, grant)| !grant.idle) {
            let Some(id) = terrain.id(name) else { continue };
            let dead = grant.dead_links.iter().filter_map(|name| terrain.id(name)).collect();
            let is_grouped = grant.work.as_ref().is_some_and(|work| !work.head.is_empty());
            let (since, is_over) = (grant.since.unwrap_or_default(), grant.state == GrantState::Revoked);
            limits.holdings.insert(id, Holding { since, dead, is_grouped, is_over });
            limits.marks[id].is_holder = true;
        }
        let notable = limits.holdings.keys().chain(survey.troubled.iter().filter(|id| !limits.marks[**id].is_holder));
        for (network, vertex) in notable.filter_map(|id| terrain.targets[*id].vertex) {
            limits.notable[network].push(vertex);
        }
        limits
    }

    /// Works out whom the holders take down. That needs all their networks, and many rounds never ask.
    fn tally(&mut self) {
        if !std::mem::replace(&mut self.is_tallied, true) {
            for id in Vec::from_iter(self.holdings.keys().copied()) {
                self.count(id, true);
            }
        }
    }

    /// Whether the target may go down. Gives the first moment at which its step would no longer fit.
    pub fn check(&mut self, ask: Ask) -> Result<Option<Time>, Block> {
        if self.is_exempt(ask) {
            return self.check_step(ask);
        }
        self.check_holds(ask, &[ask.id])?;
        let until = self.check_times(ask)?;
        self.check_route(ask.id)?;
        let affected = self.affected(ask.id);
        self.check_holds(ask, &affected)?;
        self.check_budgets(ask.waiver, &affected).map(|()| until)
    }

    /// Like [`Limits::check`], for a rollout that also locks targets that are offline. Those take nothing down.
    pub fn check_claim(&mut self, ask: Ask) -> Result<Option<Time>, Block> {
        if self.sites[ask.id].presence == Presence::Live { self.check(ask) } else { self.check_step(ask) }
    }

    /// Whether a holder may start another step.
    pub fn check_step(&mut self, ask: Ask) -> Result<Option<Time>, Block> {
        if self.is_exempt(ask) {
            return if self.is_held(ask.id) { Err(Block::Hold(ask.id)) } else { Ok(None) };
        }
        let affected = self.affected(ask.id);
        self.check_holds(ask, &affected)?;
        self.check_times(ask)
    }

    /// The limit that the target could not meet even if nothing else were down.
    pub fn impossible(&mut self, ask: Ask) -> Option<Block> {
        if self.terrain.budgets.is_empty() && self.terrain.calendars.is_empty() || self.is_exempt(ask) {
            return None;
        }
        let affected = self.affected(ask.id);
        let blocks = [self.check_budgets(ask.waiver, &affected).err(), self.check_times(ask).err()];
        blocks.into_iter().flatten().find(|block| block.reason() == Reason::Impossible)
    }

    /// A new site serves nobody yet, so only a hold stops its first contact.
    fn is_exempt(&self, ask: Ask) -> bool {
        ask.is_first_contact && self.terrain.targets[ask.id].is_new
    }

    fn check_holds(&self, ask: Ask, affected: &[Id]) -> Result<(), Block> {
        if self.is_timeless {
            return Ok(());
        } else if self.is_partial {
            return Err(Block::Partial);
        }
        for &id in affected {
            if self.is_held(id) {
                return Err(Block::Hold(id));
            } else if self.terrain.targets[id].fault.is_some() && ask.waiver != Waiver::All {
                return Err(Block::Fault(id));
            }
        }
        Ok(())
    }

    fn is_held(&self, id: Id) -> bool {
        self.terrain.targets[id].hold.is_some() || self.sites[id].hold.is_some()
    }

    /// Whether nobody may cut the target off until a person has seen to it.
    pub(crate) fn is_immovable(&self, id: Id) -> bool {
        self.is_held(id)
            || self.sites[id].presence == Presence::Offline && self.holdings.get(&id).is_some_and(|it| it.is_over)
    }

    /// Makes a target a holder, after [`Limits::check`] has allowed it or the head of its group.
    pub fn take(&mut self, id: Id) {
        self.tally();
        self.set_route(id, true);
        self.marks[id].is_holder = true;
        self.count(id, true);
    }

    pub fn release(&mut self, id: Id) {
        self.tally();
        self.set_route(id, false);
        self.marks[id].is_holder = false;
        self.count(id, false);
    }

    fn count(&mut self, holder: Id, is_taken: bool) {
        for id in self.affected(holder) {
            self.mark(id, |mark| mark.taken = if is_taken { mark.taken + 1 } else { mark.taken - 1 });
        }
    }

    fn mark(&mut self, id: Id, change: impl Fn(&mut Mark)) {
        let before = self.marks[id];
        change(&mut self.marks[id]);
        if !before.is_unjoined {
            self.loads.shift(self.terrain, id, before, self.marks[id]);
        }
    }

    /// The target, and those to which it is the sole way.
    pub fn affected(&mut self, id: Id) -> Vec<Id> {
        match self.place(id) {
            Some((shape, place)) => shape.targets[place..shape.behind(place).end].to_vec(),
            None => vec![id],
        }
    }

    pub fn is_down(&mut self, id: Id) -> bool {
        self.tally();
        self.marks[id].is_down()
    }

    /// Whether a rollout has it down, or cut off.
    pub fn is_taken(&mut self, id: Id) -> bool {
        self.tally();
        self.marks[id].taken > 0
    }
}

/// The clusters on which a ClusterGroupUpgrade timed out, and that still fail the policy.
fn failed_upgrades<'a>(world: &World<'a>) -> impl Iterator<Item = &'a String> {
    world.upgrades.values().flat_map(move |upgrade| {
        upgrade.status.clusters.iter().filter_map(move |outcome| {
            let name = &outcome.current_policy.as_ref()?.name;
            let policy = Key::new(upgrade.status.managed_policies_ns.get(name)?, name);
            (world.verdict(&outcome.name, &policy.dotted()) == Verdict::Failing).then_some(&outcome.name)
        })
    })
}
