//! `aeloop::run`: a loop for one future, and what becomes of the rest when that ends.

use std::future::pending;
use std::io::{Read, Write};
use std::thread;
use std::time::Instant;

use aeloop::task::yield_now;
use aeloop::{Handle, Limits, spawn};
use futures::AsyncWriteExt;

use crate::common::*;

#[test]
fn what_is_left_over_is_dropped_and_the_loop_is_gone() {
    with_time_limit("run".into(), || {
        let log = Log::new();
        let note = |name| on_drop(with!(log => move || log.push(name)));
        let (task, timer, handler) = (note("task"), note("timer"), note("handler"));
        let output = aeloop::run(async {
            spawn(async move { (pending::<()>().await, task) });
            after(&Handle::current(), LATE, move |_| drop(timer));
            let (stream, peer) = local_stream();
            stream.on_data(move |_, _, data| {
                let _owned = (&handler, &peer);
                Ok(data.len())
            });
            yield_now().await;
            7
        });
        assert_eq!((output, log.take()), (7, vec!["task", "timer", "handler"]));
        assert!(Handle::try_current().is_none());
    });
}

#[test]
fn accepted_output_gets_longer_than_the_second_of_a_drop() {
    with_time_limit("run".into(), || {
        let reader = aeloop::run(async {
            let (stream, mut peer) = tcp_stream();
            stream.writer().write_all(&pattern(4 * MIB)).unwrap();
            thread::spawn(move || {
                thread::sleep(ms(1500));
                let mut bytes = Vec::new();
                peer.read_to_end(&mut bytes).map(|_| bytes)
            })
        });
        assert!(reader.join().unwrap().unwrap() == pattern(4 * MIB));
    });
}

#[test]
fn each_connection_gets_its_own_drain_timeout() {
    with_time_limit("run".into(), || {
        let reader = aeloop::run(async {
            let [(short, mut stalled), (long, mut slow)] = [local_stream(), local_stream()];
            short.writer().set_limits(Limits::new().drain_timeout(ms(20)));
            long.writer().set_limits(Limits::new().drain_timeout(LATE));
            short.writer().write_all(&pattern(4 * MIB)).unwrap();
            long.writer().write_all(&pattern(4 * MIB)).unwrap();
            thread::spawn(move || {
                // A write fails once the loop has given this peer up.
                while stalled.write(b"x").is_ok() {
                    thread::sleep(ms(5));
                }
                slow.set_nonblocking(false).unwrap();
                let mut bytes = Vec::new();
                slow.read_to_end(&mut bytes).map(|_| bytes)
            })
        });
        assert!(reader.join().unwrap().unwrap() == pattern(4 * MIB));
    });
}

#[test]
fn peers_that_keep_sending_share_one_second_whatever_their_drain_timeouts() {
    with_time_limit("run".into(), || {
        let ended = aeloop::run(async {
            // Each timeout is less than a second after the one before.
            for step in 1..=16 {
                let (stream, mut peer) = local_stream();
                stream.writer().set_limits(Limits::new().drain_timeout(ms(800 * step)));
                stream.writer().write_all(b"bye").unwrap();
                thread::spawn(move || {
                    while peer.write(b"x").is_ok() {
                        thread::sleep(ms(5));
                    }
                });
            }
            Instant::now()
        });
        assert!(ended.elapsed() < ms(8000), "the exit took {:?}", ended.elapsed());
    });
}

#[test]
fn a_task_that_streams_is_stopped_and_its_peer_gets_all_that_was_accepted() {
    with_time_limit("run".into(), || {
        let writes = Log::new();
        let reader = aeloop::run(async {
            let (mut stream, peer) = tcp_stream();
            spawn(with!(writes => async move {
                loop {
                    writes.push(stream.write(&[0; 4096]).await.unwrap());
                }
            }));
            yield_now().await;
            read_in_background(peer)
        });
        let accepted: usize = writes.take().iter().sum();
        assert!(accepted > 0);
        assert_eq!(reader.join().unwrap().len(), accepted);
    });
}

#[test]
fn its_loop_flushes_early() {
    let seen = aeloop::run(async {
        let (stream, peer) = local_stream();
        let writer = stream.writer();
        spawn(async move {
            writer.write_all(b"reply").unwrap();
            thread::sleep(ms(1));
        });
        spawn(async move { (available(&peer), peer) }).await.unwrap().0
    });
    assert_eq!(seen, b"reply");
}

#[cfg(not(miri))]
#[test]
fn it_panics_with_the_cause_if_no_loop_can_be_made() {
    in_child_process(|| {
        let set_limit = |descriptors| {
            let limit = libc::rlimit { rlim_cur: descriptors, rlim_max: 64 };
            // SAFETY: the pointer is valid for the call.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        };
        set_limit(3);
        let text = panic_text(|| aeloop::run(async {}));
        // The leak sanitizer opens files as the process exits.
        set_limit(64);
        assert!(text.contains("cannot make an event loop: Too many open files"), "{text}");
    });
}

#[test]
fn a_peer_that_keeps_sending_gets_its_reply_and_does_not_use_up_the_drain_timeout() {
    with_time_limit("run".into(), || {
        let client = aeloop::run(async {
            let (stream, mut peer) = tcp_stream();
            stream.writer().write_all(b"reply").unwrap();
            thread::spawn(move || {
                let mut reply = [0; 5];
                peer.read_exact(&mut reply).unwrap();
                // These would take two thirds of the drain timeout.
                let is_cut_off = (0..2000).any(|_| {
                    thread::sleep(ms(10));
                    std::io::Write::write_all(&mut peer, b"x").is_err()
                });
                (reply, is_cut_off)
            })
        });
        assert_eq!(client.join().unwrap(), (*b"reply", true));
    });
}
