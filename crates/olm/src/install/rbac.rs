//! The accounts, roles and bindings that go with a CSV or a group.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waveguide_policy::operators::{GROUP, items, text, texts};
use waveguide_policy::{Resource, meta};

use super::groups::Group;
use super::json::{Wanted, hash, hashed_name, owner_reference};

const RBAC: &str = "rbac.authorization.k8s.io";
/// The label of a role or binding that is one CSV's alone.
pub const PERMISSIONS: &str = "olm.permissions.hash";
const LEVELS: [(&str, &[&str]); 3] =
    [("admin", &["*"]), ("edit", &["create", "update", "patch", "delete"]), ("view", &["get", "list", "watch"])];

pub fn accounts() -> Resource {
    Resource::new("v1", "ServiceAccount", "serviceaccounts", true)
}

/// The role and the binding of a namespace, or with "" of the cluster.
pub fn kinds(namespace: &str) -> [Resource; 2] {
    ["Role", "RoleBinding"].map(|kind| {
        let kind = if namespace.is_empty() { format!("Cluster{kind}") } else { kind.into() };
        Resource::regular(&format!("{RBAC}/v1"), &kind, !namespace.is_empty())
    })
}

/// The entries of `permissions` or `clusterPermissions`.
pub fn permissions<'a>(csv: &'a Value, field: &str) -> impl Iterator<Item = (&'a str, &'a [Value])> + use<'a> {
    items(csv, &format!("/spec/install/spec/{field}"))
        .iter()
        .map(|it| (text(it, "/serviceAccountName"), items(it, "/rules")))
}

pub fn account_names(csv: &Value) -> BTreeSet<&str> {
    permissions(csv, "permissions").chain(permissions(csv, "clusterPermissions")).map(|(account, _)| account).collect()
}

/// Binds accounts of the CSV's namespace to a role.
pub fn binding(csv: &Value, accounts: &[&str], namespace: &str, name: &str, role: (&str, &str)) -> Wanted {
    let subjects = accounts
        .iter()
        .map(|name| json!({"kind": "ServiceAccount", "name": name, "namespace": meta(csv, "namespace")}));
    let body =
        json!({"roleRef": {"apiGroup": RBAC, "kind": role.0, "name": role.1}, "subjects": Vec::from_iter(subjects)});
    let [_, bindings] = kinds(namespace);
    Wanted::new(bindings, namespace, name, body).owned_by(csv)
}

pub fn grant(csv: &Value, accounts: &[&str], namespace: &str, name: &str, rules: &[Value]) -> [Wanted; 2] {
    let [roles, _] = kinds(namespace);
    let binding = binding(csv, accounts, namespace, name, (&roles.kind, name));
    [Wanted::new(roles, namespace, name, json!({"rules": rules})).owned_by(csv), binding]
}

/// `purpose` keeps apart the names of grants that would otherwise have the same rules.
fn generated(csv: &Value, (account, rules): (&str, &[Value]), namespace: &str, purpose: &str) -> [Wanted; 2] {
    let (name, identity) =
        (meta(csv, "name"), json!([meta(csv, "name"), meta(csv, "namespace"), account, rules, purpose]));
    let stem = if namespace.is_empty() { name.into() } else { format!("{name}-{account}") };
    grant(csv, &[account], namespace, &hashed_name(&stem, &identity), rules)
        .map(|it| it.labelled(&json!({PERMISSIONS: hash(&identity)})))
}

/// What a plan writes for a CSV.
pub fn for_plan(csv: &Value) -> Vec<Wanted> {
    let namespace = meta(csv, "namespace");
    let names = account_names(csv).into_iter().filter(|name| *name != "default");
    let accounts = names.map(|name| Wanted::new(accounts(), namespace, name, json!({})).owned_by(csv));
    let local = permissions(csv, "permissions").flat_map(|it| generated(csv, it, namespace, ""));
    accounts
        .chain(local)
        .chain(permissions(csv, "clusterPermissions").flat_map(|it| generated(csv, it, "", "")))
        .collect()
}

