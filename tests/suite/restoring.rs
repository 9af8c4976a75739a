//! `sessions delete` and `sessions restore`.

use clawstore::ops::removal::plan_delete;
use clawstore::session::clock::DAY_MS;
use clawstore::store::Removal;
use serde_json::json;

use crate::cleanup::{ENFORCE, clean_after, in_every_venue, stale_install};
use crate::sandbox::{SESSIONS, Sandbox, holders, message, transcript};

const CHAT: &str = "telegram:direct:1";

/// A restore then gives old rows back as they were, since OpenClaw will not take them again.
fn left_alone_by_openclaw(sandbox: &Sandbox) {
    stale_install(sandbox);
    sandbox.config(json!({"session": {"maintenance": {"mode": "warn"}}}));
}

/// The transcript of a key, as it is exported.
fn transcript_of(sandbox: &Sandbox, rest: &str) -> String {
    let files = sandbox.export();
    let rows: serde_json::Value = serde_json::from_slice(&files["sessions.json"]).unwrap();
    let row = &rows[format!("agent:main:{rest}")];
    let name = row["sessionFile"]
        .as_str()
        .map_or(format!("{}.jsonl", row["sessionId"].as_str().unwrap()), Into::into);
    String::from_utf8(files[&name].clone()).unwrap()
}

#[test]
fn delete_needs_consent_and_known_keys_and_is_undone_exactly() {
    in_every_venue(left_alone_by_openclaw, |sandbox| {
        let before = sandbox.export();
        sandbox.run(&["sessions", "delete", CHAT]).exits(1);
        sandbox.run(&["sessions", "delete", CHAT, "hook:unknown", "--yes"]).exits(1);
        assert_eq!(
            sandbox
                .ok(&["sessions", "delete", CHAT, "--dry-run", "--json"])
                .each("results", "status"),
            ["would_delete"]
        );
        assert_eq!(sandbox.export(), before);

        for consent in ["--dry-run", "--yes"] {
            let run = sandbox
                .run(&["sessions", "delete", CHAT, "main", "hook:a", consent, "--json"])
                .exits(1);
            assert_eq!(run.each("results", "status")[1], "failed");
        }
        assert_eq!(sandbox.keys(), ["main"]);
        sandbox.ok(&["sessions", "restore", "agent:main:hook:a", "s-chat"]);
        assert_eq!(sandbox.export(), before);
        sandbox.run(&["sessions", "restore", CHAT]).exits(1);
    });
}

#[test]
fn a_key_in_use_again_is_never_overwritten() {
    in_every_venue(stale_install, |sandbox| {
        sandbox.append("s-main.jsonl", message(1, "OpenClaw is back"));
        sandbox.ok(ENFORCE);
        sandbox.session(CHAT, "s-new", 0, &["a new start"]);
        assert!(sandbox.run(&["sessions", "restore", CHAT]).exits(1).stderr.contains("--as"));
        sandbox.run(&["sessions", "restore", "--run", "last"]).exits(1);
        assert_eq!(sandbox.keys(), [CHAT, "main"]);

        let outcome =
            sandbox.ok(&["sessions", "restore", "--run", "last", "--skip-taken", "--json"]).json();
        assert_eq!(outcome["restoredKeys"], json!(["agent:main:hook:a"]));
        sandbox.ok(&["sessions", "restore", CHAT, "--as", "explicit:old"]);
        assert!(
            transcript_of(sandbox, "explicit:old").contains("tulip")
                && transcript_of(sandbox, CHAT).contains("a new start")
        );
    });
}

#[test]
fn orphans_and_earlier_generations_become_sessions_by_their_id() {
    let fill = |sandbox: &Sandbox| {
        stale_install(sandbox);
        sandbox.put("s-lost.jsonl", transcript("s-lost", &["lost"]));
        sandbox.age("s-lost.jsonl", 90 * DAY_MS);
        sandbox.put(
            "s-before.jsonl.reset.2026-01-01T00-00-00.000Z",
            transcript("s-before", &["before the reset"]),
        );
        sandbox.put(
            "s-main.jsonl.bak.2026-01-01T00-00-00.000Z",
            transcript("s-main", &["before the trim"]),
        );
    };
    in_every_venue(fill, |sandbox| {
        assert_eq!(sandbox.ok(ENFORCE).json()["unreferencedArtifacts"]["removedFiles"], 1);
        assert!(sandbox.run(&["sessions", "restore", "s-before"]).exits(1).stderr.contains("--as"));
        for (name, text) in [
            ("s-lost", "lost"),
            ("s-before", "before the reset"),
            ("s-main.jsonl.bak.2026-01-01T00-00-00.000Z", "before the trim"),
        ] {
            let id = name.split('.').next().unwrap();
            sandbox.ok(&["sessions", "restore", name, "--as", &format!("explicit:{id}")]);
            assert_eq!(transcript_of(sandbox, &format!("explicit:{id}")), transcript(id, &[text]));
        }
        assert!(transcript_of(sandbox, "main").contains("hello"));
        assert_eq!(sandbox.ok(&["sessions", "--trash", "--json"]).json()["count"], 2);
    });
}

