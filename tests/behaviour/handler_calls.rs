//! When a connection's handlers are called: once a turn, after a failed send, and after a panic.

use std::cell::RefCell;
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream as Peer;
use std::rc::Rc;

use aeloop::net::{Connection, TcpListener, UnixStream, Writer};
use aeloop::time::sleep;
use aeloop::{Handle, Limits};
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::bound::stall;
use crate::common::*;

const SENT: usize = 150_000;

/// A stream whose peer has sent `SENT` bytes and gone.
fn abandoned() -> UnixStream {
    let (ours, mut theirs) = unix_pair();
    socket2::SockRef::from(&theirs).set_send_buffer_size(200_000).unwrap();
    theirs.write_all(&[1; SENT]).unwrap();
    UnixStream::from_std(ours).unwrap()
}

/// Acknowledges each read whether or not that works, and logs the total at the close.
fn collect(
    stream: UnixStream,
    each: fn(&Handle, &Connection),
) -> (Connection, Log<(usize, String)>) {
    let (lengths, ends) = (Log::new(), Log::new());
    let conn = stream.on_data(with!(lengths => move |el, conn, data| {
        lengths.push(data.len());
        let _ = conn.write_all(b"ok");
        each(el, conn);
        Ok(data.len())
    }));
    conn.on_close(with!(ends => move |_, _, cause| {
        ends.push((lengths.take().into_iter().sum(), format!("{cause:?}")));
    }));
    (conn, ends)
}

#[test]
fn there_is_one_read_a_turn_however_often_a_handler_changes() {
    fn serve(conn: &Connection, read: Log<()>, change: fn(&Connection, Log<()>)) {
        conn.on_data(move |_, conn, _| (read.push(()), change(conn, read.clone()), Ok(1024)).2);
    }
    fn replace(conn: &Connection, read: Log<()>) {
        serve(conn, read, replace);
    }
    let changes: [fn(&Connection, Log<()>); 3] = [
        replace,
        |conn, _| (conn.pause_reading(), conn.resume_reading()).1,
        |conn, read| {
            replace(&UnixStream::from_connection(conn).unwrap().on_data(|_, _, _| Ok(0)), read)
        },
    ];
    for change in changes {
        each_builder(move |builder| {
            let (el, read) = (builder.build().unwrap(), Log::new());
            serve(&abandoned().on_data(|_, _, _| Ok(0)), read.clone(), change);
            el.turn().unwrap();
            assert!((1..=64).contains(&read.len()), "{} KiB in one turn", read.len());
        });
    }
}

#[test]
fn a_pause_and_a_resume_in_every_turn_do_not_keep_input_out() {
    each_loop(|el| {
        let (whole, (stream, mut peer)) = (Log::new(), local_stream());
        let conn = stream.on_data(with!(whole => move |_, _, data| {
            Ok(data.get(..2).map_or(0, |_| (whole.push(()), 2).1))
        }));
        el.before_sleep(move |_| (conn.pause_reading(), conn.resume_reading()).1);
        for byte in [b"a", b"b"] {
            peer.write_all(byte).unwrap();
            el.turn().unwrap();
        }
        assert_eq!(whole.len(), 1);
    });
}

#[test]
fn a_data_handler_gets_all_that_arrived_and_then_the_cause_of_a_failed_send() {
    let manners: [fn(&Handle, &Connection); 4] = [
        |_, _| {},
        |el, conn| {
            conn.pause_reading();
            after(el, ms(2), with!(conn => move |_| conn.resume_reading()));
        },
        |_, conn| conn.pause_when_full(true),
        |_, conn| {
            conn.on_drain(|_, conn| conn.resume_reading());
            conn.is_full().then(|| conn.pause_reading());
        },
    ];
    for manner in manners {
        each_builder(move |builder| {
            let (el, _) =
                with_losses(builder.limits(Limits::new().marks(0, 1).drain_timeout(LATE)));
            let (_, ends) = collect(abandoned(), manner);
            el.run().unwrap();
            let [(total, cause)] = &ends.take()[..] else { panic!("not told once") };
            assert!(*total == SENT && cause.contains("BrokenPipe"), "{total}, {cause}");
        });
    }
}

