//! What a text must hold for a pattern to match in it, in terms that the index can look up.

use regex_syntax::hir::{Class, Hir, HirKind};

use super::fold::{GAP, fold_into};
use super::phrases::{Edges, Phrase};

/// A larger class is not looked into.
const MAX_CLASS_CHARS: usize = 256;
/// A shorter part of a word is in too many words to rule anything out.
const MIN_PART_BYTES: usize = 3;

/// A condition that every text with a match meets. Some without one do too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Need {
    /// A word with these folded bytes, in which a [`GAP`] stands for its start or its end.
    Word(Vec<u8>),
    /// Two or three words, one right after the other.
    Phrase(Phrase),
    /// With no items, any text meets it.
    All(Vec<Need>),
    Any(Vec<Need>),
}

impl Need {
    pub const NOTHING: Self = Self::All(Vec::new());

    pub fn of_text(text: &str) -> Self {
        Self::of_folded(&folded(text))
    }

    fn of_folded(folded: &[u8]) -> Self {
        let (last, gap) =
            (memchr::memchr_iter(GAP, folded).count(), |is_there| vec![GAP; usize::from(is_there)]);
        let parts = folded.split(|&byte| byte == GAP).enumerate();
        let parts = Vec::from_iter(parts.filter(|(_, part)| !part.is_empty()));
        let words = parts.iter().filter_map(|&(place, part)| {
            let word = [gap(place > 0), part.to_vec(), gap(place < last)].concat();
            (word.len() >= MIN_PART_BYTES).then_some(Self::Word(word))
        });
        // A word at an end may be a part of a longer one, and then needs all the bytes that count.
        let end_of = |(place, part): (usize, &[u8]), bytes| {
            (place > 0 || part.len() >= bytes).then(|| Edges::of(part))
        };
        let start_of = |(place, part): (usize, &[u8]), bytes| {
            (place < last || part.len() >= bytes).then(|| Edges::of(part))
        };
        let pairs = parts.array_windows().filter_map(|&[first, second]| {
            Phrase::of_two(end_of(first, Edges::BYTES)?, start_of(second, Edges::BYTES)?)
        });
        let triples = parts.array_windows().filter_map(|&[first, (_, second), third]| {
            let (first, third) =
                (end_of(first, Edges::OUTER_BYTES)?, start_of(third, Edges::OUTER_BYTES)?);
            Phrase::of_three(first, Edges::of(second), third)
        });
        Self::All(words.chain(pairs.chain(triples).map(Self::Phrase)).collect())
    }

    pub(super) fn each_word<'n>(&'n self, visit: &mut impl FnMut(&'n [u8])) {
        match self {
            Self::Word(word) => visit(word),
            Self::Phrase(_) => {}
            Self::All(needs) | Self::Any(needs) => {
                needs.iter().for_each(|need| need.each_word(visit))
            }
        }
    }

    pub(super) fn has_phrases(&self) -> bool {
        match self {
            Self::Word(_) => false,
            Self::Phrase(_) => true,
            Self::All(needs) | Self::Any(needs) => needs.iter().any(Self::has_phrases),
        }
    }

    /// Whether a text with this filter of phrases can meet it.
    pub(super) fn passes(&self, filter: &[u8]) -> bool {
        match self {
            Self::Word(_) => true,
            Self::Phrase(phrase) => phrase.may_be_in(filter),
            Self::All(needs) => needs.iter().all(|need| need.passes(filter)),
            Self::Any(needs) => needs.iter().any(|need| need.passes(filter)),
        }
    }

    pub fn of_pattern(pattern: &Hir) -> Self {
        match pattern.kind() {
            HirKind::Capture(capture) => Self::of_pattern(&capture.sub),
            HirKind::Alternation(choices) => {
                Self::Any(choices.iter().map(Self::of_pattern).collect())
            }
            HirKind::Repetition(repeated) if repeated.min > 0 => Self::of_pattern(&repeated.sub),
            HirKind::Concat(parts) => {
                let (mut needs, mut known) = (Vec::new(), Vec::new());
                for part in parts {
                    match always_folds_to(part) {
                        Some(bytes) => known.extend(bytes),
                        None => needs.extend([
                            Self::of_folded(&std::mem::take(&mut known)),
                            Self::of_pattern(part),
                        ]),
                    }
                }
                needs.push(Self::of_folded(&known));
                Self::All(needs)
            }
            _ => always_folds_to(pattern).map_or(Self::NOTHING, |bytes| Self::of_folded(&bytes)),
        }
    }
}

fn folded(text: &str) -> Vec<u8> {
    let mut folded = Vec::new();
    fold_into(text, &mut folded);
    folded
}

/// What every match of `pattern` folds to, if they all agree.
fn always_folds_to(pattern: &Hir) -> Option<Vec<u8>> {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) => Some(Vec::new()),
        HirKind::Literal(literal) => Some(folded(str::from_utf8(&literal.0).ok()?)),
        HirKind::Class(Class::Unicode(class)) => {
            let chars = class.iter().flat_map(|range| range.start()..=range.end());
            let mut all = chars.enumerate().map(|(place, c)| {
                (place < MAX_CLASS_CHARS).then(|| folded(c.encode_utf8(&mut [0; 4])))
            });
            let first = all.next()??;
            all.all(|other| other.as_ref() == Some(&first)).then_some(first)
        }
        // Several gaps are as good as one.
        HirKind::Repetition(repeated) => always_folds_to(&repeated.sub)
            .filter(|bytes| bytes.is_empty() || (repeated.min > 0 && *bytes == [GAP])),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(need: &Need) -> String {
        let join = |needs: &[Need], between| {
            Vec::from_iter(needs.iter().map(words).filter(|text| !text.is_empty())).join(between)
        };
        match need {
            Need::Word(word) => String::from_utf8_lossy(word).replace('\n', "_"),
            Need::Phrase(_) => "+".to_owned(),
            Need::All(needs) => join(needs, " "),
            Need::Any(needs) => format!("({})", join(needs, "|")),
        }
    }

    #[test]
    fn only_the_ends_of_a_literal_can_be_parts_of_words() {
        let need = |pattern| words(&Need::of_pattern(&regex_syntax::parse(pattern).unwrap()));
        assert_eq!(need(r"(?i)Boarding\s+a pass"), "boarding_ _a_ _pass + + +");
        assert_eq!(need(r"to be or no"), "to_ _be_ _or_ _no + + +");
        assert_eq!(need(r"exit\d*code(foo|bar)(maybe)?"), "exit code (foo|bar)");
        assert_eq!(need(r"ab.cd"), "");
    }
}
