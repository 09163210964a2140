//! File events for callbacks, beyond what the ae traces cover.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use aeloop::{Handle, Ready, Watch};

use crate::common::*;

/// mio does not promise that entries added to its queue stay level-triggered.
#[test]
fn unread_input_is_reported_on_every_turn_and_natively_at_no_cost() {
    each_loop(|el| {
        let (ready, _peer) = readable_pair();
        el.watch(ready).unwrap().on_readable(|_, _, _| {}).unwrap();
        assert!((0..10).all(|_| el.turn().unwrap() == 1));
        let rearms = if el.backend_name().ends_with("re-arm") { 9 } else { 0 };
        assert_eq!(el.stats().control_calls, 1 + rearms);
    });
}

#[test]
fn every_ready_descriptor_is_served_in_one_turn() {
    with_many_descriptors(|| {
        each_loop(|el| {
            let watch_pair = |_| {
                let (ready, peer) = readable_pair();
                el.watch(ready).unwrap().on_readable(|_, _, _| {}).unwrap();
                peer
            };
            let _peers: Vec<_> = (0..90).map(watch_pair).collect();
            assert_eq!(el.turn().unwrap(), 90);
        });
    });
}

#[test]
fn a_reset_reaches_whichever_handler_exists_and_an_idle_watch_sleeps() {
    each_loop(|el| {
        for interest in [Ready::READABLE, Ready::WRITABLE] {
            let (log, (ours, theirs)) = (Log::new(), tcp_pair());
            let watch = el.watch(ours).unwrap();
            watch.on_ready(interest, with!(log => move |_, _, ready| log.push(ready))).unwrap();
            reset(theirs);
            run_until(&el, || log.take().contains(&Ready::all()));
            watch.clear(interest);
            assert_sleeps(&el);
        }
    });
}

#[test]
fn an_old_event_does_not_reach_the_next_owner_of_the_number() {
    each_loop(|el| {
        let (log, pairs) = (Log::new(), Rc::new([readable_pair(), readable_pair()]));
        let watches: Rc<Vec<_>> =
            Rc::new(pairs.iter().map(|pair| el.watch_raw(pair.0.as_raw_fd()).unwrap()).collect());
        let quiet = Rc::new(unix_pair());
        for watch in watches.iter() {
            let handler = with!(log, watches, quiet => move |el: &Handle, _: &Watch<_>, _| {
                log.push("old");
                for watch in watches.iter() {
                    watch.remove();
                    // SAFETY: both are open, and the target's owner is done with its socket.
                    assert!(unsafe { libc::dup2(quiet.0.as_raw_fd(), *watch.get_ref()) } >= 0);
                    let successor = el.watch_raw(*watch.get_ref()).unwrap();
                    successor.on_readable(with!(log, quiet => move |_, _, _| (log.push("new"), _ = &quiet).0)).unwrap();
                }
            });
            watch.on_readable(handler).unwrap();
        }
        assert_eq!([el.turn().unwrap(), el.turn().unwrap()], [2, 0]);
        assert_eq!(log.take(), ["old"]);
        drop(el);
    });
}

#[test]
fn a_duplicate_of_a_dropped_descriptor_raises_nothing() {
    each_loop(|el| {
        let pairs = [unix_pair(), unix_pair(), unix_pair()];
        let [first, second, third] = pairs.each_ref().map(|pair| pair.0.try_clone().unwrap());
        let watch = el.watch(first).unwrap();
        watch.on_readable(|_, _, _| unreachable!()).unwrap();
        watch.remove();
        let io = aeloop::io::Async::new(second).unwrap();
        let mut stream = aeloop::net::UnixStream::from_std(third).unwrap();
        el.block_on(aeloop::time::timeout(ms(1), stream.consume_with(|_| Ok(0)))).unwrap_err();
        drop((watch, io, stream));
        pairs.iter().for_each(|pair| (&pair.1).write_all(b"x").unwrap());
        assert_sleeps(&el);
        assert_eq!((el.stats().events, el.stats().watches), (0, 0));
    });
}

