//! The input is the only segment of a store whose database is lost.

#![no_main]

use std::path::Path;

use clawstore::Error;
use clawstore::session::{LogName, Row, Session};
use clawstore::store::{Access, Disk, Store};
use clawstore_fuzz::sim_disk::SimDisk;
use clawstore_fuzz::{Contents, contains, seal_blocks};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (dir, mut segment) = (Path::new("/store"), input.to_vec());
    let starts = seal_blocks(&mut segment);

    let disk = SimDisk::new(&dir.join("segments"));
    let file = disk.open(&dir.join("segments/00000001.seg"), Access::Create).unwrap();
    file.write_at(0, &segment).unwrap();
    let options = disk.options();
    match options.repair(dir) {
        Err(Error::NewerFormat { .. }) => return,
        outcome => outcome.unwrap(),
    };
    let store = options.open(dir).unwrap().unwrap();
    let recovered = read_verified(&store);
    let is_compressed_or_recipe =
        |&at: &usize| segment.get(at + 17).is_some_and(|flags| flags & 5 != 0);
    if !starts.iter().any(is_compressed_or_recipe) {
        let logs = recovered.logs.iter().filter(|(name, _)| name.kind().has_records());
        for line in logs.flat_map(|(_, log)| log.data.split_inclusive(|&byte| byte == b'\n')) {
            assert!(line.ends_with(b"\n") && contains(&segment, line), "a line was made up");
        }
    }

    write_more(&store, &recovered);
    let written = read_verified(&store);
    assert!(
        recovered.logs.iter().all(|(name, log)| written.logs[name].data.starts_with(&log.data))
    );
    drop(store);
    options.repair(dir).unwrap();
    assert_eq!(read_verified(&options.open(dir).unwrap().unwrap()), written);
});

fn read_verified(store: &Store) -> Contents {
    assert_eq!(store.verify().unwrap().problems, []);
    Contents::of(&store.snapshot().unwrap()).unwrap()
}

/// Extends each conversation, and starts another.
fn write_more(store: &Store, recovered: &Contents) {
    let new = LogName::for_session(&format!("{:08x}", crc32fast::hash(b"not in any seed")));
    let mut names = Vec::from_iter(recovered.sessions.values().flat_map(|s| s.transcript.clone()));
    names.push(new.clone());
    store
        .write(move |txn| {
            txn.create_log(&new, "new", "new", 1)?;
            names.iter().try_for_each(|name| txn.append(name, b"{}\n", 1))?;
            txn.put_session(&Session {
                transcript: Some(new),
                ..Session::new("new", Row::default())
            })
        })
        .unwrap();
}
