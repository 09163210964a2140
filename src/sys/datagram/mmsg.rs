//! Many datagrams in one call, with Linux's `sendmmsg` and `recvmmsg`.
//!
//! A run is a series of datagrams of one length to one peer. With `UDP_SEGMENT` the kernel
//! takes a run as one message, and cuts it into datagrams as late as it can.

use std::mem::MaybeUninit;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, RawFd};
use std::{array, io, mem, ptr, slice};

use socket2::{SockAddr, SockAddrStorage};

use super::{Datagram, Sent};

pub(crate) const IS_AVAILABLE: bool = true;

/// The most datagrams that one call receives.
const SLOTS: usize = 32;
/// Room for the largest datagram. The extra cache line keeps slots in different cache sets.
const SLOT: usize = (64 << 10) + 64;
/// The most messages, and the most datagrams in them, that one call sends.
const MESSAGES: usize = 64;
const DATAGRAMS: usize = 256;
/// The longest run that every kernel with `UDP_SEGMENT` takes as one message.
const RUN_COUNT: usize = 64;
const RUN_BYTES: usize = 65_000;

const NO_BYTES: libc::iovec = libc::iovec { iov_base: ptr::null_mut(), iov_len: 0 };

/// The control message that cuts a send into datagrams of `size` bytes.
#[repr(C)]
struct Segment {
    header: libc::cmsghdr,
    size: u16,
}

/// Whether sending a run as one message would keep the boundaries of its datagrams.
///
/// A kernel without `UDP_SEGMENT` would join the datagrams. If the user has given the socket a
/// segment size, the run's size would override it. The user can do that at any time through
/// the descriptor, so the answer cannot be cached.
fn can_segment(socket: &UdpSocket) -> bool {
    let (mut size, mut length) = (0 as libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
    let (fd, value) = (socket.as_raw_fd(), (&raw mut size).cast());
    // SAFETY: `value` has room for `length` bytes.
    let result =
        unsafe { libc::getsockopt(fd, libc::SOL_UDP, libc::UDP_SEGMENT, value, &raw mut length) };
    result == 0 && size == 0
}

fn is_run(first: &Datagram, second: &Datagram) -> bool {
    first.peer == second.peer && first.bytes.len() == second.bytes.len()
}

/// Sends some of `datagrams`, starting with the first. An error is about the first message.
/// With `may_segment`, each run is one message.
pub(crate) fn send(
    socket: &UdpSocket,
    buffer: &[u8],
    datagrams: &[Datagram],
    may_segment: bool,
) -> io::Result<Sent> {
    let datagrams = &datagrams[..datagrams.len().min(DATAGRAMS)];
    let joins_runs = may_segment
        && datagrams.windows(2).any(|pair| is_run(&pair[0], &pair[1]))
        && can_segment(socket);
    let mut slices = [NO_BYTES; DATAGRAMS];
    for (slice, datagram) in slices.iter_mut().zip(datagrams) {
        let bytes = &buffer[datagram.bytes.clone()];
        *slice = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    }
    let runs = datagrams.chunk_by(|a, b| joins_runs && is_run(a, b)).flat_map(|run| {
        let fitting = RUN_BYTES.checked_div(run[0].bytes.len()).unwrap_or(1);
        run.chunks(fitting.clamp(1, RUN_COUNT))
    });

    // SAFETY: these are C structs of numbers and pointers, for which zero is valid.
    let (mut messages, mut segments): ([libc::mmsghdr; MESSAGES], [Segment; MESSAGES]) =
        unsafe { mem::zeroed() };
    let mut peers = [const { None::<SockAddr> }; MESSAGES];
    let parts = messages.iter_mut().zip(&mut segments).zip(&mut peers);
    let (mut next_slice, mut count) = (slices.as_mut_ptr(), 0);
    for (run, ((message, segment), peer)) in runs.clone().zip(parts) {
        let message = &mut message.msg_hdr;
        (message.msg_iov, message.msg_iovlen) = (next_slice, run.len() as _);
        if let Some(address) = run[0].peer {
            let peer = peer.insert(address.into());
            (message.msg_name, message.msg_namelen) = (peer.as_ptr().cast_mut().cast(), peer.len());
        }
        if run.len() > 1 {
            segment.header.cmsg_level = libc::SOL_UDP;
            segment.header.cmsg_type = libc::UDP_SEGMENT;
            segment.header.cmsg_len = (mem::offset_of!(Segment, size) + size_of::<u16>()) as _;
            segment.size = run[0].bytes.len() as u16;
            message.msg_control = ptr::from_mut(segment).cast();
            message.msg_controllen = size_of::<Segment>() as _;
        }
        next_slice = next_slice.wrapping_add(run.len());
        count += 1;
    }
    let flags = libc::MSG_NOSIGNAL as _;
    // SAFETY: the first `count` messages point into `slices`, `peers` and `segments`, and
    // the slices into `buffer`. All outlive the call, which writes only to `messages`.
    let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), messages.as_mut_ptr(), count, flags) };
    let sent = usize::try_from(sent).map_err(|_| io::Error::last_os_error())?;
    Ok(Sent {
        datagrams: runs.take(sent).map(<[_]>::len).sum(),
        is_cut_short: sent < count as usize,
    })
}

