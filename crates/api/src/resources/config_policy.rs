//! The ConfigurationPolicy that a Policy wraps. It is no object of its own on the hub or on a cluster.

use super::{DISABLE_TEMPLATES, Opaque, POLICY_GROUP};
use crate::selector::{Requirement, Selector};
use crate::{Labels, Object};

/// The hub sets this annotation on a ConfigurationPolicy into which a template put a secret. Its value comes from the
/// Secrets' UIDs, so that the content's hash, which viewers see, cannot be used to test guesses.
pub const CONFIDENTIAL: &str = "waveguide.dev/confidential";

resource! {
    /// Objects that a cluster must or must not have.
    #[schemars(extend("required" = ["spec"]))]
    pub struct ConfigurationPolicy(POLICY_GROUP, "v1", "configurationpolicies", Namespaced) {
        pub spec: ConfigurationSpec,
        pub status: Opaque,
    }
}

words! {
    pub enum Prune {
        None,
        DeleteIfCreated,
        DeleteAll,
    }

    pub enum Recreate {
        None,
        IfRequired,
        Always,
    }

    pub enum RecordDiff {
        InStatus,
        Log,
        None,
    }

    pub enum TerminatingInclusion {
        IfMatch,
        Never,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComplianceType {
    MustHave,
    MustOnlyHave,
    MustNotHave,
}

impl ComplianceType {
    pub fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "musthave" => Some(Self::MustHave),
            "mustonlyhave" => Some(Self::MustOnlyHave),
            "mustnothave" => Some(Self::MustNotHave),
            _ => None,
        }
    }
}

shapes! {
    pub struct ConfigurationSpec {
        /// inform, enforce or informonly, in any case.
        pub remediation_action: String,
        pub severity: String,
        #[serde(rename = "object-templates")]
        pub object_templates: Option<Vec<ObjectTemplate>>,
        #[serde(rename = "object-templates-raw")]
        pub object_templates_raw: Option<String>,
        pub namespace_selector: NamespaceSelector,
        pub evaluation_interval: PerVerdict,
        pub prune_object_behavior: Option<Prune>,
        pub custom_message: PerVerdict,
    }

    #[schemars(extend("required" = ["complianceType", "objectDefinition"]))]
    pub struct ObjectTemplate {
        pub compliance_type: String,
        pub metadata_compliance_type: String,
        pub object_definition: Opaque,
        pub object_selector: Option<Selector>,
        pub recreate_option: Option<Recreate>,
        pub record_diff: Option<RecordDiff>,
    }

    pub struct NamespaceSelector {
        pub include: Vec<String>,
        pub exclude: Vec<String>,
        pub match_labels: Option<Labels>,
        pub match_expressions: Option<Vec<Requirement>>,
        pub terminating_inclusion: Option<TerminatingInclusion>,
    }

    /// One setting for each of the two verdicts.
    pub struct PerVerdict {
        pub compliant: String,
        pub noncompliant: String,
    }
}

impl ConfigurationPolicy {
    /// Whether its `{{ }}` are templates.
    pub fn renders(&self) -> bool {
        super::renders(self.annotation(DISABLE_TEMPLATES))
    }

    /// Whether a hub template put a secret into it.
    pub fn is_confidential(&self) -> bool {
        self.annotation(CONFIDENTIAL).is_some()
    }
}

impl PerVerdict {
    pub fn pick(&self, compliant: bool) -> &str {
        if compliant { &self.compliant } else { &self.noncompliant }
    }
}

impl NamespaceSelector {
    /// The label tests, if there are any, even empty ones.
    pub fn labels(&self) -> Option<Selector> {
        (self.match_labels.is_some() || self.match_expressions.is_some()).then(|| Selector {
            match_labels: self.match_labels.clone().unwrap_or_default(),
            match_expressions: self.match_expressions.clone().unwrap_or_default(),
        })
    }

    /// Whether it can select any namespace.
    pub fn is_set(&self) -> bool {
        !self.include.is_empty() || self.match_labels.is_some() || self.match_expressions.is_some()
    }
}
