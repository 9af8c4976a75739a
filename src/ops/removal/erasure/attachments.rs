//! Finds the photos, voice notes and other files that go with a purged conversation.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use super::StoreAndSource;
use super::steps::Steps;
use super::traces::{Traces, absent_from};
use crate::Result;
use crate::ops::admin::backup::attachments::unnamed_without;
use crate::ops::{Intent, Scope, Selection, Target};

/// The files that go: OpenClaw's, and those of the store if it is a backup.
pub(super) fn going(
    target: &Target,
    traces: &Traces,
    places: &StoreAndSource,
    steps: &Steps,
) -> Result<BTreeSet<PathBuf>> {
    let mut files = named_by_no_other(target, traces, places, steps)?;
    let erased = HashSet::from_iter(steps.in_store.erased.iter().map(|(id, _)| *id));
    if let Some(store) = places.store.as_ref().filter(|_| !erased.is_empty()) {
        files.extend(unnamed_without(target.store_dir(), store, &erased)?);
    }
    Ok(files)
}

/// OpenClaw's files that the erased logs name, and that no log which stays mentions in any way.
fn named_by_no_other(
    target: &Target,
    traces: &Traces,
    places: &StoreAndSource,
    steps: &Steps,
) -> Result<BTreeSet<PathBuf>> {
    let install = target.mirror.as_ref().and_then(|mirror| mirror.install.as_ref());
    let Some(install) = install.filter(|_| !traces.attachments.is_empty()) else {
        return Ok(BTreeSet::new());
    };
    let files = install.attachment_files(target.agent_id(), &traces.attachments);
    let mut names = BTreeSet::from_iter(files.iter().map(|(name, _)| *name));
    for logs in places.staying(steps)? {
        names = absent_from(logs, names)?;
    }
    // All agents share one folder of media.
    let (options, findings) = (&target.options, &target.findings);
    for other in Target::select(install, &Selection::Everything, Intent::Read, options, findings)? {
        if !names.is_empty() && other.store_dir() != target.store_dir() {
            names = other.read(Scope::Everything, |view| {
                absent_from((&**view, view.logs()?.iter().collect()), names.clone())
            })?;
        }
    }
    Ok(files.into_iter().filter(|(name, _)| names.contains(name)).map(|(_, path)| path).collect())
}
