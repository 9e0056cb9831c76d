//! Merging a wanted object into a live one, and deciding whether that changes anything.

use std::borrow::Cow;

use base64::Engine;
use serde_json::{Map, Value};
use waveguide_api::meta::LAST_APPLIED;

use crate::quantity;

/// How a wanted object is laid over a live one.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// mustonlyhave, for everything but metadata.
    pub only: bool,
    /// mustonlyhave, for labels and annotations.
    pub only_metadata: bool,
    pub named: bool,
}

#[derive(Debug)]
pub struct Comparison {
    /// What enforcing would send. It has the live status.
    pub merged: Value,
    pub differs: bool,
    /// Only the API server knows whether the merged object is a change.
    pub unsure: bool,
    /// The wanted status laid over the live one, if they differ.
    pub status: Option<Value>,
}

/// What a value that the live object lacks may be equal to.
#[derive(Clone, Copy, PartialEq)]
enum Absent {
    Nothing,
    /// `false`, `0`, `null` and `[]`.
    Zero,
    /// Also `{}`.
    Empty,
}

pub fn compare(wanted: &Value, live: &Value, rules: Rules) -> Result<Comparison, String> {
    let absent = if rules.named { Absent::Zero } else { Absent::Empty };
    let is_core = |kind: &str| wanted["apiVersion"] == "v1" && wanted["kind"] == kind;
    let mut fields = wanted.as_object().map(Cow::Borrowed).unwrap_or_default();
    if is_core("Secret") {
        encode_string_data(fields.to_mut());
    }
    let mut result = Comparison { merged: live.clone(), differs: false, unsure: false, status: None };
    for (key, value) in fields.iter().filter(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&key.as_str())) {
        let old = &live[key];
        let clashes = (value.is_object() && !old.is_object()) || (value.is_array() && !old.is_array());
        if clashes && !old.is_null() {
            return Err(format!(
                "Error merging changes into key {key:?}: object type of template and existing do not match"
            ));
        }
        let merged = if rules.only || value.is_null() { value.clone() } else { merge(value, old) };
        let equal = equivalent(&merged, old, absent) || (merged == "" && old.is_null());
        if key == "status" {
            result.status = (!equal).then_some(merged);
        } else {
            result.differs |= !equal;
            result.unsure |= !equivalent(&merged, old, Absent::Nothing);
            result.merged[key] = merged;
        }
    }
    if let (true, Some(merged)) = (rules.only, result.merged.as_object_mut()) {
        let generated = |key: &str| is_core("ServiceAccount") && ["secrets", "imagePullSecrets"].contains(&key);
        let kept = |key: &str| ["apiVersion", "kind", "metadata", "status"].contains(&key) || generated(key);
        let before = merged.len();
        merged.retain(|key, value| fields.contains_key(key) || kept(key) || value.is_null());
        result.differs |= merged.len() < before;
    }
    for field in ["labels", "annotations"] {
        let Some(value) = wanted["metadata"].get(field) else { continue };
        let old = live["metadata"][field].as_object().cloned().unwrap_or_default();
        let scc = |key: &str| is_core("Namespace") && field == "annotations" && key.starts_with("openshift.io/sa.scc.");
        let mut merged = old.clone();
        merged.retain(|key, _| !rules.only_metadata || key == LAST_APPLIED || scc(key));
        merged
            .extend(value.as_object().cloned().unwrap_or_default().into_iter().filter(|(key, _)| key != LAST_APPLIED));
        if merged != old {
            result.differs |= !same_maps(&merged, &old, absent);
            result.unsure |= !same_maps(&merged, &old, Absent::Nothing);
            result.merged["metadata"][field] = merged.into();
        }
    }
    result.unsure |= result.differs;
    Ok(result)
}

/// An object as an API server would hold it, defaults aside.
pub fn as_stored(mut object: Value) -> Value {
    let is_secret = object["apiVersion"] == "v1" && object["kind"] == "Secret";
    if let Some(fields) = object.as_object_mut().filter(|_| is_secret) {
        encode_string_data(fields);
    }
    object
}

