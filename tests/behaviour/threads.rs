//! Wakers, `Remote` and the blocking pool across threads.

use std::cell::RefCell;
use std::collections::HashSet;
use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Poll, Waker};
use std::thread;

use aeloop::task::spawn_blocking;
use aeloop::{EventLoop, Handle};
use futures::channel::oneshot;

use crate::common::*;

#[test]
fn a_poll_begins_after_every_wake_from_two_threads() {
    const WAKES: usize = 2000;
    each_loop(|el| {
        let [sent, seen] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
        let mut threads = Vec::new();
        el.block_on(poll_fn(|cx| {
            while threads.len() < 2 {
                let waker = cx.waker().clone();
                threads.push(thread::spawn(with!(sent, seen => move || {
                    for round in 0..WAKES {
                        let mine = sent.fetch_add(1, SeqCst) + 1;
                        waker.wake_by_ref();
                        while round % 20 == 0 && seen.load(SeqCst) < mine {
                            thread::yield_now();
                        }
                    }
                })));
            }
            seen.store(sent.load(SeqCst), SeqCst);
            if seen.load(SeqCst) == 2 * WAKES { Poll::Ready(()) } else { Poll::Pending }
        }));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn many_wakes_from_outside_make_one_poll() {
    each_loop(|el| {
        let (sender, wakers) = mpsc::channel();
        el.spawn(poll_fn(move |cx| {
            (sender.send(cx.waker().clone()).unwrap(), Poll::<()>::Pending).1
        }));
        el.turn().unwrap();
        let waker = wakers.recv().unwrap();
        thread::spawn(move || (0..1000).for_each(|_| waker.wake_by_ref())).join().unwrap();
        el.run_until_idle().unwrap();
        assert_eq!(el.stats().task_polls, 2);
    });
}

#[test]
fn wakers_are_harmless_during_and_after_the_drop_of_their_loop() {
    each_builder(|builder| {
        let (sender, wakers) = mpsc::channel::<Waker>();
        let done = Arc::new(AtomicBool::new(false));
        let pest = thread::spawn(with!(done => move || {
            let mut all = Vec::new();
            while !done.load(SeqCst) {
                all.extend(wakers.try_iter());
                all.clone().into_iter().for_each(Waker::wake);
            }
        }));
        let drops = Log::new();
        for _ in 0..30 {
            let el = builder.clone().build().unwrap();
            let guard = on_drop(with!(drops => move || drops.push(thread::current().id())));
            el.spawn(with!(sender => async move {
                poll_fn(|cx| Poll::Ready(sender.send(cx.waker().clone()))).await.unwrap();
                (pending::<()>().await, drop(guard))
            }));
            el.block_on(aeloop::time::sleep(ms(1)));
        }
        done.store(true, SeqCst);
        pest.join().unwrap();
        assert_eq!(drops.take(), [thread::current().id(); 30]);
    });
}

#[test]
fn a_loop_a_socket_and_a_waker_may_die_with_their_thread_in_any_order() {
    type Slot = RefCell<Option<Box<dyn std::any::Any>>>;
    thread_local!(static FIRST: Slot = const { RefCell::new(None) });
    thread_local!(static SECOND: Slot = const { RefCell::new(None) });
    for (loop_slot, rest_slot) in [(&FIRST, &SECOND), (&SECOND, &FIRST)] {
        each_builder(move |builder| {
            let (backend, (sender, peers)) =
                (builder.build().unwrap().backend_name(), mpsc::channel());
            let backend = if backend.ends_with("re-arm") {
                aeloop::Backend::Rearm
            } else {
                aeloop::Backend::Native
            };
            let body = move || {
                [&FIRST, &SECOND].into_iter().for_each(|slot| slot.with(|_| ()));
                let el = EventLoop::builder().backend(backend).build().unwrap();
                let (stream, peer) = local_stream();
                let waker = el.block_on(poll_fn(|cx| Poll::Ready(cx.waker().clone())));
                let spawner = on_drop(|| drop(aeloop::spawn(async {})));
                el.spawn(async { (pending::<()>().await, drop(spawner)) });
                stream.writer().write_all(b"last words").unwrap();
                sender.send(peer).unwrap();
                rest_slot.set(Some(Box::new((stream, on_drop(|| waker.wake())))));
                loop_slot.set(Some(Box::new(el)));
            };
            thread::spawn(body).join().unwrap();
            assert_eq!(available(peers.recv().unwrap()), b"last words");
        });
    }
}

#[test]
fn a_timer_posted_from_afar_shortens_a_sleep_that_has_begun() {
    each_loop(|el| {
        let late = after(&el, LATE, |_| unreachable!());
        let (remote, (sleeping, asleep)) = (el.remote(), mpsc::channel());
        el.before_sleep(move |_| _ = sleeping.send(()));
        let poster = thread::spawn(move || {
            asleep.recv().unwrap();
            thread::sleep(ms(10));
            remote.post(|el| _ = after(el, ms(1), Handle::stop))
        });
        el.run().unwrap();
        poster.join().unwrap().unwrap();
        assert!(el.cancel_timer(late));
    });
}

#[test]
fn posts_run_in_order_and_a_remote_keeps_the_loop_running() {
    each_loop(|el| {
        let (remote, (sender, order)) = (el.remote(), mpsc::channel());
        let poster = thread::spawn(move || {
            thread::sleep(ms(10));
            for index in 0..1000 {
                remote.post(with!(sender => move |_| sender.send(index).unwrap())).unwrap();
            }
            remote.spawn(async move || sender.send(*std::rc::Rc::new(1000)).unwrap()).unwrap();
            thread::sleep(ms(10));
        });
        el.run().unwrap();
        assert!(order.try_iter().eq(0..=1000));
        poster.join().unwrap();
    });
}

#[test]
fn a_remote_stop_is_not_lost_before_the_run_and_fails_after_the_drop() {
    each_builder(|builder| {
        let (el, reports) = with_reports(builder);
        let remote = el.remote();
        remote.stop().unwrap();
        el.run().unwrap();
        remote.post(|_| unreachable!()).unwrap();
        drop(el);
        assert!(reports.take()[0].contains("posted from tests/behaviour/threads.rs"));
        assert!(remote.stop().unwrap_err().to_string().contains("shut down"));
    });
}

#[test]
fn the_pool_runs_jobs_side_by_side_up_to_its_bound() {
    each_builder(|builder| {
        let el = builder.max_blocking_threads(3).build().unwrap();
        let together = Arc::new(Barrier::new(3));
        let job = |_| {
            spawn_blocking(with!(together => move || (together.wait(), thread::current().id()).1))
        };
        let threads = el.block_on(futures::future::try_join_all((0..12).map(job))).unwrap();
        assert_eq!(HashSet::<_>::from_iter(threads).len(), 3);
    });
}

#[test]
fn the_pool_survives_a_panic_and_skips_aborted_jobs() {
    each_builder(|builder| {
        let el = builder.max_blocking_threads(1).build().unwrap();
        let (release, gate) = oneshot::channel::<()>();
        let first = spawn_blocking(|| panic!("{:?}", futures::executor::block_on(gate)));
        let ran = Arc::new(AtomicBool::new(false));
        let second = spawn_blocking(with!(ran => move || ran.store(true, SeqCst)));
        second.abort();
        assert!(el.block_on(second).unwrap_err().is_cancelled());
        drop(release);
        assert!(el.block_on(first).unwrap_err().to_string().contains("Canceled"));
        assert!(!el.block_on(spawn_blocking(move || ran.load(SeqCst))).unwrap());
    });
}

#[test]
fn counts_of_zero_are_refused_by_name() {
    let error = |builder: aeloop::Builder| builder.build().unwrap_err().to_string();
    assert!(error(EventLoop::builder().max_blocking_threads(0)).contains("max_blocking_threads"));
    assert!(error(EventLoop::builder().accepts_per_turn(0)).contains("accepts_per_turn"));
}

#[cfg(feature = "compat")]
#[test]
fn a_thread_bound_value_refuses_another_thread() {
    let bound = aeloop::compat::ThreadBound::new(std::rc::Rc::new(1));
    thread::scope(|scope| assert!(scope.spawn(|| **bound).join().is_err()));
    assert_eq!(*bound.into_inner(), 1);
}

#[test]
fn a_remote_stop_outlasts_a_block_on_and_ends_only_one_run() {
    each_loop(|el| {
        let (remote, log) = (el.remote(), Log::new());
        remote.stop().unwrap();
        el.block_on(async {});
        el.run().unwrap();
        after(&el, ms(5), with!(log => move |el| (log.push("timer"), el.stop()).1));
        el.before_sleep(|el| drop(el.spawn(async {})));
        el.run().unwrap();
        assert_eq!(log.take(), ["timer"]);
    });
}
