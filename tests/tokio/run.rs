//! `compat::tokio::run`, and what it does when its future ends.

use std::future::pending;
use std::io::Read;
use std::sync::mpsc;
use std::thread;

use aeloop::compat::tokio::run;
use futures::channel::oneshot;

use crate::common::*;
use crate::{let_the_loop_sleep, on_tokio};

fn in_time(test: fn()) {
    with_time_limit("`run`".into(), test);
}

#[test]
fn leftovers_are_dropped_while_tokio_is_still_there() {
    in_time(|| {
        let log = Log::new();
        let leftover = |name| {
            let uses_tokio = on_drop(with!(log => move || {
                // This panics once the runtime has gone.
                let _ = futures::FutureExt::now_or_never(tokio::time::sleep(LATE));
                log.push(name);
            }));
            async move { (tokio::time::sleep(LATE).await, uses_tokio).0 }
        };
        let output = run(async {
            aeloop::spawn(leftover("ours"));
            on_tokio(leftover("theirs"));
            let_the_loop_sleep().await;
            7
        });
        assert_eq!((output, log.take()), (7, vec!["ours", "theirs"]));
    });
}

#[test]
fn accepted_output_outlasts_the_second_of_a_drop_and_a_streaming_task_does_not_hold_it_up() {
    in_time(|| {
        let reader = run(async {
            let (stream, mut peer) = tcp_stream();
            let writer = stream.writer();
            writer.write_all(&pattern(MIB)).unwrap();
            let goodbye = on_drop(move || stream.writer().write_all(b"bye").unwrap());
            on_tokio(async move { (pending::<()>().await, goodbye).0 });

            let (mut endless, endless_peer) = tcp_stream();
            read_in_background(endless_peer);
            aeloop::spawn(
                async move { futures::io::copy(futures::io::repeat(0), &mut endless).await },
            );
            let_the_loop_sleep().await;
            thread::spawn(move || {
                thread::sleep(ms(1300));
                let mut bytes = Vec::new();
                peer.read_to_end(&mut bytes).map(|_| bytes)
            })
        });
        assert!(reader.join().unwrap().unwrap() == [pattern(MIB), b"bye".to_vec()].concat());
    });
}

/// Starts a blocking job that ends some time after a task of each runtime has been dropped.
async fn start_a_job_that_waits_for_both_sides(end: mpsc::Sender<()>) {
    let ((alive, dropped), (begin, begun)) = (mpsc::channel::<()>(), oneshot::channel());
    aeloop::spawn(with!(alive => async move { (pending::<()>().await, alive).0 }));
    tokio::spawn(async move { (pending::<()>().await, alive).0 });
    tokio::task::spawn_blocking(move || {
        begin.send(()).unwrap();
        dropped.recv().unwrap_err();
        thread::sleep(ms(200));
        end.send(())
    });
    begun.await.unwrap();
}

#[test]
fn it_waits_for_blocking_jobs_after_a_return_and_after_a_panic() {
    in_time(|| {
        let (end, ended) = mpsc::channel();
        run(start_a_job_that_waits_for_both_sides(end.clone()));
        ended.try_recv().unwrap();
        let panics = async {
            start_a_job_that_waits_for_both_sides(end).await;
            panic!("future")
        };
        assert_eq!(panic_text(|| run(panics)), "future");
        ended.try_recv().unwrap();
    });
}

#[test]
fn nesting_it_panics_and_leaves_the_outer_call_running() {
    in_time(|| {
        run(async {
            assert!(panic_text(|| run(async {})).contains("within a runtime"));
            aeloop::spawn(let_the_loop_sleep()).await.unwrap();
        });
    });
}
