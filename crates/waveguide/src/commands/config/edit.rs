//! `config set`, `unset` and `diff`.

use anyhow::{Result, ensure};
use waveguide_api::Object;
use waveguide_api::resources::Layer;
use waveguide_api::selector::Selector;
use waveguide_client::Hub;
use waveguide_nodeconfig::key;

use crate::cli::{Building, Files, Output, WhichLayer, Writing};
use crate::files::Findings;
use crate::layers::edit::{Edit, Editor};
use crate::layers::impact::Impact;
use crate::layers::pick::change;
use crate::layers::{self, Fleet};
use crate::layers::{Flags, print};
use crate::output;

#[derive(Default)]
pub struct Wish {
    pub layer: WhichLayer,
    pub set: Vec<String>,
    pub unset: Vec<String>,
    pub delete: bool,
    pub selector: Option<Selector>,
    pub priority: Option<i64>,
    pub secret: bool,
}

impl Wish {
    fn edit(&self, fleet: &Fleet, is_first_try: bool) -> Result<Edit> {
        let mut object = fleet.which(&self.layer)?;
        if self.delete {
            ensure!(object.metadata.uid.is_some(), "there is no NodeConfig {}", object.name());
            return Ok(Edit { removed: vec![object], ..Edit::default() });
        }
        let (spec, set) =
            (&mut object.spec, self.set.iter().map(|text| fleet.assignment(text)).collect::<Result<Vec<_>>>()?);
        if let Some(selector) = &self.selector {
            (spec.layer, spec.selector) = (spec.layer.or(Some(Layer::Group)), Some(selector.clone()));
        }
        spec.priority = self.priority.unwrap_or(spec.priority);
        let marks = fleet.marking(set.iter().filter(|_| self.secret).map(|(path, _)| key::format(path)));
        change(&mut object, &Vec::from_iter(self.unset.iter().map(|text| key::parse(text))), set, is_first_try)?;
        Ok(Edit { changed: marks.into_iter().chain([object]).collect(), ..Edit::default() })
    }
}

pub async fn run(hub: &Hub, wish: &Wish, writing: &Writing) -> Result<()> {
    print::edit(Editor::new(hub, &|fleet, is_first_try| wish.edit(fleet, is_first_try)), writing).await
}

/// Says whether no node changes.
fn show(impact: &Impact, format: &Output) -> bool {
    if format.is_json() {
        output::json(impact)
    } else {
        print::impact(impact, true)
    }
    impact.is_empty()
}

pub async fn diff(hub: &Hub, wish: &Wish, format: &Output) -> Result<bool> {
    let outcome = Editor::new(hub, &|fleet, is_first_try| wish.edit(fleet, is_first_try)).commit(true).await?;
    Ok(show(&outcome.impact, format))
}

pub async fn diff_files(hub: &Hub, files: &Files, building: &Building, format: &Output) -> Result<bool> {
    layers::with_items(files, building, async |items| {
        let (before, mut findings) = (Fleet::of_hub(hub).await?, Findings::default());
        let after = before.with(items);
        layers::judge(&before, &after, items, &mut findings);
        findings.conclude("`apply` would write nothing")?;
        Ok(show(&Impact::of(hub, &before, &after, true).await?, format))
    })
    .await
}
