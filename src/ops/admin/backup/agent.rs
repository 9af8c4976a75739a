//! Backs one agent up.
//!
//! A backup may hold things that the store lacks. Whatever only the backup has is copied into the
//! store before the backup is replaced. If that includes a whole conversation, the update stops
//! instead, because a conversation is not brought back unasked.

use std::path::Path;
use std::sync::Arc;

use super::contents::OnlyInBackup;
use super::{attachments, holes};
use crate::mirror::{Coverage, DROPPED, Mirror, Relation, retrying};
use crate::openclaw::Location;
use crate::ops::{Target, view};
use crate::session::{Severity, clock};
use crate::store::{Earlier, Removal, Store, Update, Verification};
use crate::{Error, Missing, Refusal, Result, derived};

/// How much of a backup is read back after an update.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// All of it. If it is damaged, it is copied anew.
    Everything,
    /// Nothing, so that an update costs only what has changed. The new bytes are checked as they
    /// are copied.
    OnlyNew,
}

/// Copies the sessions to a store in `dir`, with the attachments that they name, or brings an
/// earlier backup there up to date. Verifies it, and mends it if need be. `None` if there are no
/// sessions.
///
/// Fails with [`Refusal::OnlyInBackup`] rather than lose a conversation that only the backup has.
pub fn backup(target: &Target, dir: &Path) -> Result<Option<Verification>> {
    back_up(target, dir, Check::Everything)
}

pub(super) fn back_up(target: &Target, dir: &Path, check: Check) -> Result<Option<Verification>> {
    let is_migrated = retrying(|| view::caught_up(target, Coverage::Everything))?.is_some();
    let (backup, found) = match &target.mirror {
        Some(mirror) if !is_migrated && !has_own_sessions(target)? => {
            let Some(backup) = follow_source(target, mirror, dir)? else { return Ok(None) };
            let found = verify(&backup, check)?;
            (backup, found)
        }
        _ => copy_and_mend(target, dir, check)?,
    };
    attachments::update(target, &backup)?;
    Ok(Some(found))
}

/// For a store that was not migrated: whether a program has written sessions to it through the
/// library. OpenClaw's data is then copied into it too, if there is any.
fn has_own_sessions(target: &Target) -> Result<bool> {
    let Some(store) = target.store()? else { return Ok(false) };
    let has_own = store.snapshot()?.has_rows_written_here()?;
    if has_own && target.location().is_some_and(Location::has_any_file) {
        target.migrate(&|_| {})?;
    }
    Ok(has_own)
}

fn verify(backup: &Store, check: Check) -> Result<Verification> {
    match check {
        Check::Everything => backup.verify(),
        Check::OnlyNew => Ok(Verification::default()),
    }
}

fn copy_and_mend(target: &Target, dir: &Path, check: Check) -> Result<(Store, Verification)> {
    // Update the index first. Otherwise a search of the backup would update it, and so write to the
    // backup.
    let store = store_of(target)?;
    if derived::pays_to_update(&store, &store.snapshot()?)? {
        derived::update_if_free(&store)?;
    }
    drop(store);

    let is_first = matches!(target.options.open(dir), Ok(None));
    let backup = copy(target, dir, Earlier::Extend)?;
    let found = verify(&backup, check)?;
    if is_first || found.problems.is_empty() {
        return Ok((backup, found));
    }
    drop(backup);
    let backup = copy(target, dir, Earlier::Mend)?;
    let message = "this backup was damaged, and has been copied again; check its disk";
    target.findings.add(Severity::Warning, "backup_mended", dir, message);
    let found = backup.verify()?;
    Ok((backup, found))
}

/// The store is closed while the bytes are copied, so that a slow disk keeps no purge waiting.
fn copy(target: &Target, dir: &Path, earlier: Earlier) -> Result<Store> {
    retrying(|| {
        let store = store_of(target)?;
        let update = match Update::begin(&store, dir, earlier) {
            Err(error) if is_about_contents(&error, dir, &store) => {
                Update::begin(&store, dir, take_what_only_it_has(target, &store, dir)?)?
            }
            begun => begun?,
        };
        drop(store);
        target.release();
        update.finish()
    })
}

