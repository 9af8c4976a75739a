//! An embedded store for OpenClaw's chat sessions.

mod error;
pub mod openclaw;
pub mod ops;
mod platform;
pub mod policy;
pub mod session;
pub mod store;
mod sync;

pub use error::{Error, Result};
