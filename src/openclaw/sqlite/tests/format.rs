use std::io::Read;

use super::super::Record;
use super::*;

#[test]
fn rows_and_index_entries_equal_sqlites_at_every_page_size() {
    for (page_bytes, auto_vacuum) in (9..=16).map(|shift| (1_usize << shift, shift % 3)) {
        let mut fixture = Fixture::new(&format!(
            "PRAGMA page_size = {page_bytes}; PRAGMA auto_vacuum = {auto_vacuum}"
        ));
        fixture.insert(100 + 500_000 / page_bytes, page_bytes * 4);
        fixture.run("DELETE FROM t WHERE rowid % 3 = 0");
        fixture.insert(50, page_bytes * 4);
        let (database, mut expected) = (open(&fixture.path), fixture.expected());
        assert!(rows(&database) == expected, "{page_bytes}");

        expected.sort();
        let table = database.table("t").unwrap();
        let index = table.index(&["name", "number"]).unwrap();
        let [name, number, third] = [0, 1, 2].map(Column::Stored);
        let key = |entry: &Record<'_>| {
            (entry.text(name).unwrap().unwrap(), entry.integer(number).unwrap().unwrap())
        };
        let keys: Vec<_> = expected.iter().map(|row| (row.0.clone(), row.1)).collect();
        assert!(database.entries(index).map(|entry| key(&entry.unwrap())).eq(keys.clone()));
        for (at, wanted) in keys.iter().enumerate() {
            let mut entries = database.entries(index);
            let before = entries.seek(|entry| Ok(key(entry) < *wanted)).unwrap();
            assert!(before.as_ref().map(key).as_ref() == keys[..at].last());
            let rowid = entries.next().unwrap().unwrap().integer(third).unwrap().unwrap();
            let row = database.rows(&table).get(rowid).unwrap();
            let body = row.reader(third).unwrap().map(|mut reader| {
                let mut body = Vec::new();
                reader.read_to_end(&mut body).unwrap();
                body
            });
            assert!(key(&row) == *wanted && body == expected[at].2, "{page_bytes}");
        }
    }
}

#[test]
fn every_length_around_the_overflow_thresholds_is_read() {
    let fixture = Fixture::new("PRAGMA page_size = 512");
    fixture.run(
        "WITH RECURSIVE n(i) AS (VALUES (0) UNION ALL SELECT i + 1 FROM n WHERE i < 1600)
         INSERT INTO t SELECT '', i, CAST(substr(printf('%.*c', 1600, 'x'), 1, i) AS BLOB) FROM n",
    );
    assert!(rows(&open(&fixture.path)) == fixture.expected());
}

#[test]
fn columns_are_found_by_name_however_the_table_is_declared() {
    let fixture = Fixture::new("");
    let filler: String = (0..600).map(|n| format!("c{n} DEFAULT 'filler', ")).collect();
    for definition in [
        "(a, b)",
        "(\"B\" DECIMAL(1, 2) DEFAULT ',)', /* a, ( */ [a] CHECK (a IN (5, 6)) -- b, c\n)",
        "(a INTEGER NOT NULL PRIMARY KEY, `b` INTEGER) STRICT",
        "(b, a integer, CONSTRAINT named PRIMARY KEY (a DESC))",
        "(a INTEGER PRIMARY KEY DESC, b)",
        "(a INT PRIMARY KEY, b)",
        "(v AS (a + 1), a, s GENERATED ALWAYS AS (a + 2) STORED, 'b', \"primary\")",
        &format!("({filler} a, b)"),
    ] {
        fixture.run(&format!(
            "DROP TABLE IF EXISTS u; CREATE TABLE U {definition};
             INSERT INTO u (a, b) VALUES (5, -7); ALTER TABLE u ADD COLUMN later INTEGER"
        ));
        let database = open(&fixture.path);
        let table = database.table("u").unwrap();
        let row = database.rows(&table).next().unwrap().unwrap();
        let values = ["a", "b", "later"].map(|name| row.integer(table.column(name).unwrap()));
        assert_eq!(values.map(Result::unwrap), [Some(5), Some(-7), None], "{definition}");
    }
}

#[test]
fn an_index_is_offered_only_if_it_is_in_plain_order() {
    let fixture = Fixture::new("");
    for (definition, is_offered) in [
        ("(b UNIQUE, a, UNIQUE (b), PRIMARY KEY (a))", true),
        ("(b INTEGER PRIMARY KEY, a UNIQUE)", true),
        ("(b, a COLLATE NOCASE UNIQUE)", false),
        ("(b, a, UNIQUE (a DESC))", false),
    ] {
        fixture.run(&format!(
            "DROP TABLE IF EXISTS u; CREATE TABLE u {definition}; INSERT INTO u VALUES (1, 2)"
        ));
        let database = open(&fixture.path);
        let first = database.table("u").unwrap().index(&["a"]).map(|index| {
            database.entries(index).next().unwrap().unwrap().integer(Column::Stored(0)).unwrap()
        });
        assert_eq!(first, is_offered.then_some(Some(2)), "{definition}");
    }
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    assert!(refusal(&Fixture::new("PRAGMA encoding = 'UTF-16le'").path).contains("UTF-16"));
    let fixture = Fixture::new("");
    fixture.run("DROP TABLE t");
    assert!(refusal(&fixture.path).contains("table t is missing"));
    fixture.run("CREATE TABLE t (a PRIMARY KEY) WITHOUT ROWID");
    assert!(refusal(&fixture.path).contains("WITHOUT ROWID"));
    fs::write(&fixture.path, "{}").unwrap();
    assert!(refusal(&fixture.path).contains("not a SQLite database"));
    fs::write(&fixture.path, "").unwrap();
    assert!(try_open(&fixture.path).unwrap().is_none());
    fs::write(companion(&fixture.path, "-wal"), "data").unwrap();
    assert!(refusal(&fixture.path).contains("-wal"));
}

#[cfg(unix)]
#[test]
fn a_fifo_is_refused_without_waiting() {
    for suffix in ["", "-wal", "-shm", "-journal"] {
        let fixture = Fixture::new("");
        let fifo = companion(&fixture.path, suffix);
        fs::remove_file(&fifo).ok();
        assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        assert!(refusal(&fixture.path).starts_with("cannot open"), "{suffix}");
    }
}

#[cfg(unix)]
#[test]
fn the_log_is_found_beside_the_target_of_a_link() {
    let mut fixture = Fixture::in_wal_mode();
    fixture.insert(5, 100);
    let link = fixture.folder.path().join("link");
    std::os::unix::fs::symlink(&fixture.path, &link).unwrap();
    assert_eq!(rows(&open(&link)), fixture.expected());
}
