//! Rust on a C program's loop. Here Rust plays the C program too.

use std::ffi::c_int;
use std::future::pending;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::time::Instant;
use std::{ptr, thread};

use aeloop::time::sleep;
use aeloop::{Flags, Handle};
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::bindings::*;
use crate::common::*;

#[test]
fn both_sides_take_their_steps_in_one_turn() {
    extern "C" fn hook(_: Ae) {
        note("C hook");
    }
    with_loop(|ae| {
        let (el, (ready, _peer)) = (ae.handle().unwrap(), readable_pair());
        el.spawn(async { note("task") });
        after(&el, ms(0), |_| note("timer"));
        el.after_sleep(|_| note("after"));
        el.before_sleep(|_| note("hook"));
        aeSetBeforeSleepProc(ae, Some(hook));
        ae.on_readable(&ready);
        ae.stop_after(0);
        aeMain(ae);
        assert_eq!(CALLS.take(), ["C hook", "hook", "after", "C file", "C timer", "timer", "task"]);
    });
}

#[test]
fn tasks_streams_timers_and_other_threads_run_inside_ae_main() {
    with_loop(|ae| {
        let el = ae.handle().unwrap();
        let (mut stream, mut peer) = tcp_stream();
        let client = thread::spawn(move || {
            peer.write_all(b"ping").unwrap();
            peer.read_exact(&mut [0; 4]).unwrap();
        });
        el.spawn(async move {
            stream.read_exact(&mut [0; 4]).await.unwrap();
            sleep(ms(20)).await;
            stream.write_all(b"pong").await.unwrap();
            let el = Handle::current();
            el.spawn_blocking(|| client.join().unwrap()).await.unwrap();
            el.stop();
        });
        let start = Instant::now();
        let turns = turns_during(&el, || aeMain(ae));
        assert!(start.elapsed() >= ms(20) && turns < 20, "{turns} turns");
        assert_eq!(el.stats().tasks, 0);
    });
}

#[test]
fn a_callback_may_take_the_first_handle_though_the_thread_has_another_loop() {
    extern "C" fn hook(ae: Ae) {
        aeSetBeforeSleepProc(ae, None);
        ae.handle().unwrap().spawn(async move {
            sleep(ms(1)).await;
            note("task");
            aeStop(ae);
        });
    }
    with_loop(|ae| {
        assert!(Handle::try_current().is_none());
        let _other = aeloop::EventLoop::new().unwrap();
        aeSetBeforeSleepProc(ae, Some(hook));
        aeMain(ae);
        assert_eq!(CALLS.take(), ["task"]);
    });
}

