//! One listing across several targets.

use std::path::PathBuf;

use super::{Scope, Target};
use crate::Result;
use crate::session::{Newest, PageBuilder, Query, Session, key};

/// A session in a [`Listing`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    /// The agent in its key, else its target's.
    pub agent_id: String,
    /// The session, with a brief row.
    pub session: Session,
}

/// One page of the sessions of several targets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Listing {
    /// For each target, the file or directory that was read.
    pub paths: Vec<PathBuf>,
    /// The page.
    pub sessions: Vec<Listed>,
    /// How many sessions match, on every page.
    pub total_count: u64,
}

/// Answers `query` as if the targets were one.
pub fn list(targets: &[Target], query: &Query) -> Result<Listing> {
    // With several targets, any of them could hold all the rows that come before the page.
    let from_the_top = Query { offset: 0, limit: query.limit.map(|_| query.depth()), ..*query };
    let (each, merged) =
        if targets.len() == 1 { (*query, Query::default()) } else { (from_the_top, *query) };
    let (mut listing, mut merged) = (Listing::default(), PageBuilder::new(&merged));
    for target in targets {
        let (path, page) =
            target.read(Scope::Rows, |view| Ok((target.path_of(view), view.list(&each)?)))?;
        tracing::debug!(?path, matches = page.total_count, "listed");
        listing.paths.push(path);
        listing.total_count += page.total_count;
        for session in page.sessions {
            let agent_id = key::split(&session.key)
                .map_or_else(|| target.agent_id().to_owned(), |(agent, _)| key::agent_id(agent));
            merged.add(Newest {
                updated_at_ms: session.updated_at_ms(),
                key: session.key.clone(),
                item: Listed { agent_id, session },
            });
        }
    }
    listing.sessions = merged.into_parts().0.map(|found| found.item).collect();
    Ok(listing)
}
