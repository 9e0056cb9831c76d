//! What is done to a rig. Each fault strikes while a target is being changed, and ends once it has had its effect.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Rig;
use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(dead_code, reason = "the benchmark uses the rest")]
pub enum Fault {
    KillHub,
    KillAgent,
    /// Kills the hub and every agent.
    PowerCut,
    /// The target's packets vanish until the hub has given it up.
    Partition,
    HubDiskFull,
    AgentDiskFull,
    HubClockJump,
    AgentClockJump,
    /// The leader stands still until another hub has taken over, and then runs on.
    FreezeLeader,
}

fn fill(disk: &Path) -> tempfile::NamedTempFile {
    let mut ballast = tempfile::NamedTempFile::new_in(disk).unwrap();
    while ballast.write_all(&[1; 1 << 16]).is_ok() {}
    ballast
}

impl Rig {
    fn leader(&self) -> usize {
        let lease = self.api.get("/apis/coordination.k8s.io/v1/namespaces/waveguide-system/leases/waveguide-leader");
        let port = lease["spec"]["holderIdentity"].as_str().and_then(|it| it.split([':', '_']).nth_back(1));
        self.hubs.iter().position(|hub| port.is_some_and(|port| hub.disk.ends_with(format!("hub-{port}")))).unwrap_or(0)
    }

    fn pass(&mut self, time: Duration) {
        let began = Instant::now();
        self.attend("some time has passed", |_| began.elapsed() > time);
    }

    pub(super) fn inflict(&mut self, fault: Fault, target: usize) {
        let offset = self.random.choice(["+0", "+90", "-90", "+3600", "-3600", "+100d"]).unwrap();
        match fault {
            Fault::KillHub => {
                let leader = self.leader();
                self.hubs[leader].process.kill();
            }
            Fault::KillAgent => self.agents[target].process.kill(),
            Fault::PowerCut => self.hubs.iter_mut().chain(&mut self.agents).for_each(|it| it.process.kill()),
            Fault::Partition => {
                self.relays[target].cut(true);
                self.attend("the hub misses the target", |rig| rig.witness.is_away(target));
                let longer = Duration::from_secs(self.random.u64(..20));
                self.pass(longer);
                self.relays[target].cut(false);
            }
            Fault::HubDiskFull => {
                let _ballast = fill(&self.hubs[0].disk);
                // The database first uses up the room that its files have already.
                for size in [1_000_000, 10_000, 1] {
                    self.attend("the store refuses a write", |rig| {
                        let data = json!({"key": String::from_iter((0..size).map(|_| rig.random.alphanumeric()))});
                        let created =
                            rig.api.raw("POST", CONFIG_MAPS, &json!({"metadata": {"name": "filler"}, "data": data}));
                        [created.0, rig.api.raw("DELETE", &format!("{CONFIG_MAPS}/filler"), &json!({})).0]
                            .contains(&500)
                    });
                }
                self.pass(Duration::from_secs(3));
            }
            Fault::AgentDiskFull => {
                let _ballast = fill(&self.agents[target].disk);
                self.pass(Duration::from_secs(3));
            }
            Fault::HubClockJump => set_clock(&self.hubs[0].clock, offset),
            Fault::AgentClockJump => set_clock(&self.agents[target].clock, offset),
            Fault::FreezeLeader => {
                let leader = self.leader();
                self.hubs[leader].process.signal("STOP");
                self.attend("another hub leads", |rig| rig.leader() != leader);
                let longer = Duration::from_millis(self.random.u64(..3000));
                self.pass(longer);
                self.hubs[leader].process.signal("CONT");
            }
        }
    }
}

/// To another offset than it has, and in one step.
fn set_clock(file: &Path, offset: &str) {
    let offset = if std::fs::read_to_string(file).unwrap() == offset { "+7200" } else { offset };
    std::fs::write(file.with_extension("next"), offset)
        .and_then(|()| std::fs::rename(file.with_extension("next"), file))
        .unwrap();
}
