//! Reaps the children that no loop is left to watch, from a SIGCHLD handler. That takes
//! no thread and no descriptor. The handler may interrupt anything, so nothing here locks.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Once, OnceLock};

use rustix::process::{Pid, WaitOptions, waitpid};
use signal_hook::{consts::SIGCHLD, low_level};

const VACANT: i32 = 0;

static FIRST: Slot = Slot::new();

/// One child's entry in a linked list that only grows. Slots are used again, and never freed.
struct Slot {
    pid: AtomicI32,
    /// How many checks of this child have been asked for. The caller that raises the count from
    /// zero makes all of them.
    requests: AtomicUsize,
    next: OnceLock<Box<Slot>>,
}

impl Slot {
    const fn new() -> Self {
        Self { pid: AtomicI32::new(VACANT), requests: AtomicUsize::new(0), next: OnceLock::new() }
    }

    /// Only one thread at a time calls `waitpid`, so that no thread waits on an id that another has
    /// just reaped, and that a new process may have by now.
    fn reap_if_ended(&self) {
        let mut is_our_turn = self.requests.fetch_add(1, SeqCst) == 0;
        while is_our_turn {
            if let Some(pid) = Pid::from_raw(self.pid.load(SeqCst))
                && !matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None))
            {
                self.pid.store(VACANT, SeqCst);
            }
            is_our_turn = self.requests.fetch_sub(1, SeqCst) > 1;
        }
    }
}

fn reap_all() {
    let mut next = Some(&FIRST);
    while let Some(slot) = next {
        slot.reap_if_ended();
        next = slot.next.get().map(Box::as_ref);
    }
}

fn is_sigchld_ignored() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and the call only writes the present one to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGCHLD, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Reaps the child when it ends.
pub(super) fn adopt(pid: Pid) {
    // While SIGCHLD is ignored the kernel reaps every child. Installing a handler would stop that.
    if is_sigchld_ignored() {
        return;
    }
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| {
        // SAFETY: `reap_all` uses only atomics and `waitpid`, which is async-signal-safe.
        // `OnceLock::get` never blocks, and nothing in it can panic.
        if let Err(error) = unsafe { low_level::register(SIGCHLD, reap_all) } {
            log::warn!(target: "aeloop", "dropped children will stay zombies: {error}");
        }
    });
    let mut slot = &FIRST;
    while slot.pid.compare_exchange(VACANT, pid.as_raw_pid(), SeqCst, SeqCst).is_err() {
        slot = slot.next.get_or_init(|| Box::new(Slot::new()));
    }
    // The child's SIGCHLD may have come before it was in the list.
    slot.reap_if_ended();
}
