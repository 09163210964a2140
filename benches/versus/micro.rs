//! The workloads without sockets. Each is one future, run on every runtime.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};

use crate::report::median;
use crate::runtimes::{Runtime, on_runtime};

const MEASURE: Duration = Duration::from_millis(80);

thread_local!(static FINISHED: Cell<usize> = const { Cell::new(0) });

#[derive(Clone, Copy)]
pub enum Micro {
    Spawn,
    SpawnJoin,
    SelfWake,
    PingPong,
    ArmCancel { live: usize },
    Lateness,
    LatenessUnderLoad,
    RemoteWake,
}

pub fn run(micro: Micro, runtime: &str) -> f64 {
    on_runtime!(runtime, run_on(micro))
}

fn run_on<R: Runtime>(micro: Micro) -> f64 {
    match micro {
        Micro::Spawn => R::run(spawn::<R>()),
        Micro::SpawnJoin => R::run(time_tasks::<R, _>(1000, 1, || async {})),
        Micro::SelfWake => R::run(self_wake::<R>()),
        Micro::PingPong => R::run(ping_pong::<R>()),
        Micro::ArmCancel { live } => R::run(arm_cancel::<R>(live)),
        Micro::Lateness => R::run(lateness::<R>(Duration::from_millis(1), 51)),
        Micro::LatenessUnderLoad => R::run(lateness_under_load::<R>()),
        Micro::RemoteWake => R::run(remote_wake()),
    }
}

/// Repeats a batch of `operations` after one warm-up, and returns nanoseconds for each.
async fn time_per_operation(operations: usize, mut batch: impl AsyncFnMut()) -> f64 {
    batch().await;
    let (start, mut batches) = (Instant::now(), 0);
    while start.elapsed() < MEASURE {
        batch().await;
        batches += 1;
    }
    start.elapsed().as_nanos() as f64 / (batches * operations) as f64
}

/// Each batch spawns `count` tasks, joins them, and checks that each ran to its end.
async fn time_tasks<R: Runtime, F: Future + 'static>(
    count: usize,
    operations_each: usize,
    mut make: impl FnMut() -> F,
) -> f64 {
    let spawn = |future: F| {
        R::spawn(async {
            future.await;
            FINISHED.set(FINISHED.get() + 1);
        })
    };
    let mut handles = Vec::new();
    let batch = async || {
        handles.extend((0..count).map(|_| spawn(make())));
        for handle in handles.drain(..) {
            handle.await;
        }
        assert_eq!(FINISHED.take(), count);
    };
    time_per_operation(count * operations_each, batch).await
}

/// Detached tasks, the last of which wakes the spawner.
async fn spawn<R: Runtime>() -> f64 {
    thread_local!(static SPAWNER: Cell<Option<oneshot::Sender<()>>> = const { Cell::new(None) });
    let task = || async {
        FINISHED.set(FINISHED.get() + 1);
        if FINISHED.get() == 1000 {
            SPAWNER.take().unwrap().send(()).unwrap();
        }
    };
    let batch = async || {
        let (sender, all_finished) = oneshot::channel();
        SPAWNER.set(Some(sender));
        (0..1000).for_each(|_| R::detach(task()));
        all_finished.await.unwrap();
        assert_eq!(FINISHED.take(), 1000);
    };
    time_per_operation(1000, batch).await
}

/// Not `yield_now`, which on tokio waits for the driver.
fn wake_self(mut times: usize, mut work: impl FnMut()) -> impl Future<Output = ()> {
    poll_fn(move |cx| {
        if times == 0 {
            return Poll::Ready(());
        }
        times -= 1;
        work();
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

async fn self_wake<R: Runtime>() -> f64 {
    const WAKES: usize = 500;
    time_tasks::<R, _>(1000, WAKES, || wake_self(WAKES, || {})).await
}

async fn ping_pong<R: Runtime>() -> f64 {
    const TRIPS: usize = 1000;
    let pair = || {
        let ((ping, mut pings), (pong, mut pongs)) = (mpsc::unbounded(), mpsc::unbounded());
        R::detach(async move {
            while let Some(number) = pings.next().await {
                pong.unbounded_send(number).unwrap();
            }
        });
        async move {
            for number in 0..TRIPS {
                ping.unbounded_send(number).unwrap();
                assert_eq!(pongs.next().await, Some(number));
            }
        }
    };
    time_tasks::<R, _>(100, TRIPS, pair).await
}

/// Deadlines are spread over the same ten minutes for the live timers and the new ones.
async fn arm_cancel<R: Runtime>(live: usize) -> f64 {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut delay = move || Duration::from_millis(rng.u64(60_000..660_000));
    let delays: Vec<Duration> = (0..10_000).map(|_| delay()).collect();
    let mut sleeps: Vec<_> = (0..live).map(|_| Box::pin(R::sleep(delay()))).collect();
    for chunk in sleeps.chunks_mut(100) {
        for sleep in chunk {
            assert!(futures::poll!(sleep).is_pending());
        }
        wake_self(1, || {}).await;
    }
    let batch = async || {
        for &delay in &delays {
            assert!(futures::poll!(pin!(R::sleep(delay))).is_pending());
        }
        wake_self(1, || {}).await;
    };
    let result = time_per_operation(delays.len(), batch).await;
    std::mem::forget(sleeps);
    result
}

/// The median, in microseconds.
async fn lateness<R: Runtime>(delay: Duration, count: usize) -> f64 {
    let mut micros = Vec::new();
    for _ in 0..count {
        let start = Instant::now();
        R::sleep(delay).await;
        micros.push((start.elapsed().as_secs_f64() - delay.as_secs_f64()) * 1e6);
    }
    median(micros)
}

async fn lateness_under_load<R: Runtime>() -> f64 {
    let polls = Rc::new(Cell::new(0));
    let counter = Rc::clone(&polls);
    R::detach(wake_self(usize::MAX, move || {
        let start = Instant::now();
        while start.elapsed() < Duration::from_micros(50) {}
        counter.set(counter.get() + 1);
    }));
    let result = lateness::<R>(Duration::from_millis(10), 11).await;
    assert!(polls.get() > 100);
    result
}

/// Both sides block, so each round trip wakes a sleeping loop.
async fn remote_wake() -> f64 {
    let ((ping, pings), (pong, mut pongs)) = (mpsc::unbounded(), mpsc::unbounded());
    std::thread::spawn(move || {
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
