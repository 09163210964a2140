//! The load generator: it works on loopback, and checks every byte of every reply.
//!
//! Every load but `arrivals` is a closed loop, which sends more as soon as it has its replies.

pub mod arrivals;
mod datagrams;
mod protocol;
mod requests;
mod streams;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use crate::process::resident_memory;
use crate::report::{Calls, Sample, UnderLoad, quantile};
use crate::servers::MESSAGE;
use crate::subject::{Counter, Subject};
pub use arrivals::Arrivals;
pub use protocol::Protocol;

const WARM_UP: Duration = Duration::from_millis(4);
const MEASURE: Duration = Duration::from_millis(20);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_CONNECTIONS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Requests {
        protocol: Protocol,
        connections: usize,
        depth: usize,
    },
    Datagrams {
        peers: usize,
        burst: usize,
    },
    FanOut,
    Broadcast,
    Bulk,
    Proxy,
    /// A connection for each request, `wave` of them at a time.
    Churn {
        protocol: Protocol,
        wave: usize,
    },
    Idle,
}

impl Traffic {
    /// Whether its servers are in the `libraries` program.
    pub fn is_for_a_library(self) -> bool {
        let (Self::Requests { protocol, .. } | Self::Churn { protocol, .. }) = self else {
            return false;
        };
        !matches!(protocol, Protocol::Echo | Protocol::LargeEcho | Protocol::Hyper)
    }
}

/// A run of load, which ends with nothing in flight.
#[derive(Default)]
struct Tally {
    messages: usize,
    latencies: Vec<f64>,
}

impl Tally {
    fn record(&mut self, messages: usize, since: Instant) {
        self.record_latency(messages, since.elapsed());
    }

    fn record_latency(&mut self, messages: usize, latency: Duration) {
        self.messages += messages;
        self.latencies.push(latency.as_secs_f64() * 1e6);
    }

    fn under_load(&mut self, elapsed: Duration, cpu_time: Duration) -> UnderLoad {
        UnderLoad {
            per_second: self.messages as f64 / elapsed.as_secs_f64(),
            p50: quantile(&mut self.latencies, 0.5),
            p99: quantile(&mut self.latencies, 0.99),
            busy: cpu_time.div_duration_f64(elapsed) * 100.0,
        }
    }
}

type Load = Box<dyn FnMut(Instant) -> Tally>;

/// A server with its connections open, from which short samples are taken.
pub struct Session {
    // Declared first, so that it ends before its connections are reset.
    server: Subject,
    load: Load,
    warms_up_each_time: bool,
}

impl Session {
    pub fn new(traffic: Traffic, server: Subject) -> Self {
        let mut load: Load = match traffic {
            Traffic::Requests { protocol, connections, depth } => {
                Box::new(requests::load(&server, protocol, connections, depth))
            }
            Traffic::Datagrams { peers, burst } => Box::new(datagrams::load(&server, peers, burst)),
            Traffic::FanOut => Box::new(streams::fan_out(&server)),
            Traffic::Broadcast => Box::new(streams::broadcast(&server)),
            Traffic::Bulk => Box::new(streams::bulk(&server)),
            Traffic::Proxy => Box::new(streams::proxy(&server)),
            Traffic::Churn { protocol, wave } => Box::new(streams::churn(&server, protocol, wave)),
            Traffic::Idle => unreachable!("idle connections carry no load"),
        };
        load(Instant::now() + WARM_UP);
        // One broadcast is far longer than a cache takes to fill.
        Self { server, load, warms_up_each_time: traffic != Traffic::Broadcast }
    }

    pub fn sample(&mut self, count_calls: bool) -> Sample {
        let Self { server, load, warms_up_each_time } = self;
        if *warms_up_each_time {
            load(Instant::now() + WARM_UP);
        }
        let cpu_before = cpu_time_at_rest(server);
        let (calls, waits) = if count_calls {
            (server.count_system_calls(), server.count_waits())
        } else {
            (None, None)
        };
        let start = Instant::now();
        let mut tally = load(start + MEASURE);
        let (elapsed, messages) = (start.elapsed(), tally.messages as f64);
        let cpu_time = cpu_time_at_rest(server) - cpu_before;
        let each = |counter: Counter| counter.total() as f64 / messages;
        Sample {
            value: cpu_time.as_nanos() as f64 / messages,
            under_load: Some(tally.under_load(elapsed, cpu_time)),
            calls: Calls { all: calls.map(each), waits: waits.map(each) },
        }
    }
}

/// The kernel's account of a running thread lags, so let the server fall asleep.
fn cpu_time_at_rest(server: &Subject) -> Duration {
    std::thread::sleep(Duration::from_millis(2));
    server.cpu_time()
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(REPLY_TIMEOUT)).unwrap();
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

/// The load's sockets, each known by its index.
struct Queue {
    epoll: OwnedFd,
    events: Vec<epoll::Event>,
}

impl Queue {
    fn of(sockets: impl Iterator<Item: AsFd>) -> Self {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        for (index, socket) in (0..).zip(sockets) {
            let data = epoll::EventData::new_u64(index);
            epoll::add(&epoll, socket, data, epoll::EventFlags::IN).unwrap();
        }
        Self { epoll, events: Vec::with_capacity(1024) }
    }

    fn wait_for_readable(&mut self) -> impl Iterator<Item = usize> {
        let readable = self.readable_within(REPLY_TIMEOUT);
        assert!(readable.len() > 0, "no reply");
        readable
    }

    fn readable_within(&mut self, timeout: Duration) -> impl ExactSizeIterator<Item = usize> {
        let timeout = Timespec::try_from(timeout).unwrap();
        epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&timeout)).unwrap();
        self.events.drain(..).map(|event| event.data.u64() as usize)
    }
}

pub fn memory(traffic: Traffic, server: Subject) -> Sample {
    if traffic == Traffic::Idle {
        return idle_memory(server);
    }
    let session = Session::new(traffic, server);
    Sample::of(session.server.peak_memory() as f64 / f64::from(1 << 20))
}

fn idle_memory(server: Subject) -> Sample {
    let (message, mut scratch) = ([7; MESSAGE], Vec::new());
    let mut served_once = || {
        let mut stream = connect(server.address());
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
