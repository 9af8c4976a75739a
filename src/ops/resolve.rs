//! Finds the session that a person means by a key, the end of a key, or a session id.

use std::collections::BTreeSet;

use super::{Scope, Selection, Target};
use crate::session::{Detail, Session, Sessions, key};
use crate::{Error, Result};

const MAX_SUGGESTIONS: usize = 5;
/// A key is near if this many edits, or fewer in a short one, turn it into what was given.
const MAX_EDITS: usize = 3;
/// Comparing costs the product of two lengths, and nobody types a longer key by hand.
const MAX_TYPED_BYTES: usize = 200;

impl Selection {
    /// The agent that `given` names, if it is a whole key and no selector chose another.
    pub fn or_agent_of(self, given: &str) -> Self {
        match (self, key::split(given.trim())) {
            (Self::Default, Some((agent, _))) => Self::AnyAgent(agent.to_owned()),
            (chosen, _) => chosen,
        }
    }
}

/// The session that `given` means, with a brief row, and the target that has it.
///
/// The first of these that exists wins: the key as given; with `agent:<id>:` before it; either in
/// another case; the session whose current id it is. Fails with [`Error::NotFound`], which
/// suggests near keys, or with [`Error::Invalid`] if several sessions fit equally well.
pub fn resolve<'t>(targets: &'t [Target], given: &str) -> Result<(&'t Target, Session)> {
    let (mut found, mut near) = (Vec::new(), BTreeSet::new());
    for target in targets {
        let lookup = target.read(Scope::Rows, |view| look_up(&**view, target.agent_id(), given))?;
        found.extend(lookup.found.into_iter().map(|(fit, session)| (fit, target, session)));
        near.extend(lookup.near);
    }
    let best = found.iter().map(|(fit, ..)| *fit).min();
    found.retain(|(fit, ..)| Some(*fit) == best);
    if found.len() > 1 {
        let name = |(_, target, session): &(_, &Target, Session)| {
            format!("{} (agent {})", session.key, target.agent_id())
        };
        let mut names: Vec<_> = found.iter().map(name).collect();
        names.sort();
        names.truncate(MAX_SUGGESTIONS);
        return Err(Error::Invalid(format!(
            "{given} could mean {}; give the exact key, or choose with --agent or --store",
            names.join(" or ")
        )));
    }
    found.pop().map(|(_, target, session)| (target, session)).ok_or_else(|| {
        let near: Vec<_> = near.into_iter().take(MAX_SUGGESTIONS).map(|(_, key)| key).collect();
        Error::NotFound(match near.is_empty() {
            true => format!("there is no session {given}; `clawstore sessions` lists the keys"),
            false => format!("there is no session {given}; did you mean {}?", near.join(" or ")),
        })
    })
}

/// How well a session fits, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    Short,
    OtherCase,
    SessionId,
}

#[derive(Default)]
struct Lookup {
    found: Vec<(Fit, Session)>,
    /// The nearest keys, each with its distance.
    near: BTreeSet<(usize, String)>,
}

fn look_up(sessions: &dyn Sessions, agent_id: &str, given: &str) -> Result<Lookup> {
    let trimmed = given.trim();
    let long = key::split(trimmed).is_none().then(|| format!("agent:{agent_id}:{trimmed}"));
    let mut lookup = Lookup::default();
    for (fit, key) in [(Fit::Exact, Some(given)), (Fit::Short, long.as_deref())] {
        if let Some(key) = key
            && let Some(session) = sessions.session(key, Detail::Brief)?
        {
            lookup.found.push((fit, session));
            return Ok(lookup);
        }
    }

    let folded: Vec<String> = long.as_deref().into_iter().chain([given]).map(key::fold).collect();
    let typed = rest_of(trimmed).to_lowercase();
    sessions.scan(Detail::Brief, &mut |session| {
        let (rest, id) = (rest_of(&session.key).to_lowercase(), session.session_id());
        if rest.trim() == typed && folded.contains(&key::fold(&session.key)) {
            lookup.found.push((Fit::OtherCase, session));
        } else if id.as_deref() == Some(trimmed) {
            lookup.found.push((Fit::SessionId, session));
        } else if let Some(distance) = distance(&typed, &rest, id.as_deref()) {
            lookup.near.insert((distance, session.key));
            if lookup.near.len() > MAX_SUGGESTIONS {
                lookup.near.pop_last();
            }
        }
        Ok(())
    })?;
    Ok(lookup)
}

fn rest_of(key: &str) -> &str {
    key::split(key).map_or(key, |(_, rest)| rest)
}

/// `None` unless `typed` could be a slip for `rest`, a part of it, or the start of the id.
fn distance(typed: &str, rest: &str, session_id: Option<&str>) -> Option<usize> {
    if typed.is_empty() || typed.len() > MAX_TYPED_BYTES {
        return None;
    }
    let allowed = typed.len().div_ceil(4).min(MAX_EDITS);
    let edits = (typed.len().abs_diff(rest.len()) <= allowed)
        .then(|| strsim::osa_distance(typed, rest))
        .filter(|&edits| edits <= allowed);
    let is_part = rest.contains(typed) || session_id.is_some_and(|id| id.starts_with(typed));
    edits.or_else(|| is_part.then_some(MAX_EDITS + rest.len()))
}
