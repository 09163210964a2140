//! How a child's end reaches whoever waits for it.
//!
//! The loop listens for a child's end only once a task or a callback waits for it, or the `Child`
//! has been dropped. Until then a child that has ended stays a zombie, so that no other process
//! can take the id that its owner has read.

use std::cell::{Cell, RefCell};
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

/// How the loop learns that the child has ended.
#[derive(Clone)]
enum Notifier {
    Pidfd(Watch<Rc<OwnedFd>>),
    Sigchld(Rc<Sigchld>),
}

/// One child's exit status, and who waits for it. The `Child` holds this, and so does the loop
/// while it has a `Listener`.
pub(super) struct Exit {
    el: Handle,
    process: Process,
    /// `None` once the child has been reaped, so that its pidfd closes then.
    notifier: RefCell<Option<Notifier>>,
    has_listener: Cell<bool>,
    waker: Cell<Option<Waker>>,
    /// The timer that runs the exit callback. It becomes due when the child ends. As a timer, the
    /// callback keeps `run` going, and never runs in the middle of reaping.
    callback: Cell<Option<TimerId>>,
}

impl Exit {
    /// Starts the child. It first makes sure that the loop can watch one, so that a child is not
    /// started only to be killed.
    pub(super) fn spawn(
        el: &Handle,
        command: &mut process::Command,
    ) -> io::Result<(Rc<Self>, process::Child)> {
        el.check_open()?;
        let wants_pidfd = el.check_room().is_ok() && child::is_pidfd_available();
        let _subscription = if wants_pidfd { None } else { Some(Sigchld::of(el)?) };
        let child = command.spawn()?;
        let process = Process::new(&child, wants_pidfd);
        let notifier = match process.pidfd() {
            Some(pidfd) => el.watch(pidfd).map(Notifier::Pidfd).map(Some),
            // With SIGCHLD ignored, a quick child is gone before it has a pidfd.
            None if wants_pidfd && process.try_wait().is_err() => Ok(None),
            None => Sigchld::of(el).map(Notifier::Sigchld).map(Some),
        };
        if notifier.is_err() {
            // Nothing could watch this child, so it must not run on.
            let _ = process.signal(libc::SIGKILL);
        }
        let exit = Self {
            el: el.clone(),
            notifier: RefCell::new(notifier?),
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
        if let Some(Notifier::Pidfd(watch)) = self.notifier.take() {
            watch.remove();
        }
        self.wake_waiters();
        Some(result)
    }

    /// Like `reap`. If the child is still running, the loop will reap it when it ends.
    pub(super) fn reap_or_listen(self: &Rc<Self>) -> Option<io::Result<ExitStatus>> {
        self.reap().or_else(|| self.listen().err().map(Err))
    }

    fn listen(self: &Rc<Self>) -> io::Result<()> {
        self.el.check_open()?;
        if self.has_listener.replace(true) {
            return Ok(());
        }
        let (listener, notifier) = (Listener(Rc::clone(self)), self.notifier.borrow().clone());
        match notifier.ok_or_else(closed_error)? {
            Notifier::Sigchld(sigchld) => sigchld.add(listener),
            Notifier::Pidfd(watch) => {
                watch.on_readable(move |_, watch, _| {
                    if !listener.reap() {
                        // A debugger holds the child's status, and the pidfd stays readable. The
                        // kernel reports it again once the debugger lets go.
                        watch.registration().note_false_report(Events::READ, FalseReport::Lasting);
                    }
                })?;
                watch.registration().set_active(false);
            }
        }
        Ok(())
    }

    /// Wakes the waiting task, and makes the exit callback due.
    fn wake_waiters(&self) {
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
            if let Some(result) = self.reap_or_listen() {
                return Poll::Ready(result);
            }
            self.waker.set(Some(cx.waker().clone()));
            Poll::Pending
        })
    }

    /// Call this after a failure that had nothing to wait for, so that a task which retries yields.
    pub(super) async fn spend_budget(&self) {
        self.el.tasks().spend(Cost::SystemCall).await;
    }

    #[track_caller]
    pub(super) fn set_callback(
        self: &Rc<Self>,
        callback: impl FnOnce(&Handle, io::Result<ExitStatus>) + 'static,
    ) {
        let (exit, mut callback) = (Rc::clone(self), Some(callback));
        let delay = if self.reap_or_listen().is_some() { Duration::ZERO } else { Duration::MAX };
        let timer = self.el.add_timer(delay, move |el, timer| {
            // Forget the timer first, or reaping would make it due again.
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

/// The loop's hold on an `Exit`. If the loop is dropped before the child ends, dropping this
/// wakes the waiting task, which then gets an error.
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
        self.0.wake_waiters();
    }
}
