//! Keeps the loop from spinning on a descriptor that is reported as ready while its calls would
//! block. An unread error queue has that effect, and so has a full queue at a Unix datagram peer.
//!
//! A source calls `note_false_report` after each such report, and `note_progress` when a call
//! gets somewhere. After several false reports in a row, the descriptor is throttled:
//!
//! 1. It becomes edge-triggered, so that the kernel reports only changes.
//! 2. A failed send can itself count as a change. If false reports go on, the write direction is
//!    no longer watched at all.
//! 3. A timer ends the throttle, which covers whatever the kernel did not report. If the next
//!    report is false again, a longer throttle begins.

use std::collections::HashMap;
use std::os::fd::RawFd;
use std::rc::Weak;
use std::time::Duration;

use super::Registration;
use crate::sys::{self, Events};
use crate::tables::timers::Key;

/// How long the throttles of one descriptor last, in milliseconds. The last length repeats.
const THROTTLE_MILLIS: [u64; 5] = [1, 4, 16, 64, 256];
/// After this many false reports during one throttle, their direction is no longer watched.
const MOST_FALSE_EDGES: u32 = 4;
/// The directions for which edge triggering may not be enough. poll(2) has no edge triggering.
const MAY_BE_UNWATCHED: Events =
    if cfg!(mio_unsupported_force_poll_poll) { BOTH } else { Events::WRITE };
const BOTH: Events = Events::READ.union(Events::WRITE);

/// What a source knows about the cause of a false report.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FalseReport {
    /// The cause is unknown. Another process may just have been quicker, which is harmless.
    Unexplained,
    /// The kernel reported an error, and errors tend to stay.
    WithError,
    /// The source has checked that the cause stays, and that anything new will raise an edge.
    /// The throttle then begins at once, and needs no timer.
    Lasting,
}

impl FalseReport {
    /// Guesses the cause, for a source that knows only which `events` were reported.
    pub(crate) fn of(events: Events) -> Self {
        if events == Events::FAILED { Self::WithError } else { Self::Unexplained }
    }

    /// How many false reports of this kind, in a row, start a throttle.
    fn threshold(self) -> u32 {
        match self {
            Self::Unexplained => 32,
            Self::WithError => 2,
            Self::Lasting => 1,
        }
    }
}

/// The descriptors that have had a false report since their last progress, by slot. They are few,
/// and a field in `Registration` would make every connection larger.
pub(in crate::event_loop) type FalseReports = HashMap<u32, Record>;

#[derive(Clone, Copy)]
pub(in crate::event_loop) struct Record {
    false_reads: u32,
    false_writes: u32,
    /// The directions whose count has reached its threshold.
    stuck: Events,
    throttle: Option<Throttle>,
    /// How many throttles have begun since a direction became stuck.
    throttles: usize,
    /// How much input the kernel held when a read last blocked.
    unread: usize,
}

#[derive(Clone, Copy)]
struct Throttle {
    timer: Option<Key>,
    false_edges: u32,
    unwatched: Events,
}

impl Throttle {
    fn count_false_edge(&mut self, direction: Events) {
        if MAY_BE_UNWATCHED.contains(direction) {
            self.false_edges += 1;
            if self.false_edges >= MOST_FALSE_EDGES {
                self.unwatched |= direction;
            }
        }
    }
}

impl Record {
    const EMPTY: Self = Self {
        false_reads: 0,
        false_writes: 0,
        stuck: Events::empty(),
        throttle: None,
        throttles: 0,
        unread: 0,
    };

    /// The most false reports in a row that one of `directions` has had.
    fn in_a_row(&self, directions: Events) -> u32 {
        let reads = if directions.contains(Events::READ) { self.false_reads } else { 0 };
        let writes = if directions.contains(Events::WRITE) { self.false_writes } else { 0 };
        reads.max(writes)
    }

    fn set_in_a_row(&mut self, directions: Events, count: u32) {
        if directions.contains(Events::READ) {
            self.false_reads = count;
        }
        if directions.contains(Events::WRITE) {
            self.false_writes = count;
        }
    }
}

impl Registration {
    /// Notes that a call would block although `directions` were reported as ready.
    #[cold]
    pub(crate) fn note_false_report(&self, directions: Events, cause: FalseReport) {
        if self.is_removed() {
            return;
        }
        let mut record = self.record();
        let in_a_row = record.in_a_row(directions).saturating_add(1);
        record.set_in_a_row(directions, in_a_row);
        if in_a_row >= cause.threshold() {
            if directions == Events::WRITE && !sys::false_report::is_ready(self.fd(), directions) {
                // The report was true: the user's closure wrote until the room had gone.
                return self.note_progress(directions);
            }
            record.stuck |= directions;
            match &mut record.throttle {
                Some(throttle) if throttle.timer.is_some() => throttle.count_false_edge(directions),
                Some(_) if cause == FalseReport::Lasting => {}
                _ => self.begin_throttle(&mut record, cause),
            }
        }
        self.set_record(record);
    }

