//! What uses the disk.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::path::PathBuf;

use serde::Serialize;

use super::{Scope, Target, View};
use crate::Result;
use crate::session::{Chunk, Entry, Log, LogKind, Part, Role, Sessions, records};
use crate::store::Snapshot;
use crate::sync::map_in_order;

/// The bytes of one target's sessions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DiskUsage {
    /// The store, index or database that was measured.
    pub path: PathBuf,
    /// By key, with `None` for logs that no session has.
    pub by_session: BTreeMap<Option<String>, BytesByKind>,
    /// What the conversations consist of.
    pub by_content: BytesByContent,
}

/// Bytes as they are kept: compressed in a store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BytesByKind {
    /// Current transcripts.
    pub live: u64,
    /// Earlier generations, checkpoints and orphans.
    pub earlier: u64,
    /// Whatever is in the trash.
    pub trash: u64,
    /// Trajectories.
    pub trajectories: u64,
    /// Rows, and the skills prompts that they refer to.
    pub rows: u64,
}

/// Bytes before compression.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BytesByContent {
    /// What people and models said and thought.
    pub text: u64,
    /// What tools returned, without images.
    pub tool_results: u64,
    /// Images.
    pub images: u64,
    /// Tool calls, metadata and punctuation.
    pub other: u64,
}

impl BytesByKind {
    /// The sum.
    pub fn total(&self) -> u64 {
        self.live + self.earlier + self.trash + self.trajectories + self.rows
    }
}

impl AddAssign for BytesByKind {
    fn add_assign(&mut self, more: Self) {
        self.live += more.live;
        self.earlier += more.earlier;
        self.trash += more.trash;
        self.trajectories += more.trajectories;
        self.rows += more.rows;
    }
}

impl AddAssign for BytesByContent {
    fn add_assign(&mut self, more: Self) {
        self.text += more.text;
        self.tool_results += more.tool_results;
        self.images += more.images;
        self.other += more.other;
    }
}

impl Target {
    /// Measures the sessions, which means reading every conversation.
    pub fn disk_usage(&self) -> Result<DiskUsage> {
        self.read(Scope::Everything, |view| {
            let mut usage = DiskUsage { path: self.path_of(view), ..DiskUsage::default() };
            let source = match view {
                View::Store(snapshot) => return usage.add_store(snapshot).map(|()| usage),
                View::Source(source) => source,
            };
            let mut left = BTreeMap::new();
            if let Some(store) = self.store()? {
                let snapshot = store.snapshot()?;
                usage.add_logs(
                    &snapshot,
                    snapshot
                        .logs()?
                        .into_iter()
                        .filter(|log| log.trashed)
                        .map(|log| (log, false))
                        .collect(),
                )?;
                for entry in snapshot.trash()? {
                    let key = entry.session.map(|session| session.key);
                    left.extend(
                        entry.left_in_folder.into_iter().map(|(_, now)| (now, key.clone())),
                    );
                }
            }
            source.scan(crate::session::Detail::Whole, &mut |session| {
                usage.by_session.entry(Some(session.key)).or_default().rows +=
                    session.row.as_bytes().len() as u64;
                Ok(())
            })?;
            let logs =
                source.source_logs()?.iter().map(|found| match left.remove(&found.log.name) {
                    Some(key) => (Log { key, trashed: true, ..found.log.clone() }, false),
                    None => (found.log.clone(), found.is_current),
                });
            usage.add_logs(&**source, logs.collect()).map(|()| usage)
        })
    }
}

impl DiskUsage {
    fn add_store(&mut self, snapshot: &Snapshot) -> Result<()> {
        let ((live, trashed), users) = (snapshot.row_bytes()?, snapshot.transcript_users()?);
        live.into_iter()
            .for_each(|(key, bytes)| self.by_session.entry(Some(key)).or_default().rows += bytes);
        for entry in snapshot.trash()? {
            self.by_session.entry(entry.session.map(|session| session.key)).or_default().trash +=
                trashed.get(&entry.id).unwrap_or(&0);
        }
        let with_use = |log: Log| (users.contains_key(&log.name), log);
        self.add_logs(
            snapshot,
            snapshot
                .logs()?
                .into_iter()
                .map(with_use)
                .map(|(is_current, log)| (log, is_current))
                .collect(),
        )
    }

    /// Each log comes with whether it is a current transcript.
    fn add_logs(&mut self, sessions: &dyn Sessions, logs: Vec<(Log, bool)>) -> Result<()> {
        for (log, is_current) in &logs {
            let bytes = self.by_session.entry(log.key.clone()).or_default();
            *match log.kind() {
                _ if log.trashed => &mut bytes.trash,
                _ if *is_current => &mut bytes.live,
                LogKind::Trajectory | LogKind::TrajectoryPointer => &mut bytes.trajectories,
                LogKind::SkillsPrompt => &mut bytes.rows,
                _ => &mut bytes.earlier,
            } += log.stored_bytes;
        }
        let conversations =
            logs.iter().map(|(log, _)| log).filter(|log| log.kind().is_conversation());
        map_in_order(
            conversations,
            64,
            |_| 1,
            |(): &mut (), log| contents(sessions, log),
            |found| -> Result<()> {
                for bytes in found {
                    self.by_content += bytes?;
                }
                Ok(())
            },
        )
    }
}

fn contents(sessions: &dyn Sessions, log: &Log) -> Result<BytesByContent> {
    let (mut bytes, mut total) = (BytesByContent::default(), 0);
    for chunk in sessions.read(&log.name)? {
        let Chunk::Data(data) = chunk? else { continue };
        total += data.len() as u64;
        for entry in records(&data).map(Entry::of) {
            for part in entry.parts() {
                let (sum, json) = match part {
                    Part::Text(text) if entry.role() == Some(Role::Tool) => {
                        (&mut bytes.tool_results, text)
                    }
                    Part::Text(text) | Part::Thinking(text) => (&mut bytes.text, text),
                    Part::Image(image) => (&mut bytes.images, image),
                    _ => continue,
                };
                *sum += json.raw().len() as u64;
            }
        }
    }
    Ok(BytesByContent {
        other: total.saturating_sub(bytes.text + bytes.tool_results + bytes.images),
        ..bytes
    })
}
