//! Changes that a Gateway is asked to make.

use std::num::NonZeroU64;

use serde_json::{Value, json};

use super::Client;
use crate::ops::{self, Cleanup, Scope, Target};
use crate::policy::Action;
use crate::session::{Detail, clock, key};
use crate::store::Removal;
use crate::{Error, Result};

/// Why `sessions.delete` refuses a session that is not as the caller expected.
pub(super) const SESSION_CHANGED: &str = "session-changed";
/// How it starts to refuse the main session, for which it has no code.
pub(super) const MAIN_STAYS: &str = "Cannot delete the main session";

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
    /// to where it parts no tool result from its call, and the transcript is saved first.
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
                target.save_before_trim(key, &Removal::new("compact", clock::now_ms()))?;
                max_lines = NonZeroU64::new(lines);
            }
        }
        self.compact(key, agent_unless_in_key(target, key), max_lines)
    }

    /// Whether the Gateway has a session under `key`.
    pub fn has(&mut self, key: &str, agent_id: Option<&str>) -> Result<bool> {
        let mut params = session_params(key, agent_id);
        params["allowMissing"] = true.into();
        Ok(self.call("sessions.resolve", &params)?["ok"] == true)
    }

    /// Calls `sessions.delete`, and says whether there was such a session.
    pub fn delete(&mut self, key: &str, agent_id: Option<&str>) -> Result<bool> {
        Ok(self.call("sessions.delete", &session_params(key, agent_id))?["deleted"] == true)
    }

    /// Has the Gateway that [owns](Client::owning) `target` remove the rows of `plan`, as
    /// [`Target::apply_cleanup_through`] describes.
    pub fn apply_cleanup(
        &mut self,
        target: &Target,
        plan: &Cleanup,
        run: &Removal,
    ) -> Result<Cleanup> {
        target.apply_cleanup_through(plan, run, &mut |session| {
            // The Gateway checks these under its own lock, so no last message can slip through.
            let mut params =
                session_params(&session.key, agent_unless_in_key(target, &session.key));
            if let Some(session_id) = session.session_id() {
                params["expectedSessionId"] = session_id.into();
            }
            if let Some(at_ms) =
                session.row.get("updatedAt").filter(|at_ms| at_ms.as_f64() >= Some(0.0))
            {
                params["expectedSessionUpdatedAt"] = at_ms.to_value();
            }
            match self.call("sessions.delete", &params) {
                Err(Error::Rejected { code, .. }) if code == SESSION_CHANGED => Ok(false),
                // A fix may name it for having no transcript, which must not stop every cleanup.
                Err(Error::Rejected { message, .. })
                    if message.starts_with(MAIN_STAYS) && plan.count(Action::PruneMissing) > 0 =>
                {
                    Ok(false)
                }
                answer => Ok(answer?["deleted"] == true),
            }
        })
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
