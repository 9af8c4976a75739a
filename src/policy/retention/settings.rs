//! `session.maintenance`, and what it protects.

use serde::Serialize;
use serde_json::Value;

use super::Standing;
use super::units::{parse_duration_ms, parse_size_bytes};
use crate::Result;
use crate::policy::Setting;
use crate::session::SourceFormat;
use crate::session::clock::DAY_MS;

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
    /// Reads the value of `session.maintenance.mode`.
    pub fn configured(value: Option<&Value>) -> Result<Self> {
        let setting = Setting::new("session.maintenance.mode", value.unwrap_or(&Value::Null));
        let modes = [Self::Warn, Self::Enforce].map(|mode| (mode.as_str(), mode));
        Ok(setting.choice(&modes)?.unwrap_or(Self::Warn))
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
#[non_exhaustive]
pub enum Protection {
    /// The main session, a group, a channel or a thread.
    Durable,
    /// A chat with someone on a chat service, in an install that uses SQLite.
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
    /// It was restored within `pruneAfter`.
    Restored,
}

impl Protection {
    /// A few words for a person.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Durable => "main, group or thread",
            Self::DirectChat => "direct chat on a service such as Telegram",
            Self::Pinned => "pinned",
            Self::Archived => "archived",
            Self::ModelLocked => "locked to a model",
            Self::Running => "running",
            Self::InUse => "active, main or recently used",
            Self::Restored => "recently restored",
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
    /// `maxEntries`: 500, or 5000 for an install that uses SQLite.
    pub max_entries: u64,
    /// `resetArchiveRetention`: conversations are kept for ever unless it is set.
    pub archive_retention_ms: Option<i64>,
    /// `maxDiskBytes` and `highWaterBytes`.
    pub budget: Option<DiskBudget>,
    /// `preserveRecent`: conversations used this recently are protected.
    pub preserve_recent_ms: Option<i64>,
    /// `archiveDashboardAfter`: 7 days, for an install that uses SQLite.
    pub archive_dashboard_after_ms: Option<i64>,
    pub(super) main_key: Option<String>,
    pub(super) dm_scope_is_main: bool,
    /// 2026.8 and 2026.9.4 write one schema, so every database gets the later, gentler rules:
    /// chats are protected, conversations are archived in place, and archived rows do not count.
    pub(crate) follows_2026_9: bool,
}

impl Retention {
    /// Reads the configuration's `session` object, for an install whose source is in `format`.
    pub fn new(session: &Value, format: Option<SourceFormat>) -> Result<Self> {
        let follows_2026_9 = matches!(format, Some(SourceFormat::Sqlite { .. }));
        let settings = Setting::new("session", session).member("maintenance")?;
        let read = |name: &str, expected: &str, parse: fn(&str) -> Option<i64>| {
            settings.member(name)?.read(expected, |value| match value {
                Value::String(text) => parse(text),
                Value::Number(number) => parse(&number.to_string()),
                _ => None,
            })
        };
        let is_off = |name: &str| session["maintenance"][name] == false;
        let unless_off = |name: &str, expected: &str, parse| {
            if is_off(name) { Ok(None) } else { read(name, expected, parse) }
        };

        let is_set = |&bytes: &i64| bytes > 0;
        let max_bytes = unless_off("maxDiskBytes", SIZE, parse_size_bytes)?.filter(is_set);
        let high_water_bytes = read("highWaterBytes", SIZE, parse_size_bytes)?.filter(is_set);
        let budget = max_bytes.map(|max| DiskBudget {
            max_bytes: max.unsigned_abs(),
            high_water_bytes: high_water_bytes.unwrap_or(max * 4 / 5).clamp(1, max).unsigned_abs(),
        });
        let prune_after_ms =
            read("pruneAfter", DURATION, duration)?.or(read("pruneDays", DURATION, duration)?);
        let default_cap = if follows_2026_9 { 5000 } else { 500 };
        let dashboards = "archiveDashboardAfter";
        let archive_dashboard_after_ms = if follows_2026_9 && !is_off(dashboards) {
            read(dashboards, DURATION, parse_duration_ms)?.or(Some(7 * DAY_MS)).filter(is_set)
        } else {
            None
        };
        settings.member("mode")?;
        Ok(Self {
            mode: MaintenanceMode::configured(session["maintenance"].get("mode"))?,
            prune_after_ms: prune_after_ms.unwrap_or(30 * DAY_MS),
            max_entries: read("maxEntries", COUNT, count)?.map_or(default_cap, i64::unsigned_abs),
            archive_retention_ms: unless_off("resetArchiveRetention", DURATION, duration)?,
            budget,
            preserve_recent_ms: unless_off("preserveRecent", DURATION, duration)?,
            archive_dashboard_after_ms,
            main_key: session["mainKey"].as_str().map(|main| main.trim().to_lowercase()),
            dm_scope_is_main: session["dmScope"].is_null() || session["dmScope"] == "main",
            follows_2026_9,
        })
    }

    pub(crate) fn protection_of(&self, standing: Standing) -> Option<Protection> {
        match standing {
            Standing::Direct if self.follows_2026_9 => Some(Protection::DirectChat),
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

    /// The same, for taking stock without measuring rows.
    pub(crate) fn without_budget(&self) -> Self {
        Self { budget: None, ..self.clone() }
    }

    /// How long the trash keeps automation and sidecars if `is_disposable`, or else conversations.
    /// `None` means for ever.
    pub(crate) fn trash_life_ms(&self, is_disposable: bool) -> Option<i64> {
        if is_disposable { Some(self.prune_after_ms) } else { self.archive_retention_ms }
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

const DURATION: &str = "a duration above 0, such as \"30d\" or \"1d12h\" (units: ms, s, m, h, d)";
const SIZE: &str = "a size such as \"500mb\" (units: b, kb, mb, gb, tb)";
const COUNT: &str = "a whole number above 0";

fn duration(text: &str) -> Option<i64> {
    parse_duration_ms(text).filter(|&ms| ms > 0)
}

fn count(text: &str) -> Option<i64> {
    text.parse::<f64>().ok().filter(|count| *count >= 1.0 && count.fract() == 0.0).map(|n| n as i64)
}
