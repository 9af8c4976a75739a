//! What was asked for and is not there.

use std::path::PathBuf;

/// The thing that does not exist.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each variant and field is")]
pub enum Missing {
    /// `near` has the keys that may have been meant, nearest first.
    #[error("there is no session {given}{}", suggestion(near))]
    Session { given: String, near: Vec<String> },

    #[error("{given} was removed")]
    RemovedSession { given: String },

    #[error("{given} is not in the trash")]
    InTrash { given: String },

    #[error("there is no session or transcript {given}, not even in the trash")]
    Anywhere { given: String },

    #[error("the trash has nothing from the run `{id}`")]
    Run { id: String },

    #[error("no cleanup, deletion or archiving is left to undo")]
    AnyRun,

    #[error("{key} has no transcript")]
    Transcript { key: String },

    #[error("{key} has no generation with the sessionId {session_id}")]
    Generation { key: String, session_id: String },

    #[error("there is no transcript named {name}")]
    Log { name: String },

    #[error("{log} has no record {record}; it has {count}")]
    Record { log: String, record: usize, count: usize },

    #[error("agent {id} is not configured; the configured agents are: {}", agents.join(", "))]
    Agent { id: String, agents: Vec<String> },

    #[error("a binding sends this chat to agent {id}, which is not configured; the configured agents are: {}", agents.join(", "))]
    BoundAgent { id: String, agents: Vec<String> },

    #[error("no binding names an agent for this, and none of {} is the default", agents.join(", "))]
    Binding { agents: Vec<String> },

    #[error("there is no store in {}", dir.display())]
    Store { dir: PathBuf },
}

fn suggestion(near: &[String]) -> String {
    if near.is_empty() { String::new() } else { format!("; did you mean {}?", near.join(" or ")) }
}

impl Missing {
    pub(crate) fn session(key: &str) -> Self {
        Self::Session { given: key.to_owned(), near: Vec::new() }
    }

    pub(crate) fn log(name: impl ToString) -> Self {
        Self::Log { name: name.to_string() }
    }
}
