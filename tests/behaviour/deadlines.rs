//! Deadlines from before the loop, and very many that were pushed back.

use std::thread;
use std::time::{Duration, Instant};

use aeloop::time::{interval_at, sleep_until};
use aeloop::{EventLoop, spawn};

use crate::common::*;

#[test]
fn an_instant_from_before_the_loop_is_kept_as_given() {
    each_builder(|builder| {
        let start = Instant::now() - ms(50);
        let el = builder.manual_clock(true).build().unwrap();
        assert_eq!(sleep_until(start).deadline(), start);

        let order = Log::new();
        for earlier in [1, 3, 2] {
            spawn(with!(order => async move {
                sleep_until(start - ms(earlier)).await;
                order.push(earlier);
            }));
        }
        el.run().unwrap();
        assert_eq!(order.take(), [3, 2, 1]);

        let mut ticks = interval_at(start, LATE);
        let offsets = [(); 3].map(|()| el.block_on(ticks.tick()) - start);
        assert_eq!(offsets, [Duration::ZERO, LATE, 2 * LATE]);
    });
}

const MANY: usize = 50_000;

/// Adds timers that are due after `first`, and pushes each back to `delay(index)`.
fn push_back(el: &EventLoop, first: Duration, delay: fn(usize) -> Duration) -> Log<usize> {
    let fired = Log::new();
    let add = |index| after(el, first, with!(fired => move |_| fired.push(index)));
    let timers: Vec<_> = (0..MANY).map(add).collect();
    for (index, timer) in timers.into_iter().enumerate() {
        assert!(el.reset_timer(timer, delay(index)));
    }
    fired
}

#[test]
fn many_timers_that_were_pushed_back_are_moved_over_several_turns_and_keep_their_order() {
    each_loop(|el| {
        let fired = push_back(&el, ms(0), |index| if index % 100 == 0 { ms(0) } else { LATE });
        let turns = turns_during(&el, || el.run_until_idle().unwrap());
        assert!((10..30).contains(&turns), "{turns} turns");
        assert_eq!(fired.take(), (0..MANY).step_by(100).collect::<Vec<_>>());
        assert_sleeps(&el);
    });
}

#[test]
fn many_timers_are_moved_before_their_old_deadline_so_that_others_are_not_held_up() {
    each_loop(|el| {
        let fired = push_back(&el, ms(600), |_| LATE);
        let behind = el.now() + ms(600);
        el.block_on(sleep_until(behind));
        let mark = Log::new();
        after(&el, ms(1), with!(mark => move |_| mark.push("due")));
        thread::sleep(ms(2));
        el.turn().unwrap();
        assert_eq!((mark.take(), fired.len()), (vec!["due"], 0));
    });
}

#[test]
fn a_few_old_deadlines_that_pass_before_their_batch_hold_no_timer_up() {
    each_loop(|el| {
        let _far_off = push_back(&el, LATE, |_| 2 * LATE);
        // This one has the last slot, so its batch is many turns away.
        let overdue = after(&el, ms(0), |_| panic!("it was pushed back"));
        assert!(el.reset_timer(overdue, LATE));
        let mark = Log::new();
        after(&el, ms(0), with!(mark => move |_| mark.push("due")));
        el.turn().unwrap();
        assert_eq!(mark.take(), ["due"]);
    });
}

#[test]
fn many_timers_that_are_far_off_or_have_gone_leave_the_loop_asleep() {
    each_loop(|el| {
        let fired = push_back(&el, LATE, |_| 2 * LATE);
        assert_sleeps(&el);
        assert_eq!(fired.len(), 0);
    });
    each_loop(|el| {
        for _ in 0..MANY {
            let timer = after(&el, ms(0), |_| unreachable!());
            assert!(el.reset_timer(timer, LATE) && el.cancel_timer(timer));
        }
        el.run_until_idle().unwrap();
        assert_eq!(el.next_timeout(), None);
    });
}

#[test]
fn under_a_manual_clock_one_turn_runs_all_that_is_due() {
    each_builder(|builder| {
        let el = builder.manual_clock(true).build().unwrap();
        let fired = push_back(&el, ms(1), |index| ms(2) + Duration::from_nanos(index as u64));
        el.advance(ms(10));
        assert_eq!(el.turn().unwrap(), MANY);
        assert_eq!(fired.take(), (0..MANY).collect::<Vec<_>>());
    });
}
