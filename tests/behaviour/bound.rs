//! `max_buffered`, and back-pressure for callbacks.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::rc::Rc;

use aeloop::net::{CloseCause, Connection, UdpSocket, Writer};
use aeloop::{EventLoop, Limits};
use futures::AsyncWriteExt;
use socket2::SockRef;

use crate::common::*;

/// A connection that consumes nothing, with a peer that reads nothing. Logs `name` if evicted.
fn hoarder(name: &'static str, evicted: &Log) -> (Connection, std::os::unix::net::UnixStream) {
    let (stream, peer) = local_stream();
    let conn = stream.on_data(|_, _, _| Ok(0));
    conn.on_close(with!(evicted => move |_, _, cause| {
        assert!(matches!(cause, CloseCause::MaxBuffered) && cause.to_string().contains("max_buffered"));
        evicted.push(name);
    }));
    (conn, peer)
}

/// Fills the kernel's buffer, so that the connection has to keep all that is written to it.
pub fn stall(writer: &Writer) {
    let fill_socket = |fd: std::os::fd::BorrowedFd<'_>| {
        fill(&*SockRef::from(&fd));
        Ok(())
    };
    writer.with_fd(fill_socket).unwrap();
}

#[test]
fn a_write_closes_the_connections_that_hold_most_and_their_handlers_run_later() {
    each_builder(|builder| {
        let ((el, losses), evicted) = (with_losses(builder.max_buffered(10_000)), Log::new());
        let conns = ["modest", "most", "many"].map(|name| hoarder(name, &evicted));
        for (conn, _) in &conns {
            stall(conn);
        }
        let write = |index: usize, length| conns[index].0.write_all(&pattern(length));
        write(0, 1).and(write(1, 5000)).and(write(2, 4990)).and(write(0, 9)).unwrap();
        assert_eq!((losses.len(), el.stats().buffered_bytes), (0, 10_000));
        write(0, 1).unwrap();
        assert_eq!(
            (losses.take(), evicted.len(), el.stats().buffered_bytes),
            (vec![5000], 0, 5001)
        );
        assert_eq!(write(2, 5000).unwrap_err().kind(), ErrorKind::QuotaExceeded);
        available(&conns[0].1);
        el.run_until_idle().unwrap();
        assert_eq!((evicted.take(), available(&conns[0].1).len()), (vec!["most", "many"], 11));
    });
}

#[test]
fn unconsumed_input_counts_and_shows_in_the_stats() {
    each_builder(|builder| {
        let (el, evicted) = (builder.max_buffered(10_000).build().unwrap(), Log::new());
        let mut conns = ["modest", "most"].map(|name| hoarder(name, &evicted));
        for (index, length, total) in
            [(1, 9000, 9000), (0, 1000, 10_000), (0, 1, 1001), (0, 9000, 0)]
        {
            conns[index].1.write_all(&pattern(length)).unwrap();
            el.run_until_idle().unwrap();
            assert_eq!(el.stats().input_bytes, total);
        }
        assert_eq!(evicted.take(), ["most", "modest"]);
    });
}

#[test]
fn shared_bytes_count_for_each_connection_and_a_task_is_told_the_cause() {
    each_builder(|builder| {
        let (el, losses) = with_losses(builder.max_buffered(25_000));
        let ((mut first, _a), (second, _b)) = (local_stream(), local_stream());
        stall(&first.writer());
        stall(&second.writer());
        let shared: Rc<[u8]> = pattern(10_000).into();
        first.writer().write_shared(shared.clone()).unwrap();
        first.writer().write_shared(shared.clone()).unwrap();
        second.writer().write_shared(shared.clone()).unwrap();
        assert_eq!((losses.take(), Rc::strong_count(&shared)), (vec![20_000], 2));
        assert!(el.block_on(first.flush()).unwrap_err().to_string().contains("max_buffered"));
        second.writer().abort();
    });
}

#[test]
fn a_write_that_the_kernel_takes_evicts_nobody() {
    let writes: [fn(&Writer, Vec<u8>); 2] = [
        |writer, bytes| writer.write_all(&bytes).unwrap(),
        |writer, bytes| writer.write_shared(bytes).unwrap(),
    ];
    for write in writes {
        each_builder(move |builder| {
            let limits = Limits::new().bytes_per_turn(20_000);
            let (_el, losses) = with_losses(builder.max_buffered(10_000).limits(limits));
            let ((stalled, _peer), (healthy, peer)) = (local_stream(), local_stream());
            stall(&stalled.writer());
            stalled.writer().write_all(&[0; 10_000]).unwrap();
            for length in [1, 3_000, 50_000] {
                write(&healthy.writer(), pattern(length));
                assert!(available(&peer) == pattern(length));
            }
            assert_eq!(losses.len(), 0);
            stalled.writer().abort();
        });
    }
}

