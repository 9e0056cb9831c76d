//! The fleet at one instant, with all that pages would otherwise work out for each target.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use parking_lot::Mutex;
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object, Time};
use waveguide_client::view::{View, newer};
use waveguide_client::{Hub, nodes, notes};
use waveguide_planner::limits::Limits;
use waveguide_planner::terrain::Id;
use waveguide_planner::{Objects, Survey, config, soundness};

use crate::course::{Class, Course, Subject};

pub struct Row {
    pub name: String,
    pub target: Target,
    pub availability: &'static str,
    /// A cluster's worst verdict, or where a node's config stands.
    pub compliance: String,
    pub version: String,
    /// The upgrade status and the next version of a node that has reported.
    pub upgrade: Option<(String, String)>,
    /// The open rollout that has most to do with it, as an index of the courses.
    pub course: Option<usize>,
}

pub enum Target {
    Cluster(Arc<ManagedCluster>),
    Node(Arc<ManagedNode>),
}

impl Row {
    pub fn labels(&self) -> &Labels {
        match &self.target {
            Target::Cluster(cluster) => cluster.label_map(),
            Target::Node(node) => node.label_map(),
        }
    }

    pub fn node(&self) -> Option<&ManagedNode> {
        if let Target::Node(node) = &self.target { Some(node) } else { None }
    }

    /// As the file that it was imported from has it.
    pub fn title(&self) -> &str {
        self.node().map_or(&self.name, nodes::original_name)
    }

    pub fn kind(&self) -> &'static str {
        if self.node().is_some() { "Node" } else { "Cluster" }
    }
}

pub struct Snapshot {
    pub began: Instant,
    pub at: Time,
    pub view: View,
    pub survey: Survey,
    /// By the terrain's ids, which go by name.
    pub rows: Vec<Row>,
    /// Of the rollouts that have not ended, the newest first.
    pub courses: Vec<Arc<Course>>,
    /// By `<namespace>/<name>`, from the reports. A Policy's own status lags, and leaves out who is offline.
    pub verdicts: BTreeMap<String, Counts>,
    pub sources: Objects<GitSource>,
    pub placements: Objects<Placement>,
    /// What could not be read.
    pub gaps: Vec<String>,
    /// What is wrong with the limits.
    pub findings: Vec<String>,
    /// Why there is no later snapshot.
    pub fault: Mutex<Option<String>>,
    /// By UID. The lock also keeps two from using the survey's rosters at once.
    ended: Mutex<BTreeMap<String, Arc<Course>>>,
    supposed: OnceLock<Survey>,
}

impl Snapshot {
    pub async fn take(hub: &Hub, earlier: Option<&Self>) -> Result<Self> {
        let began = Instant::now();
        let read = async {
            match hub.info.is_ocm() {
                true => Ok((View::whole(hub).await?, Objects::new(), Objects::new())),
                false => tokio::try_join!(View::whole(hub), newer(hub), newer(hub)),
            }
        };
        let (read, gaps) = notes::collect(read).await;
        let ((view, sources, placements), at) = (read?, Time::now());
        let (scene, survey) = (view.scene(), Survey::of(&view.scene()));
        let mut open = Vec::from_iter(Subject::all(&view).filter(|it| !it.has_ended()));
        open.sort_by_key(|it| std::cmp::Reverse(it.created()));
        let course = |subject: Subject| {
            let last = earlier.and_then(|it| it.courses.iter().find(|it| it.subject.id() == subject.id()));
            Arc::new(Course::of(subject, &scene, &survey, last.map(|it| &**it), at))
        };
        let (courses, mut verdicts) = (Vec::from_iter(open.into_iter().map(course)), BTreeMap::<_, Counts>::new());
        let mut row = |name: &String| {
            let (key, judgements) = (Key::global(name), view.judgements(name));
            let (target, compliance) = match view.clusters.get(&key) {
                Some(cluster) => (Target::Cluster(cluster.clone()), View::compliance(&judgements)),
                None => {
                    let state = config::standing(name, &scene).map_or("NoConfig", |it| it.state);
                    (Target::Node(view.estate.nodes.get(&key).cloned().unwrap_or_default()), state.into())
                }
            };
            judgements.into_iter().for_each(|it| verdicts.entry(it.policy).or_default().add(it.compliant));
            let (availability, version) = (view.availability(name).0, view.version(name).into());
            let upgrade = scene.world.node(name).map(|node| {
                (nodes::upgrade(node), node.next.as_ref().map(|it| it.version.clone()).unwrap_or_default())
            });
            Row { name: name.clone(), target, availability, compliance, version, upgrade, course: None }
        };
        let mut rows = Vec::from_iter(survey.terrain.targets.iter().map(|target| row(&target.name)));
        let mut classes = vec![Class::Restored; rows.len()];
        for (index, course) in courses.iter().enumerate() {
            for (id, part) in course.parts.iter().filter_map(|(name, part)| Some((survey.terrain.id(name)?, part))) {
                if part.class < classes[id] {
                    (classes[id], rows[id].course) = (part.class, Some(index));
                }
            }
        }
        let findings = soundness::findings(&scene, &survey, at).iter().map(ToString::to_string).collect();
        let (fault, ended, supposed) = Default::default();
        Ok(Self {
            began,
            at,
            view,
            survey,
            rows,
            courses,
            verdicts,
            sources,
            placements,
            gaps,
            findings,
            fault,
            ended,
            supposed,
        })
    }

    pub fn row(&self, name: &str) -> Option<&Row> {
        self.rows.get(self.survey.terrain.id(name)?)
    }

    pub fn course(&self, subject: Subject) -> Arc<Course> {
        if let Some(open) = self.courses.iter().find(|it| it.subject.id() == subject.id()) {
            return open.clone();
        }
        let mut ended = self.ended.lock();
        let entry = ended.entry(subject.id().into());
        entry.or_insert_with(|| Arc::new(Course::of(subject, &self.view.scene(), &self.survey, None, self.at))).clone()
    }

    pub fn limits(&self) -> Limits<'_> {
        Limits::new(&self.survey, &self.view.world(), &self.view.ledger.grants, self.at)
    }

    /// Those to which a target is the only way: as the network is now, or if the target is not up, as if all were.
    pub fn cut_off_by(&self, id: Id) -> Vec<Id> {
        let mut limits = match self.rows[id].availability {
            "Available" => self.limits(),
            _ => {
                let survey = self.supposed.get_or_init(|| Survey::supposed(&self.view.scene()));
                Limits::new(survey, &self.view.world(), &self.view.ledger.grants, self.at)
            }
        };
        let mut behind = limits.affected(id).split_off(1);
        behind.sort_unstable();
        behind
    }
}
