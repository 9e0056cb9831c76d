//! One evaluation of one OperatorPolicy. Its findings have the names of Open Cluster Management's conditions.

mod install;
mod locate;
mod uninstall;

use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, operator_policy};

use super::message::{self, Judged, Verdict, bounded};
use super::{Judge, Wanted};
use crate::cluster::{ApiError, Cluster, Read, Resource, meta};
use crate::compare::Rules;
use crate::secrecy;
use crate::template::{Program, Side};

/// Verdicts, each under the type of its condition.
type Findings = Vec<(&'static str, Vec<Judged>)>;

/// Why an evaluation ended early.
enum Halt {
    Invalid(String),
    Api(ApiError),
}

impl From<ApiError> for Halt {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

fn verdict(passes: bool, reason: &'static str, text: String) -> Verdict {
    if passes { Verdict::Fine(reason, text) } else { Verdict::Fault(reason, text) }
}

fn place(resource: &Resource, object: &Value) -> Read {
    Read::new(resource, meta(object, "namespace"), meta(object, "name"))
}

impl<C: Cluster> Judge<'_, C> {
    pub(super) async fn operator(&mut self, spec: &OperatorSpec) {
        let findings = self.findings(spec).await.unwrap_or_else(|halt| {
            // A kind or a catalog may yet appear, with nothing to watch for.
            self.result.retry = true;
            let verdict = match halt {
                Halt::Invalid(text) => Verdict::Fault("InvalidPolicySpec", text),
                Halt::Api(error) => Verdict::Fault("api error", format!("the operator cannot be judged: {error}")),
            };
            vec![("ValidPolicySpec", vec![Judged::general(verdict)])]
        });
        let (types, mut outcomes): (Vec<_>, Vec<_>) = findings.into_iter().filter(|(_, all)| !all.is_empty()).unzip();
        self.conceal(&mut outcomes);
        message::sum_up(self.policy, &outcomes, self.terms.now, &mut self.result);
        let (result, mut said) = (&mut self.result, Vec::new());
        for (detail, kind) in result.details.iter_mut().zip(types) {
            detail.conditions[0].r#type = kind.into();
            // What is wrong must not drown in what is right.
            if result.compliant || detail.compliant != Some(Compliance::Compliant) {
                said.push(detail.conditions[0].message.clone());
            }
        }
        let state = if result.compliant { Compliance::Compliant } else { Compliance::NonCompliant };
        result.messages = vec![bounded(format!("{state}; {}", said.join("; ")))];
    }

    async fn findings(&mut self, spec: &OperatorSpec) -> Result<Findings, Halt> {
        let spec = self.rendered_spec(spec).await?;
        let is_forbidden = ComplianceType::parse(&spec.compliance_type) == Some(ComplianceType::MustNotHave);
        let valid = Verdict::Fine("PolicyValidated", "the policy spec is valid".into());
        let mut findings = vec![("ValidPolicySpec", vec![Judged::general(valid)])];
        findings.extend(match (self.serves(&Resource::subscriptions()).await?, is_forbidden) {
            (true, false) => Box::pin(self.install(&spec)).await?,
            (true, true) => Box::pin(self.uninstall(&spec)).await?,
            (false, _) => {
                self.result.retry = true;
                let advice = if is_forbidden { "" } else { "; install it, or start the agent with --olm" };
                let found = verdict(is_forbidden, "OLMNotFound", format!("this cluster has no OLM{advice}"));
                vec![("SubscriptionCompliant", vec![Judged::general(found)])]
            }
        });
        Ok(findings)
    }

    async fn rendered_spec(&mut self, spec: &OperatorSpec) -> Result<OperatorSpec, Halt> {
        let (source, now) = (json!(spec), self.terms.now);
        if self.policy.is_confidential() {
            self.secrets.extend(secrecy::suspects(&source["subscription"]["config"]));
        }
        if !self.policy.renders() || !Side::Cluster.is_used_in(&source) {
            return Ok(spec.clone());
        }
        let failed = |fault| match self.policy.is_confidential() {
            true => {
                Halt::Invalid("failed to resolve a template; the details are withheld, as it holds a secret".into())
            }
            false => Halt::Invalid(format!("failed to resolve a template: {fault}")),
        };
        let program = Program::of_object(&source, Side::Cluster).map_err(failed)?;
        let (result, trace) = self.resolve(json!({}), |library| program.value(library, now)).await;
        self.secrets.extend(trace.secrets);
        let mut problems = Problems::default();
        let whole = json!({"metadata": {"name": "rendered"}, "spec": result.map_err(failed)?});
        let policy = operator_policy(whole, "", &mut problems);
        let policy =
            policy.ok_or_else(|| Halt::Invalid(String::from_iter(problems.first_error().map(ToString::to_string))))?;
        Ok(policy.spec)
    }

    /// Judges and enforces one object as a `musthave` or `mustnothave` template would.
    async fn hold(&mut self, at: &Read, spec: Option<Value>, forbidden: bool) -> Judged {
        let mut object =
            json!({"apiVersion": at.resource.api_version, "kind": at.resource.kind, "metadata": {"name": at.name}});
        spec.into_iter().for_each(|spec| object["spec"] = spec);
        let wanted = Wanted {
            template: &ObjectTemplate::default(),
            index: 0,
            resource: at.resource.clone(),
            object,
            forbidden,
            rules: Rules { only: false, only_metadata: false, named: true },
            is_secret: !self.secrets.is_empty() || self.policy.is_confidential(),
        };
        self.result.reads.insert(at.clone());
        Box::pin(self.named(&wanted, at, None)).await
    }
}
