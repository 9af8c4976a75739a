//! Finds out whether OpenClaw's Gateway is running on a target's source.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Client, Credentials, Endpoint};
use crate::ops::{Owner, Target};
use crate::{Error, Result};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

impl Client {
    /// The Gateway through which a change to `target` has to go, if OpenClaw is the owner and its
    /// Gateway reports this very source. A copy of an install has the original's port and secret.
    ///
    /// Only a port that the install declares, or that a lock file names, is tried. If something
    /// answers there and cannot be identified this fails, since the files may well be in use.
    pub fn owning(
        target: &Target,
        given: Credentials,
        timeout: Option<Duration>,
    ) -> Result<Option<Self>> {
        match target.install().and_then(|install| Endpoint::local(install, given).transpose()) {
            Some(endpoint) if target.owner()? != Owner::Store => {
                Self::keeping(target, &endpoint?, timeout)
            }
            _ => Ok(None),
        }
    }

    /// The Gateway at `endpoint`, unless there is none or it keeps another install's sessions.
    pub(super) fn keeping(
        target: &Target,
        endpoint: &Endpoint,
        timeout: Option<Duration>,
    ) -> Result<Option<Self>> {
        let (Some(install), Some(location)) = (target.install(), target.location()) else {
            return Ok(None);
        };
        let Some(mut client) =
            Self::connect_if_listening(endpoint, timeout.or(Some(PROBE_TIMEOUT)))?
        else {
            return Ok(None);
        };
        let reported = reported_paths(&client.call("health", &json!({}))?);
        client.timeout = timeout;
        let source = [Some(location.index().to_owned()), location.database()?];
        if source
            .iter()
            .flatten()
            .filter_map(|path| real(path))
            .any(|path| reported.contains(&path))
        {
            return Ok(Some(client));
        }
        let state_dir = real(install.state_dir());
        let is_elsewhere =
            |path: &PathBuf| state_dir.as_ref().is_none_or(|dir| !path.starts_with(dir));
        if !reported.is_empty() && reported.iter().all(is_elsewhere) {
            tracing::debug!(%endpoint, ?reported, "the Gateway of another install");
            return Ok(None);
        }
        Err(Error::refused(
            format!(
                "a Gateway answers at {endpoint}, and it cannot be told whether it uses {}",
                location.index().display()
            ),
            "stop that Gateway, or run clawstore where it sees the same paths; nothing was changed",
        ))
    }
}

/// Those that exist here. One that does not may be this source, as a container sees it.
fn reported_paths(health: &Value) -> Vec<PathBuf> {
    let agents = health["agents"].as_array().into_iter().flatten();
    let paths = agents.chain([health]).filter_map(|agent| agent["sessions"]["path"].as_str());
    paths.map(Path::new).filter(|path| path.is_absolute()).filter_map(real).collect()
}

/// Without symbolic links. The file itself is absent until an agent's first session.
fn real(path: &Path) -> Option<PathBuf> {
    let by_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(by_folder)
}
