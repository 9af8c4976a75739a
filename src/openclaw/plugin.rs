//! Our plug-in as OpenClaw has it: its files, its installation, and the keys of its drafts.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Install, Program};
use crate::error::IoContext;
use crate::{Error, Result, platform};

const ID: &str = "clawstore";
const PLUGIN_DIR: [&str; 2] = ["clawstore", "plugin"];
const LOAD_PATHS: &str = "plugins.load.paths";
const ENABLED: &str = "plugins.entries.clawstore.enabled";
/// The start of a draft's key, after `agent:<id>:`. OpenClaw does not list sessions with such keys.
const DRAFT_PREFIX: &str = "internal-session-effects:clawstore-";

const SOURCES: [(&str, &str); 4] = [
    ("openclaw.plugin.json", include_str!("../../plugin/openclaw.plugin.json")),
    ("index.js", include_str!("../../plugin/index.js")),
    ("drafts.js", include_str!("../../plugin/drafts.js")),
    ("watcher.js", include_str!("../../plugin/watcher.js")),
];
const PACKAGE: &str = include_str!("../../plugin/package.json");

/// The key under which the plug-in builds the next transcript of the chat `key`.
#[cfg(feature = "gateway")]
pub(crate) fn draft_key(agent_id: &str, key: &str) -> String {
    let digest = data_encoding::HEXLOWER.encode(&crate::session::Digest::of(key).0);
    format!("agent:{agent_id}:{DRAFT_PREFIX}{digest}")
}

/// Whether `key` is a draft's. A draft is a partial copy of a conversation that we already have, so
/// it is neither listed nor kept.
pub(super) fn is_draft_key(key: &str) -> bool {
    crate::session::key::split(key).is_some_and(|(_, rest)| rest.starts_with(DRAFT_PREFIX))
}

/// Installs and removes the plug-in through OpenClaw's own commands.
pub(crate) struct PluginInstaller<'a> {
    pub program: Program<'a>,
    pub install: &'a Install,
}

impl PluginInstaller<'_> {
    /// Whether this release of OpenClaw can run the plug-in.
    pub fn is_supported(&self) -> Result<bool> {
        Ok(self.program.release()?.can_load_plugin())
    }

    /// Installs the plug-in, which is to run `binary`. Returns false if nothing had to change.
    pub fn install(&self, binary: &str, watch_args: &[String]) -> Result<bool> {
        let settings = json!({"binary": binary, "watchArgs": watch_args});
        let mut files = Vec::from_iter(SOURCES.map(|(name, text)| (name, text.to_owned())));
        files.push(("package.json", PACKAGE.replace("0.0.0", env!("CARGO_PKG_VERSION"))));
        files.push(("settings.js", format!("export default {settings};\n")));

        let packaged = packaged_dir(self.install);
        if let Ok(packaged) = packaged.canonicalize() {
            if Path::new(binary).starts_with(packaged) {
                let detail = "this clawstore is part of the plug-in that it would replace; \
                              install the command with `npm install -g`";
                return Err(Error::NoWatcher { detail: detail.into() });
            }
            // OpenClaw will not link a plug-in that it has from a package.
            self.program.run("plugins uninstall", &[ID, "--force"])?;
        }

        self.forget_earlier_places()?;
        let dir = plugin_dir(self.install);
        let has_file = |(name, text): &(&str, String)| {
            fs::read_to_string(dir.join(name)).is_ok_and(|found| found == *text)
        };
        let is_current = files.iter().all(has_file) && is_linked(&self.install.reloaded());
        if !is_current {
            write_files(&dir, &files)?;
            // The plug-in is linked rather than copied. A copy would go to `extensions/`, where
            // everything is loaded unless `plugins.allow` is set, and OpenClaw's audit warns of
            // that.
            let args = ["--link", &dir.to_string_lossy(), "--force", "--accept-capabilities"];
            self.program.run("plugins install", &args)?;
        }
        let is_switched_off = self.setting(ENABLED) == Some(false.into());
        if is_switched_off {
            self.program.run("plugins enable", &[ID, "--accept-capabilities"])?;
        }
        Ok(!is_current || is_switched_off)
    }

    /// Has the running Gateway load the plug-in again. With several agents, it gives them only the
    /// plug-ins that it had before an installation, so they lack `/undo` until this is done.
    pub fn reload(&self) -> Result<()> {
        self.program.run("plugins reload", &[ID]).map(drop)
    }

    /// A configuration from another machine can name the plug-in where it was there.
    fn forget_earlier_places(&self) -> Result<()> {
        let is_earlier = |path: &String| {
            let path = self.install.env().resolve(path);
            path.ends_with(PathBuf::from_iter(PLUGIN_DIR))
                && path != plugin_dir(self.install)
                && !path.exists()
        };
        let (earlier, kept): (Vec<_>, Vec<_>) =
            load_paths(&self.install.reloaded()).into_iter().partition(is_earlier);
        if !earlier.is_empty() {
            let args = [LOAD_PATHS, &json!(kept).to_string(), "--strict-json"];
            self.program.run("config set", &args)?;
        }
        Ok(())
    }

    /// Why OpenClaw will not load the plug-in when its Gateway starts, if it will not.
    pub fn obstacle(&self) -> Result<Option<String>> {
        let said = self.program.run("plugins inspect", &[ID, "--json"])?;
        let report: Value = serde_json::from_str(&said).unwrap_or_default();
        let plugin = &report["plugin"];
        if plugin["status"] == "loaded" {
            return Ok(None);
        }
        let reason =
            ["error", "activationReason", "status"].iter().find_map(|name| plugin[name].as_str());
        Ok(Some(reason.unwrap_or("it gives no reason").to_owned()))
    }

    /// Removes the plug-in, and what OpenClaw has noted of it in the configuration.
    pub fn uninstall(&self) -> Result<()> {
        if is_linked(&self.install.reloaded()) || packaged_dir(self.install).exists() {
            self.program.run("plugins uninstall", &[ID, "--force"])?;
        }
        let dir = plugin_dir(self.install);
        fs::remove_dir_all(&dir).if_present("remove", &dir)?;
        if self.setting("plugins.entries.clawstore").is_none() {
            return Ok(());
        }
        // A parent section that holds only our entry was made for it, so it is removed too.
        let holds_one =
            |name| self.setting(name).and_then(|it| it.as_object().map(|it| it.len())) == Some(1);
        let ours = match (holds_one("plugins"), holds_one("plugins.entries")) {
            (true, true) => "plugins",
            (false, true) => "plugins.entries",
            (_, false) => "plugins.entries.clawstore",
        };
        self.program.run("config unset", &[ours]).map(drop)
    }

    /// Reads a setting afresh, since OpenClaw's commands change the configuration.
    fn setting(&self, name: &str) -> Option<Value> {
        self.install.reloaded().config().get_lenient(name).cloned()
    }
}

