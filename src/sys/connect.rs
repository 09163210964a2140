//! Making connections, from either end.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use socket2::{SockRef, Type};

/// Whether a non-blocking `connect` goes on in the background.
pub(crate) fn is_connecting(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::INPROGRESS | Errno::INTR))
}

/// Returns the result of a `connect`, or `WouldBlock` while it is in progress.
///
/// `SO_ERROR` is not enough. A server may accept, send a greeting and reset before this runs, and
/// `SO_ERROR` would call that a failed connect. A peek finds the greeting, and leaves the reset
/// for the stream to report.
pub(crate) fn check_connected(socket: &TcpStream) -> io::Result<()> {
    match socket.peer_addr().map(drop).or_else(|_| socket.peek(&mut [0]).map(drop)) {
        Err(error) if error.kind() == ErrorKind::NotConnected => {
            Err(socket.take_error()?.unwrap_or_else(|| ErrorKind::WouldBlock.into()))
        }
        result => result,
    }
}

/// Sets the options that every stream has, on a listener or an accepted socket. A failure is
/// ignored: macOS refuses options once the peer has gone, but an accepted socket has inherited the
/// listener's options anyway.
pub(crate) fn set_stream_options(socket: BorrowedFd<'_>, is_tcp: bool) {
    let socket = SockRef::from(&socket);
    #[cfg(target_os = "macos")]
    let _ = socket.set_nosigpipe(true);
    if is_tcp {
        let _ = socket.set_tcp_nodelay(true);
    }
}

/// Returns a non-blocking socket.
pub(crate) fn accept_tcp(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let listener = SockRef::from(listener);
    #[cfg(not(target_os = "macos"))]
    let (socket, peer) = listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
    #[cfg(target_os = "macos")]
    let (socket, peer) = listener.accept_raw()?;
    #[cfg(target_os = "macos")]
    socket.set_cloexec(true).and_then(|()| socket.set_nonblocking(true))?;
    // A connection that was reset in the backlog may come without an address.
    Ok((socket.into(), peer.as_socket().ok_or(Errno::CONNABORTED)?))
}

/// Whether `accept` failed because of that one connection or call, so the next may work.
pub(crate) fn is_lost_connection(listener: BorrowedFd<'_>, error: &io::Error) -> bool {
    match Errno::from_io_error(error) {
        // A socket that is not a stream gives this error too, and will give it every time.
        Some(Errno::OPNOTSUPP) => SockRef::from(&listener).r#type().ok() == Some(Type::STREAM),
        #[cfg(any(target_os = "linux", target_os = "illumos"))]
        Some(Errno::NONET | Errno::NOSR) => true,
        Some(
            Errno::CONNABORTED
            | Errno::CONNREFUSED
            | Errno::CONNRESET
            | Errno::HOSTDOWN
            | Errno::HOSTUNREACH
            | Errno::INTR
            | Errno::NETDOWN
            | Errno::NETRESET
            | Errno::NETUNREACH
            | Errno::NOPROTOOPT
            | Errno::PERM
            | Errno::PROTO
            | Errno::PROTONOSUPPORT
            | Errno::SOCKTNOSUPPORT
            | Errno::TIMEDOUT,
        ) => true,
        _ => false,
    }
}

/// Whether a call failed for want of descriptors or memory.
pub(crate) fn is_exhausted(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)
    )
}
