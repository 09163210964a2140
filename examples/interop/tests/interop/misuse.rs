//! What fails, and how it says so.

use std::rc::Rc;
use std::thread;

use aeloop::compat::ThreadBound;

use crate::common::{ms, panic_text};
use crate::run;

#[test]
fn spawn_and_sleep_outside_a_loop_name_the_cure() {
    let spawn = panic_text(|| drop(aeloop::spawn(async {})));
    for message in [spawn, panic_text(|| drop(aeloop::time::sleep(ms(1))))] {
        assert!(message.contains("EventLoop::new()") && message.contains("block_on"), "{message}");
    }
}

#[test]
fn thread_bound_refuses_another_thread() {
    let shared = Rc::new(7);
    let (used, dropped) = (ThreadBound::new(shared.clone()), ThreadBound::new(shared.clone()));
    thread::scope(|scope| {
        scope.spawn(|| assert!(panic_text(|| assert_eq!(**used, 7)).contains("thread")));
        scope.spawn(|| assert!(panic_text(|| drop(dropped)).contains("thread")));
    });
    assert_eq!((**used, Rc::strong_count(&shared)), (7, 3));
}

#[test]
fn tokio_tasks_timers_and_sockets_need_tokio() {
    run(async |_| {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        for message in [
            panic_text(|| drop(tokio::spawn(async {}))),
            panic_text(|| drop(tokio::time::sleep(ms(1)))),
            panic_text(|| drop(tokio::net::TcpListener::from_std(listener))),
        ] {
            assert!(message.contains("Tokio 1.x runtime"), "{message}");
        }
        Ok(())
    });
}
