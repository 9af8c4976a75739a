//! Logs go by OpenClaw's file names, which also say what each one is.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::clock;

/// What file systems allow for one name.
const MAX_NAME_BYTES: usize = 255;
/// Leaves room for any suffix that is added to a stem.
const MAX_NEW_STEM_BYTES: usize = 200;
/// How the names of locks and of archives that are still being written end.
const TEMPORARY: [&str; 4] = [".tmp", ".lock", ".stage", ".jsonl-stage"];
const SKILLS_PROMPTS: &str = "skills-prompts/sha256/";

/// Why a transcript was put aside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ArchiveReason {
    /// Its session was reset.
    Reset,
    /// Its session was deleted.
    Deleted,
    /// It was trimmed, repaired or rewritten, and this is how it was before.
    Backup,
}

/// What a log holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogKind {
    /// A conversation under its first name: current, earlier or orphaned.
    Transcript,
    /// A conversation that was put aside.
    Archive(ArchiveReason),
    /// A copy of a conversation from before a compaction.
    Checkpoint,
    /// The runtime's events.
    Trajectory,
    /// A small file that says where a trajectory is.
    TrajectoryPointer,
    /// A prompt that rows refer to by its hash.
    SkillsPrompt,
    /// Bytes that were no whole record.
    Quarantine,
}

impl LogKind {
    /// Whether it holds transcript entries.
    pub fn is_conversation(self) -> bool {
        matches!(self, Self::Transcript | Self::Archive(_) | Self::Checkpoint)
    }

    /// Whether it only accompanies a conversation.
    pub(crate) fn is_sidecar(self) -> bool {
        matches!(self, Self::Checkpoint | Self::Trajectory | Self::TrajectoryPointer)
    }

    /// Whether it holds one JSON record per line. The other kinds are plain bytes.
    pub fn has_records(self) -> bool {
        self.is_conversation() || self == Self::Trajectory
    }
}

/// A log's path within a sessions folder. It cannot lead out of that folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct LogName(String);

impl TryFrom<String> for LogName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let safe = name.len() <= MAX_NAME_BYTES && !name.contains(['/', '\\', '\0']);
        let known = is_skills_prompt(&name) || (safe && split(&name).is_some());
        if known { Ok(Self(name)) } else { Err("not the name of a session file") }
    }
}

impl LogName {
    /// Accepts the names that OpenClaw gives to session data, and no others.
    pub fn parse(name: &str) -> Option<Self> {
        Self::try_from(name.to_owned()).ok()
    }

    /// `<id>.jsonl`. Whatever could make the name mean something else is percent-encoded.
    pub fn for_session(session_id: &str) -> Self {
        let encoded = |plain: &[u8]| -> String {
            let mut stem = String::with_capacity(session_id.len());
            for byte in session_id.bytes() {
                if byte.is_ascii_alphanumeric() || plain.contains(&byte) {
                    stem.push(byte.into())
                } else {
                    stem += &format!("%{byte:02X}")
                }
            }
            stem
        };
        let with_dots = Self::from_stem(&encoded(b"-_."), ".jsonl");
        match split(&with_dots.0) {
            Some((_, LogKind::Transcript)) => with_dots,
            _ => Self::from_stem(&encoded(b"-_"), ".jsonl"),
        }
    }

    /// Holds what was no usable row.
    pub(crate) fn for_index_quarantine() -> Self {
        Self::from_stem("sessions.json", ".quarantine")
    }

