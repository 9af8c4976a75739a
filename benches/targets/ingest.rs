//! Durable appends, beside SQLite's.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;

use fastrand::Rng;
use serde_json::json;

use crate::bench::Target::{self, AtLeast, AtMost};
use crate::bench::{Bench, Install, medians, time_ms};

const PIPED: usize = 20_000;
/// SQLite's rate does not change with the count, and each message costs it a sync.
const PIPED_TO_SQLITE: usize = 2_000;

pub fn run(bench: &Bench) {
    let mut random = Rng::with_seed(5);
    for sessions in [1, 500] {
        let lines: Vec<String> = (0..PIPED)
            .map(|number| message(&format!("irc:direct:{}", number % sessions), &mut random))
            .collect();
        let [ours, theirs] = medians(
            3,
            [&mut || piped_rate(&bench.empty(), &lines), &mut || {
                let install = bench.empty();
                let sqlite = Sqlite::new(&install);
                PIPED_TO_SQLITE as f64 * 1e3
                    / lines[..PIPED_TO_SQLITE]
                        .iter()
                        .map(|line| sqlite.append_ms(line))
                        .sum::<f64>()
            }],
        );
        let measure = format!("1 KB messages piped to `ingest`, for {sessions} session(s)");
        bench.compare(&measure, ours, ("SQLite", theirs), "a second", AtLeast(5.0));
    }

    let installs = [
        bench.empty(),
        bench.migrated("giant"),
        bench.migrated("rows-100k"),
        bench.migrated("large"),
    ];
    let line = || message("main", &mut Rng::new());
    let [empty, giant, rows, large] = &installs;
    let once = |install: &Install| piped_ms(install, &[line()]);
    let [empty_ms, giant_ms] = medians(31, [&mut || once(empty), &mut || once(giant)]);
    bench.compare(
        "A process that appends once, to `giant`",
        giant_ms,
        ("to an empty session", empty_ms),
        "ms",
        AtMost(1.5),
    );

    let sqlite = Sqlite::new(empty);
    let [mut a, mut b, mut c, mut d] = [empty, giant, rows, large].map(Runtime::start);
    let [sqlite_ms, empty_ms, giant_ms, rows_ms, large_ms] = medians(
        301,
        [
            &mut || sqlite.append_ms(&line()),
            &mut || a.append_ms(&line()),
            &mut || b.append_ms(&line()),
            &mut || c.append_ms(&line()),
            &mut || d.append_ms(&line()),
        ],
    );
    bench.compare("A lone durable append", empty_ms, ("SQLite", sqlite_ms), "ms", Target::None);
    for (name, ms, target) in [
        ("giant", giant_ms, AtMost(1.5)),
        ("rows-100k", rows_ms, Target::None),
        ("large", large_ms, Target::None),
    ] {
        bench.compare(
            &format!("the same to `{name}`"),
            ms,
            ("to an empty session", empty_ms),
            "ms",
            target,
        );
    }
}

/// With an id that does not count up, which is the costly kind to look up.
fn message(key: &str, random: &mut Rng) -> String {
    let text: String =
        (0..1000).map(|_| if random.u8(..6) == 0 { ' ' } else { random.lowercase() }).collect();
    format!(
        "{}\n",
        json!({"type": "message", "sessionKey": key, "id": format!("{:032x}", random.u128(..)), "text": text})
    )
}

fn piped_ms(install: &Install, lines: &[String]) -> f64 {
    let path = install.state_dir().join("events.jsonl");
    fs::write(&path, lines.concat()).unwrap();
    let events = File::open(path).unwrap();
    events.sync_all().unwrap();
    time_ms(install.command(&["ingest"]).stdin(events))
}

fn piped_rate(install: &Install, lines: &[String]) -> f64 {
    lines.len() as f64 * 1e3 / piped_ms(install, lines)
}

/// An `ingest` that keeps running, and is given one event at a time.
struct Runtime {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Runtime {
    fn start(install: &Install) -> Self {
        let mut child = install
            .command(&["ingest"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn append_ms(&mut self, line: &str) -> f64 {
        let (started, mut answer) = (Instant::now(), String::new());
        self.child.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
        self.answers.read_line(&mut answer).unwrap();
        assert!(answer.starts_with(r#"{"ok":true"#), "{answer}");
        started.elapsed().as_secs_f64() * 1e3
    }
}

impl Drop for Runtime {
    /// Waiting closes its input.
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}

/// SQLite at its most favourable: in this process, with one insert and no index.
struct Sqlite(rusqlite::Connection);

impl Sqlite {
    fn new(install: &Install) -> Self {
        let database = rusqlite::Connection::open(install.state_dir().join("peer.sqlite")).unwrap();
        database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE events (json TEXT)").unwrap();
        Self(database)
    }

    fn append_ms(&self, line: &str) -> f64 {
        let started = Instant::now();
        self.0.prepare_cached("INSERT INTO events VALUES (?)").unwrap().execute([line]).unwrap();
        started.elapsed().as_secs_f64() * 1e3
    }
}
