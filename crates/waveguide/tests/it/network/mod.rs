//! PoPs and CPE interfaces: the hub's checks and allocations, and real daemons in network namespaces.

mod customers;
mod hub;
mod lab;
mod pop;

use serde_json::Value;

use crate::harness::samples;

/// The JSON examples in Terragraph's runbook that have this text.
fn examples(text: &str) -> Option<Vec<Value>> {
    let runbook = std::fs::read_to_string(samples()?.join("../background/terragraph-runbook.txt")).unwrap();
    let blocks = runbook.split("\n{\n").skip(1).filter_map(|it| Some(it.split_once("\n}\n")?.0));
    Some(blocks.filter(|it| it.contains(text)).map(|it| serde_json::from_str(&format!("{{{it}}}")).unwrap()).collect())
}
