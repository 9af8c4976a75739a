//! Why a change was not made.

use std::path::PathBuf;

/// Why a call changed nothing, although nothing is wrong with its arguments.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each variant and field is")]
pub enum Refusal {
    #[error("these sessions belong to {owner}, which would not see the change")]
    NotOwner { owner: String },

    #[error(
        "this store is only a copy of OpenClaw's sessions, so OpenClaw would not see the change"
    )]
    OnlyACopy { agent_id: String },

    #[error("OpenClaw is using these sessions ({how})")]
    OpenClawRunning { how: String },

    #[error("OpenClaw's Gateway cannot be reached ({how})")]
    ContainerOutOfReach { how: String },

    #[error("OpenClaw's plug-in may be writing this store, and cannot be waited for ({how})")]
    LocksDoNotReach { how: String },

    #[error("only OpenClaw's Gateway can remove sessions from {}, and it is not running", database.display())]
    GatewayStopped { database: PathBuf },

    #[error("a Gateway answers at {url}, and clawstore cannot tell whether it uses {}", index.display())]
    GatewayUnidentified { url: String, index: PathBuf },

    #[error("OpenClaw's Gateway at {url} is using these sessions, and --store would bypass it")]
    GatewayBypassed { url: String },

    #[error("this needs OpenClaw's own command, and there is no program {}", program.display())]
    NoOpenClawProgram { program: PathBuf },

    #[error("{} is in the way of OpenClaw's import", index.display())]
    UnimportedIndex { index: PathBuf },

    #[error("{} is not inside an OpenClaw install, so OpenClaw cannot be asked to change it", database.display())]
    NoInstall { database: PathBuf },

    #[error(
        "agent {agent_id}'s sessions can be handed back only to a SQLite install, or to one with no sessions"
    )]
    NoDatabase { agent_id: String },

    #[error("this install has no Gateway configured")]
    NoGateway,

    #[error("secrets from the configuration or the environment are not sent to a given URL")]
    NoSecretForUrl,

    #[error("secrets from the configuration are not sent to OPENCLAW_GATEWAY_URL")]
    NoSecretForVariable,

    #[error("{url} would carry the secret over the network in the clear")]
    SecretInTheClear { url: String },

    #[error("{reason}")]
    PortUnusable { reason: String },

    #[error("the server needs a secret")]
    ServerNeedsSecret,

    #[error("{} is damaged, so clawstore cannot tell which transcripts are in use", path.display())]
    SourceIncomplete { path: PathBuf },

    #[error("{} is missing, so clawstore cannot tell which transcripts are in use", path.display())]
    SourceMissing { path: PathBuf },

    #[error("{} is missing, and clawstore knows the key of no lost chat, so nothing was restored", path.display())]
    KeysLost { path: PathBuf },

    #[error("{} is not a list of sessions: nothing in it has a sessionId or an updatedAt", path.display())]
    NotAnIndex { path: PathBuf },

    #[error("{} is not empty", dir.display())]
    NotEmpty { dir: PathBuf },

    #[error("{} is neither empty nor a backup of these sessions", dir.display())]
    NotOurBackup { dir: PathBuf },

    #[error("the backup in {} has {count} conversation(s) that this install lacks, so it was left as it is", dir.display())]
    OnlyInBackup { dir: PathBuf, count: u64 },

    #[error("a watcher is already running on this install")]
    AlreadyWatched,

    #[error("several agents are configured ({}) and none is the default", agents.join(", "))]
    NoDefaultAgent { agents: Vec<String> },

    #[error(
        "nothing was restored: the sessions of agent {agent_id} are safe in the store, which now owns them"
    )]
    TakenOver { agent_id: String },

    #[error("{key} is in use")]
    KeyInUse { key: String },

    #[error("{id} is the current session of {key}, so there is nothing to restore")]
    StillCurrent { id: String, key: String },

    #[error("{given} has no session key to go back to")]
    NoKey { given: String },

    #[error("there is nothing to undo in {key}")]
    NothingToUndo { key: String },

    #[error("{given} holds no conversation, so it cannot become a session")]
    NoConversation { given: String },

    #[error("{key} has only {count} turn(s) since it began or was last reset")]
    TooFewTurns { key: String, count: usize },

    #[error("OpenClaw's Gateway is running at {url}, and {problem}")]
    NoPlugin { url: String, problem: String, is_too_old: bool },

    #[error("a turn of {key} is still in progress")]
    TurnInProgress { key: String },

    #[error("{key} got a new message while this command ran")]
    WentOn { key: String },

    #[error("the transcript of {key} has no header")]
    NoHeader { key: String },

    #[error("the entries of {key} have no ids, which a summary has to name")]
    NoEntryIds { key: String },

    #[error("{key} was reset, rewound, scrubbed or compacted while the model worked")]
    Overtaken { key: String },

    #[error("the session has changed, so the purge would erase more than it showed you")]
    PlanOutdated,

    #[error(
        "no model is configured to write a summary: models.providers has no provider named `{provider}`"
    )]
    NoModel { provider: String },

    #[error("`{name}` is not a path inside {folder}")]
    BundleName { name: String, folder: &'static str },

    #[error("{} {problem}", path.display())]
    BundlePlace { path: PathBuf, problem: &'static str },
}
