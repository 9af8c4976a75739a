//! Goes through a source as a migration would, and stores nothing.

use super::copy::{Step, steps};
use super::plan::{Action, Plan};
use super::{HealthCheck, Mode, RowCheck, Tally, report_unreadable};
use crate::openclaw::{Source, SourceLog};
use crate::session::{Chunk, Detail, Facts, Findings, Sessions, records};
use crate::store::{PackedSession, Snapshot};
use crate::{Error, Result};

/// Reports on all of the source, and counts what `snapshot` lacks of it.
pub(in crate::ops) fn rehearse(
    source: &Source,
    snapshot: Option<&Snapshot>,
    findings: &Findings,
) -> Result<Tally> {
    let (mut tally, mut rows) = (Tally::default(), RowCheck::default());
    source.scan(Detail::Whole, &mut |session| {
        rows.push(source, &session, findings);
        let known = snapshot.map(|snapshot| snapshot.seen_row(&session.key)).transpose()?.flatten();
        tally.count_row(&session);
        if known.map(|seen| seen.digest) != Some(PackedSession::new(&session)?.digest()) {
            tally.count_copied_row(session.row.as_bytes().len() as u64);
        }
        Ok(())
    })?;
    rows.report(source, findings);

    for found in source.source_logs()? {
        match examine(source, found, snapshot.is_none().then_some(&mut tally), findings) {
            Err(changed @ Error::SourceChanged { .. }) => return Err(changed),
            Err(error) => {
                report_unreadable(findings, found, &error);
                tally.unread.insert(found.log.name.clone());
            }
            Ok(()) => {}
        }
    }
    snapshot.map(|snapshot| count_plan(source, snapshot, &mut tally)).transpose()?;
    Ok(tally)
}

/// With a `tally`, all of the log counts as new.
fn examine(
    source: &Source,
    found: &SourceLog,
    mut tally: Option<&mut Tally>,
    findings: &Findings,
) -> Result<()> {
    let Some(log) = source.describe(found)? else { return Ok(()) };
    tally.iter_mut().for_each(|tally| tally.whole.extend([log.name.clone()]));
    let mut health = HealthCheck::default();
    for chunk in source.read(&log.name)? {
        let chunk = chunk?;
        let (Chunk::Data(bytes) | Chunk::Quarantine { bytes, .. }) = &chunk;
        let is_data = matches!(chunk, Chunk::Data(_));
        tally.iter_mut().for_each(|tally| tally.count(found, bytes.len(), !is_data));
        if is_data && log.kind().is_conversation() {
            health.push(records(bytes).map(Facts::of));
        }
    }
    if log.kind().is_conversation() {
        health.report(found, &log, findings);
    }
    Ok(())
}

/// A log that cannot be read has been reported by now.
fn count_plan(source: &Source, snapshot: &Snapshot, tally: &mut Tally) -> Result<()> {
    for job in Plan::new(source, snapshot, Mode::Migrate)?.jobs {
        tally.whole.extend(matches!(job.action, Action::New { .. }).then(|| job.log.name.clone()));
        for step in steps(source, &job, job.sieve.clone(), Mode::Migrate) {
            match step {
                Step::Data(data) => tally.count(job.source, data.len(), false),
                Step::Quarantine { payload, .. } => tally.count(job.source, payload.len(), true),
                Step::End(Err(changed @ Error::SourceChanged { .. })) => return Err(changed),
                Step::Begin | Step::End(_) => {}
            }
        }
    }
    Ok(())
}