fn load_paths(install: &Install) -> Vec<String> {
    let paths = install.config().get_lenient(LOAD_PATHS).and_then(Value::as_array);
    paths.into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect()
}

fn is_linked(install: &Install) -> bool {
    let dir = plugin_dir(install);
    load_paths(install).iter().any(|path| install.env().resolve(path) == dir)
}

/// Whether the plug-in's files are in place, and the configuration has the Gateway load them.
pub fn is_plugin_enabled(install: &Install) -> bool {
    (packaged_dir(install).exists() || (plugin_dir(install).exists() && is_linked(install)))
        && install.config().get_lenient(ENABLED) == Some(&true.into())
}

/// Whether the install has the plug-in, or what is left of it in the configuration.
pub(crate) fn has_plugin(install: &Install) -> bool {
    plugin_dir(install).exists()
        || packaged_dir(install).exists()
        || install.config().get_lenient("plugins.entries.clawstore").is_some()
}

fn plugin_dir(install: &Install) -> PathBuf {
    install.state_dir().join(PathBuf::from_iter(PLUGIN_DIR))
}

/// Where `openclaw plugins install` puts our npm package.
fn packaged_dir(install: &Install) -> PathBuf {
    install.state_dir().join("extensions").join(ID)
}

/// Writes the plug-in's files. OpenClaw must be able to read them even if we run as root, and must
/// never see a partial file.
fn write_files(dir: &Path, files: &[(&str, String)]) -> Result<()> {
    platform::private_dir().recursive(true).create(dir).at("create", dir)?;
    for made in [dir.parent().unwrap_or(dir), dir] {
        platform::give_to_parents_owner(made).at("set the owner of", made)?;
    }
    for (name, text) in files {
        let path = dir.join(name);
        let mut file = tempfile::NamedTempFile::new_in(dir).at("create", &path)?;
        file.write_all(text.as_bytes())
            .and_then(|()| platform::sync_file(file.as_file()))
            .and_then(|()| platform::give_to_parents_owner(file.path()))
            .at("write", &path)?;
        file.persist(&path).map_err(|failure| failure.error).at("write", &path)?;
    }
    Ok(())
}
