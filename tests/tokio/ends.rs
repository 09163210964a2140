//! How the bridge ends: by returning, by a panic, or by refusing to start.

use std::future::pending;
use std::sync::mpsc;
use std::thread;

use aeloop::EventLoop;
use aeloop::compat::tokio::{block_on, block_on_with};
use aeloop::time::sleep;
use futures::channel::oneshot;

use crate::common::*;
use crate::{bridged, let_the_loop_sleep, on_tokio, runtime};

#[test]
fn the_last_output_is_committed_and_sent_before_the_call_returns() {
    each_builder(|builder| {
        let el = builder.output_barrier(true).build().unwrap();
        let (stream, peer) = local_stream();
        let writer = stream.writer();
        block_on_with(&el, &runtime(), async { writer.write_all(b"one").unwrap() });
        assert_eq!(available(&peer), b"one");

        block_on(&el, async {
            let last_write = on_drop(with!(writer => move || writer.write_all(b" three").unwrap()));
            on_tokio(async move { (pending::<()>().await, last_write).0 });
            writer.write_all(b"two").unwrap();
        });
        assert_eq!(available(&peer), b"two three");
    });
}

#[test]
fn output_that_the_kernel_had_no_room_for_leaves_with_the_loop() {
    each_loop(|el| {
        let (stream, peer) = tcp_stream();
        block_on(&el, async move { stream.writer().write_all(&pattern(MIB)).unwrap() });
        let received = read_in_background(peer);
        assert_eq!(el.shutdown(LATE).unwrap(), 0);
        assert!(received.join().unwrap() == pattern(MIB));
    });
}

#[test]
fn the_tasks_of_both_sides_go_on_in_the_next_call_on_a_kept_runtime() {
    each_loop(|el| {
        let (runtime, (release, released)) = (runtime(), oneshot::channel::<()>());
        let theirs = runtime.spawn(async { (released.await, let_the_loop_sleep().await).0 });
        let ours = el.spawn(theirs);
        block_on_with(&el, &runtime, sleep(ms(1)));
        release.send(()).unwrap();
        block_on_with(&el, &runtime, ours).unwrap().unwrap().unwrap();

        // Nothing of the loop is left in the runtime.
        let turns = el.stats().turns;
        runtime.block_on(let_the_loop_sleep());
        assert_eq!((el.stats().turns, runtime.metrics().num_alive_tasks()), (turns, 0));
        block_on_with(&el, &runtime, sleep(ms(1)));
        thread::spawn(|| drop(runtime)).join().unwrap();
    });
}

/// Starts a blocking job of tokio's that cannot end until a task of the loop has run again.
async fn start_a_job_that_needs_the_loop() -> mpsc::Receiver<()> {
    let ((ask, asked), (answer, answered)) = (oneshot::channel(), mpsc::channel());
    let ((begin, begun), (end, ended)) = (oneshot::channel(), mpsc::channel());
    let (alive, tasks_dropped) = mpsc::channel::<()>();
    tokio::spawn(async move { (pending::<()>().await, alive).0 });
    aeloop::spawn(async move { answer.send(asked.await) });
    tokio::task::spawn_blocking(move || {
        begin.send(()).unwrap();
        tasks_dropped.recv().unwrap_err();
        ask.send(()).unwrap();
        answered.recv().unwrap().unwrap();
        end.send(())
    });
    begun.await.unwrap();
    ended
}

#[test]
fn the_loop_takes_turns_while_the_call_waits_for_a_blocking_job() {
    each_loop(|el| {
        block_on(&el, start_a_job_that_needs_the_loop()).try_recv().unwrap();

        let mut ended = None;
        let panics = async {
            ended = Some(start_a_job_that_needs_the_loop().await);
            panic!("future");
        };
        assert_eq!(panic_text(|| block_on(&el, panics)), "future");
        ended.unwrap().try_recv().unwrap();
    });
}

#[test]
fn idle_blocking_threads_bring_no_turn_after_the_runtime_has_gone() {
    each_loop(|el| {
        let mut sleeper = None;
        block_on(&el, async {
            sleeper = Some(el.spawn(tokio::time::sleep(LATE)));
            tokio::task::spawn_blocking(|| ()).await.unwrap();
            let_the_loop_sleep().await;
        });
        assert!(!sleeper.unwrap().is_finished());
    });
}

