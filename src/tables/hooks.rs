//! An ordered list that may change while it is being walked.

use std::collections::BTreeMap;
use std::ops::Range;

pub(crate) struct Hooks<H> {
    entries: BTreeMap<u64, H>,
    next_id: u64,
}

impl<H: Clone> Hooks<H> {
    pub(crate) fn new() -> Self {
        Self { entries: BTreeMap::new(), next_id: 0 }
    }

    pub(crate) fn push(&mut self, hook: H) -> u64 {
        let id = self.next_id;
        self.next_id += 1;
        self.entries.insert(id, hook);
        id
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<H> {
        self.entries.remove(&id)
    }

    pub(crate) fn pop(&mut self) -> Option<H> {
        self.entries.pop_first().map(|(_, hook)| hook)
    }

    /// Begins a walk over the hooks that exist now.
    pub(crate) fn walk(&self) -> Range<u64> {
        0..self.next_id
    }

    pub(crate) fn next(&self, walk: &mut Range<u64>) -> Option<H> {
        let (id, hook) = self.entries.range(walk.clone()).next()?;
        walk.start = id + 1;
        Some(hook.clone())
    }
}