/// Whether `error` says that `dir` has something other than a sound, earlier state of `store`.
fn is_about_contents(error: &Error, dir: &Path, store: &Store) -> bool {
    let is_in =
        |path: &Path, dir: &Path| std::path::absolute(dir).is_ok_and(|dir| path.starts_with(dir));
    match error {
        Error::Refused(Refusal::NotOurBackup { .. }) => true,
        Error::Damaged { path, .. } => is_in(path, dir) && !is_in(path, store.dir()),
        _ => false,
    }
}

/// Copies into the store what only the backup has, so that the backup can safely be replaced. Fails
/// if that includes a whole conversation.
fn take_what_only_it_has(target: &Target, store: &Store, dir: &Path) -> Result<Earlier> {
    let not_ours = || Refusal::NotOurBackup { dir: dir.to_owned() };
    if is_same_dir(dir, store.dir()) {
        return Err(not_ours().into());
    }
    let backup = open_and_repair(target, dir)?.ok_or_else(not_ours)?;
    let snapshot = backup.snapshot()?;
    if let count @ 1.. = holes::fill(&snapshot, store)? {
        let message = format!(
            "this backup had {count} record(s) that the store had lost to damage. They are back in \
             their places, and you need do nothing"
        );
        target.findings.add(Severity::Warning, "taken_from_backup", dir, message);
    }
    let mut only_there = OnlyInBackup::find(&snapshot, &store.snapshot()?)?;
    if let count @ 1.. = only_there.conversation_count() {
        return Err(Refusal::OnlyInBackup { dir: dir.to_owned(), count }.into());
    }
    only_there.leave_out_bare_rows();
    let count = only_there.log_count();
    only_there.copy_into(store, &Removal::new(DROPPED, clock::now_ms()), &target.findings)?;
    if count > 0 {
        let message = format!(
            "this backup had {count} log(s) with records that the store lacked. They are now kept in \
             both, beside the store's own versions, and you need do nothing"
        );
        target.findings.add(Severity::Warning, "taken_from_backup", dir, message);
    }
    Ok(Earlier::Replace(snapshot.revision()?))
}

/// A backup whose tables are damaged gets them back from its segments, so that it can be read.
fn open_and_repair(target: &Target, dir: &Path) -> Result<Option<Store>> {
    let open = || match target.options.open(dir)? {
        Some(backup) => backup.check_pages().map(|()| Some(backup)),
        None => Ok(None),
    };
    match open() {
        Err(Error::Damaged { .. }) => target.options.repair(dir).and_then(|_| open()),
        opened => opened,
    }
}

/// Before any migration there is no store to copy, and none is made in the install. The backup
/// itself then follows OpenClaw, as any store would.
fn follow_source(target: &Target, mirror: &Mirror, dir: &Path) -> Result<Option<Store>> {
    let not_ours = || Err(Refusal::NotOurBackup { dir: dir.to_owned() }.into());
    if is_same_dir(dir, target.store_dir()) {
        return not_ours();
    }
    let backup = match (target.options.open(dir)?, target.store()?) {
        (Some(earlier), _) => earlier,
        // A store that was not migrated holds the trash, which the backup needs too.
        (None, Some(store)) => store.backup(dir).and_then(|_| target.options.create(dir))?,
        (None, None) if !mirror.source()?.exists() => return Ok(None),
        (None, None) if Update::has_room(&target.options, dir)? => target.options.create(dir)?,
        (None, None) => return not_ours(),
    };
    let snapshot = backup.snapshot()?;
    let relation = Relation::of(&snapshot)?;
    // Following files that are gone would make the backup their owner, and report no loss.
    if mirror.were_legacy_files_removed(&relation)?
        && let count @ 1.. = snapshot.session_count()?
    {
        return Err(Refusal::OnlyInBackup { dir: dir.to_owned(), count }.into());
    }
    let is_of_this_source = relation.place == Some(mirror.place()) && relation.role.follows();
    let is_unfinished = relation.place.is_none() && !snapshot.has_rows_written_here()?;
    if !(is_of_this_source || is_unfinished) {
        return not_ours();
    }
    drop(snapshot);
    mirror.migrate(&backup, &|_| {})?;
    mirror.report_loss_to_backup(&backup.snapshot()?, dir)?;
    Ok(Some(backup))
}

fn store_of(target: &Target) -> Result<Arc<Store>> {
    Ok(target.store()?.ok_or_else(|| Missing::Store { dir: target.store_dir().to_owned() })?)
}

fn is_same_dir(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| Some(a) == b.canonicalize().ok())
}