#[test]
fn what_was_removed_from_files_is_restorable_after_a_migration() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    let before = sandbox.export();
    sandbox.ok(ENFORCE);
    sandbox.take_over();
    sandbox.ok(&["sessions", "restore", "--run", "last"]);
    assert_eq!(sandbox.export(), before);
}

#[test]
fn a_shared_transcript_comes_back_with_either_key_and_outlasts_the_one_that_expires() {
    let fill = |sandbox: &Sandbox| {
        stale_install(sandbox);
        sandbox.edit_index(|rows| {
            rows["agent:main:cron:j"] = json!({"sessionId": "s-chat", "updatedAt": 1})
        });
    };
    for (days, migrate) in [(0, false), (31, false), (0, true)] {
        in_every_venue(fill, |sandbox| {
            sandbox.ok(ENFORCE);
            clean_after(sandbox, days);
            if migrate {
                sandbox.migrate();
            }
            for key in [CHAT].into_iter().chain((days == 0).then_some("cron:j")) {
                sandbox.ok(&["sessions", "restore", key]);
                assert!(transcript_of(sandbox, key).contains("tulip"));
            }
            assert_eq!(holders(&sandbox.export(), "tulip"), ["s-chat.jsonl"]);
        });
    }
}

#[test]
fn what_is_in_the_trash_can_be_found_and_read_first() {
    let fill = |sandbox: &Sandbox| {
        stale_install(sandbox);
        sandbox.put("s-lost.jsonl", transcript("s-lost", &["a lost tulip"]));
        sandbox.age("s-lost.jsonl", 90 * DAY_MS);
    };
    in_every_venue(fill, |sandbox| {
        sandbox.ok(ENFORCE);
        let without = sandbox.ok(&["sessions", "search", "tulip", "--json"]).json();
        assert_eq!((&without["count"], &without["hasMoreInTrash"]), (&json!(0), &json!(true)));
        let found = sandbox.ok(&["sessions", "search", "tulip", "--trash", "--json"]).json();
        assert_eq!(found["count"], 2);
        assert_eq!([&found["hits"][0]["trashed"], &found["hits"][1]["trashed"]], [true, true]);
        for name in [CHAT, "s-lost"] {
            assert!(sandbox.ok(&["sessions", "show", name, "--trash"]).stdout.contains("tulip"));
        }
    });
}

#[test]
fn a_conversation_outlasts_openclaws_expiry_of_its_archive() {
    for migrate in [false, true] {
        let sandbox = Sandbox::new();
        left_alone_by_openclaw(&sandbox);
        let before = sandbox.export();
        sandbox.ok(ENFORCE);
        std::fs::remove_file(sandbox.path(holders(&sandbox.files(), "tulip").last().unwrap()))
            .unwrap();
        if migrate {
            sandbox.migrate();
        }
        assert_eq!(
            sandbox.ok(&["sessions", "search", "tulip", "--trash", "--json"]).json()["count"],
            1
        );
        sandbox.ok(&["sessions", "restore", "--run", "last"]);
        assert_eq!(sandbox.export(), before);
    }
}

#[test]
fn the_next_cleanup_does_not_undo_a_restore() {
    for fill in [stale_install, left_alone_by_openclaw] {
        in_every_venue(fill, |sandbox| {
            sandbox.ok(ENFORCE);
            sandbox.ok(&["sessions", "restore", CHAT]);
            clean_after(sandbox, 29);
            assert!(sandbox.keys().contains(&CHAT.to_owned()));
            clean_after(sandbox, 31);
            assert_eq!(sandbox.keys(), ["main"]);
        });
    }
}

