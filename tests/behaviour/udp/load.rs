//! Batched sockets under load: many senders, many sockets, and many refusals.

use std::pin::pin;

use super::*;

/// Fills the queue with 32 datagrams.
const LARGE: [u8; 8192] = [0; 8192];

/// Spawns 1,000 tasks that each send once, with a turn after each task that `ends_turn` picks.
/// Checks that they send in that order, and returns their loop.
fn send_in_order(builder: aeloop::Builder, ends_turn: fn(usize) -> bool) -> aeloop::EventLoop {
    // With the manual clock a slice is a count, so the result does not depend on the machine.
    let el = builder.manual_clock(true).build().unwrap();
    let ((socket, _), (_peer, address), sent) = (socket(true), peer(), Log::new());
    for index in 0..1000 {
        spawn(with!(socket, sent => async move {
            socket.send_to(&LARGE, address).await.unwrap();
            sent.push(index);
        }));
        if ends_turn(index) {
            el.turn().unwrap();
        }
    }
    el.run().unwrap();
    assert!(sent.take().into_iter().eq(0..1000));
    el
}

#[test]
fn senders_that_wait_for_room_go_in_order_and_are_polled_a_few_times() {
    each_builder(|builder| {
        let el = send_in_order(builder, |_| false);
        assert!(el.stats().task_polls < 3000, "{} polls", el.stats().task_polls);
    });
}

#[test]
fn senders_that_wait_for_room_are_not_overtaken_by_new_tasks() {
    each_builder(|builder| {
        // After a burst, each turn brings as many as fill the queue.
        send_in_order(builder, |index| index >= 100 && index % 32 == 0);
    });
}

#[test]
fn senders_that_are_dropped_or_forgotten_strand_no_other() {
    for ends_batching in [false, true] {
        each_builder(move |builder| {
            let (el, (socket, _), (_peer, address)) =
                (builder.build().unwrap(), socket(true), peer());
            for _ in 0..32 {
                queue(&socket, &LARGE, address);
            }
            let send = || Box::pin(socket.send_to(b"x", address));
            // The first flush wakes one sender for each datagram that has left, so there are more.
            let mut idle: Vec<_> = (0..32 + 3).map(|_| send()).collect();
            for future in &mut idle {
                assert!(future.now_or_never().is_none());
            }
            let (has_woken, waker) = flag_waker();
            let mut last = pin!(socket.send_to(b"x", address));
            assert!(last.poll_unpin(&mut Context::from_waker(&waker)).is_pending());

            if ends_batching {
                socket.set_batched(false).unwrap();
            }
            el.turn().unwrap();
            drop(idle.remove(0));
            assert_sleeps(&el);
            assert!(has_woken());
            assert_eq!(last.now_or_never().unwrap().unwrap(), 1);
        });
    }
}

/// A waker, and a way to ask whether it has been called.
fn flag_waker() -> (impl Fn() -> bool, Waker) {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    struct Flag(AtomicBool);
    impl std::task::Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }
    let flag = Arc::new(Flag(AtomicBool::new(false)));
    (with!(flag => move || flag.0.load(Relaxed)), flag.into())
}

#[cfg(target_os = "linux")]
#[test]
fn a_refusal_in_the_middle_of_a_batch_is_reported() {
    for (count, lengths, is_segmenting) in [(100, 1, true), (100, 1, false), (3, 3, true)] {
        each_builder(move |builder| {
            let (el, reports) = with_reports(builder);
            let ((socket, _), (peer, address)) = (socket(true), peer());
            socket.set_segmenting(is_segmenting);
            // The port stays ours, but takes datagrams only from itself.
            peer.connect(address).unwrap();
            el.block_on(socket.connect(address)).unwrap();
            for index in 0..count {
                socket.send(&LARGE[..=index % lengths]).now_or_never().unwrap().unwrap();
            }
            el.run().unwrap();
            let reports = reports.take();
            assert!(!reports.is_empty());
            for report in reports {
                assert!(report.starts_with("0 bytes") && report.contains("refused"), "{report}");
            }
        });
    }
}

