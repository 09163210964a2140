//! Streams on systems that behave otherwise, and what they do to the whole process. This
//! binary's own `shutdown` and `send` stand in for libc's.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[macro_use]
mod common;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};
use std::thread;

use aeloop::net::copy_bidirectional;
use aeloop::{EventLoop, spawn};

use common::*;

thread_local!(static IS_SHORT_OF_BUFFERS: Cell<bool> = const { Cell::new(false) });
thread_local!(static IS_NEXT_SEND_INTERRUPTED: Cell<bool> = const { Cell::new(false) });
thread_local!(static LAST_SEND_FLAGS: Cell<c_int> = const { Cell::new(0) });

fn fail(errno: c_int) -> c_int {
    // SAFETY: the pointer is to this thread's `errno`.
    unsafe { *libc::__errno_location() = errno };
    -1
}

/// As on macOS, a side that has ended cannot be shut down.
#[unsafe(no_mangle)]
extern "C" fn shutdown(fd: c_int, how: c_int) -> c_int {
    let mut state = libc::pollfd { fd, events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: the pointer is to one entry, and the rest are the caller's numbers.
    unsafe {
        libc::poll(&mut state, 1, 0);
        let ended =
            if how == libc::SHUT_WR { libc::POLLHUP } else { libc::POLLHUP | libc::POLLRDHUP };
        match state.revents & ended {
            0 => libc::syscall(libc::SYS_shutdown, fd, how) as c_int,
            _ => fail(libc::ENOTCONN),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn send(fd: c_int, bytes: *const c_void, length: usize, flags: c_int) -> isize {
    if IS_NEXT_SEND_INTERRUPTED.take() {
        return fail(libc::EINTR) as isize;
    }
    LAST_SEND_FLAGS.set(flags);
    if IS_SHORT_OF_BUFFERS.get() {
        return fail(libc::ENOBUFS) as isize;
    }
    // SAFETY: the arguments are the caller's, with no address.
    unsafe { libc::syscall(libc::SYS_sendto, fd, bytes, length, flags, 0_usize, 0_usize) as isize }
}

#[test]
fn a_clean_close_stays_clean_where_shutdown_says_not_connected() {
    each_loop(|el| {
        let (causes, (stream, _)) = (Log::new(), local_stream());
        let conn = stream.on_data(|_, _, data| Ok(data.len()));
        conn.on_close(with!(causes => move |_, _, cause| causes.push(format!("{cause:?}"))));
        el.run().unwrap();
        assert_eq!(causes.take(), ["Peer"]);
    });
}

#[test]
fn an_abort_reaches_a_peer_that_has_half_closed() {
    each_loop(|_el| {
        let (stream, mut peer) = local_stream();
        peer.shutdown(Shutdown::Write).unwrap();
        stream.writer().abort();
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);
    });
}

/// With kernel TLS, `MSG_MORE` leaves the last record open, and the FIN overtakes it.
#[test]
fn the_last_send_has_msg_more_only_if_nobody_could_have_turned_on_tls() {
    use aeloop::net::{TcpListener, TcpStream};

    type Use = fn(&EventLoop, TcpStream) -> TcpStream;
    let uses: [(Use, bool); 6] = [
        (|_, stream| stream, true),
        (|_, stream| (stream.as_raw_fd(), stream).1, false),
        (|_, stream| (stream.writer().with_fd(|_| Ok(())), stream).1, false),
        (|el, stream| (el.block_on(stream.read_with(|_| Ok(()))), stream).1, false),
        (|el, stream| (el.block_on(stream.write_with(|_| Ok(()))), stream).1, false),
        (|el, stream| TcpStream::from_std(el.block_on(stream.into_std()).unwrap()).unwrap(), false),
    ];
    for (use_stream, has_more) in uses {
        each_builder(move |builder| {
            let el = builder.build().unwrap();
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let stream = use_stream(&el, el.block_on(listener.accept()).unwrap().0);
            stream.writer().write_all(b"bye").unwrap();
            drop(stream);
            el.turn().unwrap();
            assert_eq!(LAST_SEND_FLAGS.get() & libc::MSG_MORE != 0, has_more);
            assert_eq!(read_in_background(peer).join().unwrap(), b"bye");
        });
    }
}

#[test]
fn a_shortage_of_buffers_passes_without_an_error_or_a_spin() {
    each_loop(|el| {
        let (stream, peer) = local_stream();
        IS_SHORT_OF_BUFFERS.set(true);
        stream.writer().write_all(b"reply").unwrap();
        assert!(turns_during(&el, || el.block_on(aeloop::time::sleep(ms(30)))) < 20);
        assert_eq!(available(&peer), b"");
        IS_SHORT_OF_BUFFERS.set(false);
        el.run().unwrap();
        assert_eq!(available(&peer), b"reply");
    });
}

#[test]
fn an_interrupted_send_is_made_again() {
    each_loop(|el| {
        let (stream, peer) = local_stream();
        IS_NEXT_SEND_INTERRUPTED.set(true);
        stream.writer().write_all(b"reply").unwrap();
        el.run_until_idle().unwrap();
        assert_eq!((available(&peer), IS_NEXT_SEND_INTERRUPTED.get()), (b"reply".to_vec(), false));
    });
}

fn open_pipes() -> usize {
    let links = fs::read_dir("/proc/self/fd").unwrap().flat_map(|entry| entry?.path().read_link());
    links.filter(|link| link.to_string_lossy().starts_with("pipe:")).count()
}

#[test]
fn a_bulk_copy_splices_and_an_idle_one_holds_no_pipe() {
    in_child_process(|| {
        let el = EventLoop::builder().manual_clock(true).build().unwrap();
        let ((mut near, mut client), (mut far, mut server)) = (tcp_stream(), tcp_stream());
        let idle = open_pipes();
        client.write_all(&pattern(100_000)).and(server.set_nonblocking(true)).unwrap();
        spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        assert!(receive(&el, &mut server, 100_000) == pattern(100_000));
        assert_eq!(open_pipes(), idle + 2);
        el.block_on(aeloop::time::sleep(ms(10)));
        assert_eq!(open_pipes(), idle);
    });
}

#[test]
fn a_copy_needs_no_pipe() {
    in_child_process(|| {
        let el = EventLoop::new().unwrap();
        let ((mut near, mut client), (mut far, server)) = (tcp_stream(), tcp_stream());
        server.shutdown(Shutdown::Write).unwrap();
        let passed = read_in_background(server);
        let client = thread::spawn(move || {
            (client.write_all(&pattern(MIB)), client.shutdown(Shutdown::Write), client)
        });
        let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
        // SAFETY: the pointer is valid for the call.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        let _all: Vec<_> = (0..64).map_while(|_| File::open("/dev/null").ok()).collect();
        el.block_on(copy_bidirectional(&mut near, &mut far)).unwrap();
        assert!(passed.join().unwrap() == pattern(MIB) && client.join().unwrap().0.is_ok());
    });
}

#[test]
fn a_splice_to_a_peer_that_has_gone_raises_no_sigpipe() {
    in_child_process(|| {
        // SAFETY: this only restores the default action.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (el, losses) = with_losses(EventLoop::builder());
        let ((mut near, mut client), (mut far, server)) = (local_stream(), local_stream());
        client.write_all(&pattern(20_000)).unwrap();
        let copy = spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        receive(&el, &server, 20_000);
        // No event tells of this, so the next splice finds it.
        server.shutdown(Shutdown::Read).unwrap();
        client.write_all(&pattern(20_000)).unwrap();
        assert_eq!(el.block_on(copy).unwrap().unwrap_err().kind(), io::ErrorKind::BrokenPipe);
        assert_eq!(losses.take(), [20_000]);
    });
}

/// Loses output twice on a new loop, with `stderr` as standard error.
fn lose_output(stderr: impl AsFd) {
    let saved = io::stderr().as_fd().try_clone_to_owned().unwrap();
    // SAFETY: both descriptors are open, and this process runs one test.
    let redirect = |to: &dyn AsFd| assert_eq!(unsafe { libc::dup2(to.as_fd().as_raw_fd(), 2) }, 2);
    redirect(&stderr);
    let _el = EventLoop::new().unwrap();
    for (stream, _peer) in [local_stream(), local_stream()] {
        stream.writer().write_all(b"lost").unwrap();
        stream.writer().abort();
    }
    redirect(&saved);
}

#[test]
fn a_loops_first_loss_is_printed_if_nobody_listens() {
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, _: &log::Record<'_>) {}
        fn flush(&self) {}
    }
    let printed = || {
        let (reader, writer) = io::pipe().unwrap();
        lose_output(writer);
        io::read_to_string(reader).unwrap()
    };
    in_child_process(|| {
        let text = printed();
        assert!(
            text.lines().count() == 1 && text.contains("4 bytes") && text.contains("on_report")
        );
        lose_output(File::options().write(true).open("/dev/full").unwrap());
        log::set_logger(&Logger).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        assert_eq!(printed(), "");
    });
}
