//! `sessions cleanup` and `sessions du`, on legacy files and on a store.

use std::fs;

use clawstore::ops::CleanupOptions;
use clawstore::session::clock::{DAY_MS, HOUR_MS};
use clawstore::store::{Options, Removal, Store};
use serde_json::{Value, json};

use crate::agent_database::AgentDatabaseWriter;
use crate::sandbox::{STORE, Sandbox, transcript};

pub const ENFORCE: &[&str] = &["sessions", "cleanup", "--enforce", "--json"];

/// Runs `check` on legacy files, on a store, and on files that OpenClaw wrote after a migration.
pub fn in_every_venue(fill: impl Fn(&Sandbox), check: impl Fn(&Sandbox)) {
    for venue in ["files", "store", "files beside a store"] {
        println!("in {venue}");
        let sandbox = Sandbox::new();
        fill(&sandbox);
        if venue == "store" {
            sandbox.take_over();
        }
        if venue == "files beside a store" {
            sandbox.migrate();
            sandbox.put("late.jsonl", transcript("late", &["written after the migration"]));
        }
        check(&sandbox);
        sandbox.ok(&["verify"]);
    }
}

/// A fresh main session, a stale direct chat with a trajectory, and a stale hook.
pub fn stale_install(sandbox: &Sandbox) {
    sandbox.session("main", "s-main", HOUR_MS, &["hello"]);
    sandbox.session(
        "telegram:direct:1",
        "s-chat",
        40 * DAY_MS,
        &["the code is 4711-tulip", "noted"],
    );
    sandbox.put("s-chat.trajectory.jsonl", "{\"type\":\"session.started\"}\n");
    sandbox.session("hook:a", "s-hook", 50 * DAY_MS, &["ping"]);
}

/// Text that does not compress.
pub fn noise(seed: u64, len: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.alphanumeric()).collect()
}

pub fn clean_after(sandbox: &Sandbox, days: i64) {
    let (target, now_ms) = (sandbox.target(&Options::default()), sandbox.now_ms + days * DAY_MS);
    let plan = target
        .plan_cleanup(&CleanupOptions { enforce: true, ..Default::default() }, now_ms)
        .unwrap();
    target.apply_cleanup(&plan, &Removal::new("cleanup", now_ms)).unwrap();
}

#[test]
fn nothing_goes_by_default_and_a_preview_writes_nothing() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    let before = sandbox.files();
    assert_printed!(sandbox.ok(&["sessions", "cleanup"]).stdout, @r"
    Session store: ~/.openclaw/agents/main/sessions/sessions.json
    Applied maintenance. Current entries: 3
    The mode is warn, so no session was removed for its age or to make room. Add --dry-run to see which would go, or --enforce to remove them.
    ");
    assert!(
        sandbox
            .ok(&["sessions", "cleanup", "--dry-run"])
            .stdout
            .contains("Entries: 3 -> 1 (remove 2)")
    );
    assert_eq!(sandbox.files(), before);
}

#[test]
fn the_trash_says_what_went_when_why_and_for_how_long() {
    in_every_venue(stale_install, |sandbox| {
        let report = sandbox.ok(ENFORCE).json();
        assert_eq!(
            report["removedKeys"],
            json!(["agent:main:hook:a", "agent:main:telegram:direct:1"])
        );
        assert_eq!(sandbox.keys(), ["main"]);
        let trash = sandbox.ok(&["sessions", "--trash", "--json"]).json();
        let [chat, hook] = &trash["sessions"].as_array().unwrap()[..] else { panic!("{trash}") };
        assert_eq!(
            (&chat["reason"], &chat["runId"], &chat["keptUntil"]),
            (&json!("prune-stale"), &report["runId"], &Value::Null)
        );
        assert_eq!(
            hook["keptUntil"].as_i64().unwrap() - hook["removedAt"].as_i64().unwrap(),
            30 * DAY_MS
        );
        let again = sandbox.ok(&["sessions", "cleanup", "--enforce", "--quiet"]);
        assert_eq!((again.stdout, again.stderr), (String::new(), String::new()));
    });
}