#[test]
fn sockets_that_read_ahead_in_turn_each_get_their_own_datagrams() {
    each_loop(|el| {
        let (sockets, (peer, _)) = ([socket(true), socket(true), socket(true)], peer());
        let datagram = |socket: usize, index: usize| vec![(socket * 8 + index) as u8; index * 100];
        for index in 0..8 {
            for (number, (_, address)) in sockets.iter().enumerate() {
                peer.send_to(&datagram(number, index), address).unwrap();
            }
        }
        let mut buffer = [0; 1000];
        for index in 0..8 {
            for (number, (socket, _)) in sockets.iter().enumerate() {
                let length = el.block_on(socket.recv(&mut buffer)).unwrap();
                assert!(buffer[..length] == datagram(number, index));
            }
        }
    });
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_batched_socket_keeps_little_memory_resident() {
    const SOCKETS: usize = 50;

    fn resident_kib() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    in_child_process(|| {
        let (el, (peer, _), before) = (EventLoop::new().unwrap(), peer(), resident_kib());
        let mut sockets: Vec<_> = (0..SOCKETS).map(|_| socket(true)).collect();
        // Sockets come and go, so the allocator hands out memory that has been used before.
        for step in 0..4 * SOCKETS {
            let entry = &mut sockets[step * 37 % SOCKETS];
            *entry = socket(true);
            let (socket, address) = &*entry;
            for _ in 0..3 {
                peer.send_to(&LARGE, address).unwrap();
            }
            el.block_on(socket.recv(&mut [0; 8])).unwrap();
        }
        let each = resident_kib().saturating_sub(before) / SOCKETS;
        assert!(each < 256, "{each} KiB are resident for each socket");
    });
}

#[test]
fn flush_early_sends_the_queue_between_tasks_unless_the_barrier_is_on() {
    for (flushes_early, has_barrier) in [(true, false), (false, false), (true, true)] {
        each_builder(move |builder| {
            let builder = builder.flush_early(flushes_early).output_barrier(has_barrier);
            let el = builder.manual_clock(true).build().unwrap();
            let ((socket, _), (peer, address), sends_seen) = (socket(true), peer(), Log::new());
            for index in 0..3 {
                spawn(with!(socket, sends_seen => async move {
                    let el = aeloop::Handle::current();
                    queue(&socket, &[index, 0], address);
                    el.advance(ms(1));
                    queue(&socket, &[index, 1], address);
                    sends_seen.push(el.stats().sends > 0);
                }));
            }
            el.run().unwrap();
            let is_early = flushes_early && !has_barrier;
            assert_eq!(sends_seen.take(), [false, is_early, is_early]);
            for index in 0..3 {
                assert_eq!([next(&peer), next(&peer)], [[index, 0], [index, 1]]);
            }
            assert!(is_silent(&peer));
        });
    }
}

#[test]
fn flush_early_keeps_the_batching_of_quick_tasks() {
    each_builder(|builder| {
        let el = builder.flush_early(true).manual_clock(true).build().unwrap();
        let ((socket, _), (_peer, address)) = (socket(true), peer());
        let mut flushes = 0;
        for _ in 0..100 {
            let sends_seen = Log::new();
            for _ in 0..20 {
                spawn(with!(socket, sends_seen => async move {
                    queue(&socket, b"x", address);
                    sends_seen.push(aeloop::Handle::current().stats().sends);
                }));
            }
            el.run().unwrap();
            let mut sends_seen = sends_seen.take();
            sends_seen.dedup();
            flushes += sends_seen.len();
        }
        assert!(flushes <= 110, "{flushes} flushes for 100 rounds");
    });
}

#[test]
fn a_steady_exchange_changes_no_registration_while_its_tasks_wait_for_a_later_slice() {
    const SOCKETS: usize = 16;
    each_loop(|el| {
        let mut peers = Vec::new();
        for _ in 0..SOCKETS {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            let peer = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            peer.connect(socket.local_addr().unwrap()).unwrap();
            peer.set_nonblocking(true).unwrap();
            peers.push(peer);
            el.spawn(async move {
                loop {
                    let (_, from) = socket.recv_from(&mut [0]).await.unwrap();
                    // Together the requests take longer than a slice.
                    std::thread::sleep(ms(1));
                    socket.send_to(b"y", from).await.unwrap();
                }
            });
        }
        el.run_until_idle().unwrap();

        let before = el.stats().control_calls;
        for _ in 0..3 {
            for peer in &peers {
                peer.send(b"x").unwrap();
            }
            for peer in &peers {
                while peer.recv(&mut [0]).is_err() {
                    el.turn().unwrap();
                }
            }
        }
        if !el.backend_name().ends_with("re-arm") {
            assert_eq!(el.stats().control_calls, before);
        }
    });
}

#[test]
fn a_datagram_that_nobody_receives_does_not_keep_a_busy_loop_reporting_it() {
    each_loop(|el| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        assert!(el.block_on(aeloop::time::timeout(ms(1), socket.recv(&mut [0]))).is_err());
        el.spawn(async {
            loop {
                aeloop::task::yield_now().await;
            }
        });
        std::net::UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"x", address).unwrap();
        while el.stats().events == 0 {
            el.turn().unwrap();
        }
        for _ in 0..20 {
            el.turn().unwrap();
        }
        assert!(el.stats().events <= 4, "{} events", el.stats().events);
    });
}
