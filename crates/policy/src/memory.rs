//! A cluster that is only a set of objects: for checking against files, and for simulation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::cluster::{ApiError, Cluster, Failure, Read, Resource, group_of, meta};

/// Kinds whose scope files cannot show, because people often leave the namespace out or put one in.
const CLUSTER_SCOPED: &str = "APIServer APIService CertificateSigningRequest ClusterClaim ClusterOperator ClusterRole \
    ClusterRoleBinding ClusterVersion ContainerRuntimeConfig CSIDriver CSINode CustomResourceDefinition IngressClass \
    KubeletConfig MachineConfig MachineConfigPool ManagedCluster MutatingWebhookConfiguration Namespace Node OAuth \
    OperatorHub PerformanceProfile PersistentVolume PriorityClass RuntimeClass SecurityContextConstraints StorageClass \
    ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment";
const NAMESPACED: &str = "ConfigMap CronJob DaemonSet Deployment Endpoints EndpointSlice Event HorizontalPodAutoscaler \
    Ingress Job Lease LimitRange NetworkPolicy PersistentVolumeClaim Pod PodDisruptionBudget PodTemplate ReplicaSet \
    ReplicationController ResourceQuota Role RoleBinding Secret Service ServiceAccount StatefulSet";

/// Group, kind, namespace and name.
type Place = [String; 4];

/// Serves every kind, validates nothing, fills in no defaults, and stores a wanted status like any other field.
#[derive(Clone, Debug, Default)]
pub struct MemoryCluster {
    objects: BTreeMap<Place, Value>,
    created: u64,
}

fn place(at: &Read) -> Place {
    [at.resource.group(), &at.resource.kind, &at.namespace, &at.name].map(String::from)
}

/// Whether a well-known kind is namespaced.
pub(crate) fn known_scope(group: &str, kind: &str) -> Option<bool> {
    static KINDS: LazyLock<[BTreeSet<&str>; 2]> =
        LazyLock::new(|| [CLUSTER_SCOPED, NAMESPACED].map(|kinds| kinds.split_whitespace().collect()));
    let [global, namespaced] = KINDS.each_ref().map(|kinds| kinds.contains(kind));
    let built_in = !group.contains('.') || group.ends_with(".k8s.io");
    let is_openshifts = match group.strip_suffix(".openshift.io") {
        Some("config" | "machineconfiguration" | "security" | "console" | "user") => kind != "ImagePolicy",
        Some("operator") => kind != "IngressController",
        _ => (group, kind) == ("operators.coreos.com", "Operator"),
    };
    if global || is_openshifts { Some(false) } else { (built_in && namespaced).then_some(true) }
}

fn plural(kind: &str) -> String {
    let word = kind.to_lowercase();
    match word.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if word.ends_with("ts") => word,
        _ if ["s", "x", "ch", "sh"].iter().any(|end| word.ends_with(end)) => word + "es",
        _ => word + "s",
    }
}

impl MemoryCluster {
    /// Adds or replaces an object. The error says what it lacks.
    pub fn insert(&mut self, mut object: Value) -> Result<(), String> {
        let text = |pointer: &str| {
            let value = object.pointer(pointer).and_then(Value::as_str).filter(|value| !value.is_empty());
            value.map(String::from).ok_or_else(|| format!("{}: is required; add it", pointer[1..].replace('/', ".")))
        };
        let (api_version, kind, name) = (text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
        let group = group_of(&api_version);
        let namespace = match (known_scope(group, &kind), meta(&object, "namespace")) {
            (Some(false), _) => "",
            (Some(true), "") => "default",
            (_, stated) => stated,
        };
        let at = [group, &kind, namespace, &name].map(String::from);
        object = crate::compare::as_stored(object);
        if meta(&object, "uid").is_empty() {
            self.created += 1;
            object["metadata"]["uid"] = format!("uid-{}", self.created).into();
        }
        self.objects.insert(at, object);
        Ok(())
    }

    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.objects.values()
    }