#[test]
fn automation_and_trajectories_expire_and_conversations_only_when_configured() {
    in_every_venue(stale_install, |sandbox| {
        sandbox.ok(ENFORCE);
        let kept = || {
            sandbox.ok(&["sessions", "--trash", "--json"]).json()["sessions"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|entry| !entry["key"].is_null())
                .map(|entry| entry["files"].clone())
                .collect::<Value>()
        };
        clean_after(sandbox, 29);
        assert_eq!(kept(), json!([["s-chat.jsonl", "s-chat.trajectory.jsonl"], ["s-hook.jsonl"]]));
        clean_after(sandbox, 31);
        assert_eq!(kept(), json!([["s-chat.jsonl"]]));
        sandbox.config(json!({"session": {"maintenance": {"resetArchiveRetention": "60d"}}}));
        clean_after(sandbox, 61);
        assert_eq!(kept(), json!([]));
        assert!(
            sandbox
                .export()
                .keys()
                .all(|name| !name.starts_with("s-chat") && !name.starts_with("s-hook"))
        );
    });
}

#[test]
fn the_rewrite_keeps_other_rows_exactly_and_is_no_migration() {
    let sandbox = Sandbox::new();
    let kept =
        "\"agent:main:main\":   {\"sessionId\":\"a\", \"cost\": 1.50, \"half\": \"\\ud83d\"}";
    sandbox.put("sessions.json", format!("{{\"agent:main:hook:a\": {{\"updatedAt\": 1}},{kept}}}"));
    sandbox.ok(ENFORCE);
    assert_eq!(
        fs::read_to_string(sandbox.file("sessions.json")).unwrap(),
        format!("{{\n  {kept}\n}}")
    );
    assert!(
        sandbox.ok(&["sessions", "--json"]).json()["path"]
            .as_str()
            .unwrap()
            .ends_with("sessions.json")
    );
}

#[cfg(unix)]
#[test]
fn a_linked_index_stays_a_link_and_keeps_its_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    let real = sandbox.path("real.json");
    fs::rename(sandbox.file("sessions.json"), &real).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, sandbox.file("sessions.json")).unwrap();
    sandbox.ok(ENFORCE);
    assert!(sandbox.file("sessions.json").is_symlink());
    assert_eq!(
        (sandbox.keys(), real.metadata().unwrap().permissions().mode() & 0o777),
        (vec!["main".into()], 0o640)
    );
}

#[test]
fn it_refuses_where_the_owner_would_not_see_the_change_or_rows_are_unknown() {
    let lock = json!({"pid": std::process::id()}).to_string();
    let obstacles: [&dyn Fn(&Sandbox); 5] = [
        &|sandbox| sandbox.put("s-main.jsonl.lock", &lock),
        &|sandbox| sandbox.write(".openclaw/tmp/openclaw-0/gateway.state.lock", &lock),
        &|sandbox| sandbox.put("sessions.json", "{\"agent:main:main\": {"),
        &|sandbox| fs::remove_file(sandbox.file("sessions.json")).unwrap(),
        &|sandbox| {
            AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23).put_row(
                "agent:main:hook:b",
                "b",
                r#"{"sessionId":"b","updatedAt":1}"#,
            )
        },
    ];
    for obstacle in obstacles {
        let sandbox = Sandbox::new();
        stale_install(&sandbox);
        sandbox.age("s-hook.jsonl", 50 * DAY_MS);
        obstacle(&sandbox);
        let before = sandbox.files();
        assert_eq!(sandbox.run(ENFORCE).exits(1).json()["error"]["type"], "refused");
        assert_eq!(sandbox.files(), before);
    }
}

#[test]
fn a_file_that_another_index_in_the_folder_names_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.config(json!({"agents": {"list": [{"id": "main"}, {"id": "work"}]}, "session": {"store": "~/all/{agentId}.json"}}));
    sandbox.write(
        "all/main.json",
        json!({"agent:main:hook:a": {"sessionId": "both", "updatedAt": 1}}).to_string(),
    );
    sandbox.write("all/work.json", json!({"agent:work:main": {"sessionId": "both"}, "agent:work:slack:group:1": {"sessionId": "theirs"}}).to_string());
    for id in ["both", "theirs", "orphan"] {
        sandbox.write(&format!("all/{id}.jsonl"), transcript(id, &["hi"]));
        sandbox.age(sandbox.path(&format!("all/{id}.jsonl")).to_str().unwrap(), 90 * DAY_MS);
    }
    assert_eq!(sandbox.ok(ENFORCE).json()["pruned"], 1);
    assert_eq!(
        ["both", "theirs", "orphan"].map(|id| sandbox.path(&format!("all/{id}.jsonl")).exists()),
        [true, true, false]
    );
}