    fn from_stem(stem: &str, suffix: &str) -> Self {
        if stem.len() <= MAX_NEW_STEM_BYTES {
            return Self(format!("{stem}{suffix}"));
        }
        let start = &stem[..stem.floor_char_boundary(MAX_NEW_STEM_BYTES - 9)];
        Self(format!("{start}-{:08x}{suffix}", crc32fast::hash(stem.as_bytes())))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What the name says the log is.
    pub fn kind(&self) -> LogKind {
        split(&self.0).map_or(LogKind::SkillsPrompt, |(_, kind)| kind)
    }

    /// What a transcript's name has in common with those of its archives and sidecars.
    pub fn stem(&self) -> &str {
        split(&self.0).map_or(&self.0, |(stem, _)| stem)
    }

    /// The session id in the name. The header and the row are more reliable.
    pub fn session_id_hint(&self) -> &str {
        let stem = self.stem();
        let without_fork_time = stem.split_once("Z_").map_or(stem, |(_, id)| id);
        without_fork_time.split_once("-topic-").map_or(without_fork_time, |(id, _)| id)
    }

    /// The time in an archive's name.
    pub fn archived_at_ms(&self) -> Option<i64> {
        let (_reason, stamp) = self.0.rsplit_once(".jsonl.")?.1.split_once('.')?;
        clock::from_stamp(stamp)
    }

    /// Whether it is a copy that OpenClaw makes each time it repairs a file: `.bak-PID-TIME`.
    pub(crate) fn is_repair_copy(&self) -> bool {
        let is_number = |text: &str| text.parse::<u64>().is_ok();
        let suffix = self.0.rsplit_once(".jsonl.bak-").and_then(|(_, end)| end.split_once('-'));
        suffix.is_some_and(|(pid, time)| is_number(pid) && is_number(time))
    }

    /// The name that a session's transcript needs when the session is restored. OpenClaw renames a
    /// transcript as it deletes the session, so the last name that was seen can be an archive's.
    pub(crate) fn unarchived(&self) -> Self {
        if matches!(self.kind(), LogKind::Archive(_)) { self.transcript() } else { self.clone() }
    }

    /// The name of the live transcript that goes with this log.
    pub fn transcript(&self) -> Self {
        Self::from_stem(self.stem(), ".jsonl")
    }

    /// The name of the trajectory that goes with this log.
    pub fn trajectory(&self) -> Self {
        Self::from_stem(self.stem(), ".trajectory.jsonl")
    }

    /// The name under which this log is put aside at `at_ms`.
    pub fn archived(&self, reason: ArchiveReason, at_ms: i64) -> Self {
        let stamp = clock::to_stamp(at_ms);
        let suffix = match (self.kind(), reason) {
            (LogKind::Trajectory, _) => format!(".{stamp}.trajectory.jsonl"),
            (kind, _) if !kind.is_conversation() => format!(".{stamp}.quarantine"),
            (_, ArchiveReason::Reset) => format!(".jsonl.reset.{stamp}"),
            (_, ArchiveReason::Deleted) => format!(".jsonl.deleted.{stamp}"),
            (_, ArchiveReason::Backup) => format!(".jsonl.bak.{stamp}"),
        };
        Self::from_stem(&self.stem().replace('/', "-"), &suffix)
    }

    /// Like [`LogName::archived`], with the first time from `at_ms` on that gives a free name.
    pub(crate) fn archived_if_free<E>(
        &self,
        reason: ArchiveReason,
        at_ms: i64,
        is_taken: impl Fn(&Self) -> Result<bool, E>,
    ) -> Result<Self, E> {
        let mut at_ms = at_ms.clamp(0, clock::LATEST_MS / 2);
        while is_taken(&self.archived(reason, at_ms))? {
            at_ms += 1;
        }
        Ok(self.archived(reason, at_ms))
    }

    /// The name of the file that this log's quarantined bytes are exported to.
    pub fn quarantine(&self) -> Self {
        Self::from_stem(&self.0.replace('/', "-"), ".quarantine")
    }
}

impl fmt::Display for LogName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn is_skills_prompt(name: &str) -> bool {
    let is_hex = |text: &str, len: usize| {
        text.len() == len && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let parts = || name.strip_prefix(SKILLS_PROMPTS)?.strip_suffix(".txt")?.split_once('/');
    parts().is_some_and(|(folder, hash)| is_hex(folder, 2) && is_hex(hash, 64))
}

/// Whether a file of this name is a lock, or is still being written.
pub(crate) fn is_temporary(name: &str) -> bool {
    TEMPORARY.iter().any(|end| name.ends_with(end))
        || name.contains(".jsonl.lock")
        || name.contains(".jsonl.tmp")
}

/// The stem and the kind.
fn split(name: &str) -> Option<(&str, LogKind)> {
    // Nearly every name, and far quicker than the searches below.
    if let Some((stem, "jsonl")) = name.split_once('.') {
        return Some((stem, LogKind::Transcript));
    }
    let by_suffix = [
        (".quarantine", LogKind::Quarantine),
        (".trajectory-path.json", LogKind::TrajectoryPointer),
        (".trajectory.jsonl", LogKind::Trajectory),
    ];
    if let Some(found) =
        by_suffix.iter().find_map(|&(suffix, kind)| Some((name.strip_suffix(suffix)?, kind)))
    {
        return Some(found);
    }
    if let Some((stem, suffix)) = name.split_once(".jsonl.") {
        let reason = match suffix.split(['.', '-']).next()? {
            _ if is_temporary(name) => return None,
            _ if stem.ends_with(".trajectory") => return Some((stem, LogKind::Trajectory)),
            "reset" => ArchiveReason::Reset,
            "deleted" => ArchiveReason::Deleted,
            "bak" | "corrupt" | "pre" | "migrated" => ArchiveReason::Backup,
            _ => return None,
        };
        return Some((stem, LogKind::Archive(reason)));
    }
    let stem = name.strip_suffix(".jsonl")?;
    Some(
        stem.split_once(".checkpoint.")
            .map_or((stem, LogKind::Transcript), |(stem, _)| (stem, LogKind::Checkpoint)),
    )
}

#[cfg(test)]
mod tests {
    use super::ArchiveReason::*;
    use super::LogKind::*;
    use super::*;

