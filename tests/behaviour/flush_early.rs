//! `flush_early`: sending between handlers. Work is modelled by advancing a manual clock.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use aeloop::net::Writer;
use aeloop::{Builder, EventLoop, Handle, Limits};
use futures::FutureExt;

use crate::common::*;

fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

fn early_loop(builder: Builder) -> EventLoop {
    builder.flush_early(true).manual_clock(true).build().unwrap()
}

/// A stream that lives as long as the loop, and its peer.
fn writer() -> (Writer, Rc<UnixStream>) {
    let (stream, peer) = local_stream();
    let writer = stream.writer();
    stream.on_data(|_, _, data| Ok(data.len()));
    (writer, Rc::new(peer))
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Handler,
    /// A handler that is called without an event, for input that was read earlier.
    DueHandler,
    Timer,
    Posted,
    Task,
}

const KINDS: [Kind; 5] = [Kind::Handler, Kind::DueHandler, Kind::Timer, Kind::Posted, Kind::Task];

thread_local! {
    /// A posted closure must be `Send`, so it finds its work here.
    static POSTED: std::cell::RefCell<std::collections::VecDeque<Box<dyn FnOnce()>>> =
        Default::default();
}

/// Has the next turn run `work` once, as that kind of user code.
fn schedule(el: &Handle, kind: Kind, work: impl FnOnce() + 'static) {
    match kind {
        Kind::Handler | Kind::DueHandler => {
            let (mut stream, mut peer) = local_stream();
            peer.write_all(b"xy").unwrap();
            if matches!(kind, Kind::DueHandler) {
                stream.consume_with(|_| Ok(1)).now_or_never().unwrap().unwrap();
            }
            let mut work = Some(work);
            stream.on_data(move |_, _, data| {
                let _stays_open = &peer;
                work.take().unwrap()();
                Ok(data.len())
            });
        }
        Kind::Timer => drop(after(el, Duration::ZERO, |_| work())),
        Kind::Posted => {
            POSTED.with_borrow_mut(|posted| posted.push_back(Box::new(work)));
            el.remote().post(|_| POSTED.with_borrow_mut(|all| all.pop_front()).unwrap()()).unwrap();
        }
        Kind::Task => drop(el.spawn(async { work() })),
    }
}

/// In one turn, `first` writes and works for `busy`. Returns what the peer has when `second` runs.
fn seen_by_the_next(el: &EventLoop, first: Kind, second: Kind, busy: Duration) -> Vec<u8> {
    let ((writer, peer), seen, runs) = (writer(), Log::new(), Log::new());
    // Two handlers may run in either order, so both get the same work.
    for kind in [first, second] {
        schedule(el, kind, {
            let (writer, peer, seen, runs) =
                (writer.clone(), peer.clone(), seen.clone(), runs.clone());
            move || {
                runs.push(());
                if runs.len() == 2 {
                    return seen.push(available(&*peer));
                }
                writer.write_all(b"reply").unwrap();
                Handle::current().advance(busy);
                assert!(available(&*peer).is_empty(), "it sent in the middle of a handler");
            }
        });
    }
    el.turn().unwrap();
    assert_eq!(seen.len(), 1);
    el.run_until_idle().unwrap();
    seen.take().pop().unwrap()
}

#[test]
fn a_reply_that_has_waited_leaves_before_the_next_user_code_of_any_kind() {
    for (index, first) in KINDS.into_iter().enumerate() {
        for &second in &KINDS[index..] {
            each_builder(move |builder| {
                let seen = seen_by_the_next(&early_loop(builder), first, second, ms(1));
                assert_eq!(seen, b"reply", "{first:?}, then {second:?}");
            });
        }
    }
}

#[test]
fn nothing_leaves_early_by_default_under_the_barrier_or_before_it_has_waited() {
    each_builder(|builder| {
        let manual = builder.manual_clock(true);
        for (builder, busy) in [
            (manual.clone(), ms(1)),
            (manual.clone().flush_early(true).output_barrier(true), ms(1)),
            (manual.flush_early(true), us(1)),
        ] {
            for kind in KINDS {
                let el = builder.clone().build().unwrap();
                assert_eq!(seen_by_the_next(&el, kind, kind, busy), b"");
            }
        }
    });
}

#[test]
fn the_real_clock_counts_as_waiting() {
    each_builder(|builder| {
        let el = builder.flush_early(true).build().unwrap();
        let (writer, peer) = writer();
        after(&el, Duration::ZERO, move |_| {
            writer.write_all(b"reply").unwrap();
            std::thread::sleep(ms(1));
        });
        let seen = el.spawn(async move { available(&*peer) });
        el.turn().unwrap();
        assert_eq!(el.block_on(seen).unwrap(), b"reply");
    });
}

