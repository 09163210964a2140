//! Each side uses the other, and the turn keeps its order.

use std::future::pending;
use std::io::Write;
use std::rc::Rc;
use std::thread;

use aeloop::compat::tokio::block_on;
use aeloop::time::{sleep, timeout};
use aeloop::{Flags, Handle};
use futures::channel::oneshot;
use futures::{AsyncReadExt, AsyncWriteExt, future};

use crate::common::*;
use crate::{bridged, let_the_loop_sleep, on_tokio};

async fn use_both_runtimes() -> thread::ThreadId {
    assert_eq!(aeloop::spawn(async { 1 }).await.unwrap(), 1);
    assert_eq!(tokio::spawn(async { 2 }).await.unwrap(), 2);
    sleep(ms(1)).await;
    tokio::time::sleep(ms(1)).await;
    assert_eq!(aeloop::task::spawn_blocking(|| 3).await.unwrap(), 3);
    assert_eq!(tokio::task::spawn_blocking(|| 4).await.unwrap(), 4);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut ours = aeloop::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let theirs = listener.accept().await.unwrap().0;
    ours.write_all(b"x").await.unwrap();
    assert_eq!(theirs.peek(&mut [0; 2]).await.unwrap(), 1);
    theirs.writable().await.unwrap();
    theirs.try_write(b"yz").unwrap();
    assert_eq!(ours.read(&mut [0; 3]).await.unwrap(), 2);
    thread::current().id()
}

#[test]
fn the_future_and_the_tasks_of_each_side_use_both_on_one_thread() {
    bridged(async |el| {
        let (ours, theirs) = (el.spawn(use_both_runtimes()), on_tokio(use_both_runtimes()));
        let threads = [use_both_runtimes().await, ours.await.unwrap(), theirs.await.unwrap()];
        assert_eq!(threads, [thread::current().id(); 3]);
    });
}

#[test]
fn whatever_tokio_adds_wakes_a_sleeping_loop() {
    type Addition = fn(&Handle, oneshot::Sender<()>);
    let additions: [Addition; 6] = [
        |el, done| drop(el.spawn(async { drop(done) })),
        |el, done| _ = after(el, ms(1), |_| drop(done)),
        |el, done| el.remote().post(|_| drop(done)).unwrap(),
        |el, done| {
            let mut done = Some(done);
            el.before_sleep(move |_| drop(done.take()));
        },
        |el, done| {
            let watch = el.watch(readable_pair().0).unwrap();
            watch.on_readable(move |_, watch, _| (watch.remove(), _ = &done).0).unwrap();
        },
        |el, done| {
            after(el, ms(1), |el| _ = after(el, ms(20), |_| drop(done)));
            // This nested turn takes the alarm, and leaves a timer that has none.
            el.process_events(Flags::TIMERS).unwrap();
        },
    ];
    bridged(async move |el| {
        for add in additions {
            let (done, is_done) = oneshot::channel();
            on_tokio(with!(el => async move {
                let_the_loop_sleep().await;
                add(&el, done);
            }));
            is_done.await.unwrap_err();
        }
    });
}

#[test]
fn a_task_of_tokio_or_another_thread_wakes_a_task_of_a_sleeping_loop() {
    bridged(async |el| {
        let wakes: [fn(oneshot::Sender<()>); 2] =
            [drop, |sender| drop(thread::spawn(|| drop(sender)))];
        for wake in wakes {
            let (sender, receiver) = oneshot::channel();
            tokio::spawn(async move { (let_the_loop_sleep().await, wake(sender)) });
            el.spawn(receiver).await.unwrap().unwrap_err();
        }
    });
}

#[test]
fn a_write_from_tokio_leaves_a_sleeping_loop() {
    bridged(async |_| {
        let (stream, peer) = local_stream();
        let peer = tokio::net::UnixStream::from_std(peer).unwrap();
        let_the_loop_sleep().await;
        stream.writer().write_all(b"x").unwrap();
        peer.readable().await.unwrap();
        assert_eq!(peer.try_read(&mut [0; 2]).unwrap(), 1);
    });
}

#[test]
fn all_that_a_poll_wakes_runs_before_the_next_hooks_and_flush() {
    with_many_descriptors(|| {
        // More than tokio runs between two of its own polls.
        const CLIENTS: usize = 150;

        async fn answer(mut stream: aeloop::net::UnixStream, log: Log) {
            while stream.read(&mut [0; 8]).await.unwrap() > 0 {
                log.push("request");
                stream.write_all(b"po").await.unwrap();
                stream.write_all(b"ng").await.unwrap();
            }
        }

        bridged(async |el| {
            let log = Log::new();
            let (mut streams, mut peers): (Vec<_>, Vec<_>) =
                (0..CLIENTS).map(|_| local_stream()).unzip();
            let in_the_future = Box::pin(answer(streams.pop().unwrap(), log.clone()));
            for stream in streams {
                on_tokio(answer(stream, log.clone()));
            }
            let driver = el.spawn(with!(el => async move {
            let_the_loop_sleep().await;
            while el.stats().control_calls < CLIENTS as u64 {
                let_the_loop_sleep().await;
            }
            el.before_sleep(with!(log => move |el| {
                assert!(matches!((log.len(), el.stats().sends as usize), (0 | CLIENTS, 0 | CLIENTS)));
            }));
            peers.iter_mut().for_each(|peer| peer.write_all(b"ping").unwrap());
            while el.stats().sends < CLIENTS as u64 {
                sleep(ms(1)).await;
            }
            assert!(peers.iter().all(|peer| available(peer) == b"pong"));
            assert_eq!(el.stats().events, CLIENTS as u64);
            peers
        }));
            future::select(driver, in_the_future).await;
        });
    });
}

