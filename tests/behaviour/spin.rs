//! `spin_before_sleep`. A spin of an hour shows that whatever ends a wait also ends a spin.

use std::io::Write;
use std::thread;
use std::time::Instant;

use aeloop::time::sleep;
use futures::AsyncReadExt;
use futures::channel::oneshot;

use crate::common::*;

#[test]
fn a_spin_serves_timers_and_is_one_idle_turn() {
    each_builder(|builder| {
        let el = builder.spin_before_sleep(LATE).build().unwrap();
        let rounds = Log::new();
        el.before_sleep(with!(rounds => move |_| rounds.push(())));
        let start = Instant::now();
        assert_sleeps(&el);
        assert!(start.elapsed() >= ms(30));
        assert_eq!(rounds.len() as u64, el.stats().turns);
        el.block_on(sleep(ms(200)));
        assert!(el.stats().idle >= ms(100), "{:?}", el.stats());
    });
}

#[test]
fn a_spin_serves_input_wakes_from_other_threads_and_a_stop() {
    each_builder(|builder| {
        let el = builder.spin_before_sleep(LATE).build().unwrap();
        let (mut stream, mut peer) = local_stream();
        let ((sender, receiver), remote) = (oneshot::channel(), el.remote());
        let (go_on, next_step) = std::sync::mpsc::channel();
        let other = thread::spawn(move || {
            let wait = || next_step.recv().map(|()| thread::sleep(ms(5))).unwrap();
            wait();
            peer.write_all(b"x").unwrap();
            wait();
            sender.send(()).unwrap();
            wait();
            remote.post(|el| el.stop()).unwrap();
            remote
        });
        el.block_on(async {
            go_on.send(()).unwrap();
            stream.read_exact(&mut [0]).await.unwrap();
            go_on.send(()).unwrap();
            receiver.await.unwrap();
        });
        el.spawn(async move { go_on.send(()).unwrap() });
        el.run().unwrap();
        other.join().unwrap();
        assert!(el.stats().turns < 20);
    });
}

/// How often this thread has blocked.
#[cfg(target_os = "linux")]
fn blocks() -> libc::c_long {
    // SAFETY: all zeros are a valid `rusage`, and the pointer is valid for the call.
    unsafe {
        let mut usage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &mut usage), 0);
        usage.ru_nvcsw
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_loop_blocks_only_after_its_spin_or_after_a_turn_without_work() {
    const WAITS: libc::c_long = 20;
    for (spin, is_idle, spins) in [(LATE, false, true), (LATE, true, false), (ms(1), false, false)]
    {
        each_builder(move |builder| {
            let el = builder.spin_before_sleep(spin).build().unwrap();
            let before = blocks();
            for _ in 0..WAITS {
                if is_idle {
                    assert_eq!(el.turn().unwrap(), 0);
                }
                after(&el, ms(15), |_| {});
                assert_eq!(el.process_events(aeloop::Flags::FULL_TURN).unwrap(), 1);
            }
            let blocked = blocks() - before;
            assert_eq!(blocked < WAITS / 2, spins, "{blocked} blocks with a spin of {spin:?}");
        });
    }
}

#[test]
fn neither_a_hosts_turn_nor_a_manual_clock_spins() {
    each_builder(|builder| {
        let el = builder.spin_before_sleep(LATE).manual_clock(true).build().unwrap();
        el.spawn(async {});
        assert_eq!((el.turn().unwrap(), el.turn().unwrap()), (1, 0));
        let start = el.now();
        el.block_on(sleep(2 * LATE));
        assert_eq!(el.now() - start, 2 * LATE);
    });
    // A manual clock alone prevents a spin, so the host's turn is tried on the real one too.
    each_builder(|builder| {
        let el = builder.spin_before_sleep(LATE).build().unwrap();
        el.spawn(std::future::pending::<()>());
        assert_eq!((el.turn().unwrap(), el.turn().unwrap()), (1, 0));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn under_a_manual_clock_a_wait_for_input_blocks_at_once() {
    use std::io::Read;

    const WAITS: libc::c_long = 20;
    each_builder(|builder| {
        let el = builder.spin_before_sleep(LATE).manual_clock(true).build().unwrap();
        let (mut stream, mut peer) = local_stream();
        peer.set_nonblocking(false).unwrap();
        let other = thread::spawn(move || {
            for _ in 0..WAITS {
                peer.read_exact(&mut [0]).unwrap();
                thread::sleep(ms(15));
                peer.write_all(b"x").unwrap();
            }
        });
        let before = blocks();
        el.block_on(async {
            for _ in 0..WAITS {
                stream.writer().write_all(b"?").unwrap();
                stream.read_exact(&mut [0]).await.unwrap();
            }
        });
        let blocked = blocks() - before;
        other.join().unwrap();
        assert!(blocked >= WAITS / 2, "{blocked} blocks");
    });
}
