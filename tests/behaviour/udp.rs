//! UDP sockets: polling, peeking, many waiters, and batching.

mod descriptor;
mod load;

use std::cell::Cell;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::net::{self, SocketAddr};
use std::rc::Rc;
use std::task::{Context, Waker};

use aeloop::net::UdpSocket;
use aeloop::{Builder, EventLoop, Limits, spawn};
use futures::FutureExt;

use crate::common::*;

fn socket(is_batched: bool) -> (Rc<UdpSocket>, SocketAddr) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_batched(is_batched).unwrap();
    let address = socket.local_addr().unwrap();
    (Rc::new(socket), address)
}

/// A blocking std socket.
fn peer() -> (net::UdpSocket, SocketAddr) {
    let peer = net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = peer.local_addr().unwrap();
    (peer, address)
}

fn next(peer: &net::UdpSocket) -> Vec<u8> {
    let mut buffer = vec![0; 1 << 16];
    let length = peer.recv(&mut buffer).unwrap();
    buffer[..length].to_vec()
}

fn is_silent(peer: &net::UdpSocket) -> bool {
    aeloop::wait(peer, aeloop::Ready::READABLE, ms(5)).unwrap().is_empty()
}

#[track_caller]
fn queue(socket: &UdpSocket, bytes: &[u8], target: SocketAddr) {
    assert_eq!(socket.send_to(bytes, target).now_or_never().unwrap().unwrap(), bytes.len());
}

/// A loop whose hook fails to commit while the flag is set.
fn holding(builder: Builder) -> (EventLoop, Rc<Cell<bool>>, Log<usize>) {
    let ((el, losses), failing) =
        (with_losses(builder.output_barrier(true)), Rc::new(Cell::new(true)));
    el.before_sleep(with!(failing => move |el| if failing.get() { el.hold_output() }));
    (el, failing, losses)
}

#[test]
fn a_peek_leaves_the_whole_datagram_and_polls_exchange_one() {
    each_loop(|el| {
        for is_batched in [false, true] {
            let ((ours, address), (theirs, sender)) = (socket(is_batched), socket(is_batched));
            let (mut short, mut long) = ([0; 2], [0; 8]);
            let send = poll_fn(|cx| theirs.poll_send_to(cx, b"hello", address));
            let (peeked, _) =
                el.block_on(async { futures::join!(ours.peek_from(&mut short), send) });
            assert_eq!((peeked.unwrap(), &short), ((2, sender), b"he"));
            assert_eq!(el.block_on(ours.peek(&mut long)).unwrap(), 5);
            let received = el.block_on(poll_fn(|cx| ours.poll_recv_from(cx, &mut long)));
            assert_eq!((received.unwrap(), &long[..5]), ((5, sender), &b"hello"[..]));
            assert!(ours.recv(&mut long).now_or_never().is_none());
        }
    });
}

#[test]
fn a_receive_into_an_empty_buffer_waits_for_a_datagram() {
    each_loop(|el| {
        for is_batched in [false, true] {
            let ((socket, address), (peer, sender)) = (socket(is_batched), peer());
            assert!(socket.peek(&mut []).now_or_never().is_none());
            assert!(socket.recv(&mut []).now_or_never().is_none());
            peer.send_to(b"hello", address).unwrap();
            assert_eq!(el.block_on(socket.peek_from(&mut [])).unwrap(), (0, sender));
            assert_eq!(el.block_on(socket.recv_from(&mut [])).unwrap(), (0, sender));
            assert!(socket.recv_from(&mut []).now_or_never().is_none());
        }
    });
}

#[test]
fn a_datagram_costs_a_few_polls_however_many_tasks_wait() {
    each_loop(|el| {
        for is_batched in [false, true] {
            let ((socket, address), (peer, _), done) = (socket(is_batched), peer(), Log::new());
            let before = el.stats().task_polls;
            for _ in 0..300 {
                spawn(
                    with!(socket, done => async move { done.push(socket.recv(&mut []).await.unwrap()) }),
                );
            }
            for count in 1..=150 {
                el.run_until_idle().unwrap();
                (0..2).for_each(|_| drop(peer.send_to(b"x", address)));
                run_until(&el, || done.len() == 2 * count);
            }
            assert!(el.stats().task_polls - before < 1500);
        }
    });
}

#[test]
fn waiters_that_are_dropped_or_forgotten_strand_no_other() {
    each_loop(|el| {
        for is_batched in [false, true] {
            let ((socket, address), (peer, _)) = (socket(is_batched), peer());
            let receive =
                || with!(socket => async move { socket.recv(&mut [0; 8]).await.unwrap() });
            let mut idle: Vec<_> = (0..4).map(|_| Box::pin(receive())).collect();
            idle.iter_mut().for_each(|future| assert!(future.now_or_never().is_none()));
            let last = spawn(receive());
            el.run_until_idle().unwrap();
            for datagram in [&b"a"[..], b"bc"] {
                peer.send_to(datagram, address).unwrap();
            }
            // A batched socket now holds the second datagram, and the kernel has none.
            assert_eq!(el.block_on(receive()), 1);
            drop(idle.remove(0));
            assert_eq!(el.block_on(last).unwrap(), 2);
            assert_sleeps(&el);
        }
    });
}

