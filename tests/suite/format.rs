//! Holds the code to `format/`: its golden stores, its example and its words.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use clawstore::ops::ingest::{Event, Ingest, Message};
use clawstore::session::LogName;
use clawstore::store::{FORMAT_VERSION, Store};
use redb::{ReadableDatabase, ReadableTable};
use serde_json::{Value, json};

use crate::sandbox::{Files, SESSIONS, STORE, Sandbox, read_tree, transcript};

const SPECIFICATION: &str = include_str!("../../format/README.md");

pub fn golden(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("format/v{version}"))
}

pub fn copy_of_golden(version: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, bytes) in read_tree(&golden(version).join("store")) {
        sandbox.write(&format!("{STORE}/{name}"), bytes);
    }
    sandbox
}

/// Says whether the store had the event already.
fn record_the_golden_event(sandbox: &Sandbox) -> bool {
    let install = clawstore::openclaw::Install::at(sandbox.path(".openclaw")).unwrap();
    let event = Event::new("agent:main:main", Message::new("Written here")).with_id("e1");
    Ingest::open(&install.into()).unwrap().record(event).unwrap().duplicate
}

/// Uses every table that is still written, pieces, the index, the ledger and a tail.
#[test]
#[ignore = "run once for each new format version"]
fn write_the_golden_store() {
    let sandbox = Sandbox::new();
    sandbox.session("main", "s-main", 0, &["Grüße, 世界", &"A long answer. ".repeat(40)]);
    sandbox.session("slack:group:1", "s-group", 1, &["In a group"]);
    sandbox.session("hook:kept", "s-kept", 2, &["Removable"]);
    sandbox.session("hook:trashed", "s-trashed", 3, &["In the trash"]);
    sandbox.session("hook:purged", "s-purged", 4, &["Purged"]);
    sandbox.put("s-old.jsonl.reset.2026-01-01T00-00-00.000Z", transcript("s-old", &["Earlier"]));
    let long = json!({"role": "assistant", "content": "A long text. ".repeat(1400), "model": "m", "usage": {"input": 7}});
    sandbox.put(
        "s-long.jsonl",
        format!("{}{}\n", transcript("s-long", &[]), json!({"type": "message", "message": long})),
    );
    sandbox.put("s-main.trajectory.jsonl", "{\"type\":\"session.started\"}\n");
    sandbox.append("s-group.jsonl", "torn {\"a\n");
    sandbox.edit_index(|rows| {
        rows["agent:main:slack:group:1"]["pinnedAt"] = 1.into();
        rows["agent:main:main"]["skillsSnapshot"] = json!({"prompt": "skill ".repeat(50)});
        rows["agent:main:main"]["systemPromptReport"] = json!({"a": 1, "b": "tool ".repeat(60)});
    });
    sandbox.run(&["doctor", "--fix"]).exits(3);
    record_the_golden_event(&sandbox);
    sandbox.ok(&["sessions", "delete", "hook:trashed", "--yes"]);
    sandbox.ok(&["sessions", "purge", "hook:purged", "--yes"]);
    // So that the word index has every line.
    sandbox.run(&["doctor", "--fix"]);
    fs::remove_dir_all(sandbox.path(SESSIONS)).unwrap();
    sandbox.export();
    // A writer that never closes the store leaves a commit that only the log has.
    let (store, name) =
        (Store::create(sandbox.path(STORE)).unwrap(), LogName::for_session("s-long"));
    store.write(move |txn| txn.append(&name, b"{\"type\":\"late\"}\n", 0)).unwrap();
    std::mem::forget(store);
    fs::remove_file(sandbox.path(STORE).join("reserve")).unwrap();

    fs::create_dir(golden(FORMAT_VERSION)).expect("a golden store is never replaced");
    for (dir, files) in [("export", sandbox.export()), ("store", read_tree(&sandbox.path(STORE)))] {
        for (name, bytes) in files {
            let path = golden(FORMAT_VERSION).join(dir).join(name);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, bytes))
                .unwrap();
        }
    }
}

#[test]
fn the_golden_store_of_each_version_opens_whole_and_takes_writes() {
    for version in 1..=FORMAT_VERSION {
        let sandbox = copy_of_golden(version);
        sandbox.ok(&["verify"]);
        assert_eq!(sandbox.export(), read_tree(&golden(version).join("export")));
        // Through the index that is stored, where there is one.
        for phrase in ["long answer. A long", "in a group", "Grüße, 世界"] {
            let hits = sandbox.ok(&["sessions", "search", phrase, "--count", "--json"]).json();
            assert_eq!(hits["totalCount"], 1, "{phrase}");
        }
        assert!(record_the_golden_event(&sandbox));
        sandbox.ok(&["sessions", "restore", "hook:trashed"]);
        assert_eq!(sandbox.keys(), ["main", "slack:group:1", "hook:kept", "hook:trashed"]);

        // The tombstone still keeps the purged text out.
        let archive = transcript("s-purged", &["Purged", "Said later"]);
        sandbox.put("s-purged.jsonl.reset.2026-02-01T00-00-00.000Z", archive);
        sandbox.index(json!({}));
        sandbox.migrate();
        let shown = sandbox.ok(&["sessions", "show", "s-purged"]).stdout;
        assert!(shown.contains("Said later") && !shown.contains("Purged"), "{shown}");
        sandbox.ok(&["verify"]);
    }
}

