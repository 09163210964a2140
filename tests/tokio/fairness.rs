//! Neither side starves the other, and neither budget hangs the other's tasks.

use std::future::poll_fn;
use std::task::Poll;

use aeloop::compat::tokio::block_on;
use aeloop::time::sleep;
use futures::channel::oneshot;
use futures::future::{self, LocalBoxFuture};
use futures::{AsyncReadExt, AsyncWriteExt, FutureExt};
use tokio::task::coop::consume_budget;

use crate::common::*;
use crate::{bridged, on_tokio};

async fn forever(mut step: impl AsyncFnMut()) {
    loop {
        step().await;
    }
}

/// Futures that never wait for anything.
fn hogs() -> [LocalBoxFuture<'static, ()>; 5] {
    let (mut at_its_end, _) = local_stream();
    [
        forever(async || aeloop::task::yield_now().await).boxed_local(),
        forever(async || tokio::task::yield_now().await).boxed_local(),
        forever(async || consume_budget().await).boxed_local(),
        forever(async move || _ = at_its_end.read(&mut [0]).await).boxed_local(),
        poll_fn(|cx| (cx.waker().wake_by_ref(), Poll::Pending).1).boxed_local(),
    ]
}

async fn ordinary_work() {
    let (mut ours, theirs) = local_stream();
    let theirs = tokio::net::UnixStream::from_std(theirs).unwrap();
    sleep(ms(1)).await;
    tokio::time::sleep(ms(1)).await;
    consume_budget().await;
    ours.write_all(b"x").await.unwrap();
    theirs.readable().await.unwrap();
    drop(theirs);
    let _ = ours.read(&mut [0]).await;
}

async fn ordinary_work_on_both_sides() {
    let (ours, theirs) = (aeloop::spawn(ordinary_work()), on_tokio(ordinary_work()));
    ours.await.unwrap();
    theirs.await.unwrap();
}

#[test]
fn hogs_among_the_loops_tasks_starve_nobody() {
    bridged(async |el| {
        hogs().into_iter().chain(hogs()).for_each(|hog| drop(el.spawn(hog)));
        future::join(ordinary_work_on_both_sides(), ordinary_work()).await;
    });
}

#[test]
fn hogs_among_tokios_tasks_starve_nobody() {
    bridged(async |_| {
        hogs().into_iter().chain(hogs()).for_each(|hog| drop(on_tokio(hog)));
        future::join(ordinary_work_on_both_sides(), ordinary_work()).await;
    });
}

#[test]
fn a_hog_as_the_future_starves_nobody() {
    bridged(async |el| {
        for hog in hogs() {
            future::select(el.spawn(ordinary_work_on_both_sides()), hog).await;
        }
    });
}

#[test]
fn a_task_between_two_that_spend_tokios_budget_gets_its_share() {
    bridged(async |el| {
        el.spawn(forever(async || consume_budget().await));
        let modest = el.spawn(consume_budget());
        el.spawn(forever(async || consume_budget().await));
        modest.await.unwrap();
    });
}

#[test]
fn many_tasks_that_use_tokio_cost_a_poll_each() {
    const TASKS: u64 = 5000;
    bridged(async |el| {
        let tasks: Vec<_> = (0..TASKS).map(|_| el.spawn(consume_budget())).collect();
        for task in tasks {
            task.await.unwrap();
        }
        assert!(el.stats().task_polls < 2 * TASKS, "{:?}", el.stats());
    });
}

#[test]
fn tokios_budget_does_not_end_the_slice() {
    each_builder(|builder| {
        // A slice is then a count of polls, so a slow machine cannot end it.
        let el = builder.manual_clock(true).build().unwrap();
        let turns = Log::new();
        block_on(&el, async {
            let work = || {
                let el = el.handle();
                aeloop::spawn(with!(turns => async move {
                    for _ in 0..100 {
                        consume_budget().await;
                    }
                    turns.push(el.stats().turns);
                }))
            };
            future::join_all((0..1000).map(|_| work())).await;
        });
        let turns = turns.take();
        assert_eq!((turns.len(), turns.first()), (1000, turns.last()));
    });
}

#[test]
fn tokio_polls_its_sockets_between_long_turns() {
    bridged(async |el| {
        let (ours, theirs) = tokio::net::UnixStream::pair().unwrap();
        ours.writable().await.unwrap();
        let (sent, sent_in) = oneshot::channel();
        el.set_dont_wait(true);
        el.before_sleep(|_| std::thread::sleep(ms(1)));
        after(el, ms(5), move |el| {
            ours.try_write(b"x").unwrap();
            sent.send(el.stats().turns).unwrap();
        });
        theirs.readable().await.unwrap();
        assert!(el.stats().turns - sent_in.await.unwrap() <= 2);
    });
}

#[test]
fn inside_a_task_the_bridge_does_not_run_on_that_tasks_budget() {
    each_loop(|el| {
        let (mut at_its_end, _) = local_stream();
        let reads = async move {
            for _ in 0..1000 {
                assert_eq!(at_its_end.read(&mut [0]).await.unwrap(), 0);
            }
        };
        el.block_on(async { block_on(&el, reads) });
    });
}

#[test]
fn a_busy_future_does_not_starve_another_beside_it_in_the_main_future() {
    bridged(async |el| {
        let ((mut at_its_end, _), (mut ready, mut peer)) = (local_stream(), local_stream());
        std::io::Write::write_all(&mut peer, b"x").unwrap();
        let hog = forever(async || _ = at_its_end.read(&mut [0]).await).boxed_local();
        let turns = el.stats().turns;
        future::select(hog, ready.read(&mut [0])).await;
        assert!(el.stats().turns - turns < 5);
    });
}

#[test]
fn another_executor_inside_a_callback_finishes() {
    bridged(async |el| {
        let (mut stream, peer) = local_stream();
        after(el, ms(0), move |_| {
            (0..200).for_each(|_| futures::executor::block_on(stream.write_all(b"x")).unwrap());
        });
        sleep(ms(1)).await;
        aeloop::task::committed().await;
        assert_eq!(available(&peer).len(), 200);
    });
}
