use serde_json::{Value, json};

use super::*;

/// A bundle `package.vVERSION` with more properties, each a type and a value.
pub fn bundle(package: &str, version: &str, more: &[(&str, Value)]) -> Value {
    let own = json!({"type": "olm.package", "value": {"packageName": package, "version": version}});
    let properties =
        Vec::from_iter([own].into_iter().chain(more.iter().map(|(kind, value)| json!({"type": kind, "value": value}))));
    json!({"schema": "olm.bundle", "package": package, "name": format!("{package}.v{version}"), "image": "i", "properties": properties})
}

/// A package whose one channel, `stable`, is a chain of these bundles, the oldest first.
pub fn chain(bundles: &[Value]) -> Vec<Value> {
    let (package, names) = (&bundles[0]["package"], Vec::from_iter(bundles.iter().map(|it| it["name"].clone())));
    let entries = names
        .iter()
        .enumerate()
        .map(|(at, name)| json!({"name": name, "replaces": at.checked_sub(1).map(|at| &names[at])}));
    let channel =
        json!({"schema": "olm.channel", "package": package, "name": "stable", "entries": Vec::from_iter(entries)});
    [&[json!({"schema": "olm.package", "name": package, "defaultChannel": "stable"}), channel], bundles].concat()
}

pub fn catalog(documents: &[Value]) -> Result<Catalog, String> {
    let mut records = Vec::new();
    for document in documents {
        records.extend(record::read(document)?.map(|(package, content)| record::Record {
            place: "f".into(),
            package,
            content,
        }));
    }
    assemble::assemble(records)
}

fn with_entries(entries: Value) -> Result<Catalog, String> {
    let mut documents = chain(&["1.0.0", "2.0.0", "3.0.0", "4.0.0"].map(|version| bundle("a", version, &[])));
    documents[1]["entries"] =
        serde_json::from_str(&entries.to_string().replace('#', "a.v").replace('!', ".0.0")).unwrap();
    catalog(&documents)
}

#[test]
fn the_order_follows_the_edges_and_never_the_versions() {
    let entries = json!([
        {"name": "#4!", "replaces": "absent", "skipRange": "<9.0.0"},
        {"name": "#2!", "replaces": "#3!", "skips": ["#3!", "#1!"]},
        {"name": "#3!", "replaces": "#4!"},
        {"name": "#1!"},
    ]);
    let catalog = with_entries(entries).unwrap();
    let channel = &catalog.packages["a"].channels["stable"];
    assert_eq!(Vec::from_iter(channel.order.iter().map(|it| &it.name)), ["a.v2.0.0", "a.v4.0.0"]);
    let from =
        |name: &str| Vec::from_iter(channel.successors(name, Some(&Version::new(1, 0, 0))).map(|it| it.name.clone()));
    assert_eq!(from("a.v1.0.0"), ["a.v2.0.0", "a.v4.0.0"]);
    assert!(from("a.v2.0.0").is_empty());
}

#[test]
fn an_invalid_catalog_says_what_to_mend() {
    let link = |from: u8, to: u8| json!({"name": format!("#{from}!"), "replaces": format!("#{to}!")});
    for (entries, text) in [
        (json!([link(4, 3), link(3, 2), link(2, 0), link(1, 0)]), "several heads"),
        (json!([link(4, 3), link(3, 2), link(2, 1), link(1, 4)]), "no head"),
        (json!([link(4, 3), link(3, 2), link(2, 1), link(1, 3)]), "cycle of `replaces`"),
        (json!([link(4, 3), link(3, 0), link(2, 1), link(1, 2)]), "no way from a.v1.0.0"),
        (json!([link(4, 3), link(4, 3)]), "twice"),
        (json!([link(5, 4)]), "has no olm.bundle"),
        (json!([link(4, 3)]), "is in no channel"),
        (json!([{"name": "#4!", "skipRange": "^1"}]), "entries[0].skipRange"),
    ] {
        assert!(with_entries(entries).unwrap_err().contains(text), "{text}");
    }
    let valid = chain(&[bundle("a", "1.0.0", &[])]);
    for twice in &valid {
        assert!(catalog(&[&valid[..], std::slice::from_ref(twice)].concat()).unwrap_err().contains("is already at"));
    }
    assert!(catalog(&valid[..1]).unwrap_err().contains("defaultChannel"));
    assert!(catalog(&valid[1..]).unwrap_err().contains("belongs to no olm.package"));
    assert!(catalog(&chain(&[bundle("a", "1.0", &[])])).unwrap_err().contains("properties[0].value.version"));
}

#[test]
fn a_folder_is_read_as_people_save_it_and_a_fault_has_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    let [a, b] = ["a", "b"].map(|name| chain(&[bundle(name, "1.0.0", &[])]));
    let yaml = String::from_iter(b.iter().map(|it| format!("--- # next\n{}", waveguide_api::yaml::write(it))));
    write("any name", &String::from_iter(a.iter().map(|it| format!("{it:#}\n"))));
    write("b.yaml", &format!("\u{feff}# note\n---\n{yaml}---\nschema: other\n").replace('\n', "\r\n"));
    write("README.md", "Some words.");
    let fault = || read(folder.path(), "/configs".as_ref()).unwrap_err();
    assert!(fault().starts_with("/configs/README.md:1: schema: is required"), "{}", fault());
    write(".indexignore", "*.md\n");
    assert_eq!(Vec::from_iter(read(folder.path(), folder.path()).unwrap().packages.into_keys()), ["a", "b"]);
    write("c", "schema: other\n---\nschema: olm.channel\npackage: a\nname: 4.10\n");
    assert!(fault().starts_with("/configs/c:5: name: 4.1 must be text"), "{}", fault());
    write("c", "{\"schema\": \"other\"}\n{\n\"schema\": \n");
    assert!(fault().starts_with("/configs/c:4: not valid JSON"), "{}", fault());
}
