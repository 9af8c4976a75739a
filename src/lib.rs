//! An embedded store for OpenClaw's chat sessions.

mod error;
pub mod gateway;
mod net;
pub mod openclaw;
pub mod ops;
mod platform;
pub mod policy;
pub mod session;
pub mod store;
mod sync;

pub use error::{Error, Result};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingGuide;
