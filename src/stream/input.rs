//! Reading, into the caller's buffer or into the loop's one read buffer.

mod tasks;

use std::cell::Cell;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;

use super::in_buf::Unread;
use super::{Conn, Event, Fault, Lifecycle};
use crate::event_loop::guest::ReadEpoch;
use crate::event_loop::{Handle, QueueMark};
use crate::insight::Report;
use crate::sys::{self, Events};

pub(super) struct Input {
    /// The events that tasks wait for. `READ` stays armed between awaits, so that a steady
    /// exchange makes no `epoll_ctl` call.
    interest: Cell<Events>,
    /// False after a read that emptied the socket, until the next event. No input is missed,
    /// because with level triggering any input brings an event.
    is_worth_reading: Cell<bool>,
    /// Whether the waiting task wants input, rather than only a disconnect.
    wants_data: Cell<bool>,
    /// A reader is looking at the input right now, further up the stack.
    is_in_use: Cell<bool>,
    /// The present call of `consume_with` has seen the unconsumed input, and needs more.
    was_refused: Cell<bool>,
    /// The end of the run queue at the time of a readable event; the next read clears it. Once the
    /// queue has run past this mark, every task that was runnable at the event has been polled.
    unread_event: Cell<Option<QueueMark>>,
    /// New callbacks will read once before the socket is registered.
    pub(super) is_first_read_due: Cell<bool>,
    epoch: ReadEpoch,
}

/// A reader's own buffer, which need not be initialised. `recv` and `copy_from` return how many
/// bytes they put in it.
pub(crate) trait ReadTarget {
    fn room(&self) -> usize;

    fn recv(&mut self, socket: BorrowedFd<'_>) -> Result<usize, Errno>;

    fn copy_from(&mut self, data: &[u8]) -> usize;
}

impl ReadTarget for [u8] {
    #[inline]
    fn room(&self) -> usize {
        self.len()
    }

    #[inline]
    fn recv(&mut self, socket: BorrowedFd<'_>) -> Result<usize, Errno> {
        sys::socket::recv(socket, self)
    }

    fn copy_from(&mut self, mut data: &[u8]) -> usize {
        data.read(self).unwrap_or(0)
    }
}

/// What came of showing input to a reader.
pub(super) enum Offer {
    Consumed(usize),
    NothingNew,
    Eof,
}

impl Input {
    pub(super) fn new() -> Self {
        Self {
            interest: Cell::new(Events::empty()),
            is_worth_reading: Cell::new(true),
            wants_data: Cell::default(),
            is_in_use: Cell::default(),
            was_refused: Cell::default(),
            epoch: ReadEpoch::default(),
            unread_event: Cell::default(),
            is_first_read_due: Cell::default(),
        }
    }

    #[inline]
    pub(super) fn is_worth_reading(&self) -> bool {
        self.is_worth_reading.get()
    }

    #[inline]
    pub(super) fn is_in_use(&self) -> bool {
        self.is_in_use.get()
    }

    /// Returns true, once, if the loop's last poll has gone stale. Input may then have come with no
    /// event, so the next read asks the kernel.
    #[inline]
    fn catch_up(&self, el: &Handle) -> bool {
        let is_stale = self.epoch.catch_up(el);
        if is_stale {
            self.is_worth_reading.set(true);
        }
        is_stale
    }

    /// `read_with` is about to read. The loop will not learn whether that empties the socket, so
    /// the next read must ask the kernel.
    pub(super) fn note_raw_read(&self) {
        self.is_worth_reading.set(true);
        self.unread_event.set(None);
    }
}

impl Conn {
    #[inline]
    pub(crate) fn unconsumed(&self) -> usize {
        self.extra.get().map_or(0, |extra| extra.in_buf.borrow().len())
    }

