//! Limits must hold in any interleaving, which also covers a crash between any two writes.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use waveguide_api::resources::*;

use super::model::Model;

const CLUSTERS: [&str; 5] = ["a", "b", "c", "d", "e"];
const UPGRADES: [&str; 2] = ["u", "v"];

fn check(model: &Model, before: &Grants) {
    let mut active = BTreeMap::<&str, Vec<&str>>::new();
    for target in model.ledger.grants.keys() {
        let (grant, holder) = model.ledger.of(target).unwrap();
        if grant.state == GrantState::Active {
            active.entry(&holder.rollout.name).or_default().push(target);
        }
    }
    assert!(active.values().all(|targets| targets.len() <= 2), "too many at once: {active:?}");
    for (target, old) in before.grants.iter().filter(|(_, old)| !old.steps.is_empty()) {
        let is_kept = model.ledger.grants.get(target).is_some_and(|new| new.id == old.id);
        assert!(is_kept || model.world().observed(target).unwrap().has_stopped(&old.id), "{target} was freed early");
    }
    let first = &model.upgrades[&super::model::key("u")].status.clusters;
    let canary_passed = first.first().is_some_and(|outcome| outcome.state == Some(OutcomeState::Complete));
    assert!(canary_passed || model.fixes.iter().all(|fix| fix == "c/p" || fix.ends_with("/q")), "{:?}", model.fixes);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn limits_hold_and_every_upgrade_ends(moves in prop::collection::vec((0..12u8, 0..10usize), 0..250)) {
        let mut model = Model::new(&CLUSTERS.join(" "), "p q");
        model.add("u", "{clusters: [a, b, c, d, e], managedPolicies: [p], remediationStrategy: {maxConcurrency: 2, timeout: 5, canaries: [c]}}");
        model.add("v", "{clusters: [e, d, c, b, a], managedPolicies: [q], remediationStrategy: {maxConcurrency: 2, timeout: 5}, deleteObjectsOnCompletion: false}");
        for (kind, pick) in moves {
            let (before, cluster, upgrade) = (model.ledger.clone(), CLUSTERS[pick % 5], UPGRADES[pick % 2]);
            match kind {
                0..3 => _ = model.decide(upgrade),
                3..6 => model.admit(),
                6..9 => model.obey(cluster),
                9 => model.now = model.now.plus(pick as i64 * 3),
                10 => model.report(cluster).connection.connected ^= true,
                _ => model.cgu(upgrade).spec.enable = Some(pick > 3),
            }
            check(&model, &before);
        }
        UPGRADES.iter().for_each(|name| model.cgu(name).spec.enable = None);
        model.wait(1000);
        for name in UPGRADES {
            let status = &model.cgu(name).status;
            prop_assert!(status.phase().has_ended());
            prop_assert_eq!(BTreeSet::from_iter(status.clusters.iter().map(|outcome| &outcome.name)).len(), status.clusters.len());
        }
    }
}
