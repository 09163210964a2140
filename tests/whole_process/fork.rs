//! A forked child shares its parent's poller, and must leave it alone.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use aeloop::{Flags, Ready};
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;

/// Runs `test` in a forked child, and waits for it to pass.
fn in_fork(test: impl FnOnce()) {
    // SAFETY: the other threads are parked in the test harness, holding no lock. The child
    // ends without running the parent's clean-up.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(50);
            libc::_exit(catch_unwind(AssertUnwindSafe(test)).is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

#[test]
fn a_child_that_drops_a_stream_leaves_the_parents_copy_working() {
    in_child_process(|| {
        each_loop(|el| {
            let (mut stream, mut peer) = local_stream();
            el.block_on(async { (stream.write_all(b"hello").await, stream.flush().await).1 })
                .unwrap();
            let mut inherited = Some((stream, el));
            in_fork(|| drop(inherited.take()));

            let (mut stream, el) = inherited.unwrap();
            after(&el, ms(5), move |_| {
                assert_eq!(available(&peer), b"hello");
                peer.write_all(b"reply").unwrap();
            });
            el.block_on(stream.read_exact(&mut [0; 5])).unwrap();
        });
    });
}

#[test]
fn a_child_that_runs_an_inherited_loop_gets_a_clear_error() {
    in_child_process(|| {
        each_loop(|el| {
            el.before_sleep(|_| panic!("the child ran a hook"));
            in_fork(move || {
                let complaints = [
                    el.run().unwrap_err().to_string(),
                    el.process_events(Flags::TIMERS).unwrap_err().to_string(),
                    el.watch(unix_pair().0).unwrap_err().to_string(),
                    el.poll_fd().unwrap_err().to_string(),
                    panic_text(|| el.block_on(async {})),
                    el.shutdown(ms(10)).unwrap_err().to_string(),
                ];
                for complaint in complaints {
                    assert!(
                        complaint.contains("a forked child must create its own"),
                        "{complaint}"
                    );
                }
            });
        });
    });
}

#[test]
fn a_child_neither_changes_its_parents_interest_nor_wakes_it() {
    in_child_process(|| {
        each_loop(|el| {
            let ((first, mut peer), (second, _peer)) = (unix_pair(), unix_pair());
            let (watch, idle, log) =
                (el.watch(first).unwrap(), el.watch(second).unwrap(), Log::new());
            watch.on_readable(with!(log => move |_, _, ready| log.push(ready))).unwrap();
            let remote = el.remote();
            el.run_until_idle().unwrap();
            in_fork(|| {
                let _ = idle.on_writable(|_, _, _| {});
                let _ = watch.on_writable(|_, _, _| {});
                watch.clear(Ready::READABLE);
                let _ = remote.post(|_| {});
            });
            if let Ok(queue) = el.poll_fd() {
                assert!(aeloop::wait(queue, Ready::READABLE, ms(0)).unwrap().is_empty());
            }
            idle.on_readable(|_, _, _| {}).unwrap();
            peer.write_all(b"x").unwrap();
            assert_eq!((el.turn().unwrap(), log.take()), (1, vec![Ready::READABLE]));
        });
    });
}

#[test]
fn a_child_forked_by_a_hook_does_not_wait_on_its_parents_poller() {
    in_child_process(|| {
        each_loop(|el| {
            let children = Log::new();
            // SAFETY: as in `in_fork`.
            el.before_sleep(with!(children => move |_| children.push(unsafe { libc::fork() })));
            let (turn, child, mut status) = (el.turn(), children.take()[0], -1);
            // SAFETY: as in `in_fork`.
            unsafe {
                if child == 0 {
                    libc::_exit(turn.is_ok().into());
                }
                assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
            }
            turn.unwrap();
        });
    });
}

#[test]
fn a_child_that_looks_at_a_batched_socket_does_not_send_its_parents_queue() {
    in_child_process(|| {
        each_loop(|el| {
            let socket = aeloop::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            let peer = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            socket.set_batched(true).unwrap();
            let send = socket.send_to(b"once", peer.local_addr().unwrap());
            futures::FutureExt::now_or_never(send).unwrap().unwrap();
            in_fork(|| assert!(socket.get_ref().ttl().is_ok()));
            assert!(aeloop::wait(&peer, Ready::READABLE, ms(5)).unwrap().is_empty());
            el.run().unwrap();
            assert_eq!(peer.recv(&mut [0; 8]).unwrap(), 4);
        });
    });
}
