//! The input is a transcript file.

#![no_main]

use clawstore::session::{Entry, Json, LogName, Tree, records};
use clawstore_fuzz::{Agent, LogContents, assert_is_record, compact, has_byte_order_mark, is_json};

const INDEX: &[u8] = br#"{"agent:main:main": {"sessionId": "s", "updatedAt": 1}}"#;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let agent = Agent::with(&[("sessions/sessions.json", INDEX), ("sessions/s.jsonl", file)]);
    let contents = agent.read().unwrap();
    let log = &contents.logs[&LogName::for_session("s")];
    assert_eq!(agent.findings.has_damage(), !log.quarantine.is_empty());
    check_records(&log.data);
    if !has_byte_order_mark(file) {
        account_for(file, log);
    }
    agent.sometimes_migrate(file, &contents);
});

fn check_records(data: &[u8]) {
    let mut tree = Tree::default();
    for record in records(data) {
        assert_is_record(record.raw());
        Entry::of(record).text();
        tree.push(record);
    }
    let active = tree.active();
    assert!(active.is_sorted_by(|a, b| a < b));
    assert!(active.ends_with(&tree.visible()) && active.ends_with(&tree.context()));
}

fn account_for(file: &[u8], log: &LogContents) {
    let (mut kept, mut done) = (Vec::new(), 0);
    for (&offset, bytes) in &log.quarantine {
        kept.extend(&file[done..offset as usize]);
        done = offset as usize + bytes.len();
        assert_eq!(file[offset as usize..done], *bytes);
    }
    kept.extend(&file[done..]);
    assert_eq!(compact(&kept), compact(&log.data));

    let mut found = records(&log.data);
    let whole = file.split(|&byte| byte == b'\n').filter(|line| is_json(line));
    for record in whole.map(|line| Json::parse(line).unwrap()).filter(|json| json.is_object()) {
        assert!(found.any(|found| found == record), "a whole line is lost");
    }
}
