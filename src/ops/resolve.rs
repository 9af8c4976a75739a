//! Finds the session that a person means by a key, the end of a key, or a session id.

use std::collections::{BTreeSet, HashMap};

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
    match resolve_each(targets, &[given.to_owned()])?.pop().flatten() {
        Some(found) => Ok(found),
        None => Err(Error::NotFound(match near_keys(targets, given)?.join(" or ") {
            near if near.is_empty() => {
                format!("there is no session {given}; `clawstore sessions` lists the keys")
            }
            near => format!("there is no session {given}; did you mean {near}?"),
        })),
    }
}

/// What [`resolve`] finds for each of `names`, or `None`, at the cost of resolving one.
pub fn resolve_each<'t>(
    targets: &'t [Target],
    names: &[String],
) -> Result<Vec<Option<(&'t Target, Session)>>> {
    let mut found = vec![Vec::new(); names.len()];
    for target in targets {
        let fits = target.read(Scope::Rows, |view| look_up(&**view, target.agent_id(), names))?;
        for (index, fit, session) in fits {
            found[index].push((fit, target, session));
        }
    }
    names.iter().zip(found).map(|(given, found)| best_fit(given, found)).collect()
}

fn best_fit<'t>(
    given: &str,
    mut found: Vec<(Fit, &'t Target, Session)>,
) -> Result<Option<(&'t Target, Session)>> {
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
    Ok(found.pop().map(|(_, target, session)| (target, session)))
}

/// How well a session fits, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Fit {
    Exact,
    Short,
    OtherCase,
    SessionId,
}

/// The sessions that fit, each with the index of its name.
fn look_up(
    sessions: &dyn Sessions,
    agent_id: &str,
    names: &[String],
) -> Result<Vec<(usize, Fit, Session)>> {
    let forms = |given: &String| {
        let long = key::split(given.trim()).is_none();
        let long = long.then(|| (Fit::Short, format!("agent:{agent_id}:{}", given.trim())));
        [(Fit::Exact, given.clone())].into_iter().chain(long)
    };
    let keys = names.iter().flat_map(forms).map(|(_, key)| key).collect();
    let by_key = sessions.sessions(&keys, Detail::Brief)?;
    let (mut found, mut loose) = (Vec::new(), HashMap::<(Fit, String), Vec<usize>>::new());
    for (index, given) in names.iter().enumerate() {
        match forms(given).find_map(|(fit, key)| Some((fit, by_key.get(&key)?))) {
            Some((fit, session)) => found.push((index, fit, session.clone())),
            None => forms(given)
                .map(|(_, key)| (Fit::OtherCase, key::fold(&key)))
                .chain([(Fit::SessionId, given.trim().to_owned())])
                .for_each(|form| loose.entry(form).or_default().push(index)),
        }
    }
    if !loose.is_empty() {
        sessions.scan(Detail::Brief, &mut |session| {
            let id = session.session_id().map(|id| (Fit::SessionId, id.into_owned()));
            for form in id.into_iter().chain([(Fit::OtherCase, key::fold(&session.key))]) {
                let meant = loose.get(&form).into_iter().flatten();
                found.extend(meant.map(|&index| (index, form.0, session.clone())));
            }
            Ok(())
        })?;
    }
    Ok(found)
}

/// Nearest first.
fn near_keys(targets: &[Target], given: &str) -> Result<Vec<String>> {
    let (typed, mut near) = (rest_of(given.trim()).to_lowercase(), BTreeSet::new());
    let mut offer = |session: Session| {
        let rest = rest_of(&session.key).to_lowercase();
        if let Some(distance) = distance(&typed, &rest, session.session_id().as_deref()) {
            near.insert((distance, session.key));
            if near.len() > MAX_SUGGESTIONS {
                near.pop_last();
            }
        }
        Ok(())
    };
    for target in targets {
        target.read(Scope::Rows, |view| view.scan(Detail::Brief, &mut offer))?;
    }
    Ok(near.into_iter().map(|(_, key)| key).collect())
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
