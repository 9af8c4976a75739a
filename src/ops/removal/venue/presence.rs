//! Looks for a running OpenClaw: by its locks, and by its port, since a lock can be out of sight.

use crate::mirror::Mirror;
use crate::openclaw::Install;
#[cfg(feature = "gateway")]
use crate::openclaw::wire::Client;
use crate::ops::Target;
use crate::{Refusal, Result};

/// Whether OpenClaw is using a target's source.
pub(crate) enum Presence {
    Absent,
    /// It is running, as the text describes, but cannot be asked to make a change.
    Running(String),
    #[cfg(feature = "gateway")]
    Gateway(Box<Client>),
}

/// Looks for a running OpenClaw. If it is there, a store that owned the sessions follows it from
/// now on.
pub(crate) fn look_for_openclaw(target: &Target) -> Result<Presence> {
    let Some(mirror) = &target.mirror else { return Ok(Presence::Absent) };
    let location = &mirror.location;
    let mut presence = Presence::Absent;
    let has_files = location.has_rows_file()?;
    let by_lock = mirror.running_process().or_else(|| location.process_in_turn());
    if let Some(install) = mirror.install.as_ref().filter(|_| !target.reach.never_connects)
        && (has_files || by_lock.is_some())
    {
        presence = ask_port(target, mirror, install)?;
    }
    if let (Presence::Absent, Some(process)) = (&presence, by_lock) {
        presence = Presence::Running(process.to_string());
    }
    if !matches!(presence, Presence::Absent)
        && has_files
        && let Some(store) = target.store()?
    {
        mirror.give_way(&store)?;
    }
    Ok(presence)
}

/// Fails if OpenClaw is running. This is for changes that cannot be made while it runs.
pub(crate) fn refuse_if_running(target: &Target) -> Result<()> {
    match look_for_openclaw(target)? {
        Presence::Absent => Ok(()),
        Presence::Running(how) => Err(Refusal::OpenClawRunning { how }.into()),
        #[cfg(feature = "gateway")]
        Presence::Gateway(client) => Err(super::gateway::is_in_the_way(&client)),
    }
}

#[cfg(feature = "gateway")]
fn ask_port(target: &Target, mirror: &Mirror, install: &Install) -> Result<Presence> {
    let (credentials, timeout) = (target.reach.credentials.clone(), target.reach.timeout);
    let client = Client::running_on(install, &mirror.location, credentials, timeout)?;
    Ok(client.map_or(Presence::Absent, |client| Presence::Gateway(Box::new(client))))
}

/// Without the client, whatever listens on the install's port has to count as its Gateway.
#[cfg(not(feature = "gateway"))]
fn ask_port(_: &Target, _: &Mirror, install: &Install) -> Result<Presence> {
    let port = crate::openclaw::wire::local_port(install)?;
    let open = port.filter(|&port| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    Ok(open.map_or(Presence::Absent, |port| Presence::Running(format!("running on port {port}"))))
}