#[test]
fn the_example_is_what_the_store_writes() {
    let example = SPECIFICATION.split_once("```hex\n").unwrap().1.split_once("```").unwrap().0;
    let digits = example.lines().flat_map(|line| line[..24].split_whitespace());
    let expected = Vec::from_iter(digits.map(|byte| u8::from_str_radix(byte, 16).unwrap()));

    let (sandbox, name) = (Sandbox::new(), LogName::for_session("s"));
    let store = Store::create(sandbox.path("store")).unwrap();
    let append = store.write(move |txn| {
        txn.create_log(&name, "k", "s", 1000)?;
        txn.append(&name, b"{\"a\":1}\n", 1000)
    });
    append.unwrap();
    assert_eq!(
        fs::read(sandbox.path("store/segments/00000001.seg")).unwrap()[..expected.len()],
        expected
    );
}

#[test]
fn a_store_of_a_later_version_is_refused_and_left_as_it_is() {
    let sandbox = copy_of_golden(FORMAT_VERSION);
    {
        let reader = Reader::open(&sandbox.path(STORE));
        let body = [1, FORMAT_VERSION as u8 + 1];
        let value = [&body[..], &checksum("meta", b"format", &body)].concat();
        let txn = reader.database.begin_write().unwrap();
        txn.open_table(table("meta")).unwrap().insert(&b"format"[..], &value[..]).unwrap();
        txn.commit().unwrap();
    }
    let before = sandbox.files();
    for command in ["sessions", "doctor --fix", "verify --repair", "sessions cleanup --enforce"] {
        let run = sandbox.run(&Vec::from_iter(command.split(' '))).exits(1);
        let version = format!("has format version {}", FORMAT_VERSION + 1);
        assert!(run.stderr.contains(&version) && run.stderr.contains("upgrade"), "{run:?}");
    }
    assert!(sandbox.files() == before);
}

#[test]
fn a_reader_written_from_the_specification_gets_the_same_rows_and_logs() {
    let sandbox = copy_of_golden(FORMAT_VERSION);
    let (mut expected, reader) =
        (read_tree(&golden(FORMAT_VERSION).join("export")), Reader::open(&sandbox.path(STORE)));
    assert!(!reader.tail.is_empty());
    for handle in reader.database.begin_read().unwrap().list_tables().unwrap() {
        let name = redb::TableHandle::name(&handle);
        assert!(SPECIFICATION.contains(&format!("\n| `{name}` |")), "{name} is not specified");
        assert_eq!(reader.entries(name).is_empty(), name == "events", "{name}");
    }
    let rows: Value = serde_json::from_slice(&expected.remove("sessions.json").unwrap()).unwrap();
    expected.retain(|name, _| !name.ends_with(".quarantine"));
    assert_eq!((reader.rows(), reader.logs()), (rows, expected));
}

fn table(name: &str) -> redb::TableDefinition<'_, &'static [u8], &'static [u8]> {
    redb::TableDefinition::new(name)
}

fn checksum(table: &str, key: &[u8], body: &[u8]) -> [u8; 4] {
    crc32fast::hash(&[table.as_bytes(), key, body].concat()).to_le_bytes()
}

/// Uses none of clawstore's code.
struct Reader {
    dir: PathBuf,
    database: redb::Database,
    /// What the commits after the checkpoint have set or removed, in order.
    tail: Vec<(usize, Vec<u8>, Option<Vec<u8>>)>,
}

struct Body(std::vec::IntoIter<u8>);

impl Body {
    fn number(&mut self) -> usize {
        match usize::from(self.0.next().unwrap()) {
            last @ ..0x80 => last,
            byte => byte & 0x7f | self.number() << 7,
        }
    }

    fn bytes(&mut self) -> Vec<u8> {
        let len = self.number();
        self.0.by_ref().take(len).collect()
    }

    fn digest(&mut self) -> Vec<u8> {
        self.0.by_ref().take(16).collect()
    }

