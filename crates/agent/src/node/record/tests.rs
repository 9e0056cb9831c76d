use super::*;

fn trust() -> Trust {
    Trust { allows_unsigned: true, ..Trust::default() }
}

fn orders(id: &str, forgives: Option<Time>) -> NodeOrders {
    let file = ImageFile { digest: "2".repeat(64), version: "2".into(), ..ImageFile::default() };
    NodeOrders {
        prepare: Some(PrepareOrder { id: id.into(), file, forgives, ..Default::default() }),
        ..Default::default()
    }
}

fn booted(slot: &str) -> Booted {
    Booted { slot: slot.into(), ..Booted::default() }
}

fn grant(undo: bool) -> GrantOrder {
    let commit = CommitOrder { digests: vec!["2".repeat(64)], ..CommitOrder::default() };
    GrantOrder { commit: Some(commit.into()), undo, ..GrantOrder::default() }
}

/// A node on version 1 that has tried version 2.
fn tried(verdict: Verdict) -> Record {
    let mut record = Record::default();
    record.note_boot(&booted("a"), "1", Time(0));
    record.take(&orders("first", None), &trust());
    record.begin_flash();
    record.end_flash("b");
    record.begin_change("g".into(), &grant(false), Time(5));
    let (old, new) = (record.running.clone(), record.spare.clone().unwrap());
    let terms = Terms { id: "t".into(), turn: "g".into(), old, new, ..Terms::default() };
    for _ in 0..2 {
        record.conclude(&terms, verdict.clone(), Default::default(), Time(10));
    }
    record
}

#[test]
fn a_rejected_image_stays_rejected_until_someone_retries_it() {
    for (cause, status) in
        [(RevertCause::NoHub, UpgradeStatus::Flashed), (RevertCause::NoAgent, UpgradeStatus::DownloadingImage)]
    {
        let mut record = tried(Verdict::Revert(cause, String::new()));
        record.take(&orders("second", Some(Time(9))), &trust());
        assert_eq!((&*record.running.version, &*record.failure), ("1", "Rejected"));
        record.take(&orders("third", Some(Time(10))), &trust());
        assert_eq!(record.status, status);
    }
}

#[test]
fn a_slot_that_someone_else_boots_or_writes_is_noticed() {
    let mut record = tried(Verdict::Keep);
    record.note_boot(&booted("b"), "build 2", Time(20));
    assert_eq!((&*record.running.version, record.rejected.len()), ("2", 0));
    let mut rewritten = record.clone();
    rewritten.note_boot(&booted("b"), "3", Time(30));
    assert_eq!((&*rewritten.running.version, &*rewritten.running.digest), ("3", ""));
    record.note_boot(&booted("a"), "1", Time(30));
    assert_eq!((&*record.running.version, &*record.rejected[0].version), ("1", "2"));
}

#[test]
fn a_rollback_boots_only_what_ran_before() {
    let mut record = tried(Verdict::Keep);
    let mut overwritten = record.clone();
    record.begin_change("h".into(), &grant(true), Time(20));
    assert!(record.is_changing());
    overwritten.begin_flash();
    overwritten.begin_change("h".into(), &grant(true), Time(20));
    assert!(!overwritten.is_changing() && overwritten.change.left[0].contains("no longer"));
}

#[test]
fn a_reset_node_refuses_to_commit() {
    let mut record = tried(Verdict::Failed("no".into()));
    assert!(record.take(&NodeOrders { reset: "1".into(), ..orders("first", None) }, &trust()));
    for turn in ["h", "i"] {
        record.begin_change(turn.into(), &grant(false), Time(20));
        assert_eq!((record.change.outcome, &*record.failure), (Some(CommitState::Failed), "NotFlashed"));
    }
}

/// Every later version must read this.
#[test]
fn version_1_opens_whole() {
    let text = r#"{"running":{"slot":"b","version":"2"},"spare":{"slot":"a"},"role":"Previous","status":"FLASH_FAILED",
        "rejected":[{"digest":"d","at":"2026-01-01T00:00:00Z"}],"change":{"turn":"1-2/1","outcome":"Confirmed"}}"#;
    let record: Record = serde_json::from_str(text).unwrap();
    assert_eq!((record.role, record.status, record.is_changing()), (Role::Previous, UpgradeStatus::FlashFailed, false));
    assert_eq!((&*record.running.slot, &*record.rejected[0].digest), ("b", "d"));
}
