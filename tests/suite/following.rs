//! A store that follows OpenClaw's database: changes go through its import, and a loss is put back.

use std::fs;

use clawstore::session::clock::DAY_MS;
use serde_json::{Value, json};

use crate::agent_database::AgentDatabaseWriter;
use crate::sandbox::{STORE, Sandbox, holders, message, transcript};

const AGENT: &str = ".openclaw/agents/main/agent";
const HAND_BACK: &[&str] = &["doctor", "--fix", "--hand-back", "--json"];
const RESTORE_ALL: &[&str] = &["sessions", "restore", "--all"];

fn key(rest: &str) -> String {
    format!("agent:main:{rest}")
}

fn new_database(sandbox: &Sandbox) -> AgentDatabaseWriter {
    AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23)
}

fn add(sandbox: &Sandbox, database: &AgentDatabaseWriter, rest: &str, id: &str, messages: &[&str]) {
    database.put_row(
        &key(rest),
        id,
        &json!({"sessionId": id, "updatedAt": sandbox.now_ms}).to_string(),
    );
    transcript(id, messages).lines().for_each(|event| database.append(id, event));
}

/// Four chats, `chat:0` to `chat:3`, each with its word.
fn install() -> (Sandbox, AgentDatabaseWriter) {
    let sandbox = Sandbox::new();
    let database = new_database(&sandbox);
    sandbox.write(&format!("{AGENT}/openclaw-agent.sqlite.lock"), "");
    for number in 0..4 {
        add(
            &sandbox,
            &database,
            &format!("chat:{number}"),
            &format!("s{number}"),
            &[&format!("word{number}"), "noted"],
        );
    }
    (sandbox, database)
}

/// As OpenClaw's Gateway does it.
fn delete(database: &AgentDatabaseWriter, number: usize) {
    let id = format!("s{number}");
    let events = transcript(&id, &[&format!("word{number}"), "noted"]);
    database.add_archive(&key(&format!("chat:{number}")), &id, &Vec::from_iter(events.lines()));
    database.run(&format!(
        "DELETE FROM session_nodes WHERE current_session_id = '{id}';
         DELETE FROM session_windows WHERE session_id = '{id}';
         DELETE FROM transcript_events WHERE session_id = '{id}'"
    ));
}

fn lose(database: AgentDatabaseWriter) {
    let path = database.path.clone();
    drop(database);
    fs::remove_file(path).unwrap();
}

/// The row of a key and its current events, read from the database by SQLite itself.
fn in_openclaw(database: &AgentDatabaseWriter, rest: &str) -> (Value, String) {
    let sql = "SELECT entry_json, (SELECT group_concat(event_json, char(10)) FROM transcript_events
               WHERE session_id = current_session_id) FROM session_nodes WHERE session_key = ?";
    let (row, events): (String, _) =
        database.sql.query_row(sql, [key(rest)], |row| row.try_into()).unwrap();
    (serde_json::from_str(&row).unwrap(), events)
}

fn staged_files(sandbox: &Sandbox) -> Vec<String> {
    let names = crate::sandbox::read_tree(&sandbox.path(AGENT)).into_keys();
    names.filter(|name| !name.starts_with("openclaw-agent.sqlite")).collect()
}

fn trash(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.run(&["sessions", "--trash", "--json"]).json()["sessions"].as_array().unwrap().clone()
}

