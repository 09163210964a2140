//! What only the C library needs of the poller.

pub(crate) use super::selector::update;
use super::token::FOREIGN;
use super::{Poller, Token};

pub(crate) const IS_EPOLL: bool = cfg!(any(target_os = "linux", target_os = "illumos"));

impl Token {
    /// A token for an entry in a C program's table, which no entry of the loop's own can have.
    pub(crate) fn foreign(index: usize, generation: usize) -> Self {
        Self(Self::new(index, generation).0 | FOREIGN)
    }

    #[inline]
    pub(crate) fn is_foreign(self) -> bool {
        self.0 & FOREIGN != 0
    }
}

impl Poller {
    /// Drops a forked child's copy. A fork does not copy a kqueue, so there the descriptor's
    /// number may belong to another file by now, and must not be closed.
    pub(crate) fn drop_inherited(self) {
        if !IS_EPOLL {
            std::mem::forget(self);
        }
    }
}
