//! Handles that share nothing but the disk take turns at one store, as processes do, while steps
//! fail and the power goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use clawstore::ops::Target;
use clawstore::ops::admin::verify;
use clawstore::ops::read::{Case, Pattern, Search};
use clawstore::session::{Json, LogName, Sessions};
use clawstore::store::Store;
use clawstore::{Error, Result};
use fastrand::Rng;
use serde_json::json;

use crate::cleanup::noise;
use crate::scenes::{Stage, install, put_format_1};
use crate::sim_disk::{Fate, Fault, SimDisk};

const LOGS: usize = 3;
const TURNS: usize = 40;
const CUTS: usize = 25;

fn log_name(number: usize) -> LogName {
    LogName::for_session(&format!("shared{number}"))
}

/// Some lines have a long text that others have too, and so a piece in common.
fn append(target: &Target, turn: usize, random: &mut Rng) -> Result<()> {
    let text = if random.u8(..4) == 0 { noise(9, 17_000) } else { noise(turn as u64, 700) };
    let message = json!({"role": "user", "content": text});
    let line =
        format!("{}\n", json!({"type": "message", "id": turn.to_string(), "message": message}));
    let name = log_name(turn % LOGS);
    target.store()?.unwrap().write(move |txn| {
        if txn.log(&name)?.is_none() {
            txn.create_log(&name, "k", name.stem(), 1)?;
        }
        txn.append(&name, line.as_bytes(), 1)
    })
}

/// The turns whose lines the store has. Each must be there once, in its order.
fn turns_in(target: &Target) -> Result<BTreeSet<usize>> {
    let (snapshot, mut all) = (target.store()?.unwrap().snapshot()?, BTreeSet::new());
    for log in snapshot.logs_of("k")? {
        let records = snapshot.last_records(&log.name, usize::MAX)?;
        let id = |record: &Vec<u8>| Json::parse(record)?.text("id")?.parse::<usize>().ok();
        let turns = Vec::from_iter(records.iter().map(|record| id(record).unwrap()));
        assert!(turns.is_sorted_by(|a, b| a < b), "{turns:?}");
        all.extend(turns);
    }
    Ok(all)
}

#[test]
fn what_any_process_was_told_or_shown_survives_failures_and_a_power_cut() {
    let (mut cuts, mut failures) = (0, 0);
    for seed in crate::seeds(4) {
        let (sandbox, mut random) = (install(), Rng::with_seed(seed));
        let stage =
            Stage { sandbox: &sandbox, disk: SimDisk::new(&sandbox.path(".openclaw/agents/main")) };
        // Every other store is upgraded by whoever writes first, while the others have it open.
        if seed % 2 == 0 { put_format_1(&stage) } else { stage.migrate() }.unwrap();
        let stage = stage.on(stage.disk.copy());
        let former_logs = stage.on(stage.disk.copy()).see().unwrap().logs;
        let processes = [(); 3].map(|()| stage.target());
        processes.iter().for_each(|process| drop(process.store().unwrap()));

        // For each step of the disk, the turns that someone had been told of or shown by then.
        let (mut known, mut promises) = (BTreeSet::new(), vec![(0, BTreeSet::new())]);
        for turn in 0..TURNS {
            let process = random.choice(&processes).unwrap();
            let fails = random.u8(..6) == 0;
            let fault = *random.choice(&[Fault::Io, Fault::Full]).unwrap();
            stage.disk.set_fault(fails.then(|| (stage.disk.steps() + random.usize(..12), fault)));
            let outcome = match random.u8(..10) {
                0 => process.store().and_then(|store| store.unwrap().reclaim()).map(drop),
                1 => {
                    let search = Search::new(Pattern::literal("tulip", Case::Smart).unwrap());
                    search.run(std::slice::from_ref(process)).map(drop)
                }
                2 => {
                    process.release();
                    Ok(())
                }
                3 | 4 => turns_in(process).map(|seen| {
                    assert!(seen.is_superset(&known), "CLAWSTORE_TEST_SEED={seed}: {seen:?}");
                    known = seen;
                }),
                _ => append(process, turn, &mut random).map(|()| _ = known.insert(turn)),
            };
            stage.disk.set_fault(None);
            match outcome {
                Ok(()) => {}
                Err(Error::Io { .. } | Error::WritesStopped { .. }) => {
                    failures += 1;
                    process.release();
                }
                Err(error) => panic!("CLAWSTORE_TEST_SEED={seed}, turn {turn}: {error}"),
            }
            promises.push((stage.disk.steps(), known.clone()));
        }

        let steps = stage.disk.steps();
        for step in (0..CUTS).map(|_| random.usize(..steps)).chain([steps]) {
            let what = format!("CLAWSTORE_TEST_SEED={seed}: cut after step {step} of {steps}");
            let cut = stage.on(stage.disk.after_power_cut(step, Fate::Mixed(step as u64)));
            let (_, promised) = promises.iter().rfind(|(by, _)| *by <= step).unwrap();
            let found = turns_in(&cut.target()).unwrap_or_else(|error| panic!("{what}: {error}"));
            assert!(found.is_superset(promised), "{what}: {found:?} of {promised:?}");
            assert_eq!(verify(&cut.target()).unwrap().unwrap().problems, [], "{what}");
            let logs = cut.see().unwrap().logs;
            assert!(former_logs.iter().all(|log| logs.contains(log)), "{what}");
            cuts += 1;
        }
    }
    println!("{cuts} power cuts, after {failures} failed turns");
}

