//! `musthave`.

use serde_json::Value;
use waveguide_api::resources::*;

use super::locate::{spec_of, stated};
use super::{Findings, Halt, Judge, Judged, Verdict, place, verdict};
use crate::cluster::{Cluster, Read, Resource, meta};
use crate::compare::{Rules, compare};
use crate::operators::*;

fn is_tolerated(weight: Option<Weight>) -> bool {
    weight != Some(Weight::NonCompliant)
}

/// A channel's name as a stem and a minor version, as `stable-4.` and 18.
fn minor_of(channel: &str) -> Option<(&str, u32)> {
    let stem = channel.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.strip_suffix('.').filter(|it| it.ends_with(|c: char| c.is_ascii_digit()))?;
    Some((stem, channel[stem.len()..].parse().ok()?))
}

impl<C: Cluster> Judge<'_, C> {
    pub(super) async fn install(&mut self, spec: &OperatorSpec) -> Result<Findings, Halt> {
        let package = stated(spec, "name");
        let unknown =
            || format!("no catalog offers {package} with a namespace for it; set spec.subscription.namespace");
        let namespace = self.home(spec).await?.ok_or_else(|| Halt::Invalid(unknown()))?;
        let existing = self.all_in(&Resource::subscriptions(), &namespace).await?;
        let existing = existing.iter().find(|it| it["spec"]["name"] == package);
        let at = Read::new(&Resource::subscriptions(), &namespace, existing.map_or(package, |it| meta(it, "name")));
        let wanted = self.subscription(spec, existing.is_some()).await?;

        let home = self.hold(&Read::new(&Resource::namespaces(), "", &namespace), None, false).await;
        let group = self.group(spec, &namespace).await?;
        // In a group that is not as it should be, the operator would watch the wrong namespaces.
        if !group.verdict.passes() {
            self.terms.may_enforce = &|| false;
        }
        let mut subscription = vec![self.hold(&at, Some(wanted), false).await];
        let (mut versions, upgrades) =
            (spec.allowed_versions(), spec.upgrade_approval == Some(UpgradeApproval::Automatic));
        let flow = self.flow(&at).await?;
        let start = Some(stated(spec, "startingCSV")).filter(|it| !it.is_empty() && flow.installed().is_empty());
        versions.extend(start.filter(|_| !versions.is_empty()).map(String::from));
        let wish = Wish::OneOf { versions, upgrades };
        self.result.asks.push(Ask { namespace, name: at.name, wish: wish.clone(), is_enforced: true });
        let mut findings = vec![("NamespaceCompliant", vec![home]), ("OperatorGroupCompliant", vec![group])];
        if flow.subscription.is_null() {
            findings.push(("SubscriptionCompliant", subscription));
            return Ok(findings);
        }

        let csv = self.csv(spec, &flow);
        let stuck = troubles(&flow.subscription).find(|it| is_mistake(it)).map(describe);
        let stuck = stuck.or_else(|| self.terms.is_watched().then(|| self.unsettled(&flow, &wish)).flatten());
        let stuck = stuck.filter(|_| csv.verdict.passes());
        subscription.extend(stuck.map(|text| Judged::general(Verdict::Fault("SubscriptionUnsettled", text))));
        let plan = self.plan(spec, &flow, &wish, csv.verdict.passes()).await?;
        let (crds, deployments) = self.parts(spec, &flow.csv).await?;
        findings.extend([
            ("SubscriptionCompliant", subscription),
            ("InstallPlanCompliant", vec![plan]),
            ("ClusterServiceVersionCompliant", vec![csv]),
            ("CustomResourceDefinitionCompliant", crds),
            ("DeploymentCompliant", deployments),
            ("CatalogSourcesUnhealthy", vec![catalog(spec, &flow)]),
            ("NoDeprecations", deprecations(spec, &flow)),
            ("MinorChannelUpgradeAvailable", self.newer_channel(spec, &flow).await?),
        ]);
        Ok(findings)
    }

    /// The Subscription's `spec`. One that exists keeps what the policy leaves open.
    async fn subscription(&mut self, spec: &OperatorSpec, exists: bool) -> Result<Value, Halt> {
        let mut wanted = spec_of(&spec.subscription, &["namespace"]);
        let open =
            Vec::from_iter(["channel", "source", "sourceNamespace"].into_iter().filter(|it| wanted[it].is_null()));
        match if exists || open.is_empty() { None } else { self.offer(spec).await? } {
            Some(Offer { default_channel, source, source_namespace, .. }) => {
                let all = [("channel", default_channel), ("source", source), ("sourceNamespace", source_namespace)];
                all.into_iter().filter(|(it, _)| open.contains(it)).for_each(|(it, value)| wanted[it] = value.into());
            }
            None if exists || open.is_empty() => {}
            None => {
                let (package, open) = (stated(spec, "name"), open.join(", "));
                return Err(Halt::Invalid(format!("no catalog offers {package}, so spec.subscription needs {open}")));
            }
        }
        // Under a grant it stays Manual, as it would otherwise go on upgrading after the rollout.
        let is_free = self.terms.enforces_itself
            && spec.upgrade_approval == Some(UpgradeApproval::Automatic)
            && spec.allowed_versions().is_empty();
        if (self.terms.may_enforce)() {
            wanted["installPlanApproval"] = if is_free { "Automatic" } else { "Manual" }.into();
        }
        Ok(wanted)
    }

    /// A namespace never gets a second group.
    async fn group(&mut self, spec: &OperatorSpec, namespace: &str) -> Result<Judged, Halt> {
        let (resource, stated_group) = (Resource::operator_groups(), spec.operator_group.clone().unwrap_or_default());
        let name = stated_group.get("name").and_then(Value::as_str).unwrap_or(stated(spec, "name"));
        let (groups, wanted) =
            (self.all_in(&resource, namespace).await?, spec_of(&stated_group, &["name", "namespace"]));
        Ok(match &groups[..] {
            [only] if meta(only, "name") != name => {
                let (other, rules) = (meta(only, "name"), Rules { only: false, only_metadata: false, named: false });
                let fits = compare(&serde_json::json!({"spec": wanted}), only, rules).is_ok_and(|it| !it.differs);
                let found = match fits || spec.operator_group.is_none() {
                    true => Verdict::Fine(
                        "PreexistingOperatorGroupFound",
                        format!("the namespace has the OperatorGroup {other}"),
                    ),
                    false => Verdict::Fault(
                        "OperatorGroupMismatch",
                        format!(
                            "the namespace has the OperatorGroup {other}, which differs from {name}; change or delete it"
                        ),
                    ),
                };
                Judged::new(&place(&resource, only), found)
            }
            [] | [_] => self.hold(&Read::new(&resource, namespace, name), Some(wanted), false).await,
            all => Judged::general(Verdict::Fault(
                "TooManyOperatorGroups",
                format!("the namespace {namespace} has {} OperatorGroups; keep one", all.len()),
            )),
        })
    }

    fn csv(&self, spec: &OperatorSpec, flow: &Flow) -> Judged {
        let (versions, installed) = (spec.allowed_versions(), flow.installed());
        let found = match flow.ailment() {
            Some(text) => Verdict::Fault("ClusterServiceVersionNotSucceeded", text),
            None if !versions.is_empty() && !versions.iter().any(|it| it == installed) => Verdict::Fault(
                "UnapprovedVersion",
                flow.explain(format!("{installed} is installed, and the policy allows only {}", versions.join(", "))),
            ),
            None => Verdict::Fine("InstallSucceeded", format!("the ClusterServiceVersion {installed} has Succeeded")),
        };
        Judged { at: (!flow.csv.is_null()).then(|| place(&Resource::csvs(), &flow.csv)), ..Judged::general(found) }
    }

    async fn plan(&mut self, spec: &OperatorSpec, flow: &Flow, wish: &Wish, is_met: bool) -> Result<Judged, Halt> {
        let is_tolerant = is_tolerated(spec.compliance_config.upgrades_available);
        if let Some(withheld) = holding(&flow.subscription, "UpgradeWithheld") {
            return Ok(Judged::general(verdict(is_tolerant, "UpgradeWithheld", text(withheld, "/message").into())));
        } else if flow.plan.is_null() {
            return Ok(Judged::general(Verdict::Fine(
                "NoInstallPlansRequiringApproval",
                "no InstallPlan is waiting".into(),
            )));
        }
        let approves = self.terms.is_awaited || self.terms.enforces_itself;
        let is_wanted = approves && (!is_met || flow.allowed_next(wish).is_some());
        let (name, csvs) =
            (meta(&flow.plan, "name"), Vec::from_iter(texts(&flow.plan, "/spec/clusterServiceVersionNames")));
        let title = format!("the InstallPlan {name} for {}", csvs.join(", "));
        let found = match if is_wanted { self.approve(flow).await? } else { None } {
            Some(why) => Verdict::Fault("InstallPlanNotAllowed", why),
            None if flow.plan["status"]["phase"] == "Failed" => {
                Verdict::Fault("InstallPlanFailed", flow.explain(format!("{title} failed")))
            }
            None if is_wanted || !needs_approval(&flow.plan) => {
                Verdict::Fault("InstallPlansInstalling", format!("{title} has not finished"))
            }
            None => verdict(
                is_tolerant && (is_met || flow.allowed_next(wish).is_none()),
                "InstallPlanRequiresApproval",
                format!("{title} waits for approval"),
            ),
        };
        let mut judged = Judged::new(&place(&Resource::install_plans(), &flow.plan), found);
        if !approves && needs_approval(&flow.plan) && flow.allowed_next(wish).is_some() {
            (judged.properties.change, judged.properties.changed_fields) =
                (Some(Change::Update), vec!["spec.approved".into()]);
        }
        Ok(judged)
    }

    /// The CSV's CRDs, and its Deployments.
    async fn parts(&mut self, spec: &OperatorSpec, csv: &Value) -> Result<(Vec<Judged>, Vec<Judged>), Halt> {
        let (mut crds, mut deployments) = (Vec::new(), Vec::new());
        for name in owned_crds(csv) {
            let is_there = !self.peek(&Resource::crds(), "", name).await?.is_null();
            let found = match is_there {
                true => Verdict::Fine("RelevantCRDFound", "its CRDs are present".into()),
                false => Verdict::NotFound,
            };
            crds.push(Judged::new(&Read::new(&Resource::crds(), "", name), found));
        }
        for name in items(csv, "/spec/install/spec/deployments").iter().map(|it| text(it, "/name")) {
            let at = Read::new(&Resource::deployments(), meta(csv, "namespace"), name);
            let found = match holding(&self.peek(&at.resource, &at.namespace, name).await?, "Available") {
                Some(_) => Verdict::Fine("DeploymentsAvailable", "its Deployments are available".into()),
                None => verdict(
                    spec.compliance_config.deployments_unavailable == Some(Weight::Compliant),
                    "DeploymentsUnavailable",
                    format!("the Deployment {name} is not available"),
                ),
            };
            deployments.push(Judged::new(&at, found));
        }
        Ok((crds, deployments))
    }

    /// Looked into only where it counts, as it takes the package's channels.
    async fn newer_channel(&mut self, spec: &OperatorSpec, flow: &Flow) -> Result<Vec<Judged>, Halt> {
        let own = minor_of(text(&flow.subscription, "/spec/channel"));
        let Some((stem, minor)) = own.filter(|_| !is_tolerated(spec.compliance_config.minor_channel_upgrade_available))
        else {
            return Ok(Vec::new());
        };
        let channels = self.offer(spec).await?.unwrap_or_default().channels;
        let newer = channels.iter().find(|it| minor_of(it).is_some_and(|other| other.0 == stem && other.1 > minor));
        let text =
            newer.map_or("no channel is for a later minor version".into(), |it| format!("the channel {it} is newer"));
        Ok(vec![Judged::general(verdict(newer.is_none(), "MinorChannels", text))])
    }
}

