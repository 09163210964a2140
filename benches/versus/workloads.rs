//! The rows of the benchmark.

use crate::load::{Arrivals, Protocol, Traffic};
use crate::micro::Micro;
use crate::programs::Program;

/// The depth of a pipelined row whose name gives none.
const USUAL_DEPTH: usize = 16;
pub const DEPTHS: [usize; 4] = [1, 4, USUAL_DEPTH, 64];

const EXECUTORS: &[&str] = &["aeloop", "tokio", "smol", "monoio", "compio"];
/// monoio runs no timer while a task stays runnable, and can be woken from another
/// thread only with a feature that slows the rest.
const WITHOUT_MONOIO: &[&str] = &["aeloop", "tokio", "smol", "compio"];
/// compio's sleep cannot be reset.
const RESETTERS: &[&str] = &["aeloop", "aeloop-callbacks", "tokio", "smol", "monoio"];
const SERVERS: &[&str] = &[
    "aeloop",
    "aeloop-callbacks",
    "tokio",
    "tokio-tuned",
    "smol",
    "monoio",
    "compio",
    "calloop",
    "raw",
];
const ACCEPTORS: &[&str] =
    &["aeloop", "aeloop-callbacks", "tokio", "smol", "monoio", "compio", "raw"];
/// These send from a shared buffer as it is.
const BROADCASTERS: &[&str] = &["aeloop", "tokio", "smol"];
/// `aeloop-default` leaves off the row's opt-in mode: deferred flushes, or batched datagrams.
const DATAGRAM_SERVERS: &[&str] = &["aeloop", "aeloop-default", "tokio", "smol"];
const LIBRARY_HOSTS: &[&str] = &["aeloop", "aeloop-default", "tokio", "tokio-tuned"];
/// rustls seals a record for each `send`, so here `feed` gains on aeloop too.
const TLS_HOSTS: &[&str] = &["aeloop", "aeloop-default", "aeloop-tuned", "tokio", "tokio-tuned"];
const WITH_BOTH_TOKIOS: &[&str] = &["aeloop", "tokio", "tokio-tuned"];
const WITH_TOKIO: &[&str] = &["aeloop", "tokio"];
/// `mode.rs` has the meaning of `-early` and `-spin`.
const LATENCY_SERVERS: &[&str] = &[
    "aeloop",
    "aeloop-early",
    "aeloop-callbacks",
    "aeloop-callbacks-early",
    "aeloop-bridge",
    "aeloop-bridge-early",
    "tokio",
];

#[derive(Clone, Copy)]
pub enum Kind {
    Micro(Micro),
    Socket(Traffic),
    Memory(Traffic),
    Latency(Arrivals),
    CTimers,
    Kv { pipeline: usize },
}

/// The table that a row is published in.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Tasks,
    Sockets,
    Libraries,
    C,
    Kv,
    Latency,
    Rates,
    Depths,
}

impl Section {
    pub fn title(self) -> &'static str {
        match self {
            Self::Tasks => "Tasks and timers",
            Self::Sockets => "Sockets",
            Self::Libraries => "Libraries",
            Self::C => "The C library",
            Self::Kv => "The kv example",
            Self::Latency => "Latency",
            Self::Rates => "Latency by load",
            Self::Depths => "Other depths",
        }
    }

    /// Whether it has a table of costs, and bars in the overview. The others have their own forms.
    pub fn is_in_overview(self) -> bool {
        !matches!(self, Self::Latency | Self::Rates | Self::Depths)
    }
}

#[derive(Clone)]
pub struct Workload {
    pub name: String,
    pub unit: &'static str,
    pub kind: Kind,
    pub section: Section,
    /// aeloop is the first.
    pub runtimes: Vec<&'static str>,
    pub rounds: usize,
    /// Set on the rows that do the same work at each of `DEPTHS`.
    pub family: Option<&'static str>,
}

