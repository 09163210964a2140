//! An ordered list that may change while it is being walked.

use std::collections::VecDeque;
use std::ops::Range;

pub(crate) struct Hooks<H> {
    /// In the order of their ids.
    entries: VecDeque<(u64, H)>,
    next_id: u64,
}

impl<H: Clone> Hooks<H> {
    pub(crate) fn new() -> Self {
        Self { entries: VecDeque::new(), next_id: 0 }
    }

    pub(crate) fn push(&mut self, hook: H) -> u64 {
        let id = self.next_id;
        self.next_id += 1;
        self.entries.push_back((id, hook));
        id
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<H> {
        let index = self.entries.binary_search_by_key(&id, |&(id, _)| id).ok()?;
        if self.entries.len() < self.entries.capacity() / 8 {
            self.entries.shrink_to_fit();
        }
        self.entries.remove(index).map(|(_, hook)| hook)
    }

    pub(crate) fn pop(&mut self) -> Option<H> {
        self.entries.pop_front().map(|(_, hook)| hook)
    }

    /// Begins a walk over the hooks that exist now. A walk is the range of ids still to visit.
    pub(crate) fn walk(&self) -> Range<u64> {
        0..self.entries.back().map_or(0, |(last, _)| last + 1)
    }

    /// Returns the walk's next hook, and moves past it. With no hook left, it empties the walk.
    pub(crate) fn next(&self, walk: &mut Range<u64>) -> Option<H> {
        let index = self.entries.partition_point(|&(id, _)| id < walk.start);
        let found = self.entries.get(index).filter(|(id, _)| *id < walk.end);
        walk.start = found.map_or(walk.end, |(id, _)| id + 1);
        found.map(|(_, hook)| hook.clone())
    }
}
