//! The agents that a restored hub has forgotten, as they joined or renewed their certificates after its backup.

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::enrol;
use super::report::with_identity;
use crate::pki::{Bearer, Subject};
use crate::{Shared, rest};

/// Whether the certificate is the latest word on who speaks for the target. `known` is the identity on record, and
/// `was_back` says that the target has been taken back before.
fn is_due(bearer: &Bearer, gap: &Restore, known: Option<&Identity>, was_back: bool) -> bool {
    match known {
        // A later join counts for more than any renewal of the agent that it replaced.
        Some(known) => {
            // A certificate of version 0.1 names no join.
            let joined = Some(bearer.subject.joined).filter(|it| it.0 > 0).or(known.joined_at);
            let (own, theirs) = ((joined, Some(bearer.issued)), (known.joined_at, known.renewed_at));
            !known.keys.contains(&bearer.key) && own >= theirs && known.joined_at <= Some(gap.restored_at)
        }
        // Otherwise this hub knew it, and it has been deleted since.
        None => bearer.subject.joined >= gap.taken_at && !was_back,
    }
}

/// Says whether the store now has the certificate's key as the target's identity.
pub async fn take_back(shared: &Shared, bearer: &Bearer) -> kube::Result<bool> {
    let (tables, Subject { name, is_node, joined }) = (&shared.tables, &bearer.subject);
    let ledger = tables.ledgers.get(&Key::global(SINGLETON)).unwrap_or_default();
    let Some(gap) = ledger.spec.restores.iter().rfind(|it| (it.taken_at..=it.restored_at).contains(&bearer.issued))
    else {
        return Ok(false);
    };
    // It outlasts the target, so that one which is deleted later stays deleted.
    let (at, marker) =
        (Key::global(name), Key::new(SYSTEM_NAMESPACE, format!("restored-{}-{name}", gap.restored_at.0)));
    let (cluster, node) = (tables.clusters.fetch(&at).await?, tables.nodes.fetch(&at).await?);
    let (owner, other) = (cluster.as_ref().map(|it| &it.metadata), node.as_ref().map(|it| &it.metadata));
    let (owner, other) = if *is_node { (other, owner) } else { (owner, other) };
    let stored = tables.reports.fetch_whole(&at).await?;
    let is_owned = |report: &&TargetReport| match is_node {
        true => node.as_deref().is_some_and(|node| report.is_owned_by(node)),
        false => cluster.as_deref().is_some_and(|cluster| report.is_owned_by(cluster)),
    };
    let known = stored.as_ref().filter(is_owned);
    let was_back = rest::get::<Secret>(&shared.client, &marker).await?.is_some();
    if other.is_some()
        || owner.is_some_and(|it| it.deletion_timestamp.is_some())
        || !is_due(bearer, gap, known.map(|it| &it.identity), was_back)
    {
        return Ok(false);
    }

    // Once the hub has been let go on, nobody looks out for a target that had been deleted.
    let needs_approval = shared.restored_at().is_none().then_some(false);
    let owner = match (cluster, node) {
        (_, Some(node)) => node.as_owner(),
        _ if *is_node => {
            let mut node = ManagedNode::at(&at);
            node.spec.approved = needs_approval;
            tables.nodes.save(&node).await?.as_owner()
        }
        (None, _) if needs_approval.is_some() => {
            let mut cluster = ManagedCluster::at(&at);
            cluster.metadata.labels = Some(enrol::first_labels(name, true, false));
            cluster.spec.hub_accepts_client = needs_approval;
            tables.clusters.save(&cluster).await?.as_owner()
        }
        (Some(cluster), _) if known.is_some() || !cluster.is_accepted() => cluster.as_owner(),
        (declared, _) => enrol::adopt(tables, &at, declared, true, false).await?.as_owner(),
    };
    let kept = known.cloned().unwrap_or_else(|| TargetReport::at(&at));
    let (keys, joined_at) = (vec![bearer.key.clone()], Some(*joined).max(kept.identity.joined_at));
    let identity = Identity { keys, joined_at, renewed_at: Some(bearer.issued), ..kept.identity.clone() };
    tables.reports.save(&with_identity(kept, stored.as_ref(), owner, identity, Time::now())).await?;
    if *joined >= gap.taken_at {
        rest::unless(409, rest::create_with_namespace(&shared.client, &Secret::at(&marker)).await)?;
    }
    shared.audit.record(&format!("agent:{name}"), serde_json::json!({"verb": "adopt", "name": name}));
    tracing::info!(name, "took back an agent whose certificate is newer than the backup");
    Ok(true)
}

#[test]
fn only_the_newest_certificate_is_taken_back_and_only_once() {
    let gap = Restore { taken_at: Time(100), restored_at: Time(200) };
    let bearer = |joined| Bearer {
        subject: Subject { joined: Time(joined), ..Subject::default() },
        key: "new".into(),
        issued: Time(150),
        expires: Time(999),
        ca: String::new(),
        is_outdated: false,
    };
    let known = |joined, renewed| Identity {
        joined_at: Some(Time(joined)),
        renewed_at: Some(Time(renewed)),
        ..Identity::default()
    };
    for (joined, known, was_back, expected, story) in [
        (10, Some(known(10, 50)), false, true, "it renewed after the backup"),
        (140, Some(known(10, 120)), false, true, "it replaced the one that came back first"),
        (140, Some(known(10, 205)), false, true, "the one that it replaced has renewed since the restore"),
        (10, Some(known(10, 205)), false, false, "its own agent has a newer one"),
        (10, Some(known(140, 140)), false, false, "its replacement is back already"),
        (10, Some(known(210, 0)), false, false, "it was replaced after the restore"),
        (10, None, false, false, "it was deleted after the restore"),
        (140, None, false, true, "it joined after the backup"),
        (140, None, true, false, "it came back, and was deleted"),
    ] {
        assert_eq!(is_due(&bearer(joined), &gap, known.as_ref(), was_back), expected, "{story}");
    }
}
