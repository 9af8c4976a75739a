//! `session.maintenance`, and what it protects.

use serde::Serialize;
use serde_json::Value;

use super::Standing;
use super::units::{parse_duration_ms, parse_size_bytes};
use crate::policy::KeyClass;
use crate::session::clock::DAY_MS;
use crate::session::{LogKind, Session, SourceFormat, key};
use crate::{Error, Result};

/// 2026.8 wrote this schema, and 2026.9 later ones.
const LAST_SCHEMA_OF_2026_8: u32 = 19;

/// Whether retention removes anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MaintenanceMode {
    /// Only what a `--fix-*` flag asks for.
    Warn,
    /// Whatever the rules say.
    Enforce,
}

impl MaintenanceMode {
    /// Reads `session.maintenance.mode`.
    pub fn configured(setting: Option<&Value>) -> Result<Self> {
        let Some(value) = setting.filter(|value| !value.is_null()) else { return Ok(Self::Warn) };
        let mode = [Self::Warn, Self::Enforce].into_iter().find(|mode| value == mode.as_str());
        mode.ok_or_else(|| {
            Error::setting("session.maintenance.mode", format!("{value} is not warn or enforce"))
        })
    }

    /// Its name in the settings.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Warn => "warn",
            Self::Enforce => "enforce",
        }
    }
}

/// A limit on the bytes of one agent's sessions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DiskBudget {
    /// Past this, things are deleted outright.
    pub max_bytes: u64,
    /// Until no more than this is used.
    pub high_water_bytes: u64,
}

/// Why age, the cap and the disk budget leave a session alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Protection {
    /// The main session, a group, a channel or a thread.
    Durable,
    /// A direct chat of an install from 2026.9 or later.
    DirectChat,
    /// It has `pinnedAt`.
    Pinned,
    /// It has `archivedAt`.
    Archived,
    /// It has `modelSelectionLocked`.
    ModelLocked,
    /// Its status is `running`.
    Running,
    /// It is the active key, a custom `mainKey`, or within `preserveRecent`.
    InUse,
}

impl Protection {
    /// A few words for a person.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Durable => "main, group or thread",
            Self::DirectChat => "direct chat",
            Self::Pinned => "pinned",
            Self::Archived => "archived",
            Self::ModelLocked => "locked to a model",
            Self::Running => "running",
            Self::InUse => "active, main or recently used",
        }
    }
}

/// The retention settings of one install.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// `mode`. Unlike in OpenClaw, `warn` unless it is set.
    pub mode: MaintenanceMode,
    /// `pruneAfter`: 30 days.
    pub prune_after_ms: i64,
    /// `maxEntries`: 500, or 5000 for an install from 2026.9 or later.
    pub max_entries: u64,
    /// `resetArchiveRetention`: conversations are kept for ever unless it is set.
    pub archive_retention_ms: Option<i64>,
    /// `maxDiskBytes` and `highWaterBytes`.
    pub budget: Option<DiskBudget>,
    /// `preserveRecent`: conversations used this recently are protected.
    pub preserve_recent_ms: Option<i64>,
    pub(super) main_key: Option<String>,
    pub(super) dm_scope_is_main: bool,
    /// Direct chats are protected and archived rows do not count, so that changing tools never
    /// removes more than OpenClaw would have.
    pub(super) since_2026_9: bool,
}

impl Retention {
    /// Reads the configuration's `session` object, for an install whose source is in `format`.
    pub fn new(session: &Value, format: Option<SourceFormat>) -> Result<Self> {
        let since_2026_9 = matches!(format, Some(SourceFormat::Sqlite { schema }) if schema > LAST_SCHEMA_OF_2026_8);
        let settings = Settings(&session["maintenance"]);
        if !settings.0.is_null() && !settings.0.is_object() {
            return Err(Error::setting("session.maintenance", "it must be an object"));
        }
        let count = |text: &str| {
            text.parse::<f64>().ok().filter(|count| *count >= 1.0 && count.fract() == 0.0)
        };
        let max_bytes =
            settings.optional("maxDiskBytes", SIZE, parse_size_bytes)?.filter(|&bytes| bytes > 0);
        let high_water_bytes =
            settings.read("highWaterBytes", SIZE, parse_size_bytes)?.filter(|&bytes| bytes > 0);
        let prune_after_ms = settings.read("pruneAfter", DURATION, duration)?.or(settings.read(
            "pruneDays",
            DURATION,
            duration,
        )?);
        Ok(Self {
            mode: MaintenanceMode::configured(settings.0.get("mode"))?,
            prune_after_ms: prune_after_ms.unwrap_or(30 * DAY_MS),
            max_entries: settings
                .read("maxEntries", "a whole number above 0", count)?
                .map_or(if since_2026_9 { 5000 } else { 500 }, |count| count as u64),
            archive_retention_ms: settings.optional("resetArchiveRetention", DURATION, duration)?,
            budget: max_bytes.map(|max| DiskBudget {
                max_bytes: max.unsigned_abs(),
                high_water_bytes: high_water_bytes
                    .unwrap_or(max * 4 / 5)
                    .clamp(1, max)
                    .unsigned_abs(),
            }),
            preserve_recent_ms: settings.optional("preserveRecent", DURATION, duration)?,
            main_key: session["mainKey"].as_str().map(|main| main.trim().to_lowercase()),
            dm_scope_is_main: session["dmScope"].is_null() || session["dmScope"] == "main",
            since_2026_9,
        })
    }

