//! `Builder::flush_early`: deciding when to send between two handlers.
//!
//! Holding a reply until step 2 saves a send only if more is written to the same socket in the
//! same turn. An early send that turns out not to be the socket's last is therefore *wasted*.
//! The loop keeps an account of that. Each send earns one credit, and each wasted one costs
//! twenty. The balance decides how long output must wait:
//!
//! | Balance | Typical cause | Wait, for each listed socket |
//! |---|---|---|
//! | covers this turn's early sends, were they all wasted | one reply for each request | none |
//! | too small for that | a new loop, or a wide fan-out | 20 µs |
//! | negative | many handlers write to the same sockets | 200 µs |

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::Outbox;
use crate::event_loop::Handle;
use crate::event_loop::turn::take_current;
use crate::tables::clock::{Clock, Nanos};

/// This is several times as long as a send takes, so that early flushes stay a small part of the
/// loop's time.
const WAIT_PER_SOCKET: Nanos = 20_000;
const WAIT_PER_SOCKET_IN_DEBT: Nanos = 200_000;
/// The credits that a wasted send costs. At this price, sending without any wait adds at most one
/// send in twenty.
const WASTE_PRICE: isize = 20;
/// The balance covers at most this many sends, which bounds the waste when the load changes.
const MAX_COVERED: isize = 64;

#[derive(Default)]
pub(super) struct EarlyFlush {
    pub(super) is_on: Cell<bool>,
    /// When the last early flush ended.
    flushed_at: Cell<Nanos>,
    /// One entry for each send since step 2 last ended: the address of the source that sent. A
    /// repeated address means a wasted send.
    senders: RefCell<Vec<usize>>,
    balance: Cell<isize>,
}

impl EarlyFlush {
    fn is_due(&self, listed: usize, clock: &Clock) -> bool {
        let at_risk = self.senders.borrow().len() + listed;
        if at_risk as isize <= self.balance.get() / WASTE_PRICE {
            return true;
        }
        let wait = if self.balance.get() < 0 { WAIT_PER_SOCKET_IN_DEBT } else { WAIT_PER_SOCKET };
        // Writes read no clock, so output is taken to be as old as the last poll or early flush.
        let since = clock.cached().max(self.flushed_at.get());
        clock.now() - since >= wait * listed as Nanos
    }

    /// Settles the account for one turn. `early` says how many of its sends were early.
    fn settle(&self, early: usize) {
        let senders = &mut *self.senders.borrow_mut();
        let sends = senders.len() as isize;
        if early > 0 {
            senders.sort_unstable();
            senders.dedup();
        }
        let sockets = senders.len() as isize;
        senders.clear();
        senders.shrink_to(1024);

        let mut balance = self.balance.get() + sockets - (sends - sockets) * WASTE_PRICE;
        if sends > sockets {
            // The debt is bounded too, so that the loop recovers soon once the load has changed.
            balance = balance.max(-WASTE_PRICE * sockets.max(MAX_COVERED));
        }
        self.balance.set(balance.min(WASTE_PRICE * MAX_COVERED));
    }
}

impl Outbox {
    /// Step 2, on a loop that flushes early. These sends are the last for the previous turn's
    /// output, so that turn's account is settled here.
    #[inline(never)]
    pub(super) fn flush_and_settle(&self, committed: bool) {
        let early = self.early.senders.borrow().len();
        self.flush_and_record(committed);
        self.early.settle(early);
    }

    #[inline(never)]
    fn flush_if_due(&self, clock: &Clock) {
        let listed = self.listed.borrow().len();
        if listed > 0 && self.early.is_due(listed, clock) {
            self.flush_and_record(false);
            self.early.flushed_at.set(clock.now());
        }
    }

    fn flush_and_record(&self, committed: bool) {
        for source in take_current(&self.listed) {
            let Some(source) = source.upgrade() else { continue };
            let sends_before = self.sends.get();
            source.flush(committed);
            if self.sends.get() != sends_before {
                self.early.senders.borrow_mut().push(Rc::as_ptr(&source).addr());
            }
        }
    }
}

impl Handle {
    /// Whether `flush_if_due` can ever send.
    #[inline]
    pub(crate) fn flushes_early(&self) -> bool {
        self.outbox().early.is_on.get()
    }

    /// Sends pending output if it has waited long enough. The steps call this before each
    /// handler, timer, posted closure and task poll, so never in the middle of one.
    #[inline]
    pub(crate) fn flush_if_due(&self) {
        if self.flushes_early() && self.outbox().is_flush_requested() {
            self.outbox().flush_if_due(self.clock());
        }
    }
}
