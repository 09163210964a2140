//! `read_with` and `write_with` on streams, and the example that serves a file with them.

#[path = "../../examples/file_server.rs"]
#[expect(dead_code, reason = "its `main`")]
mod example;

use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use aeloop::net::UnixStream;
use aeloop::spawn;
use aeloop::task::JoinHandle;
use aeloop::time::{sleep, timeout};
use futures::{AsyncReadExt, FutureExt};

use crate::common::*;

fn read_some(socket: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    let mut buffer = [0; 64];
    let length = rustix::io::read(socket, &mut buffer)?;
    Ok(buffer[..length].to_vec())
}

fn spawn_write(stream: &Rc<UnixStream>, bytes: &'static [u8]) -> JoinHandle<io::Result<usize>> {
    let stream = Rc::clone(stream);
    spawn(async move { stream.write_with(|socket| Ok(rustix::io::write(socket, bytes)?)).await })
}

#[test]
fn several_reads_wait_for_input_and_a_cancelled_one_loses_nothing() {
    each_loop(|el| {
        let (stream, mut peer) = local_stream();
        let stream = Rc::new(stream);
        el.block_on(timeout(ms(1), stream.read_with(read_some))).unwrap_err();
        let reads = [(); 2]
            .map(|()| spawn(with!(stream => async move { stream.read_with(read_some).await })));
        for (read, message) in reads.into_iter().zip([b"one", b"two"]) {
            assert_sleeps(&el);
            peer.write_all(message).unwrap();
            assert_eq!(el.block_on(read).unwrap().unwrap(), message);
        }
    });
}

#[test]
fn a_read_does_not_skip_input_that_was_read_ahead() {
    each_loop(|el| {
        let (mut stream, mut peer) = local_stream();
        peer.write_all(b"head rest").unwrap();
        el.block_on(stream.consume_with(|_| Ok(5))).unwrap();
        peer.write_all(b"later").unwrap();
        let error = el.block_on(stream.read_with(read_some)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("read ahead"), "{error}");
        el.block_on(stream.read_exact(&mut [0; 4])).unwrap();
        assert_eq!(el.block_on(stream.read_with(read_some)).unwrap(), b"later");
    });
}

#[test]
fn a_write_follows_all_earlier_output_and_waits_for_room() {
    each_loop(|el| {
        let (stream, peer) = local_stream();
        let stream = Rc::new(stream);
        stream.writer().write_all(b"head ").unwrap();
        let body = stream.write_with(|socket| Ok(rustix::io::write(socket, b"body")?));
        body.now_or_never().unwrap().unwrap();
        assert_eq!(available(&peer), b"head body");

        stream.writer().write_all(&pattern(MIB)).unwrap();
        let write = spawn_write(&stream, b"end");
        assert_sleeps(&el);
        assert!(receive(&el, &peer, MIB + 3) == [&pattern(MIB)[..], b"end"].concat());
        assert_eq!(el.block_on(write).unwrap().unwrap(), 3);

        fill(&*socket2::SockRef::from(&*stream));
        let write = spawn_write(&stream, b"more");
        assert_sleeps(&el);
        assert!(!write.is_finished());
        available(&peer);
        el.block_on(write).unwrap().unwrap();
        assert_eq!(available(&peer), b"more");
        assert_sleeps(&el);
    });
}

#[test]
fn a_write_waits_for_the_barrier_even_with_nothing_ahead_of_it() {
    each_builder(|builder| {
        let el = builder.output_barrier(true).build().unwrap();
        let hook = el.before_sleep(|el| el.hold_output());
        let (stream, peer) = local_stream();
        let write = spawn_write(&Rc::new(stream), b"reply");
        assert_sleeps(&el);
        assert_eq!(available(&peer), b"");
        el.remove_hook(hook);
        el.block_on(write).unwrap().unwrap();
        assert_eq!(available(&peer), b"reply");
    });
}