#[test]
fn output_that_only_waits_for_the_flush_is_sent_before_anybody_is_evicted() {
    for is_input in [false, true] {
        each_builder(move |builder| {
            let (el, losses) = with_losses(builder.max_buffered(10_000));
            let (healthy, (stalled, mut peer)) = ([(); 3].map(|()| local_stream()), local_stream());
            let writers = healthy.each_ref().map(|(stream, _)| stream.writer());
            let stalled = stalled.on_data(|_, _, _| Ok(0));
            stall(&stalled);
            let publish = move || writers.iter().try_for_each(|it| it.write_all(&[1; 3_000]));
            if is_input {
                peer.write_all(&[0; 6_000]).unwrap();
                el.after_sleep(move |_| publish().unwrap());
                el.turn().unwrap();
            } else {
                publish().and(stalled.write_all(&[0; 6_000])).unwrap();
            }
            // Sending two of the three made enough room.
            let arrived = healthy.each_ref().map(|(_, peer)| available(peer).len());
            assert_eq!((arrived, losses.len(), stalled.is_closed()), ([3_000, 3_000, 0], 0, false));
            stalled.abort();
        });
    }
}

#[test]
fn a_writer_at_the_bound_stops_sending_once_its_socket_is_full() {
    each_builder(|builder| {
        let (el, _losses) = with_losses(builder.max_buffered(8 * MIB));
        let [(hog, _stalled), (writer, peer)] =
            ["hog", "writer"].map(|name| hoarder(name, &Log::new()));
        for (conn, length) in [(&hog, 5 * MIB), (&writer, 2 * MIB)] {
            stall(conn);
            conn.write_all(&vec![0; length]).unwrap();
        }
        el.run_until_idle().unwrap();
        available(&peer);
        let before = el.stats().sends;
        writer.write_all(&vec![0; 2 * MIB]).unwrap();
        // One send fills the writer's socket, and the other is the hog's last chance.
        assert_eq!((el.stats().sends - before, hog.is_closed()), (2, true));
        writer.abort();
    });
}

#[test]
fn a_blocked_connection_whose_peer_has_caught_up_is_not_evicted() {
    each_builder(|builder| {
        let (el, losses) = with_losses(builder.max_buffered(10_000));
        let ((slow, peer), (stalled, _peer)) = (local_stream(), local_stream());
        stall(&slow.writer());
        stall(&stalled.writer());
        slow.writer().write_all(&[1; 9_000]).unwrap();
        el.turn().unwrap();
        available(&peer);
        stalled.writer().write_all(&[0; 2_000]).unwrap();
        assert_eq!((available(&peer).len(), losses.len()), (9_000, 0));
        stalled.writer().abort();
    });
}

#[test]
fn under_the_barrier_nothing_is_sent_to_make_room() {
    each_builder(|builder| {
        let (_el, losses) = with_losses(builder.max_buffered(10_000).output_barrier(true));
        let ((first, a), (second, b)) = (local_stream(), local_stream());
        first.writer().write_all(&[1; 9_000]).unwrap();
        second.writer().write_all(&[2; 2_000]).unwrap();
        assert_eq!((available(&a), available(&b), losses.take()), (vec![], vec![], vec![9_000]));
    });
}

#[test]
fn a_write_whose_start_was_sent_is_accepted_and_its_rest_is_kept_or_reported() {
    for (bound, is_kept) in [(MIB - 1, true), (10_000, false)] {
        each_builder(move |builder| {
            let (el, losses) = with_losses(builder.max_buffered(bound));
            let (stream, peer) = local_stream();
            stream.writer().write_shared(pattern(MIB)).unwrap();
            let received = if is_kept { receive(&el, &peer, MIB) } else { available(&peer) };
            assert!(!received.is_empty() && pattern(MIB).starts_with(&received));
            assert_eq!(received.len() + losses.take().iter().sum::<usize>(), MIB);
            assert_eq!(stream.writer().is_closed(), !is_kept);
        });
    }
}

#[test]
fn what_a_report_writes_comes_after_the_write_that_caused_it() {
    each_builder(|builder| {
        let listeners: Log<Writer> = Log::new();
        let builder = builder.max_buffered(2 * MIB).on_report(with!(listeners => move |_| {
            listeners.take().remove(0).write_all(b"evicted").unwrap();
        }));
        let el = builder.build().unwrap();
        let ((stalled, _peer), (stream, peer)) = (local_stream(), local_stream());
        stall(&stalled.writer());
        stalled.writer().write_all(&pattern(2 * MIB)).unwrap();
        listeners.push(stream.writer());
        stream.writer().write_all(&pattern(MIB)).unwrap();
        assert!(receive(&el, &peer, MIB + 7) == [&pattern(MIB)[..], b"evicted"].concat());
    });
}

