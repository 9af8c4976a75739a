//! `sessions scrub`, and the other commands that deal with a pasted secret.

use serde_json::json;

use crate::ingest::feed;
use crate::purging::unpacked;
use crate::sandbox::{Run, Sandbox, holders, read_tree, transcript};

const SECRET: &str = "zq7lm2xc9vb4nn8k";
const SCRUB: &[&str] = &["sessions", "scrub", "--yes"];

fn scrub(sandbox: &Sandbox) -> Run {
    feed(sandbox.command(SCRUB), format!("\u{feff}{SECRET}\r\n\r\n"))
}

fn install() -> Sandbox {
    let (sandbox, said) = (Sandbox::new(), format!("API key: {SECRET} is \"mine\""));
    sandbox.session("main", "s", 0, &["before", &said, "after"]);
    sandbox.session("hook:gone", "g", 0, &[&said]);
    sandbox.put("s.jsonl.backup", transcript("s", &[&said]).replace("zq7", r"\u007aq7"));
    sandbox.put(
        "o.jsonl.reset.2026-01-01T00-00-00.000Z.zst",
        zrip::compress(transcript("o", &[&said]).as_bytes(), 1).unwrap(),
    );
    sandbox.put(
        "s.trajectory.jsonl",
        format!(
            "{}\n",
            json!({"type": "prompt.submitted", "data": {"prompt": json!([said]).to_string()}})
        ),
    );
    sandbox.edit_index(|rows| {
        ["main", "hook:gone"]
            .iter()
            .for_each(|rest| rows[format!("agent:main:{rest}")]["label"] = SECRET.into())
    });
    sandbox
}

#[test]
fn a_secret_leaves_every_file_and_the_words_around_it_stay() {
    for is_migrated in [false, true] {
        let sandbox = install();
        if is_migrated {
            sandbox.migrate();
            let events = [
                json!({"type": "notice", "text": SECRET}),
                json!({"type": "message", "text": "hi", "id": "1"}),
            ];
            let events = events.map(|event| {
                crate::ingest::with(event, json!({"sessionKey": "main"})).to_string() + "\n"
            });
            feed(sandbox.command(&["ingest"]), events.concat()).exits(0);
        }
        sandbox.ok(&["sessions", "delete", "hook:gone", "--yes"]);
        let (before, owner) = (
            sandbox.files(),
            sandbox.ok(&["doctor", "--json"]).json()["stores"][0]["follows"].clone(),
        );
        assert!(
            sandbox
                .ok(&["sessions", "scrub", "--secrets", "--dry-run"])
                .stdout
                .contains("agent:main:main")
        );
        assert!(holders(&sandbox.files(), SECRET).len() == holders(&before, SECRET).len());

        assert!(!scrub(&sandbox).exits(0).stdout.contains(SECRET));
        assert_eq!(holders(&unpacked(sandbox.files()), &SECRET[3..]), [""; 0]);
        assert_eq!(sandbox.ok(&["doctor", "--json"]).json()["stores"][0]["follows"], owner);
        sandbox.ok(&["verify"]);
        sandbox.ok(&["sessions", "restore", "hook:gone"]);
        assert_eq!(holders(&sandbox.export(), &SECRET[3..]), [""; 0]);
        for name in ["main", "hook:gone", "o"] {
            assert!(
                sandbox
                    .ok(&["sessions", "show", name])
                    .stdout
                    .contains("API key: [scrubbed] is \"mine\""),
                "{name}"
            );
        }
    }
}

