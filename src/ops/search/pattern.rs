//! What to search for, and how to pass over lines that cannot hold it without decoding them.

use std::ops::Range;

use regex::{Regex, RegexBuilder, bytes};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::literal::{ExtractKind, Extractor};
use unicode_normalization::UnicodeNormalization;

use crate::{Error, Result};

/// Whether the case of letters matters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Case {
    /// Only if the pattern has a capital letter.
    #[default]
    Smart,
    /// Always.
    Sensitive,
    /// Never.
    Ignored,
}

/// A pattern to look for in decoded text.
#[derive(Debug, Clone)]
pub struct Pattern {
    text: Regex,
    /// Matches JSON wherever `text` could, unless that is written with needless escapes.
    json: Option<bytes::Regex>,
}

impl Pattern {
    /// This very text. An accent matches whether it is a character of its own or not.
    pub fn literal(text: &str, case: Case) -> Result<Self> {
        let mut forms = vec![text.nfc().collect(), text.to_owned(), text.nfd().collect::<String>()];
        forms.dedup();
        let forms: Vec<_> = forms.iter().map(|form| regex::escape(form)).collect();
        Self::new(&forms.join("|"), case, text.contains(char::is_uppercase))
    }

    /// A regular expression in the syntax of the `regex` crate. `^` and `$` match at each line.
    pub fn regex(pattern: &str, case: Case) -> Result<Self> {
        Self::new(pattern, case, has_capital(pattern))
    }

    fn new(pattern: &str, case: Case, has_capital: bool) -> Result<Self> {
        if pattern.is_empty() {
            return Err(Error::Invalid("the pattern is empty; give some text to look for".into()));
        }
        let any_case = case == Case::Ignored || (case == Case::Smart && !has_capital);
        let text = RegexBuilder::new(pattern).case_insensitive(any_case).multi_line(true).build();
        let text = text.map_err(|cause| {
            let cause = cause.to_string();
            let reason = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::Invalid(format!("the pattern cannot be used: {reason}"))
        })?;
        Ok(Self { text, json: json_filter(pattern, any_case) })
    }

    pub(super) fn find(&self, text: &str) -> Option<Range<usize>> {
        self.text.find(text).map(|found| found.range())
    }

    /// The lines of `data` that may hold a match, each with its index, in order.
    pub(super) fn candidates<'d>(&self, data: &'d [u8]) -> Vec<(usize, &'d [u8])> {
        let Some(json) = &self.json else {
            return crate::session::lines(data).enumerate().collect();
        };
        let mut starts = lines_with(data, |at| json.find_at(data, at).map(|found| found.start()));
        for escape in [br"\u", br"\/"] {
            let finder = memchr::memmem::Finder::new(escape);
            starts.extend(lines_with(data, |at| Some(at + finder.find(&data[at..])?)));
        }
        starts.sort_unstable_by_key(|line| line.start);
        starts.dedup();
        let (mut index, mut counted) = (0, 0);
        let numbered = starts.into_iter().map(|line| {
            index += memchr::memchr_iter(b'\n', &data[counted..line.start]).count();
            counted = line.start;
            (index, &data[line])
        });
        numbered.collect()
    }
}

/// The lines in which `find_from` finds something.
fn lines_with(data: &[u8], find_from: impl Fn(usize) -> Option<usize>) -> Vec<Range<usize>> {
    let line_after = |from: usize| {
        let at = find_from(from)?;
        let start = memchr::memrchr(b'\n', &data[..at]).map_or(0, |feed| feed + 1);
        Some(start..at + memchr::memchr(b'\n', &data[at..])? + 1)
    };
    std::iter::successors(line_after(0), |line| line_after(line.end)).collect()
}

/// Matches the texts that every match starts with, or ends with, as JSON writes them.
fn json_filter(pattern: &str, any_case: bool) -> Option<bytes::Regex> {
    let parsed = ParserBuilder::new().case_insensitive(any_case).build().parse(pattern).ok()?;
    let ends = [ExtractKind::Suffix, ExtractKind::Prefix]
        .map(|kind| Extractor::new().kind(kind).extract(&parsed));
    let best = ends.iter().max_by_key(|end| end.min_literal_len())?;
    let alternative = |literal: &[u8]| {
        // U+FFFD also stands for bytes that are no UTF-8. A literal may be cut inside of one.
        let text = String::from_utf8_lossy(literal);
        let is_usable = !text.is_empty() && !text.contains(char::REPLACEMENT_CHARACTER);
        is_usable.then(|| literal.iter().map(|&byte| as_in_json(byte)).collect::<String>())
    };
    let literals = best.literals().filter(|literals| !literals.is_empty())?.iter();
    let all: Vec<_> =
        literals.map(|literal| alternative(literal.as_bytes())).collect::<Option<_>>()?;
    bytes::RegexBuilder::new(&all.join("|")).unicode(false).build().ok()
}

/// A regular expression for `byte` inside a JSON string.
fn as_in_json(byte: u8) -> String {
    let escaped = b"\"\\\x08\x0c\n\r\t".iter().position(|&special| special == byte);
    match escaped {
        Some(index) => format!(r"\\\x{:02x}", b"\"\\bfnrt"[index]),
        None => format!(r"\x{byte:02x}"),
    }
}

/// Whether a capital letter stands for itself, unlike those in `\S` and `\p{Greek}`.
fn has_capital(pattern: &str) -> bool {
    use regex_syntax::ast::{self, Ast, ClassSetItem};

    struct Finder(bool);
    impl ast::Visitor for Finder {
        type Output = bool;
        type Err = ();

        fn visit_pre(&mut self, ast: &Ast) -> Result<(), ()> {
            self.0 |= matches!(ast, Ast::Literal(literal) if literal.c.is_uppercase());
            Ok(())
        }

        fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), ()> {
            self.0 |= match item {
                ClassSetItem::Literal(literal) => literal.c.is_uppercase(),
                ClassSetItem::Range(range) => range.start.c.is_uppercase(),
                _ => false,
            };
            Ok(())
        }

        fn finish(self) -> Result<bool, ()> {
            Ok(self.0)
        }
    }
    let parsed = ast::parse::Parser::new().parse(pattern);
    parsed.is_ok_and(|parsed| ast::visit(&parsed, Finder(false)) == Ok(true))
}
