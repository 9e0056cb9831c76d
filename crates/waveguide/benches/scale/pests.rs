//! Clients that would hold up a hub which let them.

use crate::harness::*;

const FLOODERS: usize = 500;
const WATCHERS: usize = 50;
const SLOW_AGENTS: usize = 50;

pub struct Pests {
    _flood: Flood,
    _watchers: Vec<Stalled>,
    _agents: Process,
}

impl Pests {
    pub fn start(hub: &Hub) -> Self {
        let agents =
            Process::start(&mut hub.sim_command(&hub.token(""), &format!("--clusters {SLOW_AGENTS} --prefix slow")));
        hub.is(&format!("slow-{SLOW_AGENTS}"), "Available");
        agents.signal("STOP");
        let watchers = (0..WATCHERS).map(|_| hub.stall(&format!("{REPORTS}?watch=true"))).collect();
        Self { _flood: Flood::start(hub, FLOODERS), _watchers: watchers, _agents: agents }
    }
}
