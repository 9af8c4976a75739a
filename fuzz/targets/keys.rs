//! Each line of the input is a key, an id and a file name, and its `|`-separated fields an origin.

#![no_main]

use std::collections::HashMap;
use std::path::{Component, Path};

use clawstore::policy::{Origin, Peer, PeerKind, Routing};
use clawstore::session::{ArchiveReason, LogKind, LogName, key};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let session = json!({"dmScope": "per-account-channel-peer"});
    let routing = Routing::new(&session, &Value::Null, &["main".into()], Some("main")).unwrap();
    let (mut ids_by_name, mut chats_by_key) = (HashMap::new(), HashMap::new());
    for line in text.lines().take(4) {
        check_key(&routing, line);
        let transcript = LogName::for_session(line);
        assert_eq!(transcript.kind(), LogKind::Transcript);
        check_name(&transcript);
        LogName::parse(line).inspect(check_name);
        // A long id is shortened with a checksum.
        if transcript.as_str().len() < 200 {
            assert_eq!(*ids_by_name.entry(transcript).or_insert(line), line);
        }
        if let Some((key, chat)) = route(&routing, line) {
            assert_eq!(*chats_by_key.entry(key).or_insert(chat.clone()), chat);
        }
    }
});

fn check_key(routing: &Routing, given: &str) {
    let agent_id = key::agent_id(given);
    assert!((1..=64).contains(&agent_id.len()));
    assert!(agent_id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-')));
    assert!(is_unstable(&agent_id) || key::agent_id(&agent_id) == agent_id);

    let folded = key::fold(given);
    assert_eq!((key::fold(&folded), caseless(&folded)), (folded.clone(), caseless(given)));
    let route = routing.route_key(None, given).unwrap();
    assert_eq!(key::split(&route.session_key).unwrap().0, route.agent_id);
    if !is_unstable(&route.agent_id) {
        assert_eq!(routing.route_key(None, &route.session_key).unwrap(), route);
    }
}

/// As in OpenClaw, an id that was cut short after a dash loses that dash the next time.
fn is_unstable(agent_id: &str) -> bool {
    agent_id.len() == 64 && agent_id.starts_with('_') && agent_id.ends_with('-')
}

/// A name that could not be read back would make its log unreadable.
fn check_name(name: &LogName) {
    let archive = name.archived(ArchiveReason::Reset, 1_234);
    for (derived, kind) in [
        (name.clone(), Some(name.kind())),
        (name.quarantine(), Some(LogKind::Quarantine)),
        (name.trajectory(), Some(LogKind::Trajectory)),
        (name.transcript(), None),
        (archive.clone(), None),
    ] {
        if name.kind().is_conversation() || kind == Some(LogKind::Quarantine) || derived == archive
        {
            assert_eq!(LogName::parse(derived.as_str()).as_ref(), Some(&derived), "from {name}");
            assert!(kind.is_none_or(|kind| kind == derived.kind()), "{derived}");
        }
    }
    assert_eq!(archive.kind().has_records(), name.kind().has_records(), "{name} to {archive}");
    assert!(Path::new(name.as_str()).components().all(|part| matches!(part, Component::Normal(_))));
}

/// The key of an origin that is not refused, and what makes its chat differ from any other.
fn route(routing: &Routing, line: &str) -> Option<(String, [String; 5])> {
    let [channel, account, kind, id, topic, thread] = *Vec::from_iter(line.split('|')) else {
        return None;
    };
    let kind = PeerKind::parse(kind)?;
    let origin = Origin {
        channel: channel.into(),
        account_id: Some(account.into()),
        peer: Some(Peer { kind, id: id.into() }),
        topic_id: Some(topic.into()),
        thread_id: Some(thread.into()),
        ..Origin::default()
    };
    routing.check(&origin).ok()?;
    let route = routing.route(&origin).unwrap();
    assert_eq!(routing.route_key(None, &route.session_key).unwrap(), route);
    let channel = if channel.trim().is_empty() { "unknown" } else { channel };
    Some((route.session_key, [channel, kind.as_str(), id, topic, thread].map(caseless)))
}

/// Sigma has two small forms, by its place in a word.
fn caseless(text: &str) -> String {
    text.trim().to_lowercase().replace('ς', "σ")
}
