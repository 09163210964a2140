//! BLPOP.

use std::time::Instant;

use crate::common::{ms, reset};
use crate::server::{Kv, expect};

fn popped(key: char, element: char) -> String {
    format!("*2\r\n$1\r\n{key}\r\n$1\r\n{element}\r\n")
}

#[test]
fn the_first_key_with_an_element_answers_at_once() {
    let kv = Kv::start(&[]);
    let replies = kv.ask("RPUSH c 1\nRPUSH b 2\nBLPOP a b c 0\n");
    assert_eq!(replies, format!(":1\r\n:1\r\n{}", popped('b', '2')));
}

#[test]
fn clients_are_served_in_the_order_they_came_and_ahead_of_the_next_command() {
    let kv = Kv::start(&[]);
    let park = |(place, keys)| {
        let socket = kv.send(format!("BLPOP {keys} 0\n"));
        kv.await_info("blocked_clients", place);
        socket
    };
    let waiters: Vec<_> = (1..).zip(["a b", "b b", "b a"]).map(park).collect();
    assert_eq!(kv.ask("RPUSH b 1 2\nLPOP b\nRPUSH a 3 4\nLLEN a\n"), ":2\r\n$-1\r\n:2\r\n:1\r\n");
    for (waiter, (key, element)) in waiters.iter().zip([('b', '1'), ('b', '2'), ('a', '3')]) {
        expect(waiter, &popped(key, element));
    }
}

#[test]
fn pipelined_commands_wait_behind_it() {
    let kv = Kv::start(&[]);
    let waiter = kv.send("PING\nBLPOP a 0\nINCR n\nBLPOP a 0\nINCR n\n");
    expect(&waiter, "+PONG\r\n");
    for (count, element) in [('0', 'x'), ('1', 'y')] {
        kv.await_info("blocked_clients", 1);
        assert_eq!(kv.ask("EXISTS n\n"), format!(":{count}\r\n"));
        kv.ask(format!("RPUSH a {element}\n"));
    }
    expect(&waiter, &format!("{}:1\r\n{}:2\r\n", popped('a', 'x'), popped('a', 'y')));
}

#[test]
fn a_fractional_timeout_ends_the_wait_and_leaves_the_queue() {
    let kv = Kv::start(&[]);
    let start = Instant::now();
    let waiter = kv.send("BLPOP a 0.05\nRPUSH a 1\nLLEN a\n");
    expect(&waiter, "*-1\r\n:1\r\n:1\r\n");
    assert!(start.elapsed() >= ms(50));
}

#[test]
fn a_client_that_has_gone_is_forgotten() {
    let kv = Kv::start(&[]);
    let (closes, resets) = (kv.send("BLPOP a 0\nSET b 1\n"), kv.send("BLPOP a 0\n"));
    kv.await_info("blocked_clients", 2);
    reset(resets);
    drop(closes);
    kv.await_info("connected_clients", 1);
    assert_eq!((kv.info("blocked_clients"), kv.info("tasks")), (0, 0));
    // The connection that asked last has a timer until its close has finished.
    kv.await_info("timers", 1);
    assert_eq!(kv.ask("RPUSH a 1\nLLEN a\nEXISTS b\n"), ":1\r\n:1\r\n:0\r\n");
}

#[test]
fn a_client_that_leaves_in_the_turn_of_the_push_takes_no_element() {
    let kv = Kv::start(&[]);
    let leaves = kv.send("BLPOP a 0\n");
    kv.await_info("blocked_clients", 1);
    let stays = kv.send("BLPOP a 0\n");
    kv.await_info("blocked_clients", 2);
    let mut pusher = kv.send("PING\n");
    expect(&pusher, "+PONG\r\n");

    kv.signal("STOP");
    leaves.shutdown(std::net::Shutdown::Both).unwrap();
    std::io::Write::write_all(&mut pusher, b"RPUSH a 1\n").unwrap();
    kv.signal("CONT");
    expect(&stays, &popped('a', '1'));
}
