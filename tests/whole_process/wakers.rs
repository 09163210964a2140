//! A waker names its loop by a number, which the process gives out again.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use aeloop::{EventLoop, Handle};

use crate::common::*;

/// Spawns a task that never ends, and returns its waker after its first poll.
fn waker_of_an_idle_task(el: &Handle) -> Waker {
    let wakers = Log::new();
    el.spawn(poll_fn(with!(wakers => move |cx| {
        wakers.push(cx.waker().clone());
        Poll::<()>::Pending
    })));
    el.turn().unwrap();
    wakers.take().remove(0)
}

#[test]
fn a_waker_of_a_dropped_loop_does_not_disturb_the_next_loop() {
    in_child_process(|| {
        each_builder(|builder| {
            let stale = waker_of_an_idle_task(&builder.clone().build().unwrap());
            let el = builder.build().unwrap();
            waker_of_an_idle_task(&el);
            stale.wake_by_ref();
            el.run_until_idle().unwrap();
            assert_eq!(el.stats().task_polls, 1, "woken from outside a turn");
            after(&el, ms(0), move |_| stale.wake());
            el.run_until_idle().unwrap();
            assert_eq!(el.stats().task_polls, 1, "woken from a callback");
        });
    });
}

#[test]
fn a_loop_keeps_its_wakers_while_more_loops_come_and_go_than_can_exist_at_once() {
    in_child_process(|| {
        let el = EventLoop::new().unwrap();
        let waker = waker_of_an_idle_task(&el);
        let churn = || (0..=1 << 16).for_each(|_| drop(EventLoop::new().unwrap()));
        std::thread::spawn(churn).join().unwrap();
        waker.wake();
        el.run_until_idle().unwrap();
        assert_eq!(el.stats().task_polls, 2);
    });
}
