//! Getting a bundle's manifests, and writing those that are no CSV and no CRD.

use std::sync::Arc;

use serde_json::Value;
use waveguide_policy::operators::{items, text};
use waveguide_policy::{Resource, meta};

use super::catalogs::Source;
use super::groups::Group;
use super::json::{MANAGED, Wanted, annotation, label, slot, unset};
use super::library::Request;
use super::plans::package_in;
use super::{Done, Olm, Platform, is_passing, steps};
use crate::bundle::{CRD, Manifests};
use crate::registry::{self, Part};

/// The annotation of an object that was there before the operator, and so outlasts it.
pub const ADOPTED: &str = "waveguide.dev/adopted";

/// Why a bundle is not at hand: a reason and a message, or nothing while it is being pulled.
pub type Absence = Option<(String, String)>;

impl<P: Platform> Olm<P> {
    pub(super) fn manifests(&mut self, lookup: &Value, sources: &[&Source]) -> Result<Arc<Manifests>, Absence> {
        let (name, from) = (text(lookup, "/identifier"), &lookup["catalogSourceRef"]);
        let failed =
            |reason: &str, why: &str| Some((reason.to_owned(), format!("the bundle {name} cannot be unpacked: {why}")));
        let source = sources.iter().find(|it| from["name"] == it.name() && from["namespace"] == it.namespace());
        let source = source.ok_or_else(|| failed("CatalogSourceNotFound", "its CatalogSource is gone"))?;
        let manifests = match text(lookup, "/path") {
            "" => {
                let bundle = source
                    .holding
                    .content
                    .as_ref()
                    .and_then(|it| it.packages.get(&package_in(lookup))?.bundles.get(name));
                let bundle = bundle.ok_or_else(|| failed("ImageNotFound", "its catalog no longer holds it"))?;
                Arc::new(Manifests::inline(&bundle.objects).map_err(|why| failed("MalformedContent", &why))?)
            }
            image => {
                let wanted =
                    registry::Wanted { image: image.into(), part: Part::Bundle, namespace: source.namespace().into() };
                let request =
                    Request { wanted, logins: source.logins.clone(), generation: source.generation(), poll: None };
                let holding = self.library.bundle(meta(&source.object, "uid"), request, self.now);
                holding
                    .content
                    .ok_or_else(|| holding.fault.and_then(|it| failed(&format!("{:?}", it.reason), &it.message)))?
            }
        };
        match meta(&manifests.csv, "name") {
            own if own == name => Ok(manifests),
            other => Err(failed("MalformedContent", &format!("it holds {other}"))),
        }
    }

    /// Says whether it is new.
    pub(super) async fn put_manifest(&mut self, wanted: &Wanted, csv: &Value) -> Done<bool> {
        let mut wanted = wanted.clone().owned_by(csv);
        let live = self.api.get(&wanted.resource, meta(csv, "namespace"), meta(&wanted.object, "name")).await?;
        if !live.is_null() && (label(&live, MANAGED).is_empty() || !annotation(&live, ADOPTED).is_empty()) {
            // A bundle's Secret can only be a placeholder for the real one.
            if wanted.resource.kind == "Secret" {
                return Ok(false);
            }
            unset(&mut wanted.object, &["metadata", "ownerReferences"]);
            *slot(&mut wanted.object, &["metadata", "annotations", ADOPTED]) = "true".into();
        }
        self.api.put(&wanted).await
    }

    /// Writes a CSV's manifests again, over those of a successor that has gone. Says whether that is over. Without its
    /// plan or its bundle, getting the operator running counts for more.
    pub(super) async fn restore(&mut self, csv: &Value, group: &Group, sources: &[Source]) -> Done<bool> {
        let plans = self.living(&Resource::install_plans(), group.namespace()).await?;
        let mut lookups = plans
            .iter()
            .filter(|it| it["status"]["phase"] == "Complete")
            .flat_map(|it| items(it, "/status/bundleLookups"));
        let lookup = lookups.find(|it| it["identifier"] == meta(csv, "name"));
        let manifests = match lookup.map(|it| self.manifests(it, &Vec::from_iter(sources))) {
            Some(Ok(manifests)) => manifests,
            Some(Err(None)) => return Ok(false),
            _ => {
                tracing::warn!(csv = meta(csv, "name"), "its bundle is not at hand, so what its successor wrote stays");
                return Ok(true);
            }
        };
        for manifest in manifests.others.iter().filter(|it| it["kind"] != CRD && steps::is_allowed(it)) {
            let Some(kind) =
                self.api.platform.resource(text(manifest, "/apiVersion"), text(manifest, "/kind"), true).await?
            else {
                continue;
            };
            self.api.platform.act_as(group.user());
            let result = self.put_manifest(&steps::placed(kind, manifest, group.namespace()), csv).await;
            self.api.platform.act_as(None);
            match result {
                Err(error) if is_passing(&error) => return Err(error),
                Err(error) => tracing::warn!(csv = meta(csv, "name"), %error, "cannot restore one of its objects"),
                Ok(_) => {}
            }
        }
        Ok(true)
    }
}
