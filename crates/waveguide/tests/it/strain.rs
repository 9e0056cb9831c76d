//! Large lists, and clients that misbehave.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_rollout_ends_amid_a_flood_of_joins_a_stalled_watch_and_a_frozen_agent() {
    let hub = Hub::start(Store::Embedded);
    let frozen = Process::start(&mut hub.sim_command(&hub.token(""), "--clusters 1 --prefix frozen"));
    hub.is("frozen-1", "Available");
    frozen.signal("STOP");
    let (_flood, _watch) = (Flood::start(&hub, 20), hub.stall(&format!("{REPORTS}?watch=true")));
    let refusals = || hub.metric("agent_refusals_total{reason=\"BadToken\"}");
    until("the flood is beyond its burst", || refusals() > 400);

    let _fleet = Process::start(&mut hub.sim_command(&hub.token(""), "--clusters 2"));
    ["sim-1", "sim-2"].into_iter().for_each(|name| hub.is(name, "Available"));
    hub.apply(&(setting("p", "v") + &own("Rollout", "r", "targets: [sim-1, sim-2], steps: [{policy: p}]")));
    hub.reaches("r", "Completed");
    assert!(hub.process.log().matches("turned an agent away").count() < refusals());
}

#[test]
fn a_long_list_comes_whole_or_in_pages() {
    let hub = Hub::start(Store::Embedded);
    let map = |number: usize| json!({"metadata": {"name": format!("m{number:04}"), "labels": {"odd": (number % 2).to_string()}}});
    hub.create_all(CONFIG_MAPS, (0..1001).map(map));
    assert_eq!(items(&hub.get(CONFIG_MAPS)["items"]).len(), 1001);
    assert_eq!(hub.waveguide("get configmaps").ok().lines().count(), 1002);

    let first = hub.waveguide("get configmaps --limit 2 -l odd=1 -o json").json(0);
    assert_eq!(Vec::from_iter(items(&first["items"]).iter().map(|it| &it["metadata"]["name"])), ["m0001", "m0003"]);
    let token = first["metadata"]["continue"].as_str().unwrap();
    let second = hub.waveguide(&format!("get configmaps --limit 1 -l odd=1 --continue {token}")).says(0, "--continue ");
    assert!(second.out.lines().count() == 2 && second.out.contains("m0005"), "{second:?}");
    assert!(!hub.waveguide("get configmaps --limit 1001").err.contains("--continue"));
    hub.waveguide("get configmaps,secrets --limit 1").says(2, "--limit needs one kind");
}
