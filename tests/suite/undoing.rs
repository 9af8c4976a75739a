//! `sessions undo`, `sessions rewind` and `sessions restore --replace`, in every venue.

use clawstore::session::clock::to_iso;
use clawstore::session::{Entry, Json, Tree};
use serde_json::{Value, json};

use crate::agent_database::AgentDatabaseWriter;
use crate::ingest::event;
use crate::sandbox::{Run, STARTED_AT_MS, Sandbox};

const KEY: &str = "agent:main:chat";
const UNDO: &[&str] = &["sessions", "undo", "chat", "--json"];

/// Entries as OpenClaw writes them. A word stands for a turn: a person's message and an answer.
/// `/reset`, `/summary` and `/refused` stand for those entries, and `/leaf` goes back one turn.
pub fn entries(id: &str, start_ms: i64, script: &str) -> Vec<Value> {
    let mut all =
        vec![json!({"type": "session", "version": 3, "id": id, "timestamp": to_iso(start_ms)})];
    let mut branch: Vec<String> = Vec::new();
    let message = |role: &str, text: &str| json!({"type": "message", "message": {"role": role, "content": [{"type": "text", "text": text}]}});
    for word in script.split_whitespace() {
        let new = match word {
            "/reset" => vec![json!({"type": "reset", "reason": "new"})],
            "/summary" => vec![
                json!({"type": "compaction", "summary": "SUMMARY", "tokensBefore": 9, "firstKeptEntryId": branch[branch.len() - 2]}),
            ],
            "/leaf" => vec![json!({"type": "leaf", "targetId": branch[branch.len() - 3]})],
            "/refused" => vec![
                message("user", "poison"),
                json!({"type": "message", "message": {"role": "assistant", "content": [], "stopReason": "error", "errorMessage": "400 no"}}),
            ],
            _ => vec![message("user", word), message("assistant", "ok")],
        };
        for mut entry in new {
            let own_id = format!("{id}-entry-{}", all.len());
            entry["id"] = own_id.clone().into();
            entry["parentId"] = json!(branch.last());
            entry["timestamp"] = to_iso(start_ms + all.len() as i64).into();
            branch.push(own_id);
            all.push(entry);
        }
        if word == "/leaf" {
            branch.truncate(branch.len() - 3);
        }
    }
    all
}

/// The words that a model is sent of these lines, without the answers.
pub fn remembered(lines: &str) -> String {
    let records = Vec::from_iter(lines.lines().map(|line| Json::parse(line.as_bytes()).unwrap()));
    let mut tree = Tree::default();
    records.iter().for_each(|record| tree.push(*record));
    let texts = tree.context().into_iter().map(|at| Entry::of(records[at]).text());
    Vec::from_iter(texts.filter(|text| !["ok", ""].contains(&&**text))).join(" ")
}

struct Chat {
    sandbox: Sandbox,
    database: Option<AgentDatabaseWriter>,
}

impl Chat {
    /// Runs `check` on a chat with these generations, of which the last is current.
    fn in_every_venue(generations: &[&str], check: impl Fn(&Chat)) {
        for (has_database, migration) in [
            (false, &[][..]),
            (false, &["doctor", "--fix"]),
            (false, &["doctor", "--fix", "--take-over"]),
            (true, &[]),
            (true, &["doctor", "--fix"]),
        ] {
            println!("with a database: {has_database}, after {migration:?}");
            let chat = Chat::new(has_database, generations);
            if !migration.is_empty() {
                chat.sandbox.ok(migration);
            }
            check(&chat);
        }
    }

