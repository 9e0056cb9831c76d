//! What is broken gets a named condition, and what runs is left alone.

use serde_json::json;

use super::toys::*;
use super::*;

#[test]
fn a_catalog_that_cannot_be_read_says_why() {
    let Some(rig) = Rig::shared() else { return };
    let space = Space::with(&rig, "catalogs", &[toy("steady", 1)]);
    space.subscribe("steady", "");
    space.runs(&["steady.v1.0.0"]);
    let (before, text) = (space.fingerprint("steady"), catalog(&[toy("steady", 1)]));
    let registry = &rig.registry;
    registry.push_catalog(
        "catalogs:malformed",
        &text.replace("\"defaultChannel\":\"stable\"", "\"defaultChannel\":\"other\""),
    );
    registry.push("catalogs:sqlite", &[], json!({"operators.operatorframework.io.index.database.v1": "/index.db"}));
    registry.damage(&registry.push_catalog("catalogs:damaged", &format!("{text}\n\n"))[1]);
    for (image, reason, text) in [
        (
            "registry.invalid/catalogs:malformed".into(),
            "MalformedContent",
            "/configs/catalog.yaml:1: the package steady has no channel other",
        ),
        (format!("127.0.0.1:{}/catalogs:first", free_port()), "RegistryUnreachable", "Connection refused"),
        ("registry.invalid/catalogs:sqlite".into(), "UnsupportedImage", "SQLite"),
        ("registry.invalid/catalogs:damaged".into(), "DigestMismatch", "is not the blob"),
        ("private.invalid/catalogs:first".into(), "Unauthorized", "spec.secrets"),
    ] {
        space.patch("catalogsources", "toys", json!({"image": image}));
        let why = space.condition("catalogsources", "toys", "Pulled", reason);
        assert!(why.contains(text), "{why}");
        assert!(space.says("steady", "ResolutionFailed", "ErrorPreventedResolution").contains(reason));
    }
    let login = json!({"auths": {"127.0.0.1": {}, rig.flags.split("private.invalid=").nth(1).unwrap().split(' ').next().unwrap(): {"username": "reader", "password": "secret"}}});
    space.kubectl(&format!(
        "create secret generic pull --type kubernetes.io/dockerconfigjson --from-literal .dockerconfigjson={login}"
    ));
    space.patch("catalogsources", "toys", json!({"secrets": ["pull"]}));
    rig.cluster.shows(&space.path("catalogsources", "toys"), "/status/connectionState/lastObservedState", "READY");
    space.patch("catalogsources", "toys", json!({"sourceType": "configmap"}));
    space.condition("catalogsources", "toys", "Pulled", "SpecInvalidError");
    assert_eq!(space.fingerprint("steady"), before);
}

#[test]
fn a_polled_tag_is_followed_and_its_last_good_content_outlasts_a_restart() {
    let Some(rig) = Rig::shared() else { return };
    let toys = [toy("polled", 1), toy("polled", 2)];
    let space = Space::with(&rig, "polled", &toys[..1]);
    space.patch("catalogsources", "toys", json!({"updateStrategy": {"registryPoll": {"interval": "1s"}}}));
    space.pin("polled");
    toys[1].push(&rig);
    rig.registry.push_catalog("polled:first", &catalog(&toys));
    space.plan("polled", "polled.v2.0.0");
    rig.registry.push_catalog("polled:first", "{");
    assert!(space.condition("catalogsources", "toys", "Pulled", "MalformedContent").ends_with("stays in use"));
    rig.restart_agent();
    space.approve("polled", "polled.v2.0.0");
    space.runs(&["polled.v2.0.0"]);
}

#[test]
fn an_unsafe_crd_change_fails_its_plan_before_the_first_write() {
    let Some(rig) = Rig::shared() else { return };
    let (mut stricter, mut renamed) = (toy("strict", 2), toy("strict", 3));
    stricter.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["size"]["maximum"] = 5.into();
    stricter.others.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "new"}}));
    renamed.crd["spec"]["versions"][0]["name"] = "v2".into();
    let space = Space::with(&rig, "strict", &[toy("strict", 1), stricter, renamed]);
    space.pin("strict");
    space.runs(&["strict.v1.0.0"]);
    space.apply("{apiVersion: strict.example/v1, kind: Thing, metadata: {name: big}, size: 9}");
    let fails = |csv: &str, text: &str| {
        let before = space.fingerprint("strict");
        space.approve("strict", csv);
        let why = space.says("strict", "InstallPlanFailed", "InstallComponentFailed");
        assert!(why.contains("UnsafeCRDChange") && why.contains(text), "{why}");
        assert_eq!(space.fingerprint("strict"), before);
    };
    fails("strict.v2.0.0", "strict/big would be invalid at \"/size\"");
    assert_eq!(space.kubectl("get configmaps -o name"), "");
    space.apply("{apiVersion: strict.example/v1, kind: Thing, metadata: {name: big}, size: 5}");
    space.kubectl(&format!("delete installplan {}", space.plan("strict", "strict.v2.0.0")));
    space.says("strict", "InstallPlanPending", "RequiresApproval");
    space.approve("strict", "strict.v2.0.0");
    space.runs(&["strict.v2.0.0"]);
    fails("strict.v3.0.0", "it drops v1");
}
