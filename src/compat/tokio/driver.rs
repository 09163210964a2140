//! The tokio task that takes the loop's turns.
//!
//! As a task it queues behind the tokio tasks that a turn woke. So they read their
//! input before the next poll, and their replies leave in the next flush. tokio does
//! not share its poller, so the thread sleeps in there, on the loop's `poll_fd`.

use std::cell::RefCell;
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, panic};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::coop;

use crate::event_loop::Handle;

/// How long turns may follow each other before tokio looks at its own sockets and timers.
/// It would by itself only after 61 polls, each of which may be a long turn.
const LONGEST_STREAK: Duration = Duration::from_micros(100);

thread_local! {
    // Not in the task, which must be `Send` and may outlive the call on a caller's runtime.
    static DRIVER: RefCell<Option<Rc<RefCell<Driver>>>> = const { RefCell::new(None) };
}

/// Polls `future`, with a task beside it that takes turns.
pub(super) async fn run<F: Future>(el: &Handle, mut future: Pin<&mut F>) -> io::Result<F::Output> {
    let root = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let main = Arc::new(Main { is_woken: AtomicBool::new(false), root });
    let waker = Waker::from(Arc::clone(&main));

    let _guest = el.become_guest(coop::has_budget_remaining, spend_budget);
    DRIVER.set(Some(Rc::new(RefCell::new(Driver::new(el, &main)?))));
    let serial = el.serial();
    let task = tokio::spawn(poll_fn(move |cx| poll_driver(cx, serial)));
    let mut task = scopeguard::guard(task, |task| {
        task.abort();
        DRIVER.take();
    });

    let output = poll_fn(|cx| {
        if let Poll::Ready(ended) = Pin::new(&mut *task).poll(cx) {
            return Poll::Ready(Err(ended.unwrap_or_else(|error| match error.try_into_panic() {
                Ok(payload) => panic::resume_unwind(payload),
                Err(cancelled) => cancelled.into(),
            })));
        }
        main.is_woken.swap(false, AcqRel);
        el.poll_like_a_task(|| future.as_mut().poll(&mut Context::from_waker(&waker))).map(Ok)
    })
    .await?;
    el.flush_as_guest();
    Ok(output)
}

fn spend_budget(cx: &mut Context<'_>) -> Poll<()> {
    coop::poll_proceed(cx).map(|unit| unit.made_progress())
}

/// Ready only if the loop cannot go on.
fn poll_driver(cx: &mut Context<'_>, serial: u32) -> Poll<io::Error> {
    let driver = DRIVER.with_borrow(Clone::clone);
    let Some(driver) = driver.filter(|driver| driver.borrow().el.serial() == serial) else {
        return Poll::Ready(io::Error::other("another thread is running this tokio runtime"));
    };
    let el = driver.borrow_mut().wake_up();
    let outcome = el.turn_as_guest().and_then(|turn| driver.borrow_mut().rest(cx, turn));
    outcome.err().map_or(Poll::Pending, Poll::Ready)
}

/// The waker of the caller's future, which tokio polls only after a poll for I/O.
struct Main {
    is_woken: AtomicBool,
    root: Waker,
}

impl Wake for Main {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Release);
        self.root.wake_by_ref();
    }
}

struct Driver {
    el: Handle,
    main: Arc<Main>,
    needs_turn: AsyncFd<OwnedFd>,
    /// Ends the wait where the loop has no alarm of its own.
    timer: Option<Pin<Box<tokio::time::Sleep>>>,
    asleep_since: Option<Instant>,
    streak_since: Option<Instant>,
    /// How often tokio had run out of tasks when the loop, on a manual clock, did.
    parks_when_idle: Option<u64>,
}

impl Driver {
    fn new(el: &Handle, main: &Arc<Main>) -> io::Result<Self> {
        el.check_open()?;
        #[allow(deprecated, reason = "it is sound for an `OwnedFd`, and its successor is unsafe")]
        let needs_turn = AsyncFd::with_interest(el.poll_fd()?, Interest::READABLE)?;
        Ok(Self {
            el: el.clone(),
            main: Arc::clone(main),
            needs_turn,
            timer: None,
            asleep_since: None,
            streak_since: None,
            parks_when_idle: None,
        })
    }

    /// Returns the loop, so that its turn runs with nothing borrowed.
    fn wake_up(&mut self) -> Handle {
        self.el.set_idle_host(None);
        let now = *self.streak_since.get_or_insert_with(Instant::now);
        if let Some(since) = self.asleep_since.take() {
            self.el.count_idle(now - since);
        }
        self.el.clone()
    }

    /// Arranges to be polled when the next turn is due.
    fn rest(&mut self, cx: &mut Context<'_>, turn: (usize, bool)) -> io::Result<()> {
        let (processed, had_due_timer) = turn;
        let parks_when_idle = self.parks_when_idle.take().filter(|_| processed == 0);
        let timeout = if self.el.is_guest_busy() {
            Some(Duration::ZERO)
        } else if self.el.clock().is_manual() {
            self.jump_once_idle(parks_when_idle)
        } else {
            self.el.alarm_host()?
        };
        if timeout == Some(Duration::ZERO) {
            // A timeout gives up only after one more turn, which should see tokio's news too.
            self.queue_again(cx, had_due_timer);
            return Ok(());
        }
        self.sleep(cx, timeout)
    }

    fn queue_again(&mut self, cx: &mut Context<'_>, after_poll: bool) {
        let is_long = self.streak_since.is_some_and(|since| since.elapsed() >= LONGEST_STREAK);
        if after_poll || is_long || self.main.is_woken.load(Relaxed) {
            self.streak_since = None;
            // This wakes the task after tokio's next poll for I/O.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
        } else {
            cx.waker().wake_by_ref();
        }
    }

    fn sleep(&mut self, cx: &mut Context<'_>, timeout: Option<Duration>) -> io::Result<()> {
        // tokio saw this readiness before the turn's own poll, so it is not news.
        while let Poll::Ready(ready) = self.needs_turn.poll_read_ready(cx) {
            ready?.clear_ready();
        }
        self.timer = timeout.map(|timeout| Box::pin(tokio::time::sleep(timeout)));
        if self.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready()) {
            cx.waker().wake_by_ref();
        }
        self.el.set_idle_host(Some(cx.waker().clone()));
        (self.streak_since, self.asleep_since) = (None, Some(Instant::now()));
        Ok(())
    }

    /// Moves a manual clock to the nearest timer, if tokio too has run out of tasks since
    /// the loop did. Returns the timeout of the wait.
    fn jump_once_idle(&mut self, parks_when_idle: Option<u64>) -> Option<Duration> {
        let jump = self.el.next_jump()?;
        let parks = parks();
        if parks_when_idle.is_some_and(|before| parks.is_none_or(|now| now != before)) {
            self.el.timers().advance_clock(jump);
            return Some(Duration::ZERO);
        }
        self.parks_when_idle = Some(parks.unwrap_or_default());
        // tokio hears this in its next poll for I/O, be that a park or not.
        self.el.tasks().inbox().interrupt();
        None
    }
}

/// How often tokio has run out of tasks. It counts only where there are 64-bit atomics.
fn parks() -> Option<u64> {
    #[cfg(target_has_atomic = "64")]
    return Some(tokio::runtime::Handle::current().metrics().worker_park_count(0));
    #[cfg(not(target_has_atomic = "64"))]
    None
}
