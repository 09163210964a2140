//! The system calls of datagram sockets.

#[cfg_attr(target_os = "linux", path = "datagram/mmsg.rs")]
#[cfg_attr(not(target_os = "linux"), path = "datagram/no_mmsg.rs")]
pub(crate) mod mmsg;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::ops::Range;

use rustix::net::{RecvFlags, recvfrom};

/// One datagram in a buffer of several.
pub(crate) struct Datagram {
    /// `None` stands for the connected peer.
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) bytes: Range<usize>,
}

/// What one successful call sent.
pub(crate) struct Sent {
    /// At least one.
    pub(crate) datagrams: usize,
    /// True if the call stopped at a message that failed. The kernel discards that error.
    pub(crate) is_cut_short: bool,
}

/// The length that a receive copied, and the sender if it has an IP address.
pub(crate) type Received = (usize, Option<SocketAddr>);

/// Whether a receive removes the datagram.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Receive {
    Take,
    Peek,
}

pub(crate) fn send_one(
    socket: &UdpSocket,
    bytes: &[u8],
    peer: Option<SocketAddr>,
) -> io::Result<usize> {
    match peer {
        Some(peer) => socket.send_to(bytes, peer),
        None => socket.send(bytes),
    }
}

pub(crate) fn receive_one(
    socket: &UdpSocket,
    buffer: &mut [u8],
    how: Receive,
) -> io::Result<Received> {
    if buffer.is_empty() {
        // Given an empty buffer, macOS and the BSDs succeed at once, even with no datagram.
        let (_, peer) = receive_one(socket, &mut [0], how)?;
        return Ok((0, peer));
    }
    let flags = if how == Receive::Peek { RecvFlags::PEEK } else { RecvFlags::empty() };
    let (length, _, peer) = recvfrom(socket, buffer, flags)?;
    Ok((length, peer.and_then(|peer| peer.try_into().ok())))
}

/// Whether a send found no room. macOS and the BSDs say `ENOBUFS` while the interface's
/// queue is full, and go on calling the socket writable.
pub(crate) fn is_full(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock || error.raw_os_error() == Some(libc::ENOBUFS)
}
