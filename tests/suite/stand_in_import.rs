//! Stands in for OpenClaw's import: a script that waits while the test writes the database.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::agent_database::AgentDatabaseWriter;
use crate::sandbox::{Run, Sandbox};

const SCRIPT: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
[ "$1" = --version ] && exec echo OpenClaw 2026.9.6
for index; do :; done
printf %s "$index" > "$HOME/asking" && mv "$HOME/asking" "$HOME/asked"
until [ -e "$HOME/answer" ]; do sleep 0.01; done
code=$(cat "$HOME/answer"); rm "$HOME/answer"
echo "the stand-in says $code" >&2
exit "$code"
"#;

/// Merges a staged index into the database, hazards included: a row overwrites the live one, and
/// events that a known id lacks are appended.
pub fn import(database: &AgentDatabaseWriter, index: &Path) {
    let rows: Map<String, Value> = serde_json::from_slice(&fs::read(index).unwrap()).unwrap();
    for (key, row) in rows {
        let id = row["sessionId"].as_str().unwrap();
        database.put_row(&key, id, &row.to_string());
        let events =
            fs::read_to_string(index.with_file_name(format!("{id}.jsonl"))).unwrap_or_default();
        let sql = "SELECT 1 FROM transcript_events WHERE session_id = ? AND event_json = ?";
        let is_new =
            |event: &&str| !database.sql.prepare(sql).unwrap().exists([id, event]).unwrap();
        events.lines().filter(is_new).for_each(|event| database.append(id, event));
    }
}

impl Sandbox {
    /// Runs a command whose `openclaw` calls `on_import` with the staged index, and exits with the
    /// code that this returns. `None` kills the command instead.
    pub fn run_importing(
        &self,
        args: &[&str],
        mut on_import: impl FnMut(&Path) -> Option<u8>,
    ) -> Run {
        self.write("bin/openclaw", SCRIPT);
        fs::set_permissions(self.path("bin/openclaw"), fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = self.command(args);
        command.env("PATH", self.path("bin")).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            if let Ok(index) = fs::read_to_string(self.path("asked")) {
                fs::remove_file(self.path("asked")).unwrap();
                let code = on_import(Path::new(&index));
                if code.is_none() {
                    child.kill().unwrap();
                }
                self.write("answering", code.unwrap_or(1).to_string());
                fs::rename(self.path("answering"), self.path("answer")).unwrap();
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        child.wait_with_output().unwrap().into()
    }

    /// Like [`Sandbox::ok`], with a working import into `database`.
    #[track_caller]
    pub fn ok_importing(&self, database: &AgentDatabaseWriter, args: &[&str]) -> Run {
        let import = |index: &Path| {
            import(database, index);
            Some(0)
        };
        self.run_importing(args, import).exits(0)
    }
}
