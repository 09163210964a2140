//! TCP listeners and streams.

mod race;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use super::accept::{Accept, BACKLOG, Listener};
use super::stream_api::{descriptor_api, stream_api};
use super::{Acceptor, OwnedReadHalf, OwnedWriteHalf, TcpSocket, ToSocketAddrs, addr};
use crate::event_loop::Handle;
use crate::stream::Side;
use crate::sys;
use crate::task::JoinHandle;

/// A TCP socket that accepts connections.
///
/// It accepts a [bounded number](crate::Builder::accepts_per_turn) per turn. When the
/// process is out of descriptors it [reports](crate::Report::AcceptPaused) that, rests
/// for 100 ms, and tries again by itself. An error that belongs to one connection is
/// skipped; one that keeps coming is reported in the same way.
///
/// ```no_run
/// # async fn serve(_: aeloop::net::TcpStream) {}
/// # aeloop::run(async {
/// let listener = aeloop::net::TcpListener::bind("127.0.0.1:6379")?;
/// loop {
///     let (stream, _) = listener.accept().await?;
///     aeloop::spawn(serve(stream));
/// }
/// # std::io::Result::Ok(()) })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct TcpListener {
    listener: Listener<std::net::TcpListener>,
}

impl Accept for std::net::TcpListener {
    const IS_TCP: bool = true;
    type Accepted = (TcpStream, SocketAddr);

    fn accept_on(
        &self,
        el: &Handle,
        prepare: impl Fn(BorrowedFd<'_>),
    ) -> io::Result<Self::Accepted> {
        let (socket, peer) = sys::connect::accept_tcp(self)?;
        prepare(socket.as_fd());
        Ok((TcpStream::register(el, socket, Side::Server)?, peer))
    }
}

impl TcpListener {
    /// Listens on the first of the addresses that works, with `SO_REUSEADDR` set. A
    /// name is resolved on this thread. [`TcpSocket`] has more options.
    ///
    /// # Errors
    ///
    /// If no address can be bound; the error is the last one's.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::bind_with(&address, |_| Ok(()))
    }

    /// Like [`bind`](Self::bind), with `SO_REUSEPORT` set too, so that the loop of each thread
    /// can have a listener of its own on one port.
    ///
    /// Linux spreads connections over the port's listeners, and resets those that are still in
    /// the backlog of one that closes. **macOS, FreeBSD, NetBSD and OpenBSD do not spread them**:
    /// one listener gets them all. There, bind one std listener, and give each loop a
    /// `try_clone` of it through [`from_std`](Self::from_std).
    ///
    /// Any process of the same user can join the port, so a second copy of the server starts
    /// without an error. Port 0 gives each call its own port: pass the first listener's
    /// [address](Self::local_addr) to the others.
    ///
    /// # Errors
    ///
    /// As for `bind`. illumos has no such option, and the error is
    /// [`Unsupported`](io::ErrorKind::Unsupported).
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    ///
    /// ```
    /// use aeloop::net::TcpListener;
    ///
    /// # if cfg!(target_os = "illumos") { return Ok(()) }
    /// # let el = aeloop::EventLoop::new()?;
    /// let first = TcpListener::bind_reuseport("127.0.0.1:0")?;
    /// let second = TcpListener::bind_reuseport(first.local_addr()?)?;
    /// assert_eq!(first.local_addr()?, second.local_addr()?);
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn bind_reuseport(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::bind_with(&address, |socket| socket.set_reuseport(true))
    }

    #[track_caller]
    fn bind_with(
        address: &impl ToSocketAddrs,
        set_options: fn(&TcpSocket) -> io::Result<()>,
    ) -> io::Result<Self> {
        let socket = addr::bind_first(address, |address| {
            let socket = TcpSocket::for_address(address)?;
            socket.set_reuseaddr(true)?;
            set_options(&socket)?;
            socket.bind(address)?;
            Ok(socket)
        })?;
        socket.listen(BACKLOG.into())
    }

