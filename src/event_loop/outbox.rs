//! The loop's side of output: which sockets have some, and step 2 of a turn, which sends it.

mod barrier;
mod buffers;
mod drain;
mod early;
mod holders;
mod resumed;
mod unwatched;

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use barrier::Barrier;
pub(super) use drain::{PeerWait, deadline_after};
use early::EarlyFlush;
use holders::Holders;
use resumed::Resumed;
use unwatched::Unwatched;

use super::turn::take_current;
use super::{Builder, Source};
use crate::insight::Counter;
use crate::tables::clock::{Clock, NEVER, Nanos};
use crate::tables::host::Host;
use crate::tables::totals::Total;

/// How soon a send is tried again if the system had no memory for it. No event says when memory is
/// free again.
const RETRY_DELAY: Duration = Duration::from_millis(5);

/// What the loop keeps for its sockets.
pub(crate) struct Outbox {
    host: Rc<Host>,
    /// The sources that the next flush visits.
    listed: RefCell<VecDeque<Weak<dyn Source>>>,
    /// True if another flush would get further, so that the loop must not sleep.
    is_flush_requested: Cell<bool>,
    /// When the loop must wake for another flush, or `NEVER`.
    retry_at: Cell<Nanos>,
    barrier: Barrier,
    early: EarlyFlush,
    resumed: Resumed,
    unwatched: Unwatched,

    /// Bytes in the streams' output buffers.
    buffered: Total,
    /// Bytes that have been sent, and that those buffers still keep in memory.
    sent_but_kept: Total,
    /// Bytes of queued datagrams.
    datagrams: Total,
    /// Bytes of input that readers have left in the streams' buffers.
    unconsumed: Total,
    max_buffered: Cell<Option<usize>>,
    holders: Holders,
    read_buffer: Cell<Vec<u8>>,
    spares: OnceCell<Box<dyn Any>>,

    pub(super) writes: Counter,
    pub(super) sends: Counter,
    /// Bytes that were accepted and never sent, for `shutdown` to return.
    pub(super) lost: Cell<usize>,
}

impl Outbox {
    pub(super) fn new(host: Rc<Host>) -> Self {
        Self {
            host,
            listed: RefCell::default(),
            is_flush_requested: Cell::new(false),
            retry_at: Cell::new(NEVER),
            barrier: Barrier::default(),
            early: EarlyFlush::default(),
            resumed: Resumed::default(),
            unwatched: Unwatched::default(),
            buffered: Total::default(),
            sent_but_kept: Total::default(),
            datagrams: Total::default(),
            unconsumed: Total::default(),
            max_buffered: Cell::new(None),
            holders: Holders::default(),
            read_buffer: Cell::default(),
            spares: OnceCell::new(),
            writes: Counter::default(),
            sends: Counter::default(),
            lost: Cell::new(0),
        }
    }

    pub(super) fn configure(&self, config: &Builder) {
        self.max_buffered.set(config.max_buffered);
        self.early.is_on.set(config.flush_early && !config.output_barrier);
    }

    /// Has the next flush visit `source`. It does not keep the loop awake: `request_flush` does.
    #[inline]
    pub(crate) fn list(&self, source: Weak<dyn Source>) {
        self.listed.borrow_mut().push_back(source);
    }

    #[inline]
    pub(super) fn has_listed(&self) -> bool {
        !self.listed.borrow().is_empty()
    }

    /// Keeps the loop from sleeping before its next round of hooks and its next flush.
    #[inline]
    pub(crate) fn request_flush(&self) {
        self.is_flush_requested.set(true);
        self.host.wake();
    }

    #[inline]
    pub(super) fn is_flush_requested(&self) -> bool {
        self.is_flush_requested.get()
    }

    /// Makes sure of another flush soon, for a listed source whose send failed with `ENOBUFS`.
    #[cold]
    pub(crate) fn retry_soon(&self, clock: &Clock) {
        self.retry_at.set(self.retry_at.get().min(clock.after(RETRY_DELAY)));
        self.host.wake();
    }

    #[inline]
    pub(super) fn retry_at(&self) -> Nanos {
        self.retry_at.get()
    }

    /// Visits every listed source. `committed` says whether this turn's round of hooks committed.
    #[inline]
    pub(super) fn flush(&self, committed: bool) {
        // A source that cannot send everything requests a flush or a retry again.
        self.is_flush_requested.set(false);
        self.retry_at.set(NEVER);
        if self.early.is_on.get() {
            self.flush_and_settle(committed);
        } else if self.has_listed() {
            self.flush_listed(committed);
        }
    }

    fn flush_listed(&self, committed: bool) {
        for source in take_current(&self.listed) {
            if let Some(source) = source.upgrade() {
                source.flush(committed);
            }
        }
    }

    #[inline]
    pub(crate) fn count_write(&self) {
        self.writes.add(1);
    }

    #[inline]
    pub(crate) fn count_send(&self) {
        self.sends.add(1);
    }
}
