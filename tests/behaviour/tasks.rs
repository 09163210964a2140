//! Spawning, joining, aborting, panics, and the bridge to callbacks.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::io::Write;
use std::rc::Rc;
use std::task::Poll;

use aeloop::task::{JoinHandle, yield_now};
use aeloop::time::sleep;
use aeloop::{Handle, spawn};
use futures::channel::oneshot;

use crate::common::*;

#[test]
fn a_chain_of_wakes_takes_one_turn_and_a_yield_takes_the_next() {
    each_loop(|el| {
        let (first, mut last) = oneshot::channel();
        for _ in 0..6 {
            let (sender, receiver) = oneshot::channel();
            let previous = std::mem::replace(&mut last, receiver);
            el.spawn(async { sender.send(previous.await.unwrap_or(0) + 1) });
        }
        el.run_until_idle().unwrap();
        first.send(0).unwrap();
        assert_eq!(turns_during(&el, || assert_eq!(el.block_on(last), Ok(6))), 1);
        assert_eq!(turns_during(&el, || el.block_on(yield_now())), 2);
    });
}

#[test]
fn a_yield_waits_for_the_next_turn_even_if_the_task_is_woken() {
    each_loop(|el| {
        let wake_once = poll_fn(|cx| {
            cx.waker().wake_by_ref();
            Poll::Ready(())
        });
        let both = async { futures::join!(yield_now(), wake_once) };
        assert_eq!(turns_during(&el, || _ = el.block_on(both)), 2);
    });
}

#[test]
fn an_aborted_task_is_dropped_without_another_poll() {
    each_loop(|el| {
        let log = Log::new();
        let task = |name| {
            let guard = on_drop(with!(log => move || log.push(name)));
            el.spawn(async move { (pending::<()>().await, drop(guard)) })
        };
        let waiting = task("waiting");
        let finished = el.spawn(async { 1 });
        el.turn().unwrap();
        let unstarted = task("unstarted");
        waiting.abort();
        unstarted.abort();
        finished.abort();
        assert!(el.block_on(waiting).unwrap_err().is_cancelled());
        assert!(el.block_on(unstarted).unwrap_err().is_cancelled());
        assert_eq!(el.block_on(finished).unwrap(), 1);
        assert_eq!(log.take(), ["unstarted", "waiting"]);
    });
}

#[test]
fn a_task_can_abort_itself() {
    each_loop(|el| {
        let own = Rc::new(Cell::new(None::<JoinHandle<()>>));
        own.set(Some(el.spawn(with!(own => async move {
            own.take().unwrap().abort();
            pending().await
        }))));
        el.run().unwrap();
        assert_eq!(el.stats().tasks, 0);
    });
}

#[test]
fn a_panic_goes_to_the_join_handle_or_else_is_reported() {
    each_builder(|builder| {
        let (el, reports) = with_reports(builder);
        let error = el.block_on(spawn(async { panic!("joined") })).unwrap_err();
        assert!(error.is_panic() && error.to_string().contains("joined"));
        assert_eq!(*error.try_into_panic().unwrap().downcast::<&str>().unwrap(), "joined");
        assert_eq!(reports.len(), 0);

        spawn(async { panic!("detached") });
        spawn(async { on_drop(|| panic!("output")) });
        let never_awaited = spawn(async { panic!("never {}", "awaited") });
        el.run().unwrap();
        drop(never_awaited);
        let reports = reports.take();
        assert_eq!(reports.len(), 3);
        for (report, message) in reports.iter().zip(["detached", "output", "never awaited"]) {
            assert!(report.contains("tasks.rs") && report.ends_with(message), "{report}");
        }
    });
}

#[test]
fn a_detached_panic_can_unwind_out_of_the_loop() {
    each_builder(|builder| {
        let el = builder.propagate_panics(true).build().unwrap();
        spawn(async { panic!("detached") });
        let next = spawn(async { 1 });
        assert_eq!(panic_text(|| drop(el.run())), "detached");
        assert_eq!(el.block_on(next).unwrap(), 1);
    });
}

#[test]
fn a_stale_waker_does_not_poll_the_next_task_in_its_slot() {
    each_loop(|el| {
        let stale = el.block_on(poll_fn(|cx| Poll::Ready(cx.waker().clone())));
        el.spawn(pending::<()>());
        el.turn().unwrap();
        after(&el, ms(0), move |_| stale.wake());
        assert_eq!(el.turn().unwrap(), 1);
    });
}

#[test]
fn a_task_can_wake_one_on_another_loop_of_its_thread() {
    each_builder(|builder| {
        let (first, second) = (builder.clone().build().unwrap(), builder.build().unwrap());
        let (sender, receiver) = oneshot::channel();
        let waiting = first.spawn(receiver);
        first.turn().unwrap();
        second.block_on(async { sender.send(5).unwrap() });
        assert_eq!(first.block_on(waiting).unwrap(), Ok(5));
    });
}

#[test]
fn a_huge_future_fits_a_small_stack() {
    async fn huge() -> u8 {
        let bytes = [7; 256 << 10];
        yield_now().await;
        std::hint::black_box(&bytes)[1000]
    }
    each_loop(|el| assert_eq!(el.block_on(huge()), 7));
    each_loop(|el| assert_eq!(el.block_on(spawn(huge())).unwrap(), 7));
}

#[test]
fn a_task_awaits_what_its_own_callback_delivers() {
    each_loop(|el| {
        let (ours, mut theirs) = unix_pair();
        let delivered = el.block_on(async {
            let (sender, receiver) = oneshot::channel();
            let mut sender = Some(sender);
            let watch = Handle::current().watch(ours).unwrap();
            let handler = move |_: &Handle, watch: &aeloop::Watch<_>, _| {
                sender.take().unwrap().send(available(watch.get_ref())).unwrap();
                watch.remove();
            };
            watch.on_readable(handler).unwrap();
            sleep(ms(1)).await;
            theirs.write_all(b"bridge").unwrap();
            receiver.await
        });
        assert_eq!(delivered.unwrap(), b"bridge");
    });
}

#[test]
fn without_a_loop_the_panic_names_the_cure() {
    for text in [panic_text(|| drop(spawn(async {}))), panic_text(|| drop(sleep(LATE)))] {
        assert!(text.contains("`EventLoop::new()`") && text.contains("`block_on`"), "{text}");
    }
}

#[test]
fn a_nested_turn_neither_wakes_its_task_nor_loses_its_wake() {
    each_loop(|el| {
        let polls = Log::new();
        spawn(poll_fn(with!(polls => move |cx| {
            polls.push(());
            if polls.len() == 1 {
                cx.waker().wake_by_ref();
            }
            if polls.len() < 5 {
                spawn(async {});
                Handle::current().turn().unwrap();
            }
            Poll::<()>::Pending
        })));
        el.run_until_idle().unwrap();
        assert_eq!(polls.len(), 2);
    });
}

#[test]
fn a_join_handle_that_was_coerced_to_a_supertype_yields_the_output() {
    use aeloop::task::JoinHandle;
    each_loop(|el| {
        let task: JoinHandle<fn(&str) -> usize> = el.spawn(async { str::len as fn(&str) -> usize });
        let task: JoinHandle<fn(&'static str) -> usize> = task;
        assert_eq!(el.block_on(task).unwrap()("abc"), 3);
    });
}
