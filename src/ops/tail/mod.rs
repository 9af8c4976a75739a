//! What sessions have been doing, and what they do next.

mod cursor;
mod event;
mod follow;

use std::time::{Duration, SystemTime};

pub use self::event::Activity;
pub(super) use self::event::is_event;
use self::follow::Follower;
pub(super) use self::follow::trajectory_names;
use super::{Scope, Target};
use crate::session::{Detail, Digest, Newest, Session, Version};
use crate::{Error, Result, store};

/// A commit can become visible a while after the file's last change. So a store is still read at
/// this many polls after one, and from then on at one poll in this many.
const POLLS_TO_SETTLE: u32 = 20;

/// Reads the activity of some sessions. Between calls it holds no file, lock or transaction.
#[derive(Debug)]
pub struct Tail {
    sessions: Vec<Followed>,
}

#[derive(Debug)]
struct Followed {
    target: Target,
    follower: Follower,
    pulse: Pulse,
    quiet_polls: u32,
}

/// What `stat` says of the files that a session's activity would be written to.
#[derive(Debug, Default, PartialEq, Eq)]
struct Pulse {
    store: Option<SystemTime>,
    source: Option<Digest>,
    logs: Vec<Option<Version>>,
}

impl Tail {
    /// How often to [poll](Tail::poll).
    pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

    /// Of the session `key`.
    pub fn of(target: &Target, key: &str) -> Self {
        Self { sessions: vec![Followed::new(target, key.to_owned())] }
    }

    /// Of the sessions that are running, newest first, or else of the newest. `None` if there are
    /// no sessions.
    pub fn of_busiest(targets: &[Target]) -> Result<Option<Self>> {
        let mut all = Vec::new();
        for target in targets {
            all.extend(target.read(Scope::Rows, |view| {
                let (mut running, mut newest) = (Vec::new(), None::<Newest<_>>);
                view.scan(Detail::Brief, &mut |session| {
                    let item = (is_running(&session), target);
                    let found =
                        Newest { updated_at_ms: session.updated_at_ms(), key: session.key, item };
                    match item {
                        (true, _) => running.push(found),
                        _ if newest.as_ref().is_some_and(|newest| *newest < found) => {}
                        _ => newest = Some(found),
                    }
                    Ok(())
                })?;
                Ok(running.into_iter().chain(newest))
            })?);
        }
        all.sort();
        match all.iter().any(|found| found.item.0) {
            true => all.retain(|found| found.item.0),
            false => all.truncate(1),
        }
        let sessions: Vec<_> =
            all.into_iter().map(|found| Followed::new(found.item.1, found.key)).collect();
        Ok((!sessions.is_empty()).then_some(Self { sessions }))
    }

    /// The last `count` activities of each session, one session after another. Call it first.
    pub fn recent(&mut self, count: usize) -> Result<Vec<Activity>> {
        let mut found = Vec::new();
        for session in &mut self.sessions {
            found.extend(session.advance(count)?);
        }
        Ok(found)
    }

    /// What has happened since the last call, across resets too. While nothing has, it costs a
    /// few `stat` calls.
    pub fn poll(&mut self) -> Result<Vec<Activity>> {
        let mut found = Vec::new();
        for session in &mut self.sessions {
            match session.poll() {
                // The next poll tries again.
                Err(Error::SourceChanged { .. } | Error::Busy { .. }) => {
                    session.pulse = Pulse::default()
                }
                outcome => found.extend(outcome?),
            }
        }
        Ok(found)
    }
}

impl Followed {
    fn new(target: &Target, key: String) -> Self {
        let (target, follower) = (target.clone(), Follower::new(key));
        Self { target, follower, pulse: Pulse::default(), quiet_polls: 0 }
    }

    fn advance(&mut self, keep: usize) -> Result<Vec<Activity>> {
        let (follower, found) = self.target.read(Scope::Session(&self.follower.key), |view| {
            // A read that starts again must not have moved on.
            let mut follower = self.follower.clone();
            follower.advance(view, keep).map(|found| (follower, found))
        })?;
        self.follower = follower;
        Ok(found)
    }

    fn poll(&mut self) -> Result<Vec<Activity>> {
        let mut pulse =
            Pulse { store: store::modified(self.target.store_dir()), ..Pulse::default() };
        if let Some(location) = self.target.location() {
            pulse.source = Some(location.fingerprint()?);
            let versions = self.follower.logs().map(|log| location.file_version(log));
            pulse.logs = versions.collect::<Result<_>>()?;
        }
        self.quiet_polls = if pulse == self.pulse { self.quiet_polls.wrapping_add(1) } else { 0 };
        self.pulse = pulse;
        let is_due =
            self.quiet_polls < POLLS_TO_SETTLE || self.quiet_polls.is_multiple_of(POLLS_TO_SETTLE);
        match self.quiet_polls == 0 || (self.pulse.store.is_some() && is_due) {
            true => self.advance(usize::MAX),
            false => Ok(Vec::new()),
        }
    }
}

fn is_running(session: &Session) -> bool {
    let states =
        [session.row.get("status"), session.row.get("acp").and_then(|acp| acp.get("state"))];
    states.into_iter().flatten().any(|state| state.is_str("running"))
}
