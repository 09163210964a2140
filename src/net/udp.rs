//! UDP sockets.

mod batch;
mod outgoing;
mod read_ahead;
mod sender;
mod transmit;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::task::{Context, Poll};

use super::{ToSocketAddrs, addr};
use crate::event_loop::Handle;
use crate::insight::Report;
use crate::io::Async;
use crate::sys::datagram::{self, Receive, Received};
use outgoing::{Place, SenderSlot};
use read_ahead::ReadAhead;

/// A UDP socket. Several tasks may use it at once through shared references.
///
/// Each datagram is a system call, unless the socket is [batched](Self::set_batched). With the
/// [barrier](crate::Builder::output_barrier) on, an unbatched send first waits for
/// [`committed`](crate::task::committed). A send also waits while the system is out of buffers
/// (`ENOBUFS`). For callbacks, [watch](crate::Handle::watch) a std socket.
///
/// This socket has no GRO (generic receive offload), and its own methods carry no control
/// messages. Reach those with [`read_with`](Self::read_with) and
/// [`write_with`](Self::write_with). quinn runs best on an
/// [`Async<std::net::UdpSocket>`](Async) with quinn-udp, or on tokio's socket.
///
/// # Cancel safety
///
/// Dropping a receive loses no datagram, and a dropped send has sent nothing. That holds for
/// `read_with` and `write_with` too.
///
/// ```
/// use aeloop::net::UdpSocket;
///
/// let el = aeloop::EventLoop::new()?;
/// let (first, second) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
/// el.block_on(first.send_to(b"hi", second.local_addr()?))?;
/// assert_eq!(el.block_on(second.recv_from(&mut [0; 16]))?, (2, first.local_addr()?));
/// # std::io::Result::Ok(())
/// ```
pub struct UdpSocket {
    io: Async<std::net::UdpSocket>,
    is_batched: Cell<bool>,
    is_segmenting: Cell<bool>,
    read_ahead: RefCell<ReadAhead>,
    sender: SenderSlot,
    /// Where `poll_send_to` waits for room in the queue.
    poll_send_place: Place,
}

