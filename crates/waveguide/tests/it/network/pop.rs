//! A PoP, with a real BIRD on both sides.

use serde_json::json;

use super::examples;
use super::lab::*;
use crate::harness::*;

#[test]
fn the_runbooks_pop_peers_and_announces_what_it_can_reach() {
    let Some(config) = examples("pop-node-name").filter(|_| is_ready()) else { return };
    let (lab, config) = (Lab::start(""), &config[0]["pop-node-name"]);
    lab.hub.waveguide(&format!("config import {}/terragraph", samples().unwrap().display())).ok();
    lab.hub.waveguide("delete nodeconfig hardware-types").ok();
    lab.hub.apply(&(nodes("pop") + &layer_of("pop", config)));

    // Its only way to the hub is the one that its own file sets up.
    let pop = lab.boot("pop", Some(config), "");
    lab.has_sessions();
    lab.learns(&[SEED]);
    lab.hub.config_is("pop", "InStep");
    lab.has_sessions();
    let status = lab.hub.comes_to_say("network pop", "2001::3 in AS 64674: Established, routes learned: 1");
    status.says(0, "3001:0:0:10::/60: no route of the mesh lies inside it");
    let check =
        format!("{} agent node check --config node.yaml --state-dir state", env!("CARGO_BIN_EXE_waveguide-node"));
    inside("pop", &format!("cd {}; {check}", pop.file("").display())).says(0, "nic2 is the interface nic2");
    let learned = routes("pop", "protocol 87");
    assert!(learned.contains("default via 2001::") && !learned.contains("2001:db8"), "{learned}");
    let way = |more: &str| inside("pop", &format!("ip -6 route get 3001:0:0:99::5 {more}")).code;
    assert_eq!([way("") == 0, way("from 2001:db8::1 iif nic2") == 0], [true, false], "unused addresses do not loop");
    let peer = run(command("birdc").args(["-s", "/run/up2.ctl", "show protocols all pop"]), "").ok();
    assert!(peer.lines().any(|it| it.contains("Hold timer") && it.ends_with("/30")), "{peer}");

    let calm = lab.router_log().matches("State changed").count();
    inside("pop", "ip -6 route add 3001:0:0:12::/64 dev mesh0; ip link set mesh0 up; ip -n a link set mesh0 up").ok();
    lab.learns(&[SEED, "3001:0:0:10::/60"]);
    lab.set(&pop, "bgpParams.specificNetworkPrefixes=2001:db8:5::/48 bgpParams.noPrefixCheck=true");
    lab.learns(&[SEED, "3001:0:0:10::/60", "3001:0:0:20::/60", "2001:db8:5::/48"]);
    lab.set(&pop, "bgpParams.allowNonDefaultRoutes=true");
    until("other routes are installed", || routes("pop", "protocol 87").contains("2001:db8:2::/48 via 2001::"));
    lab.set(&pop, "bgpParams.neighbors.1.maximumPrefixes=2");
    lab.hub.node_shows("pop", "network/pop/sessions/0/learned", 3);
    kill(&pop, "waveguide");
    lab.set(&pop, "bgpParams.noPrefixCheck=false");
    lab.learns(&[SEED, "3001:0:0:10::/60"]);
    assert_eq!(lab.router_log().matches("State changed").count(), calm, "{}", lab.router_log());

    // A BIRD that dies is started again, and then counts the routes from the start.
    sh(&format!("kill -9 {}", pop.read("run/bird.pid")));
    lab.hub.node_shows(
        "pop",
        "network/pop/sessions/1/message",
        "it sends more than maximumPrefixes, and the rest are left out",
    );
    lab.hub.node_shows("pop", "network/pop/sessions/1/learned", 2);
}

