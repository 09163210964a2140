//! The number that the kernel hands back with an event.

const INDEX_BITS: u32 = if usize::BITS == 64 { 32 } else { 22 };
/// The loop's tokens stay below this bit, which marks a C program's. The top bit marks the
/// poller's own.
pub(super) const FOREIGN: usize = 1 << (usize::BITS - 2);

/// An index into a table, and a generation that tells apart the entries that have had that index.
/// Events for an old entry do come: the kernel goes on reporting a descriptor that was closed
/// before its removal, as long as a duplicate is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Token(pub(super) usize);

impl Token {
    pub(crate) fn new(index: usize, generation: usize) -> Self {
        Self((generation << INDEX_BITS | index) % FOREIGN)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 % (1 << INDEX_BITS)
    }
}
