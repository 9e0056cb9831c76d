//! Undoing what installed an operator.

use serde_json::Value;

use super::{Rest, remove};
use crate::cluster::{ApiError, Cluster, Failure, Read, Resource, meta};
use crate::operators::{hold_dependencies, is_copy, items, package_of, text};

pub fn has_run(plan: &Value) -> bool {
    plan["status"]["phase"] == "Complete" || plan["status"]["startTime"].is_string()
}

/// Without the copies. A cluster that does not serve the kind has none.
pub async fn csvs_in(cluster: &mut impl Cluster, namespace: &str) -> Result<Vec<Value>, ApiError> {
    match cluster.list(&Read::new(&Resource::csvs(), namespace, "")).await {
        Err(error) if error.failure == Failure::NotFound => Ok(Vec::new()),
        found => Ok(found?.into_iter().filter(|csv| !is_copy(csv)).collect()),
    }
}

/// Uninstalls, as a Subscription's operator would run on without it. A CSV that was there before it stays.
pub async fn unsubscribe(cluster: &mut impl Cluster, at: &Read, subscription: &Value) -> Result<Rest, ApiError> {
    let is_its = |csv: &Value| {
        let is_named = subscription["status"]["installedCSV"] == meta(csv, "name");
        is_named || subscription["spec"]["name"] == package_of(csv)
    };
    let csvs = csvs_in(cluster, &at.namespace).await?;
    // An upgrade makes a new CSV for an old operator, but keeps its Deployments.
    let (mut own, mut older, made) = (Vec::new(), Vec::new(), meta(subscription, "creationTimestamp"));
    for csv in csvs.iter().filter(|csv| is_its(csv)) {
        let mut is_new = meta(csv, "creationTimestamp") >= made;
        for name in items(csv, "/spec/install/spec/deployments").iter().map(|it| text(it, "/name")) {
            let deployment = cluster.get(&Read::new(&Resource::deployments(), &at.namespace, name)).await?;
            is_new &= deployment.is_none_or(|it| meta(&it, "creationTimestamp") >= made);
        }
        if is_new { own.push(csv) } else { older.push(csv) }
    }
    hold_dependencies(cluster, subscription).await?;
    remove(cluster, at, subscription).await?;
    for csv in &own {
        cluster.delete(&Read::new(&Resource::csvs(), &at.namespace, meta(csv, "name")), meta(csv, "uid")).await?;
    }
    Ok(match (own.is_empty(), older.is_empty()) {
        (true, true) => Rest::None,
        (_, true) => Rest::Lost("its operator is uninstalled, but that one's CRDs and dependencies stay"),
        (_, false) => Rest::Lost("it is deleted, and the operator that it took over stays as it is now"),
    })
}
