//! Decides how to copy each changed log of the source. It either extends a stored log, which may
//! have been renamed, or becomes a new generation.

use std::collections::HashMap;

use super::line_filter::{self, LineFilter};
use super::pass::Subset;
use super::purged::{Purged, is_scrubbed_copy};
use super::{Mode, SeenLog};
use crate::openclaw::{Bookmark, Source, SourceLog, covers_all, same_record};
use crate::session::{Digest, Log, LogKind};
use crate::store::{Snapshot, StoredLog};
use crate::{Error, Result};

pub(super) struct Job<'s> {
    pub source: &'s SourceLog,
    pub log: Log,
    /// The record of the last read: for the log that is extended, or otherwise for this name.
    pub seen: SeenLog,
    pub action: Action,
    pub filter: LineFilter,
}

pub(super) enum Action {
    /// Nothing is copied: the store has the whole log, or has removed it on purpose.
    Nothing,
    Extend {
        base: StoredLog,
        from: Option<Bookmark>,
        /// The digest of the log's earlier name in the source, if it was renamed.
        was: Option<Digest>,
    },
    New {
        /// Whether the name is taken by a log that was written to in the store.
        conflict: bool,
    },
}

/// A stored log whose name is gone from the source. It may reappear there under a new name.
struct VanishedLog {
    name: Digest,
    seen: SeenLog,
    log: StoredLog,
}

/// How a stored log compares with a source's.
struct Comparison {
    common_lines: u64,
    source_has_more: bool,
}

#[derive(Default)]
pub(super) struct Plan<'s> {
    /// The jobs, with renames first so that later jobs can use the names that those free.
    pub jobs: Vec<Job<'s>>,
    /// The logs that could not be compared.
    pub failures: Vec<(&'s SourceLog, Error)>,
    /// What is remembered of the logs that the source no longer has.
    pub vanished: Vec<SeenLog>,
}

struct Planner<'s, 'v> {
    source: &'s Source,
    snapshot: &'v Snapshot,
    mode: Mode,
    /// Whether the store follows OpenClaw, and so must end up with exactly what the source has.
    follows: bool,
    purged: Purged<'v>,
}

impl<'s> Plan<'s> {
    pub fn new(
        source: &'s Source,
        snapshot: &Snapshot,
        mode: Mode,
        follows: bool,
        subset: Option<&Subset<'_>>,
    ) -> Result<Self> {
        let mut vanished =
            if source.is_narrowed() { HashMap::new() } else { SeenLog::all(snapshot)? };
        let mut suspects = Vec::new();
        for found in source.source_logs()? {
            let name = Digest::of(found.log.name.as_str());
            let seen = if source.is_narrowed() {
                SeenLog::of(snapshot, &found.log.name)?
            } else {
                vanished.remove(&name)
            };
            if subset.is_some_and(|subset| !subset.logs.contains(&found.log.name)) {
                continue;
            }
            let has_changed = seen.is_none_or(|seen| seen.version != Some(found.version));
            if has_changed || may_differ(found, seen, snapshot, mode, follows)? {
                suspects.push((found, name, seen, has_changed));
            }
        }
        let mut plan = Self { vanished: vanished.values().copied().collect(), ..Self::default() };
        if suspects.is_empty() {
            return Ok(plan);
        }

        let purged = Purged::load(snapshot)?;
        let planner = Planner { source, snapshot, mode, follows, purged };
        let mut homeless = Vec::new();
        for (found, name, seen, has_changed) in suspects {
            match planner.job_by_name(found, seen) {
                Ok(job @ Job { action: Action::New { .. }, .. }) => {
                    vanished.extend(seen.map(|seen| (name, seen)));
                    homeless.push(job);
                }
                Ok(job) => plan.jobs.extend(has_changed.then_some(job)),
                Err(error) => plan.failures.push((found, error)),
            }
        }
        if homeless.iter().any(|job| job.source.in_database) {
            vanished.extend(planner.superseded_files()?);
        }
        let mut vanished_logs = if homeless.is_empty() {
            HashMap::new()
        } else {
            loose_by_session(snapshot, vanished)?
        };
        for mut job in homeless {
            let candidates = job.log.session_id.as_ref().and_then(|id| vanished_logs.get_mut(id));
            match candidates.map_or(Ok(()), |candidates| planner.adopt(&mut job, candidates)) {
                Ok(()) => plan.jobs.push(job),
                Err(error) => plan.failures.push((job.source, error)),
            }
        }
        plan.jobs.sort_by_key(|job| !matches!(job.action, Action::Extend { was: Some(_), .. }));
        Ok(plan)
    }
}

