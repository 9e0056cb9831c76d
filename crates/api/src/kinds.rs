//! The list of kinds that the hub serves, with everything that discovery, tables, CRDs and access rules need.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use crate::meta::Scope;
use crate::resources::*;
use crate::schema::Schema;
use crate::validate::{Check, Problems};
use crate::{Object, names};

/// Who declares objects of a kind, which decides who may see and change them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Users do. Viewers read, operators write.
    Declared,
    /// Users do, and viewers may not read them.
    Confidential,
    /// The hub does. Everyone reads.
    Internal,
    /// Only admins read or write.
    Administrative,
}

/// A column of `kubectl get`.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub name: &'static str,
    /// string, integer, boolean or date.
    pub r#type: &'static str,
    pub json_path: &'static str,
    /// Shown only with `-o wide`.
    pub wide: bool,
}

const fn column(name: &'static str, r#type: &'static str, json_path: &'static str) -> Column {
    Column { name, r#type, json_path, wide: false }
}

const fn text(name: &'static str, json_path: &'static str) -> Column {
    column(name, "string", json_path)
}

const fn number(name: &'static str, json_path: &'static str) -> Column {
    column(name, "integer", json_path)
}

const AGE: Column = column("Age", "date", ".metadata.creationTimestamp");
const SOUND: Column = text("Sound", r#".status.conditions[?(@.type=="Sound")].status"#);
const PROBLEM: Column = text("Details", r#".status.conditions[?(@.type=="Sound")].message"#);

#[derive(Debug)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub scope: Scope,
    pub class: Class,
    pub short_names: &'static [&'static str],
    /// All but Name, which comes first.
    pub columns: Vec<Column>,
    pub schema: Schema,
    /// Checks an object that already fits the schema.
    pub(crate) check: fn(&Value, &mut Problems),
}

fn kind<T: Object + Check>(class: Class, short_names: &'static [&'static str], columns: &[Column]) -> Kind {
    Kind {
        group: T::GROUP,
        version: T::VERSION,
        kind: T::KIND,
        plural: T::PLURAL,
        scope: T::SCOPE,
        class,
        short_names,
        columns: columns.to_vec(),
        schema: Schema::of_object::<T>(),
        check: |value, problems| match <T as Deserialize>::deserialize(value) {
            Ok(object) => object.check(problems),
            Err(error) => problems.error("", error.to_string()),
        },
    }
}

