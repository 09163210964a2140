//! What the server holds for its clients.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;

use redis::Commands;

use crate::common::MIB;
use crate::server::{Kv, eventually, expect, read_to_close};

#[test]
fn max_buffered_drops_the_client_that_holds_most_and_serves_the_rest() {
    let kv = Kv::start(&["--max-buffered", " 48 MB"]);
    let value = "x".repeat(8 * MIB);
    let () = kv.client().set("large", &value).unwrap();
    let mut greedy = kv.send("GET large\n".repeat(5));
    eventually(|| kv.info("buffered_bytes") > 25 * MIB as u64);

    // A client that read at once might take its replies so fast that they need no room.
    let clients = kv.info("connected_clients");
    let modest = kv.send("GET large\n".repeat(3));
    modest.shutdown(Shutdown::Write).unwrap();
    modest.peek(&mut [0]).unwrap();
    eventually(|| kv.info("connected_clients") <= clients);
    let replies = read_to_close(modest);
    assert!(replies == format!("${}\r\n{value}\r\n", value.len()).repeat(3));
    let end = io::copy(&mut greedy, &mut io::sink()).unwrap_err();
    assert_eq!(end.kind(), ErrorKind::ConnectionReset);
    assert!(kv.kill().contains("dropped client"));
}

#[test]
fn max_buffered_counts_unfinished_requests() {
    let kv = Kv::start(&["--max-buffered", "1048576"]);
    let mut uploader = kv.send("*2\r\n$4\r\nECHO\r\n$100000000\r\n");
    assert!((0..64).any(|_| uploader.write_all(&vec![0; MIB]).is_err()));
    assert_eq!(kv.ask("PING\n"), "+PONG\r\n");
}

#[test]
fn a_pipeline_waits_while_its_replies_are_unread_and_then_finishes() {
    let kv = Kv::start(&[]);
    let () = kv.client().set("large", vec![0_u8; 10 * MIB]).unwrap();
    let mut socket = kv.send("GET large\n".repeat(30) + "SET done 1\n");
    socket.shutdown(Shutdown::Write).unwrap();
    eventually(|| kv.info("buffered_bytes") > 200 * MIB as u64);
    assert_eq!(kv.ask("EXISTS done\n"), ":0\r\n");
    let length = 30 * (10 * MIB + "$10485760\r\n\r\n".len()) as u64;
    assert_eq!(io::copy(&mut Read::take(&mut socket, length), &mut io::sink()).unwrap(), length);
    expect(&socket, "+OK\r\n");
}

#[test]
#[cfg(target_os = "linux")]
fn subscribers_share_one_copy_of_a_message() {
    let kv = Kv::start(&[]);
    let mut subscribers = [(); 20].map(|()| kv.send("SUBSCRIBE c\n"));
    subscribers.iter().for_each(|s| expect(s, "*3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n"));
    let message = crate::common::pattern(12 * MIB);
    assert_eq!(kv.client().publish("c", &message), Ok(20));
    assert!(kv.peak_memory() < 120 * MIB, "{}", kv.peak_memory());

    let expected = redis::pack_command(&[b"message".to_vec(), b"c".to_vec(), message]);
    let mut received = vec![0; expected.len()];
    subscribers[19].read_exact(&mut received).unwrap();
    assert!(received == expected);
}
