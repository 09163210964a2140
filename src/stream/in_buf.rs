//! Input that a reader was shown and has not consumed, and its accounting.

use std::mem;

use crate::tables::totals::Tally;

pub(super) struct InBuf {
    unread: Unread,
    /// The length stays here while a reader has the bytes, so that they still count.
    length: Tally,
}

/// The bytes themselves. A reader takes them out of the `InBuf`, so that no borrow spans it.
#[derive(Default)]
pub(super) struct Unread {
    bytes: Vec<u8>,
    start: usize,
}

impl InBuf {
    pub(super) fn new(length: Tally) -> Self {
        Self { unread: Unread::default(), length }
    }

    pub(super) fn len(&self) -> usize {
        self.length.get()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.unread.bytes()
    }

    pub(super) fn take(&mut self) -> Unread {
        mem::take(&mut self.unread)
    }

    pub(super) fn put(&mut self, unread: Unread) {
        self.length.set(unread.bytes().len());
        self.unread = unread;
    }
}

impl Unread {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub(super) fn extend(&mut self, more: &[u8]) {
        self.bytes.extend_from_slice(more);
    }

    pub(super) fn consume(&mut self, length: usize) {
        self.start += length;
        // Free the consumed part once it is the larger, which keeps the copying linear.
        if self.start >= self.bytes().len() {
            *self = Self { bytes: self.bytes().to_vec(), start: 0 };
        }
    }
}
