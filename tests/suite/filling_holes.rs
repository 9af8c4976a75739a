//! A backup gives a repaired store the records that damage cost it.

use std::fs;

use serde_json::json;

use crate::ingest::event;
use crate::recovery::spoil;
use crate::sandbox::{STORE, Sandbox};
use crate::undoing::remembered;

const BACKUP: &[&str] = &["backup", "nightly"];
const RESTORE: &[&str] = &["sessions", "restore", "--all", "--from", "nightly"];

/// Each word is written by itself, so that damage can hit one and spare the others.
fn say(sandbox: &Sandbox, words: &str) {
    for word in words.split(' ') {
        sandbox.ingest(&[event("message", json!({"text": word}))]);
    }
}

fn lose(sandbox: &Sandbox, words: &str) {
    words.split(' ').for_each(|word| spoil(sandbox, word));
    assert!(sandbox.ok(&["verify", "--repair"]).stdout.contains("restore --all --from DIR`"));
}

fn conversation(sandbox: &Sandbox, store: &str) -> String {
    remembered(
        &sandbox.ok(&["sessions", "show", "main", "--format", "jsonl", "--store", store]).stdout,
    )
}

fn is_found(sandbox: &Sandbox, word: &str) -> bool {
    sandbox.ok(&["sessions", "search", word]).stdout.contains(word)
}

fn lost_records(sandbox: &Sandbox, store: &str) -> u64 {
    let found = sandbox.ok(&["verify", "--json", "--store", store]).json();
    let holes = found["stores"][0]["holes"].as_array().unwrap();
    holes.iter().map(|holes| holes["records"].as_u64().unwrap()).sum()
}

#[test]
fn lost_records_go_back_to_their_places_and_the_warning_ends() {
    for command in [RESTORE, BACKUP] {
        let sandbox = Sandbox::new();
        say(&sandbox, "alpha bravo charlie delta echo foxtrot");
        sandbox.ok(BACKUP);
        say(&sandbox, "golf");
        lose(&sandbox, "bravo charlie echo");
        assert!(!is_found(&sandbox, "charlie"));

        let run = sandbox.ok(command);
        let said = run.stdout + &run.stderr;
        assert!(said.contains("3 lost records") || said.contains("3 record(s) that"), "{said}");
        assert!(is_found(&sandbox, "charlie"));
        say(&sandbox, "hotel");
        sandbox.ok(BACKUP);
        // The records must also survive a repair that has only the segments to go by.
        fs::write(sandbox.path(STORE).join("sessions.redb"), "spoilt").unwrap();
        sandbox.ok(&["verify", "--repair"]);
        for store in [STORE, "nightly"] {
            assert_eq!(
                conversation(&sandbox, store),
                "alpha bravo charlie delta echo foxtrot golf hotel"
            );
            assert_eq!(lost_records(&sandbox, store), 0);
        }
        let generations = sandbox.ok(&["sessions", "show", "main", "--generations"]).stdout;
        assert!(!generations.contains(".bak."), "{generations}");
    }
}

#[test]
fn what_the_backup_is_too_old_to_have_is_still_reported() {
    let sandbox = Sandbox::new();
    say(&sandbox, "alpha bravo");
    sandbox.ok(BACKUP);
    say(&sandbox, "charlie delta");
    lose(&sandbox, "bravo charlie");
    assert_eq!(sandbox.ok(&[RESTORE, &["--json"]].concat()).json()["fromBackup"][0]["records"], 1);
    assert_eq!(lost_records(&sandbox, STORE), 1);
    assert!(is_found(&sandbox, "bravo"));
}

#[test]
fn a_backup_that_went_another_way_fills_nothing() {
    let sandbox = Sandbox::new();
    say(&sandbox, "alpha");
    sandbox.ok(BACKUP);
    for text in ["xray", "yankee"] {
        sandbox
            .pipe(&["ingest", "--store", "nightly"], &[event("message", json!({"text": text}))])
            .exits(0);
    }
    say(&sandbox, "bravo charlie");
    lose(&sandbox, "bravo");
    sandbox.ok(RESTORE);
    assert_eq!(lost_records(&sandbox, STORE), 1);
    assert!(!conversation(&sandbox, STORE).contains("xray"));
}

#[test]
fn the_hint_names_a_store_that_was_given_by_its_path() {
    let sandbox = Sandbox::new();
    say(&sandbox, "alpha bravo charlie");
    sandbox.ok(BACKUP);
    lose(&sandbox, "bravo");
    fs::rename(sandbox.path(STORE), sandbox.path("bot")).unwrap();
    assert!(sandbox.ok(&["verify", "--store", "bot"]).stdout.contains("--from DIR --store bot`"));
    sandbox.ok(&[RESTORE, &["--store", "bot"]].concat());
    assert_eq!(conversation(&sandbox, "bot"), "alpha bravo charlie");
}
