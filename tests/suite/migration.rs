//! `doctor`, `export`, `verify` and `demo` on healthy legacy files.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::sandbox::{
    SESSIONS, STARTED_AT_MS, STORE, Sandbox, holders, message, read_tree, transcript,
};

const STAMP: &str = "2026-01-02T03-04-05.678Z";

/// One file of every kind.
fn install() -> Sandbox {
    let sandbox = Sandbox::new();
    let (skills, tools) =
        (json!({"prompt": "skill ".repeat(900)}), json!({"entries": vec!["tool"; 200]}));
    let row = |id: &str| {
        let report = json!({"sessionId": id, "tools": tools});
        json!({"sessionId": id, "updatedAt": 5, "sessionFile": format!("/gone/{id}.jsonl"), "skillsSnapshot": skills, "systemPromptReport": report, "novel": [1.5, {}]})
    };
    sandbox.index(json!({"agent:main:a": row("a"), "agent:main:b": row("b")}));
    for name in ["a.jsonl", "b.jsonl", "orphan.jsonl", "a.checkpoint.1.jsonl"] {
        sandbox.put(
            name,
            transcript(name.split('.').next().unwrap(), &[name, "line\u{2028}separator"]),
        );
    }
    for reason in ["reset", "deleted", "bak"] {
        sandbox.put(&format!("old.jsonl.{reason}.{STAMP}"), transcript("old", &[reason]));
    }
    sandbox.put("a.trajectory.jsonl", "{\"type\": \"session.started\"}\n");
    sandbox.put("a.trajectory-path.json", "{\n  \"sessionId\": \"a\"\n}");
    sandbox.put(&format!("skills-prompts/sha256/ab/{}.txt", "ab".repeat(32)), "a prompt\r\n");
    sandbox.put("empty.jsonl", "");
    sandbox
}

#[test]
fn export_gives_every_byte_back_before_and_after_migration() {
    let sandbox = install();
    let mut expected = read_tree(&sandbox.path(SESSIONS));
    let index = expected.get_mut("sessions.json").unwrap();
    *index = String::from_utf8_lossy(index).replace("/gone/", "").into_bytes();

    assert_eq!(sandbox.export(), expected);
    sandbox.migrate();
    fs::remove_dir_all(sandbox.path(SESSIONS)).unwrap();
    assert_eq!(sandbox.export(), expected);
    sandbox.ok(&["verify"]);
}

#[test]
fn only_doctor_fix_writes_and_it_leaves_the_source_alone() {
    let sandbox = install();
    let before = sandbox.files();
    sandbox.ok(&["sessions"]);
    sandbox.ok(&["verify"]);
    let plan = sandbox.ok(&["doctor", "--json"]).json();
    assert_eq!(sandbox.files(), before);

    let done = sandbox.migrate().json();
    assert_eq!(plan["stores"][0]["bytes"], done["stores"][0]["bytes"]);
    let counts = [
        "rows",
        "transcripts",
        "orphans",
        "archives",
        "checkpoints",
        "trajectories",
        "skillsPrompts",
    ];
    assert_eq!(
        counts.map(|count| done["stores"][0][count].as_u64().unwrap()),
        [2, 4, 2, 3, 1, 1, 1]
    );
    let mut after = sandbox.files();
    after.retain(|name, _| !name.starts_with(STORE));
    assert_eq!(after, before);

    let again = &sandbox.migrate().json()["stores"][0];
    assert_eq!(
        [&again["rowsCopied"], &again["filesCopied"], &again["bytes"]["imported"]],
        [0, 0, 0]
    );
}

#[test]
fn bulky_members_are_stored_once() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..50_000).map(|_| random.alphanumeric()).collect();
    let row = |n| {
        (
            format!("agent:main:{n}"),
            json!({"skillsSnapshot": {"prompt": noise}, "systemPromptReport": {"n": n, "tools": [noise]}}),
        )
    };
    sandbox.index((0..100).map(row).collect());
    assert!(
        sandbox.migrate().json()["stores"][0]["storeBytes"].as_u64().unwrap()
            < 20 * noise.len() as u64
    );
}

