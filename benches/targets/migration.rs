//! `doctor --fix`: its time, its memory, and the size of what it writes.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::agent_database::AgentDatabaseWriter;
use crate::bench::Target::{AtMost, None};
use crate::bench::{Bench, Install, MB, bytes_under, files_under, is_installed, medians, time_ms};

const FIX: &[&str] = &["doctor", "--fix"];

pub fn run(bench: &mut Bench) {
    let [typical, large, giant] =
        ["typical", "large", "giant"].map(|profile| bench.legacy(profile));
    let [typical_ms, large_ms, giant_ms] = medians(
        3,
        [&mut || afresh(&typical).time_ms(FIX), &mut || afresh(&large).time_ms(FIX), &mut || {
            afresh(&giant).time_ms(FIX)
        }],
    );
    let times = format!("{typical_ms:.0} ms, {large_ms:.0} ms; `giant` {giant_ms:.0} ms");
    bench.report("Import time, `large` over `typical`", large_ms / typical_ms, AtMost(12.0), times);

    if is_installed("zstd") {
        let mut zstd = Command::new("zstd");
        let mut transcripts = files_under(&typical.sessions_dir());
        transcripts.retain(|path| !path.ends_with("sessions.json"));
        zstd.args(["-3", "-q", "-c", "--single-thread"]).args(transcripts);
        let [zstd_ms] = medians(3, [&mut || time_ms(&mut zstd)]);
        bench.report(
            "Import time of `typical` over `zstd -3` of its transcripts",
            typical_ms / zstd_ms,
            None,
            format!("{typical_ms:.0} ms, {zstd_ms:.0} ms"),
        );
    }
    for (name, install, limit) in [("typical", &typical, 0.30), ("large", &large, 0.27)] {
        let (store, source) =
            (bytes_under(&install.store_dir()), bytes_under(&install.sessions_dir()));
        bench.report(
            &format!("Store size over source size, `{name}`"),
            store / source,
            AtMost(limit),
            format!("{:.1} MB, {:.1} MB", store / MB, source / MB),
        );
    }
    let sqlite = as_sqlite(bench, &large);
    for (name, install) in [
        ("`typical`", &typical),
        ("`large`", &large),
        ("`giant`", &giant),
        ("`large` from SQLite", &sqlite),
    ] {
        bench.report(
            &format!("Import memory in MB, {name}"),
            afresh(install).peak_mb(FIX),
            AtMost(128.0),
            "",
        );
    }
}

fn afresh(install: &Install) -> &Install {
    if install.store_dir().exists() {
        fs::remove_dir_all(install.store_dir()).unwrap();
    }
    install
}

/// The same sessions in a database of schema 23, with the longer events compressed.
pub fn as_sqlite(bench: &Bench, legacy: &Install) -> Install {
    let install = bench.empty();
    let database = AgentDatabaseWriter::create(install.state_dir(), "main", 23);
    let rows: Value =
        serde_json::from_slice(&fs::read(legacy.sessions_dir().join("sessions.json")).unwrap())
            .unwrap();
    database.run("PRAGMA journal_mode = OFF; BEGIN");
    for (key, row) in rows.as_object().unwrap() {
        let id = row["sessionId"].as_str().unwrap();
        database.put_row(key, id, &row.to_string());
        for event in fs::read_to_string(legacy.sessions_dir().join(format!("{id}.jsonl")))
            .unwrap()
            .split_terminator('\n')
        {
            if event.len() < 4096 {
                database.append(id, event)
            } else {
                database.append_compressed(id, event)
            }
        }
    }
    database.run("COMMIT; PRAGMA journal_mode = WAL");
    install
}
