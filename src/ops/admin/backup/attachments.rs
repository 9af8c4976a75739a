//! The files that came with messages. OpenClaw keeps them in `<state>/media/inbound`, and a backup
//! keeps those that its logs name in its folder `attachments`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::error::{IoContext, if_sound};
use crate::ops::Target;
use crate::session::{Entry, Json, Severity, lines};
use crate::store::{LogId, OsDisk, Snapshot, Store, StoredLog, create_dirs};
use crate::sync::map_all;
use crate::{Result, platform};

const DIR_NAME: &str = "attachments";
/// Remembers what each log names, so that an update reads only the logs that have changed.
const LIST_NAME: &str = "attachments.json";

/// What each log names, keyed by the log's id in the backup.
type List = BTreeMap<u64, Named>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Named {
    /// The log's size and time when it was read.
    version: (u64, i64),
    files: BTreeSet<String>,
}

fn inbound_dir(target: &Target) -> Option<PathBuf> {
    let install = target.mirror.as_ref()?.install.as_ref()?;
    Some(install.inbound_media())
}

/// Gives `backup` each file that its logs name, and takes away those that they no longer name. A
/// file that OpenClaw has deleted meanwhile stays.
pub(super) fn update(target: &Target, backup: &Store) -> Result<()> {
    let inbound = inbound_dir(target).filter(|dir| dir.is_dir());
    let dir = backup.dir().join(DIR_NAME);
    if inbound.is_none() && !dir.exists() {
        return Ok(());
    }
    let named = drop_unnamed(backup)?;
    if let Some(inbound) = inbound {
        copy_missing(target, &named, &inbound, &dir)?;
    }
    Ok(())
}

/// If `store` is a backup, removes the attachments that no log names. Call it after erasing logs.
pub(in crate::ops) fn drop_unnamed_if_a_backup(store: &Store) -> Result<()> {
    if store.dir().join(LIST_NAME).exists() || store.dir().join(DIR_NAME).exists() {
        drop_unnamed(store)?;
    }
    Ok(())
}

/// The attachments that the store in `dir` would drop if `erased` went. Only a backup has any.
pub(in crate::ops) fn unnamed_without(
    dir: &Path,
    snapshot: &Snapshot,
    erased: &HashSet<LogId>,
) -> Result<BTreeSet<PathBuf>> {
    let attachments = dir.join(DIR_NAME);
    let present = files_in(&attachments)?;
    if present.is_empty() {
        return Ok(BTreeSet::new());
    }
    let named = files_of(list_now(snapshot, erased, &saved_list(dir)?, &present)?);
    Ok(present.difference(&named).map(|name| attachments.join(name)).collect())
}

/// Removes from a backup the files that none of its logs names, and returns the names of the rest.
fn drop_unnamed(backup: &Store) -> Result<BTreeSet<String>> {
    let old = saved_list(backup.dir())?;
    let dir = backup.dir().join(DIR_NAME);
    let present = files_in(&dir)?;
    let list = list_now(&backup.snapshot()?, &HashSet::new(), &old, &present)?;
    if list != old {
        let path = backup.dir().join(LIST_NAME);
        write_whole(&path, |file| writeln!(file, "{}", serde_json::json!(list)))?;
    }

    let named = files_of(list);
    for name in present.difference(&named) {
        let path = dir.join(name);
        fs::remove_file(&path).if_present("remove", &path)?;
    }
    Ok(named)
}

fn saved_list(backup: &Path) -> Result<List> {
    let path = backup.join(LIST_NAME);
    let text = fs::read(&path).if_present("read", &path)?.unwrap_or_default();
    // Without the list, every log is read again.
    Ok(serde_json::from_slice(&text).unwrap_or_default())
}

fn list_now(
    snapshot: &Snapshot,
    left_out: &HashSet<LogId>,
    old: &List,
    present: &BTreeSet<String>,
) -> Result<List> {
    let mut logs = snapshot.stored_logs()?;
    logs.retain(|log| log.record.name.kind().is_conversation() && !left_out.contains(&log.id));
    map_all(&logs, |log| named_by(snapshot, log, old, present)).into_iter().collect()
}

