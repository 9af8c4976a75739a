//! When a session expires, so that the next message starts a new generation.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use super::setting::Setting;
use super::{KeyClass, ResetType};
use crate::Result;
use crate::session::clock::{DAY_MS, HOUR_MS, MINUTE_MS};
use crate::session::{Row, Session, key};

const DEFAULT_HOUR: i64 = 4;

/// How far local time is ahead of UTC at an instant, in milliseconds.
pub type Zone = fn(i64) -> i64;

/// Why a session got a new generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResetReason {
    /// It began before the day's reset hour.
    Daily,
    /// No person had taken part for too long.
    Idle,
    /// Someone asked.
    Manual,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    None,
    Daily,
    Idle,
}

#[derive(Debug, Clone, Copy, Default)]
struct Block {
    mode: Option<Mode>,
    at_hour: Option<i64>,
    idle_minutes: Option<i64>,
}

/// The rule that applies to one session.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResetRule {
    /// The setting that it comes from, if any applies.
    pub setting: Option<String>,
    /// The local hour of the daily reset, if there is one.
    pub at_hour: Option<i64>,
    /// How long it may be idle, if there is a limit.
    pub idle_minutes: Option<i64>,
    /// What keeps it from expiring, whatever the rest says.
    pub exemption: Option<Exemption>,
}

/// Why a session never expires.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Exemption {
    /// It has `modelSelectionLocked`, which rules out a manual reset too.
    ModelLocked,
    /// A provider's command-line program holds the conversation, and no reset is configured.
    ProviderOwned,
}

/// How a session stands under its [`ResetRule`] at one instant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Freshness {
    /// The rule that has run out, or the earlier of two. `None` if the session is fresh.
    pub expired_by: Option<ResetReason>,
    /// The latest daily reset hour that has come.
    pub daily_reset_at_ms: Option<i64>,
    /// The daily reset hour after that.
    pub next_daily_reset_at_ms: Option<i64>,
    /// The last instant before it has been idle for too long.
    pub idle_expires_at_ms: Option<i64>,
}

/// The reset settings of one install.
///
/// ```
/// use clawstore::policy::{ResetReason, Resets};
/// use clawstore::session::{Row, Session};
///
/// let resets = Resets::new(&serde_json::json!({"reset": {"mode": "idle", "idleMinutes": 1}}))?;
/// let session = Session::new("agent:main:main", Row::parse(br#"{"lastInteractionAt":0}"#)?);
///
/// let expired_by = |now_ms| resets.rule(&session, None).freshness(&session, now_ms, |_| 0).expired_by;
/// assert_eq!((expired_by(60_000), expired_by(60_001)), (None, Some(ResetReason::Idle)));
/// # Ok::<(), clawstore::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Resets {
    base: Option<(String, Block)>,
    by_type: HashMap<String, Block>,
    by_channel: HashMap<String, Block>,
}

impl Block {
    fn read(block: &Setting<'_>) -> Result<Self> {
        let modes = [("none", Mode::None), ("daily", Mode::Daily), ("idle", Mode::Idle)];
        let hour = |value: &Value| whole(value).filter(|hour| (0..24).contains(hour));
        Ok(Self {
            mode: block.member("mode")?.choice(&modes)?,
            at_hour: block.member("atHour")?.read("a whole number from 0 to 23", hour)?,
            idle_minutes: idle_minutes(block)?,
        })
    }
}

fn whole(value: &Value) -> Option<i64> {
    value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64)
}

fn idle_minutes(parent: &Setting<'_>) -> Result<Option<i64>> {
    let minutes = |value: &Value| whole(value).filter(|&minutes| minutes > 0);
    parent.member("idleMinutes")?.read("a whole number above 0", minutes)
}

impl Resets {
    /// Reads the configuration's `session` object, which may be null.
    pub fn new(session: &Value) -> Result<Self> {
        let session = Setting::new("session", session);
        let blocks = |name: &str| -> Result<HashMap<String, Block>> {
            let set = session.member(name)?.members()?.into_iter();
            set.filter_map(|(name, block)| Some((name.trim().to_lowercase(), block.if_set()?)))
                .map(|(name, block)| Ok((name, Block::read(&block)?)))
                .collect()
        };
        let base = match session.member("reset")?.if_set() {
            Some(block) => Some(("session.reset".to_owned(), Block::read(&block)?)),
            None if session.member("resetByType")?.if_set().is_some() => None,
            None => idle_minutes(&session)?.map(|minutes| {
                let block =
                    Block { mode: Some(Mode::Idle), at_hour: None, idle_minutes: Some(minutes) };
                ("session.idleMinutes".to_owned(), block)
            }),
        };
        Ok(Self { base, by_type: blocks("resetByType")?, by_channel: blocks("resetByChannel")? })
    }

