//! What the index keeps of one passage's text.

use foldhash::HashSet;

use super::fold::{GAP, for_each_word};
use super::phrases::Phrases;

/// Words this long are ids or encoded data.
const LONG_WORD_BYTES: usize = 20;
/// A passage with more of those than this would fill the index, and is always read instead.
const MAX_LONG_WORDS_BYTES: usize = 16 << 10;
/// So is one with more words of any length than this.
const MAX_WORDS_BYTES: usize = 3 << 19;
const SLOT_BITS: u32 = 12;

pub(super) struct Words {
    /// With few repeats, each with a [`GAP`] after it.
    pub distinct: Vec<u8>,
    pub phrases: Vec<u8>,
}

impl Words {
    /// `None` if they are too many.
    pub fn of(folded: &[u8]) -> Option<Self> {
        // A short word is its own key in a table that forgets, which is several times faster than a set.
        let (mut recent, mut seen) = (vec![0_u128; 1 << SLOT_BITS], HashSet::default());
        let (mut distinct, mut long_bytes) = (Vec::new(), 0);
        let mut phrases = Phrases::new();
        for_each_word(folded, |place| {
            let word = &folded[place.clone()];
            phrases.add(word);
            let is_new = match folded[place.start..].first_chunk().filter(|_| word.len() <= 16) {
                Some(bytes) => {
                    let key = u128::from_le_bytes(*bytes) << (8 * (16 - word.len()));
                    let mixed = ((key >> 64) as u64 ^ key as u64).swap_bytes();
                    let slot = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS);
                    std::mem::replace(&mut recent[slot as usize], key) != key
                }
                None => seen.insert(word),
            };
            if is_new {
                long_bytes += if word.len() >= LONG_WORD_BYTES { word.len() } else { 0 };
                distinct.extend_from_slice(word);
                distinct.push(GAP);
            }
        });
        (long_bytes <= MAX_LONG_WORDS_BYTES && distinct.len() < MAX_WORDS_BYTES)
            .then(|| Self { distinct, phrases: phrases.into_filter() })
    }
}
