//! Twelve clusters in a ring with leaves, under two budgets, and a supervisor that starts again whatever has died.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use waveguide_api::token::Token;
use waveguide_sim::record;
use waveguide_sim::simulator::Run;

use super::Fault;
use super::witness::{Verdict, Witness};
use crate::harness::*;

const SIZE: usize = 12;
pub const TIMEOUT_SECONDS: u64 = 20;

/// A process that is started again when it has ended.
pub struct Service {
    pub process: Process,
    launch: Command,
    /// Its data, and the file with the offset of its clock.
    pub disk: PathBuf,
    pub clock: PathBuf,
}

pub struct Rig {
    pub api: Server,
    pub hubs: Vec<Service>,
    pub agents: Vec<Service>,
    /// Between each agent and the first hub.
    pub relays: Vec<Relay>,
    pub random: fastrand::Rng,
    pub counts: BTreeMap<Fault, usize>,
    pub(super) witness: Witness,
    runs: Vec<Run>,
    _store: Option<Kubernetes>,
    folder: tempfile::TempDir,
}

pub fn name(index: usize) -> String {
    format!("n{index}-1")
}

impl Service {
    /// With `is_harsh` it gets a small disk and a clock of its own. That needs a mount namespace, and libfaketime.
    fn start(mut launch: Command, disk: PathBuf, is_harsh: bool) -> Self {
        let clock = disk.with_extension("clock");
        std::fs::create_dir(&disk).unwrap();
        if is_harsh {
            std::fs::write(&clock, "+0").unwrap();
            sh(&format!("mount -t tmpfs -o size=96m none {}", disk.display()));
            launch
                .env("LD_PRELOAD", sh("faketime -m now printenv LD_PRELOAD").trim())
                .env("FAKETIME_TIMESTAMP_FILE", &clock);
            launch.envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
        }
        Self { process: Process::start(&mut launch), launch, disk, clock }
    }

    fn keep_up(&mut self) {
        if !self.process.is_running() {
            assert!(!self.process.log().contains("panicked") && !self.process.log().contains("refuses this agent"));
            self.process = Process::start(&mut self.launch);
        }
    }
}

impl Rig {
    pub fn start(store: Store, seed: u64, is_harsh: bool) -> Self {
        let (folder, store) = (tempfile::tempdir().unwrap(), (store == Store::Kubernetes).then(Kubernetes::start));
        store.iter().for_each(|store| store.define(&run(&mut waveguide("crds"), "").ok()));
        let ports = Vec::from_iter((0..1 + usize::from(store.is_some())).map(|_| free_port()));
        let hub = |port: &u16| {
            let disk = folder.path().join(format!("hub-{port}"));
            let mut launch = waveguide(&format!("hub --listen 127.0.0.1:{port} --data-dir {}", disk.display()));
            store.iter().for_each(|store| _ = launch.arg("--kubeconfig").arg(&store.kubeconfig));
            let hub = Service::start(launch, disk, is_harsh);
            hub.process.logs("the hub is serving");
            hub
        };
        let hubs = Vec::from_iter(ports.iter().map(hub));
        let api =
            store.as_ref().map_or(Server { kubeconfig: hubs[0].disk.join("admin.kubeconfig") }, |it| it.api.clone());
        declare(&api);

        let token = Token::decode(&api.waveguide("token create").ok()).unwrap();
        let relays = Vec::from_iter((0..SIZE).map(|_| Relay::before(ports[0])));
        let agent = |(index, relay): (usize, &Relay)| {
            let (token, disk) = (Token { hubs: vec![relay.url()], ..token.clone() }, folder.path().join(name(index)));
            let mut launch = waveguide(&format!(
                "sim --join {} --clusters 1 --prefix n{index} --delay 400ms --record deeds",
                token.encode()
            ));
            launch.current_dir(&folder).arg("--state-dir").arg(&disk);
            Service::start(launch, disk, is_harsh)
        };
        let agents = relays.iter().enumerate().map(agent).collect();
        api.shows(FLEET, "/status/available", SIZE);
        let (witness, random) =
            (Witness::start(&api, folder.path().join("deeds"), SIZE), fastrand::Rng::with_seed(seed));
        Self {
            api,
            hubs,
            agents,
            relays,
            random,
            counts: BTreeMap::new(),
            witness,
            runs: Vec::new(),
            _store: store,
            folder,
        }
    }

