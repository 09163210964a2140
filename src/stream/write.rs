//! Accepting writes, into the output buffer or past it, and the limits that they meet.

use std::io::{self, ErrorKind, IoSlice};
use std::task::{Context, Poll, Waker, ready};

use super::output::Sent;
use super::{Conn, Fault, OutBuf};
use crate::event_loop::Cost;
use crate::limits::Limits;

/// From this size on, copying costs more than the system call that it might save.
const LARGE_WRITE: usize = 32 << 10;
/// Below this size, copying costs less than a chunk of its own.
const SMALLEST_SHARED: usize = 2 << 10;

impl Conn {
    pub(crate) fn set_corked(&self, corked: bool) {
        self.is_corked.set(corked);
    }

    pub(crate) fn set_defer_flush(&self, on: bool) {
        self.defers_flush.set(on);
        // A flush that is waiting may be complete now.
        self.extra.get().and_then(|extra| extra.writer.take()).into_iter().for_each(Waker::wake);
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        let old = self.extra().limits.replace(limits);
        if (old.soft, old.grace) != (limits.soft, limits.grace) {
            self.cancel(&self.extra().grace_timer);
        }
        let (low, high) = (limits.low, limits.high);
        let has_changed = self.out_buf.borrow_mut().as_mut().is_some_and(|buffer| {
            buffer.allow_quick_appends(0);
            buffer.check_marks(low, high)
        });
        self.check_soft_limit();
        match has_changed && !self.is_full() {
            true => self.note_drained(),
            false => self.sync_pause(),
        }
        self.wake_writers();
    }

    pub(super) fn check_soft_limit(&self) {
        let Limits { soft, grace, .. } = self.limits();
        if self.buffered() < soft.max(1) {
            self.extra.get().inspect(|extra| self.cancel(&extra.grace_timer));
        } else if self.extra().grace_timer.get().is_none() {
            self.extra().grace_timer.set(Some(self.add_timer(grace, |conn| {
                conn.fail(Fault::OutputLimit);
                None
            })));
        }
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> io::Result<()> {
        if self.state().is_writable() {
            return Ok(());
        }
        self.check_fault()?;
        Err(io::Error::new(ErrorKind::BrokenPipe, "the connection is closed for writing"))
    }

    pub(crate) fn is_half_closed(&self) -> bool {
        let state = self.state();
        !(state.is_writable() || state.is_closing() || state.has_stopped())
    }

    /// The common write joins a buffer that is due to be sent, and changes nothing else.
    #[inline]
    fn append_quickly(&self, slices: &[IoSlice<'_>]) -> bool {
        let is_done = match (slices, &mut *self.out_buf.borrow_mut()) {
            ([bytes], Some(buffer)) => {
                self.state().is_writable()
                    && self.el().outbox().has_room_for(bytes.len())
                    && buffer.append_quickly(bytes)
            }
            _ => false,
        };
        if is_done {
            self.el().outbox().count_write();
        }
        is_done
    }

    /// Accepts all of `slices`, or none and closes the connection.
    #[inline]
    pub(crate) fn write_all(&self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        if self.append_quickly(slices) { Ok(()) } else { self.write_all_slowly(slices) }
    }

    fn write_all_slowly(&self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        let length = total_length(slices);
        self.admit(length)?;
        self.copy_in(slices, length, length, false).map(drop)
    }

    pub(crate) fn write_shared(&self, shared: impl AsRef<[u8]> + 'static) -> io::Result<()> {
        let slices = [IoSlice::new(shared.as_ref())];
        let length = slices[0].len();
        if length < SMALLEST_SHARED {
            return self.write_all(&slices);
        }
        self.admit(length)?;
        let sent = self.send_directly(&slices, length, !self.is_corked.get())?;
        if sent.bytes < length {
            self.queue(sent, |buffer| buffer.append_shared(Box::new(shared), length, sent.bytes));
        }
        Ok(())
    }

    /// Checks a write that cannot wait against the limits.
    #[inline]
    fn admit(&self, length: usize) -> io::Result<()> {
        self.check_writable()?;
        if self.buffered().saturating_add(length) > self.limits().hard {
            self.fail(Fault::OutputLimit);
        }
        self.make_room(length);
        self.check_writable()
    }

    /// Accepts what fits under the high mark, or what the kernel takes directly.
    #[inline]
    pub(crate) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.el().tasks().budgeted(cx, Cost::Buffered, |cx| match self.append_quickly(slices) {
            true => Poll::Ready(Ok(slices[0].len())),
            false => self.poll_write_slowly(cx, slices),
        })
    }

    fn poll_write_slowly(
        &self,
        cx: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_room(cx))?;
        if total_length(slices) >= LARGE_WRITE && self.buffered() == 0 && self.has_sent_its_share()
        {
            self.el().tasks().wake_next_turn(cx);
            return Poll::Pending;
        }
        Poll::Ready(self.write_some(slices, false))
    }

