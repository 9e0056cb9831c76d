//! The specs of the views and actions of pre-caching and backup, by name, as TALM makes them.

use serde_json::{Value, json};
use waveguide_api::resources::PrecacheSpec;

use super::Job;
use crate::errands::BACKUP_SECONDS;

const CONFIG_MAP: &str = "pre-cache-spec";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The node's paths that a Job mounts. A `+` marks those that it may write, and a type follows a colon.
const PRECACHE_PATHS: &str = "/etc/containers /etc/pki/ca-trust /etc/resolv.conf:File /lib64 /proc +/run +/tmp /usr/bin \
    /usr/lib /usr/lib64 /usr/libexec /usr/share/containers /var/lib/cni +/var/lib/containers /var/lib/kubelet +/var/tmp \
    /sys/fs/cgroup";
const BACKUP_PATHS: &str = "/boot +/dev/log:Socket +/etc /proc +/run +/sysroot +/tmp /usr/bin /usr/lib /usr/lib64 \
    /usr/libexec /usr/local /usr/share/containers +/var/lib +/var/recovery:DirectoryOrCreate +/var/tmp /sys/fs/cgroup";

struct Names {
    prefix: &'static str,
    namespace: &'static str,
    account: &'static str,
    binding: &'static str,
    job: &'static str,
}

fn names(job: Job) -> Names {
    let [prefix, namespace, account, binding, job] = match job {
        Job::Precache => ["precache", "openshift-talo-pre-cache", "pre-cache-agent", "pre-cache-crb", "pre-cache"],
        Job::Backup => ["backup", "openshift-talo-backup", "backup-agent", "backup-agent", "backup-agent"],
    };
    Names { prefix, namespace, account, binding, job }
}

/// The namespace's comes first and the Job's last. `interval` is in seconds.
pub fn views(job: Job, interval: usize) -> Vec<(String, Value)> {
    let Names { prefix, namespace, account, binding, job: name } = names(job);
    let view = |what: &str, resource: &str, name: &str, home: Option<&str>, interval: usize| {
        let mut scope = json!({"resource": resource, "name": name});
        home.into_iter().for_each(|home| scope["namespace"] = home.into());
        if job == Job::Precache {
            scope["updateIntervalSeconds"] = interval.into();
        }
        (format!("view-{prefix}-{what}"), json!({"scope": scope}))
    };
    let mut all = vec![view("namespace", "namespaces", namespace, None, 0)];
    if job == Job::Precache {
        all.push(view("spec-configmap", "configmap", CONFIG_MAP, Some(namespace), interval));
        all.push(view("service-acct", "serviceaccounts", account, Some(namespace), interval));
        all.push(view("cluster-role-binding", "clusterrolebinding", binding, None, interval));
    }
    all.push(view("job", "jobs", name, Some(namespace), interval));
    all
}

fn create(job: Job, what: &str, resource: &str, template: Value) -> (String, Value) {
    let spec = json!({"actionType": "Create", "kube": {"resource": resource, "template": template}});
    (format!("{}-{what}-create", names(job).prefix), spec)
}

/// The actions that make what the Job needs.
pub fn groundwork(job: Job, spec: &PrecacheSpec) -> Vec<(String, Value)> {
    let Names { namespace, account, binding, .. } = names(job);
    let home = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {
        "name": namespace,
        "labels": {"pod-security.kubernetes.io/enforce": "privileged"},
        "annotations": {"workload.openshift.io/allowed": "management"},
    }});
    let identity =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": namespace}});
    let rights = json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": binding},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    });
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP, "namespace": namespace}, "data": {
        "platform.image": spec.platform_image,
        "operators.indexes": spec.operators_indexes.join("\n"),
        "operators.packagesAndChannels": spec.operators_packages_and_channels.join("\n"),
        "excludePrecachePatterns": spec.exclude_precache_patterns.join("\n"),
        "additionalImages": spec.additional_images.join("\n"),
        "spaceRequired": spec.space_required,
    }});
    let mut all = vec![
        create(job, "ns", "namespace", home),
        create(job, "sa", "serviceaccount", identity),
        create(job, "crb", "clusterrolebinding", rights),
    ];
    all.extend((job == Job::Precache).then(|| create(job, "spec-cm", "configmap", settings)));
    all
}

pub fn removers(job: Job) -> Vec<(String, Value)> {
    let Names { prefix, namespace, binding, .. } = names(job);
    let remover = |(what, resource, name)| {
        (
            format!("{prefix}-{what}-delete"),
            json!({"actionType": "Delete", "kube": {"resource": resource, "name": name}}),
        )
    };
    [("ns", "namespace", namespace), ("crb", "clusterrolebinding", binding)].map(remover).into()
}

/// The action that makes the Job. `seconds` is the upgrade's timeout.
pub fn job(job: Job, image: &str, seconds: i64) -> (String, Value) {
    let Names { namespace, account, job: name, .. } = names(job);
    let (mut mounts, mut volumes) =
        (vec![json!({"name": "host", "mountPath": "/host"})], vec![json!({"name": "host", "emptyDir": {}})]);
    let (mut container, mut pod, paths, seconds) = match job {
        Job::Backup => (
            json!({"name": "container-image", "args": ["launchBackup"], "tty": true}),
            json!({}),
            BACKUP_PATHS,
            BACKUP_SECONDS,
        ),
        Job::Precache => {
            mounts.insert(0, json!({"name": "config-volume", "mountPath": "/etc/config", "readOnly": true}));
            volumes.insert(0, json!({"name": "config-volume", "configMap": {"name": CONFIG_MAP, "defaultMode": 420}}));
            let container = json!({
                "name": "pre-cache-container", "command": ["/bin/bash", "-c"], "args": ["/opt/precache/precache.sh"],
                "env": [
                    {"name": "config_volume_path", "value": "/tmp/precache/config"},
                    {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
                ],
                "resources": {}, "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
            });
            let pod = json!({
                "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler", "securityContext": {},
                "priorityClassName": "system-cluster-critical",
            });
            (container, pod, PRECACHE_PATHS, seconds)
        }
    };
    for entry in paths.split_whitespace() {
        let (path, kind) =
            entry.trim_start_matches('+').split_once(':').unwrap_or((entry.trim_start_matches('+'), "Directory"));
        let dashed = path.replace(['/', '.'], "-");
        let name = if path == "/sys/fs/cgroup" { dashed[1..].to_owned() } else { format!("host{dashed}") };
        let mut mount = json!({"name": name, "mountPath": format!("/host{path}")});
        if !entry.starts_with('+') {
            mount["readOnly"] = true.into();
        }
        mounts.push(mount);
        volumes.push(json!({"name": name, "hostPath": {"path": path, "type": kind}}));
    }
    (container["image"], container["volumeMounts"]) = (image.into(), mounts.into());
    container["securityContext"] = json!({"privileged": true, "runAsUser": 0});
    (pod["containers"], pod["volumes"]) = (json!([container]), volumes.into());
    (pod["restartPolicy"], pod["serviceAccountName"]) = ("Never".into(), account.into());
    let annotations = json!({"target.workload.openshift.io/management": r#"{"effect":"PreferredDuringScheduling"}"#});
    let template = json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": {
            "activeDeadlineSeconds": seconds, "backoffLimit": 0,
            "template": {"metadata": {"name": name, "annotations": annotations}, "spec": pod},
        },
    });
    let (action, mut spec) = create(job, "job", "job", template);
    spec["kube"]["namespace"] = namespace.into();
    (action, spec)
}
