//! Accepted bytes are sent, or their loss is reported, however a stream or its loop ends.

use std::time::Duration;

use aeloop::net::TcpStream;
use aeloop::{EventLoop, Limits};
use futures::AsyncWriteExt;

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

/// Elsewhere the reset waits for the descriptor to close.
#[cfg(target_os = "linux")]
#[test]
fn output_that_is_given_up_ends_in_a_reset_even_while_a_task_has_the_stream() {
    use std::io::{ErrorKind, Read};

    let ways: [fn(EventLoop, aeloop::net::Writer); 5] = [
        |el, _| drop(el.shutdown(ms(1))),
        |_, writer| writer.reset(),
        |el, writer| {
            writer.set_limits(Limits::new().drain_timeout(ms(1)));
            writer.close();
            el.run().unwrap();
        },
        |el, writer| {
            writer.set_limits(Limits::new().soft(1, ms(1)));
            el.block_on(writer.closed()).unwrap_err();
        },
        |_, writer| {
            writer.set_limits(Limits::new().hard(1));
            writer.write_all(b"more").unwrap_err();
        },
    ];
    for give_up in ways {
        each_builder(move |builder| {
            let (el, losses) = with_losses(builder);
            let (stream, mut peer) = tcp_stream();
            stream.writer().write_all(&pattern(2 * MIB)).unwrap();
            give_up(el, stream.writer());
            let end = peer.read_to_end(&mut Vec::new()).unwrap_err();
            assert_eq!((end.kind(), losses.len()), (ErrorKind::ConnectionReset, 1));
        });
    }
}