#[test]
fn the_last_run_is_the_last_even_if_the_clock_stepped_back() {
    in_every_venue(stale_install, |sandbox| {
        let (target, later_ms) = (sandbox.target(&Default::default()), sandbox.now_ms + DAY_MS);
        let plan = plan_delete(&target, &["agent:main:hook:a".into()], later_ms).unwrap();
        target.apply_cleanup(&plan, &Removal::new("delete", later_ms)).unwrap();
        sandbox.ok(&["sessions", "delete", CHAT, "--yes"]);
        let restored = sandbox.ok(&["sessions", "restore", "--run", "last", "--json"]).json();
        assert_eq!(restored["restoredKeys"], json!([format!("agent:main:{CHAT}")]));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn the_printed_undo_works_wherever_the_sessions_are() {
    for selector in ["", "--agent retired", "--store 'my files/sessions.json'"] {
        let sandbox = Sandbox::new();
        for folder in [SESSIONS, ".openclaw/agents/retired/sessions", "my files"] {
            let rows = json!({"hook:a": {"sessionId": "s", "updatedAt": 1}});
            sandbox.write(&format!("{folder}/sessions.json"), rows.to_string());
        }
        for change in ["cleanup --enforce", "delete hook:a --yes", "archive hook:a"] {
            let said =
                sandbox.shell(&format!("clawstore sessions {change} {selector}")).exits(0).stdout;
            let undo = said.lines().find_map(|line| line.strip_prefix("To undo: ")).unwrap();
            assert_eq!(sandbox.shell(undo).exits(0).stdout, "Restored hook:a.\n");
        }
    }
}

#[test]
fn an_archived_session_stays_listed_and_keeps_its_transcript() {
    in_every_venue(stale_install, |sandbox| {
        let archive =
            || sandbox.ok(&["sessions", "archive", CHAT, "--json"]).each("results", "status");
        assert_eq!([archive(), archive()], [["archived"], ["already_archived"]]);
        sandbox.run(&["sessions", "archive", "main"]).exits(1);
        sandbox.ok(ENFORCE);
        assert!(transcript_of(sandbox, CHAT).contains("tulip"));
        sandbox.ok(&["sessions", "restore", CHAT]);
        assert_eq!(holders(&sandbox.export(), "archivedAt"), [""; 0]);
    });
}

#[test]
fn deleting_opens_the_database_at_most_three_times() {
    let sandbox = Sandbox::new();
    stale_install(&sandbox);
    sandbox.migrate();
    let log = sandbox.ok(&["sessions", "delete", CHAT, "hook:a", "--yes", "--verbose"]).stderr;
    assert!((1..=3).contains(&log.matches("opening the database").count()), "{log}");
}

#[test]
fn the_id_of_a_live_session_restores_no_older_copy_of_it() {
    for copy in ["s-main.checkpoint.c1.jsonl", "s-main.jsonl.bak-12-34"] {
        let fill = |sandbox: &Sandbox| {
            sandbox.session("main", "s-main", 0, &["old", "ok", "newest"]);
            sandbox.put(copy, transcript("s-main", &["old"]));
        };
        in_every_venue(fill, |sandbox| {
            let refused = sandbox.run(&["sessions", "restore", "s-main", "--as", "copy"]).exits(1);
            insta::allow_duplicates! {
                insta::assert_snapshot!(refused.stderr, @r"
                error: s-main is the current session of agent:main:main, so there is nothing to restore
                hint: to restore an older copy, give its file's name, which `clawstore sessions show agent:main:main --generations` lists
                ");
            }
            assert!(
                sandbox.ok(&["sessions", "show", "main", "--generations"]).stdout.contains(copy)
            );
            sandbox.ok(&["sessions", "restore", copy, "--as", "copy"]);
            assert!(!transcript_of(sandbox, "copy").contains("newest"));
        });
    }
}

#[test]
fn a_chat_whose_transcript_openclaw_renamed_as_it_deleted_it_comes_back_with_its_messages() {
    for keeper in ["store", "store that then takes over", "backup"] {
        let sandbox = Sandbox::new();
        sandbox.session("main", "s-main", 0, &["hello"]);
        sandbox.session("chat", "s", 0, &["remember me"]);
        let copy: &[&str] =
            if keeper == "backup" { &["backup", "b"] } else { &["doctor", "--fix"] };
        sandbox.ok(copy);
        let archive = sandbox.file("s.jsonl.deleted.2026-01-02T03-04-05.000Z");
        std::fs::rename(sandbox.file("s.jsonl"), archive).unwrap();
        sandbox.edit_index(|rows| _ = rows.as_object_mut().unwrap().remove("agent:main:chat"));
        sandbox.ok(copy);
        match keeper {
            "backup" => _ = sandbox.ok(&["sessions", "restore", "--all", "--from", "b"]),
            "store" => {}
            _ => _ = sandbox.take_over(),
        }
        sandbox.ok(&["sessions", "restore", "chat"]);
        let whole = transcript("s", &["remember me"]);
        assert_eq!(sandbox.export()["s.jsonl"], whole.as_bytes(), "{keeper}");
        assert_eq!(transcript_of(&sandbox, "chat"), whole, "{keeper}");
        assert_eq!(sandbox.file("s.jsonl").exists(), !keeper.contains("takes over"), "{keeper}");
        sandbox.ok(&["verify"]);
    }
}

#[test]
fn the_trash_shows_the_conversation_that_was_current_whichever_was_archived_last() {
    let sandbox = Sandbox::new();
    let said = |id: &str, word: &str| transcript(id, &[word]);
    sandbox.put("old.jsonl", said("old", "rewound"));
    sandbox.put("new.jsonl", said("new", "latest"));
    let row = json!({"sessionId": "new", "updatedAt": 1, "usageFamilySessionIds": ["old", "new"]});
    sandbox.index(json!({"agent:main:chat": row}));
    sandbox.migrate();
    for (id, second) in [("new", 1), ("old", 2)] {
        let archive = format!("{id}.jsonl.deleted.2099-01-01T00-00-0{second}.000Z");
        std::fs::rename(sandbox.file(&format!("{id}.jsonl")), sandbox.file(&archive)).unwrap();
    }
    sandbox.index(json!({}));
    let shown = sandbox.ok(&["sessions", "show", "chat", "--trash"]).stdout;
    assert!(shown.contains("latest") && !shown.contains("rewound"), "{shown}");
}