    #[test]
    fn names_give_their_kind_and_session_id() {
        for (name, kind) in [
            ("s1.jsonl", Transcript),
            ("s1-topic-17.001.jsonl", Transcript),
            ("2026-01-02T03-04-05-678Z_s1.jsonl", Transcript),
            ("s1.jsonl.reset.2026-01-02T03-04-05Z", Archive(Reset)),
            ("s1.jsonl.deleted.2026-01-02T03-04-05.678Z.00ff", Archive(Deleted)),
            ("s1.jsonl.bak-12-34", Archive(Backup)),
            ("s1.jsonl.corrupt-1-abcd.jsonl", Archive(Backup)),
            ("s1.checkpoint.u.jsonl", Checkpoint),
            ("s1.trajectory.jsonl", Trajectory),
            ("s1.trajectory-path.json", TrajectoryPointer),
        ] {
            let parsed = LogName::parse(name).unwrap();
            assert_eq!((parsed.kind(), parsed.session_id_hint()), (kind, "s1"), "{name}");
        }
    }

    #[test]
    fn other_files_and_paths_are_no_logs() {
        for name in [
            "s.jsonl.lock",
            "s.jsonl.compact.u.tmp",
            "s.jsonl.deleted.2026-01-02T03-04-05Z.00ff.zst.u.stage",
            "s.jsonl.deleted.2026-01-02T03-04-05Z.00ff.u.jsonl-stage",
            "notes.txt",
            "../s.jsonl",
            "a\\s.jsonl",
        ] {
            assert_eq!(LogName::parse(name), None, "{name}");
        }
    }

    #[test]
    fn any_session_id_gives_a_plain_transcript_name_that_can_be_archived() {
        for id in ["../../etc/x", "a.trajectory", "a.jsonl.reset", "", &"é".repeat(500)] {
            let name = LogName::for_session(id);
            assert_eq!(
                LogName::parse(name.as_str()).map(|name| name.kind()),
                Some(Transcript),
                "{id}"
            );
            let archive = LogName::parse(name.archived(Reset, 1_234).as_str()).unwrap();
            assert_eq!((archive.archived_at_ms(), archive.transcript()), (Some(1_234), name));
        }
    }
}