impl Workload {
    fn new(name: &str, kind: Kind, unit: &'static str, runtimes: &[&'static str]) -> Self {
        let (section, rounds) = match kind {
            Kind::Micro(_) => (Section::Tasks, 12),
            Kind::Socket(traffic) if traffic.is_for_a_library() => (Section::Libraries, 60),
            Kind::Socket(_) => (Section::Sockets, 60),
            Kind::Memory(_) => (Section::Sockets, 1),
            Kind::Latency(_) => (Section::Latency, 15),
            Kind::CTimers => (Section::C, 12),
            Kind::Kv { .. } => (Section::Kv, 15),
        };
        let (name, runtimes) = (name.to_owned(), runtimes.to_vec());
        Self { name, unit, kind, section, runtimes, rounds, family: None }
    }

    fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    fn section(self, section: Section) -> Self {
        Self { section, ..self }
    }

    /// Adds a runtime, after aeloop.
    fn with(mut self, runtime: &'static str) -> Self {
        self.runtimes.insert(1, runtime);
        self
    }

    pub fn arrivals(&self) -> Option<Arrivals> {
        match self.kind {
            Kind::Latency(arrivals) => Some(arrivals),
            _ => None,
        }
    }

    /// How many requests a client has in flight, where they are pipelined.
    pub fn depth(&self) -> Option<usize> {
        match self.kind {
            Kind::Socket(Traffic::Requests { depth, .. }) | Kind::Kv { pipeline: depth } => {
                (depth > 1 || self.family.is_some()).then_some(depth)
            }
            _ => None,
        }
    }

    pub fn program(&self, runtime: &str) -> Program {
        match (self.kind, runtime) {
            (Kind::CTimers, "linear-list") => Program::ListTimers,
            (Kind::CTimers, _) => Program::CTimers,
            (Kind::Kv { .. }, "redis-server") => Program::Redis,
            (Kind::Kv { .. }, _) => Program::Kv,
            (_, "aeloop") if self.section == Section::C => Program::CEcho,
            (Kind::Socket(traffic), _) if traffic.is_for_a_library() => Program::Libraries,
            (Kind::Latency(_), "aeloop-bridge" | "aeloop-bridge-early") => Program::Libraries,
            _ => Program::Versus,
        }
    }
}

fn tasks_and_timers() -> Vec<Workload> {
    let row = |name, micro, unit, runtimes| Workload::new(name, Kind::Micro(micro), unit, runtimes);
    vec![
        row("spawn", Micro::Spawn, "ns/task", EXECUTORS),
        row("spawn-join", Micro::SpawnJoin, "ns/task", EXECUTORS),
        row("spawn-mixed", Micro::SpawnMixed, "ns/task", EXECUTORS),
        row("self-wake", Micro::SelfWake, "ns/wake", EXECUTORS),
        row("ping-pong", Micro::PingPong, "ns/round-trip", EXECUTORS),
        row("local-channel", Micro::LocalChannel, "ns/round-trip", EXECUTORS),
        row("timer-arm-cancel", Micro::ArmCancel { live: 0 }, "ns/timer", EXECUTORS),
        row("timer-arm-cancel-1m", Micro::ArmCancel { live: 1_000_000 }, "ns/timer", EXECUTORS)
            .rounds(6),
        row("timer-reset", Micro::Reset { live: 10_000 }, "ns/reset", RESETTERS),
        row("timer-reset-1m", Micro::Reset { live: 1_000_000 }, "ns/reset", RESETTERS).rounds(6),
        row("timer-reset-gap", Micro::ResetGap, "us", WITH_TOKIO).rounds(6),
        row("timer-lateness", Micro::Lateness, "us", EXECUTORS),
        row("timer-under-load", Micro::LatenessUnderLoad, "us", WITHOUT_MONOIO),
        row("remote-wake", Micro::RemoteWake, "ns/round-trip", WITHOUT_MONOIO).rounds(20),
        row("cross-thread", Micro::CrossThread, "ns/message", WITHOUT_MONOIO).rounds(25),
        row("many-loops", Micro::ManyLoops, "ns/round-trip", WITH_TOKIO).rounds(25),
    ]
}

fn socket(name: &str, traffic: Traffic, unit: &'static str, runtimes: &[&'static str]) -> Workload {
    Workload::new(name, Kind::Socket(traffic), unit, runtimes)
}

