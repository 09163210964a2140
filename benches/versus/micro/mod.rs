//! The workloads without sockets. Each is one future, run on every runtime.

mod threads;
mod timers;

use std::cell::Cell;
use std::future::poll_fn;
use std::hint::black_box;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};

use crate::runtimes::{Runtime, on_runtime};
use timers::{arm_cancel, lateness, lateness_under_load};

const MEASURE: Duration = Duration::from_millis(80);
const TRIPS: usize = 1000;

thread_local!(static FINISHED: Cell<usize> = const { Cell::new(0) });

#[derive(Clone, Copy)]
pub enum Micro {
    Spawn,
    SpawnJoin,
    SpawnMixed,
    SelfWake,
    PingPong,
    LocalChannel,
    ArmCancel { live: usize },
    Reset { live: usize },
    ResetGap,
    Lateness,
    LatenessUnderLoad,
    RemoteWake,
    CrossThread,
    ManyLoops,
}

pub fn run(micro: Micro, runtime: &str) -> f64 {
    match micro {
        Micro::Reset { live } => timers::reset(live, runtime),
        Micro::ResetGap => timers::reset_gap(runtime),
        _ => on_runtime!(runtime, run_on(micro)),
    }
}

fn run_on<R: Runtime>(micro: Micro) -> f64 {
    match micro {
        Micro::Spawn => R::run(spawn::<R>()),
        Micro::SpawnJoin => R::run(time_tasks::<R, _>(1000, 1, || async {})),
        Micro::SpawnMixed => R::run(spawn_mixed::<R>()),
        Micro::SelfWake => R::run(self_wake::<R>()),
        Micro::PingPong => R::run(ping_pong::<R>()),
        Micro::LocalChannel => R::run(local_channel::<R>()),
        Micro::ArmCancel { live } => R::run(arm_cancel::<R>(live)),
        Micro::Lateness => R::run(lateness::<R>(Duration::from_millis(1), 51)),
        Micro::LatenessUnderLoad => R::run(lateness_under_load::<R>()),
        Micro::RemoteWake => R::run(threads::remote_wake()),
        Micro::CrossThread => R::run(threads::cross_thread()),
        Micro::ManyLoops => threads::many_loops::<R>(),
        Micro::Reset { .. } | Micro::ResetGap => {
            unreachable!("each runtime has its own call to reset")
        }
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

thread_local!(static SPAWNER: Cell<Option<oneshot::Sender<()>>> = const { Cell::new(None) });

/// The last of a batch of detached tasks wakes the spawner.
#[inline]
fn finish_one_of(count: usize) {
    FINISHED.set(FINISHED.get() + 1);
    if FINISHED.get() == count {
        SPAWNER.take().unwrap().send(()).unwrap();
    }
}

async fn time_detached(count: usize, spawn_all: impl Fn()) -> f64 {
    let batch = async || {
        let (sender, all_finished) = oneshot::channel();
        SPAWNER.set(Some(sender));
        spawn_all();
        all_finished.await.unwrap();
        assert_eq!(FINISHED.take(), count);
    };
    time_per_operation(count, batch).await
}

async fn spawn<R: Runtime>() -> f64 {
    time_detached(1000, || (0..1000).for_each(|_| R::detach(async { finish_one_of(1000) }))).await
}

async fn spawn_mixed<R: Runtime>() -> f64 {
    fn holding<const BYTES: usize>() -> impl Future<Output = ()> {
        let state = [1_u8; BYTES];
        async move {
            black_box(&state);
            finish_one_of(999);
        }
    }
    let one_of_each = |_| {
        R::detach(holding::<16>());
        R::detach(holding::<128>());
        R::detach(holding::<512>());
    };
    time_detached(999, || (0..333).for_each(one_of_each)).await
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

async fn local_channel<R: Runtime>() -> f64 {
    use local_channel::mpsc::channel;
    let pair = || {
        let ((ping, mut pings), (pong, mut pongs)) = (channel(), channel());
        R::detach(async move {
            while let Some(number) = pings.recv().await {
                pong.send(number).unwrap();
            }
        });
        async move {
            for number in 0..TRIPS {
                ping.send(number).unwrap();
                assert_eq!(pongs.recv().await, Some(number));
            }
        }
    };
    time_tasks::<R, _>(100, TRIPS, pair).await
}
