//! Timers with exact deadlines, ordered by deadline and then by creation.

mod heap;
mod slots;

use std::collections::VecDeque;

use heap::{Heap, Node};
use slots::Slots;

/// A table this small is not worth shrinking.
const SMALL: usize = 4096;

/// The id is never reused, so it also tells a slot's occupants apart.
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
    /// The heap may have an earlier deadline: a timer that is pushed back keeps its
    /// place until that matters.
    Armed {
        deadline: u64,
    },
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
    /// The current pass. Timers armed during it go to the heap, and so wait.
    due: VecDeque<Key>,
    next_id: u64,
    removed_since_shrink: usize,
}

impl<A> TimerTable<A> {
    pub(crate) fn new() -> Self {
        Self {
            entries: Slots::new(),
            heap: Heap::default(),
            due: VecDeque::new(),
            next_id: 0,
            removed_since_shrink: 0,
        }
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
        if let State::Armed { .. } = self.entry(key)?.state {
            self.heap.remove(key.slot());
        }
        self.removed_since_shrink = self.removed_since_shrink.saturating_add(1);
        Some(self.entries.remove(key.slot()).action)
    }

    #[inline]
    pub(crate) fn reset(&mut self, key: Key, deadline: u64) -> bool {
        let Some(entry) = self.entry(key) else { return false };
        match &mut entry.state {
            State::Running { reset_to } => *reset_to = Some(deadline),
            State::Due => self.arm(key, deadline),
            State::Armed { deadline: old } if *old <= deadline => *old = deadline,
            State::Armed { .. } => {
                self.heap.remove(key.slot());
                self.arm(key, deadline);
            }
        }
        true
    }

    fn arm(&mut self, key: Key, deadline: u64) {
        self.entries[key.slot()].state = State::Armed { deadline };
        self.heap.push(deadline, key);
    }

    pub(crate) fn next_deadline(&mut self) -> Option<u64> {
        self.first_deadline(u64::MAX)
    }

    /// The nearest deadline, unless it is after `limit`.
    #[inline]
    pub(crate) fn first_deadline(&mut self, limit: u64) -> Option<u64> {
        self.first_due().map(|_| 0).or_else(|| Some(self.first_armed(limit)?.deadline))
    }

    /// Moves timers that were pushed back to their places, as far as they are in the way.
    #[inline]
    fn first_armed(&mut self, limit: u64) -> Option<Node> {
        loop {
            let node = self.heap.first().filter(|node| node.deadline <= limit)?;
            match self.entries[node.key.slot()].state {
                State::Armed { deadline } if deadline > node.deadline => {
                    self.heap.remove(node.key.slot());
                    self.heap.push(deadline, node.key);
                }
                _ => return Some(node),
            }
        }
    }

    pub(crate) fn begin_pass(&mut self, now: u64) {
        while let Some(Node { key, .. }) = self.first_armed(now) {
            self.heap.remove(key.slot());
            self.entries[key.slot()].state = State::Due;
            self.due.push_back(key);
        }
    }

    /// Skips timers that were cancelled or reset after they came due.
    pub(crate) fn first_due(&mut self) -> Option<Key> {
        loop {
            let key = *self.due.front()?;
            if self.entry(key).is_some_and(|entry| entry.state == State::Due) {
                return Some(key);
            }
            self.due.pop_front();
        }
    }

    /// The next timer of the pass, which is running until `finish`.
    pub(crate) fn start_next(&mut self) -> Option<(Key, &A)> {
        let key = self.first_due()?;
        self.due.pop_front();
        let entry = &mut self.entries[key.slot()];
        entry.state = State::Running { reset_to: None };
        Some((key, &entry.action))
    }

    /// Arms a running timer again or removes it. A cancel or reset made while it
    /// ran beats `next`.
    pub(crate) fn finish(&mut self, key: Key, next: Option<u64>) -> Option<A> {
        let State::Running { reset_to } = self.entry(key)?.state else { return None };
        let Some(deadline) = reset_to.or(next) else { return self.remove(key) };
        self.arm(key, deadline);
        None
    }

    /// Gives memory back after a peak, at a cost that the removals have paid for.
    pub(crate) fn shrink(&mut self) {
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
        self.due = VecDeque::new();
        self.entries.drain().map(|entry| entry.action).collect()
    }
}
