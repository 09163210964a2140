//! Errors that loopback does not produce. This binary's own `accept4`, `sendto`, `sendmmsg`
//! and `recvmmsg` stand in for libc's, and fail on request.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[macro_use]
mod common;

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::net;

use aeloop::net::{TcpListener, UdpSocket};
use aeloop::{Handle, spawn, time};
use futures::FutureExt;

use common::*;

thread_local! {
    /// An error, and how many more calls fail with it.
    static FAULT: Cell<(c_int, usize)> = const { Cell::new((0, 0)) };
    /// Lets `accept4` take a client off the backlog at the descriptor limit.
    static SPARE: Cell<Option<std::fs::File>> = const { Cell::new(None) };
    static REFUSES_RUNS: Cell<bool> = const { Cell::new(false) };
    /// How many calls of `sendmmsg` began with a run.
    static RUNS: Cell<usize> = const { Cell::new(0) };
    /// For a slow link: how many more messages `sendmmsg` takes before it would block.
    static LINK_ROOM: Cell<Option<c_uint>> = const { Cell::new(None) };
    /// How many more calls of `recvmmsg` are interrupted.
    static INTERRUPTIONS: Cell<usize> = const { Cell::new(0) };
}

fn fail(errno: c_int) -> c_int {
    // SAFETY: the pointer is to this thread's `errno`.
    unsafe { *libc::__errno_location() = errno };
    -1
}

fn next_fault() -> Option<c_int> {
    let (errno, count) = FAULT.get();
    FAULT.set((errno, count.checked_sub(1)?));
    Some(errno)
}

