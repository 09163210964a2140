//! Accepted bytes are sent, or their loss is reported, however a stream ends.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use aeloop::net::TcpStream;
use aeloop::{EventLoop, Handle, Limits};
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;

#[test]
fn every_ending_delivers_a_large_backlog() {
    let endings: [fn(EventLoop, TcpStream); 7] = [
        |el, stream| (drop(stream), el.run().unwrap()).1,
        |el, stream| (stream.writer().close(), el.run().unwrap()).1,
        |el, mut stream| el.block_on(stream.close()).unwrap(),
        |el, stream| (stream.into_split().0, el.run().unwrap()).1,
        |el, stream| drop(el.block_on(stream.into_std()).unwrap()),
        |el, stream| (stream.on_data(|_, _, _| Ok(0)), assert_eq!(el.shutdown(LATE).unwrap(), 0)).1,
        |el, stream| {
            (
                el.spawn(async { (std::future::pending::<()>().await, drop(stream)) }),
                drop(el.shutdown(LATE)),
            )
                .1
        },
    ];
    for ending in endings {
        each_builder(move |builder| {
            let (el, losses) = with_losses(builder);
            let (stream, peer) = tcp_stream();
            stream.writer().write_all(&pattern(2 * MIB)).unwrap();
            let received = read_in_background(peer);
            ending(el, stream);
            assert!(received.join().unwrap() == pattern(2 * MIB));
            assert_eq!(losses.len(), 0);
        });
    }
}

#[test]
fn a_stop_the_end_of_block_on_and_a_drop_each_flush() {
    each_loop(|el| {
        let (mut stream, peer) = local_stream();
        let writer = stream.writer();
        after(
            &el,
            Duration::ZERO,
            with!(writer => move |el| (writer.write_all(b"stop").unwrap(), el.stop()).1),
        );
        el.run().unwrap();
        assert_eq!(available(&peer), b"stop");
        el.block_on(stream.write_all(b"return")).unwrap();
        assert_eq!(available(&peer), b"return");
        writer.write_all(b"drop").unwrap();
        drop(el);
        assert_eq!(available(&peer), b"drop");
        assert!(writer.write_all(b"late").unwrap_err().to_string().contains("shut down"));
    });
}

#[test]
fn what_a_stalled_peer_never_takes_is_reported_exactly() {
    let endings: [fn(EventLoop, aeloop::net::UnixStream); 4] = [
        |el, stream| (drop(stream), el.run().unwrap()).1,
        |_, stream| stream.writer().abort(),
        |el, _stream| assert!(el.shutdown(ms(10)).unwrap() > 0),
        |el, _stream| drop(el),
    ];
    for ending in endings {
        each_builder(move |builder| {
            let (el, losses) = with_losses(builder.limits(Limits::new().drain_timeout(ms(10))));
            let (stream, peer) = local_stream();
            stream.writer().write_all(&pattern(MIB)).unwrap();
            ending(el, stream);
            let received = available(&peer);
            assert_eq!(losses.take(), [MIB - received.len()]);
            assert!(pattern(MIB).starts_with(&received));
        });
    }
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
fn closing_the_write_side_leaves_reading_open() {
    each_loop(|el| {
        let (mut stream, mut peer) = tcp_stream();
        el.block_on(async { (stream.write_all(b"request").await, stream.close().await).1 })
            .unwrap();
        assert_eq!(el.block_on(stream.write(b"x")).unwrap_err().kind(), ErrorKind::BrokenPipe);
        let mut text = String::new();
        peer.read_to_string(&mut text).unwrap();
        peer.write_all(b" and reply").unwrap();
        peer.shutdown(Shutdown::Write).unwrap();
        el.block_on(stream.read_to_string(&mut text)).unwrap();
        assert_eq!(text, "request and reply");
        drop(stream);
        assert_eq!(el.stats().watches, 0);
    });
}

#[test]
fn a_close_from_a_writer_ends_the_reading_task() {
    each_loop(|el| {
        let (mut stream, peer) = local_stream();
        let writer = stream.writer();
        after(
            &el,
            ms(1),
            with!(writer => move |_: &Handle| (writer.write_all(b"kicked").unwrap(), writer.close()).1),
        );
        assert_eq!(el.block_on(stream.read(&mut [0])).unwrap(), 0);
        assert!(writer.is_closed() && writer.write_all(b"x").is_err());
        assert_eq!(available(&peer), b"kicked");
        assert_eq!((&peer).read(&mut [0]).unwrap(), 0);
    });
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
