//! Batching, back-pressure and limits.

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use aeloop::net::TcpStream;
use aeloop::task::yield_now;
use aeloop::{Limits, spawn};
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;

#[test]
fn the_writes_of_a_turn_leave_in_order_in_one_send() {
    each_loop(|el| {
        let (mut stream, peer) = local_stream();
        let writer = stream.writer();
        after(&el, Duration::ZERO, with!(writer => move |_| writer.write_all(b"timer ").unwrap()));
        el.block_on(async {
            stream.write_all(b"task ").await.unwrap();
            write!(writer, "{} ", 1).unwrap();
            writer.write_all_vectored(&[b"a", &b""[..], b"b "].map(IoSlice::new)).unwrap();
            assert_eq!(
                stream.write_vectored(&[b"c", b"d"].map(|part| IoSlice::new(part))).await.unwrap(),
                2
            );
            assert_eq!(available(&peer), b"");
        });
        assert_eq!(available(&peer), b"timer task 1 ab cd");
        assert_eq!((el.stats().sends, el.stats().control_calls), (1, 0));
    });
}

#[test]
fn a_steady_exchange_costs_one_send_and_no_control_call() {
    each_loop(|el| {
        let (server, mut client) = tcp_stream();
        let (mut read, mut write) = server.into_split();
        spawn(async move {
            let mut request = [0; 64];
            while let Ok(length @ 1..) = read.read(&mut request).await {
                for byte in request[..length].chunks(1) {
                    write.write_all(byte).await.unwrap();
                }
            }
        });
        client.set_nonblocking(true).unwrap();
        el.run_until_idle().unwrap();
        let before = el.stats();
        for _ in 0..50 {
            client.write_all(b"0123456789").unwrap();
            assert_eq!(receive(&el, &client, 10), b"0123456789");
        }
        assert_eq!((el.stats().writes, el.stats().sends), (500, 50));
        assert!(
            el.backend_name().ends_with("re-arm")
                || el.stats().control_calls == before.control_calls
        );
    });
}

#[test]
fn a_steady_exchange_makes_no_control_call_when_a_round_of_tasks_takes_several_turns() {
    each_loop(|el| {
        let mut peers = [(); 30].map(|()| {
            let (mut stream, peer) = local_stream();
            spawn(async move {
                while stream.read_exact(&mut [0]).await.is_ok() {
                    std::thread::sleep(ms(1));
                    stream.write_all(b"x").await.unwrap();
                }
            });
            peer
        });
        el.run_until_idle().unwrap();
        let before = el.stats();
        for _ in 0..3 {
            for peer in &mut peers {
                peer.write_all(b"x").unwrap();
            }
            for peer in &peers {
                receive(&el, peer, 1);
            }
        }
        assert!(el.stats().turns - before.turns > 12);
        let has_changed = el.stats().control_calls != before.control_calls;
        assert!(!has_changed || el.backend_name().ends_with("re-arm"));
    });
}

#[test]
fn flush_large_writes_and_uncorked_writes_send_at_once() {
    each_loop(|el| {
        let (mut stream, peer) = local_stream();
        let turns = turns_during(&el, || {
            el.block_on(async {
                stream.write_all(b"flushed").await.unwrap();
                stream.flush().await.unwrap();
                assert_eq!(available(&peer), b"flushed");
                stream.write_all(&pattern(32 << 10)).await.unwrap();
                assert!(available(&peer) == pattern(32 << 10));

                stream.write_all(b"corked ").await.unwrap();
                stream.writer().set_corked(false);
                stream.write_all(b"waits behind it").await.unwrap();
                stream.flush().await.unwrap();
                stream.write_all(b", uncorked").await.unwrap();
                assert_eq!(available(&peer), b"corked waits behind it, uncorked");
            });
        });
        assert_eq!(turns, 1);
    });
}

#[test]
fn more_slices_than_one_call_takes_arrive_in_order() {
    each_loop(|el| {
        let ((stream, peer), bytes) = (local_stream(), pattern(300_000));
        let slices: Vec<_> = bytes.chunks(30).map(IoSlice::new).collect();
        stream.writer().write_all_vectored(&slices).unwrap();
        assert!(receive(&el, &peer, bytes.len()) == bytes);
    });
}

