//! How much all of a loop's buffers hold.

use std::cell::Cell;
use std::rc::Rc;

/// The number of bytes in many buffers, each of which has a `Tally`.
#[derive(Default)]
pub(crate) struct Total(Rc<Cell<usize>>);

impl Total {
    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.0.get()
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally { bytes: 0, total: Rc::clone(&self.0) }
    }
}

/// One buffer's length, which is part of the total for as long as this lives.
pub(crate) struct Tally {
    bytes: usize,
    total: Rc<Cell<usize>>,
}

impl Tally {
    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn set(&mut self, bytes: usize) {
        self.total.update(|total| total - self.bytes + bytes);
        self.bytes = bytes;
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.set(0);
    }
}
