//! The load generator: closed loops on loopback, with every byte of every reply checked.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use crate::process::resident_memory;
use crate::report::{Sample, quantile};
use crate::servers::{GREETING, HTTP_REQUEST, HTTP_RESPONSE, MESSAGE, bulk_block};
use crate::subject::Subject;

const WARM_UP: Duration = Duration::from_millis(4);
const MEASURE: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(10);
const SUBSCRIBERS: usize = 200;
const BURST: usize = 16;
const IDLE_CONNECTIONS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Echo { connections: usize, depth: usize },
    FanOut,
    Bulk,
    Http,
    Idle,
}

/// A run of load, which ends with nothing in flight.
#[derive(Default)]
struct Tally {
    messages: usize,
    latencies: Vec<f64>,
}

impl Tally {
    fn record(&mut self, messages: usize, since: Instant) {
        self.messages += messages;
        self.latencies.push(since.elapsed().as_secs_f64() * 1e6);
    }
}

type Load = Box<dyn FnMut(Instant) -> Tally>;

/// A server with its connections open, from which short samples are taken.
pub struct Session {
    // Declared first, so that it ends before its connections are reset.
    server: Subject,
    load: Load,
}

impl Session {
    pub fn new(traffic: Traffic, server: Subject) -> Self {
        let load: Load = match traffic {
            Traffic::Echo { connections, depth } => {
                Box::new(requests(&server, connections, Some(depth)))
            }
            Traffic::Http => Box::new(requests(&server, 64, None)),
            Traffic::FanOut => Box::new(fan_out(&server)),
            Traffic::Bulk => Box::new(bulk(&server)),
            Traffic::Idle => unreachable!("idle connections carry no load"),
        };
        Self { server, load }
    }

    pub fn sample(&mut self, count_calls: bool) -> Sample {
        let Self { server, load } = self;
        load(Instant::now() + WARM_UP);
        let cpu_before = settled_cpu_time(server);
        let mut counter = count_calls.then(|| server.count_system_calls()).flatten();
        let start = Instant::now();
        let Tally { messages, mut latencies } = load(start + MEASURE);
        let (elapsed, messages) = (start.elapsed(), messages as f64);
        Sample {
            value: (settled_cpu_time(server) - cpu_before).as_nanos() as f64 / messages,
            per_second: Some(messages / elapsed.as_secs_f64()),
            latency: Some([0.5, 0.99].map(|share| quantile(&mut latencies, share))),
            calls: counter.as_mut().map(|counter| counter.read().unwrap() as f64 / messages),
        }
    }
}

/// The kernel's account of a running thread lags, so let the server fall asleep.
fn settled_cpu_time(server: &Subject) -> Duration {
    std::thread::sleep(Duration::from_millis(2));
    server.cpu_time()
}

fn connect(server: &Subject) -> TcpStream {
    let stream = TcpStream::connect(&server.first_line).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // No TIME_WAIT, which would use up the ports.
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    stream
}

fn expect(mut stream: &TcpStream, expected: &[u8], scratch: &mut Vec<u8>) {
    scratch.resize(expected.len(), 0);
    stream.read_exact(scratch).unwrap();
    assert!(scratch == expected, "wrong reply");
}

/// Messages that differ from all before them.
fn renumber(messages: &mut [u8], counter: &mut u128) {
    for message in messages.chunks_mut(MESSAGE) {
        *counter += 1;
        message.copy_from_slice(&counter.to_le_bytes());
    }
}

/// Each connection sends its next batch of echo messages, or HTTP request, as soon
/// as it has the whole reply.
fn requests(
    server: &Subject,
    connections: usize,
    depth: Option<usize>,
) -> impl FnMut(Instant) -> Tally + use<> {
    struct Client {
        stream: TcpStream,
        expected: Vec<u8>,
        received: usize,
        sent_at: Instant,
    }
    let queue = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    let new_client = |index| {
        let stream = connect(server);
        epoll::add(&queue, &stream, epoll::EventData::new_u64(index as u64), epoll::EventFlags::IN)
            .unwrap();
        let expected =
            depth.map_or_else(|| HTTP_RESPONSE.to_vec(), |depth| vec![0; depth * MESSAGE]);
        Client { stream, expected, received: 0, sent_at: Instant::now() }
    };
    let mut clients: Vec<Client> = (0..connections).map(new_client).collect();
    let mut counter = 0;
    let mut send = move |client: &mut Client| {
        depth.inspect(|_| renumber(&mut client.expected, &mut counter));
        (client.received, client.sent_at) = (0, Instant::now());
        client
            .stream
            .write_all(if depth.is_some() { &client.expected } else { HTTP_REQUEST })
            .unwrap();
    };
    move |end| {
        let (mut tally, mut events, mut buffer) =
            (Tally::default(), Vec::with_capacity(1024), [0; 4096]);
        clients.iter_mut().for_each(&mut send);
        let mut in_flight = connections;
        while in_flight > 0 {
            let patience = Timespec::try_from(PATIENCE).unwrap();
            assert!(
                epoll::wait(&queue, spare_capacity(&mut events), Some(&patience)).unwrap() > 0,
                "no reply"
            );
            for event in events.drain(..) {
                let client = &mut clients[event.data.u64() as usize];
                let length = client.stream.read(&mut buffer).unwrap();
                assert!(
                    length > 0 && client.expected[client.received..].starts_with(&buffer[..length]),
                    "wrong reply"
                );
                client.received += length;
                if client.received == client.expected.len() {
                    tally.record(depth.unwrap_or(1), client.sent_at);
                    if Instant::now() < end { send(client) } else { in_flight -= 1 }
                }
            }
        }
        tally
    }
}

fn fan_out(server: &Subject) -> impl FnMut(Instant) -> Tally + use<> {
    let (mut burst, mut counter, mut scratch) = ([0; BURST * MESSAGE], 0, Vec::new());
    let join = |_| {
        let stream = connect(server);
        expect(&stream, GREETING, &mut scratch);
        stream
    };
    let streams: Vec<TcpStream> = (0..=SUBSCRIBERS).map(join).collect();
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

fn bulk(server: &Subject) -> impl FnMut(Instant) -> Tally + use<> {
    let (stream, block, mut scratch) = (connect(server), bulk_block(), Vec::new());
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

pub fn idle_memory(server: Subject) -> Sample {
    let (message, mut scratch) = ([7; MESSAGE], Vec::new());
    let mut served_once = || {
        let mut stream = connect(&server);
        stream.write_all(&message).unwrap();
        expect(&stream, &message, &mut scratch);
        stream
    };
    let (_first, before) = (served_once(), resident_memory(server.pid()));
    let streams: Vec<TcpStream> = (0..IDLE_CONNECTIONS).map(|_| served_once()).collect();
    let sample = Sample::of((resident_memory(server.pid()) - before) as f64 / streams.len() as f64);
    drop(server);
    sample
}
