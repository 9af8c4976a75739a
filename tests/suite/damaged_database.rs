//! OpenClaw's database with pages zeroed, cut short or out of date.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::agent_database::AgentDatabaseWriter;
use crate::cleanup::noise;
use crate::sandbox::{Sandbox, holders, message, transcript};

const PAGE_BYTES: usize = 4096;
const SESSIONS: usize = 5;
const EVENTS: &str = "transcript_events";
const INDEX: &str = "sqlite_autoindex_transcript_events_1";

/// Sessions whose events are interleaved, beside a deleted one and credentials.
struct Generated {
    sandbox: Sandbox,
    database: AgentDatabaseWriter,
    /// By rowid: each event's session and line.
    events: Vec<(usize, String)>,
}

impl Generated {
    fn new(seed: u64) -> Self {
        let sandbox = Sandbox::new();
        let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
        let mut made = Self { sandbox, database, events: Vec::new() };
        made.database.run(r#"BEGIN; INSERT INTO auth_profile_store VALUES ('agent:main:k', '{"type":"key","key":"CREDENTIAL"}')"#);
        for session in 0..SESSIONS {
            let row = json!({"sessionId": format!("s{session}"), "updatedAt": 5, "label": "Kept"});
            made.database.put_row(
                &format!("agent:main:chat:{session}"),
                &format!("s{session}"),
                &row.to_string(),
            );
            made.add(session, transcript(&format!("s{session}"), &[]), false);
        }
        made.add_turns(seed, 60);
        (0..40).for_each(|n| {
            made.database.append("gone", message(n, &"DELETED ".repeat(50)).trim_end())
        });
        made.database.run("COMMIT; DELETE FROM transcript_events WHERE session_id = 'gone'; PRAGMA wal_checkpoint(TRUNCATE)");
        made
    }

    fn add(&mut self, session: usize, line: String, is_compressed: bool) {
        let append = if is_compressed {
            AgentDatabaseWriter::append_compressed
        } else {
            AgentDatabaseWriter::append
        };
        append(&self.database, &format!("s{session}"), line.trim_end());
        self.events.push((session, line));
    }

    fn add_turns(&mut self, seed: u64, turns: usize) {
        let mut random = fastrand::Rng::with_seed(seed);
        for session in (0..turns).flat_map(|_| 0..SESSIONS) {
            let text = noise(random.u64(..), if random.u8(..12) == 0 { 9000 } else { 200 });
            self.add(
                session,
                message(self.events.len() / SESSIONS - 1, &text),
                random.u8(..4) == 0,
            );
        }
    }

    /// Each page of a table or an index: its path in the tree, its kind, its number and its cells.
    fn pages(&self, name: &str) -> Vec<(String, String, u32, u32)> {
        let sql = "SELECT path, pagetype, pageno, ncell FROM dbstat WHERE name = ? ORDER BY path";
        let mut statement = self.database.sql.prepare(sql).unwrap();
        statement.query_map([name], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    }

    /// The pages that each event lies on, as SQLite itself tells.
    fn pages_of_events(&self) -> Vec<Vec<usize>> {
        let (mut all, mut first) = (Vec::<Vec<usize>>::new(), 0);
        for (path, kind, page, cells) in self.pages(EVENTS) {
            if kind == "leaf" {
                first = all.len();
                all.extend((0..cells).map(|_| vec![page as usize]));
            } else if let Some((cell, _)) = path.rsplit('/').next().unwrap().split_once('+') {
                all[first + usize::from_str_radix(cell, 16).unwrap()].push(page as usize);
            }
        }
        all
    }

    fn wal(&self) -> PathBuf {
        self.database.path.with_extension("sqlite-wal")
    }

    /// Closes the database, and puts these in its place.
    fn leave(self, main: &[u8], wal: &[u8]) -> Sandbox {
        let paths = [self.database.path.clone(), self.wal()];
        drop(self.database);
        paths.iter().zip([main, wal]).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        self.sandbox
    }
}

fn zero(file: &mut [u8], page: usize) {
    file[(page - 1) * PAGE_BYTES..][..PAGE_BYTES].fill(0);
}

/// The store must have just these of `events`, in order, and nothing that was deleted or secret.
#[track_caller]
fn assert_recovers(
    sandbox: &Sandbox,
    events: &[(usize, String)],
    survived: impl Fn(usize) -> bool,
    seed: u64,
) {
    let run = sandbox.run(&["doctor", "--fix"]);
    assert!(matches!(run.code, 0 | 3), "CLAWSTORE_TEST_SEED={seed}: {run:?}");
    let files = sandbox.export();
    for session in 0..SESSIONS {
        let own =
            events.iter().enumerate().filter(|(at, event)| event.0 == session && survived(*at));
        let expected = String::from_iter(own.map(|(_, event)| event.1.as_str()));
        let found = String::from_utf8_lossy(
            files.get(&format!("s{session}.jsonl")).map_or(&[], Vec::as_slice),
        );
        let counts = (found.lines().count(), expected.lines().count());
        assert!(found == expected, "CLAWSTORE_TEST_SEED={seed}: s{session} has {counts:?} lines");
    }
    assert_eq!(
        [holders(&files, "CREDENTIAL"), holders(&files, "DELETED")],
        [[""; 0]; 2],
        "CLAWSTORE_TEST_SEED={seed}"
    );
}

#[test]
fn every_event_whose_pages_survive_is_found_and_no_other() {
    for seed in crate::seeds(16) {
        let (made, mut random) = (Generated::new(seed), fastrand::Rng::with_seed(seed));
        let (mut file, places, events) =
            (fs::read(&made.database.path).unwrap(), made.pages_of_events(), made.events.clone());
        let (count, root) = (file.len() / PAGE_BYTES, made.pages(EVENTS)[0].2 as usize);
        let mut lost: BTreeSet<usize> = match seed % 4 {
            0 => (1..=count).filter(|_| random.u8(..20) == 0).collect(),
            1 => (random.usize(1..count)..=count).take(8).collect(),
            2 => [1, root].into(),
            _ => (count - random.usize(..count / 2)..=count).chain([root]).collect(),
        };
        // With this map and the list of free pages both gone, nothing would tell what was deleted.
        lost.remove(&2);
        lost.iter().for_each(|&page| zero(&mut file, page));
        if seed % 4 == 3 {
            file.truncate((lost.iter().nth(1).unwrap() - 1) * PAGE_BYTES + 100);
        }
        let survived = |at: usize| places[at].iter().all(|page| !lost.contains(page));
        let sandbox = made.leave(&file, &[]);
        assert_recovers(&sandbox, &events, survived, seed);
        if !(0..events.len()).all(survived) {
            sandbox.run(&["sessions"]).exits(3);
        }
    }
}

#[test]
fn an_index_that_is_out_of_date_hides_nothing() {
    for seed in crate::seeds(2) {
        let mut made = Generated::new(seed);
        let (old, pages) = (fs::read(&made.database.path).unwrap(), made.pages(INDEX));
        made.add_turns(seed + 1, 2);
        made.database.run("PRAGMA wal_checkpoint(TRUNCATE)");
        let (mut file, events) = (fs::read(&made.database.path).unwrap(), made.events.clone());
        let mut stale = Vec::from_iter(
            pages
                .iter()
                .map(|page| (page.2 as usize - 1) * PAGE_BYTES..page.2 as usize * PAGE_BYTES),
        );
        stale.retain(|bytes| file[bytes.clone()] != old[bytes.clone()]);
        // One page alone need not be the one that has the newest row.
        stale.truncate(if seed % 2 == 0 { usize::MAX } else { 1 });
        stale.into_iter().for_each(|bytes| file[bytes.clone()].copy_from_slice(&old[bytes]));
        let sandbox = made.leave(&file, &[]);
        assert_recovers(&sandbox, &events, |_| true, seed);
        assert_eq!(sandbox.run(&["doctor", "--json"]).exits(3).warnings()[0], "database_damaged");
    }
}

#[test]
fn a_wal_gives_every_commit_that_is_whole_before_a_cut_and_after_a_hole() {
    for seed in crate::seeds(4) {
        let (mut made, mut random) = (Generated::new(seed), fastrand::Rng::with_seed(seed));
        let mut ends = vec![0; made.events.len()];
        for number in 0..20 {
            made.add(number % SESSIONS, message(60 + number / SESSIONS, "late"), false);
            ends.push(fs::metadata(made.wal()).unwrap().len() as usize);
        }
        let (main, mut wal, events) = (
            fs::read(&made.database.path).unwrap(),
            fs::read(made.wal()).unwrap(),
            made.events.clone(),
        );
        if seed % 2 == 0 {
            wal.truncate(random.usize(..wal.len()));
        } else {
            // A frame of an index, whose later commits SQLite itself would drop.
            let index: HashSet<_> =
                made.pages(INDEX).iter().map(|page| page.2.to_be_bytes()).collect();
            let frame =
                wal[32..].chunks_mut(24 + PAGE_BYTES).find(|frame| index.contains(&frame[..4]));
            frame.unwrap().fill(0);
        }
        assert_recovers(&made.leave(&main, &wal), &events, |at| ends[at] <= wal.len(), seed);
    }
}

#[test]
fn damage_takes_nothing_from_the_store_and_what_is_missing_is_said_for_as_long_as_it_is() {
    for was_migrated in [true, false] {
        let made = Generated::new(1);
        let before = was_migrated.then(|| (made.sandbox.migrate(), made.sandbox.export()).1);
        let (mut file, path) = (fs::read(&made.database.path).unwrap(), made.database.path.clone());
        zero(&mut file, made.pages_of_events()[100][0]);
        zero(&mut file, made.pages("session_nodes")[0].2 as usize);
        let sandbox = made.leave(&file, &[]);
        assert_eq!(sandbox.keys().len(), SESSIONS);
        let fate = if was_migrated { "so they are not lost" } else { "not in the store either" };
        for args in [&["doctor", "--fix"][..], &["doctor"], &["sessions"]] {
            let run = sandbox.run(args).exits(3);
            let said = run.stdout + &run.stderr;
            assert_eq!(said.matches("[database_damaged]").count(), 1, "{args:?}: {said}");
            assert!(said.contains(fate), "{args:?}: {said}");
        }
        assert!(before.is_none_or(|before| before == sandbox.export()));

        fs::remove_file(path).unwrap();
        let said = sandbox.run(&["sessions", "show", "chat:0"]).stderr;
        assert_eq!(
            (said.contains("events_missing"), said.contains("database_damaged")),
            (!was_migrated, false),
            "{said}"
        );
    }
}

fn shown(sandbox: &Sandbox, key: &str) -> crate::sandbox::Run {
    sandbox.run(&["sessions", "show", key, "--format", "jsonl"])
}

#[test]
fn a_garbled_early_entry_does_not_rewind_a_conversation_that_the_store_has() {
    for (sound, garbled) in [("early words", "early wOrds"), (r#""id":"x1""#, r#""id":"y1""#)] {
        let mut made = Generated::new(1);
        let early = message(60, "early words").replace(r#""id":"m60""#, r#""id":"x1""#);
        made.add(0, early, false);
        made.add(0, message(61, "the newest words").replace(r#""m60""#, r#""x1""#), false);
        made.database.run("PRAGMA wal_checkpoint(TRUNCATE)");
        made.sandbox.migrate();
        let before = shown(&made.sandbox, "chat:0").stdout;

        let mut file = fs::read(&made.database.path).unwrap();
        let at = memchr::memmem::find(&file, sound.as_bytes()).unwrap();
        file[at..][..garbled.len()].copy_from_slice(garbled.as_bytes());
        zero(&mut file, made.pages(EVENTS)[0].2 as usize);
        let sandbox = made.leave(&file, b"");
        sandbox.run(&["doctor", "--fix"]).exits(3);
        let after = shown(&sandbox, "chat:0");
        assert_eq!(after.stdout, before, "{garbled}");
        assert!(!after.stderr.contains("events_missing"), "{}", after.stderr);
    }
}

#[test]
fn the_commits_behind_a_damaged_wal_header_are_salvaged() {
    for damaged in [0..1, 9..10, 17..18, 25..26, 0..32] {
        let mut made = Generated::new(2);
        made.add(0, message(60, "only in the log"), false);
        let (main, mut wal) =
            (fs::read(&made.database.path).unwrap(), fs::read(made.wal()).unwrap());
        wal[damaged.clone()].iter_mut().for_each(|byte| *byte ^= 4);
        let sandbox = made.leave(&main, &wal);
        let run = shown(&sandbox, "chat:0").exits(3);
        assert!(run.stdout.contains("only in the log"), "{damaged:?}");
        assert!(run.stderr.contains("its -wal"), "{damaged:?}: {}", run.stderr);
    }
}

#[test]
fn pages_past_the_end_of_a_database_that_has_shrunk_revive_nothing() {
    let made = Generated::new(3);
    for number in 0..400 {
        made.database.append("s0", message(60 + number, &"DELETED ".repeat(50)).trim_end());
    }
    made.database.run(
        "PRAGMA wal_checkpoint(TRUNCATE); PRAGMA wal_autocheckpoint = 0; PRAGMA secure_delete = 0;
         DELETE FROM transcript_events WHERE event_json LIKE '%DELETED%'; VACUUM",
    );
    let root = made.pages(EVENTS)[0].2;
    let (main, mut wal) = (fs::read(&made.database.path).unwrap(), fs::read(made.wal()).unwrap());
    let frames = wal[32..].chunks_exact_mut(24 + PAGE_BYTES);
    frames.filter(|frame| frame[..4] == root.to_be_bytes()).for_each(|frame| frame[24..].fill(0));
    // SQLite's own checksums, so that the log itself is sound.
    let mut sums = [24, 28].map(|at| u32::from_be_bytes(wal[at..at + 4].try_into().unwrap()));
    for frame in wal[32..].chunks_exact_mut(24 + PAGE_BYTES) {
        for pair in [&frame[..8], &frame[24..]].concat().as_chunks::<4>().0.chunks(2) {
            sums[0] = sums[0].wrapping_add(u32::from_ne_bytes(pair[0])).wrapping_add(sums[1]);
            sums[1] = sums[1].wrapping_add(u32::from_ne_bytes(pair[1])).wrapping_add(sums[0]);
        }
        frame[16..24].copy_from_slice(&sums.map(u32::to_be_bytes).concat());
    }
    let sandbox = made.leave(&main, &wal);
    let files = sandbox.export();
    assert!(files["s0.jsonl"].len() > 10_000);
    assert_eq!(holders(&files, "DELETED"), [""; 0]);
}

#[test]
fn a_session_stops_lacking_events_once_a_sound_database_has_brought_them() {
    let made = Generated::new(4);
    let sound = fs::read(&made.database.path).unwrap();
    let (path, mut file) = (made.database.path.clone(), sound.clone());
    zero(&mut file, made.pages_of_events()[150][0]);
    let sandbox = made.leave(&file, b"");
    let lacks = |run: crate::sandbox::Run| run.warnings().contains(&"events_missing".to_owned());
    assert!(lacks(sandbox.run(&["doctor", "--fix", "--json"])));
    fs::write(path, sound).unwrap();
    assert!(!lacks(sandbox.migrate()));
}

/// Backs the install up, adds a turn to `chat:0`, and zeroes the page of the event `lost`. The
/// salvage has been run, and an empty database is in place. Returns the ids that `chat:0` had too.
fn salvaged_after_a_backup(lost: usize) -> (Sandbox, AgentDatabaseWriter, Vec<String>) {
    let mut made = Generated::new(4);
    // An undo leaves an earlier generation with the same entries, which is no sign of a later trim.
    made.database.add_window("agent:main:chat:0", "older");
    for (_, line) in made.events.iter().filter(|(session, _)| *session == 0) {
        made.database.append("older", &line.trim_end().replace(r#""s0""#, r#""older""#));
    }
    made.database
        .run("UPDATE transcript_events SET created_at = created_at - 1 WHERE session_id = 'older'");
    made.sandbox.ok(&["backup", "backup"]);
    (0..40).for_each(|n| made.add(1, message(60 + n, &"padding ".repeat(40)), false));
    made.add(0, message(60, "since the backup"), false);
    made.database.run("PRAGMA wal_checkpoint(TRUNCATE)");
    let ids = ids_in(&made.sandbox);
    let (path, mut file) = (made.database.path.clone(), fs::read(&made.database.path).unwrap());
    zero(&mut file, made.pages_of_events()[lost][0]);
    let sandbox = made.leave(&file, b"");
    sandbox.run(&["doctor", "--fix"]).exits(3);
    assert_ne!(ids_in(&sandbox), ids);
    fs::remove_file(path).unwrap();
    let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
    (sandbox, database, ids)
}

fn ids_in(sandbox: &Sandbox) -> Vec<String> {
    let id = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].to_string();
    shown(sandbox, "chat:0").stdout.lines().map(id).collect()
}

const FROM_BACKUP: &[&str] = &["sessions", "restore", "--all", "--from", "backup"];

#[test]
fn a_backup_fills_each_gap_in_its_place_and_newer_turns_stay() {
    for lost in [5, 150, 300] {
        let (sandbox, database, ids) = salvaged_after_a_backup(lost);
        let run = sandbox.ok_importing(&database, FROM_BACKUP);
        assert!(run.stdout.contains("Filled the gaps in agent:main:chat:0 "), "{run:?}");
        assert!(!run.stderr.contains("chat:0"), "{run:?}");
        assert_eq!(ids_in(&sandbox), ids, "{lost}");
        assert_eq!(shown(&sandbox, "chat:0").stderr, "", "{lost}");
        assert!(sandbox.ok(FROM_BACKUP).stdout.starts_with("No session is lost, so nothing"));
    }
}

#[test]
fn a_backup_that_comes_later_fills_a_gap_and_takes_back_no_rewind() {
    let (sandbox, database, ids) = salvaged_after_a_backup(150);
    let restored = sandbox.ok_importing(&database, &["sessions", "restore", "--all"]);
    assert!(restored.stderr.contains("[events_missing]"), "{}", restored.stderr);
    sandbox.ok_importing(&database, &["sessions", "rewind", "chat:0", "--turns", "3"]);
    let last = ids_in(&sandbox).pop();

    // An update of the backup copies its messages into the store, and leaves the chat as it is.
    sandbox.ok(&["backup", "backup"]);
    let said = shown(&sandbox, "chat:0").stderr;
    assert!(said.contains("`clawstore sessions restore --all` fills the gaps"), "{said}");
    sandbox.ok_importing(&database, &["sessions", "restore", "--all"]);
    let filled = ids_in(&sandbox);
    assert!(ids.starts_with(&filled) && filled.last() == last.as_ref(), "{filled:?}");
    assert_eq!(shown(&sandbox, "chat:0").stderr, "");
}

#[test]
fn the_file_that_openclaw_once_imported_fills_a_gap_with_or_without_a_backup() {
    for restore in [&FROM_BACKUP[..3], FROM_BACKUP] {
        let made = Generated::new(4);
        let own = made.events.iter().filter(|(session, _)| *session == 0).take(50);
        made.sandbox.write(
            ".openclaw/agents/main/session-sqlite-import-archive/key.s0.jsonl.imported-1",
            String::from_iter(own.map(|(_, line)| line.as_str())),
        );
        made.sandbox.ok(&["backup", "backup"]);
        let ids = ids_in(&made.sandbox);
        let (path, mut file) = (made.database.path.clone(), fs::read(&made.database.path).unwrap());
        zero(&mut file, made.pages_of_events()[150][0]);
        let sandbox = made.leave(&file, b"");
        sandbox.run(&["doctor", "--fix"]).exits(3);
        assert_ne!(ids_in(&sandbox), ids);
        fs::remove_file(path).unwrap();
        let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
        sandbox.ok_importing(&database, restore);
        assert_eq!(ids_in(&sandbox), ids, "{restore:?}");
        assert_eq!(shown(&sandbox, "chat:0").stderr, "");
    }
}

#[test]
fn a_backup_takes_back_no_trim_of_a_database_that_was_never_damaged() {
    let made = Generated::new(4);
    made.sandbox.ok(&["backup", "backup"]);
    made.database
        .run("DELETE FROM transcript_events WHERE session_id = 's0' AND seq BETWEEN 1 AND 20");
    let trimmed = ids_in(&made.sandbox);
    let said = made.sandbox.ok(FROM_BACKUP).stdout;
    assert!(said.contains("the chats are unchanged"), "{said}");
    assert_eq!((trimmed.len(), ids_in(&made.sandbox)), (40, trimmed));
}

#[test]
fn a_transcript_that_has_lost_its_row_is_named_and_can_be_restored() {
    let made = Generated::new(5);
    made.database.run("DELETE FROM session_nodes WHERE session_key = 'agent:main:chat:1'");
    let found = made.sandbox.ok(&["doctor", "--json"]);
    assert!(found.each("findings", "code").contains(&"transcripts_without_row".to_owned()));
    made.sandbox.take_over();
    let listed = made.sandbox.ok(&["sessions", "show", "--generations"]).stdout;
    assert!(listed.contains("s1.jsonl"), "{listed}");
    made.sandbox.ok(&["sessions", "restore", "s1.jsonl", "--as", "agent:main:chat:1"]);
    assert_eq!(shown(&made.sandbox, "chat:1").stdout.lines().count(), 60);
}

#[test]
fn a_restore_after_every_key_was_lost_names_the_database_and_no_index() {
    let made = Generated::new(5);
    made.database.run("DELETE FROM session_nodes");
    made.sandbox.put("old.jsonl.reset.2026-01-02T03-04-05.000Z", "{\"type\":\"session\"}\n");
    made.sandbox.ok(&["doctor", "--fix"]);
    fs::remove_file(&made.database.path).unwrap();
    let said = made.sandbox.run(&["sessions", "restore", "--all"]).exits(1).stderr;
    assert!(said.contains("openclaw-agent.sqlite is missing"), "{said}");
    assert!(said.contains("--as KEY") && !said.contains("sessions.json"), "{said}");
}

#[test]
fn the_sessions_of_a_database_that_openclaw_set_aside_are_rescued() {
    for (was_migrated, has_new_database) in [(false, false), (false, true), (true, true)] {
        let mut made = Generated::new(6);
        if was_migrated {
            made.sandbox.migrate();
        }
        made.add(0, message(60, "only in the log"), false);
        let (path, wal) = (made.database.path.clone(), made.wal());
        let mut file = fs::read(&path).unwrap();
        zero(&mut file, made.pages(INDEX)[0].2 as usize);
        let log = fs::read(&wal).unwrap();
        let sandbox = made.leave(&file, &log);
        for file in [&path, &wal] {
            fs::rename(file, format!("{}.corrupt-1700000000000", file.display())).unwrap();
        }
        if has_new_database {
            let fresh = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
            fresh.put_row("agent:main:new", "n", r#"{"sessionId":"n","updatedAt":9}"#);
        }
        let aside = format!("{}.corrupt-1700000000000", path.display());
        assert_eq!(sandbox.run(&["sessions", "--store", &aside, "--json"]).json()["totalCount"], 5);
        assert!(sandbox.run(&["doctor"]).stdout.contains(&aside));

        let fixed = sandbox.run(&["doctor", "--fix", "--json"]).exits(3);
        assert_eq!(fixed.warnings(), ["sessions_lost"], "{was_migrated} {has_new_database}");
        sandbox.run(&["doctor", "--fix", "--take-over"]);
        // With no new database, the store lists them already, and OpenClaw does not get them.
        sandbox.run(&["sessions", "restore", "--all"]).exits((!has_new_database).into());
        assert!(shown(&sandbox, "chat:0").stdout.contains("only in the log"));
        assert_eq!(sandbox.keys().len(), SESSIONS + usize::from(has_new_database));
    }
}

#[test]
fn a_chat_of_which_a_set_aside_database_has_only_the_row_is_lost_and_not_deleted() {
    let mut made = Generated::new(6);
    made.database.put_row("agent:main:tiny", "s9", r#"{"sessionId":"s9","updatedAt":5}"#);
    made.add(1, message(60, &"padding ".repeat(400)), false);
    let first = made.events.len();
    transcript("s9", &["all on one page"]).lines().for_each(|line| made.add(9, line.into(), false));
    made.database.run("PRAGMA wal_checkpoint(TRUNCATE)");
    made.sandbox.ok(&["backup", "backup"]);
    let (path, mut file) = (made.database.path.clone(), fs::read(&made.database.path).unwrap());
    made.pages_of_events()[first..].iter().for_each(|pages| zero(&mut file, pages[0]));
    let sandbox = made.leave(&file, b"");
    fs::rename(&path, format!("{}.corrupt-1700000000000", path.display())).unwrap();
    let fresh = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);

    let fixed = sandbox.run(&["doctor", "--fix"]).exits(3);
    assert!(fixed.stdout.contains("lost 6 session(s)"), "{fixed:?}");
    assert!(fixed.stdout.contains("too damaged to read"), "{fixed:?}");
    sandbox.ok_importing(&fresh, FROM_BACKUP);
    assert!(shown(&sandbox, "tiny").stdout.contains("all on one page"));
}

#[test]
fn files_that_were_kept_after_an_import_revive_no_deleted_session() {
    let made = Generated::new(7);
    let lines = transcript("old", &["deleted since"]);
    made.database.add_archive("agent:main:old", "old", &Vec::from_iter(lines.lines()));
    made.sandbox.put("old.jsonl", &lines);
    let with_row_of = |updated_at_ms: i64| {
        made.sandbox
            .index(json!({"agent:main:old": {"sessionId": "old", "updatedAt": updated_at_ms}}));
        made.sandbox.keys().contains(&"old".to_owned())
    };
    assert!(!with_row_of(5));
    // As when an older release has been run on the files since.
    assert!(with_row_of(made.sandbox.now_ms));
}
