//! Input past each limit gets a clear answer, under a cap on memory and time.

use std::fs::{self, File};
use std::io::Write;

use serde_json::json;

use crate::agent_database::{AgentDatabaseWriter, sha256};
use crate::sandbox::{Run, SESSIONS, STORE, Sandbox, holders, message, transcript};

const MIB: usize = 1 << 20;

/// A hang ends with 124, and running out of memory with 134.
fn capped(sandbox: &Sandbox, memory_mib: usize, args: &str) -> Run {
    // Each thread would reserve address space of its own, and there is a thread for each core.
    let one_core = "MALLOC_ARENA_MAX=1 taskset -c $(taskset -cp $$ | grep -o '[0-9]*$')";
    sandbox
        .shell(&format!("ulimit -v {}; {one_core} timeout 120 clawstore {args}", memory_mib << 10))
}

fn healthy() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s", 0, &["kept"]);
    sandbox
}

#[track_caller]
fn assert_says(run: &Run, text: &str) {
    assert!(run.stderr.contains(text) || run.stdout.contains(text), "{text:?} is not in {run:?}");
}

/// A zstd frame of 1 GiB of one byte, in blocks of four bytes each.
fn bomb() -> Vec<u8> {
    let block =
        |is_last: u32| (is_last | 1 << 1 | (128 << 10) << 3 | u32::from(b'x') << 24).to_le_bytes();
    [&b"\x28\xb5\x2f\xfd\x00\x38"[..], &block(0).repeat(1 << 13), &block(1)].concat()
}

#[test]
fn a_config_past_a_limit_is_refused() {
    let fan_out = |next: usize| json!({"$include": vec![format!("{next}.json"); 50]}).to_string();
    let echo = json!({"env": {"A": "a".repeat(MIB)}, "session": {"store": "${A}".repeat(100_000)}});
    for (config, why) in [
        (format!("{{a: {}{}}}", "[".repeat(64), "]".repeat(64)), "nested more than 64 deep"),
        ("[".repeat(1_000_000), "nested more than 64 deep"),
        (format!("{{}}{}", " ".repeat(2 * MIB)), "larger than"),
        ("{$include: 'openclaw.json'}".into(), "includes itself"),
        ("{session: {$include: 'loop.json'}}".into(), "includes itself"),
        (fan_out(4), "1000 includes"),
        ("{$include: '0.json'}".into(), "10 includes deep"),
        (echo.to_string(), "variables add more than"),
    ] {
        let sandbox = healthy();
        sandbox.write(".openclaw/openclaw.json", config);
        sandbox.write(".openclaw/loop.json", "{$include: 'openclaw.json'}");
        (0..12).for_each(|number| {
            sandbox.write(&format!(".openclaw/{number}.json"), fan_out(number + 1))
        });
        sandbox.write(".openclaw/12.json", "{}");
        let run = capped(&sandbox, 128, "sessions").exits(3);
        assert_says(&run, why);
        assert_says(&run, "agent:main:main");
        assert_says(&capped(&sandbox, 128, "doctor --fix").exits(1), why);
    }
}

