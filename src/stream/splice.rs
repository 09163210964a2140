//! Passing bulk input on to another connection without copying it. Linux only.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::Context;
use std::time::Duration;

use rustix::io::Errno;

use super::{Conn, Fault};
use crate::sys::socket::splice::Pipe;
use crate::time::{self, Sleep};

/// It also bounds what a stalled receiver leaves in its buffer.
const PIPE_BYTES: usize = 128 << 10;
/// Below this, two copies cost less than a pipe's system calls.
const SMALLEST_SPLICE: usize = 16 << 10;
/// A transfer that goes on takes the pipe again, and an idle one has let go of it.
const HOLD_TIME: Duration = Duration::from_millis(5);

/// The pipe is empty between calls, so that one serves a whole loop, and nothing is lost with it.
pub(super) type SharedPipe = RefCell<Weak<Pipe>>;

/// One direction's hold on the loop's pipe.
#[derive(Default)]
pub(crate) struct Splicer(Option<(Rc<Pipe>, Sleep)>);

impl Splicer {
    /// Moves input on, and returns how much. `None` means that a copy has to do it. `last` is
    /// how much the previous call moved.
    pub(crate) fn splice(
        &mut self,
        from: &Conn,
        to: &Conn,
        last: usize,
    ) -> Option<io::Result<usize>> {
        let room = PIPE_BYTES.min(to.allowance()).min(to.limits().hard);
        let is_direct = from.unconsumed() == 0 && to.buffered() == 0 && !to.has_barrier();
        if !is_direct
            || !to.state().is_writable()
            || last.min(room) < SMALLEST_SPLICE
            || !from.can_read_now()
        {
            return None;
        }
        if self.0.is_none() {
            let mut shared = from.spares().pipe.borrow_mut();
            let pipe = shared.upgrade().or_else(|| Pipe::new(PIPE_BYTES).map(Rc::new))?;
            *shared = Rc::downgrade(&pipe);
            self.0 = Some((pipe, time::sleep_on(from.el().clone(), HOLD_TIME)));
        }
        let (pipe, _) = self.0.as_ref()?;
        // At TCP's urgent mark a splice finds nothing, so only a read can tell of the end.
        let filled = pipe.fill(from.socket.as_fd(), room);
        if matches!(filled, Ok(0) | Err(Errno::AGAIN | Errno::INVAL)) {
            return None;
        }
        Some(from.receive(room, || filled).map(|length| to.empty_pipe(pipe, length.unwrap_or(0))))
    }

    /// Call this before each wait, so that the hold ends on time.
    pub(crate) fn poll_release(&mut self, cx: &mut Context<'_>, conn: &Conn) {
        self.0.take_if(|(_, hold)| conn.el().is_closed() || Pin::new(hold).poll(cx).is_ready());
    }
}

impl Conn {
    fn can_read_now(&self) -> bool {
        let (state, input) = (self.state(), &self.input);
        input.is_worth_reading()
            && !(input.is_in_use() || state.is_closing() || state.has_stopped())
    }

    /// Sends the pipe's `length` bytes, and buffers what the kernel leaves. A failure is
    /// recorded as the fault.
    fn empty_pipe(&self, pipe: &Pipe, length: usize) -> usize {
        self.output.note_written();
        self.el().outbox().count_write();
        let result = self.note_sent(pipe.send(self.socket.as_fd(), length), length);
        let sent = result.unwrap_or_default();
        if let left @ 1.. = length - sent.bytes {
            // Before making room, whose report may nest a turn that uses the pipe.
            let rest = Box::new(pipe.take(left));
            self.make_room(left);
            match self.check_writable() {
                Ok(()) => self.queue(sent, |buffer| buffer.append_shared(rest, left, 0)),
                Err(error) => self.el().report_unsent(left, error),
            }
        }
        if let Err(errno) = result {
            self.fail(Fault::Os(errno));
        }
        length
    }
}
