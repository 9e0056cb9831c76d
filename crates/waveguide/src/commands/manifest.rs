//! `agent manifest`: the objects that run an agent on a cluster.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use waveguide_api::Time;
use waveguide_api::resources::JoinTokenSpec;
use waveguide_api::token::Token;

use super::token::issue;
use crate::cli::{Manifest, Server};
use crate::{connect, output};

const NAME: &str = "waveguide-agent";
const STATE: &str = "/var/lib/waveguide";
/// On the partition that an image-based upgrade keeps.
const SPARE: &str = "/var/lib/containers/waveguide";
const RBAC: &str = "rbac.authorization.k8s.io";

pub async fn run(server: &Server, flags: Manifest) -> Result<()> {
    let token = match &flags.join {
        Some(text) => Token::decode(text).map_err(|why| anyhow!("--join: {why}"))?,
        None => {
            let spec = JoinTokenSpec {
                expires_at: Some(Time::now().plus(flags.ttl.as_secs() as i64)),
                uses: flags.name.as_ref().map(|_| 1),
                name: flags.name.clone().unwrap_or_default(),
                replace: flags.replace,
                ztp: flags.ztp,
                ..JoinTokenSpec::default()
            };
            issue(&connect::hub(server).await?.with_agents("agent manifest")?, spec).await?
        }
    };
    if token.hubs.iter().all(|hub| ["//127.", "//[::1]", "//localhost"].iter().any(|local| hub.contains(local))) {
        note!(
            "warning: the token names only {}, which no pod can reach; start the hub with --advertise",
            token.hubs.join(", ")
        );
    }
    if flags.name.is_none() {
        note!("Without --name, the cluster's name is a hub template, which only a policy fills in.");
    }
    output::documents(&objects(&flags, &token), &flags.output);
    Ok(())
}

fn objects(flags: &Manifest, token: &Token) -> Vec<Value> {
    let labels = json!({"app.kubernetes.io/name": NAME});
    let object = |api_version: &str, kind: &str, mut rest: Value| {
        (rest["apiVersion"], rest["kind"], rest["metadata"]) =
            (api_version.into(), kind.into(), json!({"name": NAME, "labels": labels}));
        if !kind.starts_with("Cluster") {
            rest["metadata"]["namespace"] = flags.namespace.as_str().into();
        }
        rest
    };
    let (rbac, on_node) = (format!("{RBAC}/v1"), flags.storage_class.is_none());
    let mut namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": flags.namespace, "labels": labels}});
    // The Jobs that pre-cache need it too.
    if on_node || !flags.read_only {
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "privileged".into();
    }
    // On a single-node OpenShift, this keeps the agent off the workload's cores.
    namespace["metadata"]["annotations"] = json!({"workload.openshift.io/allowed": "management"});
    let mut all = vec![namespace, object("v1", "ServiceAccount", json!({}))];
    if flags.read_only {
        let read = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]});
        let run = json!({"apiGroups": ["security.openshift.io"], "resources": ["securitycontextconstraints"], "resourceNames": ["privileged"], "verbs": ["use"]});
        all.push(object(&rbac, "ClusterRole", json!({"rules": [read, run]})));
    }
    let role =
        json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": if flags.read_only { NAME } else { "cluster-admin" }});
    let account = json!({"kind": "ServiceAccount", "name": NAME, "namespace": flags.namespace});
    all.push(object(&rbac, "ClusterRoleBinding", json!({"roleRef": role, "subjects": [account]})));
    all.push(object("v1", "Secret", json!({"stringData": {"token": token.encode()}})));
    if let Some(class) = &flags.storage_class {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}});
        all.push(object("v1", "PersistentVolumeClaim", json!({"spec": spec})));
    }
    let annotations = json!({"target.workload.openshift.io/management": r#"{"effect": "PreferredDuringScheduling"}"#});
    let template = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": pod(flags)});
    // Two agents must never share one state folder.
    let spec = json!({"replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": labels}, "template": template});
    all.push(object("apps/v1", "Deployment", json!({"spec": spec})));
    all
}

fn pod(flags: &Manifest) -> Value {
    let name = flags.name.as_deref().unwrap_or("{{hub .ManagedClusterName hub}}");
    let own = format!("{}/{NAME}", flags.namespace);
    let arguments = ["agent", "cluster", "--name", name, "--state-dir", STATE]
        .into_iter()
        .chain(flags.read_only.then_some("--read-only"))
        .chain(flags.olm.then_some("--olm"))
        .chain(["--pivot-dir", SPARE, "--deployment", &own].into_iter().filter(|_| flags.image_based));
    let mut security = json!({"runAsUser": 0, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    let (mut mounts, mut volumes) = (vec![json!({"name": "state", "mountPath": STATE})], Vec::new());
    if flags.image_based {
        mounts.push(json!({"name": "spare", "mountPath": SPARE}));
        volumes.push(json!({"name": "spare", "hostPath": {"path": SPARE, "type": "DirectoryOrCreate"}}));
    }
    let volume = match flags.storage_class {
        Some(_) => json!({"name": "state", "persistentVolumeClaim": {"claimName": NAME}}),
        None => {
            // SELinux lets no ordinary container write to a folder of its node.
            security["seLinuxOptions"] = json!({"type": "spc_t"});
            json!({"name": "state", "hostPath": {"path": STATE, "type": "DirectoryOrCreate"}})
        }
    };
    let mut pod = json!({
        "serviceAccountName": NAME,
        "tolerations": (["control-plane", "master"].map(|role| json!({"key": format!("node-role.kubernetes.io/{role}"), "operator": "Exists"}))),
        "containers": [{
            "name": "agent", "image": flags.image, "command": ["waveguide"], "args": Vec::from_iter(arguments),
            "env": [
                {"name": "WAVEGUIDE_JOIN", "valueFrom": {"secretKeyRef": {"name": NAME, "key": "token", "optional": true}}},
                {"name": "WAVEGUIDE_HELPER_IMAGE", "value": flags.image},
                {"name": "WAVEGUIDE_HELPER_ACCOUNT", "value": own},
            ],
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
            "securityContext": security,
            "volumeMounts": mounts,
        }],
        "volumes": Vec::from_iter([volume].into_iter().chain(volumes)),
    });
    if let Some(node) = &flags.node {
        pod["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    }
    pod
}
