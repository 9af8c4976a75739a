//! Where a session stands with retention under any settings. A store indexes and counts rows by it.

use serde::{Deserialize, Serialize};

use crate::policy::KeyClass;
use crate::session::{Session, key};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Standing {
    Probe = 0,
    Automation = 1,
    /// One person's direct chat, which OpenClaw protects from 2026.9 on.
    Direct = 2,
    Conversation = 3,
    Archived = 4,
    Running = 5,
    Pinned = 6,
    ModelLocked = 7,
    Durable = 8,
}

impl Standing {
    pub const ALL: [Self; 9] = [
        Self::Probe,
        Self::Automation,
        Self::Direct,
        Self::Conversation,
        Self::Archived,
        Self::Running,
        Self::Pinned,
        Self::ModelLocked,
        Self::Durable,
    ];

    pub fn of(session: &Session) -> Self {
        Self::of_class(session, KeyClass::of(session))
    }

    pub fn of_class(session: &Session, class: KeyClass) -> Self {
        let row = &session.row;
        match class {
            KeyClass { protected: false, model_run: true, .. } => Self::Probe,
            KeyClass { protected: false, synthetic: true, .. } => Self::Automation,
            KeyClass { protected: false, .. } if is_direct_chat(&session.key) => Self::Direct,
            KeyClass { protected: false, .. } => Self::Conversation,
            _ if row.get("archivedAt").is_some() => Self::Archived,
            _ if row.text("status").as_deref() == Some("running") => Self::Running,
            _ if row.get("pinnedAt").is_some() => Self::Pinned,
            _ if row.flag("modelSelectionLocked") => Self::ModelLocked,
            _ => Self::Durable,
        }
    }

    pub fn is_automation(self) -> bool {
        matches!(self, Self::Probe | Self::Automation)
    }

    pub fn is_removable(self) -> bool {
        matches!(self, Self::Probe | Self::Automation | Self::Direct | Self::Conversation)
    }
}

/// Whether the key is `[<channel>:[<account>:]]direct:<peer>`, where the peer may hold colons.
fn is_direct_chat(key: &str) -> bool {
    let parts: Vec<&str> = key::split(key).map_or("", |(_, rest)| rest).split(':').collect();
    parts
        .iter()
        .take(3.min(parts.len() - 1))
        .any(|part| ["direct", "dm"].iter().any(|marker| part.eq_ignore_ascii_case(marker)))
}

/// How many rows have each standing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Census([u64; Standing::ALL.len()]);

impl Census {
    pub fn from_fn(count: impl Fn(Standing) -> u64) -> Self {
        Self(Standing::ALL.map(count))
    }

    pub fn of(&self, standing: Standing) -> u64 {
        self.0[standing as usize]
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn add(&mut self, standing: Standing) {
        self.0[standing as usize] += 1;
    }

    pub fn remove(&mut self, standing: Standing) {
        self.0[standing as usize] = self.of(standing).saturating_sub(1);
    }
}
