//! `purge` and `scrub` in OpenClaw's database.
//!
//! `CLAWSTORE_TEST_NODE` names a Node with SQLite to write it. Otherwise a script stands in.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use clawstore::session::clock::DAY_MS;
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::agent_database::AgentDatabaseWriter;
use crate::cleanup::noise;
use crate::ingest::feed;
use crate::purging::unpacked;
use crate::sandbox::{Files, Run, STORE, Sandbox, holders, message, read_tree, transcript};

const DATABASE: &str = ".openclaw/agents/main/agent/openclaw-agent.sqlite";

/// The other tables in which a conversation leaves something, with the columns that matter.
const MORE_TABLES: &str = "
    CREATE VIRTUAL TABLE session_transcript_fts USING fts5(text, session_id UNINDEXED);
    CREATE TABLE memory_index_sources (path TEXT, source TEXT);
    CREATE TABLE memory_index_chunks (path TEXT, source TEXT, hash TEXT, text TEXT, id TEXT);
    CREATE TABLE memory_index_chunks_vec_rowids (id TEXT, chunk_id INTEGER, chunk_offset INTEGER);
    CREATE TABLE memory_index_chunks_vec_chunks (chunk_id INTEGER PRIMARY KEY, validity BLOB, rowids BLOB);
    CREATE TABLE memory_index_chunks_vec_vector_chunks00 (rowid PRIMARY KEY, vectors BLOB);
    CREATE VIRTUAL TABLE memory_index_chunks_fts USING fts5(text, path UNINDEXED);
    CREATE TABLE memory_session_tombstones (session_id TEXT PRIMARY KEY);
    CREATE TABLE conversations (conversation_id TEXT, channel TEXT, peer_id TEXT, thread_id TEXT, label TEXT);
    CREATE TABLE session_conversations (session_id TEXT, conversation_id TEXT);
    CREATE TABLE cache_entries (key TEXT, value_json TEXT);
    CREATE TABLE session_pending_inputs (session_id TEXT, message_json TEXT);
    CREATE TABLE session_progress_cards (markdown TEXT,
        session_key TEXT REFERENCES session_nodes (session_key));";

/// An install whose sessions have a word in every place that one can reach.
struct Planted {
    sandbox: Sandbox,
    /// The part of each key after `agent:main:`, with the word that only its session has.
    chats: Vec<(String, String)>,
}

impl Planted {
    fn new(schema: u32, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let sandbox = Sandbox::new();
        let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", schema);
        database.run(MORE_TABLES);
        let mut chats = Vec::new();
        for rest in ["main", "telegram:direct:1", "telegram:direct:2", "hook:deleted"] {
            let word = String::from_iter((0..14).map(|_| random.lowercase()));
            plant(&sandbox, &database, schema, rest, &word, &mut random);
            chats.push((rest.to_owned(), word));
        }
        // One group of eight vectors, each of which spells its passage's word. Six are in use.
        database.run(
            "INSERT INTO memory_index_chunks_vec_rowids SELECT id, 1, rowid - 1 FROM memory_index_chunks;
             INSERT INTO memory_index_chunks_vec_chunks VALUES (1, x'3f', zeroblob(64));
             INSERT INTO memory_index_chunks_vec_vector_chunks00
               SELECT 1, CAST(group_concat(text, '') || printf('%28s', '') AS BLOB) FROM memory_index_chunks",
        );
        database.run(
            "ALTER TABLE session_nodes ADD COLUMN label TEXT;
             ALTER TABLE session_nodes ADD COLUMN display_name TEXT;
             ALTER TABLE session_windows ADD COLUMN display_name TEXT;
             ALTER TABLE session_windows ADD COLUMN primary_conversation_id TEXT;
             UPDATE session_nodes SET label = entry_json ->> 'label'",
        );
        Self { sandbox, chats }
    }

