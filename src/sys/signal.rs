//! Turns a signal into readiness on a socket.

use std::ffi::c_int;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use signal_hook::{SigId, consts::FORBIDDEN, low_level};

/// Becomes readable when its signal arrives, until it is dropped.
#[derive(Debug)]
pub(crate) struct SignalPipe {
    reader: UnixStream,
    action: SigId,
}

impl SignalPipe {
    pub(crate) fn new(signal: c_int) -> io::Result<Self> {
        let refused = || {
            io::Error::new(ErrorKind::InvalidInput, format!("signal {signal} cannot be handled"))
        };
        if FORBIDDEN.contains(&signal) {
            return Err(refused());
        }
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        let process = std::process::id();
        let notify = move || {
            // A forked child shares the socket, but its signals are not the parent's.
            if std::process::id() == process {
                // The write fails only if the socket is full, and then it is readable already.
                let _ = rustix::io::write(&writer, &[0]);
            }
        };
        // SAFETY: the action calls only `getpid` and `write`, which are
        // async-signal-safe, and it cannot panic.
        let action = unsafe { low_level::register(signal, notify) }.map_err(|_| refused())?;
        Ok(Self { reader, action })
    }

    /// Consumes the pending deliveries, or fails with `WouldBlock`.
    pub(crate) fn take(&self) -> io::Result<()> {
        rustix::io::read(&self.reader, &mut [0; 1024])?;
        Ok(())
    }
}

impl AsFd for SignalPipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for SignalPipe {
    fn drop(&mut self) {
        low_level::unregister(self.action);
    }
}
