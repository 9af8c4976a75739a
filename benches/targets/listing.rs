//! `sessions --json`, migrated or not.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use serde_json::json;

use crate::bench::Target::{self, AtMost};
use crate::bench::{Bench, FIX, Install, LIST, is_installed, medians, time_ms};
use crate::migration::as_sqlite;

pub fn run(bench: &Bench) {
    let [small, medium, huge] =
        ["rows-10k", "rows-100k", "rows-1m"].map(|profile| bench.migrated(profile));
    let [small_ms, huge_ms] =
        medians(101, [&mut || small.time_ms(LIST), &mut || huge.time_ms(LIST)]);
    bench.compare("Listing `rows-1m`", huge_ms, ("`rows-10k`", small_ms), "ms", AtMost(1.5));

    for (name, install, limit) in [("rows-10k", &small, 1.5), ("rows-100k", &medium, 1.0)]
        .into_iter()
        .filter(|_| is_installed("sqlite3"))
    {
        let mut shell = sqlite_listing(install);
        let [ours, theirs] =
            medians(101, [&mut || install.time_ms(LIST), &mut || time_ms(&mut shell)]);
        bench.compare(
            &format!("Listing `{name}`"),
            ours,
            ("the `sqlite3` shell", theirs),
            "ms",
            AtMost(limit),
        );
    }

    let large = bench.legacy("large");
    let measure = |state: &str, install: &Install, limit: f64| {
        let [ms] = medians(11, [&mut || install.time_ms(LIST)]);
        bench.figure(&format!("Listing `large`, {state}"), ms, "ms", Target::None);
        bench.figure("its memory", install.peak_mb(LIST), "MB", AtMost(limit));
    };
    let sqlite = as_sqlite(bench, &large);
    measure("not migrated", &large, 64.0);
    measure("in SQLite, not migrated", &sqlite, 64.0);
    large.run(FIX);
    measure("migrated", &large, 16.0);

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
    bench.figure(
        "What one new turn in the source adds to a listing, `typical`",
        changed - unchanged,
        "ms",
        AtMost(100.0),
    );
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
    for (key, row) in install.read_index().as_object().unwrap() {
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
    let mut rows = install.read_index();
    let row = &mut rows["agent:main:main"];
    row["updatedAt"] = (row["updatedAt"].as_i64().unwrap() + 1).into();
    let transcript =
        install.sessions_dir().join(format!("{}.jsonl", row["sessionId"].as_str().unwrap()));
    let line = json!({"type": "message", "id": format!("turn{number}"), "message": {"role": "user", "content": "One more thing."}});
    writeln!(File::options().append(true).open(transcript).unwrap(), "{line}").unwrap();
    let mut index = File::create(install.sessions_dir().join("sessions.json")).unwrap();
    index.write_all(format!("{rows:#}").as_bytes()).and_then(|()| index.sync_all()).unwrap();
}
