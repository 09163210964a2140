//! Passing bulk input on to another connection without copying it. Linux only.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::Context;
use std::time::Duration;

use rustix::io::Errno;

use super::output::Sent;
use super::{Conn, Fault};
use crate::sys::socket::splice::{Pipe, Refused};
use crate::time::{self, Sleep};

/// The size of the pipe. It also bounds what one splice leaves in a stalled receiver's buffer.
const PIPE_BYTES: usize = 128 << 10;
/// Below this size, two copies cost less than a pipe's system calls.
const SMALLEST_SPLICE: usize = 16 << 10;
/// How long a transfer keeps its reference to the pipe. A busy transfer takes a new one at its next
/// splice, so the pipe stays closed only while all transfers are idle.
const HOLD_TIME: Duration = Duration::from_millis(5);

/// The loop's one pipe, which closes when no transfer holds it. It is empty between calls, so
/// all transfers can use it, and closing it loses nothing.
pub(super) type SharedPipe = RefCell<Weak<Pipe>>;

/// Splices for one direction of a relay.
#[derive(Default)]
pub(crate) struct Splicer {
    /// The loop's pipe, and the timer that ends this hold on it.
    held: Option<(Rc<Pipe>, Sleep)>,
    /// The system has refused a splice, so the rest of the transfer is copied.
    is_refused: bool,
}

impl Splicer {
    /// Moves input from `from` to `to`, and returns how much. `None` means that the caller must
    /// copy instead. `last` is how much the previous step moved, which predicts this one.
    pub(crate) fn splice(
        &mut self,
        from: &Conn,
        to: &Conn,
        last: usize,
    ) -> Option<io::Result<usize>> {
        let room = PIPE_BYTES.min(to.allowance()).min(to.limits().hard);
        let is_direct = from.unconsumed() == 0 && to.buffered() == 0 && !to.has_barrier();
        if self.is_refused
            || !is_direct
            || !to.state().is_writable()
            || last.min(room) < SMALLEST_SPLICE
            || !from.can_read_now()
            // What the kernel does not take must be buffered, so all of it has to fit the bound.
            || !to.el().outbox().has_room_for(room)
        {
            return None;
        }
        let pipe = self.hold_pipe(from)?;
        let filled = match pipe.fill(from.socket.as_fd(), room) {
            // A splice also finds nothing at TCP's urgent mark, so leave it to a read to tell
            // whether the input has ended.
            Ok(Ok(0) | Err(Errno::AGAIN)) => return None,
            Ok(filled) => filled,
            Err(Refused) => {
                self.is_refused = true;
                return None;
            }
        };
        let length = match from.receive(room, || filled) {
            Ok(length) => length.unwrap_or(0),
            Err(error) => return Some(Err(error)),
        };
        let sent = pipe.send(to.socket.as_fd(), length);
        self.is_refused = sent.is_err();
        to.finish_splice(&pipe, length, sent.ok());
        Some(Ok(length))
    }

    /// Returns the loop's pipe, or `None` if there is no descriptor to make it with.
    fn hold_pipe(&mut self, conn: &Conn) -> Option<Rc<Pipe>> {
        if let Some((pipe, _)) = &self.held {
            return Some(Rc::clone(pipe));
        }
        let mut loops_pipe = conn.spares().pipe.borrow_mut();
        let pipe = loops_pipe.upgrade().or_else(|| Pipe::new(PIPE_BYTES).map(Rc::new))?;
        *loops_pipe = Rc::downgrade(&pipe);
        self.held = Some((Rc::clone(&pipe), time::sleep_on(conn.el().clone(), HOLD_TIME)));
        Some(pipe)
    }

    /// Lets go of the pipe once the hold time is up. Call this before each wait, so that the
    /// timer wakes the task.
    pub(crate) fn poll_release(&mut self, cx: &mut Context<'_>, conn: &Conn) {
        if let Some((_, timer)) = &mut self.held
            && (conn.el().is_closed() || Pin::new(timer).poll(cx).is_ready())
        {
            self.held = None;
        }
    }
}

impl Conn {
    fn can_read_now(&self) -> bool {
        let (state, input) = (self.state(), &self.input);
        input.is_worth_reading()
            && !(input.is_in_use() || state.is_closing() || state.has_stopped())
    }

    /// Records the `result` of sending the pipe's `length` bytes, which is `None` if the call was
    /// refused. What is left in the pipe goes to the output buffer, and an error fails the
    /// connection.
    fn finish_splice(&self, pipe: &Pipe, length: usize, result: Option<Result<usize, Errno>>) {
        self.note_write();
        let result = match result {
            Some(result) => self.note_sent(result, length),
            None => Ok(Sent::default()),
        };
        let sent = result.unwrap_or_default();
        if let left @ 1.. = length - sent.bytes {
            let rest = Box::new(pipe.take(left));
            self.queue(sent, |buffer, _| buffer.append_shared(rest, left, 0));
        }
        if let Err(errno) = result {
            self.fail(Fault::Os(errno));
        }
    }
}