#[test]
fn a_pop_drains_and_keeps_only_what_brings_its_sessions_back() {
    if !is_ready() {
        return;
    }
    let (lab, mut config) = (Lab::start(r#"password "a; }; #\ $(b)";"#), pop_config());
    config["bgpParams"]["md5Password"] = json!(r"a; }; #\ $(b)");
    config["bgpParams"]["neighbors"]["x"]["hostname"] =
        json!("x\"; }\nprotocol static evil { ipv6; route 2001:db8:bad::/48 unreachable; }");
    lab.hub.apply(&(nodes("pop") + &layer_of("pop", &config)));
    let mut by_hand = config.clone();
    by_hand["popParams"] =
        json!({"POP_IFACE": "nic2", "POP_ADDR": "2001::10", "POP_STATIC_ROUTING": "1", "GW_ADDR": "2001::2"});
    by_hand["bgpParams"] = json!({});
    let pop = lab.boot("pop", Some(&by_hand), "trial: 20s");
    lab.has_sessions();
    lab.hub.config_is("pop", "InStep");
    lab.learns(&[SEED]);
    assert_eq!(routes("pop", "default protocol 87").lines().count(), 1, "the static route is gone");

    let changes = start_inside("pop", "exec ip -6 monitor route");
    lab.hub.release("2", "");
    lab.hub.roll_out("good", "v2", "");
    lab.hub.ends("good", "Complete");
    let is_private = |line: &str| line.starts_with("default via") && line.contains("proto 88");
    assert!(changes.log().lines().any(is_private), "it forwards by a route that the mesh is not given");
    assert!(lab.network("pop")["pop"]["sessions"].as_array().unwrap().iter().all(|it| it["state"] == "Established"));
    let log = lab.router_log();
    let (withdrawn, closed) = (log.find("removed [sole] 3001::/56"), log.find("Administrative shutdown"));
    assert!(withdrawn.is_some() && withdrawn < closed, "{log}");

    // It reaches the hub through the other neighbour.
    lab.hub.release("3", "no-bgp");
    lab.hub.roll_out("bad", "v3", "");
    let status = lab.hub.ends("bad", "Halted").to_string();
    assert!(status.contains("does not have its BGP sessions back; down: 2001::3"), "{status}");
    assert_eq!(pop.boots(), "1 2 3 2");
    lab.hub.waveguide("rollout abort bad").ok();
    lab.has_sessions();

    lab.hub.waveguide("config set --node pop bgpParams.neighbors.y.asn=64000").ok();
    lab.hub.config_is("pop", "Rejected");
    lab.hub.waveguide("config status pop").says(1, "its network does not have its BGP sessions back; down: 2001::3");
    lab.has_sessions();
    lab.hub.waveguide("config set --node pop bgpParams.neighbors.y.asn=64674 popParams.POP_IFACE=nic9").ok();
    lab.hub.comes_to_say("config status pop", "there is no interface nic9");
    lab.has_sessions();

    lab.set(&pop, "bgpParams.neighbors.y.asn=64674 popParams.POP_IFACE=nic2 popParams.POP_STATIC_ROUTING=1 popParams.GW_ADDR=2001::2");
    lab.set(&pop, "popParams.POP_BGP_ROUTING=0");
    lab.learns(&[]);
    until("unused addresses do not loop", || routes("pop", "table 7179 protocol 88").contains("unreachable 3001::/56"));
    assert_ne!(inside("pop", "ip -6 route get 3001:0:0:99::5 from 2001:db8::1 iif nic2").code, 0);
    lab.set(&pop, "popParams.POP_BGP_ROUTING=1");
    lab.learns(&[SEED]);

    // A slip in the file itself changes nothing.
    pop.agent("hold").ok();
    for (script, trouble) in [
        ("sed -i 's/2001::10/2001::10;/' config.json", "popParams.POP_ADDR: must be an IPv6 address"),
        ("echo '{' >config.json", "its config file is no JSON object"),
        ("rm config.json", "its config file is missing"),
    ] {
        sh(&format!("cd {} && {script}", pop.file("").display()));
        until(trouble, || pop.agent("status").out.contains(trouble));
        lab.learns(&[SEED]);
    }
}
