//! The open-loop load: requests fall due at random times, whatever the server is doing.
//!
//! A connection has at most one request in flight. Latency counts from when a request was due,
//! so it includes any wait for a free connection, or for the load itself.

use std::collections::VecDeque;
use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{Queue, REPLY_TIMEOUT, Tally, connect, cpu_time_at_rest, expect};
use crate::handler::REQUEST;
use crate::report::Sample;
use crate::subject::Subject;

const CONNECTIONS: usize = 100;
const WARM_UP: Duration = Duration::from_millis(10);
const MEASURE: Duration = Duration::from_millis(200);

/// A Poisson process of bursts of requests.
#[derive(Clone, Copy)]
pub struct Arrivals {
    /// Requests, not bursts.
    pub per_second: u32,
    pub burst: usize,
    /// For how many microseconds the handler computes.
    pub cost: u32,
    /// The cost of one request in a hundred, in place of `cost`.
    pub rare_cost: u32,
}

impl Arrivals {
    /// Requests that come one at a time and all cost the same.
    pub fn steady(per_second: u32, cost: u32) -> Self {
        Self { per_second, burst: 1, cost, rare_cost: cost }
    }

    pub fn computes(self) -> bool {
        self.cost > 0
    }

    /// The requests that fall due within `length`, in order.
    fn schedule(self, rng: &mut Rng, length: Duration) -> VecDeque<Request> {
        let mean_gap = self.burst as f64 / f64::from(self.per_second);
        let (mut requests, mut due) = (VecDeque::new(), Duration::ZERO);
        while due < length {
            for _ in 0..self.burst {
                let cost = if rng.u8(..100) == 0 { self.rare_cost } else { self.cost };
                let mut bytes = [0; REQUEST];
                rng.fill(&mut bytes);
                bytes[..4].copy_from_slice(&cost.to_le_bytes());
                requests.push_back(Request { due, bytes });
            }
            // The gaps of a Poisson process are exponential.
            due += Duration::from_secs_f64(-mean_gap * (1.0 - rng.f64()).ln());
        }
        requests
    }
}

struct Request {
    /// From the start of the run.
    due: Duration,
    bytes: [u8; REQUEST],
}

/// A server with its connections open, from which samples of latency are taken.
pub struct Session {
    // Declared first, so that it ends before its connections are reset.
    server: Subject,
    arrivals: Arrivals,
    streams: Vec<TcpStream>,
    queue: Queue,
}

impl Session {
    pub fn new(arrivals: Arrivals, server: Subject) -> Self {
        let streams: Vec<_> = (0..CONNECTIONS).map(|_| connect(server.address())).collect();
        let queue = Queue::of(streams.iter());
        let mut session = Self { server, arrivals, streams, queue };
        // No sample should include the first request of a connection.
        let first_requests = Arrivals { burst: CONNECTIONS, ..Arrivals::steady(1, 0) };
        session.run(first_requests.schedule(&mut Rng::with_seed(0), WARM_UP));
        session
    }

    /// The sample's value is the mean latency. The same `seed` gives the same requests at the
    /// same times, so that chance does not decide between two servers.
    pub fn sample(&mut self, seed: u64) -> Sample {
        let mut rng = Rng::with_seed(seed);
        self.run(self.arrivals.schedule(&mut rng, WARM_UP));
        let requests = self.arrivals.schedule(&mut rng, MEASURE);
        let cpu_before = cpu_time_at_rest(&self.server);
        let start = Instant::now();
        let mut tally = self.run(requests);
        let elapsed = start.elapsed();
        let cpu_time = cpu_time_at_rest(&self.server) - cpu_before;
        let mean = tally.latencies.iter().sum::<f64>() / tally.messages as f64;
        Sample { under_load: Some(tally.under_load(elapsed, cpu_time)), ..Sample::of(mean) }
    }

    /// It never sleeps, as the time to wake would be added to every latency.
    fn run(&mut self, mut unsent: VecDeque<Request>) -> Tally {
        let (total, mut tally, mut scratch) = (unsent.len(), Tally::default(), Vec::new());
        let time_limit = unsent.back().unwrap().due + REPLY_TIMEOUT;
        let mut free: VecDeque<_> = (0..CONNECTIONS).collect();
        let mut in_flight = [const { None }; CONNECTIONS];
        let start = Instant::now();
        while tally.messages < total {
            if unsent.front().is_some_and(|request| request.due <= start.elapsed())
                && let Some(index) = free.pop_front()
            {
                let request = unsent.pop_front().unwrap();
                self.streams[index].write_all(&request.bytes).unwrap();
                in_flight[index] = Some(request);
            }
            let readable = self.queue.readable_within(Duration::ZERO);
            // All of these replies have arrived by now, however long it takes to read them.
            let arrived = start.elapsed();
            assert!(arrived < time_limit, "no reply");
            for index in readable {
                let request = in_flight[index].take().expect("the server closed, or wrote unasked");
                expect(&self.streams[index], &request.bytes, &mut scratch);
                tally.record_latency(1, arrived - request.due);
                free.push_back(index);
            }
        }
        tally
    }
}