#[test]
fn what_cannot_be_watched_gets_a_clear_error() {
    each_loop(|el| {
        let file = || File::open(std::env::current_exe().unwrap()).unwrap();
        assert!(el.watch(file()).unwrap_err().to_string().contains("regular file"));
        assert!(aeloop::io::Async::new(file()).unwrap_err().to_string().contains("spawn_blocking"));
        if el.backend_name().starts_with("epoll") {
            let null = el.watch(File::open("/dev/null").unwrap()).unwrap();
            assert!(null.on_readable(|_, _, _| {}).unwrap_err().to_string().contains("/dev/null"));
            assert_eq!(null.interest(), Ready::empty());
        }
        for closed in [-1, i32::MAX] {
            assert!(el.watch_raw(closed).unwrap_err().to_string().contains("not open"));
        }

        let (ready, _peer) = readable_pair();
        let watch = el.watch(ready).unwrap();
        assert_eq!(
            el.watch_raw(watch.get_ref().as_raw_fd()).unwrap_err().kind(),
            ErrorKind::AlreadyExists
        );
        assert_eq!(
            watch.on_ready(Ready::empty(), |_, _, _| {}).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        watch.on_readable(|_, watch, _| watch.remove()).unwrap();
        assert_eq!(el.turn().unwrap(), 1);
        assert!(watch.on_readable(|_, _, _| {}).unwrap_err().to_string().contains("removed"));
    });
}

#[test]
fn the_limit_on_watches_can_be_raised_but_not_undercut() {
    each_loop(|el| {
        let watch = || el.watch(unix_pair().0);
        el.set_max_watches(Some(2)).unwrap();
        let mut watches = vec![watch().unwrap(), watch().unwrap()];
        assert_eq!(watch().unwrap_err().kind(), ErrorKind::QuotaExceeded);
        assert!(el.set_max_watches(Some(1)).is_err());
        assert_eq!(el.max_watches(), Some(2));
        watches.pop();
        watches.push(watch().unwrap());
        el.set_max_watches(None).unwrap();
        watches.push(watch().unwrap());
    });
}

#[test]
fn a_watch_closes_its_descriptor_after_its_last_handler_and_clone() {
    each_loop(|el| {
        let (ours, mut theirs) = readable_pair();
        let drain_and_clear = |_: &Handle, watch: &Watch<_>, _| {
            available(watch.get_ref());
            watch.clear(Ready::READABLE);
        };
        el.watch(ours).unwrap().on_readable(drain_and_clear).unwrap();
        assert_eq!(theirs.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        el.run().unwrap();
        assert_eq!(theirs.read(&mut [0]).unwrap(), 0);

        let watch = el.watch(theirs).unwrap();
        watch.on_readable(|_, _, _| {}).unwrap();
        assert!(watch.clone().into_inner().is_none());
        assert!(watch.into_inner().is_some());
    });
}

#[test]
fn a_handler_that_replaces_itself_is_dropped_when_it_returns() {
    each_loop(|el| {
        let (log, (ready, _peer)) = (Log::new(), readable_pair());
        let watch = el.watch(ready).unwrap();
        let finalizer =
            on_drop(with!(log, watch => move || (log.push("dropped"), watch.set_barrier(true)).0));
        let first = with!(log => move |_: &Handle, watch: &Watch<_>, _| {
            let _held = &finalizer;
            watch.on_readable(with!(log => move |_, _, _| log.push("second"))).unwrap();
            log.push("first");
        });
        watch.on_readable(first).unwrap();
        el.turn().unwrap();
        el.turn().unwrap();
        assert_eq!(log.take(), ["first", "dropped", "second"]);
    });
}

#[test]
fn a_raw_descriptor_that_was_closed_first_can_still_be_removed() {
    each_loop(|el| {
        let (ready, _peer) = readable_pair();
        let watch = el.watch_raw(ready.as_raw_fd()).unwrap();
        let owner = RefCell::new(Some(ready));
        watch.on_readable(move |_, watch, _| (drop(owner.take()), watch.remove()).1).unwrap();
        assert_eq!(el.turn().unwrap(), 1);
        assert_sleeps(&el);
        assert_eq!(el.stats().watches, 0);
    });
}

#[test]
fn wait_tells_a_reader_of_the_end_of_a_pipe() {
    let (reader, writer) = io::pipe().unwrap();
    drop(writer);
    assert_eq!(aeloop::wait(&reader, Ready::READABLE, Duration::MAX).unwrap(), Ready::READABLE);
}

#[test]
fn a_refusal_keeps_the_systems_error_as_its_source() {
    fn source(error: io::Error) -> Option<i32> {
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        std::error::Error::source(&error)?.downcast_ref::<io::Error>()?.raw_os_error()
    }
    each_loop(|el| {
        assert_eq!(source(el.watch_raw(i32::MAX).unwrap_err()), Some(libc::EBADF));
        if cfg!(target_os = "linux") {
            let file = || File::open(std::env::current_exe().unwrap()).unwrap();
            assert_eq!(source(el.watch(file()).unwrap_err()), Some(libc::EPERM));
            assert_eq!(source(aeloop::io::Async::new(file()).unwrap_err()), Some(libc::EPERM));
        }
        if el.backend_name().starts_with("epoll") {
            let null = el.watch(File::open("/dev/null").unwrap()).unwrap();
            assert_eq!(source(null.on_readable(|_, _, _| {}).unwrap_err()), Some(libc::EPERM));
        }
    });
}

/// `fstat` calls a message queue a regular file.
#[cfg(target_os = "linux")]
#[test]
fn whatever_epoll_takes_can_be_watched_and_awaited() {
    use std::os::fd::{FromRawFd, OwnedFd};

    each_loop(|el| {
        let name = std::ffi::CString::new(format!("/aeloop-{}", std::process::id())).unwrap();
        let flags = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL;
        // SAFETY: the name outlives the calls, and nothing else owns the new descriptor.
        let queue = unsafe {
            let fd = libc::mq_open(name.as_ptr(), flags, 0o600, std::ptr::null::<u8>());
            assert!(fd >= 0, "mq_open: {}", io::Error::last_os_error());
            libc::mq_unlink(name.as_ptr());
            OwnedFd::from_raw_fd(fd)
        };
        let (watch, log) = (el.watch(queue).unwrap(), Log::new());
        watch.on_readable(with!(log => move |_, _, ready| log.push(ready))).unwrap();
        assert_eq!(el.turn().unwrap(), 0);
        // SAFETY: the message is one byte long.
        assert_eq!(unsafe { libc::mq_send(watch.get_ref().as_raw_fd(), c"x".as_ptr(), 1, 0) }, 0);
        assert_eq!((el.turn().unwrap(), log.take()), (1, vec![Ready::READABLE]));

        let queue = aeloop::io::Async::new(watch.into_inner().unwrap()).unwrap();
        el.block_on(queue.readable()).unwrap();
    });
}

/// While a duplicate is open, the kernel's entry outlives the close and cannot be removed.
#[test]
fn a_descriptor_closed_before_its_removal_disturbs_no_other_watch() {
    each_loop(|el| {
        for takes_the_number in [false, true] {
            let ((old, mut old_peer), (quiet, _peer)) = (unix_pair(), unix_pair());
            let (mut number, _duplicate) = (old.try_clone().unwrap().into(), old);
            let watch = el.watch_raw(std::os::fd::OwnedFd::as_raw_fd(&number)).unwrap();
            watch.on_readable(|_, _, _| {}).unwrap();
            // It closes the old socket's number, and keeps other tests from taking it.
            rustix::io::dup2(&quiet, &mut number).unwrap();
            watch.remove();

            let next = el.watch(if takes_the_number { number } else { quiet.into() }).unwrap();
            next.on_readable(|_, _, _| panic!("nobody wrote to this socket")).unwrap();
            old_peer.write_all(b"x").unwrap();
            assert!((0..3).all(|_| el.turn().unwrap() == 0));
            let controls = el.stats().control_calls;
            el.process_events(aeloop::Flags::TASKS | aeloop::Flags::DONT_WAIT).unwrap();
            assert_eq!(el.stats().control_calls, controls, "it was disabled for another's event");
            next.remove();
        }
    });
}

#[test]
fn wait_does_not_call_a_full_socket_writable_when_its_peer_half_closes() {
    let (ours, theirs) = unix_pair();
    fill(&ours);
    theirs.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(aeloop::wait(&ours, Ready::all(), ms(0)).unwrap(), Ready::READABLE);
    assert_eq!(aeloop::wait(&ours, Ready::WRITABLE, ms(0)).unwrap(), Ready::empty());
    drop(theirs);
    assert_eq!(aeloop::wait(&ours, Ready::all(), ms(0)).unwrap(), Ready::all());
}
