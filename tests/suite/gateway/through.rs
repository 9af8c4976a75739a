//! Changes to sessions that OpenClaw's Gateway, or a stand-in for it, may be using.

use std::path::PathBuf;

use clawstore::session::clock::DAY_MS;
use serde_json::{Value, json};

use super::served::RUN;
use crate::compaction::turns_with_tools;
use crate::sandbox::{Sandbox, holders};
use crate::stand_in::StandIn;

const CLEANUP: &[&str] = &["sessions", "cleanup", "--enforce", "--json"];

fn install() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &[]);
    sandbox.put("s0.jsonl", turns_with_tools("s0", 2));
    for number in 1..=3 {
        sandbox.session(
            &format!("cron:job:run:{number}"),
            &format!("s{number}"),
            (40 + number) * DAY_MS,
            &[&format!("run {number}")],
        );
    }
    sandbox
}

/// Reports `index` as its sessions. Each other call goes to `answer`, with the rows to change.
fn declare(
    sandbox: &Sandbox,
    index: PathBuf,
    mut answer: impl FnMut(&mut Value, &Value) -> Value + Send + 'static,
) -> StandIn {
    let gateway = StandIn::gateway(move |method, params| match method {
        "connect" if params["auth"]["token"] == "right" => json!({}),
        "connect" => {
            json!({"error": {"message": "unauthorized", "details": {"code": "AUTH_TOKEN_MISMATCH"}}})
        }
        "health" => json!({"agents": [{"sessions": {"path": index}}]}),
        _ => {
            let mut rows = serde_json::from_slice(&std::fs::read(&index).unwrap()).unwrap();
            let answer = answer(&mut rows, params);
            std::fs::write(&index, rows.to_string()).unwrap();
            answer
        }
    });
    sandbox.config(json!({"gateway": {"port": gateway.port, "auth": {"token": "right"}}}));
    gateway
}

fn delete(rows: &mut Value, params: &Value) -> Value {
    let row = rows.as_object_mut().unwrap().remove(params["key"].as_str().unwrap()).unwrap();
    assert_eq!(
        [&params["expectedSessionId"], &params["expectedSessionUpdatedAt"]],
        [&row["sessionId"], &row["updatedAt"]]
    );
    json!({"ok": true, "deleted": true})
}

#[test]
fn our_plan_goes_as_deletes_and_what_went_can_be_restored() {
    for is_migrated in [false, true] {
        let sandbox = install();
        if is_migrated {
            sandbox.migrate();
            sandbox.session("fresh", "s9", 0, &["OpenClaw is back"]);
        }
        let gateway = declare(&sandbox, sandbox.file("sessions.json"), delete);
        sandbox.ok(&["sessions", "cleanup", "--dry-run"]);
        assert!(gateway.requests().is_empty());

        let report =
            sandbox.ok(&[CLEANUP, &["--match", "cron:*", "--keep-last", "2"]].concat()).json();
        assert_eq!(report["removedKeys"], json!(["agent:main:cron:job:run:3"]));
        assert_eq!(
            report["gateway"],
            json!({"url": gateway.url(), "leftToIt": ["files", "diskBudget"]})
        );
        let deleted = sandbox.ok(&["sessions", "delete", "cron:job:run:2", "--yes"]);
        assert!(deleted.stdout.contains(&gateway.url()));
        assert_eq!(deleted.stderr, "", "legacy files have nothing that a restore leaves out");
        assert!(sandbox.ok(&CLEANUP[..3]).stdout.contains("were left to the Gateway"));
        assert_eq!(gateway.calls("sessions.delete").len(), 3);
        assert!(
            sandbox
                .run(&["sessions", "restore", "--run", "last"])
                .exits(1)
                .stderr
                .contains("Gateway")
        );

        sandbox.config(json!({}));
        (1..=3).for_each(|number| {
            std::fs::remove_file(sandbox.file(&format!("s{number}.jsonl"))).unwrap()
        });
        sandbox.ok(&["sessions", "restore", "cron:job:run:1", "cron:job:run:2", "cron:job:run:3"]);
        assert_eq!(holders(&sandbox.export(), "\"run "), ["s1.jsonl", "s2.jsonl", "s3.jsonl"]);
    }
}

#[test]
fn the_printed_undo_restarts_a_gateway_that_lacks_the_plugin() {
    for has_plugin in [false, true] {
        let sandbox = install();
        let gateway = declare(&sandbox, sandbox.file("sessions.json"), delete);
        if has_plugin {
            sandbox.write(".openclaw/extensions/clawstore/package.json", "{}");
            sandbox.config(json!({
                "gateway": {"port": gateway.port, "auth": {"token": "right"}},
                "plugins": {"entries": {"clawstore": {"enabled": true}}},
            }));
        }
        for change in [&["sessions", "delete", "cron:job:run:2", "--yes"], &CLEANUP[..3]] {
            let said = sandbox.ok(change).stdout;
            let undo = said.lines().find(|line| line.starts_with("To undo: ")).unwrap();
            assert_eq!(undo.ends_with(" --restart"), !has_plugin, "{undo}");
        }
    }
}

#[test]
fn a_row_that_changes_at_the_last_moment_stays() {
    let sandbox = install();
    let mut calls = 0;
    let gateway = declare(&sandbox, sandbox.file("sessions.json"), move |rows, params| {
        calls += 1;
        if calls > 1 {
            return json!({"error": {"code": "INVALID_REQUEST", "details": {"reason": "session-changed"}}});
        }
        // A pin need not move `updatedAt`, so only reading the row again shows it.
        rows["agent:main:cron:job:run:2"]["pinnedAt"] = 1.into();
        delete(rows, params)
    });
    assert_eq!(sandbox.ok(CLEANUP).json()["pruned"], 1);
    assert_eq!((gateway.calls("sessions.delete").len(), sandbox.keys().len()), (2, 3));
    assert_eq!(
        sandbox.ok(&["sessions", "--trash", "--json"]).stdout.matches("prune-stale").count(),
        1
    );
}

