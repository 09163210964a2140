//! How much the loop's sockets hold between them, and the buffers that they all use.

use std::any::Any;

use super::{Holders, Outbox};
use crate::event_loop::turn::take_current;
use crate::tables::totals::Tally;

/// The most that one read through the loop's read buffer returns.
const READ_BUFFER: usize = 64 << 10;

impl Outbox {
    pub(crate) fn output_tally(&self) -> Tally {
        self.buffered.tally()
    }

    pub(crate) fn sent_but_kept_tally(&self) -> Tally {
        self.sent_but_kept.tally()
    }

    pub(crate) fn datagram_tally(&self) -> Tally {
        self.datagrams.tally()
    }

    pub(crate) fn input_tally(&self) -> Tally {
        self.unconsumed.tally()
    }

    /// Bytes that streams and UDP sockets have accepted and not yet sent.
    #[inline]
    pub(in crate::event_loop) fn unsent(&self) -> usize {
        self.buffered.get() + self.datagrams.get()
    }

    pub(in crate::event_loop) fn unconsumed(&self) -> usize {
        self.unconsumed.get()
    }

    /// Whether `more` bytes stay within `max_buffered`.
    #[inline]
    pub(crate) fn has_room_for(&self, more: usize) -> bool {
        self.max_buffered.get().is_none_or(|limit| {
            let held = self.buffered.get() + self.sent_but_kept.get() + self.unconsumed.get();
            more.saturating_add(held) <= limit
        })
    }

    /// Whether `bytes` would stay within `max_buffered` if nothing else were held.
    pub(crate) fn could_ever_hold(&self, bytes: usize) -> bool {
        self.max_buffered.get().is_none_or(|limit| bytes <= limit)
    }

    /// Whether a buffer may grow by `more` bytes without making room, or telling the holders.
    #[inline]
    pub(crate) fn allows_quick_append(&self, more: usize) -> bool {
        self.max_buffered.get().is_none() || (self.has_room_for(more) && !self.holders.is_ranked())
    }

    #[inline]
    pub(crate) fn holders(&self) -> &Holders {
        &self.holders
    }

    /// Sends output that is waiting for the flush, oldest first, while memory `is_short`.
    pub(crate) fn send_listed_while(&self, is_short: &dyn Fn() -> bool) {
        let mut listed = take_current(&self.listed);
        while is_short()
            && let Some(source) = listed.next()
        {
            if let Some(source) = source.upgrade() {
                source.flush(false);
                while is_short() && source.send_for_room() {}
            }
        }
    }

    /// Calls `f` with the buffer that all reads use. A nested call gets one of its own.
    #[inline]
    pub(crate) fn with_read_buffer<R>(&self, f: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut buffer = self.read_buffer.take();
        if buffer.is_empty() {
            buffer = vec![0; READ_BUFFER];
        }
        let result = f(&mut buffer);
        self.read_buffer.set(buffer);
        result
    }

    /// The buffers that streams keep for reuse. They are stored as `Any` because their type is
    /// defined in `stream`, which this layer must not import.
    #[inline]
    pub(crate) fn spares<T: Any + Default>(&self) -> &T {
        let spares = self.spares.get_or_init(|| Box::new(T::default()));
        spares.downcast_ref().expect("only streams keep spares")
    }
}
