//! All the policies of one cluster: their order, their dependencies, and their withdrawal.
//!
//! The caller says what is assigned and what has changed, and runs passes. The evaluator serializes, so that history
//! and the record of created objects outlast the process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use waveguide_api::resources::*;
use waveguide_api::validate::{Problems, configuration_policy, operator_policy};
use waveguide_api::{Time, digest};

use crate::cluster::{Cluster, Read, group_of};
use crate::judge::Definition;
use crate::operators::Ask;
use crate::slot::{Setting, Slot};

/// A fix is followed by a check, which may release a dependent template, and so on. Templates run in dependency
/// order, so only a cycle or a fight needs more rounds than this.
const ROUNDS: usize = 6;

#[derive(Clone, Debug)]
pub struct Assigned {
    pub copy: Arc<PolicyCopy>,
    /// After binding overrides. `None` leaves it to each template.
    pub action: Option<Action>,
}

/// What may be changed.
pub struct Leave<'a> {
    /// Nothing, whatever else says so.
    pub read_only: bool,
    /// Whether a grant has this policy enforced at this instant.
    pub granted: &'a (dyn Fn(&str) -> bool + Sync),
}

impl Leave<'_> {
    pub const NONE: Leave<'static> = Leave { read_only: true, granted: &|_| false };
}

/// What a pass did.
#[derive(Debug, Default)]
pub struct Pass {
    pub writes: Vec<Read>,
    /// Diffs of templates with `recordDiff: Log`, and notices of fights.
    pub logs: Vec<String>,
}

/// What a slot runs.
#[derive(Clone, Debug)]
struct Job {
    /// A hash of the definition.
    version: String,
    definition: Result<Arc<Definition>, String>,
    dependencies: Vec<Dependency>,
    ignore_pending: bool,
}

impl Job {
    /// Empty for one that cannot be read.
    fn kind(&self) -> &'static str {
        let kind = |it: &Arc<Definition>| if it.operator.is_some() { "OperatorPolicy" } else { "ConfigurationPolicy" };
        self.definition.as_ref().map_or("", kind)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evaluator {
    slots: Vec<Slot>,
    /// No longer assigned, with pruning still to do.
    withdrawn: Vec<Slot>,
    /// One for each slot. Empty until the first assignment.
    #[serde(skip)]
    jobs: Vec<Job>,
    /// Indexes of slots, each after those that it depends on.
    #[serde(skip)]
    order: Vec<usize>,
    #[serde(skip)]
    revisions: BTreeMap<String, String>,
    /// The policy at which a rollout is.
    #[serde(skip)]
    current: String,
    #[serde(skip)]
    claims: Vec<ClusterClaim>,
}

impl Evaluator {
    pub fn assign(&mut self, policies: &[Assigned]) {
        let mut old = std::mem::take(&mut self.slots);
        let known =
            BTreeMap::from_iter(self.jobs.drain(..).filter_map(|job| Some((job.version, job.definition.ok()?))));
        for Assigned { copy, action } in policies {
            for (index, template) in copy.templates.iter().enumerate() {
                let take = |from: &mut Vec<Slot>| {
                    from.iter()
                        .position(|slot| slot.policy == copy.name && slot.name() == template.name())
                        .map(|at| from.remove(at))
                };
                let mut slot = take(&mut old).or_else(|| take(&mut self.withdrawn)).unwrap_or_default();
                let error = copy.errors.get(&index.to_string()).filter(|error| !PolicyCopy::is_guard(error));
                let version = digest(serde_json::to_vec(&template.object_definition).unwrap_or_default());
                let definition =
                    error.cloned().map_or_else(|| known.get(&version).cloned().map_or_else(|| read(template), Ok), Err);
                (slot.policy, slot.report.template_meta) = (copy.name.clone(), template.meta());
                configure(&mut slot, &version, &definition, *action);
                self.slots.push(slot);
                self.jobs.push(Job {
                    version,
                    definition,
                    dependencies: template.extra_dependencies.clone(),
                    ignore_pending: template.ignore_pending,
                });
            }
        }
        for mut slot in old.into_iter().filter(|slot| !slot.tracked.is_empty()) {
            slot.running = false;
            slot.restart();
            self.withdrawn.push(slot);
        }
        self.revisions =
            policies.iter().map(|policy| (policy.copy.name.clone(), policy.copy.revision.clone())).collect();
        self.refuse_shared_names();
        self.sort();
    }