fn echo(name: &str, connections: usize, runtimes: &[&'static str]) -> Workload {
    let traffic = Traffic::Requests { protocol: Protocol::Echo, connections, depth: 1 };
    socket(name, traffic, "cpu-ns/message", runtimes)
}

fn requests(name: &str, protocol: Protocol, depth: usize, runtimes: &[&'static str]) -> Workload {
    let is_http = matches!(protocol, Protocol::Hyper | Protocol::Axum);
    let unit = if is_http { "cpu-ns/request" } else { "cpu-ns/message" };
    socket(name, Traffic::Requests { protocol, connections: 64, depth }, unit, runtimes)
}

fn family(name: &'static str, protocol: Protocol, runtimes: &[&'static str]) -> Workload {
    Workload { family: Some(name), ..requests(name, protocol, USUAL_DEPTH, runtimes) }
}

fn sockets() -> Vec<Workload> {
    let memory =
        |name, traffic, unit, runtimes| Workload::new(name, Kind::Memory(traffic), unit, runtimes);
    let datagrams = |name, peers, burst| {
        socket(name, Traffic::Datagrams { peers, burst }, "cpu-ns/datagram", DATAGRAM_SERVERS)
    };
    let churn = Traffic::Churn { protocol: Protocol::Echo, wave: 32 };
    vec![
        echo("echo-1", 1, SERVERS).with("aeloop-early"),
        echo("echo-64", 64, SERVERS).with("aeloop-early"),
        echo("echo-1000", 1000, SERVERS).with("aeloop-early").rounds(40),
        requests("echo-16k", Protocol::LargeEcho, 1, SERVERS),
        family("pipeline", Protocol::Echo, SERVERS).with("aeloop-early"),
        socket("fan-out", Traffic::FanOut, "cpu-ns/message", SERVERS)
            .with("aeloop-early")
            .rounds(50),
        socket("bulk", Traffic::Bulk, "cpu-ns/write", SERVERS),
        socket("churn", churn, "cpu-ns/connection", ACCEPTORS),
        socket("proxy", Traffic::Proxy, "cpu-ns/block", WITH_TOKIO).rounds(100),
        socket("broadcast-large", Traffic::Broadcast, "cpu-ns/message", BROADCASTERS).rounds(10),
        datagrams("udp-bursts", 4, 16),
        datagrams("udp-peers", 64, 1),
        memory("broadcast-large-memory", Traffic::Broadcast, "MiB", BROADCASTERS).rounds(6),
        memory("idle-memory", Traffic::Idle, "bytes/connection", SERVERS),
    ]
}

fn libraries() -> Vec<Workload> {
    let bridge = |name, traffic| {
        socket(name, traffic, "cpu-ns/request", WITH_TOKIO).with("aeloop-early").rounds(100)
    };
    let axum = |connections| Traffic::Requests { protocol: Protocol::Axum, connections, depth: 1 };
    vec![
        requests("http", Protocol::Hyper, 1, WITH_TOKIO).section(Section::Libraries).rounds(100),
        family("codec", Protocol::Lines, LIBRARY_HOSTS),
        family("websocket", Protocol::WebSocket, LIBRARY_HOSTS),
        family("http-pipeline", Protocol::Axum, LIBRARY_HOSTS),
        family("tls-pipeline", Protocol::TlsLines, TLS_HOSTS),
        bridge("bridge", axum(64)),
        bridge("bridge-1", axum(1)),
        bridge("bridge-churn", Traffic::Churn { protocol: Protocol::AxumClose, wave: 1 }),
        requests("bridge-pipeline", Protocol::Axum, USUAL_DEPTH, WITH_BOTH_TOKIOS)
            .with("aeloop-early"),
        requests("cores", Protocol::Axum, 1, WITH_TOKIO).rounds(100),
        requests("cores-pipeline", Protocol::Axum, USUAL_DEPTH, WITH_TOKIO),
    ]
}

fn latencies() -> Vec<Workload> {
    let row = |name: &str, arrivals, runtimes| {
        Workload::new(name, Kind::Latency(arrivals), "mean-us", runtimes)
    };
    let rarely_slow = Arrivals { rare_cost: 2000, ..Arrivals::steady(15_000, 10) };
    let bursts = Arrivals { burst: 32, ..Arrivals::steady(4000, 100) };
    let mut rows = vec![
        row("latency-echo", Arrivals::steady(20_000, 0), LATENCY_SERVERS).with("aeloop-spin"),
        row("latency-50us", Arrivals::steady(12_000, 50), LATENCY_SERVERS),
        row("latency-200us", Arrivals::steady(3800, 200), LATENCY_SERVERS),
        row("latency-rare-slow", rarely_slow, LATENCY_SERVERS),
        row("latency-bursts", bursts, LATENCY_SERVERS),
    ];
    for rate in [2000, 5000, 8000, 11_000, 14_000] {
        let runtimes = &["aeloop", "aeloop-early", "aeloop-spin", "tokio"];
        let row = row(&format!("rate-{rate}"), Arrivals::steady(rate, 50), runtimes);
        rows.push(row.section(Section::Rates).rounds(10));
    }
    rows
}

fn other_programs() -> Vec<Workload> {
    let c_echo = |name, connections| {
        echo(name, connections, &["aeloop", "raw"]).section(Section::C).rounds(100)
    };
    let kv = |name, pipeline| {
        Workload::new(name, Kind::Kv { pipeline }, "cpu-ns/request", &["aeloop", "redis-server"])
    };
    vec![
        c_echo("c-echo-1", 1),
        c_echo("c-echo-64", 64),
        Workload::new("c-timers", Kind::CTimers, "ns/turn", &["aeloop", "linear-list"]),
        kv("kv", 1),
        kv("kv-pipeline", USUAL_DEPTH),
    ]
}

fn at_other_depths(usual: &Workload) -> Vec<Workload> {
    let (Some(name), Kind::Socket(Traffic::Requests { protocol, .. })) = (usual.family, usual.kind)
    else {
        return Vec::new();
    };
    let at = |depth| {
        let row = requests(&format!("{name}-depth-{depth}"), protocol, depth, WITH_BOTH_TOKIOS);
        Workload { family: usual.family, ..row }.section(Section::Depths).rounds(30)
    };
    DEPTHS.into_iter().filter(|&depth| depth != USUAL_DEPTH).map(at).collect()
}

pub fn all() -> Vec<Workload> {
    let usual =
        [tasks_and_timers(), sockets(), libraries(), other_programs(), latencies()].concat();
    let others = usual.iter().flat_map(at_other_depths).collect();
    [usual, others].concat()
}
