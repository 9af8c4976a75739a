//! Bringing an earlier backup up to date.

use std::fs;

use clawstore::session::{LogName, Sessions};
use clawstore::store::{Access, Disk, Store};

use serde_json::json;

use crate::cleanup::{noise, stale_install};
use crate::ingest::event;
use crate::purging::{unpacked, with_photos};
use crate::recovery::spoil;
use crate::sandbox::{STORE, Sandbox, holders, message, read_tree};
use crate::sim_disk::{Fate, SimDisk};

const BACKUP: &[&str] = &["backup", "nightly"];

fn backed_up() -> Sandbox {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.migrate();
    sandbox.ok(BACKUP);
    sandbox
}

fn say(text: &str) -> serde_json::Value {
    event("message", serde_json::json!({"text": text}))
}

#[test]
fn an_update_takes_what_is_new_and_lets_go_of_what_was_purged() {
    let sandbox = backed_up();
    sandbox.ingest(&[say(&noise(1, 50_000))]);
    sandbox.ok(BACKUP);
    let segments = |store: &str| read_tree(&sandbox.path(store).join("segments"));
    // The store has one more commit, in which it has noted the backup.
    let in_store = segments(STORE);
    assert!(segments("nightly").iter().all(|(name, copy)| in_store[name].starts_with(copy)));
    assert!(has_text(&sandbox, "nightly", &noise(1, 50_000)));
    sandbox.ok(&["sessions", "purge", "telegram:direct:1", "--yes"]);
    sandbox.ok(BACKUP);
    assert_eq!(holders(&unpacked(read_tree(&sandbox.path("nightly"))), "tulip"), [""; 0]);
    assert_eq!(sandbox.ok(&["sessions", "--store", "nightly", "--json"]).json()["count"], 2);
}

/// Whether any generation in the store or the backup at `store` has `text`, the trash included.
fn has_text(sandbox: &Sandbox, store: &str, text: &str) -> bool {
    let snapshot = Store::open(sandbox.path(store)).unwrap().snapshot().unwrap();
    let logs = snapshot.logs().unwrap();
    let records = logs.iter().flat_map(|log| snapshot.last_records(&log.name, 999).unwrap());
    records.into_iter().any(|record| String::from_utf8_lossy(&record).contains(text))
}

#[test]
fn an_update_goes_on_after_any_mishap_and_keeps_the_lines_that_only_the_backup_has() {
    const TEXT: &str = "only in the backup";
    let mishaps: [fn(&Sandbox); 4] = [
        |sandbox| _ = sandbox.pipe(&["ingest", "--store", "nightly"], &[say(TEXT)]).exits(0),
        |sandbox| {
            sandbox.ingest(&[say(TEXT)]);
            sandbox.ok(BACKUP);
            fs::remove_dir_all(sandbox.path(STORE)).unwrap();
            sandbox.migrate();
        },
        |sandbox| {
            sandbox.ok(&["backup", "older"]);
            sandbox.ingest(&[say(TEXT)]);
            sandbox.ok(BACKUP);
            fs::remove_dir_all(sandbox.path(STORE)).unwrap();
            fs::rename(sandbox.path("older"), sandbox.path(STORE)).unwrap();
            // So much that the segment in which the two differ is gone.
            sandbox.ingest(&Vec::from_iter((0..4).map(|seed| say(&noise(seed, 600_000)))));
        },
        |sandbox| {
            sandbox.ingest(&[say(TEXT)]);
            sandbox.ok(BACKUP);
            for entry in fs::read_dir(sandbox.path(STORE).join("segments")).unwrap() {
                let path = entry.unwrap().path();
                let mut bytes = fs::read(&path).unwrap();
                if let Some(at) = memchr::memmem::find(&bytes, TEXT.as_bytes()) {
                    bytes[at] ^= 1;
                    fs::write(path, bytes).unwrap();
                }
            }
            sandbox.run(&["verify", "--repair"]);
            assert!(!has_text(sandbox, STORE, TEXT));
        },
    ];
    for (number, mishap) in mishaps.into_iter().enumerate() {
        let sandbox = backed_up();
        mishap(&sandbox);
        sandbox.ingest(&[say("said afterwards")]);
        for _ in 0..2 {
            sandbox.ok(BACKUP);
            assert!(has_text(&sandbox, "nightly", TEXT), "mishap {number}");
            assert!(has_text(&sandbox, "nightly", "said afterwards"), "mishap {number}");
        }
    }
}