    fn new(has_database: bool, generations: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        let database = has_database
            .then(|| AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23));
        let mut ids = Vec::new();
        for (number, script) in generations.iter().enumerate() {
            let (id, start_ms) = (format!("s{number}"), STARTED_AT_MS + 1000 * number as i64);
            let lines = Vec::from_iter(entries(&id, start_ms, script).iter().map(Value::to_string));
            ids.push(id.clone());
            let row = json!({"sessionId": id, "updatedAt": sandbox.now_ms, "usageFamilySessionIds": ids, "totalTokens": 7});
            if let Some(database) = &database {
                database.put_row(KEY, &id, &row.to_string());
                lines.iter().for_each(|line| database.append(&id, line));
                continue;
            }
            let mut name = format!("{id}.jsonl");
            if number + 1 < generations.len() {
                name += &format!(".reset.2026-01-01T00-00-0{}.000Z", number + 1);
            }
            sandbox.put(&name, lines.join("\n") + "\n");
            sandbox.index(json!({KEY: row}));
        }
        Self { sandbox, database }
    }

    fn run(&self, args: &[&str]) -> Run {
        self.sandbox.run_importing(args, |index| {
            crate::stand_in_import::import(self.database.as_ref().unwrap(), index);
            Some(0)
        })
    }

    fn remembers(&self) -> String {
        let files = self.sandbox.export();
        let rows: Value = serde_json::from_slice(&files["sessions.json"]).unwrap();
        let name = format!("{}.jsonl", rows[KEY]["sessionId"].as_str().unwrap());
        remembered(str::from_utf8(&files[&name]).unwrap())
    }

    #[track_caller]
    fn undoes(&self, what: &str, remembers: &str) {
        assert_eq!(self.run(UNDO).exits(0).json()["undone"], what);
        assert_eq!(self.remembers(), remembers);
    }

    #[track_caller]
    fn has_nothing_to_undo(&self) {
        assert!(self.run(&UNDO[..3]).exits(1).stderr.contains("nothing to undo"));
    }
}

#[test]
fn each_undo_goes_one_step_further_back_and_keeps_what_was_said_since() {
    Chat::in_every_venue(&["a", "b /reset c d /summary e f /leaf g"], |chat| {
        assert_eq!(chat.remembers(), "d SUMMARY e g");
        chat.undoes("rewind", "d SUMMARY e f g");
        chat.undoes("compaction", "c d e f g");
        chat.undoes("reset", "b c d e f g");
        chat.undoes("reset", "a b c d e f g");
        chat.has_nothing_to_undo();
    });
}

#[test]
fn a_trim_that_was_only_noticed_afterwards_is_given_no_time() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["first", "second", "third"]);
    sandbox.migrate();
    let whole = std::fs::read_to_string(sandbox.file("s.jsonl")).unwrap();
    let lines = Vec::from_iter(whole.split_inclusive('\n'));
    sandbox.put("s.jsonl", [lines[0], lines[3]].concat());
    let undo = sandbox.ok(&["sessions", "undo", "main", "--dry-run", "--json"]).json();
    assert_eq!((&undo["undone"], &undo["happenedAt"]), (&"trim".into(), &Value::Null));
}

#[test]
fn a_cut_that_left_nothing_of_the_conversation_is_not_guessed_at() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["first", "second", "third"]);
    let whole = std::fs::read_to_string(sandbox.file("s.jsonl")).unwrap();
    let lines = Vec::from_iter(whole.split_inclusive('\n'));
    sandbox.put("s.jsonl", lines[..3].concat());
    sandbox.migrate();
    sandbox.put("s.jsonl", [lines[0], lines[3]].concat());
    let undo = sandbox.ok(&["sessions", "undo", "main", "--dry-run", "--json"]).json();
    assert_eq!(undo["undone"], "trim or rewind");
}

#[test]
fn a_rewind_of_every_turn_is_undone_as_a_rewind_with_its_time() {
    Chat::in_every_venue(&["a b"], |chat| {
        chat.run(&["sessions", "rewind", "chat", "--turns", "2"]).exits(0);
        assert!(chat.run(&[UNDO, &["--dry-run"]].concat()).json()["happenedAt"].is_i64());
        chat.undoes("rewind", "a b");
    });
}

#[test]
fn resets_in_a_row_are_one_step() {
    Chat::in_every_venue(&["a", "", "/reset /reset"], |chat| {
        chat.undoes("reset", "a");
        chat.has_nothing_to_undo();
    });
}

#[test]
fn a_trim_is_undone_before_the_summary_that_it_followed() {
    Chat::in_every_venue(&["a b c /summary d"], |chat| {
        chat.run(&["sessions", "compact", "chat", "--max-lines", "4"]).exits(0);
        assert_eq!(chat.remembers(), "SUMMARY d");
        chat.undoes("trim", "c SUMMARY d");
        chat.undoes("compaction", "a b c d");
    });
}

