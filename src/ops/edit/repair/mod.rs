//! Mends a transcript that a model provider refuses, as a new generation.

mod calls;
mod images;
mod plan;
mod refused;

use self::plan::Plan;
use super::Rewrite;
use crate::mirror::retrying;
use crate::ops::removal::venue;
use crate::ops::spool::Records;
use crate::ops::{Scope, Target};
use crate::session::{Detail, LogName};
use crate::{Missing, Result};

/// Something that can wedge a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mend {
    /// The transcript does not start with a header. It gets one.
    MissingHeader,
    /// An entry's parent is missing or comes later. It is linked to the entry that it is read
    /// after.
    BrokenParent,
    /// A tool call has no result. It gets one that reports a failure.
    CallWithoutResult,
    /// A tool result has no call. A note that no model is sent takes its place.
    ResultWithoutCall,
    /// A string holds half a surrogate pair, or bytes that are no UTF-8. They become U+FFFD.
    BrokenText,
    /// The provider refuses a signature of the model's reasoning. The reasoning is taken out, with
    /// whatever signs it or refers to it.
    RefusedThinking,
    /// The provider refuses an image. A note takes its place.
    RefusedImage,
    /// The provider refuses an empty text. It is taken out.
    EmptyText,
    /// The provider refuses two calls with one id. One that was made again is taken out, and any
    /// other gets a new id.
    RepeatedToolId,
    /// The provider refuses a call's id. The call and its result get another.
    ToolId,
    /// The provider refuses a tool's name. It is spelled as every provider takes it.
    ToolName,
    /// The provider refuses arguments that are no object. They are put in one.
    ToolArguments,
    /// The provider refuses an image's media type. It gets the type of its bytes, or a note takes
    /// its place if no provider takes that.
    ImageType,
}

/// One thing to mend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mending {
    /// What is wrong.
    pub mend: Mend,
    /// The number of its record in the transcript as it was, counted from 1.
    pub record: usize,
}

/// What a repair did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// Nothing, if the transcript is sound.
    pub mends: Vec<Mending>,
    /// The name under which the transcript as it was is kept, if it was replaced.
    pub kept_as: Option<LogName>,
    /// Why the last turn failed, unless the model has answered since.
    pub last_error: Option<String>,
    /// Whether one of the mends takes away what that error is about.
    pub mends_last_error: bool,
}

/// What [`repair`] would mend. Changes nothing, and needs no migration.
pub fn plan_repair(target: &Target, key: &str) -> Result<Repair> {
    target.read(Scope::Session(key), |view| {
        match view.session(key, Detail::Brief)?.ok_or(Missing::session(key))?.transcript {
            Some(log) => {
                let Plan { mends, last_error, mends_last_error, .. } = Plan::make(&**view, &log)?;
                Ok(Repair { mends, kept_as: None, last_error, mends_last_error })
            }
            None => Ok(Repair::default()),
        }
    })
}

/// Gives the session `key` a mended transcript and keeps the old one. It is done where the owner
/// sees it, and durable on return.
pub fn repair(target: &Target, key: &str, now_ms: i64) -> Result<Repair> {
    let Repair { mut mends, last_error, mends_last_error, .. } = plan_repair(target, key)?;
    if mends.is_empty() {
        return Ok(Repair { last_error, ..Repair::default() });
    }
    let kept_as = retrying(|| {
        venue::choose(target)?.rewrite(key, now_ms, &mut |sessions, mut session| {
            mends.clear();
            let Some(transcript) = session.transcript.clone() else { return Ok(None) };
            let (plan, mut records) = (Plan::make(sessions, &transcript)?, Records::default());
            if plan.mends.is_empty() {
                return Ok(None);
            }
            let session_id = session.session_id().unwrap_or(transcript.session_id_hint().into());
            plan.apply(sessions, &transcript, &session_id, now_ms, |record| records.push(record))?;
            mends = plan.mends;
            super::name_cli_history(target, &session.row);
            session.row.unbind_from_cli();
            Ok(Some(Rewrite::replacing(session, transcript, records)))
        })
    })?;
    Ok(Repair { mends, kept_as, last_error, mends_last_error })
}
