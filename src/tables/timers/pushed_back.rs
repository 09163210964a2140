//! The timers whose place in the heap is out of date, and when to move them.
//!
//! A timer that is pushed back keeps its place, because it is often pushed back again. A few
//! such timers are moved when they reach the top of the heap. Moving a million there would stall
//! the loop, so many are moved in batches, beginning ahead of the earliest of their places.

/// Moving this many timers takes less than a millisecond.
pub(super) const BATCH: usize = 4096;
/// The work begins this many nanoseconds ahead for each timer, which is ten times its cost.
const LEAD: u64 = 2000;

/// A set of slots. A timer that is cancelled or moved meanwhile stays in it, and is skipped later.
pub(super) struct PushedBack {
    /// One bit for each slot.
    words: Vec<u64>,
    len: usize,
    /// The word at which the next batch begins, so that every slot gets its turn.
    cursor: usize,
    /// None of the timers has a place in the heap before this time.
    earliest: u64,
}

impl PushedBack {
    pub(super) fn new() -> Self {
        Self { words: Vec::new(), len: 0, cursor: 0, earliest: u64::MAX }
    }

    #[inline]
    pub(super) fn add(&mut self, slot: usize, old_deadline: u64) {
        let (word, bit) = (slot / 64, 1 << (slot % 64));
        if self.words.len() <= word {
            self.words.resize(word + 1, 0);
        }
        self.len += usize::from(self.words[word] & bit == 0);
        self.words[word] |= bit;
        self.earliest = self.earliest.min(old_deadline);
    }

    /// Whether there are too many to move in one go.
    #[inline]
    pub(super) fn is_long(&self) -> bool {
        self.len > BATCH
    }

    /// When the next batch is due, if there are enough timers for batches.
    #[inline]
    pub(super) fn next_batch_at(&self) -> Option<u64> {
        self.is_long().then(|| self.earliest.saturating_sub(self.len as u64 * LEAD))
    }

    /// Removes some slots and returns them. The last batch takes the remainder too, so that
    /// `earliest` can start afresh.
    pub(super) fn take_batch(&mut self) -> Vec<u32> {
        let wanted = if self.len > 2 * BATCH { BATCH } else { self.len };
        let mut slots = Vec::new();
        while slots.len() < wanted {
            let mut bits = std::mem::take(&mut self.words[self.cursor]);
            while bits != 0 {
                slots.push(self.cursor as u32 * 64 + bits.trailing_zeros());
                bits &= bits - 1;
            }
            self.cursor = (self.cursor + 1) % self.words.len();
        }
        self.len -= slots.len();
        if self.len == 0 {
            *self = Self::new();
        }
        slots
    }
}
