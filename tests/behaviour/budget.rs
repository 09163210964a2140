//! The budget is fair among the futures of one task, and still bounds the task.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;

use aeloop::net::UdpSocket;
use aeloop::task::yield_now;
use aeloop::{EventLoop, Handle};
use futures::future::{LocalBoxFuture, join_all, select_all};
use futures::stream::{self, FuturesUnordered};
use futures::{AsyncReadExt, AsyncWriteExt, FutureExt, StreamExt, executor};

use crate::common::*;

type Work = LocalBoxFuture<'static, ()>;

/// Operations that never wait, and their count.
#[derive(Clone)]
struct Sender(Rc<(UdpSocket, std::net::UdpSocket, Cell<u64>)>);

impl Sender {
    fn new() -> Self {
        let sink = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        Self(Rc::new((UdpSocket::bind("127.0.0.1:0").unwrap(), sink, Cell::new(0))))
    }

    fn sent(&self) -> u64 {
        self.0.2.get()
    }

    fn send(&self, count: u64) -> Work {
        let shared = Rc::clone(&self.0);
        Box::pin(async move {
            let (socket, sink, sent) = &*shared;
            let target = sink.local_addr().unwrap();
            for _ in 0..count {
                socket.send_to(b"x", target).await.unwrap();
                sent.set(sent.get() + 1);
            }
        })
    }

    fn hog(&self) -> Work {
        self.send(u64::MAX)
    }
}

/// Polls them all, in order, with the caller's waker.
fn in_order(futures: Vec<Work>) -> Work {
    select_all(futures).map(drop).boxed_local()
}

fn unordered(futures: Vec<Work>) -> Work {
    FuturesUnordered::from_iter(futures).count().map(drop).boxed_local()
}

fn nested(futures: Vec<Work>, outer: fn(Vec<Work>) -> Work, inner: fn(Vec<Work>) -> Work) -> Work {
    let mut groups = [vec![], vec![], vec![]];
    futures.into_iter().enumerate().for_each(|(index, work)| groups[index % 3].push(work));
    outer(groups.into_iter().filter(|group| !group.is_empty()).map(inner).collect())
}

const COMBINATORS: [fn(Vec<Work>) -> Work; 7] = [
    in_order,
    unordered,
    |futures| join_all(futures).map(drop).boxed_local(),
    |futures| stream::iter(futures).buffer_unordered(usize::MAX).count().map(drop).boxed_local(),
    |futures| nested(futures, unordered, in_order),
    |futures| nested(futures, in_order, unordered),
    |futures| nested(futures, unordered, unordered),
];

fn run_for(el: &Handle, turns: usize, work: Work) {
    let task = el.spawn(work);
    (0..turns).for_each(|_| _ = el.turn().unwrap());
    task.abort();
    el.run_until_idle().unwrap();
}

#[test]
fn every_busy_future_of_a_task_keeps_going_and_the_task_still_yields() {
    with_many_descriptors(|| {
        each_loop(|el| {
            for (index, combine) in COMBINATORS.into_iter().enumerate() {
                for width in [2, 3, 20, 34, 68] {
                    let senders: Vec<_> = (0..width).map(|_| Sender::new()).collect();
                    let task = el.spawn(combine(senders.iter().map(Sender::hog).collect()));
                    let turns = 2 + width / 5;
                    for _ in 0..3 {
                        senders.iter().for_each(|sender| sender.0.2.set(0));
                        (0..turns).for_each(|_| _ = el.turn().unwrap());
                        let sent: Vec<_> = senders.iter().map(Sender::sent).collect();
                        assert!(!sent.contains(&0), "combinator {index}: {sent:?}");
                        assert!(sent.iter().sum::<u64>() <= turns * (256 + 8 * width));
                    }
                    task.abort();
                }
            }
        });
    });
}

#[test]
fn a_future_gets_on_after_one_that_spends_just_the_whole_budget() {
    each_loop(|el| {
        for burst in 125..=135 {
            let (busy, other) = (Sender::new(), Sender::new());
            let bursts =
                stream::repeat(()).for_each(move |()| busy.send(burst).then(|()| yield_now()));
            run_for(&el, 8, in_order(vec![bursts.boxed_local(), other.send(1)]));
            assert_eq!(other.sent(), 1, "beside bursts of {burst}");
        }
    });
}

#[test]
fn a_biased_select_reaches_its_second_stream() {
    each_loop(|el| {
        let ((mut at_eof, _), (mut orders, peer)) = (local_stream(), local_stream());
        std::io::Write::write_all(&mut &peer, b"x").unwrap();
        let (mut first, mut second) = ([0], [0]);
        let reads = async {
            loop {
                futures::select_biased! {
                    _ = at_eof.read(&mut first).fuse() => {}
                    _ = orders.read(&mut second).fuse() => break,
                }
            }
        };
        assert_eq!(turns_during(&el, || el.block_on(reads)), 1);
    });
}

#[test]
fn a_loop_around_a_select_of_any_width_yields() {
    each_loop(|el| {
        for (width, wrap) in [(2, 0), (2, 1), (300, 0), (300, 1), (700, 1)] {
            let sender = Sender::new();
            let selects = stream::repeat(sender.clone())
                .for_each(move |sender| in_order((0..width).map(|_| sender.send(1)).collect()));
            run_for(&el, 1, COMBINATORS[wrap](vec![selects.boxed_local()]));
            assert!((128..256 + 20 * width).contains(&sender.sent()), "{}", sender.sent());
        }
    });
}

