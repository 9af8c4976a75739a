//! `openclaw memory forget` marks a session id in OpenClaw's database. A new generation has another
//! id, and a new database has no marks.

use std::collections::HashSet;
use std::slice;

use crate::Result;
use crate::mirror::{self, Mirror, retrying};
use crate::ops::removal::venue;
use crate::ops::{Scope, Target};
use crate::session::{Detail, Log, LogName, Severity, SourceFormat};

/// To be called once `key` has a new generation, made from the one that is `kept_as` and from
/// `others`. If any of those was not to be recalled, neither is the new one.
pub(in crate::ops) fn stay_forgotten(
    target: &Target,
    key: &str,
    kept_as: Option<&LogName>,
    others: &[Log],
) -> Result<()> {
    let Some(mirror) = mirror_of_database(target)? else { return Ok(()) };
    let to_forget = target.read(Scope::Session(key), |view| {
        let mut sources = view.logs_of(key)?;
        sources.retain(|log| Some(&log.name) == kept_as);
        sources.extend_from_slice(others);
        let forgotten = view.backing.forgotten(&sources)?;
        let session = view.session(key, Detail::Brief)?.filter(|_| !forgotten.is_empty());
        Ok(session.and_then(|session| session.session_id().map(String::from)))
    })?;
    let Some(id) = to_forget else { return Ok(()) };
    if retrying(|| mirror.source()?.forgotten())?.contains(&id) {
        return Ok(());
    }
    target.create_store()?.transact(|txn| mirror::mark_forgotten(txn, &id))?;
    let message = format!(
        "you had told OpenClaw to forget the conversation that {key} now has. clawstore still keeps \
         it out of the agent's memory, but OpenClaw has to be told again: run \
         `openclaw memory forget --agent {} --session {id}`",
        target.agent_id()
    );
    target.findings.add(Severity::Warning, "forget_again", target.store_dir(), message);
    Ok(())
}

/// Like [`stay_forgotten`], for many keys that have each been given one log.
pub(in crate::ops) fn each_stay_forgotten<'a>(
    target: &Target,
    given: impl Iterator<Item = (&'a str, &'a Log)>,
) -> Result<()> {
    if mirror_of_database(target)?.is_none() {
        return Ok(());
    }
    let (keys, logs): (Vec<_>, Vec<_>) = given.map(|(key, log)| (key, log.clone())).unzip();
    let forgotten = target.read(Scope::Rows, |view| view.backing.forgotten(&logs))?;
    let forgotten: HashSet<&LogName> = forgotten.into_iter().map(|log| &log.name).collect();
    let mut marked = keys.into_iter().zip(&logs).filter(|(_, log)| forgotten.contains(&log.name));
    marked.try_for_each(|(key, log)| stay_forgotten(target, key, None, slice::from_ref(log)))
}

/// `None` unless the source is a database, since nothing else has these marks.
fn mirror_of_database(target: &Target) -> Result<Option<&Mirror>> {
    let has_database = matches!(venue::source_format(target)?, Some(SourceFormat::Sqlite { .. }));
    Ok(target.mirror.as_deref().filter(|_| has_database))
}
