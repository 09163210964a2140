//! Takes the loop's turns inside a tokio runtime.
//!
//! tokio does not share its poller, so the thread sleeps in tokio's poll, on the loop's `poll_fd`.
//! Turns are taken from two places:
//!
//! - The *root* is the future that tokio's `block_on` polls. tokio polls it straight after its own
//!   poll for I/O, ahead of every task. So a turn taken there reports the loop's input before a
//!   tokio timeout that has just expired can run. The root also polls the caller's future.
//! - The *turn task* is a tokio task, which queues behind the tasks that a turn woke. So they have
//!   read their input and written their replies when it runs the next hooks and flush.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, panic};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::groups::{self, Groups};
use super::stretch::{StretchTimer, park_count};
use super::{budget, nested_poll};
use crate::event_loop::Handle;
use crate::tables::tasks::Origin;

/// The longest *streak*: a run of turns during which tokio does not poll its own sockets and
/// timers. Left to itself, tokio polls them after 61 task polls, each of which may be a long turn.
const LONGEST_STREAK: Duration = Duration::from_micros(100);
/// If input has waited this long for a turn, reads no longer rely on the loop's last poll.
const STALE_AFTER: Duration = Duration::from_millis(4);

thread_local! {
    // The turn task cannot hold the driver: it must be `Send`, and on a caller's runtime it may
    // outlive the call.
    static DRIVER: RefCell<Option<Rc<Driver>>> = const { RefCell::new(None) };
}

/// The driver of the bridge that is running on this thread.
pub(super) fn current() -> Option<Rc<Driver>> {
    DRIVER.with_borrow(Clone::clone)
}

/// The root. It polls `future`, and keeps the loop running meanwhile.
pub(super) async fn run<F: Future>(
    el: &Handle,
    mut future: Pin<&mut F>,
    origin: Origin,
) -> io::Result<F::Output> {
    let root = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let _guest = el.become_guest(&budget::HOST_BUDGET, nested_poll::signals_every_arrival());
    let _groups = if el.flushes_early() {
        Some(el.call_before_each_dispatch(groups::before_dispatch))
    } else {
        None
    };
    let driver = Rc::new(Driver::new(el, root, origin)?);
    DRIVER.set(Some(Rc::clone(&driver)));
    let serial = el.serial();
    let task = tokio::spawn(poll_fn(move |cx| poll_turn_task(cx, serial)));
    let mut task = scopeguard::guard(task, |task| {
        task.abort();
        DRIVER.take();
    });

    let main_waker = Waker::from(Arc::clone(&driver.main));
    let mut poll_main = || {
        let _budget = budget::restore_on_drop();
        el.poll_like_a_task(|| future.as_mut().poll(&mut Context::from_waker(&main_waker)))
    };
    let output = poll_fn(|cx| match Pin::new(&mut *task).poll(cx) {
        Poll::Pending => driver.poll_root(cx, &mut poll_main),
        Poll::Ready(Ok(error)) => Poll::Ready(Err(error)),
        Poll::Ready(Err(error)) => match error.try_into_panic() {
            Ok(payload) => panic::resume_unwind(payload),
            Err(cancelled) => Poll::Ready(Err(cancelled.into())),
        },
    })
    .await?;
    driver.groups.resume_panic();
    driver.stretch.end(el);
    el.flush_as_guest();
    Ok(output)
}

/// The future of the turn task. It completes, with an error, only if the loop cannot go on.
fn poll_turn_task(cx: &mut Context<'_>, serial: u32) -> Poll<io::Error> {
    let Some(driver) = current().filter(|driver| driver.el.serial() == serial) else {
        return Poll::Ready(io::Error::other("another thread is running this tokio runtime"));
    };
    driver.poll_task(cx).err().map_or(Poll::Pending, Poll::Ready)
}

/// The waker of the caller's future. The root is woken for other reasons too, so this records
/// whether the future needs a poll.
struct MainWaker {
    flags: AtomicU8,
    root: Waker,
}

impl MainWaker {
    const WOKEN: u8 = 1;
    const ROOT_IS_RUNNING: u8 = 2;

    fn is_woken(&self) -> bool {
        self.flags.load(Relaxed) & Self::WOKEN != 0
    }

    /// Until the next `take_wake`, a wake is recorded but does not wake the root. The root is
    /// running and will see it, and waking the root would cost tokio another poll for I/O.
    fn hold_wakes(&self) {
        self.flags.fetch_or(Self::ROOT_IS_RUNNING, Relaxed);
    }

    fn take_wake(&self) -> bool {
        self.flags.swap(0, AcqRel) & Self::WOKEN != 0
    }
}

impl Wake for MainWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.flags.fetch_or(Self::WOKEN, AcqRel) == 0 {
            self.root.wake_by_ref();
        }
    }
}

