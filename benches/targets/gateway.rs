//! `gateway run`: a listing over an open connection, and many clients that write at once.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};

use crate::bench::Target::{self, AtLeast, AtMost};
use crate::bench::{Bench, copy_tree, files_under, medians};
use crate::corpus;
use crate::served::{Peer, RUN, Served, Wire};

const CLIENTS: usize = 64;
const EVENTS_EACH: usize = 200;
/// Several clients write to each, and some events are sent twice.
const SESSIONS: usize = 16;
const RESEND_EVERY: usize = 10;

pub fn run(bench: &mut Bench) {
    listing(bench);
    writers(bench);
}

/// From the request to the last byte of a page of 100.
fn list_ms(wire: &mut Wire) -> f64 {
    let started = Instant::now();
    wire.send("sessions.list", json!({"limit": 100})).unwrap();
    let text = wire.receive_text().unwrap();
    let elapsed_ms = started.elapsed().as_secs_f64() * 1e3;
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["payload"]["count"], 100, "{text}");
    elapsed_ms
}

fn listing(bench: &mut Bench) {
    let (large, home) = (bench.migrated("large"), bench.empty());
    let server = Served::ours(&mut large.command(RUN));
    let Some(peer) = Peer::named(home.state_dir()) else {
        let mut wire = Wire::admin(server.port);
        let [ms] = medians(101, [&mut || list_ms(&mut wire)]);
        return bench.report(
            "`sessions.list` in ms, `large`",
            ms,
            Target::None,
            "no peer is named",
        );
    };

    // OpenClaw takes many minutes to import `large`, so a state directory that has it can be given.
    let (state_dir, imported) =
        (home.state_dir().join(".openclaw"), std::env::var_os("CLAWSTORE_BENCH_PEER_STATE"));
    copy_tree(imported.as_ref().map_or(&corpus::state_dir("large"), Path::new), &state_dir);
    let mut config = json!({"session": {"maintenance": {"mode": "warn"}}});
    let port = Peer::declare_gateway(&mut config);
    fs::write(state_dir.join("openclaw.json"), config.to_string()).unwrap();
    if imported.is_none() {
        peer.import();
    }
    let _gateway = Served::theirs(&peer, port);
    let (mut ours, mut theirs) = (Wire::admin(server.port), Wire::admin(port));
    let totals = [&mut ours, &mut theirs]
        .map(|wire| wire.ok("sessions.list", json!({}))["totalCount"].take());
    let [ours, theirs] = medians(101, [&mut || list_ms(&mut ours), &mut || list_ms(&mut theirs)]);
    bench.report(
        "`sessions.list` time, OpenClaw's Gateway over ours, `large`",
        theirs / ours,
        AtLeast(20.0),
        format!("{theirs:.1} ms, {ours:.2} ms, of {} and {} rows", totals[1], totals[0]),
    );
}

fn writers(bench: &mut Bench) {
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
    bench.report(
        &format!("Events lost or repeated, {CLIENTS} writing clients"),
        (lost + repeated) as f64,
        AtMost(0.0),
        format!("{} events of 1 KB, {per_second:.0} a second", CLIENTS * EVENTS_EACH),
    );
}