#[test]
fn no_failure_falls_back_to_the_files() {
    let sandbox = install();
    let rows = sandbox.keys();
    let gateway = declare(&sandbox, sandbox.file("sessions.json"), |_, _| Value::Null);
    assert_printed!(sandbox.run(CLEANUP).exits(1).stderr, @r"
    error: no answer from the Gateway at ws://127.0.0.1:[port]: the connection was dropped
    hint: check that it is running, and its address
    ");
    let index = sandbox.file("sessions.json");
    assert_printed!(sandbox
            .run(&[CLEANUP, &["--store", index.to_str().unwrap()]].concat())
            .exits(1)
            .stderr, @r"
    error: OpenClaw's Gateway at ws://127.0.0.1:[port] is using these sessions, and --store would bypass it
    hint: leave out --store, so that the change goes through it
    ");
    assert_printed!(sandbox.run(RUN).exits(1).stderr, @r"
    error: OpenClaw is using these sessions (its Gateway is at ws://127.0.0.1:[port])
    hint: stop it with `openclaw gateway stop`, and try again; nothing was changed
    ");

    sandbox.config(json!({"gateway": {"port": gateway.port, "auth": {"token": "wrong"}}}));
    assert_printed!(sandbox.run(CLEANUP).exits(1).stderr, @r"
    error: the Gateway at ws://127.0.0.1:[port] refused: unauthorized
    hint: give that Gateway's secret with --token or --password
    ");
    sandbox.run(&["sessions", "delete", "cron:job:run:1", "--yes"]).exits(1);

    let _in_a_container = declare(&sandbox, "/no/such/folder/sessions.json".into(), delete);
    assert_printed!(sandbox.run(CLEANUP).exits(1).stderr, @r"
    error: a Gateway answers at ws://127.0.0.1:[port], and clawstore cannot tell whether it uses ~/.openclaw/agents/main/sessions/sessions.json
    hint: if it runs on these files in a container, stop it; if it is another install's, set OPENCLAW_GATEWAY_PORT to the port of this one's; nothing was changed
    ");
    let no_gateway = StandIn::model(|_| (404, "", Value::Null));
    sandbox.config(json!({"gateway": {"port": no_gateway.port}}));
    sandbox.run(CLEANUP).exits(1);
    assert_eq!(sandbox.keys(), rows);
}

#[test]
fn a_copy_is_cleaned_by_itself_and_its_original_is_left_alone() {
    let (original, copy) = (install(), install());
    let gateway = declare(&copy, original.file("sessions.json"), delete);
    copy.ok(&["sessions", "compact", "main", "--max-lines", "2"]);
    assert_eq!(copy.ok(CLEANUP).json()["pruned"], 3);
    assert!(
        gateway
            .requests()
            .iter()
            .all(|call| call["method"] == "connect" || call["method"] == "health")
    );
    assert_eq!((original.keys().len(), copy.keys().len()), (4, 1));
}

#[test]
fn a_trim_is_moved_off_tool_results_and_a_copy_is_saved_first() {
    let sandbox = install();
    let gateway = declare(
        &sandbox,
        sandbox.file("sessions.json"),
        |_, _| json!({"ok": true, "compacted": true, "kept": 2}),
    );
    sandbox.ok(&["sessions", "compact", "main", "--max-lines", "4"]);
    assert_eq!(
        gateway.calls("sessions.compact"),
        [json!({"key": "agent:main:main", "maxLines": 2})]
    );

    sandbox.put("s0.jsonl", crate::sandbox::transcript("s0", &["trimmed"]));
    sandbox.config(json!({}));
    sandbox.ok(&["sessions", "restore", "main", "--as", "untrimmed"]);
    assert!(sandbox.ok(&["sessions", "show", "untrimmed"]).stdout.contains("question 0"));
}

#[test]
fn one_refused_row_does_not_stop_the_rest_and_a_kept_worktree_is_passed_on() {
    let sandbox = install();
    let _gateway = declare(&sandbox, sandbox.file("sessions.json"), |rows, params| {
        if params["key"] == "agent:main:cron:job:run:3" {
            return json!({"error": {"code": "UNAVAILABLE", "message": "it is busy"}});
        }
        let mut answer = delete(rows, params);
        answer["worktreePreserved"] = json!({"path": "/work/tree"});
        answer
    });
    let report = sandbox.run(CLEANUP).exits(1).json();
    assert_eq!(
        (&report["pruned"], &report["refused"][0]["error"]),
        (&json!(2), &json!("it is busy"))
    );
    assert_eq!(report["worktreePreserved"][0]["path"], "/work/tree");
}

#[test]
fn a_secret_that_cannot_be_read_gets_a_hint_that_works() {
    let sandbox = install();
    let gateway = declare(&sandbox, sandbox.file("sessions.json"), delete);
    let token = json!({"source": "store", "id": "GATEWAY_TOKEN"});
    sandbox.config(json!({"gateway": {"port": gateway.port, "auth": {"token": token}}}));
    assert_printed!(sandbox.run(CLEANUP).exits(1).stderr, @r"
    error: bad setting gateway.auth.token: it is in OpenClaw's secret store, which only OpenClaw reads
    hint: give the Gateway's secret with --token or --password; nothing was changed
    ");
    sandbox.ok(&[CLEANUP, &["--token", "right"]].concat());
}
