//! The file that describes a run.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;
use waveguide_api::resources::steer::Command;
use waveguide_api::resources::*;
use waveguide_api::time::Span;
use waveguide_api::validate::admit;
use waveguide_api::{Labels, Object, Time, names};

const MAX_TARGETS: usize = 10_000;
const MAX_SECONDS: i64 = 400 * 86_400;

/// What is wrong with a scenario, and where.
#[derive(Debug)]
pub struct Fault {
    pub path: String,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub start: Time,
    pub seconds: i64,
    pub seed: u64,
    /// Whether an operator repairs everything after the last event. Every rollout must then end.
    pub is_attended: bool,
    pub reboots: bool,
    pub reports_neighbours: bool,
    pub policies: Vec<String>,
    pub targets: BTreeMap<String, Site>,
    pub(super) objects: Vec<Declared>,
    /// By seconds from the start.
    pub(super) events: Vec<(i64, Deed)>,
}

#[derive(Clone, Debug, Default)]
pub struct Site {
    pub labels: Labels,
    pub annotations: Labels,
    /// Seconds for each change.
    pub takes: i64,
    /// Whether it starts with the policies' first revision.
    pub complies: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Declared {
    Topology(Box<Topology>),
    Budget(Box<DisruptionBudget>),
    Window(Box<MaintenanceWindow>),
    Rollout(Box<Rollout>),
    Upgrade(Box<ClusterGroupUpgrade>),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) enum Deed {
    Offline(String),
    /// Also brings a bricked target back.
    Online(String),
    /// Its next change never ends.
    Brick(String),
    /// No change takes effect on it.
    Stuck(String),
    /// It fails health checks.
    Sick(String),
    /// Ends `brick`, `stuck` and `sick`.
    Heal(String),
    Drift(String),
    Hold(String),
    Release(String),
    Remove(String),
    Label(BTreeMap<String, Labels>),
    Cut(String, String),
    Mend(String, String),
    /// Gives a policy a new revision.
    Edit(String),
    #[serde(skip)]
    Apply(Declared),
    /// A rollout of either kind.
    Delete(String),
    Tell(BTreeMap<String, Command>),
    /// The hub dies after this many more writes.
    Crash(usize),
    /// Seconds by which the hub's clock jumps ahead.
    Jump(u32),
    /// Seconds by which the hub's cache lags behind what others write.
    Lag(u32),
    /// The percentage of messages that are lost, repeated or late.
    Garble(u8),
    /// The hub cannot list the store.
    Blind(bool),
    Why(String),
    Plan(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct File {
    #[serde(rename = "about")]
    _about: String,
    start: Option<Time>,
    run_for: Option<Span>,
    seed: u64,
    attended: bool,
    reboots: Option<bool>,
    neighbours: bool,
    takes: Option<Span>,
    policies: Option<Vec<String>>,
    targets: BTreeMap<String, Value>,
    objects: Vec<Value>,
    events: Vec<BTreeMap<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SiteEntry {
    labels: Labels,
    annotations: Labels,
    takes: Option<Span>,
    complies: bool,
}

fn at<T>(path: &str, result: Result<T, impl ToString>) -> Result<T, Fault> {
    result.map_err(|why| Fault { path: path.into(), message: why.to_string() })
}

fn typed<T: DeserializeOwned>(path: &str, value: Value) -> Result<T, Fault> {
    at(path, serde_json::from_value(value))
}

fn seconds(path: &str, span: Option<&Span>, default: i64) -> Result<i64, Fault> {
    let fits = |seconds| if seconds <= MAX_SECONDS { Ok(seconds) } else { Err("the limit is 400d".to_owned()) };
    at(path, span.map_or(Ok(default), Span::seconds).and_then(fits))
}

/// Reads `{kind, name, spec, annotations}`.
fn declared(path: &str, short: Value) -> Result<Declared, Fault> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Short {
        kind: String,
        name: String,
        spec: Value,
        annotations: Option<Labels>,
    }
    let Short { kind, name, spec, annotations } = typed(path, short)?;
    let kind = at(&format!("{path}.kind"), Kind::called(&kind))?;
    let mut object = json!({"metadata": {"name": name, "namespace": kind.is_namespaced().then_some("default"), "annotations": annotations}, "spec": spec});
    if let Some(problem) = admit(kind, &mut object).first_error() {
        return at(&format!("{path}.{}", problem.path), Err(&problem.message));
    }
    Ok(match kind.kind {
        Topology::KIND => Declared::Topology(typed(path, object)?),
        DisruptionBudget::KIND => Declared::Budget(typed(path, object)?),
        MaintenanceWindow::KIND => Declared::Window(typed(path, object)?),
        Rollout::KIND => Declared::Rollout(typed(path, object)?),
        ClusterGroupUpgrade::KIND => Declared::Upgrade(typed(path, object)?),
        _ => {
            return at(&format!("{path}.kind"), Err("a scenario holds only topologies, budgets, windows and rollouts"));
        }
    })
}

impl Scenario {
    pub fn read(document: Value) -> Result<Self, Fault> {
        let file: File = typed("", document)?;
        let takes = seconds("takes", file.takes.as_ref(), 300)?;
        let mut scenario = Self {
            start: file.start.or(Time::parse("2026-03-02T12:00:00Z")).unwrap_or_default().plus(0),
            seconds: seconds("runFor", file.run_for.as_ref(), 60 * 86_400)?,
            seed: file.seed,
            is_attended: file.attended,
            reboots: file.reboots != Some(false),
            reports_neighbours: file.neighbours,
            policies: file.policies.unwrap_or_else(|| vec!["p".into()]),
            ..Self::default()
        };
        if !(1..=MAX_TARGETS).contains(&file.targets.len()) {
            return at("targets", Err(format!("name from 1 to {MAX_TARGETS} targets")));
        }
        for (name, entry) in file.targets {
            let path = format!("targets.{name}");
            at(&path, names::dns_label(&name))?;
            let SiteEntry { labels, annotations, takes: own, complies } =
                typed::<Option<_>>(&path, entry)?.unwrap_or_default();
            let takes = seconds(&format!("{path}.takes"), own.as_ref(), takes)?.max(1);
            scenario.targets.insert(name, Site { labels, annotations, takes, complies });
        }
        for (index, object) in file.objects.into_iter().enumerate() {
            scenario.objects.push(declared(&format!("objects[{index}]"), object)?);
        }
        for (index, event) in file.events.into_iter().enumerate() {
            let event = scenario.event(&format!("events[{index}]"), event)?;
            scenario.events.push(event);
        }
        scenario.events.sort_by_key(|(at, _)| *at);
        Ok(scenario)
    }

    fn event(&self, path: &str, mut fields: BTreeMap<String, Value>) -> Result<(i64, Deed), Fault> {
        let time = format!("{path}.at");
        let when = seconds(&time, fields.remove("at").map(|span| typed(&time, span)).transpose()?.as_ref(), 0)?;
        let action = match fields.pop_first().filter(|_| fields.is_empty()) {
            None => return at(path, Err("needs `at` and exactly one action")),
            Some((verb, object)) if verb == "apply" => Deed::Apply(declared(&format!("{path}.apply"), object)?),
            Some((verb, argument)) => typed(path, json!({verb: argument}))?,
        };
        use self::Deed::*;
        let named = match &action {
            Offline(it) | Online(it) | Brick(it) | Stuck(it) | Sick(it) | Heal(it) | Drift(it) | Hold(it)
            | Release(it) | Remove(it) | Why(it) => vec![it],
            Cut(a, b) | Mend(a, b) => vec![a, b],
            Label(labels) => labels.keys().collect(),
            Edit(policy) if !self.policies.contains(policy) => {
                return at(path, Err(format!("{policy} is not among the policies")));
            }
            _ => Vec::new(),
        };
        match named.into_iter().find(|name| !self.targets.contains_key(*name)) {
            Some(name) => at(path, Err(format!("{name} is not among the targets"))),
            None => Ok((when, action)),
        }
    }
}
