//! Finding the connection that holds the most memory, without a pass over all of them each time.
//!
//! The first search ranks every source in a heap, and later searches reuse it. A source that
//! grows gets another entry. One that has shrunk is corrected when it reaches the top. The heap
//! is thrown away after about as many updates as there are sources. So a loop that stays within
//! its bound pays nothing, and ranking anew adds only a constant to each update.

use std::cell::{Cell, RefCell};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::rc::{Rc, Weak};

use crate::event_loop::{Handle, Source};

/// Keeps a loop with few sources from ranking them again for nearly every write.
const FEWEST_UPDATES: usize = 16;

#[derive(Default)]
pub(crate) struct Holders {
    ranking: RefCell<Ranking>,
    /// How many more updates the ranking takes before it is thrown away. Zero means that there is
    /// no ranking.
    updates_left: Cell<usize>,
}

#[derive(Default)]
struct Ranking {
    sources: Vec<Weak<dyn Source>>,
    /// Bytes held, and an index into `sources`. No source holds more than its largest entry.
    heap: BinaryHeap<(usize, usize)>,
}

impl Ranking {
    fn push(&mut self, source: Weak<dyn Source>, held: usize) {
        self.heap.push((held, self.sources.len()));
        self.sources.push(source);
    }
}

impl Holders {
    /// While this is true, a source that grows must call `note_growth`.
    #[inline]
    pub(crate) fn is_ranked(&self) -> bool {
        self.updates_left.get() > 0
    }

    #[cold]
    pub(crate) fn note_growth(&self, source: Weak<dyn Source>, held: usize) {
        self.ranking.borrow_mut().push(source, held);
        self.count_update();
    }

    /// The source that holds the most, unless none holds anything.
    pub(crate) fn largest(&self, el: &Handle) -> Option<Rc<dyn Source>> {
        loop {
            if !self.is_ranked() {
                self.rank(el);
            }
            let mut ranking = self.ranking.borrow_mut();
            let Ranking { sources, heap } = &mut *ranking;
            let mut top = heap.peek_mut()?;
            let (ranked_as, index) = *top;
            let source = sources[index].upgrade();
            let held = source.as_ref().map_or(0, |source| source.held_bytes());
            if held == ranked_as && held > 0 {
                return source;
            } else if held == 0 {
                PeekMut::pop(top);
            } else {
                *top = (held, index);
                drop(top);
            }
            drop(ranking);
            self.count_update();
        }
    }

    fn rank(&self, el: &Handle) {
        let mut ranking = self.ranking.borrow_mut();
        let mut count = 0;
        for source in el.sources() {
            count += 1;
            if let held @ 1.. = source.held_bytes() {
                ranking.push(Rc::downgrade(&source), held);
            }
        }
        self.updates_left.set(count + FEWEST_UPDATES);
    }

    fn count_update(&self) {
        self.updates_left.update(|left| left - 1);
        if !self.is_ranked() {
            self.ranking.take();
        }
    }
}
