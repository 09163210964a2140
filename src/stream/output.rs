//! The output buffer: writes gather here, and leave once per turn.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Context, Poll};

use rustix::io::Errno;

use super::{Conn, Fault, Phase, wake};
use crate::event_loop::Cost;
use crate::limits::Limits;
use crate::sys;

/// From this size on, copying costs more than the system call that it might save.
const LARGE_WRITE: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Output {
    /// Borrowed from the loop while there is something in it.
    buffer: VecDeque<u8>,
    /// How many bytes at the end the barrier holds back...
    held: usize,
    /// ...and how many of those were written after the latest round of hooks began.
    pub(super) unsealed: usize,
    turn: u64,
    sent_in_turn: usize,
    /// The kernel left a remainder, so WRITABLE is armed.
    pub(super) blocked: bool,
    /// On the loop's pending list.
    listed: bool,
    uncorked: bool,
    /// Has reached the high mark, and not yet fallen to the low one.
    pub(super) full: bool,
    pub(super) ever_written: bool,
}

impl Output {
    fn sendable(&self) -> usize {
        self.buffer.len() - self.held
    }
}

impl Conn {
    #[inline]
    pub(crate) fn buffered(&self) -> usize {
        self.output.borrow().buffer.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.output.borrow().full
    }

    pub(crate) fn set_corked(&self, corked: bool) {
        self.output.borrow_mut().uncorked = !corked;
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        self.limits.replace(Rc::new(limits));
        self.cancel(&self.soft_timer);
        self.check_growth();
        self.check_shrinkage();
    }

    #[inline]
    fn has_barrier(&self) -> bool {
        self.el().core.config.output_barrier
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> io::Result<()> {
        self.check_fault()?;
        match self.phase.get() {
            Phase::Open => Ok(()),
            _ => Err(io::Error::new(ErrorKind::BrokenPipe, "the connection is closed for writing")),
        }
    }

    /// Accepts all of `slices`, or none and closes the connection.
    #[inline]
    pub(crate) fn write_all(&self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        if self.append_quietly(slices) {
            return Ok(());
        }
        self.write_all_slowly(slices)
    }

    fn write_all_slowly(&self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        self.check_writable()?;
        if self.buffered().saturating_add(total_length(slices)) > self.limits.borrow().hard {
            self.fail(Fault::OutputLimit);
            return self.check_fault();
        }
        self.accept(slices, usize::MAX).map(drop)
    }

    /// Accepts what fits under the high mark, or what the kernel takes directly.
    #[inline]
    pub(crate) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.el().budgeted(cx, Cost::Buffered, |cx| match self.append_quietly(slices) {
            true => Poll::Ready(Ok(slices[0].len())),
            false => self.poll_write_slowly(cx, slices),
        })
    }

    fn poll_write_slowly(
        &self,
        cx: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        std::task::ready!(self.poll_room(cx))?;
        let room = self.limits.borrow().high - self.buffered();
        Poll::Ready(self.accept(slices, room))
    }

    /// The common write, which joins a buffer that is due to be flushed and reaches no
    /// limit, and so changes nothing else. Returns whether this was one.
    #[inline(always)]
    fn append_quietly(&self, slices: &[IoSlice<'_>]) -> bool {
        let [bytes] = slices else { return false };
        let (output, core) = (&mut *self.output.borrow_mut(), &*self.el().core);
        let Limits { high, soft, hard, .. } = **self.limits.borrow();
        let is_quiet = output.listed
            && !(output.buffer.is_empty() || bytes.is_empty() || output.full || self.has_barrier())
            && output.buffer.len() + bytes.len() < high.min(soft).min(hard)
            && self.phase.get() == Phase::Open;
        if is_quiet {
            output.buffer.extend(&**bytes);
            core.outbox.buffered.set(core.outbox.buffered.get() + bytes.len());
            core.counters.writes.add(1);
        }
        is_quiet
    }

    #[inline]
    pub(crate) fn poll_room(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.check_writable()?;
        if self.is_full() { self.wait_to_write(cx) } else { Poll::Ready(Ok(())) }
    }

    /// Ready when the kernel has everything, the FIN of a finishing stream included.
    pub(crate) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.el().budgeted(cx, Cost::SystemCall, |cx| {
            if !self.has_barrier() && !self.output.borrow().blocked {
                self.send_buffered();
            }
            self.check_fault()?;
            match (self.buffered(), self.phase.get()) {
                (0, Phase::Open | Phase::Finished) => Poll::Ready(Ok(())),
                _ => self.wait_to_write(cx),
            }
        })
    }

