//! Where a sandbox or an emulator refuses an optional fast call, the plain one is used, and
//! nothing is lost. Each test installs a seccomp filter on its own thread.

#![cfg(target_os = "linux")]

#[macro_use]
mod common;

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::thread;

use aeloop::net::{UdpSocket, copy_bidirectional};

use common::*;

#[test]
fn a_copy_goes_on_without_splice() {
    for errno in [libc::EPERM, libc::ENOSYS, libc::EINVAL, libc::EACCES] {
        each_builder(move |builder| {
            let (el, losses) = with_losses(builder);
            let ((mut near, mut client), (mut far, server)) = (tcp_stream(), tcp_stream());
            if !refuse(libc::SYS_splice, errno) {
                return;
            }
            server.shutdown(Shutdown::Write).unwrap();
            let passed = read_in_background(server);
            thread::spawn(move || client.write_all(&pattern(MIB)));
            let counts = el.block_on(copy_bidirectional(&mut near, &mut far)).unwrap();
            assert_eq!((counts, losses.len()), ((MIB as u64, 0), 0));
            assert!(passed.join().unwrap() == pattern(MIB));
        });
    }
}

/// Refuses only the splices into `socket`, whose bytes are in the pipe by then.
fn refuse_splices_into(socket: &impl AsRawFd) -> bool {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let third_argument = std::mem::offset_of!(libc::seccomp_data, args) as u32 + 2 * 8;
    let low_half = if cfg!(target_endian = "little") { 0 } else { 4 };
    install_filter(&mut [
        filter_step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        filter_step(BPF_JMP | BPF_JEQ, libc::SYS_splice as u32, 3),
        filter_step(BPF_LD | BPF_W | BPF_ABS, third_argument + low_half, 0),
        filter_step(BPF_JMP | BPF_JEQ, socket.as_raw_fd() as u32, 1),
        filter_step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EACCES as u32, 0),
        filter_step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ])
}

/// The kernel has room for the whole upload, so the memory bound has no cause to end it.
#[test]
fn a_copy_goes_on_where_only_the_splice_out_of_the_pipe_is_refused() {
    const UPLOAD: usize = 150_000;
    for bound in [MIB, 70_000] {
        each_builder(move |builder| {
            let (el, losses) = with_losses(builder.max_buffered(bound));
            let ((mut near, mut client), (mut far, server)) = (tcp_stream(), tcp_stream());
            if !refuse_splices_into(&far) {
                return;
            }
            client.write_all(&pattern(UPLOAD)).and(client.shutdown(Shutdown::Write)).unwrap();
            server.shutdown(Shutdown::Write).unwrap();
            let counts = el.block_on(copy_bidirectional(&mut near, &mut far)).unwrap();
            assert_eq!((counts, losses.len()), ((UPLOAD as u64, 0), 0));
            assert!(read_in_background(server).join().unwrap() == pattern(UPLOAD));
        });
    }
}

#[test]
fn a_batched_socket_goes_on_without_sendmmsg_or_recvmmsg() {
    for call in [libc::SYS_sendmmsg, libc::SYS_recvmmsg] {
        for errno in [libc::EPERM, libc::ENOSYS, libc::EINVAL, libc::EACCES] {
            each_builder(move |builder| {
                let (el, losses) = with_losses(builder);
                let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
                let address = socket.local_addr().unwrap();
                socket.set_batched(true).unwrap();
                if !refuse(call, errno) {
                    return;
                }
                el.block_on(async {
                    // A datagram's own error is still told apart from the refusal.
                    socket.send_to(&vec![0; 70_000], address).await.unwrap();
                    for index in 0..50 {
                        socket.send_to(&[index], address).await.unwrap();
                    }
                    let mut buffer = [0; 8];
                    assert_eq!(socket.peek_from(&mut buffer).await.unwrap(), (1, address));
                    for index in 0..50 {
                        let received = socket.recv_from(&mut buffer).await.unwrap();
                        assert_eq!((received, buffer[0]), ((1, address), index));
                    }
                });
                assert_eq!(losses.take(), [70_000]);
            });
        }
    }
}
