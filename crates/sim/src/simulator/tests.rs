use std::path::Path;

use waveguide_api::yaml;

use super::*;

fn seeded(seed: u64, bug: Option<Bug>) -> Outcome {
    run(&Scenario::read(random(seed)).unwrap(), bug)
}

/// With `BLESS=1`, the transcripts are written instead.
#[test]
fn scenarios_match_their_transcripts() {
    let files = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios")).unwrap();
    let files =
        Vec::from_iter(files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "yaml"));
    assert!(files.len() >= 16);
    for path in files {
        let document = yaml::parse_value(&std::fs::read_to_string(&path).unwrap()).unwrap();
        let outcome = run(&Scenario::read(document).unwrap_or_else(|fault| panic!("{path:?}: {fault:?}")), None);
        let (transcript, golden) = (outcome.transcript.join("\n") + "\n", path.with_extension("txt"));
        if std::env::var_os("BLESS").is_some() {
            std::fs::write(&golden, &transcript).unwrap();
        }
        assert!(outcome.violations.is_empty(), "{path:?}:\n{transcript}");
        assert!(transcript == std::fs::read_to_string(&golden).unwrap(), "{golden:?} is now:\n{transcript}");
    }
}

#[test]
fn random_runs_keep_every_promise() {
    // The later seeds have a repair or an override beyond `maxDomains`, a step that is due at its very deadline, and a
    // standing grant that yields.
    for seed in (1..=200).chain([4481, 19_335, 19_647, 114_641]) {
        let broken = seeded(seed, None).violations;
        assert!(broken.is_empty(), "seed {seed}: {broken:?}; `waveguide simulate --seed {seed}` shows the run");
    }
}

#[test]
fn the_checker_catches_planted_bugs() {
    for (bug, complaint) in [
        (Bug::BudgetOffByOne, "the budget"),
        (Bug::RouteIgnored, "breaks a route"),
        (Bug::StaleReportAccepted, "never had the pinned revision"),
    ] {
        let is_caught = |seed| seeded(seed, Some(bug)).violations.iter().any(|text| text.contains(complaint));
        assert!((1..=200).any(is_caught), "{bug:?} went unnoticed");
    }
}
