//! TCP, Unix and UDP sockets, for tasks and for callbacks.
//!
//! # Output is batched
//!
//! A write to a stream appends to a buffer that the loop owns. Once per turn, after the
//! before-sleep hooks, the loop sends each buffer with one system call, so there is no need for a
//! `BufWriter` or a flush. Errors are sticky: a failed send shows in the next read, write or flush.
//! With [`flush_early`](crate::Builder::flush_early), the loop may also send between two handlers.
//!
//! Dropping a stream hands its buffer to the loop, which sends it within the [drain
//! timeout](crate::Limits::drain_timeout), and [reports](crate::Report::Unsent) any byte that it
//! could not. The loop must run for that. [`run`](crate::run) waits for the output before it
//! returns, and a loop that is dropped goes on sending for up to a second.
//! [`process::exit`](std::process::exit) sends nothing.
//!
//! The loop keeps a dropped stream's descriptor until the peer has the reply, and ends it with
//! `shutdown(2)`, which stops sending for every duplicate of the socket.
//! [`TcpStream::into_std`] gives a socket up without that.
//!
//! # Tasks and callbacks
//!
//! A [`TcpStream`] or [`UnixStream`] is read by a task. [`TcpStream::on_data`] turns it
//! into a [`Connection`], which calls back, and [`TcpStream::from_connection`] turns
//! it back. A [`Writer`] appends to either, from anywhere on the loop.
//!
//! Constructors use the [current](crate::Handle::current) loop.

mod accept;
mod addr;
mod connection;
mod copy;
mod halves;
mod stream_api;
mod tcp;
mod tcp_socket;
mod udp;
mod unix;
mod writer;

pub use accept::Acceptor;
pub use addr::{ToSocketAddrs, lookup_host};
pub use connection::Connection;
pub use copy::{StreamSocket, copy_bidirectional};
pub use halves::{OwnedReadHalf, OwnedWriteHalf};
pub use tcp::{TcpListener, TcpStream};
pub use tcp_socket::TcpSocket;
pub use udp::UdpSocket;
pub use unix::{UnixListener, UnixStream};
pub use writer::Writer;

pub use crate::stream::CloseCause;