/// Whether a log has to be compared with its copy although its version has not changed.
fn may_differ(
    found: &SourceLog,
    seen: Option<SeenLog>,
    snapshot: &Snapshot,
    mode: Mode,
    follows: bool,
) -> Result<bool> {
    let Some(seen) = seen else { return Ok(false) };
    // The bookmark may not prove that the log is unchanged. OpenClaw marks its own rewrites, but an
    // UPDATE run by hand shows only in the text.
    let is_unvouched = match seen.bookmark {
        Some(Bookmark::File(mark)) => !covers_all(mark),
        _ => found.in_database && found.log.kind() == LogKind::Transcript,
    };
    let must_be_exact = follows && found.is_current;
    if !(must_be_exact || (mode == Mode::Migrate && is_unvouched)) {
        return Ok(false);
    }
    let copy = seen.log.map(|id| snapshot.log_by_id(id)).transpose()?.flatten();
    Ok(match copy {
        Some(copy) => (mode == Mode::Migrate && is_unvouched) || copy.record.lines != seen.lines,
        None => must_be_exact,
    })
}

impl<'s> Planner<'s, '_> {
    /// The copied files whose contents are now in the database too, as after an upgrade of
    /// OpenClaw.
    fn superseded_files(&self) -> Result<Vec<(Digest, SeenLog)>> {
        let mut superseded = Vec::new();
        for SourceLog { log, .. } in
            self.source.source_logs()?.iter().filter(|log| !log.in_database)
        {
            if let Some(seen) =
                SeenLog::of(self.snapshot, &log.name)?.filter(|seen| seen.log.is_some())
                && self.source.repeated(&log.name)?.is_some()
            {
                superseded.push((Digest::of(log.name.as_str()), seen));
            }
        }
        Ok(superseded)
    }

    fn job_by_name(&self, source: &'s SourceLog, seen: Option<SeenLog>) -> Result<Job<'s>> {
        let described = self.source.describe(source)?;
        // A file that only repeats another log gives up its stored copy, which that log takes over.
        let seen = seen.filter(|_| described.is_some());
        let log = described.clone().unwrap_or_else(|| source.log.clone());
        // A follower shows all that OpenClaw sends to its model, even what was purged from the
        // store.
        let must_be_exact = self.follows && source.is_current;
        let purged = if must_be_exact { Vec::new() } else { self.purged.marks_for(&log)? };
        let filter = LineFilter::new(log.kind(), purged);
        let mut job =
            Job { source, log, seen: seen.unwrap_or_default(), action: Action::Nothing, filter };
        let base = job.seen.log.map(|id| self.snapshot.log_by_id(id)).transpose()?.flatten();

        let is_new = match base {
            _ if described.is_none() => false,
            Some(base) => !self.continues(&mut job, base)?,
            None if must_be_exact => true,
            // The log was removed or purged here, so it is copied again only if it has new lines.
            None if job.seen.log.is_some() || job.filter.has_purged() => {
                let had_lines = if job.filter.has_purged() { 0 } else { job.seen.lines };
                self.lines_beyond_header(&job)?
                    > had_lines.saturating_sub(job.log.kind().is_conversation().into())
            }
            None => true,
        };
        if is_new {
            let holder = self.snapshot.log_named(&job.log.name)?;
            let as_last_seen = |log: &StoredLog| {
                Some(log.id) == job.seen.log && log.record.lines == job.seen.lines
            };
            job.action = Action::New {
                conflict: holder.is_some_and(|log| !log.record.trashed && !as_last_seen(&log)),
            };
        }
        Ok(job)
    }

    /// Whether the source's log equals `base` or continues it. If so, sets the job's action.
    fn continues(&self, job: &mut Job<'_>, base: StoredLog) -> Result<bool> {
        let unchanged_here = base.record.lines == job.seen.lines;
        if let Some(bookmark) =
            job.seen.bookmark.filter(|_| unchanged_here && self.mode == Mode::CatchUp)
            && self.source.reader_from(&job.log.name, Some((bookmark, 0)))?.is_some()
        {
            job.action = Action::Extend { base, from: Some(bookmark), was: None };
            return Ok(true);
        }
        if job.log.kind() == LogKind::Trajectory {
            // An upgrade starts the trajectory afresh in the database, and renames the file.
            if job.source.in_database && matches!(job.seen.bookmark, Some(Bookmark::File(_))) {
                return Ok(false);
            }
            // Events that damage cost us would land at the end, and their hole would stay.
            if self.snapshot.holes_in(&base)?.is_some() {
                return Ok(false);
            }
            // OpenClaw sheds a trajectory's oldest events, and we keep them.
            job.filter.drop_records_of(self.snapshot, &base)?;
        } else if job.source.in_database && self.source.damage().is_some() {
            // Entries that a damaged database lacks were not removed on purpose, so ours stay.
            job.filter.drop_entries_of(self.snapshot, &base)?;
        } else {
            let Comparison { common_lines, source_has_more } = self.compare(job, &base)?;
            if common_lines < base.record.lines {
                // The store has lines that the source lacks. That still counts as the same log if
                // the store is the owner and only it has appended.
                return Ok(!self.follows
                    && !source_has_more
                    && job.seen.may_have_had(common_lines)
                    && !unchanged_here);
            }
            job.filter.skip_lines(common_lines);
        }
        job.filter.drop_quarantine_of(self.snapshot, &base, job.seen.unfinished_at)?;
        job.action = Action::Extend { base, from: None, was: None };
        Ok(true)
    }

    /// Looks among `candidates` for the job's log under an earlier name, so that it is not stored
    /// twice. A reset, a delete or an upgrade renames a log.
    fn adopt(&self, job: &mut Job<'_>, candidates: &mut Vec<VanishedLog>) -> Result<()> {
        let (own, family) =
            (job.seen, |kind: LogKind| (kind.is_conversation(), kind.has_records()));
        for (index, VanishedLog { name, seen, log }) in candidates.iter().enumerate() {
            if family(log.record.name.kind()) != family(job.log.kind())
                || Some(log.id) == own.log
                || !seen.may_have_had(log.record.lines)
            {
                continue;
            }
            job.seen = SeenLog { bookmark: None, ..*seen };
            if self.continues(job, log.clone())?
                && let Action::Extend { was, .. } = &mut job.action
            {
                *was = Some(*name);
                candidates.swap_remove(index);
                return Ok(());
            }
        }
        job.seen = own;
        Ok(())
    }

    fn source_lines(&self, job: &Job<'_>) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let mut filter = job.filter.purged_only();
        let chunks = self.source.reader(&job.log.name)?.quietly();
        Ok(line_filter::lines_of(
            job.log.kind(),
            chunks.filter_map(move |chunk| chunk.map(|chunk| filter.pass(chunk)).transpose()),
        ))
    }

    fn lines_beyond_header(&self, job: &Job<'_>) -> Result<u64> {
        self.source_lines(job)?.map(|line| Ok(u64::from(!line_filter::is_header(&line?)))).sum()
    }

    fn compare(&self, job: &Job<'_>, base: &StoredLog) -> Result<Comparison> {
        let mut stored = line_filter::sound_lines_of(job.log.kind(), self.snapshot, base);
        let mut common_lines = 0;
        for line in self.source_lines(job)? {
            let line = line?;
            if !stored.next().transpose()?.is_some_and(|stored| {
                same_record(&stored, &line) || is_scrubbed_copy(&stored, &line)
            }) {
                return Ok(Comparison { common_lines, source_has_more: true });
            }
            common_lines += 1;
        }
        Ok(Comparison { common_lines, source_has_more: false })
    }
}

fn loose_by_session(
    snapshot: &Snapshot,
    seen: HashMap<Digest, SeenLog>,
) -> Result<HashMap<String, Vec<VanishedLog>>> {
    let mut vanished_logs: HashMap<_, Vec<_>> = HashMap::new();
    for (name, seen) in seen {
        if let Some(log) = seen.log.map(|id| snapshot.log_by_id(id)).transpose()?.flatten()
            && let Some(session_id) = log.record.session_id.clone()
        {
            vanished_logs.entry(session_id).or_default().push(VanishedLog { name, seen, log });
        }
    }
    // The longest first, since it leaves the least to copy.
    vanished_logs.values_mut().for_each(|logs| {
        logs.sort_by_key(|gone| (std::cmp::Reverse(gone.log.record.lines), gone.log.id))
    });
    Ok(vanished_logs)
}