/// A live Secret has only `data`.
fn encode_string_data(secret: &mut Map<String, Value>) {
    let Some(Value::Object(texts)) = secret.remove("stringData") else { return };
    let mut data = secret.get("data").and_then(Value::as_object).cloned().unwrap_or_default();
    let encode = |value: &Value| base64::engine::general_purpose::STANDARD.encode(printed(value));
    data.extend(texts.iter().map(|(key, value)| (key.clone(), encode(value).into())));
    secret.insert("data".into(), data.into());
}

/// The musthave merge.
fn merge(wanted: &Value, live: &Value) -> Value {
    match (wanted, live) {
        (Value::Null, Value::Object(_)) => live.clone(),
        (Value::Object(wanted), Value::Object(live)) => {
            let laid =
                wanted.iter().map(|(key, value)| (key.clone(), merge(value, live.get(key).unwrap_or(&Value::Null))));
            let rest = live.iter().filter(|(key, _)| !wanted.contains_key(*key));
            laid.chain(rest.map(|(key, value)| (key.clone(), value.clone()))).collect()
        }
        (Value::Array(wanted), Value::Array(live)) => merge_lists(wanted, live).into(),
        _ => wanted.clone(),
    }
}

fn merge_lists(wanted: &[Value], live: &[Value]) -> Vec<Value> {
    // Greedy pairing can miss a list that is only in another order.
    if same_lists(wanted, live, Absent::Nothing) {
        return live.to_vec();
    }
    let mut claimed: Vec<Option<Value>> = vec![None; wanted.len()];
    let (mut unclaimed, mut in_live_order, mut changed) = (Vec::new(), Vec::new(), false);
    for item in live {
        let mut free = wanted.iter().enumerate().filter(|(index, _)| claimed[*index].is_none());
        match free.find_map(|(index, candidate)| Some((index, pair(candidate, item)?))) {
            Some((index, (merged, equal))) => {
                changed |= !equal;
                in_live_order.push(merged.clone());
                claimed[index] = Some(merged);
            }
            None => {
                in_live_order.push(item.clone());
                unclaimed.push(item.clone());
            }
        }
    }
    // Order can matter to a cluster, as in a container's arguments, so a list that needs no change keeps its own.
    if !changed && claimed.iter().all(Option::is_some) {
        return in_live_order;
    }
    claimed
        .into_iter()
        .zip(wanted)
        .map(|(merged, item)| merged.unwrap_or_else(|| item.clone()))
        .chain(unclaimed)
        .collect()
}

/// The merge of two list items that belong together, and whether it leaves the live one as it is.
fn pair(wanted: &Value, live: &Value) -> Option<(Value, bool)> {
    if !(wanted.is_object() && live.is_object()) {
        return equivalent(wanted, live, Absent::Empty).then(|| (live.clone(), true));
    }
    let merged = merge(wanted, live);
    let contained = equivalent(&merged, live, Absent::Empty);
    let namesake = wanted["name"].as_str().is_some_and(|name| !name.is_empty() && live["name"] == name);
    (contained || namesake).then_some((merged, contained))
}

fn equivalent(merged: &Value, live: &Value, absent: Absent) -> bool {
    match (merged, live) {
        (Value::Object(merged), Value::Object(live)) => same_maps(merged, live, absent),
        (Value::Array(merged), Value::Array(live)) => same_lists(merged, live, absent),
        (Value::Null, _) => live.is_null(),
        (Value::Object(fields), Value::Null) => absent == Absent::Empty && fields.is_empty(),
        (Value::Array(items), Value::Null) => absent != Absent::Nothing && items.is_empty(),
        (_, Value::Null) => absent != Absent::Nothing && (merged == false || merged.as_f64() == Some(0.0)),
        (Value::Object(_) | Value::Array(_), _) | (_, Value::Object(_) | Value::Array(_)) => false,
        _ => merged == live || printed(merged) == printed(live),
    }
}

