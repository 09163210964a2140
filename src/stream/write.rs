//! Accepting writes, which are copied into the output buffer or sent directly.

use std::io::{self, ErrorKind, IoSlice};
use std::task::{Context, Poll, ready};

use super::out_buf::Spares;
use super::output::Sent;
use super::{Conn, Fault, OutBuf, Switches};
use crate::event_loop::Cost;
use crate::limits::Limits;

/// From this size on, copying costs more than the system call that it might save.
const LARGE_WRITE: usize = 32 << 10;
/// Below this size, copying a shared value costs less than a chunk of its own.
const SMALLEST_SHARED: usize = 2 << 10;

impl Conn {
    pub(crate) fn set_corked(&self, corked: bool) {
        self.switch(Switches::CORKED, corked);
    }

    pub(crate) fn set_defer_flush(&self, on: bool) {
        self.switch(Switches::DEFERS_FLUSH, on);
        // A flush that is waiting may be complete now.
        self.wake_writer();
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        let old = self.extra().limits.replace(limits);
        if (old.soft, old.grace) != (limits.soft, limits.grace) {
            self.cancel(&self.extra().grace_timer);
        }
        self.output_changed();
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

    /// The common write: it joins a buffer that is already due to be sent, and reaches no limit,
    /// so nothing else changes. Returns false, having done nothing, for any other write.
    #[inline]
    fn append_quickly(&self, slices: &[IoSlice<'_>]) -> bool {
        let ([bytes], outbox) = (slices, self.el().outbox()) else { return false };
        let append = |buffer: &mut OutBuf| {
            self.state().is_writable()
                && outbox.allows_quick_append(bytes.len())
                && buffer.append_quickly(bytes)
        };
        let is_done = self.with_buffer(append).unwrap_or(false);
        if is_done {
            outbox.count_write();
        }
        is_done
    }

    /// Accepts all of `slices`, or accepts none and returns an error.
    #[inline]
    pub(crate) fn write_all(&self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        if self.append_quickly(slices) { Ok(()) } else { self.write_all_slowly(slices) }
    }

    #[inline(never)]
    fn write_all_slowly(&self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        let length = total_length(slices);
        self.check_hard_limit(length)?;
        if length == 0 {
            return Ok(());
        }
        if !self.el().outbox().has_room_for(length) && self.write_at_bound(slices, length)? {
            return Ok(());
        }
        let mut sent = Sent::default();
        if self.is_urgent(length) && self.can_send_directly() {
            sent = self.send_directly(slices, length)?;
        }
        self.note_write();
        self.copy_in(slices, sent, length - sent.bytes);
        Ok(())
    }

    pub(crate) fn write_shared(&self, shared: impl AsRef<[u8]> + 'static) -> io::Result<()> {
        let slices = [IoSlice::new(shared.as_ref())];
        let length = slices[0].len();
        if length < SMALLEST_SHARED {
            return self.write_all(&slices);
        }
        self.check_hard_limit(length)?;
        if !self.el().outbox().has_room_for(length) && self.write_at_bound(&slices, length)? {
            return Ok(());
        }
        let mut sent = Sent::default();
        // Size is no reason to send now, because keeping a shared value costs no copy.
        if !self.is_on(Switches::CORKED) && self.can_send_directly() {
            sent = self.send_directly(&slices, length)?;
        }
        self.note_write();
        if sent.bytes < length {
            self.queue(sent, |buffer, _| {
                buffer.append_shared(Box::new(shared), length, sent.bytes)
            });
        }
        Ok(())
    }

    /// Closes the connection if a write that cannot wait would pass the hard limit.
    #[inline]
    fn check_hard_limit(&self, length: usize) -> io::Result<()> {
        self.check_writable()?;
        if self.buffered().saturating_add(length) > self.limits().hard {
            self.fail(Fault::OutputLimit);
            return self.check_writable();
        }
        Ok(())
    }

    /// A task's write. It waits while the buffer is full. Then it accepts what the kernel takes
    /// directly, and as much of the rest as fits under the high mark.
    #[inline]
    pub(crate) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.el().tasks().budgeted(cx, Cost::Buffered, |cx| {
            if self.append_quickly(slices) {
                Poll::Ready(Ok(slices[0].len()))
            } else {
                self.poll_write_slowly(cx, slices)
            }
        })
    }

    #[inline(never)]
    fn poll_write_slowly(
        &self,
        cx: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_room(cx))?;
        let is_large = total_length(slices) >= LARGE_WRITE;
        if is_large && self.buffered() == 0 && self.has_reached_turn_cap() {
            self.el().tasks().wake_next_turn(cx);
            return Poll::Pending;
        }
        Poll::Ready(self.write_some(slices, false))
    }

