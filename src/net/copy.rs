//! Relaying between two streams.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::{OwnedReadHalf, TcpStream, UnixStream};
use crate::event_loop::{Cost, Source};
use crate::stream::Conn;
use crate::time::{Sleep, sleep_on};

/// No event says that a peer has acknowledged everything, so the kernel is asked after pauses
/// that double from the first to the longest.
const FIRST_CHECK_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_CHECK_PAUSE: Duration = Duration::from_millis(128);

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
/// Bytes that either stream has buffered go first. When one stream's input ends, the other is
/// half-closed, and a slow reader pushes back. On Linux, bulk data is spliced through one pipe,
/// which all the loop's transfers use. Small messages are copied. So is everything on other
/// systems, under the [barrier](crate::Builder::output_barrier), within 128 KiB of
/// [`max_buffered`](crate::Builder::max_buffered), with no descriptor left for the pipe, or where
/// the system refuses `splice`. It raises no SIGPIPE.
///
/// # Errors
///
/// If either stream fails. What the failed stream had sent, often the reason why it refused an
/// upload, is passed on first. The error is returned once the other peer has acknowledged all of
/// that, or the [drain timeout](crate::Limits::drain_timeout) has passed. (OpenBSD, DragonFly and
/// illumos do not say what has been acknowledged, so there the error is returned once the kernel
/// has the bytes.)
///
/// The other stream stays open. [Reset](super::Writer::reset) it, or its peer will take a broken
/// transfer for a whole one.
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
///     let result = copy_bidirectional(&mut client, &mut server).await;
///     if result.is_err() {
///         client.writer().reset();
///         server.writer().reset();
///     }
///     result
/// }
/// ```
pub async fn copy_bidirectional<A, B>(a: &mut A, b: &mut B) -> io::Result<(u64, u64)>
where
    A: StreamSocket,
    B: StreamSocket,
{
    let (a, b) = (&*a.read_half().conn, &*b.read_half().conn);
    let mut relays = [pin!(relay(a, b)), pin!(relay(b, a))];
    let mut outcomes = [None, None];
    // These notice a reset of a stream that is neither being read nor written.
    let mut ends = [pin!(Some(a.closed())), pin!(Some(b.closed()))];
    let mut drain = Drain { streams: [a, b], deadline: None, next_check: None };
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
        match &outcomes {
            [Some(Ok(there)), Some(Ok(back))] => return Poll::Ready(Ok((*there, *back))),
            // A relay has failed, so the caller is likely to reset the streams. That discards what
            // the kernel holds, so wait for it to be delivered first.
            [Some(_), Some(_)] => ready!(drain.poll_delivered(cx)),
            _ => {
                let Err(error) = a.check_fault().and(b.check_fault()) else { return Poll::Pending };
                // One stream has failed. The other stream's peer may be stuck in a write, as nobody
                // takes its output now. Then it never reads what is left for it, so the wait needs
                // a limit.
                ready!(drain.poll_deadline(cx));
                return Poll::Ready(Err(error));
            }
        }
        let error = mem::take(&mut outcomes).into_iter().flatten().find_map(Result::err);
        Poll::Ready(Err(error.expect("one of the relays has failed")))
    })
    .await
}

/// After a failure, this waits for the bytes that were passed on to reach their peer.
struct Drain<'a> {
    streams: [&'a Conn; 2],
    /// The drain timeout, which starts when it is first polled.
    deadline: Option<Sleep>,
    /// The timer for the next look at the kernel's queues, and how long it was set for.
    next_check: Option<(Sleep, Duration)>,
}

impl Drain<'_> {
    /// Ready once the drain timeout has passed.
    fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let [a, b] = self.streams;
        if a.el().is_closed() {
            return Poll::Ready(());
        }
        let timeout = a.limits().drain_timeout.max(b.limits().drain_timeout);
        Pin::new(self.deadline.get_or_insert_with(|| sleep_on(a.el().clone(), timeout))).poll(cx)
    }

    /// Ready once each peer has acknowledged its stream's output or has gone, or time is up.
    fn poll_delivered(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.streams.iter().any(|conn| conn.is_delivering())
            && self.poll_deadline(cx).is_pending()
        {
            let pause = match &mut self.next_check {
                Some((timer, last_pause)) => {
                    ready!(Pin::new(timer).poll(cx));
                    LONGEST_CHECK_PAUSE.min(*last_pause * 2)
                }
                None => FIRST_CHECK_PAUSE,
            };
            self.next_check = Some((sleep_on(self.streams[0].el().clone(), pause), pause));
        }
        Poll::Ready(())
    }
}

/// Copies one way, until `from`'s input ends or either stream fails, and then flushes. A failure
/// ends the opposite relay too, once that has passed on what the failed stream had sent.
async fn relay(from: &Conn, to: &Conn) -> io::Result<u64> {
    let mut transfer = Transfer { from, to, total: 0, last: 0, splicer: Default::default() };
    let result = poll_fn(move |cx| {
        let result = transfer.poll_to_end(cx);
        transfer.splicer.poll_release(cx, from);
        result.map_ok(|()| transfer.total)
    })
    .await;
    if result.is_ok() {
        to.shutdown_write();
    }
    let flushed = poll_fn(|cx| to.poll_flush_now(cx)).await;
    result.and_then(|total| flushed.map(|()| total))
}

/// One direction of the copy.
struct Transfer<'a> {
    from: &'a Conn,
    to: &'a Conn,
    total: u64,
    /// How much the last read gave.
    last: usize,
    splicer: Splicer,
}

impl Transfer<'_> {
    fn poll_to_end(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { from, to, .. } = *self;
        loop {
            // `poll_room` fails on a half-closed stream. That is an error only if there is more
            // input, so leave it to the write to say so.
            if !to.is_half_closed() {
                ready!(to.el().tasks().budgeted(cx, Cost::SystemCall, |cx| to.poll_room(cx)))?;
            }
            if to.has_reached_turn_cap() {
                to.el().tasks().wake_next_turn(cx);
                return Poll::Pending;
            }
            from.begin_consuming();
            let copy = |data: &[u8]| to.write_some(&[IoSlice::new(data)], true);
            let moved = match self.splicer.splice(from, to, self.last) {
                Some(spliced) => spliced?,
                None => ready!(from.poll_consume_with(cx, copy))?,
            };
            if moved == 0 {
                return Poll::Ready(Ok(()));
            }
            self.total += moved as u64;
            self.last = moved;
        }
    }
}

#[cfg(target_os = "linux")]
use crate::stream::Splicer;

/// Only Linux splices. This stand-in leaves everything to be copied.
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
