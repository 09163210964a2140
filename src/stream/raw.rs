//! `read_with` and `write_with`: the user's own system calls, in order with the buffered bytes.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;

use super::{Conn, Fault, Switches};
use crate::event_loop::{Cost, FalseReport};
use crate::sys::{self, Events};

/// The errors with which the kernel says that a connection has broken.
const BROKEN_CONNECTION: [Errno; 6] = [
    Errno::CONNRESET,
    Errno::CONNABORTED,
    Errno::PIPE,
    Errno::TIMEDOUT,
    Errno::HOSTUNREACH,
    Errno::NETUNREACH,
];

impl Conn {
    /// Gives the descriptor to user code, which may turn on kernel TLS.
    #[inline]
    pub(crate) fn expose_fd(&self) -> BorrowedFd<'_> {
        self.switch(Switches::MAY_HAVE_TLS, true);
        self.socket.as_fd()
    }

    pub(crate) async fn read_with<R>(
        &self,
        mut operation: impl FnMut(BorrowedFd<'_>) -> io::Result<R>,
    ) -> io::Result<R> {
        let mut was_reported = false;
        loop {
            self.el().tasks().spend(Cost::SystemCall).await;
            if self.input.is_in_use() {
                // A data handler further up the stack may yet leave some input unconsumed.
                self.wait_for_input().await?;
                continue;
            }
            self.check_raw_read()?;
            self.input.note_raw_read();
            match operation(self.expose_fd()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.check_fault()?,
                result => return self.finish_raw_call(Events::READ, result),
            }
            if was_reported {
                self.registration.note_blocked_read(FalseReport::Unexplained);
            }
            // The operation itself may have closed the connection, and then no event will come.
            self.check_raw_read()?;
            was_reported = self.wait_for_input().await?;
        }
    }

    fn check_raw_read(&self) -> io::Result<()> {
        if let bytes @ 1.. = self.unconsumed() {
            let message = format!(
                "`read_with` would skip input that the loop has read ahead: \
                 read those {bytes} bytes first"
            );
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        if self.state().is_closing() {
            self.check_fault()?;
            return Err(io::Error::new(ErrorKind::NotConnected, "the connection is closed"));
        }
        // The kernel gives an error only once. If a send has had it, the operation would take the
        // broken connection for one that ended cleanly. Input that had arrived still comes first.
        if self.state().fault().is_some() && !self.kernel_holds_input() {
            return self.check_fault();
        }
        Ok(())
    }

    pub(crate) async fn write_with<R>(
        &self,
        mut operation: impl FnMut(BorrowedFd<'_>) -> io::Result<R>,
    ) -> io::Result<R> {
        // On a connection that takes no more writes, the loop below spends the budget and fails.
        if self.has_barrier() && self.check_writable().is_ok() {
            // The loop cannot hold back what the operation sends, so it delays the operation.
            self.el().next_commit().await?;
        }
        let mut has_blocked = false;
        loop {
            self.el().tasks().spend(Cost::SystemCall).await;
            self.send_without_delay();
            self.check_writable()?;
            // What the barrier holds now was written after this call began. Waiting for that too
            // would never end while a handler writes in every turn.
            if self.sendable() > 0
                && let Some(flushed) = self.flushed()?
            {
                flushed.await?;
                continue;
            }
            self.output.note_written();
            match operation(self.expose_fd()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.check_writable()?,
                result => return self.finish_raw_call(Events::WRITE, result),
            }
            if has_blocked {
                self.registration.note_false_report(Events::WRITE, FalseReport::Unexplained);
            }
            has_blocked = true;
            let writable = self.extra().writable_waiters.borrow_mut().add();
            self.sync_interest();
            writable.await?;
        }
    }

    /// The kernel reports a broken connection only once. If the operation received that error,
    /// it must become the connection's fault, or a later read would see a clean end. Other
    /// errors may concern another descriptor, such as the file of a `sendfile`. So may these, if
    /// the socket has not hung up: a peer that has only finished sending still takes a reply.
    fn finish_raw_call<R>(&self, direction: Events, result: io::Result<R>) -> io::Result<R> {
        self.registration.note_progress(direction);
        if let Err(error) = &result
            && let Some(errno) = Errno::from_io_error(error)
            && BROKEN_CONNECTION.contains(&errno)
            && sys::socket::may_be_broken(self.socket.as_fd())
        {
            self.fail(Fault::Os(errno));
        }
        result
    }

    /// Whether the output, or a `write_with`, waits for the socket to become writable.
    #[inline]
    pub(super) fn wants_writable(&self) -> bool {
        self.is_blocked()
            || self.extra.get().is_some_and(|extra| !extra.writable_waiters.borrow().is_empty())
    }

    /// Handles the socket's writable event.
    #[inline]
    pub(super) fn on_writable(&self) {
        if self.is_blocked() {
            self.send_buffered();
        }
        if let Some(extra) = self.extra.get()
            && !extra.writable_waiters.borrow().is_empty()
        {
            let waiters = extra.writable_waiters.take();
            self.sync_interest();
            waiters.complete(None);
        }
    }
}
