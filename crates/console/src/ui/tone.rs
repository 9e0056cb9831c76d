//! How a state looks. Each tone has a shape of its own beside its colour, and a badge has the state's word too.

use maud::{Markup, html};

use crate::course::{Class, Part};

/// From what most needs an operator's eye.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Busy,
    Warn,
    Wait,
    Good,
    Idle,
}

impl Tone {
    /// Any word that is not listed is a reason to wait.
    pub fn of(word: &str) -> Self {
        match word {
            "Available" | "Compliant" | "Complete" | "Done" | "InStep" | "FLASHED" | "Synced" | "Succeeded" => {
                Self::Good
            }
            "Unreachable" | "Unavailable" | "Failed" | "TimedOut" | "Dropped" | "Halted" | "Impossible" | "Invalid"
            | "InvalidLimit" | "Unhealthy" | "Reverted" | "Rejected" => Self::Bad,
            _ if word.ends_with("_FAILED") => Self::Bad,
            "NonCompliant" | "Drifted" | "Withheld" | "UnknownHardware" | "Paused" | "Hold" | "Offline" | "Freeze"
            | "AwaitingApproval" | "AwaitingCommit" | "Aborted" | "Interrupted" => Self::Warn,
            "InProgress" | "Working" | "Remediating" | "Soaking" | "RollingBack" | "Undoing" | "DOWNLOADING_IMAGE"
            | "FLASHING_IMAGE" | "Rebooting" | "OnTrial" | "Reverting" | "BackingUp" | "Changing" => Self::Busy,
            "NotJoined" | "NoPolicy" | "NoConfig" | "NoClusters" | "Outside" | "Disabled" | "Suspended" | "NONE"
            | "Skipped" | "NotReached" | "RolledBack" | "Restored" | "Unfinished" => Self::Idle,
            _ => Self::Wait,
        }
    }

    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Busy => "busy",
            Self::Warn => "warn",
            Self::Wait => "wait",
            Self::Good => "good",
            Self::Idle => "idle",
        }
    }

    pub fn icon(self) -> Markup {
        html! { svg class={ "icon " (self.class()) } aria-hidden="true" { use href={ "#" (self.class()) } {} } }
    }

    pub fn badge(self, word: &str) -> Markup {
        html! { span class={ "badge " (self.class()) } { (self.icon()) (super::short(word, 60)) } }
    }
}

impl From<Class> for Tone {
    fn from(class: Class) -> Self {
        Self::of(class.word())
    }
}

/// A target that only waits in a halted rollout must not look like the one that failed.
pub fn standing(part: &Part) -> Markup {
    if part.member.state == "Halted" { Tone::Wait.badge("Halted") } else { badge(&part.member.state) }
}

pub fn badge(word: &str) -> Markup {
    Tone::of(word).badge(word)
}

/// Shares of a whole, by CSS class. The numbers stand beside it.
pub fn bar<'a>(shares: impl IntoIterator<Item = (&'a str, usize)>) -> Markup {
    let shares = Vec::from_iter(shares.into_iter().filter(|(_, count)| *count > 0));
    // A few among thousands still show.
    let least = shares.iter().map(|(_, count)| count).sum::<usize>() / 100;
    let total = shares.iter().map(|(_, count)| least.max(*count)).sum::<usize>().max(1);
    let mut end = 0;
    html! {
        svg.bar viewBox={ "0 0 " (total) " 1" } preserveAspectRatio="none" aria-hidden="true" {
            @for (class, width) in shares.into_iter().map(|(class, count)| (class, count.max(least))) {
                rect class=(class) x=({ end += width; end - width }) width=(width) height="1" {}
            }
        }
    }
}

/// The shapes, on a square of 16.
pub fn symbols() -> Markup {
    let filled = [
        ("good", "M8 1a7 7 0 1 0 0 14A7 7 0 0 0 8 1z", "M5 8.2l2 2 4-4.4"),
        (
            "bad",
            "M3 1.5h10a1.5 1.5 0 0 1 1.5 1.5v10a1.5 1.5 0 0 1-1.5 1.5H3A1.5 1.5 0 0 1 1.5 13V3A1.5 1.5 0 0 1 3 1.5z",
            "M5.5 5.5l5 5m0-5l-5 5",
        ),
        ("warn", "M8 .6L16 14.8H0z", "M8 6v3.5m0 2.6v.1"),
        ("busy", "M8 0l8 8-8 8-8-8z", "M7 5.5L9.5 8 7 10.5"),
    ];
    html! {
        @for (id, shape, sign) in filled {
            symbol id=(id) viewBox="0 0 16 16" { path.solid d=(shape) {} path.sign d=(sign) {} }
        }
        @for (id, sign) in [("wait", "M8 4.8V8l2.2 1.4"), ("idle", "M5.5 8h5")] {
            symbol id=(id) viewBox="0 0 16 16" { circle.hollow cx="8" cy="8" r="6.2" {} path.line d=(sign) {} }
        }
    }
}
