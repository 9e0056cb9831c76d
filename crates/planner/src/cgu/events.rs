//! An upgrade's events, in TALM's words.

use waveguide_api::resources::*;
use waveguide_api::{Labels, Object, clip};

use crate::batch::Happened;

const PREFIX: &str = "cgu.openshift.io/";
/// Leaves room for the other annotations within the 256 KiB that an object may have.
const MAX_LIST_BYTES: usize = 64 << 10;

/// What an Event will say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notice {
    pub reason: &'static str,
    pub action: &'static str,
    pub note: String,
    pub annotations: Labels,
    /// The cluster that it is about.
    pub cluster: Option<String>,
}

impl Notice {
    fn new(reason: &'static str, action: &'static str, cgu: &ClusterGroupUpgrade, text: &str) -> Self {
        let note = clip(&format!("ClusterGroupUpgrade {}{text}", cgu.name()), 1024).into();
        Self { reason, action, note, ..Self::default() }
    }

    pub fn is_warning(&self) -> bool {
        matches!(
            self.reason,
            "CguTimedout"
                | "CguPrecacheIncomplete"
                | "CguValidationFailure"
                | "CguClusterFailed"
                | "Halted"
                | "TargetFailed"
                | "Failed"
                | "PoliciesWithoutWave"
        )
    }

    /// Whether every evaluation gives this notice again while the upgrade is blocked.
    pub fn repeats(&self) -> bool {
        self.action == "RemediationStarted"
    }

    fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.annotations.insert(format!("{PREFIX}{key}"), value.to_string());
        self
    }

    fn of_type(self, scope: &str, status: &CguStatus) -> Self {
        self.with("event-type", scope).with("total-clusters-count", status.planned())
    }

    fn with_list(self, key: &str, names: &[String]) -> Self {
        let list = names.join(",");
        match clip(&list, MAX_LIST_BYTES).rsplit_once(',').filter(|_| list.len() > MAX_LIST_BYTES) {
            Some((head, _)) => self.with(key, head).with("truncated", format!("{PREFIX}{key}")),
            None => self.with(key, list),
        }
    }

    fn with_counted(self, key: &str, names: &[String]) -> Self {
        self.with_list(key, names).with(&format!("{key}-count"), names.len())
    }
}

pub fn created(cgu: &ClusterGroupUpgrade) -> Notice {
    let note = format!("New ClusterGroupUpgrade found: {}", cgu.name());
    Notice { note, ..Notice::new("CguCreated", "BuildingRemediationPlan", cgu, "") }.with("event-type", "global")
}

/// Not one of TALM's.
pub(super) fn without_wave(cgu: &ClusterGroupUpgrade, text: &str) -> Notice {
    Notice::new("PoliciesWithoutWave", "BuildingRemediationPlan", cgu, text)
}

/// Nor is this.
pub(super) fn dropped(cgu: &ClusterGroupUpgrade, cluster: &str, why: &str) -> Notice {
    let notice =
        Notice::new("CguClusterFailed", "ClusterDropped", cgu, &format!(": cluster {cluster} is dropped: {why}"));
    Notice { cluster: Some(cluster.into()), ..notice }.with("event-type", "cluster").with("cluster-name", cluster)
}

pub(super) fn cached_in_part(cgu: &ClusterGroupUpgrade, cluster: &str, what: &str) -> Notice {
    let notice = Notice::new("CguPrecacheIncomplete", "Precaching", cgu, &format!(": cluster {cluster} has {what}"));
    Notice { cluster: Some(cluster.into()), ..notice }.with("event-type", "cluster").with("cluster-name", cluster)
}

pub(super) fn on_hold(cgu: &ClusterGroupUpgrade, what: &str, names: &[String]) -> Notice {
    let text = format!(": validation failure ({what}): {}", names.join(","));
    let notice = Notice::new("CguValidationFailure", "RemediationOnHoldDueToValidationFailure", cgu, &text);
    let key = what.replace(' ', "-");
    if what == "missing clusters" { notice.with_counted(&key, names) } else { notice.with_list(&key, names) }
}

pub(super) fn started(cgu: &ClusterGroupUpgrade, status: &CguStatus) -> Notice {
    Notice::new("CguStarted", "RemediationStarted", cgu, " started remediating policies")
        .of_type("global", status)
        .with("total-batches-count", status.remediation_plan.len())
}

pub(super) fn ended(cgu: &ClusterGroupUpgrade, status: &CguStatus) -> Notice {
    let late = status.clusters.iter().filter(|outcome| outcome.state == Some(OutcomeState::TimedOut));
    let notice = match status.phase() {
        Phase::Complete => Notice::new("CguSuccess", "RemediationCompleted", cgu, " succeeded remediating policies"),
        _ => Notice::new("CguTimedout", "RemediationTimeout", cgu, " timed-out remediating policies")
            .with_counted("timedout-clusters", &Vec::from_iter(late.map(|outcome| outcome.name.clone()))),
    };
    notice.of_type("global", status)
}

pub(super) fn of(cgu: &ClusterGroupUpgrade, status: &CguStatus, happened: &Happened) -> Option<Notice> {
    let sorted = |mut names: Vec<String>| {
        names.sort();
        names
    };
    let members =
        |batch: usize| sorted(status.remediation_plan.get(batch.wrapping_sub(1)).cloned().unwrap_or_default());
    let of_batch = |reason, action, batch, text: String| {
        Notice::new(reason, action, cgu, &text).of_type("batch", status).with_counted("batch-clusters", &members(batch))
    };
    let of_cluster = |reason, action, name: &String, verb: &str| {
        let notice = Notice::new(reason, action, cgu, &format!(": cluster {name} upgrade {verb}"));
        Notice { cluster: Some(name.clone()), ..notice }.with("event-type", "cluster").with("cluster-name", name)
    };
    Some(match happened {
        Happened::Started(name) => of_cluster("CguStarted", "RemediationInClusterStarted", name, "started"),
        Happened::Finished(name) => {
            of_cluster("CguSuccess", "RemediationInClusterCompleted", name, "finished successfully")
        }
        Happened::BatchStarted(batch) => of_batch(
            "CguStarted",
            "RemediationInBatchStarted",
            *batch,
            format!(": batch index {batch} upgrade started"),
        ),
        Happened::BatchFinished(batch) => {
            let text = format!(": all clusters in the batch index {batch} are compliant with managed policies");
            of_batch("CguSuccess", "RemediationInBatchCompleted", *batch, text)
        }
        Happened::BatchLate(batch, late) => {
            let text = format!(": some clusters in the batch index {batch} timed out remediating policies");
            Notice::new("CguTimedout", "RemediationInBatchTimeout", cgu, &text)
                .of_type("batch", status)
                .with_counted("timedout-clusters", &sorted(late.iter().map(|(name, _)| name.clone()).collect()))
                .with("batch-clusters-count", members(*batch).len())
        }
        Happened::Failed(name, _) => of_cluster("CguClusterFailed", "RemediationInClusterFailed", name, "failed"),
        Happened::Ended(_) => return None,
    })
}