/// As on macOS, a client that finds no descriptor is dropped.
#[unsafe(no_mangle)]
unsafe extern "C" fn accept4(fd: c_int, to: *mut c_void, length: *mut u32, flags: c_int) -> c_int {
    if let Some(errno) = next_fault() {
        return fail(errno);
    }
    // SAFETY: the arguments are the caller's, and the spare descriptor is ours to close.
    unsafe {
        let accept = || libc::syscall(libc::SYS_accept4, fd, to, length, flags) as c_int;
        let accepted = accept();
        if accepted < 0
            && *libc::__errno_location() == libc::EMFILE
            && let Some(spare) = SPARE.take()
        {
            drop(spare);
            libc::close(accept());
            SPARE.set(std::fs::File::open("/dev/null").ok());
            return fail(libc::EMFILE);
        }
        accepted
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendto(
    fd: c_int,
    bytes: *const c_void,
    length: usize,
    flags: c_int,
    to: *const c_void,
    to_length: u32,
) -> isize {
    match next_fault() {
        Some(errno) => fail(errno) as isize,
        // SAFETY: the arguments are the caller's.
        None => unsafe {
            libc::syscall(libc::SYS_sendto, fd, bytes, length, flags, to, to_length) as isize
        },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendmmsg(
    fd: c_int,
    messages: *mut libc::mmsghdr,
    count: c_uint,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller passes at least one message.
    let is_run = unsafe { (*messages).msg_hdr.msg_controllen > 0 };
    RUNS.set(RUNS.get() + usize::from(is_run));
    let count = count.min(LINK_ROOM.get().unwrap_or(count));
    if count == 0 {
        return fail(libc::EAGAIN);
    }
    LINK_ROOM.set(LINK_ROOM.get().map(|room| room - count));
    match next_fault().or((is_run && REFUSES_RUNS.get()).then_some(libc::EIO)) {
        Some(errno) => fail(errno),
        // SAFETY: the arguments are the caller's.
        None => unsafe { libc::syscall(libc::SYS_sendmmsg, fd, messages, count, flags) as c_int },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn recvmmsg(
    fd: c_int,
    messages: *mut libc::mmsghdr,
    count: c_uint,
    flags: c_int,
    timeout: *mut libc::timespec,
) -> c_int {
    if INTERRUPTIONS.get() > 0 {
        INTERRUPTIONS.set(INTERRUPTIONS.get() - 1);
        return fail(libc::EINTR);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { libc::syscall(libc::SYS_recvmmsg, fd, messages, count, flags, timeout) as c_int }
}

/// Returns the address, and a log with an entry for each connection.
fn serve(from_a_task: bool) -> (net::SocketAddr, Log<()>) {
    let (listener, served) = (TcpListener::bind("127.0.0.1:0").unwrap(), Log::new());
    let (address, log) = (listener.local_addr().unwrap(), served.clone());
    if from_a_task {
        spawn(async move {
            while listener.accept().await.is_ok() {
                log.push(());
            }
        });
    } else {
        listener.on_accept(move |_, _, _| log.push(())).unwrap();
    }
    (address, served)
}

#[track_caller]
fn assert_rests(el: &Handle) {
    let turns = turns_during(el, || el.block_on(time::sleep(ms(60))));
    assert!(turns < 80 || cfg!(mio_unsupported_force_poll_poll), "{turns} turns");
}

#[test]
fn an_error_of_one_connection_neither_ends_nor_pauses_accepting() {
    use libc::{
        ECONNABORTED, EINTR, ENETDOWN, ENONET, ENOPROTOOPT, EOPNOTSUPP, EPERM, EPROTO, ETIMEDOUT,
    };
    for from_a_task in [false, true] {
        each_builder(move |builder| {
            let ((el, reports), (address, served)) = (with_reports(builder), serve(from_a_task));
            for errno in [
                ECONNABORTED,
                EINTR,
                ENETDOWN,
                ENONET,
                ENOPROTOOPT,
                EOPNOTSUPP,
                EPERM,
                EPROTO,
                ETIMEDOUT,
            ] {
                let _client = net::TcpStream::connect(address).unwrap();
                FAULT.set((errno, 3));
                run_until(&el, || !served.take().is_empty());
                assert_eq!((FAULT.get().1, reports.len()), (0, 0));
            }
        });
    }
}

#[test]
fn an_accept_that_keeps_failing_rests_and_recovers() {
    for (from_a_task, errno) in
        [(false, libc::EPERM), (true, libc::EPERM), (false, libc::EAGAIN), (true, libc::EAGAIN)]
    {
        each_builder(move |builder| {
            let ((el, reports), (address, served)) = (with_reports(builder), serve(from_a_task));
            let _client = net::TcpStream::connect(address).unwrap();
            FAULT.set((errno, usize::MAX));
            assert_rests(&el);
            assert_eq!(reports.len() > 0, errno == libc::EPERM);
            FAULT.set((0, 0));
            run_until(&el, || served.len() == 1);
        });
    }
}

#[test]
fn retries_at_the_descriptor_limit_drop_no_client() {
    in_child_process(|| {
        let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
        // SAFETY: the pointer is valid for the call.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        for from_a_task in [false, true] {
            each_builder(move |builder| {
                let ((el, reports), (address, served)) =
                    (with_reports(builder), serve(from_a_task));
                let _clients = [(); 4].map(|()| net::TcpStream::connect(address).unwrap());
                let mut files: Vec<_> =
                    std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
                SPARE.set(files.pop());
                run_until(&el, || reports.len() == 3);
                drop(files);
                // Only the first, which found the limit, is lost.
                run_until(&el, || served.len() == 3);
            });
        }
    });
}

fn send_three(is_batched: bool, trouble: impl Fn(&Handle) + Clone + Send + 'static) {
    each_builder(move |builder| {
        let (el, losses) = with_losses(builder);
        let [sender, receiver] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        sender.set_batched(is_batched).unwrap();
        receiver.set_batched(is_batched).unwrap();
        let address = receiver.local_addr().unwrap();
        spawn(async move {
            for index in 0..3 {
                sender.send_to(&[index], address).await.unwrap();
            }
        });
        trouble(&el);
        for index in 0..3 {
            let mut buffer = [9; 2];
            assert_eq!((el.block_on(receiver.recv(&mut buffer)).unwrap(), buffer[0]), (1, index));
        }
        assert_eq!(losses.len(), 0);
    });
}

#[test]
fn a_datagram_waits_while_the_system_has_no_buffers() {
    for is_batched in [false, true] {
        send_three(is_batched, |el| {
            FAULT.set((libc::ENOBUFS, usize::MAX));
            assert_rests(el);
            FAULT.set((0, 0));
        });
    }
}

#[test]
fn a_batch_that_would_block_leaves_once_the_socket_is_writable() {
    send_three(true, |_| FAULT.set((libc::EAGAIN, 2)));
}

#[test]
fn a_run_that_the_kernel_refuses_is_sent_singly() {
    send_three(true, |_| REFUSES_RUNS.set(true));
}

#[test]
fn a_batch_that_blocks_on_a_writable_socket_does_not_spin() {
    send_three(true, |el| {
        FAULT.set((libc::EAGAIN, usize::MAX));
        assert_rests(el);
        FAULT.set((0, 0));
    });
}

#[test]
fn an_interrupted_call_loses_no_datagram() {
    for is_batched in [false, true] {
        send_three(is_batched, |_| {
            FAULT.set((libc::EINTR, 5));
            INTERRUPTIONS.set(5);
        });
    }
}

fn batched_socket() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_batched(true).unwrap();
    socket
}

#[test]
fn without_segmenting_a_batch_is_one_call_with_no_run() {
    each_loop(|el| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let peer = net::UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_segmenting(false);
        socket.set_batched(true).unwrap();
        for (calls, runs) in [(1, 0), (2, 1)] {
            for index in 0..20 {
                let target = peer.local_addr().unwrap();
                socket.send_to(&[index], target).now_or_never().unwrap().unwrap();
            }
            el.run().unwrap();
            for index in 0..20 {
                let mut buffer = [0; 2];
                assert_eq!((peer.recv(&mut buffer).unwrap(), buffer[0]), (1, index));
            }
            assert_eq!(el.stats().sends, calls);
            // An emulator may have no `UDP_SEGMENT`.
            assert!(RUNS.get() == runs || (RUNS.get() == 0 && cfg!(not(target_arch = "x86_64"))));
            socket.set_segmenting(true);
        }
    });
}

#[test]
fn on_a_slow_link_a_datagram_is_not_overtaken_for_ever() {
    for has_barrier in [false, true] {
        each_builder(move |builder| {
            let el = builder.output_barrier(has_barrier).build().unwrap();
            let mut peers = [(); 2].map(|()| net::UdpSocket::bind("127.0.0.1:0").unwrap());
            peers.sort_by_key(|peer| peer.local_addr().unwrap().port());
            let [busy, quiet] = peers.each_ref().map(|peer| peer.local_addr().unwrap());
            spawn(async move {
                let socket = batched_socket();
                for index in 0..2000 {
                    let target = if index == 500 { quiet } else { busy };
                    socket.send_to(&[0; 1200], target).await.unwrap();
                }
            });
            // The queue holds 219 of these, so the one for the high port must have left by then.
            while el.stats().writes < 1500 {
                LINK_ROOM.set(Some(1));
                el.turn().unwrap();
            }
            peers[1].set_nonblocking(true).unwrap();
            assert_eq!(peers[1].recv(&mut [0; 1200]).unwrap(), 1200);
            LINK_ROOM.set(None);
        });
    }
}

#[test]
fn write_with_waits_until_a_slow_link_has_taken_the_earlier_datagrams() {
    each_loop(|el| {
        let mut peers = [(); 2].map(|()| net::UdpSocket::bind("127.0.0.1:0").unwrap());
        peers.sort_by_key(|peer| peer.local_addr().unwrap().port());
        let [low, high] = peers.each_ref().map(|peer| peer.local_addr().unwrap());
        let socket = std::rc::Rc::new(batched_socket());
        LINK_ROOM.set(Some(0));
        for length in 1..=3 {
            socket.send_to(&[0; 3][..length], high).now_or_never().unwrap().unwrap();
        }
        let direct = spawn(with!(socket => async move { socket.write_with(|_| Ok(())).await }));
        for _ in 0..3 {
            el.turn().unwrap();
            assert!(!direct.is_finished());
            socket.send_to(b"later", low).now_or_never().unwrap().unwrap();
            LINK_ROOM.set(Some(1));
            el.turn().unwrap();
        }
        el.block_on(direct).unwrap().unwrap();
        assert_eq!([(); 3].map(|()| peers[1].recv(&mut [0; 8]).unwrap()), [1, 2, 3]);
        LINK_ROOM.set(None);
    });
}

/// A firewall's answer to one datagram has the same number as a sandbox's refusal of the call.
#[test]
fn a_datagram_that_is_not_permitted_does_not_end_batching() {
    each_loop(|el| {
        let (socket, peer) = (batched_socket(), net::UdpSocket::bind("127.0.0.1:0").unwrap());
        for _ in 0..20 {
            socket.send_to(b"x", peer.local_addr().unwrap()).now_or_never().unwrap().unwrap();
        }
        FAULT.set((libc::EPERM, 1));
        el.run().unwrap();
        assert_eq!(el.stats().sends, 1);
    });
}