fn catalog(spec: &OperatorSpec, flow: &Flow) -> Judged {
    let [name, namespace] = ["/spec/source", "/spec/sourceNamespace"].map(|at| text(&flow.subscription, at));
    let (reason, state) = match text(&flow.catalog, "/status/connectionState/lastObservedState") {
        _ if flow.catalog.is_null() => ("CatalogSourcesNotFound", "was not found"),
        "READY" => ("CatalogSourcesFound", "is ready"),
        _ => ("CatalogSourcesFoundUnhealthy", "is not ready"),
    };
    let passes = reason == "CatalogSourcesFound" || is_tolerated(spec.compliance_config.catalog_source_unhealthy);
    let at = Read::new(&Resource::catalog_sources(), namespace, name);
    Judged::new(&at, verdict(passes, reason, format!("the CatalogSource {name} {state}")))
}

fn deprecations(spec: &OperatorSpec, flow: &Flow) -> Vec<Judged> {
    let passes = is_tolerated(spec.compliance_config.deprecations_present);
    let found = ["PackageDeprecated", "ChannelDeprecated", "BundleDeprecated"].into_iter().filter_map(|kind| {
        holding(&flow.subscription, kind).map(|it| verdict(passes, kind, format!("{kind}: {}", text(it, "/message"))))
    });
    found.map(Judged::general).collect()
}
