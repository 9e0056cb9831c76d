//! What lies ahead of one target.

use serde::{Deserialize, Serialize};
use waveguide_api::{Key, Object, Time};

use super::Member;
use crate::limits::Limits;
use crate::{Scene, Survey, cgu, config, rollout};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Prospect {
    /// Those of either kind that include it.
    pub rollouts: Vec<Part>,
    /// Whether one of them has yet to deal with it.
    pub is_planned: bool,
    pub remarks: Vec<String>,
    pub config: Option<ConfigStanding>,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    #[serde(flatten)]
    pub member: Member,
}

#[derive(Serialize, Deserialize)]
pub struct ConfigStanding {
    pub state: String,
    pub message: String,
}

impl Part {
    fn new<T: Object>(rollout: &T, member: Member) -> Self {
        Self { kind: T::KIND.into(), namespace: rollout.ns().into(), name: rollout.name().into(), member }
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

impl Prospect {
    pub fn of(name: &str, scene: &Scene, survey: &Survey, now: Time) -> Self {
        let (world, mut out) = (&scene.world, Self::default());
        let mut limits = Limits::new(survey, world, &world.ledger.grants, now);
        for upgrade in world.upgrades.values() {
            let Some(standing) = cgu::standing(upgrade, world, now).remove(name) else { continue };
            out.is_planned |= matches!(standing, cgu::Standing::Waiting(_));
            out.rollouts.push(Part::new(&**upgrade, Member::of_upgrade(upgrade, name, standing, world, &mut limits)));
        }
        for rollout in scene.rollouts.values() {
            let Some(standing) = rollout::standings(rollout, scene, survey, Some(name), now).remove(name) else {
                continue;
            };
            out.is_planned |=
                !rollout.phase().has_ended() || matches!(standing, rollout::Standing::Settled("Failed", _));
            out.rollouts.push(Part::new(&**rollout, standing.into()));
        }
        out.remarks = super::remarks(world, name, &mut limits);
        out.config =
            config::standing(name, scene).map(|it| ConfigStanding { state: it.state.into(), message: it.message });
        out
    }
}