fn spoil_largest_segment(sandbox: &Sandbox) {
    let segments = read_tree(&sandbox.path(STORE).join("segments"));
    let (name, mut bytes) = segments.into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    sandbox.write(&format!("{STORE}/segments/{name}"), bytes);
}

#[test]
fn an_image_that_the_store_has_lost_to_damage_is_taken_back_from_the_backup() {
    let sandbox = Sandbox::new();
    let image = noise(7, 40_000).replace(' ', "+");
    sandbox.ingest(&[say(&image)]);
    sandbox.ok(BACKUP);
    spoil_largest_segment(&sandbox);
    sandbox.run(&["verify", "--repair"]);
    assert!(!has_text(&sandbox, STORE, &image));

    sandbox.run(BACKUP);
    assert!(has_text(&sandbox, STORE, &image) && has_text(&sandbox, "nightly", &image));
    sandbox.ingest(&[say("said afterwards")]);
    sandbox.run(BACKUP);
    assert!(has_text(&sandbox, "nightly", "said afterwards"));
}

fn trajectory_event(seq: u64, prompt: &str) -> String {
    format!("{}\n", json!({"type": "prompt.submitted", "seq": seq, "data": {"prompt": prompt}}))
}

/// An install whose one trajectory is in the store and in the backup.
fn with_trajectory(prompt: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["hello"]);
    sandbox.put("s.trajectory.jsonl", trajectory_event(1, prompt));
    sandbox.migrate();
    sandbox.ok(BACKUP);
    sandbox
}

#[test]
fn an_update_keeps_the_events_of_a_trajectory_that_only_the_backup_has() {
    let sandbox = with_trajectory("only in the backup");
    sandbox.put("s.trajectory.jsonl", trajectory_event(2, "newer"));
    fs::remove_dir_all(sandbox.path(STORE)).unwrap();
    sandbox.migrate();
    assert_printed!(sandbox.ok(BACKUP).stderr, @"warning: nightly: this backup had 1 log(s) with records that the store lacked. They are now kept in both, beside the store's own versions, and you need do nothing [taken_from_backup]");
    assert!(has_text(&sandbox, "nightly", "only in the backup"));
    assert!(has_text(&sandbox, "nightly", "newer"));
}

#[test]
fn a_trajectory_that_the_store_has_lost_to_damage_is_taken_back_from_the_backup() {
    let text = noise(7, 40_000).replace(' ', "+");
    let sandbox = with_trajectory(&text);
    fs::remove_file(sandbox.file("s.trajectory.jsonl")).unwrap();
    spoil_largest_segment(&sandbox);
    assert!(sandbox.ok(&["verify", "--repair"]).stdout.contains("has no other damage"));
    assert!(!has_text(&sandbox, STORE, &text));
    sandbox.ok(BACKUP);
    assert!(has_text(&sandbox, "nightly", &text));
}

#[test]
fn an_update_does_not_take_back_a_secret_that_was_masked_in_a_trajectory() {
    let sandbox = with_trajectory("the word is swordfish");
    sandbox.put("s.trajectory.jsonl", trajectory_event(1, "the word is [scrubbed]"));
    fs::remove_dir_all(sandbox.path(STORE)).unwrap();
    sandbox.migrate();
    sandbox.ok(BACKUP);
    assert!(!has_text(&sandbox, STORE, "swordfish") && !has_text(&sandbox, "nightly", "swordfish"));
}