    /// Notes that the user's own read said `WouldBlock` after a report. Such a call may take some
    /// input, and then block because it wants more. So the report was false only if the unread input
    /// has not shrunk.
    #[cold]
    pub(crate) fn note_blocked_read(&self, cause: FalseReport) {
        if self.is_removed() {
            return;
        }
        let unread = sys::false_report::unread_bytes(self.fd());
        if unread < self.record().unread {
            self.note_progress(Events::READ);
        } else {
            self.note_false_report(Events::READ, cause);
            self.set_record(Record { unread, ..self.record() });
        }
    }

    /// Notes that a call in `directions` got somewhere, so that their reports are trusted again.
    #[inline]
    pub(crate) fn note_progress(&self, directions: Events) {
        if self.has_false_reports.get() {
            self.forget_false_reports(directions);
        }
    }

    /// Whether the last report for `direction` was false, or the descriptor is throttled.
    #[inline]
    pub(crate) fn doubts_reports(&self, direction: Events) -> bool {
        self.has_false_reports.get() && {
            let record = self.record();
            record.in_a_row(direction) > 0 || record.throttle.is_some()
        }
    }

    /// Goes back to level triggering. One more false report starts the next throttle.
    pub(crate) fn end_throttle(&self) {
        if self.has_false_reports.get() {
            let mut record = self.record();
            self.cancel_throttle(&mut record);
            self.set_record(record);
        }
    }

    /// Drops the record of a descriptor that is about to leave the loop.
    #[inline]
    pub(super) fn drop_false_reports(&self) {
        if self.has_false_reports.take() {
            self.cancel_throttle(&mut self.record());
            self.el.core.false_reports.borrow_mut().remove(&self.slot.get());
        }
    }

    /// What to ask of the kernel for a source that wants `interest`.
    #[inline]
    pub(super) fn throttled(&self, interest: Events) -> Events {
        if !self.has_false_reports.get() {
            return interest;
        }
        match self.record().throttle {
            None => interest,
            Some(throttle) if throttle.unwatched.contains(interest) => Events::empty(),
            Some(throttle) => (interest - throttle.unwatched) | Events::EDGE,
        }
    }

    #[cold]
    fn forget_false_reports(&self, directions: Events) {
        let mut record = self.record();
        record.set_in_a_row(directions, 0);
        record.stuck -= directions;
        if record.stuck.is_empty() {
            self.cancel_throttle(&mut record);
            record.throttles = 0;
        } else if let Some(throttle) = &mut record.throttle {
            // The other direction is still stuck. Both share one mode of triggering, so the
            // throttle stays on, but this direction is watched again.
            throttle.unwatched -= directions;
        }
        self.set_record(record);
    }

    fn begin_throttle(&self, record: &mut Record, cause: FalseReport) {
        let mut throttle = Throttle { timer: None, false_edges: 0, unwatched: Events::empty() };
        if cause != FalseReport::Lasting {
            let millis = THROTTLE_MILLIS[record.throttles.min(THROTTLE_MILLIS.len() - 1)];
            let source = self.el.core.files.borrow().source_in(self.slot.get() as usize).clone();
            let end = move || {
                Weak::upgrade(&source)?.registration().end_throttle();
                None
            };
            throttle.timer =
                Some(self.el.timers().arm_for_socket(Duration::from_millis(millis), end));
            record.throttles = record.throttles.saturating_add(1);
        }
        record.throttle = Some(throttle);
    }

    fn cancel_throttle(&self, record: &mut Record) {
        if let Some(Throttle { timer: Some(timer), .. }) = record.throttle.take() {
            self.el.timers().cancel(timer);
        }
    }

    fn fd(&self) -> RawFd {
        self.el.core.files.borrow().fd_in(self.slot.get() as usize)
    }

    #[cold]
    fn record(&self) -> Record {
        let records = self.el.core.false_reports.borrow();
        records.get(&self.slot.get()).copied().unwrap_or(Record::EMPTY)
    }

    /// Stores the record, and brings the kernel in line with it.
    fn set_record(&self, record: Record) {
        let has_false_reports = record.in_a_row(BOTH) > 0;
        self.has_false_reports.set(has_false_reports);
        let mut records = self.el.core.false_reports.borrow_mut();
        if has_false_reports {
            records.insert(self.slot.get(), record);
        } else {
            records.remove(&self.slot.get());
        }
        drop(records);
        // This fails only if the descriptor has been closed behind the loop's back.
        let _ = self.update_kernel(self.interest());
    }
}
