//! How much at the end of a queue the barrier holds back.

/// The held part of a queue, as two pairs: a count, and the number of the last round of hooks that
/// began before those writes. One pair is not enough, because a hook may write, and its round
/// commits only the writes that were made before the round began.
#[derive(Default)]
pub(crate) struct Held {
    older: (usize, u64),
    newer: (usize, u64),
}

impl Held {
    /// Holds `count` more, until a round later than `round` commits.
    pub(crate) fn add(&mut self, count: usize, round: u64) {
        if self.newer.1 != round {
            self.older = (self.older.0 + self.newer.0, self.newer.1);
            self.newer = (0, round);
        }
        self.newer.0 += count;
    }

    /// Lets go of what the round `committed` covers, and returns how much is still held.
    pub(crate) fn commit(&mut self, committed: u64) -> usize {
        for (count, round) in [&mut self.older, &mut self.newer] {
            if *round < committed {
                *count = 0;
            }
        }
        self.count()
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.older.0 + self.newer.0
    }
}