    fn of_kind<'a>(&'a self, group: &'a str, kind: &'a str) -> impl Iterator<Item = (&'a Place, &'a Value)> {
        let from = [group, kind, "", ""].map(String::from);
        self.objects.range(from..).take_while(move |(at, _)| at[0] == group && at[1] == kind)
    }

    fn store(&mut self, at: &Read, object: &Value) -> Result<Value, ApiError> {
        self.insert(object.clone()).map_err(|message| Failure::Malformed.because(message))?;
        Ok(self.objects.get(&place(at)).unwrap_or(object).clone())
    }
}

impl Cluster for MemoryCluster {
    async fn resource(
        &mut self,
        api_version: &str,
        kind: &str,
        namespaced: bool,
    ) -> Result<Option<Resource>, ApiError> {
        let group = group_of(api_version);
        let mut definitions =
            self.of_kind("apiextensions.k8s.io", "CustomResourceDefinition").map(|(_, crd)| &crd["spec"]);
        let defined = definitions.find(|spec| spec["group"] == group && spec["names"]["kind"] == kind);
        let seen = self.of_kind(group, kind).next().map(|(at, _)| !at[2].is_empty());
        let scope = defined.map(|spec| spec["scope"] == "Namespaced").or(known_scope(group, kind)).or(seen);
        Ok(Some(Resource {
            api_version: api_version.into(),
            kind: kind.into(),
            plural: defined
                .and_then(|spec| spec["names"]["plural"].as_str())
                .map_or_else(|| plural(kind), String::from),
            namespaced: scope.unwrap_or(namespaced),
        }))
    }

    async fn namespaced_kinds(&mut self) -> Result<Vec<Resource>, ApiError> {
        let resource = |(at, object): (&Place, &Value)| Resource {
            api_version: object["apiVersion"].as_str().unwrap_or_default().into(),
            kind: at[1].clone(),
            plural: plural(&at[1]),
            namespaced: true,
        };
        let mut kinds = Vec::from_iter(self.objects.iter().filter(|(at, _)| !at[2].is_empty()).map(resource));
        kinds.dedup();
        Ok(kinds)
    }

    async fn get(&mut self, at: &Read) -> Result<Option<Value>, ApiError> {
        Ok(self.objects.get(&place(at)).cloned())
    }

    async fn list(&mut self, at: &Read) -> Result<Vec<Value>, ApiError> {
        let of_kind = self
            .of_kind(at.resource.group(), &at.resource.kind)
            .filter(|(place, _)| ["", &place[2]].contains(&at.namespace.as_str()));
        let mut found: BTreeMap<(&str, &str), Value> =
            of_kind.map(|(place, object)| ((place[2].as_str(), place[3].as_str()), object.clone())).collect();
        if at.resource.is_core("Namespace") {
            // An object shows that its namespace exists.
            for name in self.objects.keys().map(|place| place[2].as_str()).filter(|name| !name.is_empty()) {
                if found.contains_key(&("", name)) {
                    continue;
                }
                let metadata = json!({"name": name, "labels": {"kubernetes.io/metadata.name": name}});
                found.insert(("", name), json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
            }
        }
        Ok(found.into_values().collect())
    }

    async fn try_update(&mut self, _: &Read, _: &Value) -> Result<Option<Value>, ApiError> {
        Ok(None)
    }

    async fn try_create(&mut self, _: &Read, _: &Value) -> Result<(), ApiError> {
        Ok(())
    }

    async fn create(&mut self, at: &Read, object: &Value) -> Result<Value, ApiError> {
        self.store(at, object)
    }

    async fn update(&mut self, at: &Read, object: &Value) -> Result<Value, ApiError> {
        self.store(at, object)
    }

    async fn delete(&mut self, at: &Read, _: &str) -> Result<(), ApiError> {
        self.objects.remove(&place(at)).map(drop).ok_or_else(|| Failure::NotFound.because("not found"))
    }
}