fn same_maps(merged: &Map<String, Value>, live: &Map<String, Value>, absent: Absent) -> bool {
    live.iter().all(|(key, value)| value.is_null() || merged.contains_key(key))
        && merged.iter().all(|(key, value)| {
            let old = live.get(key).unwrap_or(&Value::Null);
            match value.as_str().filter(|_| value != old).and_then(quantity::parse) {
                Some(amount) => old.as_str().and_then(quantity::parse) == Some(amount),
                None => equivalent(value, old, absent),
            }
        })
}

fn same_lists(merged: &[Value], live: &[Value], absent: Absent) -> bool {
    let absent = if absent == Absent::Nothing { absent } else { Absent::Empty };
    merged.len() == live.len() && pair_off(merged, live, |a, b| equivalent(a, b, absent))
}

/// Whether each item has a partner of its own. Identical items pair first, so they never take another's partner.
fn pair_off(left: &[Value], right: &[Value], alike: impl Fn(&Value, &Value) -> bool) -> bool {
    let mut free: std::collections::VecDeque<&Value> = right.iter().collect();
    let mut take =
        |fits: &dyn Fn(&Value) -> bool| free.iter().position(|item| fits(item)).map(|at| free.remove(at)).is_some();
    let rest: Vec<&Value> = left.iter().filter(|item| !take(&|other| other == *item)).collect();
    rest.into_iter().all(|item| take(&|other| alike(item, other)))
}

fn printed(scalar: &Value) -> String {
    match scalar {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// An object without the bookkeeping that every write touches.
pub fn essence(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(meta) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        meta.remove("managedFields");
        meta.remove("generation");
        if let Some(annotations) = meta.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.remove(LAST_APPLIED);
            if annotations.is_empty() {
                meta.remove("annotations");
            }
        }
    }
    object
}

