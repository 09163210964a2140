//! Timers with exact deadlines, ordered by deadline and then by creation.

mod heap;
mod pushed_back;
mod slots;

use std::collections::VecDeque;

use heap::{Heap, Node};
use pushed_back::{BATCH, PushedBack};
use slots::Slots;

/// A table this small is not worth shrinking.
const SMALL: usize = 4096;

/// Names a timer. The id is never reused, so a key cannot reach a later timer in the same slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) id: u64,
    slot: u32,
}

impl Key {
    #[inline]
    fn slot(self) -> usize {
        self.slot as usize
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Armed {
        deadline: u64,
    },
    /// Armed, but still in the heap under an earlier deadline.
    PushedBack {
        deadline: u64,
    },
    /// Out of the heap, and waiting in `due` for the current pass to run it.
    Due,
    /// Out of the heap, so that a nested turn neither runs it nor spins on it.
    Running {
        reset_to: Option<u64>,
    },
}

struct Entry<A> {
    id: u64,
    state: State,
    action: A,
}

pub(crate) struct TimerTable<A> {
    entries: Slots<Entry<A>>,
    heap: Heap,
    pushed_back: PushedBack,
    /// False if every pass must run all that is due, however long that takes.
    moves_in_batches: bool,
    /// The timers that the current pass has yet to run. Timers that are armed during a pass go to
    /// the heap, and so wait for the next.
    due: VecDeque<Key>,
    next_id: u64,
    removed_since_shrink: usize,
}

impl<A> TimerTable<A> {
    pub(crate) fn new() -> Self {
        Self {
            entries: Slots::new(),
            heap: Heap::default(),
            pushed_back: PushedBack::new(),
            moves_in_batches: true,
            due: VecDeque::new(),
            next_id: 0,
            removed_since_shrink: 0,
        }
    }

