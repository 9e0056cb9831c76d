//! The same checks for real processes, from what their targets were made to do. No word of the hub's is believed, but for
//! whom it held to be unreachable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::graph::{Graph, Names};
use super::limits::Moment;
use super::turn;
use crate::simulator::store::Store;

/// One write to a target. Times are seconds on one clock.
#[derive(Clone, Debug)]
pub struct Deed {
    pub target: String,
    pub change: String,
    pub began: f64,
    /// `None` if its agent was killed first.
    pub ended: Option<f64>,
}

/// A Rollout over every target.
#[derive(Clone)]
pub struct Run {
    pub rollout: Rollout,
    /// What each step changes. No two rollouts share any.
    pub changes: Vec<String>,
    /// Before it was applied, and after it was seen to be complete.
    pub applied: f64,
    pub complete: f64,
}

#[derive(Clone, Default)]
pub struct Testimony {
    pub clusters: Vec<ManagedCluster>,
    pub topologies: Vec<Topology>,
    pub budgets: Vec<DisruptionBudget>,
    pub runs: Vec<Run>,
    pub deeds: Vec<Deed>,
    /// Each set of unreachable targets, from when it was seen.
    pub absences: Vec<(f64, BTreeSet<String>)>,
    /// The longest time from a target's admission to a write.
    pub longest_grant: f64,
}

fn by_key<T: Object>(objects: impl IntoIterator<Item = T>) -> BTreeMap<Key, Arc<T>> {
    objects.into_iter().map(|object| (object.key(), Arc::new(object))).collect()
}

impl Testimony {
    /// The promises that were broken.
    pub fn judge(&self) -> Vec<String> {
        let each = self.deeds.iter().filter_map(|deed| Some(format!("at {:.3}: {}", deed.began, self.fault_of(deed)?)));
        each.chain(self.runs.iter().flat_map(|run| self.untruths(run))).collect()
    }

    /// The writes that were under way when this one began, itself included.
    pub fn beside<'a>(&'a self, deed: &'a Deed) -> impl Iterator<Item = &'a Deed> {
        self.deeds.iter().filter(|it| it.began <= deed.began && deed.began <= it.ended.unwrap_or(it.began))
    }

    fn run_of(&self, deed: &Deed) -> Option<&Run> {
        self.runs.iter().find(|run| run.changes.contains(&deed.change))
    }

    fn has_had(&self, target: &str, change: &str, by: f64) -> bool {
        self.deeds.iter().any(|it| it.target == target && it.change == change && it.ended.is_some_and(|at| at <= by))
    }

    fn untruths(&self, run: &Run) -> Vec<String> {
        let left = self
            .clusters
            .iter()
            .filter(|it| !run.changes.iter().all(|change| self.has_had(it.name(), change, run.complete)));
        left.map(|it| format!("{} claims a success with {} left", run.rollout.name(), it.name())).collect()
    }

    fn fault_of(&self, deed: &Deed) -> Option<String> {
        let Deed { target, change, began, .. } = deed;
        let Some(run) = self.run_of(deed).filter(|run| (run.applied..run.complete).contains(began)) else {
            return Some(format!("{target} is changed to {change} outside any rollout"));
        };
        if self.has_had(target, change, *began) {
            return Some(format!("{target} is changed to {change} twice"));
        } else if !run
            .changes
            .iter()
            .take_while(|it| *it != change)
            .all(|earlier| self.has_had(target, earlier, *began))
        {
            return Some(format!("{target} is changed to {change} before an earlier step"));
        }
        // It must pass each limit with some set of targets that may have been away when it was admitted.
        let views = Vec::from_iter(self.maybe_away(*began).into_iter().map(|away| self.view(deed, &away)));
        let (added, no_earlier) = (Names::from([target.as_str()]), BTreeMap::new());
        let faults = Vec::from_iter(views.iter().map(|view| {
            let (graph, holders) =
                (Graph::new(view, &no_earlier), view.ledger.grants.keys().map(String::as_str).collect());
            let moment = Moment { view, ledger: &view.ledger, graph: &graph, holders, added: &added, now: Time(0) };
            [moment.routes(), moment.budgets(), turn(view, &view.ledger, target)]
        }));
        (0..3).find(|limit| faults.iter().all(|it| it[*limit].is_some())).and_then(|limit| faults[0][limit].clone())
    }

