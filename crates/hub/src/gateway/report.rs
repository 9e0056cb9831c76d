//! How a new report replaces the stored one.

use waveguide_api::Time;
use waveguide_api::meta::OwnerReference;
use waveguide_api::resources::*;

/// By policy and template, the history that the hub has and the agent does not: that of an agent that was replaced.
#[derive(Default)]
pub struct Inherited(Vec<(String, Named, Vec<HistoryEntry>)>);

impl Inherited {
    /// `stored` is whole, and `first` is the first report of a connection.
    pub fn new(stored: &Observed, first: &Observed) -> Self {
        let mut all = Vec::new();
        for policy in &first.policies {
            let earlier = stored.policies.iter().filter(|earlier| earlier.name == policy.name);
            for old in earlier.flat_map(|earlier| &earlier.details) {
                let same = policy.details.iter().find(|new| new.template_meta == old.template_meta);
                let lost = same.map(|new| older(&new.history, &old.history)).filter(|lost| !lost.is_empty());
                all.extend(lost.map(|lost| (policy.name.clone(), old.template_meta.clone(), lost)));
            }
        }
        Self(all)
    }

    pub fn add_to(&self, observed: &mut Observed) {
        for (policy, template, old) in &self.0 {
            let details = observed.policies.iter_mut().filter(|it| it.name == *policy).flat_map(|it| &mut it.details);
            for new in details.filter(|new| new.template_meta == *template) {
                new.history.extend(older(&new.history, old));
            }
        }
    }
}

/// The report of a target that gets a new identity. `kept` is what carries over, and `stored` what it replaces.
pub fn with_identity(
    kept: TargetReport,
    stored: Option<&TargetReport>,
    owner: OwnerReference,
    identity: Identity,
    now: Time,
) -> TargetReport {
    // Under no hub's epoch it counts as unknown until its first report.
    let connection = Connection { connected: true, since: Some(now), ..Connection::default() };
    let mut report = TargetReport { identity, connection, ..kept };
    report.metadata.resource_version = stored.and_then(|stored| stored.metadata.resource_version.clone());
    report.metadata.owner_references = Some(vec![owner]);
    report
}

/// `key` is the one that the agent connected with.
pub fn merge(stored: &TargetReport, observed: Observed, key: &str, epoch: u64, hub: &str, now: Time) -> TargetReport {
    let since = stored
        .connection
        .since
        .filter(|_| stored.connection.connected && stored.connection.epoch == epoch && stored.connection.hub == hub)
        .or(Some(now));
    let keys = stored.identity.keys.iter().skip_while(|older| *older != key).cloned().collect();
    TargetReport {
        metadata: stored.metadata.clone(),
        identity: Identity { keys, ..stored.identity.clone() },
        connection: Connection { connected: true, since, epoch, hub: hub.into(), ..stored.connection.clone() },
        observed,
        ..TargetReport::default()
    }
}

/// The entries that came before all of `new`, as many as there is room for.
fn older(new: &[HistoryEntry], old: &[HistoryEntry]) -> Vec<HistoryEntry> {
    let oldest = new.last().map(|entry| entry.last_timestamp);
    let is_earlier =
        |entry: &&HistoryEntry| oldest.is_none_or(|oldest| entry.last_timestamp <= oldest) && !new.contains(entry);
    old.iter().filter(is_earlier).take(TemplateReport::HISTORY.saturating_sub(new.len())).cloned().collect()
}
