//! Writes a `sessions.json`, laid out as OpenClaw does.

use std::convert::Infallible;
use std::io::{self, Write};

use crate::session::Session;
use crate::session::json::layout;

/// A row as it stands in an index, from its key's opening quote to its closing brace.
pub(crate) fn index_member(session: &Session) -> Vec<u8> {
    let mut member = format!("{}: ", serde_json::Value::from(session.key.as_str())).into_bytes();
    let Ok(()) = layout::write_indented::<Infallible>(session.row.as_bytes(), 1, |part| {
        member.extend_from_slice(part);
        Ok(())
    });
    member
}

/// The size of an index without rows.
pub(crate) const EMPTY_INDEX_BYTES: u64 = 2;

/// What a row adds to the size of an index, its comma and indentation included.
pub(crate) fn bytes_in_index(session: &Session) -> u64 {
    index_member(session).len() as u64 + 4
}

pub(crate) struct IndexWriter<W> {
    out: W,
    is_empty: bool,
}

impl<W: Write> IndexWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, is_empty: true }
    }

    /// Adds an [`index_member`], or the text of a row in another index.
    pub fn add(&mut self, member: &[u8]) -> io::Result<()> {
        self.out.write_all(if self.is_empty { b"{\n  " } else { b",\n  " })?;
        self.is_empty = false;
        self.out.write_all(member)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_all(if self.is_empty { b"{}" } else { b"\n}" })?;
        Ok(self.out)
    }
}
