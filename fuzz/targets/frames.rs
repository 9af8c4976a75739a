//! What a runtime sends: each line of the input is read as a Gateway frame and as an ingest event.

#![no_main]

use std::sync::Arc;

use clawstore::Error;
use clawstore::gateway::Frame;
use clawstore::openclaw::Install;
use clawstore::ops::admin::verify;
use clawstore::ops::ingest::{Event, Ingest};
use clawstore::ops::{Intent, Scope, Selection, Target};
use clawstore::session::{Entry, Json, records};
use clawstore_fuzz::sim_disk::{Fate, SimDisk};
use clawstore_fuzz::{Contents, assert_is_record, strict};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let lines = input.split(|&byte| byte == b'\n').take(12);
    lines.clone().for_each(check_frame);
    let events = Vec::from_iter(lines.filter_map(|line| Event::parse(line).ok()));
    if !events.is_empty() {
        check_events(events);
    }
});

fn check_frame(line: &[u8]) {
    let found = Frame::parse(line).ok().map(|frame| match frame {
        Frame::Request { id, method, params } => json!([id, method, params.to_value()]),
        Frame::Response { id, outcome: Ok(body) } => json!([id, true, body.to_value()]),
        Frame::Response { id, outcome: Err(body) } => json!([id, false, body.to_value()]),
        Frame::Event { event, payload } => json!([event, payload.to_value()]),
    });
    let Some(frame) = strict(line) else { return };
    // Of two members with one name, a frame takes the first and `serde_json` the last.
    if Json::parse(line).unwrap().members().count() == frame.as_object().map_or(0, |m| m.len()) {
        assert_eq!(found, expected_frame(&frame));
    }
}

fn expected_frame(frame: &Value) -> Option<Value> {
    let text = |name: &str| frame[name].as_str().filter(|text| !text.is_empty());
    let body = |name: &str| if frame[name].is_null() { json!({}) } else { frame[name].clone() };
    Some(match (text("type")?, frame["ok"].as_bool()) {
        ("req", _) => json!([text("id")?, text("method")?, body("params")]),
        ("res", Some(ok)) => json!([text("id")?, ok, body(if ok { "payload" } else { "error" })]),
        ("event", _) => json!([text("event")?, body("payload")]),
        _ => return None,
    })
}

/// An event is refused as the sender's mistake, or is there after a power cut.
fn check_events(events: Vec<Event>) {
    let state_dir = tempfile::tempdir().unwrap();
    let (install, disk) =
        (Arc::new(Install::at(&state_dir).unwrap()), SimDisk::new(state_dir.path()));
    let findings = Default::default();
    let ingest = Ingest::open_with(&install, &Selection::Default, &disk.options(), &findings);
    let ingest = ingest.unwrap();
    let answers = ingest.record_all(events);
    let options = disk.after_power_cut(disk.steps(), Fate::Dropped).options();

    let target = Target::select(&install, &Selection::Default, Intent::Change, &options, &findings);
    let target = target.unwrap().remove(0);
    assert_eq!(verify(&target).unwrap().unwrap().problems, []);
    let contents = target.read(Scope::Everything, |view| Contents::of(&**view)).unwrap();
    let stored = || contents.logs.values().flat_map(|log| records(&log.data));
    stored().for_each(|record| assert_is_record(record.raw()));
    for answer in answers {
        match answer {
            Ok(receipt) if receipt.agent_id == "main" && receipt.entry_id.is_some() => {
                assert!(contents.sessions.contains_key(&receipt.session_key));
                let entry_id = receipt.entry_id.as_deref();
                assert!(stored().any(|record| Entry::of(record).id().as_deref() == entry_id));
            }
            Ok(_) | Err(Error::Invalid { .. } | Error::NotFound(_) | Error::TooLarge { .. }) => {}
            // A second sender is refused until the install says whether senders share a session.
            Err(Error::Setting { .. }) => {}
            Err(error) => panic!("{error:?}"),
        }
    }
}