#[test]
fn a_missing_start_comes_from_the_header_and_is_not_exported() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["hello"]);
    for _before_and_after in 0..2 {
        let listed = &sandbox.ok(&["sessions", "--idle", "60", "--json"]).json()["sessions"][0];
        assert_eq!([&listed["sessionStartedAt"], &listed["lastInteractionAt"]], [STARTED_AT_MS; 2]);
        assert_eq!(
            sandbox.export()["sessions.json"],
            fs::read(sandbox.file("sessions.json")).unwrap()
        );
        sandbox.migrate();
    }
}

#[test]
fn agents_that_exist_only_on_disk_are_migrated_and_exported() {
    let sandbox = install();
    sandbox.write(
        ".openclaw/agents/retired/sessions/sessions.json",
        r#"{"agent:retired:main":{"sessionId":"r"}}"#,
    );
    assert_eq!(sandbox.migrate().each("stores", "agentId"), ["main", "retired"]);
    assert_eq!(
        sandbox.ok(&["export", "out", "--all-agents", "--json"]).each("stores", "agentId"),
        ["main", "retired"]
    );
}

#[test]
fn openclaws_spelling_imports_and_validates() {
    let sandbox = install();
    let run =
        |mode| sandbox.run(&["doctor", "--session-sqlite", mode, "--session-sqlite-agent", "main"]);
    run("inspect").exits(0);
    run("dry-run").exits(0);
    run("validate").exits(1);
    assert!(!sandbox.path(STORE).exists());
    run("import").exits(0);
    run("validate").exits(0);
    sandbox.append("a.jsonl", message(2, "later"));
    run("validate").exits(1);
}

#[test]
fn a_killed_migration_leaves_the_source_in_charge_and_resumes() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(2);
    let texts: Vec<String> =
        (0..200).map(|_| (0..100_000).map(|_| random.alphanumeric()).collect()).collect();
    sandbox.session("main", "big", 0, &Vec::from_iter(texts.iter().map(String::as_str)));
    let expected = read_tree(&sandbox.path(SESSIONS));

    // Each run is killed a little later in its work than the one before.
    let segment = sandbox.path(STORE).join("segments/00000001.seg");
    for written_bytes in [0, 4 << 20, 10 << 20] {
        let mut doctor =
            sandbox.command(&["doctor", "--fix"]).stdout(Stdio::null()).spawn().unwrap();
        while segment.metadata().map_or(true, |file| file.len() < written_bytes)
            && doctor.try_wait().unwrap().is_none()
        {
            std::thread::yield_now();
        }
        doctor.kill().unwrap();
        doctor.wait().unwrap();
        assert_eq!(sandbox.keys(), ["main"]);
    }
    let resumed = &sandbox.migrate().json()["stores"][0];
    assert!(resumed["bytes"]["duplicate"].as_u64().unwrap() > 0);
    fs::remove_dir_all(sandbox.path(SESSIONS)).unwrap();
    assert!(sandbox.export() == expected);
    sandbox.ok(&["verify"]);
}

#[test]
fn a_migration_or_a_catch_up_killed_at_random_times_loses_and_repeats_nothing() {
    let (sandbox, mut random) = (install(), fastrand::Rng::with_seed(3));
    (0..30)
        .for_each(|number| sandbox.session(&format!("k{number}"), &format!("s{number}"), 0, &[]));
    let started = std::time::Instant::now();
    sandbox.migrate();
    let duration = started.elapsed();

    for round in 0..24 {
        if round % 4 == 0 {
            fs::remove_dir_all(sandbox.path(STORE)).unwrap();
        }
        sandbox.append(&format!("s{round}.jsonl"), message(0, "one more"));
        sandbox.session(&format!("new{round}"), &format!("n{round}"), 0, &["new"]);
        let args = if round % 4 == 3 { &["sessions"][..] } else { &["doctor", "--fix"] };
        let mut child = sandbox.command(args).stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(duration.mul_f64(random.f64()));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(sandbox.keys().len(), 33 + round, "round {round}");
        if round % 4 >= 2 {
            sandbox.migrate();
            sandbox.ok(&["verify"]);
            let [mut exported, mut source] = [sandbox.export(), read_tree(&sandbox.path(SESSIONS))];
            assert!(exported.remove("sessions.json").and(source.remove("sessions.json")).is_some());
            assert!(exported == source, "round {round}");
        }
    }
}

