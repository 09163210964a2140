//! The program's time events, by id. Any thread may change them.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_longlong, c_void};
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::io::Errno;

use super::stalls::{self, Stall};
use super::{Data, aeEventLoop};
use crate::event_loop::Handle;
use crate::event_loop::foreign::Status;
use crate::insight::Work;
use crate::sys::Stopwatch;
use crate::tables::clock::{NEVER, Nanos};
use crate::tables::timers::{Key, TimerTable};

pub(super) type TimeProc = unsafe extern "C" fn(*mut aeEventLoop, c_longlong, *mut c_void) -> c_int;
pub(super) type FinalizerProc = unsafe extern "C" fn(*mut aeEventLoop, *mut c_void);

const NO_MORE: c_int = -1;

#[derive(Clone, Copy)]
struct Timer {
    callback: TimeProc,
    finalizer: Option<FinalizerProc>,
    data: Data,
    /// A timer that is deleted while it runs is finalized as soon as its callback returns.
    is_running: bool,
}

/// The call that a timer which has ended still owes the program.
#[derive(Clone, Copy)]
struct Finalizer {
    function: FinalizerProc,
    data: Data,
}

impl Timer {
    fn finalizer(&self) -> Option<Finalizer> {
        Some(Finalizer { function: self.finalizer?, data: self.data })
    }
}

impl Finalizer {
    fn call(self, ae: *mut aeEventLoop) {
        // SAFETY: the program registered this finalizer with this data.
        unsafe { (self.function)(ae, self.data.0) };
    }

    fn call_timed(self, ae: *mut aeEventLoop, el: &Handle) -> Stall {
        stalls::time(el, Work::Timer, self.function as _, move || self.call(ae))
    }
}

struct Table {
    timers: TimerTable<Timer>,
    keys: BTreeMap<c_longlong, Key>,
    /// The finalizers of deleted timers, which wait for the next pass.
    deleted: VecDeque<Finalizer>,
    is_closed: bool,
}

pub(super) struct TimeEvents {
    table: Mutex<Table>,
    clock: Stopwatch,
    /// Its `next_deadline` changes only while the table is locked.
    status: Arc<Status>,
    /// The length of the table's `deleted`, so that a turn can read it without the lock.
    deleted: AtomicUsize,
}

impl TimeEvents {
    pub(super) fn new(clock: Stopwatch, status: Arc<Status>) -> Self {
        let table = Table {
            timers: TimerTable::new(),
            keys: BTreeMap::new(),
            deleted: VecDeque::new(),
            is_closed: false,
        };
        Self { table: Mutex::new(table), clock, status, deleted: 0.into() }
    }

