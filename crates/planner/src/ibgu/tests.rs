use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::tests::model::{Model, key};

/// What a cluster must have done last for the Lifecycle Agent to take the action. A failure is written `!Action`.
fn follows(action: &str) -> &'static [&'static str] {
    match action {
        "Prep" => &[""],
        "Upgrade" => &["Prep"],
        "Rollback" | "FinalizeUpgrade" => &["Upgrade"],
        "FinalizeRollback" => &["Rollback"],
        "Abort" => &["", "Prep", "!Prep"],
        _ => &["!Prep", "!Upgrade"],
    }
}

/// Runs the plan on one cluster, on which the action `fails` does. Gives what it did, and the labels that it keeps.
fn run(plan: &str, fails: &str) -> (String, Vec<String>) {
    let (mut model, mut group) = (Model::new("a", ""), ImageBasedGroupUpgrade::at(&key("g")));
    let items = plan
        .split(',')
        .map(|it| json!({"actions": Vec::from_iter(it.split('+')), "rolloutStrategy": {"maxConcurrency": 1}}));
    let spec = json!({"clusterLabelSelectors": [{}], "ibuSpec": {"seedImageRef": {"image": "seed", "version": "4.22.9"}}, "plan": Vec::from_iter(items)});
    (group.spec, group.metadata.uid) = (serde_json::from_value(spec).unwrap(), Some("g".into()));
    let (mut last, mut cluster) =
        (follows(&group.spec.plan[0].actions[0])[0].to_owned(), ManagedCluster::at(&Key::global("a")));
    let earlier = label(last.trim_start_matches('!'), if last.starts_with('!') { "failed" } else { "completed" });
    cluster.metadata.labels = Some(BTreeMap::from_iter((!last.is_empty()).then(|| (earlier, String::new()))));

    for _ in 0..20 {
        model.clusters.insert(cluster.key(), Arc::new(cluster.clone()));
        let (decision, labels) = (decide(&group, &model.world(), Time(0)), cluster.metadata.labels.as_mut().unwrap());
        for (_, edits) in decision.edits {
            labels.retain(|key, _| !edits.remove_cluster_labels.contains(key));
            labels.extend(edits.add_cluster_labels);
        }
        group.status = decision.status;
        let Some(item) = decision.next else { continue };
        let mut child: ClusterGroupUpgrade = serde_json::from_value(upgrade(&group, item)).unwrap();
        let mut outcome = Value::Null;
        let is_selected = child.spec.cluster_label_selectors.iter().any(|it| it.matches(labels));
        for action in group.spec.plan[item].actions.iter().filter(|_| is_selected) {
            assert!(follows(action).contains(&last.as_str()), "{plan}: {action} after {last}");
            (last, outcome) = (action.clone(), json!({"name": "a", "state": "complete"}));
            if action == fails {
                let work = json!({"name": template(&group, action, &[])["metadata"]["name"]});
                (last, outcome) =
                    (format!("!{action}"), json!({"name": "a", "state": "timedout", "currentManifestWork": work}));
                break;
            }
        }
        child.status =
            serde_json::from_value(json!({"clusters": Vec::from_iter(is_selected.then_some(outcome))})).unwrap();
        Condition::new("Succeeded", true, "Completed", "").set(&mut child.status.conditions, Time(0));
        child.status.status.get_or_insert_default().completed_at = Some(Time(1));
        model.upgrades.insert(child.key(), Arc::new(child));
    }
    assert_eq!(group.status.conditions[0].reason, "Completed", "{plan}: {}", group.status.conditions[0].message);
    let done = group.status.clusters.iter().flat_map(|it| &it.completed_actions).map(|it| it.action.clone());
    let failed = group.status.clusters.iter().flat_map(|it| &it.failed_actions).map(|it| format!("!{}", it.action));
    (Vec::from_iter(done.chain(failed)).join(" "), cluster.metadata.labels.unwrap().into_keys().collect())
}

#[test]
fn every_plan_ends_and_asks_only_for_valid_stages() {
    for plan in IbguSpec::PLANS {
        let actions = Vec::from_iter(plan.split([',', '+']));
        let needed = Vec::from_iter(actions.iter().copied().filter(|it| *it != "AbortOnFailure" || plan == *it));
        let (done, labels) = run(plan, "");
        assert_eq!((done, labels.is_empty()), (needed.join(" "), ENDINGS.contains(needed.last().unwrap())), "{plan}");
        for (at, fails) in actions.iter().enumerate().filter(|(_, it)| ["Prep", "Upgrade", "Rollback"].contains(it)) {
            let ((done, labels), is_aborted) =
                (run(plan, fails), actions[at..].iter().any(|it| it.starts_with("Abort")));
            assert!(done.ends_with(&format!("!{fails}")) && !done.contains("Finalize"), "{plan}: {done}");
            assert_eq!([done.contains("Abort"), labels.is_empty()], [is_aborted; 2], "{plan}: {done}");
        }
    }
}
