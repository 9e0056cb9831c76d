use serde_json::Value;

use super::upkeep;
use crate::harness::*;

fn identity(hub: &Hub, name: &str) -> Value {
    serde_json::from_slice::<Value>(&std::fs::read(hub.file(&format!("agents/{name}/identity.json"))).unwrap()).unwrap()
        ["content"]
        .take()
}

#[test]
fn a_restored_hub_takes_back_its_agents_and_repeats_nothing() {
    let mut hub = Hub::start_with(Store::Embedded, "127.0.0.1", "--certificate-lifetime 15s");
    let _fleet = hub.sim(2, "--state-dir agents --record deeds");
    hub.declare("p", "one", 2);
    hub.apply(&rollout("r", "p", "stages: [{name: first, percent: 50}, {name: rest, percent: 100, approval: Manual}]"));
    hub.reaches("r", "AwaitingApproval");
    upkeep(&hub, "backup b.tar").says(0, "Wrote b.tar");

    // The fleet moves on: the rollout ends, another follows, a cluster joins, keys change and the epoch rises.
    let keys = hub.get(&format!("{REPORTS}/sim-1"))["identity"]["keys"].take();
    hub.waveguide("rollout approve r").ok();
    hub.reaches("r", "Completed");
    hub.apply(
        &setting("q", "one")
            .replace("inform", "enforce")
            .replace("spec: {object", "spec: {pruneObjectBehavior: DeleteAll, object"),
    );
    hub.shows(&format!("{POLICIES}/q"), "/status/counts/compliant", 2);
    let mut late =
        Process::start(&mut hub.sim_command(&hub.token(""), "--clusters 1 --prefix late --state-dir agents"));
    hub.is("late-1", "Available");
    until("sim-1 has keys that the backup lacks", || {
        items(&hub.get(&format!("{REPORTS}/sim-1"))["identity"]["keys"]).iter().all(|key| !items(&keys).contains(key))
    });
    hub.restart();
    upkeep(&hub, "restore b.tar --replace").says(2, "another hub is using");

    hub.process.kill();
    upkeep(&hub, "restore b.tar").says(2, "--replace sets it aside");
    upkeep(&hub, "restore b.tar --replace").says(0, "waveguide delete window restored");
    hub.restart();
    ["sim-1", "sim-2", "late-1"].into_iter().for_each(|name| hub.is(name, "Available"));
    hub.waveguide("status").says(0, "gives no orders until");
    assert!(hub.audit().contains(r#""name":"late-1","time"#) && hub.audit().contains(r#""verb":"restore""#));

    // The backup does not know the policy q. Until it is applied again, orders would prune its object.
    let deeds =
        || ["sim-1", "sim-2"].map(|name| std::fs::read_to_string(hub.file(&format!("deeds/{name}.jsonl"))).unwrap());
    let before = deeds();
    assert!(before.iter().all(|lines| lines.lines().count() == 4), "{before:?}");
    hub.waveguide("delete cluster late-1").ok();
    hub.apply(
        &setting("q", "one")
            .replace("inform", "enforce")
            .replace("spec: {object", "spec: {pruneObjectBehavior: DeleteAll, object"),
    );
    hub.shows(&format!("{POLICIES}/q"), "/status/counts/compliant", 2);
    hub.waveguide("delete window restored").ok();
    hub.waveguide("rollout status r --watch").says(0, "2 of 2 done");
    hub.declare("z", "one", 2);
    assert_eq!(deeds(), before);
    late.ended().says(2, "it was deleted from the hub");
    assert!(identity(&hub, "sim-1")["formerCas"].is_null());
}

#[test]
fn a_backup_moves_to_a_new_folder_and_a_damaged_one_changes_nothing() {
    let mut hub = Hub::start(Store::Embedded);
    hub.apply(&config_map("kept", "v"));
    upkeep(&hub, "backup data/b.tar").says(2, "outside the data folder");
    assert!(upkeep(&hub, "backup b.tar -o json").json(0)["files"]["ca.pem"].is_string());
    hub.process.kill();
    std::fs::rename(hub.file("data/ca.pem"), hub.file("ca.pem")).unwrap();
    upkeep(&hub, "backup c.tar").says(2, "has no ca.pem");
    let whole = std::fs::read(hub.file("b.tar")).unwrap();
    std::fs::write(hub.file("cut.tar"), &whole[..whole.len() / 2]).unwrap();
    upkeep(&hub, "restore cut.tar --replace").says(2, "nothing was changed: it is damaged");

    // Without its database the hub would tell every agent that it has been deleted.
    std::fs::remove_file(hub.file("data/hub.db")).unwrap();
    run(&mut hub.launch, "").says(2, "hub.db is missing");
    std::fs::remove_dir_all(hub.file("data")).unwrap();
    upkeep(&hub, "restore b.tar").ok();
    hub.restart();
    assert_eq!(hub.get(&format!("{CONFIG_MAPS}/kept"))["data"]["key"], "v");
}

#[test]
fn another_versions_data_is_backed_up_first_and_a_newer_format_is_left_alone() {
    let mut hub = Hub::start(Store::Embedded);
    hub.process.terminate().ok();
    let backups = |hub: &Hub| std::fs::read_dir(hub.file("data/backups")).into_iter().flatten().count();
    hub.restart();
    assert_eq!(backups(&hub), 0);

    // Version 0.1 left no such file.
    hub.process.terminate().ok();
    std::fs::remove_file(hub.file("data/version")).unwrap();
    hub.restart();
    hub.process.terminate().says(0, "backed up the data of another version");
    assert_eq!(backups(&hub), 1);

    // SQLite keeps the format's number in these bytes.
    let mut newer = std::fs::read(hub.file("data/hub.db")).unwrap();
    newer[60..64].copy_from_slice(&99u32.to_be_bytes());
    std::fs::write(hub.file("data/hub.db"), &newer).unwrap();
    std::fs::write(hub.file("data/version"), "9.0.0, format 99").unwrap();
    run(&mut hub.launch, "").says(2, "it has format version 99");
    assert!(std::fs::read(hub.file("data/hub.db")).unwrap() == newer && backups(&hub) == 1);
}

#[test]
fn a_change_that_the_backup_lacks_counts_as_down_and_a_late_stranger_awaits_approval() {
    let mut hub = Hub::start(Store::Embedded);
    let _fleet = hub.sim(2, "--stuck sim-2");
    hub.declare("p", "v", 2);
    upkeep(&hub, "backup b.tar").ok();
    let mut late = hub.sim_command(&hub.token(""), "--clusters 1 --prefix late --state-dir agents");
    let away = Process::start(&mut late);
    hub.is("late-1", "Available");
    drop(away);
    hub.apply(&own("Rollout", "lost", "targets: [sim-2], steps: [{policy: p}]"));
    hub.shows(&format!("{REPORTS}/sim-2"), "/observed/grant/phase", "Running");

    hub.process.kill();
    (0..2).for_each(|_| _ = upkeep(&hub, "restore b.tar --replace").ok());
    hub.restart();
    hub.comes_to_say("status", "count as down: sim-2");
    hub.comes_to_say("why sim-2", "a grant from before the hub was restored");
    hub.waveguide("delete window restored").ok();
    until("sim-2 has given up its grant", || !hub.waveguide("status").ok().contains("count as down"));

    let late = Process::start(&mut late);
    late.logs("hubAcceptsClient set to false");
    hub.comes_to_say("why late-1", "turns its agent away");
    hub.call("PATCH", &format!("{CLUSTERS}/late-1"), serde_json::json!({"spec": {"hubAcceptsClient": true}}), 200);
    hub.shows(&format!("{REPORTS}/late-1"), "/observed/cluster/version", "simulated");
}
