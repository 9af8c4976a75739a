//! Real SQLite writes each database, and says what a read of it should give.

mod damage;
mod format;
mod writers;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::Connection;
use tempfile::TempDir;

use super::file::companion;
use super::{Column, Database};
use crate::Result;

/// The columns of table `t`: name, number and body.
type Row = (String, i64, Option<Vec<u8>>);

struct Fixture {
    sql: Connection,
    path: PathBuf,
    folder: TempDir,
    random: fastrand::Rng,
}

impl Fixture {
    fn new(pragmas: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("test.sqlite");
        let sql = Connection::open(&path).unwrap();
        sql.busy_timeout(Duration::ZERO).unwrap();
        sql.execute_batch(&format!(
            "{pragmas}; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0;
             CREATE TABLE t (name TEXT, number INTEGER, body BLOB, PRIMARY KEY (name, number))"
        ))
        .unwrap();
        Self { sql, path, folder, random: fastrand::Rng::with_seed(7) }
    }

    fn in_wal_mode() -> Self {
        Self::new("PRAGMA page_size = 512; PRAGMA journal_mode = WAL")
    }

    fn run(&self, sql: &str) {
        self.sql.execute_batch(sql).unwrap();
    }

    /// Numbers have every width, and some names and bodies overflow.
    fn insert(&mut self, count: usize, max_body_bytes: usize) {
        self.run("SAVEPOINT batch");
        for _ in 0..count {
            let random = &mut self.random;
            let name_bytes = if random.u8(..10) == 0 { random.usize(..max_body_bytes) } else { 2 };
            let name = random.alphabetic().to_string().repeat(name_bytes);
            let number = random.i64(..) >> random.u32(..64);
            let mut body = vec![0; random.usize(..max_body_bytes) >> random.u32(..6)];
            random.fill(&mut body);
            let row = (name, number, (random.u8(..10) > 0).then_some(body));
            self.sql.execute("INSERT OR REPLACE INTO t VALUES (?, ?, ?)", row).unwrap();
        }
        self.run("RELEASE batch");
    }

    fn expected(&self) -> Vec<Row> {
        let mut query = self.sql.prepare("SELECT * FROM t ORDER BY rowid").unwrap();
        query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    }

    /// The files as a crash would leave them, without the `-shm`.
    fn copy(&self) -> PathBuf {
        let copy = self.folder.path().join("copy.sqlite");
        for suffix in ["", "-wal", "-journal"] {
            if companion(&self.path, suffix).exists() {
                fs::copy(companion(&self.path, suffix), companion(&copy, suffix)).unwrap();
            }
        }
        copy
    }
}

fn try_open(path: &Path) -> Result<Option<Database>> {
    Database::open(path, Duration::from_secs(30))
}

fn open(path: &Path) -> Database {
    try_open(path).unwrap().unwrap()
}

fn try_rows(database: &Database) -> Result<Vec<Row>> {
    let [name, number, body] = [0, 1, 2].map(Column::Stored);
    (database.rows(&database.table("t")?))
        .map(|row| {
            let row = row?;
            let key = (row.text(name)?.unwrap_or_default(), row.integer(number)?.unwrap_or(0));
            Ok((key.0, key.1, row.bytes(body)?.map(Into::into)))
        })
        .collect()
}

fn rows(database: &Database) -> Vec<Row> {
    try_rows(database).unwrap()
}

/// Why table `t` cannot be read.
fn refusal(path: &Path) -> String {
    try_open(path).and_then(|database| try_rows(&database.unwrap())).unwrap_err().to_string()
}