    fn edit<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        let table = &mut *self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(table);
        table.timers.shrink();
        self.status.next_deadline.store(table.timers.next_deadline().unwrap_or(NEVER), Relaxed);
        self.deleted.store(table.deleted.len(), Relaxed);
        result
    }

    /// The deadline that is `milliseconds` from now. A negative delay counts as zero.
    fn after(&self, milliseconds: c_longlong) -> Nanos {
        let delay = (milliseconds.max(0) as u64).saturating_mul(1_000_000);
        self.clock.nanos().saturating_add(delay)
    }

    pub(super) fn add(
        &self,
        milliseconds: c_longlong,
        callback: TimeProc,
        data: Data,
        finalizer: Option<FinalizerProc>,
    ) -> io::Result<c_longlong> {
        let deadline = self.after(milliseconds);
        self.edit(|table| {
            if table.is_closed {
                return Err(Errno::CANCELED.into());
            }
            let timer = Timer { callback, finalizer, data, is_running: false };
            let key = table.timers.insert(deadline, timer);
            table.keys.insert(key.id as c_longlong, key);
            Ok(key.id as c_longlong)
        })
    }

    pub(super) fn delete(&self, id: c_longlong) -> io::Result<()> {
        self.edit(|table| {
            let key = table.keys.remove(&id).ok_or(Errno::NOENT)?;
            if let Some(timer) = table.timers.remove(key)
                && !timer.is_running
                && let Some(finalizer) = timer.finalizer()
            {
                table.deleted.push_back(finalizer);
            }
            Ok(())
        })
    }

    /// The timer pass: runs the due timers, then the waiting finalizers. Returns how many timers
    /// ran.
    #[inline]
    pub(super) fn run(&self, ae: *mut aeEventLoop, el: &Handle) -> usize {
        let mut count = 0;
        let deadline = self.status.next_deadline.load(Relaxed);
        if deadline != NEVER
            && let now = self.clock.nanos()
            && deadline <= now
        {
            count = self.run_due(ae, el, now);
        }
        if self.deleted.load(Relaxed) > 0 {
            self.finalize_deleted(ae, el);
        }
        count
    }

    #[inline(never)]
    fn run_due(&self, ae: *mut aeEventLoop, el: &Handle, now: Nanos) -> usize {
        // Each flush comes before its timer starts, so that no timer is lost if the flush panics.
        el.flush_if_due();
        let mut next = self.edit(|table| {
            table.timers.begin_pass(now);
            table.start_next()
        });
        let mut count = 0;
        while let Some((key, timer)) = next {
            count += 1;
            let is_last = self.run_one(ae, el, key, timer);
            if is_last {
                break;
            }
            el.flush_if_due();
            next = self.edit(Table::start_next);
        }
        count
    }

    /// Runs a timer that has been started. Returns whether it was the last of the pass, which
    /// saves taking the lock again to find that out.
    fn run_one(&self, ae: *mut aeEventLoop, el: &Handle, key: Key, timer: Timer) -> bool {
        let mut delay = NO_MORE;
        let stall = stalls::time(el, Work::Timer, timer.callback as _, || {
            // SAFETY: the program registered this callback with this data.
            delay = unsafe { (timer.callback)(ae, key.id as c_longlong, timer.data.0) };
        });
        let deadline = (delay != NO_MORE).then(|| self.after(delay.into()));
        let (lives_on, is_last) =
            self.edit(|table| (table.finish(key, deadline), table.timers.first_due().is_none()));
        if !lives_on && let Some(finalizer) = timer.finalizer() {
            let finalizer_stall = finalizer.call_timed(ae, el);
            stall.report(el);
            finalizer_stall.report(el);
        } else {
            stall.report(el);
        }
        is_last
    }

    /// If one of these finalizers deletes a timer, that timer's finalizer waits for the next pass.
    #[inline(never)]
    fn finalize_deleted(&self, ae: *mut aeEventLoop, el: &Handle) {
        for _ in 0..self.deleted.load(Relaxed) {
            // A turn nested in a finalizer may have run the rest.
            let Some(finalizer) = self.edit(|table| table.deleted.pop_front()) else { break };
            finalizer.call_timed(ae, el).report(el);
        }
        self.edit(|table| table.deleted.shrink_to(64));
    }

    /// Finalizes every timer, and refuses new ones. It takes one timer at a time, because a
    /// finalizer may delete another.
    pub(super) fn close(&self, ae: *mut aeEventLoop) {
        self.edit(|table| table.is_closed = true);
        while let Some(finalizer) = self.edit(Table::take_any_finalizer) {
            finalizer.call(ae);
        }
    }
}

impl Table {
    fn start_next(&mut self) -> Option<(Key, Timer)> {
        let (key, _) = self.timers.start_next()?;
        let timer = self.timers.action(key)?;
        timer.is_running = true;
        Some((key, *timer))
    }

    /// Takes a waiting finalizer, or else removes timers, oldest first, until one has a finalizer.
    fn take_any_finalizer(&mut self) -> Option<Finalizer> {
        if let Some(finalizer) = self.deleted.pop_front() {
            return Some(finalizer);
        }
        while let Some((_, key)) = self.keys.pop_first() {
            if let Some(finalizer) = self.timers.remove(key).and_then(|timer| timer.finalizer()) {
                return Some(finalizer);
            }
        }
        None
    }

    /// Sets a timer that has run to its `next` deadline, or ends it. Returns whether it lives on.
    fn finish(&mut self, key: Key, next: Option<Nanos>) -> bool {
        self.timers.finish(key, next);
        match self.timers.action(key) {
            Some(timer) => {
                timer.is_running = false;
                true
            }
            None => {
                self.keys.remove(&(key.id as c_longlong));
                false
            }
        }
    }
}