#[test]
fn export_refuses_a_directory_that_is_not_empty() {
    let sandbox = install();
    sandbox.write("out/precious", "mine");
    assert_printed!(sandbox.run(&["export", "out"]).exits(1).stderr, @r"
    error: ~/out is not empty
    hint: name a new or empty directory
    ");
    assert_eq!(read_tree(&sandbox.path("out")).len(), 1);
}

#[cfg(unix)]
#[test]
fn rows_and_links_cannot_lead_out_of_the_sessions_folders() {
    let sandbox = Sandbox::new();
    sandbox.write("secret.jsonl", transcript("secret", &["TOP SECRET"]));
    sandbox.write(".openclaw/agents/other/sessions/lent.jsonl", transcript("lent", &["borrowed"]));
    let (secret, lent) =
        (sandbox.path("secret.jsonl"), sandbox.path(".openclaw/agents/other/sessions/lent.jsonl"));
    sandbox.index(json!({
        "agent:main:a": {"sessionId": "../../../../secret"},
        "agent:main:b": {"sessionId": "b", "sessionFile": secret},
        "agent:main:c": {"sessionId": "c", "sessionFile": "../../../../secret.jsonl"},
        "agent:main:d": {"sessionId": "link"},
        "agent:../../x:e": {"sessionId": "lent", "sessionFile": lent},
    }));
    std::os::unix::fs::symlink(&secret, sandbox.file("link.jsonl")).unwrap();
    for _before_and_after in 0..2 {
        let exported = sandbox.export();
        assert_eq!(Vec::from_iter(exported.keys()), ["lent.jsonl", "sessions.json"]);
        assert_eq!(holders(&exported, "borrowed"), ["lent.jsonl"]);
        let rows: Value = serde_json::from_slice(&exported["sessions.json"]).unwrap();
        assert_eq!(rows["agent:main:b"]["sessionFile"], "secret.jsonl");
        sandbox.run(&["doctor", "--fix"]);
    }
}

#[cfg(unix)]
#[test]
fn the_store_and_the_export_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let sandbox = install();
    sandbox.migrate();
    sandbox.ok(&["export", "out"]);
    for root in [sandbox.path(STORE), sandbox.path("out")] {
        for path in read_tree(&root).keys().map(|name| root.join(name)) {
            let modes = [&path, path.parent().unwrap()]
                .map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
            assert_eq!(modes, [0o600, 0o700], "{path:?}");
        }
    }
}

#[test]
fn verify_names_the_session_whose_block_is_damaged() {
    let sandbox = Sandbox::new();
    sandbox.session("a", "a", 0, &["first"]);
    sandbox.session("b", "b", 0, &["second"]);
    sandbox.migrate();
    crate::recovery::spoil(&sandbox, "b.jsonl");

    let problems = &sandbox.run(&["verify", "--json"]).exits(1).json()["stores"][0]["problems"];
    assert_eq!(problems[0]["sessions"], json!(["agent:main:b"]));
    let export = sandbox.export();
    assert!(export["b.jsonl"].is_empty() && !export["a.jsonl"].is_empty());
}

#[test]
fn demo_migrates_a_sample_and_leaves_the_real_install_alone() {
    let sandbox = install();
    let before = read_tree(&sandbox.path(".openclaw"));
    assert!(sandbox.ok(&["demo", "sample"]).stdout.contains("Sessions listed: 6"));
    assert!(sandbox.path("sample/agents/main/clawstore/sessions.redb").exists());
    assert_eq!(read_tree(&sandbox.path(".openclaw")), before);
    sandbox.run(&["demo", "sample"]).exits(1);
}

#[test]
fn the_daily_reset_is_mentioned_only_once_the_store_has_taken_over() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["first"]);
    let code = "daily_reset_not_kept".to_owned();
    assert!(!sandbox.migrate().each("findings", "code").contains(&code));
    assert!(sandbox.take_over().each("findings", "code").contains(&code));
}
