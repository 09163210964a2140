//! Walks the library's own `linger.rs` through every order of events, against the invariants
//! that it states.

#[path = "../src/linger.rs"]
mod linger;

use std::collections::HashSet;

use linger::{Linger, Progress, Step};

const MS: u64 = 1_000_000;
const QUIET_PERIOD: u64 = 5 * MS;
const DEADLINE: u64 = 20 * MS;

/// A state, with what the test knows of how it came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Moment {
    linger: Linger,
    now: u64,
    /// Since when the socket has been watched without any activity.
    silent_since: Option<u64>,
    discarded: usize,
}

impl Moment {
    fn successors(self) -> Vec<Self> {
        let Self { linger, now, silent_since, discarded } = self;
        let mut next = vec![Self {
            linger: linger.watch(now),
            silent_since: silent_since.or(Some(now)),
            ..self
        }];
        for bytes in 0..=usize::from(silent_since.is_some() && discarded < 2) {
            let (linger, silent_since) =
                (linger.note_activity(now, bytes), silent_since.and(Some(now)));
            next.push(Self { linger, now, silent_since, discarded: discarded + bytes });
        }
        if now <= DEADLINE {
            next.push(Self { now: now + MS / 2, ..self });
        }
        next
    }

    fn step(self, progress: Progress, kernel_holds_output: bool) -> Step {
        self.linger.next_step(self.now, QUIET_PERIOD, progress, || kernel_holds_output)
    }

    fn is_silent(self) -> bool {
        self.silent_since.is_some_and(|since| self.now - since >= QUIET_PERIOD)
    }
}

/// Checks each moment that can be reached, with each answer from the connection and the kernel.
fn each_moment(check: impl Fn(Moment, Progress, bool) -> bool) {
    let start = |linger, silent_since| Moment { linger, now: 0, silent_since, discarded: 0 };
    let mut next = vec![
        start(Linger::Unwatched { deadline: DEADLINE }, None),
        start(Linger::watched(0, DEADLINE), Some(0)),
    ];
    let mut seen = HashSet::new();
    while let Some(moment) = next.pop() {
        if !seen.insert(moment) {
            continue;
        }
        for bits in 0..8 {
            let progress = Progress { has_sent_all: bits & 1 != 0, is_peer_done: bits & 2 != 0 };
            let holds = bits & 4 != 0;
            let step = moment.step(progress, holds);
            assert!(check(moment, progress, holds), "{moment:?}\n{progress:?} {holds}\n{step:?}");
        }
        next.extend(moment.successors());
    }
    assert!(seen.len() > 1000, "only {} moments were reached", seen.len());
}

#[test]
fn the_descriptor_closes_as_soon_as_that_is_safe_and_no_sooner() {
    each_moment(|moment, progress, holds| {
        let may_send_more = !progress.is_peer_done && !moment.is_silent();
        let is_at_risk = !progress.has_sent_all || holds || may_send_more;
        (moment.step(progress, holds) == Step::Close) != is_at_risk
    });
}

#[test]
fn no_wait_is_empty_or_passes_the_deadline() {
    each_moment(|moment, progress, holds| match moment.step(progress, holds) {
        Step::Wait(delay) => delay > 0 && moment.now + delay <= DEADLINE,
        Step::TimedOut => moment.now >= DEADLINE,
        Step::Close => true,
    });
}

#[test]
fn no_wait_oversleeps_the_end_of_the_quiet_period() {
    each_moment(|moment, progress, holds| {
        match (moment.step(progress, holds), moment.silent_since) {
            (Step::Wait(delay), Some(since)) if progress.has_sent_all && !holds => {
                moment.now + delay <= since + QUIET_PERIOD
            }
            _ => true,
        }
    });
}

#[test]
fn unwatched_sockets_are_read_together_within_two_milliseconds() {
    each_moment(|moment, progress, holds| {
        match (moment.step(progress, holds), moment.silent_since) {
            (Step::Wait(delay), None) => delay <= 2 * MS && (moment.now + delay) % (2 * MS) == 0,
            _ => true,
        }
    });
}

#[test]
fn the_kernel_is_asked_only_when_its_answer_decides() {
    each_moment(|moment, progress, _| {
        let mut was_asked = false;
        moment.linger.next_step(moment.now, QUIET_PERIOD, progress, || {
            was_asked = true;
            true
        });
        was_asked == (moment.step(progress, true) != moment.step(progress, false))
    });
}

#[test]
fn every_discarded_byte_is_counted() {
    each_moment(|moment, _, _| moment.linger.discarded() == moment.discarded);
}

#[test]
fn a_kernel_that_never_delivers_is_asked_ever_less_often() {
    let progress = Progress { has_sent_all: true, is_peer_done: true };
    let linger = Linger::watched(0, 30_000 * MS);
    let (mut now, mut checks) = (0, 0);
    while let Step::Wait(delay) = linger.next_step(now, QUIET_PERIOD, progress, || true) {
        assert!(delay <= 1000 * MS);
        now += delay;
        checks += 1;
    }
    assert!(now == 30_000 * MS && checks < 50, "{checks} checks until {now}");
    assert_eq!(Linger::default().next_step(0, 0, progress, || true), Step::Close);
}
