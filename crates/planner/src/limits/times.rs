//! Whether a step fits the windows of its target and of all that it cuts off.

use std::collections::BTreeMap;

use waveguide_api::Time;

use super::{Ask, Block, Limits, Waiver};
use crate::terrain::{Fit, Id, earliest_fit};

const DAY: i64 = 86_400;
const LONG: usize = 32;
const MAX_REMEMBERED: usize = 100_000;

impl Limits<'_> {
    pub(super) fn calendars(&self, targets: &[Id]) -> Vec<usize> {
        let mut calendars = Vec::from_iter(targets.iter().filter_map(|id| self.terrain.targets[*id].calendar));
        calendars.sort_unstable();
        calendars.dedup();
        calendars
    }

    /// Those of the target and of all behind it. A long chain is not walked for each of its members.
    fn calendars_behind(&mut self, id: Id) -> Vec<usize> {
        let (terrain, Some(((shape, place), (network, _)))) =
            (self.terrain, self.place(id).zip(self.terrain.targets[id].vertex))
        else {
            return self.calendars(&[id]);
        };
        let span = place..shape.behind(place).end;
        if span.len() < LONG {
            return self.calendars(&shape.targets[span]);
        }
        let places = self.net(network).calendars.get_or_insert_with(|| {
            let mut places = BTreeMap::<usize, Vec<usize>>::new();
            for (place, id) in shape.targets.iter().enumerate().skip(1) {
                terrain.targets[*id].calendar.into_iter().for_each(|it| places.entry(it).or_default().push(place));
            }
            places
        });
        let meets =
            |places: &[usize]| places.get(places.partition_point(|it| *it < place)).is_some_and(|it| span.contains(it));
        places.iter().filter(|(_, places)| meets(places)).map(|(calendar, _)| *calendar).collect()
    }

    pub(super) fn check_times(&mut self, ask: Ask) -> Result<Option<Time>, Block> {
        if self.terrain.calendars.is_empty() || self.is_timeless || ask.waiver == Waiver::All {
            return Ok(None);
        }
        let calendars = self.calendars_behind(ask.id);
        let freezes = || calendars.iter().filter_map(|index| self.terrain.calendars[*index].freeze_at(self.now));
        if ask.waiver == Waiver::Quiet {
            let end = freezes().map(|freeze| freeze.span.end).max();
            return end.map_or(Ok(None), |opens| Err(Block::Closed { opens, is_frozen: true }));
        }
        let near = |calendars: &[usize], seconds| self.fit(calendars, seconds).filter(|fit| !fit.is_remote);
        let mut fit = near(&calendars, ask.seconds);
        if fit.is_none() && ask.waiver == Waiver::Impossible {
            // It keeps to as much as it can: everybody's freezes, and its own openings.
            if let Some(opens) = freezes().map(|freeze| freeze.span.end).max() {
                return Err(Block::Closed { opens, is_frozen: true });
            }
            let own = self.calendars(&[ask.id]);
            fit = near(&own, ask.seconds).or_else(|| near(&own, 0));
        }
        match fit {
            None => Err(Block::NeverOpen { before: self.fit(&calendars, ask.seconds).map(|fit| fit.from) }),
            Some(Fit { from, until, .. }) if from <= self.now => Ok(until),
            Some(Fit { from, .. }) => Err(Block::Closed { opens: from, is_frozen: freezes().next().is_some() }),
        }
    }

    fn fit(&self, calendars: &[usize], seconds: i64) -> Option<Fit> {
        let (key, mut memo) = ((calendars.to_vec(), seconds), self.survey.memo());
        if let Some(&(asked, fit)) = memo.fits.get(&key)
            && asked <= self.now
            && fit
                .filter(|fit| !fit.is_remote)
                .map_or(Some(asked.plus(DAY)), |fit| fit.until)
                .is_none_or(|until| self.now < until)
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
