//! `verify`, `verify --repair` and `backup`.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};

use clawstore::session::{LogName, Row, Session, Sessions};
use clawstore::store::Store;
use memchr::memmem;
use serde_json::json;

use crate::cleanup::{noise, stale_install};
use crate::sandbox::{SESSIONS, STORE, Sandbox, holders, read_tree};
use crate::scenes::CHAT;

fn say(sandbox: &Sandbox, text: &str) {
    let event = json!({"type": "message", "sessionKey": "agent:main:main", "text": text});
    sandbox.write("event.json", event.to_string());
    crate::sandbox::Run::from(
        sandbox
            .command(&["ingest"])
            .stdin(fs::File::open(sandbox.path("event.json")).unwrap())
            .output()
            .unwrap(),
    )
    .exits(0);
}

/// Edits the first block of lines that holds `text` uncompressed, given where it does.
fn edit_block(sandbox: &Sandbox, text: &str, edit: impl FnOnce(&mut [u8], usize)) {
    let dir = sandbox.path(STORE).join("segments");
    for (name, mut bytes) in read_tree(&dir) {
        let starts = Vec::from_iter(memmem::find_iter(&bytes, b"\xc1blk").chain([bytes.len()]));
        for block in starts.windows(2).map(|pair| pair[0]..pair[1]) {
            let is_data = bytes[block.start + 16] == 0;
            if let Some(at) =
                memmem::find(&bytes[block.clone()], text.as_bytes()).filter(|_| is_data)
            {
                edit(&mut bytes[block], at);
                return fs::write(dir.join(name), bytes).unwrap();
            }
        }
    }
    panic!("no block holds {text}");
}

pub fn spoil(sandbox: &Sandbox, text: &str) {
    edit_block(sandbox, text, |block, at| block[at] ^= 1);
}

#[test]
fn verify_names_the_damaged_session_and_repair_keeps_the_lines_around_the_damage() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.migrate();
    ["first", "second", "third"].iter().for_each(|text| say(&sandbox, text));
    spoil(&sandbox, "second");
    let report = sandbox.run(&["verify", "--json"]).exits(1).json();
    assert_eq!(report["stores"][0]["problems"][0]["sessions"], json!(["agent:main:main"]));
    assert_eq!(holders(&sandbox.export(), "tulip"), ["s-chat.jsonl"]);

    let repair = sandbox.ok(&["verify", "--repair", "--json"]).json()["stores"][0]["repair"].take();
    assert_eq!(repair["incomplete"], json!(["agent:main:main"]));
    assert!(
        repair["setAside"]
            .as_array()
            .unwrap()
            .iter()
            .all(|path| fs::exists(path.as_str().unwrap()).unwrap())
    );
    say(&sandbox, "fourth");
    let files = sandbox.export();
    assert_eq!(
        ["hello", "first", "econd", "third", "fourth"].map(|text| holders(&files, text).len()),
        [1, 1, 0, 1, 1]
    );
    sandbox.ok(&["verify"]);
}

#[test]
fn a_block_that_passes_its_checksum_and_ends_within_a_line_is_damage() {
    let sandbox = Sandbox::new();
    ["first", "second"].iter().for_each(|text| say(&sandbox, text));
    edit_block(&sandbox, "second", |block, _| {
        block.swap(block.len() - 2, block.len() - 1);
        let checksum = crc32fast::hash(&block[8..]);
        block[4..8].copy_from_slice(&checksum.to_le_bytes());
    });

    sandbox.run(&["verify"]).exits(1);
    let said = sandbox.ok(&["verify", "--repair"]).stdout;
    assert!(said.contains("listed below") && said.contains("has lost 1 record"), "{said}");
    say(&sandbox, "third");
    let files = sandbox.export();
    assert_eq!(["first", "second", "third"].map(|text| holders(&files, text).len()), [1, 0, 1]);
}

#[test]
fn a_block_that_says_it_is_of_a_log_without_records_is_not_taken_for_lines() {
    let sandbox = Sandbox::new();
    ["first", "second", "third"].iter().for_each(|text| say(&sandbox, text));
    edit_block(&sandbox, "second", |block, _| {
        let end = memmem::find(block, b".jsonl").unwrap() + 6;
        block[end - 11..end].copy_from_slice(b".quarantine");
        block.swap(block.len() - 2, block.len() - 1);
        let checksum = crc32fast::hash(&block[8..]);
        block[4..8].copy_from_slice(&checksum.to_le_bytes());
    });
    sandbox.ok(&["verify", "--repair"]);
    let files = sandbox.export();
    assert_eq!(["first", "second", "third"].map(|text| holders(&files, text).len()), [1, 0, 1]);
}

