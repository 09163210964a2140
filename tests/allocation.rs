//! What the loop allocates, seen through an allocator that counts per thread.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;

use common::*;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

// mio's poll(2) selector allocates when it re-arms.
#[cfg(not(mio_unsupported_force_poll_poll))]
mod steady {
    use std::io::Read;

    use aeloop::net::TcpStream;
    use aeloop::spawn;
    use aeloop::time::timeout;
    use futures::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const SERVERS: [fn(TcpStream); 3] = [
        |stream| drop(stream.on_data(|_, conn, data| conn.write_all(data).map(|()| data.len()))),
        |mut stream| {
            spawn(async move {
                let mut request = [0; 64];
                while let Ok(Ok(length @ 1..)) = timeout(LATE, stream.read(&mut request)).await {
                    stream.write_all(&request[..length]).await.unwrap();
                }
            });
        },
        |mut stream| {
            spawn(async move {
                let writer = stream.writer();
                while let Ok(1..) =
                    stream.consume_with(|data| writer.write_all(data).map(|()| data.len())).await
                {
                }
            });
        },
    ];

    fn exchange(el: &aeloop::Handle, client: &mut std::net::TcpStream, request: &[u8]) {
        let sends = el.stats().sends;
        client.write_all(request).unwrap();
        while el.stats().sends == sends {
            el.turn().unwrap();
        }
        client.read_exact(&mut [0; 16][..request.len()]).unwrap();
    }

    #[test]
    fn a_steady_request_and_reply_allocates_nothing() {
        for serve in SERVERS {
            each_builder(move |builder| {
                let el = builder.build().unwrap();
                el.before_sleep(|_| {});
                let (stream, mut client) = tcp_stream();
                serve(stream);
                (0..5).for_each(|_| exchange(&el, &mut client, b"warm up"));
                let before = ALLOCATIONS.get();
                (0..200).for_each(|_| exchange(&el, &mut client, b"request"));
                assert_eq!(ALLOCATIONS.get(), before);
            });
        }
    }
}

#[test]
fn an_idle_connection_holds_no_buffer() {
    each_loop(|el| {
        let (stream, peer) = local_stream();
        stream.on_data(|_, conn, data| conn.write_all(data).map(|()| data.len()));
        let echo = |length| {
            for chunk in vec![0; length].chunks(4096) {
                while (&peer).write(chunk).is_err() {
                    el.turn().unwrap();
                }
            }
            receive(&el, &peer, length);
        };
        echo(1);
        let before = LIVE_BYTES.get();
        echo(4 * MIB);
        assert!(LIVE_BYTES.get() - before < 1024);
    });
}

#[test]
fn memory_follows_the_live_timers() {
    each_loop(|el| {
        after(&el, LATE, |_| {});
        el.turn().unwrap();
        let before = LIVE_BYTES.get();
        for _ in 0..1_000_000 {
            assert!(el.cancel_timer(after(&el, 2 * LATE, |_| {})));
        }
        assert!(LIVE_BYTES.get() - before < 1024);

        let timers: Vec<_> = (0..100_000).map(|_| after(&el, 2 * LATE, |_| {})).collect();
        timers.into_iter().for_each(|timer| assert!(el.cancel_timer(timer)));
        el.turn().unwrap();
        assert!(LIVE_BYTES.get() - before < 1024);
    });
}
