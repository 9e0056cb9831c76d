//! Checking and writing a bundle's CRDs.

use serde_json::Value;
use waveguide_policy::operators::{holding, is_copy, items, owned_crds, text};
use waveguide_policy::{ApiError, Failure, Read, Resource, meta};

use super::components::CONVERTER;
use super::json::{Wanted, annotation, extend, slot, unset};
use super::plans::{Stop, is_written};
use super::{Done, Olm, Platform, place, safety, webhooks};

/// The CRD as it will be stored. A conversion that works stays until the new pods are ready.
fn upgraded(live: &Value, wanted: &Value, csv: &Value) -> Value {
    let (mut crd, own) = (live.clone(), &live["spec"]["conversion"]);
    crd["spec"] = wanted["spec"].clone();
    ["labels", "annotations"]
        .into_iter()
        .for_each(|part| extend(&mut crd, &["metadata", part], &wanted["metadata"][part]));
    let keeps = match webhooks::converter(csv, meta(live, "name")) {
        Some(_) => !text(own, "/webhook/clientConfig/caBundle").is_empty(),
        None => {
            !annotation(live, CONVERTER).is_empty()
                && text(wanted, "/spec/conversion/webhook/clientConfig/caBundle").is_empty()
        }
    };
    if keeps {
        *slot(&mut crd, &["spec", "conversion"]) = own.clone()
    } else {
        unset(&mut crd, &["metadata", "annotations", CONVERTER])
    }
    crd
}

fn refused(at: &Read, error: ApiError) -> Stop {
    match error.failure {
        Failure::Invalid | Failure::Malformed => {
            Stop::Hopeless(format!("UnsafeCRDChange: the API server refuses the CRD {}: {error}", at.name))
        }
        _ => Stop::Refused(error),
    }
}

impl<P: Platform> Olm<P> {
    pub(super) async fn check_crd(&mut self, wanted: &Wanted, csv: &Value) -> Result<(), Stop> {
        let at = place(&wanted.resource, &wanted.object);
        let Some(live) = self.api.platform.get(&at).await? else {
            return self.api.platform.try_create(&at, &wanted.object).await.map_err(|error| refused(&at, error));
        };
        let new = upgraded(&live, &wanted.object, csv);
        let is_unsafe = |why: String| {
            let advice = "nothing was changed; mend that, then delete this InstallPlan to try again";
            Err(Stop::Hopeless(format!("UnsafeCRDChange: the CRD {} cannot be updated, as {why}; {advice}", at.name)))
        };
        if let Some(version) = safety::lost_version(&live, &new) {
            return is_unsafe(format!("it drops {version}, which is among its status.storedVersions"));
        }
        let [group, kind, plural] = ["/spec/group", "/spec/names/kind", "/spec/names/plural"].map(|at| text(&live, at));
        let converts = wanted.object["spec"]["conversion"]["strategy"] == "Webhook"
            || webhooks::converter(csv, &at.name).is_some();
        // Its authors may retire a field in an upgrade. Anything else that drops one is an older CRD over a newer.
        let (everywhere, namespace) = (self.api.list(&Resource::csvs(), "").await?, meta(csv, "namespace"));
        let owners =
            Vec::from_iter(everywhere.iter().filter(|it| !is_copy(it) && owned_crds(it).contains(at.name.as_str())));
        let is_own_upgrade = owners.iter().any(|it| it["metadata"]["name"] == csv["spec"]["replaces"])
            && owners.iter().all(|it| meta(it, "namespace") == namespace);
        for (version, schema) in Vec::from_iter(safety::changed_schemas(&live, &new)) {
            let all = Read::new(&Resource::new(&format!("{group}/{version}"), kind, plural, false), "", "");
            // The upgrade may be what mends a conversion webhook that is down.
            let stored = self
                .api
                .platform
                .list(&all)
                .await
                .or_else(|error| if converts { Ok(Vec::new()) } else { Err(error) })?;
            match safety::rejection(schema, &stored) {
                Some(why) if converts => tracing::warn!(crd = at.name, "{why}; its conversion webhook must mend that"),
                Some(why) => return is_unsafe(why),
                None => {}
            }
            match safety::loss(schema, &stored) {
                Some(why) if is_own_upgrade => tracing::warn!(crd = at.name, "{why}"),
                Some(why) => return is_unsafe(why),
                None => {}
            }
        }
        self.api.platform.try_update(&at, &new).await.map(drop).map_err(|error| refused(&at, error))
    }

    /// Says whether it is served.
    pub(super) async fn put_crd(&mut self, wanted: &Wanted, csv: &Value, state: &mut Value) -> Done<bool> {
        self.api.platform.act_as(None);
        if !is_written(state) {
            *state = match self.api.platform.get(&place(&wanted.resource, &wanted.object)).await? {
                Some(live) => {
                    self.api.update(&wanted.resource, &upgraded(&live, &wanted.object, csv)).await.map(|_| "Present")?
                }
                None => self.api.create(wanted).await.map(|_| "WaitingForApi")?,
            }
            .into();
        }
        if state == "WaitingForApi" {
            let live = self.api.get(&wanted.resource, "", meta(&wanted.object, "name")).await?;
            if let Some(clash) = items(&live, "/status/conditions")
                .iter()
                .find(|it| it["type"] == "NamesAccepted" && it["status"] == "False")
            {
                return Err(Failure::Invalid.because(format!(
                    "the CRD {}: {}",
                    meta(&live, "name"),
                    text(clash, "/message")
                )));
            } else if live.is_null() {
                *state = "NotPresent".into();
            } else if holding(&live, "Established").is_some() {
                *state = "Created".into();
            }
        }
        Ok(state == "Created" || state == "Present")
    }
}
