//! Sending the output buffer, and the one step that follows any change to it.

use std::cell::Cell;
use std::io::IoSlice;
use std::os::fd::AsFd;
use std::{mem, panic};

use rustix::io::Errno;

use super::out_buf::{Chunks, Spares, Stall};
use super::{Conn, Event, Fault, OutBuf, Switches, Waiters};
use crate::limits::Limits;
use crate::sys::{self, Events};
use crate::unwind;

/// How many slices one send takes. Older illumos refuses more than 16.
const MAX_SLICES: usize = if cfg!(target_os = "illumos") { 16 } else { 256 };

/// The facts about a connection's output that outlive its buffer.
#[derive(Default)]
pub(super) struct Output {
    /// The low bits of the number of the last turn that sent anything.
    last_turn: Cell<u16>,
    sent_in_last_turn: Cell<u32>,
    /// The connection is in the outbox's list for the next flush.
    is_listed: Cell<bool>,
    has_written: Cell<bool>,
}

impl Output {
    pub(super) fn has_written(&self) -> bool {
        self.has_written.get()
    }

    #[inline]
    pub(super) fn note_written(&self) {
        self.has_written.set(true);
    }
}

/// How far a send got.
#[derive(Clone, Copy, Default)]
pub(super) struct Sent {
    pub(super) bytes: usize,
    /// Why the kernel took less than it was offered.
    pub(super) stall: Option<Stall>,
}

impl Conn {
    /// Calls `f` with the output buffer, if there is one. The connection has no buffer
    /// meanwhile, so `f` must not run user code.
    #[inline(always)]
    pub(super) fn with_buffer<R>(&self, f: impl FnOnce(&mut OutBuf) -> R) -> Option<R> {
        let mut buffer = self.out_buf.take()?;
        let result = f(&mut buffer);
        self.put_buffer(buffer);
        Some(result)
    }

    /// Gives the connection a buffer. It must have none.
    #[inline]
    pub(super) fn put_buffer(&self, buffer: Box<OutBuf>) {
        let old = self.out_buf.replace(Some(buffer));
        debug_assert!(old.is_none());
        // There is nothing to drop, and checking that would cost every write.
        mem::forget(old);
    }

    #[inline]
    pub(crate) fn buffered(&self) -> usize {
        self.with_buffer(|buffer| buffer.len()).unwrap_or(0)
    }

    pub(super) fn sendable(&self) -> usize {
        self.with_buffer(|buffer| buffer.sendable()).unwrap_or(0)
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.state().is_full()
    }

