//! Reading from tasks: plainly, through the shared buffer, or not at all.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;

use aeloop::time::timeout;
use aeloop::{Limits, spawn};
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;

fn line_length(data: &[u8]) -> io::Result<usize> {
    Ok(data.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1))
}

#[test]
fn data_and_fin_together_give_every_byte_and_then_the_end() {
    each_loop(|el| {
        let (mut stream, mut peer) = tcp_stream();
        let reading = spawn(async move {
            let mut received = Vec::new();
            stream.read_to_end(&mut received).await.map(|_| received)
        });
        el.turn().unwrap();
        peer.write_all(&pattern(64 << 10)).unwrap();
        drop(peer);
        assert!(el.block_on(reading).unwrap().unwrap() == pattern(64 << 10));
    });
}

#[test]
fn consume_with_keeps_what_was_not_consumed() {
    each_loop(|el| {
        let (mut stream, mut peer) = local_stream();
        let mut next_line = || {
            el.block_on(timeout(ms(20), stream.consume_with(line_length))).ok().map(Result::unwrap)
        };
        peer.write_all(b"one\nthree\nfi").unwrap();
        assert_eq!([next_line(), next_line(), next_line()], [Some(4), Some(6), None]);
        peer.write_all(b"fteen\nrest").unwrap();
        assert_eq!(el.block_on(stream.consume_with(line_length)).unwrap(), 8);
        peer.shutdown(Shutdown::Write).unwrap();
        assert_eq!(
            el.block_on(stream.consume_with(line_length)).unwrap_err().kind(),
            ErrorKind::UnexpectedEof
        );
        let mut rest = String::new();
        el.block_on(stream.read_to_string(&mut rest)).unwrap();
        assert_eq!(rest, "rest");
        assert_eq!(el.block_on(stream.consume_with(line_length)).unwrap(), 0);
    });
}

#[test]
fn unconsumed_input_has_a_limit() {
    each_builder(|builder| {
        let el = builder.limits(Limits::new().input(1000)).build().unwrap();
        let (mut stream, mut peer) = local_stream();
        peer.write_all(&[0; 1001]).unwrap();
        assert!(
            el.block_on(stream.consume_with(line_length))
                .unwrap_err()
                .to_string()
                .contains("unconsumed input")
        );
    });
}

#[test]
fn claiming_more_than_was_given_panics_and_aborts_the_stream() {
    each_loop(|el| {
        let (mut stream, mut peer) = local_stream();
        peer.write_all(b"ab").unwrap();
        assert!(
            panic_text(|| drop(el.block_on(stream.consume_with(|_| Ok(3)))))
                .contains("claimed 3 bytes")
        );
        assert_eq!(
            el.block_on(stream.read(&mut [0])).unwrap_err().kind(),
            ErrorKind::ConnectionAborted
        );
    });
}

