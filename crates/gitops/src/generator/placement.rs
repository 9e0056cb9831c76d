//! The generated Placements or PlacementRules, and their bindings.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use waveguide_api::Object;
use waveguide_api::resources::*;

use super::fields::Levels;
use super::policy::policy_version;
use super::{Counter, Generator};
use crate::{Result, Source};

/// The ways to say where a policy goes. The first three give a Placement, and the rest a PlacementRule.
const WAYS: [&str; 7] = [
    "labelSelector",
    "placementPath",
    "placementName",
    "clusterSelector",
    "clusterSelectors",
    "placementRulePath",
    "placementRuleName",
];

/// One level's choice.
struct Way<'a> {
    field: &'static str,
    value: &'a Value,
    path: String,
}

impl Way<'_> {
    fn kind(&self) -> (&'static str, &'static str, &'static str) {
        match WAYS[..3].contains(&self.field) {
            true => (Placement::KIND, CLUSTER_GROUP, "v1beta1"),
            false => (PlacementRule::KIND, APPS_GROUP, "v1"),
        }
    }
}

impl Generator<'_> {
    /// `subjects` are the policies and sets, each with its kind.
    pub(super) fn place<'l>(
        &self,
        subjects: impl Iterator<Item = (&'static str, &'l Levels<'l>)>,
    ) -> Result<Vec<Source>> {
        let (mut objects, mut shared, mut names) = (Vec::<Source>::new(), BTreeMap::new(), Counter::default());
        let mut bound = BTreeMap::<_, Vec<(&str, &Levels)>>::new();
        for (subject_kind, subject) in subjects {
            let way = self.way(subject)?;
            let (kind, group, version) = way.kind();
            let (name, new) = if way.field.ends_with("Name") {
                (way.value.as_str().unwrap_or_default().to_owned(), None)
            } else if way.field.ends_with("Path") {
                let placement = self.placement_file(&way)?;
                let is_new = objects.iter().all(|known| known.value != placement.value);
                (placement.text("/metadata/name").to_owned(), is_new.then_some(placement))
            } else {
                let spec = self.spec(&way)?;
                let stated = |level: &'l Value| level["placement"]["name"].as_str().filter(|name| !name.is_empty());
                let mut levels = subject.each().map(|(_, level)| stated(level));
                let (name, is_new) = match (levels.next().flatten(), levels.next().flatten()) {
                    (Some(own), _) => (own.to_owned(), true),
                    (None, None) => (format!("placement-{}", subject.name()), true),
                    (None, Some(default)) => {
                        let known = shared.len();
                        (
                            shared.entry(spec.to_string()).or_insert_with(|| names.next(default)).clone(),
                            shared.len() > known,
                        )
                    }
                };
                let placement =
                    self.object(&way.path, &format!("{group}/{version}"), kind, &name, json!({"spec": spec}));
                (name, is_new.then_some(placement))
            };
            if new.is_some() && objects.iter().any(|known| known.text("/metadata/name") == name) {
                return Err(self.config.error(
                    &subject.path_of("placement"),
                    format!("the placement name {name} is used twice; give each its own"),
                ));
            }
            objects.extend(new);
            bound.entry((name, kind, group)).or_default().push((subject_kind, subject));
        }
        let (default, mut names) = (self.config.text("/placementBindingDefaults/name"), Counter::default());
        for ((placement, kind, group), subjects) in bound {
            let name = match subjects[..] {
                [("Policy", only)] => format!("binding-{}", only.name()),
                _ if !default.is_empty() => names.next(default),
                [(_, set)] | [("Policy", _), ("PolicySet", set)] => format!("binding-{}", set.name()),
                _ => {
                    return Err(self.config.error(
                        "placementBindingDefaults.name",
                        format!("is required, as several policies or sets share the placement {placement}"),
                    ));
                }
            };
            let named = Value::from_iter(
                subjects.iter().map(|(kind, it)| json!({"apiGroup": POLICY_GROUP, "kind": kind, "name": it.name()})),
            );
            let fields =
                json!({"placementRef": {"apiGroup": group, "kind": kind, "name": placement}, "subjects": named});
            objects.push(self.object(subjects[0].1.path(), &policy_version(), PlacementBinding::KIND, &name, fields));
        }
        Ok(objects)
    }

    /// The innermost level that says where the subject goes. If none does, it goes everywhere.
    fn way<'l>(&self, subject: &Levels<'l>) -> Result<Way<'l>> {
        for (path, level) in subject.each() {
            let is_stated = |field: &&str| {
                !level["placement"][field].is_null()
                    && level["placement"][field] != ""
                    && level["placement"][field] != json!({})
            };
            match Vec::from_iter(WAYS.into_iter().filter(is_stated))[..] {
                [] => {}
                [field] => {
                    return Ok(Way {
                        field,
                        value: &level["placement"][field],
                        path: format!("{path}.placement.{field}"),
                    });
                }
                [first, second, ..] => {
                    return Err(self.config.error(
                        &format!("{path}.placement.{second}"),
                        format!("cannot be used with {first}; remove one"),
                    ));
                }
            }
        }
        Ok(Way { field: WAYS[0], value: &Value::Null, path: subject.path().into() })
    }

    fn spec(&self, way: &Way) -> Result<Value> {
        let fields = self.config.map(way.value, &way.path)?;
        let is_real =
            !fields.is_empty() && fields.keys().all(|key| ["matchLabels", "matchExpressions"].contains(&key.as_str()));
        let test = |(key, value): (String, Value)| match value == "" {
            true => json!({"key": key, "operator": "Exists"}),
            false => json!({"key": key, "operator": "In", "values": [value]}),
        };
        let mut selector = match is_real {
            true => way.value.clone(),
            false => {
                json!({"matchExpressions": Value::from_iter(self.config.strings(way.value, &way.path)?.into_iter().map(test))})
            }
        };
        if let Some(labels) = selector.get_mut("matchLabels") {
            *labels = self.config.strings(labels, &format!("{}.matchLabels", way.path))?.into();
        }
        let tolerations = [TAINT_UNAVAILABLE, TAINT_UNREACHABLE].map(|key| json!({"key": key, "operator": "Exists"}));
        Ok(match way.kind().0 {
            Placement::KIND => {
                json!({"predicates": [{"requiredClusterSelector": {"labelSelector": selector}}], "tolerations": tolerations})
            }
            _ => json!({"clusterSelector": selector}),
        })
    }

    fn placement_file(&self, way: &Way) -> Result<Source> {
        let (name, kind, fail) =
            (way.value.as_str().unwrap_or_default(), way.kind().0, |why: String| self.config.error(&way.path, why));
        let documents = self.tree.read(&self.tree.find_below(self.folder, name).map_err(fail)?)?;
        let placement = documents
            .into_iter()
            .find(|it| it.text("/kind") == kind)
            .ok_or_else(|| fail(format!("{name} holds no {kind}")))?;
        match (placement.text("/metadata/name"), placement.text("/metadata/namespace")) {
            ("", _) => Err(placement.error("metadata.name", "is required; add it")),
            (_, namespace) if namespace != self.namespace => {
                Err(placement
                    .error("metadata.namespace", format!("must be {}, the generator's namespace", self.namespace)))
            }
            _ => Ok(placement),
        }
    }
}