/// Exact equality, but for the order of lists.
pub fn identical(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, value)| b.get(key).is_some_and(|other| identical(value, other)))
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && pair_off(a, b, identical),
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use waveguide_api::yaml::parse_value;

    use super::*;

    const HAVE: Rules = Rules { only: false, only_metadata: false, named: true };
    const ONLY: Rules = Rules { only: true, only_metadata: true, named: true };

    fn run(wanted: &str, live: &str, rules: Rules) -> Comparison {
        compare(&parse_value(wanted).unwrap(), &parse_value(live).unwrap(), rules).unwrap()
    }

    #[test]
    fn musthave_verdicts() {
        for (wanted, live, differs) in [
            ("{a: 1}", "{a: '1', b: 2}", false),
            ("{a: '1'}", "{a: 1}", true),
            ("{a: true}", "{a: 'true'}", false),
            ("{a: 1Gi, b: '4.10'}", "{a: 1024Mi, b: '4.1'}", false),
            ("{a: [1Gi]}", "{a: [1024Mi]}", true),
            ("{a: 9007199254740993}", "{a: 9007199254740992}", true),
            ("{a: false, b: 0, c: null, d: []}", "{}", false),
            ("{a: ''}", "{}", true),
            ("{a: {}}", "{}", true),
            ("{l: [{k: 1, a: {}, b: false}]}", "{l: [{k: 1}]}", false),
            ("{l: []}", "{l: [1]}", false),
            ("{l: [1, 1]}", "{l: [1]}", true),
            ("{a: null}", "{a: {b: 1}}", false),
            ("{a: null}", "{a: 1}", true),
            ("{l: [{k: 1}, {k: 1, m: 2}]}", "{l: [{k: 1, m: 2}, {k: 1}]}", false),
            ("{l: [{in: [b]}]}", "{l: [{in: [c]}, {in: [a, b]}]}", false),
        ] {
            let result = run(&format!("spec: {wanted}"), &format!("spec: {live}"), HAVE);
            assert_eq!(result.differs, differs, "{wanted} on {live}");
        }
    }

    #[test]
    fn lists_pair_by_name_and_otherwise_grow() {
        let merged = |wanted, live| run(wanted, live, HAVE).merged["l"].clone();
        assert_eq!(
            merged("l: [{name: b, v: 2}]", "l: [x, {name: b, v: 1, w: 1}]"),
            json!([{"name": "b", "v": 2, "w": 1}, "x"])
        );
        assert_eq!(
            merged("l: [{port: 2}]", "l: [{port: 1}, {port: 1}]"),
            json!([{"port": 2}, {"port": 1}, {"port": 1}])
        );
        assert_eq!(merged("l: [c]", "l: [a, b, c]"), json!(["a", "b", "c"]));
    }

    #[test]
    fn mustonlyhave_removes_all_but_what_the_cluster_generates() {
        let result = run("data: {a: x}", "{data: {a: x}, binaryData: {b: y}, status: {s: 1}}", ONLY);
        assert!(result.differs);
        assert_eq!(result.merged, json!({"data": {"a": "x"}, "status": {"s": 1}}));
        assert!(!run("{apiVersion: v1, kind: ServiceAccount}", "{secrets: [a], imagePullSecrets: [b]}", ONLY).unsure);
        let live = format!(
            "metadata: {{annotations: {{a: b, openshift.io/sa.scc.mcs: x, {LAST_APPLIED}: z}}, labels: {{l: m}}}}"
        );
        assert!(!run("{apiVersion: v1, kind: Namespace, metadata: {annotations: {a: b}}}", &live, ONLY).unsure);
        assert!(run("{apiVersion: v1, kind: Pod, metadata: {annotations: {a: b}}}", &live, ONLY).differs);
    }

    #[test]
    fn status_is_compared_and_never_sent() {
        let result = run("status: {ready: true}", "status: {ready: false}", HAVE);
        assert_eq!((result.unsure, result.status), (false, Some(json!({"ready": true}))));
        assert_eq!(result.merged["status"]["ready"], false);
    }

    #[test]
    fn string_data_is_compared_with_data() {
        let secret = "{apiVersion: v1, kind: Secret, stringData: {a: hi}}";
        assert!(!run(secret, "data: {a: aGk=, b: eA==}", HAVE).unsure);
        assert!(run(secret, "data: {a: eA==}", HAVE).differs);
    }

    #[test]
    fn a_top_level_clash_of_types_is_an_error() {
        let error = compare(&json!({"spec": []}), &json!({"spec": {}}), HAVE).unwrap_err();
        assert_eq!(error, "Error merging changes into key \"spec\": object type of template and existing do not match");
    }

    fn any_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<bool>().prop_map(Value::from),
            (0..3).prop_map(Value::from),
            "[ab]".prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 24, 4, |inner| {
            let map = prop::collection::btree_map("[a-c]", inner.clone(), 0..4).prop_map(Value::from_iter);
            prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), map]
        })
    }

    fn reversed(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().rev().map(reversed).collect(),
            Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), reversed(value))).collect(),
            other => other.clone(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_reordering_is_never_a_violation(value in any_value(), only in any::<bool>()) {
            let (wanted, live) = (json!({"spec": {"v": value}}), json!({"spec": {"v": reversed(&value)}}));
            let rules = if only { ONLY } else { HAVE };
            prop_assert!(!compare(&wanted, &live, rules).unwrap().unsure);
        }

        #[test]
        fn enforcing_once_is_enough(wanted in any_value(), live in any_value(), only in any::<bool>()) {
            let (wanted, rules) = (json!({"spec": {"v": wanted}}), if only { ONLY } else { HAVE });
            let enforced = compare(&wanted, &json!({"spec": {"v": live}}), rules).unwrap().merged;
            prop_assert!(!compare(&wanted, &enforced, rules).unwrap().differs);
        }
    }
}
