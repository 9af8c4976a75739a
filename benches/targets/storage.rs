//! What repeats is stored once, and nothing is kept only in the database.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::bench::Target::AtMost;
use crate::bench::{Bench, FIX, Install, LIST, MB, bytes_under};
use crate::corpus::Text;

const COPIES: usize = 60;

pub fn run(bench: &Bench) {
    let (images, mut random) = (bench.empty(), Rng::with_seed(3));
    let data = String::from_iter((0..1_000_000).map(|_| random.alphanumeric()));
    let image = json!([{"type": "image", "mimeType": "image/png", "data": data}]);
    images.put_sessions(&vec![vec![image]; COPIES]);
    images.run(FIX);
    let stored_mb = bytes_under(&images.store_dir()) / MB;
    bench.figure("A store of 60 copies of one image of 1 MB", stored_mb, "MB", AtMost(2.0));

    let (backups, mut text) = (bench.empty(), Text::new());
    backups.put_sessions(&[Vec::from_iter((0..1200).map(|_| text.take(1500).into()))]);
    let transcript = fs::read_to_string(backups.sessions_dir().join("s0.jsonl")).unwrap();
    let lines = Vec::from_iter(transcript.split_inclusive('\n'));
    for copy in 0..COPIES {
        let name = format!("s0.jsonl.bak.2026-01-02T03-{copy:02}-00.000Z");
        let as_it_was = &lines[..lines.len() * (copy + 1) / COPIES];
        fs::write(backups.sessions_dir().join(name), as_it_was.concat()).unwrap();
    }
    backups.run(FIX);
    let [store, source] =
        [backups.store_dir(), backups.sessions_dir()].map(|dir| bytes_under(&dir) / MB);
    let measure = "A store of 60 backup copies of one transcript";
    bench.compare(measure, store, ("its source", source), "MB", AtMost(0.08));

    lose_database(bench);
}

fn lose_database(bench: &Bench) {
    let install = bench.empty();
    let messages = String::from_iter((0..100).map(|number| {
        let key = format!("hook:{number}");
        format!("{}\n", json!({"type": "message", "sessionKey": key, "id": "1", "text": "Hello"}))
    }));
    let patches = String::from_iter((0..100).map(|number| {
        let key = format!("hook:{number}");
        format!("{}\n", json!({"type": "patch", "sessionKey": key, "label": key, "pinned": true}))
    }));
    ingest(&install, &(messages.clone() + &patches));
    let rows = || {
        let mut listing: Value = install.run(LIST).parse().unwrap();
        let rows = listing["sessions"].as_array_mut().unwrap().iter_mut();
        Vec::from_iter(rows.map(|row| (row["ageMs"].take(), row.clone()).1))
    };
    let before = rows();
    assert!(before.iter().all(|row| row["label"].is_string()), "{before:?}");
    fs::remove_file(install.store_dir().join("sessions.redb")).unwrap();
    install.command(&["verify", "--repair"]).output().unwrap();
    let after = rows();
    let lost_rows = before.iter().filter(|row| !after.contains(row)).count();
    let lost_ids =
        ingest(&install, &messages).lines().filter(|line| !line.contains("duplicate")).count();
    let measure = "Rows and event ids that are lost with `sessions.redb`";
    bench.figure(measure, (lost_rows + lost_ids) as f64, "of 200", AtMost(0.0));
}

fn ingest(install: &Install, events: &str) -> String {
    let mut command = install.command(&["ingest"]);
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(events.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}
