//! Deferred flushes, waiting for the kernel, and shared bytes.

use std::io::ErrorKind;
use std::rc::Rc;

use aeloop::net::Writer;
use aeloop::{Limits, spawn};
use futures::{AsyncWriteExt, FutureExt};

use crate::common::*;

#[test]
fn deferred_flushes_leave_in_the_turns_one_send() {
    for (on_loop, on_stream, sends) in
        [(true, None, 1), (false, Some(true), 1), (true, Some(false), 500)]
    {
        each_builder(move |builder| {
            let el = builder.defer_flush(on_loop).build().unwrap();
            let (mut stream, peer) = tcp_stream();
            on_stream.inspect(|&on| stream.writer().set_defer_flush(on));
            el.block_on(async {
                for byte in pattern(500) {
                    stream.write_all(&[byte]).await.unwrap();
                    stream.flush().await.unwrap();
                }
            });
            assert_eq!(el.stats().sends, sends);
            drop(stream);
            el.turn().unwrap();
            assert!(read_in_background(peer).join().unwrap() == pattern(500));
        });
    }
}

#[test]
fn with_deferred_flushes_the_barrier_holds_and_a_close_or_a_move_to_std_waits() {
    for moves in [false, true] {
        each_builder(move |builder| {
            let el = builder.defer_flush(true).output_barrier(true).build().unwrap();
            let hook = el.before_sleep(|el| el.hold_output());
            let (mut stream, peer) = local_stream();
            el.block_on(async { stream.write_all(b"reply").await.and(stream.flush().await) })
                .unwrap();
            let ending = spawn(async move {
                if moves { stream.into_std().await.map(drop) } else { stream.close().await }
            });
            assert_sleeps(&el);
            assert!(!ending.is_finished() && available(&peer).is_empty());
            el.remove_hook(hook);
            el.block_on(ending).unwrap().unwrap();
            assert_eq!(available(&peer), b"reply");
        });
    }
}

#[test]
fn with_deferred_flushes_back_pressure_and_sticky_errors_hold() {
    each_builder(|builder| {
        let (el, _) = with_losses(builder.defer_flush(true));
        let (mut stream, peer) = local_stream();
        let task = spawn(async move {
            while stream.write_all(&[0; 1000]).await.is_ok() && stream.flush().await.is_ok() {}
            stream.flush().await
        });
        el.run_until_idle().unwrap();
        assert_sleeps(&el);
        assert!((1..=64 << 10).contains(&el.stats().buffered_bytes));
        drop(peer);
        el.block_on(task).unwrap().unwrap_err();
    });
}

#[test]
fn flushed_waits_for_what_came_before_it_and_not_for_what_follows() {
    each_builder(|builder| {
        let (el, _) = with_losses(builder);
        let (stream, peer) = local_stream();
        let writer = stream.on_data(|_, _, _| Ok(0)).writer();
        writer.flushed().now_or_never().unwrap().unwrap();
        let [first, second] = [(); 2].map(|()| {
            writer.write_all(&pattern(MIB)).unwrap();
            spawn(writer.flushed())
        });
        assert_sleeps(&el);
        assert!(!first.is_finished());
        receive(&el, &peer, MIB);
        el.block_on(first).unwrap().unwrap();
        assert!(!second.is_finished());
        drop(peer);
        el.block_on(second).unwrap().unwrap_err();
        el.run().unwrap();
        assert_eq!(el.block_on(writer.flushed()).unwrap_err().kind(), ErrorKind::NotConnected);
    });
}

#[test]
fn shared_bytes_keep_their_place_and_are_held_only_until_they_are_sent() {
    for has_barrier in [false, true] {
        each_builder(move |builder| {
            let builder =
                builder.output_barrier(has_barrier).limits(Limits::new().bytes_per_turn(70_001));
            let (el, (stream, peer)) = (builder.build().unwrap(), local_stream());
            let (writer, mut expected, mut kept) = (stream.writer(), Vec::new(), Vec::new());
            for length in [300_000, 0, 10, 5000, 40_000, 2048, 100_000] {
                let shared: Rc<[u8]> = pattern(length).into();
                writer.write_shared(shared.clone()).unwrap();
                assert_eq!(Rc::strong_count(&shared), if length < 2048 { 1 } else { 2 });
                writer.write_all(b"|").unwrap();
                expected.extend(shared.iter().chain(b"|"));
                kept.push(shared);
            }
            assert!(receive(&el, &peer, expected.len()) == expected);
            assert!(kept.iter().all(|shared| Rc::strong_count(shared) == 1));
        });
    }
}