#[test]
fn input_outlives_a_send_that_failed_before_the_callbacks_began() {
    each_builder(|builder| {
        let ((el, _), mut stream) = (with_losses(builder), abandoned());
        el.block_on(async { (stream.write_all(b"x").await, stream.flush().await).1 }).unwrap_err();
        let (_, ends) = collect(stream, |_, _| {});
        el.run().unwrap();
        assert_eq!(ends.take()[0].0, SENT);
    });
}

#[test]
fn a_pause_holds_the_close_back_for_the_drain_timeout_at_most() {
    each_builder(|builder| {
        let (el, _) = with_losses(builder.manual_clock(true));
        let (start, (_, ends)) = (el.now(), collect(abandoned(), |_, conn| conn.pause_reading()));
        assert!(turns_during(&el, || el.run().unwrap()) < 10);
        assert_eq!((ends.len(), (el.now() - start).as_secs(), el.stats().watches), (1, 30, 0));
    });
}

#[test]
fn a_turn_nested_past_the_drain_timeout_sleeps() {
    each_builder(|builder| {
        let el = builder.limits(Limits::new().drain_timeout(ms(1))).build().unwrap();
        let (stream, mut peer) = local_stream();
        peer.write_all(b"x").unwrap();
        let (_, ends) = collect(stream, |el, conn| {
            conn.close();
            el.block_on(sleep(ms(5)));
            assert_sleeps(el);
        });
        el.run().unwrap();
        assert_eq!(ends.len(), 1);
    });
}

#[test]
fn a_handler_that_panics_does_not_strand_its_connection() {
    let faults: [fn(&Connection); 2] = [
        |conn| (conn.on_eof(|_, _| panic!("on purpose")), conn.shutdown_write()).1,
        |conn| {
            conn.set_limits(Limits::new().marks(0, 1));
            conn.on_drain(|_, _| panic!("on purpose"));
            conn.write_all(b"x").unwrap();
        },
    ];
    for add_fault in faults {
        each_builder(move |builder| {
            let (el, (stream, peer)) = (builder.build().unwrap(), local_stream());
            let (conn, ends) = collect(stream, |_, _| {});
            let closed = conn.closed();
            add_fault(&conn);
            peer.shutdown(Shutdown::Write).unwrap();
            assert_eq!(panic_text(|| drop(el.run())), "on purpose");
            el.run().unwrap();
            el.block_on(closed).unwrap();
            assert_eq!((ends.take(), el.stats().watches), (vec![(0, "Peer".to_owned())], 0));
        });
    }
}

#[test]
fn a_report_that_panics_keeps_no_task_from_learning_of_the_failure() {
    each_builder(|builder| {
        let el = builder.on_report(|_| panic!("on purpose")).build().unwrap();
        let (mut stream, _peer) = local_stream();
        let writer = stream.writer();
        let (reading, closed) =
            (el.spawn(async move { stream.read(&mut [0]).await }), writer.closed());
        el.turn().unwrap();
        writer.write_all(b"lost").unwrap();
        let flushed = writer.flushed();
        assert_eq!(panic_text(|| writer.abort()), "on purpose");
        el.block_on(reading).unwrap().unwrap_err();
        el.block_on(closed).and(el.block_on(flushed)).unwrap_err();
    });
}

/// Fills the output of each of `targets` whenever it gets input, and logs its `name`.
fn publisher(
    name: usize,
    targets: &Rc<RefCell<Vec<Writer>>>,
    heard: &Log<usize>,
) -> (Connection, Peer) {
    let (stream, peer) = local_stream();
    let conn = stream.on_data(with!(targets, heard => move |_, conn, data| {
        assert!(!conn.is_full());
        heard.push(name);
        for target in targets.borrow().iter() {
            target.write_all(&[0; 1000])?;
        }
        Ok(data.len())
    }));
    conn.set_limits(Limits::new().marks(0, 1000));
    conn.pause_when_full(true);
    (conn, peer)
}

#[test]
fn a_subscriber_that_keeps_up_is_read_although_a_publisher_fills_it_in_every_turn() {
    each_loop(|el| {
        let (targets, heard) = (Rc::default(), Log::new());
        let (_, mut source) = publisher(0, &targets, &heard);
        let (subscriber, mut sink) = publisher(1, &Rc::default(), &heard);
        targets.borrow_mut().push(subscriber.writer());
        for turn in 0..10 {
            source.write_all(b"message").unwrap();
            if turn == 5 {
                sink.write_all(b"unsubscribe").unwrap();
            }
            el.turn().unwrap();
            available(&sink);
            assert_eq!(heard.take(), if turn == 5 { &[1, 0][..] } else { &[0] });
        }
    });
}