    /// Of two templates with one name, the one that is running keeps it.
    fn refuse_shared_names(&mut self) {
        let mut by_seniority: Vec<usize> =
            (0..self.jobs.len()).filter(|at| self.jobs[*at].definition.is_ok()).collect();
        by_seniority.sort_by_key(|at| !self.slots[*at].running);
        let mut owners: BTreeMap<(&str, String), String> = BTreeMap::new();
        for at in by_seniority {
            let (slot, kind) = (&mut self.slots[at], self.jobs[at].kind());
            let owner = owners.entry((kind, slot.name().into())).or_insert_with(|| slot.policy.clone());
            if *owner != slot.policy {
                slot.prune = None;
                self.jobs[at].definition = Err(format!(
                    "Template name must be unique. Policy template with kind: {kind} name: {} already exists in policy {owner}",
                    slot.name()
                ));
            }
        }
    }

    /// The slots that stand for a dependency. `None` if it is an object on the cluster instead.
    fn providers(&self, dependency: &Dependency) -> Option<Vec<usize>> {
        let fits: &dyn Fn(usize) -> bool = match (group_of(&dependency.api_version), dependency.kind.as_str()) {
            (POLICY_GROUP, "Policy") => &|at| self.slots[at].policy == dependency.name,
            (POLICY_GROUP, "ConfigurationPolicy" | "OperatorPolicy") => {
                &|at| self.slots[at].name() == dependency.name && self.jobs[at].kind() == dependency.kind
            }
            (POLICY_GROUP, "PolicySet") => &|_| false,
            _ => return None,
        };
        Some((0..self.jobs.len()).filter(|at| fits(*at)).collect())
    }

    fn sort(&mut self) {
        let needs =
            |job: &Job| job.dependencies.iter().filter_map(|dependency| self.providers(dependency)).flatten().collect();
        let needs: Vec<Vec<usize>> = self.jobs.iter().map(needs).collect();
        let mut left: BTreeSet<usize> = (0..needs.len()).collect();
        self.order.clear();
        while let Some(&first) = left.first() {
            let next =
                left.iter().copied().find(|at| needs[*at].iter().all(|need| !left.contains(need))).unwrap_or(first);
            left.remove(&next);
            self.order.push(next);
        }
    }

    /// Says at which policy a rollout is, if any. Only that one's InstallPlans are approved.
    pub fn set_current(&mut self, policy: &str) {
        policy.clone_into(&mut self.current);
    }

    /// Gives templates the claims for which the cluster has no ClusterClaim objects.
    pub fn set_claims(&mut self, claims: &[ClusterClaim]) {
        if self.claims != claims {
            self.claims = claims.into();
            self.slots.iter_mut().for_each(|slot| slot.live.fresh = false);
        }
    }

    /// Notes that objects have changed. An empty namespace or name stands for any.
    pub fn touch(&mut self, changed: &Read) {
        for slot in self.slots.iter_mut().filter(|slot| slot.live.reads.iter().any(|read| read.overlaps(changed))) {
            slot.live.fresh = false;
        }
    }

    /// Makes the next pass evaluate everything, whatever its interval.
    pub fn touch_all(&mut self) {
        self.slots.iter_mut().for_each(Slot::restart);
    }

    /// What to watch.
    pub fn reads(&self) -> impl Iterator<Item = &Read> {
        self.slots.iter().flat_map(|slot| &slot.live.reads)
    }

    /// When a pass is due even if nothing changes.
    pub fn wake(&self) -> Option<Time> {
        self.slots[..self.jobs.len()].iter().chain(&self.withdrawn).filter_map(Slot::wake).min()
    }

