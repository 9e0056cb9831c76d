//! From a cluster's objects to what is reported of them.

use serde_json::Value;
use waveguide_api::clip;
use waveguide_api::release::Minor;
use waveguide_api::resources::{Ceiling, PAUSED_AT, Platform, Pool, UpdateOffer};

use super::Sight;
use crate::meta;
use crate::operators::{PROPERTIES, holding, is_copy, items, package_of, properties_in, text};

const REQUIRED: &str = "operator.machineconfiguration.openshift.io/required-for-upgrade";
/// The operators whose `Upgradeable=False` only repeats what the ceilings and the kubelets show.
const ECHOES: [&str; 2] = ["IncompatibleOperatorsInstalled", "KubeletMinorVersionUnsupportedNextUpgrade"];
const MAX_LISTED: usize = 200;

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(object, "/status/conditions").iter().find(|it| it["type"] == kind && it["status"] == status)
}

fn said(condition: &Value) -> String {
    let [reason, message] = ["/reason", "/message"].map(|at| text(condition, at).trim());
    clip(format!("{reason}: {}", message.replace('\n', " ")).trim_matches([':', ' ']), 400).into()
}

fn is_current(object: &Value) -> bool {
    object["status"]["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64()
}

/// `None` without a ClusterVersion.
pub fn platform(sight: &Sight) -> Option<Platform> {
    let object = Some(&sight.version).filter(|it| it.is_object())?;
    let word = |pointer| clip(text(object, pointer), 500).to_owned();
    let history = items(object, "/status/history");
    let version = history.iter().find(|it| it["state"] == "Completed").map_or("", |it| text(it, "/version"));
    let running = history.first().filter(|it| it["state"] != "Completed").map_or("", |it| text(it, "/version"));
    let troubles = [("Invalid", "True"), ("ReleaseAccepted", "False"), ("Failing", "True"), ("Failing", "Unknown")];
    let news = troubles
        .into_iter()
        .chain([("Progressing", "True")])
        .find_map(|(kind, status)| condition(object, kind, status).map(|it| format!("{kind}={status}: {}", said(it))));
    let is_pending = |gate: &&String| {
        gate.strip_prefix("ack-").and_then(Minor::parse).is_some_and(|minor| Some(minor) == Minor::parse(version))
            && sight.acks["data"][gate.as_str()] != "true"
    };
    let gates = sight.gates["data"].as_object().into_iter().flat_map(|gates| gates.keys());
    let kubelets = sight.nodes.iter().map(|node| text(node, "/status/nodeInfo/kubeletVersion"));
    let (offers, cleared) = offers(object).unzip();
    Some(Platform {
        version: clip(version, 100).into(),
        running: clip(running, 100).into(),
        desired: word("/spec/desiredUpdate/version"),
        is_stale: !is_current(object),
        channel: word("/spec/channel"),
        upstream: word("/spec/upstream"),
        architecture: architecture(sight),
        news: news.unwrap_or_default(),
        not_upgradeable: condition(object, "Upgradeable", "False").map(said),
        objections: objections(sight),
        gates: gates.filter(is_pending).take(MAX_LISTED).cloned().collect(),
        offers,
        cleared: cleared.unwrap_or_default(),
        pools: sight.pools.iter().take(MAX_LISTED).map(pool).collect(),
        kubelet: kubelets
            .filter(|it| Minor::parse(it).is_some())
            .min_by_key(|it| Minor::parse(it))
            .unwrap_or("")
            .into(),
        ceilings: sight.csvs.iter().filter(|csv| !is_copy(csv)).filter_map(ceiling).take(MAX_LISTED).collect(),
        error: String::new(),
    })
}

/// With the names of the risks that do not apply.
fn offers(object: &Value) -> Option<(Vec<UpdateOffer>, Vec<String>)> {
    holding(object, "RetrievedUpdates")?;
    let plain = items(object, "/status/availableUpdates").iter();
    let mut all = Vec::from_iter(plain.map(|it| UpdateOffer { version: text(it, "/version").into(), risks: vec![] }));
    let mut cleared = Vec::new();
    for update in items(object, "/status/conditionalUpdates") {
        let version = text(update, "/release/version");
        let mut risks = Vec::from_iter(items(update, "/risks").iter().map(|risk| text(risk, "/name").to_owned()));
        let is_listed = all.iter().any(|offer| offer.version == version);
        if is_listed
            || items(update, "/conditions").iter().any(|it| it["type"] == "Recommended" && it["status"] == "True")
        {
            cleared.append(&mut risks);
        }
        all.extend((!is_listed).then(|| UpdateOffer { version: version.into(), risks }));
    }
    cleared.sort();
    cleared.dedup();
    Some((all, cleared))
}

fn architecture(sight: &Sight) -> String {
    let loaded = holding(&sight.version, "ReleaseAccepted").map_or("", |it| text(it, "/message"));
    let stated = loaded.split_once("architecture=\"").and_then(|(_, rest)| rest.split('"').next());
    let of_node = sight.nodes.first().map(|node| text(node, "/status/nodeInfo/architecture"));
    let mut known = [Some(text(&sight.version, "/status/desired/architecture")), stated, of_node].into_iter().flatten();
    clip(known.find(|it| !it.is_empty()).unwrap_or("amd64"), 20).to_lowercase()
}

fn objections(sight: &Sight) -> Vec<String> {
    let of_operators = sight.operators.iter().filter_map(|operator| {
        let refusal = condition(operator, "Upgradeable", "False");
        let refusal = refusal.filter(|it| !ECHOES.iter().any(|echo| text(it, "/reason").contains(echo)))?;
        Some(format!("the ClusterOperator {} says {}", meta(operator, "name"), said(refusal)))
    });
    let overrides = items(&sight.version, "/spec/overrides").iter().filter(|it| it["unmanaged"] == true);
    let overrides = overrides.map(|it| format!("spec.overrides leaves {} unmanaged", text(it, "/name")));
    of_operators.chain(overrides).take(10).collect()
}

pub(super) fn pool(object: &Value) -> Pool {
    let count = |field: &str| object["status"][field].as_u64().unwrap_or(0);
    let (machines, is_paused) = (count("machineCount"), object["spec"]["paused"] == true);
    let degraded = holding(object, "Degraded").map(said);
    Pool {
        name: meta(object, "name").into(),
        is_required: meta(object, "name") == "master" || object["metadata"]["labels"].get(REQUIRED).is_some(),
        is_paused,
        paused_at: object["metadata"]["annotations"][PAUSED_AT].as_str().unwrap_or_default().into(),
        is_done: is_current(object)
            && holding(object, "Updated").is_some()
            && holding(object, "Updating").is_none()
            && degraded.is_none()
            && text(object, "/status/configuration/name") == text(object, "/spec/configuration/name")
            && [count("updatedMachineCount"), count("readyMachineCount")] == [machines; 2],
        degraded,
        machines,
        updated: count("updatedMachineCount"),
    }
}

fn ceiling(csv: &Value) -> Option<Ceiling> {
    let raw = &csv["metadata"]["annotations"][PROPERTIES];
    let properties = properties_in(raw);
    let stated = properties.iter().filter(|it| it["type"] == "olm.maxOpenShiftVersion");
    // As a number, 4.10 would read as 4.1.
    let written = |number: &Value| {
        let after = raw.as_str()?.split("\"value\"").skip(1).map(|rest| rest.trim_start_matches([':', ' ']));
        let mut words = after.filter_map(|rest| rest.split([',', '}', ' ']).next());
        words.find(|word| word.parse::<f64>().ok() == number.as_f64()).map(String::from)
    };
    let values = Vec::from_iter(stated.map(|it| match &it["value"] {
        Value::String(text) => text.clone(),
        other => written(other).filter(|_| other.is_number()).unwrap_or_else(|| other.to_string()),
    }));
    (!values.is_empty()).then(|| Ceiling {
        csv: format!("{}/{}", meta(csv, "namespace"), meta(csv, "name")),
        package: package_of(csv),
        max: clip(&values.join(","), 100).into(),
    })
}
