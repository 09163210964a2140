//! Using the descriptor beside the queues: socket options, `read_with` and `write_with`.

use std::os::fd::AsFd;

use aeloop::time::timeout;
use rustix::net::{RecvFlags, SendFlags, recv, sendto};

use super::*;

#[cfg(target_os = "linux")]
mod options {
    use std::mem;
    use std::os::fd::{AsRawFd, RawFd};

    use libc::{IP_RECVTTL, IP_TTL, IPPROTO_IP, SOL_UDP, UDP_SEGMENT, c_int};

    use super::*;

    /// Returns whether the system has the option. An emulator may not.
    fn set_option(fd: RawFd, level: c_int, name: c_int, value: c_int) -> bool {
        // SAFETY: the option is an `int`, and the pointer is valid for the call.
        let result = unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), 4) };
        assert!(result == 0 || cfg!(not(target_arch = "x86_64")));
        result == 0
    }

    fn peer_that_sees_ttl() -> (net::UdpSocket, SocketAddr) {
        let (peer, address) = peer();
        assert!(set_option(peer.as_raw_fd(), IPPROTO_IP, IP_RECVTTL, 1));
        (peer, address)
    }

    fn next_ttl(peer: &net::UdpSocket) -> c_int {
        let mut control = [0_u64; 8];
        // qemu-user skips a receive that has no buffer.
        let mut payload = [0_u8; 1];
        let mut buffer = libc::iovec { iov_base: payload.as_mut_ptr().cast(), iov_len: 1 };
        // SAFETY: the message points only to `payload`, and to `control`, where the kernel writes
        // one `int`.
        unsafe {
            let mut message: libc::msghdr = mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut buffer, 1);
            (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), 64);
            assert!(libc::recvmsg(peer.as_raw_fd(), &mut message, 0) >= 0);
            libc::CMSG_DATA(libc::CMSG_FIRSTHDR(&message)).cast::<c_int>().read_unaligned()
        }
    }

    #[test]
    fn a_datagram_leaves_with_the_options_of_its_send() {
        let ways: [fn(&UdpSocket) -> RawFd; 3] = [
            |socket| socket.get_ref().as_raw_fd(),
            |socket| socket.as_fd().as_raw_fd(),
            |socket| socket.as_raw_fd(),
        ];
        for descriptor in ways {
            each_builder(move |builder| {
                let el = builder.build().unwrap();
                let ((socket, _), (peer, address)) = (socket(true), peer_that_sees_ttl());
                for ttl in [4, 8, 12] {
                    set_option(descriptor(&socket), IPPROTO_IP, IP_TTL, ttl);
                    queue(&socket, b"probe", address);
                }
                el.run().unwrap();
                assert_eq!([(); 3].map(|()| next_ttl(&peer)), [4, 8, 12]);
            });
        }
    }

    #[test]
    fn an_option_set_in_write_with_does_not_reach_held_datagrams() {
        each_builder(|builder| {
            let el = builder.output_barrier(true).build().unwrap();
            let ((socket, _), (peer, address)) = (socket(true), peer_that_sees_ttl());
            el.block_on(async {
                for ttl in [4, 8, 12] {
                    let set = socket
                        .write_with(|fd| Ok(set_option(fd.as_raw_fd(), IPPROTO_IP, IP_TTL, ttl)));
                    set.await.unwrap();
                    queue(&socket, b"probe", address);
                }
            });
            el.run().unwrap();
            assert_eq!([(); 3].map(|()| next_ttl(&peer)), [4, 8, 12]);
        });
    }

    #[test]
    fn a_sockets_own_segment_size_holds_whenever_it_is_set() {
        each_loop(|el| {
            let ((socket, _), (peer, address)) = (socket(true), peer());
            let fd = socket.as_raw_fd();
            for (size, expected) in [(1200, 1200), (0, 4800), (600, 600)] {
                if !set_option(fd, SOL_UDP, UDP_SEGMENT, size) {
                    return eprintln!("skipped: this system has no UDP_SEGMENT");
                }
                queue(&socket, &[0; 4800], address);
                queue(&socket, &[0; 4800], address);
                el.run().unwrap();
                for _ in 0..2 * 4800 / expected {
                    assert_eq!(next(&peer).len(), expected);
                }
            }
        });
    }
}

#[test]
fn get_ref_sends_the_queue_but_leaves_reports_to_the_loop() {
    each_builder(|builder| {
        let ((el, losses), (socket, _), (peer, address)) =
            (with_losses(builder), socket(true), peer());
        queue(&socket, &[0; 70_000], address);
        queue(&socket, b"one", address);
        socket.local_addr().unwrap();
        assert!(is_silent(&peer));
        let _ = socket.get_ref();
        assert_eq!((next(&peer), losses.len()), (b"one".to_vec(), 0));
        el.turn().unwrap();
        assert_eq!(losses.take(), [70_000]);

        queue(&socket, &[0; 70_001], address);
        let _ = socket.get_ref();
        drop(socket);
        assert_eq!(losses.take(), [70_001]);
    });
}