#[test]
fn a_key_or_a_row_past_its_limit_is_quarantined() {
    let sandbox = healthy();
    let (longest, too_long) = ("k".repeat(4096), "k".repeat(4097));
    let rest = fs::read_to_string(sandbox.file("sessions.json")).unwrap();
    let big = "x".repeat(16 * MIB);
    sandbox.put(
        "sessions.json",
        format!(r#"{{"{longest}":{{}},"{too_long}":{{}},"big":{{"a":"{big}"}},{}"#, &rest[1..]),
    );
    let run = capped(&sandbox, 256, "doctor --fix --json").exits(3);
    assert_says(&run, "a key is longer than 4 KiB");
    assert_says(&run, "a row is larger than 16 MiB");
    assert!(run.json()["stores"][0]["bytes"]["quarantined"].as_u64().unwrap() > big.len() as u64);
    assert_eq!(sandbox.keys(), ["main", &longest]);
}

#[test]
fn an_index_with_more_garbage_than_there_is_memory_is_salvaged() {
    let sandbox = healthy();
    File::options()
        .write(true)
        .open(sandbox.file("sessions.json"))
        .unwrap()
        .set_len(100 << 20)
        .unwrap();
    assert_eq!(capped(&sandbox, 96, "doctor --fix --json").exits(3).warnings(), ["index_damaged"]);
    assert_eq!(sandbox.keys(), ["main"]);
}

#[test]
fn a_record_past_its_limit_is_quarantined_and_the_next_is_kept() {
    let sandbox = healthy();
    let mut file = File::options().append(true).open(sandbox.file("s.jsonl")).unwrap();
    file.set_len(65 << 20).unwrap();
    write!(file, "\n{}", message(1, "after")).unwrap();
    assert_says(&capped(&sandbox, 384, "doctor --fix").exits(3), "[record_too_large]");
    assert_eq!(sandbox.export()["s.jsonl"], transcript("s", &["kept", "after"]).as_bytes());
}

#[test]
fn endless_flaws_are_counted_and_not_collected() {
    let sandbox = healthy();
    sandbox.append("s.jsonl", "x\n{}\n".repeat(5000));
    sandbox.edit_index(|rows| (0..5000).for_each(|number| rows[number.to_string()] = 0.into()));
    let run = capped(&sandbox, 128, "doctor --json").exits(3);
    assert_eq!(run.stdout.matches("4000 more flaws").count(), 2);
}

#[test]
fn deep_nesting_in_a_row_or_a_record_is_kept() {
    let (sandbox, deep) = (healthy(), format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)));
    sandbox.put("sessions.json", format!(r#"{{"k":{{"sessionId":"s","label":{deep}}}}}"#));
    sandbox.append("s.jsonl", format!("{{\"message\":{deep}}}\n"));
    for args in ["sessions --json", "doctor --fix", "sessions --json", "export out", "verify"] {
        capped(&sandbox, 192, args).exits(0);
    }
    let exported = fs::read(sandbox.path("out/agents/main/sessions/s.jsonl")).unwrap();
    assert!(exported == fs::read(sandbox.file("s.jsonl")).unwrap());
}

#[test]
fn a_zstd_bomb_is_not_unpacked_wherever_it_lies() {
    let sandbox = Sandbox::new();
    let database = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
    database.append("s", message(0, "kept").trim_end());
    database.append_compressed("s", "{}");
    database.add_archive("k", "archived", &["{}"]);
    let cold = database.make_cold("cold", &["{}"]);
    fs::write(cold, bomb()).unwrap();
    sandbox.put("file.jsonl.deleted.2026-01-02T03-04-05.678Z.zst", bomb());
    let hash = sha256(&bomb());
    database
        .sql
        .execute("UPDATE transcript_events SET event_zstd = ? WHERE seq = 1", [bomb()])
        .unwrap();
    database
        .sql
        .execute(
            "UPDATE session_transcript_archives SET archive_blob = ?, archive_sha256 = ?",
            (bomb(), &hash),
        )
        .unwrap();
    database
        .sql
        .execute("UPDATE session_transcript_cold_archives SET archive_sha256 = ?", [&hash])
        .unwrap();

    let run = capped(&sandbox, 384, "doctor --fix --json").exits(3);
    let codes = run.each("findings", "code");
    assert_eq!(codes.iter().filter(|code| *code == "log_unreadable").count(), 3, "{run:?}");
    assert_says(&run, "database_event_undecodable");
    assert_says(&run, "expands more than");
    let from_store = capped(&sandbox, 128, &format!("export out --store {STORE}")).exits(0);
    assert_eq!(
        holders(&crate::sandbox::read_tree(&sandbox.path("out")), "kept").len(),
        1,
        "{from_store:?}"
    );
}

#[test]
fn a_fifo_in_place_of_any_file_is_never_opened() {
    let database = ".openclaw/agents/main/agent/openclaw-agent.sqlite";
    for (path, exit_code) in [
        (".openclaw/openclaw.json".to_owned(), 3),
        (".openclaw/included.json".into(), 3),
        (".openclaw/.env".into(), 0),
        (".openclaw/tmp/openclaw-0/gateway.state.lock".into(), 0),
        (format!("{SESSIONS}/sessions.json"), 1),
        (format!("{SESSIONS}/sessions.json.bak.1"), 0),
        (format!("{SESSIONS}/s.jsonl"), 0),
        (format!("{SESSIONS}/s.jsonl.lock"), 0),
        (format!("{SESSIONS}/cold/c.zst"), 3),
        (database.into(), 1),
        (format!("{database}-wal"), 1),
        (format!("{database}-shm"), 1),
        (format!("{database}-journal"), 1),
        (format!("{STORE}/sessions.redb"), 1),
    ] {
        let sandbox = healthy();
        sandbox.config(json!({"$include": "included.json"}));
        sandbox.write(".openclaw/included.json", "{}");
        let writer = AgentDatabaseWriter::create(&sandbox.path(".openclaw"), "main", 23);
        fs::rename(writer.make_cold("c", &["{}"]), sandbox.file("cold/c.zst")).unwrap();
        writer.run("UPDATE session_transcript_cold_archives SET archive_name = 'c.zst'");
        drop(writer);
        sandbox.write(&path, "");
        sandbox.shell(&format!("rm {path} && mkfifo {path}")).exits(0);

        let run = capped(&sandbox, 128, "doctor");
        assert_eq!(run.code, exit_code, "{path}: {run:?}");
        if exit_code != 0 {
            assert_says(&run, "not a regular file");
        }
        assert!(capped(&sandbox, 128, "doctor --fix").code <= 3, "{path}");
    }
}
