//! The proxy example's relay, between peers that the test controls.

#[path = "../../examples/proxy.rs"]
#[expect(dead_code, reason = "its `main`")]
mod example;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use aeloop::task::JoinHandle;
use aeloop::time::sleep;

use crate::common::*;

fn start(idle: Duration) -> (JoinHandle<io::Result<()>>, TcpStream, TcpStream) {
    let ((near, client), (far, server)) = (tcp_stream(), tcp_stream());
    (aeloop::spawn(example::relay(near, far, idle)), client, server)
}

#[test]
fn a_half_close_passes_through_and_a_stalled_reader_pushes_back() {
    each_loop(|el| {
        let (relay, mut client, mut server) = start(LATE);
        let client = thread::spawn(move || {
            client.write_all(&pattern(4 * MIB)).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            read_in_background(client).join().unwrap()
        });
        run_until(&el, || el.stats().buffered_bytes >= 64 << 10);
        el.block_on(sleep(ms(50)));
        assert!(el.stats().buffered_bytes <= 128 << 10);
        thread::spawn(move || {
            let mut request = Vec::new();
            server.read_to_end(&mut request).unwrap();
            server.write_all(&request)
        });
        el.block_on(relay).unwrap().unwrap();
        assert!(client.join().unwrap() == pattern(4 * MIB));
    });
}

#[test]
fn a_reset_after_a_half_close_ends_the_other_side() {
    each_loop(|el| {
        let (relay, client, _server) = start(LATE);
        client.shutdown(Shutdown::Write).unwrap();
        assert_sleeps(&el);
        reset(client);
        el.block_on(relay).unwrap().unwrap_err();
        assert_eq!(el.stats().watches, 0);
    });
}

#[test]
fn only_silence_in_both_directions_is_idle() {
    each_builder(|builder| {
        let el = builder.manual_clock(true).build().unwrap();
        let ((relay, mut client, mut server), begun) = (start(LATE), el.now());
        server.set_nonblocking(true).unwrap();
        for _ in 0..3 {
            el.block_on(sleep(LATE / 2));
            client.write_all(b"x").unwrap();
            assert_eq!(receive(&el, &mut server, 1), b"x");
        }
        assert_eq!(el.block_on(relay).unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(el.now() - begun, LATE * 5 / 2);
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn the_reason_for_a_refused_upload_gets_through() {
    each_loop(|el| {
        let (relay, mut client, mut server) = start(LATE);
        client.set_nonblocking(true).unwrap();
        while el.stats().buffered_bytes < 64 << 10 {
            fill(&client);
            el.turn().unwrap();
        }
        server.write_all(b"413").unwrap();
        reset(server);
        el.block_on(relay).unwrap().unwrap_err();
        client.set_nonblocking(false).unwrap();
        let mut reason = Vec::new();
        client.read_to_end(&mut reason).unwrap_err();
        assert_eq!(reason, b"413");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_slow_client_gets_the_whole_reply_that_came_before_a_reset() {
    each_loop(|el| {
        let (relay, mut client, server) = start(LATE);
        let server = thread::spawn(move || {
            (&server).write_all(&pattern(MIB)).unwrap();
            while unacknowledged(&server) > 0 {
                thread::sleep(ms(1));
            }
            reset(server);
        });
        let client = thread::spawn(move || {
            let (mut reply, mut piece) = (Vec::new(), [0; 8 << 10]);
            while let Ok(length @ 1..) = client.read(&mut piece) {
                reply.extend_from_slice(&piece[..length]);
                thread::sleep(ms(1));
            }
            reply
        });
        el.block_on(relay).unwrap().unwrap_err();
        server.join().unwrap();
        let reply = client.join().unwrap();
        assert!(reply == pattern(MIB), "{} bytes arrived", reply.len());
    });
}
