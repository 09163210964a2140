//! Batched receiving, and the datagrams that one call took ahead of their readers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::UdpSocket;
use std::rc::{Rc, Weak};

use crate::sys::datagram::mmsg::{self, Slots};
use crate::sys::datagram::{self, Datagram, Receive, Received};

/// How much of its buffer a socket keeps between bursts. It fits 32 datagrams of Ethernet size.
const KEPT_BYTES: usize = 64 << 10;

thread_local! {
    /// The slots are 2 MiB, so all the batched sockets of a thread receive into the same ones,
    /// and copy out what arrived. The last of those sockets frees them.
    static SLOTS: RefCell<Weak<RefCell<Slots>>> = const { RefCell::new(Weak::new()) };
}

fn slots_of_this_thread() -> Rc<RefCell<Slots>> {
    // The variable may be gone while the thread exits. A socket then has slots of its own.
    if let Ok(Some(slots)) = SLOTS.try_with(|slots| slots.borrow().upgrade()) {
        return slots;
    }
    let slots = Rc::new(RefCell::new(Slots::new()));
    let _ = SLOTS.try_with(|known| known.replace(Rc::downgrade(&slots)));
    slots
}

pub(super) struct ReadAhead {
    buffer: Vec<u8>,
    datagrams: VecDeque<Datagram>,
    slots: Option<Rc<RefCell<Slots>>>,
    /// False off Linux, and once the system has refused the call.
    has_recvmmsg: bool,
}

impl ReadAhead {
    pub(super) fn new() -> Self {
        Self {
            buffer: Vec::new(),
            datagrams: VecDeque::new(),
            slots: None,
            has_recvmmsg: mmsg::IS_AVAILABLE,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.datagrams.iter().map(|datagram| datagram.bytes.len()).sum()
    }

    /// Copies the next datagram to `buf`. If none has been read ahead, it asks the socket.
    pub(super) fn receive(
        &mut self,
        socket: &UdpSocket,
        buf: &mut [u8],
        how: Receive,
    ) -> io::Result<Received> {
        let Some(Datagram { peer, bytes }) = self.datagrams.front() else {
            return self.receive_from_kernel(socket, buf, how);
        };
        let received = (copy_what_fits(&self.buffer[bytes.clone()], buf), *peer);
        if how == Receive::Take {
            self.datagrams.pop_front();
        }
        if self.is_empty() {
            self.buffer.clear();
            self.buffer.shrink_to(KEPT_BYTES);
        }
        Ok(received)
    }

    fn receive_from_kernel(
        &mut self,
        socket: &UdpSocket,
        buf: &mut [u8],
        how: Receive,
    ) -> io::Result<Received> {
        if self.has_recvmmsg {
            match self.receive_many(socket, buf, how) {
                Err(error) if is_refusal(&error) => {
                    self.has_recvmmsg = false;
                    self.release_memory();
                }
                result => return result,
            }
        }
        datagram::receive_one(socket, buf, how)
    }

    /// Copies the first datagram straight to `buf`, and keeps the others.
    fn receive_many(
        &mut self,
        socket: &UdpSocket,
        buf: &mut [u8],
        how: Receive,
    ) -> io::Result<Received> {
        let mut first = None;
        let slots = self.slots.get_or_insert_with(slots_of_this_thread);
        slots.borrow_mut().receive(socket, |bytes, peer| {
            if first.is_none() {
                first = Some((copy_what_fits(bytes, buf), peer));
                if how == Receive::Take {
                    return;
                }
            }
            let start = self.buffer.len();
            self.buffer.extend_from_slice(bytes);
            self.datagrams.push_back(Datagram { peer, bytes: start..self.buffer.len() });
        })?;
        first.ok_or_else(|| ErrorKind::WouldBlock.into())
    }

    /// Frees the buffers, unless datagrams are still in them.
    pub(super) fn release_memory(&mut self) {
        if self.is_empty() {
            *self = Self { has_recvmmsg: self.has_recvmmsg, ..Self::new() };
        }
    }
}

fn is_refusal(error: &io::Error) -> bool {
    !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
        && mmsg::is_receive_refused(error)
}

fn copy_what_fits(bytes: &[u8], buf: &mut [u8]) -> usize {
    let length = bytes.len().min(buf.len());
    buf[..length].copy_from_slice(&bytes[..length]);
    length
}
