//! `--max-lines`: a new generation that holds the header and the last lines.

use std::collections::HashMap;
use std::num::NonZeroU64;

use super::outline::{Calls, Kind, Outline};
use super::{Compaction, NO_TRANSCRIPT};
use crate::mirror::retrying;
use crate::ops::edit::{Rewrite, forget_context, name_cli_history};
use crate::ops::removal::{Place, venue};
use crate::ops::spool::Records;
use crate::ops::{Scope, Target};
use crate::session::{Detail, Entry, Header, Json, LogName, Row, Session, Sessions, records};
use crate::{Refusal, Result};

/// Cuts the transcript of `key` down to `max_lines` records, its header included, less any tool
/// result whose call is cut off. It is done where the owner sees it, and durable on return.
pub fn trim(target: &Target, key: &str, max_lines: NonZeroU64, now_ms: i64) -> Result<Compaction> {
    retrying(|| {
        let mut venue = venue::choose(target)?;
        if let Place::Gateway(_) = venue.place() {
            let lines = target.read(Scope::Session(key), |view| {
                let transcript = view.session(key, Detail::Brief)?.and_then(|row| row.transcript);
                transcript.map_or(Ok(None), |name| lines_without_orphans(&**view, &name, max_lines))
            })?;
            let answer = venue.compact(key, lines.and_then(NonZeroU64::new).or(Some(max_lines)))?;
            return Ok(Compaction::ByGateway(answer.unwrap_or_default()));
        }
        let (mut outcome, mut kept) = (NO_TRANSCRIPT, 0);
        let archived = venue.rewrite(key, now_ms, &mut |sessions, mut session| {
            let Some(transcript) = session.transcript.clone() else { return Ok(None) };
            // One more than fits, which shows whether there is anything to cut.
            let wanted = usize::try_from(max_lines.get()).unwrap_or(usize::MAX);
            let last = sessions.last_records(&transcript, wanted.saturating_add(1))?;
            let count = sessions.record_count(&transcript)?.unwrap_or(last.len());
            if count <= wanted {
                outcome = Compaction::WithinLimit(count as u64);
                return Ok(None);
            }
            let mut records = Records::default();
            records.push(&header_of(sessions, &session, &transcript)?)?;
            let (mut tail, cut) = (Tail::default(), last.len().saturating_sub(wanted - 1));
            kept = 1;
            for record in last.into_iter().skip(cut) {
                if let Some(line) = tail.relink(record)? {
                    records.push(&line)?;
                    kept += 1;
                }
            }
            name_cli_history(target, &session.row);
            forget_context(&mut session.row, now_ms);
            Ok(Some(Rewrite::replacing(session, transcript, records)))
        })?;
        Ok(archived.map_or(outcome, |archived| Compaction::Trimmed { kept, archived }))
    })
}

fn header_of(sessions: &dyn Sessions, session: &Session, transcript: &LogName) -> Result<Vec<u8>> {
    let chunk = sessions.read_from(transcript, 0)?.next().transpose()?;
    let first = chunk.as_ref().and_then(|chunk| records(chunk.data()?).next());
    let header = first.filter(|&record| Header::of(record).is_some());
    Ok(header.ok_or_else(|| Refusal::NoHeader { key: session.key.clone() })?.raw().to_vec())
}

/// Mends the links of the kept records, so that none names an entry that is gone.
#[derive(Default)]
struct Tail {
    calls: Calls,
    position: usize,
    /// For each id in the tail, the kept entry that stands for it: itself, or else its parent.
    stand_ins: HashMap<String, Option<String>>,
    /// For each kept entry, the first kept entry of its branch.
    roots: HashMap<String, String>,
}

impl Tail {
    /// The record as it is to be written, or `None` for a result that has lost its call.
    fn relink(&mut self, record: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let entry = Entry::of(Json::scanned(&record));
        let named = |member: &str| entry.record().text(member).map(String::from);
        let stand_in = |id: &str| self.stand_ins.get(id).cloned().flatten();
        let (id, parent) = (named("id"), named("parentId").as_deref().and_then(stand_in));
        self.position += 1;
        if self.calls.classify(self.position, &entry) == (Kind::Result { call_at: None }) {
            self.stand_ins.extend(id.map(|id| (id, parent)));
            return Ok(None);
        }

        let root =
            parent.as_ref().and_then(|parent| self.roots.get(parent)).or(id.as_ref()).cloned();
        let mut changes = Vec::new();
        for member in ["parentId", "targetId", "appendParentId", "firstKeptEntryId"] {
            let Some(old) = named(member).filter(|old| Some(old) != id.as_ref()) else { continue };
            let new = stand_in(&old).or(root.clone().filter(|_| member == "firstKeptEntryId"));
            changes.extend((new.as_ref() != Some(&old)).then_some((member, new)));
        }
        if let Some((id, root)) = id.zip(root) {
            self.stand_ins.insert(id.clone(), Some(id.clone()));
            self.roots.insert(id, root);
        }
        if changes.is_empty() {
            return Ok(Some(record));
        }
        let mut edited = Row::parse(&record)?;
        changes.into_iter().for_each(|(member, new)| edited.set(member, new));
        Ok(Some(edited.as_bytes().to_vec()))
    }
}

/// For OpenClaw, which cuts wherever it is told to: the most lines, up to `max_lines`, that part
/// no result from its call. `None` if the transcript is that short already.
fn lines_without_orphans(
    sessions: &dyn Sessions,
    transcript: &LogName,
    max_lines: NonZeroU64,
) -> Result<Option<u64>> {
    let outline = Outline::read(sessions, transcript)?;
    let all = Vec::from_iter(0..outline.lines.len());
    let with_header = outline.clean_cuts(&all).map(|start| (all.len() - start) as u64 + 1);
    let most = with_header.take_while(|&lines| lines <= max_lines.get()).last();
    Ok((all.len() as u64 > max_lines.get()).then(|| most.unwrap_or(1)))
}
