//! `capi::handle_with`: what each setting of the builder does on a C program's loop.

use std::cell::Cell;
use std::ffi::{c_int, c_longlong};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;
use std::{net, ptr, thread};

use aeloop::capi::aeEventLoop;
use aeloop::net::{TcpListener, UnixStream};
use aeloop::{Backend, Builder, EventLoop, Handle, Limits, Report, Work};
use futures::{AsyncWriteExt, FutureExt};

use crate::bindings::*;
use crate::callbacks::*;
use crate::common::*;

fn take_turn(ae: Ae) {
    assert!(aeProcessEvents(ae, WHOLE_TURN_NOW) >= 0);
}

fn builder() -> Builder {
    EventLoop::builder()
}

fn handle_with_reports(ae: Ae, builder: Builder) -> (Handle, Log<String>) {
    let reports = Log::new();
    let on_report = with!(reports => move |report: &Report| reports.push(report.to_string()));
    (ae.handle_with(builder.on_report(on_report)).unwrap(), reports)
}

#[test]
fn a_refused_setting_is_named_and_leaves_the_loop_as_it_was() {
    with_loop(|ae| {
        for (builder, name, kind) in [
            (builder().manual_clock(true), "manual_clock", ErrorKind::Unsupported),
            (builder().backend(Backend::Rearm), "Backend::Rearm", ErrorKind::Unsupported),
            (builder().accepts_per_turn(0), "accepts_per_turn", ErrorKind::InvalidInput),
            (builder().max_blocking_threads(0), "max_blocking_threads", ErrorKind::InvalidInput),
            (builder().max_buffered(0), "max_buffered", ErrorKind::InvalidInput),
        ] {
            let error = ae.handle_with(builder).unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(name), "{error:?}");
        }
        assert!(Handle::try_current().is_none());
        thread::spawn(move || take_turn(ae)).join().unwrap();
        ae.handle_with(builder().backend(Backend::Native).manual_clock(false)).unwrap();

        let on_null = Ae(ptr::null_mut()).handle_with(builder());
        assert_eq!(on_null.unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn settings_that_come_too_late_are_refused() {
    fn assert_too_late(ae: Ae, limits_in_force: Limits) {
        let error = ae.handle_with(builder().limits(Limits::new().hard(7))).unwrap_err();
        assert!(error.kind() == ErrorKind::AlreadyExists && error.to_string().contains("too late"));
        let _el = ae.handle().unwrap();
        assert_eq!(local_stream().0.writer().limits(), limits_in_force);
    }
    with_loop(|ae| {
        drop(ae.handle().unwrap());
        assert_too_late(ae, Limits::new());
    });
    with_loop(|ae| {
        drop(ae.handle_with(builder().limits(Limits::new().hard(100))).unwrap());
        assert_too_late(ae, Limits::new().hard(100));
    });
}

#[test]
fn a_callback_may_give_the_settings_and_the_registered_events_go_on() {
    with_loop(|ae| {
        let ((first, _peer), (second, _other_peer)) = (readable_pair(), readable_pair());
        let _action = in_callbacks(move || {
            ae.handle_with(builder().limits(Limits::new().hard(100))).unwrap();
        });
        add_c_handler(ae, &first);
        ae.on_readable(&second);
        ae.stop_after(5);
        aeMain(ae);
        assert_eq!(CALLS.take(), ["C file", "C timer"]);
        assert_eq!(local_stream().0.writer().limits(), Limits::new().hard(100));
    });
}

#[test]
fn max_buffered_resets_a_connection_and_on_report_hears_of_it() {
    with_loop(|ae| {
        let (_el, reports) = handle_with_reports(ae, builder().max_buffered(1000));
        let (full_socket, _peer) = unix_pair();
        fill(&full_socket);
        let stream = UnixStream::from_std(full_socket).unwrap();
        stream.writer().write_all(&pattern(900)).unwrap();
        let error = stream.writer().write_all(&pattern(200)).unwrap_err();
        assert!(error.to_string().contains("max_buffered"), "{error}");
        take_turn(ae);
        assert!(reports.take()[0].starts_with("900 bytes of output were not sent"));
    });
}

#[test]
fn defer_flush_leaves_the_send_to_the_turn() {
    with_loop(|ae| {
        let el = ae.handle_with(builder().defer_flush(true)).unwrap();
        let (mut stream, peer) = local_stream();
        for _ in 0..3 {
            stream.writer().write_all(b"x").unwrap();
            stream.flush().now_or_never().unwrap().unwrap();
        }
        take_turn(ae);
        assert_eq!((available(&peer), el.stats().sends), (b"xxx".to_vec(), 1));
    });
}

#[test]
fn accepts_per_turn_bounds_a_listener() {
    with_loop(|ae| {
        let (el, turns) = (ae.handle_with(builder().accepts_per_turn(2)).unwrap(), Log::new());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _clients = [(); 5].map(|()| net::TcpStream::connect(address).unwrap());
        listener.on_accept(with!(turns => move |el, _, _| turns.push(el.stats().turns))).unwrap();
        run_until(&el, || turns.len() == 5);
        assert_eq!(turns.take().chunk_by(u64::eq).map(<[u64]>::len).max(), Some(2));
    });
}

#[test]
fn max_blocking_threads_bounds_the_pool() {
    with_loop(|ae| {
        let el = ae.handle_with(builder().max_blocking_threads(1)).unwrap();
        let jobs = [(); 2].map(|()| {
            el.spawn_blocking(|| {
                thread::sleep(ms(10));
                thread::current().id()
            })
        });
        let threads = el.block_on(futures::future::try_join_all(jobs)).unwrap();
        assert_eq!(threads[0], threads[1]);
    });
}

#[test]
fn propagate_panics_lets_a_task_end_ae_main() {
    with_loop(|ae| {
        let el = ae.handle_with(builder().propagate_panics(true)).unwrap();
        el.spawn(async { panic!("in a task") });
        assert_eq!((aeMain(ae), errno()), ((), libc::ECANCELED));
        take_turn(ae);
    });
}

#[test]
fn the_barrier_waits_for_the_c_hook_which_may_hold_output() {
    with_loop(|ae| {
        let el = ae.handle_with(builder().output_barrier(true)).unwrap();
        let ((stream, peer), is_failing) = (local_stream(), Rc::new(Cell::new(true)));
        let _action = in_callbacks(with!(is_failing => move || {
            if is_failing.get() {
                el.hold_output();
            }
        }));
        aeSetBeforeSleepProc(ae, Some(c_hook));
        stream.writer().write_all(b"reply").unwrap();
        take_turn(ae);
        is_failing.set(false);
        // This call leaves the hooks out.
        assert!(aeProcessEvents(ae, FILES_NOW) >= 0);
        assert_eq!(available(&peer), b"");
        take_turn(ae);
        assert_eq!(available(&peer), b"reply");
    });
}

#[test]
fn the_barrier_holds_what_the_c_hook_writes_and_a_turn_nested_in_it_commits_nothing() {
    with_loop(|ae| {
        let _el = ae.handle_with(builder().output_barrier(true)).unwrap();
        let (stream, peer) = local_stream();
        let writer = stream.writer();
        let _action = in_callbacks(move || {
            aeSetBeforeSleepProc(ae, None);
            writer.write_all(b"reply").unwrap();
            take_turn(ae);
        });
        aeSetBeforeSleepProc(ae, Some(c_hook));
        take_turn(ae);
        assert_eq!(available(&peer), b"");
        take_turn(ae);
        assert_eq!(available(&peer), b"reply");
    });
}

#[test]
fn the_c_hook_precedes_the_last_output_of_a_stop_or_a_delete_only_under_the_barrier() {
    for has_barrier in [true, false] {
        with_time_limit("last output".into(), move || {
            let ae = aeCreateEventLoop(1 << 20);
            let el = ae.handle_with(builder().output_barrier(has_barrier)).unwrap();
            let ((stream, peer), unsent_in_hook) = (local_stream(), Log::new());
            let writer = stream.writer();
            let _action = in_callbacks(with!(writer, unsent_in_hook => move || {
                if writer.buffered() > 0 {
                    unsent_in_hook.push(writer.buffered());
                }
            }));
            aeSetBeforeSleepProc(ae, Some(c_hook));
            let last_words = with!(writer => async move {
                writer.write_all(b"stop").unwrap();
                aeStop(ae);
            });
            el.spawn(last_words);
            aeMain(ae);
            assert_eq!(available(&peer), b"stop");
            writer.write_all(b"delete").unwrap();
            aeDeleteEventLoop(ae);
            assert_eq!(available(&peer), b"delete");
            assert_eq!(unsent_in_hook.take(), if has_barrier { vec![4, 6] } else { vec![] });
        });
    }
}

#[test]
fn a_stall_in_c_has_the_function_and_the_caller_of_handle_with() {
    with_loop(|ae| {
        let (stalls, (socket, _peer)) = (Log::new(), readable_pair());
        let on_report = with!(stalls => move |report: &Report| {
            let Report::Stall { kind, duration, origin, function, .. } = report else {
                panic!("{report}");
            };
            assert!(*duration >= ms(3) && origin.file() == file!(), "{report}");
            let address = function.as_ref().and_then(|name| name.split(' ').next());
            stalls.push((*kind, address.map(str::to_owned), origin.line()));
        });
        let builder = builder().stall_threshold(ms(2)).on_report(on_report);
        let (el, line) = (ae.handle_with(builder).unwrap(), line!());
        let _action = in_callbacks(|| thread::sleep(ms(3)));
        aeSetBeforeSleepProc(ae, Some(c_hook));
        add_c_handler(ae, &socket);
        add_c_timer(ae);
        let (_task, task_line) = (el.spawn(async { thread::sleep(ms(3)) }), line!());
        take_turn(ae);

        let in_c = |kind, function: *const ()| (kind, Some(format!("{function:p}")), line);
        let expected = [
            in_c(Work::Hook, c_hook as _),
            in_c(Work::Handler, c_handler as _),
            in_c(Work::Timer, c_timer as _),
            (Work::Task, None, task_line),
        ];
        assert_eq!(stalls.take(), expected);
    });
}

#[test]
fn a_c_callback_within_the_threshold_is_not_reported() {
    with_loop(|ae| {
        let (_el, reports) = handle_with_reports(ae, builder().stall_threshold(LATE));
        ae.stop_after(0);
        aeMain(ae);
        assert_eq!((CALLS.take(), reports.len()), (vec!["C timer"], 0));
    });
}

#[test]
fn a_panic_in_on_report_loses_no_c_timer_or_finalizer() {
    extern "C" fn twice(_: Ae, _: c_longlong, _: Data) -> c_int {
        thread::sleep(ms(2));
        note("timer");
        if CALLS.with_borrow(Vec::len) == 1 { 0 } else { -1 }
    }
    extern "C" fn finalizer(_: Ae, _: Data) {
        note("finalizer");
    }
    with_loop(|ae| {
        let builder = builder().stall_threshold(ms(1)).on_report(|report| panic!("{report}"));
        ae.handle_with(builder).unwrap();
        let id = aeCreateTimeEvent(ae, 0, twice, ptr::null_mut(), Some(finalizer));
        for _ in 0..2 {
            assert_eq!((aeMain(ae), errno()), ((), libc::ECANCELED));
        }
        assert_eq!(CALLS.take(), ["timer", "timer", "finalizer"]);
        assert_eq!(aeDeleteTimeEvent(ae, id), -1);
    });
}

/// Takes a turn with three slow C callbacks that each write a byte. Returns how many bytes the
/// peer had received when the last of them ended.
fn received_within_the_turn(builder: fn() -> Builder, use_timers: bool) -> usize {
    with_time_limit("flush_early".into(), move || {
        let ae = aeCreateEventLoop(1 << 20);
        let _el = ae.handle_with(builder()).unwrap();
        let ((stream, peer), received) = (local_stream(), Rc::new(Cell::new(0)));
        let _action = in_callbacks(with!(received => move || {
            stream.writer().write_all(b"x").unwrap();
            thread::sleep(ms(2));
            received.set(received.get() + available(&peer).len());
        }));
        let pairs = [(); 3].map(|()| readable_pair());
        for (socket, _) in &pairs {
            if use_timers { add_c_timer(ae) } else { add_c_handler(ae, socket) }
        }
        take_turn(ae);
        aeDeleteEventLoop(ae);
        received.get()
    })
}

#[test]
fn flush_early_sends_between_two_c_callbacks() {
    for use_timers in [false, true] {
        let received = |builder| received_within_the_turn(builder, use_timers);
        assert_eq!(received(|| builder().flush_early(true)), 2);
        assert_eq!(received(|| builder().flush_early(true).output_barrier(true)), 0);
        assert_eq!(received(builder), 0);
    }
}

/// How often this thread has gone to sleep.
#[cfg(target_os = "linux")]
fn sleeps() -> i64 {
    // SAFETY: all zeroes are a valid `rusage`, and the pointer is valid for the call.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &mut usage), 0);
        usage.ru_nvcsw as _
    }
}

#[cfg(target_os = "linux")]
#[test]
fn spin_before_sleep_keeps_ae_main_awake_and_serves_c_timers() {
    extern "C" fn tick(_: Ae, _: c_longlong, _: Data) -> c_int {
        note("tick");
        2
    }
    with_loop(|ae| {
        let el = ae.handle_with(builder().spin_before_sleep(LATE)).unwrap();
        el.before_sleep(|el| {
            if CALLS.with_borrow(Vec::len) == 50 {
                el.stop();
            }
        });
        assert!(aeCreateTimeEvent(ae, 0, tick, ptr::null_mut(), None) >= 0);
        let (before, start) = (sleeps(), std::time::Instant::now());
        let turns = turns_during(&el, || aeMain(ae));
        // Without the setting, the thread sleeps once for each tick.
        assert!(sleeps() - before < 25, "{} sleeps", sleeps() - before);
        assert!(start.elapsed() >= ms(98) && turns < 150, "{turns} turns");
    });
}

#[test]
fn ae_stop_in_a_signal_handler_ends_a_spin() {
    static LOOP: AtomicPtr<aeEventLoop> = AtomicPtr::new(ptr::null_mut());
    extern "C" fn stop(_: c_int) {
        aeStop(Ae(LOOP.load(SeqCst)));
    }
    in_child_process(|| {
        with_loop(|ae| {
            let el = ae.handle_with(builder().spin_before_sleep(LATE)).unwrap();
            LOOP.store(ae.0, SeqCst);
            // SAFETY: the handler makes one call, which is safe in a signal handler.
            let this_thread = unsafe {
                libc::signal(libc::SIGUSR1, stop as *const () as libc::sighandler_t);
                libc::pthread_self() as usize
            };
            let sender = el.spawn(async move {
                thread::spawn(move || {
                    thread::sleep(ms(20));
                    // SAFETY: the loop's thread joins this one before it ends.
                    unsafe { libc::pthread_kill(this_thread as _, libc::SIGUSR1) }
                })
            });
            aeMain(ae);
            assert_eq!(el.block_on(sender).unwrap().join().unwrap(), 0);
        });
    });
}

#[test]
fn the_c_hook_that_turns_the_barrier_on_is_a_hook_like_any_other() {
    // A panic in the hook would abort the process.
    in_child_process(|| {
        with_loop(|ae| {
            let (kept, (socket, _peer)) = (Log::new(), unix_pair());
            ae.on_readable(&socket);
            let _action = in_callbacks(with!(kept => move || {
                aeSetBeforeSleepProc(ae, None);
                let el = ae.handle_with(builder().output_barrier(true)).unwrap();
                let (stream, peer) = local_stream();
                stream.writer().write_all(b"reply").unwrap();
                take_turn(ae);
                el.hold_output();
                kept.push((stream, peer));
            }));
            aeSetBeforeSleepProc(ae, Some(c_hook));
            take_turn(ae);
            let (_stream, peer) = kept.take().pop().unwrap();
            assert_eq!(available(&peer), b"");
            take_turn(ae);
            assert_eq!(available(&peer), b"reply");
            aeDeleteFileEvent(ae, socket.as_raw_fd(), READABLE);
        });
    });
}

#[test]
fn inside_a_delete_the_c_hook_holds_output_through_the_current_handle() {
    with_time_limit("delete".into(), || {
        let (ae, _other) = (aeCreateEventLoop(1 << 20), EventLoop::new().unwrap());
        let (el, _reports) = handle_with_reports(ae, builder().output_barrier(true));
        let ((stream, peer), refusals) = (el.block_on(async { local_stream() }), Log::new());
        let _action = in_callbacks(with!(refusals => move || {
            refusals.push(ae.handle().is_err());
            Handle::current().hold_output();
        }));
        aeSetBeforeSleepProc(ae, Some(c_hook));
        stream.writer().write_all(b"reply").unwrap();
        aeDeleteEventLoop(ae);
        assert_eq!((refusals.take()[0], available(&peer)), (true, vec![]));
    });
}