#[test]
fn a_panic_of_the_future_or_a_callback_unwinds_and_leaves_the_loop_usable() {
    each_loop(|el| {
        assert_eq!(panic_text(|| block_on(&el, async { panic!("future") })), "future");
        after(&el, ms(1), |_| panic!("timer"));
        assert_eq!(panic_text(|| block_on(&el, pending())), "timer");
        block_on(&el, let_the_loop_sleep());
        assert_sleeps(&el);
    });
}

#[test]
fn a_panic_of_a_task_goes_to_its_handle() {
    each_loop(|el| {
        block_on(&el, async {
            assert!(el.spawn(async { panic!("ours") }).await.unwrap_err().is_panic());
            assert!(tokio::spawn(async { panic!("theirs") }).await.unwrap_err().is_panic());
        });
    });
}

#[test]
fn nesting_it_panics_and_leaves_the_outer_call_running() {
    bridged(async |el| {
        let message = panic_text(|| block_on(el, async {}));
        assert!(message.contains("within a runtime"), "{message}");
        el.spawn(sleep(ms(1))).await.unwrap();
    });
}

#[test]
fn the_loops_own_block_on_nests_on_either_side() {
    bridged(async |el| {
        let nest = |el: aeloop::Handle| async move {
            let_the_loop_sleep().await;
            el.block_on(sleep(ms(1)));
            sleep(ms(1)).await;
        };
        nest(el.clone()).await;
        el.spawn(nest(el.clone())).await.unwrap();
        on_tokio(nest(el.clone())).await.unwrap();
    });
}

#[test]
fn a_runtime_without_io_is_refused() {
    each_loop(|el| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let message = panic_text(|| block_on_with(&el, &runtime, async {}));
        assert!(message.contains("enable_io"), "{message}");
        assert_sleeps(&el);
    });
}

#[test]
fn a_runtime_that_another_thread_is_running_is_refused() {
    each_loop(|el| {
        let (runtime, (stop, stopped)) = (runtime(), oneshot::channel::<()>());
        let (start, started) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| runtime.block_on(async { (start.send(()), stopped.await) }));
            started.recv().unwrap();
            let message = panic_text(|| block_on_with(&el, &runtime, pending()));
            drop(stop);
            assert!(message.contains("another thread"), "{message}");
        });
    });
}

#[test]
fn a_loop_that_is_dropped_before_or_meanwhile_is_named_as_the_cause() {
    each_loop(|el| {
        let handle = el.handle();
        let drops_it = async { (let_the_loop_sleep().await, drop(el), pending::<()>().await).2 };
        let meanwhile = panic_text(|| block_on(&handle, drops_it));
        for message in [meanwhile, panic_text(|| block_on(&handle, async {}))] {
            assert!(message.contains("shut down"), "{message}");
        }
    });
}

#[test]
fn a_loop_that_is_dropped_straight_after_an_empty_turn_is_named_as_the_cause() {
    each_loop(|el| {
        let handle = el.handle();
        let drops_it = async {
            let_the_loop_sleep().await;
            // The end of the last `Remote` brings a turn that has nothing to run.
            drop(el.remote());
            tokio::task::yield_now().await;
            drop(el);
            pending::<()>().await;
        };
        let message = panic_text(|| block_on(&handle, drops_it));
        assert!(message.contains("shut down"), "{message}");
    });
}

#[test]
fn it_makes_its_loop_current_among_several() {
    each_loop(|el| {
        let other = EventLoop::new().unwrap();
        block_on(&el, async { tokio::spawn(async { drop(aeloop::spawn(pending::<()>())) }).await })
            .unwrap();
        assert_eq!((el.stats().tasks, other.stats().tasks), (1, 0));
    });
}

#[test]
fn a_large_future_fits_the_stack() {
    each_loop(|el| {
        let large = async {
            let bytes = std::hint::black_box([7u8; 256 << 10]);
            sleep(ms(1)).await;
            bytes[9]
        };
        assert_eq!(block_on(&el, large), 7);
    });
}

#[test]
fn a_callbacks_panic_drops_the_future_before_the_wait_for_blocking_jobs() {
    async fn feeds_a_job() {
        let ((_feed, work), (begin, begun)) = (mpsc::channel::<()>(), oneshot::channel());
        tokio::task::spawn_blocking(move || (begin.send(()), work.recv()));
        begun.await.unwrap();
        after(&aeloop::Handle::current(), ms(1), |_| panic!("timer"));
        pending().await
    }
    each_loop(|el| {
        assert_eq!(panic_text(|| block_on(&el, feeds_a_job())), "timer");
        assert_eq!(panic_text(|| aeloop::compat::tokio::run(feeds_a_job())), "timer");
    });
}