/// Three slow tasks of tokio's each answer a request that came in the same poll. Returns how many
/// sends each saw when it began.
fn sends_seen_by_slow_tasks(builder: aeloop::Builder) -> Vec<u64> {
    let el = builder.flush_early(true).build().unwrap();
    let seen = Log::new();
    block_on(&el, async {
        let (streams, mut peers): (Vec<_>, Vec<_>) = (0..3).map(|_| local_stream()).unzip();
        let answer = |mut stream: aeloop::net::UnixStream| {
            on_tokio(with!(seen => async move {
                stream.read_exact(&mut [0]).await.unwrap();
                seen.push(Handle::current().stats().sends);
                thread::sleep(ms(2));
                stream.write_all(b"y").await.unwrap();
                pending::<()>().await;
            }))
        };
        let _tasks: Vec<_> = streams.into_iter().map(answer).collect();
        let_the_loop_sleep().await;
        for peer in &mut peers {
            peer.write_all(b"x").unwrap();
        }
        while el.stats().sends < 3 {
            let_the_loop_sleep().await;
        }
    });
    seen.take()
}

#[test]
fn flush_early_sends_between_the_tasks_that_a_poll_woke_unless_there_is_a_barrier() {
    each_builder(|builder| assert_eq!(sends_seen_by_slow_tasks(builder), [0, 1, 2]));
    each_builder(|builder| {
        assert_eq!(sends_seen_by_slow_tasks(builder.output_barrier(true)), [0, 0, 0]);
    });
}

#[test]
fn the_barrier_holds_what_a_task_of_tokio_writes() {
    each_builder(|builder| {
        let el = builder.output_barrier(true).build().unwrap();
        let (mut stream, peer) = local_stream();
        let peer = Rc::new(peer);
        let failing = el.before_sleep(Handle::hold_output);
        block_on(&el, async {
            let flushed = on_tokio(async move {
                stream.write_all(b"ok").await.unwrap();
                stream.flush().await.unwrap();
            });
            let_the_loop_sleep().await;
            assert!(available(&*peer).is_empty() && !flushed.is_finished());
            el.remove_hook(failing);
            after(&el, ms(1), |_| {});
            flushed.await.unwrap();
            assert_eq!(available(&*peer), b"ok");
        });
    });
}

#[test]
fn the_loop_rests_through_a_wait_on_either_side() {
    bridged(async |el| {
        let (mut stream, _peer) = local_stream();
        on_tokio(async move { stream.read(&mut [0]).await });
        after(el, LATE, |_| {});
        sleep(ms(30)).await;
        tokio::time::sleep(ms(30)).await;
        sleep(ms(1)).await;
        let stats = el.stats();
        assert!(stats.turns <= 12 && stats.idle >= ms(10), "{stats:?}");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn timers_are_never_early_and_need_none_of_tokios() {
    use std::time::{Duration, Instant};

    use aeloop::compat::tokio::block_on_with;

    each_loop(|el| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        block_on_with(&el, &runtime, async {
            for delay in [0, 100, 900, 1500].map(Duration::from_micros) {
                let (start, turns) = (Instant::now(), el.stats().turns);
                sleep(delay).await;
                assert!(start.elapsed() >= delay && el.stats().turns - turns <= 5);
            }
        });
    });
}

#[test]
fn a_manual_clock_jumps_once_both_sides_are_idle() {
    each_builder(|builder| {
        let el = builder.manual_clock(true).build().unwrap();
        block_on(&el, async {
            let start = aeloop::time::now();
            let busy = tokio::spawn(async {
                for _ in 0..500 {
                    tokio::task::yield_now().await;
                }
            });
            timeout(ms(1), busy).await.unwrap().unwrap();

            let hold = el.hold_clock();
            timeout(ms(1), tokio::time::sleep(ms(20))).await.unwrap();
            on_tokio(async move { (let_the_loop_sleep().await, drop(hold)) });
            timeout(LATE, pending::<()>()).await.unwrap_err();
            on_tokio(sleep(LATE)).await.unwrap();
            assert_eq!(aeloop::time::now() - start, 2 * LATE);
        });
    });
}

#[cfg(target_os = "linux")]
#[test]
fn waking_the_loop_from_tokio_makes_no_write_to_an_eventfd() {
    const ROUNDS: u64 = 100;
    let writes = || -> Option<u64> {
        let counts = std::fs::read_to_string("/proc/thread-self/io").ok()?;
        counts.lines().find_map(|line| line.strip_prefix("syscw: "))?.parse().ok()
    };
    bridged(async move |el| {
        // Not every kernel keeps this count.
        let Some(before) = writes() else { return };
        for _ in 0..ROUNDS {
            let (sender, receiver) = oneshot::channel::<()>();
            let task = el.spawn(receiver);
            tokio::spawn(async {
                for _ in 0..3 {
                    tokio::task::yield_now().await;
                }
                drop(sender);
            });
            task.await.unwrap().unwrap_err();
        }
        assert!(writes().unwrap() - before < ROUNDS / 10);
    });
}

#[test]
fn a_stall_does_not_time_out_what_reached_a_socket_of_tokios_in_time() {
    bridged(async |el| {
        let race = || async {
            let (ours, mut theirs) = unix_pair();
            let ours = tokio::net::UnixStream::from_std(ours).unwrap();
            let answer = timeout(ms(5), ours.readable());
            let stall = async {
                theirs.write_all(b"x").unwrap();
                thread::sleep(ms(10));
            };
            future::join(answer, stall).await.0.unwrap().unwrap();
        };
        race().await;
        el.spawn(race()).await.unwrap();
        on_tokio(race()).await.unwrap();
    });
}
