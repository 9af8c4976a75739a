//! OpenClaw's Gateway protocol, spoken both ways: JSON [`Frame`]s over a WebSocket.
//!
//! A [`Client`] calls the Gateway at an [`Endpoint`], and a [`Server`] serves the stores.

mod changes;
mod client;
mod device;
mod endpoint;
mod frame;
mod owning;
mod server;
mod socket;
#[cfg(feature = "tls")]
mod tls;

pub use client::Client;
pub use endpoint::{Credentials, Endpoint};
pub use frame::Frame;
pub use server::{Server, ServerOptions};
