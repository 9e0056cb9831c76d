//! The embedded store's routes, selectors, patches and protobuf. The input is a method, a path and a content type on a
//! line each, and then the body.

use std::sync::LazyLock;

use axum::body::Body;
use tokio::runtime::Runtime;
use waveguide_api::Object;
use waveguide_api::resources::Role;
use waveguide_store::{Caller, Store};

/// The store has a ConfigMap to patch. Every write is a dry run, so no input depends on an earlier one.
static HUB: LazyLock<(Runtime, Store, Caller, tempfile::TempDir)> = LazyLock::new(|| {
    let (runtime, folder) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), tempfile::tempdir().unwrap());
    let (credential, token) = waveguide_hub::access::credential("fuzzer", Role::Admin, None).unwrap();
    let objects = [
        ("/api/v1/namespaces".into(), r#"{"metadata": {"name": "default"}}"#.into()),
        (
            "/api/v1/namespaces/default/configmaps".into(),
            r#"{"metadata": {"name": "a", "labels": {"x": "y"}}, "data": {"k": "v"}}"#.into(),
        ),
        (waveguide_api::resources::Credential::path("", ""), serde_json::to_string(&credential).unwrap()),
    ];
    let store = runtime.block_on(async {
        let store = Store::open(&folder.path().join("hub.db")).unwrap();
        for (path, body) in objects {
            let created =
                store.serve(&Caller::Hub, http::Request::post::<String>(path).body(Body::from(body)).unwrap()).await;
            assert_eq!(created.status(), 201);
        }
        store
    });
    let caller = store.authenticate(&token).unwrap();
    (runtime, store, caller, folder)
});

pub fn request(bytes: &[u8]) {
    let [method, path, kind, body] = Vec::from_iter(bytes.splitn(4, |byte| *byte == b'\n'))[..] else { return };
    let path = [path, if path.contains(&b'?') { b"&" } else { b"?" }, b"dryRun=All"].concat();
    let request =
        http::Request::builder().method(method).uri(&path[..]).header("content-type", kind).header("accept", kind);
    if let Some(request) = request.body(Body::from(body.to_vec())).ok().filter(|_| !path.contains(&b'#')) {
        let (runtime, store, caller, _) = &*HUB;
        assert_ne!(runtime.block_on(store.serve(caller, request)).status(), 500);
    }
}
