//! `check`: the agent's evaluator, with leave to change nothing.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use waveguide_agent::Site;
use waveguide_agent::kubernetes::Kubernetes;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, admit};
use waveguide_api::{Object, Time, names};
use waveguide_policy::{Assigned, Evaluator, Leave, MemoryCluster, place};

use crate::cli::{Check, Files, Server};
use crate::context::HubContext;
use crate::files::{self, Findings, Source};
use crate::{changes, connect, output};

pub async fn run(server: &Server, flags: Check) -> Result<bool> {
    ensure!(
        flags.against.is_empty() == server.kubeconfig.is_some(),
        "give either --against with files, or --kubeconfig with a cluster"
    );
    let mut findings = Findings::default();
    let sources = files::objects(&flags.files, &flags.building)?;
    let cluster = Files { paths: flags.cluster, recursive: false };
    let stated = if cluster.paths.is_empty() { Vec::new() } else { files::objects(&cluster, &flags.building)? };
    let mut policies = Vec::from_iter(sources.iter().filter_map(|source| policy(source, &mut findings)));
    let mut objects = MemoryCluster::default();
    for source in files::read(&Files { paths: flags.against, recursive: flags.files.recursive })? {
        _ = objects.insert(source.value.clone()).map_err(|why| findings.error(&source, "", why));
    }
    findings.conclude("nothing was checked")?;
    ensure!(!policies.is_empty(), "-f names no Policy and no ConfigurationPolicy");

    let mut context = HubContext::read(&sources, &stated, &mut findings)?;
    let elsewhere = Vec::from_iter(context.remove_unplaced(&mut policies).iter().map(ToString::to_string));
    ensure!(!policies.is_empty(), "the files place no policy on this cluster; check its labels");
    (!elsewhere.is_empty())
        .then(|| note!("Not placed on this cluster, and not checked: {}.", output::some(&elsewhere)));
    let mut assigned = Vec::<Assigned>::new();
    for policy in &policies {
        let copy = context.copy(policy)?;
        ensure!(
            assigned.iter().all(|other| other.copy.name != copy.name),
            "the policy {} is given twice; keep one",
            policy.key()
        );
        assigned.push(Assigned { copy: Arc::new(copy), action: Some(Action::Inform) });
    }
    let mut evaluator = Evaluator::default();
    evaluator.assign(&assigned);
    context.cluster.iter().for_each(|cluster| evaluator.set_claims(&cluster.status.cluster_claims));
    if server.kubeconfig.is_some() {
        let mut cluster = Kubernetes::new(connect::cluster(server).await?, true);
        let ClusterFacts { error, claims, .. } = cluster.facts().await;
        evaluator.set_claims(&claims);
        ensure!(error.is_empty(), "{}", error.replace("The agent cannot reach its", "cannot reach the cluster's"));
        evaluator.pass(&mut cluster, &Leave::NONE, Time::now()).await;
    } else {
        evaluator.pass(&mut objects, &Leave::NONE, Time::now()).await;
    }

    let reports = evaluator.reports();
    let compliant = Compliance::roll_up(reports.iter().map(|report| report.compliant));
    let templates = || reports.iter().flat_map(|report| &report.details);
    if flags.output.is_json() {
        let message = Vec::from_iter(templates().map(TemplateReport::message)).join("\n");
        output::json(&json!({"compliant": compliant, "message": message, "templates": Vec::from_iter(templates())}));
    } else {
        for template in templates() {
            say!("{}: {}", template.template_meta.name, template.message());
            changes::print(template, None, 2);
        }
        (templates().count() != 1).then(|| say!("{}", output::verdict(compliant)));
    }
    Ok(compliant == Some(Compliance::Compliant))
}

/// The document as a Policy, if it is one or one of its templates. Placements and the like are passed over.
fn policy(source: &Source, findings: &mut Findings) -> Option<Policy> {
    const WRAPPING: &str = "spec.policy-templates[0].objectDefinition.";
    let bare =
        [(ConfigurationPolicy::KIND, ConfigurationPolicy::VERSION), (OperatorPolicy::KIND, OperatorPolicy::VERSION)];
    let version = bare.into_iter().find(|(kind, _)| *kind == source.text("/kind")).map(|(_, version)| version);
    let (is_bare, document) = (version.is_some(), &source.value);
    let mut problems = Problems::default();
    let mut object = if let Some(version) = version {
        if source.text("/apiVersion") != format!("{POLICY_GROUP}/{version}") {
            findings.error(source, "apiVersion", format!("must be {POLICY_GROUP}/{version}"));
        }
        let annotations =
            json!({DISABLE_TEMPLATES: document["metadata"]["annotations"][DISABLE_TEMPLATES].as_str().unwrap_or("")});
        let name = &waveguide_api::digest(source.text("/metadata/name"))[..12];
        let spec = json!({"disabled": false, "remediationAction": "inform", "policy-templates": [{"objectDefinition": document}]});
        let namespace =
            document["metadata"]["namespace"].as_str().filter(|it| it.len() <= 50 && names::dns_label(it).is_ok());
        json!({"metadata": {"name": name, "namespace": namespace, "annotations": annotations}, "spec": spec})
    } else if ["", Policy::KIND].contains(&source.text("/kind")) || source.text("/apiVersion").starts_with(POLICY_GROUP)
    {
        // A misspelt kind must not pass as compliant.
        match source.kind(&mut problems) {
            Some(kind) if !kind.is::<Policy>() => return None,
            found => found.map_or(Value::Null, |_| document.clone()),
        }
    } else {
        return None;
    };
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
        problems = admit(Kind::of::<Policy>(), &mut object);
        serde_json::from_value(object.clone())
            .into_iter()
            .for_each(|policy| place::template_faults(&policy, &mut problems));
    }
    if object["spec"]["disabled"] == true {
        problems.warn("spec.disabled", "is true, so a hub would place it nowhere; it is judged all the same");
    }
    for problem in problems.0.iter_mut().filter(|_| is_bare) {
        problem.path = problem.path.trim_start_matches(WRAPPING).into();
    }
    findings.add(source, &problems);
    let mut policy: Policy = serde_json::from_value(object).ok()?;
    policy.metadata.namespace.get_or_insert("default".into());
    Some(policy)
}
