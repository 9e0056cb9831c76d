//! `status` and `state`.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_client::Hub;
use waveguide_client::nodes::original_name;
use waveguide_client::progress::{Member, Summary};
use waveguide_client::requests;
use waveguide_client::view::View;
use waveguide_planner::Survey;
use waveguide_planner::rollout::{Standing, node_headline, standings};

use crate::cli::Output;
use crate::cli::tg::State;
use crate::output;

/// As JSON with these keys, or as a table with the same words.
struct Table(&'static [&'static str], Vec<Vec<String>>);

impl Table {
    fn print(&self) {
        let words = |key: &&str| {
            String::from_iter(key.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c])))
        };
        let header = Vec::from_iter(self.0.iter().map(words));
        output::table(&Vec::from_iter(header.iter().map(String::as_str)), self.1.clone());
    }
}

impl Serialize for Table {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object =
            |row: &Vec<String>| Map::from_iter(self.0.iter().zip(row).map(|(key, cell)| ((*key).into(), json!(cell))));
        serializer.collect_seq(self.1.iter().map(object))
    }
}

pub async fn nodes(hub: &Hub, format: &Output) -> Result<()> {
    let view = View::whole(hub).await?;
    let row = |node: &ManagedNode| {
        let address = view.reports.get(&node.key()).map(|it| it.connection.address.clone()).unwrap_or_default();
        let (report, (availability, _)) = (view.world().node(node.name()), view.availability(node.name()));
        let (status, report) = (report.map(|it| it.status.to_string()), report.cloned().unwrap_or_default());
        let away = (availability != "Available").then(|| availability.to_owned());
        let reason = Vec::from_iter(
            away.into_iter()
                .chain([node_headline(&report, view.estate.assignments.get(&node.key()).map(|it| &**it))])
                .filter(|it| !it.is_empty()),
        )
        .join(": ");
        let request = view.estate.rollouts.iter().find(|(key, _)| key.to_string() == report.requested_by);
        let request =
            request.map(|(_, it)| requests::id(it)).filter(|it| !it.is_empty()).unwrap_or(&report.requested_by);
        let (name, id) = (original_name(node).into(), node.mac_address().unwrap_or_default());
        let next = report.next.clone().unwrap_or_default().version;
        vec![
            name,
            id,
            report.running.version.clone(),
            address,
            status.unwrap_or_default(),
            reason,
            request.into(),
            next,
        ]
    };
    let keys = &["name", "id", "version", "address", "status", "reason", "requestId", "nextImage"];
    let table = Table(keys, view.estate.nodes.values().map(|node| row(node)).collect());
    match format.is_json() {
        true => output::json(&json!({"items": table})),
        false if table.1.is_empty() => {
            say!("There is no node. `waveguide topology import` makes them from a topology file.")
        }
        false => table.print(),
    }
    Ok(())
}

fn table_of(requests: &[&Rollout]) -> Table {
    let row = |it: &&Rollout| {
        let images = Vec::from_iter(it.spec.steps.iter().map(|step| &*step.image)).join(",");
        vec![
            requests::id(it).into(),
            requests::kind(it).into(),
            images,
            it.name().into(),
            Summary::of_rollout(it).line(),
        ]
    };
    Table(&["requestId", "type", "images", "rollout", "state"], requests.iter().map(row).collect())
}

/// The nodes that it is changing, those that wait, and those that have failed.
fn batches(view: &View, request: Option<&Rollout>) -> [Table; 3] {
    let mut tables = [(); 3].map(|()| Table(&["name", "state", "details"], Vec::new()));
    let (scene, Some(request)) = (view.scene(), request) else { return tables };
    for (name, standing) in standings(request, &scene, &Survey::of(&scene), None, Time::now()) {
        let is_preparing = scene
            .world
            .node(&name)
            .is_some_and(|it| matches!(it.status, UpgradeStatus::DownloadingImage | UpgradeStatus::FlashingImage));
        let table = match standing {
            Standing::Waiting(_) if is_preparing || view.ledger.of(&name).is_some() => 0,
            Standing::Waiting(_) => 1,
            Standing::Settled("Failed", _) => 2,
            Standing::Settled(..) => continue,
        };
        let (member, node) = (Member::from(standing), view.estate.nodes.get(&Key::global(&name)));
        tables[table].1.push(vec![
            node.map_or(name.clone(), |it| original_name(it).into()),
            member.state,
            member.message,
        ]);
    }
    tables
}

pub async fn show(hub: &Hub, part: State) -> Result<()> {
    let (wanted, refresh, format) = match &part {
        State::All(format) => ("", None, format),
        State::CurrentRequest(format) => ("curReq", None, format),
        State::CurrentBatch { refresh, output } => ("curBatch", refresh.filter(|it| *it > 0), output),
        State::PendingRequests(format) => ("pendingReqs", None, format),
        State::PendingBatches(format) => ("pendingBatches", None, format),
    };
    loop {
        let (all, view) = tokio::try_join!(requests::all(hub), View::whole(hub))?;
        let (ended, open): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.phase().has_ended());
        let [batch, pending, _] = batches(&view, open.first().copied());
        // Both halves of a full upgrade count.
        let of_request = |one: Option<&&Rollout>| {
            Vec::from_iter(all.iter().filter(|it| Some(requests::id(it)) == one.map(|one| requests::id(one))))
        };
        let (mut last, [.., mut failed]) = (of_request(ended.last()), batches(&view, None));
        last.retain(|it| it.phase().has_ended());
        for request in of_request(open.first().or(ended.last())) {
            failed.1.append(&mut batches(&view, Some(request))[2].1);
        }
        let mut parts = vec![
            ("curReq", "Current request", table_of(&open[..open.len().min(1)])),
            ("curBatch", "Current batch", batch),
            ("pendingBatches", "Pending nodes", pending),
            ("pendingReqs", "Pending requests", table_of(&open[open.len().min(1)..])),
            ("lastReq", "Last request that ended", table_of(&last)),
            ("failed", "Failed nodes", failed),
        ];
        parts.retain(|(key, ..)| wanted.is_empty() || *key == wanted);
        if format.is_json() {
            output::json(&Value::from_iter(parts.iter().map(|(key, _, table)| (*key, json!(table)))));
            return Ok(());
        }
        for (_, title, table) in parts {
            say!("{title}:{}", if table.1.is_empty() { " none" } else { "" });
            table.print();
            say!("");
        }
        match refresh.filter(|_| open.first().is_some_and(|it| it.phase() != RolloutPhase::Halted)) {
            Some(seconds) => tokio::time::sleep(Duration::from_secs(seconds.into())).await,
            None => return Ok(()),
        }
    }
}
