//! `clawstore watch`, beside an install that changes.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use clawstore::session::{LogName, Sessions};
use clawstore::store::Store;
use serde_json::json;

use crate::agent_database::AgentDatabaseWriter;
use crate::sandbox::{Run, SESSIONS, STORE, Sandbox, message, transcript};

/// A running watcher, which ends with the test.
struct Watching(Option<Child>);

impl Watching {
    fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        let mut command = sandbox.command(&[&["watch", "--stdin"], args].concat());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(Some(command.spawn().unwrap()))
    }

    /// Closes its input, and returns what it logged.
    fn stop(mut self) -> String {
        Run::from(self.0.take().unwrap().wait_with_output().unwrap()).exits(0).stderr
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Reads the store alone, since any command would catch up by itself.
fn has(sandbox: &Sandbox, store: &str, session_id: &str, text: &str) -> bool {
    let Ok(store) = Store::open(sandbox.path(store)) else { return false };
    let snapshot = store.snapshot().unwrap();
    let records = snapshot.last_records(&LogName::for_session(session_id), 99).unwrap_or_default();
    let has_row = snapshot.session_count().unwrap() > 0;
    has_row && records.iter().any(|record| String::from_utf8_lossy(record).contains(text))
}

#[test]
fn a_turn_is_in_the_store_before_the_files_are_lost() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    let watching = Watching::start(&sandbox, &[]);
    eventually(|| has(&sandbox, STORE, "s0", "hello"));
    // This changes neither the index nor the folder.
    sandbox.append("s0.jsonl", message(1, "latest"));
    eventually(|| has(&sandbox, STORE, "s0", "latest"));
    drop(watching);

    fs::remove_dir_all(sandbox.path(SESSIONS)).unwrap();
    sandbox.ok(&["sessions", "restore", "--all"]);
    assert!(fs::read_to_string(sandbox.file("s0.jsonl")).unwrap().contains("latest"));
}

#[test]
fn files_that_vanish_beside_a_watcher_are_a_loss_even_if_openclaw_has_written_nothing() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    let watching = Watching::start(&sandbox, &[]);
    eventually(|| has(&sandbox, STORE, "s0", "hello"));
    watching.stop();

    fs::remove_dir_all(sandbox.path(SESSIONS)).unwrap();
    sandbox.run(&["sessions"]).exits(3);
    sandbox.ok(&["sessions", "restore", "--all"]);
    assert!(fs::read_to_string(sandbox.file("s0.jsonl")).unwrap().contains("hello"));
}

#[test]
fn an_install_has_one_watcher_and_status_knows_of_it_and_of_its_backup() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    let status = || sandbox.ok(&["status", "--json"]).json();
    assert_eq!(status()["watching"], false);
    assert!(status()["caughtUpAt"].is_null() && status()["lastBackupAt"].is_null());

    let watching = Watching::start(&sandbox, &["--backup", "hourly"]);
    eventually(|| status()["lastBackupAt"].as_i64() >= Some(sandbox.now_ms));
    assert!(has(&sandbox, "hourly", "s0", "hello"));
    assert!(status()["caughtUpAt"].as_i64() >= Some(sandbox.now_ms));
    assert_eq!(status()["watching"], true);
    insta::assert_snapshot!(sandbox.run(&["watch"]).exits(1).stderr, @r"
    error: a watcher is already running on this install
    hint: you need no second one; `clawstore status` shows what it protects
    ");

    watching.stop();
    assert_eq!(status()["watching"], false);
}

/// A database with three chats, `s0` to `s2`.
fn database(sandbox: &Sandbox, agent: &str) -> AgentDatabaseWriter {
    let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), agent, 23);
    database.keep_times();
    for id in ["s0", "s1", "s2"] {
        let row = json!({"sessionId": id, "updatedAt": sandbox.now_ms});
        database.put_row(&format!("agent:{agent}:chat:{id}"), id, &row.to_string());
        transcript(id, &["hello"]).lines().for_each(|event| database.append(id, event));
    }
    database
}

#[test]
fn it_takes_up_a_new_agent_and_holds_no_lock_between_passes() {
    let sandbox = Sandbox::new();
    let watching = Watching::start(&sandbox, &[]);
    eventually(|| sandbox.path(".openclaw/clawstore").exists());
    let database = database(&sandbox, "late");
    let store = ".openclaw/agents/late/clawstore";
    eventually(|| has(&sandbox, store, "s2", "hello"));
    database.append("s1", message(1, "a later turn").trim_end());
    eventually(|| has(&sandbox, store, "s1", "a later turn"));
    // This answers 1 while any reader is in its way.
    eventually(|| database.number("PRAGMA wal_checkpoint(TRUNCATE)") == 0);

    database.append("s1", message(2, "said at the very end").trim_end());
    let log = watching.stop();
    assert!(has(&sandbox, store, "s1", "said at the very end"));
    assert!(log.lines().all(|line| line.contains(" INFO ")) && log.lines().count() == 2, "{log}");
}