/// What the next turn waits for.
#[derive(Clone, Copy, PartialEq)]
enum NextTurn {
    /// An event or new work. The root takes the turn after an event, and the turn task takes it
    /// after new work.
    Idle,
    /// The tokio tasks that are queued ahead of the turn task.
    Queued,
    /// tokio's poll for I/O, after which the root takes the turn.
    AfterPoll,
    /// As `AfterPoll`, but the caller's future has been woken, and must run before the hooks.
    AfterPollAndMain,
}

pub(super) struct Driver {
    pub(super) el: Handle,
    pub(super) stretch: StretchTimer,
    pub(super) groups: Groups,
    main: Arc<MainWaker>,
    turn_task: RefCell<Waker>,
    poll_fd: AsyncFd<OwnedFd>,
    /// Ends the wait on a system where the loop has no alarm of its own.
    timer: RefCell<Option<Pin<Box<tokio::time::Sleep>>>>,

    next_turn: Cell<NextTurn>,
    /// tokio has seen `poll_fd` readable since the last turn began.
    has_events: Cell<bool>,
    /// The turn task may be ahead of tasks that the last turn woke, so it has to queue again.
    is_task_early: Cell<bool>,
    /// A timer came due in the last turn.
    had_due_timer: Cell<bool>,
    last_turn_at: Cell<Instant>,
    /// When tokio last polled for I/O, as far as the driver knows.
    streak_since: Cell<Instant>,
    /// Under a manual clock: tokio's `park_count` when the loop ran out of work.
    parks_when_idle: Cell<Option<u64>>,
}

impl Driver {
    fn new(el: &Handle, root: Waker, origin: Origin) -> io::Result<Self> {
        el.check_open()?;
        #[allow(deprecated, reason = "it is sound for an `OwnedFd`, and its successor is unsafe")]
        let poll_fd = AsyncFd::with_interest(el.poll_fd()?, Interest::READABLE)?;
        let now = Instant::now();
        Ok(Self {
            el: el.clone(),
            stretch: StretchTimer::new(el, origin),
            groups: Groups::default(),
            main: Arc::new(MainWaker { flags: MainWaker::WOKEN.into(), root }),
            turn_task: RefCell::new(Waker::noop().clone()),
            poll_fd,
            timer: RefCell::default(),
            next_turn: Cell::new(NextTurn::Queued),
            has_events: Cell::new(true),
            is_task_early: Cell::new(false),
            had_due_timer: Cell::new(false),
            last_turn_at: Cell::new(now),
            streak_since: Cell::new(now),
            parks_when_idle: Cell::new(None),
        })
    }

