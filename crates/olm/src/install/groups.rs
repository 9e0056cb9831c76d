//! OperatorGroups: their targets, which CSVs may join them, and what they provide.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use waveguide_api::Condition;
use waveguide_api::selector::Selector;
use waveguide_policy::operators::{FAIL_FORWARD, items, text, texts};
use waveguide_policy::{Resource, labels_of, meta};

use super::json::{Cause, annotation, conditions, is_deleting, reference, seniority, slot};
use super::{Done, Olm, Platform, rbac};
use crate::property::Gvk;

const PROVIDED: &str = "olm.providedAPIs";
pub const OVERLAP: &str = "InterOperatorGroupOwnerConflict";

#[derive(Clone)]
pub struct Group {
    pub object: Value,
    /// Sorted. All namespaces are the one target "".
    pub targets: Vec<String>,
}

/// The APIs that a CSV owns, or requires.
pub fn apis(csv: &Value, role: &str) -> Vec<Gvk> {
    let gvk = |api: &Value, group: &str| Gvk {
        group: group.into(),
        version: text(api, "/version").into(),
        kind: text(api, "/kind").into(),
    };
    let crds = items(csv, &format!("/spec/customresourcedefinitions/{role}")).iter();
    let services = items(csv, &format!("/spec/apiservicedefinitions/{role}")).iter();
    let crds = crds.map(|api| gvk(api, text(api, "/name").split_once('.').unwrap_or_default().1));
    crds.chain(services.map(|api| gvk(api, text(api, "/group")))).collect()
}

impl Group {
    /// One whose targets cannot be read has none.
    fn new(object: &Value, namespaces: &[Value]) -> Self {
        let (named, selector) =
            (BTreeSet::from_iter(texts(object, "/spec/targetNamespaces")), &object["spec"]["selector"]);
        let targets = match Option::<Selector>::deserialize(selector) {
            _ if named.contains("") => Vec::new(),
            _ if !named.is_empty() => named.into_iter().map(String::from).collect(),
            Ok(Some(selector)) if selector != Selector::default() => {
                let picked = namespaces.iter().filter(|it| selector.matches(&labels_of(it)));
                Vec::from_iter(BTreeSet::from_iter(picked.map(|it| meta(it, "name").to_owned())))
            }
            Ok(_) => vec![String::new()],
            Err(_) => Vec::new(),
        };
        Self { object: object.clone(), targets }
    }

    pub fn namespace(&self) -> &str {
        meta(&self.object, "namespace")
    }

    pub fn is_global(&self) -> bool {
        self.targets == [""]
    }

    pub fn fails_forward(&self) -> bool {
        self.object["spec"]["upgradeStrategy"] == FAIL_FORWARD
    }

    pub fn account(&self) -> Option<&str> {
        Some(text(&self.object, "/spec/serviceAccountName")).filter(|name| !name.is_empty())
    }

    /// Whom its operators are installed as.
    pub fn user(&self) -> Option<String> {
        self.account().map(|name| format!("system:serviceaccount:{}:{name}", self.namespace()))
    }

    /// The label of its targets.
    pub fn label(&self) -> String {
        format!("olm.operatorgroup.uid/{}", meta(&self.object, "uid"))
    }

    pub fn annotations(&self) -> Value {
        let (name, targets) = (meta(&self.object, "name"), self.targets.join(","));
        json!({"olm.operatorGroup": name, "olm.operatorNamespace": self.namespace(), "olm.targetNamespaces": targets})
    }

    fn provided(&self) -> BTreeSet<&str> {
        annotation(&self.object, PROVIDED).split(',').map(str::trim).filter(|api| !api.is_empty()).collect()
    }

    fn is_static(&self) -> bool {
        self.object["spec"]["staticProvidedAPIs"] == true
    }

    fn covers(&self, namespace: &str) -> bool {
        self.is_global() || self.namespace() == namespace || self.targets.iter().any(|it| it == namespace)
    }

    /// Another group that overlaps this one and has a better claim to one of the CSV's APIs.
    pub fn rival(&self, csv: &Value, all: &[Self]) -> Option<String> {
        let overlaps = |other: &&Self| {
            let mut theirs = other.targets.iter().map(String::as_str).chain([other.namespace()]);
            other.namespace() != self.namespace() && (other.is_global() || theirs.any(|it| self.covers(it)))
        };
        let (own, wanted) = (self.provided(), Vec::from_iter(apis(csv, "owned").iter().map(Gvk::to_string)));
        all.iter().filter(overlaps).find_map(|other| {
            let (theirs, is_senior) = (other.provided(), seniority(&other.object) < seniority(&self.object));
            let api = wanted.iter().find(|api| theirs.contains(api.as_str()) && (is_senior || !own.contains(api.as_str())))?;
            let name = meta(&other.object, "name");
            Some(format!(
                "the OperatorGroup {}/{name} overlaps this namespace's and already provides {api}; narrow one of them, or uninstall that operator",
                other.namespace()
            ))
        })
    }

