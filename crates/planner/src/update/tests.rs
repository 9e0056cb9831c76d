use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use waveguide_api::release::{Minor, Version};
use waveguide_api::resources::*;
use waveguide_policy::updates::{Terms, blockers};

use super::*;

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

/// Each edge is `FROM>TO`, and then `!RISK` if it always applies or `?RISK` if a query decides.
fn answer(edges: &str) -> Value {
    let (mut nodes, mut plain, mut conditional) = (Vec::new(), Vec::new(), Vec::new());
    for edge in edges.split_whitespace() {
        let words = Vec::from_iter(edge.split(['>', '!', '?']));
        nodes.extend(words[..2].iter().map(|it| json!({"version": it, "payload": format!("image:{it}")})));
        let rules = json!([{"type": "New"}, {"type": if edge.contains('!') { "Always" } else { "PromQL" }}]);
        match words.get(2) {
            None => plain.push([nodes.len() - 2, nodes.len() - 1]),
            Some(name) => conditional.push(json!({"edges": [{"from": words[0], "to": words[1]}], "risks": [{"name": name, "matchingRules": rules}]})),
        }
    }
    json!({"nodes": nodes, "edges": plain, "conditionalEdges": conditional})
}

fn way(answer: &Value, from: &str, to: &str, exposure: Exposure) -> String {
    let (graph, from, to) = (Graph::read(answer.to_string().as_bytes()).unwrap(), version(from), version(to));
    match graph.path(&from, &to, exposure) {
        Ok(hops) => Vec::from_iter(hops.iter().map(ToString::to_string)).join(" "),
        Err(refusal) => refusal.explain(&from, &to, "it").reason.to_string(),
    }
}

#[test]
fn a_path_takes_only_hops_that_a_cluster_would() {
    for (edges, wanted) in [
        ("4.1.1>4.1.9 4.1.1>4.1.10 4.1.9>4.2.0 4.1.10>4.2.0", "4.1.10 4.2.0"),
        ("4.1.1>4.2.0!A 4.1.1>4.1.2 4.1.2>4.2.0", "4.1.2 4.2.0"),
        ("4.1.1>4.2.0 4.1.1>4.2.0!A", "UnacceptedRisk"),
        ("4.1.1>4.2.0!A 4.1.1>4.2.0!B", "NoPath"),
        ("4.1.1>4.2.1 4.2.1>4.2.0", "NoPath"),
        ("4.1.1>4.2.0-rc.1 4.2.0-rc.1>4.2.0+amd64", "4.2.0-rc.1 4.2.0"),
        ("4.1.2>4.2.0", "VersionNotInChannel"),
    ] {
        assert_eq!(way(&answer(edges), "4.1.1", "4.2.0", Exposure::default()), wanted, "{edges}");
    }
    assert_eq!(way(&answer("4.1.1>4.3.0"), "4.1.1", "4.3.0", Exposure::default()), "NoPath");
    assert_eq!(way(&answer("4.1.1>4.2.0"), "4.2.0", "4.1.1", Exposure::default()), "Downgrade");
}

#[test]
fn a_cluster_clears_only_the_risks_that_a_query_decides() {
    let (names, running) = (["A".to_owned()], version("4.1.1"));
    let way = |edges, exposure| way(&answer(edges), "4.1.1", "4.1.3", exposure);
    let cleared = Exposure { cleared: &names, ..Exposure::default() };
    assert_eq!([way("4.1.1>4.1.3?A", cleared), way("4.1.1>4.1.3!A", cleared)], ["4.1.3", "UnacceptedRisk"]);
    assert_eq!(way("4.1.1>4.1.3!A", Exposure { accepted: &names, ..Exposure::default() }), "4.1.3");

    // The first hop must be one that its own service offers, and recommends.
    let offers = [UpdateOffer { version: "4.1.2".into(), risks: names.to_vec() }];
    let own = Exposure { offers: Some((&running, &offers)), ..Exposure::default() };
    let edges = "4.1.1>4.1.3 4.1.1>4.1.2 4.1.2>4.1.3";
    assert_eq!([way(edges, own), way(edges, Exposure { accepted: &names, ..own })], ["UnacceptedRisk", "4.1.2 4.1.3"]);
}

