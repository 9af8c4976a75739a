//! `sessions purge`.

use clawstore::ops::admin::verify;
use clawstore::ops::removal::{Holder, erase, plan_purge, purge};
use clawstore::session::LogName;
use clawstore::store::Store;
use clawstore::{Error, Refusal};
use serde_json::json;

use crate::cleanup::{ENFORCE, in_every_venue, noise, stale_install};
use crate::sandbox::{Files, STORE, Sandbox, holders, message, read_tree, transcript};
use crate::scenes::Stage;
use crate::sim_disk::SimDisk;

const CHAT: &str = "telegram:direct:1";
const PURGE: &[&str] = &["sessions", "purge", CHAT, "--yes", "--json"];

/// The store's files, each followed by whatever can be decompressed anywhere in it.
pub fn unpacked(mut files: Files) -> Files {
    for bytes in files.values_mut() {
        let mut plain = Vec::new();
        for start in memchr::memmem::find_iter(bytes, b"\x28\xb5\x2f\xfd") {
            // It fails at whatever follows the frame, and has given the frame by then.
            let _ = std::io::Read::read_to_end(
                &mut zrip::FrameDecoder::with_limit(&bytes[start..], 1 << 24),
                &mut plain,
            );
        }
        bytes.extend(plain);
    }
    files
}

fn secretive_install(sandbox: &Sandbox) {
    stale_install(sandbox);
    sandbox.append("s-chat.jsonl", message(2, &"tulip and more tulip ".repeat(500)));
    sandbox.put(
        "s-chat.jsonl.bak.2026-01-01T00-00-00.000Z",
        transcript("s-chat", &["an earlier tulip"]),
    );
    sandbox.edit_index(|rows| {
        rows[format!("agent:main:{CHAT}")]["label"] = "tulip".into();
        rows[format!("agent:main:{CHAT}")]["skillsSnapshot"] =
            json!({"prompt": "tulip ".repeat(200)});
    });
}

#[test]
fn no_file_holds_the_text_or_the_row_and_catching_up_brings_only_later_lines() {
    let sandbox = Sandbox::new();
    secretive_install(&sandbox);
    sandbox.take_over();
    let traces = |text| holders(&unpacked(read_tree(&sandbox.path(STORE))), text).len();
    assert!(traces("tulip") > 1200);
    sandbox.run(&["sessions", "purge", CHAT]).exits(1);
    sandbox.ok(&["sessions", "purge", CHAT, "--dry-run"]);
    assert_eq!(sandbox.keys().len(), 3);

    let original = std::fs::read(sandbox.file("s-chat.jsonl")).unwrap();
    assert_eq!(sandbox.ok(PURGE).json()["stores"][0]["stillHeldBy"], json!([]));
    assert_eq!((traces("tulip"), traces(CHAT), traces("s-chat")), (0, 0, 0));
    assert_eq!(holders(&sandbox.files(), "tulip"), [""; 0]);
    assert!(sandbox.ok(&["status"]).stdout.contains("Owner:    clawstore"));

    // A copy turns up, as from someone's own backup, and has gone on.
    sandbox.put("s-chat.jsonl", [original, message(3, "a later line").into()].concat());
    sandbox.migrate();
    assert_eq!(sandbox.keys(), ["main", "hook:a"]);
    assert_eq!(holders(&sandbox.export(), "a later line"), ["s-chat.jsonl"]);
    assert_eq!(traces("tulip"), 0);
    sandbox.ok(&["verify"]);
}

#[test]
fn what_is_in_the_trash_can_be_purged_in_every_venue() {
    in_every_venue(secretive_install, |sandbox| {
        sandbox.ok(ENFORCE);
        sandbox.ok(PURGE);
        assert_eq!(holders(&unpacked(read_tree(&sandbox.path(STORE))), "tulip"), [""; 0]);
        sandbox.migrate();
        assert_eq!(holders(&sandbox.export(), "tulip"), [""; 0]);
        assert_eq!(
            sandbox.ok(&["sessions", "--trash", "--json"]).each("sessions", "key"),
            ["agent:main:hook:a"]
        );
        sandbox.ok(&["sessions", "restore", "hook:a"]);
    });
}

