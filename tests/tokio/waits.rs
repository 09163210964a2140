//! A turn may leave its poll to tokio, and readiness stays level-triggered all the same.

use std::io::{Read, Write};
use std::net::Shutdown;

use futures::channel::mpsc;
use futures::{AsyncReadExt, StreamExt};

use crate::common::*;
use crate::{bridged, let_the_loop_sleep, on_tokio};

/// Lets a task of tokio's wait on a TCP stream. Then calls `send` with its peer, and returns the
/// first `length` bytes, or all up to the end.
async fn read_after(length: u64, send: impl FnOnce(&mut std::net::TcpStream)) -> Vec<u8> {
    let (stream, mut peer) = tcp_stream();
    let reader = on_tokio(async move {
        let mut bytes = Vec::with_capacity(100);
        stream.take(length).read_to_end(&mut bytes).await.unwrap();
        bytes
    });
    let_the_loop_sleep().await;
    send(&mut peer);
    reader.await.unwrap()
}

#[test]
fn an_end_that_came_with_the_data_is_read() {
    bridged(async |_| {
        let send = |peer: &mut std::net::TcpStream| {
            peer.write_all(b"abc").unwrap();
            peer.shutdown(Shutdown::Write).unwrap();
        };
        assert_eq!(read_after(100, send).await, b"abc");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn data_behind_an_urgent_byte_is_read() {
    bridged(async |_| {
        let send = |peer: &mut std::net::TcpStream| {
            peer.write_all(b"abc").unwrap();
            socket2::SockRef::from(&*peer).send_out_of_band(b"!").unwrap();
            peer.write_all(b"def").unwrap();
        };
        assert_eq!(read_after(6, send).await, b"abcdef");
    });
}

#[test]
fn a_backlog_past_the_turns_bound_is_accepted() {
    each_builder(|builder| {
        let el = builder.accepts_per_turn(1).build().unwrap();
        aeloop::compat::tokio::block_on(&el, async {
            let listener = aeloop::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            let server = on_tokio(async move {
                for _ in 0..5 {
                    listener.accept().await.unwrap();
                }
            });
            let_the_loop_sleep().await;
            let _clients = [(); 5].map(|()| std::net::TcpStream::connect(address).unwrap());
            server.await.unwrap();
        });
    });
}

#[test]
fn a_handler_that_leaves_input_is_called_again() {
    bridged(async |el| {
        let ((ours, mut peer), (sender, calls)) = (tcp_pair(), mpsc::unbounded());
        let watch = el.watch(ours).unwrap();
        let read_one = move |_: &_, watch: &aeloop::Watch<std::net::TcpStream>, _| {
            sender.unbounded_send(watch.get_ref().read(&mut [0]).unwrap()).unwrap();
        };
        watch.on_readable(read_one).unwrap();
        let reads = tokio::spawn(calls.take(3).collect::<Vec<_>>());
        let_the_loop_sleep().await;
        peer.write_all(b"abc").unwrap();
        assert_eq!(reads.await.unwrap(), [1; 3]);
    });
}

#[cfg(target_os = "linux")]
mod counted {
    use std::cell::Cell;
    use std::ffi::c_int;

    use aeloop::EventLoop;
    use aeloop::compat::tokio::block_on;
    use futures::AsyncWriteExt;

    use super::*;

    thread_local! {
        static WAITS: Cell<usize> = const { Cell::new(0) };
    }

    /// Stands in for libc's, which mio calls for tokio and for the loop.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn epoll_wait(
        queue: c_int,
        events: *mut libc::epoll_event,
        room: c_int,
        timeout: c_int,
    ) -> c_int {
        WAITS.set(WAITS.get() + 1);
        // SAFETY: with no signal mask it is `epoll_wait`, whose arguments these are.
        unsafe { libc::epoll_pwait(queue, events, room, timeout, std::ptr::null()) }
    }

    #[test]
    fn a_request_costs_two_waits() {
        const REQUESTS: usize = 200;
        with_time_limit("the exchange".into(), || {
            let el = EventLoop::new().unwrap();
            let waits = block_on(&el, async {
                let (mut stream, mut peer) = tcp_stream();
                std::thread::spawn(move || {
                    for _ in 0..REQUESTS {
                        std::thread::sleep(ms(1));
                        peer.write_all(b"ping").unwrap();
                        peer.read_exact(&mut [0; 4]).unwrap();
                    }
                });
                let server = on_tokio(async move {
                    while stream.read(&mut [0; 64]).await.unwrap() > 0 {
                        stream.write_all(b"pong").await.unwrap();
                    }
                });
                server.await.unwrap();
                WAITS.get()
            });
            assert!((REQUESTS..2 * REQUESTS + 20).contains(&waits), "{waits} waits");
        });
    }

    #[test]
    fn so_does_a_connection_that_the_future_accepts() {
        const CLIENTS: usize = 100;
        with_time_limit("the exchange".into(), || {
            let el = EventLoop::new().unwrap();
            let waits = block_on(&el, async {
                let listener = aeloop::net::TcpListener::bind("127.0.0.1:0").unwrap();
                let address = listener.local_addr().unwrap();
                std::thread::spawn(move || {
                    for _ in 0..CLIENTS {
                        std::thread::sleep(ms(1));
                        let mut client = std::net::TcpStream::connect(address).unwrap();
                        assert_eq!(client.read(&mut [0]).unwrap(), 0);
                    }
                });
                for _ in 0..CLIENTS {
                    drop(listener.accept().await.unwrap());
                }
                WAITS.get()
            });
            assert!((1..2 * CLIENTS + 20).contains(&waits), "{waits} waits");
        });
    }
}
