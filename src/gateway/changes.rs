//! Changes that a Gateway is asked to make.

use std::num::NonZeroU64;

use serde_json::{Value, json};

use super::Client;
use crate::ops::{self, Scope, Target};
use crate::session::{Detail, key};
use crate::{Error, Result};

impl Client {
    /// Calls `sessions.compact` and returns its payload, whose `ok` says whether it succeeded.
    /// Unlike in OpenClaw, an unknown key is a failure.
    pub fn compact(
        &mut self,
        key: &str,
        agent_id: Option<&str>,
        max_lines: Option<NonZeroU64>,
    ) -> Result<Value> {
        let mut params = session_params(key, agent_id);
        max_lines.into_iter().for_each(|max_lines| params["maxLines"] = max_lines.get().into());
        let answer = self.call("sessions.compact", &params)?;
        match answer["reason"] == "no sessionId" {
            true => {
                Err(Error::NotFound(format!("the Gateway at {} has no session {key}", self.url())))
            }
            false => Ok(answer),
        }
    }

    /// [`Client::compact`] for the Gateway that [owns](Client::owning) `target`. A trim is moved
    /// to where it parts no tool result from its call.
    pub fn compact_in(
        &mut self,
        target: &Target,
        key: &str,
        mut max_lines: Option<NonZeroU64>,
    ) -> Result<Value> {
        if let Some(limit) = max_lines {
            let lines = target.read(Scope::Session(key), |view| {
                let transcript =
                    view.session(key, Detail::Brief)?.and_then(|session| session.transcript);
                transcript
                    .map_or(Ok(None), |name| ops::lines_without_orphans(&**view, &name, limit))
            })?;
            if let Some(lines) = lines {
                max_lines = NonZeroU64::new(lines);
            }
        }
        self.compact(key, agent_unless_in_key(target, key), max_lines)
    }
}

fn agent_unless_in_key<'t>(target: &'t Target, key: &str) -> Option<&'t str> {
    key::split(key).is_none().then(|| target.agent_id())
}

fn session_params(key: &str, agent_id: Option<&str>) -> Value {
    match agent_id {
        Some(agent_id) => json!({"key": key, "agentId": agent_id}),
        None => json!({"key": key}),
    }
}
