//! PolicyGenerator.

mod audit;
mod fields;
mod manifests;
mod placement;
mod policy;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::{Value, json};
use waveguide_api::names;
use waveguide_api::resources::POLICY_GROUP;

use self::fields::Levels;
use crate::tree::Tree;
use crate::{Result, Source};

struct Generator<'a> {
    tree: &'a Tree,
    folder: &'a Path,
    /// With its fields checked.
    config: &'a Source,
    namespace: &'a str,
}

pub fn run(tree: &Tree, folder: &Path, source: &Source) -> Result<Vec<Source>> {
    let config = &fields::checked(source)?;
    let generator = Generator { tree, folder, config, namespace: config.text("/policyDefaults/namespace") };
    names::dns_label(generator.namespace).map_err(|why| config.error("policyDefaults.namespace", why))?;
    let defaults = Levels::new("policyDefaults", &config.value["policyDefaults"]);
    let policies = generator.entries("policies", &defaults)?;
    if policies.is_empty() {
        return Err(config.error("policies", "needs at least one policy"));
    }
    let mut objects = Vec::new();
    for (index, levels) in policies.iter().enumerate() {
        objects.push(generator.policy(levels, index.checked_sub(1).map(|before| policies[before].name()))?);
    }

    let set_defaults = Levels::new("policySetDefaults", &config.value["policySetDefaults"]);
    let mut sets = generator.entries("policySets", &set_defaults)?;
    let mut members = BTreeMap::<&str, BTreeSet<&str>>::new();
    sets.iter().for_each(|set| _ = members.insert(set.name(), words(set.get("policies")).collect()));
    let mut implied = Vec::new();
    for (policy, set) in
        policies.iter().flat_map(|policy| words(policy.get("policySets")).map(move |set| (policy, set)))
    {
        if !members.contains_key(set) {
            implied.push((policy.path_of("policySets"), json!({"name": set})));
        }
        members.entry(set).or_default().insert(policy.name());
    }
    sets.extend(implied.iter().map(|(at, set)| set_defaults.with(at, set)));
    for set in &sets {
        if set.get("placement").is_null()
            && !defaults.get("placement").is_null()
            && set.flag("generatePolicySetPlacement", true)
        {
            let why = "the set has no placement, so it goes to every cluster; policyDefaults.placement does not apply to sets";
            tree.warn(config.error(set.path(), why));
        }
        let spec = json!({"description": set.text("description", ""), "policies": members.get(set.name())});
        objects.push(generator.object(
            set.path(),
            &format!("{POLICY_GROUP}/v1beta1"),
            "PolicySet",
            set.name(),
            json!({"spec": spec}),
        ));
    }

    let is_placed = |policy: &&Levels| {
        let is_in_set = members.values().any(|names| names.contains(policy.name()));
        policy.flag("generatePlacementWhenInSet", false) || policy.flag("generatePolicyPlacement", true) && !is_in_set
    };
    let placed = policies.iter().filter(is_placed).map(|policy| ("Policy", policy));
    let placed = placed
        .chain(sets.iter().filter(|set| set.flag("generatePolicySetPlacement", true)).map(|set| ("PolicySet", set)));
    objects.extend(generator.place(placed)?);
    Ok(objects)
}

fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl<'a> Generator<'a> {
    /// The policies or the sets, each over its defaults.
    fn entries(&self, field: &str, defaults: &Levels<'a>) -> Result<Vec<Levels<'a>>> {
        let (config, mut seen) = (self.config, BTreeSet::new());
        let entry = |(at, entry): (String, &'a Value)| {
            let levels = defaults.with(&at, entry);
            let fault = match names::dns_subdomain(levels.name()) {
                Err(why) => why,
                _ if !seen.insert(levels.name()) => {
                    format!("{} is used twice; each needs a name of its own", levels.name())
                }
                _ if field == "policies" && self.namespace.len() + levels.name().len() > 62 => {
                    format!("{}.{} is longer than 63 characters; shorten it", self.namespace, levels.name())
                }
                _ => return Ok(levels),
            };
            Err(config.error(&format!("{at}.name"), fault))
        };
        config.items(&config.value[field], field)?.into_iter().map(entry).collect()
    }

    /// An output object that the field `at` gave rise to.
    fn object(&self, at: &str, api_version: &str, kind: &str, name: &str, mut rest: Value) -> Source {
        (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
        (rest["metadata"]["name"], rest["metadata"]["namespace"]) = (name.into(), self.namespace.into());
        self.config.derive(at, rest)
    }
}

/// Numbers the repeats of a name: `one`, `one2`.
#[derive(Default)]
struct Counter(BTreeMap<String, usize>);

impl Counter {
    fn next(&mut self, name: &str) -> String {
        let count = self.0.entry(name.into()).or_default();
        *count += 1;
        if *count == 1 { name.into() } else { format!("{name}{count}") }
    }
}