fn say(store: &Store, text: &str) -> Result<()> {
    let (name, line) = (log_name(0), format!("{}\n", json!({"text": text})));
    store.write(move |txn| {
        if txn.log(&name)?.is_none() {
            txn.create_log(&name, "k", name.stem(), 1)?;
        }
        txn.append(&name, line.as_bytes(), 1)
    })
}

fn said(store: &Store) -> Vec<String> {
    let records = store.snapshot().unwrap().last_records(&log_name(0), usize::MAX).unwrap();
    let text = |record: &Vec<u8>| Json::parse(record).unwrap().text("text").unwrap().into_owned();
    records.iter().map(text).collect()
}

fn three_processes() -> (SimDisk, [Arc<Store>; 3]) {
    let disk = SimDisk::new("/".as_ref());
    let mut options = disk.options();
    options.tail_bytes = 1 << 20;
    let stores = [(); 3].map(|()| Arc::new(options.create("/store").unwrap()));
    // The first comes last, so that its next sync is that of its own commit.
    stores.iter().rev().for_each(|store| say(store, "hello").unwrap());
    (disk, stores)
}

#[test]
fn what_a_reader_is_shown_before_its_writer_has_synced_it_survives_a_power_cut() {
    let (disk, [writer, reader, _]) = three_processes();
    let (sender, cut) = std::sync::mpsc::channel();
    let same_disk = disk.clone();
    disk.before_next_sync(move || {
        assert_eq!(said(&reader).len(), 4);
        sender.send((same_disk.after_power_cut(same_disk.steps(), Fate::Dropped), reader)).unwrap();
    });
    say(&writer, "early").unwrap();
    assert_eq!(said(&cut.recv().unwrap().0.options().create("/store").unwrap()).len(), 4);
}

#[test]
fn a_commit_that_is_taken_back_after_another_process_has_seen_it_misleads_nobody() {
    for others in [&[][..], &["a longer line in the same place"]] {
        let (disk, [failing, onlooker, other]) = three_processes();
        let (same_disk, reader) = (disk.clone(), Arc::clone(&onlooker));
        disk.before_next_sync(move || {
            assert_eq!(said(&reader).len(), 4);
            same_disk.set_fault(Some((same_disk.steps(), Fault::Io)));
        });
        say(&failing, "failed").unwrap_err();
        others.iter().for_each(|text| say(&other, text).unwrap());
        // Closing makes a checkpoint.
        drop(onlooker);

        let store = disk.copy().options().create("/store").unwrap();
        assert_eq!(said(&store)[3..], *others);
        assert_eq!(store.verify().unwrap().problems, []);
    }
}