#[test]
fn a_row_that_changed_after_it_was_planned_stays() {
    in_every_venue(stale_install, |sandbox| {
        let target = sandbox.target(&Options::default());
        let plan = target
            .plan_cleanup(&CleanupOptions { enforce: true, ..Default::default() }, sandbox.now_ms)
            .unwrap();
        sandbox.edit_index(|rows| {
            rows["agent:main:hook:a"]["label"] = "still stale, but touched".into()
        });
        sandbox.session("hook:new", "s-new", 60 * DAY_MS, &["not in the plan"]);
        let done = target.apply_cleanup(&plan, &Removal::new("cleanup", sandbox.now_ms)).unwrap();
        assert_eq!((plan.removed.len(), done.removed.len()), (2, 1));
        assert_eq!(sandbox.keys(), ["main", "hook:a", "hook:new"]);
    });
}

#[test]
fn protected_rows_over_the_cap_are_counted_by_reason() {
    let fill = |sandbox: &Sandbox| {
        sandbox.config(json!({"session": {"maintenance": {"maxEntries": 1}}}));
        sandbox.index(json!({"agent:main:main": {}, "agent:main:slack:group:1": {}, "agent:main:hook:a": {"pinnedAt": 1}, "agent:main:hook:b": {}}));
    };
    in_every_venue(fill, |sandbox| {
        assert!(
            sandbox
                .ok(&["sessions", "cleanup", "--dry-run"])
                .stdout
                .contains("3 protected sessions: 2 main, group or thread; 1 pinned")
        );
        assert_eq!(
            sandbox.ok(ENFORCE).json()["overLimit"],
            json!({"setting": "maxEntries", "protected": {"durable": 2, "pinned": 1}})
        );
    });
}

