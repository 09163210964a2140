//! Rust's streams on a C program's loop, in the child of a fork.

use std::cell::Cell;
use std::io::Read;
use std::ptr;
use std::rc::Rc;

use aeloop::EventLoop;

use crate::bindings::*;
use crate::callbacks::*;
use crate::common::*;

/// Forks in the C callback that `register` sets up, and leaves the loop to the child, as a daemon
/// does. Later in that turn, each kind of Rust code is due to write more than its socket can take.
fn assert_replies_survive_a_fork(register: fn(Ae, &std::os::unix::net::UnixStream)) {
    const LENGTH: usize = 1 << 20;
    fn reply_once(peers: &mut Vec<std::os::unix::net::UnixStream>) -> impl FnMut() + use<> {
        let (stream, peer) = local_stream();
        peers.push(peer);
        let mut stream = Some(stream);
        move || _ = stream.take().map(|stream| stream.writer().write_all(&pattern(LENGTH)))
    }
    with_time_limit("fork".into(), move || {
        let ae = aeCreateEventLoop(1 << 20);
        let (el, mut peers) =
            (ae.handle_with(EventLoop::builder().flush_early(true)).unwrap(), Vec::new());
        let ((for_c, _peer), (for_rust, _other_peer)) = (readable_pair(), readable_pair());
        register(ae, &for_c);
        ae.stop_after(20_000);

        let child = Rc::new(Cell::new(None));
        let [mut in_before, mut in_after, mut in_handler, mut in_timer, mut in_task] =
            [(); 5].map(|()| reply_once(&mut peers));
        let is_child = with!(child => move || child.get() == Some(0));
        el.before_sleep(with!(is_child => move |_| _ = is_child().then(&mut in_before)));
        el.after_sleep(with!(is_child => move |_| _ = is_child().then(&mut in_after)));
        let watch = el.watch(for_rust).unwrap();
        watch.on_readable(move |_, _, _| _ = is_child().then(&mut in_handler)).unwrap();
        el.add_timer(ms(0), move |_, _| (in_timer(), None).1);
        el.spawn(async move { in_task() });

        let lengths = Log::new();
        let _action = in_callbacks(with!(child, lengths => move || {
            if child.get().is_some() {
                return;
            }
            // SAFETY: the other threads are parked, and the child is killed or calls `_exit`.
            let id = unsafe { libc::fork() };
            child.set(Some(id));
            if id == 0 {
                return;
            }
            for mut peer in &peers {
                peer.set_nonblocking(false).unwrap();
                peer.set_read_timeout(Some(ms(3000))).unwrap();
                let mut bytes = Vec::new();
                let _ = peer.read_to_end(&mut bytes);
                lengths.push(bytes.len());
            }
            // SAFETY: the id is that of this test's child.
            unsafe { (libc::kill(id, libc::SIGKILL), libc::waitpid(id, ptr::null_mut(), 0)) };
            aeStop(ae);
        }));
        aeMain(ae);
        if child.get() == Some(0) {
            // SAFETY: the child must not return into the test harness.
            unsafe { libc::_exit(0) };
        }
        assert_eq!(lengths.take(), [LENGTH; 5]);
        aeDeleteEventLoop(ae);
    });
}

#[test]
fn rust_streams_carry_on_in_the_child_of_a_c_hook() {
    in_child_process(|| {
        assert_replies_survive_a_fork(|ae, _| aeSetBeforeSleepProc(ae, Some(c_hook)));
        assert_replies_survive_a_fork(|ae, _| aeSetAfterSleepProc(ae, Some(c_hook)));
    });
}

#[test]
fn rust_streams_carry_on_in_the_child_of_a_c_handler() {
    in_child_process(|| assert_replies_survive_a_fork(add_c_handler));
}

#[test]
fn rust_streams_carry_on_in_the_child_of_a_c_timer() {
    in_child_process(|| assert_replies_survive_a_fork(|ae, _| add_c_timer(ae)));
}

#[test]
fn a_child_that_asks_for_the_handle_may_use_a_stream_before_its_first_turn() {
    in_child_process(|| {
        with_loop(|ae| {
            let (_el, (stream, peer)) = (ae.handle().unwrap(), local_stream());
            // SAFETY: the other threads are parked, and the child leaves through `_exit`.
            let child = unsafe { libc::fork() };
            if child == 0 {
                ae.handle().unwrap();
                stream.writer().write_all(&pattern(1 << 20)).unwrap();
                drop(stream);
                ae.stop_after(20_000);
                aeMain(ae);
                // SAFETY: the child must not return into the test harness.
                unsafe { libc::_exit(0) };
            }
            peer.set_nonblocking(false).unwrap();
            let length = read_in_background(peer).join().unwrap().len();
            // SAFETY: the id is that of this test's child.
            unsafe { (libc::kill(child, libc::SIGKILL), libc::waitpid(child, ptr::null_mut(), 0)) };
            assert_eq!(length, 1 << 20);
        });
    });
}
