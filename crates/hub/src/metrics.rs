//! What `/metrics` serves. No label names a target, so the page does not grow with the fleet.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    pub agents: Gauge,
    pub clusters: Labelled<Gauge>,
    pub nodes: Labelled<Gauge>,
    pub compliance: Labelled<Gauge>,
    pub restored: Gauge,
    pub rollouts: Labelled<Gauge>,
    pub grants: Gauge,
    pub reports: Counter,
    pub refusals: Labelled<Counter>,
    pub requests: Labelled<Counter>,
    pub write_errors: Counter,
    pub renders: Counter,
    pub deliveries: Counter,
    pub config_renders: Counter,
    pub config_deliveries: Counter,
    pub config_milliseconds: Gauge,
    pub syncs: Labelled<Counter>,
    pub image_bytes: Labelled<Counter>,
    pub rounds: Histogram,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = Registry::with_prefix("waveguide");
        let rounds = Histogram::new(exponential_buckets(0.001, 4.0, 8));
        all.register("engine_round_seconds", "Time to decide and write one round", rounds.clone());
        Self {
            leader: add(&mut all, "leader", "1 while this hub decides"),
            agents: add(&mut all, "agents_connected", "Open agent connections"),
            clusters: add(&mut all, "clusters", "Clusters by availability"),
            nodes: add(&mut all, "nodes", "Nodes that have joined, by availability"),
            restored: add(&mut all, "restored", "1 while a restored hub gives no orders"),
            compliance: add(&mut all, "cluster_compliance", "Clusters by their worst verdict"),
            rollouts: add(&mut all, "rollouts", "Rollouts and ClusterGroupUpgrades by phase"),
            grants: add(&mut all, "grants", "Targets that a rollout holds"),
            reports: add(&mut all, "agent_reports", "Reports received"),
            refusals: add(&mut all, "agent_refusals", "Agents turned away, by reason"),
            requests: add(&mut all, "api_requests", "Requests to the embedded API, by status"),
            write_errors: add(&mut all, "store_write_errors", "Writes by the engine that failed, conflicts aside"),
            renders: add(&mut all, "template_renders", "Renderings of a policy's hub templates"),
            deliveries: add(&mut all, "content_deliveries", "Policies sent to agents"),
            config_renders: add(&mut all, "config_renders", "Nodes' configs that were computed"),
            config_deliveries: add(&mut all, "config_deliveries", "Configs sent to nodes"),
            config_milliseconds: add(
                &mut all,
                "config_edit_milliseconds",
                "Time to check the last edit and compute its configs",
            ),
            syncs: add(&mut all, "git_syncs", "Syncs of GitSources, by result"),
            image_bytes: add(&mut all, "image_sent_bytes", "Bytes of images sent, by transport"),
            rounds,
            registry: all,
        }
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
