//! The project against what its documents say of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::harness::*;

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn the_references_are_what_the_program_prints() {
    for page in ["commands", "resources"] {
        let printed = run(&mut waveguide(&format!("reference {page}")), "").ok();
        assert!(
            printed == read(format!("docs/reference/{page}.md")),
            "run `cargo run -- reference {page} > docs/reference/{page}.md`"
        );
        assert!(!printed.contains("|  |\n"), "{page}: a row says nothing of its meaning");
    }
    let folder = tempfile::tempdir().unwrap();
    run(waveguide("reference man").arg(folder.path()), "").ok();
    assert!(std::fs::read_to_string(folder.path().join("waveguide-hub-restore.1")).unwrap().contains("taken"));
}

#[test]
fn the_crates_depend_on_each_other_as_the_architecture_says() {
    let architecture = read("ARCHITECTURE.md");
    for folder in entries("crates") {
        let (name, manifest) = (folder.file_name().unwrap().to_str().unwrap(), read(folder.join("Cargo.toml")));
        let needs = manifest.split_once("[dependencies]").unwrap().1.split("\n[").next().unwrap();
        let needs = BTreeSet::from_iter(needs.lines().filter_map(|line| line.split(['.', ' ']).next()));
        let row = architecture.lines().find(|line| line.starts_with(&format!("| `{name}` |"))).unwrap();
        let cells = Vec::from_iter(row.split(" | "));
        let stated = BTreeSet::from_iter(cells[3].split('`').skip(1).step_by(2));
        let own =
            BTreeSet::from_iter(needs.iter().filter_map(|it| it.strip_prefix("waveguide-")).filter(|it| *it != "api"));
        assert_eq!(own, stated, "{name}");
        if cells[4].starts_with("None") {
            assert!(needs.is_disjoint(&["tokio", "http", "hyper", "kube", "reqwest"].into()), "{name} is to be pure");
        }
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && it != '-', "")
    };
    let pages = entries(".").chain(entries("docs")).chain(entries("docs/reference"));
    for page in pages.filter(|it| it.extension().is_some_and(|it| it == "md")) {
        let text = read(&page);
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_part = || {
                read(&target).lines().any(|it| it.starts_with('#') && anchor(it.trim_start_matches(['#', ' '])) == part)
            };
            assert!(target.exists() && (part.is_empty() || has_part()), "{}: {link}", page.display());
        }
    }
}
