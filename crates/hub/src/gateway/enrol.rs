//! Joining with a token, and renewing a certificate.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::json;
use waveguide_api::protocol::*;
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, Time, digest, names};

use super::report::with_identity;
use super::{identity, refuse, unavailable};
use crate::pki::Subject;
use crate::server::Peer;
use crate::table::Tables;
use crate::{Shared, pki};

const REMEMBERED_JOINS: usize = 64;

pub(super) async fn read<T: DeserializeOwned>(body: Body) -> Result<T, Refusal> {
    let bytes = waveguide_store::read_body(body, MAX_ENROL_BYTES).await.map_err(|error| match error.code {
        StatusCode::PAYLOAD_TOO_LARGE => RefusalReason::TooLarge.because(error.to_string()),
        _ => RefusalReason::Unavailable.because(error.to_string()),
    })?;
    serde_json::from_slice(&bytes)
        .map_err(|error| RefusalReason::BadRequest.because(format!("cannot read the request: {error}")))
}

/// For a target whose identity is on record.
pub(super) fn issue(shared: &Shared, peer: &Peer, name: &str, key: &rcgen::PublicKey) -> Result<Issued, Refusal> {
    let report = shared.tables.reports.get(&Key::global(name)).unwrap_or_default();
    let subject = Subject {
        name: name.into(),
        is_node: report.is_of_node(),
        joined: report.identity.joined_at.unwrap_or_default(),
    };
    shared
        .authority
        .issue(&subject, key, peer.can_rotate, Time::now())
        .map_err(|error| RefusalReason::Unavailable.because(error.to_string()))
}

pub(super) async fn answer(shared: &Shared, peer: &Peer, issued: Result<Issued, Refusal>) -> Response {
    match issued {
        Ok(issued) => Json(issued).into_response(),
        Err(refusal) => refuse(shared, peer, refusal).await,
    }
}

pub async fn join(State(shared): State<Arc<Shared>>, Extension(peer): Extension<Peer>, body: Body) -> Response {
    let issued = async { join_cluster(&shared, &peer, &read(body).await?).await };
    answer(&shared, &peer, issued.await).await
}

pub(super) async fn join_cluster(shared: &Shared, peer: &Peer, request: &JoinRequest) -> Result<Issued, Refusal> {
    negotiate(&request.versions)?;
    names::dns_label(&request.name).map_err(|why| RefusalReason::BadRequest.because(format!("the name {why}")))?;
    let token = check_token(shared, peer, request).await?;
    let (key, hash) = pki::read_request(&request.csr)?;
    let _turn = shared.seats.turn(&request.name).await;
    if let Some(verb) = register(shared, &token, request, hash).await? {
        let entry = json!({"verb": verb, "resource": "managedclusters", "name": request.name, "from": peer.address});
        shared.audit.record(&format!("token:{}", request.token_id), entry);
        tracing::info!(cluster = request.name, from = %peer.address, "a cluster joined");
    }
    issue(shared, peer, &request.name, &key)
}

/// Comes before all that is costly. The store is asked for a token that the cache does not know, as it may be new, but
/// only at the pace of refusals.
pub(super) async fn check_token(
    shared: &Shared,
    peer: &Peer,
    request: &JoinRequest,
) -> Result<Arc<JoinToken>, Refusal> {
    let cached = shared.tables.tokens.get(&Key::global(&request.token_id));
    if cached.is_none_or(|token| token.spec.secret_hash != digest(&request.secret)) {
        shared.lobby.pace(&peer.ticket).await;
    }
    let token = token_of(&shared.tables, request).await?;
    if token.spec.expires_at.is_none_or(|end| end > Time::now()) {
        peer.ticket.vouch();
    }
    Ok(token)
}

async fn token_of(tables: &Tables, request: &JoinRequest) -> Result<Arc<JoinToken>, Refusal> {
    let token = match names::dns_subdomain(&request.token_id) {
        Ok(()) => tables.tokens.fetch(&Key::global(&request.token_id)).await.map_err(unavailable)?,
        Err(_) => None,
    };
    token
        .filter(|token| token.spec.secret_hash == digest(&request.secret))
        .ok_or_else(|| bad_token("is unknown or revoked"))
}

pub(super) fn bad_token(why: &str) -> Refusal {
    RefusalReason::BadToken.because(format!("the join token {why}; make a new one with `waveguide token create`"))
}

pub(super) fn check_terms(token: &JoinToken, name: &str, now: Time) -> Result<(), Refusal> {
    match token.spec.expires_at.filter(|end| *end <= now) {
        Some(end) => Err(bad_token(&format!("expired at {end}"))),
        None if token.spec.name.is_empty() || token.spec.name == name => Ok(()),
        None => Err(bad_token(&format!("is only for the name {}", token.spec.name))),
    }
}

