//! When a target may be changed, and when several may be at once.

use std::ops::Range;

use jiff::civil::{Time as TimeOfDay, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use waveguide_api::Time;
use waveguide_api::calendar::Moment;

const DAY: i64 = 86_400;
/// What does not happen within this much unfrozen time never will: it spans every change of the clocks.
const HORIZON: i64 = 400 * DAY;
/// Windows repeat weekly. Those that do not meet within this much unfrozen time do so only by a change of the clocks.
const SOON: i64 = 35 * DAY;
const FOREVER: Time = Time(i64::MAX);

#[derive(Debug)]
pub(super) struct Weekly {
    /// Empty: every day.
    pub days: Vec<Weekday>,
    pub start: TimeOfDay,
    pub seconds: i64,
    pub zone: TimeZone,
}

#[derive(Debug)]
pub struct Frozen {
    pub span: Range<Time>,
    pub window: String,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Calendar {
    /// The windows behind it, each with the zone that it is read in.
    pub windows: Vec<String>,
    /// Empty: always open.
    pub(super) openings: Vec<Weekly>,
    pub(super) freezes: Vec<Frozen>,
}

/// The time in which a step may start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    pub from: Time,
    /// The first moment at which it no longer fits. `None`: nothing closes.
    pub until: Option<Time>,
    /// It is so far off that an operator should know of it, and may pass it.
    pub is_remote: bool,
}

impl Weekly {
    /// The first of its openings that has not ended at `time`.
    fn after(&self, time: Time) -> Option<Range<Time>> {
        let earliest = Timestamp::from_second(time.0 - self.seconds - 2 * 3600).ok()?;
        let days = self.zone.to_datetime(earliest).date().series(1.day()).take(17);
        let days = days.filter(|day| self.days.is_empty() || self.days.contains(&day.weekday()));
        let starts = days.map(|day| Moment::Local(day.to_datetime(self.start)).at(&self.zone));
        starts.map(|start| start..start.plus(self.seconds)).find(|opening| opening.end > time)
    }
}

impl Calendar {
    pub fn freeze_at(&self, time: Time) -> Option<&Frozen> {
        self.freezes.iter().filter(|freeze| freeze.span.contains(&time)).max_by_key(|freeze| freeze.span.end)
    }

    /// The first freeze that begins in the span.
    pub fn freeze_in(&self, span: Range<Time>) -> Option<&Frozen> {
        self.freezes.iter().filter(|freeze| span.contains(&freeze.span.start)).min_by_key(|freeze| freeze.span.start)
    }

    /// From `time` on, the first stretch in which it is open. Openings that touch are one.
    pub fn stretch(&self, mut time: Time) -> Option<Range<Time>> {
        let next = |time: Time| self.openings.iter().filter_map(move |opening| opening.after(time));
        loop {
            if !self.openings.is_empty() {
                time = next(time).map(|opening| opening.start).min()?.max(time);
            }
            match self.freeze_at(time) {
                Some(freeze) => time = freeze.span.end,
                None => break,
            }
        }
        let frozen = self.freeze_in(time..FOREVER).map_or(FOREVER, |freeze| freeze.span.start);
        let mut end = if self.openings.is_empty() { FOREVER } else { time };
        while end < frozen
            && let Some(later) = next(end).filter(|opening| opening.start <= end).map(|opening| opening.end).max()
        {
            end = if later.since(time) > HORIZON { FOREVER } else { later };
        }
        Some(time..end.min(frozen))
    }
}

/// The first time from `now` on at which all calendars stay open for `seconds`. `None` if there is none.
pub fn earliest_fit(calendars: &[&Calendar], now: Time, seconds: i64) -> Option<Fit> {
    let (mut from, mut searched, seconds) = (now, 0, seconds.max(1));
    while searched < HORIZON {
        let stretches = calendars.iter().map(|calendar| calendar.stretch(from)).collect::<Option<Vec<_>>>()?;
        let start = stretches.iter().map(|stretch| stretch.start).max().unwrap_or(from);
        let end = stretches.iter().map(|stretch| stretch.end).min().unwrap_or(FOREVER);
        if end.since(start) >= seconds {
            return Some(Fit {
                from: start,
                until: (end != FOREVER).then(|| end.plus(1 - seconds)),
                is_remote: searched > SOON,
            });
        }
        // A jump of more than a week is a freeze.
        searched += start.max(end).since(from).clamp(1, 7 * DAY);
        from = start.max(end);
    }
    None
}
