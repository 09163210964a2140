//! What `TcpStream` and `UnixStream` have in common, written once.

/// `$stream` is a struct whose fields are its `read` and `write` halves, in that order. `$std` is
/// std's type for the socket, and `$family` is the variant of `Socket` that holds it.
macro_rules! stream_api {
    ($stream:ident, $family:ident, $std:ty) => {
        const _: () = {
            use std::io::{self, ErrorKind, IoSlice};
            use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
            use std::pin::Pin;
            use std::rc::Rc;
            use std::task::{Context, Poll};

            use futures_io::{AsyncRead, AsyncWrite};

            use crate::event_loop::Handle;
            use crate::net::{Connection, OwnedReadHalf, OwnedWriteHalf, Writer, halves};
            use crate::stream::{Conn, Side, Socket};

            impl $stream {
                fn from_conn(conn: Rc<Conn>) -> Self {
                    let (read, write) = halves::split(conn);
                    Self { read, write }
                }

                /// Puts a socket on the loop. It must have the settings of `Socket::prepare`.
                pub(super) fn register(el: &Handle, socket: $std, side: Side) -> io::Result<Self> {
                    Conn::new(el, Socket::$family(socket), side).map(Self::from_conn)
                }

                pub(super) fn adopt(el: &Handle, socket: $std, side: Side) -> io::Result<Self> {
                    let socket = Socket::$family(socket);
                    socket.prepare()?;
                    Conn::new(el, socket, side).map(Self::from_conn)
                }

                fn socket(&self) -> &$std {
                    match &self.read.conn.socket {
                        Socket::$family(socket) => socket,
                        _ => unreachable!("a stream holds a socket of its own family"),
                    }
                }

                /// Makes a connected socket non-blocking, and puts it on the current loop. A TCP
                /// socket gets `TCP_NODELAY`.
                ///
                /// # Errors
                ///
                /// If the loop is at its [limit](Handle::set_max_watches) or has shut down.
                ///
                /// # Panics
                ///
                /// If there is no current loop.
                #[track_caller]
                pub fn from_std(socket: $std) -> io::Result<Self> {
                    Self::adopt(&Handle::current(), socket, Side::Unknown)
                }

                /// Flushes, takes the socket off the loop, and returns it, still non-blocking.
                ///
                /// # Errors
                ///
                /// If the flush fails, or [`consume_with`](Self::consume_with) or a data handler
                /// left input unconsumed. The connection is then closed.
                ///
                /// # Cancel safety
                ///
                /// Dropping the future drops the stream, which sends its output and closes.
                pub async fn into_std(self) -> io::Result<$std> {
                    let conn = &self.read.conn;
                    std::future::poll_fn(|cx| conn.poll_flush_now(cx)).await?;
                    if let bytes @ 1.. = conn.unconsumed() {
                        let message = format!(
                            "{bytes} bytes of unconsumed input would be lost: read them first"
                        );
                        return Err(io::Error::new(ErrorKind::InvalidInput, message));
                    }
                    let socket = self.socket().try_clone()?;
                    conn.hand_over();
                    Ok(socket)
                }

                /// Hands the stream to callbacks, with its unconsumed input and its
                /// buffered output. See [`Connection::on_data`] for the handler.
                ///
                /// ```
                /// fn echo(stream: aeloop::net::TcpStream) {
                ///     let conn = stream.on_data(|_, conn, data| {
                ///         conn.write_all(data)?;
                ///         Ok(data.len())
                ///     });
                ///     conn.pause_when_full(true);
                /// }
                /// ```
                #[track_caller]
                pub fn on_data(
                    self,
                    handler: impl FnMut(&Handle, &Connection, &[u8]) -> io::Result<usize> + 'static,
                ) -> Connection {
                    Connection::start(&self.read.conn, handler)
                }

                /// Takes a connection back from its callbacks, which are dropped.
                ///
                /// No byte is lost. Called from the data handler, the stream starts
                /// with whatever that call does not consume.
                ///
                /// # Errors
                ///
                /// If the connection has closed, is of another family, or belongs to a
                /// stream already.
                ///
                /// ```
                /// use aeloop::net::UnixStream;
                /// use futures::io::copy;
                ///
                /// # let el = aeloop::EventLoop::new()?;
                /// # let (stream, _peer) = UnixStream::pair()?;
                /// stream.on_data(|el, conn, _| {
                ///     if let Ok(stream) = UnixStream::from_connection(conn) {
                ///         let (read, mut write) = stream.into_split();
                ///         el.spawn(async move { copy(read, &mut write).await });
                ///     }
                ///     Ok(0)
                /// });
                /// # std::io::Result::Ok(())
                /// ```
                pub fn from_connection(connection: &Connection) -> io::Result<Self> {
                    let conn = connection.writer.conn()?;
                    if !matches!(conn.socket, Socket::$family(_)) {
                        let message =
                            concat!("the connection did not come from a ", stringify!($stream));
                        return Err(io::Error::new(ErrorKind::InvalidInput, message));
                    }
                    let _handlers = conn.stop_callbacks()?;
                    Ok(Self::from_conn(conn))
                }

                /// Splits the stream, so that one task can read while another writes.
                #[must_use]
                pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
                    (self.read, self.write)
                }

                /// Returns a cloneable writer that never waits.
                #[must_use]
                pub fn writer(&self) -> Writer {
                    self.write.writer()
                }

                /// Reads through the loop's one read buffer, so that a waiting connection
                /// needs none of its own.
                ///
                /// `consume` sees all unconsumed input, and returns how many bytes it
                /// consumed. The stream keeps the rest for the next read of any kind.
                /// If it consumes nothing, it is called again when more has arrived.
                /// The result is the count consumed, or zero at the end of the stream.
                ///
                /// # Errors
                ///
                /// If `consume` fails, which leaves the input unconsumed, or the connection
                /// fails or passes its [input limit](crate::Limits::input).
                /// If it ends with input unconsumed, the kind is `UnexpectedEof`.
                ///
                /// # Panics
                ///
                /// If `consume` claims more than it was given.
                ///
                /// # Cancel safety
                ///
                /// Dropping the future loses no input.
                ///
                /// ```
                /// async fn echo(mut stream: aeloop::net::TcpStream) -> std::io::Result<()> {
                ///     let writer = stream.writer();
                ///     let reply = |data: &[u8]| writer.write_all(data).map(|()| data.len());
                ///     while stream.consume_with(reply).await? > 0 {
                ///         stream.drained().await?;
                ///     }
                ///     Ok(())
                /// }
                /// ```
                pub fn consume_with(
                    &mut self,
                    consume: impl FnMut(&[u8]) -> io::Result<usize>,
                ) -> impl Future<Output = io::Result<usize>> {
                    self.read.consume_with(consume)
                }

                /// Waits for input, and copies it to `buf` without consuming it. Returns zero
                /// at the end of the stream.
                ///
                /// # Errors
                ///
                /// If the connection fails.
                ///
                /// # Cancel safety
                ///
                /// It consumes nothing, so it is cancel safe.
                pub async fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
                    self.read.peek(buf).await
                }

                /// Calls `operation` with the socket now, and again whenever that is readable,
                /// until it returns something other than [`WouldBlock`](ErrorKind::WouldBlock).
                /// Use it for calls that the stream does not offer, such as receiving
                /// descriptors.
                ///
                /// # Errors
                ///
                /// If `operation` fails, or the connection has closed, or has failed and has no
                /// input left. If [`consume_with`](Self::consume_with) or a data handler has left
                /// input unconsumed, `operation` would skip it. It is then not called, and the kind
                /// is [`InvalidInput`](ErrorKind::InvalidInput): read that input first.
                ///
                /// # Cancel safety
                ///
                /// The future completes in the poll in which `operation` succeeds, so dropping
                /// it loses nothing.
                ///
                /// ```
                /// use std::io::Write;
                ///
                /// # let el = aeloop::EventLoop::new()?;
                /// let (ours, mut theirs) = std::os::unix::net::UnixStream::pair()?;
                /// let stream = aeloop::net::UnixStream::from_std(ours)?;
                /// theirs.write_all(b"hello")?;
                /// let mut buffer = [0; 16];
                /// let read = stream.read_with(|fd| Ok(rustix::io::read(fd, &mut buffer)?));
                /// assert_eq!(el.block_on(read)?, 5);
                /// # std::io::Result::Ok(())
                /// ```
                pub async fn read_with<R>(
                    &self,
                    operation: impl FnMut(BorrowedFd<'_>) -> io::Result<R>,
                ) -> io::Result<R> {
                    self.read.conn.read_with(operation).await
                }

                /// Waits until the kernel has all earlier output. Then it calls `operation` with
                /// the socket, and again whenever that is writable, until it returns something
                /// other than [`WouldBlock`](ErrorKind::WouldBlock). Use it for calls that the
                /// stream does not offer, such as `sendfile` or passing descriptors.
                ///
                /// What a [`Writer`] writes during that wait also goes first.
                ///
                /// Under the [barrier](crate::Builder::output_barrier) it first waits for a round
                /// of hooks to commit. No [limit](crate::Limits) counts what `operation` sends,
                /// and the loop does not keep it from raising `SIGPIPE`, which Rust programs
                /// ignore by default.
                ///
                /// # Errors
                ///
                /// If `operation` fails, or the connection has closed for writing or failed.
                ///
                /// # Cancel safety
                ///
                /// The future completes in the poll in which `operation` succeeds, so if it is
                /// dropped, `operation` has not succeeded.
                ///
                /// ```
                /// # let el = aeloop::EventLoop::new()?;
                /// let (stream, _peer) = aeloop::net::UnixStream::pair()?;
                /// stream.writer().write_all(b"header")?;
                /// let body = stream.write_with(|fd| Ok(rustix::io::write(fd, b"body")?));
                /// assert_eq!(el.block_on(body)?, 4); // the header has gone first
                /// # std::io::Result::Ok(())
                /// ```
                pub async fn write_with<R>(
                    &self,
                    operation: impl FnMut(BorrowedFd<'_>) -> io::Result<R>,
                ) -> io::Result<R> {
                    self.read.conn.write_with(operation).await
                }

                /// Waits while the buffer [is full](Writer::is_full): back-pressure for a
                /// task that writes through a [`Writer`].
                ///
                /// # Errors
                ///
                /// If the connection has closed or failed.
                ///
                /// # Cancel safety
                ///
                /// It changes nothing, so it is cancel safe.
                ///
                /// ```
                /// async fn count(mut stream: aeloop::net::TcpStream) -> std::io::Result<()> {
                ///     let writer = stream.writer();
                ///     for number in 0..1_000_000 {
                ///         writeln!(writer, "{number}")?;
                ///         stream.drained().await?;
                ///     }
                ///     Ok(())
                /// }
                /// ```
                pub fn drained(&mut self) -> impl Future<Output = io::Result<()>> {
                    self.write.drained()
                }

                /// Waits, without reading, until the peer has finished sending or the connection
                /// has ended. A half-close counts, because TCP cannot tell it from a close.
                ///
                /// # Cancel safety
                ///
                /// It consumes nothing, so it is cancel safe.
                ///
                /// ```
                /// # let el = aeloop::EventLoop::new()?;
                /// let (mut ours, theirs) = aeloop::net::UnixStream::pair()?;
                /// drop(theirs);
                /// el.block_on(ours.peer_closed());
                /// # std::io::Result::Ok(())
                /// ```
                pub fn peer_closed(&mut self) -> impl Future<Output = ()> {
                    self.read.peer_closed()
                }
            }

            impl crate::net::copy::sealed::Sealed for $stream {
                fn read_half(&self) -> &OwnedReadHalf {
                    &self.read
                }
            }

            impl AsyncRead for $stream {
                #[inline]
                fn poll_read(
                    mut self: Pin<&mut Self>,
                    cx: &mut Context<'_>,
                    buf: &mut [u8],
                ) -> Poll<io::Result<usize>> {
                    Pin::new(&mut self.read).poll_read(cx, buf)
                }
            }

            /// A write waits while the buffer [is full](Writer::is_full). A long write also waits
            /// for the next turn once [`bytes_per_turn`](crate::Limits::bytes_per_turn) is used up.
            /// `flush` sends now, and completes when the kernel has everything, unless it is
            /// [deferred](crate::Builder::defer_flush). `close` always waits until the kernel has
            /// everything, shuts down the sending side, and leaves reading open. Neither has a time
            /// limit of its own.
            impl AsyncWrite for $stream {
                #[inline]
                fn poll_write(
                    mut self: Pin<&mut Self>,
                    cx: &mut Context<'_>,
                    buf: &[u8],
                ) -> Poll<io::Result<usize>> {
                    Pin::new(&mut self.write).poll_write(cx, buf)
                }

                fn poll_write_vectored(
                    mut self: Pin<&mut Self>,
                    cx: &mut Context<'_>,
                    bufs: &[IoSlice<'_>],
                ) -> Poll<io::Result<usize>> {
                    Pin::new(&mut self.write).poll_write_vectored(cx, bufs)
                }

                fn poll_flush(
                    mut self: Pin<&mut Self>,
                    cx: &mut Context<'_>,
                ) -> Poll<io::Result<()>> {
                    Pin::new(&mut self.write).poll_flush(cx)
                }

                fn poll_close(
                    mut self: Pin<&mut Self>,
                    cx: &mut Context<'_>,
                ) -> Poll<io::Result<()>> {
                    Pin::new(&mut self.write).poll_close(cx)
                }
            }

            /// For socket options. Reading or writing the descriptor bypasses the buffers: use
            /// `read_with` and `write_with` for that.
            ///
            /// Dropping a stream that has written shuts the socket down, which ends sending for
            /// every duplicate of this descriptor too. To keep the socket, use `into_std`.
            impl AsFd for $stream {
                fn as_fd(&self) -> BorrowedFd<'_> {
                    self.read.conn.expose_fd()
                }
            }

            impl AsRawFd for $stream {
                fn as_raw_fd(&self) -> RawFd {
                    self.as_fd().as_raw_fd()
                }
            }

            impl std::fmt::Debug for $stream {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    self.socket().fmt(f)
                }
            }
        };
    };
}

/// `AsFd` and `AsRawFd` for a type whose `$field` has a descriptor.
macro_rules! descriptor_api {
    ($socket:ident, $field:ident) => {
        impl std::os::fd::AsFd for $socket {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.$field.as_fd()
            }
        }

        impl std::os::fd::AsRawFd for $socket {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsFd::as_fd(self).as_raw_fd()
            }
        }
    };
}

pub(super) use {descriptor_api, stream_api};
