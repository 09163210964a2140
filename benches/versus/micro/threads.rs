//! The workloads with more than one thread. They use the load's core too.

use std::thread;
use std::time::Instant;

use futures::StreamExt;
use futures::channel::mpsc;

use super::time_per_operation;
use crate::runtimes::Runtime;

/// Both sides block, so each round trip wakes a sleeping loop.
pub async fn remote_wake() -> f64 {
    let ((ping, pings), (pong, mut pongs)) = (mpsc::unbounded(), mpsc::unbounded());
    thread::spawn(move || {
        crate::subject::move_to_load_core();
        futures::executor::block_on_stream(pings).try_for_each(|number| pong.unbounded_send(number))
    });
    let batch = async || {
        for number in 0..100 {
            ping.unbounded_send(number).unwrap();
            assert_eq!(pongs.next().await, Some(number));
        }
    };
    time_per_operation(100, batch).await
}

/// The channel is tokio's, which works on any runtime.
pub async fn cross_thread() -> f64 {
    const BATCH: usize = 1000;
    let (sender, mut numbers) = tokio::sync::mpsc::channel(256);
    thread::spawn(move || {
        crate::subject::move_to_load_core();
        (0..BATCH).cycle().try_for_each(|number| sender.blocking_send(number))
    });
    let batch = async || {
        for number in 0..BATCH {
            assert_eq!(numbers.recv().await, Some(number));
        }
    };
    time_per_operation(BATCH, batch).await
}

/// Four runtimes on four threads, in pairs across the two cores. Each task trades messages with
/// a task of the other runtime in its pair, so every wake comes from another thread.
pub fn many_loops<R: Runtime>() -> f64 {
    const PAIRS: usize = 2;
    const TASKS: usize = 256;
    const TRIPS: usize = 400;
    fn run_all<R: Runtime>(tasks: Vec<impl Future<Output = ()> + 'static>) {
        R::block_on(async {
            for handle in Vec::from_iter(tasks.into_iter().map(R::spawn)) {
                handle.await;
            }
        });
    }

    let start = Instant::now();
    thread::scope(|scope| {
        for _ in 0..PAIRS {
            let (mut askers, mut answerers) = (Vec::new(), Vec::new());
            for _ in 0..TASKS {
                let ((ping, mut pings), (pong, mut pongs)) = (mpsc::unbounded(), mpsc::unbounded());
                askers.push(async move {
                    for number in 0..TRIPS {
                        ping.unbounded_send(number).unwrap();
                        assert_eq!(pongs.next().await, Some(number));
                    }
                });
                answerers.push(async move {
                    while let Some(number) = pings.next().await {
                        pong.unbounded_send(number).unwrap();
                    }
                });
            }
            scope.spawn(|| run_all::<R>(askers));
            scope.spawn(|| {
                crate::subject::move_to_load_core();
                run_all::<R>(answerers);
            });
        }
    });
    start.elapsed().as_nanos() as f64 / (PAIRS * TASKS * TRIPS) as f64
}