/// The CSV's `permissions` again, in those of its group's targets that exist.
pub fn for_targets(csv: &Value, group: &Group, exists: impl Fn(&str) -> bool) -> Vec<Wanted> {
    let mut all = Vec::new();
    for target in group.targets.iter().filter(|it| *it != group.namespace() && (it.is_empty() || exists(it))) {
        for (account, rules) in permissions(csv, "permissions") {
            let namespaces = json!({"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]});
            let rules = Vec::from_iter(rules.iter().cloned().chain(target.is_empty().then_some(namespaces)));
            all.extend(generated(csv, (account, &rules), target, "target"));
        }
    }
    all
}

/// Lets the operator say that it must not be upgraded now.
pub fn for_condition(csv: &Value, accounts: &[&str]) -> [Wanted; 2] {
    let name = meta(csv, "name");
    let rule = json!({"apiGroups": [GROUP], "resources": ["operatorconditions"], "resourceNames": [name], "verbs": ["get", "update", "patch"]});
    grant(csv, accounts, meta(csv, "namespace"), name, &[rule])
}

fn aggregation_label(api: &str, level: &str) -> String {
    format!("olm.opgroup.permissions/aggregate-to-{}-{level}", hash(&api.into()))
}

/// The roles for the users of one version of a CRD. They belong to the CRD, as they outlast any one install.
pub fn for_users(crd: &Value, version: &str) -> Vec<Wanted> {
    let (name, [group, plural, kind]) =
        (meta(crd, "name"), ["/spec/group", "/spec/names/plural", "/spec/names/kind"].map(|at| text(crd, at)));
    let own = LEVELS
        .map(|(level, verbs)| (level, level, json!({"apiGroups": [group], "resources": [plural], "verbs": verbs})));
    let definition = json!({"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "resourceNames": [name], "verbs": ["get"]});
    Vec::from_iter(own.into_iter().chain([("crdview", "view", definition)]).map(|(suffix, level, rule)| {
        let labels = json!({format!("{RBAC}/aggregate-to-{level}"): "true", aggregation_label(&format!("{kind}.{version}.{group}"), level): "true"});
        let body = json!({"metadata": {"labels": labels, "ownerReferences": [owner_reference(crd)]}, "rules": [rule]});
        Wanted::new(kinds("")[0].clone(), "", &format!("{name}-{version}-{suffix}"), body)
    }))
}

pub fn for_group(group: &Value, provided: &BTreeSet<&str>) -> Vec<Wanted> {
    Vec::from_iter(LEVELS.iter().map(|(level, _)| {
        let selectors =
            Vec::from_iter(provided.iter().map(|api| json!({"matchLabels": {aggregation_label(api, level): "true"}})));
        let body = match selectors.is_empty() {
            true => json!({"aggregationRule": null, "rules": []}),
            false => json!({"aggregationRule": {"clusterRoleSelectors": selectors}}),
        };
        let name = format!("olm.og.{}.{level}-{}", meta(group, "name"), &hash(&group["metadata"]["namespace"])[..10]);
        Wanted::new(kinds("")[0].clone(), "", &name, body).owned_by(group)
    }))
}

pub fn binds(binding: &Value, namespace: &str, account: &str) -> bool {
    items(binding, "/subjects").iter().any(|subject| match (text(subject, "/kind"), text(subject, "/name")) {
        ("ServiceAccount", name) => {
            name == account && subject.get("namespace").unwrap_or(&binding["metadata"]["namespace"]) == namespace
        }
        ("User", name) => name == format!("system:serviceaccount:{namespace}:{account}"),
        (_, name) => ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")]
            .contains(&name),
    })
}

/// Whether the rules that are held allow all that the wanted one does.
pub fn holds(held: &[Value], wanted: &Value) -> bool {
    let allows = |rule: &Value, field: &str, word: &str| {
        texts(rule, field).any(|it| {
            it == word
                || it == "*"
                || field == "/nonResourceURLs" && it.strip_suffix('*').is_some_and(|it| word.starts_with(it))
        })
    };
    texts(wanted, "/verbs").all(|verb| {
        let rules = || held.iter().filter(|rule| allows(rule, "/verbs", verb));
        let names = Vec::from_iter(
            texts(wanted, "/resourceNames").map(Some).chain(items(wanted, "/resourceNames").is_empty().then_some(None)),
        );
        let has = |group, resource, name: Option<&str>| {
            let fits = |rule: &Value| {
                items(rule, "/resourceNames").is_empty() || texts(rule, "/resourceNames").any(|it| Some(it) == name)
            };
            rules().any(|rule| allows(rule, "/apiGroups", group) && allows(rule, "/resources", resource) && fits(rule))
        };
        texts(wanted, "/nonResourceURLs").all(|url| rules().any(|rule| allows(rule, "/nonResourceURLs", url)))
            && texts(wanted, "/apiGroups").all(|group| {
                texts(wanted, "/resources").all(|resource| names.iter().all(|name| has(group, resource, *name)))
            })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_held_only_in_full() {
        let rule = |resources: &[&str], verbs: &[&str], names: &[&str]| json!({"apiGroups": [""], "resources": resources, "verbs": verbs, "resourceNames": names});
        let held = [rule(&["pods"], &["*"], &[]), rule(&["secrets"], &["get"], &["a"])];
        assert!(holds(&held, &rule(&["pods", "secrets"], &["get"], &["a"])));
        for wanted in [
            rule(&["secrets"], &["get"], &[]),
            rule(&["secrets"], &["get", "list"], &["a"]),
            rule(&["*"], &["get"], &[]),
        ] {
            assert!(!holds(&held, &wanted), "{wanted}");
        }
    }
}