    fn text(&mut self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    fn option<T>(&mut self, read: fn(&mut Self) -> T) -> Option<T> {
        (self.number() == 1).then(|| read(self))
    }
}

fn unpack(compressed: bool, bytes: &[u8]) -> Vec<u8> {
    if compressed { zrip::decompress(bytes).unwrap() } else { bytes.to_vec() }
}

/// The header, the plain payload and the length of the block that `bytes` start with.
fn block_at(bytes: &[u8]) -> (&[u8], Vec<u8>, usize) {
    let number = |at: usize, len: usize| {
        bytes[at..at + len].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
    };
    let start = 52 + number(12, 2) + number(14, 2);
    let end = start + number(8, 4);
    assert_eq!(bytes[4..8], crc32fast::hash(&bytes[8..end]).to_le_bytes());
    (&bytes[..52], unpack(bytes[17] & 1 == 1, &bytes[start..end]), end)
}

impl Reader {
    fn open(dir: &Path) -> Self {
        let mut builder = redb::Builder::new();
        builder.set_concurrency_mode(redb::ConcurrencyMode::MultiWriter);
        let database = builder.open(dir.join("sessions.redb")).unwrap();
        let mut reader = Self { dir: dir.to_owned(), database, tail: Vec::new() };
        let mut checkpoint = reader.get("meta", b"checkpoint");
        let segment = reader.segment(checkpoint.number());
        let mut rest = &segment[checkpoint.number()..];
        while rest.starts_with(b"\xc1blk") {
            let (header, payload, len) = block_at(rest);
            let mut part = Body(payload.into_iter());
            if header[16] == 4 {
                let _heading = ([(); 5].map(|()| part.number()), part.option(Body::number));
                while part.0.len() > 0 {
                    reader.tail.push((part.number(), part.bytes(), part.option(Body::bytes)));
                }
            }
            rest = &rest[len..];
        }
        reader
    }

    fn segment(&self, id: usize) -> Vec<u8> {
        fs::read(self.dir.join(format!("segments/{id:08}.seg"))).unwrap()
    }

    fn get(&self, table: &str, key: &[u8]) -> Body {
        self.entries(table).into_iter().find(|(found, _)| found == key).unwrap().1
    }

    fn entries(&self, name: &str) -> Vec<(Vec<u8>, Body)> {
        let table = self.database.begin_read().unwrap().open_table(table(name)).unwrap();
        let stored = table.iter().unwrap().map(Result::unwrap);
        let mut all = BTreeMap::from_iter(
            stored.map(|(key, value)| (key.value().to_vec(), Some(value.value().to_vec()))),
        );
        let changes = self
            .tail
            .iter()
            .filter(|(number, ..)| SPECIFICATION.contains(&format!("\n| `{name}` | {number} |")));
        all.extend(changes.map(|(_, key, value)| (key.clone(), value.clone())));
        let entries = all.into_iter().filter_map(|(key, value)| {
            let (body, sum) = value.as_ref()?.split_last_chunk().unwrap();
            assert_eq!((body[0], *sum), (1, checksum(name, &key, body)));
            Some((key, Body(Vec::from(&body[1..]).into_iter())))
        });
        entries.collect()
    }

    fn piece(&self, row: &mut Body) -> Vec<u8> {
        if row.number() == 0 {
            return row.bytes();
        }
        let mut shared = self.get("shared", &row.digest());
        let (compressed, _plain_bytes) = (shared.number() == 1, shared.number());
        unpack(compressed, &shared.bytes())
    }

    fn rows(&self) -> Value {
        let rows = self.entries("rows").into_iter().map(|(key, mut body)| {
            let _times = [(); 3].map(|()| body.option(Body::number));
            let (_standing, _transcript) = (body.number(), body.option(Body::text));
            let mut row: Value = body.text().parse().unwrap();
            for _ in 0..body.number() {
                let member = body.text();
                let pieces = Vec::from_iter((0..body.number()).map(|_| self.piece(&mut body)));
                row[member] = serde_json::from_slice(&pieces.concat()).unwrap();
            }
            (String::from_utf8(key).unwrap(), row)
        });
        rows.collect()
    }

    fn payload(&self, mut place: Body) -> Vec<u8> {
        let segment = self.segment(place.number());
        let (header, payload, _) = block_at(&segment[place.number()..]);
        if header[17] & 4 == 0 {
            return payload;
        }
        let piece =
            |id: Vec<u8>| self.payload(self.get("blocks", &[&id[..8], &[7], &id[8..]].concat()));
        let mut recipe = Body(payload.into_iter());
        let (_plain_bytes, shared, inline) =
            (recipe.number(), recipe.option(Body::digest), recipe.bytes());
        let strings =
            Vec::from_iter((0..recipe.number()).map(|_| (recipe.number(), piece(recipe.digest()))));
        let mut lines = shared.map_or(inline, piece);
        strings.into_iter().rev().for_each(|(at, string)| drop(lines.splice(at..at, string)));
        lines
    }

    fn logs(&self) -> Files {
        let logs = self.entries("logs").into_iter().map(|(id, mut log)| {
            let data = [&id[..], &[0]].concat();
            let blocks =
                self.entries("blocks").into_iter().filter(|(key, _)| key.starts_with(&data));
            (log.text(), blocks.flat_map(|(_, place)| self.payload(place)).collect())
        });
        logs.collect()
    }
}
