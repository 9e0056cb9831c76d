//! A number of targets, written as a count or as a share of them.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// As it was written: `50` or `"5%"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Number(i64),
    Text(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Count(usize),
    /// In millionths.
    Part(usize),
}

const WHOLE: usize = 1_000_000;

impl Amount {
    pub fn share(&self) -> Result<Share, String> {
        let text = self.to_string();
        let bad = |why: &str| format!("{:?} {why}", crate::clip(&text, 80));
        let unreadable = || bad("is neither a count nor a percentage; write it like 3 or \"10%\"");
        let Some(number) = text.strip_suffix('%') else {
            let count = text.parse::<i64>().map_err(|_| unreadable())?;
            return usize::try_from(count).map(Share::Count).map_err(|_| bad("is negative; write 0 or more"));
        };
        match number.parse::<f64>() {
            Ok(percent) if (0.0..=100.0).contains(&percent) => Ok(Share::Part((percent * 1e4).round() as usize)),
            Ok(percent) if percent.is_finite() => Err(bad("is not a percentage from 0% to 100%")),
            _ => Err(unreadable()),
        }
    }

    /// For a field that is a percentage with or without the sign.
    pub fn percentage(&self) -> Result<Share, String> {
        Self::Text(format!("{}%", self.to_string().trim_end_matches('%'))).share()
    }
}

impl Share {
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Part(0))
    }

    pub fn rounded_down(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Part(part) => total * part / WHOLE,
        }
    }

    pub fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Part(part) => (total * part).div_ceil(WHOLE),
        }
    }

    /// Rounded down, but only zero itself allows none.
    pub fn limit(self, total: usize) -> usize {
        self.rounded_down(total).max(usize::from(!self.is_zero()))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl schemars::JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "format": "int-or-string"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_round_towards_safety() {
        let share = |text: &str| Amount::Text(text.into()).share();
        for (text, limit, down, up) in [("10%", 2, 2, 3), ("0.5%", 1, 0, 1), ("0%", 0, 0, 0), ("7", 7, 7, 7)] {
            let share = share(text).unwrap();
            assert_eq!((share.limit(29), share.rounded_down(29), share.rounded_up(29)), (limit, down, up), "{text}");
        }
        for text in ["", "%", "101%", "-1%", "-1", "ten", "5 %", "NaN%", "1.5"] {
            assert!(share(text).is_err(), "{text}");
        }
    }
}
