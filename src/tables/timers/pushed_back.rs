//! The timers whose place in the heap is out of date, and when to move them.
//!
//! A timer that is pushed back keeps its place, because it is often pushed back again. A few such
//! timers are moved when they reach the top of the heap. Moving a million there would stall the
//! loop, so a long list is moved in batches, which begin before the earliest of the old deadlines.

use std::collections::VecDeque;

/// Moving this many timers takes less than a millisecond.
const BATCH: usize = 4096;
/// The batches begin this many nanoseconds early for each listed timer. That is ten times as long
/// as moving a timer takes.
const LEAD: u64 = 2000;

pub(super) struct PushedBack {
    /// A timer that is cancelled or moved meanwhile stays here, and is skipped later.
    slots: VecDeque<u32>,
    /// No listed timer has an old deadline earlier than this.
    earliest: u64,
}

impl PushedBack {
    pub(super) fn new() -> Self {
        Self { slots: VecDeque::new(), earliest: u64::MAX }
    }

    #[inline]
    pub(super) fn add(&mut self, slot: u32, old_deadline: u64) {
        self.slots.push_back(slot);
        self.earliest = self.earliest.min(old_deadline);
    }

    /// Whether there are too many to move in one go.
    #[inline]
    pub(super) fn is_long(&self) -> bool {
        self.slots.len() > BATCH
    }

    /// When the next batch is due, in a table of `capacity` slots.
    #[inline]
    pub(super) fn next_batch_at(&self, capacity: usize) -> Option<u64> {
        if !self.is_long() {
            None
        } else if self.slots.len() > 2 * capacity {
            // Most entries are of timers that have gone, and the list must not grow for ever.
            Some(0)
        } else {
            Some(self.earliest.saturating_sub(self.slots.len() as u64 * LEAD))
        }
    }

    /// Removes the next batch from the list. The last batch takes the remainder too, so that the
    /// list ends up empty and `earliest` is reset.
    pub(super) fn take_batch(&mut self) -> VecDeque<u32> {
        if self.slots.len() > 2 * BATCH {
            return self.slots.drain(..BATCH).collect();
        }
        std::mem::replace(self, Self::new()).slots
    }
}