    /// Accepts a part of `slices`, and returns its length. The buffer must not be full. With
    /// `is_urgent`, even a small write skips the buffer if it can. `copy_bidirectional` sets that:
    /// each of its writes is all that there was to read, so holding it back would save no send.
    #[inline]
    pub(crate) fn write_some(&self, slices: &[IoSlice<'_>], is_urgent: bool) -> io::Result<usize> {
        self.check_writable()?;
        let length = total_length(slices);
        if length == 0 {
            return Ok(0);
        }
        let room = self.limits().high - self.buffered();
        if !self.el().outbox().has_room_for(length.min(room))
            && let sent @ 1.. = self.send_or_make_room(slices, length, length.min(room))?.bytes
        {
            return Ok(sent);
        }
        let mut sent = Sent::default();
        if (is_urgent || self.is_urgent(length)) && self.can_send_directly() {
            sent = self.send_directly(slices, length)?;
        }
        self.note_write();
        // The kernel took all that `bytes_per_turn` let us offer. Do not copy the rest of a long
        // write: the task offers it again, and the next turn can send it directly.
        let is_capped = room < length && sent.bytes > 0 && sent.stall.is_none();
        let copied = if is_capped { 0 } else { room.min(length - sent.bytes) };
        self.copy_in(slices, sent, copied);
        Ok(sent.bytes + copied)
    }

    /// Ready when the buffer is not full.
    #[inline]
    pub(crate) fn poll_room(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        if self.extra.get().is_some_and(|extra| extra.writer_was_given_room.take())
            && self.is_full()
        {
            // Handlers run between the flush and the tasks, and one has filled the buffer again. It
            // may do so in every turn, so waiting for the next flush could starve this task.
            self.send_without_delay();
        }
        self.check_writable()?;
        if !self.is_full() {
            return Poll::Ready(Ok(()));
        }
        self.extra().writer_wants_room.set(true);
        self.wait_as_writer(cx)
    }

    #[inline]
    pub(crate) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_on(Switches::DEFERS_FLUSH) {
            self.el().tasks().budgeted(cx, Cost::Buffered, |_| Poll::Ready(self.check_fault()))
        } else {
            self.poll_flush_now(cx)
        }
    }

    /// Ready when the kernel has everything, including the FIN of a stream that was shut down.
    pub(crate) fn poll_flush_now(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.el().tasks().budgeted(cx, Cost::SystemCall, |cx| {
            self.send_without_delay();
            self.check_fault()?;
            if self.buffered() > 0 || self.state().is_draining() {
                self.wait_as_writer(cx)
            } else {
                Poll::Ready(Ok(()))
            }
        })
    }

    /// Sends the buffer now, unless it has to wait for a commit or for the socket.
    #[inline]
    pub(super) fn send_without_delay(&self) {
        if !self.has_barrier() && !self.is_blocked() {
            self.send_buffered();
        }
    }

    /// Returns a future that completes when the kernel has what has been accepted so far, or
    /// `None` if it has that already.
    pub(crate) fn flushed(
        &self,
    ) -> io::Result<Option<impl Future<Output = io::Result<()>> + use<>>> {
        self.check_fault()?;
        if self.buffered() == 0 {
            return Ok(None);
        }
        let extra = self.extra();
        let end = extra.sent.get() + self.buffered() as u64;
        Ok(Some(extra.flush_waiters.borrow_mut().add_at(end)))
    }

    fn wait_as_writer(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.extra().writer.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    /// Whether a write should skip the buffer if it can.
    #[inline]
    fn is_urgent(&self, length: usize) -> bool {
        length >= LARGE_WRITE || !self.is_on(Switches::CORKED)
    }

    /// Whether a write may skip the buffer: nothing is ahead of it, and it needs no commit.
    #[inline]
    pub(super) fn can_send_directly(&self) -> bool {
        self.buffered() == 0 && !self.has_barrier()
    }

    /// Sends from the caller's memory, as much as this turn allows.
    #[inline]
    fn send_directly(&self, slices: &[IoSlice<'_>], length: usize) -> io::Result<Sent> {
        let parts = slices.iter().map(|slice| &**slice);
        self.send_parts(parts, length.min(self.allowance()), false).map_err(|errno| {
            self.fail(Fault::Os(errno));
            errno.into()
        })
    }

    #[inline]
    pub(super) fn note_write(&self) {
        self.output.note_written();
        self.el().outbox().count_write();
    }

    /// Copies into the buffer the `length` bytes of `slices` that follow those `sent`.
    #[inline]
    pub(super) fn copy_in(&self, slices: &[IoSlice<'_>], sent: Sent, length: usize) {
        if length == 0 {
            return;
        }
        self.queue(sent, |buffer, spares| {
            let mut left = length;
            for part in parts_after(slices, sent.bytes) {
                let part = &part[..left.min(part.len())];
                buffer.append(part, spares);
                left -= part.len();
            }
        });
    }

    /// Calls `append` to add a write to the buffer. `sent` is the result of sending the start of
    /// that write directly, or the default if no send was made.
    #[inline]
    pub(super) fn queue(&self, sent: Sent, append: impl FnOnce(&mut OutBuf, &Spares)) {
        let (outbox, spares) = (self.el().outbox(), self.spares());
        let mut buffer = self.out_buf.take().unwrap_or_else(|| spares.take_buffer(outbox));
        let before = buffer.len();
        append(&mut buffer, spares);
        if sent.stall.is_some() {
            buffer.set_stall(sent.stall);
        }
        if self.has_barrier() {
            let added = buffer.len() - before;
            buffer.held().add(added, outbox.last_round());
            self.request_flush();
        }
        self.put_buffer(buffer);
        self.note_growth();
        self.output_changed();
    }
}

#[inline]
fn total_length(slices: &[IoSlice<'_>]) -> usize {
    slices.iter().fold(0, |total, slice| total.saturating_add(slice.len()))
}

/// The bytes of `slices`, without the first `skip`.
#[inline]
pub(super) fn parts_after<'a>(
    slices: &'a [IoSlice<'_>],
    mut skip: usize,
) -> impl Iterator<Item = &'a [u8]> {
    slices.iter().map(move |slice| {
        let skipped = skip.min(slice.len());
        skip -= skipped;
        &slice[skipped..]
    })
}
