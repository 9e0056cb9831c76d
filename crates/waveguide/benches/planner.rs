//! Times a sliding rollout against batches, and planning and admitting on a very large fleet. `docs/benchmark.md` has
//! the method.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::{own, run, samples, waveguide};
use serde_json::{Map, Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time, yaml};
use waveguide_planner::{Estate, Objects, Scene, Survey, World, assignment, gate, rollout};
use waveguide_sim::simulator::{self, Scenario};

/// As in the hub.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COPIES: usize = 80;

fn sliding() -> bool {
    let mut random = Rng::with_seed(1);
    let mut normal = || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    let mut seconds = Vec::from_iter(
        (0..3500).map(|index| (600.0 * (0.5 * normal()).exp()) as i64 * if index < 70 { 10 } else { 1 }),
    );
    random.shuffle(&mut seconds);
    let targets = Map::from_iter(
        seconds.iter().enumerate().map(|(index, it)| (format!("t{index}"), json!({"takes": format!("{it}s")}))),
    );
    let ends = |kind: &str, spec: Value| {
        let file =
            json!({"reboots": false, "targets": targets, "objects": [{"kind": kind, "name": "r", "spec": spec}]});
        let outcome = simulator::run(&Scenario::read(file).unwrap(), None);
        assert!(
            outcome.violations.is_empty()
                && outcome.transcript.iter().rev().take(200).any(|line| line.contains("r: Completed"))
        );
        outcome.seconds
    };
    let slides = ends(
        "Rollout",
        json!({"selector": {}, "steps": [{"policy": "p"}], "maxConcurrency": 100, "targetTimeout": "1d"}),
    );
    let strategy = json!({"maxConcurrency": 100, "timeout": 100_000});
    let batches =
        ends("cgu", json!({"clusterLabelSelectors": [{}], "managedPolicies": ["p"], "remediationStrategy": strategy}));
    let most = seconds.iter().sum::<i64>() / 100 + seconds.iter().max().unwrap();
    println!(
        "3,500 targets: a Rollout ends after {slides} s (target: {most} s), and a ClusterGroupUpgrade after {batches} s"
    );
    slides <= most
}

fn planning(fleet: &str) -> bool {
    ["Together", "Separately"].map(|rule| {
        let rollout = own(
            "Rollout",
            "r",
            &format!("selector: {{}}, steps: [{{image: i}}], maxConcurrency: 100%, dependents: {rule}"),
        );
        let (documents, began) = (fleet.to_owned() + &rollout, Instant::now());
        let ran = run(&mut waveguide("plan -f - -o json"), &documents);
        let (seconds, plan) = (began.elapsed().as_secs_f64(), ran.json(0));
        let (targets, batches) = (&plan["targets"], plan["batches"].as_array().unwrap().len());
        println!("{targets} targets, {rule}: {batches} batches, planned in {seconds:.1} s (target: 10 s)");
        seconds < 10.0
    }) == [true; 2]
}

#[derive(Default)]
struct Fleet {
    clusters: Objects<ManagedCluster>,
    reports: Objects<TargetReport>,
    policies: Objects<Policy>,
    upgrades: Objects<ClusterGroupUpgrade>,
    bound: BTreeMap<String, Vec<AssignedPolicy>>,
    placed: BTreeSet<String>,
    ledger: Grants,
    estate: Estate,
}