    /// Why a CSV cannot be a member.
    pub fn refusal(&self, csv: &Value, all: &[Self]) -> Option<Cause> {
        let (modes, name) = (items(csv, "/spec/installModes"), meta(&self.object, "name"));
        let is_own = |target: &String| target == self.namespace();
        let needed: &[&str] = match &self.targets[..] {
            [] => return Some(("NoTargetNamespaces", format!("the OperatorGroup {name} selects no namespace"))),
            [only] if only.is_empty() => &["AllNamespaces"],
            [only] if is_own(only) => &["OwnNamespace"],
            [_] => &["SingleNamespace"],
            several if several.iter().any(is_own) => &["MultiNamespace", "OwnNamespace"],
            _ => &["MultiNamespace"],
        };
        if BTreeSet::from_iter(modes.iter().map(|it| text(it, "/type"))).len() < modes.len() {
            return Some(("InvalidInstallModes", "spec.installModes names a mode twice".into()));
        }
        let supported = Vec::from_iter(modes.iter().filter(|it| it["supported"] == true).map(|it| text(it, "/type")));
        if let Some(mode) = needed.iter().find(|mode| !supported.contains(mode)) {
            let text = format!(
                "the OperatorGroup {name} needs the install mode {mode}, and this operator supports [{}]",
                supported.join(", ")
            );
            return Some(("UnsupportedOperatorGroup", text));
        }
        let unlisted =
            || apis(csv, "owned").into_iter().find(|api| !self.provided().contains(api.to_string().as_str()));
        self.rival(csv, all).map(|text| (OVERLAP, text)).or_else(|| {
            let text = format!(
                "the OperatorGroup {name} has staticProvidedAPIs, without {}",
                self.is_static().then(unlisted)??
            );
            Some(("CannotModifyStaticOperatorGroupProvidedAPIs", text))
        })
    }
}

/// The one group of a namespace.
pub fn only<'a>(all: &'a [Group], namespace: &str) -> Result<&'a Group, Cause> {
    match Vec::from_iter(all.iter().filter(|group| group.namespace() == namespace))[..] {
        [group] => Ok(group),
        [] => Err(("NoOperatorGroup", format!("the namespace {namespace} has no OperatorGroup; create one"))),
        ref several => {
            let names = Vec::from_iter(several.iter().map(|it| meta(&it.object, "name"))).join(", ");
            Err((
                "TooManyOperatorGroups",
                format!("the namespace {namespace} has the OperatorGroups {names}; keep one"),
            ))
        }
    }
}

impl<P: Platform> Olm<P> {
    pub(super) async fn all_groups(&mut self) -> Done<Vec<Group>> {
        let (groups, namespaces) =
            (self.api.list(&Resource::operator_groups(), "").await?, self.api.list(&Resource::namespaces(), "").await?);
        Ok(groups.iter().filter(|it| !is_deleting(it)).map(|it| Group::new(it, &namespaces)).collect())
    }

    /// Null if the group names none. The error is for one that it names in vain.
    pub(super) async fn account_of(&mut self, group: &Group) -> Done<Result<Value, String>> {
        let Some(name) = group.account() else { return Ok(Ok(Value::Null)) };
        let account = self.api.get(&rbac::accounts(), group.namespace(), name).await?;
        Ok(match account.is_null() {
            true => Err(format!("the OperatorGroup's ServiceAccount {name} does not exist; create it")),
            false => Ok(reference(&account)),
        })
    }