    /// Why `session` is safe from age, the cap and the budget, if it is.
    pub fn protection(&self, session: &Session, now_ms: i64) -> Option<Protection> {
        let standing = Standing::of(session);
        self.protection_of(standing)
            .or_else(|| self.is_in_use(session, standing, now_ms).then_some(Protection::InUse))
    }

    pub(super) fn protection_of(&self, standing: Standing) -> Option<Protection> {
        match standing {
            Standing::Direct if self.since_2026_9 => Some(Protection::DirectChat),
            Standing::Probe | Standing::Automation | Standing::Direct | Standing::Conversation => {
                None
            }
            Standing::Archived => Some(Protection::Archived),
            Standing::Running => Some(Protection::Running),
            Standing::Pinned => Some(Protection::Pinned),
            Standing::ModelLocked => Some(Protection::ModelLocked),
            Standing::Durable => Some(Protection::Durable),
        }
    }

    pub(super) fn is_in_use(&self, session: &Session, standing: Standing, now_ms: i64) -> bool {
        let is_main = |main: &String| {
            key::split(&session.key).is_some_and(|(_, rest)| rest.to_lowercase() == *main)
        };
        let is_recent = |window_ms: i64| {
            let used_at_ms = session
                .updated_at_ms()
                .max(session.last_interaction_at_ms())
                .max(session.row.number("lastActivityAt"));
            !matches!(standing, Standing::Probe | Standing::Automation)
                && used_at_ms >= Some(now_ms - window_ms)
        };
        self.main_key.as_ref().is_some_and(is_main)
            || self.preserve_recent_ms.is_some_and(is_recent)
    }

    /// When something removed at `removed_at_ms` expires: a session, or else logs of these kinds.
    /// `None` means never.
    pub fn kept_until_ms(
        &self,
        session: Option<&Session>,
        mut kinds: impl Iterator<Item = LogKind>,
        removed_at_ms: i64,
    ) -> Option<i64> {
        let is_disposable = session
            .map_or_else(|| kinds.all(is_sidecar), |session| KeyClass::of(session).synthetic);
        let kept_ms = if is_disposable { self.prune_after_ms } else { self.archive_retention_ms? };
        Some(removed_at_ms.saturating_add(kept_ms))
    }

    /// The number of rows at which an ordinary write cuts a store back to the cap. The slack
    /// keeps every write from doing so.
    pub fn high_water_entries(&self) -> u64 {
        self.max_entries.saturating_add(if self.max_entries < 50 {
            1
        } else {
            self.max_entries.div_ceil(10).max(25)
        })
    }
}

/// Whether a log only accompanies a conversation.
pub(crate) fn is_sidecar(kind: LogKind) -> bool {
    matches!(kind, LogKind::Checkpoint | LogKind::Trajectory | LogKind::TrajectoryPointer)
}

const DURATION: &str = "a duration above 0, such as \"30d\" or \"1d12h\" (units: ms, s, m, h, d)";
const SIZE: &str = "a size such as \"500mb\" (units: b, kb, mb, gb, tb)";

fn duration(text: &str) -> Option<i64> {
    parse_duration_ms(text).filter(|&ms| ms > 0)
}

struct Settings<'v>(&'v Value);

impl Settings<'_> {
    fn read<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parsed = match &self.0[name] {
            Value::Null => return Ok(None),
            Value::String(text) => parse(text),
            Value::Number(number) => parse(&number.to_string()),
            _ => None,
        };
        let wrong = || {
            Error::setting(
                format!("session.maintenance.{name}"),
                format!("{} is not {expected}", self.0[name]),
            )
        };
        parsed.map(Some).ok_or_else(wrong)
    }

    /// For a setting that `false` turns off.
    fn optional<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        if self.0[name] == false { Ok(None) } else { self.read(name, expected, parse) }
    }
}
