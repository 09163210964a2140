//! The sharded example, compiled into this test: its answers, and how it ends.

// Elsewhere one listener gets every connection.
#![cfg(all(feature = "signal", target_os = "linux"))]

#[macro_use]
mod common;
#[path = "../examples/sharded.rs"]
#[expect(dead_code, reason = "its `main`")]
mod example;

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;

use common::*;
use socket2::{Domain, Socket, Type};

const LOOPS: usize = 3;

/// Keeps a port for the server. It does not listen, so it gets no connections.
fn reserve_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_port(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

#[test]
fn after_sigterm_it_answers_what_it_has_read_and_succeeds() {
    const KEYS: usize = 500;
    in_child_process(|| {
        with_time_limit("the server".into(), || {
            let (_port, address) = reserve_port();
            let server =
                thread::spawn(move || example::run(address.to_string(), LOOPS, |_| Ok(())));
            let mut client = loop {
                match TcpStream::connect(address) {
                    Ok(client) => break client,
                    Err(_) => thread::sleep(ms(1)),
                }
            };
            let _idle = TcpStream::connect(address).unwrap();
            let keys: String = (0..2 * KEYS).map(|key| format!("{}\n", key % KEYS)).collect();
            client.write_all(keys.as_bytes()).unwrap();

            let mut replies = BufReader::new(client).lines().map(Result::unwrap);
            assert!(replies.next().unwrap().starts_with("1 (read by loop"));
            signal_hook::low_level::raise(signal_hook::consts::SIGTERM).unwrap();
            let counts: String = replies.map(|reply| reply[..1].to_owned()).collect();
            assert_eq!(counts, "1".repeat(KEYS - 1) + &"2".repeat(KEYS));
            server.join().unwrap().unwrap();
        });
    });
}

#[test]
fn a_loop_that_fails_or_panics_stops_the_others_and_the_result_says_so() {
    in_child_process(|| {
        with_time_limit("the server".into(), || {
            let run = |last_loop: fn() -> io::Result<()>| {
                let on_start = |index| if index == LOOPS - 1 { last_loop() } else { Ok(()) };
                example::run("127.0.0.1:0".into(), LOOPS, on_start)
            };
            assert_eq!(run(|| Err(io::Error::other("broken"))).unwrap_err().to_string(), "broken");
            assert!(panic_text(|| drop(run(|| panic!("broken")))).contains("a loop panicked"));
        });
    });
}