#[test]
fn an_update_stops_at_a_conversation_that_only_the_backup_has_until_that_is_restored() {
    let sandbox = backed_up();
    fs::remove_dir_all(sandbox.path(".openclaw/agents")).unwrap();
    sandbox.session("explicit:new", "s-new", 0, &["a fresh start"]);
    sandbox.migrate();
    let before = read_tree(&sandbox.path("nightly"));
    insta::assert_snapshot!(sandbox.run(BACKUP).exits(1).stderr, @r"
    error: the backup in nightly has 2 conversation(s) that this install lacks, so it was left as it is
    hint: bring them back with `clawstore sessions restore --all --from nightly`, or back up to a new directory
    ");
    assert!(read_tree(&sandbox.path("nightly")) == before);

    sandbox.ok(&["sessions", "restore", "--all", "--from", "nightly"]);
    sandbox.ok(BACKUP);
    assert!(has_text(&sandbox, "nightly", "tulip") && has_text(&sandbox, "nightly", "fresh"));
}

#[test]
fn a_damaged_backup_is_mended_and_a_damaged_store_does_not_spoil_a_sound_one() {
    let damages: [fn(&Sandbox); 3] = [
        |sandbox| sandbox.write("nightly/sessions.redb", "no database"),
        |sandbox| fs::remove_file(sandbox.path("nightly/sessions.redb")).unwrap(),
        |sandbox| {
            for (name, mut bytes) in read_tree(&sandbox.path("nightly/segments")) {
                if let Some(byte) = bytes.get_mut(80) {
                    *byte ^= 1;
                }
                sandbox.write(&format!("nightly/segments/{name}"), bytes);
            }
        },
    ];
    for damage in damages {
        let sandbox = backed_up();
        damage(&sandbox);
        sandbox.ok(BACKUP);
        sandbox.ok(&["verify", "--store", "nightly"]);
        assert!(has_text(&sandbox, "nightly", "tulip"));
        // Nothing is left that a later purge would not reach.
        let files = read_tree(&sandbox.path("nightly")).into_keys();
        let others =
            Vec::from_iter(files.filter(|name| !name.ends_with(".seg") && name != "reserve"));
        assert_eq!(others, ["lock", "sessions.redb"]);
    }
    let sandbox = backed_up();
    spoil(&sandbox, "s-main.jsonl");
    sandbox.run(BACKUP);
    sandbox.ok(&["verify", "--store", "nightly"]);
}

#[test]
fn a_photo_stays_while_the_transcript_that_may_name_it_cannot_be_read() {
    let sandbox = Sandbox::new();
    sandbox.session("chat", "s", 0, &[]);
    sandbox.put("s.jsonl", with_photos("s", &["a.png"]));
    sandbox.session("other", "o", 0, &["a rose"]);
    sandbox.write(".openclaw/media/inbound/a.png", "a photo");
    sandbox.migrate();
    sandbox.ok(BACKUP);
    // The backup takes the store's place, so that `spoil` reaches it.
    fs::remove_dir_all(sandbox.path(".openclaw")).unwrap();
    fs::create_dir_all(sandbox.path(STORE).parent().unwrap()).unwrap();
    fs::rename(sandbox.path("nightly"), sandbox.path(STORE)).unwrap();
    fs::remove_file(sandbox.path(STORE).join("attachments.json")).unwrap();
    spoil(&sandbox, "s.jsonl");
    sandbox.run(&["sessions", "purge", "other", "--yes", "--store", STORE]);
    let files = unpacked(sandbox.files());
    assert_eq!(["a rose", "a photo"].map(|text| holders(&files, text).len()), [0, 1]);
}

#[test]
fn a_purge_in_the_backup_too_does_not_end_its_updates() {
    let sandbox = backed_up();
    sandbox.ingest(&[say("said later")]);
    for store in [STORE, "nightly"] {
        sandbox.ok(&["sessions", "purge", "telegram:direct:1", "--store", store, "--yes"]);
    }
    sandbox.ok(BACKUP);
    assert!(has_text(&sandbox, "nightly", "said later") && !has_text(&sandbox, "nightly", "tulip"));
}

#[test]
fn an_erasure_names_the_backup_and_the_step_that_clears_it() {
    let sandbox = Sandbox::new();
    sandbox.session("chat", "s", 0, &["the word is marigold"]);
    sandbox.migrate();
    sandbox.ok(&["backup", "nightly", "--all-agents"]);
    let scrub = sandbox.command(&["sessions", "scrub", "--yes"]);
    assert_printed!(crate::ingest::feed(scrub, "marigold").exits(0).stdout, @r"
    ma… (8 characters): 1 place
    Masked 1 place in agent main, copies and logs included.
      agent:main:chat
    If this is a key or a password, change it: the model's provider and the chat's channel have seen it.
    Your latest backup may keep it until its next update. To update it now, run `clawstore backup ~/nightly`.
    If you have another backup, run this again with `--store BACKUP_DIR`. If you have an export, delete it.
    ");
    sandbox.ok(BACKUP);
    assert_eq!(holders(&unpacked(sandbox.files()), "marigold"), [""; 0]);
}

#[test]
fn an_erasure_names_every_backup_and_can_be_run_again_on_each() {
    let sandbox = Sandbox::new();
    sandbox.config(json!({"agents": {"list": [{"id": "main", "default": true}, {"id": "ops"}]}}));
    for (agent, text) in [("main", "marigold"), ("ops", "primrose")] {
        let key = format!("agent:{agent}:chat");
        sandbox.ingest(&[json!({"type": "message", "sessionKey": key, "text": text})]);
    }
    sandbox.ok(&["backup", "main-only", "--agent", "main"]);
    for dir in ["deleted", "weekly", "nightly"] {
        sandbox.ok(&["backup", dir]);
    }
    std::fs::remove_dir_all(sandbox.path("deleted")).unwrap();
    let purge = ["sessions", "purge", "chat", "--agent", "ops", "--yes"];
    assert_printed!(sandbox.ok(&purge).stdout, @r"
    Erased agent:ops:chat with 1 transcript (457 B, counting copies and logs) of agent ops.
    Your latest backup may keep it until its next update. To update it now, run `clawstore backup ~/nightly`.
    If you have another backup, such as ~/weekly, run this again with `--store BACKUP_DIR`. If you have an export, delete it.
    ");
    let again = |dir| sandbox.run(&[&purge[..], &["--store", dir]].concat());
    again("weekly").exits(0);
    assert_eq!(
        holders(&unpacked(sandbox.files()), "primrose")
            .iter()
            .filter(|path| path.contains("weekly"))
            .count(),
        0
    );
    assert!(has_text(&sandbox, "weekly", "marigold"));
    // This backup has another agent's chat under the same short key.
    again("main-only").exits(1);
    assert!(has_text(&sandbox, "main-only", "marigold"));
}

#[test]
fn scrubbing_a_backup_that_is_not_there_fails() {
    let sandbox = backed_up();
    let scrub = sandbox.command(&["sessions", "scrub", "--yes", "--store", "unmounted/nightly"]);
    assert_printed!(crate::ingest::feed(scrub, "marigold").exits(1).stderr, @r"
    warning: unmounted/nightly does not exist
    error: there is no store in ~/unmounted/nightly
    hint: check the path, and that its disk is mounted; `clawstore status` shows where the sessions are
    ");
}

#[test]
fn an_update_with_nothing_new_writes_nothing() {
    let sandbox = backed_up();
    let written = || ["nightly", STORE].map(|dir| read_tree(&sandbox.path(dir)));
    let before = written();
    sandbox.ok(BACKUP);
    assert!(written() == before);
}

#[test]
fn a_macs_litter_is_neither_in_the_way_nor_a_transcript() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    sandbox.put("._s0.jsonl", b"\0\x05\x16\x07\0\x02\0\0Mac OS X");
    sandbox.write("nightly/.DS_Store", "Bud1");
    assert_eq!(sandbox.ok(&["backup", "nightly", "--json"]).json()["stores"][0]["logs"], 1);
}

#[test]
fn a_torn_line_is_reported_on_the_first_night_only() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s0", 0, &["hello"]);
    for night in 1..6 {
        let is_torn = [1, 4].contains(&night);
        if is_torn {
            sandbox.append("s0.jsonl", "{\"type\":\"mess\n");
        }
        sandbox.append("s0.jsonl", message(night, "good night"));
        assert_eq!(sandbox.run(BACKUP).code, if is_torn { 3 } else { 0 }, "night {night}");
    }
}

#[test]
fn openclaws_subcommands_are_not_taken_for_directories() {
    let sandbox = backed_up();
    insta::assert_snapshot!(sandbox.run(&["backup", "create"]).exits(2).stderr, @"error: `backup` takes a directory and has no `create`: run `clawstore backup DIR`, or write ./create for a directory of that name");
    assert!(!sandbox.path("create").exists());
    sandbox.ok(&["backup", "./create"]);
}

#[test]
fn a_directory_with_other_files_is_refused() {
    let sandbox = backed_up();
    sandbox.write("papers/notes.txt", "mine");
    for dir in ["papers", STORE, ".openclaw"] {
        assert!(
            sandbox.run(&["backup", dir]).exits(1).stderr.contains("name a new directory"),
            "{dir}"
        );
    }
}

#[test]
fn an_update_that_is_cut_short_leaves_a_sound_backup_and_can_be_run_again() {
    let (disk, name) = (SimDisk::new("/".as_ref()), LogName::for_session("s"));
    let store = disk.options().create("/store").unwrap();
    let log = name.clone();
    store.write(move |txn| txn.create_log(&log, "k", "s", 1)).unwrap();
    let append = |seed| {
        let (log, line) = (name.clone(), format!("{{\"a\":\"{}\"}}\n", noise(seed, 500)));
        store.write(move |txn| txn.append(&log, line.as_bytes(), 1)).unwrap();
    };
    let lines = |store: &Store| store.snapshot().unwrap().last_records(&name, 99).unwrap().len();
    // Each time the log has either grown, or gone on in other segments.
    let mut count = 0;
    store.backup("/copy").unwrap();
    for more in [1, 2, 7, 1] {
        (count..count + more).for_each(append);
        let first = disk.steps();
        store.backup("/copy").unwrap();
        for step in first..disk.steps() {
            let cut = disk.after_power_cut(step, Fate::Mixed(step as u64));
            let copy = cut.copy().options().open("/copy").unwrap().unwrap();
            assert_eq!(copy.verify().unwrap().problems, [], "step {step}");
            assert!([count, count + more].contains(&(lines(&copy) as u64)), "step {step}");
            let again = cut.options().open("/store").unwrap().unwrap().backup("/copy");
            assert_eq!(again.unwrap().problems, [], "step {step}");
        }
        count += more;
    }

    // The backup has a bad byte, so every segment is replaced.
    let files = disk.files();
    let in_copy = files.iter().filter(|(path, _)| path.starts_with("/copy/segments"));
    let (path, bytes) = in_copy.max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let file = disk.open(path, Access::Write).unwrap();
    file.write_at(80, &[!bytes[80]]).and_then(|()| file.sync()).unwrap();
    append(count);
    let first = disk.steps();
    assert_eq!(store.backup("/copy").unwrap().problems, []);
    for step in first..disk.steps() {
        let cut = disk.after_power_cut(step, Fate::Mixed(step as u64));
        let copy = cut.copy().options().open("/copy").unwrap().unwrap();
        assert!(copy.verify().unwrap().problems.len() <= 1, "step {step}");
        let again = cut.options().open("/store").unwrap().unwrap().backup("/copy");
        assert_eq!(again.unwrap().problems, [], "step {step}");
        assert_eq!(lines(&cut.options().open("/copy").unwrap().unwrap()) as u64, count + 1);
    }
}

#[test]
fn a_file_that_outlasts_a_lost_chat_does_not_keep_it_from_being_restored() {
    const UNDONE: &str = "s.jsonl.deleted.2020-01-02T03-04-05.678Z";
    for (left, is_back) in [
        (UNDONE, true),
        ("s.jsonl.bak.2099-01-02T03-04-05.678Z", true),
        ("s.jsonl", true),
        // This chat was deleted after the backup.
        ("s.jsonl.deleted.2099-01-02T03-04-05.678Z", false),
    ] {
        let sandbox = Sandbox::new();
        sandbox.session("telegram:direct:1", "s", 0, &["tulip"]);
        fs::copy(sandbox.file("s.jsonl"), sandbox.file(UNDONE)).unwrap();
        sandbox.migrate();
        sandbox.ok(BACKUP);
        fs::remove_dir_all(sandbox.path(STORE)).unwrap();
        fs::rename(sandbox.file("s.jsonl"), sandbox.file(left)).unwrap();
        sandbox.index(serde_json::json!({}));
        sandbox.ok(&["sessions", "restore", "--all", "--from", "nightly"]);
        let rows = fs::read(sandbox.file("sessions.json")).unwrap();
        let rows: serde_json::Value = serde_json::from_slice(&rows).unwrap();
        assert_eq!(rows["agent:main:telegram:direct:1"].is_object(), is_back, "{left}");
        if is_back {
            let shown = sandbox.ok(&["sessions", "show", "telegram:direct:1"]).stdout;
            assert!(shown.contains("tulip"), "{left}: {shown}");
        }
    }
}

#[test]
fn a_backup_is_searched_exported_and_verified_with_all_its_agents() {
    let sandbox = Sandbox::new();
    let said = |key, text| serde_json::json!({"type": "message", "sessionKey": key, "text": text});
    sandbox.config(serde_json::json!({"agents": {"list": [{"id": "main"}, {"id": "work"}]}}));
    sandbox.ingest(&[said("agent:main:main", "hello"), said("agent:work:main", "tulip")]);
    sandbox.ok(BACKUP);
    let in_backup =
        |args: &[&str]| sandbox.run(&[args, &["--store", "nightly", "--json"]].concat());
    let hit = in_backup(&["sessions", "search", "tulip"]).json()["hits"][0].take();
    let show = hit["show"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    assert!(sandbox.ok(&Vec::from_iter(show)).stdout.contains("tulip"));
    assert!(in_backup(&["sessions", "show", "agent:work:main"]).stdout.contains("tulip"));
    assert_eq!(in_backup(&["export", "out"]).each("stores", "agentId"), ["main", "work"]);

    let segments = sandbox.path("nightly/agents/work/clawstore/segments");
    for (name, bytes) in read_tree(&segments) {
        fs::write(segments.join(name), vec![0; bytes.len()]).unwrap();
    }
    assert_eq!(in_backup(&["verify"]).exits(1).each("stores", "agentId"), ["main", "work"]);
}

#[test]
fn a_purge_and_a_scrub_reach_the_other_agents_in_a_backup_and_what_an_update_left() {
    let sandbox = Sandbox::new();
    let said = |key, text| serde_json::json!({"type": "message", "sessionKey": key, "text": text});
    sandbox.config(serde_json::json!({"agents": {"list": [{"id": "main"}, {"id": "work"}]}}));
    sandbox.ingest(&[
        said("agent:main:main", "hello"),
        said("agent:work:hook:a", "tulip"),
        said("agent:work:hook:b", "hunter2hunter2"),
    ]);
    sandbox.ok(BACKUP);
    sandbox.write("nightly/agents/work/clawstore/log.new", "tulip");
    let left = |text| holders(&unpacked(read_tree(&sandbox.path("nightly"))), text).len();
    sandbox.ok(&["sessions", "purge", "agent:work:hook:a", "--store", "nightly", "--yes"]);
    assert!(left("tulip") == 0 && left("hunter2") > 0);
    let scrub = sandbox.command(&["sessions", "scrub", "--store", "nightly", "--yes"]);
    crate::ingest::feed(scrub, "hunter2hunter2\n").exits(0);
    assert_eq!(left("hunter2"), 0);
}

#[test]
fn one_that_was_begun_before_the_migration_goes_on_after_it_and_keeps_its_trash() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.session("explicit:gone", "s-gone", 0, &["dropped by OpenClaw"]);
    sandbox.ok(BACKUP);
    sandbox.edit_index(|rows| _ = rows.as_object_mut().unwrap().remove("agent:main:explicit:gone"));
    fs::remove_file(sandbox.file("s-gone.jsonl")).unwrap();
    sandbox.ok(BACKUP);
    sandbox.migrate();
    sandbox.ingest(&[say("only in the store")]);
    sandbox.ok(BACKUP);
    assert!(has_text(&sandbox, "nightly", "only in the store"));
    assert!(has_text(&sandbox, "nightly", "dropped by OpenClaw"));
}

#[test]
fn a_store_of_format_1_is_not_upgraded_by_its_backup() {
    let sandbox = crate::format::copy_of_golden(1);
    let before = read_tree(&sandbox.path(STORE).join("segments"));
    sandbox.ok(&["backup", "copy", "--store", STORE]);
    for store in [STORE, "copy"] {
        assert!(read_tree(&sandbox.path(store).join("segments")) == before);
    }
}

#[test]
fn an_update_after_the_whole_install_was_lost_fails_and_leads_to_the_restore() {
    let sandbox = Sandbox::new();
    sandbox.session("chat", "s", 0, &["the word is marigold"]);
    sandbox.migrate();
    sandbox.ok(&["backup", "nightly"]);
    std::fs::remove_dir_all(sandbox.path(".openclaw/agents")).unwrap();
    for _ in 0..2 {
        let refused = sandbox.run(&["backup", "nightly"]).exits(1);
        assert!(refused.stderr.contains("restore --all --from"), "{}", refused.stderr);
    }
    sandbox.ok(&["sessions", "restore", "--all", "--from", "nightly"]);
    assert!(sandbox.file("s.jsonl").exists());
    sandbox.ok(&["backup", "nightly"]);
}