#[test]
fn a_lone_future_makes_128_calls_or_4096_buffered_writes_in_a_turn() {
    each_loop(|el| {
        let sender = Sender::new();
        run_for(&el, 3, sender.hog());
        assert_eq!(sender.sent(), 3 * 128);
        let (mut stream, _peer) = local_stream();
        run_for(&el, 1, Box::pin(async move { while stream.write(b"x").await.is_ok() {} }));
        assert_eq!(el.stats().writes, 4096);
    });
}

#[test]
fn ready_futures_cost_a_few_polls_each() {
    const MEMBERS: u64 = 5000;
    each_loop(|el| {
        let join_in_order = |futures: Vec<Work>| {
            let mut futures: Vec<_> =
                futures.into_iter().map(futures::future::maybe_done).collect();
            poll_fn(move |cx| {
                let left = futures
                    .iter_mut()
                    .filter_map(|work| work.poll_unpin(cx).is_pending().then_some(()));
                if left.count() == 0 { ().into() } else { std::task::Poll::Pending }
            })
            .boxed_local()
        };
        for combine in [join_in_order, unordered, COMBINATORS[3], COMBINATORS[6]] {
            let (sender, polls) = (Sender::new(), Log::new());
            let counted = |_| {
                let mut send = sender.send(1);
                poll_fn(with!(polls => move |cx| (polls.push(()), send.poll_unpin(cx)).1))
            };
            el.block_on(combine((0..MEMBERS).map(counted).map(FutureExt::boxed_local).collect()));
            assert_eq!(sender.sent(), MEMBERS);
            assert!((polls.len() as u64) < 3 * MEMBERS, "{} polls", polls.len());
        }
    });
}

#[test]
fn idle_futures_beside_a_busy_one_are_polled_twice_a_turn() {
    each_loop(|el| {
        let (polls, (mut stream, _peer)) = (Log::new(), local_stream());
        let idle = with!(polls => async move {
            let mut buffer = [0];
            let mut read = pin!(stream.read(&mut buffer));
            poll_fn(|cx| (polls.push(()), read.as_mut().poll(cx)).1).await.unwrap();
        });
        run_for(&el, 5, in_order(vec![Sender::new().hog(), idle.boxed_local()]));
        assert_eq!(polls.len(), 10);
    });
}

fn send_through_another_executor(sender: &Sender) {
    (0..300).for_each(|_| executor::block_on(sender.send(1)));
    executor::block_on(sender.send(1000));
    executor::block_on(unordered((0..700).map(|_| sender.send(1)).collect()));
}

#[test]
fn another_executor_inside_a_task_finishes() {
    each_loop(|el: EventLoop| {
        let sender = Sender::new();
        el.block_on(async { send_through_another_executor(&sender) });
        assert_eq!(sender.sent(), 2000);

        let after_a_refusal = with!(sender => async move {
            sender.send(1).await;
            send_through_another_executor(&sender);
        });
        el.block_on(in_order(vec![Sender::new().hog(), after_a_refusal.boxed_local()]));
        assert_eq!(sender.sent(), 4001);
    });
}

#[test]
fn a_task_that_uses_another_executor_still_yields_at_its_own_awaits() {
    each_loop(|el| {
        let sender = Sender::new();
        let both = stream::repeat(sender.clone()).for_each(|sender| {
            executor::block_on(sender.send(1));
            sender.send(1)
        });
        run_for(&el, 2, both.boxed_local());
        assert!(sender.sent() > 128);
    });
}

#[test]
fn a_task_that_aborts_itself_is_not_polled_for_a_share() {
    each_loop(|el| {
        let (sender, own) = (Sender::new(), Rc::new(Cell::new(None::<aeloop::task::AbortHandle>)));
        let task = el.spawn(with!(sender, own => async move {
            own.take().unwrap().abort();
            sender.hog().await;
        }));
        own.set(Some(task.abort_handle()));
        assert!(el.block_on(task).unwrap_err().is_cancelled());
        assert_eq!(sender.sent(), 127);
    });
}

#[test]
fn a_second_loop_inside_a_task_finishes_on_the_first_ones_sockets() {
    each_loop(|el| {
        let sender = Sender::new();
        el.block_on(async { EventLoop::new().unwrap().block_on(sender.send(1000)) });
        assert_eq!(sender.sent(), 1000);
    });
}

#[test]
fn a_loop_on_a_sleep_that_has_ended_yields_and_every_poll_is_counted() {
    each_loop(|el| {
        let mut sleep = aeloop::time::sleep(ms(0));
        let mut work = pin!(async {
            for _ in 0..20_000 {
                (&mut sleep).await;
            }
        });
        let mut polls = 0;
        el.block_on(poll_fn(|cx| {
            polls += 1;
            work.as_mut().poll(cx)
        }));
        assert!(el.stats().turns >= 5 && polls > el.stats().turns, "{:?}", el.stats());
        assert_eq!(el.stats().task_polls, polls);
    });
}

#[test]
fn a_loop_on_a_writers_wait_or_on_a_failing_write_with_yields() {
    async fn assert_yields(el: &Handle, mut wait: impl AsyncFnMut()) {
        let before = el.stats().turns;
        for _ in 0..10_000 {
            wait().await;
        }
        assert!(el.stats().turns > before);
    }
    each_loop(|el| {
        el.block_on(async {
            let (stream, _peer) = local_stream();
            let writer = stream.writer();
            assert_yields(&el, async || writer.flushed().await.unwrap()).await;
            writer.abort();
            assert_yields(&el, async || drop(writer.flushed().await)).await;
            assert_yields(&el, async || drop(writer.closed().await)).await;
            assert_yields(&el, async || drop(stream.write_with(|_| Ok(())).await)).await;
            drop(stream);
            assert_yields(&el, async || drop(writer.closed().await)).await;
        });
    });
}