#[test]
fn a_task_waits_at_the_high_mark_and_the_loop_sleeps() {
    each_builder(|builder| {
        let el = builder.limits(Limits::new().marks(100, 5000)).build().unwrap();
        let (mut stream, peer) = local_stream();
        let writer = stream.writer();
        let task = spawn(async move {
            for chunk in pattern(MIB).chunks(777) {
                stream.write_all(chunk).await.unwrap();
            }
            stream
        });
        el.run_until_idle().unwrap();
        assert!(!task.is_finished() && writer.is_full() && writer.buffered() <= 5000);
        assert_sleeps(&el);
        assert!(receive(&el, &peer, MIB) == pattern(MIB));
        // WRITABLE must be disarmed again now.
        assert_sleeps(&el);
        assert!(task.is_finished() && !writer.is_full());
    });
}

#[test]
fn a_task_gets_the_room_it_waited_for_although_a_publisher_fills_it_in_every_turn() {
    for writes in [false, true] {
        each_builder(move |builder| {
            let el = builder.limits(Limits::new().marks(0, 1000)).build().unwrap();
            let ((publisher, mut source), (mut stream, sink)) = (local_stream(), local_stream());
            let writer = stream.writer();
            publisher.on_data(move |_, _, data| writer.write_all(&[0; 1000]).map(|()| data.len()));
            let task = spawn(async move {
                if writes { stream.write_all(b"pong").await } else { stream.drained().await }
                    .map(|()| stream)
            });
            for turn in 0..2 {
                source.write_all(b"message").unwrap();
                el.turn().unwrap();
                available(&sink);
                assert_eq!(task.is_finished(), turn == 1);
            }
        });
    }
}

#[test]
fn a_writer_sleeps_when_the_peer_half_closes_and_stops_reading() {
    each_loop(|el| {
        let (stream, peer) = local_stream();
        let (mut read, mut write) = stream.into_split();
        let writing = spawn(async move { write.write_all(&pattern(MIB)).await });
        peer.shutdown(Shutdown::Write).unwrap();
        el.block_on(read.peer_closed());
        assert_eq!(el.block_on(read.read(&mut [0])).unwrap(), 0);
        el.run_until_idle().unwrap();
        assert_sleeps(&el);
        assert!(!writing.is_finished());
        drop(peer);
    });
}

#[test]
fn both_ends_can_send_a_lot_while_reading() {
    each_loop(|el| {
        let (first, second) = tcp_pair();
        let exchange = |socket| {
            let (mut read, mut write) = TcpStream::from_std(socket).unwrap().into_split();
            spawn(async move { write.write_all(&pattern(10 * MIB)).await.unwrap() });
            spawn(async move {
                let mut received = Vec::new();
                read.read_to_end(&mut received).await.map(|_| received)
            })
        };
        for reading in [exchange(first), exchange(second)] {
            assert!(el.block_on(reading).unwrap().unwrap() == pattern(10 * MIB));
        }
    });
}

/// Nagle's algorithm would hold each body back until the header was acknowledged.
#[test]
fn a_header_and_a_body_in_different_turns_are_not_delayed() {
    each_loop(|el| {
        let (ours, mut peer) = tcp_pair();
        ours.set_nodelay(false).unwrap();
        let mut stream = TcpStream::from_std(ours).unwrap();
        assert!(stream.nodelay().unwrap());
        for _ in 0..100 {
            el.block_on(async {
                stream.write_all(b"head").await.unwrap();
                yield_now().await;
                stream.write_all(b"body").await.unwrap();
            });
            peer.read_exact(&mut [0; 8]).unwrap();
        }
        assert_eq!(el.stats().sends, 200);
    });
}

