//! A node's joining. One token can enrol a whole network, as a MAC address then says which node is asking.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use serde_json::json;
use waveguide_api::protocol::*;
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, Time, names};

use super::enrol::{answer, bad_token, check_terms, check_token, issue, read, spend};
use super::identity::not_approved;
use super::report::with_identity;
use super::unavailable;
use crate::server::Peer;
use crate::{Shared, pki};

const MAX_AWAITING: usize = 1000;
const MAX_ADDRESSES: usize = 64;

pub async fn join_node(State(shared): State<Arc<Shared>>, Extension(peer): Extension<Peer>, body: Body) -> Response {
    let approved = async {
        let mut request: JoinRequest = read(body).await?;
        negotiate(&request.versions)?;
        let token = check_token(&shared, &peer, &request).await?;
        let (key, hash) = pki::read_request(&request.csr)?;
        let is_named = !request.name.is_empty();
        if is_named && token.spec.by_mac {
            let message = "this token is for nodes that join by their MAC addresses; leave out --name";
            return Err(RefusalReason::BadToken.because(message));
        } else if !is_named && token.spec.name.is_empty() {
            request.name = recognise(&shared, &token, &request.mac_addresses, &peer).await?;
        } else if !is_named {
            request.name.clone_from(&token.spec.name);
        }
        names::dns_label(&request.name).map_err(|why| RefusalReason::BadRequest.because(format!("the name {why}")))?;
        let _turn = shared.seats.turn(&request.name).await;
        if let Some(verb) = register(&shared, &token, &request, hash).await? {
            let entry = json!({"verb": verb, "resource": "managednodes", "name": request.name, "from": peer.address});
            shared.audit.record(&format!("token:{}", request.token_id), entry);
            tracing::info!(node = request.name, from = %peer.address, "a node joined");
        }
        issue(&shared, &peer, &request.name, &key)
    };
    answer(&shared, &peer, approved.await).await
}

/// The name of the approved node that has one of these addresses. A stranger gets a ManagedNode that awaits approval.
async fn recognise(shared: &Shared, token: &JoinToken, addresses: &[String], peer: &Peer) -> Result<String, Refusal> {
    let addresses: Result<Vec<_>, _> = addresses.iter().take(MAX_ADDRESSES).map(|it| names::mac_address(it)).collect();
    let addresses = addresses.map_err(|why| RefusalReason::BadRequest.because(why))?;
    let Some(first) = addresses.first() else {
        return Err(RefusalReason::BadRequest.because("this node has no MAC address; give it --name"));
    };
    let (nodes, all) = (&shared.tables.nodes, shared.tables.nodes.all());
    let matching = all.iter().filter(|node| node.mac_address().is_some_and(|it| addresses.contains(&it)));
    let (approved, awaiting): (Vec<_>, Vec<_>) = matching.partition(|node| node.is_approved());
    match (&approved[..], awaiting.first()) {
        ([node], _) => {
            // It asked before its network was imported.
            for stand_in in awaiting.iter().filter(|it| shared.tables.reports.get(&it.key()).is_none()) {
                nodes.delete(stand_in).await.map_err(unavailable)?;
            }
            return Ok(node.name().into());
        }
        ([a, b, ..], _) => {
            let (a, b) = (a.name(), b.name());
            return Err(RefusalReason::NotAccepted
                .because(format!("both {a} and {b} have a MAC address of this node; correct {MAC_ADDRESS} on one")));
        }
        ([], Some(node)) => return Err(not_approved(node.name())),
        ([], None) => check_terms(token, "", Time::now())?,
    }
    if token.spec.uses.is_some_and(|uses| token.status.used >= uses) {
        return Err(bad_token("is used up"));
    } else if all.iter().filter(|node| !node.is_approved()).count() >= MAX_AWAITING {
        let message = format!("{MAX_AWAITING} nodes await approval already; approve or delete some");
        return Err(RefusalReason::NotAccepted.because(message));
    }
    let mut node = ManagedNode::at(&Key::global(format!("node-{}", first.replace(':', ""))));
    node.metadata.annotations = Some(Labels::from([(MAC_ADDRESS.into(), first.clone())]));
    node.spec.approved = Some(false);
    nodes.save(&node).await.map_err(unavailable)?;
    let entry = json!({"verb": "ask", "resource": "managednodes", "name": node.name(), "from": peer.address});
    shared.audit.record(&format!("token:{}", token.name()), entry);
    Err(not_approved(node.name()))
}

/// Makes the key the node's identity. Gives the audit log's verb, or `None` for a repeat of a join that worked.
async fn register(
    shared: &Shared,
    token: &JoinToken,
    request: &JoinRequest,
    key: String,
) -> Result<Option<&'static str>, Refusal> {
    let (tables, name, now, at) = (&shared.tables, &request.name, Time::now(), Key::global(&request.name));
    let node = tables.nodes.fetch(&at).await.map_err(unavailable)?;
    let stored = tables.reports.fetch_whole(&at).await.map_err(unavailable)?;
    let joined = stored.as_ref().filter(|report| node.as_deref().is_some_and(|node| report.is_owned_by(node)));
    if joined.is_some_and(|report| report.identity.keys.contains(&key)) {
        return Ok(None);
    }
    check_terms(token, name, now)?;
    let released = node.as_ref().and_then(|node| node.annotation(REPLACE_KEY));
    let is_taken = joined.is_some_and(|report| !report.identity.keys.iter().any(|key| released == Some(key)));
    if is_taken && !token.spec.replace {
        return Err(RefusalReason::NotAccepted.because(format!(
            "a node named {name} has already joined; to let this one take its place, use `waveguide node approve {name} --replace`"
        )));
    } else if tables.clusters.get(&at).is_some() {
        return Err(RefusalReason::NameTaken.because(format!(
            "a ManagedCluster is named {name}, and clusters and nodes share one space of names; choose another"
        )));
    } else if node.as_ref().is_some_and(|node| node.is_deleting()) {
        return Err(RefusalReason::Unavailable.because(format!("the ManagedNode {name} is still being deleted")));
    } else if node.as_ref().is_some_and(|node| !node.is_approved()) {
        return Err(not_approved(name));
    }
    if token.spec.uses.is_some() {
        spend(shared, request, &key).await?;
    }
    let node = match node {
        Some(node) => node,
        None => tables.nodes.save(&ManagedNode::at(&at)).await.map_err(unavailable)?,
    };
    let identity = Identity { keys: vec![key], joined_at: Some(now), ..Identity::default() };
    let report = with_identity(TargetReport::at(&at), stored.as_ref(), node.as_owner(), identity, now);
    tables.reports.save(&report).await.map_err(unavailable)?;
    Ok(Some(if joined.is_some() { "replace" } else { "join" }))
}
