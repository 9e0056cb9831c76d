//! The layers of nodes' configuration, their history, and how an edit of them is rolled out.

use super::{ALLOCATED, Dependents, HealthCheck, OnFailure, Opaque, RolloutSpec, Stage, WAVEGUIDE_GROUP, Webhook};
use crate::amount::Amount;
use crate::selector::Selector;
use crate::time::Span;
use crate::{Condition, Object, Time};

/// On a NodeConfig: the hash of the config that was imported. While it has that config, it may set deprecated keys.
pub const IMPORTED: &str = "waveguide.dev/imported";
/// The query of a write by a client that has checked all its layers together. One alone may not be valid yet.
pub const CHECKED_TOGETHER: (&str, &str) = ("fieldValidation", "Ignore");
/// Where the hub creates the Rollouts that follow edits.
pub const CONFIG_NAMESPACE: &str = "default";

resource! {
    /// One layer of nodes' configuration, or a file that describes the layers.
    #[schemars(extend("required" = ["spec"]))]
    pub struct NodeConfig(WAVEGUIDE_GROUP, "v1alpha1", "nodeconfigs", Cluster) {
        /// Which layer, and its values.
        pub spec: LayerSpec,
        /// Whether the hub can use it.
        pub status: LayerStatus,
    }
}

resource! {
    /// The latest revisions of the NodeConfig of this name. It outlasts that. Written by the hub.
    pub struct ConfigHistory(WAVEGUIDE_GROUP, "v1alpha1", "confighistories", Cluster) {
        /// The newest comes first.
        pub revisions: Vec<LayerRevision>,
    }
}

resource! {
    /// How edits of NodeConfigs reach managed nodes. There is one, named `default`.
    pub struct ConfigStrategy(WAVEGUIDE_GROUP, "v1alpha1", "configstrategies", Cluster) {
        /// Each field is that of a Rollout.
        pub spec: StrategySpec,
    }
}

words! {
    #[derive(Default)]
    pub enum Layer {
        Base,
        Firmware,
        Hardware,
        Automatic,
        #[default]
        Network,
        Group,
        Node,
        HardwareTypes,
        Metadata,
        /// The base, hardware and metadata that a node of unknown hardware gave. Written by the hub.
        Learned,
        /// Only `secret`. Its marks outlast the layers that have the values.
        Secrets,
        Controller,
        ControllerDefault,
        ControllerMetadata,
        Aggregator,
        AggregatorDefault,
        AggregatorMetadata,
    }
}

shapes! {
    #[schemars(extend("required" = ["layer"]))]
    pub struct LayerSpec {
        /// From the lowest: Base, Firmware, Hardware, Automatic, Network, Group, Node. The others are no part of a config.
        pub layer: Option<Layer>,
        /// For Base and Hardware, the software version. For Firmware, that of the firmware.
        pub version: String,
        /// For Hardware: a key of the HardwareTypes.
        pub hardware_type: String,
        /// For Automatic and Node: the ManagedNode.
        pub node: String,
        /// For Group: its nodes, by label.
        pub selector: Option<Selector>,
        /// For Group: the higher one wins, and then the later name.
        pub priority: i64,
        /// The values.
        pub config: Opaque,
        /// Keys whose values are secret, in every layer. A part may be `*`.
        pub secret: Vec<String>,
    }

    pub struct LayerStatus {
        /// Valid.
        pub conditions: Vec<Condition>,
        /// Its number in the ConfigHistory.
        pub revision: u64,
        /// The generation that this describes.
        pub observed_generation: Option<i64>,
    }

    pub struct LayerRevision {
        /// From 1.
        pub number: u64,
        /// When the hub saw it.
        pub at: Time,
        /// The hash of the spec. Empty for a deletion.
        pub digest: String,
        /// Absent for a deletion.
        pub spec: Option<LayerSpec>,
    }

    pub struct StrategySpec {
        /// Those that an edit changes go first, one by one. If it changes none, the hub chooses one.
        pub canaries: Vec<String>,
        /// They follow the canary.
        pub stages: Vec<Stage>,
        /// A count, or a percentage of the nodes that change. Default 10%.
        pub max_concurrency: Option<Amount>,
        /// Default 0. A failed canary always halts.
        pub max_failures: Option<Amount>,
        /// Default Halt.
        pub on_failure: Option<OnFailure>,
        /// Default 30m.
        pub target_timeout: Option<Span>,
        /// It must fit what is left of a window.
        pub expected_duration: Option<Span>,
        /// Unbroken health that each node must show before it keeps its config.
        pub soak: Option<Span>,
        /// All must pass before a node keeps its config.
        pub health_checks: Vec<HealthCheck>,
        /// Default Separately.
        pub dependents: Option<Dependents>,
        /// Each rollout waits for `waveguide rollout resume`.
        pub paused: bool,
        /// Told of each rollout's start, halt and end.
        pub webhook: Option<Webhook>,
    }

    pub struct ConfigStep {
        /// Set by the hub: the state of the layers that it is for. An edit supersedes it.
        pub revision: String,
        /// Instead: the targets' edits are staged, and `waveguide rollout commit` applies them at one instant.
        pub together: bool,
    }
}

