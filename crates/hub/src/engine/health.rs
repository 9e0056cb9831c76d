//! A ManagedCluster's status and taints, from its agent's report.

use waveguide_api::resources::*;
use waveguide_api::{Condition, Time};

/// `report` is `None` if no agent has joined.
pub fn status(cluster: &ManagedCluster, report: Option<&TargetReport>, now: Time) -> ManagedClusterStatus {
    let mut status = cluster.status.clone();
    let accepted = match cluster.is_accepted() {
        true => {
            Condition::new(CONDITION_ACCEPTED, true, "HubClusterAdminAccepted", "The hub accepts the cluster's agent")
        }
        false => Condition::new(CONDITION_ACCEPTED, false, "HubClusterAdminDenied", "spec.hubAcceptsClient is false"),
    };
    let joined = match report {
        Some(_) => Condition::new(CONDITION_JOINED, true, "ManagedClusterJoined", "An agent has joined"),
        None => Condition::new(CONDITION_JOINED, false, "NotJoined", "No agent has joined under this name"),
    };
    let available = match report
        .filter(|report| report.connection.connected)
        .map(|report| &report.observed.cluster.error)
    {
        None => {
            Condition::new(CONDITION_AVAILABLE, None, "ManagedClusterLeaseUpdateStopped", "The agent is not connected")
        }
        Some(error) if error.is_empty() => Condition::new(
            CONDITION_AVAILABLE,
            true,
            "ManagedClusterAvailable",
            "The agent is connected and reaches its API server",
        ),
        Some(error) => Condition::new(CONDITION_AVAILABLE, false, "ManagedClusterKubeAPIServerUnavailable", error),
    };
    [accepted, joined, available].into_iter().for_each(|condition| _ = condition.set(&mut status.conditions, now));
    if let Some(facts) = report.map(|report| &report.observed.cluster).filter(|facts| !facts.version.is_empty()) {
        (status.version.kubernetes, status.cluster_claims) = (facts.version.clone(), facts.claims.clone());
    }
    status
}

/// The taints that go with the cluster's status.
pub fn taints(cluster: &ManagedCluster, now: Time) -> Vec<Taint> {
    let wanted = match cluster.available() {
        Some(true) => None,
        Some(false) => Some(TAINT_UNAVAILABLE),
        None => Some(TAINT_UNREACHABLE),
    };
    let mut taints = cluster.spec.taints.clone();
    taints.retain(|taint| !taint.is_built_in() || Some(taint.key.as_str()) == wanted);
    if let Some(key) = wanted.filter(|key| taints.iter().all(|taint| taint.key != *key)) {
        taints.push(Taint { key: key.into(), effect: Some(TaintEffect::NoSelect), ..Taint::default() });
    }
    taints.iter_mut().for_each(|taint| _ = taint.time_added.get_or_insert(now));
    taints
}

pub fn node_status(node: &ManagedNode, report: Option<&TargetReport>, assignment: Option<&Assignment>) -> NodeStatus {
    let availability = match report {
        _ if !node.is_approved() => "AwaitingApproval",
        None => "NotJoined",
        Some(report) if report.connection.connected => "Available",
        Some(_) => "Unreachable",
    };
    let status = NodeStatus { availability: availability.into(), ..NodeStatus::default() };
    let Some(slots) = report.and_then(|report| report.observed.node.as_ref()) else { return status };
    NodeStatus {
        version: slots.running.version.clone(),
        board: slots.board.clone(),
        upgrade_status: Some(slots.status),
        next_version: slots.next.as_ref().map(|next| next.version.clone()).unwrap_or_default(),
        message: waveguide_planner::rollout::node_headline(slots, assignment),
        ..status
    }
}