#[test]
fn get_ref_sends_nothing_that_the_barrier_holds() {
    each_builder(|builder| {
        let ((el, failing, _), (socket, _), (peer, address)) =
            (holding(builder), socket(true), peer());
        queue(&socket, b"held", address);
        el.turn().unwrap();
        let _ = (socket.get_ref(), socket.as_fd());
        assert!(is_silent(&peer));
        failing.set(false);
        el.run().unwrap();
        assert_eq!(next(&peer), b"held");
    });
}

async fn send_directly(socket: &UdpSocket, bytes: &[u8], target: SocketAddr) -> usize {
    socket.write_with(|fd| Ok(sendto(fd, bytes, SendFlags::empty(), &target)?)).await.unwrap()
}

async fn receive_directly(socket: &UdpSocket) -> std::io::Result<Vec<u8>> {
    let mut buffer = [0; 16];
    let (length, _) = socket.read_with(|fd| Ok(recv(fd, &mut buffer, RecvFlags::empty())?)).await?;
    Ok(buffer[..length].to_vec())
}

#[test]
fn write_with_goes_behind_the_queue() {
    each_loop(|el| {
        let ((socket, _), (peer, address)) = (socket(true), peer());
        el.block_on(async {
            queue(&socket, b"queued", address);
            assert_eq!(send_directly(&socket, b"direct", address).await, 6);
        });
        assert_eq!([next(&peer), next(&peer)], [b"queued", b"direct"]);
    });
}

#[test]
fn write_with_waits_for_a_commit_and_sends_nothing_if_it_is_cancelled() {
    for is_batched in [false, true] {
        each_builder(move |builder| {
            let (el, failing, _) = holding(builder);
            let ((socket, _), (peer, address)) = (socket(is_batched), peer());
            el.block_on(timeout(ms(5), send_directly(&socket, b"never", address))).unwrap_err();
            spawn(with!(socket => async move { socket.send_to(b"first", address).await }));
            spawn(async move { send_directly(&socket, b"later", address).await });
            el.run_until_idle().unwrap();
            assert_sleeps(&el);
            assert!(is_silent(&peer));
            failing.set(false);
            el.run().unwrap();
            assert_eq!([next(&peer), next(&peer)], [b"first", b"later"]);
        });
    }
}

#[test]
fn write_with_does_not_wait_for_later_datagrams() {
    each_builder(|builder| {
        let el = builder.output_barrier(true).build().unwrap();
        let ((socket, _), (_peer, address)) = (socket(true), peer());
        // What a hook queues is held until the next round, so the queue is never empty.
        let hook = el.before_sleep(with!(socket => move |_| queue(&socket, b"endless", address)));
        el.turn().unwrap();
        assert_eq!(el.block_on(send_directly(&socket, b"direct", address)), 6);
        el.remove_hook(hook);
    });
}

#[test]
fn read_with_waits_for_a_datagram_and_loses_none_if_it_is_cancelled() {
    each_loop(|el| {
        for is_batched in [false, true] {
            let ((socket, address), (peer, _)) = (socket(is_batched), peer());
            el.block_on(timeout(ms(5), receive_directly(&socket))).unwrap_err();
            after(&el, ms(5), move |_| drop(peer.send_to(b"late", address)));
            assert_eq!(el.block_on(receive_directly(&socket)).unwrap(), b"late");
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn read_with_fails_rather_than_skip_datagrams_that_were_read_ahead() {
    each_loop(|el| {
        let ((socket, address), (peer, _)) = (socket(true), peer());
        let waiting = spawn(with!(socket => async move { receive_directly(&socket).await }));
        el.run_until_idle().unwrap();
        peer.send_to(b"a", address).unwrap();
        aeloop::wait(&*socket, aeloop::Ready::READABLE, LATE).unwrap();
        socket.peek(&mut []).now_or_never().unwrap().unwrap();

        // That holds for a call that was waiting already, and after batching has ended.
        let while_waiting = el.block_on(waiting).unwrap().unwrap_err();
        peer.send_to(b"b", address).unwrap();
        socket.set_batched(false).unwrap();
        for error in [while_waiting, el.block_on(receive_directly(&socket)).unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains("read ahead"), "{error}");
        }
        let mut byte = [0];
        el.block_on(socket.recv(&mut byte)).unwrap();
        assert_eq!((&byte, &*el.block_on(receive_directly(&socket)).unwrap()), (b"a", &b"b"[..]));
    });
}

#[test]
fn a_loop_of_calls_that_never_wait_lets_other_tasks_run() {
    fn check(call: impl AsyncFn(&UdpSocket, SocketAddr) + Copy + Send + 'static) {
        each_builder(move |builder| {
            let (el, (socket, address)) = (builder.build().unwrap(), socket(true));
            let has_run = Rc::new(Cell::new(false));
            let calls = spawn(with!(has_run => async move {
                let mut calls = 0;
                while !has_run.get() && calls < 10_000 {
                    call(&socket, address).await;
                    calls += 1;
                }
                calls
            }));
            spawn(async move { has_run.set(true) });
            assert!(el.block_on(calls).unwrap() < 1000);
        });
    }

    check(async |socket, _| socket.read_with(|_| Ok(())).await.unwrap());
    check(async |socket, _| socket.write_with(|_| Ok(())).await.unwrap());
    check(async |socket, address| socket.connect(address).await.unwrap());
    check(async |socket, _| drop(socket.connect(&[][..] as &[SocketAddr]).await.unwrap_err()));
}
