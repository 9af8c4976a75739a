//! The input is a `sessions.json`.

#![no_main]

use clawstore::session::Json;
use clawstore_fuzz::{Agent, Contents, assert_is_record, contains, has_byte_order_mark, strict};
use serde_json::Value;

const NAME: &str = "sessions/sessions.json";
const LAST_ROW: &[u8] = br#", "agent:main:last": {"sessionId": "s", "updatedAt": 1}"#;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let agent = Agent::with(&[(NAME, file)]);
    let contents = agent.read().unwrap();
    assert!(contents.logs.is_empty() || agent.findings.has_damage());
    contents.sessions.values().for_each(|session| assert_is_record(session.row.as_bytes()));
    if let Some(Value::Object(rows)) = strict(file) {
        compare(&rows, &contents);
    }
    agent.sometimes_migrate(file, &contents);
    if has_byte_order_mark(file) {
        return;
    }
    account_for(file, &contents);
    // Past so many unclosed objects the scanner may give up, to stay linear.
    if file.iter().filter(|&&byte| byte == b'{').count() < 64 {
        let longer = Agent::with(&[(NAME, &[file, LAST_ROW].concat())]).read().unwrap();
        assert!(longer.sessions.contains_key("agent:main:last"), "damage cost a later row");
    }
});

fn compare(rows: &serde_json::Map<String, Value>, contents: &Contents) {
    // A row inside a row is taken for a lost brace, and such a key can be hidden by a repeat.
    if !contents.logs.is_empty() {
        return;
    }
    let found = contents.sessions.iter().map(|(key, session)| {
        (key.clone(), Json::parse(session.row.as_bytes()).unwrap().to_value())
    });
    assert_eq!(found.collect::<serde_json::Map<_, _>>(), *rows);
}

/// Each byte but white space and the index's own punctuation is in one row or in the quarantine.
fn account_for(file: &[u8], contents: &Contents) {
    // Keys come out decoded, so their bytes are known only if there is one way to spell them.
    let is_plain = |key: &String| !key.contains(|c| c < ' ' || "\"\\/\u{fffd}".contains(c));
    if contains(file, b"\\u") || !contents.sessions.keys().all(is_plain) {
        return;
    }
    let mut found = Vec::from_iter(contents.logs.values().flat_map(|log| log.data.clone()));
    for (key, session) in &contents.sessions {
        found.extend(format!("\"{key}\":").bytes());
        let mut row = session.row.as_bytes();
        while let Some(at) = memchr::memmem::find(row, b"\\u") {
            found.extend(&row[..at]);
            let escape = str::from_utf8(&row[at + 2..at + 6]).unwrap();
            found.push(u8::from_str_radix(escape, 16).unwrap());
            row = &row[at + 6..];
        }
        found.extend(row);
    }
    let census = |bytes: &[u8]| {
        let mut counts = [0; 256];
        bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        b" \n\r\t{},".iter().for_each(|&byte| counts[usize::from(byte)] = 0);
        counts
    };
    assert_eq!(census(&found), census(file));
}
