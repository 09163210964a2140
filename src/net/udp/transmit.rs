//! Hands queued datagrams to the kernel, and works out which datagram each error is about.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::net::UdpSocket;

use crate::event_loop::Handle;
use crate::sys::datagram::{self, Datagram, Sent, mmsg};

/// How many bytes were given up, and why.
pub(super) type Failure = (usize, io::Error);

pub(super) struct Transmitter {
    socket: UdpSocket,
    /// False off Linux, and once the system has refused the call.
    has_sendmmsg: Cell<bool>,
    pub(super) is_segmenting: Cell<bool>,
}

impl Transmitter {
    pub(super) fn new(socket: UdpSocket) -> Self {
        Self { socket, has_sendmmsg: mmsg::IS_AVAILABLE.into(), is_segmenting: true.into() }
    }

    pub(super) fn may_segment(&self) -> bool {
        self.is_segmenting.get() && self.has_sendmmsg.get()
    }

    /// Sends `datagrams` in order, and returns how many were sent or given up. The result is an
    /// error if the system has no room for the rest.
    pub(super) fn send(
        &self,
        el: &Handle,
        buffer: &[u8],
        datagrams: &[Datagram],
        failures: &mut Vec<Failure>,
    ) -> (usize, io::Result<()>) {
        let mut may_segment = self.may_segment();
        let mut was_cut_short = false;
        let mut done = 0;
        while done < datagrams.len() {
            // `sendmmsg` discards the error of any message but its first, and a peer's refusal of
            // one message makes the next one fail. So after a call that was cut short, send one
            // datagram alone. If the peer refuses it, the next call fails on its first message, and
            // that error is returned.
            let offered = if was_cut_short { &datagrams[done..=done] } else { &datagrams[done..] };
            let mut result = self.call(buffer, offered, may_segment);

            // The kernel may have refused only the segmenting, or the error may be about an earlier
            // datagram. So a datagram is given up only if it fails a second time, unsegmented.
            if let Err(first) = result {
                if datagram::is_full(&first) {
                    return (done, Err(first));
                }
                may_segment = false;
                result = self.call(buffer, offered, may_segment);
                let is_repeated = result.as_ref().is_err_and(|error| !datagram::is_full(error));
                if is_from_the_network(&first) && !is_repeated {
                    failures.push((0, first));
                }
            }

            match result {
                Ok(sent) => {
                    el.outbox().count_send();
                    done += sent.datagrams;
                    was_cut_short = sent.is_cut_short;
                }
                Err(error) if datagram::is_full(&error) => return (done, Err(error)),
                Err(error) => {
                    failures.push((datagrams[done].bytes.len(), error));
                    done += 1;
                    was_cut_short = false;
                }
            }
        }
        (done, Ok(()))
    }

    /// Sends at least the first of `datagrams`, with the best call that the system allows.
    fn call(&self, buffer: &[u8], datagrams: &[Datagram], may_segment: bool) -> io::Result<Sent> {
        loop {
            let result = if self.has_sendmmsg.get() {
                mmsg::send(&self.socket, buffer, datagrams, may_segment)
            } else {
                let Datagram { peer, bytes } = &datagrams[0];
                datagram::send_one(&self.socket, &buffer[bytes.clone()], *peer)
                    .map(|_| Sent { datagrams: 1, is_cut_short: false })
            };
            match result {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if self.is_refusal(&error) => self.has_sendmmsg.set(false),
                result => return result,
            }
        }
    }

    fn is_refusal(&self, error: &io::Error) -> bool {
        self.has_sendmmsg.get() && !datagram::is_full(error) && mmsg::is_send_refused(error)
    }
}

/// Whether ICMP brought the error, in answer to a datagram that had left.
fn is_from_the_network(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable)
}