#[test]
fn input_that_a_task_leaves_unread_does_not_spin() {
    each_loop(|el| {
        let (mut stream, mut peer) = tcp_stream();
        el.block_on(timeout(ms(1), stream.read(&mut [0]))).unwrap_err();
        peer.write_all(b"ab").unwrap();
        assert_sleeps(&el);
        assert_eq!(el.block_on(stream.read(&mut [0; 8])).unwrap(), 2);
        el.block_on(timeout(ms(1), stream.read(&mut [0]))).unwrap_err();
        reset(peer);
        assert_sleeps(&el);
        assert_eq!(
            el.block_on(stream.read(&mut [0])).unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    });
}

#[test]
fn unread_input_is_not_reported_for_ever_while_other_tasks_are_runnable() {
    for flags in [aeloop::Flags::FULL_TURN, aeloop::Flags::FILES] {
        each_builder(move |builder| {
            let (el, (mut stream, mut peer)) = (builder.build().unwrap(), local_stream());
            el.block_on(timeout(ms(1), stream.read(&mut [0]))).unwrap_err();
            el.spawn(async {
                loop {
                    aeloop::task::yield_now().await;
                }
            });
            peer.write_all(b"unread").unwrap();
            let before = el.stats().events;
            for _ in 0..50 {
                el.process_events(flags | aeloop::Flags::DONT_WAIT).unwrap();
            }
            assert!(el.stats().events - before < 10);
        });
    }
}

#[test]
fn a_disconnect_can_be_awaited_behind_unread_input() {
    each_loop(|el| {
        let (mut stream, mut peer) = tcp_stream();
        let writer = stream.writer();
        el.block_on(timeout(ms(1), stream.read(&mut [0]))).unwrap_err();
        let waiting = spawn(async move { (stream.peer_closed().await, stream).1 });
        for _ in 0..2 {
            peer.write_all(b"unread").unwrap();
            assert_sleeps(&el);
        }
        assert!(!waiting.is_finished() && !writer.is_peer_closed());
        peer.shutdown(Shutdown::Write).unwrap();
        let mut stream = el.block_on(waiting).unwrap();
        assert_sleeps(&el);
        assert_eq!(el.block_on(stream.read_to_end(&mut Vec::new())).unwrap(), 12);
    });
}

#[test]
fn a_writer_knows_of_a_disconnect_before_the_next_poll() {
    each_loop(|_el| {
        let (stream, peer) = local_stream();
        assert!(!stream.writer().is_peer_closed());
        drop(peer);
        assert!(stream.writer().is_peer_closed());
    });
}

#[test]
fn input_that_came_before_a_failed_write_can_still_be_read() {
    each_loop(|el| {
        let (mut stream, mut peer) = local_stream();
        peer.write_all(b"refused").unwrap();
        drop(peer);
        el.block_on(stream.write_all(&pattern(MIB))).unwrap_err();
        let mut reason = String::new();
        assert_eq!(
            el.block_on(stream.read_to_string(&mut reason)).unwrap_err().kind(),
            ErrorKind::BrokenPipe
        );
        assert_eq!(reason, "refused");
    });
}

#[test]
fn an_error_of_the_reader_is_returned_and_consumes_nothing() {
    each_loop(|el| {
        let (mut stream, mut peer) = local_stream();
        peer.write_all(b"one\n").unwrap();
        let refused = el.block_on(stream.consume_with(|_| Err(ErrorKind::InvalidData.into())));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidData);
        assert_eq!(el.block_on(stream.consume_with(line_length)).unwrap(), 4);
    });
}

#[test]
fn whole_requests_do_not_count_against_the_input_limit() {
    each_builder(|builder| {
        let el = builder.limits(Limits::new().input(100)).build().unwrap();
        let (mut stream, mut peer) = local_stream();
        peer.write_all(&b"PING\n".repeat(200)).unwrap();
        for _ in 0..200 {
            assert_eq!(el.block_on(stream.consume_with(line_length)).unwrap(), 5);
        }
    });
}

#[test]
fn peeks_wait_for_input_and_see_what_a_reader_left_without_consuming_it() {
    each_loop(|el| {
        let (stream, mut peer) = local_stream();
        let stream = std::rc::Rc::new(stream);
        let peeks =
            [(); 2].map(|()| spawn(with!(stream => async move { stream.peek(&mut [0; 8]).await })));
        assert_sleeps(&el);
        peer.write_all(b"abc").unwrap();
        assert_eq!(peeks.map(|peek| el.block_on(peek).unwrap().unwrap()), [3, 3]);
        assert_sleeps(&el);

        let (mut stream, mut seen) = (std::rc::Rc::into_inner(stream).unwrap(), [0; 4]);
        el.block_on(stream.consume_with(|_| Ok(1))).unwrap();
        peer.write_all(b"def").and(peer.shutdown(Shutdown::Write)).unwrap();
        el.turn().unwrap();
        assert_eq!((el.block_on(stream.peek(&mut seen)).unwrap(), &seen), (4, b"bcde"));
        assert_eq!(el.block_on(stream.read_to_end(&mut Vec::new())).unwrap(), 5);
        assert_eq!(el.block_on(stream.peek(&mut seen)).unwrap(), 0);
    });
}
