//! Under `dependents: Together`, the targets that go down as one.

use std::collections::{BTreeSet, HashMap};

use waveguide_api::Time;
use waveguide_api::resources::Dependents;

use super::Field;
use crate::limits::Limits;
use crate::terrain::Id;

#[derive(Default)]
pub struct Groups {
    /// By head, the head and then the members, each before those that hang behind it.
    members: HashMap<Id, Vec<Id>>,
    heads: HashMap<Id, Id>,
}

/// Targets that are admitted in one go.
#[derive(Clone, Debug)]
pub struct Party {
    /// The head first.
    pub members: Vec<Id>,
    pub start_by: Option<Time>,
}

impl Party {
    /// For each member, the nearest members behind it. It may start only once their agents have their grants.
    pub(crate) fn awaited(&self, limits: &mut Limits) -> Vec<Vec<Id>> {
        let index = HashMap::<Id, usize>::from_iter(self.members.iter().copied().zip(0..));
        let mut awaited = vec![Vec::new(); self.members.len()];
        for &id in &self.members[1..] {
            let nearest = limits
                .place(id)
                .and_then(|(shape, place)| shape.above(place).find_map(|it| index.get(&shape.targets[it])));
            nearest.into_iter().for_each(|head| awaited[*head].push(id));
        }
        awaited
    }
}

impl Field<'_> {
    /// A group is all the due targets behind one, which hangs behind no other that this stage changes. If that is
    /// more than a limit could ever admit, they all go separately. A head that must wait for a person leads no group,
    /// so that the others need not wait too.
    pub(super) fn find_groups(&mut self, limits: &mut Limits) {
        self.groups = Groups::default();
        if self.rollout.spec.dependents != Some(Dependents::Together) || self.stage == 0 {
            return;
        }
        let due = (0..self.seats.len()).filter(|id| self.is_due(*id));
        let networks = BTreeSet::from_iter(due.filter_map(|id| Some(self.terrain.targets[id].vertex?.0)));
        let has_gone =
            |id: &Id| self.seats[*id].started == Some(self.stage as u16) && !self.is_due(*id) && !self.is_undoing();
        let mut groups = Groups::default();
        for shape in networks.into_iter().map(|network| limits.shape(network)).collect::<Vec<_>>() {
            let immovable =
                BTreeSet::from_iter((1..shape.targets.len()).filter(|it| limits.is_immovable(shape.targets[*it])));
            let mut place = 1;
            while let Some(&head) = shape.targets.get(place) {
                let leads = self.is_due(head) && immovable.range(place..shape.behind(place).end).next().is_none();
                if !leads && !has_gone(&head) {
                    place += 1;
                    continue;
                }
                let all = &shape.targets[place..shape.behind(place).end];
                place += all.len();
                let members = Vec::from_iter(all.iter().copied().filter(|id| self.is_due(*id)));
                let fits = members.len() + all.iter().filter(|id| has_gone(id)).count() <= self.concurrency;
                if members.len() > 1
                    && members[0] == head
                    && fits
                    && limits.impossible(self.party_ask(&members)).is_none()
                {
                    groups.heads.extend(members[1..].iter().map(|id| (*id, head)));
                    groups.members.insert(head, members);
                }
            }
        }
        self.groups = groups;
    }

    /// The target with its group, or the head that it goes with. A group that the stage has no room for is none.
    pub(super) fn party(&self, id: Id) -> Result<Vec<Id>, Id> {
        let head = self.groups.heads.get(&id).copied().unwrap_or(id);
        let fits = |members: &&Vec<Id>| {
            let is_new = |id: &&Id| self.seats[**id].started.is_none() && self.seats[**id].reserved.is_none();
            self.quota >= members.len() && self.seats[head].state.is_pending()
                || members.iter().all(|id| self.is_due(*id)) && members.iter().filter(is_new).count() <= self.quota
        };
        match self.groups.members.get(&head).filter(fits) {
            Some(_) if head != id => Err(head),
            Some(members) => Ok(members.iter().copied().filter(|id| self.is_due(*id)).collect()),
            None => Ok(vec![id]),
        }
    }
}
