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
        /// What is wanted.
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
        /// For people and their tools. It changes nothing.
        pub severity: String,
        /// The objects.
        #[serde(rename = "object-templates")]
        pub object_templates: Option<Vec<ObjectTemplate>>,
        /// The same as YAML text, which may be a template.
        #[serde(rename = "object-templates-raw")]
        pub object_templates_raw: Option<String>,
        /// Where an object that names no namespace applies.
        pub namespace_selector: NamespaceSelector,
        /// A duration to poll at, `watch` or `never`. By default the agent watches.
        pub evaluation_interval: PerVerdict,
        /// What is deleted once an enforced template no longer wants it.
        pub prune_object_behavior: Option<Prune>,
        /// A Go template for the message, without look-ups.
        pub custom_message: PerVerdict,
    }

    #[schemars(extend("required" = ["complianceType", "objectDefinition"]))]
    pub struct ObjectTemplate {
        /// musthave, mustonlyhave or mustnothave, in any case.
        pub compliance_type: String,
        /// The same choice for labels and annotations.
        pub metadata_compliance_type: String,
        /// The object, or the fields of it that matter.
        pub object_definition: Opaque,
        /// Chooses by labels, for an object without a name.
        pub object_selector: Option<Selector>,
        /// Deletes and creates the object when an update is refused, or for any change.
        pub recreate_option: Option<Recreate>,
        /// Where a diff is shown. Unset, those of Secrets, ConfigMaps, Routes and OAuth tokens are withheld.
        pub record_diff: Option<RecordDiff>,
    }

    pub struct NamespaceSelector {
        /// Names, with `*` and `?` as wildcards.
        pub include: Vec<String>,
        /// Likewise. It wins over `include`.
        pub exclude: Vec<String>,
        /// Labels that a namespace must have.
        pub match_labels: Option<Labels>,
        /// Further tests of its labels.
        pub match_expressions: Option<Vec<Requirement>>,
        /// Whether one that is being deleted counts.
        pub terminating_inclusion: Option<TerminatingInclusion>,
    }

    /// One setting for each of the two verdicts.
    pub struct PerVerdict {
        /// While it complies.
        pub compliant: String,
        /// While it does not.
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
