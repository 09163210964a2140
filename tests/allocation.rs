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

/// What the loop still holds after `peak` and the turns that it takes.
fn kept_after(el: &aeloop::Handle, peak: impl FnOnce()) -> isize {
    let before = LIVE_BYTES.get();
    peak();
    el.run().unwrap();
    LIVE_BYTES.get() - before
}

#[test]
fn queues_give_memory_back_after_a_peak() {
    const PEAK: usize = 100_000;
    each_loop(|el| {
        let posts = || {
            let remote = el.remote();
            (0..PEAK).for_each(|_| remote.post(|_| {}).unwrap());
        };
        let yields = || {
            let all = (0..PEAK).map(|_| aeloop::task::yield_now());
            el.block_on(futures::future::join_all(all));
        };
        let timers = || (0..PEAK).for_each(|_| _ = after(&el, ms(0), |_| {}));
        let kept = [kept_after(&el, posts), kept_after(&el, yields), kept_after(&el, timers)];
        assert!(kept.iter().all(|&bytes| bytes < 128 << 10), "{kept:?}");
    });
}

#[test]
fn the_pool_keeps_nothing_of_aborted_jobs() {
    each_builder(|builder| {
        let el = builder.max_blocking_threads(1).build().unwrap();
        let (_release, gate) = std::sync::mpsc::channel::<()>();
        el.spawn_blocking(move || gate.recv());
        // The task table keeps its peak.
        (0..20_000).for_each(|_| drop(el.spawn(async {})));
        el.run_until_idle().unwrap();
        let before = LIVE_BYTES.get();
        let jobs: Vec<_> = (0..20_000).map(|_| el.spawn_blocking(|| {})).collect();
        jobs.into_iter().for_each(|job| job.abort());
        el.run_until_idle().unwrap();
        assert!(LIVE_BYTES.get() - before < 16 << 10);
    });
}

#[cfg(feature = "compat")]
#[test]
fn a_pinned_value_that_another_thread_cannot_drop_keeps_its_memory() {
    use std::sync::atomic::{AtomicPtr, Ordering};

    const SIZE: usize = 4096;
    /// Points at the value, so that a leak checker tells it from memory that is really lost.
    static KEPT: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());
    let future = async {
        let held = ([1u8; SIZE], on_drop(|| unreachable!()));
        std::future::pending::<()>().await;
        drop(held);
    };
    let mut future = Box::pin(aeloop::compat::ThreadBound::new(future));
    let wrapper = size_of_val(&*future);
    assert!(futures::FutureExt::now_or_never(&mut future).is_none());
    let value = std::ptr::from_ref(&**future);
    KEPT.store(value.cast_mut().cast(), Ordering::Relaxed);
    let start = std::ptr::from_ref(&*future).addr();
    assert!(
        !(start..start + wrapper).contains(&value.addr()),
        "the wrapper's memory is about to be freed"
    );
    let dropping = std::thread::spawn(move || {
        // The first panic of a thread allocates.
        panic_text(|| panic!("warm up"));
        let before = LIVE_BYTES.get();
        assert!(panic_text(|| drop(future)).contains("thread"));
        before - LIVE_BYTES.get()
    });
    assert!(dropping.join().unwrap() <= wrapper as isize);
}

#[test]
fn short_tasks_of_several_types_reuse_their_allocations() {
    async fn hold<const SIZE: usize>() {
        let bytes = [0u8; SIZE];
        std::future::ready(()).await;
        std::hint::black_box(&bytes);
    }
    each_loop(|el| {
        let batch = || {
            let before = ALLOCATIONS.get();
            (0..100).for_each(|_| {
                drop([el.spawn(hold::<8>()), el.spawn(hold::<9>()), el.spawn(hold::<900>())])
            });
            let allocations = ALLOCATIONS.get() - before;
            el.run().unwrap();
            allocations
        };
        assert!(batch() >= 300);
        assert_eq!(batch(), 0);
    });
}

#[test]
fn the_descriptor_tables_give_memory_back_after_a_peak() {
    in_child_process(|| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is valid for both calls.
        unsafe {
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
            limit.rlim_cur = 4096;
            assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
        }
        each_loop(|el| {
            let ((ready, _peer), before) = (readable_pair(), LIVE_BYTES.get());
            let watches: Vec<_> =
                (0..4000).map(|_| el.watch(ready.try_clone().unwrap()).unwrap()).collect();
            watches.iter().for_each(|watch| watch.on_readable(|_, _, _| {}).unwrap());
            assert_eq!(el.turn().unwrap(), 4000);
            // Without `FILES`, they are all disabled.
            el.process_events(aeloop::Flags::TASKS | aeloop::Flags::DONT_WAIT).unwrap();
            watches.into_iter().for_each(|watch| watch.remove());
            el.turn().unwrap();
            let kept = LIVE_BYTES.get() - before;
            // mio's poll(2) selector keeps tables of its own.
            assert!(kept < 4096 || cfg!(mio_unsupported_force_poll_poll), "{kept} bytes are kept");
        });
    });
}

#[test]
fn unconsumed_input_holds_memory_in_proportion_to_its_length() {
    each_loop(|el| {
        let (stream, peer) = local_stream();
        // It takes a whole large request, and leaves the first byte of the next.
        stream.on_data(|_, _, data| Ok(if data.len() > 4 * MIB { 4 * MIB } else { 0 }));
        let send = |bytes: &[u8]| {
            while (&peer).write(bytes).is_err() {
                el.turn().unwrap();
            }
        };
        send(b"x");
        el.run_until_idle().unwrap();
        let before = LIVE_BYTES.get();
        (0..1024).for_each(|_| send(&[0; 4096]));
        el.run_until_idle().unwrap();
        assert_eq!(el.stats().input_bytes, 1);
        assert!(LIVE_BYTES.get() - before < 1024);
    });
}

#[cfg(all(feature = "capi", not(mio_unsupported_force_poll_poll)))]
#[test]
fn a_pass_over_many_c_timers_allocates_far_less_than_once_for_each() {
    use std::ffi::{c_int, c_void};
    type Timer = extern "C" fn(*mut c_void, i64, usize) -> c_int;
    unsafe extern "C" {
        safe fn aeCreateEventLoop(setsize: c_int) -> *mut c_void;
        safe fn aeCreateTimeEvent(el: *mut c_void, ms: i64, _: Timer, _: usize, _: usize) -> i64;
        safe fn aeProcessEvents(el: *mut c_void, flags: c_int) -> c_int;
        safe fn aeDeleteEventLoop(el: *mut c_void);
    }
    extern "C" fn once(_: *mut c_void, _: i64, _: usize) -> c_int {
        -1
    }
    let el = aeCreateEventLoop(16);
    (0..20_000).for_each(|_| assert!(aeCreateTimeEvent(el, 0, once, 0, 0) >= 0));
    let before = ALLOCATIONS.get();
    assert_eq!(aeProcessEvents(el, 2 | 4), 20_000);
    assert!(ALLOCATIONS.get() - before < 100);
    aeDeleteEventLoop(el);
}
