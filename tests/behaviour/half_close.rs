//! One side finishes sending, and then the other: what stays open, and who is told.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;

use aeloop::{Handle, spawn};
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;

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
