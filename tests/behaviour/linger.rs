//! The lingering close: a closed connection keeps its descriptor until the peer has the reply.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;
use std::{net, thread};

use aeloop::net::TcpStream;
use aeloop::time::sleep;
use aeloop::{EventLoop, Flags, Limits};
use futures::{AsyncReadExt, AsyncWriteExt};
use socket2::SockRef;

use crate::common::*;

const REPLY: usize = 100_000;

/// The kernel takes a whole `REPLY`, and the peer's window only a part of it.
fn narrow_pair() -> (net::TcpStream, net::TcpStream) {
    let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&listener).set_recv_buffer_size(8192).unwrap();
    let ours = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    SockRef::from(&ours).set_send_buffer_size(200_000).unwrap();
    (ours, listener.accept().unwrap().0)
}

/// A stream whose kernel holds most of a reply.
fn replied(el: &EventLoop) -> (TcpStream, net::TcpStream) {
    let (ours, peer) = narrow_pair();
    let mut stream = TcpStream::from_std(ours).unwrap();
    stream.writer().write_all(&pattern(REPLY)).unwrap();
    el.block_on(stream.flush()).unwrap();
    (stream, peer)
}

/// Sends a byte, which draws a reset from a closed descriptor, and then reads to the end.
fn speak_and_read(mut peer: net::TcpStream) -> (usize, Option<ErrorKind>) {
    let (_, mut reply) = (peer.write_all(b"ping"), Vec::new());
    let end = peer.read_to_end(&mut reply).err().map(|error| error.kind());
    (reply.len(), end)
}

#[test]
fn a_reply_survives_a_close_while_the_peer_is_still_uploading() {
    each_loop(|el| {
        let (mut stream, mut peer) = tcp_stream();
        let client = thread::spawn(move || {
            peer.write_all(&pattern(4 * MIB)).unwrap();
            read_in_background(peer).join().unwrap()
        });
        el.spawn(async move {
            stream.read_exact(&mut [0; 10]).await.unwrap();
            stream.write_all(b"too large").await.unwrap();
        });
        el.run().unwrap();
        assert_eq!(client.join().unwrap(), b"too large");
        assert_eq!(el.stats().watches, 0);
    });
}

#[test]
fn a_peer_that_never_closes_is_let_go() {
    each_builder(|builder| {
        let el = builder.manual_clock(true).build().unwrap();
        for (keeps_sending, at_least, at_most) in [(false, 1, 2), (true, 30, 30)] {
            let (start, (stream, peer)) = (el.now(), local_stream());
            stream.writer().write_all(b"bye").unwrap();
            drop(stream);
            let chatter = el.add_timer(ms(100), move |_, _| {
                let _ = keeps_sending.then(|| (&peer).write(b"x"));
                Some(ms(300))
            });
            run_until(&el, || el.stats().watches == 0);
            assert!((at_least..=at_most).contains(&(el.now() - start).as_secs()));
            el.cancel_timer(chatter);
        }
    });
}

#[test]
fn a_running_loop_keeps_the_socket_while_the_kernel_holds_the_reply() {
    each_builder(|builder| {
        let el = builder.manual_clock(true).build().unwrap();
        let (stream, peer) = replied(&el);
        drop(stream);
        assert!(turns_during(&el, || el.block_on(sleep(Duration::from_secs(20)))) < 60);
        assert_eq!(el.stats().watches, 1);
        assert_eq!(speak_and_read(peer), (REPLY, None));
        el.run().unwrap();
        assert_eq!(el.stats().watches, 0);
    });
}

#[test]
fn the_end_of_the_loop_waits_for_the_kernel_to_deliver() {
    // A plain drop waits for a second at most, so that peer speaks sooner.
    let endings: [(u64, fn(EventLoop)); 2] =
        [(200, |el| assert_eq!(el.shutdown(LATE).unwrap(), 0)), (30, drop)];
    for (silence, ending) in endings {
        each_builder(move |builder| {
            let el = builder.build().unwrap();
            let (stream, peer) = replied(&el);
            drop(stream);
            let peer = thread::spawn(move || (thread::sleep(ms(silence)), speak_and_read(peer)).1);
            ending(el);
            assert_eq!(peer.join().unwrap(), (REPLY, None));
        });
    }
}

