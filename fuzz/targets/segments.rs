//! The input is the only segment of a store whose database is lost.

#![no_main]

use std::path::Path;

use clawstore::Error;
use clawstore::session::{LogName, Row, Session};
use clawstore::store::{Access, Disk, Store};
use clawstore_fuzz::sim_disk::SimDisk;
use clawstore_fuzz::{Contents, contains};

const BLOCK_MAGIC: &[u8] = b"\xc1blk";
const BLOCK_HEADER_BYTES: usize = 52;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (dir, mut segment) = (Path::new("/store"), input.to_vec());
    let starts = Vec::from_iter(memchr::memmem::find_iter(input, BLOCK_MAGIC));
    starts.iter().rev().for_each(|&at| _ = seal(&mut segment[at..]));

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
    let is_compressed = |&at: &usize| segment.get(at + 17).is_some_and(|flags| flags & 1 == 1);
    if !starts.iter().any(is_compressed) {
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

/// Gives a block its checksum, unless a reserved byte asks to leave it damaged.
fn seal(block: &mut [u8]) -> Option<()> {
    let header = block.first_chunk::<BLOCK_HEADER_BYTES>().filter(|header| header[18] == 0)?;
    let number = |at: usize, len: usize| {
        header[at..at + len].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
    };
    let end = BLOCK_HEADER_BYTES + number(8, 4) + number(12, 2) + number(14, 2);
    let checksum = crc32fast::hash(block.get(8..end)?);
    block[4..8].copy_from_slice(&checksum.to_le_bytes());
    Some(())
}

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
