//! OpenClaw's Gateway protocol, spoken both ways: JSON [`Frame`]s over a WebSocket.
//!
//! A [`Client`] calls the Gateway at an [`Endpoint`].

mod changes;
mod client;
mod device;
mod endpoint;
mod frame;
mod owning;
mod socket;

pub use client::Client;
pub use endpoint::{Credentials, Endpoint};
pub use frame::Frame;
