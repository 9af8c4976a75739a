//! What one call of [`Ingest::record_checked`](super::Ingest::record_checked) has gathered so far.

use std::sync::Arc;

use super::Receipt;
use super::request::Request;
use super::stores::Agent;
use crate::{Error, Input, Result};

pub(super) struct Call<E> {
    /// One for each event, in their order.
    pub answers: Vec<Result<Receipt, E>>,
    /// The events that wait for the next commit.
    pub shares: Vec<Share>,
    /// The stores that take no further event in this call. A purge that overtook a failed message
    /// would leave it behind when it is sent again, and a message that overtook a failed purge
    /// would be erased by it.
    pub failures: Vec<(Arc<Agent>, Error)>,
}

/// The events for one store, and their places among the answers.
pub(super) struct Share {
    pub agent: Arc<Agent>,
    pub places: Vec<usize>,
    pub requests: Vec<Request>,
}

impl<E: From<Error>> Call<E> {
    /// Adds `request` to its store's share, and keeps a place for its answer.
    pub fn put_off(&mut self, agent: Arc<Agent>, request: Request) {
        let found = self.shares.iter().position(|share| Arc::ptr_eq(&share.agent, &agent));
        let index = found.unwrap_or(self.shares.len());
        if found.is_none() {
            self.shares.push(Share { agent, places: Vec::new(), requests: Vec::new() });
        }
        self.shares[index].places.push(self.answers.len());
        self.shares[index].requests.push(request);
        self.answers.push(Err(unanswered().into()));
    }

    pub fn failure_of(&self, agent: &Arc<Agent>) -> Option<Error> {
        let found = self.failures.iter().find(|(failed, _)| Arc::ptr_eq(failed, agent));
        found.map(|(_, failure)| failure.clone())
    }
}

/// Holds an event's place among the answers until its commit has ended.
pub(super) fn unanswered() -> Error {
    // The text is empty to save an allocation, since this error is made for every event.
    Error::invalid(Input::Event, String::new())
}

/// Whether an event was refused for what it says. After any other error it should be sent again,
/// before any later event.
pub fn is_the_events_fault(error: &Error) -> bool {
    matches!(
        error,
        Error::Invalid { .. }
            | Error::Ambiguous { .. }
            | Error::NotFound(_)
            | Error::TooLarge { .. }
            | Error::Setting { .. }
            | Error::UnsetVariable { .. }
            | Error::Unreadable { .. }
    )
}
