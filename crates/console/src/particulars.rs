//! What a snapshot leaves out of one target: its diffs, operators and logs.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use waveguide_api::Key;
use waveguide_api::resources::{Policy, TargetReport};
use waveguide_client::view::View;
use waveguide_client::{changes, rest};

use crate::desk::Desk;

const MAX_POLICIES: usize = 200;

#[derive(Default)]
pub struct Particulars {
    /// On an OCM hub, one with the cluster's copies of its policies.
    pub view: Option<View>,
    pub report: Option<TargetReport>,
    /// The policies that it fails, with their templates rendered for it.
    pub rendered: BTreeMap<String, Policy>,
}

impl Particulars {
    pub async fn read(desk: &Desk, view: &View, name: &str) -> Result<Self> {
        ensure!(desk.loss().is_none(), "the hub cannot be reached");
        let (key, mut own) = (Key::global(name), Self::default());
        if desk.hub.info.is_ocm() {
            own.view = Some(View::load(&desk.cached, Some(&[name.into()])).await?);
        } else {
            own.report = desk.ask(rest::get(&desk.hub.client, &key)).await?;
        }
        let view = own.view.as_ref().unwrap_or(view);
        let report = own.report.as_ref().or(view.reports.get(&key).map(|it| &**it));
        let judgements = view.judgements_by(name, report.map(|it| &it.observed));
        for judged in judgements.iter().filter(|it| it.failing().next().is_some()).take(MAX_POLICIES) {
            let policy = changes::rendered(&desk.hub, view, name, &judged.policy).await;
            own.rendered.extend(policy.map(|it| (judged.policy.clone(), it)));
        }
        Ok(own)
    }
}