fn files_of(list: List) -> BTreeSet<String> {
    list.into_values().flat_map(|named| named.files).collect()
}

/// A damaged log is taken to name what it did in `old`. If it is not there, it may name any of the
/// `present` files.
fn named_by(
    snapshot: &Snapshot,
    log: &StoredLog,
    old: &List,
    present: &BTreeSet<String>,
) -> Result<(u64, Named)> {
    let id = u64::from_be_bytes(log.id.to_bytes());
    let version = (log.record.plain_bytes, log.record.modified_at_ms);
    let before = old.get(&id);
    if let Some(before) = before.filter(|before| before.version == version) {
        return Ok((id, before.clone()));
    }
    let mut files = BTreeSet::new();
    for chunk in snapshot.chunks(log) {
        let Some(chunk) = if_sound(chunk)? else {
            files.extend(before.map_or(present, |before| &before.files).iter().cloned());
            continue;
        };
        for line in lines(chunk.data().unwrap_or_default()) {
            if memchr::memmem::find(line, b"inbound").is_some() {
                let attachments = Entry::of(Json::scanned(line.trim_ascii())).attachments();
                files.extend(
                    attachments.iter().filter_map(|it| it.inbound_name().map(String::from)),
                );
            }
        }
    }
    Ok((id, Named { version, files }))
}

/// Gives OpenClaw those of the backup's files that the store's logs name and that it lacks. Returns
/// how many those were.
pub(super) fn restore(target: &Target, backup: &Path, store: &Snapshot) -> Result<u64> {
    let dir = backup.join(DIR_NAME);
    let Some(inbound) = inbound_dir(target) else { return Ok(0) };
    let lacking = &files_in(&dir)? - &files_in(&inbound)?;
    if lacking.is_empty() {
        return Ok(0);
    }
    // A file that only a purged conversation named is not restored.
    let mut wanted = BTreeSet::new();
    for found in
        map_all(&store.stored_logs()?, |log| named_by(store, log, &List::new(), &BTreeSet::new()))
    {
        wanted.extend(found?.1.files.intersection(&lacking).cloned());
    }
    copy_missing(target, &wanted, &dir, &inbound)
}

/// Copies those of `names` that `to` lacks, and returns their number. A file that cannot be opened
/// is reported, and the others are still copied.
fn copy_missing(target: &Target, names: &BTreeSet<String>, from: &Path, to: &Path) -> Result<u64> {
    let missing = &(names & &files_in(from)?) - &files_in(to)?;
    if missing.is_empty() {
        return Ok(0);
    }
    create_dirs(&OsDisk, to)?;
    let mut count = 0;
    for name in missing {
        let path = from.join(&name);
        match platform::open_to_read(&path).if_present("open", &path) {
            Ok(Some(mut source)) => {
                write_whole(&to.join(&name), |copy| io::copy(&mut source, copy).map(drop))?;
                count += 1;
            }
            Ok(None) => {}
            Err(error) => {
                let message = format!("{}; this attachment was not copied", error.with_causes());
                target.findings.add(Severity::Error, "attachment_unreadable", &path, message);
            }
        }
    }
    platform::sync_dir(to).at("sync", to)?;
    Ok(count)
}

/// The names of the regular files. A link could lead anywhere, so none is followed.
fn files_in(dir: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(dir).if_present("list", dir)?.into_iter().flatten() {
        let entry = entry.at("list", dir)?;
        if entry.file_type().is_ok_and(|kind| kind.is_file()) {
            names.extend(entry.file_name().into_string());
        }
    }
    Ok(names)
}

/// Writes a temporary file and renames it. A file under its final name is never checked again, so
/// it must be complete.
fn write_whole(path: &Path, write: impl FnOnce(&mut fs::File) -> io::Result<()>) -> Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path)).at("create", path)?;
    write(file.as_file_mut())
        .and_then(|()| platform::sync_file(file.as_file()))
        .at("write", path)?;
    platform::give_to_parents_owner(file.path()).at("write", path)?;
    file.persist(path).map(drop).map_err(|failure| failure.error).at("write", path)
}
