//! Makes a scenario from a seed: a small mesh with limits, a few rollouts that compete, and hours of faults.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use waveguide_api::Time;
use waveguide_api::resources::{EXPECTED_DURATION, TIME_ZONE};

const POLICIES: [&str; 3] = ["p", "q", "s"];
const ZONES: [&str; 3] = ["Europe/Oslo", "Europe/London", "Asia/Tokyo"];

struct Dice {
    random: Rng,
    names: Vec<String>,
    links: Vec<[String; 2]>,
}

/// As a scenario file holds it.
pub fn random(seed: u64) -> Value {
    let mut random = Rng::with_seed(seed);
    let names = Vec::from_iter((0..random.usize(3..14)).map(|index| format!("t{index}")));
    let mut dice = Dice { random, names, links: Vec::new() };
    let (targets, mut objects, mut events) = (dice.targets(), dice.limits(), Vec::new());
    let rollouts = Vec::from_iter((0..dice.random.usize(1..4)).map(|index| format!("r{index}")));
    for (index, name) in rollouts.iter().enumerate() {
        let object = if dice.odds(4) { dice.upgrade(name) } else { dice.rollout(name) };
        match index {
            0 => objects.push(object),
            _ => events.push(json!({"at": dice.minutes(0..30), "apply": object})),
        }
    }
    for _ in 0..dice.random.usize(0..30) {
        let mut event = dice.fault(&rollouts, objects.last().is_some_and(|first| first["kind"] == "Rollout"));
        event["at"] = format!("{}s", dice.random.u32(..2 * 3600)).into();
        events.push(event);
    }
    // The clocks of Europe change two days after the first of these starts.
    let start = Time(1_774_566_000).plus(dice.random.i64(0..3 * 86_400));
    json!({
        "start": start, "seed": seed, "attended": true, "runFor": "120d", "reboots": !dice.odds(4), "neighbours": dice.odds(2),
        "policies": POLICIES, "targets": targets, "objects": objects, "events": events,
    })
}

impl Dice {
    /// True once in `n`.
    fn odds(&mut self, n: usize) -> bool {
        self.random.usize(..n) == 0
    }

    fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.random.usize(..among.len())].clone()
    }

    fn name(&mut self) -> String {
        self.names[self.random.usize(..self.names.len())].clone()
    }

    fn minutes(&mut self, range: std::ops::Range<u32>) -> String {
        format!("{}m", self.random.u32(range))
    }

    fn labels(&mut self) -> Value {
        json!({"site": format!("s{}", self.random.usize(..self.names.len() / 2 + 1)), "tier": self.pick(&["a", "a", "b"])})
    }

    fn targets(&mut self) -> Map<String, Value> {
        let names = self.names.clone();
        let entry = |name: String| {
            let zone = json!({TIME_ZONE: self.pick(&ZONES)});
            let annotations = if self.odds(5) { zone } else { json!({}) };
            (
                name,
                json!({"labels": self.labels(), "annotations": annotations, "takes": format!("{}s", self.random.u32(10..400)), "complies": self.odds(5)}),
            )
        };
        names.into_iter().map(entry).collect()
    }

    fn limits(&mut self) -> Vec<Value> {
        let mut objects = Vec::new();
        if !self.odds(5) {
            for index in 1..self.names.len() {
                let parent = if self.odds(2) { index - 1 } else { self.random.usize(..index) };
                self.links.push([self.names[parent].clone(), self.names[index].clone()]);
            }
            let more = Vec::from_iter((0..self.random.usize(..self.names.len())).map(|_| [self.name(), self.name()]));
            self.links.extend(more.into_iter().filter(|[a, b]| a != b));
            let gateways = Vec::from_iter((0..self.random.usize(1..4)).map(|_| self.name()));
            let links = Vec::from_iter(self.links.iter().map(|[a, b]| json!({"a": a, "b": b})));
            objects.push(json!({"kind": "Topology", "name": "mesh", "spec": {"gateways": gateways, "links": links}}));
        }
        for index in 0..self.random.usize(..3) {
            objects.push(self.budget(&format!("b{index}")));
        }
        if self.odds(3) {
            let open = json!([{"start": format!("{:02}:30", self.random.u8(..24)), "duration": self.pick(&["40m", "2h", "9h", "23h"])}]);
            let freezes = if self.odds(3) {
                json!([{"from": "2026-03-28T00:00:00", "until": "2026-03-29T02:30:00"}])
            } else {
                json!([])
            };
            objects.push(json!({"kind": "MaintenanceWindow", "name": "w", "spec": {"timeZone": "Europe/Oslo", "open": open, "freezes": freezes}}));
        }
        objects
    }

    fn budget(&mut self, name: &str) -> Value {
        let spec = self.pick(&[
            json!({"per": "site", "maxUnavailable": 1}),
            json!({"per": "site", "maxUnavailable": 2, "maxDomains": 2}),
            json!({"per": "tier", "maxDomains": 1}),
            json!({"per": "tier", "minAvailable": 1}),
            json!({"maxUnavailable": "50%"}),
            json!({"selector": {"matchLabels": {"tier": "a"}}, "maxUnavailable": 3}),
        ]);
        json!({"kind": "DisruptionBudget", "name": name, "spec": spec})
    }

    fn policies(&mut self) -> Vec<&'static str> {
        let mut policies = POLICIES.to_vec();
        self.random.shuffle(&mut policies);
        policies[..self.random.usize(1..3)].to_vec()
    }

    fn upgrade(&mut self, name: &str) -> Value {
        let strategy = json!({"maxConcurrency": self.random.u8(1..5), "timeout": self.random.u8(30..240)});
        let spec = json!({
            "clusterLabelSelectors": [{}], "managedPolicies": self.policies(), "remediationStrategy": strategy,
            "actions": {"afterCompletion": {"deleteObjects": !self.odds(3)}},
        });
        json!({"kind": "ClusterGroupUpgrade", "name": name, "annotations": {EXPECTED_DURATION: self.minutes(0..20)}, "spec": spec})
    }

    fn rollout(&mut self, name: &str) -> Value {
        let mut spec = json!({
            "selector": {}, "steps": Vec::from_iter(self.policies().into_iter().map(|policy| json!({"policy": policy}))),
            "maxConcurrency": self.pick(&[json!(1), json!(3), json!("50%"), json!("100%"), json!("100%")]),
            "maxFailures": self.pick(&[json!(0), json!(2), json!("30%")]),
            "onFailure": self.pick(&["Halt", "Halt", "Rollback"]), "dependents": self.pick(&["Separately", "Together"]),
            "targetTimeout": self.minutes(12..30), "expectedDuration": self.minutes(0..20), "soak": self.pick(&["0s", "0s", "2m"]),
        });
        match self.random.u8(..4) {
            0 => spec["canaries"] = json!([self.name()]),
            1 => spec["selector"] = json!({"matchLabels": {"tier": "a"}}),
            _ => {}
        }
        if self.odds(3) {
            let first = if self.odds(2) {
                json!({"name": "early", "percent": 30, "soak": "5m"})
            } else {
                json!({"name": "early", "selector": {"matchLabels": {"site": "s0"}}})
            };
            spec["stages"] =
                json!([first, {"name": "late", "percent": 80, "approval": self.pick(&["Manual", "Automatic"])}]);
        }
        if self.odds(4) {
            spec["healthChecks"] = json!([{"prometheus": {"url": "http://localhost", "query": "up"}}]);
        }
        json!({"kind": "Rollout", "name": name, "spec": spec})
    }

    fn fault(&mut self, rollouts: &[String], first_slides: bool) -> Value {
        let (name, rollout) = (self.name(), self.pick(rollouts));
        match self.random.u8(..24) {
            0..4 => json!({"crash": self.random.usize(..8)}),
            4 => json!({"lag": self.pick(&[0, 3, 40])}),
            5 => json!({"garble": self.pick(&[0, 20, 60])}),
            6 => json!({"blind": self.odds(3)}),
            7..10 if !self.links.is_empty() => {
                json!({self.pick(&["cut", "cut", "mend"]): self.pick(&self.links.clone())})
            }
            10..12 => json!({"edit": self.pick(&POLICIES)}),
            12 => json!({"label": {name: self.labels()}}),
            13 => json!({"apply": self.budget("b0")}),
            14 | 15 => {
                json!({"tell": {rollout: self.pick(&["pause", "resume", "resume", "retry", "abort", "rollback", "emergency"])}})
            }
            16 if self.odds(3) => json!({"tell": {rollout: {"force": name}}}),
            18 if first_slides && self.odds(2) => json!({"apply": self.rollout(&rollouts[0])}),
            16 if self.odds(3) => json!({"delete": rollout}),
            // Removing a target of a mesh could strand others for good.
            17 if self.links.is_empty() && name != "t0" => json!({"remove": name}),
            _ => {
                json!({self.pick(&["offline", "online", "online", "brick", "stuck", "sick", "heal", "drift", "hold", "release"]): name})
            }
        }
    }
}
