//! `gateway run`: a listing over an open connection, and many clients that write at once.

use std::collections::HashMap;
use std::fs;
use std::time::Instant;

use serde_json::{Value, json};

use crate::bench::Target::{self, AtMost};
use crate::bench::{Bench, files_under, medians};
use crate::corpus::Text;
use crate::served::{RUN, Served, Wire};

const CLIENTS: usize = 64;
const EVENTS_EACH: usize = 200;
/// Several clients write to each, and some events are sent twice.
const SESSIONS: usize = 16;
const RESEND_EVERY: usize = 10;

pub fn run(bench: &Bench) {
    listing(bench);
    bench
        .linear("Paging through `chat.history`, messages", 10_000, |count| paging_ms(bench, count));
    writers(bench);
}

fn paging_ms(bench: &Bench, count: usize) -> f64 {
    let (install, mut text) = (bench.empty(), Text::new());
    install.put_sessions(&[Vec::from_iter((0..count).map(|_| text.take(500).into()))]);
    let server = Served::ours(&mut install.command(RUN));
    let (mut wire, started, mut offset) = (Wire::admin(server.port), Instant::now(), 0);
    while offset < count {
        let page = wire.ok("chat.history", json!({"sessionKey": "hook:0", "offset": offset}));
        offset += page["messages"].as_array().unwrap().len();
        assert_eq!(page["hasMore"], offset < count);
    }
    started.elapsed().as_secs_f64() * 1e3
}

/// From the request to the last byte of a page of 100.
pub fn list_ms(wire: &mut Wire) -> f64 {
    let started = Instant::now();
    wire.send("sessions.list", json!({"limit": 100})).unwrap();
    let text = wire.receive_text().unwrap();
    let elapsed_ms = started.elapsed().as_secs_f64() * 1e3;
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["payload"]["count"], 100, "{text}");
    elapsed_ms
}

/// The same, just after a session has been given a new label.
pub fn list_after_write_ms(wire: &mut Wire) -> f64 {
    let label = fastrand::u64(..).to_string();
    wire.ok("sessions.patch", json!({"key": "agent:main:main", "label": label}));
    list_ms(wire)
}

fn listing(bench: &Bench) {
    let large = bench.migrated("large");
    let server = Served::ours(&mut large.command(RUN));
    let mut wire = Wire::admin(server.port);
    let [ms] = medians(101, [&mut || list_ms(&mut wire)]);
    bench.figure("`sessions.list` over an open connection, `large`", ms, "ms", Target::None);
    let [ms] = medians(101, [&mut || list_after_write_ms(&mut wire)]);
    bench.figure("the same just after a write", ms, "ms", Target::None);
}

fn writers(bench: &Bench) {
    let install = bench.empty();
    let mut server = Served::ours(&mut install.command(RUN));
    let wires = Vec::from_iter((0..CLIENTS).map(|_| Wire::admin(server.port)));
    let started = Instant::now();
    std::thread::scope(|scope| {
        for (client, mut wire) in wires.into_iter().enumerate() {
            scope.spawn(move || {
                for number in 0..EVENTS_EACH {
                    let (id, key) = (format!("{client}.{number}"), format!("room{}", client % SESSIONS));
                    let event = json!({"type": "message", "sessionKey": key, "text": format!("{id:1000}"), "id": id});
                    if number % RESEND_EVERY == 0 {
                        wire.ok("sessions.ingest", event.clone());
                    }
                    wire.ok("sessions.ingest", event);
                }
            });
        }
    });
    let per_second = (CLIENTS * EVENTS_EACH) as f64 / started.elapsed().as_secs_f64();
    assert_eq!(server.stop(), Some(0));

    let exported = install.state_dir().join("exported");
    install.run(&["export", exported.to_str().unwrap()]);
    let mut times_stored: HashMap<String, usize> = HashMap::new();
    for path in
        files_under(&exported).iter().filter(|path| path.extension() == Some("jsonl".as_ref()))
    {
        for record in
            fs::read_to_string(path).unwrap().lines().map(|line| line.parse::<Value>().unwrap())
        {
            if let Some(text) = record["message"]["content"].as_str() {
                *times_stored.entry(text.trim().to_owned()).or_default() += 1;
            }
        }
    }
    let (lost, repeated) = (
        CLIENTS * EVENTS_EACH - times_stored.len(),
        times_stored.values().filter(|&&times| times > 1).count(),
    );
    bench.figure(
        &format!("1 KB events from {CLIENTS} clients of the server"),
        per_second,
        "a second",
        Target::None,
    );
    bench.figure("of which lost or repeated", (lost + repeated) as f64, "events", AtMost(0.0));
}
