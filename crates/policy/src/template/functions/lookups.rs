//! The functions that read other objects, and the two that speak to the renderer.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use waveguide_api::selector::Selector;

use super::super::value::{Outcome, Value};
use super::super::{MAX_LOOKUPS, Query};
use super::{ANY, Call, Function, Side, expected, yields};
use crate::cluster::{labels_of, meta};

const CLAIMS: &str = "cluster.open-cluster-management.io/v1alpha1";

pub const ALL: &[Function] = &[
    ("lookup", 4, ANY, lookup),
    ("fromConfigMap", 3, 3, |c| entry(c, "ConfigMap")),
    ("fromSecret", 3, 3, |c| entry(c, "Secret")),
    ("copyConfigMapData", 2, 2, |c| whole(c, "ConfigMap")),
    ("copySecretData", 2, 2, |c| whole(c, "Secret")),
    ("fromClusterClaim", 1, 1, |c| {
        let name = c.text(0)?;
        claim(c, name)?
            .ok_or_else(|| format!("clusterclaims.cluster.open-cluster-management.io {name:?} not found").into())
    }),
    ("lookupClusterClaim", 1, 1, |c| c.text(0).and_then(|name| Ok(claim(c, name)?.unwrap_or("".into())))),
    ("getNodesWithExactRoles", 1, ANY, |c| nodes(c).and_then(|items| c.heap.import(&json!({"items": items})))),
    ("hasNodesWithExactRoles", 1, ANY, |c| yields(!nodes(c)?.is_empty())),
    // The value needs no cipher of its own: the result is stored as a Secret, and travels over TLS.
    ("protect", 1, 1, |c| {
        let text = c.text(0)?;
        c.heap.trace.secrets.insert(text.into());
        yields(text)
    }),
    ("skipObject", 0, 1, |c| match c.arguments.first().unwrap_or(&Value::Bool(true)) {
        Value::Bool(skips) => {
            c.heap.trace.skips |= skips;
            // Nothing after it counts, not even an error.
            if *skips { Err("the object is skipped".into()) } else { yields("") }
        }
        other => Err(expected("bool", other)),
    }),
];

fn ask(c: &mut Call, query: &Query) -> Outcome<Arc<Json>> {
    if query.api_version.is_empty() || query.kind.is_empty() {
        return Err("the apiVersion and kind are required".into());
    }
    c.heap.spend(20)?;
    let trace = &mut c.heap.trace;
    // With no path, it stands for whether there was an answer.
    let is_new = !trace.reads.contains_key(query) && trace.reads.insert(query.clone(), BTreeSet::new()).is_none();
    if trace.reads.len() > MAX_LOOKUPS {
        return Err(format!("the template exceeds the limit of {MAX_LOOKUPS} look-ups").into());
    }
    let answer = (c.library)(query)?;
    if query.kind == "Secret" && is_new {
        for secret in answer["items"].as_array().into_iter().flatten().chain([&*answer]) {
            trace.secret_ids.insert(meta(secret, "uid").into());
            trace.secrets.extend(crate::secrecy::values_of(secret));
        }
    }
    Ok(answer)
}

fn lookup(c: &mut Call) -> Outcome {
    let query = Query::new(c.text(0)?, c.text(1)?, c.text(2)?, c.text(3)?);
    let (answer, terms) = (ask(c, &query)?, c.texts(&c.arguments[4..])?.join(","));
    if terms.is_empty() || !query.name.is_empty() {
        return c.heap.answer(query, answer);
    }
    let selector = Selector::parse(&terms)?;
    let items = listed(c, query, &answer, |item| selector.matches(&labels_of(item)))?;
    c.heap.import(&json!({"items": items}))
}

fn listed(c: &mut Call, query: Query, answer: &Json, keeps: impl Fn(&Json) -> bool) -> Outcome<Vec<Json>> {
    c.heap.trace.reads.entry(query).or_default().insert(Vec::new());
    let items = answer["items"].as_array().map_or(&[][..], Vec::as_slice);
    c.heap.spend(10 * items.len())?;
    Ok(items.iter().filter(|item| keeps(item)).cloned().collect())
}

/// A field of an object, or `None` if there is no such object.
fn field(c: &mut Call, query: Query, path: &[&str]) -> Outcome<Option<Value>> {
    if query.name.is_empty() {
        return Err("a name must be given".into());
    }
    let answer = ask(c, &query)?;
    let exists = !answer.is_null();
    let start = c.heap.answer(query, answer)?;
    let step = |value: Value, key: &&str| match value {
        Value::Map(map) => c.heap.get(map, key).map(Option::unwrap_or_default),
        _ => Ok(Value::Nil),
    };
    path.iter().try_fold(start, step).map(|value| exists.then_some(value))
}

fn data(c: &mut Call, kind: &str, path: &[&str]) -> Outcome {
    let (namespace, name) = (c.text(0)?, c.text(1)?);
    if namespace.is_empty() && c.program.side == Side::Cluster {
        return Err("a namespace must be given".into());
    }
    let found = field(c, Query::new("v1", kind, namespace, name), path)?;
    found.ok_or_else(|| format!("{}s {name:?} not found", kind.to_lowercase()).into())
}

fn or_empty(value: Value) -> Value {
    if let Value::Nil = value { "".into() } else { value }
}

fn entry(c: &mut Call, kind: &str) -> Outcome {
    c.text(2).and_then(|key| data(c, kind, &["data", key])).map(or_empty)
}

fn whole(c: &mut Call, kind: &str) -> Outcome {
    let data = data(c, kind, &["data"])?;
    yields(if let Value::Nil = data { "{}".into() } else { c.heap.export(&data)?.to_string() })
}

fn claim(c: &mut Call, name: &str) -> Outcome<Option<Value>> {
    Ok(field(c, Query::new(CLAIMS, "ClusterClaim", "", name), &["spec", "value"])?.map(or_empty))
}

/// The nodes that have these roles and no other, `worker` aside.
fn nodes(c: &mut Call) -> Outcome<Vec<Json>> {
    let (wanted, query) = (c.texts(c.arguments)?, Query::new("v1", "Node", "", ""));
    let answer = ask(c, &query)?;
    listed(c, query, &answer, |node| {
        let labels = labels_of(node);
        let roles = Vec::from_iter(labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/")));
        wanted.iter().all(|role| roles.contains(&&**role))
            && roles.iter().all(|role| *role == "worker" || wanted.iter().any(|it| **it == **role))
    })
}