#[test]
fn lines_that_are_lost_in_the_store_come_back_from_the_source() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s-main", 0, &["hello"]);
    sandbox.migrate();
    let before = sandbox.export();
    spoil(&sandbox, "s-main.jsonl");
    let said = sandbox.ok(&["verify", "--repair"]).stdout;
    assert!(said.contains("copied again from OpenClaw"), "{said}");
    assert_eq!(sandbox.export(), before);
}

#[test]
fn a_trajectory_that_the_source_still_has_is_not_reported_as_lost() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["hello"]);
    sandbox
        .put("s.trajectory.jsonl", format!("{}\n", json!({"type": "prompt.submitted", "seq": 1})));
    sandbox.migrate();
    let before = sandbox.export();
    spoil(&sandbox, "s.trajectory.jsonl");
    let said = sandbox.ok(&["verify", "--repair"]).stdout;
    assert!(said.contains("so none is lost") && said.contains("has no damage"), "{said}");
    assert_eq!(sandbox.export(), before);
}

#[test]
fn without_the_database_everything_comes_back_except_what_was_purged() {
    let ruins: [fn(&std::path::Path); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, noise(1, 100_000)).unwrap(),
    ];
    for (ruin, has_source) in ruins.into_iter().flat_map(|ruin| [(ruin, true), (ruin, false)]) {
        let sandbox = Sandbox::new();
        stale_install(&sandbox);
        sandbox.session("slack:group:1", "s-group", 0, &["before the reset"]);
        sandbox.edit_index(|rows| rows["agent:main:main"]["label"] = "Home".into());
        sandbox.migrate();
        say(&sandbox, "only in the store");
        sandbox.ok(&["sessions", "compact", "slack:group:1", "--max-lines", "1"]);
        sandbox.ok(&["sessions", "purge", CHAT, "--yes"]);
        if !has_source {
            fs::remove_dir_all(sandbox.path(SESSIONS)).unwrap();
            sandbox.ok(&["sessions", "delete", "hook:a", "--yes"]);
        }
        let transcripts = || {
            Vec::from_iter(
                sandbox
                    .export()
                    .into_iter()
                    .filter(|(name, _)| name != "sessions.json")
                    .map(|(name, bytes)| (name, String::from_utf8(bytes).unwrap())),
            )
        };
        let (before, keys) = (transcripts(), std::collections::BTreeSet::from_iter(sandbox.keys()));

        ruin(&sandbox.path(STORE).join("sessions.redb"));
        assert_eq!(
            sandbox.run(&["sessions", "--json"]).exits(1).json()["error"]["type"],
            "damaged"
        );
        sandbox.ok(&["verify", "--repair"]);
        assert_eq!(
            (transcripts(), sandbox.keys().into_iter().collect()),
            (before, keys),
            "with a source: {has_source}"
        );
        assert_eq!(holders(&sandbox.export(), "Home"), ["sessions.json"]);
        if !has_source {
            sandbox.ok(&["sessions", "restore", "hook:a"]);
            assert_eq!(holders(&sandbox.export(), "ping"), ["s-hook.jsonl"]);
        }
    }
}

/// Puts back the database as it was before `meanwhile`.
fn with_older_database(meanwhile: impl FnOnce(&Sandbox)) -> Sandbox {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.migrate();
    let database = sandbox.path(STORE).join("sessions.redb");
    let older = fs::read(&database).unwrap();
    say(&sandbox, "acknowledged");
    meanwhile(&sandbox);
    fs::write(database, older).unwrap();
    sandbox
}

#[test]
fn an_older_database_catches_up_from_the_log() {
    let sandbox = with_older_database(|_| {});
    say(&sandbox, "later");
    let files = sandbox.export();
    assert_eq!(["acknowledged", "later"].map(|text| holders(&files, text).len()), [1, 1]);
    sandbox.ok(&["verify"]);
}

