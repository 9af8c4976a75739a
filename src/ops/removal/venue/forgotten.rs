//! `openclaw memory forget` marks a session id in OpenClaw's database. A new generation has another
//! id, and a new database has no marks, so each venue passes the mark on in the store.
//!
//! The mark is written before the generation, so that a kill cannot leave the generation without
//! it. A mark whose generation was never written does no harm.

use std::collections::HashSet;

use crate::openclaw::Source;
use crate::ops::Target;
use crate::session::{Detail, Sessions, Severity};
use crate::store::{Snapshot, Transaction};
use crate::{Result, mirror};

/// The session ids that OpenClaw's database has marked.
pub(super) struct Forgotten(HashSet<String>);

impl Forgotten {
    pub fn in_database(source: &Source) -> Result<Self> {
        Ok(Self(source.forgotten()?.into_iter().collect()))
    }

    /// Marks `id` in the store if any of `made_from` is marked anywhere. Returns whether OpenClaw
    /// lacks that mark, in which case [`remind`] is to be called once the generation is written.
    pub fn pass_on(&self, target: &Target, made_from: &[String], id: &str) -> Result<bool> {
        if self.0.contains(id) {
            return Ok(false);
        }
        let mut is_forgotten = made_from.iter().any(|id| self.0.contains(id));
        if !is_forgotten && let Some(store) = target.store()? {
            is_forgotten = any_is_marked(&store.snapshot()?, made_from)?;
        }
        if is_forgotten {
            target.create_store()?.transact(|txn| mirror::mark_forgotten(txn, id))?;
        }
        Ok(is_forgotten)
    }
}

/// Like [`Forgotten::pass_on`], for a generation that `txn` writes in a store that is the owner.
pub(super) fn pass_on_in_store(
    txn: &mut Transaction<'_>,
    before: &Snapshot,
    made_from: &[String],
    id: &str,
) -> Result<()> {
    if any_is_marked(before, made_from)? {
        mirror::mark_forgotten(txn, id)?;
    }
    Ok(())
}

fn any_is_marked(store: &Snapshot, ids: &[String]) -> Result<bool> {
    ids.iter().try_fold(false, |found, id| Ok(found || mirror::is_forgotten(store, id)?))
}

/// Reminds of every session of the database that only the store has marked. The command that
/// marked one may have been killed before it could say so.
pub(in crate::ops) fn remind_of_all(
    target: &Target,
    source: &Source,
    store: &Snapshot,
) -> Result<()> {
    if !source.has_only_database() || !mirror::has_any_forgotten(store)? {
        return Ok(());
    }
    let in_database = Forgotten::in_database(source)?;
    source.scan(Detail::Brief, &mut |session| {
        let id = session.session_id().unwrap_or_default();
        if !in_database.0.contains(&*id) && mirror::is_forgotten(store, &id)? {
            remind(target, &session.key, &id);
        }
        Ok(())
    })
}

/// Tells the user that OpenClaw's own memory knows nothing of the mark on `id`.
pub(super) fn remind(target: &Target, key: &str, id: &str) {
    let message = format!(
        "you had run `openclaw memory forget` on a conversation of {key}, and OpenClaw now has a copy \
         of it that it has not been told to forget. To keep that out of its long-term memory, run \
         `openclaw memory forget --agent {} --session {id}`, and the same for any other copy that a \
         warning names. The chat itself keeps its messages",
        target.agent_id()
    );
    target.findings.add(Severity::Warning, "forget_again", target.store_dir(), message);
}
