//! `JoinSet` and `AbortHandle`.

use std::future::pending;
use std::sync::{Arc, mpsc};

use aeloop::task::JoinSet;
use aeloop::time::{sleep, timeout};

use crate::common::*;

#[test]
fn tasks_are_joined_in_the_order_they_finish() {
    each_builder(|builder| {
        let el = builder.manual_clock(true).build().unwrap();
        let nap = async |delay| (sleep(ms(delay)).await, delay).1;
        let mut set: JoinSet<_> = [30, 10, 20, 40].into_iter().map(nap).collect();
        assert!(set.try_join_next().is_none());
        assert!(el.block_on(timeout(ms(5), set.join_next())).is_err());
        assert_eq!(el.block_on(set.join_next()).unwrap().unwrap(), 10);
        el.block_on(sleep(ms(15)));
        assert_eq!((set.len(), set.try_join_next().unwrap().unwrap()), (3, 20));
        set.spawn_blocking(|| 0);
        assert_eq!(el.block_on(set.join_all()), [0, 30, 40]);
        assert!(el.block_on(JoinSet::<()>::new().join_next()).is_none());
    });
}

#[test]
fn a_set_reports_panics_and_aborts_one_by_one() {
    each_loop(|el| {
        let mut set = JoinSet::<()>::new();
        let waiting = set.spawn(pending());
        set.spawn(async { panic!("in the set") });
        assert!(el.block_on(set.join_next()).unwrap().unwrap_err().is_panic());
        waiting.abort();
        assert!(el.block_on(set.join_next()).unwrap().unwrap_err().is_cancelled());
        assert!(set.is_empty() && waiting.is_finished());

        set.spawn(pending());
        set.spawn(async { panic!("passed on") });
        assert_eq!(panic_text(|| drop(el.block_on(set.join_all()))), "passed on");
        el.run().unwrap();
    });
}

#[test]
fn dropping_or_shutting_down_aborts_and_detaching_does_not() {
    each_loop(|el| {
        let log = Log::new();
        let task = |name| {
            let guard = on_drop(with!(log => move || log.push(name)));
            async move { (pending::<()>().await, drop(guard)).0 }
        };
        let mut set = JoinSet::new();
        let detached = set.spawn(task("detached"));
        set.detach_all();
        set.spawn(task("shut down"));
        el.block_on(set.shutdown());
        assert_eq!((log.take(), set.len()), (vec!["shut down"], 0));
        set.spawn(task("dropped"));
        drop(set);
        el.run_until_idle().unwrap();
        assert_eq!(log.take(), ["dropped"]);

        let mut set = JoinSet::new();
        set.spawn(pending());
        set.detach_all();
        set.spawn(pending::<()>());
        detached.abort();
        el.run_until_idle().unwrap();
        assert_eq!(log.take(), ["detached"]);
        assert!(set.try_join_next().is_none());
    });
}

#[test]
fn a_set_outlives_its_loop() {
    each_loop(|el| {
        let (mut set, _current) = (JoinSet::<()>::new(), el.enter());
        set.spawn(pending());
        drop(el);
        set.spawn(pending());
        for _ in 0..2 {
            assert!(set.try_join_next().unwrap().unwrap_err().is_cancelled());
        }
    });
}

#[test]
fn an_abort_handle_never_reaches_a_later_task_in_its_slot() {
    each_loop(|el| {
        let mut first = el.spawn(async {});
        let stale = first.abort_handle();
        assert!(!stale.is_finished());
        el.run().unwrap();
        futures::executor::block_on(&mut first).unwrap();
        // More tasks than a waker can tell apart.
        for _ in 0..70_000 {
            let later = el.spawn(async {});
            stale.abort();
            first.abort_handle().abort();
            assert!(stale.is_finished());
            el.turn().unwrap();
            futures::executor::block_on(later).unwrap();
        }
    });
}

#[test]
fn joining_a_full_or_an_empty_set_yields() {
    const JOINS: usize = 20_000;
    for tasks in [JOINS, 0] {
        each_builder(move |builder| {
            let el = builder.build().unwrap();
            let mut set: JoinSet<()> = (0..tasks).map(|_| async {}).collect();
            el.run_until_idle().unwrap();
            let join = async {
                for _ in 0..JOINS {
                    assert_eq!(set.join_next().await.is_some(), tasks > 0);
                }
            };
            assert!(turns_during(&el, || el.block_on(join)) >= 4);
        });
    }
}

#[test]
fn only_shutdown_waits_for_a_job_that_is_running() {
    for is_joined_first in [false, true] {
        each_builder(move |builder| {
            let el = builder.max_blocking_threads(1).build().unwrap();
            let ((begin, begun), (finish, gate)) = (mpsc::channel(), mpsc::channel::<()>());
            let output = Arc::new(());
            let mut set = JoinSet::new();
            set.spawn_blocking(with!(output => move || {
                begin.send(()).unwrap();
                gate.recv().unwrap();
                output
            }));
            set.spawn_blocking(|| unreachable!("it was aborted before it began"));
            begun.recv().unwrap();
            if is_joined_first {
                set.abort_all();
                assert!(el.block_on(set.join_next()).unwrap().unwrap_err().is_cancelled());
            }
            assert!(el.block_on(timeout(ms(20), set.shutdown())).is_err());
            finish.send(()).unwrap();
            el.block_on(set.shutdown());
            assert_eq!(Arc::strong_count(&output), 1);
        });
    }
}
