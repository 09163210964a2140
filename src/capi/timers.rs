//! The program's time events, by id. Any thread may change them.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_longlong, c_void};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use rustix::io::Errno;

use super::{Data, aeEventLoop};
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
    /// If so, the pass that runs it will also finalize it.
    is_running: bool,
}

impl Timer {
    fn finalize(self, el: *mut aeEventLoop) {
        if let Some(finalizer) = self.finalizer {
            // SAFETY: the program registered this finalizer with this data.
            unsafe { finalizer(el, self.data.0) };
        }
    }
}

struct Table {
    timers: TimerTable<Timer>,
    keys: BTreeMap<c_longlong, Key>,
    /// Their finalizers wait for the next pass.
    deleted: VecDeque<Timer>,
    is_closed: bool,
}

pub(super) struct TimeEvents {
    table: Mutex<Table>,
    clock: Stopwatch,
    // Written under the lock, so that a turn can read them without it.
    next_deadline: AtomicU64,
    deleted: AtomicUsize,
}

impl TimeEvents {
    pub(super) fn new(clock: Stopwatch) -> Self {
        let table = Table {
            timers: TimerTable::new(),
            keys: BTreeMap::new(),
            deleted: VecDeque::new(),
            is_closed: false,
        };
        Self { table: Mutex::new(table), clock, next_deadline: NEVER.into(), deleted: 0.into() }
    }

    fn edit<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        let table = &mut *self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(table);
        table.timers.shrink();
        self.next_deadline.store(table.timers.next_deadline().unwrap_or(NEVER), Relaxed);
        self.deleted.store(table.deleted.len(), Relaxed);
        result
    }

    pub(super) fn next_deadline(&self) -> Nanos {
        self.next_deadline.load(Relaxed)
    }

    /// A negative delay is over already.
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
            let timer = table.timers.remove(key);
            table
                .deleted
                .extend(timer.filter(|timer| !timer.is_running && timer.finalizer.is_some()));
            Ok(())
        })
    }

    /// The timer pass. Returns how many callbacks ran.
    #[inline]
    pub(super) fn run(&self, el: *mut aeEventLoop) -> usize {
        let mut count = 0;
        let deadline = self.next_deadline();
        if deadline != NEVER
            && let now = self.clock.nanos()
            && deadline <= now
        {
            count = self.run_due(el, now);
        }
        if self.deleted.load(Relaxed) > 0 {
            self.finalize_deleted(el);
        }
        count
    }

    #[inline(never)]
    fn run_due(&self, el: *mut aeEventLoop, now: Nanos) -> usize {
        self.edit(|table| table.timers.begin_pass(now));
        let mut count = 0;
        while let Some((key, timer)) = self.edit(Table::start_next) {
            // SAFETY: the program registered this callback with this data.
            let delay = unsafe { (timer.callback)(el, key.id as c_longlong, timer.data.0) };
            let next = (delay != NO_MORE).then(|| self.after(delay.into()));
            if !self.edit(|table| table.finish(key, next)) {
                timer.finalize(el);
            }
            count += 1;
        }
        count
    }

    /// Those that these finalizers delete wait for the next pass.
    #[inline(never)]
    fn finalize_deleted(&self, el: *mut aeEventLoop) {
        let waiting = 0..self.deleted.load(Relaxed);
        for timer in waiting.map_while(|_| self.edit(|table| table.deleted.pop_front())) {
            timer.finalize(el);
        }
        self.edit(|table| table.deleted.shrink_to(64));
    }

    /// Finalizes every timer, one at a time because a finalizer may delete another.
    pub(super) fn close(&self, el: *mut aeEventLoop) {
        let next = |table: &mut Table| {
            table.is_closed = true;
            table.deleted.pop_front().or_else(|| table.timers.remove(table.keys.pop_first()?.1))
        };
        while let Some(timer) = self.edit(next) {
            timer.finalize(el);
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

    /// Returns whether the timer lives on.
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