    /// The binary, with a `node` on its `PATH`.
    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.with_stand_in(args);
        if let Some(node) = std::env::var_os("CLAWSTORE_TEST_NODE") {
            command.env("PATH", std::path::Path::new(&node).parent().unwrap());
        }
        command
    }

    fn with_stand_in(&self, args: &[&str]) -> Command {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/stand_in_node.py");
        let node = self.sandbox.path("bin/node");
        self.sandbox.write(
            "bin/node",
            format!("#!/bin/sh\nPATH=/usr/bin:/bin exec python3 '{script}' \"$@\"\n"),
        );
        std::fs::set_permissions(node, std::fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = self.sandbox.command(args);
        command.env("PATH", self.sandbox.path("bin"));
        command
    }

    fn run(&self, args: &[&str]) -> Run {
        self.command(args).output().unwrap().into()
    }

    /// The files that have the word, raw or compressed. An index stores a word without the start
    /// that it shares with the one before.
    fn holders_of(&self, word: &str) -> Vec<String> {
        let files = unpacked(self.sandbox.files());
        let mut names = Vec::from_iter(holders(&files, &word[3..]).into_iter().map(String::from));
        names.dedup();
        names
    }

    fn sql(&self, query: &str) -> String {
        let database = Connection::open(self.sandbox.path(DATABASE)).unwrap();
        database.query_row(query, [], |row| row.get(0)).unwrap()
    }

    /// The exported logs that do not belong to the generations of `rest`.
    fn export_without(&self, rest: &str) -> Files {
        let mut files = self.sandbox.export();
        files.retain(|name, _| !name.starts_with(&id_of(rest, "")) && name != "sessions.json");
        files
    }
}

fn id_of(rest: &str, generation: &str) -> String {
    format!("{}-{generation}", rest.replace(':', "-"))
}

fn plant(
    sandbox: &Sandbox,
    database: &AgentDatabaseWriter,
    schema: u32,
    rest: &str,
    word: &str,
    random: &mut fastrand::Rng,
) {
    let key = format!("agent:main:{rest}");
    let events_of = |id: &str, random: &mut fastrand::Rng| {
        let said = format!("{} {word} in {id}", "padding ".repeat(random.usize(..900)));
        let call =
            json!({"type": "toolCall", "id": "c", "name": word, "arguments": {word: [word]}});
        let thinking = json!({"type": "thinking", "thinking": word});
        let result = json!([{"type": "text", "text": json!({"found": word}).to_string()}]);
        let more = [
            json!({"role": "assistant", "content": [thinking, call], "model": "m", "usage": {"input": 1}}),
            json!({"role": "toolResult", "toolCallId": "c", "content": result}),
        ];
        let more = more.iter().zip(1..).map(|(message, n)| {
            let (id, parent) =
                (format!("{id}{n}"), if n == 1 { "m0".into() } else { format!("{id}1") });
            json!({"type": "message", "id": id, "parentId": parent, "message": message}).to_string()
        });
        Vec::from_iter(transcript(id, &[&said]).lines().map(String::from).chain(more))
    };
    let insert = |sql: &str, values: &[&str]| {
        database.sql.execute(sql, rusqlite::params_from_iter(values)).unwrap();
    };

    let deleted = id_of(rest, "deleted");
    let events = events_of(&deleted, random);
    database.add_archive(&key, &deleted, &Vec::from_iter(events.iter().map(String::as_str)));
    // What a deletion leaves in the index and in free pages.
    insert("INSERT INTO session_transcript_fts VALUES (?, ?)", &[&events[1], &deleted]);
    insert("DELETE FROM session_transcript_fts WHERE session_id = ?", &[&deleted]);
    let chat = "INSERT INTO conversations VALUES (?, 'hook', ?, NULL, ?)";
    insert(chat, &[rest, rest.rsplit(':').next().unwrap(), word]);
    if rest == "hook:deleted" {
        return;
    }

    let (earlier, current) = (id_of(rest, "earlier"), id_of(rest, "current"));
    let row = json!({
        "sessionId": current, "previousSessionId": earlier, "updatedAt": sandbox.now_ms,
        "label": word, "metadata": {"id": word},
    });
    database.put_row(&key, &current, &row.to_string());
    database.add_window(&key, &earlier);
    insert("INSERT INTO session_conversations VALUES (?, ?)", &[&current, rest]);
    insert("INSERT INTO session_progress_cards VALUES (?, ?)", &[word, &key]);
    for id in [&earlier, &current] {
        let events = events_of(id, random);
        for event in &events {
            if schema == 23 && random.bool() {
                database.append_compressed(id, event);
            } else {
                database.append(id, event);
            }
        }
        let prompt =
            json!({"type": "prompt.submitted", "data": {"prompt": json!([word]).to_string()}});
        database.append_trajectory(id, &prompt.to_string());
        let (path, cell) = (format!("sessions/main/{id}.jsonl"), json!([word]).to_string());
        insert("INSERT INTO memory_index_sources VALUES (?, 'sessions')", &[&path]);
        insert(
            "INSERT INTO memory_index_chunks VALUES (?, 'sessions', '', ?, ?)",
            &[&path, word, id],
        );
        insert("INSERT INTO memory_index_chunks_fts VALUES (?, ?)", &[word, &path]);
        insert("INSERT INTO cache_entries VALUES (?, ?)", &[&path, &cell]);
        insert("INSERT INTO session_pending_inputs VALUES (?, ?)", &[id, &cell]);
        insert("INSERT INTO session_transcript_fts VALUES (?, ?)", &[&events[1], id]);
        if schema == 23 && *id == earlier {
            database.make_cold(id, &Vec::from_iter(events.iter().map(String::as_str)));
        }
    }

    let (draft, id) = (
        format!("agent:main:internal-session-effects:clawstore-{}", random.u64(..)),
        id_of(rest, "draft"),
    );
    database.put_row(&draft, &id, &json!({"sessionId": id}).to_string());
    events_of(&id, random).iter().for_each(|event| database.append(&id, event));

    let imported = ".openclaw/agents/main/session-sqlite-import-archive";
    sandbox.write(
        &format!("{imported}/key.{earlier}.jsonl.imported-1"),
        transcript(&earlier, &[word]),
    );
    let index = format!("{imported}/legacy-store.sessions.json.imported-1");
    let mut rows = std::fs::read(sandbox.path(&index))
        .map_or(json!({}), |text| serde_json::from_slice(&text).unwrap());
    rows[&key] = row;
    sandbox.write(&index, rows.to_string());
}