#[test]
fn turns_that_rust_takes_serve_the_program() {
    with_loop(|ae| {
        let (el, (ready, _peer)) = (ae.handle().unwrap(), readable_pair());
        el.run_until_idle().unwrap();
        ae.on_readable(&ready);
        el.run().unwrap();
        ae.stop_after(5);
        assert_eq!(el.process_events(Flags::TIMERS).unwrap(), 1);
        el.spawn(pending::<()>());
        ae.stop_after(5);
        el.run().unwrap();
        assert_eq!(CALLS.take(), ["C file", "C timer", "C timer"]);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_descriptor_belongs_to_one_side() {
    with_loop(|ae| {
        let (el, (ours, theirs)) = (ae.handle().unwrap(), unix_pair());
        let watch = el.watch(ours).unwrap();
        watch.on_readable(|_, _, _| {}).unwrap();
        assert_eq!((ae.on_readable(watch.get_ref()), errno()), (-1, libc::EEXIST));
        assert_eq!(ae.on_readable(&theirs), 0);
        let refusal = el.watch_raw(theirs.as_raw_fd()).unwrap().on_readable(|_, _, _| {});
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::AlreadyExists);
    });
}

#[test]
fn a_handle_ties_the_loop_to_its_thread() {
    with_loop(|ae| {
        let (ready, _peer) = readable_pair();
        drop(ae.handle().unwrap());
        thread::scope(|scope| {
            let ready = &ready;
            scope.spawn(move || {
                assert_eq!(ae.handle().unwrap_err().kind(), ErrorKind::ResourceBusy);
                assert_eq!((aeProcessEvents(ae, FILES_NOW), errno()), (-1, libc::EBUSY));
                assert_eq!((aeDeleteEventLoop(ae), errno()), ((), libc::EBUSY));
                assert_eq!(ae.on_readable(ready), 0);
            });
        });
        assert_eq!(aeProcessEvents(ae, FILES_NOW), 1);
        assert_eq!(Ae(ptr::null_mut()).handle().unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_panic_ends_the_call_and_leaves_the_loop_usable() {
    with_loop(|ae| {
        let el = ae.handle().unwrap();
        after(&el, ms(0), |_| panic!("in a timer"));
        assert_eq!((aeMain(ae), errno()), ((), libc::ECANCELED));
        after(&el, ms(0), |_| panic!("in a timer"));
        assert_eq!((aeProcessEvents(ae, 3), errno()), (-1, libc::ECANCELED));

        el.spawn(async { panic!("in a task") });
        ae.stop_after(5);
        aeMain(ae);
        assert_eq!(CALLS.take(), ["C timer"]);
        let bomb = on_drop(|| panic!("in the teardown"));
        el.add_timer(LATE, move |_, _| (_ = &bomb, None).1);
    });
}

#[test]
fn deleting_the_loop_sends_what_streams_hold_and_runs_nothing_of_the_program() {
    with_time_limit("delete".into(), || {
        let ae = aeCreateEventLoop(1 << 20);
        let (el, (ready, _peer)) = (ae.handle().unwrap(), readable_pair());
        after(&el, ms(0), move |_| assert_eq!((aeDeleteEventLoop(ae), errno()), ((), libc::EBUSY)));
        el.turn().unwrap();

        let ((stream, peer), dropped) = (local_stream(), on_drop(|| note("dropped")));
        stream.writer().write_all(b"bye").unwrap();
        el.spawn(async move { (pending::<()>().await, stream, dropped) });
        ae.on_readable(&ready);
        aeDeleteEventLoop(ae);
        assert_eq!((CALLS.take(), available(&peer)), (vec!["dropped"], b"bye".to_vec()));
        assert!(el.turn().is_err() && Handle::try_current().is_none());
    });
}

#[test]
fn a_child_takes_over_the_rust_side_too() {
    in_child_process(|| {
        with_loop(|ae| {
            let (el, (mut stream, mut peer)) = (ae.handle().unwrap(), local_stream());
            el.spawn(async move {
                stream.read_exact(&mut [0]).await.unwrap();
                sleep(ms(1)).await;
                let (sender, receiver) = futures::channel::oneshot::channel();
                thread::spawn(|| (thread::sleep(ms(10)), sender.send(())));
                receiver.await.unwrap();
                stream.write_all(b"child").await.unwrap();
                aeStop(ae);
            });
            el.run_until_idle().unwrap();
            // SAFETY: the other threads are parked, and the child leaves through `_exit`.
            unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    libc::alarm(50);
                    peer.write_all(b"x").unwrap();
                    aeMain(ae);
                    libc::_exit(0);
                }
                assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
            }
            assert_eq!(available(&peer), b"child");
        });
    });
}

#[test]
fn the_loop_is_current_for_a_timer_that_its_first_handle_added_inside_a_callback() {
    extern "C" fn handler(ae: Ae, fd: c_int, _: Data, _: c_int) {
        aeDeleteFileEvent(ae, fd, READABLE);
        after(&ae.handle().unwrap(), ms(0), |_| drop(aeloop::spawn(async { note("task") })));
    }
    let (_other, (socket, _peer)) = (aeloop::EventLoop::new().unwrap(), readable_pair());
    let ae = aeCreateEventLoop(1024);
    assert_eq!(aeCreateFileEvent(ae, socket.as_raw_fd(), READABLE, handler, ptr::null_mut()), 0);
    (0..2).for_each(|_| assert!(aeProcessEvents(ae, FILES_NOW | 2) >= 0));
    assert_eq!(CALLS.take(), ["task"]);
    aeDeleteEventLoop(ae);
}
