//! A reset is reported even where no read or write would find it, and nothing else passes for one.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;

use aeloop::net::{Connection, TcpStream};
use aeloop::spawn;
use futures::AsyncWriteExt;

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

#[test]
fn a_reset_behind_input_is_told_whatever_becomes_of_the_reader() {
    let changes: [fn(&Connection) -> Option<TcpStream>; 3] = [
        |_| None,
        |conn| (conn.pause_reading(), None).1,
        |conn| TcpStream::from_connection(conn).ok(),
    ];
    for change in changes {
        each_builder(move |builder| {
            let (el, reads) = (builder.build().unwrap(), Log::new());
            let (stream, mut peer) = tcp_stream();
            let conn = stream
                .on_data(with!(reads => move |_, _, data| (reads.push(()), Ok(data.len())).1));
            let closed = conn.closed();
            peer.write_all(b"request").unwrap();
            reset(peer);
            run_until(&el, || reads.len() > 0);
            let _stream = change(&conn);
            assert_eq!(el.block_on(closed).unwrap_err().kind(), ErrorKind::ConnectionReset);
        });
    }
}

/// A timestamp waits in the error queue, which epoll reports like a hang-up.
#[cfg(all(target_os = "linux", not(mio_unsupported_force_poll_poll)))]
#[test]
fn an_unread_error_queue_is_no_end_and_makes_no_spin() {
    use std::io::Read;
    use std::os::fd::AsRawFd;

    for calls_back in [false, true] {
        each_builder(move |builder| {
            let (el, (mut stream, mut peer)) = (builder.build().unwrap(), tcp_stream());
            let flags = libc::SOF_TIMESTAMPING_TX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE;
            let (fd, value) = (stream.as_raw_fd(), (&raw const flags).cast());
            // SAFETY: the pointer is to four bytes, and valid for the call.
            let refused =
                unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_TIMESTAMPING, value, 4) };
            // An emulator may not know the option.
            assert!(refused == 0 || cfg!(not(target_arch = "x86_64")));
            let writer = stream.writer();
            let closed = el.spawn(writer.closed());
            let echo =
                with!(writer => move |data: &[u8]| writer.write_all(data).map(|()| data.len()));
            match calls_back {
                true => drop(stream.on_data(move |_, _, data| echo(data))),
                false => {
                    drop(el.spawn(async move {
                        while let Ok(1..) = stream.consume_with(&echo).await {}
                    }))
                }
            }
            for sends in 1..4 {
                peer.write_all(b"x").unwrap();
                run_until(&el, || writer.buffered() > 0 || el.stats().sends == sends);
                el.run_until_idle().unwrap();
                peer.read_exact(&mut [0]).unwrap();
                assert_sleeps(&el);
                assert!(!closed.is_finished() && !writer.is_peer_closed());
            }
            let peer = std::thread::spawn(move || {
                peer.write_all(&pattern(MIB)).and(peer.shutdown(Shutdown::Write)).unwrap();
                read_in_background(peer).join().unwrap()
            });
            el.run().unwrap();
            assert!(peer.join().unwrap() == pattern(MIB));
        });
    }
}