#[test]
fn forks_and_other_keys_keep_the_text_and_are_named() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.session("explicit:fork", "s-fork", 0, &["the code is 4711-tulip", "something else"]);
    sandbox.edit_index(|rows| rows["agent:main:explicit:alias"] = json!({"sessionId": "s-chat"}));
    sandbox.migrate();
    let report = sandbox.run(&["sessions", "purge", CHAT, "--yes"]).exits(3).stdout;
    assert!(
        report.contains("session agent:main:explicit:alias")
            && report.contains("session agent:main:explicit:fork"),
        "{report}"
    );
    assert!(!report.contains("hook:a"));
    assert_eq!(holders(&sandbox.export(), "tulip"), ["s-chat.jsonl", "s-fork.jsonl"]);
}

#[test]
fn a_conversation_that_was_restored_under_another_key_is_named() {
    in_every_venue(stale_install, |sandbox| {
        sandbox.ok(&["sessions", "delete", CHAT, "--yes"]);
        sandbox.ok(&["sessions", "restore", CHAT, "--as", "explicit:old"]);
        sandbox.ok(&["sessions", "delete", "explicit:old", "--yes"]);
        sandbox.ok(&["sessions", "restore", "explicit:old", "--as", "explicit:older"]);
        sandbox.ok(&["sessions", "delete", "hook:a", "--yes"]);
        sandbox.ok(&["sessions", "restore", "hook:a", "--as", CHAT]);
        let report = sandbox.run(&["sessions", "purge", CHAT, "--yes"]).exits(3).stdout;
        assert!(report.contains("session agent:main:explicit:older"), "{report}");
        sandbox.ok(&["sessions", "purge", "explicit:older", "--yes"]);
        assert_eq!(holders(&sandbox.files(), "tulip"), [""; 0]);
    });
}

#[test]
fn the_preview_says_which_chat_a_current_id_would_empty() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.put("before.jsonl", transcript("before", &["an earlier conversation"]));
    sandbox.edit_index(|rows| {
        rows["agent:main:main"]["usageFamilySessionIds"] = json!(["before", "s-main"])
    });
    let preview = sandbox.ok(&["sessions", "purge", "s-main", "--dry-run"]).stdout;
    assert!(preview.contains("the current conversation of agent:main:main"), "{preview}");
}

#[test]
fn a_chat_that_begins_again_after_a_purge_is_no_cause_for_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.session("chat:a", "old", 60_000, &["the first conversation"]);
    sandbox.migrate();
    sandbox.ok(&["sessions", "purge", "chat:a", "--yes"]);
    sandbox.session("chat:a", "new", 0, &["another one"]);
    let listing = sandbox.ok(&["sessions", "--json"]);
    assert_eq!(listing.each("sessions", "sessionId"), ["new"]);
    assert_eq!(listing.stderr, "");
}

#[test]
fn purging_what_a_trim_kept_advises_no_purge_of_the_live_chat() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["the first of the messages", "the second of the messages"]);
    sandbox.migrate();
    let trim = sandbox.ok(&["sessions", "compact", "main", "--max-lines", "2", "--json"]).json();
    let name = trim["archived"].as_str().unwrap();
    let purge = sandbox.run(&["sessions", "purge", name, "--yes", "--json"]).exits(3);
    assert!(purge.stdout.contains("this chat goes on"), "{}", purge.stdout);
    assert!(!purge.stdout.contains("sessions purge"), "{}", purge.stdout);
}

#[test]
fn it_waits_for_an_open_store() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.migrate();
    let _open = Store::open(sandbox.path(STORE)).unwrap();
    sandbox.run(&[PURGE, &["--lock-timeout", "0.05"]].concat()).exits(4);
    assert!(sandbox.path(STORE).join("reserve").exists());
    assert_eq!(sandbox.keys().len(), 3);
}

