//! Two hubs on one Kubernetes store, under the chart's RBAC, with a simulated fleet in mid-rollout.

use std::collections::BTreeSet;

use super::*;

pub const CLUSTER_COUNT: usize = 12;

pub struct Pair {
    pub api: Kubernetes,
    pub release: Release,
    /// The first one leads, and serves every agent.
    pub hubs: [Process; 2],
    _fleet: Process,
}

impl Pair {
    /// A budget lets two clusters take the policies `p` and `q` at a time.
    pub fn start() -> Self {
        let api = Kubernetes::start();
        api.define(&run(&mut waveguide("crds"), "").ok());
        let release = Release::install(&api, "w", "waveguide-system", "mode=hub");
        let start = || {
            let hub = Process::start(&mut release.command(free_port()));
            hub.logs("the hub is serving");
            hub
        };
        // The token names only the first hub. The agents hear of the second from it.
        let first = start();
        let token = api.waveguide("token create").ok();
        let _fleet =
            Process::start(&mut waveguide(&format!("sim --join {token} --clusters {CLUSTER_COUNT} --delay 500ms")));
        api.shows(FLEET, "/status/available", CLUSTER_COUNT);
        let hubs = [first, start()];
        until("the leader knows of both hubs", || items(&api.get(LEDGER)["spec"]["hubs"]).len() == 2);
        let steps = own("Rollout", "r", "selector: {}, steps: [{policy: p}, {policy: q}], maxConcurrency: 5");
        api.apply(
            &(setting("p", "v") + &setting("q", "v") + &own("DisruptionBudget", "two", "maxUnavailable: 2") + &steps),
        );
        Self { api, release, hubs, _fleet }
    }

    /// How many clusters are done, by their agents' own reports. It fails if those show the budget broken.
    pub fn done(&self) -> usize {
        let reports = self.api.get(REPORTS);
        let [begun, done] = [0, 1].map(|policy| {
            let met = items(&reports["items"])
                .iter()
                .filter(|it| it["observed"]["policies"][policy]["compliant"] == "Compliant");
            BTreeSet::from_iter(met.map(|report| report["metadata"]["name"].to_string()))
        });
        assert!(done.is_subset(&begun) && begun.len() - done.len() <= 2, "{begun:?} {done:?}");
        done.len()
    }

    pub fn reaches(&self, done: usize) {
        until(&format!("{done} clusters are done"), || self.done() >= done);
    }
}
