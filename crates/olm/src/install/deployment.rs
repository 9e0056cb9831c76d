//! A CSV's Deployment as it is written: with the Subscription's config, the proxy and its certificate.

use serde_json::{Value, json};
use waveguide_api::digest;
use waveguide_policy::operators::{items, text};
use waveguide_policy::{Resource, meta};

use super::certificates::Serving;
use super::json::{Wanted, entries, extend, hash, slot, unset};
use super::webhooks::secret_name;

/// The label by which drift is judged.
pub const SPEC_HASH: &str = "olm.deployment-spec-hash";
const PROXIES: [(&str, &str); 3] =
    [("HTTP_PROXY", "/httpProxy"), ("HTTPS_PROXY", "/httpsProxy"), ("NO_PROXY", "/noProxy")];
/// Each volume's name, where it is mounted, and what it calls the certificate and the key.
const MOUNTS: [(&str, &str, &str); 2] = [
    ("apiservice-cert", "/apiserver.local.config/certificates", "apiserver"),
    ("webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"),
];

/// What comes from outside the CSV.
#[derive(Default)]
pub struct Surroundings {
    /// A Subscription's `spec.config`.
    pub config: Value,
    /// The status of the cluster's Proxy.
    pub proxy: Value,
}

/// Adds items to a list, each in place of those that share one of `keys` with it. Without keys, only of equal ones.
fn merge(owner: &mut Value, field: &str, more: &[Value], keys: &[&str]) {
    for item in more {
        let mut all = items(&owner[field], "").to_vec();
        let clashes = |it: &Value| it == item || keys.iter().any(|key| it[key] == item[key]);
        // A variable keeps its place, as later ones may refer to it.
        let place = all.iter().position(clashes).unwrap_or(all.len());
        all.retain(|it| !clashes(it));
        all.insert(place, item.clone());
        *slot(owner, &[field]) = all.into();
    }
}

fn containers(pod: &mut Value) -> impl Iterator<Item = &mut Value> {
    pod.get_mut("containers").and_then(Value::as_array_mut).into_iter().flatten()
}

fn configure(pod: &mut Value, Surroundings { config, proxy }: &Surroundings) {
    let mut env = items(config, "/env").to_vec();
    if !env.iter().any(|it| PROXIES.iter().any(|(name, _)| it["name"] == *name)) {
        let set = PROXIES.iter().filter(|(_, at)| !text(proxy, at).is_empty());
        env.extend(set.map(|(name, at)| json!({"name": name, "value": text(proxy, at)})));
    }
    for container in containers(pod) {
        merge(container, "env", &env, &["name"]);
        merge(container, "envFrom", items(config, "/envFrom"), &[]);
        merge(container, "volumeMounts", items(config, "/volumeMounts"), &["name"]);
        config.get("resources").into_iter().for_each(|it| *slot(container, &["resources"]) = it.clone());
    }
    merge(pod, "volumes", items(config, "/volumes"), &["name"]);
    merge(pod, "tolerations", items(config, "/tolerations"), &[]);
    config.get("nodeSelector").into_iter().for_each(|it| *slot(pod, &["nodeSelector"]) = it.clone());
    if config["affinity"] == json!({}) {
        unset(pod, &["affinity"]);
    }
    for (part, value) in entries(&config["affinity"]) {
        if *value == json!({}) {
            unset(pod, &["affinity", part])
        } else {
            *slot(pod, &["affinity", part]) = value.clone()
        }
    }
}