#[test]
fn a_write_under_the_barrier_does_not_wait_for_what_later_turns_write() {
    each_builder(|builder| {
        let el = builder.output_barrier(true).build().unwrap();
        let (stream, peer) = local_stream();
        let stream = Rc::new(stream);
        stream.writer().write_all(b"first ").unwrap();
        let write = spawn_write(&stream, b"raw ");
        el.turn().unwrap();
        el.after_sleep(move |_| stream.writer().write_all(b"later").unwrap());
        el.turn().unwrap();
        assert!(write.is_finished());
        el.turn().unwrap();
        assert_eq!(available(&peer), b"first raw later");
    });
}

#[test]
fn a_closure_that_writes_until_it_would_block_is_called_whenever_there_is_room() {
    for is_async in [false, true] {
        each_builder(move |builder| {
            // A throttle would end by a timer, and this clock stands still.
            let el = builder.manual_clock(true).build().unwrap();
            let (ours, peer) = unix_pair();
            let write_until_full = |socket: BorrowedFd<'_>| -> io::Result<()> {
                loop {
                    rustix::io::write(socket, &[0; 16 << 10])?;
                }
            };
            spawn(async move {
                if is_async {
                    let io = aeloop::io::Async::new(ours)?;
                    io.write_with(|socket| write_until_full(socket.as_fd())).await
                } else {
                    UnixStream::from_std(ours)?.write_with(write_until_full).await
                }
            });
            for round in 0..60 {
                el.run_until_idle().unwrap();
                assert!(!available(&peer).is_empty(), "round {round}");
            }
        });
    }
}

#[test]
fn a_closure_that_reads_a_little_at_a_time_is_called_while_there_is_input() {
    each_builder(|builder| {
        // A throttle would end by a timer, and this clock stands still.
        let el = builder.manual_clock(true).build().unwrap();
        let (stream, mut peer) = local_stream();
        peer.write_all(&[0; 100]).unwrap();
        let taken = Log::new();
        let log = taken.clone();
        spawn(async move {
            let take_one = |socket: BorrowedFd<'_>| -> io::Result<()> {
                log.push(rustix::io::read(socket, &mut [0; 1])?);
                Err(ErrorKind::WouldBlock.into())
            };
            stream.read_with(take_one).await
        });
        el.run_until_idle().unwrap();
        assert_eq!(taken.len(), 100);
    });
}

#[test]
fn a_close_or_an_abort_ends_the_calls_that_wait() {
    for end in [aeloop::net::Writer::close, aeloop::net::Writer::abort] {
        each_builder(move |builder| {
            let (el, (stream, _peer)) = (builder.build().unwrap(), local_stream());
            let stream = Rc::new(stream);
            fill(&*socket2::SockRef::from(&*stream));
            let write = spawn_write(&stream, b"x");
            let read = spawn(with!(stream => async move { stream.read_with(read_some).await }));
            el.run_until_idle().unwrap();
            end(&stream.writer());
            el.block_on(write).unwrap().unwrap_err();
            el.block_on(read).unwrap().unwrap_err();
        });
    }
}