/// Whether `error` means that the system does not allow `sendmmsg` at all, as in a sandbox or
/// an emulator.
pub(crate) fn is_send_refused(error: &io::Error) -> bool {
    // SAFETY: the pointer is to one empty message.
    is_refused(error, |fd, message| unsafe { libc::sendmmsg(fd, message, 1, 0) })
}

/// Like [`is_send_refused`], for `recvmmsg`.
pub(crate) fn is_receive_refused(error: &io::Error) -> bool {
    // SAFETY: the pointer is to one empty message.
    is_refused(error, |fd, message| unsafe { libc::recvmmsg(fd, message, 1, 0, ptr::null_mut()) })
}

/// Whether the system refuses `call` altogether. The error alone cannot tell: a sandbox's `EPERM`
/// is also a firewall's answer to a single datagram. So this repeats the call without a socket. A
/// call that is allowed then fails with `EBADF`, and one that is refused fails as before.
#[cold]
fn is_refused(
    error: &io::Error,
    call: impl FnOnce(RawFd, &mut libc::mmsghdr) -> libc::c_int,
) -> bool {
    // SAFETY: this is a C struct of numbers and pointers, for which zero is valid.
    let mut message = unsafe { mem::zeroed() };
    call(-1, &mut message) < 0 && io::Error::last_os_error().raw_os_error() == error.raw_os_error()
}

/// Room for all that one call can receive. A page of it takes memory only once a datagram has
/// landed there.
pub(crate) struct Slots(Box<[[MaybeUninit<u8>; SLOT]]>);

impl Slots {
    pub(crate) fn new() -> Self {
        // SAFETY: an array of `MaybeUninit` needs no initialising.
        Self(unsafe { Box::new_uninit_slice(SLOTS).assume_init() })
    }

    /// Receives at least one datagram, and shows each to `each`, with its sender.
    pub(crate) fn receive(
        &mut self,
        socket: &UdpSocket,
        mut each: impl FnMut(&[u8], Option<SocketAddr>),
    ) -> io::Result<()> {
        // SAFETY: this is a C struct of numbers and pointers, for which zero is valid.
        let mut messages: [libc::mmsghdr; SLOTS] = unsafe { mem::zeroed() };
        let mut peers: [_; SLOTS] = array::from_fn(|_| SockAddrStorage::zeroed());
        let mut slices = [NO_BYTES; SLOTS];
        let parts = messages.iter_mut().zip(&mut slices).zip(&mut peers);
        for (slot, ((message, slice), peer)) in self.0.iter_mut().zip(parts) {
            let message = &mut message.msg_hdr;
            *slice = libc::iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: SLOT };
            (message.msg_iov, message.msg_iovlen) = (slice, 1);
            (message.msg_namelen, message.msg_name) = (peer.size_of(), ptr::from_mut(peer).cast());
        }
        let (fd, first) = (socket.as_raw_fd(), messages.as_mut_ptr());
        // SAFETY: each message points to its own slot and address, with their true sizes. All
        // outlive the call.
        let count = unsafe { libc::recvmmsg(fd, first, SLOTS as _, 0, ptr::null_mut()) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for ((message, peer), slot) in messages[..count].iter().zip(peers).zip(&self.0) {
            // SAFETY: the kernel wrote an address of this length, or left the zeroes.
            let peer = unsafe { SockAddr::new(peer, message.msg_hdr.msg_namelen) }.as_socket();
            let filled = &slot[..message.msg_len as usize];
            // SAFETY: the kernel wrote `msg_len` bytes to the start of the slot.
            each(unsafe { slice::from_raw_parts(filled.as_ptr().cast(), filled.len()) }, peer);
        }
        Ok(())
    }
}