#[test]
fn what_is_left_is_named_and_a_short_text_is_refused() {
    let sandbox = install();
    sandbox.put("notes.txt", SECRET);
    assert_printed!(scrub(&sandbox).exits(3).stdout, @r"
    zq7l… (16 characters): 7 places
    Masked 7 places in agent main, copies and logs included.
      agent:main:hook:gone
      agent:main:main
      o.jsonl.reset.[time]
    Some of it is still in:
      file ~/.openclaw/agents/main/sessions/notes.txt
        this file belongs to no session; edit the text out of it, or delete the file
    If this is a key or a password, change it: the model's provider and the chat's channel have seen it.
    If you have a backup, run this again with `--store BACKUP_DIR`. If you have an export, delete it.
    ");
    assert_printed!(feed(sandbox.command(SCRUB), "pin\n").exits(1).stderr, @"error: each text to scrub needs at least 6 characters, and must not be a part of [scrubbed]; nothing was changed");
    feed(sandbox.command(SCRUB), "").exits(2);
}

#[test]
fn an_endless_line_is_refused() {
    let said = feed(install().command(SCRUB), "x".repeat((1 << 20) + 1)).exits(2).stderr;
    assert!(said.contains("limit of 1 MiB"), "{said}");
}

#[test]
fn the_preview_and_the_audit_name_the_same_sessions_and_no_other_word_goes() {
    let sandbox = Sandbox::new();
    let call =
        format!("curl -H 'Authorization: Bearer {SECRET}' https://example.org/v1/orders2026");
    sandbox.session("main", "s0", 0, &[&call, "password = sys.argv[1]"]);
    sandbox.session("hook:bare", "s1", 0, &[SECRET, SECRET]);
    sandbox.session("hook:code", "s2", 0, &["https://example.org/v1/orders2026 sys.argv[1]"]);
    insta::assert_snapshot!(sandbox.ok(&["sessions", "scrub", "--secrets", "--dry-run"]).stdout, @r"
    zq7l… (16 characters): 3 places
    Would mask 3 places in agent main, copies and logs included.
      agent:main:hook:bare
      agent:main:main
    If this is a key or a password, change it: the model's provider and the chat's channel have seen it.
    ");
    let mut audited =
        sandbox.ok(&["security", "audit", "--deep", "--json"]).each("findings", "title");
    audited.retain(|title| title.ends_with("credentials"));
    assert_eq!(
        audited,
        ["agent:main:hook:bare holds credentials", "agent:main:main holds credentials"]
    );

    let mut expected = sandbox.export();
    for file in expected.values_mut() {
        *file = String::from_utf8_lossy(file).replace(SECRET, "[scrubbed]").into_bytes();
    }
    sandbox.ok(&["sessions", "scrub", "--secrets", "--yes"]);
    assert!(sandbox.export() == expected);
}

#[test]
fn it_tells_of_a_text_that_it_did_not_find_and_of_one_that_a_session_needs() {
    let sandbox = Sandbox::new();
    sandbox.session("sms:direct:+15550100123", "s", 0, &["call +15550100123"]);
    sandbox.edit_index(|rows| {
        rows["agent:main:sms:direct:+15550100123"]["lastTo"] = "+15550100123".into()
    });
    insta::assert_snapshot!(feed(sandbox.command(SCRUB), "+15550100123\nblue hrose 77\n").exits(3).stdout, @r"
    +15… (12 characters): 1 place
    blu… (13 characters): NOT FOUND in any session; if you have not scrubbed it before, check its spelling
    Masked 1 place in agent main, copies and logs included.
      agent:main:sms:direct:+15550100123 (1 of the 2 texts)
    Some of it is still in:
      session agent:main:sms:direct:+15550100123
        it is part of a key, an id or the chat's address, so only erasing the whole session removes it: clawstore sessions purge --agent main agent:main:sms:direct:+15550100123
    If this is a key or a password, change it: the model's provider and the chat's channel have seen it.
    If you have a backup, run this again with `--store BACKUP_DIR`. If you have an export, delete it.
    ");
    assert_eq!(holders(&sandbox.files(), "+15550100123").len(), 2, "the key and the address");
}

#[test]
fn a_cli_backend_starts_anew_and_its_own_history_is_named() {
    let sandbox = install();
    sandbox.edit_index(|rows| {
        rows["agent:main:main"]["cliSessionIds"] = json!({"claude-cli": "native-1"})
    });
    sandbox.write(".claude/projects/-home-ann/native-1.jsonl", SECRET);
    assert_printed!(scrub(&sandbox).exits(3).stdout, @r"
    zq7l… (16 characters): 7 places
    Masked 7 places in agent main, copies and logs included.
      agent:main:hook:gone
      agent:main:main
      o.jsonl.reset.[time]
    Some of it is still in:
      file ~/.claude/projects/-home-ann/native-1.jsonl
        this file belongs to no session; edit the text out of it, or delete the file
    If this is a key or a password, change it: the model's provider and the chat's channel have seen it.
    If you have a backup, run this again with `--store BACKUP_DIR`. If you have an export, delete it.
    ");
    assert_eq!(holders(&sandbox.files(), "native-1"), [""; 0]);
}

#[test]
fn a_log_that_is_damaged_is_named_until_it_has_been_repaired() {
    let sandbox = install();
    sandbox.take_over();
    std::fs::remove_dir_all(sandbox.path(crate::sandbox::SESSIONS)).unwrap();
    crate::recovery::spoil(&sandbox, "s.jsonl");
    assert_printed!(scrub(&sandbox).exits(3).stdout, @r"
    zq7l… (16 characters): 6 places
    Masked 6 places in agent main, copies and logs included.
      agent:main:hook:gone
      agent:main:main
      o.jsonl.reset.[time]
    Some of it is still in:
      file s.jsonl
        it is damaged; run `clawstore verify --repair --agent main`, and then run this again
    If this is a key or a password, change it: the model's provider and the chat's channel have seen it.
    If you have a backup, run this again with `--store BACKUP_DIR`. If you have an export, delete it.
    ");
    sandbox.run(&["verify", "--repair"]);
    scrub(&sandbox).exits(0);
    assert_eq!(holders(&unpacked(sandbox.files()), &SECRET[3..]), [""; 0]);
}

#[test]
fn an_audit_names_the_sessions_and_an_export_hides_the_secret() {
    let sandbox = install();
    sandbox.session("hook:clean", "c", 0, &["the password is wrong"]);
    let audit = sandbox.ok(&["security", "audit", "--deep"]).stdout;
    assert!(
        audit.contains("agent:main:hook:gone holds")
            && !audit.contains("hook:clean")
            && !audit.contains(SECRET),
        "{audit}"
    );
    sandbox.edit_index(|rows| {
        rows.as_object_mut()
            .unwrap()
            .values_mut()
            .for_each(|row| row["label"] = "a@example.com".into())
    });
    sandbox.ok(&["export", "out", "--redact"]);
    let files = read_tree(&sandbox.path("out"));
    assert_eq!([holders(&files, SECRET), holders(&files, "a@example")], [[""; 0]; 2]);
    let shown = sandbox.ok(&[
        "sessions",
        "show",
        "main",
        "--store",
        "out/agents/main/sessions/sessions.json",
    ]);
    assert_printed!(shown.stdout, @r#"
    agent:main:main · s

    [time] user
        before

    [time] assistant
        API key: <redacted> is "mine"

    [time] user
        after
    "#);
}