#[test]
fn a_batch_keeps_boundaries_and_each_peers_order() {
    each_loop(|el| {
        let ((socket, _), peers) = (socket(true), [peer(), peer(), peer()]);
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20 {
            let mut sent = Vec::new();
            for _ in 0..60 {
                let mut bytes = vec![0; [0, 1, 64, 64, 64, 64, 1200][random.usize(..7)]];
                random.fill(&mut bytes);
                let (peer, address) = &peers[random.usize(..3)];
                queue(&socket, &bytes, *address);
                sent.push((peer, bytes));
            }
            el.turn().unwrap();
            sent.into_iter().for_each(|(peer, bytes)| assert!(next(peer) == bytes));
        }
        assert!(peers.iter().all(|(peer, _)| is_silent(peer)));
        assert_eq!(el.stats().buffered_bytes, 0);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn long_runs_leave_in_one_call_and_large_datagrams_arrive_whole() {
    each_loop(|el| {
        let ((sender, _), (receiver, address)) = (socket(true), socket(true));
        for (count, length) in [(150, 64), (3, 30_000), (1, 65_507)] {
            let (bytes, before) = (pattern(count * length), el.stats().sends);
            bytes.chunks(length).for_each(|datagram| queue(&sender, datagram, address));
            let mut buffer = vec![0; 1 << 16];
            for datagram in bytes.chunks(length) {
                let length = el.block_on(receiver.recv(&mut buffer)).unwrap();
                assert!(buffer[..length] == *datagram);
            }
            // Without `UDP_SEGMENT`, as under an emulator, a call takes 64 datagrams.
            assert!(el.stats().sends - before <= 3);
        }
    });
}

#[test]
fn a_datagram_that_fails_is_reported_and_costs_no_other() {
    each_builder(|builder| {
        let ((el, losses), (socket, _), (peer, address)) =
            (with_losses(builder), socket(true), peer());
        let other_family = SocketAddr::from((net::Ipv6Addr::LOCALHOST, address.port()));
        queue(&socket, b"one", address);
        queue(&socket, &[0; 70_000], address);
        (0..2).for_each(|_| queue(&socket, b"lost", other_family));
        queue(&socket, b"two", address);
        el.run().unwrap();
        assert_eq!([next(&peer), next(&peer)], [b"one", b"two"]);
        assert_eq!(losses.take(), [70_000, 4, 4]);
    });
}

#[test]
fn an_earlier_refusal_does_not_cost_the_next_datagram() {
    each_builder(|builder| {
        let ((el, losses), (socket, ours), (peer, address)) =
            (with_losses(builder), socket(true), peer());
        // The port stays ours, but takes datagrams only from itself.
        peer.connect(address).unwrap();
        el.block_on(socket.connect(address)).unwrap();
        el.block_on(socket.send(b"refused")).unwrap();
        aeloop::wait(&*socket, aeloop::Ready::READABLE, LATE).unwrap();
        peer.connect(ours).unwrap();
        el.block_on(socket.send(b"taken")).unwrap();
        assert_eq!((next(&peer), losses.take()), (b"taken".to_vec(), vec![0]));
    });
}

#[test]
fn queued_datagrams_reach_the_peer_that_they_were_for() {
    each_loop(|el| {
        let ((socket, _), peers) = (socket(true), [peer(), peer()]);
        el.block_on(async {
            for (_, address) in &peers {
                socket.connect(address).await.unwrap();
                socket.send(&address.port().to_be_bytes()).await.unwrap();
            }
        });
        peers
            .iter()
            .for_each(|(peer, address)| assert_eq!(next(peer), address.port().to_be_bytes()));
    });
}

#[test]
fn the_queue_is_sent_however_the_socket_or_the_loop_ends() {
    let endings: [fn(EventLoop, UdpSocket); 6] = [
        |el, socket| (drop(socket), el.run().unwrap(), assert_eq!(el.stats().watches, 0)).0,
        |el, socket| (drop(socket.into_std()), el.run().unwrap()).0,
        |el, socket| (socket.set_batched(false).unwrap(), el.run().unwrap()).0,
        |el, _socket| (after(&el, LATE, |_| {}), el.block_on(async {})).1,
        |el, _socket| assert_eq!(el.shutdown(LATE).unwrap(), 0),
        |el, _socket| drop(el),
    ];
    for (ending, has_barrier) in endings.into_iter().flat_map(|end| [(end, false), (end, true)]) {
        each_builder(move |builder| {
            let (el, losses) = with_losses(builder.output_barrier(has_barrier));
            let ((socket, _), (peer, address)) = (socket(true), peer());
            queue(&socket, b"last", address);
            queue(&socket, b"", address);
            assert!(is_silent(&peer));
            ending(el, Rc::into_inner(socket).unwrap());
            assert_eq!((next(&peer), next(&peer), losses.len()), (b"last".to_vec(), vec![], 0));
        });
    }
}

#[test]
fn turning_batching_off_loses_and_reorders_nothing() {
    each_builder(|builder| {
        let ((el, failing, _), (socket, ours), (peer, theirs)) =
            (holding(builder), socket(true), peer());
        (0..3).for_each(|index| drop(peer.send_to(&[index], ours)));
        let mut byte = [9];
        el.block_on(socket.peek(&mut byte)).unwrap();
        queue(&socket, b"1", theirs);
        socket.set_batched(false).unwrap();
        queue(&socket, b"2", theirs);
        peer.send_to(&[3], ours).unwrap();
        for index in 0..4 {
            el.block_on(socket.recv(&mut byte)).unwrap();
            assert_eq!(byte, [index]);
        }
        failing.set(false);
        el.run().unwrap();
        assert_eq!([next(&peer), next(&peer)], [b"1", b"2"]);
    });
}

#[test]
fn the_barrier_holds_polled_and_batched_datagrams() {
    for is_batched in [false, true] {
        each_builder(move |builder| {
            let (el, failing, _) = holding(builder);
            let ((socket, _), (peer, address)) = (socket(is_batched), peer());
            let send = move |bytes: &[u8]| {
                let sent =
                    socket.poll_send_to(&mut Context::from_waker(Waker::noop()), bytes, address);
                assert!(sent.is_ready());
            };
            send(b"early");
            assert_sleeps(&el);
            assert!(is_silent(&peer));

            // This round commits, but began before the second datagram.
            failing.set(false);
            let is_due = Cell::new(true);
            el.before_sleep(move |_| {
                if is_due.take() {
                    send(b"late");
                }
            });
            el.turn().unwrap();
            assert!(next(&peer) == b"early" && is_silent(&peer));
            el.run().unwrap();
            assert_eq!(next(&peer), b"late");
        });
    }
}

#[test]
fn a_full_queue_makes_senders_sleep_until_it_has_left() {
    for (length, most) in [(0, 1024), (8192, 32)] {
        each_builder(move |builder| {
            let ((el, failing, losses), sent) = (holding(builder), Log::new());
            let ((socket, _), (_peer, address)) = (socket(true), peer());
            for _ in 0..3 {
                spawn(with!(socket, sent => async move {
                    for _ in 0..most {
                        sent.push(socket.send_to(&vec![0; length], address).await.unwrap());
                    }
                }));
            }
            el.run_until_idle().unwrap();
            assert_sleeps(&el);
            assert_eq!(sent.len(), most);
            failing.set(false);
            el.run().unwrap();
            assert_eq!((sent.len(), losses.len()), (3 * most, 0));
        });
    }
}

#[test]
fn datagrams_that_stay_held_are_reported_at_the_drain_timeout_or_the_loops_end() {
    each_builder(|builder| {
        let (el, _, losses) = holding(builder.limits(Limits::new().drain_timeout(ms(10))));
        let ((dropped, _), (kept, _), (peer, address)) = (socket(true), socket(true), peer());
        queue(&dropped, b"abc", address);
        drop(dropped);
        el.run().unwrap();
        queue(&kept, b"defg", address);
        assert_eq!(el.shutdown(ms(20)).unwrap(), 4);
        assert!(losses.take() == [3, 4] && is_silent(&peer));
        let late = kept.send_to(b"x", address).now_or_never().unwrap();
        assert_eq!(late.unwrap_err().kind(), ErrorKind::NotConnected);
    });
}

#[test]
fn a_steady_exchange_makes_no_control_call() {
    each_builder(|builder| {
        let el = builder.backend(aeloop::Backend::default()).build().unwrap();
        for is_batched in [false, true] {
            let ((server, address), (client, _)) = (socket(is_batched), socket(is_batched));
            spawn(async move {
                while let Ok((_, peer)) = server.recv_from(&mut []).await {
                    server.send_to(b"pong", peer).await.unwrap();
                }
            });
            let before = el.stats().control_calls;
            el.block_on(async {
                for _ in 0..100 {
                    client.send_to(b"ping", address).await.unwrap();
                    assert_eq!(client.recv(&mut [0; 8]).await.unwrap(), 4);
                }
            });
            assert!(el.stats().control_calls == before || el.backend_name().ends_with("re-arm"));
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn into_std_reports_the_datagrams_that_were_received_ahead() {
    each_builder(|builder| {
        let ((el, reports), (socket, address)) = (with_reports(builder), socket(true));
        (0..3).for_each(|_| drop(socket.get_ref().send_to(b"x", address)));
        el.block_on(socket.recv(&mut [])).unwrap();
        drop(Rc::into_inner(socket).unwrap().into_std());
        assert_eq!(reports.take(), ["`into_std` discarded 2 bytes of input"]);
    });
}