#[test]
fn selectors_stand_in_for_age_and_cap() {
    let fill = |sandbox: &Sandbox| {
        for (number, rest) in [
            "cron:a:run:1",
            "cron:a:run:2",
            "cron:b:run:1",
            "cron:a:run:3",
            "cron:a",
            "slack:group:1",
            "hook:old",
            "main",
        ]
        .iter()
        .enumerate()
        {
            sandbox.session(
                rest,
                &format!("s{number}"),
                (number as i64 + 1) * 10 * DAY_MS,
                &["hi"],
            );
        }
    };
    in_every_venue(fill, |sandbox| {
        let chosen = |args: &[&str]| {
            sandbox.ok(&[&["sessions", "cleanup", "--dry-run", "--json"], args].concat()).json()["wouldRemoveKeys"].to_string().replace("agent:main:", "")
        };
        assert_eq!(chosen(&["--keep-last", "1"]), r#"["cron:a:run:3","cron:a:run:2"]"#);
        assert_eq!(chosen(&["--keep-last", "1", "--older-than", "25d"]), r#"["cron:a:run:3"]"#);
        assert_eq!(chosen(&["--match", "*", "--older-than", "55d"]), r#"["hook:old"]"#);
        assert_eq!(
            chosen(&["--match", "*", "--older-than", "55d", "--include-durable"]),
            r#"["hook:old","slack:group:1"]"#
        );
        assert_eq!(
            sandbox.ok(&["sessions", "cleanup", "--keep-last", "1", "--json"]).json()["selected"],
            0
        );
        assert_eq!(sandbox.ok(&[ENFORCE, &["--keep-last", "1"]].concat()).json()["selected"], 2);
        sandbox.ok(&["sessions", "restore", "--run", "last"]);
        assert_eq!(chosen(&["--keep-last", "1"]), "[]");
        let said = |args: &[&str]| {
            sandbox.ok(&[&["sessions", "cleanup", "--enforce"], args].concat()).stdout
        };
        assert!(said(&["--keep-last", "1"]).contains("passed over 2 protected sessions"));
        assert!(
            said(&["--match", "hook:*", "--older-than", "900d"])
                .contains("no session meets these options")
        );
    });
}

#[test]
fn the_budget_takes_the_trash_first_and_the_store_shrinks_beside_a_reader() {
    let sandbox = Sandbox::new();
    for (number, rest) in ["main", "hook:new", "hook:old", "hook:deleted"].iter().enumerate() {
        sandbox.session(
            rest,
            &format!("s{number}"),
            number as i64 * HOUR_MS,
            &[&noise(number as u64, 400_000)],
        );
    }
    sandbox.take_over();
    sandbox.ok(&["sessions", "delete", "hook:deleted", "--yes"]);
    sandbox.config(
        json!({"session": {"maintenance": {"maxDiskBytes": "1mb", "highWaterBytes": "700kb"}}}),
    );
    let store = Store::open(sandbox.path(STORE)).unwrap();
    let (before, reader) = (store.disk_bytes().unwrap(), store.snapshot().unwrap());

    assert_eq!(sandbox.ok(ENFORCE).json()["removedKeys"], json!(["agent:main:hook:old"]));
    assert_eq!(sandbox.ok(&["sessions", "--trash", "--json"]).json()["count"], 0);
    assert!(store.disk_bytes().unwrap() < before - 400_000);
    let name = clawstore::session::LogName::for_session("s1");
    assert_eq!(clawstore::session::Sessions::last_records(&reader, &name, 9).unwrap().len(), 2);
    sandbox.ok(&["verify"]);
}

#[test]
fn cleanups_at_once_remove_each_row_once() {
    in_every_venue(stale_install, |sandbox| {
        let runs: Vec<_> = (0..4)
            .map(|_| sandbox.command(ENFORCE).stdout(std::process::Stdio::piped()).spawn().unwrap())
            .collect();
        let removed = runs.into_iter().map(|run| {
            crate::sandbox::Run::from(run.wait_with_output().unwrap()).exits(0).json()["pruned"]
                .as_u64()
                .unwrap()
        });
        assert_eq!(removed.sum::<u64>(), 2);
        assert_eq!(sandbox.ok(&["sessions", "--trash", "--json"]).json()["count"], 2);
    });
}

#[test]
fn a_held_lock_gives_exit_4_and_changes_nothing() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.migrate();
    let (store, (started, running), (release, released)) = (
        Store::open(sandbox.path(STORE)).unwrap(),
        std::sync::mpsc::channel(),
        std::sync::mpsc::channel::<()>(),
    );
    let writer = store.submit(move |_| Ok((started.send(()), released.recv()))).unwrap();
    running.recv().unwrap();
    sandbox.run(&[ENFORCE, &["--lock-timeout", "0.05"]].concat()).exits(4);
    drop((release, writer));
    assert_eq!(sandbox.keys().len(), 3);
}

#[test]
fn one_agent_that_cannot_be_cleaned_does_not_stop_the_others() {
    let sandbox = Sandbox::new();
    sandbox.config(json!({"agents": {"list": [{"id": "work"}, {"id": "main", "default": true}]}}));
    sandbox.write(".openclaw/agents/work/sessions/sessions.json", "{ cut");
    stale_install(&sandbox);
    let stores =
        sandbox.run(&[ENFORCE, &["--all-agents"]].concat()).exits(1).json()["stores"].take();
    assert_eq!((&stores[0]["error"]["type"], &stores[1]["pruned"]), (&json!("refused"), &json!(2)));
}

#[test]
fn du_sorts_bytes_by_session_kind_and_content() {
    let fill = |sandbox: &Sandbox| {
        stale_install(sandbox);
        let content = json!([{"type": "text", "text": noise(1, 2000)}, {"type": "image", "data": noise(2, 9000)}]);
        sandbox.append(
            "s-main.jsonl",
            format!(
                "{}\n",
                json!({"type": "message", "message": {"role": "toolResult", "content": content}})
            ),
        );
    };
    in_every_venue(fill, |sandbox| {
        sandbox.ok(&["sessions", "delete", "hook:a", "--yes"]);
        let usage = sandbox.ok(&["sessions", "du", "--json"]).json();
        assert_eq!(
            (&usage["sessions"][0]["key"], &usage["byContent"]["toolResults"]),
            (&json!("agent:main:main"), &json!(2002))
        );
        assert!((9000..9100).contains(&usage["byContent"]["images"].as_u64().unwrap()));
        assert!(
            ["live", "trash", "trajectories", "rows"]
                .iter()
                .all(|kind| usage["byKind"][kind].as_u64() > Some(0)),
            "{usage}"
        );
        assert!(!sandbox.ok(&["sessions", "du"]).stdout.contains('█'));
    });
}

#[test]
fn du_tells_the_sessions_in_a_store_from_the_rest_of_it() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    sandbox.migrate();
    let printed = sandbox.ok(&["sessions", "du"]).stdout;
    let size_of =
        |part: &str| printed.lines().find_map(|line| line.split_once(part)).unwrap().0.trim();
    assert_eq!(size_of("clawstore's store: sessions"), size_of(" of sessions in "));
    assert!(size_of("clawstore's store: its indexes").ends_with(" KiB"), "{printed}");
}

#[test]
fn the_active_key_protects_with_or_without_its_prefix() {
    in_every_venue(stale_install, |sandbox| {
        for key in ["agent:main:hook:a", "Hook:A"] {
            sandbox.ok(&[ENFORCE, &["--active-key", key]].concat());
            assert_eq!(sandbox.keys(), ["main", "hook:a"]);
        }
    });
}
