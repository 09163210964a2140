//! A TCP socket before it listens or connects.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use socket2::{Domain, Socket, Type};

use super::stream_api::descriptor_api;
use super::{TcpListener, TcpStream};
use crate::event_loop::Handle;
use crate::io::Async;
use crate::stream::Side;
use crate::sys;

/// A TCP socket whose options can be set before it listens or connects. Each method
/// fails only if its system call does.
///
/// ```
/// # let el = aeloop::EventLoop::new()?;
/// let socket = aeloop::net::TcpSocket::new_v4()?;
/// socket.set_recv_buffer_size(1 << 20)?;
/// socket.bind(([127, 0, 0, 1], 0).into())?;
/// let listener = socket.listen(1024)?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct TcpSocket {
    socket: Socket,
}

#[expect(clippy::missing_errors_doc, reason = "stated once, on the type")]
impl TcpSocket {
    /// Creates an IPv4 socket.
    pub fn new_v4() -> io::Result<Self> {
        Self::new(Domain::IPV4)
    }

    /// Creates an IPv6 socket.
    pub fn new_v6() -> io::Result<Self> {
        Self::new(Domain::IPV6)
    }

    pub(super) fn for_address(address: SocketAddr) -> io::Result<Self> {
        Self::new(Domain::for_address(address))
    }

    fn new(domain: Domain) -> io::Result<Self> {
        Ok(Self { socket: Socket::new(domain, Type::STREAM, None)? })
    }

    /// Sets `SO_REUSEADDR`.
    pub fn set_reuseaddr(&self, on: bool) -> io::Result<()> {
        self.socket.set_reuse_address(on)
    }

    /// Sets `SO_REUSEPORT`. [`TcpListener::bind_reuseport`] says what it
    /// does on each system. illumos has no such option, and the error is
    /// [`Unsupported`](io::ErrorKind::Unsupported).
    pub fn set_reuseport(&self, on: bool) -> io::Result<()> {
        #[cfg(target_os = "illumos")]
        return Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!("cannot set SO_REUSEPORT to {on}: illumos has no such option"),
        ));
        #[cfg(not(target_os = "illumos"))]
        self.socket.set_reuse_port(on)
    }

    /// Sets `IPV6_V6ONLY`.
    pub fn set_only_v6(&self, on: bool) -> io::Result<()> {
        self.socket.set_only_v6(on)
    }

    /// Sets `SO_SNDBUF`. Accepted sockets inherit it.
    pub fn set_send_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.socket.set_send_buffer_size(bytes)
    }

    /// Sets `SO_RCVBUF`. Accepted sockets inherit it.
    pub fn set_recv_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.socket.set_recv_buffer_size(bytes)
    }

    /// Binds the socket to a local address.
    pub fn bind(&self, address: SocketAddr) -> io::Result<()> {
        self.socket.bind(&address.into())
    }

    /// Starts listening, on the current loop.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn listen(self, backlog: u32) -> io::Result<TcpListener> {
        self.socket.listen(backlog.try_into().unwrap_or(i32::MAX))?;
        TcpListener::from_std(self.socket.into())
    }

    /// Connects, on the current loop.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons the attempt, and closes its socket.
    pub async fn connect(self, address: SocketAddr) -> io::Result<TcpStream> {
        crate::task::spend_budget().await;
        let el = Handle::current();
        sys::fd::set_nonblocking(self.socket.as_fd())?;
        sys::connect::set_stream_options(self.socket.as_fd(), true);
        let socket = match self.socket.connect(&address.into()) {
            Ok(()) => self.socket.into(),
            Err(error) if sys::connect::is_connecting(&error) => {
                let connecting = Async::register(&el, self.socket.into())?;
                connecting.write_with(sys::connect::check_connected).await?;
                connecting.into_inner()
            }
            Err(error) => return Err(error),
        };
        TcpStream::register(&el, socket, Side::Client)
    }
}

descriptor_api!(TcpSocket, socket);