/// Each method fails as its namesake in std does, or if the loop has shut down.
#[expect(clippy::missing_errors_doc, reason = "stated once, above")]
impl UdpSocket {
    /// Binds to the first of the addresses that works. A name is resolved on this thread.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        Self::from_std(addr::bind_first(&address, std::net::UdpSocket::bind)?)
    }

    /// Makes a socket non-blocking, and puts it on the current loop.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn from_std(socket: std::net::UdpSocket) -> io::Result<Self> {
        let io = Async::new(socket)?;
        Ok(Self {
            io,
            is_batched: false.into(),
            is_segmenting: true.into(),
            read_ahead: RefCell::new(ReadAhead::new()),
            sender: SenderSlot::default(),
            poll_send_place: Place::default(),
        })
    }

    /// Takes the socket off the loop and returns it, still non-blocking.
    ///
    /// Datagrams that a [batched](Self::set_batched) socket has queued are still sent. Those
    /// that it has received ahead cannot go back to the kernel, and are
    /// [reported](Report::Unread). To avoid that, turn batching off and receive them first.
    #[must_use]
    pub fn into_std(self) -> std::net::UdpSocket {
        let unread = self.read_ahead.replace(ReadAhead::new());
        if !unread.is_empty() {
            self.el().report(Report::Unread { bytes: unread.bytes() });
        }
        self.io.into_inner()
    }

    /// Returns the std socket, for options such as broadcast, multicast and TTL.
    ///
    /// A [batched](Self::set_batched) socket first sends its queue, so that an option that you
    /// set next does not apply to earlier datagrams. `as_fd` and `as_raw_fd` do the same. Calling
    /// one of them between all sends therefore undoes the batching.
    ///
    /// A queued datagram still takes on a later option in two cases:
    ///
    /// - The option is set through a reference, a descriptor number or a duplicate that was
    ///   obtained before the send.
    /// - The datagram cannot leave yet, because the barrier holds it or the kernel has no room.
    ///   Set the option inside [`write_with`](Self::write_with), which waits for it.
    #[must_use]
    pub fn get_ref(&self) -> &std::net::UdpSocket {
        self.send_queued();
        self.io.get_ref()
    }

    /// Returns the bound address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.io.get_ref().local_addr()
    }

    /// Turns batching on or off. It is off by default.
    ///
    /// A batched send copies the datagram to a queue, which leaves in the turn's flush step,
    /// behind the [barrier](crate::Builder::output_barrier) if that is on. Boundaries and each
    /// peer's order are kept. Sends wait while 1,024 datagrams or 256 KiB are queued.
    ///
    /// On Linux the queue leaves through `sendmmsg`, [segmented](Self::set_segmenting) where
    /// possible, and one `recvmmsg` receives up to 32 datagrams. All the batched sockets of a
    /// thread receive through one area of 2 MiB. Other systems make a call for each datagram, and
    /// so does Linux where a sandbox refuses those two calls. On 64-bit musl, `sendmmsg` is itself
    /// a loop that makes a call for each message.
    ///
    /// A queued datagram that fails is [reported](crate::Report::Unsent), and the others are
    /// still sent. If a send learns that the network refused an earlier datagram, the report is of
    /// zero bytes. A refusal that comes after the queue has left shows at the next send or receive.
    ///
    /// The queue is still sent after batching is turned off, and later sends go behind it. If the
    /// socket is dropped, the queue has the [drain timeout](crate::Limits::drain_timeout) to leave.
    ///
    /// The queue has a duplicate of the descriptor, so turning batching on fails if the
    /// process or the [loop](crate::Handle::set_max_watches) has no room for one.
    ///
    /// ```
    /// use aeloop::net::UdpSocket;
    ///
    /// async fn echo(socket: UdpSocket) -> std::io::Result<()> {
    ///     socket.set_batched(true)?;
    ///     let mut buffer = [0; 1500];
    ///     loop {
    ///         let (length, peer) = socket.recv_from(&mut buffer).await?;
    ///         socket.send_to(&buffer[..length], peer).await?;
    ///     }
    /// }
    /// ```
    pub fn set_batched(&self, on: bool) -> io::Result<()> {
        if on {
            self.sender()?;
        }
        self.is_batched.set(on);
        if !on {
            self.read_ahead.borrow_mut().release_memory();
            self.sender.release();
        }
        Ok(())
    }

    /// Turns segmenting on or off for a [batched](Self::set_batched) socket. It is on by default,
    /// and only Linux has it.
    ///
    /// With segmenting, up to 64 datagrams of one length to one peer pass through the kernel as
    /// one packet of up to 64 KiB (`UDP_SEGMENT`). Most of the gain of batching comes from that.
    /// A socket that has a `UDP_SEGMENT` size of its own keeps it, and is not segmented further.
    ///
    /// Turn it off if the host's traffic shaper or policer may have room for less than 64 KiB.
    /// Such a queue can drop the large packet whole, and with no error, where most of the separate
    /// datagrams would have passed. Without segmenting, one call still sends up to 64 datagrams.
    ///
    /// ```
    /// # let _el = aeloop::EventLoop::new()?;
    /// let socket = aeloop::net::UdpSocket::bind("127.0.0.1:0")?;
    /// socket.set_batched(true)?;
    /// socket.set_segmenting(false);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn set_segmenting(&self, on: bool) {
        self.is_segmenting.set(on);
        if let Some(sender) = self.sender.get() {
            sender.set_segmenting(on);
        }
    }

    /// Fixes the peer of [`send`](Self::send) and [`recv`](Self::recv). A name is resolved
    /// off the loop. Queued datagrams leave first, so that they reach the peer they were for.
    pub async fn connect(&self, address: impl ToSocketAddrs) -> io::Result<()> {
        let addresses: Vec<_> = addr::lookup_host(address).await?.collect();
        self.queue_emptied().await;
        self.io.get_ref().connect(&*addresses)
    }

    /// Sends one datagram to the connected peer.
    pub async fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.send_datagram(buf, None).await
    }

    /// Sends one datagram to `target`. [`lookup_host`](super::lookup_host) resolves names.
    pub async fn send_to(&self, buf: &[u8], target: SocketAddr) -> io::Result<usize> {
        self.send_datagram(buf, Some(target)).await
    }

    /// [`send_to`](Self::send_to) for hand-written futures. Only the latest caller's waker is kept.
    ///
    /// With the barrier on, the datagram is queued as if the socket were
    /// [batched](Self::set_batched): a later call may bring other bytes, so waiting for a commit
    /// would not cover them.
    pub fn poll_send_to(
        &self,
        cx: &mut Context<'_>,
        buf: &[u8],
        target: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        let waiters = (&self.io.writer, &self.poll_send_place);
        self.poll_send_datagram(cx, waiters, buf, Some(target), self.has_barrier())
    }

    /// Receives one datagram from the connected peer. What does not fit is discarded.
    pub async fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        Ok(self.receive(buf, Receive::Take).await?.0)
    }

    /// Receives one datagram, with its sender. What does not fit is discarded.
    pub async fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive(buf, Receive::Take).await.and_then(with_sender)
    }

    /// [`recv_from`](Self::recv_from) for hand-written futures. Only the latest caller's waker
    /// is kept.
    pub fn poll_recv_from(
        &self,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        let received = self.io.reader.poll_io(cx, || self.try_receive(buf, Receive::Take));
        received.map(|result| result.and_then(with_sender))
    }

    /// Like [`recv`](Self::recv), but the whole datagram stays for the next receive.
    pub async fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        Ok(self.receive(buf, Receive::Peek).await?.0)
    }

    /// Like [`recv_from`](Self::recv_from), but the whole datagram stays for the next receive.
    pub async fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive(buf, Receive::Peek).await.and_then(with_sender)
    }

    /// Calls `operation` now, and again whenever the socket is readable, until it returns
    /// something other than [`WouldBlock`](ErrorKind::WouldBlock). It is for receives that this
    /// type has no method for, such as `recvmsg` with control messages. See
    /// [`Async::read_with`] for an operation that keeps saying `WouldBlock`.
    ///
    /// # Errors
    ///
    /// If `operation` fails or the loop has shut down. The error is
    /// [`InvalidInput`](ErrorKind::InvalidInput) if a [batched](Self::set_batched) socket holds
    /// datagrams that an earlier receive or peek read ahead, as `operation` would skip them.
    ///
    /// ```
    /// use rustix::net::{RecvFlags, recv};
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let socket = aeloop::net::UdpSocket::bind("127.0.0.1:0")?;
    /// el.block_on(socket.send_to(b"hello", socket.local_addr()?))?;
    /// let mut buffer = [0; 16];
    /// let receive = socket.read_with(|fd| Ok(recv(fd, &mut buffer, RecvFlags::empty())?));
    /// assert_eq!(el.block_on(receive)?.0, 5);
    /// # std::io::Result::Ok(())
    /// ```
    pub async fn read_with<R>(
        &self,
        mut operation: impl FnMut(BorrowedFd<'_>) -> io::Result<R>,
    ) -> io::Result<R> {
        let attempt = |socket: &std::net::UdpSocket| {
            if !self.read_ahead.borrow().is_empty() {
                let message = "`read_with` would skip datagrams that the loop has read ahead: \
                               take them with `recv` or `recv_from` first";
                return Err(io::Error::new(ErrorKind::InvalidInput, message));
            }
            operation(socket.as_fd())
        };
        self.io.read_with(attempt).await
    }

    /// Like [`read_with`](Self::read_with), for sends: `sendmsg` with an ECN mark, for example.
    ///
    /// It first waits until the kernel has every datagram that was queued before it. With the
    /// [barrier](crate::Builder::output_barrier) on, it also waits for a commit. What `operation`
    /// sends is not batched.
    ///
    /// # Errors
    ///
    /// If `operation` fails or the loop has shut down.
    ///
    /// ```
    /// use rustix::net::{SendFlags, sendto};
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let socket = aeloop::net::UdpSocket::bind("127.0.0.1:0")?;
    /// let target = socket.local_addr()?;
    /// let send = socket.write_with(|fd| Ok(sendto(fd, b"hi", SendFlags::DONTROUTE, &target)?));
    /// assert_eq!(el.block_on(send)?, 2);
    /// # std::io::Result::Ok(())
    /// ```
    pub async fn write_with<R>(
        &self,
        mut operation: impl FnMut(BorrowedFd<'_>) -> io::Result<R>,
    ) -> io::Result<R> {
        let earlier_datagrams_sent = self.earlier_datagrams_sent();
        if self.has_barrier() {
            self.el().next_commit().await?;
        }
        earlier_datagrams_sent.await;
        self.io.write_with(|_| operation(self.as_fd())).await
    }
}

impl UdpSocket {
    fn el(&self) -> &Handle {
        &self.io.registration().el
    }

    async fn receive(&self, buf: &mut [u8], how: Receive) -> io::Result<Received> {
        self.io.read_with(|_| self.try_receive(buf, how)).await
    }

    fn try_receive(&self, buf: &mut [u8], how: Receive) -> io::Result<Received> {
        let mut read_ahead = self.read_ahead.borrow_mut();
        if !self.is_batched.get() && read_ahead.is_empty() {
            return datagram::receive_one(self.io.get_ref(), buf, how);
        }
        let received = read_ahead.receive(self.io.get_ref(), buf, how)?;
        if !self.is_batched.get() {
            read_ahead.release_memory();
        }
        let has_more = !read_ahead.is_empty();
        drop(read_ahead);
        self.io.set_read_ahead(has_more);
        Ok(received)
    }
}

fn with_sender((length, sender): Received) -> io::Result<(usize, SocketAddr)> {
    let no_address = || io::Error::new(ErrorKind::InvalidInput, "the sender has no IP address");
    Ok((length, sender.ok_or_else(no_address)?))
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpSocket").field("io", &self.io).finish_non_exhaustive()
    }
}

/// A batched socket first sends its queue, as for [`get_ref`](UdpSocket::get_ref).
impl AsFd for UdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.get_ref().as_fd()
    }
}

impl AsRawFd for UdpSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
