//! A cluster's operators, as its agent reports them.

use serde_json::Value;
use waveguide_api::clip;
use waveguide_api::resources::{OperatorState, Operators};

use super::{
    ailment, awaited_plan, describe, is_copy, needs_approval, next_csv, package_of, split_name, text, troubles,
};
use crate::cluster::meta;

const MAX_OPERATORS: usize = 200;
const MAX_MESSAGE_BYTES: usize = 500;

fn find<'a>(all: &'a [Value], namespace: &str, name: &str) -> Option<&'a Value> {
    all.iter().find(|it| meta(it, "name") == name && meta(it, "namespace") == namespace && !is_copy(it))
}

fn running(csv: &Value) -> OperatorState {
    let name = meta(csv, "name");
    let stem = || split_name(name).map_or(name, |(stem, _)| stem).into();
    OperatorState {
        namespace: meta(csv, "namespace").into(),
        package: Some(package_of(csv)).filter(|it| !it.is_empty()).unwrap_or_else(stem),
        csv: name.into(),
        version: clip(text(csv, "/spec/version"), 100).into(),
        phase: clip(text(csv, "/status/phase"), 100).into(),
        message: ailment(csv).unwrap_or_default(),
        ..OperatorState::default()
    }
}

pub fn inventory(subscriptions: &[Value], csvs: &[Value], plans: &[Value]) -> Operators {
    let mut items = Vec::new();
    for subscription in subscriptions {
        let namespace = meta(subscription, "namespace");
        let state = find(csvs, namespace, text(subscription, "/status/installedCSV")).map(running).unwrap_or_default();
        let plan = awaited_plan(subscription).filter(|name| find(plans, namespace, name).is_some_and(needs_approval));
        let trouble = troubles(subscription).find(|it| plan.is_none() || it["type"] != "InstallPlanPending");
        items.push(OperatorState {
            namespace: namespace.into(),
            package: clip(text(subscription, "/spec/name"), 253).into(),
            subscription: meta(subscription, "name").into(),
            channel: clip(text(subscription, "/spec/channel"), 253).into(),
            next: next_csv(subscription).unwrap_or_default().into(),
            awaiting_approval: plan.unwrap_or_default().into(),
            message: if state.message.is_empty() { trouble.map(describe).unwrap_or_default() } else { state.message },
            ..state
        });
    }
    for csv in csvs.iter().filter(|csv| !is_copy(csv)) {
        let (namespace, name) = (meta(csv, "namespace"), meta(csv, "name"));
        let is_listed = items.iter().any(|it| it.namespace == namespace && (it.csv == name || it.next == name));
        let is_left = |it: &OperatorState| {
            it.message.is_empty()
                && !items.iter().any(|other| other.package == it.package && other.namespace == namespace)
        };
        if let Some(mut state) = (!is_listed).then(|| running(csv)) {
            if is_left(&state) {
                state.message = "NoSubscription: nothing will upgrade it".into();
            }
            items.push(state);
        }
    }
    items.sort_by(|a, b| (&a.namespace, &a.package, &a.csv).cmp(&(&b.namespace, &b.package, &b.csv)));
    items.iter_mut().for_each(|it| it.message = clip(&it.message, MAX_MESSAGE_BYTES).into());
    let more = items.drain(MAX_OPERATORS.min(items.len())..).count();
    Operators { items, error: if more == 0 { String::new() } else { format!("{more} more were left out") } }
}
