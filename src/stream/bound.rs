//! Staying within the loop's `max_buffered`.
//!
//! When a write or a read needs more room than is left, room is made in this order:
//!
//! 1. A connection that has failed already gives up its unconsumed input, if it holds the most.
//! 2. The kernel is offered the writer's own output, and then the write itself.
//! 3. The kernel is offered the other output that waits for the flush.
//! 4. The connection that holds the most gets one more send. If the kernel takes nothing, that
//!    connection is evicted.
//!
//! These sends may pass `bytes_per_turn`, as the alternative is a reset. Under the barrier none
//! of them is made. To *evict* a connection is to fail it with `Fault::MaxBuffered` and close it,
//! which frees its buffers.

use std::io::{self, IoSlice};
use std::rc::Rc;

use super::output::Sent;
use super::write::parts_after;
use super::{Conn, Event, Fault, Lifecycle};
use crate::event_loop::Source;
use crate::unwind::FirstPanic;

impl Conn {
    /// How much of the bound this connection uses.
    pub(super) fn held_bytes(&self) -> usize {
        if self.state().is_handed_over() {
            // Its buffer belongs to the parent process, and evicting it would free nothing.
            return 0;
        }
        self.with_buffer(|buffer| buffer.kept()).unwrap_or(0) + self.unconsumed()
    }

    /// Must be called whenever `held_bytes` has grown, other than by a quick append.
    #[inline]
    pub(super) fn note_growth(&self) {
        let holders = self.el().outbox().holders();
        if holders.is_ranked() {
            holders.note_growth(self.me.clone(), self.held_bytes());
        }
    }

    /// Handles a write that must be accepted whole, and for which there is no room. Returns true
    /// if it has been accepted. Returns false if none of it was sent, and there is room now.
    #[cold]
    pub(super) fn write_at_bound(&self, slices: &[IoSlice<'_>], length: usize) -> io::Result<bool> {
        let sent = self.send_or_make_room(slices, length, length)?;
        if sent.bytes == 0 {
            return Ok(false);
        }
        // The kernel has the start of this write, so the write can no longer be refused. The rest
        // is buffered, or reported as unsent. The rest of a shared value is copied too, because
        // keeping the value would keep its sent part in memory.
        let rest = length - sent.bytes;
        if !self.el().outbox().could_ever_hold(rest) {
            self.fail_and_close(Fault::MaxBuffered);
        }
        match self.check_writable() {
            Err(error) if rest > 0 => self.el().report_unsent(rest, error),
            Err(_) => {}
            Ok(()) => {
                // Making room runs user code, whose writes must come after the whole of this one.
                self.copy_in(slices, sent, rest);
                self.make_room_until(0, Lifecycle::is_over);
            }
        }
        Ok(true)
    }

    /// Sends the start of a write, or else makes room for `needed` of its `length` bytes.
    #[cold]
    pub(super) fn send_or_make_room(
        &self,
        slices: &[IoSlice<'_>],
        length: usize,
        needed: usize,
    ) -> io::Result<Sent> {
        let is_short = || !self.el().outbox().has_room_for(needed) && self.state().is_writable();
        while is_short() {
            if self.evict_failed_holder(needed) {
                continue;
            }
            // A short send shows that the socket is full. Trying again would only race the peer.
            if !self.send_for_room() || self.is_blocked() {
                break;
            }
        }
        if is_short() && self.can_send_directly() {
            let sent = self.send_until_rest_fits(slices, length, needed);
            if sent.bytes > 0 {
                self.note_write();
                return Ok(sent);
            }
        }
        self.make_room(needed);
        self.check_writable().map(|()| Sent::default())
    }

    /// Sends directly until there is room for what is left of `needed`, or the kernel is full.
    fn send_until_rest_fits(&self, slices: &[IoSlice<'_>], length: usize, needed: usize) -> Sent {
        let mut total = Sent::default();
        while total.stall.is_none()
            && !self.el().outbox().has_room_for(needed.saturating_sub(total.bytes))
            && total.bytes < needed
        {
            let most = (length - total.bytes).min(self.allowance_at_bound());
            match self.send_parts(parts_after(slices, total.bytes), most, false) {
                Ok(sent) => total = Sent { bytes: total.bytes + sent.bytes, ..sent },
                Err(errno) => {
                    let loses_output = total.bytes > 0;
                    self.apply(Event::Failed { fault: Fault::Os(errno), loses_output });
                    break;
                }
            }
        }
        total
    }

    /// Sends buffered output ahead of the flush. Returns whether that freed anything.
    pub(super) fn send_for_room(&self) -> bool {
        let before = self.buffered();
        if before > 0 && !self.has_barrier() {
            self.send_buffered_up_to(self.allowance_at_bound());
        }
        self.buffered() < before
    }

    /// The most that one send may offer to make room. What is left of `bytes_per_turn` is tried
    /// first, in case that frees enough. After that there is no limit.
    fn allowance_at_bound(&self) -> usize {
        match self.allowance() {
            0 => usize::MAX,
            allowance => allowance,
        }
    }

    /// Makes room for `more` bytes of output, unless the connection stops taking writes first.
    #[inline]
    pub(super) fn make_room(&self, more: usize) {
        self.make_room_until(more, |state| !state.is_writable());
    }

    /// Makes room for `more` bytes. It stops early once `needs_none` is true of this connection's
    /// state, as it must be after the connection has been evicted.
    #[inline]
    pub(super) fn make_room_until(&self, more: usize, needs_none: fn(Lifecycle) -> bool) {
        let is_short = || !self.el().outbox().has_room_for(more) && !needs_none(self.state());
        if is_short() {
            self.free_memory(more, &is_short);
        }
    }

    /// Sends and evicts until `is_short` is false. Both can run user code, in a report or a
    /// destructor. A panic there is resumed only at the end, so that the bound still holds.
    #[cold]
    fn free_memory(&self, more: usize, is_short: &dyn Fn() -> bool) {
        let mut panics = FirstPanic::default();
        panics.catch(|| while is_short() && self.evict_failed_holder(more) {});
        if !self.has_barrier() {
            panics.catch(|| self.el().outbox().send_listed_while(is_short));
        }
        while is_short() {
            panics.catch(|| {
                let other = self.larger_holder(more);
                let largest = other.as_deref().unwrap_or(self);
                if !largest.send_for_room() {
                    largest.evict();
                }
            });
        }
        panics.resume();
    }

    /// Evicts the connection that `larger_holder` names, if it has failed already. Returns whether
    /// it did.
    fn evict_failed_holder(&self, more: usize) -> bool {
        let Some(other) = self.larger_holder(more).filter(|other| other.has_failed()) else {
            return false;
        };
        other.evict();
        true
    }

    /// The connection that holds the most, unless this one would hold more with `more` added. In a
    /// tie the other connection is chosen. Otherwise stalled clients would keep their memory, and
    /// every new client that gets a reply of the same size would be evicted.
    fn larger_holder(&self, more: usize) -> Option<Rc<dyn Source>> {
        let largest = self.el().outbox().holders().largest(self.el())?;
        (largest.held_bytes() >= self.held_bytes().saturating_add(more)).then_some(largest)
    }
}
