//! Restores and undos beside a running Gateway, with a stand-in for our plug-in in it.

use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::agent_database::AgentDatabaseWriter;
use crate::ingest::feed;
use crate::sandbox::{STARTED_AT_MS, STORE, Sandbox};
use crate::stand_in::StandIn;
use crate::undoing::{entries, remembered};

const KEY: &str = "agent:main:chat";

/// Is told of each call before the stand-in answers it, and may answer in its place.
type Interference = Box<dyn FnMut(&str, &AgentDatabaseWriter) -> Option<Value> + Send>;

struct Host {
    database: AgentDatabaseWriter,
    interference: Interference,
}

impl Host {
    fn answer(&mut self, method: &str, params: &Value) -> Value {
        let method = method.trim_start_matches("clawstore.");
        if let Some(answer) = (self.interference)(method, &self.database) {
            return answer;
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (draft_key, id) =
            (text(&params["draft"]["sessionKey"]), text(&params["draft"]["sessionId"]));
        let database = &self.database;
        let result = match method {
            "connect" if params["auth"]["token"] == "right" => return json!({}),
            "connect" => return json!({"error": {"details": {"code": "AUTH_TOKEN_MISMATCH"}}}),
            "health" => return json!({"agents": [{"sessions": {"path": database.path}}]}),
            "hello" => json!(1),
            "state" => json!({"busy": false, "version": self.version()}),
            "begin" => {
                self.discard(&draft_key);
                database.put_row(&draft_key, &id, &json!({"sessionId": id}).to_string());
                database
                    .append(&id, &json!({"type": "session", "version": 4, "id": id}).to_string());
                Value::Null
            }
            "append" => {
                params["entries"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .for_each(|entry| database.append(&id, &text(entry)));
                json!([])
            }
            "commit" if params["version"] != self.version() => json!(false),
            "commit" => {
                let key = text(&params["chat"]["sessionKey"]);
                make_current(database, &draft_key, &key, &id, &text(&params["row"]));
                json!(true)
            }
            "discard" => {
                self.discard(&text(&params["sessionKey"]));
                Value::Null
            }
            other => panic!("{other} was called"),
        };
        json!({"result": result})
    }

    fn version(&self) -> String {
        let sql = format!(
            "SELECT count(*) FROM transcript_events JOIN session_nodes ON session_id = current_session_id
             WHERE session_key = '{KEY}'"
        );
        self.database.number(&sql).to_string()
    }

    fn discard(&self, key: &str) {
        self.database.run(&format!(
            "DELETE FROM transcript_events WHERE session_id IN
               (SELECT session_id FROM session_windows WHERE session_key = '{key}');
             DELETE FROM session_windows WHERE session_key = '{key}';
             DELETE FROM session_nodes WHERE session_key = '{key}'"
        ));
    }
}

fn make_current(database: &AgentDatabaseWriter, draft_key: &str, key: &str, id: &str, row: &str) {
    database.put_row(key, id, row);
    database.run(&format!(
        "UPDATE session_windows SET session_key = '{key}' WHERE session_id = '{id}';
         DELETE FROM session_nodes WHERE session_key = '{draft_key}'"
    ));
}

struct Live {
    sandbox: Sandbox,
    gateway: StandIn,
    host: Arc<Mutex<Host>>,
}

fn add_chat(database: &AgentDatabaseWriter, id: &str, start_ms: i64, script: &str) {
    database.put_row(KEY, id, &json!({"sessionId": id, "updatedAt": start_ms}).to_string());
    entries(id, start_ms, script).iter().for_each(|entry| database.append(id, &entry.to_string()));
}

impl Live {
    fn new(script: &str) -> Self {
        let sandbox = Sandbox::new();
        let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
        add_chat(&database, "s0", STARTED_AT_MS, script);
        sandbox.migrate();
        let host = Arc::new(Mutex::new(Host { database, interference: Box::new(|_, _| None) }));
        let shared = Arc::clone(&host);
        let gateway =
            StandIn::gateway(move |method, params| shared.lock().unwrap().answer(method, params));
        sandbox.config(json!({"gateway": {"port": gateway.port, "auth": {"token": "right"}}}));
        Self { sandbox, gateway, host }
    }

    fn host(&self) -> MutexGuard<'_, Host> {
        self.host.lock().unwrap()
    }

    fn interfere(
        &self,
        with: impl FnMut(&str, &AgentDatabaseWriter) -> Option<Value> + Send + 'static,
    ) {
        self.host().interference = Box::new(with);
    }

    /// As SQLite itself reads it.
    fn remembers(&self) -> String {
        let sql = "SELECT group_concat(event_json, char(10)) FROM transcript_events
                   JOIN session_nodes ON session_id = current_session_id WHERE session_key = ?";
        remembered(
            &self.host().database.sql.query_row(sql, [KEY], |row| row.get::<_, String>(0)).unwrap(),
        )
    }

    /// Puts an empty database in its place, as OpenClaw does after a loss.
    fn lose_database(&self) {
        let mut host = self.host();
        let elsewhere = AgentDatabaseWriter::create(&self.sandbox.path("elsewhere"), "main", 23);
        let lost = std::mem::replace(&mut host.database, elsewhere).path.clone();
        // Kept until the new one exists, which then cannot get the same inode.
        std::fs::rename(&lost, self.sandbox.path("lost")).unwrap();
        host.database = AgentDatabaseWriter::create(&self.sandbox.path(".openclaw"), "main", 23);
    }

    /// Runs `command`, after which the chat `key` must not find its word "plum".
    #[track_caller]
    fn keeps_out_of_memory(&self, command: &[&str], key: &str) {
        let warning = self.sandbox.ok(command).stderr;
        assert!(warning.contains("openclaw memory forget --agent main --session"), "{warning}");
        self.does_not_recall(key);
    }

    #[track_caller]
    fn does_not_recall(&self, key: &str) {
        let request = json!({"caller": {"sessionKey": key}, "input": {"query": "plum"}});
        let found = feed(self.sandbox.command(&["plugin", "search"]), request.to_string());
        assert!(found.stdout.contains("found nothing"), "{}", found.stdout);
    }

    fn type_undo(&self, mut request: Value) -> String {
        request["sessionKey"] = KEY.into();
        feed(self.sandbox.command(&["plugin", "undo"]), request.to_string()).stdout
    }
}

#[test]
fn a_turn_in_progress_is_waited_for_and_one_that_comes_meanwhile_is_kept() {
    let live = Live::new("a /reset b");
    let mut new_turn = entries("s0", STARTED_AT_MS, "a /reset b c").split_off(6);
    let mut busy_for = 3;
    live.interfere(move |method, database| {
        if method == "state" && busy_for > 0 {
            busy_for -= 1;
            return Some(json!({"result": {"busy": true, "version": ""}}));
        }
        if method == "commit" {
            new_turn.drain(..).for_each(|entry| database.append("s0", &entry.to_string()));
        }
        None
    });
    live.sandbox.ok(&["sessions", "undo", "chat"]);
    assert_eq!(live.remembers(), "a b c");
    let appends = live.gateway.calls("clawstore.append");
    let sent = Vec::from_iter(appends.iter().map(|call| call["entries"].as_array().unwrap().len()));
    assert_eq!((sent, live.gateway.calls("clawstore.state").len()), (vec![4, 2], 5));
}

#[test]
fn a_rewind_drops_no_message_that_came_after_it_was_asked_for() {
    let live = Live::new("a b");
    let mut new_turn = entries("s0", STARTED_AT_MS, "a b c").split_off(5);
    live.interfere(move |method, database| {
        if method == "commit" {
            new_turn.drain(..).for_each(|entry| database.append("s0", &entry.to_string()));
        }
        None
    });
    live.sandbox.run(&["sessions", "rewind", "chat"]).exits(1);
    assert_eq!((&*live.remembers(), live.gateway.calls("clawstore.discard").len()), ("a b c", 1));
}

#[test]
fn a_restore_that_is_cut_short_leaves_the_chat_as_it_was_and_a_rerun_finishes_it() {
    let script = String::from_iter((0..120).map(|turn| format!("w{turn} ")));
    for calls_answered in 0..8 {
        let live = Live::new(&script);
        live.host().discard(KEY);
        let mut calls = 0;
        live.interfere(move |method, _| {
            calls += usize::from(!["connect", "health"].contains(&method));
            (calls > calls_answered).then_some(Value::Null)
        });
        let is_done = live.sandbox.run(&["sessions", "restore", "chat"]).code == 0;
        assert_eq!(is_done, calls_answered == 7, "hello, state, begin, three appends and a commit");
        if !is_done {
            assert_eq!(live.sandbox.keys(), [""; 0], "a draft is no session");
            live.interfere(|_, _| None);
            live.sandbox.ok(&["sessions", "restore", "chat"]);
        }
        assert_eq!(live.remembers(), script.trim());
        assert_eq!(live.sandbox.ok(&["sessions", "--trash", "--json"]).json()["count"], 0);
        assert_eq!(live.host().database.number("SELECT count(*) FROM session_windows"), 1);
    }
}

#[test]
fn entries_that_the_database_lacks_afterwards_are_a_failure() {
    let live = Live::new("a /reset b");
    live.interfere(|method, _| (method == "append").then(|| json!({"result": []})));
    assert_printed!(live.sandbox.run(&["sessions", "undo", "chat"]).exits(1).stderr, @r"
    error: OpenClaw's import failed: afterwards, agent:main:chat lacks 4 of its entries
    hint: clawstore still has its copy; see what `openclaw doctor` says, and try again
    ");
    live.interfere(|_, _| None);
    live.sandbox.ok(&["sessions", "undo", "chat"]);
    assert_eq!(live.remembers(), "b");
}

#[test]
fn a_deleted_chat_comes_back_under_its_id_and_is_no_conflict() {
    let live = Live::new("a b");
    let events = Vec::from_iter(entries("s0", STARTED_AT_MS, "a b").iter().map(Value::to_string));
    let events = Vec::from_iter(events.iter().map(String::as_str));
    // The row goes before the archive appears, so the trash has the transcript by its own name.
    live.host().discard(KEY);
    live.sandbox.run(&["sessions"]);
    live.host().database.add_archive(KEY, "s0", &events);
    live.sandbox.run(&["sessions", "--trash"]);
    assert_eq!(live.sandbox.ok(&["sessions", "restore", KEY]).stderr, "");
    assert_eq!(live.remembers(), "a b");
    let listing = live.sandbox.ok(&["sessions", "--json"]);
    assert_eq!(listing.each("sessions", "sessionId"), ["s0"]);
    assert_eq!(listing.stderr, "");
    assert_eq!(live.sandbox.ok(&["sessions", "--trash", "--json"]).json()["count"], 0);
}

#[test]
fn an_agent_that_the_gateways_cached_health_lacks_is_asked_for_afresh() {
    let live = Live::new("a /reset b");
    let older_agent = live.sandbox.path(".openclaw/other.sqlite");
    let mut cached = Some(json!({"agents": [{"sessions": {"path": older_agent}}]}));
    live.interfere(move |method, _| cached.take_if(|_| method == "health"));
    live.sandbox.ok(&["sessions", "undo", KEY]);
    assert_eq!(live.remembers(), "a b");
    assert_eq!(live.gateway.calls("health")[..2], [json!({}), json!({"probe": true})]);
}

#[test]
fn a_lost_chat_is_joined_to_its_newer_turns() {
    let live = Live::new("a");
    live.lose_database();
    add_chat(&live.host().database, "s1", STARTED_AT_MS + 1000, "b");
    live.sandbox.run(&["sessions"]).exits(3);
    let said = live.sandbox.ok(&["sessions", "restore", "--all"]).stdout;
    insta::assert_snapshot!(said, @"Restored agent:main:chat, and kept what was said since.");
    assert_eq!(live.remembers(), "a b");
    live.sandbox.ok(&["sessions"]);
}

#[test]
fn without_a_plugin_that_can_write_the_hint_is_restart() {
    let live = Live::new("a /reset b");
    for hello in [
        json!({"error": {"code": "INVALID_REQUEST", "message": "unknown method"}}),
        json!({"error": {"code": "UNAVAILABLE", "message": "this OpenClaw has no function for open"}}),
        json!({"result": 99}),
    ] {
        live.interfere(move |method, _| (method == "hello").then(|| hello.clone()));
        for command in ["undo", "rewind"] {
            let refused = live.sandbox.run(&["sessions", command, "chat"]).exits(1);
            assert!(refused.stderr.contains("hint: add --restart"), "{}", refused.stderr);
        }
    }
    assert_eq!(live.remembers(), "b");
}

#[test]
fn the_chat_command_is_for_the_owner_and_needs_no_secret_that_we_can_read() {
    let live = Live::new("a /reset b");
    let auth = json!({"token": {"source": "store", "provider": "default", "id": "TOKEN"}});
    live.sandbox.config(json!({"gateway": {"port": live.gateway.port, "auth": auth}}));
    let owner = json!({"senderIsOwner": true, "token": "right"});
    let mut answers = [
        json!({"token": "right"}),
        json!({"senderIsOwner": false, "token": "right"}),
        json!({"senderIsOwner": true, "token": "right", "args": "agent:main:other"}),
        json!({"senderIsOwner": true, "token": "wrong"}),
    ]
    .map(|request| live.type_undo(request))
    .concat();
    assert_eq!(live.remembers(), "b");
    answers += &live.type_undo(owner.clone());
    answers += &live.type_undo(owner);
    assert_eq!(live.remembers(), "a b");
    insta::with_settings!({filters => vec![(r"\d+d ago", "AGE")]}, {
        insta::assert_snapshot!(answers, @r"
        Only the owner can use /undo.
        Only the owner can use /undo.
        /undo acts on this chat and takes no arguments, so nothing was changed.
        The undo failed, but nothing is lost. The Gateway's log says why.
        Undid the reset (AGE) and brought back 2 messages.
        There is nothing to undo in this chat.
        ");
    });
}

#[test]
fn a_long_past_before_the_last_reset_is_sent_only_once_it_is_asked_for() {
    let past = String::from_iter((0..150).map(|turn| format!("w{turn} ")));
    let live = Live::new(&format!("old /reset {past} /reset a /reset b"));
    live.sandbox.ok(&["sessions", "undo", "chat"]);
    assert_eq!(live.remembers(), "a b");
    assert_eq!(live.gateway.calls("clawstore.append").len(), 1);
    for remembers in [format!("{past}a b"), format!("old {past}a b")] {
        let undone = live.sandbox.ok(&["sessions", "undo", "chat", "--json"]).json();
        assert_eq!((&undone["undone"], live.remembers()), (&json!("reset"), remembers));
    }
    live.sandbox.run(&["sessions", "undo", "chat"]).exits(1);
}

#[test]
fn a_chat_that_was_kept_out_of_memory_stays_out_under_its_new_id() {
    for command in ["undo", "rewind", "repair"] {
        let live = Live::new("plum /reset plum b");
        let stray = json!({"role": "toolResult", "toolCallId": "gone", "content": []});
        let stray = json!({"type": "message", "id": "x", "message": stray});
        live.host().database.append("s0", &stray.to_string());
        live.host().database.forget("s0");
        live.keeps_out_of_memory(&["sessions", command, "chat"], KEY);
    }
}

#[test]
fn the_chat_command_says_when_openclaw_has_to_be_told_to_forget_again() {
    let live = Live::new("plum /reset b");
    live.host().database.forget("s0");
    let answer = live.type_undo(json!({"senderIsOwner": true, "token": "right"}));
    assert!(answer.contains("`openclaw memory forget`"), "{answer}");
}

#[test]
fn a_chat_stays_out_of_memory_if_its_undo_is_cut_short_after_the_commit() {
    let live = Live::new("plum /reset plum b");
    live.host().database.forget("s0");
    live.interfere(|method, database| {
        (method == "commit").then(|| {
            let sql =
                "SELECT session_key, session_id FROM session_windows WHERE session_id != 's0'";
            let (draft_key, id): (String, String) =
                database.sql.query_row(sql, [], |row| row.try_into()).unwrap();
            make_current(database, &draft_key, KEY, &id, &json!({"sessionId": id}).to_string());
            Value::Null
        })
    });
    live.sandbox.run(&["sessions", "undo", "chat"]).exits(1);
    assert_eq!(live.remembers(), "plum plum b");
    live.does_not_recall(KEY);

    let doctor = || live.sandbox.ok(&["doctor", "--json"]);
    assert_eq!(doctor().warnings(), ["forget_again"]);
    let id = live.sandbox.ok(&["sessions", "--json"]).each("sessions", "sessionId")[0].clone();
    live.host().database.forget(&id);
    assert_eq!(doctor().warnings(), [""; 0]);
}

#[test]
fn a_generation_that_was_kept_out_of_memory_stays_out_as_a_session_of_its_own() {
    for is_migrated in [true, false] {
        let live = Live::new("plum");
        if !is_migrated {
            std::fs::remove_dir_all(live.sandbox.path(STORE)).unwrap();
        }
        add_chat(&live.host().database, "s1", STARTED_AT_MS + 1000, "b");
        live.host().database.forget("s0");
        live.keeps_out_of_memory(&["sessions", "restore", "s0", "--as", "old"], "agent:main:old");
    }
}

#[test]
fn a_chat_that_was_kept_out_of_memory_stays_out_after_the_database_was_lost() {
    let live = Live::new("plum");
    live.host().database.forget("s0");
    live.sandbox.ok(&["doctor", "--fix"]);
    live.lose_database();
    live.keeps_out_of_memory(&["sessions", "restore", "--all"], KEY);
}

#[test]
fn a_generation_that_only_the_store_has_is_copied_and_is_no_conflict() {
    let live = Live::new("a");
    add_chat(&live.host().database, "s1", STARTED_AT_MS + 1000, "b");
    live.sandbox.ok(&["backup", "usb"]);
    live.lose_database();
    std::fs::remove_dir_all(live.sandbox.path(STORE)).unwrap();
    live.sandbox.ok(&["sessions", "restore", "--all", "--from", "usb"]);
    assert_eq!(live.sandbox.ok(&["sessions", "restore", "s0", "--as", "old"]).stderr, "");
    assert_eq!(live.sandbox.ok(&["sessions", "show", "old"]).stdout.matches("    a\n").count(), 1);
    live.sandbox.ok(&["sessions", "undo", "chat"]);
    assert_eq!(live.remembers(), "a b", "the chat still has its earlier generation");
}

#[test]
fn commands_that_openclaw_answered_by_itself_are_no_turns() {
    let live = Live::new("a b");
    for (id, message) in [
        ("command", json!({"role": "user", "content": "/status"})),
        ("notice", json!({"role": "assistant", "model": "gateway-injected", "content": "ok"})),
    ] {
        let entry = json!({"type": "message", "id": id, "message": message});
        live.host().database.append("s0", &entry.to_string());
    }
    live.sandbox.ok(&["sessions", "rewind", "chat"]);
    assert_eq!(live.remembers(), "a");
}

#[test]
fn a_deletion_from_the_database_says_what_no_restore_brings_back() {
    let live = Live::new("a b");
    live.interfere(|method, _| {
        (method == "sessions.delete").then(|| json!({"ok": true, "deleted": true}))
    });
    let deleted = live.sandbox.ok(&["sessions", "delete", KEY, "--yes"]);
    assert!(deleted.stderr.contains("git worktree"), "{deleted:?}");
}
