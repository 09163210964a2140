//! Unix signals, as callbacks and as streams.
//!
//! Every subscriber of a signal is told of it, on its own loop. Deliveries that
//! arrive within one turn count as one. Nothing is blocked in the signal mask, so
//! child processes inherit no blocked signal.
//!
//! The first subscription replaces a signal's default action for the rest of the
//! process's life: once nothing subscribes, the signal is ignored. So **after the last
//! subscriber of SIGINT is dropped, Ctrl-C does nothing**, and likewise `kill` for
//! SIGTERM. To let a second Ctrl-C end a slow shutdown, keep the subscription, and call
//! [`std::process::exit`] when the signal comes again.

use std::ffi::c_int;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use signal_hook::consts;

use crate::event_loop::Handle;
use crate::io::Async;
use crate::sys::signal::SignalPipe;
use crate::watch::Watch;

/// Which signal to subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SignalKind(c_int);

macro_rules! signal_kinds {
    ($($method:ident => $constant:ident,)*) => {$(
        #[doc = concat!("`", stringify!($constant), "`.")]
        #[must_use]
        pub const fn $method() -> Self {
            Self(consts::$constant)
        }
    )*};
}

impl SignalKind {
    /// The signal with this number.
    #[must_use]
    pub const fn from_raw(number: c_int) -> Self {
        Self(number)
    }

    /// Returns the signal's number.
    #[must_use]
    pub const fn as_raw_value(self) -> c_int {
        self.0
    }

    signal_kinds! {
        child => SIGCHLD,
        hangup => SIGHUP,
        interrupt => SIGINT,
        quit => SIGQUIT,
        terminate => SIGTERM,
        user_defined1 => SIGUSR1,
        user_defined2 => SIGUSR2,
        window_change => SIGWINCH,
    }
}

/// # Signals
impl Handle {
    /// Calls `handler`, among the file handlers, whenever the signal has arrived.
    ///
    /// The signal's default action never comes back: once a handler of SIGINT has been
    /// removed, or its loop dropped, Ctrl-C does nothing.
    ///
    /// # Errors
    ///
    /// If the signal cannot be handled, as SIGKILL and SIGSEGV cannot, or the process
    /// is out of descriptors. A subscription takes two.
    ///
    /// ```no_run
    /// use aeloop::signal::SignalKind;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// el.on_signal(SignalKind::terminate(), |el| el.stop())?;
    /// el.run()?;
    /// el.shutdown(std::time::Duration::from_secs(5))?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn on_signal(
        &self,
        kind: SignalKind,
        mut handler: impl FnMut(&Handle) + 'static,
    ) -> io::Result<SignalWatch> {
        let watch = self.watch(SignalPipe::new(kind.0)?)?;
        watch.on_readable(move |el, watch, _| {
            if watch.get_ref().take().is_ok() {
                handler(el);
            }
        })?;
        Ok(SignalWatch { watch })
    }
}

/// A signal's handler, from [`Handle::on_signal`]. Dropping this leaves it in place.
#[derive(Clone, Debug)]
pub struct SignalWatch {
    watch: Watch<SignalPipe>,
}

impl SignalWatch {
    /// Drops the handler. If nothing else subscribes, the signal is ignored from then on.
    ///
    /// ```
    /// use aeloop::signal::SignalKind;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let reload = el.on_signal(SignalKind::hangup(), |_| println!("reloading"))?;
    /// reload.remove();
    /// // With the handler gone, nothing keeps the loop running.
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn remove(&self) {
        self.watch.remove();
    }

    /// Lets `run` return while the handler is still in place.
    #[cfg(feature = "process")]
    pub(crate) fn set_passive(&self) {
        self.watch.registration().set_active(false);
    }
}

/// Subscribes to a signal on the [current](Handle::current) loop, from this call on.
///
/// The signal's default action never comes back: once the [`Signal`] of SIGINT has been
/// dropped, Ctrl-C does nothing. Keep it for as long as the program should react.
///
/// # Errors
///
/// As for [`Handle::on_signal`].
///
/// # Panics
///
/// If there is no current loop.
///
/// ```no_run
/// use aeloop::signal::{SignalKind, signal};
///
/// let el = aeloop::EventLoop::new()?;
/// let mut hangups = signal(SignalKind::hangup())?;
/// el.block_on(async {
///     while hangups.recv().await.is_some() {
///         println!("reloading");
///     }
/// });
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn signal(kind: SignalKind) -> io::Result<Signal> {
    Ok(Signal { pipe: Async::new(SignalPipe::new(kind.0)?)? })
}

/// A stream of one signal's deliveries, from [`signal`]. It ends with its loop.
///
/// Dropping the last subscriber leaves the signal ignored, so Ctrl-C no longer ends the program.
#[derive(Debug)]
#[must_use = "dropping it ends the subscription"]
pub struct Signal {
    pipe: Async<SignalPipe>,
}

impl Signal {
    /// Waits for the next delivery. Returns `None` once the loop has been dropped.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no delivery.
    pub async fn recv(&mut self) -> Option<()> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }
}

impl Stream for Signal {
    type Item = ();

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<()>> {
        self.pipe.poll_read_with(cx, |pipe| pipe.take()).map(Result::ok)
    }
}
