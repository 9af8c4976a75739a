//! Finds where a JSON value ends, checking its grammar on the way. Never recurses.

use std::ops::Range;

/// Why a scan stopped short of a whole value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// More bytes could still complete it.
    Incomplete,
    /// The byte at this position cannot be there.
    Invalid(usize),
}

pub(crate) type Scan<T> = Result<T, Stop>;

/// Where one `"name": value` lies. The name includes its quotes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Member {
    pub name: Range<usize>,
    pub value: Range<usize>,
}

pub(crate) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

#[inline]
pub(crate) fn skip_space(text: &[u8], mut at: usize) -> usize {
    while text.get(at).copied().is_some_and(is_space) {
        at += 1;
    }
    at
}

#[inline]
fn byte_at(text: &[u8], at: usize) -> Scan<u8> {
    text.get(at).copied().ok_or(Stop::Incomplete)
}

#[inline]
fn expect(text: &[u8], at: usize, wanted: u8) -> Scan<usize> {
    if byte_at(text, at)? == wanted { Ok(at + 1) } else { Err(Stop::Invalid(at)) }
}

/// The position after the value that starts at `at`.
pub(crate) fn value_end(text: &[u8], at: usize) -> Scan<usize> {
    value_end_by(string_end, text, at)
}

/// Like [`value_end`], for text that has been through it before.
pub(crate) fn valid_value_end(text: &[u8], at: usize) -> Scan<usize> {
    value_end_by(valid_string_end, text, at)
}

fn value_end_by(
    string_end: impl Fn(&[u8], usize) -> Scan<usize>,
    text: &[u8],
    mut at: usize,
) -> Scan<usize> {
    let mut closers = Vec::new();
    loop {
        at = match byte_at(text, at)? {
            b'"' => string_end(text, at)?,
            opener @ (b'{' | b'[') => {
                let closer = if opener == b'{' { b'}' } else { b']' };
                let first = skip_space(text, at + 1);
                if byte_at(text, first)? != closer {
                    closers.push(closer);
                    at = element_start(text, first, closer)?;
                    continue;
                }
                first + 1
            }
            b't' => literal_end(text, at, b"true")?,
            b'f' => literal_end(text, at, b"false")?,
            b'n' => literal_end(text, at, b"null")?,
            _ => number_end(text, at)?,
        };
        loop {
            let Some(&closer) = closers.last() else { return Ok(at) };
            at = skip_space(text, at);
            if byte_at(text, at)? == b',' {
                at = element_start(text, skip_space(text, at + 1), closer)?;
                break;
            }
            at = expect(text, at, closer)?;
            closers.pop();
        }
    }
}

/// Like [`value_end`] for an object, also reporting each of its members.
pub(crate) fn object_end(text: &[u8], at: usize, mut found: impl FnMut(Member)) -> Scan<usize> {
    let mut at = skip_space(text, expect(text, at, b'{')?);
    if byte_at(text, at)? == b'}' {
        return Ok(at + 1);
    }
    loop {
        let next = member(text, at)?;
        at = skip_space(text, next.value.end);
        found(next);
        if byte_at(text, at)? != b',' {
            return expect(text, at, b'}');
        }
        at = skip_space(text, at + 1);
    }
}

/// The member whose name starts at `at`.
pub(crate) fn member(text: &[u8], at: usize) -> Scan<Member> {
    let (name, start) = name_and_colon(text, at)?;
    Ok(Member { name, value: start..value_end(text, start)? })
}

/// The name that starts at `at`, and where its value starts.
#[inline]
pub(crate) fn name_and_colon(text: &[u8], at: usize) -> Scan<(Range<usize>, usize)> {
    let name_end = string_end(text, at)?;
    let after_colon = expect(text, skip_space(text, name_end), b':')?;
    Ok((at..name_end, skip_space(text, after_colon)))
}

#[inline]
fn element_start(text: &[u8], at: usize, closer: u8) -> Scan<usize> {
    if closer == b'}' { Ok(name_and_colon(text, at)?.1) } else { Ok(at) }
}

/// Any byte may stand inside a string: a stray one must not cost the whole message.
#[inline]
fn string_end(text: &[u8], at: usize) -> Scan<usize> {
    let mut at = expect(text, at, b'"')?;
    loop {
        at = next_of(text, at, *b"\"\\")?;
        if text[at] == b'"' {
            return Ok(at + 1);
        }
        at = match byte_at(text, at + 1)? {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => at + 2,
            b'u' => {
                for digit in at + 2..at + 6 {
                    if !byte_at(text, digit)?.is_ascii_hexdigit() {
                        return Err(Stop::Invalid(digit));
                    }
                }
                at + 6
            }
            _ => return Err(Stop::Invalid(at + 1)),
        };
    }
}

/// Stops only at quotes, and so passes over prose and code several times as fast.
#[inline]
pub(super) fn valid_string_end(text: &[u8], at: usize) -> Scan<usize> {
    let mut at = expect(text, at, b'"')?;
    loop {
        at = next_of(text, at, *b"\"\"")? + 1;
        let backslashes = text[..at - 1].iter().rev().take_while(|&&byte| byte == b'\\').count();
        if backslashes % 2 == 0 {
            return Ok(at);
        }
    }
}

/// Eight bytes at a time at first. Most strings are so short that a call to `memchr` costs more.
#[inline]
fn next_of(text: &[u8], mut at: usize, [one, other]: [u8; 2]) -> Scan<usize> {
    const SHORT_STRING_BYTES: usize = 48;
    const ONES: u64 = u64::from_le_bytes([0x01; 8]);
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    for _ in 0..SHORT_STRING_BYTES / 8 {
        let Some(word) = text.get(at..).and_then(|rest| rest.first_chunk::<8>()) else { break };
        let word = u64::from_le_bytes(*word);
        let hits = zero_bytes(word ^ (ONES * u64::from(one)))
            | zero_bytes(word ^ (ONES * u64::from(other)));
        if hits != 0 {
            return Ok(at + hits.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    let found = text.get(at..).and_then(|rest| memchr::memchr2(one, other, rest));
    found.map(|offset| at + offset).ok_or(Stop::Incomplete)
}

fn literal_end(text: &[u8], at: usize, literal: &[u8]) -> Scan<usize> {
    literal.iter().try_fold(at, |at, &byte| expect(text, at, byte))
}

fn number_end(text: &[u8], mut at: usize) -> Scan<usize> {
    let digits_end = |mut at: usize| {
        if !byte_at(text, at)?.is_ascii_digit() {
            return Err(Stop::Invalid(at));
        }
        while text.get(at).is_some_and(u8::is_ascii_digit) {
            at += 1;
        }
        Ok(at)
    };
    at += usize::from(byte_at(text, at)? == b'-');
    at = if byte_at(text, at)? == b'0' { at + 1 } else { digits_end(at)? };
    if text.get(at) == Some(&b'.') {
        at = digits_end(at + 1)?;
    }
    if matches!(text.get(at), Some(b'e' | b'E')) {
        at = digits_end(at + 1 + usize::from(matches!(text.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Ok(at)
}