#[test]
fn no_file_has_a_word_of_what_was_erased_and_the_other_sessions_are_unchanged() {
    for seed in crate::seeds(12) {
        let mut random = fastrand::Rng::with_seed(seed);
        let planted = Planted::new([19, 23][random.usize(..2)], seed);
        let (sandbox, what) = (&planted.sandbox, format!("CLAWSTORE_TEST_SEED={seed}"));
        match seed % 3 {
            0 => {}
            1 => drop(sandbox.migrate()),
            _ => drop(sandbox.take_over()),
        }
        let owner = || sandbox.ok(&["doctor", "--json"]).json()["stores"][0]["follows"].take();
        let (rest, word) = &planted.chats[seed as usize / 3 % planted.chats.len()];
        let (others, owner_before) = (planted.export_without(rest), owner());
        assert!(others.len() > 5 && planted.holders_of(word).len() > 1, "{what}");

        let is_purge = seed % 2 == 0;
        if is_purge {
            planted.run(&["sessions", "purge", rest, "--yes"]).exits(0);
            assert_eq!(planted.holders_of(&format!("agent:main:{rest}")), [""; 0], "{what}");
        } else {
            feed(planted.command(&["sessions", "scrub", "--yes"]), word.clone()).exits(0);
            let shown = sandbox.ok(&["sessions", "show", &id_of(rest, "deleted"), "--all"]).stdout;
            assert!(shown.contains("[scrubbed] in "), "{what}: {shown}");
        }
        assert_eq!(planted.holders_of(word), [""; 0], "{what}");
        assert!(planted.export_without(rest) == others, "{what}");
        assert_eq!(owner(), owner_before, "{what}");
        assert_eq!(sandbox.keys().contains(rest), !is_purge && rest != "hook:deleted", "{what}");
        assert_eq!(planted.sql("PRAGMA integrity_check"), "ok", "{what}");
        let (_, other) = planted.chats.iter().find(|(other, _)| other != rest).unwrap();
        let vectors =
            planted.sql("SELECT hex(vectors) FROM memory_index_chunks_vec_vector_chunks00");
        assert!(vectors.contains(&data_encoding::HEXUPPER.encode(other.as_bytes())), "{what}");
        let search = format!("SELECT session_id FROM session_transcript_fts('{other}')");
        assert!(!planted.sql(&search).is_empty(), "{what}");
        assert_eq!(sandbox.ok(&["doctor", "--json"]).warnings(), [""; 0], "{what}");
    }
}

