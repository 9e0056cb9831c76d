//! Plays OCM's agents for one cluster: its views, its actions and its ManifestWorks.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::harness::*;

pub fn views(cluster: &str) -> String {
    format!("/apis/view.open-cluster-management.io/v1beta1/namespaces/{cluster}/managedclusterviews")
}

pub fn actions(cluster: &str) -> String {
    format!("/apis/action.open-cluster-management.io/v1beta1/namespaces/{cluster}/managedclusteractions")
}

pub struct Klusterlet {
    _player: Player,
    /// Each action that it has run.
    pub ran: Arc<Mutex<Vec<Value>>>,
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `resource` is a kind or a plural, perhaps with its group.
fn collection(resource: &str, namespace: &str) -> String {
    let singular = resource.split('.').next().unwrap().to_lowercase();
    let (singular, within) = (
        singular.trim_end_matches('s'),
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") },
    );
    let root = match singular {
        "clusterversion" => "apis/config.openshift.io/v1",
        "machineconfigpool" => "apis/machineconfiguration.openshift.io/v1",
        "subscription" | "clusterserviceversion" => "apis/operators.coreos.com/v1alpha1",
        "clusterrole" | "clusterrolebinding" => "apis/rbac.authorization.k8s.io/v1",
        "imagebasedupgrade" => "apis/lca.openshift.io/v1",
        "job" => "apis/batch/v1",
        _ => "api/v1",
    };
    format!("/{root}{within}/{singular}s")
}

fn home(object: &Value) -> String {
    collection(word(&object["kind"]), word(&object["metadata"]["namespace"]))
}

impl Klusterlet {
    pub fn start(hub: &Server, name: &str, cluster: &Server) -> Self {
        let (hub, spoke, ran) = (hub.session(), cluster.session(), Arc::new(Mutex::new(Vec::new())));
        let (name, log) = (name.to_owned(), ran.clone());
        let each = move |hub: &Session, path: String, act: &dyn Fn(&str, &Value)| {
            items(&hub.get(&path)["items"])
                .iter()
                .for_each(|it| act(&format!("{path}/{}", word(&it["metadata"]["name"])), it));
        };
        let player = Player::start(move || {
            each(&hub, actions(&name), &|path, action| {
                act(&spoke, &action["spec"]);
                hub.send("DELETE", path, &json!({}));
                log.lock().unwrap().push(action.clone());
            });
            each(&hub, views(&name), &|path, view| hub.set_status(path, view, look(&spoke, &view["spec"]["scope"])));
            let works = format!("/apis/work.open-cluster-management.io/v1/namespaces/{name}/manifestworks");
            each(&hub, works, &|path, work| hub.set_status(path, work, apply(&spoke, &work["spec"])));
        });
        Self { _player: player, ran }
    }
}

/// An update removes whatever its template lacks, as the real one does.
fn act(spoke: &Session, spec: &Value) {
    let (kube, template) = (&spec["kube"], &spec["kube"]["template"]);
    let (code, answer) = match word(&spec["actionType"]) {
        "Create" => spoke.send("POST", &home(template), template),
        "Update" => spoke.send("PUT", &format!("{}/{}", home(template), word(&template["metadata"]["name"])), template),
        _ => spoke.send(
            "DELETE",
            &format!("{}/{}", collection(word(&kube["resource"]), word(&kube["namespace"])), word(&kube["name"])),
            &json!({}),
        ),
    };
    assert!(![400, 422].contains(&code), "{answer}");
}

/// A view must name its object.
fn look(spoke: &Session, scope: &Value) -> Value {
    let path = format!(
        "{}/{}",
        collection(word(&scope["resource"]), word(&scope["namespace"])),
        scope["name"].as_str().unwrap()
    );
    match spoke.send("GET", &path, &Value::Null) {
        (200, found) => {
            json!({"conditions": [condition("Processing", "True", "GetResourceProcessing", "m")], "result": found})
        }
        (_, refusal) => {
            json!({"conditions": [condition("Processing", "False", "GetResourceFailed", word(&refusal["message"]))]})
        }
    }
}

fn apply(spoke: &Session, spec: &Value) -> Value {
    let truth =
        |kind, holds: bool, message: &str| condition(kind, if holds { "True" } else { "False" }, "Test", message);
    let one = |(ordinal, manifest): (usize, &Value)| {
        let path = format!("{}/{}", home(manifest), word(&manifest["metadata"]["name"]));
        let (code, answer) = match spoke.get(&path) {
            Value::Null => spoke.send("POST", &home(manifest), manifest),
            _ => spoke.send("PATCH", &path, manifest),
        };
        let rules = items(&spec["manifestConfigs"][0]["feedbackRules"][0]["jsonPaths"]).iter();
        // A field whose name ends in a quote is not found.
        let values = rules.filter(|_| manifest["kind"] == "ImageBasedUpgrade").filter_map(|rule| {
            let (kind, field) = (word(&rule["path"]).split('"').nth(1)?, word(&rule["path"]).rsplit('.').next()?);
            let found = items(&answer["status"]["conditions"]).iter().find(|it| it["type"] == kind)?.get(field)?;
            Some(json!({"name": rule["name"], "fieldValue": {"type": "String", "string": found}}))
        });
        let conditions = [
            truth("Applied", code < 300, word(&answer["message"])),
            truth("Available", true, ""),
            truth("StatusFeedbackSynced", true, ""),
        ];
        json!({"resourceMeta": {"ordinal": ordinal}, "conditions": conditions, "statusFeedback": {"values": Vec::from_iter(values)}})
    };
    let manifests = Vec::from_iter(items(&spec["workload"]["manifests"]).iter().enumerate().map(one));
    let is_applied = manifests.iter().all(|it| it["conditions"][0]["status"] == "True");
    json!({"conditions": [truth("Applied", is_applied, ""), truth("Available", true, "")], "resourceStatus": {"manifests": manifests}})
}