#[test]
fn an_orphan_goes_with_the_chat_that_its_trajectory_names_last() {
    for is_migrated in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.session("chat:a", "now", 0, &["hello"]);
        let event = |rest| serde_json::json!({"sessionKey": format!("agent:main:{rest}")});
        for (id, word, last) in [("ours", "lynx", "chat:a"), ("theirs", "otter", "chat:b")] {
            sandbox.put(&format!("{id}.jsonl"), crate::sandbox::transcript(id, &[word]));
            let events = format!("{}\n{}\n", event("chat:a"), event(last));
            sandbox.put(&format!("{id}.trajectory.jsonl"), events);
        }
        if is_migrated {
            sandbox.migrate();
        }
        sandbox.ok(&["sessions", "purge", "chat:a", "--yes"]);
        let files = unpacked(read_tree(&sandbox.path(".openclaw")));
        assert_eq!(holders(&files, "lynx"), [""; 0]);
        assert!(!sandbox.file("ours.trajectory.jsonl").exists());
        assert!(sandbox.file("theirs.jsonl").exists());
    }
}

#[test]
fn an_orphan_is_purged_by_its_id_and_its_bytes_are_given_back() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.put("s-lost.jsonl", transcript("s-lost", &[&noise(1, 500_000)]));
    sandbox.migrate();
    sandbox.run(&["sessions", "purge", "s-los", "--yes"]).exits(1);
    sandbox.ok(&["sessions", "purge", "s-lost", "--yes"]);
    assert!(
        read_tree(&sandbox.path(STORE).join("segments")).values().map(Vec::len).sum::<usize>()
            < 10_000
    );
    assert_eq!(sandbox.keys().len(), 3);
}

#[test]
fn the_id_of_a_removed_session_does_not_erase_the_one_that_has_its_key_now() {
    in_every_venue(stale_install, |sandbox| {
        sandbox.ok(ENFORCE);
        sandbox.session(CHAT, "s-new", 0, &["a new start"]);
        sandbox.ok(&["sessions", "purge", "s-chat", "--yes"]);
        sandbox.migrate();
        assert!(sandbox.ok(&["sessions", "show", CHAT]).stdout.contains("a new start"));
        assert_eq!(holders(&sandbox.export(), "tulip"), [""; 0]);
        assert_eq!(holders(&unpacked(read_tree(&sandbox.path(STORE))), "tulip"), [""; 0]);
    });
}

#[test]
fn a_transcript_that_another_key_keeps_in_use_stays_and_is_named() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.edit_index(|rows| rows["agent:main:explicit:alias"] = json!({"sessionId": "s-chat"}));
    sandbox.ok(ENFORCE);
    assert!(sandbox.run(PURGE).exits(3).stdout.contains("agent:main:explicit:alias"));
    sandbox.migrate();
    assert_eq!(holders(&sandbox.export(), "tulip"), ["s-chat.jsonl"]);
}

#[test]
fn purging_a_copy_leaves_the_live_conversation_whole_as_it_goes_on() {
    for copy in ["s.jsonl.bak.2026-01-01T00-00-00.000Z", "s.checkpoint.1.jsonl"] {
        let fill = |sandbox: &Sandbox| {
            sandbox.session("main", "s", 0, &["one", "two", "three"]);
            sandbox.put(copy, transcript("s", &["one", "two"]));
        };
        in_every_venue(fill, |sandbox| {
            // The live transcript still has the text.
            sandbox.run(&["sessions", "purge", copy, "--yes"]).exits(3);
            let later = transcript("s", &["one", "two", "three", "four"]);
            sandbox.put("s.jsonl", &later);
            sandbox.migrate();
            let files = sandbox.export();
            assert_eq!((&files["s.jsonl"][..], files.get(copy)), (later.as_bytes(), None));
        });
    }
}

#[test]
fn what_a_repair_kept_aside_loses_only_the_purged_session() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.migrate();
    crate::recovery::spoil(&sandbox, "s-main.jsonl");
    sandbox.ok(&["verify", "--repair"]);
    let aside =
        |text| holders(&unpacked(read_tree(&sandbox.path(STORE).join("damaged"))), text).len();
    assert_eq!([aside("tulip"), aside("ping")], [1, 1]);
    sandbox.ok(PURGE);
    assert_eq!([aside("tulip"), aside("ping")], [0, 1]);
}

