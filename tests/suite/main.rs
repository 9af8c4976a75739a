//! The tests that use clawstore from outside, as one binary so that they link once.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

#[path = "../support/agent_database.rs"]
mod agent_database;
#[path = "../support/model.rs"]
mod model;
#[macro_use]
mod printed;
mod sandbox;
mod scenes;
#[path = "../support/sim_disk.rs"]
mod sim_disk;
#[path = "../support/stand_in.rs"]
mod stand_in;
#[cfg(unix)]
mod stand_in_import;

mod backups;
mod bit_rot;
mod catch_up;
mod cleanup;
mod cleanup_property;
mod compaction;
mod config;
mod damaged_database;
mod damaged_store;
#[cfg(target_os = "linux")]
mod erasing_database;
mod filling_holes;
#[cfg(unix)]
mod following;
mod format;
mod full_disk;
mod gateway;
mod ingest;
mod inspection;
mod layers;
#[cfg(target_os = "linux")]
mod limits;
mod listing;
mod manual;
mod migration;
mod mistakes;
mod modelling;
mod modelling_openclaw;
mod moving;
mod power_cuts;
#[cfg(target_os = "linux")]
mod protecting;
mod purging;
mod reading;
mod recovery;
mod resolving;
#[cfg(unix)]
mod restarting;
mod restoring;
mod retention;
mod roles;
mod running;
mod salvage;
mod scrubbing;
mod several_processes;
mod shortcut;
mod sqlite;
#[cfg(unix)]
mod undoing;
mod watching;

/// The seeds of a randomised test: `quick` of them, `CLAWSTORE_TEST_SCALE` times as many, or only
/// `CLAWSTORE_TEST_SEED`.
fn seeds(quick: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("CLAWSTORE_TEST_SEED")
        .map_or(0..quick * number("CLAWSTORE_TEST_SCALE").unwrap_or(1), |seed| seed..seed + 1)
}

/// Checks one value of `strategy` for each of the [`seeds`], and shrinks the first that fails.
fn for_random<S: proptest::strategy::Strategy>(quick: u64, strategy: &S, check: impl Fn(S::Value)) {
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    for seed in seeds(quick) {
        let rng_seed = RngSeed::Fixed(seed);
        let config = Config {
            cases: 1,
            rng_seed,
            max_shrink_iters: 400,
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(strategy, |value| {
            check(value);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("CLAWSTORE_TEST_SEED={seed}: {failure}"));
    }
}