#[test]
fn shared_bytes_meet_the_same_limits() {
    each_builder(|builder| {
        let (_el, losses) = with_losses(builder.limits(Limits::new().marks(1, 6000).hard(12_000)));
        let (stream, _peer) = local_stream();
        let write =
            || stream.writer().write_shared(pattern(5000)).map(|()| stream.writer().is_full());
        assert_eq!([write().unwrap(), write().unwrap()], [false, true]);
        assert_eq!(
            (write().unwrap_err().kind(), losses.take()),
            (ErrorKind::QuotaExceeded, vec![10_000])
        );
    });
}

#[test]
fn the_destructor_of_shared_bytes_may_write() {
    struct Chained(Vec<u8>, Writer);
    impl AsRef<[u8]> for Chained {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Chained {
        fn drop(&mut self) {
            self.1.write_all(b"next").unwrap();
        }
    }
    each_loop(|el| {
        let (stream, peer) = local_stream();
        stream.writer().write_shared(Chained(pattern(5000), stream.writer())).unwrap();
        assert!(receive(&el, &peer, 5004) == [&pattern(5000)[..], b"next"].concat());
    });
}

/// 4,096 bytes, of which `as_ref` gives as many as the closure says once the write is accepted.
struct View(Vec<u8>, Writer, fn(&Writer) -> usize);

impl View {
    fn write_to(writer: &Writer, length: fn(&Writer) -> usize) {
        writer.write_shared(Self(pattern(4096), writer.clone(), length)).unwrap();
    }
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        if self.1.buffered() == 0 { &self.0 } else { &self.0[..(self.2)(&self.1)] }
    }
}

#[test]
fn shared_bytes_that_panic_shrink_or_abort_fail_their_connection_and_no_other() {
    type Length = fn(&Writer) -> usize;
    let faults: [(Length, &str); 3] = [
        (|_| panic!("on purpose"), "write_shared"),
        (|_| 4095, "write_shared"),
        (|writer| (writer.abort(), 4096).1, "aborted"),
    ];
    for (index, (length, cause)) in faults.into_iter().enumerate() {
        each_builder(move |builder| {
            let (el, losses) = with_losses(builder);
            let ((stream, peer), (other, other_peer)) = (local_stream(), local_stream());
            View::write_to(&stream.writer(), length);
            stream.writer().write_all(b"tail").unwrap();
            other.writer().write_all(b"other").unwrap();
            let flushed = stream.writer().flushed();
            if index == 0 {
                assert_eq!(panic_text(|| drop(el.turn())), "on purpose");
            }
            assert!(el.block_on(flushed).unwrap_err().to_string().contains(cause));
            assert_eq!((losses.take(), available(&peer)), (vec![4100], vec![]));
            assert_eq!((available(&other_peer), el.stats().buffered_bytes), (b"other".into(), 0));
        });
    }
}

#[test]
fn the_as_ref_of_shared_bytes_may_write_and_take_a_turn() {
    each_loop(|el| {
        let (stream, peer) = local_stream();
        View::write_to(&stream.writer(), |writer| {
            writer.write_all(b"new").and(writer.write_shared(pattern(3000))).unwrap();
            aeloop::Handle::current().turn().unwrap();
            4096
        });
        stream.writer().write_all(b"tail").unwrap();
        let expected = [&pattern(4096)[..], b"tailnew", &pattern(3000)].concat();
        assert!(receive(&el, &peer, expected.len()) == expected);
    });
}

#[test]
fn deferring_flushes_completes_one_that_is_waiting() {
    each_builder(|builder| {
        let (el, _) = with_losses(builder);
        let (mut stream, _peer) = local_stream();
        let writer = stream.writer();
        writer.write_all(&pattern(MIB)).unwrap();
        let flush = el.spawn(async move { stream.flush().await });
        el.run_until_idle().unwrap();
        assert!(!flush.is_finished());
        writer.set_defer_flush(true);
        el.run_until_idle().unwrap();
        assert!(flush.is_finished());
        writer.abort();
    });
}

#[test]
fn another_thread_can_wait_for_a_writers_flush_and_close() {
    each_loop(|el| {
        let (stream, peer) = local_stream();
        let writer = stream.writer();
        writer.write_all(b"bye").unwrap();
        let waits = futures::future::try_join(writer.flushed(), writer.closed());
        let waiter = std::thread::spawn(|| futures::executor::block_on(waits));
        drop(stream);
        el.turn().unwrap();
        assert_eq!(available(&peer), b"bye");
        waiter.join().unwrap().unwrap();
    });
}