#[test]
fn a_copy_in_any_other_file_of_the_agent_is_named_until_it_is_gone() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    let copy = ".openclaw/agents/main/notes/kept.zst";
    sandbox.write(
        copy,
        zrip::compress(&std::fs::read(sandbox.file("s-chat.jsonl")).unwrap(), 1).unwrap(),
    );
    let held = sandbox.run(PURGE).exits(3).json()["stores"][0]["stillHeldBy"].take();
    assert_eq!(held[0]["name"], sandbox.path(copy).to_str().unwrap());
    assert_eq!(held.as_array().unwrap().len(), 1);
}

#[test]
fn a_file_is_named_only_for_text_that_no_other_conversation_has() {
    let (common, own) = ("Reply HEARTBEAT_OK if all is well", "since the tulips are in the shed");
    let said = format!("{common}, {own}");
    // The second has the text's middle, which its common start overlaps, and not its end.
    for (note, is_named) in [(common, false), (&said[..said.len() - 8], true)] {
        let sandbox = Sandbox::new();
        sandbox.session(CHAT, "s-chat", 0, &[&said]);
        sandbox.session("main", "s-main", 0, &[common]);
        sandbox.write(".openclaw/agents/main/note.txt", note);
        let run = sandbox.run(PURGE).exits(if is_named { 3 } else { 0 });
        assert_eq!(run.json()["stores"][0]["stillHeldBy"] != json!([]), is_named, "{note}");
    }
}

#[test]
fn a_chat_that_quotes_the_skills_prompt_of_other_sessions_is_no_cause_for_a_warning() {
    let skill = "weather: gives the forecast for any town, without an API key";
    for is_removed in [false, true] {
        let fill = |sandbox: &Sandbox| {
            sandbox.session(CHAT, "s-chat", 0, &["which skills have you got?", skill]);
            sandbox.session("hook:a", "s-hook", 0, &["ping"]);
            let snapshot = json!({"prompt": format!("Your skills are these. {skill}")});
            sandbox.edit_index(|rows| rows["agent:main:hook:a"]["skillsSnapshot"] = snapshot);
        };
        in_every_venue(fill, |sandbox| {
            if is_removed {
                sandbox.ok(&["sessions", "delete", "hook:a", "--yes"]);
            }
            assert_eq!(sandbox.run(PURGE).exits(0).json()["stores"][0]["stillHeldBy"], json!([]));
        });
    }
}

#[test]
fn a_long_tail_that_a_crash_left_is_not_packed_beside_the_purge() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    let call = json!({"role": "assistant", "content": "", "model": "m", "usage": {"input": 1}});
    sandbox.append("s-chat.jsonl", format!("{}\n", json!({"type": "message", "message": call})));
    let stage =
        Stage { sandbox: &sandbox, disk: SimDisk::new(&sandbox.path(".openclaw/agents/main")) };
    stage.migrate().unwrap();
    std::fs::remove_dir_all(sandbox.path(crate::sandbox::SESSIONS)).unwrap();
    stage.target().owner().unwrap();
    let stage = stage.on(stage.disk.copy());
    let mut options = stage.disk.options();
    options.tail_bytes = u64::MAX / 32;
    let store = options.open(sandbox.path(STORE)).unwrap().unwrap();
    let (name, line) = (LogName::for_session("s-main"), message(2, &noise(1, 10_000)));
    store.write(move |txn| txn.append(&name, line.as_bytes(), 1)).unwrap();
    let main = |stage: &Stage| stage.see().unwrap().sessions.remove("agent:main:main");
    let before = main(&stage.on(stage.disk.copy()));

    // Each round is another chance for two threads to take the same new segment.
    for _ in 0..20 {
        let crashed = stage.on(stage.disk.copy());
        let mut options = crashed.disk.options();
        options.packs_in_background = true;
        let target = sandbox.target(&options);
        purge(&target, &[format!("agent:main:{CHAT}")]).unwrap();
        assert_eq!(verify(&target).unwrap().unwrap().problems, []);
        assert!(main(&crashed) == before);
    }
}