impl NodeConfig {
    pub fn layer(&self) -> Layer {
        self.spec.layer.unwrap_or_default()
    }

    /// No two objects may have the same. A group is known by its name.
    pub fn slot(&self) -> (Layer, &str, &str) {
        match self.layer() {
            layer @ (Layer::Group | Layer::Learned) => (layer, self.name(), ""),
            layer @ (Layer::Automatic | Layer::Node) => (layer, &self.spec.node, ""),
            layer => (layer, &self.spec.hardware_type, &self.spec.version),
        }
    }

    /// Such as `the node layer of a`.
    pub fn title(&self) -> String {
        let LayerSpec { version, hardware_type, node, .. } = &self.spec;
        match self.layer() {
            Layer::Base => format!("the base layer {version}"),
            Layer::Firmware => format!("the firmware layer {version}"),
            Layer::Hardware => format!("the hardware layer {hardware_type}/{version}"),
            Layer::Automatic => format!("the automatic layer of {node}"),
            Layer::Network => "the network layer".into(),
            Layer::Group => format!("the group layer {}", self.name()),
            Layer::Node => format!("the node layer of {node}"),
            Layer::HardwareTypes => "the hardware types".into(),
            Layer::Metadata => "the metadata".into(),
            Layer::Learned => "the node's own base".into(),
            Layer::Secrets => "the list of secret keys".into(),
            Layer::Controller => "the controller's config".into(),
            Layer::ControllerDefault => "the controller's default config".into(),
            Layer::ControllerMetadata => "the controller's metadata".into(),
            Layer::Aggregator => "the aggregator's config".into(),
            Layer::AggregatorDefault => "the aggregator's default config".into(),
            Layer::AggregatorMetadata => "the aggregator's metadata".into(),
        }
    }

    /// The generation of the last write that was not the hub's own. 0 if there has been none.
    pub fn edited_generation(&self) -> Option<i64> {
        let marked = self.annotation(ALLOCATED).and_then(|it| it.split_once('/'));
        let own = marked.filter(|(written, _)| written.parse().ok() == self.metadata.generation);
        own.and_then(|(_, edited)| edited.parse().ok()).or(self.metadata.generation)
    }

    /// The name under which a node's own files are kept.
    pub fn learned_name(digest: &str) -> String {
        format!("learned-{digest}")
    }
}

impl Layer {
    /// Whether an edit of it can change what a node should have.
    pub fn is_for_nodes(self) -> bool {
        self < Self::Learned
    }
}

impl ConfigStrategy {
    pub const NAME: &str = "default";
}

impl StrategySpec {
    /// Without targets and steps.
    pub fn as_rollout(&self) -> RolloutSpec {
        let it = self.clone();
        RolloutSpec {
            canaries: it.canaries,
            stages: it.stages,
            max_concurrency: it.max_concurrency,
            max_failures: it.max_failures,
            on_failure: it.on_failure,
            target_timeout: it.target_timeout,
            expected_duration: it.expected_duration,
            soak: it.soak,
            health_checks: it.health_checks,
            dependents: it.dependents,
            paused: it.paused,
            webhook: it.webhook,
            ..RolloutSpec::default()
        }
    }
}