#[test]
fn a_session_id_takes_one_generation_and_the_session_goes_on() {
    for generation in ["earlier", "current"] {
        let planted = Planted::new(23, 0);
        planted.sandbox.migrate();
        let id = id_of("main", generation);
        planted.run(&["sessions", "purge", &id, "--yes"]).exits(0);
        assert_eq!(planted.holders_of(&format!("... in {id}")), [""; 0]);
        let mut left = Vec::from_iter(planted.sandbox.export().into_keys());
        left.retain(|name| {
            name.starts_with("main-") && !name.contains("trajectory") && !name.contains(".bak.")
        });
        assert_eq!(left.len(), 2, "{left:?}");
        assert!(planted.sandbox.keys().contains(&"main".to_owned()));
    }
}

#[test]
fn a_title_goes_with_its_conversation_although_the_chat_stays() {
    for name in ["main", &id_of("main", "current")] {
        let planted = Planted::new(23, 0);
        let other = id_of("telegram:direct:1", "current");
        // The other session is delivered to the same chat, as after `restore --as`.
        let titles = format!(
            "UPDATE session_nodes SET display_name = 'My first words',
               entry_json = json_set(entry_json, '$.displayName', 'My first words')
               WHERE session_key = 'agent:main:main';
             UPDATE session_windows SET display_name = 'My first words'
               WHERE session_key = 'agent:main:main';
             UPDATE conversations SET label = 'My first words' WHERE conversation_id = 'main';
             INSERT INTO session_conversations VALUES ('{other}', 'main'),
               ('{}', 'telegram:direct:1')",
            id_of("main", "current"),
        );
        Connection::open(planted.sandbox.path(DATABASE)).unwrap().execute_batch(&titles).unwrap();
        planted.sandbox.migrate();
        planted.run(&["sessions", "purge", name, "--yes"]).exits(0);
        assert_eq!(planted.holders_of("My first words"), [""; 0], "{name}");
        let kept = "SELECT label FROM conversations WHERE conversation_id = 'telegram:direct:1'";
        assert_eq!(planted.sql(kept), planted.chats[1].1, "{name}");
    }
}

#[test]
fn a_run_that_is_killed_or_finds_the_disk_full_leaves_a_sound_database_and_the_next_finishes() {
    let steps = ["BEGIN", "DELETE FROM \"transcript", "COMMIT", "VACUUM", "PRAGMA integrity_check"];
    for (number, step) in steps.into_iter().enumerate() {
        let planted = Planted::new(23, 0);
        if number % 2 == 0 {
            planted.sandbox.migrate();
        }
        let purge = ["sessions", "purge", "main", "telegram:direct:1", "hook:deleted", "--yes"];
        let mut failing = planted.with_stand_in(&purge);
        failing.env("FAIL_AT", step).env("FAIL_AS", if number < 3 { "kill" } else { "full" });
        Run::from(failing.output().unwrap()).exits(1);
        assert_eq!(planted.sql("PRAGMA integrity_check"), "ok", "{step}");
        assert!(
            planted.sandbox.ok(&["sessions", "--json"]).stdout.contains("direct:2"),
            "{step} is no loss"
        );

        planted.run(&purge).exits(0);
        for place in [0, 1, 3] {
            assert_eq!(planted.holders_of(&planted.chats[place].1), [""; 0], "{step}");
        }
    }
}

#[test]
fn a_scrub_that_is_killed_leaves_every_transcript_readable() {
    for step in ["COMMIT", "VACUUM"] {
        let planted = Planted::new(23, 0);
        let word = &planted.chats[0].1;
        let mut failing = planted.with_stand_in(&["sessions", "scrub", "--yes"]);
        failing.env("FAIL_AT", step);
        feed(failing, word.clone()).exits(1);
        planted.sandbox.ok(&["export", "out"]);
        std::fs::remove_dir_all(planted.sandbox.path("out")).unwrap();
        feed(planted.command(&["sessions", "scrub", "--yes"]), word.clone()).exits(0);
        assert_eq!(planted.holders_of(word), [""; 0], "{step}");
    }
}

fn step_for_the_database(run: Run) -> Value {
    let mut held = run.exits(3).json()["stores"][0]["stillHeldBy"].take();
    assert_eq!(held.as_array().unwrap().len(), 1, "{held}");
    assert!(held[0]["name"].as_str().unwrap().ends_with(DATABASE), "{held}");
    held[0]["step"].take()
}

