//! Moving bytes between sockets through a pipe, so that they stay in the kernel. Linux only.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use crate::sys::sigpipe;

pub(crate) struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

/// The system would not splice. Nothing has moved, and the socket is as it was.
pub(crate) struct Refused;

/// The inner result is that of a read or a write on the socket.
type Spliced = Result<Result<usize, Errno>, Refused>;

impl Pipe {
    pub(crate) fn new(size: usize) -> Option<Self> {
        let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // This fails past the user's quota. The pipe then keeps its size, and takes less at a time.
        let _ = pipe::fcntl_setpipe_size(&writer, size);
        Some(Self { reader, writer })
    }

    /// Moves up to `length` bytes from `socket` into the pipe.
    pub(crate) fn fill(&self, socket: BorrowedFd<'_>, length: usize) -> Spliced {
        let writer = self.writer.as_fd();
        check_refusal(splice(socket, writer, length), socket, writer)
    }

    /// Moves up to `length` bytes from the pipe to `socket`.
    pub(crate) fn send(&self, socket: BorrowedFd<'_>, length: usize) -> Spliced {
        let reader = self.reader.as_fd();
        let result = sigpipe::suppress(socket, length, || splice(reader, socket, length));
        check_refusal(result, reader, socket)
    }

    /// Reads all that the pipe holds, which must be `length` bytes.
    pub(crate) fn take(&self, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length);
        let read = retry_on_intr(|| rustix::io::read(&self.reader, spare_capacity(&mut bytes)));
        assert_eq!(read, Ok(length), "a pipe gives back what it took");
        bytes
    }
}

/// Splices, and retries on `EINTR`. Linux checks for a signal before it splices from a pipe, even
/// if nothing would block.
fn splice(from: BorrowedFd<'_>, to: BorrowedFd<'_>, length: usize) -> Result<usize, Errno> {
    retry_on_intr(|| pipe::splice(from, None, to, None, length, SpliceFlags::NONBLOCK))
}

/// Tells a refusal of the call from an error of the connection, which must not be hidden: the
/// socket reports it only once.
fn check_refusal(
    result: Result<usize, Errno>,
    from: BorrowedFd<'_>,
    to: BorrowedFd<'_>,
) -> Spliced {
    match result {
        Ok(_) | Err(Errno::AGAIN) => Ok(result),
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP | Errno::PERM | Errno::NOMEM) => {
            Err(Refused)
        }
        // A sandbox may choose any error. So try a splice of no bytes, which only a sandbox would
        // fail.
        Err(_) if splice(from, to, 0).is_err() => Err(Refused),
        Err(_) => Ok(result),
    }
}
