//! tokio's `timeout` does not give up on input that reached the loop before the deadline.

use std::io::Write;
use std::pin::pin;
use std::thread;
use std::time::Duration;

use aeloop::io::Async;
use futures::channel::oneshot;
use futures::future::{self, select};
use futures::{AsyncReadExt, FutureExt};
use tokio::time::timeout;

use crate::common::*;
use crate::{bridged, let_the_loop_sleep, on_tokio};

const TIMEOUT: Duration = Duration::from_millis(100);

/// Sends the input at once, and then holds the thread past the deadline.
fn answer_and_stall(mut peer: impl Write) {
    peer.write_all(b"x").unwrap();
    thread::sleep(TIMEOUT + ms(10));
}

/// Has a data handler call `action`, in the next turn.
fn in_a_handler(action: impl FnOnce() + 'static) {
    let (mut action, stream) = (Some(action), readable_pair().0);
    aeloop::net::UnixStream::from_std(stream).unwrap().on_data(move |_, _, data| {
        action.take().unwrap()();
        Ok(data.len())
    });
}

/// Runs `race` in the bridge's future, then in a task of each runtime.
fn everywhere<F: Future<Output = ()> + 'static>(race: fn() -> F) {
    bridged(async move |el| {
        race().await;
        on_tokio(race()).await.unwrap();
        el.spawn(race()).await.unwrap();
    });
}

#[test]
fn a_read_wins_after_a_slow_handler() {
    everywhere(|| async {
        let (mut stream, peer) = local_stream();
        let_the_loop_sleep().await;
        in_a_handler(|| answer_and_stall(peer));
        timeout(TIMEOUT, stream.read(&mut [0])).await.unwrap().unwrap();
    });
}

#[test]
fn so_does_a_wait_for_readiness() {
    everywhere(|| async {
        let (socket, peer) = unix_pair();
        let socket = Async::new(socket).unwrap();
        let_the_loop_sleep().await;
        in_a_handler(|| answer_and_stall(peer));
        timeout(TIMEOUT, socket.readable()).await.unwrap().unwrap();
    });
}

#[test]
fn a_read_wins_after_a_slow_task_of_tokios() {
    everywhere(|| async {
        let (mut stream, peer) = local_stream();
        let_the_loop_sleep().await;
        tokio::spawn(async { answer_and_stall(peer) });
        timeout(TIMEOUT, stream.read(&mut [0])).await.unwrap().unwrap();
    });
}

#[test]
fn a_read_wins_when_something_else_has_queued_its_task_ahead_of_the_turn() {
    everywhere(|| async {
        let ((mut stream, peer), (wake, woken)) = (local_stream(), oneshot::channel::<()>());
        let_the_loop_sleep().await;
        in_a_handler(|| {
            // tokio fires its timers part of the way through these.
            for _ in 0..100 {
                tokio::spawn(async {});
            }
            drop(wake);
            answer_and_stall(peer);
        });
        let mut byte = [0];
        let read = pin!(timeout(TIMEOUT, stream.read(&mut byte)));
        let other = pin!(woken.then(|_| future::pending()));
        select(read, other).await.factor_first().0.unwrap().unwrap();
    });
}

#[test]
fn a_peek_and_a_read_with_win_after_a_slow_timer() {
    everywhere(|| async {
        let el = aeloop::Handle::current();
        let (stream, peer) = local_stream();
        after(&el, ms(1), |_| answer_and_stall(peer));
        timeout(TIMEOUT, stream.peek(&mut [0])).await.unwrap().unwrap();

        let (stream, peer) = local_stream();
        after(&el, ms(1), |_| answer_and_stall(peer));
        let read = stream.read_with(|fd| Ok(rustix::io::read(fd, &mut [0u8])?));
        timeout(TIMEOUT, read).await.unwrap().unwrap();
    });
}

#[test]
fn a_wait_for_readiness_or_for_a_close_wins_after_a_slow_timer() {
    everywhere(|| async {
        let el = aeloop::Handle::current();
        let (socket, peer) = unix_pair();
        let socket = Async::new(socket).unwrap();
        after(&el, ms(1), |_| answer_and_stall(peer));
        timeout(TIMEOUT, socket.readable()).await.unwrap().unwrap();

        let (mut stream, peer) = local_stream();
        after(&el, ms(1), |_| {
            drop(peer);
            thread::sleep(TIMEOUT + ms(10));
        });
        timeout(TIMEOUT, stream.peer_closed()).await.unwrap();
    });
}

#[test]
fn a_stall_does_not_make_a_silent_socket_ready() {
    everywhere(|| async {
        let ((silent, _peer), (other, answers)) = (unix_pair(), local_stream());
        let silent = Async::new(silent).unwrap();
        let (mut stream, _peer) = local_stream();
        // Another socket has an event during the stall, so the loop's last poll is stale.
        other.on_data(|_, _, data| Ok(data.len()));
        after(&aeloop::Handle::current(), ms(1), |_| answer_and_stall(answers));
        let (readable, closed) = (pin!(silent.readable()), pin!(stream.peer_closed()));
        assert!(timeout(TIMEOUT, select(readable, closed)).await.is_err());
    });
}