    pub(super) async fn groups(&mut self, namespace: &str) -> Done {
        let (all, csvs, kind) = (self.all_groups().await?, self.csvs_in(namespace).await?, Resource::operator_groups());
        for group in all.iter().filter(|group| group.namespace() == namespace) {
            let (mut found, mut group, account) = (Vec::new(), group.clone(), self.account_of(group).await?);
            match only(&all, namespace) {
                Err((_, text)) => {
                    found.push(Condition::new("MultipleOperatorGroup", true, "MultipleOperatorGroupsFound", text))
                }
                Ok(_) if group.is_static() => {}
                Ok(_) => {
                    // One that the group's new targets do not suit still runs, and keeps what it had.
                    let has_had = |api: &String| group.provided().contains(api.as_str());
                    let provided = csvs.iter().filter(|csv| group.rival(csv, &all).is_none()).flat_map(|csv| {
                        let is_member = group.refusal(csv, &all).is_none();
                        apis(csv, "owned")
                            .into_iter()
                            .map(|api| api.to_string())
                            .filter(move |api| is_member || has_had(api))
                    });
                    let provided = Vec::from_iter(BTreeSet::from_iter(provided)).join(",");
                    if provided != annotation(&group.object, PROVIDED) {
                        *slot(&mut group.object, &["metadata", "annotations", PROVIDED]) = provided.into();
                        group.object = self.api.update(&kind, &group.object).await?;
                    }
                }
            }
            found.extend(
                account
                    .clone()
                    .err()
                    .map(|why| Condition::new("OperatorGroupServiceAccount", true, "ServiceAccountNotFound", why)),
            );
            if texts(&group.object, "/spec/targetNamespaces").any(str::is_empty) {
                let text = "spec.targetNamespaces holds \"\"; for all namespaces, leave the list out";
                found.push(Condition::new("InvalidTargetNamespaces", true, "InvalidTargetNamespaces", text));
            }
            let found = conditions(&group.object, found, self.now);
            let status = json!({"namespaces": group.targets, "serviceAccountRef": account.ok(), "conditions": found, "lastUpdated": null});
            self.api.set_status(&kind, &group.object, status, Some(("lastUpdated", self.now))).await?;
            self.keep(&rbac::for_group(&group.object, &group.provided())).await?;
            self.settle(&group.object);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(namespace: &str, spec: Value, provided: &str) -> Group {
        let namespaces =
            [json!({"metadata": {"name": "b", "labels": {"team": "x"}}}), json!({"metadata": {"name": "c"}})];
        Group::new(
            &json!({"metadata": {"name": "g", "namespace": namespace, "annotations": {PROVIDED: provided}}, "spec": spec}),
            &namespaces,
        )
    }

    fn refusal(own: &Group, modes: &[&str], others: &[Group]) -> &'static str {
        let modes = Vec::from_iter(modes.iter().map(|mode| json!({"type": mode, "supported": true})));
        let owned = json!({"owned": [{"name": "ts.x.io", "kind": "T", "version": "v1"}]});
        own.refusal(&json!({"spec": {"installModes": modes, "customresourcedefinitions": owned}}), others)
            .map_or("", |it| it.0)
    }

    #[test]
    fn the_targets_decide_the_install_mode() {
        for (spec, modes) in [
            (json!({"selector": {}}), &["AllNamespaces"][..]),
            (json!({"targetNamespaces": ["a"], "selector": {"matchLabels": {"team": "x"}}}), &["OwnNamespace"]),
            (json!({"selector": {"matchLabels": {"team": "x"}}}), &["SingleNamespace"]),
            (json!({"targetNamespaces": ["b", "c"]}), &["MultiNamespace"]),
            (json!({"targetNamespaces": ["a", "b"]}), &["MultiNamespace", "OwnNamespace"]),
        ] {
            let own = group("a", spec, "");
            assert_eq!([refusal(&own, modes, &[]), refusal(&own, &modes[1..], &[])], ["", "UnsupportedOperatorGroup"]);
        }
        for spec in [json!({"targetNamespaces": [""]}), json!({"selector": {"matchLabels": {"team": "y"}}})] {
            assert_eq!(refusal(&group("a", spec, ""), &["AllNamespaces"], &[]), "NoTargetNamespaces");
        }
        assert_eq!(refusal(&group("a", json!({}), ""), &["AllNamespaces"; 2], &[]), "InvalidInstallModes");
    }

    #[test]
    fn groups_that_overlap_cannot_provide_one_api() {
        let (modes, to) = (&["SingleNamespace"][..], |target: &str| json!({"targetNamespaces": [target]}));
        let own = group("a", to("b"), "");
        assert_eq!(refusal(&own, modes, &[group("z", to("b"), "T.v1.x.io")]), OVERLAP);
        assert_eq!(refusal(&own, modes, &[group("z", json!({}), "T.v1.x.io")]), OVERLAP);
        assert_eq!(refusal(&own, modes, &[group("z", to("c"), "T.v1.x.io"), group("y", to("b"), "U.v1.x.io")]), "");
        let both = [group("a", to("b"), "T.v1.x.io"), group("z", to("b"), "T.v1.x.io")];
        assert_eq!(both.each_ref().map(|it| refusal(it, modes, &both)), ["", OVERLAP]);
        let frozen = group("a", json!({"targetNamespaces": ["b"], "staticProvidedAPIs": true}), "");
        assert_eq!(refusal(&frozen, modes, &[]), "CannotModifyStaticOperatorGroupProvidedAPIs");
    }
}
