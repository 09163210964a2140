//! `copy_bidirectional`. The proxy's tests cover its back-pressure and its failures.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::thread;

use aeloop::net::copy_bidirectional;
use aeloop::time::timeout;
use aeloop::{Limits, spawn};
use futures::AsyncReadExt;

use crate::common::*;

#[test]
fn buffered_bytes_go_first_and_both_counts_are_returned() {
    for (has_barrier, cap) in [(false, MIB), (true, MIB), (false, 20_000)] {
        each_builder(move |builder| {
            let builder =
                builder.output_barrier(has_barrier).limits(Limits::new().bytes_per_turn(cap));
            let el = builder.build().unwrap();
            let ((mut near, mut client), (mut far, mut server)) = (tcp_stream(), local_stream());
            server.set_nonblocking(false).unwrap();
            client.write_all(b"CONNECT early").unwrap();
            el.block_on(near.consume_with(|_| Ok(8))).unwrap();
            far.writer().write_all(b"header ").unwrap();
            let client = thread::spawn(move || {
                client.write_all(&pattern(3 * MIB)).and(client.shutdown(Shutdown::Write)).unwrap();
                read_in_background(client).join().unwrap()
            });
            let server = thread::spawn(move || {
                let mut request = Vec::new();
                server.read_to_end(&mut request).and(server.write_all(&pattern(MIB))).unwrap();
                request
            });
            let counts = el.block_on(copy_bidirectional(&mut near, &mut far)).unwrap();
            assert_eq!(counts, (3 * MIB as u64 + 5, MIB as u64));
            assert!(server.join().unwrap() == [&b"header early"[..], &pattern(3 * MIB)].concat());
            assert!(client.join().unwrap() == pattern(MIB));
        });
    }
}

#[test]
fn a_copy_that_is_dropped_loses_no_byte() {
    each_loop(|el| {
        let ((mut near, mut client), (mut far, server)) = (tcp_stream(), tcp_stream());
        thread::spawn(move || client.write_all(&pattern(4 * MIB)));
        while el.stats().buffered_bytes == 0 {
            el.block_on(timeout(ms(1), copy_bidirectional(&mut near, &mut far))).unwrap_err();
        }
        let (passed, mut rest) = (read_in_background(server), Vec::new());
        el.block_on(near.read_to_end(&mut rest)).unwrap();
        drop(far);
        el.run().unwrap();
        assert!([passed.join().unwrap(), rest].concat() == pattern(4 * MIB));
    });
}

#[test]
fn urgent_data_is_not_taken_for_the_end() {
    each_loop(|el| {
        let ((mut near, mut client), (mut far, server)) = (tcp_stream(), tcp_stream());
        client.write_all(&pattern(80_000)).unwrap();
        socket2::SockRef::from(&client).send_out_of_band(b"!").unwrap();
        client.write_all(b"more").and(client.shutdown(Shutdown::Write)).unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        let passed = read_in_background(server);
        el.block_on(spawn(async move { copy_bidirectional(&mut near, &mut far).await }))
            .unwrap()
            .unwrap();
        assert!(passed.join().unwrap().ends_with(b"more"));
    });
}

/// A server that pushes back reads no more once the copy has stopped taking its replies.
#[test]
fn a_failure_ends_the_copy_although_the_other_peer_never_reads() {
    for has_finished in [false, true] {
        each_builder(move |builder| {
            let (el, _) = with_losses(builder.manual_clock(true));
            let ((mut a, client), (mut b, server)) = (local_stream(), local_stream());
            if has_finished {
                server.shutdown(Shutdown::Write).unwrap();
            }
            b.writer().write_all(&pattern(MIB)).unwrap();
            a.writer().write_all(b"unread").unwrap();
            after(&el, ms(1), move |_| drop(client));
            let result = el.block_on(timeout(LATE, copy_bidirectional(&mut a, &mut b)));
            assert!(result.expect("the copy hangs").is_err());
            b.writer().abort();
        });
    }
}

/// Linux keeps the input that came before a reset. Other systems may discard it.
#[cfg(target_os = "linux")]
mod a_reply_before_a_failure {
    use std::io::ErrorKind;
    use std::net;

    use aeloop::EventLoop;
    use aeloop::net::TcpStream;
    use aeloop::task::JoinHandle;
    use socket2::{Domain, SockRef, Socket, Type};

    use super::*;

    const REPLY: usize = 100_000;

