//! Sending the output buffer: once per turn, and never past the barrier.

use std::cell::Cell;
use std::io::IoSlice;
use std::os::fd::AsFd;
use std::task::Waker;

use rustix::io::Errno;

use super::out_buf::Spares;
use super::{Conn, Fault, OutBuf};
use crate::sys::{self, Events};

/// How many slices one send takes. Older illumos refuses more than 16.
const MAX_SLICES: usize = if cfg!(target_os = "illumos") { 16 } else { 256 };

/// What a connection keeps about its output while it has none.
#[derive(Default)]
pub(super) struct Output {
    /// The low bits of the last turn with a send, and how much that turn sent.
    turn: Cell<u16>,
    sent_in_turn: Cell<u32>,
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
    /// The kernel is full, and will say when it has room.
    pub(super) is_blocked: bool,
    is_short_of_memory: bool,
}

impl Conn {
    #[inline]
    fn ask_buffer<R: Default>(&self, ask: impl FnOnce(&OutBuf) -> R) -> R {
        self.out_buf.borrow().as_deref().map(ask).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn buffered(&self) -> usize {
        self.ask_buffer(OutBuf::len)
    }

    pub(super) fn sendable(&self) -> usize {
        self.ask_buffer(OutBuf::sendable)
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.ask_buffer(OutBuf::is_full)
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.ask_buffer(OutBuf::is_blocked)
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
    pub(super) fn list_for_flush(&self) {
        self.list();
        self.el().outbox().request_flush();
    }

    #[inline]
    fn list(&self) {
        if !self.output.is_listed.replace(true) {
            self.el().outbox().list(self.me.clone());
        }
    }

    /// Whether the next turn could send directly what this one could only copy.
    pub(crate) fn has_sent_its_share(&self) -> bool {
        self.allowance() == 0 && !self.has_barrier()
    }

    /// How much more this turn may send.
    #[inline]
    pub(super) fn allowance(&self) -> usize {
        let turn = self.el().turns() as u16;
        if self.output.turn.replace(turn) != turn {
            self.output.sent_in_turn.set(0);
        }
        self.limits().bytes_per_turn.saturating_sub(self.output.sent_in_turn.get() as usize)
    }

    /// One system call at most, for the first `length` bytes of `parts`, or what is left of
    /// this turn's cap.
    #[inline]
    pub(super) fn transmit<'a>(
        &self,
        mut parts: impl Iterator<Item = &'a [u8]>,
        length: usize,
        precedes_fin: bool,
    ) -> Result<Sent, Errno> {
        let mut left = length.min(self.allowance());
        if left == 0 {
            return Ok(Sent::default());
        }
        let (socket, wanted) = (self.socket.as_fd(), left);
        let first = parts.next().unwrap_or_default();
        let result = if first.len() >= left {
            let slices = [IoSlice::new(&first[..std::mem::take(&mut left)])];
            sys::socket::send(socket, &slices, precedes_fin && wanted == length)
        } else {
            let (mut slices, mut count) = ([IoSlice::new(&[]); MAX_SLICES], 0);
            for part in [first].into_iter().chain(parts).filter(|part| !part.is_empty()) {
                slices[count] = IoSlice::new(&part[..left.min(part.len())]);
                (left, count) = (left - slices[count].len(), count + 1);
                if left == 0 || count == MAX_SLICES {
                    break;
                }
            }
            sys::socket::send(socket, &slices[..count], precedes_fin && wanted - left == length)
        };
        self.note_sent(result, wanted - left)
    }

    #[inline]
    pub(super) fn note_sent(
        &self,
        result: Result<usize, Errno>,
        tried: usize,
    ) -> Result<Sent, Errno> {
        self.el().outbox().count_send();
        let bytes = match result {
            Err(Errno::AGAIN) => return Ok(Sent { is_blocked: true, ..Sent::default() }),
            Err(Errno::NOBUFS) => return Ok(Sent { is_short_of_memory: true, ..Sent::default() }),
            result => result?,
        };
        self.registration.note_progress(Events::READ | Events::WRITE);
        self.output.sent_in_turn.update(|total| total.saturating_add(bytes as u32));
        Ok(Sent { bytes, is_blocked: bytes < tried, is_short_of_memory: false })
    }

    /// The loop's flush step for this connection.
    #[inline]
    pub(super) fn flush_listed(&self, has_committed: bool) {
        self.output.is_listed.set(false);
        if self.has_barrier() {
            let commit =
                |buffer: &mut OutBuf| buffer.held().commit(self.el().outbox().last_commit());
            match self.out_buf.borrow_mut().as_deref_mut().map_or(0, commit) {
                0 => {}
                // What is still held is what the hooks wrote.
                _ if has_committed => self.list_for_flush(),
                _ => self.list(),
            }
        }
        if !self.is_blocked() {
            self.send_buffered();
        }
    }

    pub(super) fn send_buffered(&self) {
        let is_draining = self.state().is_draining();
        let mut slot = self.out_buf.borrow_mut();
        let Some(buffer) = slot.as_deref_mut() else {
            drop(slot);
            return if is_draining {
                self.send_fin()
            };
        };
        let (sendable, was_blocked) = (buffer.sendable(), buffer.is_blocked());
        let precedes_fin = is_draining && sendable == buffer.len();
        let sent = match self.transmit(buffer.parts(), sendable, precedes_fin) {
            Ok(sent) => sent,
            Err(errno) => {
                drop(slot);
                return self.fail(Fault::Os(errno));
            }
        };
        buffer.set_blocked(sent.is_blocked);
        let _shared = buffer.advance(sent.bytes, self.spares());
        let limits = self.limits();
        let (has_drained, left) = (buffer.check_marks(limits.low, limits.high), buffer.len());
        if let Some(emptied) = slot.take_if(|_| left == 0) {
            self.spares().keep_buffer(emptied);
        }
        drop(slot);

        if sent.is_short_of_memory {
            self.list();
            self.el().outbox().retry_soon(self.el().clock());
        } else if sent.bytes < sendable && !sent.is_blocked {
            self.list_for_flush();
        }
        if let Some(extra) = self.extra.get() {
            extra.sent.update(|total| total + sent.bytes as u64);
            self.check_soft_limit();
        }
        if left == 0 && is_draining {
            self.send_fin();
        }
        if sent.is_blocked != was_blocked {
            self.sync_interest();
        }
        if has_drained {
            self.note_drained();
        }
        // Waking a flush that has got no further would keep the loop from sleeping.
        if sent.bytes > 0 {
            self.wake_writers();
        }
    }

    #[inline]
    pub(super) fn wake_writers(&self) {
        let Some(extra) = self.extra.get() else { return };
        let fault = self.state().fault();
        let reached = if fault.is_some() { u64::MAX } else { extra.sent.get() };
        let flushed = extra.flush_waiters.borrow_mut().take_up_to(reached);
        flushed.tell(fault);
        if !self.is_full() || !self.state().is_writable() {
            extra.writer.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Returns the buffer, which no longer counts as the loop's, and how much was in it.
    pub(super) fn take_output(&self) -> Option<(Box<OutBuf>, usize)> {
        let mut buffer = self.out_buf.take()?;
        self.check_soft_limit();
        let bytes = buffer.give_up();
        Some((buffer, bytes))
    }

    pub(super) fn note_lost(&self, lost: Option<(Box<OutBuf>, usize)>) {
        let (Some((buffer, bytes)), Some(fault)) = (lost, self.state().fault()) else { return };
        if buffer.is_full() {
            self.note_drained();
        }
        self.el().report_unsent(bytes, fault.error());
    }
}