    /// Makes a table that moves pushed-back timers only as they reach the top of the heap. It is
    /// for a manual clock, which may pass any number of deadlines between two turns.
    pub(crate) fn without_batches() -> Self {
        Self { moves_in_batches: false, ..Self::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn insert(&mut self, deadline: u64, action: impl Into<A>) -> Key {
        let id = self.next_id;
        self.next_id += 1;
        let slot = self.entries.insert(|| Entry {
            id,
            state: State::Armed { deadline },
            action: action.into(),
        });
        let key = Key { id, slot };
        self.heap.push(deadline, key);
        key
    }

    #[inline]
    fn entry(&mut self, key: Key) -> Option<&mut Entry<A>> {
        self.entries.get_mut(key.slot()).filter(|entry| entry.id == key.id)
    }

    #[inline]
    pub(crate) fn action(&mut self, key: Key) -> Option<&mut A> {
        self.entry(key).map(|entry| &mut entry.action)
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> Option<A> {
        if let State::Armed { .. } | State::PushedBack { .. } = self.entry(key)?.state {
            self.heap.remove(key.slot());
        }
        self.removed_since_shrink = self.removed_since_shrink.saturating_add(1);
        Some(self.entries.remove(key.slot()).action)
    }

    #[inline]
    pub(crate) fn reset(&mut self, key: Key, deadline: u64) -> bool {
        let Some(entry) = self.entry(key) else { return false };
        match &mut entry.state {
            State::PushedBack { deadline: old } if *old <= deadline => *old = deadline,
            &mut State::Armed { deadline: old } if old <= deadline => {
                entry.state = State::PushedBack { deadline };
                if self.moves_in_batches {
                    self.pushed_back.add(key.slot(), old);
                }
            }
            _ => self.change_deadline(key, deadline),
        }
        true
    }

    /// Every reset but the common one, which pushes an armed timer back.
    #[inline(never)]
    fn change_deadline(&mut self, key: Key, deadline: u64) {
        let state = &mut self.entries[key.slot()].state;
        match *state {
            State::Running { .. } => *state = State::Running { reset_to: Some(deadline) },
            State::Due => self.arm(key, deadline),
            State::Armed { .. } | State::PushedBack { .. } => {
                self.heap.remove(key.slot());
                self.arm(key, deadline);
            }
        }
    }

    fn arm(&mut self, key: Key, deadline: u64) {
        self.entries[key.slot()].state = State::Armed { deadline };
        self.heap.push(deadline, key);
    }

    /// When the next pass has something to do.
    pub(crate) fn next_deadline(&mut self) -> Option<u64> {
        let timer = self.first_deadline(u64::MAX);
        match self.pushed_back.next_batch_at() {
            Some(batch) => Some(batch.min(timer.unwrap_or(u64::MAX))),
            None => timer,
        }
    }

    /// Returns a lower bound on the earliest deadline, or `None` if no timer is due by `limit`. The
    /// bound is zero during a pass, and may be a pushed-back timer's old deadline.
    #[inline]
    pub(crate) fn first_deadline(&mut self, limit: u64) -> Option<u64> {
        if self.first_due().is_some() {
            return Some(0);
        }
        self.first_node(limit).map(|node| node.deadline)
    }

    /// The top of the heap, unless it is after `limit`. Pushed-back timers are first moved out of
    /// the way, unless there are so many that they must wait for their batch.
    #[inline]
    fn first_node(&mut self, limit: u64) -> Option<Node> {
        loop {
            let node = self.heap.first().filter(|node| node.deadline <= limit)?;
            if self.pushed_back.is_long() || !self.move_if_pushed_back(node.key.slot) {
                return Some(node);
            }
        }
    }

    /// Moves a pushed-back timer to its right place in the heap. Returns false if the slot holds no
    /// such timer.
    #[inline]
    fn move_if_pushed_back(&mut self, slot: u32) -> bool {
        let Some(&mut Entry { id, state: State::PushedBack { deadline }, .. }) =
            self.entries.get_mut(slot as usize)
        else {
            return false;
        };
        self.heap.remove(slot as usize);
        self.arm(Key { id, slot }, deadline);
        true
    }

    /// Whether pushed-back timers are waiting to be moved, and so may hide some that are due.
    pub(crate) fn has_batch_due(&self, now: u64) -> bool {
        self.pushed_back.next_batch_at().is_some_and(|time| time <= now)
    }

    /// Takes the timers that are due at `now` out of the heap, for `start_next`.
    pub(crate) fn begin_pass(&mut self, now: u64) {
        if self.has_batch_due(now) {
            for slot in self.pushed_back.take_batch() {
                self.move_if_pushed_back(slot);
            }
        }
        let mut moves_left = BATCH;
        while let Some(Node { key, .. }) = self.first_node(now) {
            // The batches fall behind when turns are slow, so some timers do reach the top.
            if let State::PushedBack { .. } = self.entries[key.slot()].state {
                if moves_left == 0 {
                    // The timers behind this one wait too, so that all still run in the order of
                    // their deadlines.
                    return;
                }
                moves_left -= 1;
                self.move_if_pushed_back(key.slot);
                continue;
            }
            self.heap.remove(key.slot());
            self.entries[key.slot()].state = State::Due;
            self.due.push_back(key);
        }
    }

    /// The next timer of the pass. It skips those that were cancelled or reset after they came due.
    pub(crate) fn first_due(&mut self) -> Option<Key> {
        loop {
            let key = *self.due.front()?;
            if self.entry(key).is_some_and(|entry| entry.state == State::Due) {
                return Some(key);
            }
            self.due.pop_front();
        }
    }

    /// Returns the next timer of the pass, and marks it as running until `finish`.
    pub(crate) fn start_next(&mut self) -> Option<(Key, &A)> {
        let key = self.first_due()?;
        self.due.pop_front();
        let entry = &mut self.entries[key.slot()];
        entry.state = State::Running { reset_to: None };
        Some((key, &entry.action))
    }

    /// Arms a running timer again or removes it. A cancel or a reset that was made while it
    /// ran overrides `next`.
    pub(crate) fn finish(&mut self, key: Key, next: Option<u64>) -> Option<A> {
        let State::Running { reset_to } = self.entry(key)?.state else { return None };
        let Some(deadline) = reset_to.or(next) else { return self.remove(key) };
        self.arm(key, deadline);
        None
    }

    /// Gives memory back after a peak. It waits for many removals, so its cost is spread over them.
    pub(crate) fn shrink(&mut self) {
        if self.pushed_back.is_long() && self.len() == 0 {
            self.pushed_back = PushedBack::new();
        }
        crate::registry::trim(&mut self.due);
        let eighth = self.entries.capacity() / 8;
        if eighth > SMALL / 8 && self.len() < eighth && self.removed_since_shrink >= eighth {
            self.removed_since_shrink = 0;
            self.entries.shrink_to_fit();
            self.heap.shrink(self.entries.capacity());
            self.due.shrink_to_fit();
        }
    }

    pub(crate) fn drain(&mut self) -> Vec<A> {
        self.heap = Heap::default();
        self.pushed_back = PushedBack::new();
        self.due = VecDeque::new();
        self.entries.drain().map(|entry| entry.action).collect()
    }
}