#[test]
fn it_goes_on_when_openclaw_moves_from_files_to_its_database() {
    let sandbox = Sandbox::new();
    sandbox.session("chat:s0", "s0", 0, &["hello"]);
    let watching = Watching::start(&sandbox, &[]);
    eventually(|| has(&sandbox, STORE, "s0", "hello"));
    let database = database(&sandbox, "main");
    fs::remove_dir_all(sandbox.path(SESSIONS)).unwrap();
    database.append("s0", message(1, "now in SQLite").trim_end());
    eventually(|| has(&sandbox, STORE, "s0", "now in SQLite"));
    watching.stop();
    assert_eq!(sandbox.ok(&["sessions", "search", "hello", "--json"]).each("hits", "key").len(), 3);
}

#[test]
fn a_lost_or_corrupt_database_is_logged_once_and_costs_the_store_nothing() {
    for (is_corrupt, code) in [(false, "[sessions_lost]"), (true, "[database_damaged]")] {
        let sandbox = Sandbox::new();
        let path = database(&sandbox, "main").path.clone();
        let watching = Watching::start(&sandbox, &[]);
        eventually(|| has(&sandbox, STORE, "s2", "hello"));
        if is_corrupt {
            let mut bytes = fs::read(&path).unwrap();
            bytes[8192..].fill(0);
            fs::File::options().write(true).open(&path).unwrap().write_all(&bytes).unwrap();
        } else {
            fs::remove_file(&path).unwrap();
        }
        // More passes, each of which meets the trouble again.
        for number in 0..3 {
            sandbox.put(&format!("unrelated{number}.txt"), "");
            std::thread::sleep(Duration::from_millis(200));
        }
        let log = watching.stop();
        assert_eq!(log.matches(code).count(), 1, "{log}");
        assert!(["s0", "s1", "s2"].iter().all(|id| has(&sandbox, STORE, id, "hello")));
    }
}

#[test]
fn it_says_why_it_cannot_write_and_catches_up_once_it_can() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    sandbox.session("explicit:other", "s1", 0, &["tulip"]);
    // No directory can be made under this name.
    sandbox.write(STORE, "in the way");
    let mut watching = Watching::start(&sandbox, &[]);
    let mut log = BufReader::new(watching.0.as_mut().unwrap().stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(log.any(|line| line.contains(" ERROR ") && line.ends_with("trying again")));
    fs::remove_file(sandbox.path(STORE)).unwrap();
    assert!(log.any(|line| line.ends_with("agent main is up to date again")));
    assert!(has(&sandbox, STORE, "s0", "hello"));

    // It makes the store again if that is deleted, and is in no purge's way.
    fs::rename(sandbox.path(STORE), sandbox.path("old-store")).unwrap();
    eventually(|| has(&sandbox, STORE, "s1", "tulip"));
    sandbox.ok(&["sessions", "purge", "explicit:other", "--yes"]);
    sandbox.append("s0.jsonl", message(1, "after the purge"));
    eventually(|| has(&sandbox, STORE, "s0", "after the purge"));
    assert!(!has(&sandbox, STORE, "s1", "tulip"));
}

#[test]
fn status_leads_with_the_most_urgent_complaint() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    let head = || {
        let text = sandbox.ok(&["status"]).stdout;
        let home = sandbox.path("");
        text.split("\n\n").next().unwrap().replace(home.to_str().unwrap(), "~/") + "\n\n"
    };
    let mut heads = head();
    sandbox.migrate();
    heads += &head();
    let _watching = Watching::start(&sandbox, &[]);
    eventually(|| head().contains("Watcher:   running"));
    heads += &head();
    let three_days_ago_ms = sandbox.now_ms - 3 * 24 * 60 * 60 * 1000;
    sandbox.write(
        ".openclaw/clawstore/backups/old.json",
        json!({"dir": "/mnt/my disk", "atMs": three_days_ago_ms}).to_string(),
    );
    heads += &head();
    insta::assert_snapshot!(heads, @r"
    Copied:    nothing yet
    Watcher:   not running
    Backup:    none
    The sessions have no copy. Run `clawstore protect`.

    Copied:    up to just now
    Watcher:   not running
    Backup:    none
    New turns are copied only when you run a command. Run `clawstore protect`.

    Protected: up to just now
    Watcher:   running
    Backup:    none
    The only copy is on this disk. Run `clawstore protect --backup DIR`, with DIR on another disk.

    Protected: up to just now
    Watcher:   running
    Backup:    3d ago, in /mnt/my disk
    The backup is out of date. Run `clawstore backup '/mnt/my disk'`.
    ");
}

#[test]
fn status_leads_with_a_loss_and_names_the_database_that_is_gone() {
    let sandbox = Sandbox::new();
    let path = database(&sandbox, "main").path.clone();
    sandbox.put("old.jsonl.deleted.2026-01-02T03-04-05.000Z", "{\"type\":\"session\"}\n");
    sandbox.ok(&["doctor", "--fix"]);
    fs::remove_file(path).unwrap();
    let run = sandbox.run(&["status"]).exits(3);
    let advice = run.stdout.lines().nth(3).unwrap();
    assert_eq!(advice, "OpenClaw has lost sessions. Run `clawstore sessions restore --all`.");
    assert_printed!(run.stderr, @"error: ~/.openclaw/agents/main/agent/openclaw-agent.sqlite: OpenClaw has lost 3 session(s), which are in the store; run `clawstore sessions restore --all` to put them back, or accept the loss with `clawstore doctor --fix --accept-loss` [sessions_lost]");
    let diagnosis = sandbox.run(&["doctor", "--fix"]).exits(3).stdout;
    assert!(diagnosis.contains("Source: none"), "{diagnosis}");
}

