//! The TCP loads that are not requests on a lasting connection.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use super::{Protocol, Tally, connect, expect, renumber};
use crate::servers::{GREETING, MESSAGE, bulk_block};
use crate::subject::Subject;

/// The publisher is the first.
fn join_channel(server: &Subject, subscribers: usize) -> Vec<TcpStream> {
    let join = |_| {
        let stream = connect(server.address());
        expect(&stream, GREETING, &mut Vec::new());
        stream
    };
    (0..=subscribers).map(join).collect()
}

pub fn fan_out(server: &Subject) -> impl FnMut(Instant) -> Tally + use<> {
    const BURST: usize = 16;
    let (mut burst, mut counter, mut scratch) = ([0; BURST * MESSAGE], 0, Vec::new());
    let streams = join_channel(server, 200);
    move |end| {
        let mut tally = Tally::default();
        while Instant::now() < end {
            renumber(&mut burst, &mut counter);
            let sent_at = Instant::now();
            (&streams[0]).write_all(&burst).unwrap();
            for subscriber in &streams[1..] {
                expect(subscriber, &burst, &mut scratch);
                tally.record(BURST, sent_at);
            }
        }
        tally
    }
}

pub fn bulk(server: &Subject) -> impl FnMut(Instant) -> Tally + use<> {
    let (stream, block, mut scratch) = (connect(server.address()), bulk_block(), Vec::new());
    move |end| {
        let mut tally = Tally::default();
        while Instant::now() < end {
            let start = Instant::now();
            expect(&stream, &block, &mut scratch);
            tally.record(1, start);
        }
        tally
    }
}

/// All the messages are published before any is read, so the server has to hold them.
pub fn broadcast(server: &Subject) -> impl FnMut(Instant) -> Tally + use<> {
    let (mut messages, mut counter, mut scratch) = (vec![bulk_block(); 32], 0, Vec::new());
    let streams = join_channel(server, 100);
    move |_| {
        let (mut tally, sent_at) = (Tally::default(), Instant::now());
        for message in &mut messages {
            renumber(&mut message[..MESSAGE], &mut counter);
            (&streams[0]).write_all(message).unwrap();
        }
        for message in &messages {
            for subscriber in &streams[1..] {
                expect(subscriber, message, &mut scratch);
                tally.record(1, sent_at);
            }
        }
        tally
    }
}

/// Both ends of the stream. A few blocks are kept in flight, so that the proxy finds work
/// when it looks.
pub fn proxy(server: &Subject) -> impl FnMut(Instant) -> Tally + use<> {
    const WINDOW: usize = 4;
    let (mut source, mut sink) = (connect(server.address()), connect(server.address()));
    source.set_nonblocking(true).unwrap();
    let (block, mut scratch) = (bulk_block(), bulk_block());
    move |end| {
        let (mut tally, mut begun_at) = (Tally::default(), VecDeque::new());
        let (mut unsent, mut received) = (&block[..0], 0);
        loop {
            while !unsent.is_empty() || (begun_at.len() < WINDOW && Instant::now() < end) {
                if unsent.is_empty() {
                    unsent = &block;
                    begun_at.push_back(Instant::now());
                }
                match source.write(unsent) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    sent => unsent = &unsent[sent.unwrap()..],
                }
            }
            if begun_at.is_empty() {
                return tally;
            }
            let length = sink.read(&mut scratch[..block.len() - received]).unwrap();
            assert!(length > 0 && block[received..].starts_with(&scratch[..length]), "wrong bytes");
            received = (received + length) % block.len();
            if received == 0 {
                tally.record(1, begun_at.pop_front().unwrap());
            }
        }
    }
}

/// Opens `wave` connections at a time. In a wide wave, the server finds several each time it
/// wakes. Each is reset after the server's close has arrived, which leaves no port in TIME_WAIT.
pub fn churn(
    server: &Subject,
    protocol: Protocol,
    wave: usize,
) -> impl FnMut(Instant) -> Tally + use<> {
    let (address, mut counter, mut reply) = (server.address(), 0, Vec::new());
    move |end| {
        let mut tally = Tally::default();
        while Instant::now() < end {
            let ask = |_| {
                let (mut request, mut expected) = (Vec::new(), Vec::new());
                counter += 1;
                protocol.append(counter, &mut request, &mut expected);
                let start = Instant::now();
                let mut stream = connect(address);
                stream.write_all(&request).unwrap();
                (stream, expected, start)
            };
            for (mut stream, expected, start) in Vec::from_iter((0..wave).map(ask)) {
                reply.clear();
                stream.read_to_end(&mut reply).unwrap();
                let is_right =
                    reply.len() == expected.len() && protocol.is_start_of(&expected, &reply);
                assert!(is_right, "wrong reply: {}", reply.escape_ascii());
                tally.record(1, start);
            }
        }
        tally
    }
}