    /// The rule for a message that arrives on `channel`; without one, on the row's channel, or
    /// else the key's.
    pub fn rule(&self, session: &Session, channel: Option<&str>) -> ResetRule {
        let found = self
            .for_channel(session, channel)
            .or_else(|| self.for_type(session))
            .or_else(|| self.base.clone());
        let exemption = match found {
            _ if session.row.flag("modelSelectionLocked") => Some(Exemption::ModelLocked),
            None if is_provider_owned(&session.row) => Some(Exemption::ProviderOwned),
            _ => None,
        };
        let Some((setting, block)) = found else {
            return ResetRule { exemption, ..ResetRule::default() };
        };
        let mode = block.mode.unwrap_or(Mode::Daily);
        ResetRule {
            setting: Some(setting),
            at_hour: (mode == Mode::Daily).then(|| block.at_hour.unwrap_or(DEFAULT_HOUR)),
            idle_minutes: block.idle_minutes.filter(|_| mode != Mode::None),
            exemption,
        }
    }

    fn for_channel(&self, session: &Session, channel: Option<&str>) -> Option<(String, Block)> {
        if self.by_channel.is_empty() {
            return None;
        }
        let of_key = || Some(key::split(&session.key)?.1.split_once(':')?.0.into());
        let channel = channel.map(Into::into).or_else(|| session.last_channel()).or_else(of_key)?;
        let (name, block) = self.by_channel.get_key_value(&channel.trim().to_lowercase())?;
        Some((format!("session.resetByChannel.{name}"), *block))
    }

    fn for_type(&self, session: &Session) -> Option<(String, Block)> {
        if self.by_type.is_empty() {
            return None;
        }
        let names: &[&str] = match KeyClass::of(session).reset_type {
            ResetType::Direct => &["direct", "dm"],
            ResetType::Group => &["group"],
            ResetType::Thread => &["thread"],
        };
        let (name, own) = names.iter().find_map(|name| self.by_type.get_key_value(*name))?;
        let base = self.base.as_ref().map(|(_, block)| *block).unwrap_or_default();
        let block = Block {
            mode: own.mode.or(base.mode.filter(|&mode| mode != Mode::None)),
            at_hour: own.at_hour.or(base.at_hour),
            idle_minutes: own.idle_minutes.or(base.idle_minutes),
        };
        Some((format!("session.resetByType.{name}"), block))
    }
}

fn is_provider_owned(row: &Row) -> bool {
    let Some(provider) = row.text("providerOverride").or_else(|| row.text("modelProvider")) else {
        return false;
    };
    let provider = provider.trim().to_lowercase();
    let ids = [
        row.get("cliSessionBindings").and_then(|all| all.get(&provider)?.text("sessionId")),
        row.get("cliSessionIds").and_then(|all| all.text(&provider)),
        row.text("claudeCliSessionId").filter(|_| provider == "claude-cli"),
    ];
    ids.into_iter().flatten().any(|id| !id.trim().is_empty())
}

impl ResetRule {
    /// Whether a message at `now_ms` would find `session` expired. Times in the row that are
    /// negative or later than that are ignored.
    pub fn freshness(&self, session: &Session, now_ms: i64, zone: Zone) -> Freshness {
        if self.exemption.is_some() || (self.at_hour, self.idle_minutes) == (None, None) {
            return Freshness::default();
        }
        let past = |at_ms: Option<i64>| at_ms.filter(|at_ms| (0..=now_ms).contains(at_ms));
        let stored = |name: &str| past(session.row.number(name));
        let started_ms = (stored("sessionStartedAt").or(past(session.header_time_ms)))
            .or_else(|| stored("updatedAt"))
            .unwrap_or(0);
        let touched_ms = stored("lastInteractionAt").unwrap_or(started_ms);

        let (last_ms, next_ms) =
            self.at_hour.map(|hour| boundaries_around(now_ms, hour, zone)).unzip();
        let deadline_ms = self
            .idle_minutes
            .map(|minutes| touched_ms.saturating_add(minutes.saturating_mul(MINUTE_MS)));
        let expired_by = match (
            last_ms.filter(|&at_ms| started_ms < at_ms),
            deadline_ms.filter(|&at_ms| now_ms > at_ms),
        ) {
            (Some(daily_ms), idle_ms) if idle_ms.is_none_or(|idle_ms| daily_ms <= idle_ms) => {
                Some(ResetReason::Daily)
            }
            (_, idle_ms) => idle_ms.map(|_| ResetReason::Idle),
        };
        Freshness {
            expired_by,
            daily_reset_at_ms: last_ms,
            next_daily_reset_at_ms: next_ms,
            idle_expires_at_ms: deadline_ms,
        }
    }
}

/// The last time that the local clock struck `hour`, and the next.
fn boundaries_around(now_ms: i64, hour: i64, zone: Zone) -> (i64, i64) {
    let now_ms = now_ms.clamp(0, crate::session::clock::LATEST_MS);
    let today = (now_ms + zone(now_ms)).div_euclid(DAY_MS);
    let on = |day: i64| instant_of(day * DAY_MS + hour * HOUR_MS, zone);
    match on(today) {
        ahead_ms if ahead_ms > now_ms => (on(today - 1), ahead_ms),
        passed_ms => (passed_ms, on(today + 1)),
    }
}

/// When the local clock shows `wall_ms`. A time that it shows twice means the first, and one that
/// it skips is read with the offset from before the change.
fn instant_of(wall_ms: i64, zone: Zone) -> i64 {
    let offsets = [zone(wall_ms - DAY_MS), zone(wall_ms + DAY_MS)];
    wall_ms
        - offsets.into_iter().find(|&offset| zone(wall_ms - offset) == offset).unwrap_or(offsets[0])
}