#[test]
fn sent_bytes_count_for_as_long_as_their_chunk_is_kept() {
    const CHUNK: usize = 256 << 10;
    for is_shared in [false, true] {
        each_builder(move |builder| {
            let (el, _) = with_losses(builder.max_buffered(3 * CHUNK));
            let clients = [(); 8].map(|()| {
                let (stream, mut peer) = local_stream();
                let writer = stream.writer();
                SockRef::from(&stream).set_send_buffer_size(4096).unwrap();
                stall(&writer);
                let reply = pattern(CHUNK);
                if is_shared { writer.write_shared(reply) } else { writer.write_all(&reply) }
                    .unwrap();
                // The client stalls near the end of its reply.
                while writer.buffered() > 20_000 {
                    let _ = peer.read(&mut [0; 4096]);
                    el.turn().unwrap();
                }
                (stream, peer)
            });
            let open = clients.iter().filter(|(stream, _)| !stream.writer().is_closed());
            let unsent: Vec<_> = open.map(|(stream, _)| stream.writer().buffered()).collect();
            assert_eq!((unsent.len(), el.stats().buffered_bytes), (3, unsent.iter().sum()));
            el.shutdown(ms(0)).unwrap();
        });
    }
}

#[test]
fn a_bound_of_zero_is_refused() {
    let error = EventLoop::builder().max_buffered(0).build().unwrap_err();
    assert!(error.to_string().contains("max_buffered"));
}

#[test]
fn pausing_when_full_bounds_an_echo_and_leaves_the_users_own_pause_alone() {
    each_builder(|builder| {
        let el = builder.limits(Limits::new().hard(128 << 10)).build().unwrap();
        let (stream, peer) = tcp_stream();
        let conn = stream.on_data(|_, conn, data| conn.write_all(data).map(|()| data.len()));
        conn.pause_when_full(true);
        let mut sender = peer.try_clone().unwrap();
        std::thread::spawn(move || {
            (sender.write_all(&pattern(4 * MIB)), sender.shutdown(Shutdown::Write))
        });
        run_until(&el, || conn.is_full());
        conn.pause_reading();
        let (echoed, writes) = (read_in_background(peer), el.stats().writes);
        el.block_on(conn.flushed()).unwrap();
        assert_sleeps(&el);
        assert_eq!(el.stats().writes, writes);
        conn.resume_reading();
        el.run().unwrap();
        assert!(echoed.join().unwrap() == pattern(4 * MIB));
    });
}

#[test]
fn only_a_changed_soft_limit_starts_the_grace_period_again() {
    for (soft, closes) in [(1000, true), (1001, false)] {
        each_builder(move |builder| {
            let (el, _) =
                with_losses(builder.manual_clock(true).limits(Limits::new().soft(1000, ms(10))));
            let (stream, _peer) = local_stream();
            let writer = stream.writer();
            writer.write_all(&pattern(MIB)).unwrap();
            el.block_on(aeloop::time::sleep(ms(6)));
            writer.set_limits(writer.limits().hard(2 * MIB).soft(soft, ms(10)));
            el.block_on(aeloop::time::sleep(ms(6)));
            assert_eq!(writer.is_closed(), closes);
            writer.abort();
        });
    }
}

#[test]
fn queued_datagrams_cost_no_connection_its_room() {
    each_builder(|builder| {
        let el = builder.max_buffered(10_000).build().unwrap();
        let ((stream, _peer), socket) = (local_stream(), UdpSocket::bind("127.0.0.1:0").unwrap());
        socket.set_batched(true).unwrap();
        el.block_on(async {
            for _ in 0..20 {
                socket.send_to(&[0; 1000], socket.local_addr().unwrap()).await.unwrap();
            }
            stream.writer().write_all(b"x").unwrap();
            assert_eq!(el.stats().buffered_bytes, 20_001);
        });
    });
}

#[test]
fn a_tasks_write_that_the_kernel_takes_needs_no_room() {
    each_builder(|builder| {
        let el = builder.max_buffered(20_000).build().unwrap();
        let ((other, _peer), (mut stream, peer)) = (local_stream(), local_stream());
        SockRef::from(&stream).set_send_buffer_size(64 << 10).unwrap();
        other.writer().write_all(&[0; 19_000]).unwrap();
        futures::FutureExt::now_or_never(stream.write_all(&[0; 40_000])).unwrap().unwrap();
        assert_eq!((available(&peer).len(), el.stats().buffered_bytes), (40_000, 19_000));
    });
}
