//! Small operators, each with one Deployment and the CRD `things.<package>.example`.

use serde_json::{Value, json};

use super::{Rig, Space, olm};

#[derive(Clone)]
pub struct Toy {
    pub package: String,
    pub csv: Value,
    pub crd: Value,
    pub others: Vec<Value>,
    /// Packages, each in its own version.
    pub requires: Vec<&'static str>,
}

pub fn crd_path(package: &str) -> String {
    format!("{}/things.{package}.example", super::CRDS)
}

/// Its version is `<major>.0.0`.
pub fn toy(package: &str, major: u32) -> Toy {
    let (group, labels) = (format!("{package}.example"), json!({"app": package}));
    let pod = json!({"serviceAccountName": package, "containers": [{"name": "manager", "image": format!("manager:{major}")}]});
    let deployment =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let rules = |group: &str, resource: &str| json!([{"serviceAccountName": package, "rules": [{"apiGroups": [group], "resources": [resource], "verbs": ["get"]}]}]);
    let install = json!({"deployments": [{"name": package, "spec": deployment}], "permissions": rules(&group, "things"), "clusterPermissions": rules("", "nodes")});
    let modes = ["AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace"]
        .map(|mode| json!({"type": mode, "supported": true}));
    let csv = json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion",
        "metadata": {"name": format!("{package}.v{major}.0.0")},
        "spec": {"displayName": package, "version": format!("{major}.0.0"), "installModes": modes, "install": {"strategy": "deployment", "spec": install},
            "customresourcedefinitions": {"owned": [{"name": format!("things.{group}"), "kind": "Thing", "version": "v1"}]}}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"size": {"type": "integer"}}}});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("things.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}});
    Toy { package: package.into(), csv, crd, others: Vec::new(), requires: Vec::new() }
}

impl Toy {
    fn image(&self) -> String {
        format!("{}:{}", self.package, self.csv["spec"]["version"].as_str().unwrap())
    }

    pub fn push(&self, rig: &Rig) -> [String; 2] {
        let objects = [&self.csv, &self.crd].into_iter().chain(&self.others).enumerate();
        rig.registry.push(
            &self.image(),
            &Vec::from_iter(objects.map(|(at, it)| (format!("manifests/{at}"), it.to_string()))),
            json!({}),
        )
    }
}

/// Each package's channel `stable` is a chain of its toys.
pub fn catalog(toys: &[Toy]) -> String {
    let mut all = Vec::new();
    for same in toys.chunk_by(|a, b| a.package == b.package) {
        let (package, name) = (&same[0].package, |at: usize| &same[at].csv["metadata"]["name"]);
        let entries = Vec::from_iter(
            (0..same.len()).map(|at| json!({"name": name(at), "replaces": at.checked_sub(1).map(name)})),
        );
        all.push(json!({"schema": "olm.package", "name": package, "defaultChannel": "stable"}));
        all.push(json!({"schema": "olm.channel", "package": package, "name": "stable", "entries": entries}));
        all.extend(same.iter().enumerate().map(|(at, toy)| {
            let own = json!({"type": "olm.package", "value": {"packageName": package, "version": toy.csv["spec"]["version"]}});
            let required = toy.requires.iter().map(|it| json!({"type": "olm.package.required", "value": {"packageName": it, "versionRange": toy.csv["spec"]["version"]}}));
            json!({"schema": "olm.bundle", "package": package, "name": name(at), "image": format!("registry.invalid/{}", toy.image()), "properties": Vec::from_iter(required.chain([own]))})
        }));
    }
    String::from_iter(all.iter().map(|it| format!("{it}\n")))
}

pub fn catalog_source(name: &str, image: &str) -> String {
    olm("CatalogSource", name, &format!("sourceType: grpc, image: '{image}'"))
}

impl<'a> Space<'a> {
    /// With a group for itself alone, and the catalog `toys` of these.
    pub fn with(rig: &'a Rig, name: &'a str, toys: &[Toy]) -> Self {
        let space = Self::new(&rig.cluster, name);
        toys.iter().for_each(|toy| drop(toy.push(rig)));
        rig.registry.push_catalog(&format!("{name}:first"), &catalog(toys));
        let group = olm("OperatorGroup", "group", &format!("targetNamespaces: [{name}]"));
        space.apply(&format!("{group}\n---\n{}", catalog_source("toys", &format!("registry.invalid/{name}:first"))));
        space
    }

    /// Points `toys` at a new image with this text.
    pub fn publish(&self, rig: &Rig, tag: &str, text: &str) {
        rig.registry.push_catalog(&format!("{}:{tag}", self.name), text);
        self.patch("catalogsources", "toys", json!({"image": format!("registry.invalid/{}:{tag}", self.name)}));
    }

    pub fn subscription(&self, package: &str, rest: &str) -> String {
        olm("Subscription", package, &format!("name: {package}, source: toys, sourceNamespace: {}, {rest}", self.name))
    }

    pub fn subscribe(&self, package: &str, rest: &str) {
        self.apply(&self.subscription(package, rest));
    }

    /// Installs version 1 and holds it there.
    pub fn pin(&self, package: &str) {
        self.subscribe(package, &format!("installPlanApproval: Manual, startingCSV: {package}.v1.0.0"));
        self.approve(package, &format!("{package}.v1.0.0"));
    }

    /// What tells whether anything that runs was touched.
    pub fn fingerprint(&self, package: &str) -> Value {
        let (deployment, crd) = (self.get("deployments", package), self.cluster.get(&crd_path(package)));
        let phases = Vec::from_iter(
            self.csvs().iter().map(|csv| self.get("clusterserviceversions", csv)["status"]["conditions"].take()),
        );
        json!([deployment["metadata"]["resourceVersion"], crd["metadata"]["generation"], phases])
    }
}
