//! An embedded store for OpenClaw's chat sessions.

mod error;
pub mod openclaw;
pub mod policy;
pub mod session;

pub use error::{Error, Result};
