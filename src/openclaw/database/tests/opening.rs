use std::path::Path;

use super::*;

#[test]
fn a_selector_names_a_database_and_a_folder_of_archives() {
    for (selector, database, folder) in [
        (
            "x/agents/a/sessions/sessions.json",
            "x/agents/a/agent/openclaw-agent.sqlite",
            "x/agents/a/sessions",
        ),
        ("x/sessions/sessions.json", "x/sessions/openclaw-agent.sqlite", "x/sessions"),
        ("x/my.store.json", "x/my.store.sqlite", "x"),
        ("own.sqlite", "own.sqlite", "."),
    ] {
        let path = AgentDatabase::default_path(selector.as_ref());
        assert_eq!(path, Path::new(database));
        assert_eq!(AgentDatabase::archive_folder(&path), Path::new(folder));
    }
}

#[test]
fn the_default_layout_and_an_explicit_database_are_located_unopened() {
    let (_state, writer) = create(23);
    let (path, selector) = (writer.path.clone(), writer.sessions_folder.join("sessions.json"));
    drop(writer);
    fs::write(&path, "no database").unwrap();
    let locate = || [&selector, &path].map(|given| AgentDatabase::locate(given, "main").unwrap());
    assert_eq!(locate(), [Some(path.clone()), Some(path.clone())]);
    fs::remove_file(&path).unwrap();
    assert_eq!(locate(), [None, None]);
}

#[test]
fn agents_that_share_a_selector_each_find_their_own_database() {
    let folder = TempDir::new().unwrap();
    let at = |name: &str| folder.path().join(name);
    for (name, owner) in [("s.sqlite", "a"), ("s.b.sqlite", "other"), ("s.b.2.sqlite", "b")] {
        AgentDatabaseWriter::create_at(&at(name), owner, 23);
    }
    let locate = |agent_id| AgentDatabase::locate(&at("s.json"), agent_id);
    assert_eq!(locate("a").unwrap(), Some(at("s.sqlite")));
    assert_eq!(locate("c").unwrap(), None);
    fs::write(at("s.sqlite"), "damaged").unwrap();
    assert_eq!(locate("b").unwrap(), Some(at("s.b.2.sqlite")));
    assert_unreadable(locate("a"), "not a SQLite database");
}

#[test]
fn only_a_new_or_early_database_may_lack_sessions() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.sqlite");
    let sql = rusqlite::Connection::open(&path).unwrap();
    let open_after = |statements| {
        sql.execute_batch(statements).unwrap();
        AgentDatabase::open(&path, &suspected(), &Findings::default())
    };
    for statements in
        ["", "PRAGMA journal_mode = WAL", "CREATE TABLE t (a); PRAGMA user_version = 1"]
    {
        assert!(open_after(statements).unwrap().is_none(), "{statements}");
    }
    assert_unreadable(open_after("PRAGMA user_version = 0"), "session_nodes");
}

#[test]
fn a_later_schema_is_read_by_name_with_a_finding() {
    let (_state, writer) = create(24);
    ["0", "1", "2"].iter().for_each(|event| writer.append("s", event));
    writer.run(
        "ALTER TABLE transcript_events RENAME TO old;
         CREATE TABLE transcript_events AS
             SELECT event_zstd, 'new' AS extra, event_json, seq, session_id FROM old ORDER BY seq DESC",
    );
    assert_eq!(read_only_log(&writer).unwrap(), ["0", "1", "2"]);
    let database = open(&writer);
    assert_eq!(database.schema_version(), 24);
    assert_eq!(codes(&database), ["database_schema_newer"]);
}

#[test]
fn a_schema_that_lacks_a_table_or_column_is_refused_by_its_name() {
    for (change, name) in [
        ("ALTER TABLE session_nodes RENAME entry_json TO entry", "entry_json"),
        ("ALTER TABLE transcript_events RENAME event_zstd TO packed", "event_zstd"),
        ("DROP TABLE session_transcript_cold_archives", "session_transcript_cold_archives"),
    ] {
        let (_state, writer) = create(24);
        writer.run(change);
        assert_unreadable(
            AgentDatabase::open(&writer.path, &suspected(), &Findings::default()),
            name,
        );
    }
}

#[test]
fn rows_are_listed_without_placeholders_and_without_reading_other_tables() {
    let (_state, writer) = create(19);
    let row = format!(r#"{{"label":"{}"}}"#, "x".repeat(35_000));
    writer.put_row("kept", "s1", &row);
    writer.put_row("placeholder", "s2", "{}");
    writer.run(
        "PRAGMA writable_schema = ON;
         UPDATE sqlite_schema SET rootpage = 99999 WHERE tbl_name NOT IN ('session_nodes', 'schema_meta')",
    );
    let mut rows = Vec::new();
    let visit = |node: crate::openclaw::database::Node| {
        rows.push(format!("{} {} {:?}", node.key, node.session_id, node.row.unwrap()));
        Ok(())
    };
    open(&writer).scan_rows(&|_, _| crate::session::Detail::Whole, &|_| true, visit).unwrap();
    assert_eq!(rows, [format!("kept s1 {row}")]);
}
