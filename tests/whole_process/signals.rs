//! Subscribing to signals, and being interrupted by them.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use aeloop::signal::{SignalKind, signal};
use aeloop::{EventLoop, Handle, spawn};
use futures::StreamExt;

use crate::common::*;

fn raise(kind: SignalKind) {
    // SAFETY: `raise` takes any number.
    assert_eq!(unsafe { libc::raise(kind.as_raw_value()) }, 0);
}

#[test]
fn a_signal_reaches_every_callback_and_stream_that_asked_for_it() {
    in_child_process(|| {
        each_loop(|el| {
            let (log, kind) = (Log::new(), SignalKind::user_defined1());
            let callback = el.on_signal(kind, with!(log => move |_| log.push("callback"))).unwrap();
            el.on_signal(SignalKind::hangup(), |_| unreachable!()).unwrap();
            let mut stream = signal(kind).unwrap();
            raise(kind);
            raise(kind);
            assert_eq!(el.block_on(stream.next()), Some(()));
            assert_sleeps(&el);
            assert_eq!(log.take(), ["callback"]);

            callback.remove();
            after(&el, ms(1), move |_| raise(kind));
            assert_eq!((el.block_on(stream.recv()), log.len()), (Some(()), 0));
            for number in [libc::SIGKILL, libc::SIGSEGV, 0, -1, 9999] {
                let error = signal(SignalKind::from_raw(number)).unwrap_err();
                assert_eq!(error.to_string(), format!("signal {number} cannot be handled"));
            }
            drop(el);
            assert_eq!(futures::executor::block_on(stream.recv()), None);
        });
    });
}

#[test]
fn a_storm_of_signals_neither_fails_nor_shortens_a_wait() {
    in_child_process(|| {
        each_loop(|el| {
            // Leaves a handler installed, so that each signal only interrupts.
            drop(signal(SignalKind::user_defined2()).unwrap());
            // SAFETY: it has no preconditions.
            let (target, done) =
                (unsafe { libc::pthread_self() } as usize, Arc::new(AtomicBool::new(false)));
            let storm = std::thread::spawn(with!(done => move || {
                while !done.load(SeqCst) {
                    // SAFETY: the target thread joins this one, so it is alive.
                    unsafe { libc::pthread_kill(target as libc::pthread_t, libc::SIGUSR2) };
                    std::thread::sleep(ms(1));
                }
            }));
            while el.stats().turns < 10 {
                let start = Instant::now();
                after(&el, ms(50), move |_| assert!(start.elapsed() >= ms(50)));
                el.run().unwrap();
            }
            let (start, (quiet, _peer)) = (Instant::now(), unix_pair());
            assert!(aeloop::wait(quiet, aeloop::Ready::READABLE, ms(20)).unwrap().is_empty());
            assert!(start.elapsed() >= ms(20));
            done.store(true, SeqCst);
            storm.join().unwrap();
        });
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_child_process_inherits_no_mask_and_no_descriptor() {
    use aeloop::net::TcpListener;

    let probe = || {
        let script = "grep -E 'SigBlk|SigIgn' /proc/self/status; ls /proc/self/fd";
        String::from_utf8(
            std::process::Command::new("sh").args(["-c", script]).output().unwrap().stdout,
        )
        .unwrap()
    };
    in_child_process(|| {
        each_builder(move |builder| {
            let (before, el) = (probe(), builder.build().unwrap());
            el.on_signal(SignalKind::terminate(), Handle::stop).unwrap();
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let _client = el
                .block_on(aeloop::net::TcpStream::connect(listener.local_addr().unwrap()))
                .unwrap();
            let _held = (el.block_on(listener.accept()).unwrap(), el.poll_fd());
            assert!(before.contains("SigBlk"));
            assert_eq!(probe(), before);
        });
    });
}

#[test]
fn a_forked_child_can_make_its_own_loop_and_leaves_the_parent_intact() {
    in_child_process(|| {
        each_builder(|builder| {
            let (el, log) = (builder.build().unwrap(), Log::new());
            el.on_signal(SignalKind::terminate(), with!(log => move |_| log.push("signal")))
                .unwrap();
            let ((ours, mut theirs), (stream, peer)) = (unix_pair(), local_stream());
            let watch = el.watch(ours).unwrap();
            watch
                .on_readable(with!(log => move |_, watch, _| (log.push("read"), watch.remove()).0))
                .unwrap();
            stream.writer().write_all(b"once").unwrap();

            // SAFETY: the other threads are parked in the test harness, holding no lock.
            let child = unsafe { libc::fork() };
            if child == 0 {
                let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    let own = EventLoop::new().unwrap();
                    own.on_signal(SignalKind::terminate(), Handle::stop).unwrap();
                    spawn(async { raise(SignalKind::terminate()) });
                    own.run().unwrap();
                    watch.remove();
                    drop((stream, el));
                }));
                // SAFETY: it ends the child without running the parent's clean-up.
                unsafe { libc::_exit(result.is_err().into()) };
            }
            let mut status = -1;
            // SAFETY: the pointer is valid for the call.
            assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));

            theirs.write_all(b"x").unwrap();
            el.run_until_idle().unwrap();
            assert_eq!((log.take(), available(&peer)), (vec!["read"], b"once".to_vec()));
        });
    });
}