#[test]
fn a_database_from_before_a_purge_is_refused_and_repaired_from_the_segments() {
    let sandbox =
        with_older_database(|sandbox| _ = sandbox.ok(&["sessions", "purge", CHAT, "--yes"]));
    let refused = Store::open(sandbox.path(STORE)).unwrap_err();
    assert!(matches!(refused, clawstore::Error::Damaged { .. }), "{refused}");
    sandbox.ok(&["verify", "--repair"]);
    let files = sandbox.export();
    assert_eq!(["acknowledged", "tulip", CHAT].map(|text| holders(&files, text).len()), [1, 0, 0]);
}

/// As when a flipped pointer leads to an earlier version of a page, whose entries are all sound.
#[test]
fn a_stale_page_costs_no_line_in_a_write_or_in_a_repair() {
    let sandbox = Sandbox::new();
    let (name, database) = (LogName::for_session("s"), sandbox.path(STORE).join("sessions.redb"));
    let append = |number: u8| {
        let name = name.clone();
        Store::create(sandbox.path(STORE))?.write(move |txn| {
            (number == 1).then(|| txn.create_log(&name, "k", "s", 0)).transpose()?;
            txn.append(&name, format!("{{\"n\":{number}}}\n").as_bytes(), 0)
        })
    };
    let [older, newer] = [1, 2].map(|number| {
        (2 * number - 1..=2 * number).try_for_each(append).unwrap();
        fs::read(&database).unwrap()
    });
    let files = read_tree(&sandbox.path(STORE));
    let mut damaged = 0;
    // A leaf starts with 1, its entries' number and ends, and its first key.
    for (number, page) in newer.chunks(4096).enumerate().filter(|(_, page)| page[0] == 1) {
        let is_earlier = |old: &&[u8]| old[..20] == page[..20] && *old != page;
        for stale in older.chunks(4096).filter(is_earlier) {
            fs::remove_dir_all(sandbox.path(STORE)).unwrap();
            files.iter().for_each(|(path, bytes)| sandbox.write(&format!("{STORE}/{path}"), bytes));
            let mut bytes = newer.clone();
            bytes[number * 4096..][..4096].copy_from_slice(stale);
            fs::write(&database, bytes).unwrap();
            let lines = if append(5).is_ok() { 5 } else { 4 };
            damaged += usize::from(lines == 4);
            sandbox.ok(&["verify", "--repair"]);
            let snapshot = Store::open(sandbox.path(STORE)).unwrap().snapshot().unwrap();
            assert_eq!(snapshot.last_records(&name, 9).unwrap().len(), lines, "page {number}");
        }
    }
    assert!(damaged >= 2, "the pages of logs and of segments were not both met");
}

#[test]
fn a_repair_says_that_it_lost_the_record_of_a_purge() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.migrate();
    sandbox.ok(&["sessions", "purge", CHAT, "--yes"]);
    fs::remove_dir_all(sandbox.path(STORE).join("segments")).unwrap();
    assert_eq!(
        sandbox.run(&["backup", "copy", "--json"]).exits(1).json()["error"]["type"],
        "damaged"
    );
    assert!(sandbox.ok(&["verify", "--repair"]).stdout.contains("record of a purge was lost"));
}

#[test]
fn a_backup_beside_a_writer_is_one_commit_and_opens_with_store() {
    let sandbox = Sandbox::new();
    let (store, name, written) =
        (Store::create(sandbox.path(STORE)).unwrap(), LogName::for_session("s"), AtomicU64::new(0));
    let write = || {
        let name = name.clone();
        let lines = store.write(move |txn| {
            let lines = txn
                .session("k", clawstore::session::Detail::Brief)?
                .and_then(|session| session.updated_at_ms())
                .unwrap_or(0)
                + 1;
            (lines == 1).then(|| txn.create_log(&name, "k", "s", 0)).transpose()?;
            txn.append(&name, b"{}\n", 0)?;
            txn.put_session(&Session::new(
                "k",
                Row::parse(json!({"updatedAt": lines}).to_string().as_bytes())?,
            ))
            .map(|()| lines)
        });
        written.store(lines.unwrap() as u64, Ordering::SeqCst);
    };
    write();
    std::thread::scope(|scope| {
        let backups = scope.spawn(|| {
            for dir in ["one", "two", "three"] {
                let acknowledged = written.load(Ordering::SeqCst);
                sandbox.ok(&["backup", dir]);
                let lines = sandbox.ok(&["sessions", "--store", dir, "--json"]).json()["sessions"]
                    [0]["updatedAt"]
                    .as_u64()
                    .unwrap();
                assert!(lines >= acknowledged);
                assert_eq!(
                    Store::open(sandbox.path(dir))
                        .unwrap()
                        .snapshot()
                        .unwrap()
                        .last_records(&name, usize::MAX)
                        .unwrap()
                        .len() as u64,
                    lines
                );
            }
        });
        while !backups.is_finished() {
            write();
        }
    });
}

