//! The input spoils the segments of a store that has its database: one of format 1, or one with
//! packed lines, shared pieces, a history and commits that only the log has.

#![no_main]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clawstore::session::{LogName, Row, Session};
use clawstore::store::{Access, Disk, Options, Store};
use clawstore::{Error, Result};
use clawstore_fuzz::sim_disk::SimDisk;
use clawstore_fuzz::{Contents, seal_blocks};

const DIR: &str = "/store";

/// A disk, and the contents that a flaw in its segments may leave without any error.
struct Start(SimDisk, Vec<Contents>);

static STARTS: LazyLock<[Start; 2]> = LazyLock::new(|| [format_1(), with_a_tail()]);

fn format_1() -> Start {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("../format/v1/store");
    let disk = SimDisk::new(&Path::new(DIR).join("segments"));
    let segments = golden.join("segments").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for path in segments.chain([golden.join("sessions.redb")]) {
        let copy = Path::new(DIR).join(path.strip_prefix(&golden).unwrap());
        disk.open(&copy, Access::Create)
            .unwrap()
            .write_at(0, &std::fs::read(path).unwrap())
            .unwrap();
    }
    let contents = read(&disk.copy().options().open(DIR).unwrap().unwrap()).unwrap();
    Start(disk.copy(), vec![contents])
}

fn with_a_tail() -> Start {
    let disk = SimDisk::new(Path::new("/"));
    let store = disk.options().create(DIR).unwrap();
    let long = format!("{{\"text\":\"{}\"}}\n", "shared ".repeat(2500));
    for (id, line) in [("a", &*long), ("b", &long), ("a", "{\"n\":1}\n")] {
        append(&store, id, line).unwrap();
    }
    store.reclaim().unwrap();
    append(&store, "b", "{\"n\":2}\n").unwrap();
    append(&store, "a", &long).unwrap();
    // The last commit alone can be taken for a write that was cut short.
    let before = read(&store).unwrap();
    append(&store, "c", "{\"n\":3}\n").unwrap();
    Start(disk.copy(), vec![before, read(&store).unwrap()])
}

// libFuzzer's hook would abort at a panic of redb's that the store catches.
libfuzzer_sys::fuzz_target!(init: clawstore::store::quieten_database_panics(), |input: &[u8]| {
    let Some((&choice, edits)) = input.split_first() else { return };
    let Start(start, allowed) = &STARTS[usize::from(choice & 1)];
    // With their checksums corrected, blocks can say anything.
    let (disk, is_forged) = (start.copy(), choice & 2 != 0);
    let is_segment = |(path, _): &(PathBuf, _)| path.extension().is_some_and(|end| end == "seg");
    let mut segments = Vec::from_iter(disk.files().into_iter().filter(is_segment));
    let (count, edits) = (segments.len(), edits.as_chunks().0);
    for &[file, high, low, bits] in edits {
        let (_, bytes) = &mut segments[usize::from(file) % count];
        let place = usize::from(u16::from_be_bytes([high, low])) % bytes.len();
        bytes[place] ^= bits;
    }
    for (path, mut bytes) in segments {
        if is_forged {
            seal_blocks(&mut bytes);
        }
        disk.open(&path, Access::Write).unwrap().write_at(0, &bytes).unwrap();
    }

    let options = disk.options();
    match open(&options).and_then(|store| read(&store)) {
        Ok(contents) => assert!(is_forged || edits.len() > 1 || allowed.contains(&contents)),
        Err(error) => assert!(is_forged || matches!(error, Error::Damaged { .. }), "{error}"),
    }
    // This upgrades format 1.
    _ = open(&options).and_then(|store| append(&store, "new", "{}\n").and_then(|()| store.reclaim()));
    match options.repair(DIR) {
        Err(Error::NewerFormat { .. }) => return,
        outcome => outcome.unwrap(),
    };
    let store = open(&options).unwrap();
    assert_eq!(store.verify().unwrap().problems, []);
    append(&store, "newer", "{}\n").and_then(|()| read(&store)).unwrap();
});

fn open(options: &Options) -> Result<Store> {
    options.open(DIR).map(Option::unwrap)
}

fn read(store: &Store) -> Result<Contents> {
    Contents::of(&store.snapshot()?)
}

fn append(store: &Store, id: &'static str, line: &str) -> Result<()> {
    let (name, line) = (LogName::for_session(id), line.to_owned());
    store.write(move |txn| {
        if txn.log(&name)?.is_none() {
            txn.create_log(&name, id, id, 1)?;
        }
        txn.append(&name, line.as_bytes(), 1)?;
        txn.put_session(&Session { transcript: Some(name), ..Session::new(id, Row::default()) })
    })
}
