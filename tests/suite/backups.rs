//! Bringing an earlier backup up to date.

use clawstore::session::{LogName, Sessions};
use clawstore::store::Store;

use crate::cleanup::{noise, stale_install};
use crate::ingest::event;
use crate::purging::unpacked;
use crate::recovery::spoil;
use crate::sandbox::{STORE, Sandbox, holders, read_tree};
use crate::sim_disk::{Fate, SimDisk};

const BACKUP: &[&str] = &["backup", "nightly"];

fn backed_up() -> Sandbox {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.migrate();
    sandbox.ok(BACKUP);
    sandbox
}

fn say(text: &str) -> serde_json::Value {
    event("message", serde_json::json!({"text": text}))
}

#[test]
fn an_update_takes_what_is_new_and_lets_go_of_what_was_purged() {
    let sandbox = backed_up();
    sandbox.ingest(&[say(&noise(1, 50_000))]);
    sandbox.ok(BACKUP);
    let segments = |store: &str| read_tree(&sandbox.path(store).join("segments"));
    assert!(segments("nightly") == segments(STORE));
    sandbox.ok(&["sessions", "purge", "telegram:direct:1", "--yes"]);
    sandbox.ok(BACKUP);
    assert_eq!(holders(&unpacked(read_tree(&sandbox.path("nightly"))), "tulip"), [""; 0]);
    assert_eq!(sandbox.ok(&["sessions", "--store", "nightly", "--json"]).json()["count"], 2);
}

#[test]
fn a_backup_that_may_hold_the_only_copy_of_something_is_never_replaced() {
    let mishaps: [fn(&Sandbox); 5] = [
        |sandbox| _ = sandbox.pipe(&["ingest", "--store", "nightly"], &[say("only here")]).exits(0),
        |sandbox| spoil(sandbox, "s-main.jsonl"),
        |sandbox| {
            spoil(sandbox, "s-main.jsonl");
            sandbox.ok(&["verify", "--repair"]);
        },
        |sandbox| {
            std::fs::remove_dir_all(sandbox.path(STORE)).unwrap();
            sandbox.migrate();
        },
        |sandbox| {
            sandbox.ok(&["backup", "older"]);
            sandbox.ingest(&[say("only in the later backup")]);
            sandbox.ok(BACKUP);
            std::fs::remove_dir_all(sandbox.path(STORE)).unwrap();
            std::fs::rename(sandbox.path("older"), sandbox.path(STORE)).unwrap();
            // So much that the segment in which the two differ is gone.
            sandbox.ingest(&Vec::from_iter((0..4).map(|seed| say(&noise(seed, 600_000)))));
            assert!(sandbox.path(STORE).join("reserve").exists());
        },
    ];
    for mishap in mishaps {
        let sandbox = backed_up();
        mishap(&sandbox);
        let kept = || read_tree(&sandbox.path("nightly/segments"));
        let before = kept();
        sandbox.run(BACKUP).exits(1);
        assert!(kept() == before);
        sandbox.ok(&["verify", "--store", "nightly"]);
    }
}

#[test]
fn a_directory_with_other_files_is_refused() {
    let sandbox = backed_up();
    sandbox.write("papers/notes.txt", "mine");
    for dir in ["papers", STORE, ".openclaw"] {
        assert!(sandbox.run(&["backup", dir]).exits(1).stderr.contains("new or empty"), "{dir}");
    }
}

#[test]
fn an_update_that_is_cut_short_leaves_a_sound_backup_and_can_be_run_again() {
    let (disk, name) = (SimDisk::new("/".as_ref()), LogName::for_session("s"));
    let store = disk.options().create("/store").unwrap();
    let log = name.clone();
    store.write(move |txn| txn.create_log(&log, "k", "s", 1)).unwrap();
    let append = |seed| {
        let (log, line) = (name.clone(), format!("{{\"a\":\"{}\"}}\n", noise(seed, 500)));
        store.write(move |txn| txn.append(&log, line.as_bytes(), 1)).unwrap();
    };
    let lines = |store: &Store| store.snapshot().unwrap().last_records(&name, 99).unwrap().len();
    // Each time the log has either grown, or gone on in other segments.
    let mut count = 0;
    store.backup("/copy").unwrap();
    for more in [1, 2, 7, 1] {
        (count..count + more).for_each(append);
        let first = disk.steps();
        store.backup("/copy").unwrap();
        for step in first..disk.steps() {
            let cut = disk.after_power_cut(step, Fate::Mixed(step as u64));
            let copy = cut.copy().options().open("/copy").unwrap().unwrap();
            assert_eq!(copy.verify().unwrap().problems, [], "step {step}");
            assert!([count, count + more].contains(&(lines(&copy) as u64)), "step {step}");
            let again = cut.options().open("/store").unwrap().unwrap().backup("/copy");
            assert_eq!(again.unwrap().problems, [], "step {step}");
        }
        count += more;
    }
}

#[test]
fn a_purge_and_a_scrub_reach_the_other_agents_in_a_backup_and_what_an_update_left() {
    let sandbox = Sandbox::new();
    let said = |key, text| serde_json::json!({"type": "message", "sessionKey": key, "text": text});
    sandbox.config(serde_json::json!({"agents": {"list": [{"id": "main"}, {"id": "work"}]}}));
    sandbox.ingest(&[
        said("agent:main:main", "hello"),
        said("agent:work:hook:a", "tulip"),
        said("agent:work:hook:b", "hunter2hunter2"),
    ]);
    sandbox.ok(BACKUP);
    sandbox.write("nightly/agents/work/clawstore/log.new", "tulip");
    let left = |text| holders(&unpacked(read_tree(&sandbox.path("nightly"))), text).len();
    sandbox.ok(&["sessions", "purge", "agent:work:hook:a", "--store", "nightly", "--yes"]);
    assert!(left("tulip") == 0 && left("hunter2") > 0);
    let scrub = sandbox.command(&["sessions", "scrub", "--store", "nightly", "--yes"]);
    crate::ingest::feed(scrub, "hunter2hunter2\n").exits(0);
    assert_eq!(left("hunter2"), 0);
}

#[test]
fn one_that_was_begun_before_the_migration_is_refused_once_it_would_lack_sessions() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.ok(BACKUP);
    sandbox.migrate();
    let only_here = serde_json::json!({"type": "message", "sessionKey": "hook:z", "text": "hi"});
    sandbox.ingest(&[only_here]);
    // OpenClaw is back.
    sandbox.session("hook:new", "s-new", 0, &["hello"]);
    assert!(sandbox.run(BACKUP).exits(1).stderr.contains("new or empty"));
}

#[test]
fn a_store_of_format_1_is_not_upgraded_by_its_backup() {
    let sandbox = crate::format::copy_of_golden(1);
    let before = read_tree(&sandbox.path(STORE).join("segments"));
    sandbox.ok(&["backup", "copy", "--store", STORE]);
    for store in [STORE, "copy"] {
        assert!(read_tree(&sandbox.path(store).join("segments")) == before);
    }
}
