//! `sessions purge`.

use clawstore::store::Store;
use serde_json::json;

use crate::cleanup::{ENFORCE, in_every_venue, noise, stale_install};
use crate::sandbox::{Files, STORE, Sandbox, holders, message, read_tree};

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
        crate::sandbox::transcript("s-chat", &["an earlier tulip"]),
    );
    sandbox.edit_index(|rows| {
        rows[format!("agent:main:{CHAT}")]["label"] = "tulip".into();
        rows[format!("agent:main:{CHAT}")]["skillsSnapshot"] =
            json!({"prompt": "tulip ".repeat(200)});
    });
}

#[test]
fn no_file_of_the_store_holds_the_text_or_the_row_and_catching_up_brings_only_later_lines() {
    let sandbox = Sandbox::new();
    secretive_install(&sandbox);
    sandbox.migrate();
    let traces = |text| holders(&unpacked(read_tree(&sandbox.path(STORE))), text).len();
    assert!(traces("tulip") > 1200);
    sandbox.run(&["sessions", "purge", CHAT]).exits(1);
    sandbox.ok(&["sessions", "purge", CHAT, "--dry-run"]);
    assert_eq!(sandbox.keys().len(), 3);

    let held = sandbox.ok(PURGE).json()["stores"][0]["stillHeldBy"].to_string();
    assert!(
        ["sessions.json", "s-chat.jsonl\"", "s-chat.jsonl.bak", "s-chat.trajectory"]
            .iter()
            .all(|name| held.contains(name)),
        "{held}"
    );
    assert_eq!((traces("tulip"), traces(CHAT), traces("s-chat")), (0, 0, 0));

    sandbox.session("hook:late", "late", 0, &["late"]);
    sandbox.migrate();
    assert_eq!(sandbox.keys(), ["hook:late", "main", "hook:a"]);
    sandbox.append("s-chat.jsonl", message(3, "a later line"));
    sandbox.edit_index(|rows| {
        rows[format!("agent:main:{CHAT}")] =
            json!({"sessionId": "s-chat", "updatedAt": sandbox.now_ms})
    });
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
    let report = sandbox.ok(&["sessions", "purge", CHAT, "--yes"]).stdout;
    assert!(
        report.contains("session agent:main:explicit:alias")
            && report.contains("session agent:main:explicit:fork"),
        "{report}"
    );
    assert!(!report.contains("hook:a"));
    assert_eq!(holders(&sandbox.export(), "tulip"), ["s-chat.jsonl", "s-fork.jsonl"]);
}

#[test]
fn it_refuses_a_session_that_openclaw_owns_and_waits_for_an_open_store() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    assert!(sandbox.run(PURGE).exits(1).stderr.contains("sessions delete"));
    sandbox.migrate();
    let _open = Store::open(sandbox.path(STORE)).unwrap();
    sandbox.run(&[PURGE, &["--lock-timeout", "0.05"]].concat()).exits(4);
    assert_eq!(sandbox.keys().len(), 3);
}

#[test]
fn an_orphan_is_purged_by_its_id_and_its_bytes_are_given_back() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.put("s-lost.jsonl", crate::sandbox::transcript("s-lost", &[&noise(1, 500_000)]));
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
fn a_file_that_another_key_keeps_in_use_is_named() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.edit_index(|rows| rows["agent:main:explicit:alias"] = json!({"sessionId": "s-chat"}));
    sandbox.ok(ENFORCE);
    assert!(sandbox.ok(PURGE).stdout.contains("s-chat.jsonl"));
    sandbox.migrate();
    assert_eq!(holders(&sandbox.export(), "tulip"), ["s-chat.jsonl"]);
}
