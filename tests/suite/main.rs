//! The tests that use clawstore from outside, as one binary so that they link once.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    dead_code,
    reason = "a test fails by panicking"
)]

#[path = "../support/agent_database.rs"]
mod agent_database;
mod sandbox;
mod stand_in;

mod catch_up;
mod compaction;
mod config;
mod gateway_client;
mod ingest;
#[cfg(target_os = "linux")]
mod limits;
mod listing;
mod migration;
mod resolving;
mod salvage;
mod sqlite;
