//! The days, times and zones that a MaintenanceWindow is written in.

use jiff::civil::{DateTime, Time as TimeOfDay, Weekday};
use jiff::tz::TimeZone;

use crate::{Time, clip, names};

pub fn zone(name: &str) -> Result<TimeZone, String> {
    jiff::tz::db().get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known = Vec::from_iter(jiff::tz::db().available().map(|zone| zone.to_string()));
        let example = names::closest(name, known.iter().map(String::as_str));
        let advice = example.map_or("use an IANA name such as Europe/Oslo".into(), |it| format!("did you mean {it}?"));
        format!("{:?} is an unknown time zone; {advice}", clip(name, 80))
    })
}

pub fn weekday(text: &str) -> Result<Weekday, String> {
    let days = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    let found = days.iter().position(|day| [*day, &day[..3]].iter().any(|name| name.eq_ignore_ascii_case(text)));
    found
        .and_then(|offset| Weekday::from_monday_zero_offset(offset as i8).ok())
        .ok_or_else(|| format!("{:?} is not a day; use Mon, Tue, Wed, Thu, Fri, Sat or Sun", clip(text, 80)))
}

pub fn time_of_day(text: &str) -> Result<TimeOfDay, String> {
    TimeOfDay::strptime("%H:%M", text)
        .or_else(|_| TimeOfDay::strptime("%H:%M:%S", text))
        .map_err(|_| format!("{:?} is not a time of day; write it from \"00:00\" to \"23:59\"", clip(text, 80)))
}

/// One end of a freeze.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// On each target's own clock.
    Local(DateTime),
    /// It was written with an offset.
    Fixed(Time),
}

impl Moment {
    pub fn parse(text: &str) -> Result<Self, String> {
        let local = || text.parse().ok().filter(|time: &DateTime| (1970..9000).contains(&time.year()));
        Time::parse(text).map(Self::Fixed).or_else(|| local().map(Self::Local)).ok_or_else(|| {
            format!(
                "{:?} is not a date and time from 1970 to 8999; write it like \"2026-12-20T00:00:00\"",
                clip(text, 80)
            )
        })
    }

    /// As in RFC 5545: a time that the clocks skip comes as much later as they jump, and one that they repeat comes
    /// the first time.
    pub fn at(self, zone: &TimeZone) -> Time {
        match self {
            Self::Fixed(time) => time,
            Self::Local(time) => Time(zone.to_timestamp(time).map_or(i64::MAX, |time| time.as_second())).plus(0),
        }
    }
}