    /// Evaluates what is due, and what that affects in turn.
    pub async fn pass(&mut self, cluster: &mut impl Cluster, leave: &Leave<'_>, now: Time) -> Pass {
        let mut pass = Pass::default();
        for slot in self.withdrawn.iter_mut().filter(|slot| slot.wake().is_some_and(|wake| wake <= now)) {
            cluster.act_for(&slot.policy);
            let objects = std::mem::take(&mut slot.tracked);
            if let Some(fault) = slot.let_go(objects, cluster, leave, &mut pass).await {
                slot.stand_down(Compliance::NonCompliant, format!("Terminating; {fault}"), now);
                slot.retry_later(now);
            }
        }
        self.withdrawn.retain(|slot| !slot.tracked.is_empty());
        let mut seen = 0;
        for _ in 0..ROUNDS {
            let mut moved = false;
            for at in self.order.clone() {
                pass.writes[seen..].iter().for_each(|write| self.touch(write));
                seen = pass.writes.len();
                moved |= self.step(at, cluster, leave, now, &mut pass).await;
            }
            if !moved {
                break;
            }
        }
        pass
    }

    /// Brings one slot up to date, and says whether that took any work.
    async fn step(
        &mut self,
        at: usize,
        cluster: &mut impl Cluster,
        leave: &Leave<'_>,
        now: Time,
        pass: &mut Pass,
    ) -> bool {
        let job = self.jobs[at].clone();
        cluster.act_for(&self.slots[at].policy);
        let before = self.slots[at].report.compliant;
        self.slots[at].live.is_heard = true;
        let definition = match &job.definition {
            Ok(definition) => definition,
            Err(error) => {
                self.slots[at].stand_down(
                    Compliance::NonCompliant,
                    format!("NonCompliant; template-error; {error}"),
                    now,
                );
                return before != self.slots[at].report.compliant;
            }
        };
        let gate = self.gate(&job.dependencies, cluster).await;
        let (is_current, asks) = (self.slots[at].policy == self.current, self.asks_beside(at, leave));
        let setting = Setting { is_current, asks: asks.as_deref(), claims: &self.claims, now };
        let slot = &mut self.slots[at];
        let moved = if gate.unmet.is_empty() {
            slot.run(definition, cluster, leave, setting, pass).await
        } else {
            let count = if gate.unmet.len() == 1 { "1 is".into() } else { format!("{} are", gate.unmet.len()) };
            let names = Vec::from_iter(gate.unmet).join(", ");
            let text = format!("Dependencies were not satisfied: {count} still pending ({names})");
            match job.ignore_pending {
                true => {
                    slot.stand_down(Compliance::Compliant, format!("Compliant; {text} but ignorePending is true"), now)
                }
                false => slot.stand_down(Compliance::Pending, format!("Pending; {text}"), now),
            }
            // A dependency that could not be read may well hold, so it must not get anything deleted.
            let objects = if gate.unsound { Vec::new() } else { std::mem::take(&mut slot.tracked) };
            slot.live.unsound = gate.unsound;
            if slot.let_go(objects, cluster, leave, pass).await.is_some() || gate.unsound || gate.unserved {
                slot.retry_later(now);
            }
            before != slot.report.compliant
        };
        slot.live.reads.extend(gate.reads);
        moved
    }

    /// Those of the other templates. `enforce` gives a ConfigurationPolicy no leave to approve plans.
    fn asks_beside(&self, own: usize, leave: &Leave) -> Option<Vec<Ask>> {
        self.slots.iter().all(|slot| slot.live.is_heard).then_some(())?;
        let others = self.slots.iter().zip(&self.jobs).enumerate().filter(|(at, _)| *at != own);
        Some(Vec::from_iter(others.flat_map(|(_, (slot, job))| {
            let has_leave = move || slot.enforces && job.kind() == "OperatorPolicy" || (leave.granted)(&slot.policy);
            slot.live.asks.iter().map(move |ask| Ask { is_enforced: !slot.inform_only && has_leave(), ..ask.clone() })
        })))
    }

