//! What every part declares and waits for.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::*;

pub const FIVE: [&str; 5] = ["p1", "p2", "p3", "p4", "p5"];

/// Networks of 100. In each, 20 targets form a ring with links to the next two, four of them are gateways, and each has
/// four targets behind it. A site has 10 targets and a region 1,000.
pub fn declare(api: &Server, size: usize) {
    let name = |index: usize| format!("sim-{}", index + 1);
    let cluster = |index: usize| {
        let labels = json!({"region": format!("r{}", index / 1000), "site": format!("s{}", index / 10)});
        json!({"metadata": {"name": name(index), "labels": labels}})
    };
    api.create_all(CLUSTERS, (0..size).map(cluster));
    let mut graphs = String::new();
    for region in 0..size / 1000 {
        let all = region * 1000..(region + 1) * 1000;
        let links = all.clone().flat_map(|index| {
            let next = |steps: usize| index / 100 * 100 + (index + 5 * steps) % 100;
            let others = if index % 5 == 0 { vec![next(1), next(2)] } else { vec![index / 5 * 5] };
            others.into_iter().map(move |other| format!("{}:{} ", name(index), name(other)))
        });
        let gateways = Vec::from_iter(all.step_by(25).map(name)).join(", ");
        graphs += &topology(&gateways, &String::from_iter(links)).replace("name: t", &format!("name: r{region}"));
    }
    api.apply(&graphs);
    api.apply(&own("DisruptionBudget", "site", "per: site, maxUnavailable: 5"));
    api.apply(&own("DisruptionBudget", "region", "per: region, maxUnavailable: 25%"));
}

/// Gives the seconds that it took.
pub fn patiently(what: &str, mut holds: impl FnMut() -> bool) -> f64 {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(900), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
    began.elapsed().as_secs_f64()
}

pub fn await_totals(api: &Server, pointer: &str, count: usize) {
    let session = api.session();
    patiently(pointer, || session.get(FLEET)["status"].pointer(pointer) == Some(&count.into()));
}

/// Declares inform policies, and waits until every cluster has drifted from them.
pub fn drift(api: &Server, policies: &[&str], size: usize) {
    api.apply(&String::from_iter(policies.iter().map(|name| setting(name, "wanted"))));
    for name in policies {
        patiently("every cluster has judged", || {
            std::thread::sleep(Duration::from_secs(1));
            api.get(&format!("{POLICIES}/{name}"))["status"]["counts"]["nonCompliant"] == size
        });
    }
}

/// The seconds from applying a Rollout until it has done every target. `meanwhile` gets each status.
pub fn roll_out(api: &Server, name: &str, document: &str, size: usize, mut meanwhile: impl FnMut(&Value)) -> f64 {
    let (began, session) = (Instant::now(), api.session());
    api.apply(document);
    patiently("the rollout ends", || {
        let status = session.get(&format!("{ROLLOUTS}/{name}"))["status"].take();
        assert!(status["counts"]["failed"].is_null(), "{status}");
        assert!(status["phase"] != "Complete" || status["counts"]["done"] == size, "{status}");
        meanwhile(&status);
        status["phase"] == "Complete"
    });
    began.elapsed().as_secs_f64()
}
