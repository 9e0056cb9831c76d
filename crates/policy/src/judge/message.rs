//! Verdicts on objects, and the status and message that sum them up. The texts are those of Open Cluster Management.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::{Time, clip};

use super::Evaluation;
use crate::cluster::Read;
use crate::template::{Failure, Program};

const MAX_MESSAGE_BYTES: usize = 4096;

/// In the order in which a message lists them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    AsSpecified,
    Created,
    Updated,
    Deleted,
    NotFound,
    Mismatch,
    MissingAsExpected,
    Found,
    /// A pass with a reason and a text of its own.
    Fine(&'static str, String),
    /// A violation with a reason and a text of its own.
    Fault(&'static str, String),
}

impl Verdict {
    pub fn passes(&self) -> bool {
        !matches!(self, Self::NotFound | Self::Mismatch | Self::Found | Self::Fault(..))
    }

    /// The phrase, the related object's reason and the condition's reason.
    fn words(&self) -> (&str, &'static str, &'static str) {
        const LACKING: &str = "K8s does not have a `must have` object";
        match self {
            Self::AsSpecified => {
                ("found as specified", "Resource found as expected", "K8s `must have` object already exists")
            }
            Self::Created => ("was created successfully", "K8s creation success", "K8s creation success"),
            Self::Updated => ("was updated successfully", "K8s update success", "K8s update success"),
            Self::Deleted => ("was deleted successfully", "K8s deletion success", "K8s deletion success"),
            Self::NotFound => ("not found", "Resource not found but should exist", LACKING),
            Self::Mismatch => ("found but not as specified", "Resource found but does not match", LACKING),
            Self::MissingAsExpected => {
                ("missing as expected", "Resource not found as expected", "K8s `must not have` object already missing")
            }
            Self::Found => ("found", "Resource found but should not exist", "K8s has a `must not have` object"),
            Self::Fine(reason, text) | Self::Fault(reason, text) => (text, reason, reason),
        }
    }
}

#[derive(Debug)]
pub struct Judged {
    /// `None` for a verdict on a whole template.
    pub at: Option<Read>,
    pub verdict: Verdict,
    /// The violation that was just fixed.
    pub before: Option<Verdict>,
    pub properties: Properties,
}

impl Judged {
    pub fn new(at: &Read, verdict: Verdict) -> Self {
        Self { at: Some(at.clone()), ..Self::general(verdict) }
    }

    pub fn general(verdict: Verdict) -> Self {
        Self { at: None, verdict, before: None, properties: Properties::default() }
    }

    pub fn id(&self) -> ObjectId {
        self.at.as_ref().map_or_else(ObjectId::default, |at| ObjectId {
            api_version: at.resource.api_version.clone(),
            kind: at.resource.kind.clone(),
            metadata: ObjectName {
                namespace: at.namespace.clone(),
                name: if at.name.is_empty() { "-".into() } else { at.name.clone() },
            },
        })
    }
}

fn compliance(passes: bool) -> Compliance {
    if passes { Compliance::Compliant } else { Compliance::NonCompliant }
}

/// Fills in an evaluation's verdict, details, related objects and messages. `outcomes` has one list per template.
pub fn sum_up(policy: &ConfigurationPolicy, outcomes: &[Vec<Judged>], now: Time, into: &mut Evaluation) {
    let objects = outcomes.iter().flatten().filter(|judged| judged.at.is_some());
    into.related = Vec::from_iter(objects.map(|judged| RelatedObject {
        object: judged.id(),
        compliant: Some(compliance(judged.verdict.passes())),
        reason: judged.verdict.words().1.into(),
        properties: judged.properties.clone(),
    }));
    into.related.sort_by(|a, b| a.object.cmp(&b.object));
    into.related.dedup();
    let fixed = outcomes.iter().flatten().any(|judged| judged.before.is_some());
    for earlier in [true, false].into_iter().filter(|earlier| fixed || !earlier) {
        into.details = outcomes.iter().map(|judged| detail(judged, earlier)).collect();
        into.compliant = into.details.iter().all(|detail| detail.compliant == Some(Compliance::Compliant));
        into.messages.push(message(policy, into, now));
    }
}

fn detail(judged: &[Judged], earlier: bool) -> CompliancyDetail {
    let verdicts =
        || judged.iter().map(|one| (one.before.as_ref().filter(|_| earlier).unwrap_or(&one.verdict), one.at.as_ref()));
    let passes = verdicts().all(|(verdict, _)| verdict.passes());
    let mut groups: BTreeMap<&Verdict, Vec<&Read>> = BTreeMap::new();
    verdicts()
        .filter(|(verdict, _)| verdict.passes() == passes)
        .for_each(|(verdict, at)| groups.entry(verdict).or_default().extend(at));
    let texts: Vec<String> = groups.iter().flat_map(|(verdict, objects)| sentences(verdict, objects)).collect();
    let mut reasons: Vec<&str> = groups.keys().map(|verdict| verdict.words().2).collect();
    reasons.dedup();
    let finding = Finding {
        r#type: if passes { "notification" } else { "violation" }.into(),
        reason: reasons.join("; "),
        message: bounded(texts.join("; ")),
    };
    CompliancyDetail { compliant: Some(compliance(passes)), conditions: vec![finding] }
}

/// Names that have the same verdict in the same namespaces share a sentence.
fn sentences(verdict: &Verdict, objects: &[&Read]) -> Vec<String> {
    let phrase = verdict.words().0;
    let Some(first) = objects.first().filter(|_| !matches!(verdict, Verdict::Fine(..) | Verdict::Fault(..))) else {
        return vec![phrase.into()];
    };
    let mut places: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for at in objects {
        places.entry(&at.name).or_default().insert(&at.namespace);
    }
    let mut names: BTreeMap<Vec<&str>, Vec<&str>> = BTreeMap::new();
    places.into_iter().for_each(|(name, namespaces)| names.entry(Vec::from_iter(namespaces)).or_default().push(name));
    let mut groups = Vec::from_iter(names);
    groups.sort_by_key(|(_, names)| names[0]);
    let sentence = |(namespaces, names): (Vec<&str>, Vec<&str>)| {
        let names = if names == [""] { String::new() } else { format!(" [{}]", names.join(", ")) };
        let place = match namespaces[..] {
            [""] => String::new(),
            [one] => format!(" in namespace {one}"),
            _ => format!(" in namespaces: {}", namespaces.join(", ")),
        };
        format!("{}{names} {phrase}{place}", first.resource.plural)
    };
    groups.into_iter().map(sentence).collect()
}

/// `customMessage`: a template that may look nothing up.
fn custom(source: &str, context: serde_json::Value, now: Time) -> Result<String, String> {
    let (program, context) = (Program::of_text(source).map_err(|fault| fault.message)?, std::sync::Arc::new(context));
    let (text, _) = program.text(
        &mut |query| query.is_context().then(|| context.clone()).ok_or("a message can look nothing up".into()),
        now,
    );
    text.map_err(|failure| if let Failure::Fault(fault) = failure { fault.message } else { String::new() })
}

fn message(policy: &ConfigurationPolicy, evaluation: &Evaluation, now: Time) -> String {
    let state = compliance(evaluation.compliant);
    let findings = evaluation.details.iter().flat_map(|detail| &detail.conditions);
    let mut text =
        findings.fold(state.to_string(), |text, found| text + &format!("; {} - {}", found.r#type, found.message));
    let template = policy.spec.custom_message.pick(evaluation.compliant);
    if !template.is_empty() {
        let mut object = serde_json::json!(policy);
        if policy.is_confidential() {
            object["spec"].take();
        }
        object["status"] = serde_json::json!({
            "compliant": state, "compliancyDetails": evaluation.details, "relatedObjects": evaluation.related,
        });
        text = match custom(template, serde_json::json!({"DefaultMessage": text, "Policy": object}), now) {
            Ok(custom) if custom.starts_with(&format!("{state};")) => custom,
            Ok(custom) => format!("{state}; {custom}"),
            Err(error) => format!("{text} (failure processing the custom message: {error})"),
        };
    }
    if policy.spec.evaluation_interval.pick(evaluation.compliant) == "never" && !evaluation.retry {
        text += &format!(
            ". This policy will not be evaluated again due to spec.evaluationInterval.{} being set to \"never\".",
            state.to_string().to_lowercase()
        );
    }
    bounded(text)
}

pub fn bounded(text: String) -> String {
    const MARK: &str = "...[truncated]";
    if text.len() > MAX_MESSAGE_BYTES { format!("{}{MARK}", clip(&text, MAX_MESSAGE_BYTES - MARK.len())) } else { text }
}
