//! The calls to our plug-in, which `plugin/drafts.js` answers.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Client;
use crate::openclaw::draft_key;
use crate::openclaw::release::Release;
use crate::session::Row;
use crate::{Error, Refusal, Result};

const PROTOCOL: u64 = 1;

/// A session, as the plug-in is told of it.
#[derive(Clone, Copy)]
pub(crate) struct Chat<'a> {
    pub agent_id: &'a str,
    pub key: &'a str,
}

/// The state of a chat in the Gateway.
#[derive(Deserialize)]
pub(crate) struct ChatState {
    /// Whether a turn is in progress.
    pub busy: bool,
    /// Changes with its row or its transcript.
    pub version: String,
}

impl Chat<'_> {
    fn params(self) -> Value {
        json!({"agentId": self.agent_id, "sessionKey": self.key})
    }

    fn draft(self, session_id: &str) -> Value {
        let key = draft_key(self.agent_id, self.key);
        json!({"agentId": self.agent_id, "sessionKey": key, "sessionId": session_id})
    }
}

impl Client {
    /// Fails unless the Gateway has our plug-in, and that can write.
    pub(crate) fn require_plugin(&mut self) -> Result<()> {
        let problem = match self.call("clawstore.hello", &json!({})) {
            Ok(hello) if hello["result"] == PROTOCOL => return Ok(()),
            Ok(_) => "has clawstore's plug-in from another release".to_owned(),
            Err(Error::Rejected { code, message, .. }) if code == "UNAVAILABLE" => {
                format!("cannot be written to by clawstore's plug-in ({message})")
            }
            Err(Error::Rejected { .. }) => "does not have clawstore's plug-in".to_owned(),
            Err(other) => return Err(other),
        };
        let is_too_old = Release::named_in(&self.version).is_some_and(|it| !it.can_load_plugin());
        Err(Refusal::NoPlugin { url: self.url().to_owned(), problem, is_too_old }.into())
    }

    pub(crate) fn chat_state(&mut self, chat: Chat<'_>) -> Result<ChatState> {
        self.ask_plugin("state", &chat.params())
    }

    /// Starts an empty transcript, in place of any draft that the chat has.
    pub(crate) fn begin_draft(
        &mut self,
        chat: Chat<'_>,
        id: &str,
        cwd: Option<&str>,
    ) -> Result<()> {
        let mut params = json!({"draft": chat.draft(id)});
        if let Some(cwd) = cwd {
            params["cwd"] = cwd.into();
        }
        self.call("clawstore.begin", &params).map(drop)
    }

    /// Returns the ids of the entries that OpenClaw cannot read, and so has left out. Entries go as
    /// text, since they may hold half a surrogate pair.
    pub(crate) fn append_to_draft(
        &mut self,
        chat: Chat<'_>,
        id: &str,
        entries: &[String],
    ) -> Result<Vec<String>> {
        self.ask_plugin("append", &json!({"draft": chat.draft(id), "entries": entries}))
    }

    /// Replaces the chat's row with `row`, which names the draft. Returns false if the chat has
    /// changed since `version`.
    pub(crate) fn commit_draft(
        &mut self,
        chat: Chat<'_>,
        id: &str,
        row: &Row,
        version: &str,
    ) -> Result<bool> {
        let row = String::from_utf8_lossy(row.as_bytes());
        let params =
            json!({"draft": chat.draft(id), "chat": chat.params(), "row": row, "version": version});
        self.ask_plugin("commit", &params)
    }

    pub(crate) fn discard_draft(&mut self, chat: Chat<'_>, id: &str) -> Result<()> {
        self.call("clawstore.discard", &chat.draft(id)).map(drop)
    }

    fn ask_plugin<T: DeserializeOwned>(&mut self, method: &str, params: &Value) -> Result<T> {
        let mut answer = self.call(&format!("clawstore.{method}"), params)?;
        serde_json::from_value(answer["result"].take()).map_err(|cause| Error::Connection {
            url: self.url().to_owned(),
            detail: format!("the plug-in's answer makes no sense: {cause}"),
        })
    }
}
