//! The lenient JSON scanner and rows, against `serde_json`.

#![no_main]

use clawstore::session::{Json, Row};
use clawstore_fuzz::{assert_is_record, compact, is_json, strict};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let json = Json::parse(text);
    assert_eq!(Row::parse(text).is_ok(), json.is_some_and(Json::is_object));
    let Some(json) = json else { return assert!(!is_json(text)) };
    assert!(is_json(&compact(text)));
    let value = json.to_value();
    assert!(strict(text).is_none_or(|expected| expected == value));
    assert!(json.scalars().all(|scalar| Json::parse(scalar.raw()) == Some(scalar)));
    if let Value::Object(members) = value {
        check_row(text, members);
    }
});

fn check_row(text: &[u8], members: serde_json::Map<String, Value>) {
    let row = Row::parse(text).unwrap();
    assert_eq!(row.as_bytes(), compact(text));
    // Those with U+FFFD stand for bytes that no name can ask for.
    for name in members.keys().filter(|name| !name.contains('\u{fffd}')).take(8) {
        let last = row.members().filter(|(found, _)| found == name).last().unwrap().1;
        assert_eq!(row.get(name), Some(last).filter(|value| !value.is_null()));

        let (mut edited, mut expected) = (row.clone(), members.clone());
        let check = |row: &Row, expected: &serde_json::Map<_, _>| {
            assert_is_record(row.as_bytes());
            assert_eq!(*row, Row::parse(row.as_bytes()).unwrap());
            assert_eq!(Json::parse(row.as_bytes()).unwrap().to_value().as_object(), Some(expected));
        };
        edited.set(name, name.as_str());
        expected.insert(name.clone(), name.as_str().into());
        check(&edited, &expected);
        edited.remove(name);
        expected.remove(name);
        check(&edited, &expected);
    }
}