#[test]
fn a_wake_does_not_pass_for_the_silence_that_a_shutdown_waits_for() {
    each_loop(|el| {
        let (stream, _peer) = tcp_stream();
        stream.writer().write_all(b"reply").unwrap();
        // Dropping the last remote wakes the loop.
        let held = (stream, el.remote());
        el.spawn(async move { (std::future::pending::<()>().await, held).1 });
        let start = std::time::Instant::now();
        assert_eq!(el.shutdown(LATE).unwrap(), 0);
        assert!(start.elapsed() >= ms(50));
    });
}

#[test]
fn an_adopted_socket_waits_for_what_its_last_owner_sent() {
    each_loop(|el| {
        let (stream, mut peer) = replied(&el);
        peer.write_all(b"a pipelined request").unwrap();
        drop(TcpStream::from_std(el.block_on(stream.into_std()).unwrap()));
        el.block_on(sleep(ms(20)));
        assert_eq!(speak_and_read(peer), (REPLY, None));
    });
}

#[test]
fn a_reset_ends_the_wait_for_the_kernel() {
    each_loop(|el| {
        let (stream, peer) = replied(&el);
        stream.writer().set_limits(Limits::new().drain_timeout(LATE));
        drop(stream);
        peer.shutdown(net::Shutdown::Write).unwrap();
        el.block_on(sleep(ms(20)));
        assert_eq!(el.stats().watches, 1);
        reset(peer);
        el.run().unwrap();
    });
}

#[test]
fn when_time_is_up_the_close_is_normal_and_does_not_block_for_so_linger() {
    each_builder(|builder| {
        let (el, losses) = with_losses(builder.limits(Limits::new().drain_timeout(ms(10))));
        let (stream, peer) = replied(&el);
        SockRef::from(&stream).set_linger(Some(Duration::from_secs(300))).unwrap();
        drop(stream);
        el.run().unwrap();
        assert_eq!((el.stats().watches, losses.len()), (0, 0));
        assert!(read_in_background(peer).join().unwrap() == pattern(REPLY));
    });
}

#[test]
fn a_client_that_dropped_its_stream_does_not_download_on() {
    each_builder(|builder| {
        let el = builder.limits(Limits::new().drain_timeout(LATE)).build().unwrap();
        let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = el.block_on(TcpStream::connect(listener.local_addr().unwrap())).unwrap();
        stream.writer().write_all(b"GET").unwrap();
        drop(stream);
        let server = thread::spawn(move || {
            let (mut server, block) = (listener.accept().unwrap().0, vec![0; MIB]);
            (0..256).take_while(|_| server.write_all(&block).is_ok()).count()
        });
        el.run().unwrap();
        // The kernel's buffers take some too.
        assert!(server.join().unwrap() < 128);
    });
}

#[test]
fn a_dropped_adopted_socket_discards_an_upload_from_the_start() {
    each_builder(|builder| {
        let el = builder.build().unwrap();
        el.turn().unwrap();
        let (ours, peer) = tcp_pair();
        ours.set_nonblocking(true).unwrap();
        // The peer's window must be shut too, or a late acknowledgement could empty the queue.
        for _ in 0..3 {
            fill(&ours);
            std::thread::sleep(ms(50));
        }
        fill(&ours);
        drop(TcpStream::from_std(ours).unwrap());
        (&peer).write_all(b"upload").unwrap();
        let events = el.stats().events;
        while el.stats().events == events {
            el.process_events(Flags::FILES | Flags::DONT_WAIT).unwrap();
        }
        assert_eq!(el.stats().watches, 1);
        reset(peer);
    });
}

#[test]
fn a_closed_connection_is_released_with_or_without_the_timer_step() {
    let (full, untimed) = (Flags::FULL_TURN, Flags::FULL_TURN - Flags::TIMERS);
    for (before, after) in [(full, full), (untimed, untimed), (full, Flags::FILES), (untimed, full)]
    {
        each_builder(move |builder| {
            let el = builder.build().unwrap();
            let turn = |flags| el.process_events(flags | Flags::DONT_WAIT).unwrap();
            let (stream, mut peer) = tcp_stream();
            turn(before);
            stream.writer().write_all(b"bye").unwrap();
            drop(stream);
            turn(before);
            assert_eq!(peer.read_to_end(&mut Vec::new()).unwrap(), 3);
            drop(peer);
            while el.stats().watches > 0 {
                turn(after);
            }
        });
    }
}
