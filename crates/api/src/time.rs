//! Instants and durations as resources write them.

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Whole seconds since 1970, written as RFC 3339. Statuses keep no finer time, so decisions use none either and come
/// out the same after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    /// The last second that RFC 3339 and `jiff` can both write.
    const LAST: i64 = 253_402_207_200;

    pub fn now() -> Self {
        Self(since_1970().as_secs() as i64)
    }

    /// With the milliseconds past that second.
    pub fn now_exactly() -> (Self, u32) {
        let now = since_1970();
        (Self(now.as_secs() as i64), now.subsec_millis())
    }

    pub fn plus(self, seconds: i64) -> Self {
        Self(self.0.saturating_add(seconds).clamp(0, Self::LAST))
    }

    pub fn since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }

    /// How long until this machine's clock reaches the instant.
    pub fn from_now(self) -> Duration {
        Duration::from_secs(self.0.max(0) as u64).saturating_sub(since_1970())
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<jiff::Timestamp>().ok().map(|time| Self(time.as_second()))
    }
}

fn since_1970() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_second(self.0.clamp(0, Self::LAST)).unwrap_or_default().fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::Timestamp::deserialize(deserializer).map(|time| Self(time.as_second()))
    }
}

impl schemars::JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "date-time"})
    }
}

/// The schema format of a [`Span`]. Only Waveguide's own checks see it.
pub(crate) const DURATION: &str = "time-span";

/// A duration as it was written, such as `1h30m`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(extend("format" = DURATION))]
pub struct Span(pub String);

impl Span {
    /// Whole seconds, rounded up.
    pub fn seconds(&self) -> Result<i64, String> {
        parse_duration(crate::clip(&self.0, 80)).map(|span| span.as_secs_f64().ceil() as i64)
    }
}

/// Reads a Go duration such as `10s` or `1h30m`, and also `d` for days.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let bad = || format!("{text:?} is not a duration; write it like 90s, 15m or 1h30m");
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut seconds) = (text, 0.0);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c)).ok_or_else(bad)?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            "d" => 86400.0,
            _ => return Err(bad()),
        };
        seconds += number.parse::<f64>().map_err(|_| bad())? * scale;
        if seconds > 100.0 * 365.0 * 86400.0 {
            return Err(format!("{text:?} is longer than 100 years"));
        }
        if tail.is_empty() {
            return Ok(Duration::from_secs_f64(seconds));
        }
        rest = tail;
    }
}

/// A span as `kubectl` prints ages: `45s`, `3m20s`, `5h`, `12d`.
pub fn brief(seconds: i64) -> String {
    let pair = |big: i64, unit: &str, small: i64, part: &str| match small {
        0 => format!("{big}{unit}"),
        _ => format!("{big}{unit}{small}{part}"),
    };
    match seconds.max(0) {
        s @ ..120 => format!("{s}s"),
        s @ ..600 => pair(s / 60, "m", s % 60, "s"),
        s @ ..10_800 => format!("{}m", s / 60),
        s @ ..28_800 => pair(s / 3600, "h", s / 60 % 60, "m"),
        s @ ..172_800 => format!("{}h", s / 3600),
        s => format!("{}d", s / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_durations() {
        for (text, millis) in [("10s", 10_000), ("1h30m", 5_400_000), ("1.5m", 90_000), ("250ms", 250), ("0", 0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "10", "s", "-1s", "1 h", "1.2.3s", "99999999999999h", "5é"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn far_instants_stay_writable() {
        let far = Time(5).plus(i64::MAX);
        assert_eq!(Time::parse(&far.to_string()), Some(far));
    }
}