    /// Makes a listening socket non-blocking, and puts it on the current loop. It gets
    /// `TCP_NODELAY`, for its connections to inherit.
    ///
    /// # Errors
    ///
    /// If the loop is at its [limit](Handle::set_max_watches) or has shut down.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn from_std(listener: std::net::TcpListener) -> io::Result<Self> {
        Ok(Self { listener: Listener::new(listener)? })
    }

    /// Takes the socket off the loop and returns it, still non-blocking.
    #[must_use]
    pub fn into_std(self) -> std::net::TcpListener {
        self.listener.into_inner()
    }

    /// Waits for a connection. Several tasks may wait at once.
    ///
    /// # Errors
    ///
    /// If the loop is shutting down, or the socket is no longer listening. Errors
    /// that pass by themselves are not returned.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no connection.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        self.listener.accept().await
    }

    /// [`accept`](Self::accept) for hand-written futures, with the same bound and back-off.
    /// Only the latest caller's waker is kept.
    ///
    /// # Errors
    ///
    /// As for `accept`.
    ///
    /// ```
    /// use aeloop::net::{TcpListener, TcpStream};
    /// use futures::{StreamExt, stream};
    ///
    /// aeloop::run(async {
    ///     let listener = TcpListener::bind("127.0.0.1:0")?;
    ///     let client = TcpStream::connect(listener.local_addr()?).await?;
    ///     let mut incoming = stream::poll_fn(|cx| listener.poll_accept(cx).map(Some));
    ///     let (_stream, peer) = incoming.next().await.unwrap()?;
    ///     assert_eq!(peer, client.local_addr()?);
    ///     std::io::Result::Ok(())
    /// })?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        self.listener.poll_accept(cx)
    }

    /// Hands the listener to the loop, which calls `handler` with each connection.
    ///
    /// # Errors
    ///
    /// If the loop has shut down.
    ///
    /// ```no_run
    /// let el = aeloop::EventLoop::new()?;
    /// aeloop::net::TcpListener::bind("127.0.0.1:7000")?.on_accept(|_, stream, peer| {
    ///     // The loop sends this after the stream has been dropped, and then closes it.
    ///     let _ = writeln!(stream.writer(), "hello, {peer}");
    /// })?;
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn on_accept(
        self,
        mut handler: impl FnMut(&Handle, TcpStream, SocketAddr) + 'static,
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

descriptor_api!(TcpListener, listener);

/// A TCP connection with [batched output](super#output-is-batched), and `TCP_NODELAY` set.
///
/// It implements `AsyncRead` and `AsyncWrite` from `futures-io`. `flush` sends now and
/// waits for the kernel to take everything, and `close` is a half-close.
/// Options without a method here are open through
/// [`AsFd`], for `socket2::SockRef`.
///
/// Dropping a stream that has written sends its output, and then shuts the socket down. That ends
/// sending for every duplicate of its descriptor too, unlike on tokio. To keep the socket, use
/// [`into_std`](Self::into_std).
///
/// # Cancel safety
///
/// A single read or write is cancel safe. Bytes that a write has accepted are sent
/// even if the task is then aborted.
pub struct TcpStream {
    pub(crate) read: OwnedReadHalf,
    write: OwnedWriteHalf,
}

impl TcpStream {
    /// Connects to the first of the addresses that answers. A name is resolved off the loop.
    ///
    /// As in RFC 8305, IPv6 and IPv4 addresses take turns, beginning with the first one given.
    /// The next attempt starts when one fails, or after 250 ms while the earlier ones go on.
    /// If a server sends something and then resets, the stream gives that and then the error.
    ///
    /// # Errors
    ///
    /// If the name does not resolve or no address answers; the error is the last one's.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons the attempts, and closes their sockets.
    ///
    /// ```
    /// use aeloop::net::{TcpListener, TcpStream};
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let listener = TcpListener::bind("127.0.0.1:0")?;
    /// let stream = el.block_on(TcpStream::connect(("localhost", listener.local_addr()?.port())))?;
    /// assert!(stream.nodelay()?);
    /// # std::io::Result::Ok(())
    /// ```
    pub async fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        race::connect(addr::resolve(address.target()).await?).await
    }

    /// [`connect`](Self::connect) for callbacks: calls `handler` with the outcome, never from
    /// inside this call.
    ///
    /// The attempt and the handler run as a task. Aborting the returned handle gives up without
    /// calling the handler, as the loop's end does; dropping it lets the attempt go on.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    ///
    /// ```
    /// use aeloop::net::TcpStream;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// # let server = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// # let address = server.local_addr()?;
    /// TcpStream::connect_then(address, |el, result| {
    ///     match result {
    ///         Ok(stream) => drop(stream.on_data(|_, _, data| Ok(data.len()))),
    ///         Err(error) => eprintln!("no connection: {error}"),
    ///     }
    /// #   el.stop();
    /// });
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn connect_then(
        address: impl ToSocketAddrs,
        handler: impl FnOnce(&Handle, io::Result<Self>) + 'static,
    ) -> JoinHandle<()> {
        let target = address.target();
        crate::spawn(async move {
            let result = async { race::connect(addr::resolve(target).await?).await }.await;
            handler(&Handle::current(), result);
        })
    }
}

stream_api!(TcpStream, Tcp, std::net::TcpStream);

/// Addresses and options. Each fails only if its system call does.
#[expect(clippy::missing_errors_doc, reason = "stated once, above")]
impl TcpStream {
    /// Returns this end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket().local_addr()
    }

    /// Returns the peer's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.socket().peer_addr()
    }

    /// Gets `TCP_NODELAY`.
    pub fn nodelay(&self) -> io::Result<bool> {
        self.socket().nodelay()
    }

    /// Sets `TCP_NODELAY`.
    pub fn set_nodelay(&self, on: bool) -> io::Result<()> {
        self.socket().set_nodelay(on)
    }

    /// Gets `IP_TTL`.
    pub fn ttl(&self) -> io::Result<u32> {
        self.socket().ttl()
    }

    /// Sets `IP_TTL`.
    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        self.socket().set_ttl(ttl)
    }

    /// Sends keep-alive probes after the connection has been silent for `idle`, which is clamped to
    /// between one second and nine hours. `None` turns them off.
    pub fn set_keepalive(&self, idle: Option<Duration>) -> io::Result<()> {
        // Linux refuses an idle time below one second or above this.
        const LONGEST: Duration = Duration::from_secs(i16::MAX as u64);
        let socket = SockRef::from(self.socket());
        match idle.map(|idle| idle.clamp(Duration::from_secs(1), LONGEST)) {
            Some(idle) => socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle)),
            None => socket.set_keepalive(false),
        }
    }
}
