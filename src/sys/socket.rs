//! Calls on non-blocking stream sockets. None of them raises SIGPIPE or fails with `EINTR`.

#[cfg(target_os = "linux")]
pub(crate) mod splice;

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvFlags};
use socket2::SockRef;

use super::Events;

#[cfg(not(target_os = "macos"))]
const SEND_FLAGS: i32 = libc::MSG_NOSIGNAL;
#[cfg(target_os = "macos")]
const SEND_FLAGS: i32 = 0;
/// Lets the last bytes and the FIN that follows at once share a segment.
#[cfg(target_os = "linux")]
const BEFORE_FIN: i32 = libc::MSG_MORE;
#[cfg(not(target_os = "linux"))]
const BEFORE_FIN: i32 = 0;

pub(crate) fn prepare(socket: BorrowedFd<'_>) -> io::Result<()> {
    // This fails once the peer has gone. A send then fails too, without raising SIGPIPE.
    #[cfg(target_os = "macos")]
    let _ = net::sockopt::set_socket_nosigpipe(socket, true);
    super::fd::set_nonblocking(socket)
}

#[inline]
pub(crate) fn send(
    socket: BorrowedFd<'_>,
    slices: &[IoSlice<'_>],
    precedes_fin: bool,
) -> Result<usize, Errno> {
    let (socket, flags) =
        (SockRef::from(&socket), SEND_FLAGS | (BEFORE_FIN * i32::from(precedes_fin)));
    retry_on_intr(|| {
        let result = match slices {
            [bytes] => socket.send_with_flags(bytes, flags),
            _ => socket.send_vectored_with_flags(slices, flags),
        };
        result.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    })
}

#[inline]
pub(crate) fn recv(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<usize, Errno> {
    Ok(retry_on_intr(|| net::recv(socket, &mut *buffer, RecvFlags::empty()))?.0)
}

pub(crate) fn peek(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<usize, Errno> {
    Ok(retry_on_intr(|| net::recv(socket, &mut *buffer, RecvFlags::PEEK))?.0)
}

/// Returns those of `flags` that hold now, and `HUP` after a hang-up. `ERR` is left out.
#[cfg(target_os = "linux")]
fn poll_now(socket: BorrowedFd<'_>, flags: rustix::event::PollFlags) -> rustix::event::PollFlags {
    let mut fds = [rustix::event::PollFd::new(&socket, flags)];
    let _ = retry_on_intr(|| rustix::event::poll(&mut fds, Some(&Default::default())));
    fds[0].revents() - rustix::event::PollFlags::ERR
}

/// Asks whether the peer has finished sending. Only Linux sees that behind unread input.
pub(crate) fn is_peer_closed(socket: BorrowedFd<'_>) -> bool {
    #[cfg(target_os = "linux")]
    return !poll_now(socket, rustix::event::PollFlags::RDHUP).is_empty();
    #[cfg(not(target_os = "linux"))]
    return !matches!(peek(socket, &mut [0]), Ok(1..) | Err(Errno::AGAIN));
}

/// Asks whether the connection may have broken. Only Linux tells that from a half-close.
pub(crate) fn may_be_broken(socket: BorrowedFd<'_>) -> bool {
    #[cfg(target_os = "linux")]
    return !poll_now(socket, rustix::event::PollFlags::empty()).is_empty();
    #[cfg(not(target_os = "linux"))]
    return is_peer_closed(socket);
}

/// Returns the events behind a report of an error or a hang-up. Linux makes the same report for
/// a healthy socket that has an entry in its error queue.
pub(crate) fn confirm_hang_up(_socket: BorrowedFd<'_>) -> Events {
    #[cfg(target_os = "linux")]
    match poll_now(_socket, rustix::event::PollFlags::RDHUP) {
        flags if flags.is_empty() => return Events::READ | Events::WRITE,
        rustix::event::PollFlags::RDHUP => return Events::FAILED - Events::HANG_UP,
        _ => {}
    }
    Events::FAILED
}

/// Whether the kernel holds TCP output that the peer has not acknowledged, and the connection is
/// still there to deliver it.
pub(crate) fn is_delivering(socket: BorrowedFd<'_>, has_sent_fin: bool) -> bool {
    let fin = libc::c_int::from(has_sent_fin && cfg!(target_os = "linux"));
    // A reset does not clear the count, so check that the socket is still connected.
    unacknowledged(socket) > fin && net::getpeername(socket).is_ok()
}

/// Returns how much output the peer has not acknowledged, or zero where the system cannot tell.
/// Linux counts the FIN as a byte.
fn unacknowledged(socket: BorrowedFd<'_>) -> libc::c_int {
    let (_fd, mut _bytes) = (socket.as_raw_fd(), 0);
    #[cfg(target_os = "linux")]
    const REQUEST: libc::Ioctl = libc::TIOCOUTQ;
    #[cfg(any(target_os = "freebsd", target_os = "netbsd"))]
    const REQUEST: libc::c_ulong = libc::FIONWRITE;
    // SAFETY: the descriptor is open, and the request writes one `int`, to `_bytes`.
    #[cfg(any(target_os = "linux", target_os = "freebsd", target_os = "netbsd"))]
    unsafe {
        libc::ioctl(_fd, REQUEST, &raw mut _bytes)
    };
    // SAFETY: the descriptor is open, and the option is one `int`, as the length says.
    #[cfg(target_os = "macos")]
    unsafe {
        let (value, length) = ((&raw mut _bytes).cast(), &mut (size_of::<libc::c_int>() as _));
        libc::getsockopt(_fd, libc::SOL_SOCKET, libc::SO_NWRITE, value, length)
    };
    _bytes
}

/// Makes a TCP connection end in a reset when its descriptor closes. With `now`, Linux sends the
/// reset at once.
pub(crate) fn reset(socket: BorrowedFd<'_>, _now: bool) {
    // Each call fails only if the peer has ended the connection already.
    let _ = net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
    #[cfg(target_os = "linux")]
    if _now {
        let _ = net::connect_unspec(socket);
    }
}

/// Clears a non-zero `SO_LINGER`, with which `close` would wait even on a non-blocking socket.
pub(crate) fn never_block_on_close(socket: BorrowedFd<'_>) {
    if matches!(net::sockopt::socket_linger(socket), Ok(Some(time)) if !time.is_zero()) {
        let _ = net::sockopt::set_socket_linger(socket, None);
    }
}