    fn wait_to_write(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.writer.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    #[inline]
    fn accept(&self, slices: &[IoSlice<'_>], room: usize) -> io::Result<usize> {
        let total = total_length(slices);
        if total == 0 {
            return Ok(0);
        }
        let mut output = self.output.borrow_mut();
        output.ever_written = true;
        let is_direct = (total >= LARGE_WRITE || output.uncorked)
            && output.buffer.is_empty()
            && !self.has_barrier();
        drop(output);

        let sent = if is_direct { self.send_directly(slices)? } else { 0 };
        let kept = room.min(total - sent);
        if kept > 0 {
            self.append(slices, sent, kept);
        }
        if is_direct {
            self.sync_interest();
        }
        self.el().core.counters.writes.add(1);
        Ok(sent + kept)
    }

    fn send_directly(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let result = self.transmit(&mut self.output.borrow_mut(), slices);
        result.map_err(|errno| {
            self.fail(Fault::Os(errno));
            errno.into()
        })
    }

    /// Copies `length` bytes of `slices` into the buffer, starting `skip` bytes in.
    #[inline]
    fn append(&self, slices: &[IoSlice<'_>], mut skip: usize, length: usize) {
        let outbox = &self.el().core.outbox;
        let mut output = self.output.borrow_mut();
        if output.buffer.capacity() == 0 {
            output.buffer = outbox.take_buffer();
        }
        let mut left = length;
        for slice in slices {
            let part = slice.get(skip..).unwrap_or_default();
            let part = &part[..left.min(part.len())];
            output.buffer.extend(part);
            skip = skip.saturating_sub(slice.len());
            left -= part.len();
        }
        if self.has_barrier() {
            output.held += length;
            output.unsealed += length;
        }
        outbox.buffered.set(outbox.buffered.get() + length);
        if !output.blocked || self.has_barrier() {
            self.list(&mut output);
            self.el().request_flush();
        }
        drop(output);
        self.check_growth();
    }

    #[inline]
    fn list(&self, output: &mut Output) {
        if !mem::replace(&mut output.listed, true) {
            self.el().core.outbox.push(self.me.clone());
        }
    }

    /// One system call at most, within what is left of this turn's cap.
    #[inline]
    fn transmit(&self, output: &mut Output, slices: &[IoSlice<'_>]) -> Result<usize, Errno> {
        let counters = &self.el().core.counters;
        if mem::replace(&mut output.turn, counters.turns.get()) != output.turn {
            output.sent_in_turn = 0;
        }
        let allowance = self.limits.borrow().bytes_per_turn.saturating_sub(output.sent_in_turn);
        if allowance == 0 {
            return Ok(0);
        }
        let mut clipped = None;
        let slices = clip(slices, allowance, &mut clipped);
        counters.sends.add(1);
        let sent = sys::socket::send(self.socket.as_fd(), slices)?;
        output.sent_in_turn += sent;
        output.blocked = sent < total_length(slices);
        Ok(sent)
    }

    /// The loop's flush step for this connection.
    pub(super) fn flush_pending(&self, committed: bool) {
        let mut output = self.output.borrow_mut();
        output.listed = false;
        if committed {
            output.held = output.unsealed;
        }
        if output.held > 0 {
            self.list(&mut output);
            // After a commit, what is still held is what the hooks wrote.
            if committed {
                self.el().request_flush();
            }
        }
        let blocked = output.blocked;
        drop(output);
        if !blocked {
            self.send_buffered();
        }
    }

    pub(super) fn send_buffered(&self) {
        let result = self.send_once(&mut self.output.borrow_mut());
        let sent = match result {
            Ok(sent) => sent,
            Err(errno) => return self.fail(Fault::Os(errno)),
        };
        self.sync_interest();
        if self.phase.get() == Phase::Finishing && self.buffered() == 0 {
            self.send_fin();
        }
        // Waking a flush that has got no further would keep the loop from sleeping.
        if sent > 0 {
            self.check_shrinkage();
        }
    }

    fn send_once(&self, output: &mut Output) -> Result<usize, Errno> {
        let (outbox, sendable) = (&self.el().core.outbox, output.sendable());
        if sendable == 0 {
            return Ok(0);
        }
        let mut buffer = mem::take(&mut output.buffer);
        let (front, back) = buffer.as_slices();
        let result = match sendable.checked_sub(front.len()) {
            Some(rest @ 1..) => {
                self.transmit(output, &[IoSlice::new(front), IoSlice::new(&back[..rest])])
            }
            _ => self.transmit(output, &[IoSlice::new(&front[..sendable])]),
        };
        let sent = result.unwrap_or(0);
        outbox.buffered.set(outbox.buffered.get() - sent);
        if sent == buffer.len() {
            outbox.recycle(buffer);
        } else {
            buffer.drain(..sent);
            output.buffer = buffer;
        }
        if sent < sendable && !output.blocked {
            self.list(output);
            self.el().request_flush();
        }
        result
    }

    /// Takes no more writes, and sends FIN after those already accepted.
    pub(crate) fn finish(&self) {
        if self.phase.get() == Phase::Open && self.fault.get().is_none() {
            self.phase.set(Phase::Finishing);
            self.list(&mut self.output.borrow_mut());
            self.el().request_flush();
            wake(&self.writer);
        }
    }

    /// Empties the buffer, and returns how much was in it.
    pub(super) fn discard_output(&self) -> usize {
        let mut output = self.output.borrow_mut();
        (output.held, output.unsealed, output.blocked, output.full) = (0, 0, false, false);
        let (outbox, lost) = (&self.el().core.outbox, mem::take(&mut output.buffer).len());
        outbox.buffered.set(outbox.buffered.get() - lost);
        outbox.lost.set(outbox.lost.get().wrapping_add(lost));
        lost
    }

    #[inline]
    fn check_growth(&self) {
        let (buffered, limits) = (self.buffered(), self.limits.borrow());
        if buffered >= limits.high {
            self.output.borrow_mut().full = true;
        }
        if buffered >= limits.soft.max(1) {
            self.start_grace_period(&limits);
        }
    }

    #[cold]
    fn start_grace_period(&self, limits: &Limits) {
        let timer = self.soft_timer.take().unwrap_or_else(|| {
            let conn = self.me.clone();
            Box::new(self.el().add_timer(limits.grace, move |_, _| {
                conn.upgrade()?.fail(Fault::OutputLimit);
                None
            }))
        });
        self.soft_timer.set(Some(timer));
    }

    #[inline]
    fn check_shrinkage(&self) {
        let buffered = self.buffered();
        let Limits { low, soft, .. } = **self.limits.borrow();
        if buffered < soft.max(1) {
            self.cancel(&self.soft_timer);
        }
        if buffered <= low {
            if mem::take(&mut self.output.borrow_mut().full) {
                self.notify_drained();
            }
            wake(&self.writer);
        }
    }
}

#[inline]
fn total_length(slices: &[IoSlice<'_>]) -> usize {
    slices.iter().fold(0, |total, slice| total.saturating_add(slice.len()))
}

/// The leading slices that fit in `limit` bytes and one system call, or else the
/// front of the first, which `clipped` then holds. There must be a byte to send.
#[inline]
fn clip<'a>(
    slices: &'a [IoSlice<'a>],
    limit: usize,
    clipped: &'a mut Option<IoSlice<'a>>,
) -> &'a [IoSlice<'a>] {
    let slices = &slices[slices.iter().take_while(|slice| slice.is_empty()).count()..];
    let mut left = Some(limit);
    let fits = |slice: &&IoSlice<'_>| {
        left = left.and_then(|left| left.checked_sub(slice.len()));
        left.is_some()
    };
    match slices.iter().take(sys::socket::MAX_SLICES).take_while(fits).count() {
        0 => std::slice::from_ref(clipped.insert(IoSlice::new(&slices[0][..limit]))),
        whole => &slices[..whole],
    }
}
