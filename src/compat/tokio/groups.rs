//! `Builder::flush_early` between tokio's tasks.
//!
//! Stable tokio has no hook between two polls, but it runs tasks in the order they were woken. So
//! as a turn wakes the tasks of its ready sockets, it spawns a small task after each group of them.
//! That task runs once the group has written its replies, and flushes them if they are due.

use std::cell::Cell;
use std::panic;
use std::time::Duration;

use super::driver;
use crate::event_loop::Handle;
use crate::tables::tasks::Payload;
use crate::unwind::catch;

/// About how long a group should run. A flushing task costs around a hundredth of this.
const GROUP_TIME: Duration = Duration::from_micros(40);

#[derive(Default)]
pub(super) struct Groups {
    /// How many descriptors make a group.
    size: Cell<usize>,
    /// How many descriptors the present turn has dispatched.
    dispatched: Cell<usize>,
    /// A panic of `on_report` during a flush, which tokio would swallow.
    panic: Cell<Option<Payload>>,
}

impl Groups {
    pub(super) fn resume_panic(&self) {
        if let Some(payload) = self.panic.take() {
            panic::resume_unwind(payload);
        }
    }

    /// Sizes the groups by the time for each descriptor in the last turn. `elapsed` is the time
    /// since that turn began, so it includes the tasks that it woke, and any sleep since.
    pub(super) fn begin_turn(&self, el: &Handle, elapsed: Duration) {
        self.resume_panic();
        let dispatched = self.dispatched.take() as u128;
        // Under a manual clock, runs must repeat exactly.
        if dispatched > 0 && !el.clock().is_manual() {
            let size = GROUP_TIME.as_nanos() * dispatched / elapsed.as_nanos().max(1);
            self.size.set(size as usize);
        }
    }
}

/// The loop calls this before it dispatches each ready descriptor.
pub(super) fn before_dispatch() {
    let Some(driver) = driver::current() else { return };
    let groups = &driver.groups;
    let earlier = groups.dispatched.replace(groups.dispatched.get() + 1);
    if earlier > 0 && earlier.is_multiple_of(groups.size.get().max(1)) {
        tokio::spawn(async { flush() });
    }
}

fn flush() {
    if let Some(driver) = driver::current()
        && let Err(payload) = catch(|| driver.el.flush_if_due())
    {
        driver.groups.panic.set(Some(payload));
    }
}