    /// Whether the output waits for the socket to become writable.
    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.with_buffer(|buffer| buffer.is_blocked()).unwrap_or(false)
    }

    #[inline]
    pub(super) fn has_barrier(&self) -> bool {
        self.el().config().output_barrier
    }

    #[inline]
    pub(super) fn spares(&self) -> &Spares {
        self.el().outbox().spares()
    }

    /// Lists the connection for the next flush, and keeps the loop from sleeping before that.
    #[inline]
    pub(super) fn request_flush(&self) {
        self.list_for_flush();
        self.el().outbox().request_flush();
    }

    #[inline]
    fn list_for_flush(&self) {
        if !self.output.is_listed.replace(true) {
            self.el().outbox().list(self.me.clone());
        }
    }

    /// Whether this turn's `bytes_per_turn` is used up, so that a long write should wait: the next
    /// turn can send it without a copy. Under the barrier every write is copied, so this is false.
    pub(crate) fn has_reached_turn_cap(&self) -> bool {
        self.allowance() == 0 && !self.has_barrier()
    }

    /// How much more this turn may send, over all of its flushes.
    #[inline]
    pub(super) fn allowance(&self) -> usize {
        self.limits().bytes_per_turn.saturating_sub(self.sent_in_this_turn() as usize)
    }

    #[inline]
    fn sent_in_this_turn(&self) -> u32 {
        let is_same_turn = self.output.last_turn.get() == self.el().turns() as u16;
        if is_same_turn { self.output.sent_in_last_turn.get() } else { 0 }
    }

    /// Whether the next flush will visit this connection, with no barrier to hold its output back.
    pub(super) fn is_flush_coming(&self) -> bool {
        self.output.is_listed.get() && !self.has_barrier()
    }

    /// The flush step for this connection.
    #[inline]
    pub(super) fn flush_listed(&self, has_committed: bool) {
        self.output.is_listed.set(false);
        if self.has_barrier() {
            let commit = self.el().outbox().last_commit();
            let still_held = self.with_buffer(|buffer| buffer.held().commit(commit)).unwrap_or(0);
            if still_held > 0 && has_committed {
                // The hooks wrote these bytes, so the next round will release them.
                self.request_flush();
            } else if still_held > 0 {
                self.list_for_flush();
            }
        }
        if !self.is_blocked() {
            self.send_buffered();
        }
    }

    /// Sends as much of the buffer as the barrier and this turn's allowance permit.
    #[inline]
    pub(super) fn send_buffered(&self) {
        self.send_buffered_up_to(self.allowance());
    }

    /// Makes one send of at most `most` bytes. After the last byte of a connection that was shut
    /// down or closed, it sends the FIN.
    pub(super) fn send_buffered_up_to(&self, most: usize) {
        let Some(mut buffer) = self.out_buf.take() else {
            return self.send_fin_if_due();
        };
        if buffer.is_lent() {
            // This call comes from a shared value's `as_ref`, inside another send.
            return self.put_buffer(buffer);
        }
        let length = buffer.sendable().min(most);
        let precedes_fin = self.state().is_draining() && length == buffer.len();
        let result = if let Some(bytes) = buffer.as_one_block() {
            let result = self.send(&[IoSlice::new(&bytes[..length])], length, precedes_fin);
            self.put_buffer(buffer);
            result
        } else {
            let chunks = buffer.lend_chunks();
            self.put_buffer(buffer);
            self.send_chunks(chunks, length, precedes_fin)
        };
        match result {
            Ok(sent) => self.remove_sent(sent),
            Err(errno) => self.fail(Fault::Os(errno)),
        }
    }

    /// A shared value's `as_ref` is user code, which may write, close or panic. So the chunks
    /// are out of the buffer while they are sent, and the connection stays usable.
    fn send_chunks(
        &self,
        chunks: Chunks,
        length: usize,
        precedes_fin: bool,
    ) -> Result<Sent, Errno> {
        let parts = chunks.parts().map(|part| {
            part.unwrap_or_else(|| {
                self.fail(Fault::SharedValue);
                &[]
            })
        });
        let result = unwind::catch(|| self.send_parts(parts, length, precedes_fin));
        // The buffer is gone if the connection has failed meanwhile.
        if let Some(mut buffer) = self.out_buf.take() {
            buffer.restore_chunks(chunks);
            self.put_buffer(buffer);
        }
        result.unwrap_or_else(|payload| {
            self.fail(Fault::SharedValue);
            panic::resume_unwind(payload)
        })
    }

    /// Offers the kernel the first `length` bytes of `parts`, or as many as one call takes.
    #[inline]
    pub(super) fn send_parts<'a>(
        &self,
        mut parts: impl Iterator<Item = &'a [u8]>,
        length: usize,
        precedes_fin: bool,
    ) -> Result<Sent, Errno> {
        let first = parts.next().unwrap_or_default();
        if let Some(bytes) = first.get(..length) {
            return self.send(&[IoSlice::new(bytes)], length, precedes_fin);
        }
        let mut slices = [IoSlice::new(&[]); MAX_SLICES];
        let (mut count, mut total) = (0, 0);
        for part in [first].into_iter().chain(parts).filter(|part| !part.is_empty()) {
            let part = &part[..part.len().min(length - total)];
            slices[count] = IoSlice::new(part);
            count += 1;
            total += part.len();
            if total == length || count == MAX_SLICES {
                break;
            }
        }
        self.send(&slices[..count], total, precedes_fin && total == length)
    }

    /// The system call. `slices` hold `length` bytes.
    #[inline(always)]
    fn send(
        &self,
        slices: &[IoSlice<'_>],
        length: usize,
        precedes_fin: bool,
    ) -> Result<Sent, Errno> {
        if length == 0 || self.state().fault().is_some() {
            return Ok(Sent::default());
        }
        // `MSG_MORE` lets the last bytes and the FIN travel together. With kernel TLS it would
        // leave the last record open, and the FIN would overtake that record.
        let joins_fin = precedes_fin && !self.is_on(Switches::MAY_HAVE_TLS);
        self.note_sent(sys::socket::send(self.socket.as_fd(), slices, joins_fin), length)
    }

    /// Counts a system call that was offered `offered` bytes, and interprets its result.
    #[inline]
    pub(super) fn note_sent(
        &self,
        result: Result<usize, Errno>,
        offered: usize,
    ) -> Result<Sent, Errno> {
        self.el().outbox().count_send();
        let bytes = match result {
            Err(Errno::AGAIN) => return Ok(Sent { bytes: 0, stall: Some(Stall::SocketFull) }),
            Err(Errno::NOBUFS) => return Ok(Sent { bytes: 0, stall: Some(Stall::NoMemory) }),
            result => result?,
        };
        self.registration.note_progress(Events::READ | Events::WRITE);
        self.output.sent_in_last_turn.set(self.sent_in_this_turn().saturating_add(bytes as u32));
        self.output.last_turn.set(self.el().turns() as u16);
        Ok(Sent { bytes, stall: (bytes < offered).then_some(Stall::SocketFull) })
    }

    /// Takes what was sent out of the buffer, and gives up a buffer that this empties.
    #[inline]
    fn remove_sent(&self, sent: Sent) {
        let Some(mut buffer) = self.out_buf.take() else { return };
        buffer.set_stall(sent.stall);
        let spares = self.spares();
        // The destructors of shared values are user code, so they run last.
        let _finished_values = buffer.advance(sent.bytes, spares);
        if buffer.len() == 0 {
            spares.keep_buffer(buffer);
        } else {
            self.put_buffer(buffer);
        }
        if let Some(extra) = self.extra.get() {
            extra.sent.update(|total| total + sent.bytes as u64);
        }
        if self.state().is_draining() {
            // Send the FIN before `output_changed`, so that a task which waits for the last byte
            // and the FIN is woken only once. Sending it can run user code, and `output_changed`
            // must follow even if that panics.
            scopeguard::defer!(self.output_changed());
            self.send_fin_if_due();
        } else {
            self.output_changed();
        }
    }

    /// The one step after any change to the output buffer or its limits. It derives everything
    /// that depends on the buffer: the flush list, write interest, the soft limit's timer, being
    /// full, and which tasks can go on.
    #[inline(always)]
    pub(super) fn output_changed(&self) {
        let Limits { low, high, soft, hard, .. } = self.limits();
        let was_full = self.is_full();
        let (mut length, mut is_full) = (0, false);
        self.with_buffer(|buffer| {
            length = buffer.len();
            is_full = length >= high || (was_full && length > low);
            let is_quick = !is_full && !self.has_barrier();
            buffer.allow_quick_appends(if is_quick { high.min(soft).min(hard) } else { 0 });
            self.schedule_send(buffer);
        });
        if length >= soft || self.extra.get().is_some() {
            self.sync_grace_timer();
        }
        if self.wants_writable() != self.registration.interest().contains(Events::WRITE) {
            self.sync_interest();
        }
        if is_full != was_full {
            self.apply(Event::Full(is_full));
        }
        if self.extra.get().is_some() {
            self.wake_writers();
        }
    }

    #[inline]
    fn schedule_send(&self, buffer: &OutBuf) {
        match buffer.stall() {
            None if buffer.sendable() > 0 => self.request_flush(),
            // The socket's writable event, or the next commit, brings the next send.
            None | Some(Stall::SocketFull) => {}
            Some(Stall::NoMemory) => {
                self.list_for_flush();
                self.el().outbox().retry_soon(self.el().clock());
            }
        }
    }

    /// Runs the grace timer while, and only while, the buffer is at or above the soft limit.
    fn sync_grace_timer(&self) {
        let Limits { soft, grace, .. } = self.limits();
        if self.buffered() < soft.max(1) {
            if let Some(extra) = self.extra.get() {
                self.cancel(&extra.grace_timer);
            }
        } else if self.extra().grace_timer.get().is_none() {
            let timer = self.add_timer(grace, |conn| {
                conn.fail(Fault::OutputLimit);
                None
            });
            self.extra().grace_timer.set(Some(timer));
        }
    }

    /// Wakes each task whose wait for the output is over.
    pub(super) fn wake_writers(&self) {
        let Some(extra) = self.extra.get() else { return };
        let state = self.state();
        if !extra.flush_waiters.borrow().is_empty() {
            let reached = if state.fault().is_some() { u64::MAX } else { extra.sent.get() };
            let flushed = extra.flush_waiters.borrow_mut().take_up_to(reached);
            flushed.complete(state.fault());
        }
        if !state.is_writable() {
            Waiters::complete_all(&extra.writable_waiters, None);
        }
        let is_flushed = state.has_stopped() || (self.buffered() == 0 && !state.is_draining());
        let may_write = !state.is_full() || !state.is_writable();
        let gives_room = may_write && extra.writer_wants_room.get();
        if gives_room {
            extra.writer_was_given_room.set(true);
        }
        if is_flushed || gives_room {
            self.wake_writer();
        }
    }

    /// Wakes the task that has the write half.
    #[inline]
    pub(super) fn wake_writer(&self) {
        let Some(extra) = self.extra.get() else { return };
        extra.writer_wants_room.set(false);
        if let Some(writer) = extra.writer.take() {
            writer.wake();
        }
    }

    /// Takes the buffer of a failed connection out of the loop's totals. Returns it and its
    /// length, to be dropped and reported once user code may run.
    pub(super) fn take_output(&self) -> Option<(Box<OutBuf>, usize)> {
        let mut buffer = self.out_buf.take()?;
        self.sync_grace_timer();
        let bytes = buffer.give_up();
        Some((buffer, bytes))
    }
}