#[test]
fn repair_advises_the_rewind_that_frees_a_wedged_chat_and_undo_takes_it_back() {
    Chat::in_every_venue(&["old /reset a /refused /refused"], |chat| {
        let advice = chat.run(&["sessions", "repair", "chat"]).exits(0).stdout;
        let rewind = advice.trim_end().split_once(": clawstore ").unwrap().1;
        let done = chat.run(&Vec::from_iter(rewind.split(' '))).exits(0);
        insta::allow_duplicates! {
            insta::assert_snapshot!(done.stdout, @r"
            Dropped 2 turns (2 messages) from the end of agent:main:chat.
            To undo: clawstore sessions undo agent:main:chat
            ");
        }
        assert_eq!(chat.remembers(), "a");
        let too_far = chat.run(&["sessions", "rewind", "chat", "--turns", "2"]).exits(1);
        assert!(too_far.stderr.contains("only 1 turn"));
        chat.undoes("rewind", "a poison poison");
    });
}

#[test]
fn a_preview_changes_nothing_and_the_printed_command_takes_an_undo_back() {
    Chat::in_every_venue(&["a /reset b"], |chat| {
        let before = chat.sandbox.export();
        let preview = chat.run(&["sessions", "undo", "chat", "--dry-run"]).exits(0).stdout;
        chat.run(&["sessions", "rewind", "chat", "--dry-run"]).exits(0);
        assert_eq!(chat.sandbox.export(), before);
        let done = chat.run(&UNDO[..3]).exits(0).stdout;
        insta::allow_duplicates! {
            insta::with_settings!({filters => vec![(r"\d+d ago", "AGE"), (r"s0\.jsonl\S*", "FILE")]}, {
                insta::assert_snapshot!(preview + &done, @r"
                Would undo the reset (AGE) of agent:main:chat, and bring back 2 messages.
                Undid the reset (AGE) of agent:main:chat, and brought back 2 messages.
                To take that back: clawstore sessions restore FILE --as agent:main:chat --replace
                ");
            });
        }
        let back = done.trim_end().split_once(": clawstore ").unwrap().1;
        chat.run(&Vec::from_iter(back.split(' '))).exits(0);
        assert_eq!(chat.remembers(), "b");
        chat.undoes("reset", "a b");
    });
}

#[test]
fn replacing_keeps_the_conversation_that_was_current() {
    Chat::in_every_venue(&["a", "b"], |chat| {
        let restore = ["sessions", "restore", "s0", "--as", "chat", "--replace", "--json"];
        assert!(chat.run(&restore[..5]).exits(1).stderr.contains("--replace"));
        let done = chat.run(&restore).exits(0).json();
        assert_eq!(chat.remembers(), "a");
        let kept_as = done["results"][0]["keptAs"].as_str().unwrap();
        let kept = chat.sandbox.ok(&["sessions", "show", kept_as, "--format", "jsonl"]);
        assert_eq!(remembered(&kept.stdout), "b");
        chat.undoes("replacement", "b a");
    });
}

#[test]
fn a_replacement_is_undone_before_the_reset_that_it_brought_along() {
    Chat::in_every_venue(&["a /reset b", "c"], |chat| {
        chat.run(&["sessions", "restore", "s0", "--as", "chat", "--replace"]).exits(0);
        assert_eq!(chat.remembers(), "b");
        chat.undoes("replacement", "c a b");
        chat.has_nothing_to_undo();
    });
}

#[test]
fn a_deletion_is_undone_whether_or_not_the_key_is_in_use_again() {
    for goes_on in [false, true] {
        let chat = Chat::new(false, &["a"]);
        chat.sandbox.take_over();
        chat.run(&["sessions", "delete", "chat", "--yes"]).exits(0);
        if goes_on {
            chat.sandbox.ingest(&[event("message", json!({"sessionKey": "chat", "text": "b"}))]);
        }
        chat.undoes("deletion", if goes_on { "a b" } else { "a" });
        assert_eq!(chat.sandbox.ok(&["sessions", "--trash", "--json"]).json()["count"], 0);
        chat.has_nothing_to_undo();
        chat.sandbox.ok(&["verify"]);
    }
}

#[test]
fn what_comes_back_of_a_deleted_chat_is_the_generation_that_was_current() {
    for (is_migrated, goes_on) in [(false, false), (false, true), (true, false), (true, true)] {
        // The names of the archives are in neither the order of the generations nor its reverse.
        for ids in [["s1", "s0", "s2"], ["s2", "s0", "s1"], ["s1", "s2", "s0"]] {
            println!("migrated: {is_migrated}, goes on: {goes_on}, {ids:?}");
            let chat = Chat::new(true, &[]);
            let database = chat.database.as_ref().unwrap();
            let lines = |id: &str, second: i64, script: &str| {
                let entries = entries(id, STARTED_AT_MS + 1000 * second, script);
                Vec::from_iter(entries.iter().map(Value::to_string))
            };
            let start = |id: &str, lines: &[String]| {
                database.put_row(KEY, id, &json!({"sessionId": id, "updatedAt": 1}).to_string());
                lines.iter().for_each(|line| database.append(id, line));
            };
            let generations = [(0, "a"), (1, "b"), (2, "c")]
                .map(|(at, script)| (ids[at], lines(ids[at], at as i64, script)));
            generations.iter().for_each(|(id, lines)| start(id, lines));
            if is_migrated {
                chat.sandbox.migrate();
            }
            database.run(
                "DELETE FROM transcript_events; DELETE FROM session_windows; DELETE FROM session_nodes",
            );
            for (id, lines) in &generations {
                database.add_archive(KEY, id, &Vec::from_iter(lines.iter().map(String::as_str)));
            }
            chat.run(&["sessions"]).exits(0);
            if goes_on {
                start("new", &lines("new", 3, "d"));
            }
            chat.undoes("deletion", if goes_on { "c d" } else { "c" });
        }
    }
}

#[test]
fn a_removed_generation_that_the_chat_goes_on_from_is_not_called_a_deletion() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["first", "second", "third"]);
    let whole = std::fs::read_to_string(sandbox.file("s.jsonl")).unwrap();
    sandbox.put("s.jsonl.deleted.2026-01-02T03-04-05.000Z", &whole);
    sandbox.put("s.jsonl", Vec::from_iter(whole.split_inclusive('\n'))[..3].concat());
    let undo = sandbox.ok(&["sessions", "undo", "main", "--dry-run", "--json"]).json();
    assert_eq!(undo["undone"], "rewind");
}

