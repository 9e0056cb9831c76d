use std::sync::Arc;

use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use crate::actions::{Table, effect};
use crate::metadata::Entry;
use crate::tree::{self, Tree};
use crate::version::{self, Match};
use crate::{Layers, Subject, check, history, key};

fn object(value: Value) -> Tree {
    serde_json::from_value(value).unwrap()
}

fn layer(name: &str, spec: Value) -> NodeConfig {
    NodeConfig { spec: serde_json::from_value(spec).unwrap(), ..NodeConfig::at(&Key::global(name)) }
}

fn layers(all: impl IntoIterator<Item = NodeConfig>) -> Layers {
    Layers::new(all.into_iter().map(Arc::new))
}

fn described() -> Value {
    let of = |kind: &str, action: &str, more: Value| {
        let mut entry = object(json!({"desc": "", "type": kind, "action": action}));
        entry.extend(object(more));
        entry
    };
    let peer = json!({"asn": {"type": "INTEGER", "required": true}, "limit": {"type": "INTEGER", "action": "UPDATE_FIREWALL"}});
    json!({
        "rate": of("FLOAT", "SET_FW_PARAMS", json!({"floatVal": {"allowedRanges": [[0, 1]], "allowedValues": [5]}})),
        "port": of("STRING", "RESTART_MINION", json!({"strVal": {"regexMatches": "|nic\\d", "intRanges": [[1, 9]]}})),
        "copy": {"__copy_block__": "rate", "action": "NO_ACTION"},
        "old": of("INTEGER", "REBOOT", json!({"deprecated": true})),
        "peers": of("MAP", "REDO_POP_CONFIG", json!({"mapVal": {"type": "OBJECT", "objVal": {"properties": peer}}})),
    })
}

#[test]
fn nothing_deletes_a_key_and_only_a_map_changes_a_map() {
    let mut config = object(json!({"a": {"b": 1}, "c": {"d": 1}, "e": [1, 2], "f": 1, "g": 1}));
    tree::merge(&mut config, &object(json!({"a": "x", "c": {}, "e": [3], "f": null, "g": {"h": 1}})));
    assert_eq!(config, object(json!({"a": {"b": 1}, "c": {"d": 1}, "e": [3], "f": null, "g": {"h": 1}})));
}

#[test]
fn groups_lie_between_network_and_node_by_priority_and_then_name() {
    let group = |name: &str, priority: i64, config| {
        layer(name, json!({"layer": "Group", "selector": {}, "priority": priority, "config": config}))
    };
    let all = layers([
        layer("n", json!({"layer": "Node", "node": "a", "config": {"w": "node"}})),
        group("a", 1, json!({"w": "a", "x": "a"})),
        group("c", 0, json!({"x": "c", "y": "c"})),
        group("b", 0, json!({"y": "b", "z": "b"})),
        layer("net", json!({"layer": "Network", "config": {"z": "network"}})),
    ]);
    let stack = all.stack(&Subject { name: "a".into(), ..Subject::default() });
    assert_eq!(stack.render(), object(json!({"w": "node", "x": "a", "y": "c", "z": "b"})));
}

#[test]
fn versions_match_by_the_four_rules() {
    let files = ["RELEASE_M9", "RELEASE_M78", "RELEASE_M78_2", "RELEASE_M81", "custom_build"];
    for (wanted, file, how) in [
        (" RELEASE_M78 ", Some("RELEASE_M78"), Match::Exact),
        ("Vendor RELEASE_M78-1-gabc (user@host M99)", Some("RELEASE_M78"), Match::Release),
        ("RELEASE_M78_3", Some("RELEASE_M78_2"), Match::Release),
        ("RELEASE_M78.3", Some("RELEASE_M78"), Match::Release),
        ("RELEASE_M81_PRE", Some("RELEASE_M81"), Match::Release),
        ("RELEASE_M8", Some("custom_build"), Match::Release),
        ("custom-build-7", Some("custom_build"), Match::Prefix),
        ("", Some("RELEASE_M81"), Match::Fallback),
    ] {
        assert_eq!(version::software(wanted, files.into_iter()), (file, how), "{wanted}");
    }
    assert_eq!(version::software("RELEASE_M8", files[..4].iter().copied()).0, None);
    let firmware = |wanted| version::firmware(wanted, ["10.11.0", "10.11.0.50", "10.9.0"].into_iter());
    assert_eq!(
        ["10.11.0.49", "10.11.0.92", "10.11.1.0", ""].map(firmware),
        [Some("10.11.0"), Some("10.11.0.50"), None, None]
    );
}

#[test]
fn a_value_passes_if_it_meets_any_constraint() {
    let before = layers([layer("m", json!({"layer": "Metadata", "config": described()}))]);
    let errors = |config: Value| {
        let after = before.edited(&[layer("n", json!({"layer": "Network", "config": config}))], &[]);
        let found = check::edit(&before, &after, None).into_iter().filter(check::Finding::is_error);
        Vec::from_iter(found.map(|it| it.key().unwrap().to_owned()))
    };
    for good in [
        json!({"rate": 1, "port": "", "copy": 5.0, "new": 1}),
        json!({"rate": 0.5, "port": "9", "peers": {"0": {"asn": 1}}}),
    ] {
        assert_eq!(errors(good), [""; 0]);
    }
    assert_eq!(errors(json!({"rate": 2, "port": "nic1x", "copy": "1", "old": 1})), ["copy", "old", "port", "rate"]);
    assert_eq!(
        errors(json!({"port": "1.5", "peers": {"0": {"limit": 1.0}, "1": 2}})),
        ["peers.0.limit", "peers.0.asn", "peers.1", "port"]
    );
}