#[test]
fn a_blocked_subscriber_is_read_as_soon_as_its_writable_event_has_drained_it() {
    each_loop(|el| {
        let heard = Log::new();
        let (subscriber, mut sink) = publisher(1, &Rc::default(), &heard);
        stall(&subscriber);
        subscriber.write_all(&[0; 1000]).unwrap();
        sink.write_all(b"unsubscribe").unwrap();
        el.turn().unwrap();
        assert_eq!(heard.len(), 0);
        available(&sink);
        // A timer or a task could fill it again before the next turn.
        el.turn().unwrap();
        assert_eq!(heard.take(), [1]);
    });
}

#[test]
fn connections_that_fill_each_other_are_read_in_turn() {
    each_loop(|el| {
        let (targets, heard) = (Rc::default(), Log::new());
        let mut members = [0, 1, 2].map(|name| publisher(name, &targets, &heard));
        targets.borrow_mut().extend(members.iter().map(|(conn, _)| conn.writer()));
        for _ in 0..30 {
            for (_, peer) in &mut members {
                peer.write_all(b"message").unwrap();
                available(peer);
            }
            el.turn().unwrap();
        }
        let heard = heard.take();
        assert_eq!([0, 1, 2].map(|name| heard.iter().filter(|&&it| it == name).count()), [10; 3]);
    });
}

#[test]
fn a_connection_that_works_through_its_unconsumed_input_lets_those_it_fills_be_read() {
    each_loop(|el| {
        let heard = Log::new();
        let (subscriber, mut sink) = publisher(1, &Rc::default(), &heard);
        let (stream, mut source) = local_stream();
        let conn = stream.on_data(move |_, conn, _| {
            subscriber.write_all(&[0; 1000])?;
            conn.write_all(&[0; 1000]).map(|()| 1)
        });
        conn.set_limits(Limits::new().marks(0, 1000));
        conn.pause_when_full(true);
        source.write_all(&[0; 20]).unwrap();
        for turn in 0..7 {
            if turn == 5 {
                sink.write_all(b"unsubscribe").unwrap();
            }
            el.turn().unwrap();
            available(&sink);
            available(&source);
        }
        assert_eq!(heard.take(), [1]);
    });
}

#[test]
fn an_accepted_connection_is_first_read_in_the_turn_after_its_accept() {
    each_loop(|el| {
        let (listener, turns) = (TcpListener::bind("127.0.0.1:0").unwrap(), Log::new());
        let mut peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        peer.write_all(b"request").unwrap();
        let on_accept = with!(turns => move |el: &Handle, stream: aeloop::net::TcpStream, _| {
            aeloop::wait(&stream, aeloop::Ready::READABLE, LATE).unwrap();
            turns.push(el.stats().turns);
            stream.on_data(with!(turns => move |el, _, data| {
                turns.push(el.stats().turns);
                Ok(data.len())
            }));
        });
        listener.on_accept(on_accept).unwrap();
        run_until(&el, || turns.len() == 2);
        let turns = turns.take();
        assert_eq!(turns[1], turns[0] + 1);
    });
}

#[test]
fn an_accepted_connection_is_read_before_it_is_registered() {
    each_loop(|el| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        for is_early in [true, false] {
            let mut peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (stream, _) = el.block_on(listener.accept()).unwrap();
            // `Backend::Rearm` arms the listener again in the next turn, and that call counts too.
            el.run_until_idle().unwrap();
            if is_early {
                peer.write_all(b"request").unwrap();
                // This waits for the input without the loop.
                stream
                    .writer()
                    .with_fd(|fd| aeloop::wait(fd, aeloop::Ready::READABLE, LATE))
                    .unwrap();
            }
            let calls = Log::new();
            stream.on_data(with!(calls => move |el, conn, data| {
                calls.push(el.stats().control_calls);
                conn.close();
                Ok(data.len())
            }));
            let before = el.stats().control_calls;
            el.run_until_idle().unwrap();
            if !is_early {
                peer.write_all(b"request").unwrap();
                run_until(&el, || calls.len() == 1);
            }
            assert_eq!(calls.take()[0] == before, is_early);
        }
    });
}
