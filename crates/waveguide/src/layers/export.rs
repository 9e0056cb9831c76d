//! NodeConfigs as a Terragraph controller's files.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use waveguide_api::Object;
use waveguide_api::resources::Layer;

use super::Fleet;
use super::terragraph::{FILES, OWN_FILE};

/// By path, what each file holds.
pub fn files(fleet: &Fleet) -> Result<BTreeMap<String, Value>> {
    let file_of = |layer| FILES.iter().find(|(_, own)| *own == layer).map(|(name, _)| name.to_string());
    let always = [Layer::Automatic, Layer::Network, Layer::Node].into_iter().filter_map(file_of);
    let (mut all, mut own) = (BTreeMap::from_iter(always.map(|name| (name, json!({})))), json!({}));
    for object in fleet.layers.all() {
        let (spec, layer) = (&object.spec, object.layer());
        if let Some(problem) = waveguide_api::validate::Problems::of(&**object).first_error() {
            bail!("the NodeConfig {} cannot be exported: {problem}", object.name());
        }
        let path = match layer {
            Layer::Base => format!("base_versions/{}.json", spec.version),
            Layer::Firmware => format!("base_versions/fw_versions/{}.json", spec.version),
            Layer::Hardware => format!("base_versions/hw_versions/{}/{}.json", spec.hardware_type, spec.version),
            _ => file_of(layer).unwrap_or_default(),
        };
        match layer {
            Layer::Learned | Layer::Secrets => {}
            Layer::Group => own["groups"][object.name()] = json!(spec),
            Layer::Automatic | Layer::Node => {
                let (file, name) = (all.entry(path).or_default(), fleet.original_name(object));
                let name = if file.get(name).is_some() { &spec.node } else { name };
                file[name] = json!(spec.config);
            }
            _ => _ = all.insert(path, json!(spec.config)),
        }
    }
    let marks = fleet.layers.all().iter().filter(|it| it.layer() != Layer::Group).flat_map(|it| &it.spec.secret);
    let marks = std::collections::BTreeSet::from_iter(marks);
    if !marks.is_empty() {
        own["secret"] = json!(marks);
    }
    all.extend((own != json!({})).then(|| (OWN_FILE.into(), own)));
    Ok(all)
}
