//! A signal that the program handles fails none of the loop's system calls.

use std::io::{self, Write};
use std::net::Shutdown;
use std::{mem, ptr, thread};

use aeloop::net::copy_bidirectional;

use crate::common::*;

/// Signals this thread every 200 µs until the result is dropped. The handler has no `SA_RESTART`.
fn interrupt_this_thread() -> impl Drop {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: all zeros is valid for these C structs, each pointer is to a local, and the
    // handler does nothing. The timer is deleted once.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = ignore as *const () as usize;
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut()), 0);

        let mut event: libc::sigevent = mem::zeroed();
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = libc::SIGUSR1;
        event.sigev_notify_thread_id = libc::gettid();
        let mut timer = mem::zeroed();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);

        let mut setting: libc::itimerspec = mem::zeroed();
        setting.it_value.tv_nsec = 200_000;
        setting.it_interval = setting.it_value;
        assert_eq!(libc::timer_settime(timer, 0, &setting, ptr::null_mut()), 0);
        on_drop(move || _ = libc::timer_delete(timer))
    }
}

/// Linux looks for a pending signal before it splices from a pipe, even if nothing would block.
#[test]
fn a_copy_goes_on_through_signals_and_loses_no_byte() {
    const MEBIBYTES: usize = 128;
    in_child_process(|| {
        each_loop(|el| {
            let ((mut near, mut client), (mut far, mut server)) = (tcp_stream(), tcp_stream());
            server.shutdown(Shutdown::Write).unwrap();
            let block = pattern(MIB);
            thread::spawn(move || (0..MEBIBYTES).try_for_each(|_| client.write_all(&block)));
            let passed = thread::spawn(move || io::copy(&mut server, &mut io::sink()).unwrap());

            let _interrupts = interrupt_this_thread();
            let counts = el.block_on(copy_bidirectional(&mut near, &mut far)).unwrap();
            let total = (MEBIBYTES * MIB) as u64;
            assert_eq!((counts, passed.join().unwrap()), ((total, 0), total));
        });
    });
}
