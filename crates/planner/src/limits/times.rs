//! Whether a step fits the windows of its target and of all that it cuts off.

use waveguide_api::Time;

use super::{Ask, Block, Limits, Waiver};
use crate::terrain::{Fit, Id, earliest_fit};

const DAY: i64 = 86_400;
const MAX_REMEMBERED: usize = 100_000;

impl Limits<'_> {
    pub(super) fn calendars(&self, targets: &[Id]) -> Vec<usize> {
        let mut calendars = Vec::from_iter(targets.iter().filter_map(|id| self.terrain.targets[*id].calendar));
        calendars.sort_unstable();
        calendars.dedup();
        calendars
    }

    pub(super) fn check_times(&self, ask: Ask, affected: &[Id]) -> Result<Option<Time>, Block> {
        if self.terrain.calendars.is_empty() || self.is_timeless || ask.waiver == Waiver::All {
            return Ok(None);
        }
        let calendars = self.calendars(affected);
        let freezes = || calendars.iter().filter_map(|index| self.terrain.calendars[*index].freeze_at(self.now));
        let mut fit = self.fit(&calendars, ask.seconds);
        if fit.is_none() && ask.waiver == Waiver::Impossible {
            // It keeps to as much as it can: everybody's freezes, and its own openings.
            if let Some(opens) = freezes().map(|freeze| freeze.span.end).max() {
                return Err(Block::Closed { opens, is_frozen: true });
            }
            let own = self.calendars(&[ask.id]);
            fit = self.fit(&own, ask.seconds).or_else(|| self.fit(&own, 0));
        }
        match fit.ok_or(Block::NeverOpen)? {
            Fit { from, until } if from <= self.now => Ok(until),
            Fit { from, .. } => Err(Block::Closed { opens: from, is_frozen: freezes().next().is_some() }),
        }
    }

    fn fit(&self, calendars: &[usize], seconds: i64) -> Option<Fit> {
        let (key, mut memo) = ((calendars.to_vec(), seconds), self.survey.memo());
        if let Some(&(asked, fit)) = memo.fits.get(&key)
            && asked <= self.now
            && fit.map_or(Some(asked.plus(DAY)), |fit| fit.until).is_none_or(|until| self.now < until)
        {
            return fit;
        }
        let fit =
            earliest_fit(&Vec::from_iter(calendars.iter().map(|it| &self.terrain.calendars[*it])), self.now, seconds);
        if memo.fits.len() > MAX_REMEMBERED {
            memo.fits.clear();
        }
        memo.fits.insert(key, (self.now, fit));
        fit
    }

    /// The target's calendar, and when that closes if it is open now.
    pub fn opening(&self, id: Id) -> Option<(usize, Option<Time>)> {
        let calendar = self.terrain.targets[id].calendar?;
        Some((calendar, self.fit(&[calendar], 0).filter(|fit| fit.from <= self.now)?.until))
    }
}
