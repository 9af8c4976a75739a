//! `sessions --json`, migrated or not.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::bench::Target::AtMost;
use crate::bench::{Bench, Install, is_installed, medians, time_ms};
use crate::migration::as_sqlite;

pub const LIST: &[&str] = &["sessions", "--json"];

pub fn run(bench: &mut Bench) {
    let [small, medium, huge] =
        ["rows-10k", "rows-100k", "rows-1m"].map(|profile| bench.migrated(profile));
    let [small_ms, huge_ms] =
        medians(101, [&mut || small.time_ms(LIST), &mut || huge.time_ms(LIST)]);
    bench.report(
        "Listing time, `rows-1m` over `rows-10k`",
        huge_ms / small_ms,
        AtMost(1.5),
        format!("{huge_ms:.2} ms, {small_ms:.2} ms"),
    );

    for (name, install, limit) in [("rows-10k", &small, 1.5), ("rows-100k", &medium, 1.0)]
        .into_iter()
        .filter(|_| is_installed("sqlite3"))
    {
        let mut shell = sqlite_listing(install);
        let [ours, theirs] =
            medians(101, [&mut || install.time_ms(LIST), &mut || time_ms(&mut shell)]);
        bench.report(
            &format!("Listing time over the `sqlite3` shell's, `{name}`"),
            ours / theirs,
            AtMost(limit),
            format!("{ours:.2} ms, {theirs:.2} ms"),
        );
    }

    let large = bench.legacy("large");
    let measure = |bench: &mut Bench, state: &str, install: &Install, limit: f64| {
        let [ms] = medians(11, [&mut || install.time_ms(LIST)]);
        bench.report(
            &format!("Listing memory in MB, `large`, {state}"),
            install.peak_mb(LIST),
            AtMost(limit),
            format!("in {ms:.1} ms"),
        );
    };
    let sqlite = as_sqlite(bench, &large);
    measure(bench, "not migrated", &large, 64.0);
    measure(bench, "in SQLite, not migrated", &sqlite, 64.0);
    large.run(&["doctor", "--fix"]);
    measure(bench, "migrated", &large, 16.0);

    let typical = bench.migrated("typical");
    let mut turns = 0..;
    let [changed, unchanged] = medians(
        11,
        [
            &mut || {
                add_turn(&typical, turns.next().unwrap());
                typical.time_ms(LIST)
            },
            &mut || typical.time_ms(LIST),
        ],
    );
    bench.report(
        "Extra ms for a listing after one new turn, `typical`",
        changed - unchanged,
        AtMost(100.0),
        format!("{changed:.1} ms, {unchanged:.1} ms"),
    );
}

fn read_index(install: &Install) -> Value {
    serde_json::from_slice(&fs::read(install.sessions_dir().join("sessions.json")).unwrap())
        .unwrap()
}

/// The newest 100 rows and a count, from an indexed table of the same rows.
fn sqlite_listing(install: &Install) -> Command {
    let path = install.state_dir().join("peer.sqlite");
    let database = rusqlite::Connection::open(&path).unwrap();
    database
        .execute_batch(
            "CREATE TABLE rows (key TEXT PRIMARY KEY, updated INTEGER, json TEXT); BEGIN",
        )
        .unwrap();
    for (key, row) in read_index(install).as_object().unwrap() {
        database
            .execute(
                "INSERT INTO rows VALUES (?, ?, ?)",
                (key, row["updatedAt"].as_i64(), row.to_string()),
            )
            .unwrap();
    }
    database.execute_batch("CREATE INDEX newest ON rows (updated DESC, key); COMMIT").unwrap();
    let mut shell = Command::new("sqlite3");
    shell.arg("-json").arg(path).arg("SELECT key, json FROM rows ORDER BY updated DESC, key LIMIT 100; SELECT count(*) FROM rows");
    shell
}

/// As OpenClaw does it: a line in the transcript, and a new index.
fn add_turn(install: &Install, number: i64) {
    let mut rows = read_index(install);
    let row = &mut rows["agent:main:main"];
    row["updatedAt"] = (row["updatedAt"].as_i64().unwrap() + 1).into();
    let transcript =
        install.sessions_dir().join(format!("{}.jsonl", row["sessionId"].as_str().unwrap()));
    let line = json!({"type": "message", "id": format!("turn{number}"), "message": {"role": "user", "content": "One more thing."}});
    writeln!(File::options().append(true).open(transcript).unwrap(), "{line}").unwrap();
    let mut index = File::create(install.sessions_dir().join("sessions.json")).unwrap();
    index.write_all(format!("{rows:#}").as_bytes()).and_then(|()| index.sync_all()).unwrap();
}
