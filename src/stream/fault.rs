//! The errors and close causes that a connection's faults turn into.

use std::fmt;
use std::io::{self, ErrorKind};

use rustix::io::Errno;

use super::Fault;
use crate::event_loop::closed_error;

/// Why a [`Connection`](crate::net::Connection) closed.
#[derive(Debug)]
#[non_exhaustive]
pub enum CloseCause {
    /// This side closed it, and the kernel took all the output.
    Local,
    /// The peer closed it, and the kernel took all the output.
    Peer,
    /// This side [aborted](crate::net::Writer::abort) or [reset](crate::net::Writer::reset) it.
    Aborted,
    /// The output passed the [hard](crate::Limits::hard) or [soft](crate::Limits::soft) limit.
    OutputLimit,
    /// The unconsumed input passed [its limit](crate::Limits::input).
    InputLimit,
    /// Anything else: a reset, the [drain timeout](crate::Limits::drain_timeout), the
    /// data handler's error, or a peer that closed with input unconsumed.
    Error(io::Error),
    /// The loop reached [`max_buffered`](crate::Builder::max_buffered), and this connection
    /// held the most.
    MaxBuffered,
}

impl fmt::Display for CloseCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("closed by this side"),
            Self::Peer => f.write_str("closed by the peer"),
            Self::Aborted => Fault::Aborted.error().fmt(f),
            Self::OutputLimit => Fault::OutputLimit.error().fmt(f),
            Self::InputLimit => Fault::InputLimit.error().fmt(f),
            Self::MaxBuffered => Fault::MaxBuffered.error().fmt(f),
            Self::Error(error) => error.fmt(f),
        }
    }
}

impl Fault {
    pub(super) fn from_io(error: &io::Error) -> Self {
        Self::Os(Errno::from_io_error(error).unwrap_or(Errno::IO))
    }

    #[cold]
    pub(crate) fn error(self) -> io::Error {
        let (kind, message) = match self {
            Self::Os(errno) => return errno.into(),
            Self::LoopClosed => return closed_error(),
            Self::Aborted | Self::Reset => {
                (ErrorKind::ConnectionAborted, "the connection was aborted")
            }
            Self::OutputLimit => {
                (ErrorKind::QuotaExceeded, "the connection passed its output limit")
            }
            Self::InputLimit => {
                (ErrorKind::QuotaExceeded, "the connection passed its limit on unconsumed input")
            }
            Self::MaxBuffered => (
                ErrorKind::QuotaExceeded,
                "the loop reached its `max_buffered` limit, and this connection held the most",
            ),
            Self::DrainTimeout => {
                (ErrorKind::TimedOut, "the peer did not take the output before the drain timeout")
            }
            Self::ReaderPanicked => {
                (ErrorKind::ConnectionAborted, "the connection's reader panicked")
            }
            Self::SharedValue => (
                ErrorKind::InvalidData,
                "a value given to `write_shared` panicked or shrank before it was sent",
            ),
        };
        io::Error::new(kind, message)
    }

    pub(super) fn cause(self) -> CloseCause {
        match self {
            Self::Aborted | Self::Reset => CloseCause::Aborted,
            Self::OutputLimit => CloseCause::OutputLimit,
            Self::InputLimit => CloseCause::InputLimit,
            Self::MaxBuffered => CloseCause::MaxBuffered,
            other => CloseCause::Error(other.error()),
        }
    }
}
