//! The far end of a connection, which sends and expects one endless sequence of bytes.

use std::cell::{Cell, RefCell};
use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::LazyLock;

use aeloop::net::{TcpStream, UnixStream};
use fastrand::Rng;
use socket2::Socket;

use crate::common::{ms, pattern, reset, tcp_pair, unix_pair};

/// A prime, so that no size of block or buffer hides a slip.
const PERIOD: usize = 262_139;

/// The part of the sequence that starts at `offset`.
pub fn sequence(offset: usize, length: usize) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(PERIOD).repeat(2));
    &BYTES[offset % PERIOD..][..length]
}

#[track_caller]
pub fn check_sequence(offset: usize, bytes: &[u8]) {
    for (index, part) in bytes.chunks(PERIOD).enumerate() {
        assert!(part == sequence(offset, part.len()), "wrong bytes after {offset}, part {index}");
    }
}

/// Sizes on both sides of each of the library's thresholds.
pub fn any_size(rng: &mut Rng) -> usize {
    let most = [4, 100, 100, 3_000, 3_000, 20_000, 70_000, 200_000][rng.usize(..8)];
    rng.usize(..most)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Unix,
    Tcp,
}

pub enum Stream {
    Unix(UnixStream),
    Tcp(TcpStream),
}

/// Runs the same code on a stream of either family.
macro_rules! either {
    ($stream:expr, $name:pat => $body:expr) => {
        match $stream {
            Stream::Unix($name) => $body,
            Stream::Tcp($name) => $body,
        }
    };
}
pub(super) use either;

impl Stream {
    pub fn adopt(family: Family, socket: Socket) -> Self {
        match family {
            Family::Unix => Self::Unix(UnixStream::from_std(socket.into()).unwrap()),
            Family::Tcp => Self::Tcp(TcpStream::from_std(socket.into()).unwrap()),
        }
    }
}

#[derive(Default)]
pub struct Peer {
    socket: RefCell<Option<Socket>>,
    pub sent: Cell<usize>,
    received: Cell<usize>,
    pub has_finished: Cell<bool>,
    /// A failed call has taken the socket's error, so the end will look clean.
    has_failed: Cell<bool>,
    has_seen_end: Cell<bool>,
}

impl Peer {
    pub fn connect(family: Family, rng: &mut Rng) -> (Stream, Self) {
        let (ours, theirs): (Socket, Socket) = match family {
            Family::Unix => Some(unix_pair()).map(|(a, b)| (a.into(), b.into())).unwrap(),
            Family::Tcp => Some(tcp_pair()).map(|(a, b)| (a.into(), b.into())).unwrap(),
        };
        if family == Family::Unix {
            ours.set_send_buffer_size(if rng.bool() { 4 << 10 } else { 64 << 10 }).unwrap();
        }
        theirs.set_nonblocking(true).unwrap();
        (Stream::adopt(family, ours), Self { socket: Some(theirs).into(), ..Self::default() })
    }

    /// Returns whether the kernel took any.
    pub fn send(&self, length: usize) -> bool {
        let socket = self.socket.borrow();
        let Some(mut socket) = socket.as_ref().filter(|_| !self.has_finished.get()) else {
            return false;
        };
        let result = socket.write(sequence(self.sent.get(), length));
        match &result {
            Ok(length) => self.sent.update(|sent| sent + length),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.has_failed.set(true),
        }
        matches!(result, Ok(1..))
    }

    /// Reads up to `most` bytes, and returns whether there were any.
    pub fn read(&self, most: usize) -> bool {
        let socket = self.socket.borrow();
        let Some(socket) = socket.as_ref() else { return false };
        let mut bytes = Vec::new();
        match socket.take(most as u64).read_to_end(&mut bytes) {
            Ok(length) => self.has_seen_end.update(|has_seen| has_seen || length < most),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => _ = (self.has_failed.set(true), self.has_seen_end.set(true)),
        }
        check_sequence(self.received.get(), &bytes);
        self.received.update(|received| received + bytes.len());
        !bytes.is_empty()
    }

    pub fn read_to_end(&self) {
        while self.is_open() && !self.has_seen_end.get() {
            if !self.read(usize::MAX) && !self.has_seen_end.get() {
                std::thread::sleep(ms(1));
            }
        }
    }

    /// What it has read, and what waits in its kernel.
    pub fn arrived(&self) -> usize {
        let waiting = |socket| rustix::io::ioctl_fionread(socket).unwrap() as usize;
        self.received.get() + self.socket.borrow().as_ref().map_or(0, waiting)
    }

    /// How much of what it has sent has reached the other end, at least.
    #[cfg(target_os = "linux")]
    pub fn delivered(&self) -> usize {
        let socket = self.socket.borrow();
        let socket = socket.as_ref().expect("the peer is open");
        if socket.local_addr().unwrap().is_unix() {
            return self.sent.get();
        }
        self.sent.get().saturating_sub(crate::common::unacknowledged(socket))
    }

    /// Sends a delayed acknowledgement now, which would otherwise take 40 ms of real time.
    pub fn acknowledge(&self) {
        #[cfg(target_os = "linux")]
        if let Some(socket) = self.socket.borrow().as_ref() {
            // A Unix socket refuses the option, and has no need of it.
            let _ = socket.set_tcp_quickack(true);
        }
    }

    pub fn finish(&self) {
        if let Some(socket) = self.socket.borrow().as_ref() {
            // This fails only after a reset.
            let _ = socket.shutdown(Shutdown::Write);
        }
        self.has_finished.set(true);
    }

    /// A Unix socket resets only by closing with input unread.
    pub fn close(&self, resets: bool) {
        self.received.set(self.arrived());
        self.socket.take().filter(|_| resets).into_iter().for_each(reset);
        self.has_finished.set(true);
    }

    pub fn is_open(&self) -> bool {
        self.socket.borrow().is_some()
    }

    pub fn has_seen_clean_end(&self) -> bool {
        self.has_seen_end.get() && !self.has_failed.get()
    }
}