    /// Those that were away throughout, with any of those that were away for a part of the time.
    fn maybe_away(&self, at: f64) -> Vec<Names<'_>> {
        let first = self.absences.partition_point(|(since, _)| *since < at - self.longest_grant).saturating_sub(1);
        let seen = Vec::from_iter(
            self.absences[first..].iter().take_while(|(since, _)| *since <= at + 1.0).map(|(_, names)| names),
        );
        let ever = Names::from_iter(seen.iter().copied().flatten().map(String::as_str));
        let (always, sometimes): (Names, Names) =
            ever.into_iter().partition(|name| seen.iter().all(|it| it.contains(*name)));
        sometimes.into_iter().fold(vec![always], |sets, name| {
            sets.iter().flat_map(|set| [set.clone(), set | &Names::from([name])]).collect()
        })
    }

    /// A store whose ledger has a grant for each write that is under way.
    fn view(&self, deed: &Deed, away: &Names) -> Store {
        let mut view = Store { clusters: by_key(self.clusters.clone()), ..Store::default() };
        (view.estate.topologies, view.estate.budgets) = (by_key(self.topologies.clone()), by_key(self.budgets.clone()));
        view.reports = by_key(self.clusters.iter().map(|cluster| {
            let connection = Connection { connected: !away.contains(cluster.name()), ..Connection::default() };
            TargetReport { connection, ..TargetReport::at(&cluster.key()) }
        }));
        for (other, Run { rollout, .. }) in self.beside(deed).filter_map(|it| Some((it, self.run_of(it)?))) {
            let holder = Holder { rollout: Reference::to(rollout), ..Holder::default() };
            view.ledger.holders.insert(rollout.name().into(), holder);
            view.ledger
                .grants
                .insert(other.target.clone(), Grant { holder: rollout.name().into(), ..Grant::default() });
            view.estate
                .rollouts
                .insert(rollout.key(), Arc::new(Rollout { status: Default::default(), ..rollout.clone() }));
        }
        view
    }
}

#[test]
fn each_kind_of_misdeed_is_found() {
    use serde_json::{from_value, json};
    let names = ["gate", "left", "right", "far", "a", "b", "c"];
    let cluster = |name| {
        from_value(
            json!({"metadata": {"name": name, "labels": {"pair": if ["a", "b"].contains(&name) { "ab" } else { name }}}}),
        )
    };
    let links =
        [["gate", "left"], ["gate", "right"], ["left", "far"], ["right", "far"]].map(|[a, b]| json!({"a": a, "b": b}));
    let rollout = from_value(json!({"metadata": {"name": "r", "uid": "r"}, "spec": {"maxConcurrency": 2}})).unwrap();
    let deed =
        |target: &str, began: f64| Deed { target: target.into(), change: "x".into(), began, ended: Some(began + 1.0) };
    let sound = Testimony {
        clusters: names.map(|name| cluster(name).unwrap()).into(),
        topologies: vec![from_value(json!({"spec": {"gateways": ["gate"], "links": links}})).unwrap()],
        budgets: vec![from_value(json!({"spec": {"per": "pair", "maxUnavailable": 1}})).unwrap()],
        runs: vec![Run { rollout, changes: vec!["x".into()], applied: 0.0, complete: 99.0 }],
        deeds: (1..).zip(names).map(|(turn, name)| deed(name, f64::from(turn) * 10.0)).collect(),
        longest_grant: 5.0,
        ..Testimony::default()
    };
    assert_eq!(sound.judge(), [""; 0]);
    let finds = |text: &str, alter: &dyn Fn(&mut Testimony)| {
        let mut altered = sound.clone();
        alter(&mut altered);
        assert!(altered.judge().iter().any(|it| it.contains(text)), "{text}: {:?}", altered.judge());
    };
    finds("far is cut off", &|it| it.deeds[2] = deed("right", 20.5));
    finds("allows 1 down", &|it| it.deeds[5] = deed("b", 50.5));
    finds("allows 1 down", &|it| it.absences = vec![(0.0, ["a".into()].into())]);
    finds("over its maxConcurrency", &|it| (it.deeds[4], it.deeds[6]) = (deed("a", 40.2), deed("c", 40.4)));
    finds("twice", &|it| it.deeds.push(deed("a", 90.0)));
    finds("outside any rollout", &|it| it.runs[0].applied = 15.0);
    finds("with c left", &|it| it.deeds[6].ended = None);
}