#[test]
fn an_edit_answers_for_the_layers_that_it_breaks_and_for_no_older_fault() {
    let network = |config| layer("n", json!({"layer": "Network", "config": config}));
    let before = layers([
        layer("m", json!({"layer": "Metadata", "config": described()})),
        network(json!({"peers": {"0": {"asn": 1}}, "old": 1, "rate": 7})),
        layer("a", json!({"layer": "Node", "node": "a", "config": {"peers": {"0": {"limit": 1}}}})),
    ]);
    let found = check::edit(&before, &before.edited(&[network(json!({"old": 1, "rate": 7}))], &[]), None);
    assert_eq!(
        Vec::from_iter(found.iter().map(ToString::to_string)),
        ["the node layer of a: peers.0.asn: is required; set it too"]
    );
}

#[test]
fn copies_that_loop_or_explode_are_refused() {
    let fault = |file: Value| Entry::read(&object(file)).unwrap_err().1;
    assert!(fault(json!({"a": {"b": {"__copy_block__": "a"}}})).contains("leads back"));
    assert!(fault(json!({"a": {"__copy_block__": "b"}})).contains("no object"));
    let level = |number: u32| {
        (
            format!("k{number:02}"),
            Value::from_iter(["x", "y"].map(|it| (it, json!({"__copy_block__": format!("k{:02}", number + 1)})))),
        )
    };
    assert!(fault((0..40).map(level).chain([("k40".into(), json!({}))]).collect()).contains("more than"));
}

#[test]
fn a_key_takes_the_actions_of_all_around_it_once_and_a_reboot_comes_last() {
    let table = Table::of(&Entry::read(&object(described())).unwrap());
    let actions = |keys: &str| table.actions(&Vec::from_iter(keys.split(' ').map(key::parse)), true);
    assert_eq!(actions("port peers.0.limit peers.1.asn"), ["REDO_POP_CONFIG", "UPDATE_FIREWALL", "RESTART_MINION"]);
    assert_eq!(actions("old port new"), ["DEFAULT", "REBOOT"]);
    assert_eq!(
        ["copy rate", "port", "old"].map(|keys| effect(&actions(keys))),
        [Effect::Live, Effect::Restart, Effect::Reboot]
    );
}

/// Agents in the field hash these very bytes.
#[test]
fn the_canonical_form_stays() {
    let config = object(json!({"b": [3.0, 0.5, null], "a": {"é": "\n", "": {}}}));
    assert_eq!(tree::canonical(&config), r#"{"a":{"":{},"é":"\n"},"b":[3,0.5,null]}"#);
    assert_eq!(tree::hash(&Tree::new()), "44136fa355b3678a1146ad16f7e8649e");
}

#[test]
fn hashes_differ_exactly_where_keys_do_and_every_value_has_an_origin() {
    fn random(rng: &mut fastrand::Rng, depth: u32) -> Tree {
        let field = |name: &str| {
            let value = match rng.u32(0..if depth > 0 { 8 } else { 5 }) {
                0 | 1 => return None,
                kind @ 2..5 => [json!(1), json!(1.0), json!(null)][kind as usize - 2].clone(),
                _ => random(rng, depth - 1).into(),
            };
            Some((name.to_owned(), value))
        };
        ["a", r"b.\c"].into_iter().filter_map(field).collect()
    }
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..3000 {
        let [a, b, c] = [(); 3].map(|()| random(&mut rng, 2));
        let changed = tree::changes(&a, &b);
        assert_eq!(changed.is_empty(), tree::hash(&a) == tree::hash(&b), "{a:?} {b:?}");
        assert!(changed.iter().all(|path| key::parse(&key::format(path)) == *path));
        let specs = [
            json!({"layer": "Base", "version": "1", "config": a}),
            json!({"layer": "Network", "config": b}),
            json!({"layer": "Node", "node": "n", "config": c}),
        ];
        let all = layers(specs.map(|spec| layer("x", spec)));
        let stack = all.stack(&Subject { name: "n".into(), ..Subject::default() });
        assert_eq!(stack.canonical().0, tree::canonical(&stack.render()));
        assert_eq!(stack.explain(&[]).len(), tree::leaves(&stack.render()).len());
    }
}

#[test]
fn a_history_is_bounded_and_keeps_counting() {
    let mut kept = ConfigHistory::default();
    for priority in (1..=60).chain([60]) {
        history::record(&mut kept, Some(&LayerSpec { priority, ..LayerSpec::default() }), Time(0));
    }
    assert_eq!((kept.revisions.len(), kept.revisions[0].number), (history::MAX_REVISIONS, 60));
}
