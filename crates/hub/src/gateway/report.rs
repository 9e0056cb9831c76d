//! How a new report replaces the stored one.

use waveguide_api::Time;
use waveguide_api::resources::*;

/// `key` is the one that the agent connected with.
pub fn merge(stored: &TargetReport, mut observed: Observed, key: &str, epoch: u64, now: Time) -> TargetReport {
    for policy in &mut observed.policies {
        let earlier = stored.observed.policies.iter().filter(|earlier| earlier.name == policy.name);
        for old in earlier.flat_map(|earlier| &earlier.details) {
            let same = policy.details.iter_mut().filter(|new| new.template_meta == old.template_meta);
            same.for_each(|new| extend_history(&mut new.history, &old.history));
        }
    }
    let since = stored
        .connection
        .since
        .filter(|_| stored.connection.connected && stored.connection.epoch == epoch)
        .or(Some(now));
    let keys = stored.identity.keys.iter().skip_while(|older| *older != key).cloned().collect();
    TargetReport {
        metadata: stored.metadata.clone(),
        identity: Identity { keys, ..stored.identity.clone() },
        connection: Connection { connected: true, since, epoch },
        observed,
        ..TargetReport::default()
    }
}

/// Keeps what an agent that was replaced had seen.
fn extend_history(new: &mut Vec<HistoryEntry>, old: &[HistoryEntry]) {
    let oldest = new.last().map(|entry| entry.last_timestamp);
    let is_earlier =
        |entry: &&HistoryEntry| oldest.is_none_or(|oldest| entry.last_timestamp <= oldest) && !new.contains(entry);
    let earlier: Vec<_> =
        old.iter().filter(is_earlier).take(TemplateReport::HISTORY.saturating_sub(new.len())).cloned().collect();
    new.extend(earlier);
}
