//! Has the [watcher](super::watch) run by itself from now on.

mod service;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use self::service::Service;
use super::watch::is_watched;
use crate::error::IoContext;
use crate::openclaw::{Install, PluginInstaller, Program, has_plugin, is_plugin_enabled};
use crate::store::{OsDisk, create_dirs};
use crate::{Error, Input, Result, platform};

/// How long a watcher may take to start or stop.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(100);

/// How to protect an install.
#[derive(Debug, Clone, Copy)]
pub struct Protect<'a> {
    /// The `clawstore` program that is to run, by its absolute path.
    pub binary: &'a Path,
    /// Where the watcher keeps a backup. With `None`, the directory of an earlier call is kept.
    pub backup: Option<&'a Path>,
    /// The `openclaw` program, in place of the one on `PATH`.
    pub openclaw: Option<&'a Path>,
}

/// What runs the watcher.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Runner {
    /// Our plug-in, for as long as the Gateway runs. It also gives the chat `/undo`.
    Plugin,
    /// systemd or launchd, as this file tells it to.
    Service(PathBuf),
}

/// How an install is protected.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Protection {
    /// What was set up.
    pub runner: Runner,
    /// Whether the same setup was in place already.
    pub was_in_place: bool,
    /// Whether a watcher runs now. Otherwise the Gateway is stopped, and will start one.
    pub is_watching: bool,
    /// Where the watcher keeps a backup.
    pub backup: Option<PathBuf>,
}

/// Sets up the plug-in, or a service if OpenClaw is too old for it or is not on this machine's
/// `PATH`. It can be repeated.
///
/// Fails with [`Error::NoWatcher`] unless a watcher then runs, or will when the Gateway starts.
pub fn protect(install: &Install, request: Protect<'_>) -> Result<Protection> {
    let backup = match request.backup {
        Some(dir) => Some(std::path::absolute(dir).at("find", dir)?),
        None => remembered_backup(install)?,
    };
    let binary = as_text(request.binary)?;
    let mut watch_args = Vec::new();
    if let Some(dir) = &backup {
        watch_args = vec!["--backup".to_owned(), as_text(dir)?];
    }
    // This comes first, so that a run that fails can be repeated without the option.
    remember_backup(install, backup.as_deref())?;
    let service = Service::of(install);
    let protection = match installer(install, request.openclaw)? {
        Some(installer) if installer.is_supported()? => {
            let was_in_place = !installer.install(&binary, &watch_args)?;
            if let Some(reason) = installer.obstacle()? {
                let detail = format!("OpenClaw does not load the plug-in: {reason}");
                return Err(Error::NoWatcher { detail });
            }
            // A service from before OpenClaw was upgraded would keep the plug-in's watcher from
            // starting.
            service.remove()?;
            let is_watching = install.running_process().is_some();
            if is_watching {
                installer.reload()?;
            }
            Protection { runner: Runner::Plugin, was_in_place, is_watching, backup }
        }
        _ => {
            service.start(&[vec![binary, "watch".to_owned()], watch_args].concat())?;
            let runner = Runner::Service(service.path());
            Protection { runner, was_in_place: false, is_watching: true, backup }
        }
    };
    if protection.is_watching && !wait_for_watcher(install, true)? {
        let log = if protection.runner == Runner::Plugin { "Gateway's" } else { "service's" };
        return Err(Error::NoWatcher {
            detail: format!("it has not started; the {log} log says why"),
        });
    }
    Ok(protection)
}

/// Removes whatever [`protect`] has set up, and returns it. The stores and backups stay.
pub fn unprotect(install: &Install, openclaw: Option<&Path>) -> Result<Vec<Runner>> {
    let mut removed = Vec::new();
    if has_plugin(install) {
        PluginInstaller { program: Program::find(openclaw, install)?, install }.uninstall()?;
        removed.push(Runner::Plugin);
    }
    let service = Service::of(install);
    if service.remove()? {
        removed.push(Runner::Service(service.path()));
    }
    remember_backup(install, None)?;
    if !removed.is_empty() {
        // A watcher that was started by hand keeps running. The caller reports that.
        wait_for_watcher(install, false)?;
    }
    Ok(removed)
}

/// Whether the plug-in is set up, and only waits for a stopped Gateway to start its watcher.
pub fn awaits_gateway(install: &Install) -> bool {
    is_plugin_enabled(install) && install.running_process().is_none()
}

/// `None` if no program was named and none is on `PATH`, as when OpenClaw runs in a container.
fn installer<'i>(
    install: &'i Install,
    named: Option<&Path>,
) -> Result<Option<PluginInstaller<'i>>> {
    match Program::find(named, install) {
        Ok(program) => Ok(Some(PluginInstaller { program, install })),
        Err(_) if named.is_none() && !has_plugin(install) => Ok(None),
        Err(missing) => Err(missing),
    }
}

/// Waits until a watcher is running or is gone, as `wanted` says. Returns `false` on a timeout.
fn wait_for_watcher(install: &Install, wanted: bool) -> Result<bool> {
    let began = Instant::now();
    while is_watched(install)? != wanted {
        if began.elapsed() > PATIENCE {
            return Ok(false);
        }
        std::thread::sleep(PAUSE);
    }
    Ok(true)
}

/// Converts a path to UTF-8, which the plug-in's settings and a service's definition both need.
fn as_text(path: &Path) -> Result<String> {
    let not_text =
        || Error::invalid(Input::Argument, format!("{} is not valid UTF-8", path.display()));
    path.to_str().map(str::to_owned).ok_or_else(not_text)
}

/// Holds the directory of the backup, so that running `protect` again does not end the backups.
fn backup_note(install: &Install) -> PathBuf {
    install.state_dir().join("clawstore/protect-backup")
}

fn remembered_backup(install: &Install) -> Result<Option<PathBuf>> {
    let note = backup_note(install);
    Ok(fs::read_to_string(&note).if_present("read", &note)?.map(PathBuf::from))
}

fn remember_backup(install: &Install, backup: Option<&Path>) -> Result<()> {
    let note = backup_note(install);
    let Some(dir) = backup else {
        return fs::remove_file(&note).if_present("remove", &note).map(drop);
    };
    create_dirs(&OsDisk, note.parent().unwrap_or(&note))?;
    let written = fs::write(&note, as_text(dir)?);
    written.and_then(|()| platform::give_to_parents_owner(&note)).at("write", &note)
}