#[test]
fn a_backup_of_damage_or_of_nothing_fails() {
    let sandbox = Sandbox::new();
    assert_printed!(sandbox.run(&["backup", "early"]).exits(1).stderr, @r"
    warning: there is no install at ~/.openclaw; choose one with OPENCLAW_STATE_DIR or --profile, or try `clawstore demo`
    warning: there is no install at ~/.openclaw; choose one with OPENCLAW_STATE_DIR or --profile, or try `clawstore demo`
    error: there are no sessions to back up
    hint: `clawstore status` shows where they are looked for
    ");
    stale_install(&sandbox);
    sandbox.migrate();
    sandbox.ok(&["backup", "all", "--all-agents"]);
    assert_eq!(
        sandbox.ok(&["sessions", "--store", "all/agents/main/clawstore", "--json"]).json()["count"],
        3
    );
    spoil(&sandbox, "s-main.jsonl");
    assert_printed!(sandbox.run(&["backup", "late"]).exits(1).stdout, @r"
    ~/late/segments/00000003.seg is damaged: the block at byte 708 fails its checksum
      affects agent:main:main
    late has 1 problem; it was copied from the install's store, so mend that with `clawstore verify --repair`, and then back up again
    ");
}

#[test]
fn a_backup_misses_no_agent_unless_one_is_chosen() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    let rows = json!({"agent:aside:main": {"updatedAt": 1}});
    sandbox.write(".openclaw/agents/aside/sessions/sessions.json", rows.to_string());
    sandbox.migrate();
    let count = |dir| sandbox.ok(&["sessions", "--store", dir, "--json"]).json()["count"].take();
    sandbox.ok(&["backup", "both"]);
    assert_eq!(["both", "both/agents/aside/clawstore"].map(count), [3, 1]);
    sandbox.ok(&["backup", "one", "--agent", "aside"]);
    assert_eq!(count("one"), 1);
    assert!(!sandbox.path("one/agents").exists());
}

#[test]
fn a_bad_block_costs_only_its_lines_and_moves_no_position() {
    let sandbox = Sandbox::new();
    (0..30).for_each(|number| say(&sandbox, &format!("line{number}.")));
    spoil(&sandbox, "line25.");
    let export = sandbox.export();
    assert_eq!(
        ["line24.", "line25.", "line26."].map(|text| holders(&export, text).len()),
        [1, 0, 1]
    );
    let before = sandbox.run(&["sessions", "search", "line28.", "--json"]).exits(3).json();

    sandbox.ok(&["verify", "--repair"]);
    let hit = sandbox.ok(&["sessions", "search", "line28.", "--json"]).json()["hits"][0].take();
    assert_eq!(hit, before["hits"][0]);
    let show: Vec<_> =
        hit["show"].as_array().unwrap().iter().flat_map(|arg| arg.as_str()).collect();
    let numbers =
        |text: &str| Vec::from_iter((0..30).filter(|n| text.contains(&format!("line{n}."))));
    assert!(numbers(&sandbox.ok(&show).stdout).contains(&28));
    assert_eq!(
        numbers(&sandbox.ok(&["sessions", "show", "main", "--last", "5"]).stdout),
        [24, 26, 27, 28, 29]
    );
    let context = sandbox.ingest(&[json!({"type": "context", "sessionKey": "main"})]);
    assert_eq!(numbers(&context[0].to_string()).len(), 29);
    sandbox.ok(&["sessions", "repair", "main"]);
    assert!(holders(&sandbox.export(), "clawstore.lost").is_empty());
}

fn aside(sandbox: &Sandbox, text: &str) -> usize {
    holders(&crate::purging::unpacked(read_tree(&sandbox.path(STORE).join("damaged"))), text).len()
}

#[test]
fn a_purge_after_a_repair_leaves_nothing_aside() {
    let sandbox = Sandbox::new();
    let event = |key, text| json!({"type": "message", "sessionKey": key, "text": text});
    sandbox.ingest(&[event("hook:a", "tulip"), event("main", "rotten")]);
    say(&sandbox, "sound");
    spoil(&sandbox, "rotten");
    sandbox.ok(&["verify", "--repair"]);
    assert_eq!(aside(&sandbox, "tulip"), 1);
    sandbox.ok(&["sessions", "purge", "hook:a", "--yes"]);
    assert_eq!(
        [aside(&sandbox, "tulip"), aside(&sandbox, "hook:a"), aside(&sandbox, "sound")],
        [0, 0, 1]
    );
}

#[test]
fn a_write_that_was_cut_short_is_reached_by_a_scrub_and_its_piece_by_a_purge() {
    let long = format!("hunter2hunter2 {}", "lorem ipsum ".repeat(2000));
    for (text, command) in [("hunter2hunter2", "scrub"), (&*long, "purge")] {
        let sandbox = Sandbox::new();
        say(&sandbox, "hello");
        let database = sandbox.path(STORE).join("sessions.redb");
        let segment = sandbox.path(STORE).join("segments/00000001.seg");
        let (before, end) = (fs::read(&database).unwrap(), fs::read(&segment).unwrap().len());
        say(&sandbox, text);
        // Only its first block was written.
        let bytes = fs::read(&segment).unwrap();
        let len = end + memmem::find_iter(&bytes[end..], b"\xc1blk").nth(1).unwrap();
        fs::write(&segment, &bytes[..len]).and_then(|()| fs::write(&database, before)).unwrap();
        say(&sandbox, "later");
        assert!(aside(&sandbox, "hunter2hunter2") > 0);

        let args = [
            vec!["sessions", command, "--yes"],
            Vec::from_iter((command == "purge").then_some("main")),
        ];
        crate::ingest::feed(sandbox.command(&args.concat()), "hunter2hunter2\n").exits(0);
        assert_eq!(aside(&sandbox, "hunter2hunter2"), 0, "{command}");
    }
}

#[test]
fn a_scrub_finds_the_text_in_a_damaged_compressed_block_and_spares_other_lines_aside() {
    let sandbox = Sandbox::new();
    sandbox.session("hook:a", "s-rotten", 0, &[&"hunter2hunter2 ".repeat(20)]);
    sandbox.session("main", "s-main", 0, &["innocent"]);
    sandbox.migrate();
    fs::remove_dir_all(sandbox.path(SESSIONS)).unwrap();
    spoil(&sandbox, "s-rotten.jsonl");
    sandbox.ok(&["verify", "--repair"]);
    say(&sandbox, "the key is hunter2hunter2");
    assert!(aside(&sandbox, "hunter2hunter2 hunter2") > 0 && aside(&sandbox, "innocent") > 0);
    let scrub = sandbox.command(&["sessions", "scrub", "--yes"]);
    crate::ingest::feed(scrub, "hunter2hunter2\n").exits(0);
    assert!(aside(&sandbox, "hunter2") == 0 && aside(&sandbox, "innocent") > 0);
}

#[test]
fn the_steps_that_a_cut_off_index_is_met_with_give_openclaw_a_sound_one() {
    for was_migrated in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.session("first", "first", 0, &["hello"]);
        sandbox.session("second", "second", 0, &["hello again"]);
        if was_migrated {
            sandbox.migrate();
        }
        let index = sandbox.file("sessions.json");
        let whole = std::fs::read(&index).unwrap();
        sandbox.put("sessions.json", whole.trim_ascii_end().strip_suffix(b"}").unwrap());
        let restore = ["sessions", "restore", "--all"];
        assert!(sandbox.run(&restore).exits(1).stderr.contains("move that file out of its folder"));

        sandbox.run(&["doctor", "--fix"]).exits(3);
        std::fs::rename(&index, sandbox.path("damaged.json")).unwrap();
        sandbox.ok(&restore);
        let rows: serde_json::Value =
            serde_json::from_slice(&std::fs::read(&index).unwrap()).unwrap();
        assert_eq!(rows.as_object().unwrap().len(), 2);
        sandbox.ok(&["sessions", "cleanup", "--enforce"]);
    }
}