    /// Supervises until the condition holds.
    #[track_caller]
    pub fn attend(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !holds(self) {
            assert!(
                began.elapsed() < Duration::from_secs(300),
                "gave up waiting until {what}: {}",
                self.api.waveguide("status").out
            );
            std::thread::sleep(Duration::from_millis(40));
            self.hubs.iter_mut().chain(&mut self.agents).for_each(Service::keep_up);
        }
    }

    /// Two Rollouts of two steps each, at once. A fault follows soon after each write that begins, while there are any.
    pub fn round(&mut self, faults: &mut dyn Iterator<Item = Fault>) {
        let (number, applied) = (self.runs.len() / 2, record::now());
        let mut documents =
            String::from_iter(["a1", "a2", "b1", "b2"].map(|policy| setting(policy, &format!("v{number}"))));
        for side in ["a", "b"] {
            let terms = format!("maxConcurrency: 2, maxFailures: {SIZE}, targetTimeout: {TIMEOUT_SECONDS}s");
            documents += &own(
                "Rollout",
                &format!("{side}{number}"),
                &format!("selector: {{}}, steps: [{{policy: {side}1}}, {{policy: {side}2}}], {terms}"),
            );
        }
        self.attend("the hub takes the rollouts", |rig| rig.api.waveguide_with("apply -f -", &documents).code == 0);
        let (mut open, mut seen) = (vec!["a", "b"], self.witness.begun());
        while !open.is_empty() {
            let (mut changing, mut asked) = (None, Instant::now());
            self.attend("a write begins, or the rollouts end", |rig| {
                let earlier = std::mem::replace(&mut seen, rig.witness.begun());
                changing = (0..SIZE).find(|index| seen[*index] > earlier[*index]);
                if asked.elapsed() > Duration::from_millis(400) {
                    open.retain(|side| !rig.follow(side, number, applied));
                    asked = Instant::now();
                }
                changing.is_some() || open.is_empty()
            });
            if let Some((target, fault)) = changing.and_then(|target| Some((target, faults.next()?))) {
                std::thread::sleep(Duration::from_millis(self.random.u64(..500)));
                self.inflict(fault, target);
                *self.counts.entry(fault).or_default() += 1;
                seen = self.witness.begun();
            }
        }
    }

    /// Says whether the rollout is complete. One that has failed somewhere is retried, as an operator would.
    fn follow(&mut self, side: &str, number: usize, applied: f64) -> bool {
        let rollout = self.api.get(&format!("{ROLLOUTS}/{side}{number}"));
        if rollout["status"]["phase"] == "Complete" {
            let changes = [1, 2].map(|step| format!("{side}{step}=v{number}")).into();
            self.runs.push(Run {
                rollout: serde_json::from_value(rollout).unwrap(),
                changes,
                applied,
                complete: record::now(),
            });
            return true;
        } else if rollout["status"]["counts"]["failed"] != Value::Null {
            self.api.waveguide(&format!("rollout retry {side}{number}"));
        }
        false
    }

    pub fn verdict(mut self) -> Verdict {
        self.attend("the store answers", |rig| !rig.api.get(FLEET).is_null());
        let verdict = self.witness.conclude(&self.api, self.runs);
        let disks = Vec::from_iter(
            self.hubs.drain(..).chain(self.agents.drain(..)).filter(|it| it.clock.exists()).map(|it| it.disk),
        );
        disks.iter().for_each(|disk| _ = sh(&format!("umount {}", disk.display())));
        drop(self.folder);
        verdict
    }
}

/// The even ones form a ring with two gateways, and each has the next one behind it. A site is two such pairs.
fn declare(api: &Server) {
    let cluster = |index: usize| {
        let metadata = json!({"name": name(index), "labels": {"site": format!("s{}", index / 4)}});
        let spec = json!({"hubAcceptsClient": true, "leaseDurationSeconds": 6});
        format!(
            "---\n{}\n",
            json!({"apiVersion": "cluster.open-cluster-management.io/v1", "kind": "ManagedCluster", "metadata": metadata, "spec": spec})
        )
    };
    let links = (0..SIZE)
        .map(|index| format!("{}:{} ", name(index), name(if index % 2 == 0 { (index + 2) % SIZE } else { index - 1 })));
    let limits = topology(&[name(0), name(6)].join(", "), &String::from_iter(links))
        + &own("DisruptionBudget", "site", "per: site, maxUnavailable: 2")
        + &own("DisruptionBudget", "all", "maxUnavailable: 4");
    api.apply(&(String::from_iter((0..SIZE).map(cluster)) + &limits));
}