#[test]
fn status_gives_no_all_clear_for_removed_files_until_something_uses_the_sessions() {
    for goes_back in [true, false] {
        let sandbox = Sandbox::new();
        sandbox.session("main", "s0", 0, &["hello"]);
        sandbox.migrate();
        fs::remove_dir_all(sandbox.path(crate::sandbox::SESSIONS)).unwrap();
        let said = sandbox.ok(&["status"]).stdout;
        assert!(said.starts_with("Copied:") && said.contains("--fix --hand-back`"), "{said}");
        if goes_back {
            sandbox.ok(&["doctor", "--fix", "--hand-back"]);
            assert!(fs::read_to_string(sandbox.file("s0.jsonl")).unwrap().contains("hello"));
        } else {
            sandbox.ingest(&[crate::ingest::event("message", json!({"text": "from a bot"}))]);
        }
        assert!(!sandbox.ok(&["status"]).stdout.contains("--hand-back"));
    }
}

#[test]
fn status_tells_of_a_store_that_cannot_catch_up_and_of_a_watcher_that_is_stuck() {
    const HOUR_MS: i64 = 60 * 60 * 1000;
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 2 * HOUR_MS, &["hello"]);
    sandbox.migrate();
    let status = || sandbox.run(&["status", "--json"]).json();

    // It has the lock, and never runs.
    let install = clawstore::openclaw::Install::at(sandbox.path(".openclaw")).unwrap();
    let _watcher = clawstore::ops::watch::Watcher::new(&install, &Default::default()).unwrap();
    sandbox.append("s0.jsonl", message(1, "missed"));
    ["s0.jsonl", "sessions.json"].iter().for_each(|name| sandbox.age(name, HOUR_MS));
    assert_eq!(status()["advice"], "The watcher had fallen behind. Read its log, and restart it.");

    fs::remove_file(sandbox.file("sessions.json")).unwrap();
    fs::create_dir(sandbox.file("sessions.json")).unwrap();
    assert_eq!(
        status()["advice"],
        "The newest turns cannot be copied. Run `clawstore doctor --fix` to see why."
    );
    assert_eq!(status()["caughtUpAt"], sandbox.now_ms - 2 * HOUR_MS);
}

#[test]
fn it_begins_no_new_backup_where_a_disk_is_not_mounted() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    sandbox.migrate();
    sandbox.ok(&["backup", "usb/clawstore"]);
    fs::rename(sandbox.path("usb"), sandbox.path("elsewhere")).unwrap();
    let mut watching = Watching::start(&sandbox, &["--backup", "usb/clawstore"]);
    let log = BufReader::new(watching.0.as_mut().unwrap().stderr.take().unwrap());
    let about_backup = log.lines().map(Result::unwrap).find(|line| line.contains("usb/clawstore"));
    assert!(about_backup.unwrap().contains("mount its disk"));
    assert!(!sandbox.path("usb").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_job_that_hangs_with_the_store_open_is_ended_for_a_purge() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    sandbox.session("explicit:other", "s1", 0, &["tulip"]);
    sandbox.migrate();
    let watching = Watching::start(&sandbox, &[]);
    let pid = watching.0.as_ref().unwrap().id();
    let lock = sandbox.path(STORE).join("lock").canonicalize().unwrap();
    let signal = |name: &str, worker: &str| _ = sandbox.shell(&format!("kill -{name} {worker}"));
    let has_store_open = |worker: &str| {
        let files = fs::read_dir(format!("/proc/{worker}/fd")).into_iter().flatten().flatten();
        files.filter(|file| fs::read_link(file.path()).is_ok_and(|path| path == lock)).count() > 1
    };
    // Gives it work until one of its workers has been stopped in the middle of that.
    let deadline = Instant::now() + Duration::from_secs(120);
    for number in 1.. {
        assert!(Instant::now() < deadline, "no worker was caught");
        let workers = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        match workers.split_whitespace().next() {
            Some(worker) if has_store_open(worker) => {
                signal("STOP", worker);
                if has_store_open(worker) {
                    break;
                }
                signal("CONT", worker);
            }
            Some(_) => {}
            None => {
                sandbox.append("s0.jsonl", message(number, &"more ".repeat(2000)));
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
    // Its own catch-up gives up first, since the worker has the lock for that.
    sandbox.run(&["sessions", "purge", "explicit:other", "--yes", "--lock-timeout", "8"]);
    assert!(!has(&sandbox, STORE, "s1", "tulip"));
    sandbox.append("s0.jsonl", message(0, "after the purge"));
    eventually(|| has(&sandbox, STORE, "s0", "after the purge"));
}
