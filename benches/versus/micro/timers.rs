//! The workloads of timers.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{time_per_operation, wake_self};
use crate::report::median;
use crate::runtimes::{Aeloop, Monoio, Runtime, Smol, Tokio};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Gives each its first poll, a few in each turn of the runtime.
async fn arm(sleeps: &mut [impl Future + Unpin]) {
    for chunk in sleeps.chunks_mut(100) {
        for sleep in chunk {
            assert!(futures::poll!(sleep).is_pending());
        }
        wake_self(1, || {}).await;
    }
}

/// Deadlines are spread over the same ten minutes for the live timers and the new ones.
pub async fn arm_cancel<R: Runtime>(live: usize) -> f64 {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut delay = move || Duration::from_millis(rng.u64(60_000..660_000));
    let delays: Vec<Duration> = (0..10_000).map(|_| delay()).collect();
    let mut sleeps: Vec<_> = (0..live).map(|_| Box::pin(R::sleep(delay()))).collect();
    arm(&mut sleeps).await;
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
pub async fn lateness<R: Runtime>(delay: Duration, count: usize) -> f64 {
    let mut micros = Vec::new();
    for _ in 0..count {
        let start = Instant::now();
        R::sleep(delay).await;
        micros.push((start.elapsed().as_secs_f64() - delay.as_secs_f64()) * 1e6);
    }
    median(micros)
}

pub async fn lateness_under_load<R: Runtime>() -> f64 {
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

/// Idle timeouts, of which the oldest is pushed back. Each reset reads the clock.
pub fn reset(live: usize, runtime: &str) -> f64 {
    match runtime {
        "aeloop" => Aeloop::run(reset_sleeps(live, aeloop::time::sleep, |sleep, deadline| {
            sleep.get_mut().reset(deadline);
        })),
        "tokio" => Tokio::run(reset_sleeps(live, tokio::time::sleep, |sleep, deadline| {
            sleep.reset(deadline.into());
        })),
        "monoio" => Monoio::run(reset_sleeps(live, monoio::time::sleep, |sleep, deadline| {
            sleep.reset(deadline.into());
        })),
        "smol" => Smol::run(reset_sleeps(live, smol::Timer::after, |sleep, deadline| {
            sleep.get_mut().set_at(deadline);
        })),
        "aeloop-callbacks" => Aeloop::run(async move {
            let el = aeloop::Handle::current();
            let mut ids: Vec<_> =
                (0..live).map(|_| el.add_timer(IDLE_TIMEOUT, |_, _| unreachable!())).collect();
            time_resets(&mut ids, |id| assert!(el.reset_timer(*id, IDLE_TIMEOUT))).await
        }),
        other => panic!("unknown runtime {other}"),
    }
}

async fn reset_sleeps<S: Future>(
    live: usize,
    sleep: impl Fn(Duration) -> S,
    reset: impl Fn(Pin<&mut S>, Instant),
) -> f64 {
    let mut sleeps: Vec<_> = (0..live).map(|_| Box::pin(sleep(IDLE_TIMEOUT))).collect();
    arm(&mut sleeps).await;
    let push_back = |sleep: &mut Pin<Box<S>>| reset(sleep.as_mut(), Instant::now() + IDLE_TIMEOUT);
    let result = time_resets(&mut sleeps, push_back).await;
    std::mem::forget(sleeps);
    result
}

/// The runtime takes a turn now and then, so work that a reset leaves for then is counted.
async fn time_resets<T>(timers: &mut [T], push_back: impl Fn(&mut T)) -> f64 {
    const PER_TURN: usize = 1000;
    let mut starts = (0..timers.len()).step_by(PER_TURN).cycle();
    let batch = async || {
        timers[starts.next().unwrap()..][..PER_TURN].iter_mut().for_each(&push_back);
        wake_self(1, || {}).await;
    };
    time_per_operation(PER_TURN, batch).await
}

/// A million sleeps share a deadline, and are all pushed back before it. Returns the longest gap
/// between two polls of a busy task, in microseconds, from the first reset until the old deadline
/// is well past. Work that the resets left for later shows as such a gap.
pub fn reset_gap(runtime: &str) -> f64 {
    match runtime {
        "aeloop" => Aeloop::run(longest_gap(aeloop::time::sleep_until, |sleep, deadline| {
            sleep.get_mut().reset(deadline);
        })),
        "tokio" => Tokio::run(longest_gap(
            |deadline| tokio::time::sleep_until(deadline.into()),
            |sleep, deadline| sleep.reset(deadline.into()),
        )),
        other => panic!("unknown runtime {other}"),
    }
}

async fn longest_gap<S: Future>(
    sleep_until: impl Fn(Instant) -> S,
    reset: impl Fn(Pin<&mut S>, Instant),
) -> f64 {
    let deadline = Instant::now() + Duration::from_secs(1);
    let mut sleeps: Vec<_> = (0..1_000_000).map(|_| Box::pin(sleep_until(deadline))).collect();
    arm(&mut sleeps).await;

    // The first to be armed is the last to be pushed back, so that it hides the others till then.
    let mut chunks = sleeps.rchunks_mut(100);
    let (mut longest, mut last_poll) = (Duration::ZERO, Instant::now());
    while last_poll < deadline + Duration::from_millis(300) {
        for sleep in chunks.next().into_iter().flatten() {
            reset(sleep.as_mut(), Instant::now() + IDLE_TIMEOUT);
        }
        wake_self(1, || {}).await;
        let now = Instant::now();
        longest = longest.max(now - last_poll);
        last_poll = now;
    }
    assert!(chunks.next().is_none(), "the resets took too long");
    std::mem::forget(sleeps);
    longest.as_secs_f64() * 1e6
}