#[test]
fn a_reset_is_undone_before_anything_more_is_said() {
    let in_files = Chat::new(false, &["a", ""]);
    std::fs::remove_file(in_files.sandbox.file("s1.jsonl")).unwrap();
    in_files.undoes("reset", "a");

    let in_store = Chat { sandbox: Sandbox::new(), database: None };
    let say = |text| event("message", json!({"sessionKey": "chat", "text": text}));
    in_store.sandbox.ingest(&["a", "/new", "b", "/new", "b", "/new"].map(say));
    in_store.undoes("reset", "b");
    in_store.undoes("reset", "b b");
    in_store.undoes("reset", "a b b");
    in_store.sandbox.ingest(&[say("c")]);
    assert_eq!(in_store.remembers(), "a b b c");
}

#[test]
fn transcripts_that_count_their_entries_alike_are_joined_under_new_ids() {
    let sandbox = Sandbox::new();
    sandbox.session("chat", "s0", 0, &["a", "ok"]);
    sandbox.migrate();
    let archive = sandbox.file("s0.jsonl.reset.2026-01-01T00-00-00.000Z");
    std::fs::rename(sandbox.file("s0.jsonl"), archive).unwrap();
    sandbox.session("chat", "s1", 0, &["b", "ok"]);
    let chat = Chat { sandbox, database: None };
    assert_eq!(chat.run(UNDO).exits(0).json()["undone"], "reset");
    assert_eq!(chat.remembers(), "a b");
    assert_printed!(chat.run(&["sessions", "repair", "chat"]).stdout, @"agent:main:chat needs no repair.");
    chat.has_nothing_to_undo();
}

#[test]
fn a_gap_in_the_middle_is_filled_and_is_not_called_a_rewind() {
    let chat = Chat::new(false, &["a b c"]);
    let mut lines = entries("s0", STARTED_AT_MS, "a b c");
    let as_file = |lines: &[Value]| String::from_iter(lines.iter().map(|line| format!("{line}\n")));
    chat.sandbox.put("s0.jsonl.bak.2026-01-01T00-00-01.000Z", as_file(&lines));
    lines.drain(3..5);
    lines[3]["parentId"] = lines[2]["id"].clone();
    chat.sandbox.put("s0.jsonl", as_file(&lines));
    assert_eq!(chat.sandbox.ok(UNDO).json()["undone"], "message loss");
    assert_eq!(
        remembered(&std::fs::read_to_string(chat.sandbox.file("s0.jsonl")).unwrap()),
        "a b c"
    );
}
