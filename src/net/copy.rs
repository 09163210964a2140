//! Relaying between two streams.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use super::{OwnedReadHalf, TcpStream, UnixStream};
use crate::event_loop::Cost;
use crate::stream::Conn;
use crate::time::sleep_on;

/// A [`TcpStream`] or a [`UnixStream`], for [`copy_bidirectional`]. This trait is sealed.
pub trait StreamSocket: sealed::Sealed {}

impl StreamSocket for TcpStream {}
impl StreamSocket for UnixStream {}

#[allow(unreachable_pub)]
pub(super) mod sealed {
    pub trait Sealed {
        fn read_half(&self) -> &super::OwnedReadHalf;
    }
}

/// Copies both ways until both have ended, and returns how many bytes went from `a` to `b`,
/// and from `b` to `a`.
///
/// Bytes that either stream has buffered go first. The end of one's input half-closes the
/// other, and a slow reader pushes back. On Linux, bulk data is spliced through one pipe that
/// the loop's transfers share while they run. Small messages are copied, and so is everything
/// on other systems, under the [barrier](crate::Builder::output_barrier), or with no
/// descriptor to spare. It raises no SIGPIPE.
///
/// # Errors
///
/// If either stream fails. What that one had sent, often the reason why it refused an upload,
/// is passed on first, for as long as the [drain timeout](crate::Limits::drain_timeout). The
/// other stays open. [Reset](super::Writer::reset) it, or its peer will take a broken transfer
/// for a whole one.
///
/// # Cancel safety
///
/// Dropping the future loses no byte: whatever was read has been accepted by the other stream.
///
/// ```
/// use aeloop::net::{TcpStream, copy_bidirectional};
///
/// async fn forward(mut client: TcpStream) -> std::io::Result<(u64, u64)> {
///     let mut server = TcpStream::connect("127.0.0.1:6379").await?;
///     copy_bidirectional(&mut client, &mut server).await
/// }
/// ```
pub async fn copy_bidirectional<A, B>(a: &mut A, b: &mut B) -> io::Result<(u64, u64)>
where
    A: StreamSocket,
    B: StreamSocket,
{
    let (a, b) = (&*a.read_half().conn, &*b.read_half().conn);
    let (mut relays, mut outcomes) = ([pin!(relay(a, b)), pin!(relay(b, a))], [None, None]);
    // No write would find a reset of one stream while the other is silent.
    let mut ends = [pin!(Some(a.closed())), pin!(Some(b.closed()))];
    let mut limit = None;
    poll_fn(|cx| {
        for end in &mut ends {
            if end.as_mut().as_pin_mut().is_some_and(|end| end.poll(cx).is_ready()) {
                end.set(None);
            }
        }
        for (relay, outcome) in relays.iter_mut().zip(&mut outcomes) {
            if outcome.is_none()
                && let Poll::Ready(result) = relay.as_mut().poll(cx)
            {
                *outcome = Some(result);
            }
        }
        if outcomes.iter().all(Option::is_some)
            && let [Some(there), Some(back)] = mem::take(&mut outcomes)
        {
            return Poll::Ready(Ok((there?, back?)));
        }
        // Nothing takes the other peer's output after a failure, so it may never read again.
        let Err(error) = a.check_fault().and(b.check_fault()) else { return Poll::Pending };
        let timeout = a.limits().drain_timeout.max(b.limits().drain_timeout);
        let limit = limit.get_or_insert_with(|| sleep_on(a.el().clone(), timeout));
        Pin::new(limit).poll(cx).map(|()| Err(error))
    })
    .await
}

/// Ends with `from`'s input, or when either fails. A failure ends the opposite relay too, once
/// that has passed on what the failed stream had sent.
async fn relay(from: &Conn, to: &Conn) -> io::Result<u64> {
    let mut pump = Pump { from, to, total: 0, last: 0, splicer: Default::default() };
    let result = poll_fn(move |cx| {
        let result = pump.poll_all(cx);
        pump.splicer.poll_release(cx, from);
        result.map_ok(|()| pump.total)
    })
    .await;
    if result.is_ok() {
        to.shutdown_write();
    }
    let flushed = poll_fn(|cx| to.poll_flush_now(cx)).await;
    result.and_then(|total| flushed.map(|()| total))
}

struct Pump<'a> {
    from: &'a Conn,
    to: &'a Conn,
    total: u64,
    /// How much the last read gave.
    last: usize,
    splicer: Splicer,
}

impl Pump<'_> {
    fn poll_all(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { from, to, .. } = *self;
        loop {
            // A half-close of `to` is an error only if there is more for it.
            if !to.is_half_closed() {
                ready!(to.el().tasks().budgeted(cx, Cost::SystemCall, |cx| to.poll_room(cx)))?;
            }
            if to.has_sent_its_share() {
                to.el().tasks().wake_next_turn(cx);
                return Poll::Pending;
            }
            from.begin_consuming();
            let copy = |data: &[u8]| to.write_some(&[IoSlice::new(data)], true);
            let moved = match self.splicer.splice(from, to, self.last) {
                Some(spliced) => spliced,
                None => ready!(from.poll_consume_with(cx, copy)),
            };
            match moved? {
                0 => return Poll::Ready(Ok(())),
                length => (self.total, self.last) = (self.total + length as u64, length),
            }
        }
    }
}

#[cfg(target_os = "linux")]
use crate::stream::Splicer;

#[cfg(not(target_os = "linux"))]
#[derive(Default)]
struct Splicer;

#[cfg(not(target_os = "linux"))]
impl Splicer {
    fn splice(&self, _: &Conn, _: &Conn, _: usize) -> Option<io::Result<usize>> {
        None
    }

    fn poll_release(&self, _: &Context<'_>, _: &Conn) {}
}
