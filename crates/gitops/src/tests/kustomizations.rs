use serde_json::json;

use super::*;

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {k: on, gone: x}\n";
const K: &str = "site/kustomization.yaml";

#[test]
fn bases_maps_patches_and_labels_are_built_in_order() {
    let top = "
resources: [../base]
configMapGenerator: [{name: files, namespace: n, files: [deep/f.txt]}]
generatorOptions: {disableNameSuffixHash: true}
patches:
- path: patch.yaml
- target: {kind: ConfigMap, name: 'fil.*'}
  patch: '[{op: replace, path: /data/new, value: v}]'
labels: [{pairs: {team: ran}}]
commonAnnotations: {wave: 1}
";
    let patch = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {gone: null}}";
    let files = [
        (K, top),
        ("site/patch.yaml", patch),
        ("site/deep/f.txt", "text"),
        ("base/kustomization.yml", "resources: [a.yaml]"),
        ("base/a.yaml", MAP),
    ];
    let built = build(&files).unwrap();
    assert_eq!([&built[0]["data"], &built[1]["data"]], [&json!({"k": "on"}), &json!({"f.txt": "text", "new": "v"})]);
    assert_eq!(built[0]["metadata"], json!({"name": "a", "labels": {"team": "ran"}, "annotations": {"wave": "1"}}));
}

#[test]
fn no_path_leaves_the_repository() {
    let outside = [
        ("../secret/kustomization.yaml", "resources: [a.yaml]"),
        ("../secret/a.yaml", MAP),
        ("other.yaml", MAP),
        (".git/a.yaml", MAP),
    ];
    let links = [("site/file.yaml", "-> ../../secret/a.yaml"), ("site/folder", "-> ../../secret")];
    for (entry, error) in [
        ("resources: [../../secret]", "leads out of the repository"),
        ("resources: [../../absent]", "leads out of the repository"),
        ("resources: [/etc/hostname]", "leads out of the repository"),
        ("resources: [file.yaml]", "leads out of the repository"),
        ("resources: [folder]", "leads out of the repository"),
        ("resources: [../.git/a.yaml]", "leads out of the repository"),
        ("resources: ['https://example.com/a.yaml']", "leads out of the repository"),
        ("resources: [../other.yaml]", "is not in or below site"),
        ("components: [../../secret]", "leads out of the repository"),
        ("secretGenerator: [{name: s, files: [k=file.yaml]}]", "leads out of the repository"),
        ("patchesStrategicMerge: ['https://example.com/a.yaml']", "leads out of the repository"),
        (
            "transformers: [\"apiVersion: builtin\\nkind: PatchTransformer\\npath: /etc/hostname\"]",
            "leads out of the repository",
        ),
        ("generators: [\"apiVersion: example.com/v1\\nkind: Exec\"]", "plug-ins are not run"),
    ] {
        refused(build(&[&outside[..], &links, &[(K, entry)]].concat()), error);
    }
}

#[test]
fn mistakes_name_their_file_and_line() {
    let bomb = (1..12).fold("a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned(), |text, level| {
        text + &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "))
    });
    let files = [
        ("site/a.yaml", MAP),
        ("site/bomb.yaml", &bomb),
        ("site/b.yaml", "# none\nkind: X"),
        ("base/kustomization.yaml", "resources: [../site]"),
    ];
    for (text, error) in [
        (
            "resources:\n- ../base",
            "base/kustomization.yaml:1: resources[0]: these kustomizations form a cycle: site -> base -> site",
        ),
        (
            "resources:\n- a.yaml\n- c.yaml",
            "site/kustomization.yaml:3: resources[1]: \"c.yaml\" does not exist in site",
        ),
        ("resources: [a.yaml, a.yaml]", "site/a.yaml:1: ConfigMap a is included twice"),
        ("resources: [b.yaml]", "site/b.yaml:2: apiVersion: is required"),
        ("resources: [bomb.yaml]", "values from aliases"),
        ("\nresource: [a.yaml]", "kustomization.yaml:2: resource: unknown field; did you mean resources?"),
        ("resources: a.yaml", "must be a list"),
        ("# nothing", "is empty"),
        (
            "resources: [a.yaml]\npatches:\n- patch: '{apiVersion: v1, kind: ConfigMap, metadata: {name: z}}'",
            "yaml:3: the patch fits no one object",
        ),
    ] {
        refused(build(&[&files[..], &[(K, text)]].concat()), error);
    }
}