    /// One poll of the root, which takes a turn and polls the caller's future if they are due.
    /// tokio has just polled for I/O, and has run no task since.
    fn poll_root<T>(
        &self,
        cx: &mut Context<'_>,
        mut poll_main: impl FnMut() -> Poll<T>,
    ) -> Poll<io::Result<T>> {
        let mut poll_main = || if self.main.take_wake() { poll_main() } else { Poll::Pending };
        self.note_events(cx)?;
        let next_turn = self.next_turn.get();
        let now = Instant::now();
        self.streak_since.set(now);

        let takes_turn = match next_turn {
            NextTurn::Idle => self.has_events.get(),
            NextTurn::Queued => false,
            // A timer came due in the last turn. If it belongs to a `timeout`, that may give up in
            // the next turn. The tasks that tokio has just woken may bring what it waits for, so
            // they go first.
            _ if self.had_due_timer.take() => {
                self.queue_turn_task();
                false
            }
            NextTurn::AfterPoll | NextTurn::AfterPollAndMain => true,
        };
        if !takes_turn || next_turn == NextTurn::AfterPollAndMain {
            self.allow_for_unseen_input(now);
            if let Poll::Ready(output) = poll_main() {
                return Poll::Ready(Ok(output));
            }
        }
        if takes_turn {
            // If the loop no longer has the turn task's waker, new work has woken that task. It is
            // then queued ahead of the tasks that this turn will wake.
            let is_task_queued = next_turn == NextTurn::Idle && !self.el.clear_idle_host();
            self.is_task_early.set(is_task_queued);
            self.main.hold_wakes();
            let processed = self.take_turn(now)?;
            if let Poll::Ready(output) = poll_main() {
                return Poll::Ready(Ok(output));
            }
            self.schedule_next_turn(processed)?;
        } else if self.has_events.get() {
            // `note_events` has cleared the readiness, so these events will not wake the root
            // again. It must keep running until a turn takes them, for `allow_for_unseen_input`.
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn note_events(&self, cx: &mut Context<'_>) -> io::Result<()> {
        while let Poll::Ready(ready) = self.poll_fd.poll_read_ready(cx) {
            ready?.clear_ready();
            self.has_events.set(true);
        }
        if self.timer.borrow_mut().take_if(|timer| timer.as_mut().poll(cx).is_ready()).is_some() {
            self.has_events.set(true);
        }
        Ok(())
    }

    /// Makes reads ask the kernel if events have waited long for a turn. Futures are about to run
    /// ahead of that turn. One may be a tokio timeout that has expired since its input came, and it
    /// would give up if its read relied on the loop's last poll.
    fn allow_for_unseen_input(&self, now: Instant) {
        if self.has_events.get() && now - self.last_turn_at.get() >= STALE_AFTER {
            self.el.mark_readiness_stale();
        }
    }

    /// One poll of the turn task, which takes a turn unless tokio has to poll for I/O first. The
    /// tasks that the last turn woke have run by now, unless `is_task_early` is set.
    fn poll_task(&self, cx: &mut Context<'_>) -> io::Result<()> {
        self.turn_task.borrow_mut().clone_from(cx.waker());
        if self.is_task_early.take() {
            cx.waker().wake_by_ref();
            return Ok(());
        }
        let now = Instant::now();
        if self.next_turn.get() == NextTurn::Idle {
            self.el.clear_idle_host();
            self.streak_since.set(now);
        } else if let Some(next_turn) = self.reason_to_wait_for_tokio(now) {
            self.next_turn.set(next_turn);
            self.main.root.wake_by_ref();
            return Ok(());
        }
        let processed = self.take_turn(now)?;
        self.schedule_next_turn(processed)
    }

    fn reason_to_wait_for_tokio(&self, now: Instant) -> Option<NextTurn> {
        let streak_since = self.streak_since.get();
        // If the last turn was the root's and left no readiness, the next most likely only flushes.
        // The thread then sleeps in tokio's poll, which ends the streak anyway.
        let ends_streak = self.last_turn_at.get() <= streak_since
            && !self.has_events.get()
            && self.el.is_last_poll_used_up();
        let is_streak_too_long = now - streak_since >= LONGEST_STREAK && !ends_streak;
        if self.main.is_woken() {
            Some(NextTurn::AfterPollAndMain)
        } else if self.had_due_timer.get() || is_streak_too_long {
            Some(NextTurn::AfterPoll)
        } else {
            None
        }
    }

    /// Returns how many things the turn ran.
    fn take_turn(&self, now: Instant) -> io::Result<usize> {
        self.stretch.end(&self.el);
        self.groups.begin_turn(&self.el, now - self.last_turn_at.replace(now));
        let _budget = budget::refill_for_each_task();
        let turn = self.el.turn_as_guest(self.has_events.take())?;
        self.had_due_timer.set(turn.had_due_timer);
        self.stretch.begin(&self.el);
        Ok(turn.processed)
    }

    fn schedule_next_turn(&self, processed: usize) -> io::Result<()> {
        let parks_when_idle = self.parks_when_idle.take().filter(|_| processed == 0);
        // A loop that was dropped meanwhile raises no event. Its next turn returns the error.
        let timeout = if self.el.is_closed() || self.el.is_guest_busy() {
            Some(Duration::ZERO)
        } else if self.el.clock().is_manual() {
            self.jump_once_idle(parks_when_idle)
        } else {
            self.el.set_alarm_for_host()?
        };
        if timeout == Some(Duration::ZERO) {
            self.queue_turn_task();
        } else {
            self.go_idle(timeout);
        }
        Ok(())
    }

    fn queue_turn_task(&self) {
        self.next_turn.set(NextTurn::Queued);
        self.turn_task.borrow().wake_by_ref();
    }

    fn go_idle(&self, timeout: Option<Duration>) {
        let root = &self.main.root;
        let mut timer = timeout.map(|timeout| Box::pin(tokio::time::sleep(timeout)));
        if let Some(timer) = &mut timer
            && timer.as_mut().poll(&mut Context::from_waker(root)).is_ready()
        {
            root.wake_by_ref();
        }
        self.timer.replace(timer);
        self.next_turn.set(NextTurn::Idle);
        self.el.set_idle_host(self.turn_task.borrow().clone());
        self.stretch.note_loop_is_idle();
    }

    /// Moves a manual clock to the nearest timer, if tokio too has run out of tasks since
    /// the loop did. Returns the timeout of the wait.
    fn jump_once_idle(&self, parks_when_idle: Option<u64>) -> Option<Duration> {
        let jump = self.el.next_jump()?;
        let parks = park_count();
        if parks_when_idle.is_some_and(|before| parks.is_none_or(|now| now != before)) {
            self.el.timers().advance_clock(jump);
            return Some(Duration::ZERO);
        }
        self.parks_when_idle.set(Some(parks.unwrap_or_default()));
        // This brings another turn after tokio's next poll for I/O, whether that sleeps or not.
        self.el.tasks().inbox().interrupt();
        None
    }
}
