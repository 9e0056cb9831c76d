//! A trial, of an image or of a config, must leave the network no worse than it found it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use waveguide_api::resources::{NETWORK_FAULT, NetworkReport, SessionState};

use crate::state::Kept;

/// A session that is down for less than this still counts: it may be on its way back from the change before.
const FORGETTING: Duration = Duration::from_secs(60);

/// The network before the trial. It is stored, as the image on trial is held to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Baseline {
    sessions: usize,
    faults: Vec<String>,
    #[serde(skip)]
    lower_since: Option<Instant>,
}

impl Kept for Baseline {
    const FILE: &str = "network-baseline.json";
}

impl Baseline {
    /// Outside a trial. `None` is an agent that does not keep the network. Says whether there is something to store.
    pub fn note(&mut self, report: Option<&NetworkReport>, now: Instant) -> bool {
        let pop = report.and_then(|it| it.pop.as_ref());
        let (up, configured) = pop.map_or((0, 0), |it| (it.established(), it.sessions.len()));
        self.lower_since = (up < self.sessions).then(|| self.lower_since.unwrap_or(now));
        let is_recent = self.lower_since.is_some_and(|since| now.duration_since(since) < FORGETTING);
        let sessions = if is_recent { self.sessions.min(configured) } else { up };
        let faults = report.map(|it| it.faults.clone()).unwrap_or_default();
        (std::mem::replace(&mut self.sessions, sessions), std::mem::replace(&mut self.faults, faults.clone()))
            != (sessions, faults)
    }

    pub fn new_fault(&self, report: &NetworkReport) -> Option<String> {
        let fault = report.faults.iter().find(|it| !self.faults.contains(it))?;
        Some(format!("{NETWORK_FAULT}is not set up: {fault}"))
    }

    /// Why a trial cannot be confirmed yet. It takes as many sessions as before, unless the config now has fewer.
    pub fn doubt(&self, report: Option<&NetworkReport>) -> Option<String> {
        let Some(report) = report else {
            return (self.sessions > 0).then(|| format!("{NETWORK_FAULT}had BGP sessions, and is no longer kept"));
        };
        let lacking = report.pop.as_ref().filter(|it| it.established() < self.sessions.min(it.sessions.len()));
        let lacking = lacking.map(|pop| {
            let down = pop.sessions.iter().filter(|it| it.state != SessionState::Established).map(|it| &*it.neighbour);
            format!("{NETWORK_FAULT}does not have its BGP sessions back; down: {}", Vec::from_iter(down).join(", "))
        });
        self.new_fault(report).or(lacking)
    }
}

#[test]
fn a_trial_needs_the_sessions_that_were_up() {
    use waveguide_api::resources::{BgpSession, PopReport};
    let report = |states: &str| {
        let state = |it| if it == '+' { SessionState::Established } else { SessionState::Down };
        let sessions = states.chars().map(|it| BgpSession { state: state(it), ..Default::default() }).collect();
        NetworkReport { pop: Some(PopReport { sessions, ..Default::default() }), ..Default::default() }
    };
    let (mut baseline, now) = (Baseline::default(), Instant::now());
    let passes = |baseline: &Baseline, states| baseline.doubt(Some(&report(states))).is_none();
    assert!(baseline.note(Some(&report("++-")), now) && baseline.doubt(None).is_some());
    assert_eq!(["++-", "+--", "+", "-", ""].map(|it| passes(&baseline, it)), [true, false, true, false, true]);
    assert!(!baseline.note(Some(&report("+--")), now) && !passes(&baseline, "+--"));
    assert!(baseline.note(Some(&report("+--")), now + FORGETTING) && passes(&baseline, "+--"));
    assert!(baseline.note(None, now) && baseline.doubt(None).is_none());
}