    pub(super) fn kernel_holds_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.socket).is_ok_and(|length| length > 0)
    }

    pub(super) fn drop_input(&self) {
        if let Some(extra) = self.extra.get() {
            extra.in_buf.borrow_mut().put(Unread::default());
        }
    }

    /// The limit applies only to input that a reader has seen and `refused`. Other unconsumed
    /// input may be whole requests that wait for their turn.
    pub(super) fn check_input_limit(&self, refused: usize) {
        if refused > self.limits().input {
            self.fail_and_close(Fault::InputLimit);
        }
    }

    /// Unlike `fail`, this drops the input even if the connection had failed already.
    #[cold]
    pub(crate) fn fail_and_close(&self, fault: Fault) {
        self.fail(fault);
        self.close();
    }

    pub(super) fn unconsumed_at_eof(&self) -> Option<io::Error> {
        let bytes = Some(self.unconsumed()).filter(|&bytes| bytes > 0)?;
        let message =
            format!("the peer closed the connection with {bytes} bytes of its input unconsumed");
        Some(io::Error::new(ErrorKind::UnexpectedEof, message))
    }

    pub(crate) fn is_peer_closed(&self) -> bool {
        self.state().is_peer_closed() || sys::socket::is_peer_closed(self.socket.as_fd())
    }

    #[inline]
    pub(super) fn input_interest(&self) -> Events {
        let state = self.state();
        let reads = if state.is_closing() {
            !state.has_input_ended() && !self.is_unwatched()
        } else if state.has_callbacks() {
            state.reads_for_callbacks()
                && !self.input.is_first_read_due.get()
                && !self.would_spin_on_input()
        } else {
            return self.input.interest.get();
        };
        if reads { Events::READ } else { Events::empty() }
    }

    /// Runs `call`, which takes input from the socket, unless the socket is known to be empty.
    /// A result below `enough` shows that it is empty now. Returns `None` if there is no input yet.
    #[inline]
    pub(super) fn receive(
        &self,
        enough: usize,
        call: impl FnOnce() -> Result<usize, Errno>,
    ) -> io::Result<Option<usize>> {
        let state = self.state();
        if state.is_closing() || state.has_stopped() {
            return self.receive_after_end(call).map(Some);
        }
        self.input.catch_up(self.el());
        if !self.input.is_worth_reading() {
            return Ok(None);
        }
        self.input.unread_event.set(None);
        let length = self.note_received(call())?;
        self.input
            .is_worth_reading
            .set(length.is_some_and(|length| length == 0 || length >= enough));
        Ok(length)
    }

    #[inline]
    fn recv(&self, buffer: &mut (impl ReadTarget + ?Sized)) -> io::Result<Option<usize>> {
        let room = buffer.room();
        let length = self.receive(room, || buffer.recv(self.socket.as_fd()))?;
        if length.is_some_and(|length| (1..room).contains(&length)) {
            self.el().note_short_read(&self.registration);
        }
        Ok(length)
    }

    pub(super) fn recv_now(&self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        self.note_received(sys::socket::recv(self.socket.as_fd(), buffer))
    }

    #[inline]
    fn note_received(&self, result: Result<usize, Errno>) -> io::Result<Option<usize>> {
        match result {
            Ok(0) => self.apply(Event::InputEnded),
            Ok(_) => self.registration.note_progress(Events::READ | Events::WRITE),
            Err(Errno::AGAIN) => return Ok(None),
            Err(errno) => self.fail(Fault::Os(errno)),
        }
        Ok(Some(result?))
    }

    /// A peer that refuses an upload often says why first, so input that arrived before a
    /// system error is still read.
    #[cold]
    fn receive_after_end(&self, call: impl FnOnce() -> Result<usize, Errno>) -> io::Result<usize> {
        if !self.state().is_closing() && !self.state().has_input_ended() {
            match call() {
                Ok(length @ 1..) => return Ok(length),
                _ => self.apply(Event::InputEnded),
            }
        }
        self.check_fault().map(|()| 0)
    }

    /// Reads once, and shows `consume` the unconsumed input followed by what was read.
    #[inline]
    pub(super) fn read_and_show(&self, consume: impl FnOnce(&[u8]) -> usize) -> io::Result<Offer> {
        self.el().outbox().with_read_buffer(|buffer| {
            Ok(match self.recv(buffer)? {
                None => Offer::NothingNew,
                Some(0) => Offer::Eof,
                Some(length) => Offer::Consumed(self.show(&buffer[..length], consume)),
            })
        })
    }

    /// Shows `consume` the unconsumed input and then `fresh`, and keeps what it leaves.
    #[inline]
    pub(super) fn show(&self, fresh: &[u8], consume: impl FnOnce(&[u8]) -> usize) -> usize {
        let mut kept = None;
        let mut data = fresh;
        if self.unconsumed() > 0 {
            let kept = kept.insert(self.extra().in_buf.borrow_mut().take());
            kept.extend(fresh);
            data = kept.bytes();
        }

        self.input.is_in_use.set(true);
        // After a panic it is unknown how much was consumed, so the connection cannot go on.
        let on_panic = scopeguard::guard((), |()| {
            self.input.is_in_use.set(false);
            self.fail_and_close(Fault::ReaderPanicked);
        });
        let consumed = checked(consume(data), data);
        scopeguard::ScopeGuard::into_inner(on_panic);

        match &mut kept {
            Some(kept) => kept.consume(consumed),
            None if consumed < fresh.len() => {
                kept.insert(Unread::default()).extend(&fresh[consumed..])
            }
            None => {}
        }
        match kept {
            Some(kept) => self.keep_input(kept),
            None => self.end_showing(),
        }
        consumed
    }

    #[inline]
    fn end_showing(&self) {
        self.input.is_in_use.set(false);
        // A task may have taken the connection over in a nested turn, and be waiting for the input
        // to be out of use.
        self.wake_readers();
    }

    /// Stores the input that a reader left. Room is made first, so that `max_buffered` holds at all
    /// times. Making room can run user code, so the input stays marked as in use meanwhile, and is
    /// stored even if that code panics.
    fn keep_input(&self, kept: Unread) {
        let growth = kept.bytes().len().saturating_sub(self.unconsumed());
        scopeguard::defer!(self.end_showing());
        let _store = scopeguard::guard(kept, |kept| self.store_input(kept));
        self.make_room_until(growth, Lifecycle::is_closing);
    }

    fn store_input(&self, kept: Unread) {
        let bytes = kept.bytes().len();
        if !self.state().is_closing() {
            self.extra().in_buf.borrow_mut().put(kept);
            self.note_growth();
        } else if self.state().is_handed_over() && bytes > 0 {
            self.el().report(Report::Unread { bytes });
        }
    }
}

/// Returns `consumed`, and panics if a reader claims more than it was given.
#[inline]
pub(super) fn checked(consumed: usize, data: &[u8]) -> usize {
    assert!(
        consumed <= data.len(),
        "a reader claimed {consumed} bytes of input, but was given {}",
        data.len()
    );
    consumed
}