/// In the order in which `apply` writes them: each after what it refers to, and rollouts last.
#[rustfmt::skip]
pub static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    use Class::*;
    vec![
        kind::<Namespace>(Declared, &["ns"], &[text("Status", ".status.phase"), AGE]),
        kind::<ConfigMap>(Declared, &["cm"], &[AGE]),
        kind::<Secret>(Confidential, &[], &[text("Type", ".type"), AGE]),
        kind::<ManagedCluster>(Declared, &["mcl", "mcls", "cluster", "clusters"], &[
            column("Hub Accepted", "boolean", ".spec.hubAcceptsClient"),
            text("Joined", r#".status.conditions[?(@.type=="ManagedClusterJoined")].status"#),
            text("Available", r#".status.conditions[?(@.type=="ManagedClusterConditionAvailable")].status"#),
            text("Version", ".status.version.kubernetes"),
            AGE,
            Column { wide: true, ..text("URL", ".spec.managedClusterClientConfigs[0].url") },
        ]),
        kind::<ClusterInstance>(Declared, &["site", "sites"], &[
            text("Cluster", ".spec.clusterName"),
            text("Registered", r#".status.conditions[?(@.type=="Registered")].status"#),
            AGE,
            text("Details", r#".status.conditions[?(@.type=="Registered")].message"#),
        ]),
        kind::<ManagedNode>(Declared, &["mnode", "node", "nodes"], &[
            text("Site", ".metadata.labels.site"),
            AGE,
            text("State", ".status.availability"),
            text("Version", ".status.version"),
            text("Upgrade", ".status.upgradeStatus"),
            text("Next version", ".status.nextVersion"),
            text("Config", ".status.config"),
            text("Details", ".status.message"),
            Column { wide: true, ..text("Board", ".status.board") },
        ]),
        kind::<Image>(Declared, &[], &[
            text("Version", ".status.file.version"),
            number("Size", ".status.file.size"),
            text("Ready", r#".status.conditions[?(@.type=="Ready")].status"#),
            AGE,
            text("Details", r#".status.conditions[?(@.type=="Ready")].message"#),
            Column { wide: true, ..text("Digest", ".status.file.digest") },
        ]),
        kind::<Topology>(Declared, &["topo"], &[number("Targets", ".status.targets"), SOUND, AGE, PROBLEM]),
        kind::<DisruptionBudget>(Declared, &["budget", "budgets"], &[
            text("Per", ".spec.per"),
            text("Max unavailable", ".spec.maxUnavailable"),
            text("Min available", ".spec.minAvailable"),
            number("Max domains", ".spec.maxDomains"),
            number("Targets", ".status.targets"),
            SOUND,
            AGE,
            PROBLEM,
        ]),
        kind::<MaintenanceWindow>(Declared, &["mw", "window", "windows"], &[
            text("Time zone", ".spec.timeZone"),
            number("Targets", ".status.targets"),
            SOUND,
            AGE,
            PROBLEM,
        ]),
        kind::<ConfigStrategy>(Declared, &["strategy"], &[text("Concurrency", ".spec.maxConcurrency"), AGE]),
        kind::<NodeConfig>(Confidential, &["layer", "layers"], &[
            text("Layer", ".spec.layer"),
            number("Revision", ".status.revision"),
            text("Valid", r#".status.conditions[?(@.type=="Valid")].status"#),
            AGE,
            text("Details", r#".status.conditions[?(@.type=="Valid")].message"#),
        ]),
        kind::<ManagedClusterSet>(Declared, &["mclset", "mclsets"], &[
            text("Empty", r#".status.conditions[?(@.type=="ClusterSetEmpty")].status"#),
            AGE,
        ]),
        kind::<ManagedClusterSetBinding>(Declared, &["mclsetbinding", "mclsetbindings"], &[
            text("Set", ".spec.clusterSet"),
            text("Bound", r#".status.conditions[?(@.type=="Bound")].status"#),
            AGE,
        ]),
        kind::<Placement>(Declared, &[], &[
            text("Succeeded", r#".status.conditions[?(@.type=="PlacementSatisfied")].status"#),
            text("Reason", r#".status.conditions[?(@.type=="PlacementSatisfied")].reason"#),
            number("SelectedClusters", ".status.numberOfSelectedClusters"),
            AGE,
        ]),
        kind::<PlacementRule>(Declared, &[], &[AGE, number("Replicas", ".spec.clusterReplicas")]),
        kind::<Policy>(Declared, &["plc"], &[
            text("Remediation action", ".spec.remediationAction"),
            text("Compliance state", ".status.compliant"),
            number("Compliant", ".status.counts.compliant"),
            number("Drifted", ".status.counts.nonCompliant"),
            AGE,
        ]),
        kind::<PolicySet>(Declared, &["plcset"], &[text("Compliance state", ".status.compliant"), AGE]),
        kind::<PlacementBinding>(Declared, &["pb"], &[
            text("Placement", ".placementRef.name"),
            text("Override", ".bindingOverrides.remediationAction"),
            AGE,
        ]),
        kind::<GitSource>(Declared, &["source", "sources"], &[
            text("Synced", r#".status.conditions[?(@.type=="Synced")].status"#),
            text("Commit", ".status.commit"),
            number("Objects", ".status.objects"),
            AGE,
            text("Details", r#".status.conditions[?(@.type=="Synced")].message"#),
            Column { wide: true, ..text("Repository", ".spec.repository") },
        ]),
        kind::<PreCachingConfig>(Declared, &[], &[text("Space", ".spec.spaceRequired"), AGE]),
        kind::<ocm::ManifestWorkReplicaSet>(Confidential, &["mwrs"], &[AGE]),
        kind::<ImageBasedGroupUpgrade>(Declared, &["ibgu"], &[
            text("Version", ".spec.ibuSpec.seedImageRef.version"),
            AGE,
            text("State", ".status.conditions[-1:].reason"),
            text("Details", ".status.conditions[-1:].message"),
        ]),
        kind::<ClusterGroupUpgrade>(Declared, &["cgu"], &[
            AGE,
            text("State", ".status.conditions[-1:].reason"),
            text("Details", ".status.conditions[-1:].message"),
        ]),
        kind::<Rollout>(Declared, &["ro"], &[
            text("Phase", ".status.phase"),
            number("Targets", ".status.counts.total"),
            number("Done", ".status.counts.done"),
            number("Failed", ".status.counts.failed"),
            AGE,
            text("Details", r#".status.conditions[?(@.type=="Progressing")].message"#),
        ]),
        kind::<JoinToken>(Confidential, &[], &[
            text("Expires", ".spec.expiresAt"),
            number("Uses", ".spec.uses"),
            number("Used", ".status.used"),
            text("Target", ".spec.name"),
            AGE,
        ]),
        kind::<ConfigHistory>(Confidential, &[], &[number("Revision", ".revisions[0].number"), AGE]),
        kind::<Credential>(Administrative, &[], &[text("Role", ".spec.role"), text("Expires", ".spec.expiresAt"), AGE]),
        kind::<Event>(Internal, &["ev"], &[
            AGE,
            text("Type", ".type"),
            text("Reason", ".reason"),
            text("Object", ".regarding.name"),
            text("Message", ".note"),
        ]),
        kind::<Assignment>(Internal, &[], &[
            text("Rollout", ".spec.grant.rollout"),
            column("Revoked", "boolean", ".spec.grant.revoked"),
            AGE,
        ]),
        kind::<TargetReport>(Internal, &[], &[
            column("Connected", "boolean", ".connection.connected"),
            column("Since", "date", ".connection.since"),
            text("Agent", ".observed.agentVersion"),
            AGE,
        ]),
        kind::<PolicyContent>(Internal, &[], &[text("Policy", ".spec.name"), text("Revision", ".spec.revision"), AGE]),
        kind::<Ledger>(Internal, &[], &[number("Epoch", ".spec.epoch"), number("Issued", ".spec.issued"), AGE]),
        kind::<Fleet>(Internal, &[], &[
            number("Clusters", ".status.clusters"),
            number("Available", ".status.available"),
            number("Drifted", ".status.compliance.nonCompliant"),
            text("Store", ".spec.store"),
            AGE,
        ]),
    ]
});

impl Kind {
    pub fn of<T: Object>() -> &'static Self {
        Self::at(T::GROUP, T::PLURAL).expect("every stored type is listed in KINDS")
    }

    pub fn at(group: &str, plural: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.group == group && kind.plural == plural)
    }

    /// The kind of a document, or what to tell its author.
    pub fn of_document(api_version: &str, name: &str) -> Result<&'static Self, String> {
        match KINDS.iter().find(|kind| kind.kind == name) {
            Some(kind) if kind.api_version() == api_version => Ok(kind),
            Some(kind) => Err(format!("{name} needs apiVersion {}, not {api_version:?}", kind.api_version())),
            None if name == "ConfigurationPolicy" => {
                Err("a ConfigurationPolicy goes inside a Policy, under spec.policy-templates".into())
            }
            None if name == "OperatorPolicy" => {
                Err("an OperatorPolicy goes inside a Policy, under spec.policy-templates".into())
            }
            None => Err(match names::closest(name, KINDS.iter().map(|kind| kind.kind)) {
                Some(known) => format!("the kind {name:?} is not supported; did you mean {known}?"),
                None => format!("the kind {name:?} is not supported by this version of Waveguide"),
            }),
        }
    }

    /// The kind that a person means by a plural, singular or short name, with or without its group.
    pub fn called(word: &str) -> Result<&'static Self, String> {
        let lower = word.to_lowercase();
        let (name, group) = lower.split_once('.').unwrap_or((&lower, ""));
        let named = |kind: &&Self| kind.plural == name || kind.singular() == name || kind.short_names.contains(&name);
        KINDS.iter().filter(|kind| kind.group.starts_with(group)).find(named).ok_or_else(|| {
            let known: Vec<_> = KINDS.iter().map(|kind| kind.plural).collect();
            format!("there is no kind {word:?}; the kinds are {}", known.join(", "))
        })
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn singular(&self) -> String {
        self.kind.to_lowercase()
    }

    /// `policies.policy.open-cluster-management.io`, or `secrets`.
    pub fn qualified(&self) -> String {
        if self.group.is_empty() { self.plural.into() } else { format!("{}.{}", self.plural, self.group) }
    }

    pub fn is_namespaced(&self) -> bool {
        self.scope == Scope::Namespaced
    }

    /// Whether `status` is a subresource of its own.
    pub fn has_status(&self) -> bool {
        self.schema.properties.contains_key("status")
    }

    /// Whether Kubernetes itself defines the kind.
    pub fn is_built_in(&self) -> bool {
        self.group.is_empty() || self.group.ends_with(".k8s.io")
    }

    pub fn is<T: Object>(&self) -> bool {
        self.kind == T::KIND
    }

    /// The URL path of the collection, or of one object in it. An empty namespace means all of them.
    pub fn path(&self, namespace: &str, name: &str) -> String {
        crate::meta::path(&self.api_version(), self.plural, if self.is_namespaced() { namespace } else { "" }, name)
    }
}

impl Role {
    /// The access rule of both stores. `status` is a write to the status subresource.
    pub fn allows(self, kind: &Kind, write: bool, status: bool) -> bool {
        match (self, kind.class) {
            (Self::Admin, _) => true,
            (_, Class::Administrative) | (Self::Viewer, Class::Confidential) => false,
            (Self::Viewer, _) | (_, Class::Internal) => !write,
            (Self::Operator, _) => !(write && status),
        }
    }
}