#[test]
fn a_key_in_another_case_may_be_another_person_and_is_only_suggested() {
    let sandbox = Sandbox::new();
    sandbox.session("line:direct:uabc", "s", 0, &["mine"]);
    let said = sandbox.run(&["sessions", "purge", "line:direct:UABC", "--yes"]).exits(1).stderr;
    assert_printed!(said, @"error: there is no session line:direct:UABC; did you mean agent:main:line:direct:uabc?");
    assert_eq!(sandbox.keys().len(), 1);
}

#[test]
fn the_id_of_the_current_generation_takes_no_earlier_one() {
    let fill = |sandbox: &Sandbox| {
        sandbox.session(CHAT, "new", 0, &["a tulip of today"]);
        sandbox.put("old.jsonl.reset.2026-01-01T00-00-00.000Z", transcript("old", &["a rose"]));
        sandbox.edit_index(|rows| {
            rows[format!("agent:main:{CHAT}")]["previousSessionId"] = "old".into()
        });
    };
    for is_removed in [false, true] {
        in_every_venue(fill, |sandbox| {
            if is_removed {
                sandbox.ok(&["sessions", "delete", CHAT, "--yes"]);
            }
            sandbox.ok(&["sessions", "purge", "new", "--yes"]);
            assert_eq!(holders(&unpacked(sandbox.files()), "tulip"), [""; 0]);
            if is_removed {
                sandbox.ok(&["sessions", "restore", CHAT]);
            }
            assert_eq!(sandbox.keys(), [CHAT]);
            assert_eq!(holders(&sandbox.export(), "a rose").len(), 1);
        });
    }
}

#[test]
fn the_plan_that_was_shown_takes_later_lines_and_no_later_generation() {
    let sandbox = Sandbox::new();
    sandbox.session(CHAT, "first", 0, &["a tulip"]);
    let target = sandbox.target(&Default::default());
    let plan = plan_purge(&target, &[CHAT.to_owned()]).unwrap();
    sandbox.session(CHAT, "second", 0, &["a rose"]);
    let refused = erase(&target, &plan).unwrap_err();
    assert!(matches!(refused, Error::Refused(Refusal::PlanOutdated)), "{refused}");
    assert_eq!(holders(&sandbox.files(), "a rose").len(), 1);

    let plan = plan_purge(&target, &[CHAT.to_owned()]).unwrap();
    sandbox.append("second.jsonl", message(1, "and another rose"));
    erase(&target, &plan).unwrap();
    assert_eq!(holders(&sandbox.files(), "rose"), [""; 0]);
}

#[test]
fn a_dry_run_beside_openclaw_leaves_the_store_its_role() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.take_over();
    let lock = ".openclaw/agents/main/sessions/s-main.jsonl.lock";
    sandbox.write(lock, json!({"pid": std::process::id()}).to_string());
    sandbox.ok(&["sessions", "purge", CHAT, "--dry-run"]);
    std::fs::remove_file(sandbox.path(lock)).unwrap();
    assert!(sandbox.ok(&["status"]).stdout.contains("Owner:    clawstore"));
}

pub fn with_photos(id: &str, names: &[&str]) -> String {
    let media =
        Vec::from_iter(names.iter().map(|name| json!({"url": format!("media://inbound/{name}")})));
    let said = json!({"role": "user", "content": id, "__openclaw": {"media": media}});
    format!("{}{}\n", transcript(id, &[]), json!({"type": "message", "id": id, "message": said}))
}

