//! Calls on one child process. None of them blocks, or touches another child.

mod orphans;
mod pidfd;

use std::cell::RefCell;
use std::ffi::c_int;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};

/// Whether a child that starts now can be given a pidfd.
pub(crate) use pidfd::is_available as is_pidfd_available;

enum State {
    /// The child is running or a zombie, so no other process can have its id.
    Unreaped {
        pidfd: Option<Rc<OwnedFd>>,
    },
    Reaped(ExitStatus),
    /// Other code took the status, or this process is a fork of the child's parent.
    Lost,
}

/// A child that has to be reaped. If this is dropped first, a SIGCHLD handler reaps the child.
pub(crate) struct Process {
    pid: Pid,
    state: RefCell<State>,
}

impl Process {
    pub(crate) fn new(child: &std::process::Child, wants_pidfd: bool) -> Self {
        let pid = Pid::from_child(child);
        let pidfd = if wants_pidfd { pidfd::open(pid).ok().map(Rc::new) } else { None };
        Self { pid, state: RefCell::new(State::Unreaped { pidfd }) }
    }

    /// `None` once the number may belong to another process.
    pub(crate) fn id(&self) -> Option<u32> {
        let is_unreaped = matches!(*self.state.borrow(), State::Unreaped { .. });
        is_unreaped.then_some(self.pid.as_raw_pid().cast_unsigned())
    }

    /// Returns the descriptor that turns readable when the child has ended.
    pub(crate) fn pidfd(&self) -> Option<Rc<OwnedFd>> {
        match &*self.state.borrow() {
            State::Unreaped { pidfd } => pidfd.clone(),
            _ => None,
        }
    }

    /// Reaps the child if it has ended.
    pub(crate) fn try_wait(&self) -> io::Result<Option<ExitStatus>> {
        let state = &mut *self.state.borrow_mut();
        if let State::Unreaped { pidfd } = state {
            // If other code has reaped the child, its id may belong to another child by now.
            *state = if pidfd.as_deref().is_some_and(pidfd::is_reaped) {
                State::Lost
            } else {
                match retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::NOHANG)) {
                    Ok(Some((_, status))) if !status.stopped() => {
                        State::Reaped(ExitStatus::from_raw(status.as_raw()))
                    }
                    Ok(_) => return Ok(None),
                    Err(_) => State::Lost,
                }
            };
        }
        match state {
            State::Reaped(status) => Ok(Some(*status)),
            _ => Err(io::Error::other(format!(
                "the status of child {} is lost: SIGCHLD is ignored, other code has waited for \
                 it, or this process is not its parent",
                self.pid.as_raw_pid()
            ))),
        }
    }

    /// Does nothing to a child that has ended.
    pub(crate) fn signal(&self, signal: c_int) -> io::Result<()> {
        if !matches!(self.try_wait(), Ok(None)) {
            return Ok(());
        }
        match self.pidfd() {
            Some(pidfd) => pidfd::signal(&pidfd, signal),
            // SAFETY: `kill` takes no pointer. The id is positive, so it names one process.
            None => check(unsafe { libc::kill(self.pid.as_raw_pid(), signal) }),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.try_wait(), Ok(None)) {
            orphans::adopt(self.pid);
        }
    }
}

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