    async fn gate(&self, dependencies: &[Dependency], cluster: &mut impl Cluster) -> Gate {
        let mut gate = Gate::default();
        for dependency in dependencies {
            let verdict = match self.providers(dependency) {
                Some(providers) => {
                    let slots = || providers.iter().map(|at| &self.slots[*at]);
                    gate.unsound |= slots().any(|slot| slot.live.unsound);
                    let exists = |slot: &&Slot| slot.running || dependency.kind == "Policy";
                    let is_empty = providers.is_empty()
                        && dependency.kind == "Policy"
                        && self.revisions.contains_key(&dependency.name);
                    Compliance::roll_up(slots().filter(exists).map(|slot| slot.report.compliant))
                        .or(is_empty.then_some(Compliance::Compliant))
                }
                None => gate.look_up(dependency, cluster).await,
            };
            if verdict.is_none() || verdict != dependency.compliance {
                gate.unmet.insert(format!("{} {}", dependency.kind, dependency.name));
            }
        }
        gate
    }

    /// One for each assigned policy, then one for each template whose objects will not go. Call it after a pass.
    pub fn reports(&self) -> Vec<PolicyReport> {
        let report = |name: &String, slots: Vec<&Slot>| PolicyReport {
            name: name.clone(),
            // A policy that asks for nothing is met.
            compliant: Compliance::roll_up(
                slots.iter().map(|slot| slot.report.compliant).chain([Some(Compliance::Compliant)]),
            ),
            last_lapse: slots.iter().filter_map(|slot| slot.last_lapse).max(),
            details: slots.iter().map(|slot| slot.report.clone()).collect(),
            ..PolicyReport::default()
        };
        let assigned = self.revisions.iter().map(|(name, revision)| PolicyReport {
            revision: revision.clone(),
            ..report(name, self.slots.iter().filter(|slot| slot.policy == *name).collect())
        });
        let stuck =
            self.withdrawn.iter().map(|slot| PolicyReport { terminating: true, ..report(&slot.policy, vec![slot]) });
        assigned.chain(stuck).collect()
    }
}

/// How a template's dependencies stand.
#[derive(Default)]
struct Gate {
    unmet: BTreeSet<String>,
    unsound: bool,
    unserved: bool,
    reads: Vec<Read>,
}

impl Gate {
    async fn look_up(&mut self, dependency: &Dependency, cluster: &mut impl Cluster) -> Option<Compliance> {
        let resource =
            cluster.resource(&dependency.api_version, &dependency.kind, !dependency.namespace.is_empty()).await;
        self.unsound |= resource.is_err();
        self.unserved |= matches!(resource, Ok(None));
        let resource = resource.ok()??;
        let at = Read::new(&resource, if resource.namespaced { &dependency.namespace } else { "" }, &dependency.name);
        let object = cluster.get(&at).await;
        self.reads.push(at);
        self.unsound |= object.is_err();
        Compliance::deserialize(&object.ok()??["status"]["compliant"]).ok()
    }
}

fn read(template: &PolicyTemplate) -> Result<Arc<Definition>, String> {
    let mut problems = Problems::default();
    let object = Value::Object(template.object_definition.clone());
    let definition = match template.is_operator_policy() {
        true => operator_policy(object, "", &mut problems).map(|OperatorPolicy { metadata, spec, .. }| {
            let (remediation_action, severity) = (spec.remediation_action.clone(), spec.severity.clone());
            let shared = ConfigurationSpec { remediation_action, severity, ..Default::default() };
            Definition {
                policy: ConfigurationPolicy { metadata, spec: shared, ..Default::default() },
                operator: Some(spec),
            }
        }),
        false => configuration_policy(object, "", &mut problems).map(|policy| Definition { policy, operator: None }),
    };
    definition.map(Arc::new).ok_or_else(|| problems.first_error().map(ToString::to_string).unwrap_or_default())
}

fn configure(slot: &mut Slot, version: &str, definition: &Result<Arc<Definition>, String>, action: Option<Action>) {
    if slot.version != version {
        (slot.version, slot.is_owed) = (version.into(), false);
        slot.report.last_evaluated_generation += 1;
        slot.restart();
    }
    let Ok(Definition { policy: definition, .. }) = definition.as_deref() else {
        // A template in error is withdrawn without pruning.
        return slot.prune = None;
    };
    let own = definition.spec.remediation_action.to_lowercase();
    slot.enforces = action.map_or(own == "enforce", |action| action == Action::Enforce);
    slot.inform_only = own == "informonly";
    slot.prune = definition.spec.prune_object_behavior;
    slot.report.severity.clone_from(&definition.spec.severity);
}