#[test]
fn a_connection_sends_no_more_than_its_cap_in_a_turn() {
    each_builder(|builder| {
        let el = builder.limits(Limits::new().bytes_per_turn(1000)).build().unwrap();
        let (stream, peer) = local_stream();
        stream.writer().write_all(&pattern(40_500)).unwrap();
        let mut sizes = vec![available(&peer).len()];
        while el.stats().buffered_bytes > 0 {
            el.process_events(aeloop::Flags::FULL_TURN).unwrap();
            sizes.push(available(&peer).len());
        }
        assert_eq!(sizes, [vec![1000; 40], vec![500]].concat());
    });
}

#[test]
fn the_hard_limit_is_checked_on_append() {
    each_builder(|builder| {
        let (el, losses) = with_losses(builder.limits(Limits::new().hard(10_000)));
        let (mut stream, _peer) = local_stream();
        let writer = stream.writer();
        let reading = spawn(async move { stream.read(&mut [0]).await });
        el.turn().unwrap();
        let accepted = (0..).take_while(|_| writer.write_all(&[0; 1000]).is_ok()).count();
        assert_eq!((accepted, losses.take(), el.stats().buffered_bytes), (10, vec![10_000], 0));
        assert_eq!(el.block_on(reading).unwrap().unwrap_err().kind(), ErrorKind::QuotaExceeded);

        let (stream, mut peer) = local_stream();
        assert_eq!(
            stream.writer().write_all(&pattern(MIB)).unwrap_err().kind(),
            ErrorKind::QuotaExceeded
        );
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn the_soft_limit_closes_only_after_a_whole_grace_period() {
    each_builder(|builder| {
        let (el, losses) = with_losses(builder.manual_clock(true));
        let (stream, peer) = local_stream();
        let writer = stream.writer();
        writer.set_limits(Limits::new().soft(100_000, ms(10)));
        let stay_over = |time| {
            el.advance(ms(time));
            el.run_until_idle().unwrap();
            writer.is_closed()
        };
        writer.write_all(&pattern(MIB)).unwrap();
        assert!(!stay_over(9));
        receive(&el, &peer, MIB);
        writer.write_all(&pattern(MIB)).unwrap();
        assert!(!stay_over(9));
        writer.write_all(b"more").unwrap();
        assert!(stay_over(1));
        assert_eq!(losses.take()[0] + available(&peer).len(), MIB + 4);
    });
}

#[test]
fn a_failed_send_is_sticky_and_wakes_the_reader() {
    each_builder(|builder| {
        let (el, losses) = with_losses(builder);
        let (stream, peer) = local_stream();
        let (mut read, mut write) = stream.into_split();
        let reading = spawn(async move { read.read(&mut [0]).await });
        el.turn().unwrap();
        peer.shutdown(Shutdown::Read).unwrap();
        el.block_on(write.write_all(b"lost")).unwrap();
        assert_eq!(el.block_on(reading).unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
        for _ in 0..2 {
            assert_eq!(el.block_on(write.write(b"x")).unwrap_err().kind(), ErrorKind::BrokenPipe);
            assert_eq!(el.block_on(write.flush()).unwrap_err().kind(), ErrorKind::BrokenPipe);
        }
        assert_eq!(losses.take(), [4]);
    });
}

#[test]
fn limits_that_make_no_sense_are_refused() {
    assert!(panic_text(|| _ = Limits::new().marks(5, 5)).contains("below the high mark"));
    assert!(panic_text(|| _ = Limits::new().bytes_per_turn(0)).contains("at least one byte"));
}

#[test]
fn a_write_that_joins_others_still_meets_the_soft_limit_and_the_close() {
    each_builder(|builder| {
        let (el, losses) = with_losses(builder.limits(Limits::new().soft(4, LATE)));
        let (stream, peer) = local_stream();
        let writer = stream.writer();
        let timers_after = |bytes| (writer.write_all(bytes).unwrap(), el.stats().timers).1;
        assert_eq!([timers_after(b"ab"), timers_after(b"cd")], [0, 1]);
        el.turn().unwrap();
        writer.write_all(b"e").unwrap();
        writer.shutdown_write();
        assert_eq!(writer.write_all(b"f").unwrap_err().kind(), ErrorKind::BrokenPipe);
        el.turn().unwrap();
        assert_eq!((available(&peer), losses.len()), (b"abcde".to_vec(), 0));
    });
}
