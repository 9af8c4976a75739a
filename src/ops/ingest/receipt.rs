//! What the store answers.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::policy::ResetReason;
use crate::session::Row;

/// Says that an event is durable, where it went, and what the runtime has to do about it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Receipt {
    /// The agent.
    pub agent_id: String,
    /// The session.
    pub session_key: String,
    /// The generation. `None` only if the event changed nothing and there is none.
    pub session_id: Option<String>,
    /// Why this event started a new generation, if it did. A session's first is no reset.
    pub reset: Option<ResetReason>,
    /// The id of the transcript entry that holds the message. A prompt without one, such as a bare
    /// chat command, needs no answer from the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry_id: Option<String>,
    /// The event had been stored before, and this is the receipt from then.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
    /// The notices that waited for this message. They now stand before it in the transcript.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
    /// The message was a chat command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandOutcome>,
    /// For an assistant's message and for docking: where the session's replies go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliver_to: Option<Delivery>,
    /// For [`Body::Context`](super::Body::Context): the entries that a model sees, in that order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Vec<Box<RawValue>>>,
    /// After a patch or a reset that is no duplicate: the row, without its bulky members.
    #[serde(skip)]
    pub row: Option<Row>,
}

impl Receipt {
    /// As `clawstore ingest` prints it.
    pub fn as_answer(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Stored<'r> {
            ok: bool,
            #[serde(flatten)]
            receipt: &'r Receipt,
        }
        Stored { ok: true, receipt: self }
    }
}

/// A system notice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// What it says.
    pub text: String,
    /// When it was queued.
    #[serde(rename = "at")]
    pub at_ms: i64,
}

/// What came of a chat command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandOutcome {
    /// `reset`, `dock`, `status`, `context` or `compact`.
    pub name: String,
    /// It was not carried out, and changed nothing.
    pub refused: bool,
    /// Plain text for the runtime to send to the chat that the command came from.
    pub reply: String,
}

/// Where a session's replies go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// The chat service.
    pub channel: String,
    /// The person or the room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The account to send from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account_id: Option<String>,
    /// The thread or the topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_id: Option<String>,
}
