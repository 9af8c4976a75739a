//! A filter of the phrases of two and three words in one passage. Common words are in nearly every
//! passage, so without it a search for a phrase of them would read everything.

const HASH_BITS: u32 = 18;
/// With two, each phrase in a pattern rules out three in five of the passages that lack it.
const BITS_PER_PHRASE: usize = 2;

/// The first and the last three bytes of a word, since a pattern can start or end inside one.
#[derive(Clone, Copy, Default)]
pub(super) struct Edges {
    /// Each has the byte that is nearest to the gap lowest, and zeros for bytes that the word lacks.
    start: u32,
    end: u32,
}

impl Edges {
    pub const BYTES: usize = 3;
    /// How much of its outer words a phrase of three has.
    pub const OUTER_BYTES: usize = 2;

    pub fn of(word: &[u8]) -> Self {
        let (start, end) = match *word {
            [] => return Self::default(),
            [a] => ([a, 0, 0, 0], [a, 0, 0, 0]),
            [a, b] => ([a, b, 0, 0], [b, a, 0, 0]),
            [a, b, c, ..] => {
                let last = |back: usize| word[word.len() - back];
                ([a, b, c, 0], [last(1), last(2), last(3), 0])
            }
        };
        Self { start: u32::from_le_bytes(start), end: u32::from_le_bytes(end) }
    }

    /// Numbers and ids would fill the filter, and are rare enough for the lists of words. The
    /// zeros of a word that is missing fail this too.
    fn joins(self, next: Self) -> bool {
        (self.end as u8 > b'9') & (next.start as u8 > b'9')
    }
}

/// The hash of two or three neighbouring words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Phrase(u32);

impl Phrase {
    fn hashed(key: u64) -> Self {
        Self((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - HASH_BITS)) as u32)
    }

    pub(super) fn of_two(first: Edges, second: Edges) -> Option<Self> {
        let key = u64::from(first.end) << 24 | u64::from(second.start);
        first.joins(second).then_some(Self::hashed(key))
    }

    pub(super) fn of_three(first: Edges, second: Edges, third: Edges) -> Option<Self> {
        let outer = |edge: u32| u64::from(edge) & ((1 << (8 * Edges::OUTER_BYTES)) - 1);
        let middle = u64::from(second.start ^ second.end << 8);
        let key = (outer(first.end) << 40) ^ (middle << 16) ^ outer(third.start) ^ (1 << 63);
        (first.joins(second) & second.joins(third)).then_some(Self::hashed(key))
    }

    fn place_among(self, bytes: usize) -> (usize, u8) {
        let bit = (u64::from(self.0) * 8 * bytes as u64) >> HASH_BITS;
        (bit as usize / 8, 1 << (bit % 8))
    }

    pub(super) fn may_be_in(self, filter: &[u8]) -> bool {
        let (byte, bit) = self.place_among(filter.len());
        filter.get(byte).is_some_and(|byte| byte & bit != 0)
    }
}

/// Takes the words of a passage in their order.
pub(super) struct Phrases {
    /// A bit for each hash.
    seen: Vec<u64>,
    distinct: Vec<Phrase>,
    before: [Edges; 2],
}

impl Phrases {
    pub fn new() -> Self {
        Self {
            seen: vec![0; (1 << HASH_BITS) / 64],
            distinct: Vec::new(),
            before: Default::default(),
        }
    }

    pub fn add(&mut self, word: &[u8]) {
        let ([first, second], third) = (self.before, Edges::of(word));
        for phrase in [Phrase::of_two(second, third), Phrase::of_three(first, second, third)] {
            let Phrase(hash) = phrase.unwrap_or(Phrase(0));
            let (bits, bit) =
                (&mut self.seen[hash as usize / 64], u64::from(phrase.is_some()) << (hash % 64));
            // Without a branch, which would be guessed wrong for every other word.
            self.distinct.push(Phrase(hash));
            self.distinct.truncate(self.distinct.len() - usize::from(bit & !*bits == 0));
            *bits |= bit;
        }
        self.before = [second, third];
    }

    pub fn into_filter(self) -> Vec<u8> {
        let mut filter = vec![0; (self.distinct.len() * BITS_PER_PHRASE).div_ceil(8)];
        for phrase in self.distinct {
            let (byte, bit) = phrase.place_among(filter.len());
            filter[byte] |= bit;
        }
        filter
    }
}