    /// Starts a copy that resets its client on an error. The server's reply has arrived, and the
    /// client has room for little of it. Returns the copy, the client and the server.
    fn start(el: &EventLoop) -> (JoinHandle<()>, net::TcpStream, net::TcpStream) {
        let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        client.set_recv_buffer_size(8 << 10).unwrap();
        client.connect(&listener.local_addr().unwrap().into()).unwrap();
        let mut near = TcpStream::from_std(listener.accept().unwrap().0).unwrap();
        SockRef::from(&near).set_send_buffer_size(MIB).unwrap();

        let (mut far, mut server) = tcp_stream();
        server.write_all(&pattern(REPLY)).unwrap();
        while rustix::io::ioctl_fionread(&far).unwrap() < REPLY as u64 {
            thread::sleep(ms(1));
        }
        let copy = el.spawn(async move {
            copy_bidirectional(&mut near, &mut far).await.unwrap_err();
            near.writer().reset();
        });
        (copy, client.into(), server)
    }

    /// Lets the client fall behind, and then checks that it gets the whole reply.
    fn assert_arrives(el: &EventLoop, copy: JoinHandle<()>, mut client: net::TcpStream) {
        let turns = turns_during(el, || el.block_on(aeloop::time::sleep(ms(50))));
        assert!(!copy.is_finished() && turns < 30, "after {turns} turns");
        let reading = thread::spawn(move || {
            let mut reply = vec![0; REPLY];
            client.read_exact(&mut reply).map(|()| reply)
        });
        el.block_on(copy).unwrap();
        assert!(reading.join().unwrap().unwrap() == pattern(REPLY));
    }

    /// Nothing is spliced under the barrier, or from a stream that has failed already.
    #[test]
    fn arrives_before_the_error_whether_it_was_spliced_or_copied() {
        for (has_barrier, resets_first) in [(false, false), (false, true), (true, false)] {
            each_builder(move |builder| {
                let el = builder.output_barrier(has_barrier).build().unwrap();
                let (copy, client, server) = start(&el);
                if !resets_first {
                    el.run_until_idle().unwrap();
                }
                reset(server);
                assert_arrives(&el, copy, client);
            });
        }
    }

    #[test]
    fn arrives_although_the_client_writes_to_a_server_that_has_closed() {
        each_builder(|builder| {
            let (el, _) = with_losses(builder);
            let (copy, mut client, server) = start(&el);
            drop(server);
            for _ in 0..2 {
                el.block_on(aeloop::time::sleep(ms(5)));
                client.write_all(b"ping").unwrap();
            }
            assert_arrives(&el, copy, client);
        });
    }

    #[test]
    fn is_given_up_at_the_drain_timeout() {
        each_builder(|builder| {
            let limits = Limits::new().drain_timeout(ms(7_000));
            let el = builder.manual_clock(true).limits(limits).build().unwrap();
            let ((copy, mut client, server), begun) = (start(&el), el.now());
            reset(server);
            el.block_on(copy).unwrap();
            assert_eq!(el.now() - begun, ms(7_000));
            let error = client.read_to_end(&mut Vec::new()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        });
    }

    #[test]
    fn is_given_up_when_the_client_resets_too() {
        each_builder(|builder| {
            let el = builder.limits(Limits::new().drain_timeout(LATE)).build().unwrap();
            let (copy, client, server) = start(&el);
            reset(server);
            after(&el, ms(10), move |_| reset(client));
            el.block_on(copy).unwrap();
        });
    }

    #[test]
    fn is_given_up_when_the_loop_is_dropped() {
        each_loop(|el| {
            let ((mut near, _client), (mut far, server)) = (tcp_stream(), tcp_stream());
            near.writer().write_all(&pattern(MIB)).unwrap();
            reset(server);
            let mut copy = Box::pin(copy_bidirectional(&mut near, &mut far));
            el.block_on(timeout(ms(5), &mut copy)).unwrap_err();
            drop(el);
            futures::executor::block_on(copy).unwrap_err();
        });
    }
}

#[test]
fn a_stream_that_is_half_closed_already_fails_the_copy_only_if_there_is_more_for_it() {
    for request in [&b""[..], b"more"] {
        each_builder(move |builder| {
            let el = builder.build().unwrap();
            let ((mut a, mut client), (mut b, server)) = (local_stream(), local_stream());
            client.write_all(request).unwrap();
            [&client, &server].iter().for_each(|peer| peer.shutdown(Shutdown::Write).unwrap());
            b.writer().shutdown_write();
            let counts = el.block_on(copy_bidirectional(&mut a, &mut b)).ok();
            assert_eq!(counts, request.is_empty().then_some((0, 0)));
        });
    }
}