#[test]
fn a_reset_that_the_closure_receives_stays_and_its_other_errors_do_not() {
    each_loop(|el| {
        let (mut stream, peer) = tcp_stream();
        let elsewhere = || io::Error::from_raw_os_error(libc::ECONNRESET);
        el.block_on(stream.write_with(|_| Err::<(), _>(elsewhere()))).unwrap_err();
        assert!(!stream.writer().is_closed());
        reset(peer);
        let error = el.block_on(stream.read_with(read_some)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        assert_eq!(el.block_on(stream.read(&mut [0])).unwrap_err().kind(), error.kind());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_reset_that_a_send_found_follows_the_input_and_is_no_clean_end() {
    each_builder(|builder| {
        let ((el, _), (stream, mut peer)) = (with_losses(builder), tcp_stream());
        peer.write_all(b"part").unwrap();
        reset(peer);
        while stream.peer_addr().is_ok() {
            std::thread::sleep(ms(1));
        }
        stream.writer().write_all(b"reply").unwrap();
        el.block_on(stream.writer().flushed()).unwrap_err();
        assert_eq!(el.block_on(stream.read_with(read_some)).unwrap(), b"part");
        let error = el.block_on(stream.read_with(read_some)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn another_descriptors_broken_pipe_leaves_a_half_closed_peer_its_reply() {
    each_loop(|el| {
        let ((mut stream, peer), (mut pipe, _)) = (tcp_stream(), unix_pair());
        pipe.shutdown(std::net::Shutdown::Write).unwrap();
        peer.shutdown(std::net::Shutdown::Write).unwrap();
        el.block_on(stream.peer_closed());
        let error = el.block_on(stream.read_with(|_| pipe.write(b"upload"))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BrokenPipe);
        stream.writer().write_all(b"refused").unwrap();
        let reply = read_in_background(peer);
        drop(stream);
        el.run().unwrap();
        assert_eq!(reply.join().unwrap(), b"refused");
    });
}

#[test]
fn a_closure_that_always_blocks_on_a_ready_socket_makes_no_spin() {
    each_loop(|el| {
        let (stream, mut peer) = local_stream();
        peer.write_all(b"x").unwrap();
        let refuse = |_: BorrowedFd<'_>| Err::<(), _>(ErrorKind::WouldBlock.into());
        let calls =
            [stream.read_with(refuse).boxed_local(), stream.write_with(refuse).boxed_local()];
        for call in calls {
            let turns = turns_during(&el, || _ = el.block_on(timeout(ms(50), call)).unwrap_err());
            assert!(turns < 200, "{turns} turns");
        }
    });
}

#[test]
fn calls_that_always_succeed_leave_the_loop_its_turns() {
    each_loop(|el| {
        let (stream, _peer) = local_stream();
        let stream = Rc::new(stream);
        spawn(with!(stream => async move { while stream.read_with(|_| Ok(())).await.is_ok() {} }));
        spawn(async move { while stream.write_with(|_| Ok(())).await.is_ok() {} });
        assert!(turns_during(&el, || el.block_on(sleep(ms(2)))) > 1);
    });
}

#[test]
fn the_example_sends_a_header_and_then_the_whole_file() {
    let name = format!("file_server-{}", std::process::id());
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, pattern(3 * MIB)).unwrap();
    let _remove = on_drop(|| std::fs::remove_file(&path).unwrap());
    each_builder(with!(path => move |builder| {
        let (el, (stream, mut peer)) = (builder.build().unwrap(), tcp_stream());
        // The second request is never read, and must not cost the first its reply.
        peer.write_all(b"GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n").unwrap();
        let reply = read_in_background(peer);
        el.block_on(example::serve(stream, &path)).unwrap();
        el.run().unwrap();
        let header = b"HTTP/1.1 200 OK\r\nContent-Length: 3145728\r\nConnection: close\r\n\r\n";
        assert!(reply.join().unwrap() == [&header[..], &pattern(3 * MIB)].concat());
    }));
}

#[test]
fn the_example_answers_a_typed_request_and_sends_no_body_for_head() {
    each_loop(|el| {
        let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
        let file = std::fs::read(&path).unwrap();
        for (request, body) in [("\nGET /\n\n", &file[..]), ("HEAD / HTTP/1.1\r\n\r\n", b"")] {
            let (stream, mut peer) = tcp_stream();
            peer.write_all(request.as_bytes()).unwrap();
            let reply = read_in_background(peer);
            el.block_on(example::serve(stream, &path)).unwrap();
            el.run().unwrap();
            assert!(reply.join().unwrap().ends_with(&[b"close\r\n\r\n", body].concat()));
        }
    });
}

#[test]
fn the_example_promises_no_body_for_a_directory() {
    each_loop(|el| {
        let (stream, mut peer) = tcp_stream();
        peer.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let reply = read_in_background(peer);
        let served = el.block_on(example::serve(stream, env!("CARGO_TARGET_TMPDIR").as_ref()));
        el.run().unwrap();
        assert_eq!(reply.join().unwrap(), b"");
        assert!(served.unwrap_err().to_string().contains("not a regular file"));
    });
}

#[test]
fn the_example_gives_up_on_a_header_that_does_not_end() {
    each_loop(|el| {
        let (stream, mut peer) = tcp_stream();
        let sender = std::thread::spawn(move || _ = peer.write_all(&vec![b'a'; MIB]));
        let error = el.block_on(example::serve(stream, "unused".as_ref())).unwrap_err();
        assert!(error.to_string().contains("limit on unconsumed input"), "{error}");
        drop(el);
        sender.join().unwrap();
    });
}
