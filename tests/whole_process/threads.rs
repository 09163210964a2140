//! Which threads a loop starts, as `/proc` shows them.

use std::fs;
use std::time::Instant;

use aeloop::EventLoop;
use aeloop::net::TcpListener;

use crate::common::*;

#[test]
fn no_thread_exists_before_the_first_blocking_job_or_after_the_loop() {
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    in_child_process(|| {
        let (before, el) = (threads(), EventLoop::new().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        el.block_on(aeloop::net::TcpStream::connect(listener.local_addr().unwrap().to_string()))
            .unwrap();
        assert_eq!(threads(), before);
        assert!(el.block_on(el.spawn_blocking(threads)).unwrap() > before);
        drop(el);
        let start = Instant::now();
        // A sanitizer may start a thread of its own with the first.
        while fs::read_dir("/proc/self/task").unwrap().any(|task| {
            fs::read_to_string(task.unwrap().path().join("comm"))
                .is_ok_and(|name| name.starts_with("aeloop-"))
        }) {
            assert!(start.elapsed() < ms(9000), "the pool outlived its loop");
            std::thread::yield_now();
        }
    });
}
