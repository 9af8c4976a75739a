//! One agent's sessions at a glance: where they are, whose they are, and how much they hold.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use crate::error::IoContext;
use crate::mirror::{Coverage, LOSS_CODE, Relation};
use crate::openclaw::wal_of;
use crate::ops::{Owner, Target, removal, view};
use crate::session::{LogName, Query, Session, Sessions, clock};
use crate::{Result, platform, sync};

/// The answer of [`status`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Who owns the sessions.
    pub owner: Owner,
    /// The size of OpenClaw's own index or database, transcripts and archives, if it has any.
    pub source_bytes: Option<u64>,
    /// The size of the store, if there is one.
    pub store_bytes: Option<u64>,
    /// Up to when the store has all that OpenClaw wrote, in milliseconds since 1970. `None` if the
    /// sessions have never been copied.
    pub caught_up_at_ms: Option<i64>,
    /// Whether the store could not catch up just now, on a full disk for instance.
    pub is_behind: bool,
    /// Whether OpenClaw has lost sessions that the store still has, of this or an earlier target.
    pub has_loss: bool,
    /// Whether nothing is known to use the sessions: OpenClaw's data is gone, the store has taken
    /// them over, and no runtime has written to it.
    pub is_unused: bool,
    /// If the store had to catch up: when OpenClaw had last written.
    pub was_behind_since_ms: Option<i64>,
}

/// The files that hold an agent's conversations, by path.
#[derive(Default)]
pub(super) struct Files {
    pub of_source: Vec<(PathBuf, Metadata)>,
    pub of_store: Vec<(PathBuf, Metadata)>,
}

/// The owner and the sizes, after catching up.
pub fn status(target: &Target) -> Result<Status> {
    let Files { of_source, .. } = files(target)?;
    let standing = catch_up(target)?;
    let owner = target.owner_after(Coverage::Logs)?;
    let bytes = |files: &[(PathBuf, Metadata)]| {
        (!files.is_empty()).then(|| files.iter().map(|(_, file)| file.len()).sum())
    };
    let written = of_source.iter().filter_map(|(_, file)| file.modified().ok()).max();
    let written_at_ms = written.map(|at| (platform::to_ns(at) / 1_000_000).cast_signed());
    Ok(Status {
        owner,
        source_bytes: bytes(&of_source),
        store_bytes: bytes(&files_of_store(target)?),
        caught_up_at_ms: match standing {
            Standing::NotCopied => None,
            Standing::WasLevel | Standing::CaughtUp => Some(clock::now_ms()),
            Standing::Behind { newest_ms } => Some(newest_ms),
        },
        is_behind: matches!(standing, Standing::Behind { .. }),
        has_loss: target.findings.has(LOSS_CODE),
        is_unused: is_unused(target)?,
        was_behind_since_ms: written_at_ms.filter(|_| standing == Standing::CaughtUp),
    })
}

fn is_unused(target: &Target) -> Result<bool> {
    let Some(store) = target.store()? else { return Ok(false) };
    Ok(removal::has_outlived_source(target)? && !store.snapshot()?.has_rows_written_here()?)
}

/// How the store on the disk compares with OpenClaw's data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    NotCopied,
    WasLevel,
    CaughtUp,
    /// The store could not catch up. `newest_ms` is the time of its newest row.
    Behind {
        newest_ms: i64,
    },
}

/// Catches up on the disk, and says how that went. An ordinary read would hide a failure, by
/// catching up in memory or answering from the store as it is.
fn catch_up(target: &Target) -> Result<Standing> {
    let Some(store) = target.store()? else { return Ok(Standing::NotCopied) };
    let Some(mirror) = &target.mirror else { return Ok(Standing::WasLevel) };
    if !Relation::of(&store.snapshot()?)?.role.is_migrated() {
        return Ok(Standing::NotCopied);
    }
    let try_once = || -> Result<Standing> {
        if !mirror.is_stale(&store.snapshot()?, Coverage::Logs)? {
            return Ok(Standing::WasLevel);
        }
        view::clear_staged_import(mirror, &store)?;
        mirror.catch_up(&store, Coverage::Logs).map(|()| Standing::CaughtUp)
    };
    // The read that follows reports whatever has failed.
    if let Ok(standing) = try_once() {
        return Ok(standing);
    }
    let newest = store.snapshot()?.list(&Query { limit: Some(1), ..Query::default() })?;
    let newest_ms = newest.sessions.first().and_then(Session::updated_at_ms).unwrap_or(0);
    Ok(Standing::Behind { newest_ms: newest_ms.min(clock::now_ms()) })
}

fn files_of_store(target: &Target) -> Result<Vec<(PathBuf, Metadata)>> {
    let store = target.store_dir();
    regular([entries(store)?, entries(&store.join("segments"))?].concat())
}

pub(super) fn files(target: &Target) -> Result<Files> {
    let of_store = files_of_store(target)?;
    let Some(location) = target.location() else {
        return Ok(Files { of_store, ..Files::default() });
    };

    // A folder that `session.store` names can hold other files too, so filter by name.
    let mut paths = entries(&location.folder())?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_index = location
            .index()
            .file_name()
            .is_some_and(|index| name.starts_with(&*index.to_string_lossy()));
        is_index || LogName::parse(name.trim_end_matches(".zst")).is_some()
    });
    paths.extend(entries(&location.folder().join("cold"))?);
    paths.extend(
        location.database()?.into_iter().flat_map(|database| [wal_of(&database), database]),
    );
    Ok(Files { of_source: regular(paths)?, of_store })
}

fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).if_present("list", dir)?.into_iter().flatten();
    entries.map(|entry| Ok(entry.at("list", dir)?.path())).collect()
}

fn regular(mut paths: Vec<PathBuf>) -> Result<Vec<(PathBuf, Metadata)>> {
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    paths.dedup();
    let found = sync::map_all(&paths, |path| path.metadata().if_present("look at", path));
    let mut files = Vec::new();
    for (path, metadata) in paths.into_iter().zip(found) {
        files.extend(metadata?.filter(Metadata::is_file).map(|metadata| (path, metadata)));
    }
    Ok(files)
}
