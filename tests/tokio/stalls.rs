//! tokio's time counts as busy, and a long stretch of it is a stall.

use std::thread;
use std::time::{Duration, Instant};

use aeloop::compat::tokio::{after_unpark, before_park, block_on, block_on_with};
use aeloop::{Builder, EventLoop, Handle, Report, Work};
use futures::AsyncReadExt;

use crate::common::*;
use crate::{on_tokio, runtime};

/// Far above what a busy machine adds to a short poll.
const THRESHOLD: Duration = Duration::from_millis(150);
const STALL: Duration = Duration::from_millis(160);

/// Builds a loop that logs the line of each stall's origin.
fn monitored(builder: Builder) -> (EventLoop, Log<u32>) {
    let lines = Log::new();
    let log = with!(lines => move |report: &Report| match report {
        Report::Stall { kind: Work::Tokio, duration, origin, .. } => {
            assert!(*duration >= THRESHOLD && origin.file() == file!());
            lines.push(origin.line());
        }
        other => panic!("unexpected report: {other}"),
    });
    (builder.stall_threshold(THRESHOLD).on_report(log).build().unwrap(), lines)
}

/// Stalls in a task that tokio's timer woke, then in the future, with a long sleep before each.
async fn stall_twice_between_sleeps(el: &Handle) {
    let stall = async || {
        tokio::time::sleep(STALL).await;
        thread::sleep(STALL);
    };
    let start = Instant::now();
    tokio::spawn(stall()).await.unwrap();
    stall().await;
    let stats = el.stats();
    assert!(stats.busy >= 2 * STALL && stats.idle <= start.elapsed() - 2 * STALL, "{stats:?}");
    assert!(stats.idle >= STALL, "{stats:?}");
}

#[test]
fn a_long_poll_is_busy_time_and_is_reported_with_the_bridges_caller() {
    each_builder(|builder| {
        let (el, lines) = monitored(builder);
        block_on(&el, stall_twice_between_sleeps(&el));
        assert_eq!(lines.take(), [line!() - 1; 2]);
    });
}

#[test]
fn the_park_hooks_give_a_callers_runtime_the_same() {
    each_builder(|builder| {
        let (el, lines) = monitored(builder);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().on_thread_park(before_park).on_thread_unpark(after_unpark);
        block_on_with(&el, &runtime.build().unwrap(), stall_twice_between_sleeps(&el));
        assert_eq!(lines.take(), [line!() - 1; 2]);
    });
}

#[test]
fn without_the_hooks_a_sleep_is_no_stall_and_a_task_that_the_loop_woke_is() {
    each_builder(|builder| {
        let (el, lines) = monitored(builder);
        block_on_with(&el, &runtime(), async {
            let (mut stream, peer) = local_stream();
            let task = on_tokio(async move {
                assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
                thread::sleep(STALL);
            });
            tokio::time::sleep(STALL).await;
            drop(peer);
            task.await.unwrap();
        });
        assert_eq!(lines.len(), 1);
    });
}

#[test]
fn short_polls_add_up_unless_tokio_sleeps_between_them() {
    each_builder(|builder| {
        let (el, lines) = monitored(builder);
        block_on(&el, async {
            for _ in 0..20 {
                thread::sleep(STALL / 20);
                // Long enough that tokio really sleeps, and so the loop could have run.
                tokio::time::sleep(ms(5)).await;
            }
            // A stretch that had gone on through those sleeps would be reported by this turn.
            el.spawn(async {}).await.unwrap();
            assert_eq!(lines.len(), 0);
            let short = |_| tokio::spawn(async { thread::sleep(STALL / 20) });
            futures::future::join_all((0..20).map(short)).await;
        });
        assert_eq!(lines.len(), 1);
    });
}
