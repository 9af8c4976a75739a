//! Where a message came from.

use crate::session::key;

/// The account of an origin or a binding that names none.
pub(crate) const DEFAULT_ACCOUNT: &str = "default";

/// What kind of chat a [`Peer`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PeerKind {
    /// One person.
    Direct,
    /// A group chat.
    Group,
    /// A room or a channel.
    Channel,
}

impl PeerKind {
    /// Reads OpenClaw's word for it, in any case. `dm` means `direct`.
    pub fn parse(word: &str) -> Option<Self> {
        match word.trim().to_ascii_lowercase().as_str() {
            "direct" | "dm" => Some(Self::Direct),
            "group" => Some(Self::Group),
            "channel" => Some(Self::Channel),
            _ => None,
        }
    }

    /// OpenClaw's word for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Group => "group",
            Self::Channel => "channel",
        }
    }
}

/// The other side of a chat.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    /// A person, a group or a room.
    pub kind: PeerKind,
    /// The channel's id for it.
    pub id: String,
}

/// The chat that a message arrived in.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    /// The chat service, such as `telegram`.
    pub channel: String,
    /// Which of the agent's accounts on that service received it.
    pub account_id: Option<String>,
    /// `None` for a chat that only the operator can reach, such as the web chat.
    pub peer: Option<Peer>,
    /// The room that a thread belongs to, where threads have ids of their own.
    pub parent_peer: Option<Peer>,
    /// A Discord server.
    pub guild_id: Option<String>,
    /// A Slack or Teams workspace.
    pub team_id: Option<String>,
    /// The sender's roles in the guild.
    pub member_role_ids: Vec<String>,
    /// A thread within the chat.
    pub thread_id: Option<String>,
    /// A Telegram topic within the chat.
    pub topic_id: Option<String>,
}

impl Origin {
    /// A chat with one person.
    pub fn direct(channel: &str, peer_id: &str) -> Self {
        Self::with_peer(channel, PeerKind::Direct, peer_id)
    }

    /// A group chat.
    pub fn group(channel: &str, group_id: &str) -> Self {
        Self::with_peer(channel, PeerKind::Group, group_id)
    }

    fn with_peer(channel: &str, kind: PeerKind, id: &str) -> Self {
        let peer = Some(Peer { kind, id: id.to_owned() });
        Self { channel: channel.to_owned(), peer, ..Self::default() }
    }

    /// The channel as keys and settings spell it.
    pub(crate) fn channel_id(&self) -> String {
        trimmed(Some(&self.channel)).unwrap_or("unknown").to_lowercase()
    }

    /// The account as keys and settings spell it.
    pub(crate) fn account(&self) -> String {
        account_id(self.account_id.as_deref().unwrap_or_default())
    }

    pub(crate) fn kind(&self) -> PeerKind {
        self.peer.as_ref().map_or(PeerKind::Direct, |peer| peer.kind)
    }

    pub(crate) fn peer_id(&self) -> Option<&str> {
        trimmed(self.peer.as_ref().map(|peer| &peer.id))
    }

    pub(crate) fn thread(&self) -> Option<&str> {
        trimmed(self.thread_id.as_ref())
    }

    pub(crate) fn topic(&self) -> Option<&str> {
        trimmed(self.topic_id.as_ref())
    }
}

/// `None` if it is absent or blank.
pub(super) fn trimmed(id: Option<&String>) -> Option<&str> {
    id.map(|id| id.trim()).filter(|id| !id.is_empty())
}

pub(crate) fn account_id(given: &str) -> String {
    key::path_safe_id(given)
        .filter(|id| !matches!(id.as_str(), "__proto__" | "prototype" | "constructor"))
        .unwrap_or_else(|| DEFAULT_ACCOUNT.to_owned())
}
