use super::*;

fn read_everything(path: &Path) -> Result<()> {
    let Some(database) = try_open(path)? else { return Ok(()) };
    let table = database.table("t")?;
    if let Some(index) = table.index(&["name", "number"]) {
        let (mut entries, mut rows) = (database.entries(index), database.rows(&table));
        entries.seek(|entry| Ok(entry.text(Column::Stored(0))?.as_deref() < Some("C")))?;
        for entry in entries {
            rows.get(entry?.integer(Column::Stored(2))?.unwrap_or(0))?;
        }
    }
    try_rows(&database).map(drop)
}

#[test]
fn changed_bytes_never_panic_or_hang() {
    let mut fixture = Fixture::new("PRAGMA page_size = 512");
    fixture.insert(60, 1500);
    let (copy, mut random) = (fixture.copy(), fastrand::Rng::with_seed(1));
    let (whole, mut refused) = (fs::read(&copy).unwrap(), 0);
    let page_count = whole.len() / 512;
    for _ in 0..1500 {
        let mut bytes = whole.clone();
        for _ in 0..4 {
            // Headers and pointers are at the start of a page.
            let at = random.usize(..page_count) * 512 + (random.usize(..512) >> random.u32(..7));
            bytes[at] = if random.bool() { random.u8(..) } else { random.u8(..page_count as u8) };
        }
        fs::write(&copy, bytes).unwrap();
        refused += usize::from(read_everything(&copy).is_err());
    }
    assert!(refused > 300, "{refused}");
}

#[test]
fn loops_and_cuts_are_reported() {
    let fixture = Fixture::new("PRAGMA page_size = 512");
    fixture.run(
        "INSERT INTO t VALUES ('a', 1, zeroblob(5000));
         INSERT INTO t VALUES ('b', 1, zeroblob(400)), ('c', 1, zeroblob(400))",
    );
    let copy = fixture.copy();
    let whole = fs::read(&copy).unwrap();
    // The table's root as its own last child, and the first overflow page as its own successor.
    for (page, pointer_at) in [(2_u32, 8), (4, 0)] {
        let mut bytes = whole.clone();
        bytes[(page as usize - 1) * 512 + pointer_at..][..4].copy_from_slice(&page.to_be_bytes());
        fs::write(&copy, bytes).unwrap();
        assert!(refusal(&copy).contains("is damaged"), "{page}");
    }
    fs::write(&copy, &whole[..2048]).unwrap();
    assert!(refusal(&copy).contains("cut short"));
}