/// Takes turns in which each of `tasks` tasks works for `busy`, and writes to the writers that
/// `targets` picks for it. Returns the number of sends, and how many of those were early.
fn sends_in(
    el: &EventLoop,
    turns: u64,
    (tasks, busy): (usize, Duration),
    connections: &[(Writer, Rc<UnixStream>)],
    targets: fn(usize, usize) -> std::ops::Range<usize>,
) -> (u64, u64) {
    let (start, mut early) = (el.stats().sends, 0);
    for _ in 0..turns {
        for task in 0..tasks {
            let chosen = &connections[targets(task, connections.len())];
            let writers: Vec<Writer> = chosen.iter().map(|(writer, _)| writer.clone()).collect();
            el.spawn(async move {
                Handle::current().advance(busy);
                for writer in writers {
                    writer.write_all(b"x").unwrap();
                }
            });
        }
        let before = el.stats().sends;
        el.turn().unwrap();
        early += el.stats().sends - before;
        el.turn().unwrap();
        for (_, peer) in connections {
            assert!(!available(&**peer).is_empty());
        }
    }
    (el.stats().sends - start, early)
}

#[test]
fn pipelines_and_fan_outs_keep_their_batching() {
    const TURNS: u64 = 100;
    for (connections, work) in [(1, (64, us(0))), (1, (64, us(2))), (20, (4, us(50)))] {
        each_builder(move |builder| {
            let el = early_loop(builder);
            let all: Vec<_> = (0..connections).map(|_| writer()).collect();
            let (sends, _) = sends_in(&el, TURNS, work, &all, |_, count| 0..count);
            assert!(sends * 10 <= TURNS * connections * 11, "{sends} sends for {work:?}");
        });
    }
}

#[test]
fn so_does_a_pipeline_whose_requests_are_tasks_that_compute() {
    const TURNS: u64 = 1000;
    for work in [(16, us(50)), (64, us(10))] {
        each_builder(move |builder| {
            let (sends, _) = sends_in(&early_loop(builder), TURNS, work, &[writer()], |_, _| 0..1);
            assert!(sends * 10 <= TURNS * 11, "{sends} sends for {work:?}");
        });
    }
}

#[test]
fn after_a_slow_handler_replies_stop_waiting_for_a_while_unless_that_wastes_sends() {
    each_builder(|builder| {
        let el = early_loop(builder);
        let all: Vec<_> = (0..8).map(|_| writer()).collect();
        let one_each = |task, _| task..task + 1;
        let quick_turn = || sends_in(&el, 1, (8, us(0)), &all, one_each);
        let slow_turn = || sends_in(&el, 1, (8, ms(2)), &all, one_each);
        assert_eq!(sends_in(&el, 30, (8, us(0)), &all, one_each), (240, 0));
        assert_eq!((slow_turn(), quick_turn()), ((8, 7), (8, 7)));
        el.advance(ms(100));
        assert_eq!(quick_turn(), (8, 0));

        slow_turn();
        sends_in(&el, 1, (8, us(0)), &all, |_, count| 0..count);
        assert_eq!(sends_in(&el, 1, (8, us(0)), &all, |_, count| 0..count), (8, 0));
    });
}

#[test]
fn early_flushes_keep_the_order_and_the_cap_for_a_turn() {
    each_builder(|builder| {
        let el = early_loop(builder.limits(Limits::new().bytes_per_turn(1000)));
        let (writer, peer) = writer();
        for part in pattern(3000).chunks(300).map(<[u8]>::to_vec) {
            let writer = writer.clone();
            el.spawn(async move {
                writer.write_all(&part).unwrap();
                Handle::current().advance(ms(1));
            });
        }
        el.turn().unwrap();
        let mut received = available(&*peer);
        assert_eq!(received.len(), 1000);
        received.extend(receive(&el, &*peer, 2000));
        assert!(received == pattern(3000));
    });
}

#[test]
fn a_failed_early_send_is_reported_and_no_task_is_lost_if_the_report_panics() {
    each_builder(|builder| {
        let el = early_loop(builder.on_report(|report| panic!("{report}")));
        let (stream, peer) = local_stream();
        let writer = stream.writer();
        el.spawn(async move {
            writer.write_all(b"reply").unwrap();
            drop(peer);
            Handle::current().advance(ms(1));
        });
        let next = el.spawn(async { 7 });
        assert!(panic_text(|| drop(el.turn())).contains("5 bytes of output were not sent"));
        assert_eq!(el.block_on(next).unwrap(), 7);
    });
}
