//! Puts sessions into OpenClaw's database by running OpenClaw's own import on them.
//!
//! They are staged beside the database. In the default layout OpenClaw looks for no index there, so
//! one that a kill leaves behind does not keep its Gateway from starting. The exception is an agent
//! that has no database yet: see [`Importer::index`].

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{IndexWriter, Install, Location, index_member};
use crate::error::IoContext;
use crate::session::{Chunk, Chunks, Header, Json, LogName, Row, Session, lines};
use crate::{Error, Refusal, Result, platform};

/// Lists each staged file with its time of modification, so that a later command can remove them.
/// The time tells them from a file that someone else has since put under the same name.
const LIST_NAME: &str = ".clawstore-staged";
/// Where a file is written, beside the list, until it has been listed.
const SCRATCH_NAME: &str = ".clawstore-staging";
/// The sessions folder of the default layout, as seen from the list.
const USUAL_FOLDER: &str = "../sessions/";
const MAX_QUOTED_CHARS: usize = 400;

/// The `openclaw` program, and the agent that it is to import into.
pub(crate) struct Importer<'a> {
    program: PathBuf,
    install: &'a Install,
    location: &'a Location,
}

/// Sessions that wait to be imported. Dropping it removes their files.
pub(crate) struct Staging<'a> {
    location: &'a Location,
    index: PathBuf,
    list: File,
    rows: Vec<u8>,
    row_ends: Vec<usize>,
}

impl<'a> Importer<'a> {
    /// Uses `program`, or else the `openclaw` on `PATH`.
    pub fn find(
        program: Option<&Path>,
        install: &'a Install,
        location: &'a Location,
    ) -> Result<Self> {
        let wanted = program.unwrap_or(Path::new("openclaw"));
        let missing = |_| Refusal::NoOpenClawProgram { program: wanted.to_owned() };
        Ok(Self { program: which::which(wanted).map_err(missing)?, install, location })
    }

    /// Starts staging. The caller holds a lock that keeps other imports away until the result is
    /// dropped.
    pub fn stage(&self) -> Result<Staging<'a>> {
        clear_staged(self.location)?;
        let (index, list) = (self.index(), list_path(self.location));
        if index.exists() {
            return Err(Refusal::UnimportedIndex { index }.into());
        }
        for dir in [&index, &list].into_iter().filter_map(|file| file.parent()) {
            platform::private_dir().recursive(true).create(dir).at("create", dir)?;
            platform::give_to_parents_owner(dir).at("set the owner of", dir)?;
        }
        let list = create_new(&list)?;
        Ok(Staging { location: self.location, index, list, rows: Vec::new(), row_ends: Vec::new() })
    }

    /// Where the staged index goes. If there is no database yet, OpenClaw assumes that an index
    /// beside it is the default agent's, and would make a stray database for any other agent. Such
    /// an agent's index therefore goes in the usual sessions folder.
    fn index(&self) -> PathBuf {
        let default_agent = self.install.config().agents().ok().and_then(|agents| agents.default);
        let is_default = default_agent.as_deref() == Some(self.location.agent_id());
        if self.location.agent_dir().is_some()
            && !is_default
            && !self.location.database_path().exists()
        {
            self.location.index().to_owned()
        } else {
            staged_index(self.location)
        }
    }

    /// Runs the import. The caller has to read the database afterwards to learn what was imported.
    pub fn import(&self, mut staging: Staging<'_>) -> Result<()> {
        let index = staging.write_index()?;
        let mut command = Command::new(&self.program);
        command
            .args(["doctor", "--session-sqlite", "import", "--json", "--session-sqlite-agent"])
            .args([self.location.agent_id(), "--session-sqlite-store"])
            .arg(index)
            .env("OPENCLAW_STATE_DIR", self.install.state_dir())
            .env("OPENCLAW_CONFIG_PATH", self.install.config().path());
        platform::run_as_owner_of(self.install.state_dir(), &mut command);
        let output = command.stdin(Stdio::null()).output().at("run", &self.program)?;
        if output.status.success() {
            return Ok(());
        }
        let report = Json::parse(&output.stdout).map(Json::to_value).unwrap_or_default();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let said = (report["targets"][0]["issues"][0]["message"].as_str())
            .or(report["error"]["message"].as_str())
            .or(stderr.trim().lines().next_back());
        let said = String::from_iter(said.unwrap_or("no reason").chars().take(MAX_QUOTED_CHARS));
        Err(Error::ImportFailed { detail: format!("{said} ({})", output.status) })
    }
}

