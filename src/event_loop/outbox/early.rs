//! `Builder::flush_early`: deciding when to send between two handlers.
//!
//! Holding a reply until step 2 saves a send only if more is written to the same socket in the
//! same turn. An early send that turns out not to be the socket's last is therefore *wasted*.
//! The loop keeps an account of that. Each send earns one credit, and each wasted one costs
//! twenty. The balance decides how long output must wait, for each listed socket: 20 µs, or
//! 200 µs and more while the balance is negative, as when many handlers write to the same sockets.
//!
//! That rule cannot foresee a handler that is slow only now and then. So for a while after a long
//! wait, output does not wait at all, as far as the balance would cover the waste. Quick handlers
//! alone never cause that, because sending between them costs CPU time even if no send is wasted:
//! each reply then has to wake its client.

use std::cell::{Cell, RefCell};

use super::Outbox;
use crate::event_loop::Handle;
use crate::event_loop::turn::take_current;
use crate::tables::clock::{Clock, Nanos};

/// This is several times as long as a send takes, so that early flushes stay a small part of the
/// loop's time.
const WAIT_PER_SOCKET: Nanos = 20_000;
const WAIT_PER_SOCKET_IN_DEBT: Nanos = 200_000;
/// The wait grows with the debt, until few enough sends are wasted for the debt to stop growing.
const WAIT_PER_CREDIT_OWED: Nanos = 3_000;
/// The credits that a wasted send costs. At this price, sending without any wait adds at most one
/// send in twenty.
const WASTE_PRICE: isize = 20;
/// The balance covers at most this many sends, which bounds the waste when the load changes.
const MAX_COVERED: isize = 64;
/// Output that is overdue by this much has waited for a slow handler.
const LONG_WAIT: Nanos = 500_000;
/// After a long wait, output leaves at once for this many times as long, up to `LONGEST_HURRY`.
const HURRY_FACTOR: Nanos = 10;
const LONGEST_HURRY: Nanos = 100_000_000;

#[derive(Default)]
pub(super) struct EarlyFlush {
    pub(super) is_on: Cell<bool>,
    /// When the last early flush ended.
    flushed_at: Cell<Nanos>,
    /// One entry for each send since step 2 last ended: the slot of the source that sent. A
    /// repeated slot means a wasted send.
    senders: RefCell<Vec<usize>>,
    balance: Cell<isize>,
    /// Until this time, output that the balance covers does not wait.
    hurry_until: Cell<Nanos>,
}

impl EarlyFlush {
    fn wait_per_socket(&self) -> Nanos {
        match self.balance.get() {
            0.. => WAIT_PER_SOCKET,
            debt => WAIT_PER_SOCKET_IN_DEBT + WAIT_PER_CREDIT_OWED * debt.unsigned_abs() as Nanos,
        }
    }

    fn is_due(&self, listed: usize, clock: &Clock) -> bool {
        let now = clock.now();
        let wait = self.wait_per_socket();
        // Writes read no clock, so output is taken to be as old as the last poll or early flush.
        let since = clock.cached().max(self.flushed_at.get());
        let Some(overdue) = (now - since).checked_sub(wait * listed as Nanos) else {
            let at_risk = self.senders.borrow().len() + listed;
            let is_covered = at_risk as isize <= self.balance.get() / WASTE_PRICE;
            return is_covered && now < self.hurry_until.get();
        };
        if overdue >= LONG_WAIT {
            let left = self.hurry_until.get().saturating_sub(now);
            let hurry = left.saturating_add(overdue.saturating_mul(HURRY_FACTOR));
            self.hurry_until.set(now.saturating_add(hurry.min(LONGEST_HURRY)));
        }
        true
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
            let (slot, sends_before) = (source.registration().slot(), self.sends.get());
            source.flush(committed);
            if self.sends.get() != sends_before {
                self.early.senders.borrow_mut().push(slot);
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
        if self.flushes_early() && self.outbox().is_flush_requested() && !self.is_inherited() {
            self.outbox().flush_if_due(self.clock());
        }
    }
}
