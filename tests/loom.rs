//! Model-checks the cross-thread wake protocol: the library's own `inbox.rs`, built
//! on loom's primitives. A lost wake-up shows as a deadlock.
//!
//! `RUSTFLAGS="--cfg aeloop_loom" cargo test --test loom`

#![cfg(aeloop_loom)]

#[path = "../src/registry/inbox.rs"]
mod inbox;

mod sync {
    pub use loom::sync::atomic::AtomicUsize;
    use loom::sync::{Arc, Condvar};
    pub use loom::sync::{Mutex, MutexGuard};

    /// Like `mio::Waker`: a wake-up ends one wait, now or later.
    #[derive(Clone, Default)]
    pub struct PollWaker(Arc<(Mutex<bool>, Condvar)>);

    pub fn wake_poll(PollWaker(poll_waker): &PollWaker) {
        *poll_waker.0.lock().unwrap() = true;
        poll_waker.1.notify_one();
    }

    /// The loop's poll. Even one that does not block consumes the wake-up.
    pub fn poll(PollWaker(poll_waker): &PollWaker, may_block: bool) {
        let mut is_woken = poll_waker.0.lock().unwrap();
        while may_block && !*is_woken {
            is_woken = poll_waker.1.wait(is_woken).unwrap();
        }
        *is_woken = false;
    }
}

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::Arc;
use loom::thread;

use inbox::Inbox;
use sync::{AtomicUsize, PollWaker};

fn model(scenario: fn(Arc<Inbox<u8>>, PollWaker)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let poll_waker = PollWaker::default();
        scenario(Arc::new(Inbox::new(poll_waker.clone())), poll_waker);
    });
}

/// The inbox's part in a turn. Returns the woken slots.
fn turn(
    inbox: &Inbox<u8>,
    poll_waker: &PollWaker,
    may_block: bool,
    posted: &mut VecDeque<u8>,
) -> Vec<usize> {
    let blocks = may_block && !inbox.is_pending();
    if blocks {
        inbox.listen();
    }
    sync::poll(poll_waker, blocks);
    let mut woken = Vec::new();
    if inbox.is_pending() {
        inbox.take(|slot| woken.push(slot), posted, true);
    }
    woken
}

#[test]
fn a_poll_follows_every_wake_and_sees_what_came_before_it() {
    model(|inbox, poll_waker| {
        let progress = Arc::new(AtomicUsize::new(0));
        for _ in 0..2 {
            let (inbox, progress) = (inbox.clone(), progress.clone());
            thread::spawn(move || {
                progress.fetch_add(1, Relaxed);
                inbox.wake(3);
            });
        }
        let mut seen = 0;
        while seen < 2 {
            let woken = turn(&inbox, &poll_waker, true, &mut VecDeque::new());
            if !woken.is_empty() {
                assert_eq!(woken, [3]);
                seen = progress.load(Relaxed);
            }
        }
    });
}

#[test]
fn a_ring_that_a_partial_turn_consumed_is_not_lost() {
    model(|inbox, poll_waker| {
        let sender = inbox.clone();
        thread::spawn(move || sender.wake(1));
        sync::poll(&poll_waker, false);
        while turn(&inbox, &poll_waker, true, &mut VecDeque::new()) != [1] {}
    });
}

#[test]
fn a_run_ends_after_the_last_sender_and_all_that_it_posted() {
    model(|inbox, poll_waker| {
        inbox.add_sender();
        let sender = inbox.clone();
        thread::spawn(move || {
            sender.post(1).unwrap();
            sender.post(2).unwrap();
            sender.remove_sender();
        });
        let mut posted = VecDeque::new();
        while inbox.is_expecting() {
            turn(&inbox, &poll_waker, inbox.is_expecting(), &mut posted);
        }
        assert_eq!(posted, [1, 2]);
    });
}

#[test]
fn a_post_that_races_the_close_is_refused_or_handed_to_the_closer() {
    model(|inbox, _| {
        let sender = inbox.clone();
        let posting = thread::spawn(move || sender.post(1));
        let left = inbox.close().len();
        assert_eq!(left, usize::from(posting.join().unwrap().is_ok()));
    });
}

#[test]
fn a_host_hears_of_mail_that_came_while_the_loop_was_awake() {
    model(|inbox, poll_waker| {
        inbox.wake(1);
        turn(&inbox, &poll_waker, true, &mut VecDeque::new());
        let sender = inbox.clone();
        thread::spawn(move || sender.wake(2));
        inbox.listen();
        sync::poll(&poll_waker, true);
        assert_eq!(turn(&inbox, &poll_waker, false, &mut VecDeque::new()), [2]);
    });
}