    /// Takes what fits in a buffer that is not full. A relay's writes are urgent: they are all
    /// that there was to read, so waiting would only delay them.
    #[inline]
    pub(crate) fn write_some(&self, slices: &[IoSlice<'_>], is_urgent: bool) -> io::Result<usize> {
        self.check_writable()?;
        let (length, room) = (total_length(slices), self.limits().high - self.buffered());
        if !self.el().outbox().has_room_for(length.min(room)) {
            // What the kernel takes needs no room.
            if let sent @ 1.. = self.copy_in(slices, length, 0, is_urgent)? {
                return Ok(sent);
            }
            self.make_room(length.min(room));
            self.check_writable()?;
        }
        self.copy_in(slices, length, room, is_urgent)
    }

    #[inline]
    pub(crate) fn poll_room(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.check_writable()?;
        if self.is_full() { self.wait_to_write(cx) } else { Poll::Ready(Ok(())) }
    }

    #[inline]
    pub(crate) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.defers_flush.get() {
            true => {
                self.el().tasks().budgeted(cx, Cost::Buffered, |_| Poll::Ready(self.check_fault()))
            }
            false => self.poll_flush_now(cx),
        }
    }

    /// Ready when the kernel has everything, the FIN of a stream that was shut down included.
    pub(crate) fn poll_flush_now(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.el().tasks().budgeted(cx, Cost::SystemCall, |cx| {
            if !self.has_barrier() && !self.is_blocked() {
                self.send_buffered();
            }
            self.check_fault()?;
            match self.buffered() > 0 || self.state().is_draining() {
                true => self.wait_to_write(cx),
                false => Poll::Ready(Ok(())),
            }
        })
    }

    /// Completes when the kernel has what has been accepted so far.
    pub(crate) fn flushed(
        &self,
    ) -> io::Result<Option<impl Future<Output = io::Result<()>> + use<>>> {
        self.check_fault()?;
        Ok((self.buffered() > 0).then(|| {
            let extra = self.extra();
            extra.flush_waiters.borrow_mut().add(extra.sent.get() + self.buffered() as u64)
        }))
    }

    fn wait_to_write(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.extra().writer.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    /// Sends what it may of `length` bytes, and copies up to `room` of the rest.
    #[inline]
    fn copy_in(
        &self,
        slices: &[IoSlice<'_>],
        length: usize,
        room: usize,
        is_urgent: bool,
    ) -> io::Result<usize> {
        if length == 0 {
            return Ok(0);
        }
        let is_urgent = is_urgent || length >= LARGE_WRITE || !self.is_corked.get();
        let sent = self.send_directly(slices, length, is_urgent)?;
        // Past the turn's cap, a long write is better taken up again than copied.
        let is_capped = room < length && sent.bytes > 0 && !sent.is_blocked;
        let kept = if is_capped { 0 } else { room.min(length - sent.bytes) };
        if kept > 0 {
            self.queue(sent, |buffer| {
                let (mut skip, mut left) = (sent.bytes, kept);
                for slice in slices {
                    let part = slice.get(skip..).unwrap_or_default();
                    let part = &part[..left.min(part.len())];
                    buffer.append(part, self.spares());
                    (skip, left) = (skip.saturating_sub(slice.len()), left - part.len());
                }
            });
        }
        Ok(sent.bytes + kept)
    }

    /// Counts a write, and sends an urgent one at once if nothing is ahead of it.
    #[inline]
    fn send_directly(
        &self,
        slices: &[IoSlice<'_>],
        length: usize,
        is_urgent: bool,
    ) -> io::Result<Sent> {
        let is_direct = is_urgent && self.buffered() == 0 && !self.has_barrier();
        let parts = slices.iter().map(|slice| &**slice);
        let sent =
            if is_direct { self.transmit(parts, length, false) } else { Ok(Sent::default()) };
        let sent = sent.inspect_err(|&errno| self.fail(Fault::Os(errno)))?;
        self.output.note_written();
        self.el().outbox().count_write();
        Ok(sent)
    }

    /// Lets `append` add to the buffer what was not `sent`, and sees to what follows.
    #[inline]
    pub(super) fn queue(&self, sent: Sent, append: impl FnOnce(&mut OutBuf)) {
        let Limits { low, high, soft, hard, .. } = self.limits();
        let mut slot = self.out_buf.borrow_mut();
        let buffer = slot.get_or_insert_with(|| self.spares().take_buffer(self.el()));
        let before = buffer.len();
        append(buffer);
        let added = buffer.len() - before;
        match self.has_barrier() {
            true => buffer.held().add(added, self.el().outbox().last_round()),
            false => buffer.allow_quick_appends(high.min(soft).min(hard)),
        }
        let is_blocked = buffer.is_blocked() || sent.is_blocked;
        buffer.set_blocked(is_blocked);
        let (has_filled, length) = (buffer.check_marks(low, high), buffer.len());
        drop(slot);

        if !is_blocked || self.has_barrier() {
            self.list_for_flush();
        }
        if length >= soft {
            self.check_soft_limit();
        }
        if sent.is_blocked {
            self.sync_interest();
        }
        if has_filled {
            self.sync_pause();
        }
    }
}

#[inline]
fn total_length(slices: &[IoSlice<'_>]) -> usize {
    slices.iter().fold(0, |total, slice| total.saturating_add(slice.len()))
}