/// `entry` is one of the CSV's `deployments`.
pub fn build(csv: &Value, entry: &Value, surroundings: &Surroundings, serving: Option<&Serving>) -> Wanted {
    let (name, mut body) = (text(entry, "/name"), json!({"spec": entry["spec"]}));
    let (template, stated) = (["spec", "template", "metadata", "annotations"], &surroundings.config["annotations"]);
    let own = slot(&mut body, &template).take();
    for more in [stated, &own, &csv["metadata"]["annotations"]] {
        extend(&mut body, &template, more);
    }
    extend(&mut body, &["metadata", "annotations"], stated);
    extend(&mut body, &template, &serving.map(|it| json!({"olmcahash": digest(&it.authority)})).unwrap_or_default());
    body["spec"]["revisionHistoryLimit"] = 1.into();
    let pod = slot(&mut body, &["spec", "template", "spec"]);
    configure(pod, surroundings);
    let condition = [json!({"name": "OPERATOR_CONDITION_NAME", "value": meta(csv, "name")})];
    containers(pod).for_each(|container| merge(container, "env", &condition, &["name"]));
    for (volume, path, stem) in MOUNTS.into_iter().filter(|_| serving.is_some()) {
        let files = ["crt", "key"].map(|part| json!({"key": format!("tls.{part}"), "path": format!("{stem}.{part}")}));
        merge(
            pod,
            "volumes",
            &[json!({"name": volume, "secret": {"secretName": secret_name(name), "items": files}})],
            &["name"],
        );
        let mount = [json!({"name": volume, "mountPath": path})];
        containers(pod).for_each(|container| {
            // A mount's path may be written with a slash at its end.
            let same = |it: &Value| text(it, "/mountPath").trim_end_matches('/') == path;
            container
                .get_mut("volumeMounts")
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|all| all.retain(|it| !same(it)));
            merge(container, "volumeMounts", &mount, &["name"]);
        });
    }
    let wanted = Wanted::new(Resource::deployments(), meta(csv, "namespace"), name, body)
        .labelled(&entry["label"])
        .owned_by(csv);
    let labels = json!({SPEC_HASH: hash(&wanted.object)});
    wanted.labelled(&labels)
}

#[cfg(test)]
mod tests {
    use waveguide_api::yaml::parse_value;

    use super::*;

    fn pod(config: &str) -> Value {
        let entry = "{name: d, spec: {template: {metadata: {annotations: {a: own, b: own}}, spec: {
            containers: [{name: c, env: [{name: A, value: own}, {name: B, value: own}], resources: {limits: {cpu: 1}}}],
            tolerations: [{key: x}], affinity: {nodeAffinity: {own: 1}, podAffinity: {own: 1}}}}}}";
        let csv = json!({"metadata": {"name": "op.v1", "namespace": "n", "annotations": {"b": "csv"}}});
        let surroundings =
            Surroundings { config: parse_value(config).unwrap(), proxy: json!({"httpProxy": "http://p"}) };
        build(&csv, &parse_value(&entry.replace('\n', "")).unwrap(), &surroundings, None).object["spec"]["template"]
            .take()
    }

    #[test]
    fn a_subscriptions_config_is_merged_or_replaces_as_olm_has_it() {
        let found =
            pod("{env: [{name: A, value: new}], tolerations: [{key: x}, {key: z}], resources: {requests: {cpu: 2}}, \
            annotations: {a: new, c: new}, affinity: {podAffinity: {}, podAntiAffinity: {new: 1}}}");
        let expected = "{metadata: {annotations: {a: own, b: csv, c: new}}, spec: {tolerations: [{key: x}, {key: z}], \
            affinity: {nodeAffinity: {own: 1}, podAntiAffinity: {new: 1}}, containers: [{name: c, resources: {requests: {cpu: 2}}, \
            env: [{name: A, value: new}, {name: B, value: own}, {name: HTTP_PROXY, value: 'http://p'}, \
            {name: OPERATOR_CONDITION_NAME, value: op.v1}]}]}}";
        assert_eq!(found, parse_value(expected).unwrap());
        let found = pod("{env: [{name: NO_PROXY, value: '*'}], affinity: {}}");
        assert!(found["spec"]["affinity"].is_null() && !found.to_string().contains("HTTP_PROXY"));
    }

    #[test]
    fn a_deployment_of_any_shape_is_left_to_the_api_server_to_refuse() {
        for spec in [
            json!(1),
            json!([]),
            json!({"template": "x"}),
            json!({"template": {"spec": {"containers": [1, {"env": 2}]}}}),
        ] {
            let built =
                build(&json!({}), &json!({"name": "d", "label": 3, "spec": spec}), &Surroundings::default(), None);
            assert_eq!(built.object["spec"]["revisionHistoryLimit"], 1);
        }
    }
}
