//! Learning that a connection has ended, where no read or write would tell.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;

use aeloop::net::Connection;
use aeloop::spawn;
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;

#[test]
fn a_reset_can_be_awaited_behind_unread_input_and_a_half_close() {
    each_loop(|el| {
        let (mut stream, mut peer) = tcp_stream();
        let waiters = [(); 2].map(|()| spawn(stream.writer().closed()));
        peer.write_all(b"unread").unwrap();
        assert_sleeps(&el);
        peer.shutdown(Shutdown::Write).unwrap();
        assert_sleeps(&el);
        assert!(!waiters[0].is_finished());
        reset(peer);
        for waiter in waiters {
            el.block_on(waiter).unwrap().unwrap_err();
        }
        assert_sleeps(&el);
        el.block_on(stream.writer().closed()).unwrap_err();
        el.block_on(stream.write_all(b"x")).unwrap_err();
    });
}

#[test]
fn a_clean_end_can_be_awaited() {
    each_loop(|el| {
        let (mut stream, peer) = tcp_stream();
        let closed = spawn(stream.writer().closed());
        el.block_on(stream.close()).unwrap();
        assert_sleeps(&el);
        assert!(!closed.is_finished());
        drop(peer);
        assert_eq!(el.block_on(stream.read(&mut [0])).unwrap(), 0);
        el.block_on(closed).unwrap().unwrap();
        assert_sleeps(&el);

        let (stream, _peer) = tcp_stream();
        let closed = stream.writer().closed();
        drop(stream);
        el.block_on(closed).unwrap();
    });
}

#[test]
fn a_connection_that_is_not_reading_is_told_of_a_reset_after_a_half_close() {
    let ways: [fn(&Connection); 2] = [Connection::pause_reading, |conn| conn.on_eof(|_, _| {})];
    for stop_reading in ways {
        each_builder(move |builder| {
            let el = builder.build().unwrap();
            let ((stream, peer), causes) = (tcp_stream(), Log::new());
            let conn = stream.on_data(|_, _, data| Ok(data.len()));
            conn.on_close(with!(causes => move |_, _, cause| causes.push(format!("{cause:?}"))));
            stop_reading(&conn);
            peer.shutdown(Shutdown::Write).unwrap();
            assert_sleeps(&el);
            assert_eq!(causes.len(), 0);
            reset(peer);
            el.run().unwrap();
            assert!(causes.take()[0].starts_with("Error"));
        });
    }
}

#[test]
fn a_peer_can_tell_a_reset_from_an_abort() {
    each_loop(|el| {
        let ((aborted, mut first), (was_reset, mut second)) = (tcp_stream(), tcp_stream());
        aborted.on_data(|_, _, _| Ok(0)).abort();
        was_reset.on_data(|_, _, _| Ok(0)).reset();
        el.run().unwrap();
        assert_eq!(first.read(&mut [0]).unwrap(), 0);
        assert_eq!(second.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_close_after_a_reset_names_the_reset() {
    each_loop(|el| {
        let (mut stream, peer) = tcp_stream();
        reset(peer);
        aeloop::wait(&stream, aeloop::Ready::READABLE, LATE).unwrap();
        assert_eq!(el.block_on(stream.close()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_connection_closes_once_both_sides_have_half_closed() {
    for is_first in [true, false] {
        each_builder(move |builder| {
            let (el, causes) = (builder.build().unwrap(), Log::new());
            let (stream, peer) = tcp_stream();
            let conn = stream.on_data(|_, _, _| Ok(0));
            conn.on_eof(|_, _| {});
            conn.on_close(with!(causes => move |_, _, cause| causes.push(format!("{cause:?}"))));
            if is_first {
                conn.shutdown_write();
                assert_sleeps(&el);
            }
            peer.shutdown(Shutdown::Write).unwrap();
            assert_sleeps(&el);
            conn.shutdown_write();
            el.run().unwrap();
            assert_eq!((causes.take(), el.stats().watches), (vec!["Peer".into()], 0));
        });
    }
}

/// A Unix socket that closes on unread input resets its peer at once, behind what it sent.
#[cfg(target_os = "linux")]
#[test]
fn input_before_a_reset_is_delivered_unless_the_connection_pauses() {
    for (pauses, expected) in [(false, 100_000), (true, 64 << 10)] {
        each_builder(move |builder| {
            let (el, lengths) = (builder.build().unwrap(), Log::new());
            let (stream, mut peer) = local_stream();
            let conn = stream.on_data(
                with!(lengths => move |_, _, data| (lengths.push(data.len()), Ok(data.len())).1),
            );
            let closed = conn.closed();
            conn.write_all(b"unread").unwrap();
            el.turn().unwrap();
            peer.write_all(&[0; 100_000]).unwrap();
            drop(peer);
            el.turn().unwrap();
            if pauses {
                conn.pause_reading();
            }
            assert_eq!(el.block_on(closed).unwrap_err().kind(), ErrorKind::ConnectionReset);
            assert_eq!(lengths.take().into_iter().sum::<usize>(), expected);
        });
    }
}