#[test]
fn a_broken_graph_is_refused_by_its_field() {
    for (pointer, value, error) in [
        ("/nodes/1/version", json!("latest"), "nodes[1].version"),
        ("/nodes/1/payload", json!(" "), "nodes[1].payload: is empty"),
        ("/nodes/2/payload", json!("other"), "4.1.2 is listed with two images"),
        ("/edges/0/1", json!(4), "edges[0]: there are only 4 nodes"),
        ("/edges/0/1", json!(-1), "line 1"),
        ("/conditionalEdges/0/edges/0/to", json!("4.9.9"), "conditionalEdges[0].edges: the target 4.9.9 is no node"),
        ("", json!("text"), "expected an update graph"),
    ] {
        let mut broken = answer("4.1.1>4.1.2 4.1.2>4.1.3!A");
        *broken.pointer_mut(pointer).unwrap() = value;
        let why = Graph::read(broken.to_string().as_bytes()).unwrap_err();
        assert!(why.contains(error), "{why}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_path_is_the_best_of_all(edges in prop::collection::btree_map((0..9u32, 0..9u32), prop::bool::weighted(0.2), 0..60)) {
        let name = |at: u32| format!("4.{}.{}", at / 3, at % 3 + 8);
        let words = edges.iter().map(|((from, to), is_risky)| format!(" {}>{}{}", name(*from), name(*to), if *is_risky { "!A" } else { "" }));
        let graph = answer(&format!("4.2.10>4.0.8{}", String::from_iter(words)));
        let best = |allows_risk: bool| {
            let is_usable = |(from, to): (u32, &u32)| to / 3 <= from / 3 + 1 && edges.get(&(from, *to)).is_some_and(|is_risky| allows_risk || !is_risky);
            let all = (0..128).map(|chosen| Vec::from_iter((1..9u32).filter(|at| (chosen | 128) >> (at - 1) & 1 == 1)));
            let usable = all.filter(|hops| [0].into_iter().chain(hops.iter().copied()).zip(hops).all(is_usable));
            usable.max_by_key(|hops| (std::cmp::Reverse(hops.len()), hops.clone()))
        };
        let refusal = if best(true).is_some() { "UnacceptedRisk" } else { "NoPath" };
        let wanted = best(false).map_or(refusal.into(), |hops| Vec::from_iter(hops.into_iter().map(name)).join(" "));
        prop_assert_eq!(way(&graph, "4.0.8", "4.2.10", Exposure::default()), wanted);
    }
}

#[test]
fn checks_cover_every_minor_on_the_way() {
    let ceiling = |max| json!({"ceilings": [{"csv": "n/radio", "package": "radio", "max": max}]});
    let pool = |pool: Value| json!({"pools": [pool]});
    for (facts, hops, wanted) in [
        (ceiling("4.10"), "4.9.1 4.10.1", ""),
        (ceiling("4.9"), "4.9.1 4.10.1", "IncompatibleOperator"),
        (ceiling("soon"), "4.9.1", "IncompatibleOperator"),
        (ceiling("4.8"), "4.8.9", ""),
        (json!({"gates": ["ack-4.8-x"], "notUpgradeable": "gate"}), "4.9.1", "MissingAcknowledgement"),
        (json!({"gates": ["ack-4.8-x"], "notUpgradeable": "gate"}), "4.8.9", ""),
        (json!({"gates": ["listed"], "notUpgradeable": "gate"}), "4.9.1", ""),
        (json!({"gates": ["listed"], "notUpgradeable": "two", "objections": ["etcd"]}), "4.9.1", "NotUpgradeable"),
        (json!({"gates": ["listed"], "notUpgradeable": "MultipleReasons: two"}), "4.9.1", "NotUpgradeable"),
        (json!({"notUpgradeable": "why"}), "4.9.1", "NotUpgradeable"),
        (json!({"running": "4.8.5"}), "4.8.9", "ClusterBusy"),
        (json!({"kubelet": "v1.20.4"}), "4.9.1", "VersionSkew"),
        (pool(json!({"degraded": "why"})), "4.8.9", "DegradedPool"),
        (pool(json!({"isPaused": true, "isRequired": true})), "4.8.9", "NotUpgradeable"),
        (pool(json!({"isPaused": true, "machines": 1})), "4.9.1 4.10.1", ""),
        (pool(json!({"isPaused": true, "machines": 1})), "4.9.1 4.10.1 4.11.1", "VersionSkew"),
    ] {
        let platform = Platform { version: "4.8.1".into(), ..serde_json::from_value(facts.clone()).unwrap() };
        let (hops, acknowledge) = (Vec::from_iter(hops.split(' ').map(version)), ["listed".into()]);
        let found = blockers(&platform, &hops, Terms { acknowledge: &acknowledge, ..Terms::NONE });
        assert_eq!(String::from_iter(found.iter().map(|it| it.reason.to_string())), wanted, "{facts} {hops:?}");
    }

    let platform = Platform { version: "4.8.1".into(), ..serde_json::from_value(ceiling("4.9")).unwrap() };
    let is_moved = |package: &str, before| package == "radio" && Some(before) == Minor::parse("4.10");
    assert_eq!(
        blockers(&platform, &["4.9.1", "4.10.1"].map(version), Terms { is_moved: &is_moved, ..Terms::NONE }),
        []
    );
}
