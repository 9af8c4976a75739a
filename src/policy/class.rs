//! What a key and its row say about a session.

use serde::Serialize;

use crate::session::{Session, key};

const SYNTHETIC_PREFIXES: [&str; 5] = ["subagent:", "acp:", "acp-bridge:", "hook:", "node:"];

/// The kind that a listing shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The key `global`.
    Global,
    /// The key `unknown`.
    Unknown,
    /// A scheduled job or one of its runs.
    Cron,
    /// Started by another session.
    SpawnChild,
    /// A group or a channel.
    Group,
    /// Anything else.
    Direct,
}

impl Kind {
    /// The kind of `session`.
    pub fn of(session: &Session) -> Self {
        match session.key.as_str() {
            "global" => Self::Global,
            "unknown" => Self::Unknown,
            key if is_cron(&key.to_lowercase()) => Self::Cron,
            _ if session.row.text("spawnedBy").is_some() => Self::SpawnChild,
            key if has_group_chat_type(session) || has_group_marker(key) => Self::Group,
            _ => Self::Direct,
        }
    }

    /// OpenClaw's word for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::Unknown => "unknown",
            Self::Cron => "cron",
            Self::SpawnChild => "spawn-child",
            Self::Group => "group",
            Self::Direct => "direct",
        }
    }
}

/// Which block of `session.resetByType` applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ResetType {
    /// Neither of the others.
    Direct,
    /// A group or a channel.
    Group,
    /// A thread or a Telegram topic.
    Thread,
}

/// The classes that retention and reset go by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyClass {
    /// A lasting conversation: the main session, a group, a channel or a thread.
    pub durable: bool,
    /// Durable, pinned, archived, locked to a model or running: safe from age, cap and budget
    /// under any configuration.
    pub protected: bool,
    /// Made by the runtime: a cron run, a hook, a subagent, a heartbeat or a probe.
    pub synthetic: bool,
    /// A one-off probe of a model.
    pub model_run: bool,
    /// Which reset rule applies.
    pub reset_type: ResetType,
}

impl KeyClass {
    /// The classes of `session`.
    pub fn of(session: &Session) -> Self {
        let lower = session.key.trim().to_lowercase();
        let agent_rest = key::split(&lower).map(|(_, rest)| rest);
        let rest = agent_rest.unwrap_or(&lower);
        let parts: Vec<&str> = rest.split(':').collect();

        let model_run = is_probe(&lower);
        let synthetic = model_run
            || is_cron(&lower)
            || SYNTHETIC_PREFIXES.iter().any(|prefix| rest.starts_with(prefix))
            || parts.len() == 1 && rest == "heartbeat"
            || parts[1..].contains(&"heartbeat");
        let thread = rest.rsplit_once(":thread:").is_some_and(|(_, id)| !id.trim().is_empty());
        let topic = is_telegram_topic(&parts);
        let room = matches!(parts[..], [channel, "group" | "channel", id, ..] if !channel.is_empty() && !id.is_empty());
        let shared_chat =
            matches!(session.chat_type().as_deref(), Some("group" | "channel" | "thread"));
        let durable = !synthetic
            && (lower == "global"
                || agent_rest == Some("main")
                || thread
                || topic
                || room
                || shared_chat);

        let row = &session.row;
        let protected = durable
            || row.get("pinnedAt").is_some()
            || row.get("archivedAt").is_some()
            || row.flag("modelSelectionLocked")
            || row.text("status").as_deref() == Some("running");
        let reset_type = if thread || topic {
            ResetType::Thread
        } else if has_group_chat_type(session) || has_group_marker(&lower) {
            ResetType::Group
        } else {
            ResetType::Direct
        };
        Self { durable, protected, synthetic, model_run, reset_type }
    }
}

fn is_cron(lower_key: &str) -> bool {
    key::split(lower_key).is_some_and(|(_, rest)| rest.starts_with("cron:"))
}

fn is_probe(lower_key: &str) -> bool {
    let Some((agent, rest)) = key::split(lower_key) else { return false };
    let Some(id) = rest.strip_prefix("explicit:model-run-") else { return false };
    !agent.contains(char::is_whitespace) && key::is_uuid(id)
}

fn is_telegram_topic(parts: &[&str]) -> bool {
    matches!(parts, ["telegram", "direct" | "dm" | "group", id, "topic", number]
        if !id.is_empty() && !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()))
}

fn has_group_chat_type(session: &Session) -> bool {
    matches!(session.row.text("chatType").as_deref(), Some("group" | "channel"))
}

fn has_group_marker(key: &str) -> bool {
    key.contains(":group:") || key.contains(":channel:")
}