impl Staging<'_> {
    /// Adds `session`, with `transcript` under the session id in its row.
    pub fn add(&mut self, mut session: Session, transcript: Option<Chunks<'_>>) -> Result<()> {
        session.row.remove("sessionFile");
        if let Some((id, chunks)) = session.session_id().zip(transcript) {
            let name = LogName::for_session(&id);
            let (path, mut file) = self.create_scratch()?;
            let mut is_first = true;
            for chunk in chunks {
                let Chunk::Data(data) = chunk? else { continue };
                let first = lines(&data).next().filter(|_| std::mem::take(&mut is_first));
                let is_header =
                    |line: &&[u8]| Header::of(Json::scanned(line.trim_ascii())).is_some();
                let old_header = first.filter(is_header).unwrap_or_default();
                if !old_header.is_empty() {
                    let mut header = Row::parse(old_header)?;
                    header.set("id", &*id);
                    file.write_all(&[header.as_bytes(), b"\n"].concat()).at("write", &path)?;
                } else if first
                    .is_some_and(|line| Json::scanned(line.trim_ascii()).get("id").is_some())
                {
                    // Without a header, the import does not keep the entries as they are.
                    let at_ms = session.updated_at_ms().unwrap_or_default();
                    writeln!(file, "{}", Header::new_record(&id, at_ms)).at("write", &path)?;
                }
                file.write_all(&data[old_header.len()..]).at("write", &path)?;
            }
            self.put_in_place(file, name.as_str())?;
        }
        self.rows.extend(index_member(&session));
        self.row_ends.push(self.rows.len());
        Ok(())
    }

    fn create_scratch(&self) -> Result<(PathBuf, BufWriter<File>)> {
        let path = list_path(self.location).with_file_name(SCRATCH_NAME);
        create_new(&path).map(|file| (path, BufWriter::new(file)))
    }

    /// Lists the scratch file, and then gives it its `name`.
    fn put_in_place(&mut self, mut file: BufWriter<File>, name: &str) -> Result<()> {
        let list = list_path(self.location);
        let scratch = list.with_file_name(SCRATCH_NAME);
        file.flush().at("write", &scratch)?;
        // Windows settles a file's time only when it is closed.
        drop(file);
        let path = self.index.with_file_name(name);
        if path.exists() {
            return Err(Refusal::UnimportedIndex { index: path }.into());
        }
        let time_ns = modified_ns(&scratch).at("look at", &scratch)?;
        let folder = if list.parent() == path.parent() { "" } else { USUAL_FOLDER };
        self.list.write_all(format!("{time_ns} {folder}{name}\n").as_bytes()).at("write", &list)?;
        fs::rename(&scratch, &path).at("rename", &scratch)
    }

    /// Writes the index. That is done last, so that it exists for as short a time as possible.
    fn write_index(&mut self) -> Result<PathBuf> {
        let (path, file) = self.create_scratch()?;
        let (mut writer, mut start) = (IndexWriter::new(file), 0);
        for &end in &self.row_ends {
            writer.add(&self.rows[std::mem::replace(&mut start, end)..end]).at("write", &path)?;
        }
        let file = writer.finish().at("write", &path)?;
        let index = self.index.clone();
        self.put_in_place(file, &index.file_name().unwrap_or_default().to_string_lossy())?;
        Ok(index)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // The list stays if this fails, and the next command tries again.
        _ = clear_staged(self.location);
    }
}

fn create_new(path: &Path) -> Result<File> {
    let file =
        platform::private_file().write(true).create_new(true).open(path).at("create", path)?;
    platform::give_to_parents_owner(path).at("set the owner of", path).map(|()| file)
}

/// The path of an index that OpenClaw would import into this agent's database.
fn staged_index(location: &Location) -> PathBuf {
    match location.database_path() {
        path if path.ends_with("openclaw-agent.sqlite") => path.with_file_name("sessions.json"),
        path if location.names_database() => path.with_extension("json"),
        _ => location.index().to_owned(),
    }
}

fn list_path(location: &Location) -> PathBuf {
    staged_index(location).with_file_name(LIST_NAME)
}

/// Whether an import is under way, or was cut short.
pub(crate) fn has_staged(location: &Location) -> bool {
    list_path(location).exists()
}

/// Removes what an import has staged, and the copies that OpenClaw has made of it. The caller holds
/// the lock that keeps imports away.
pub(crate) fn clear_staged(location: &Location) -> Result<()> {
    let list = list_path(location);
    let Some(text) = fs::read_to_string(&list).if_present("read", &list)? else { return Ok(()) };
    let parse = |line| {
        let (time_ns, name) = str::split_once(line, ' ')?;
        Some((name, time_ns.parse::<u64>().ok()?))
    };
    let staged = Vec::from_iter(text.lines().filter_map(parse));
    let remove = |path: &Path| fs::remove_file(path).if_present("remove", path).map(drop);
    // Backwards, so that the index goes before its transcripts.
    for &(name, time_ns) in staged.iter().rev() {
        let path = list.with_file_name(name);
        if modified_ns(&path).ok() == Some(time_ns) {
            remove(&path)?;
        }
    }

    // OpenClaw moves each imported file to `<key>.<name>.imported-<time>`. No later deletion would
    // reach those copies, so they are removed here.
    let times: HashMap<_, _> =
        staged.iter().map(|&(name, time)| (name.trim_start_matches(USUAL_FOLDER), time)).collect();
    let time_if_ours = |file: &str| {
        let (front, _) = file.rsplit_once(".imported-")?;
        front.match_indices('.').find_map(|(at, _)| times.get(&front[at + 1..]).copied())
    };
    for entry in location.import_archive().iter().flat_map(fs::read_dir).flatten().flatten() {
        if let Some(time_ns) = time_if_ours(&entry.file_name().to_string_lossy())
            && modified_ns(&entry.path()).ok() == Some(time_ns)
        {
            remove(&entry.path())?;
        }
    }
    remove(&list.with_file_name(SCRATCH_NAME))?;
    remove(&list)
}

fn modified_ns(path: &Path) -> std::io::Result<u64> {
    path.metadata()?.modified().map(platform::to_ns)
}
