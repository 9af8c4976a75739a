//! What the retention rules must never take, and what they have to say about the rest.

use clawstore::session::clock::{DAY_MS, HOUR_MS};
use serde_json::{Value, json};

use crate::agent_database::AgentDatabaseWriter;
use crate::cleanup::{ENFORCE, clean_after, in_every_venue, noise, stale_install};
use crate::ingest::event;
use crate::sandbox::{Sandbox, transcript};

const PREVIEW: &[&str] = &["sessions", "cleanup", "--dry-run", "--json"];

fn short(keys: &Value) -> String {
    keys.to_string().replace("agent:main:", "")
}

#[test]
fn on_any_sqlite_schema_conversations_are_archived_and_only_automation_is_deleted() {
    for schema in [19, 23] {
        let sandbox = Sandbox::new();
        let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", schema);
        for (rest, mut row) in [
            ("telegram:direct:1", json!({"delivery": {"kind": "external"}})),
            ("explicit:plans", json!({})),
            ("explicit:shelved", json!({"archivedAt": 5})),
            ("hook:a", json!({})),
        ] {
            (row["sessionId"], row["updatedAt"]) = (rest.replace(':', "-").into(), 1.into());
            database.put_row(
                &format!("agent:main:{rest}"),
                row["sessionId"].as_str().unwrap(),
                &row.to_string(),
            );
        }
        sandbox.config(json!({"session": {"maintenance": {"maxEntries": 1}}}));
        let check = |report: Value| {
            assert_eq!(short(&report["archivedKeys"]), r#"["explicit:plans"]"#);
            assert_eq!(report["afterCount"], 3);
            assert_eq!(report["overLimit"], Value::Null);
        };
        check(sandbox.ok(PREVIEW).json());
        assert!(sandbox.run(ENFORCE).exits(1).stderr.contains("openclaw gateway start"));
        sandbox.ok(&["doctor", "--fix", "--take-over"]);
        check(sandbox.ok(ENFORCE).json());
        sandbox.ok(&["sessions", "restore", "--run", "last"]);
        assert_eq!(sandbox.keys().len(), 4);
    }
}

#[test]
fn a_budget_that_compression_meets_erases_nothing() {
    let sandbox = Sandbox::new();
    let say = |number: usize| {
        event(
            "message",
            json!({"sessionKey": format!("hook:{}", number % 10), "text": "word ".repeat(1600)}),
        )
    };
    sandbox.ingest(&Vec::from_iter((0..300).map(say)));
    sandbox.config(json!({"session": {"maintenance": {"maxDiskBytes": "1mb"}}}));
    assert_eq!(sandbox.ok(ENFORCE).json()["erasedKeys"], json!([]));
    assert_eq!(sandbox.keys().len(), 10);
}

#[test]
fn what_the_budget_erases_is_named_before_and_after_and_no_undo_is_offered() {
    let fill = |sandbox: &Sandbox| {
        for (number, rest) in (0..).zip(["main", "hook:new", "hook:old"]) {
            sandbox.session(
                rest,
                &format!("s{number}"),
                number * HOUR_MS,
                &[&noise(number as u64, 400_000)],
            );
        }
        let budget = json!({"maxDiskBytes": "850kb", "highWaterBytes": "820kb"});
        sandbox.config(json!({"session": {"maintenance": budget}}));
    };
    in_every_venue(fill, |sandbox| {
        assert_eq!(short(&sandbox.ok(PREVIEW).json()["erasedKeys"]), r#"["hook:old"]"#);
        let said = sandbox.ok(&ENFORCE[..3]).stdout;
        assert!(said.contains("Erased for good:\n  agent:main:hook:old\n"), "{said}");
        assert!(!said.contains("To undo"), "{said}");
    });
}

#[test]
fn the_cap_on_writes_spares_a_chat_between_its_question_and_its_answer() {
    let sandbox = Sandbox::new();
    sandbox.config(json!({"session": {"maintenance": {"mode": "enforce", "maxEntries": 5}}}));
    let say = |key: String| event("message", json!({"sessionKey": key, "text": "question"}));
    let threads = (0..60).map(|number| say(format!("slack:channel:c:thread:{number}")));
    sandbox.ingest(&Vec::from_iter([say("telegram:direct:1".into())].into_iter().chain(threads)));
    assert!(sandbox.keys().contains(&"telegram:direct:1".to_owned()));
}

#[test]
fn an_old_entry_of_the_trash_does_not_expire_a_newer_ones_trajectory() {
    in_every_venue(stale_install, |sandbox| {
        sandbox.ok(ENFORCE);
        sandbox.session("telegram:direct:1", "s-chat", 15 * DAY_MS, &["again"]);
        sandbox.put("s-chat.trajectory.jsonl", "{\"type\":\"newer\"}\n");
        clean_after(sandbox, 20);
        clean_after(sandbox, 35);
        sandbox.ok(&["sessions", "restore", "telegram:direct:1"]);
        assert_eq!(crate::sandbox::holders(&sandbox.export(), "newer").len(), 1);
    });
}

#[test]
fn stray_checkpoints_old_repair_copies_and_crashed_runs_go() {
    const STRAYS: [&str; 2] = ["s.checkpoint.1.jsonl", "s.jsonl.bak-77-1767225600000"];
    let fill = |sandbox: &Sandbox| {
        sandbox.session("main", "s", 0, &["live"]);
        for name in STRAYS {
            sandbox.put(name, transcript("s", &[name]));
            sandbox.age(name, 90 * DAY_MS);
        }
        for (rest, age_ms) in [("hook:crashed", 2 * DAY_MS), ("hook:busy", 2 * HOUR_MS)] {
            sandbox.session(rest, &rest[5..], age_ms, &["ping"]);
            sandbox
                .edit_index(|rows| rows[format!("agent:main:{rest}")]["status"] = "running".into());
        }
    };
    in_every_venue(fill, |sandbox| {
        assert_eq!(sandbox.ok(ENFORCE).json()["unreferencedArtifacts"]["removedFiles"], 2);
        let selected = sandbox.ok(&[ENFORCE, &["--older-than", "1h"]].concat()).json();
        assert_eq!(short(&selected["removedKeys"]), r#"["hook:crashed"]"#);
    });
}

#[test]
fn keep_last_takes_the_finished_runs_of_a_job_or_says_why_it_cannot() {
    let sandbox = Sandbox::new();
    let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
    for id in ["r1", "r2", "r3"] {
        database.put_row(
            "agent:main:cron:job",
            id,
            &json!({"sessionId": id, "updatedAt": 1}).to_string(),
        );
        transcript(id, &[&format!("run {id}")]).lines().for_each(|line| database.append(id, line));
        database.run(&format!(
            "UPDATE session_windows SET transcript_updated_at = {} WHERE session_id = '{id}'",
            &id[1..]
        ));
    }
    let keep = |count| sandbox.run(&[ENFORCE, &["--keep-last", count]].concat());
    keep("3").exits(0);
    assert_printed!(keep("2").exits(1).stderr, @"error: agent:main:cron:job was left as it is. Its old runs cannot be taken out of OpenClaw's database: no Node with SQLite was found to write it.");
    sandbox.ok(&["doctor", "--fix", "--take-over"]);
    assert_eq!(keep("2").exits(0).json()["selected"], 1);
    let trash = sandbox.ok(&["sessions", "--trash", "--json"]).json();
    assert_eq!(trash["sessions"][0]["files"], json!(["r1.jsonl"]));
    assert!(trash["sessions"][0]["keptUntil"].is_i64(), "a run expires");

    sandbox.ok_importing(&database, &["doctor", "--fix", "--hand-back"]);
    let refused = sandbox.run(&["sessions", "restore", "--run", "last"]).exits(1).stdout;
    assert!(refused.starts_with("Left r1.jsonl in the trash"), "{refused}");
}

#[test]
fn a_run_says_what_went_and_how_to_get_it_back() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    let said = sandbox.ok(&ENFORCE[..3]).stdout;
    insta::with_settings!({filters => vec![("/.*/.openclaw", "~/.openclaw"), ("--run .*", "--run ID")]}, {
        insta::assert_snapshot!(said, @"
        Session store: ~/.openclaw/agents/main/sessions/sessions.json
        Applied maintenance. Current entries: 1
        Removed 2 sessions and 0 unreferenced files.
        To undo: clawstore sessions restore --run ID
        ");
    });
}