#[test]
fn a_restore_succeeds_only_when_the_database_has_every_message() {
    let (sandbox, database) = install();
    sandbox.migrate();
    delete(&database, 1);
    let restore = ["sessions", "restore", "chat:1"];
    assert_printed!(sandbox.run(&restore).exits(1).stderr, @r"
    error: this needs OpenClaw's own command, and there is no program openclaw
    hint: run this again with `openclaw` on PATH or with --openclaw PATH; if OpenClaw runs in a container, run clawstore in that container; nothing was changed
    ");
    for (outcome, said) in [(Some(7), "the stand-in says 7"), (Some(0), "is not in the database")] {
        assert!(sandbox.run_importing(&restore, |_| outcome).exits(1).stderr.contains(said));
        assert_eq!((staged_files(&sandbox), trash(&sandbox).len()), (vec![], 1));
    }
    sandbox.ok_importing(&database, &restore);
    assert!(in_openclaw(&database, "chat:1").1.contains("noted"));
    assert_eq!((staged_files(&sandbox), trash(&sandbox)), (vec![], vec![]));
    assert_eq!(sandbox.ok(&["doctor", "--json"]).warnings(), [""; 0]);
}

#[test]
fn an_import_that_drops_messages_is_a_failure_and_our_copy_keeps_them() {
    let (sandbox, database) = install();
    sandbox.migrate();
    delete(&database, 1);
    let restore = ["sessions", "restore", "chat:1"];
    let half = |_: &_| {
        add(&sandbox, &database, "chat:1", "s1", &["word1"]);
        Some(0)
    };
    assert_printed!(sandbox.run_importing(&restore, half).exits(1).stderr, @r"
    error: OpenClaw's import failed: afterwards, agent:main:chat:1 lacks some of its messages
    hint: clawstore still has its copy; see what `openclaw doctor` says, and try again
    ");

    assert!(holders(&sandbox.export(), "noted").iter().any(|name| name.starts_with("s1.jsonl.")));
}

#[test]
fn what_a_killed_import_has_staged_is_out_of_the_gateways_way_and_the_next_command_clears_it() {
    let (sandbox, database) = install();
    sandbox.migrate();
    delete(&database, 1);
    sandbox.run_importing(&["sessions", "restore", "chat:1"], |_| None);
    assert!(staged_files(&sandbox).contains(&"sessions.json".to_owned()));
    assert!(!sandbox.file("sessions.json").exists());
    sandbox.ok(&["sessions"]);
    assert_eq!((staged_files(&sandbox), trash(&sandbox).len()), (vec![], 1));
}

#[test]
fn a_file_that_took_the_place_of_a_staged_one_is_not_cleared() {
    let (sandbox, database) = install();
    sandbox.migrate();
    delete(&database, 1);
    sandbox.run_importing(&["sessions", "restore", "chat:1"], |_| None);
    let own = transcript("s1", &["the user's own"]);
    sandbox.write(&format!("{AGENT}/s1.jsonl"), &own);
    let imported =
        format!("{AGENT}/../session-sqlite-import-archive/key.s1.jsonl.imported-9999999999999");
    sandbox.write(&imported, &own);
    sandbox.run(&["sessions"]);
    assert_eq!(staged_files(&sandbox), ["s1.jsonl"]);
    assert!(sandbox.path(&imported).exists());
}

#[test]
fn a_restore_never_overwrites_a_live_row_or_mixes_two_transcripts() {
    let (sandbox, database) = install();
    sandbox.migrate();
    delete(&database, 1);
    sandbox.keys();
    add(&sandbox, &database, "chat:1", "new", &["a new start"]);
    add(&sandbox, &database, "other", "s1", &["the same id"]);
    let refused = sandbox.run_importing(&["sessions", "restore", "chat:1"], |_| panic!("imported"));
    assert_printed!(refused.exits(1).stderr, @r"
    error: agent:main:chat:1 is in use
    hint: if that chat was deleted and has begun again, `clawstore sessions undo agent:main:chat:1` joins the two. To put the old conversation beside the new one or in its place, restore it alone, by its key or id, and add `--as NEW_KEY` or --replace. To restore the other sessions of a --run, add --skip-taken
    ");
    sandbox.ok_importing(&database, &["sessions", "restore", "chat:1", "--as", "old"]);
    assert!(in_openclaw(&database, "old").1.contains("word1"));
    assert!(!in_openclaw(&database, "other").1.contains("word1"));
    assert_eq!(in_openclaw(&database, "chat:1").0["sessionId"], "new");
}

#[test]
fn a_trim_and_a_repair_become_the_next_generation_before_and_after_a_migration() {
    for is_migrated in [false, true] {
        let (sandbox, database) = install();
        let stray = json!({"type": "message", "id": "x", "parentId": "m1", "message": {"role": "toolResult", "toolCallId": "gone"}});
        database.append("s2", &stray.to_string());
        if is_migrated {
            sandbox.migrate();
        }
        sandbox.ok_importing(&database, &["sessions", "compact", "chat:1", "--max-lines", "2"]);
        sandbox.ok_importing(&database, &["sessions", "repair", "chat:2"]);
        for (rest, before, gone) in
            [("chat:1", "s1", "word1"), ("chat:2", "s2", "\"role\":\"toolResult\"")]
        {
            let (row, events) = in_openclaw(&database, rest);
            assert_eq!(row["previousSessionId"], before);
            assert!(
                events.contains(row["sessionId"].as_str().unwrap()) && events.contains("noted")
            );
            assert!(!events.contains(gone), "{events}");
        }
        assert!(sandbox.ok(&["sessions", "show", "s1"]).stdout.contains("word1"));
    }
}

#[test]
fn a_loss_raises_the_alarm_until_all_is_back_and_newer_chats_stay() {
    let (sandbox, database) = install();
    sandbox.migrate();
    lose(database);
    let alarms = || {
        for command in [&["sessions"][..], &["verify"], &["doctor"], &["backup", "nightly"]] {
            let run = sandbox.run(command).exits(3);
            assert!((run.stdout + &run.stderr).contains("restore --all"), "{command:?}");
        }
    };
    alarms();
    let database = new_database(&sandbox);
    add(&sandbox, &database, "chat:0", "after", &["after the loss"]);
    alarms();
    crate::cleanup::clean_after(&sandbox, 0);
    assert!(trash(&sandbox).iter().all(|entry| entry["keptUntil"].is_null()));

    sandbox.ok_importing(&database, RESTORE_ALL);
    let joined = in_openclaw(&database, "chat:0").1;
    assert!(joined.find("word0").unwrap() < joined.find("after the loss").unwrap());
    assert!(in_openclaw(&database, "chat:3").1.contains("word3"));
    assert_eq!((sandbox.keys().len(), trash(&sandbox)), (4, vec![]));
    assert_printed!(sandbox.ok(RESTORE_ALL).stdout, @"clawstore knows of no lost session, so nothing was restored. `clawstore sessions --trash` lists those that were removed. If the store was lost too, add `--from DIR` with your backup.");
}

#[test]
fn an_old_archive_or_copy_does_not_pass_a_lost_chat_off_as_deleted() {
    for was_set_aside in [false, true] {
        let (sandbox, database) = install();
        let archive = |number: usize, why: &str| {
            let name = format!("s{number}.jsonl.{why}.2026-01-02T03-04-05.678Z");
            sandbox.put(&name, transcript(&format!("s{number}"), &[&format!("word{number}")]));
        };
        // Two chats were deleted once and restored, and one was trimmed.
        archive(0, "deleted");
        archive(1, "deleted");
        archive(2, "bak");
        let path = database.path.clone();
        if was_set_aside {
            drop(database);
            fs::rename(&path, format!("{}.corrupt-1700000000000", path.display())).unwrap();
        } else {
            sandbox.migrate();
            // This one is deleted after the store's last look, and so stays deleted.
            archive(3, "deleted");
            lose(database);
        }
        let database = new_database(&sandbox);
        add(&sandbox, &database, "chat:0", "after", &["after the loss"]);
        sandbox.run(&["doctor", "--fix"]).exits(3);

        sandbox.ok_importing(&database, RESTORE_ALL);
        for number in 0..3 {
            let events = in_openclaw(&database, &format!("chat:{number}")).1;
            assert!(events.contains(&format!("word{number}")), "{was_set_aside}: {events}");
        }
        assert_eq!(sandbox.keys().len(), 3 + usize::from(was_set_aside));
    }
}

#[test]
fn a_restore_says_how_openclaw_gets_back_files_that_were_all_removed() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["hello"]);
    sandbox.migrate();
    fs::remove_dir_all(sandbox.file("")).unwrap();
    assert_printed!(sandbox.run(RESTORE_ALL).exits(1).stderr, @r"
    error: nothing was restored: the sessions of agent main are safe in the store, which now owns them
    hint: to give them to OpenClaw, run `clawstore doctor --fix --hand-back --agent main` while its Gateway is stopped
    ");
    assert_eq!(sandbox.ok(HAND_BACK).warnings(), [""; 0]);
    assert!(fs::read_to_string(sandbox.file("s.jsonl")).unwrap().contains("hello"));
    sandbox.session("chat:new", "n", 0, &["OpenClaw goes on"]);
    assert_eq!(sandbox.ok(&["status", "--json"]).each("stores", "owner"), ["openclaw"]);
}

#[test]
fn a_bots_sessions_are_handed_to_an_openclaw_that_never_had_any() {
    let sandbox = Sandbox::new();
    let say = crate::ingest::event("message", json!({"sessionKey": "chat:1", "text": "said here"}));
    sandbox.ingest(&[say]);
    assert_eq!(sandbox.ok(HAND_BACK).warnings(), [""; 0]);
    assert_eq!(sandbox.ok(&["status", "--json"]).each("stores", "owner"), ["openclaw"]);
    fs::remove_dir_all(sandbox.path(crate::sandbox::STORE)).unwrap();
    assert!(sandbox.ok(&["sessions", "show", "chat:1"]).stdout.contains("said here"));
}

#[test]
fn a_store_that_took_over_hands_all_back_if_the_database_has_gone_since() {
    let (sandbox, database) = install();
    sandbox.take_over();
    drop(database);
    fs::remove_dir_all(sandbox.path(AGENT)).unwrap();
    let staged = std::cell::Cell::new(false);
    let run = sandbox.run_importing(HAND_BACK, |_| {
        staged.set(true);
        Some(1)
    });
    assert!(staged.get(), "{run:?}");
    // The import has failed, so the alarm advises the restore that finishes the work.
    let listing = sandbox.run(&["sessions"]).exits(3);
    assert!(listing.stderr.contains("has lost 4 session(s)"), "{listing:?}");
}

#[test]
fn removing_all_of_the_originals_after_a_migration_is_no_alarm() {
    let (sandbox, database) = install();
    sandbox.migrate();
    drop(database);
    fs::remove_dir_all(sandbox.path(AGENT)).unwrap();
    assert_printed!(sandbox.ok(&["sessions"]).stderr, @"warning: ~/.openclaw/agents/main/agent/openclaw-agent.sqlite: OpenClaw's sessions are gone, and the store has them; run `clawstore sessions restore --all` to put them back, or if you no longer use OpenClaw, `clawstore doctor --fix --take-over` [sessions_lost]");
    assert_eq!(sandbox.ok(&["doctor", "--fix", "--take-over", "--json"]).warnings(), [""; 0]);
    sandbox.ok(&["sessions", "delete", "chat:1", "--yes"]);
}

#[test]
fn handing_back_gives_openclaw_what_was_written_since_the_take_over() {
    let (sandbox, database) = install();
    sandbox.ok(&["doctor", "--fix", "--take-over"]);
    let say =
        |rest| crate::ingest::event("message", json!({"sessionKey": rest, "text": "said here"}));
    sandbox.ingest(&[say("chat:1"), say("chat:new")]);
    sandbox.run_importing(HAND_BACK, |_| Some(1)).exits(1);
    sandbox.ingest(&[say("chat:2")]);

    let done = sandbox.ok_importing(&database, HAND_BACK);
    assert_eq!((done.warnings(), &done.json()["stores"][0]["follows"]), (vec![], &json!(true)));
    for rest in ["chat:1", "chat:2", "chat:new"] {
        assert!(in_openclaw(&database, rest).1.contains("said here"), "{rest}");
    }
    assert!(in_openclaw(&database, "chat:1").1.contains("word1"));
    assert_eq!(in_openclaw(&database, "chat:0").0["sessionId"], "s0");
}

#[test]
fn a_chat_that_was_kept_out_of_memory_stays_out_when_it_is_handed_back() {
    let (sandbox, database) = install();
    database.forget("s1");
    sandbox.ok(&["doctor", "--fix", "--take-over"]);
    sandbox.ingest(&[crate::ingest::event(
        "message",
        json!({"sessionKey": "chat:1", "text": "plum"}),
    )]);
    let done = sandbox.ok_importing(&database, HAND_BACK);
    assert_eq!(done.warnings(), ["forget_again"]);
    let request =
        json!({"caller": {"sessionKey": "agent:main:chat:1"}, "input": {"query": "plum"}});
    let found = crate::ingest::feed(sandbox.command(&["plugin", "search"]), request.to_string());
    assert!(found.stdout.contains("found nothing"), "{}", found.stdout);
}

#[test]
fn a_file_from_the_upgrade_to_sqlite_does_not_hide_the_loss_of_a_chat_that_has_gone_on() {
    let (sandbox, database) = install();
    let moved_aside = format!("{AGENT}/../session-sqlite-import-archive/key.s1.jsonl.imported-1");
    sandbox.write(&moved_aside, transcript("s1", &["word1"]));
    sandbox.migrate();
    lose(database);
    let database = new_database(&sandbox);
    add(&sandbox, &database, "chat:1", "new", &["afresh"]);
    sandbox.ok_importing(&database, RESTORE_ALL);
    let events = in_openclaw(&database, "chat:1").1;
    assert!(events.contains("noted") && events.contains("afresh"), "{events}");
}

#[test]
fn a_chat_that_has_lost_its_header_is_given_to_the_import_with_one() {
    let (sandbox, database) = install();
    database.run(
        "DELETE FROM transcript_events WHERE session_id = 's1' AND event_json LIKE '%\"version\"%'",
    );
    sandbox.run(&["doctor", "--fix"]);
    lose(database);
    let database = new_database(&sandbox);
    sandbox.ok_importing(&database, RESTORE_ALL);
    let events = in_openclaw(&database, "chat:1").1;
    assert!(events.starts_with(r#"{"type":"session""#) && events.contains("word1"), "{events}");
}

#[test]
fn an_accepted_loss_is_ordinary_trash() {
    let (sandbox, database) = install();
    sandbox.migrate();
    lose(database);
    let said = sandbox.ok(&["doctor", "--fix", "--accept-loss"]).stderr;
    assert_printed!(said, @"Accepted the loss of 4 sessions. Nothing was erased: see `clawstore sessions --trash`.");
    sandbox.ok(&["sessions"]);
    assert_eq!((sandbox.keys().len(), trash(&sandbox).len()), (0, 4));
}

#[test]
fn a_backup_made_before_any_migration_brings_back_all_but_what_was_deleted_on_purpose() {
    for loses_the_folder_too in [false, true] {
        let (sandbox, database) = install();
        sandbox.ok(&["backup", "nightly"]);
        assert!(!sandbox.path(STORE).exists());
        database.append("s0", message(2, "said later").trim_end());
        delete(&database, 2);
        sandbox.ok(&["backup", "nightly"]);
        delete(&database, 1);
        lose(database);
        if loses_the_folder_too {
            fs::remove_dir_all(sandbox.path(".openclaw/agents")).unwrap();
        }
        assert!(sandbox.run(&["backup", "nightly"]).exits(3).stderr.contains("--from"));

        let mut made_anew = None;
        let import = |index: &_| {
            crate::stand_in_import::import(made_anew.insert(new_database(&sandbox)), index);
            Some(0)
        };
        sandbox.run_importing(&[RESTORE_ALL, &["--from", "nightly"]].concat(), import).exits(0);
        let expected: &[_] = if loses_the_folder_too {
            &["chat:0", "chat:1", "chat:3"]
        } else {
            &["chat:0", "chat:3"]
        };
        assert_eq!(sandbox.keys(), expected);
        assert!(in_openclaw(&made_anew.unwrap(), "chat:0").1.contains("said later"));
        sandbox.ok(&["backup", "nightly"]);
    }
}

#[test]
fn our_copy_of_a_deleted_chat_expires_only_once_openclaws_archive_is_gone() {
    let (sandbox, database) = install();
    sandbox.migrate();
    delete(&database, 1);
    assert_eq!(trash(&sandbox)[0]["keptUntil"], Value::Null);
    database.run("DELETE FROM session_transcript_archives");
    fs::remove_dir_all(&database.sessions_folder).unwrap();
    let days = (trash(&sandbox)[0]["keptUntil"].as_i64().unwrap() - sandbox.now_ms) / DAY_MS;
    assert_eq!(days, 30);
}

#[test]
fn a_finished_cron_run_is_no_removal() {
    let (sandbox, database) = install();
    add(&sandbox, &database, "cron:job:run:r", "r", &["working"]);
    sandbox.migrate();
    database.run("DELETE FROM session_nodes WHERE current_session_id = 'r'; DELETE FROM session_windows WHERE session_id = 'r'");
    database.put_row(&key("cron:job"), "r", r#"{"sessionId":"r"}"#);
    assert_eq!(trash(&sandbox), [Value::Null; 0]);
    assert_eq!(holders(&sandbox.export(), "working"), ["r.jsonl"]);
}

#[test]
fn the_store_of_a_deleted_agent_and_a_transcript_without_a_row_are_findings() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["hello"]);
    sandbox.put("stray.jsonl", transcript("stray", &["nobody's"]));
    let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "gone", 23);
    database.put_row("agent:gone:main", "g", r#"{"sessionId":"g"}"#);
    sandbox.ok(&["sessions", "cleanup", "--dry-run", "--agent", "gone"]);
    sandbox.migrate();
    lose(database);
    assert_eq!(sandbox.ok(&["sessions", "--agent", "gone", "--json"]).json()["count"], 1);
    let codes = sandbox.ok(&["doctor", "--json"]).each("findings", "code");
    for code in ["store_of_deleted_agent", "transcripts_without_row"] {
        assert!(codes.contains(&code.to_owned()), "{codes:?}");
    }
}

#[test]
fn du_divides_the_database_as_sqlite_does() {
    let (sandbox, database) = install();
    database.append("s0", message(2, &"long ".repeat(9000)).trim_end());
    database.append_trajectory("s0", &json!({"data": "x".repeat(70_000)}).to_string());
    database.run("CREATE TABLE vectors AS SELECT randomblob(300000); CREATE TABLE dropped AS SELECT randomblob(90000); DROP TABLE dropped");
    let ask = |sql: &str| database.sql.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    let of = |tables: &str| {
        ask(&format!(
            "SELECT sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name) WHERE {tables}"
        ))
    };
    let found =
        sandbox.ok(&["sessions", "du", "--json"]).json()["disks"][0]["parts"]["inDatabase"].take();
    assert_eq!(found["trajectories"], of("tbl_name LIKE 'trajectory%'"));
    assert_eq!(found["archives"], of("tbl_name LIKE '%archives'"));
    assert_eq!(
        found["sessions"],
        of("tbl_name LIKE 'transcript%' OR tbl_name IN ('session_nodes', 'session_windows')")
    );
    assert_eq!(found["freePages"], ask("PRAGMA freelist_count") * ask("PRAGMA page_size"));
    assert!(found["otherTables"].as_i64() > Some(300_000));
}

#[test]
fn a_restore_of_all_that_fails_leaves_every_session_listed() {
    let (sandbox, database) = install();
    sandbox.ok(&["doctor", "--fix", "--take-over"]);
    let event = json!({"sessionKey": "chat:ours", "text": "only here"});
    sandbox.ingest(&[crate::ingest::event("message", event)]);
    add(&sandbox, &database, "chat:theirs", "theirs", &["OpenClaw is back"]);
    let fails_and_changes_nothing = || {
        let before = sandbox.keys();
        let said = sandbox.run_importing(RESTORE_ALL, |_| Some(1)).exits(1).stderr;
        assert!(!said.contains("sessions_lost"), "it advises what has just failed: {said}");
        assert_eq!((sandbox.keys(), trash(&sandbox)), (before, vec![]));
    };
    fails_and_changes_nothing();
    sandbox.ok_importing(&database, RESTORE_ALL);
    assert!(in_openclaw(&database, "chat:ours").1.contains("only here"));
    assert_eq!(sandbox.ok(&["doctor", "--json"]).warnings(), [""; 0]);

    lose(database);
    fails_and_changes_nothing();
}

#[test]
fn a_deletion_that_the_store_never_saw_is_in_the_trash_and_comes_back_by_its_key() {
    for is_migrated in [false, true] {
        let (sandbox, database) = install();
        delete(&database, 1);
        let earlier = transcript("s9", &["an earlier generation"]);
        database.add_archive(&key("chat:1"), "s9", &Vec::from_iter(earlier.lines()));
        if is_migrated {
            sandbox.migrate();
        }
        let listed = trash(&sandbox);
        assert_eq!(Vec::from_iter(listed.iter().map(|item| &item["key"])), [&key("chat:1"); 2]);
        assert!(sandbox.run(&["sessions", "show", "chat:1"]).exits(1).stderr.contains("restore"));

        sandbox.ok_importing(&database, &["sessions", "restore", "chat:1"]);
        assert!(in_openclaw(&database, "chat:1").1.contains("word1"));
        assert_eq!(Vec::from_iter(trash(&sandbox).iter().map(|item| &item["sessionId"])), ["s9"]);
    }
}