impl Fleet {
    /// The imported nodes as connected clusters, four to a site, with a running Rollout.
    fn new(documents: &str) -> Self {
        let (mut fleet, name) = (Self::default(), String::from("default.p"));
        let policy = AssignedPolicy { name: name.clone(), revision: "1".into(), ..Default::default() };
        let verdict = PolicyReport {
            name: name.clone(),
            revision: "1".into(),
            compliant: Some(Compliance::NonCompliant),
            ..Default::default()
        };
        for (index, document) in yaml::read(documents.as_bytes()).unwrap().into_iter().enumerate() {
            let key = Key::global(document.value["metadata"]["name"].as_str().unwrap());
            if document.value["kind"] == Topology::KIND {
                fleet.estate.topologies.insert(key, serde_json::from_value(document.value).unwrap());
                continue;
            }
            let (mut cluster, mut report) = (ManagedCluster::at(&key), TargetReport::at(&key));
            cluster.metadata.labels = Some([("site".into(), (index / 4).to_string())].into());
            (report.connection.connected, report.observed.policies) = (true, vec![verdict.clone()]);
            fleet.bound.insert(key.name.clone(), vec![policy.clone()]);
            fleet.estate.assignments.insert(key.clone(), Arc::new(Assignment::at(&key)));
            fleet.clusters.insert(key.clone(), Arc::new(cluster));
            fleet.reports.insert(key, Arc::new(report));
        }
        for (name, spec) in
            [("sites", json!({"per": "site", "maxUnavailable": 4})), ("all", json!({"maxUnavailable": "20%"}))]
        {
            fleet.estate.budgets.insert(
                Key::global(name),
                serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap(),
            );
        }
        let spec = json!({"selector": {}, "steps": [{"policy": "p"}], "maxConcurrency": 1000, "targetTimeout": "1d"});
        let status =
            json!({"phase": "InProgress", "stage": "(rest)", "pinned": [{"step": {"policy": "p"}, "policy": policy}]});
        let rollout = json!({"metadata": {"name": "r", "uid": "r"}, "spec": spec, "status": status});
        fleet.estate.rollouts.insert(Key::global("r"), serde_json::from_value(rollout).unwrap());
        fleet.placed.insert(name);
        fleet
    }

    fn scene(&self) -> Scene<'_> {
        let Self { clusters, reports, policies, upgrades, bound, placed, ledger, estate } = self;
        Scene { world: World { clusters, reports, policies, upgrades, bound, placed, ledger }, estate }
    }

    /// Stores the target's orders, and has its agent carry them out.
    fn obey(&mut self, target: &str) {
        let key = Key::global(target);
        let mut assignment = (*self.estate.assignments[&key]).clone();
        assignment::update(&mut assignment, &self.scene(), &BTreeMap::new());
        let (order, observed) =
            (assignment.spec.grant.clone().unwrap(), &mut Arc::make_mut(self.reports.get_mut(&key).unwrap()).observed);
        let phase = Some(if order.revoked { GrantPhase::Stopped } else { GrantPhase::Running });
        observed.grant = Some(GrantReport { id: order.id, phase, turn: order.turn, ..Default::default() });
        observed.policies[0].compliant = Some(Compliance::Compliant);
        self.estate.assignments.insert(key, Arc::new(assignment));
    }
}

fn admitting(documents: &str) -> bool {
    let (mut fleet, mut survey, mut random) = (Fleet::new(documents), Survey::default(), Rng::with_seed(1));
    let (mut spent, mut rounds) = (Duration::ZERO, 0);
    while rounds == 0 || !fleet.ledger.grants.is_empty() {
        let (began, now) = (Instant::now(), Time(rounds));
        fleet.ledger = gate::sit(&fleet.scene(), &mut survey, now).ledger;
        rollout::review(&fleet.estate.rollouts[&Key::global("r")], &fleet.scene(), &mut survey, now, false);
        (spent, rounds) = (spent + began.elapsed(), rounds + 1);
        let answers = fleet
            .ledger
            .grants
            .iter()
            .filter(|(_, grant)| grant.state == GrantState::Revoked || random.usize(..10) == 0);
        let answers = Vec::from_iter(answers.map(|(target, _)| target.clone()));
        answers.iter().for_each(|target| fleet.obey(target));
        survey.note_targets(answers);
    }
    let (admitted, total) = (fleet.ledger.issued, spent.as_secs_f64() * 1e3);
    assert_eq!(admitted, fleet.clusters.len() as u64);
    let each = total / admitted as f64;
    println!(
        "{admitted} admissions in {rounds} rounds: {each:.3} ms each (target: 0.3 ms), {:.1} ms a round",
        total / rounds as f64
    );
    each < 0.3
}

fn main() -> ExitCode {
    let mut is_met = sliding();
    if let Some(network) = samples().map(|data| data.join("topologies/freifunk-aachen.json")) {
        let copy = |number| run(waveguide(&format!("topology import --prefix c{number}")).arg(&network), "").ok();
        let fleet: String = (0..COPIES).map(copy).collect();
        is_met &= planning(&fleet) & admitting(&fleet);
    }
    ExitCode::from(u8::from(!is_met))
}
