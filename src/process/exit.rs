//! How a child's end reaches whoever waits for it.
//!
//! The loop listens for an end only once a task or a callback wants it, or the `Child` is
//! gone. Until then an ended child stays a zombie, so the id that its owner read stays its own.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{self, ExitStatus};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::sigchld::Sigchld;
use crate::event_loop::{Cost, FalseReport, Handle, closed_error};
use crate::sys::Events;
use crate::sys::child::{self, Process};
use crate::time::TimerId;
use crate::watch::Watch;

/// What will tell of the end.
#[derive(Clone)]
enum Herald {
    Pidfd(Watch<Rc<OwnedFd>>),
    Sigchld(Rc<Sigchld>),
}

/// Shared by a `Child` and, through a `Listener`, its loop.
pub(super) struct Exit {
    el: Handle,
    process: Process,
    /// `None` once the child has been reaped, which gives its descriptor back.
    herald: RefCell<Option<Herald>>,
    has_listener: Cell<bool>,
    waker: Cell<Option<Waker>>,
    /// The exit callback, as a timer that the end makes due. So it keeps `run` going, and
    /// no user code runs in the middle of reaping.
    callback: Cell<Option<TimerId>>,
}

impl Exit {
    /// Finds room on the loop first, so that a child is not started only to be killed.
    pub(super) fn spawn(
        el: &Handle,
        command: &mut process::Command,
    ) -> io::Result<(Rc<Self>, process::Child)> {
        el.check_open()?;
        let wants_pidfd = el.check_room().is_ok() && child::is_pidfd_available();
        let _subscribed = (!wants_pidfd).then(|| Sigchld::of(el)).transpose()?;
        let child = command.spawn()?;
        let process = Process::new(&child, wants_pidfd);
        let herald = match process.pidfd() {
            Some(pidfd) => el.watch(pidfd).map(Herald::Pidfd).map(Some),
            // With SIGCHLD ignored, a quick child is gone before it has a pidfd.
            None if wants_pidfd && process.try_wait().is_err() => Ok(None),
            None => Sigchld::of(el).map(Herald::Sigchld).map(Some),
        };
        let exit = Self {
            el: el.clone(),
            herald: RefCell::new(herald.inspect_err(|_| _ = process.signal(libc::SIGKILL))?),
            process,
            has_listener: Cell::default(),
            waker: Cell::default(),
            callback: Cell::default(),
        };
        Ok((Rc::new(exit), child))
    }

    pub(super) fn process(&self) -> &Process {
        &self.process
    }

    /// Returns the result if the child has ended, and then takes it off the loop.
    pub(super) fn reap(&self) -> Option<io::Result<ExitStatus>> {
        let result = self.process.try_wait().transpose()?;
        if let Some(Herald::Pidfd(watch)) = self.herald.take() {
            watch.remove();
        }
        self.tell();
        Some(result)
    }

    /// Like `reap`, but has the loop reap a child that is still running when it ends.
    pub(super) fn reap_or_listen(self: &Rc<Self>) -> Option<io::Result<ExitStatus>> {
        self.reap().or_else(|| self.listen().err().map(Err))
    }

    fn listen(self: &Rc<Self>) -> io::Result<()> {
        self.el.check_open()?;
        if self.has_listener.replace(true) {
            return Ok(());
        }
        let (listener, herald) = (Listener(Rc::clone(self)), self.herald.borrow().clone());
        match herald.ok_or_else(closed_error)? {
            Herald::Sigchld(sigchld) => sigchld.add(listener),
            Herald::Pidfd(watch) => {
                watch.on_readable(move |_, watch, _| {
                    if !listener.reap() {
                        // A debugger sees the end first, and the kernel tells us again after it.
                        watch.registration().note_false_report(Events::READ, FalseReport::Lasting);
                    }
                })?;
                watch.registration().set_active(false);
            }
        }
        Ok(())
    }

    fn tell(&self) {
        if let Some(timer) = self.callback.get() {
            self.el.reset_timer(timer, Duration::ZERO);
        }
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub(super) fn poll(self: &Rc<Self>, cx: &mut Context<'_>) -> Poll<io::Result<ExitStatus>> {
        self.el.tasks().budgeted(cx, Cost::SystemCall, |cx| {
            self.waker.take();
            let result = self.reap_or_listen();
            self.waker.set(result.is_none().then(|| cx.waker().clone()));
            result.map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Call this after a failure that had nothing to wait for, so that a task which retries yields.
    pub(super) async fn spend_budget(&self) {
        poll_fn(|cx| self.el.tasks().budgeted(cx, Cost::SystemCall, |_| Poll::Ready(()))).await;
    }

    #[track_caller]
    pub(super) fn set_callback(
        self: &Rc<Self>,
        callback: impl FnOnce(&Handle, io::Result<ExitStatus>) + 'static,
    ) {
        let (exit, mut callback) = (Rc::clone(self), Some(callback));
        let delay = if self.reap_or_listen().is_some() { Duration::ZERO } else { Duration::MAX };
        let timer = self.el.add_timer(delay, move |el, timer| {
            // Or reaping would make this timer due once more.
            exit.callback.take();
            let Some(result) = exit.reap_or_listen() else {
                exit.callback.set(Some(timer));
                return Some(Duration::MAX);
            };
            callback.take()?(el, result);
            None
        });
        if let Some(replaced) = self.callback.replace(Some(timer)) {
            self.el.cancel_timer(replaced);
        }
    }
}

/// The loop's share of an `Exit`. A loop that drops it early wakes the waiter too.
pub(super) struct Listener(Rc<Exit>);

impl Listener {
    /// Returns whether the child has ended.
    pub(super) fn reap(&self) -> bool {
        self.0.reap().is_some()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.has_listener.set(false);
        self.0.tell();
    }
}