/// Makes the key the target's identity. Gives the audit log's verb, or `None` for a repeat of a join that worked.
async fn register(
    shared: &Shared,
    token: &JoinToken,
    request: &JoinRequest,
    key: String,
) -> Result<Option<&'static str>, Refusal> {
    let (tables, name, now) = (&shared.tables, &request.name, Time::now());
    let at = Key::global(name);
    let cluster = tables.clusters.fetch(&at).await.map_err(unavailable)?;
    let stored = tables.reports.fetch_whole(&at).await.map_err(unavailable)?;
    let joined = stored.as_ref().filter(|report| cluster.as_deref().is_some_and(|cluster| report.is_owned_by(cluster)));
    if joined.is_some_and(|report| report.identity.keys.contains(&key)) {
        return Ok(None);
    }
    check_terms(token, name, now)?;
    if token.spec.by_mac {
        return Err(bad_token("is only for nodes"));
    } else if joined.is_some() && !token.spec.replace {
        return Err(RefusalReason::NameTaken.because(format!(
            "a cluster named {name} has already joined; to take its place, use `waveguide token create --name {name} --replace`"
        )));
    } else if cluster.is_none() && tables.nodes.get(&at).is_some() {
        return Err(RefusalReason::NameTaken.because(format!(
            "a ManagedNode is named {name}, and clusters and nodes share one space of names; choose another"
        )));
    } else if cluster.as_ref().is_some_and(|cluster| cluster.is_deleting()) {
        return Err(RefusalReason::Unavailable.because(format!("the ManagedCluster {name} is still being deleted")));
    } else if cluster.as_ref().is_some_and(|cluster| !cluster.is_accepted()) {
        return Err(identity::not_accepted(name));
    }
    if token.spec.uses.is_some() {
        spend(shared, request, &key).await?;
    }

    let cluster = adopt(tables, &at, cluster, joined.is_none(), token.spec.ztp).await.map_err(unavailable)?;
    let kept = joined.cloned().unwrap_or_else(|| TargetReport::at(&at));
    // A new agent on the same installation carries on with the first contact that the old one was at.
    let new_site = if token.spec.ztp { key[..16].into() } else { kept.identity.new_site.clone() };
    let identity = Identity { keys: vec![key], joined_at: Some(now), new_site, renewed_at: None };
    let mut report = with_identity(kept, stored.as_ref(), cluster.as_owner(), identity, now);
    // The history stays, but the old agent's verdicts say nothing about the new cluster.
    report.observed.policies.iter_mut().for_each(|policy| policy.revision.clear());
    tables.reports.save(&report).await.map_err(unavailable)?;
    Ok(Some(if joined.is_some() { "replace" } else { "join" }))
}

pub(super) async fn spend(shared: &Shared, request: &JoinRequest, key: &str) -> Result<(), Refusal> {
    let _turn = shared.seats.token_turn.lock().await;
    let token = token_of(&shared.tables, request).await?;
    let (mut status, this_join) = (token.status.clone(), digest(format!("{} {key}", request.name)));
    if status.recent_keys.contains(&this_join) {
        return Ok(());
    } else if token.spec.uses.is_some_and(|uses| status.used >= uses) {
        return Err(bad_token("is used up"));
    }
    status.used += 1;
    status.recent_keys.insert(0, this_join);
    status.recent_keys.truncate(REMEMBERED_JOINS);
    shared.tables.tokens.save_status(&token, &status).await.map(drop).map_err(unavailable)
}

pub(super) fn first_labels(name: &str, is_first: bool, is_new_site: bool) -> Labels {
    let mut labels = Labels::from([("name".into(), name.into())]);
    labels.extend(is_first.then(|| (CLUSTER_SET_LABEL.into(), "default".into())));
    labels.extend((is_first && !is_new_site).then(|| (ZTP_DONE.into(), String::new())));
    labels
}

/// Creates the ManagedCluster, or adds what a declared one lacks.
pub(super) async fn adopt(
    tables: &Tables,
    at: &Key,
    declared: Option<Arc<ManagedCluster>>,
    is_first: bool,
    is_new_site: bool,
) -> kube::Result<Arc<ManagedCluster>> {
    let mut labels = first_labels(&at.name, is_first, is_new_site);
    let state = if is_new_site { Some(SiteState::New) } else { is_first.then_some(SiteState::Adopted) };
    let annotations = Labels::from_iter(state.map(|state| (SITE_STATE.into(), state.to_string())));
    let Some(declared) = declared else {
        let mut cluster = ManagedCluster::at(at);
        (cluster.metadata.labels, cluster.metadata.annotations) = (Some(labels), Some(annotations));
        cluster.spec.hub_accepts_client = Some(true);
        return tables.clusters.save(&cluster).await;
    };
    labels.retain(|key, _| !declared.label_map().contains_key(key));
    let mut patch =
        json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": {"hubAcceptsClient": true}});
    if is_new_site && !is_first {
        // The site was installed afresh.
        patch["metadata"]["labels"][ZTP_DONE] = json!(null);
    }
    tables.clusters.amend(&declared, patch).await
}

/// An expired certificate may still do this, so that a site that was dark for months comes back without a visit.
pub async fn renew(State(shared): State<Arc<Shared>>, Extension(peer): Extension<Peer>, body: Body) -> Response {
    let approved = async {
        let request = read::<RenewRequest>(body).await;
        let bearer = peer.bearer.clone()?;
        let (key, hash) = pki::read_request(&request?.csr)?;
        let _turn = shared.seats.turn(&bearer.subject.name).await;
        let report = identity::verify(&shared, &bearer).await?.report;
        // The old key works until the new one is first used, in case this answer is lost.
        let keys = json!({"identity": {"keys": [bearer.key, hash], "renewedAt": Time::now()}});
        shared.tables.reports.amend(&report, keys).await.map_err(unavailable)?;
        shared.audit.record(
            &format!("agent:{}", bearer.subject.name),
            json!({"verb": "renew", "name": bearer.subject.name, "from": peer.address}),
        );
        issue(&shared, &peer, &bearer.subject.name, &key)
    };
    answer(&shared, &peer, approved.await).await
}
