//! Unix stream sockets.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use super::accept::{Accept, BACKLOG, Listener};
use super::stream_api::{descriptor_api, stream_api};
use super::{Acceptor, OwnedReadHalf, OwnedWriteHalf};
use crate::event_loop::Handle;
use crate::stream::Side;
use crate::task::JoinHandle;
use crate::{sys, time};

/// How often to try a listener whose backlog is full. Linux has no event for room in it.
const CONNECT_RETRY: Duration = Duration::from_millis(5);

/// Refuses a path with a NUL in it. The system would cut the path there, and reach another socket.
fn address_of(path: &Path) -> io::Result<SockAddr> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let is_abstract = cfg!(target_os = "linux") && bytes.starts_with(&[0]);
    if !is_abstract && bytes.contains(&0) {
        let message = format!("the socket path {path:?} contains a NUL byte");
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    SockAddr::unix(path)
}

/// A Unix socket that accepts connections. It behaves like [`TcpListener`](super::TcpListener).
///
/// ```
/// use aeloop::net::{UnixListener, UnixStream};
///
/// let el = aeloop::EventLoop::new()?;
/// let path = std::env::temp_dir().join(format!("aeloop-doc-{}", std::process::id()));
/// let listener = UnixListener::bind(&path)?;
/// let _client = el.block_on(UnixStream::connect(&path))?;
/// let (_server, _) = el.block_on(listener.accept())?;
/// std::fs::remove_file(path)
/// # ?; std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct UnixListener {
    listener: Listener<net::UnixListener>,
}

impl Accept for net::UnixListener {
    const IS_TCP: bool = false;
    type Accepted = (UnixStream, SocketAddr);

    fn accept_on(
        &self,
        el: &Handle,
        prepare: impl Fn(BorrowedFd<'_>),
    ) -> io::Result<Self::Accepted> {
        let (socket, peer) = self.accept()?;
        socket.set_nonblocking(true)?;
        prepare(socket.as_fd());
        Ok((UnixStream::register(el, socket, Side::Server)?, peer))
    }
}

impl UnixListener {
    /// Listens at `path`. The file stays when the listener is dropped. On Linux, a leading NUL
    /// makes the rest an abstract name, which has no file.
    ///
    /// # Errors
    ///
    /// If the file exists or cannot be made, or its path contains a NUL.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&address_of(path.as_ref())?)?;
        socket.listen(BACKLOG.into())?;
        Self::from_std(socket.into())
    }

    /// See [`TcpListener::from_std`](super::TcpListener::from_std).
    ///
    /// # Errors
    ///
    /// If the loop is at its limit or has shut down.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn from_std(listener: net::UnixListener) -> io::Result<Self> {
        Ok(Self { listener: Listener::new(listener)? })
    }

    /// Takes the socket off the loop and returns it, still non-blocking.
    #[must_use]
    pub fn into_std(self) -> net::UnixListener {
        self.listener.into_inner()
    }

    /// See [`TcpListener::accept`](super::TcpListener::accept). It is cancel safe.
    ///
    /// # Errors
    ///
    /// If the loop is shutting down, or the socket is no longer listening.
    pub async fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        self.listener.accept().await
    }

    /// See [`TcpListener::poll_accept`](super::TcpListener::poll_accept).
    ///
    /// # Errors
    ///
    /// As for [`accept`](Self::accept).
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(UnixStream, SocketAddr)>> {
        self.listener.poll_accept(cx)
    }

    /// See [`TcpListener::on_accept`](super::TcpListener::on_accept).
    ///
    /// # Errors
    ///
    /// If the loop has shut down.
    #[track_caller]
    pub fn on_accept(
        self,
        mut handler: impl FnMut(&Handle, UnixStream, SocketAddr) + 'static,
    ) -> io::Result<Acceptor> {
        self.listener.on_accept(move |el, (stream, peer)| handler(el, stream, peer))
    }

    /// Returns the bound address.
    ///
    /// # Errors
    ///
    /// If the system call fails.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.get_ref().local_addr()
    }
}

descriptor_api!(UnixListener, listener);

/// A Unix stream connection. It behaves like [`TcpStream`](super::TcpStream).
pub struct UnixStream {
    pub(crate) read: OwnedReadHalf,
    write: OwnedWriteHalf,
}

impl UnixStream {
    /// Connects to the listener at `path`. On Linux it waits while the backlog is full, and
    /// a leading NUL makes the rest an abstract name.
    ///
    /// # Errors
    ///
    /// If nothing listens there, or a file's path contains a NUL.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons the attempt, and closes its socket.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        crate::task::spend_budget().await;
        let address = address_of(path.as_ref())?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        sys::fd::set_nonblocking(socket.as_fd())?;
        while let Err(error) = socket.connect(&address) {
            if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                return Err(error);
            }
            time::sleep(CONNECT_RETRY).await;
        }
        Self::register(&Handle::current(), socket.into(), Side::Client)
    }

    /// See [`TcpStream::connect_then`](super::TcpStream::connect_then).
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn connect_then(
        path: impl AsRef<Path>,
        handler: impl FnOnce(&Handle, io::Result<Self>) + 'static,
    ) -> JoinHandle<()> {
        let path = path.as_ref().to_owned();
        crate::spawn(async move {
            let result = Self::connect(path).await;
            handler(&Handle::current(), result);
        })
    }

    /// Creates two streams connected to each other.
    ///
    /// # Errors
    ///
    /// If the process or the loop is out of descriptors.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn pair() -> io::Result<(Self, Self)> {
        let (first, second) = net::UnixStream::pair()?;
        Ok((Self::from_std(first)?, Self::from_std(second)?))
    }

    /// Returns this end's address.
    ///
    /// # Errors
    ///
    /// If the system call fails.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket().local_addr()
    }

    /// Returns the peer's address.
    ///
    /// # Errors
    ///
    /// If the system call fails.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.socket().peer_addr()
    }
}

stream_api!(UnixStream, Unix, net::UnixStream);