#[test]
fn a_session_that_takes_up_a_photo_or_the_text_while_the_plan_is_shown_is_noticed() {
    let sandbox = Sandbox::new();
    let said = message(0, "The tulip bulbs are under the third paving stone.");
    sandbox.session(CHAT, "s", 0, &[]);
    sandbox.put("s.jsonl", with_photos("s", &["a.png"]) + &said);
    sandbox.write(".openclaw/media/inbound/a.png", "a photo");
    let target = sandbox.target(&Default::default());
    let plan = plan_purge(&target, &[CHAT.to_owned()]).unwrap();
    assert_eq!((plan.attachments.len(), plan.still_held_by.len()), (1, 0));

    sandbox.session("fork", "f", 0, &[]);
    sandbox.put("f.jsonl", with_photos("f", &["a.png"]) + &said);
    let done = erase(&target, &plan).unwrap();
    assert_eq!(holders(&sandbox.files(), "a photo").len(), 1);
    assert_eq!(Vec::from_iter(done.still_held_by), [Holder::Session("agent:main:fork".into())]);
}

#[test]
fn attachments_go_unless_a_session_of_any_agent_names_them() {
    let sandbox = Sandbox::new();
    sandbox.session(CHAT, "s", 0, &[]);
    sandbox.put("s.jsonl", with_photos("s", &["own.png", "shared.png", "../../openclaw.json"]));
    sandbox.write(
        ".openclaw/agents/work/sessions/sessions.json",
        json!({"agent:work:main": {"sessionId": "w"}}).to_string(),
    );
    sandbox.write(".openclaw/agents/work/sessions/w.jsonl", with_photos("w", &["shared.png"]));
    sandbox.config(json!({}));
    let files = [
        "media/inbound/own.png",
        "workspace/media/inbound/openclaw-staged-1/input-own.png",
        "media/inbound/shared.png",
    ];
    files.iter().for_each(|path| sandbox.write(&format!(".openclaw/{path}"), "a photo"));
    sandbox.ok(&["backup", "b"]);

    assert_eq!(sandbox.ok(PURGE).json()["stores"][0]["attachments"].as_array().unwrap().len(), 2);
    sandbox.ok(&["sessions", "purge", CHAT, "--yes", "--store", "b"]);
    assert_eq!(
        holders(&sandbox.files(), "a photo"),
        [".openclaw/media/inbound/shared.png", "b/agents/work/clawstore/attachments/shared.png"]
    );
    assert!(sandbox.path(".openclaw/openclaw.json").exists());
}

#[test]
fn what_a_cleanup_has_expired_is_in_no_file_of_the_store() {
    for is_kept_open in [false, true] {
        let sandbox = Sandbox::new();
        secretive_install(&sandbox);
        sandbox.session("explicit:large", "s-large", 0, &[&noise(1, 1_500_000)]);
        sandbox.take_over();
        sandbox.ok(&["sessions", "search", "tulip"]);
        sandbox.ok(&["sessions", "delete", CHAT, "--yes"]);
        sandbox.config(json!({"session": {"maintenance": {"resetArchiveRetention": "1ms"}}}));
        let open = is_kept_open.then(|| Store::open(sandbox.path(STORE)).unwrap());
        let run = sandbox.ok(&[ENFORCE, &["--lock-timeout", "0.05"]].concat());
        assert_eq!(run.stderr.contains("free pages of sessions.redb"), is_kept_open, "{run:?}");
        let files = unpacked(read_tree(&sandbox.path(STORE)));
        let mut left = holders(&files, "tulip");
        left.retain(|name| !(is_kept_open && *name == "sessions.redb"));
        assert_eq!(left, [""; 0]);

        // The next cleanup has nothing to remove, and still finishes the work.
        drop(open);
        sandbox.ok(ENFORCE);
        assert_eq!(holders(&unpacked(read_tree(&sandbox.path(STORE))), "tulip"), [""; 0]);
    }
}

#[test]
fn a_purge_of_one_file_names_it_once() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["tulip"]);
    std::fs::copy(sandbox.file("s.jsonl"), sandbox.file("old.jsonl")).unwrap();
    sandbox.migrate();
    let preview = sandbox.ok(&["sessions", "purge", "old.jsonl", "--dry-run"]).stdout;
    assert!(preview.starts_with("Would erase old.jsonl ("), "{preview}");
}
