//! Removing what is no longer anybody's. A bare API server collects no garbage, so this relies on none being collected.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waveguide_policy::operators::{is_copy, items, owned_crds, texts};
use waveguide_policy::{Read, Resource, meta};

use super::components::CONVERTER;
use super::csvs::{FINALIZER, predecessor};
use super::json::*;
use super::manifests::ADOPTED;
use super::{Done, Olm, Platform, definitions, place, rbac, steps, webhooks};
use crate::bundle::CSV;

/// The label of what follows from a CSV or a group as they are now, and goes once it no longer does.
const DERIVED: &str = "waveguide.dev/derived";

/// A kind, a namespace and a name.
type Owner = [String; 3];

#[derive(Default, PartialEq)]
struct Picture {
    wanted: BTreeSet<Read>,
    /// The owners all of whose objects are in `wanted`.
    settled: BTreeSet<Owner>,
    living: BTreeSet<Owner>,
}

#[derive(Default)]
pub struct Derived {
    now: Picture,
    swept: Option<Picture>,
}

fn identity(owner: &Value) -> Owner {
    [owner["kind"].as_str().unwrap_or_default(), meta(owner, "namespace"), meta(owner, "name")].map(String::from)
}

fn derived_kinds() -> impl Iterator<Item = Resource> {
    let plumbing = [super::certificates::secrets(), webhooks::services(), webhooks::api_services()];
    webhooks::configurations().into_iter().chain(plumbing).chain(rbac::kinds("")).chain(rbac::kinds("any"))
}

impl<P: Platform> Olm<P> {
    /// Ensures some of the objects that follow from an owner.
    pub(super) async fn keep(&mut self, objects: &[Wanted]) -> Done {
        for wanted in objects {
            self.derived.now.wanted.insert(place(&wanted.resource, &wanted.object));
            self.api.ensure(&wanted.clone().labelled(&json!({DERIVED: "true"}))).await?;
        }
        Ok(())
    }

    /// Says that this pass has kept all of them.
    pub(super) fn settle(&mut self, owner: &Value) {
        self.derived.now.settled.insert(identity(owner));
    }

    /// Deletes the derived objects that are no longer wanted. It looks for them only when the wanted ones have changed.
    pub(super) async fn sweep(&mut self) -> Done {
        let mut picture = std::mem::take(&mut self.derived.now);
        for kind in [Resource::csvs(), Resource::operator_groups()] {
            picture.living.extend(self.api.list(&kind, "").await?.iter().filter(|it| !is_copy(it)).map(identity));
        }
        if self.derived.swept.as_ref() == Some(&picture) {
            return Ok(());
        }
        for kind in derived_kinds() {
            for object in self.api.platform.select(&Read::new(&kind, "", ""), ("labelSelector", DERIVED)).await? {
                let owner = [OWNER_KIND, OWNER_NAMESPACE, OWNER].map(|key| label(&object, key).to_owned());
                let is_decided = picture.settled.contains(&owner) || !picture.living.contains(&owner);
                if is_decided && !picture.wanted.contains(&place(&kind, &object)) {
                    self.api.delete(&kind, &object).await?;
                }
            }
        }
        self.derived.swept = Some(picture);
        Ok(())
    }

    /// Runs a CSV's finalizer. CRDs and their objects stay, and so does what another CSV has a claim to.
    pub(super) async fn clean_up(&mut self, csv: &Value) -> Done {
        if !texts(csv, "/metadata/finalizers").any(|it| it == FINALIZER) {
            return Ok(());
        }
        let (namespace, name, everywhere) =
            (meta(csv, "namespace"), meta(csv, "name"), self.api.list(&Resource::csvs(), "").await?);
        let mut others = self.csvs_in(namespace).await?;
        others.retain(|it| !is_deleting(it));
        for crd in owned_crds(csv) {
            let is_ours = annotation(&self.api.get(&Resource::crds(), "", crd).await?, CONVERTER) == namespace;
            if is_ours && others.iter().all(|other| webhooks::converter(other, crd).is_none()) {
                self.set_conversion(crd, None).await?;
            }
        }
        let mut kinds = Vec::from_iter(derived_kinds().chain([Resource::deployments(), definitions::conditions()]));
        for (kind, api_version) in steps::KINDS {
            if kinds.iter().all(|it| it.kind != kind) {
                kinds.extend(self.api.platform.resource(api_version, kind, true).await?);
            }
        }
        let selector = format!("{OWNER}={name},{OWNER_NAMESPACE}={namespace},{OWNER_KIND}={CSV}");
        // A name that is too long for a label has never labelled anything.
        for kind in kinds.iter().filter(|_| waveguide_api::names::label_value(name).is_ok()) {
            for mut object in self.api.platform.select(&Read::new(kind, "", ""), ("labelSelector", &selector)).await? {
                let is_owner = |other: &&Value| {
                    items(&object, "/metadata/ownerReferences").iter().any(|it| it["uid"] == other["metadata"]["uid"])
                };
                // An object outside the namespace cannot name its owners, so each CSV that may need it counts as one.
                let is_shareable =
                    meta(&object, "namespace") != namespace && label(&object, rbac::PERMISSIONS).is_empty();
                let is_twin = |it: &&Value| {
                    meta(it, "name") == name && !is_copy(it) && !is_deleting(it) && label(&object, DERIVED).is_empty()
                };
                let fallback =
                    predecessor(csv, &others).or_else(|| everywhere.iter().find(is_twin)).filter(|_| is_shareable);
                match others.iter().find(is_owner).or(fallback).map(owner_labels) {
                    Some(labels) => {
                        extend(&mut object, &["metadata", "labels"], &labels);
                        self.api.update(kind, &object).await?;
                    }
                    None if !annotation(&object, ADOPTED).is_empty() => {
                        entries(&owner_labels(csv))
                            .for_each(|(key, _)| unset(&mut object, &["metadata", "labels", key]));
                        unset(&mut object, &["metadata", "annotations", ADOPTED]);
                        self.api.update(kind, &object).await?;
                    }
                    None => self.api.delete(kind, &object).await?,
                }
            }
        }
        let mut released = csv.clone();
        released["metadata"]["finalizers"] = texts(csv, "/metadata/finalizers").filter(|it| *it != FINALIZER).collect();
        tracing::info!(namespace, csv = name, "removed an operator's objects");
        self.api.update(&Resource::csvs(), &released).await.map(drop)
    }
}
