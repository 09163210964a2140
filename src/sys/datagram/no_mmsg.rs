//! Stands in for `mmsg.rs` on other systems. Callers see that the calls are not available,
//! and make one call for each datagram, as they do where Linux refuses them.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};

use super::{Datagram, Sent};

pub(crate) const IS_AVAILABLE: bool = false;

pub(crate) fn send(_: &UdpSocket, _: &[u8], _: &[Datagram], _: bool) -> io::Result<Sent> {
    Err(ErrorKind::Unsupported.into())
}

pub(crate) fn is_send_refused(_: &io::Error) -> bool {
    true
}

pub(crate) fn is_receive_refused(_: &io::Error) -> bool {
    true
}

pub(crate) struct Slots;

impl Slots {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn receive(
        &mut self,
        _: &UdpSocket,
        _: impl FnMut(&[u8], Option<SocketAddr>),
    ) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