#[test]
fn without_node_or_on_another_schema_the_database_is_named_and_left_as_it_is() {
    let purge = ["sessions", "purge", "hook:deleted", "--yes", "--json"];
    let planted = Planted::new(23, 0);
    planted.sandbox.migrate();
    let before = std::fs::read(planted.sandbox.path(DATABASE)).unwrap();
    insta::assert_snapshot!(step_for_the_database(planted.sandbox.run(&purge)), @r#""it is unchanged, because no Node with SQLite was found to write it; put OpenClaw's `node` on PATH, or go into its container, and run this again""#);
    assert!(std::fs::read(planted.sandbox.path(DATABASE)).unwrap() == before);
    planted.run(&purge).exits(0);
    assert_eq!(planted.holders_of(&planted.chats[3].1), [""; 0]);

    let planted = Planted::new(23, 0);
    Connection::open(planted.sandbox.path(DATABASE))
        .unwrap()
        .execute_batch("PRAGMA user_version = 22")
        .unwrap();
    let before = std::fs::read(planted.sandbox.path(DATABASE)).unwrap();
    insta::assert_snapshot!(step_for_the_database(planted.run(&purge)), @r#""it is unchanged, because this clawstore has not been tested on its schema 22; upgrade clawstore, and run this again""#);
    assert!(std::fs::read(planted.sandbox.path(DATABASE)).unwrap() == before);
}

#[test]
fn a_secret_that_the_database_keeps_does_not_come_back_into_the_store() {
    let planted = Planted::new(23, 0);
    let (sandbox, word) = (&planted.sandbox, &planted.chats[0].1);
    sandbox.migrate();
    step_for_the_database(feed(
        sandbox.command(&["sessions", "scrub", "--yes", "--json"]),
        word.clone(),
    ));

    let database = Connection::open(sandbox.path(DATABASE)).unwrap();
    let late = "INSERT INTO transcript_events (session_id, seq, event_json, created_at) VALUES ('main-current', 9, ?, 1)";
    database.execute(late, [message(7, "late").trim_end()]).unwrap();
    sandbox.migrate();
    assert_eq!(holders(&unpacked(read_tree(&sandbox.path(STORE))), word), [""; 0]);
    assert_eq!(holders(&sandbox.export(), "\"late\""), ["main-current.jsonl"]);
}

#[test]
fn a_credential_of_openclaws_own_is_named_and_kept() {
    let planted = Planted::new(23, 0);
    let word = &planted.chats[0].1;
    let database = Connection::open(planted.sandbox.path(DATABASE)).unwrap();
    database.execute("INSERT INTO auth_profile_store VALUES ('p', ?)", [word]).unwrap();
    drop(database);
    step_for_the_database(feed(
        planted.command(&["sessions", "scrub", "--yes", "--json"]),
        word.clone(),
    ));
    assert_eq!(planted.sql("SELECT store_json FROM auth_profile_store"), *word);
}

#[test]
fn a_database_that_another_process_has_open_is_refused() {
    let planted = Planted::new(23, 0);
    let unseen_gateway = Connection::open(planted.sandbox.path(DATABASE)).unwrap();
    unseen_gateway.query_row("SELECT count(*) FROM session_nodes", [], |_| Ok(())).unwrap();
    let said = planted.run(&["sessions", "purge", "main", "--yes"]).exits(1).stderr;
    assert_printed!(said, @r"
    error: OpenClaw is using these sessions (another process has ~/.openclaw/agents/main/agent/openclaw-agent.sqlite open)
    hint: add --restart, which stops the Gateway for a moment; no chat was changed
    ");
    assert!(planted.sandbox.ok(&["sessions", "show", "main"]).stdout.contains(&planted.chats[0].1));
}

#[test]
fn each_step_that_du_prints_frees_its_part_and_old_runs_can_be_read_in_the_trash() {
    for is_migrated in [false, true] {
        let planted = Planted::new(23, 0);
        let sandbox = &planted.sandbox;
        let database = AgentDatabaseWriter {
            sql: Connection::open(sandbox.path(DATABASE)).unwrap(),
            path: sandbox.path(DATABASE),
            sessions_folder: sandbox.file(""),
        };
        let node =
            "INSERT INTO session_nodes VALUES ('agent:main:cron:job', 'run9', ?, NULL, NULL)";
        database
            .sql
            .execute(node, [json!({"sessionId": "run9", "updatedAt": sandbox.now_ms}).to_string()])
            .unwrap();
        for number in 0..10 {
            let id = format!("run{number}");
            database.run(&format!(
                "INSERT INTO session_windows VALUES ('{id}', 'agent:main:cron:job', {number}, NULL, NULL)"
            ));
            transcript(&id, &[&id, &noise(number, 100_000)])
                .lines()
                .for_each(|line| database.append(&id, line));
            database.append_trajectory(
                &id,
                &json!({"type": "t", "data": format!("trail{number}")}).to_string(),
            );
        }
        drop(database);
        for (name, age_ms) in [("old.jsonl.bak-1-2", 90 * DAY_MS), ("new.jsonl.bak-1-2", 0)] {
            sandbox.put(name, transcript(&name[..3], &[&"x".repeat(50_000)]));
            sandbox.age(name, age_ms);
        }
        sandbox.write(".openclaw/agents/main/agent/codex-home/sessions/rollout.jsonl", [b'x'; 700]);
        sandbox.write(".openclaw/media/inbound/a.png", [b'x'; 900]);
        if is_migrated {
            sandbox.migrate();
        }
        let usage = || sandbox.ok(&["sessions", "du", "--json"]).json();
        let size = |part: &str| usage()["disks"][0]["parts"][part].as_u64().unwrap();
        let follow = |part: &str| {
            let printed = sandbox.ok(&["sessions", "du"]).stdout;
            let mut after = printed.lines().skip_while(|line| !line.ends_with(part));
            let step = after.find(|line| line.contains("freed by")).unwrap();
            let words = step.rsplit("clawstore ").next().unwrap().replace(['\'', '`'], "");
            planted.run(&Vec::from_iter(words.split(' '))).exits(0).stdout
        };
        assert_eq!((size("codexHome"), &usage()["mediaBytes"]), (700, &json!(900)));

        let (folder, promised) = (size("folder"), size("oldRepairCopies"));
        follow("from OpenClaw's repairs");
        assert!(promised > 50_000 && size("folder") == folder - promised);

        let before = size("database");
        let said = follow("database: sessions");
        assert!(said.contains("5 old runs") && !said.contains("To undo"), "{said}");
        assert!(size("database") < before - 500_000, "{} of {before}", size("database"));
        assert_eq!(
            planted.sql("SELECT min(session_id) FROM session_windows WHERE session_id LIKE 'run%'"),
            "run5"
        );
        assert!(sandbox.ok(&["sessions", "show", "run0", "--trash"]).stdout.contains("run0"));
        assert_eq!(planted.holders_of("...trail0").len(), 1, "our trash has its trajectory");
        assert_eq!(sandbox.ok(&["doctor", "--json"]).warnings(), [""; 0]);
    }
}

#[test]
fn the_draft_of_a_killed_restore_goes_with_a_purge_of_its_chat() {
    let planted = Planted::new(23, 1);
    let (rest, word) = &planted.chats[1];
    let sql = format!(
        "INSERT INTO session_nodes (session_key, current_session_id, entry_json)
           VALUES ('agent:main:internal-session-effects:clawstore-0', 'd', '{{\"sessionId\":\"d\"}}');
         INSERT INTO session_windows VALUES ('d', 'agent:main:internal-session-effects:clawstore-0', NULL, NULL, NULL);
         INSERT INTO transcript_events (session_id, seq, event_json, created_at)
           VALUES ('d', 0, '{{\"text\":\"{word}\"}}', 0)"
    );
    Connection::open(planted.sandbox.path(DATABASE)).unwrap().execute_batch(&sql).unwrap();
    planted.run(&["sessions", "purge", rest, "--yes"]).exits(0);
    assert_eq!(planted.holders_of(word), [""; 0]);
}

#[test]
fn a_masked_cold_transcript_has_the_size_that_openclaw_checks() {
    let planted = Planted::new(23, 0);
    let add = "ALTER TABLE session_transcript_cold_archives ADD COLUMN raw_bytes INTEGER";
    Connection::open(planted.sandbox.path(DATABASE)).unwrap().execute_batch(add).unwrap();
    feed(planted.command(&["sessions", "scrub", "--yes"]), planted.chats[0].1.clone()).exits(0);
    let size = "SELECT raw_bytes || '' FROM session_transcript_cold_archives WHERE session_id = 'main-earlier'";
    let events = &planted.sandbox.export()["main-earlier.jsonl"];
    assert_eq!(planted.sql(size), (events.len() - 1).to_string());
}
