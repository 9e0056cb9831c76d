//! From a source's branch or tag to the objects that the hub should hold.

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::git::GitSourceSpec;
use waveguide_api::resources::*;
use waveguide_api::validate::Severity;
use waveguide_api::{Key, clip};
use waveguide_gitops::git::{Checkout, Credentials, Remote};
use waveguide_gitops::{Options, admit, sync};

pub struct Wanted {
    pub kind: &'static Kind,
    pub key: Key,
    /// JSON, which takes a tenth of the memory of its values.
    pub body: String,
    pub file: String,
    /// `file:line`, with what it is.
    pub place: String,
}

/// One commit, built.
#[derive(Default)]
pub struct Desired {
    pub commit: String,
    /// In the order in which they are written.
    pub objects: Vec<Wanted>,
    /// The clusters that its ClusterInstances name.
    pub sites: Vec<String>,
    pub skipped: Vec<String>,
    pub warnings: Vec<String>,
    /// If there are any, nothing of it is applied.
    pub errors: Vec<String>,
}

/// `None` if the branch or tag is still at `known`.
pub fn fetch(
    spec: &GitSourceSpec,
    credentials: &Credentials,
    known: &str,
    stop: &CancellationToken,
) -> Result<Option<Checkout>, String> {
    let is_unwanted = || stop.is_cancelled();
    let remote = Remote::new(spec, credentials, &is_unwanted)?;
    let head = remote.head()?;
    (head != known).then(|| remote.check_out(&head)).transpose()
}

pub fn build(spec: &GitSourceSpec, checkout: &Checkout, fallback: Option<PathBuf>, is_on_etcd: bool) -> Desired {
    let mut desired = Desired { commit: checkout.commit.clone(), ..Desired::default() };
    let source_crs = match spec.source_crs.as_str() {
        "" => fallback,
        inner => checkout.folder(Path::new(inner)),
    };
    if !spec.source_crs.is_empty() && source_crs.is_none() {
        desired.errors.push(format!("spec.sourceCRs: the repository has no folder {}", spec.source_crs));
        return desired;
    }
    let built = match waveguide_gitops::build(
        &checkout.root.join(&spec.path),
        &Options { root: Some(checkout.root.clone()), source_crs },
    ) {
        Ok(built) => built,
        Err(error) => return Desired { errors: vec![error.to_string()], ..desired },
    };
    let terms =
        admit::Terms { namespace: "default", is_only_namespace: false, is_on_etcd, skip_kinds: &spec.skip_kinds };
    let admitted = admit::all(&built.objects, &terms);
    desired.warnings = built.warnings;
    desired.skipped =
        admitted.skipped.iter().map(|source| format!("{}: {}", source.place(""), source.title())).collect();
    for (source, problem) in admitted.problems.iter().flat_map(|(source, all)| all.0.iter().map(move |it| (source, it)))
    {
        let list = if problem.severity == Severity::Warning { &mut desired.warnings } else { &mut desired.errors };
        let advice = if problem.path == "kind" && problem.message.contains("not supported") {
            "; list it in spec.skipKinds to pass over it"
        } else {
            ""
        };
        list.push(format!(
            "{}: {}: {}{advice}",
            source.place(&problem.path),
            source.title(),
            clip(&problem.to_string(), 1000)
        ));
    }
    for admit::Item { source, kind, key, checked, .. } in admitted.items {
        let place = format!("{}: {}", source.place(""), source.title());
        if !sync::is_synced(kind)
            || key.namespace == SYSTEM_NAMESPACE
            || kind.is::<Namespace>() && key.name == SYSTEM_NAMESPACE
        {
            desired.errors.push(format!("{place}: is the hub's own, and cannot come from Git"));
        }
        desired
            .sites
            .extend(checked["spec"]["clusterName"].as_str().filter(|_| kind.is::<ClusterInstance>()).map(String::from));
        let body = sync::stored_form(kind, checked).to_string();
        desired.objects.push(Wanted { kind, key, body, file: source.file().into(), place });
    }
    desired
}
