//! aeloop against other single-threaded runtimes. `docs/performance.md` has the method.
//!
//! `cargo bench -p aeloop-benches --bench versus [WORKLOAD]...` runs the workloads
//! named, or all of them. Part of a name, such as `timer`, stands for all that have it.

mod chart;
mod kv;
mod load;
mod micro;
#[path = "../process.rs"]
mod process;
mod report;
mod runtimes;
mod servers;
mod subject;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use load::Traffic;
use micro::Micro;
use report::{Cell, Sample};
use subject::Subject;

/// New processes now and then keep one lucky memory layout from deciding a row.
const ROUNDS_PER_SERVER: usize = 10;

#[derive(Clone, Copy)]
enum Kind {
    Micro(Micro),
    Socket(Traffic),
    Kv { pipeline: usize },
}

struct Workload {
    name: &'static str,
    unit: &'static str,
    kind: Kind,
    runtimes: &'static [&'static str],
    rounds: usize,
}

const EXECUTORS: &[&str] = &["aeloop", "tokio", "smol", "monoio", "compio"];
/// monoio runs no timer while a task stays runnable, and can be woken from another
/// thread only with a feature that slows the rest.
const WITHOUT_MONOIO: &[&str] = &["aeloop", "tokio", "smol", "compio"];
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

fn workloads() -> Vec<Workload> {
    let micro = |name, micro, unit, runtimes| Workload {
        name,
        unit,
        kind: Kind::Micro(micro),
        runtimes,
        rounds: 7,
    };
    let socket = |name, traffic, unit| Workload {
        name,
        unit,
        kind: Kind::Socket(traffic),
        runtimes: SERVERS,
        rounds: 60,
    };
    let echo = |connections, depth| Traffic::Echo { connections, depth };
    let kv = |name, pipeline| Workload {
        name,
        unit: "cpu-ns/request",
        kind: Kind::Kv { pipeline },
        runtimes: &["aeloop", "redis-server"],
        rounds: 15,
    };
    vec![
        micro("spawn", Micro::Spawn, "ns/task", EXECUTORS),
        micro("spawn-join", Micro::SpawnJoin, "ns/task", EXECUTORS),
        micro("self-wake", Micro::SelfWake, "ns/wake", EXECUTORS),
        micro("ping-pong", Micro::PingPong, "ns/round-trip", EXECUTORS),
        micro("timer-arm-cancel", Micro::ArmCancel { live: 0 }, "ns/timer", EXECUTORS),
        Workload {
            rounds: 3,
            ..micro(
                "timer-arm-cancel-1m",
                Micro::ArmCancel { live: 1_000_000 },
                "ns/timer",
                EXECUTORS,
            )
        },
        micro("timer-lateness", Micro::Lateness, "us", EXECUTORS),
        micro("timer-under-load", Micro::LatenessUnderLoad, "us", WITHOUT_MONOIO),
        Workload {
            rounds: 15,
            ..micro("remote-wake", Micro::RemoteWake, "ns/round-trip", WITHOUT_MONOIO)
        },
        socket("echo-1", echo(1, 1), "cpu-ns/message"),
        socket("echo-64", echo(64, 1), "cpu-ns/message"),
        socket("echo-1000", echo(1000, 1), "cpu-ns/message"),
        socket("pipeline", echo(64, 16), "cpu-ns/message"),
        socket("fan-out", Traffic::FanOut, "cpu-ns/message"),
        socket("bulk", Traffic::Bulk, "cpu-ns/write"),
        Workload {
            runtimes: &["aeloop", "tokio"],
            rounds: 150,
            ..socket("http", Traffic::Http, "cpu-ns/request")
        },
        Workload { rounds: 1, ..socket("idle-memory", Traffic::Idle, "bytes/connection") },
        kv("kv", 1),
        kv("kv-pipeline", 16),
    ]
}

/// Takes one sample. The flag asks for system calls to be counted.
type Sampler = Box<dyn FnMut(bool) -> Sample>;

impl Workload {
    fn sampler(&self, runtime: &'static str) -> Sampler {
        let name = self.name;
        let start = move || Subject::start(name, runtime);
        match self.kind {
            Kind::Micro(_) => Box::new(move |_| Sample::of(start().first_line.parse().unwrap())),
            Kind::Socket(Traffic::Idle) => Box::new(move |_| load::idle_memory(start())),
            Kind::Socket(traffic) => {
                let mut session = load::Session::new(traffic, start());
                Box::new(move |count_calls| session.sample(count_calls))
            }
            Kind::Kv { pipeline } => Box::new(move |_| kv::sample(runtime, pipeline)),
        }
    }

    /// Each round samples every runtime once, in a new order.
    fn run(&self) -> Vec<Cell> {
        let new_cell = |runtime| Cell {
            workload: self.name,
            runtime,
            unit: self.unit,
            samples: Vec::new(),
            calls: None,
        };
        let mut cells: Vec<Cell> = self.runtimes.iter().copied().map(new_cell).collect();
        let (mut samplers, mut order) = (Vec::new(), Vec::from_iter(0..cells.len()));
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..self.rounds {
            eprint!("\r{:<20} round {} of {}", self.name, round + 1, self.rounds);
            if round % ROUNDS_PER_SERVER == 0 {
                samplers.clear();
                samplers.extend(self.runtimes.iter().map(|runtime| self.sampler(runtime)));
            }
            rng.shuffle(&mut order);
            order.iter().for_each(|&index| cells[index].samples.push(samplers[index](false)));
        }
        eprintln!();
        report::even_out_rounds(&mut cells);
        // Counting slows system calls down, so it has a round of its own.
        if cells[0].samples[0].latency.is_some() {
            for (cell, sampler) in cells.iter_mut().zip(&mut samplers) {
                cell.calls = sampler(true).calls;
            }
        }
        cells
    }
}

fn target_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap().to_owned()
}

fn main() -> ExitCode {
    process::raise_descriptor_limit(10_100);
    let arguments: Vec<String> =
        env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let mut workloads = workloads();
    if let [flag, workload, runtime] = &arguments[..]
        && flag == subject::FLAG
    {
        match workloads.iter().find(|known| known.name == workload).unwrap().kind {
            Kind::Micro(micro) => println!("{}", micro::run(micro, runtime)),
            Kind::Socket(traffic) => servers::serve(traffic, runtime),
            Kind::Kv { .. } => unreachable!("kv is a program of its own"),
        }
        return ExitCode::SUCCESS;
    }

    let filters: Vec<String> =
        arguments.iter().map(|filter| filter.trim().to_lowercase()).collect();
    let names: Vec<_> = workloads.iter().map(|workload| workload.name).collect();
    if let Some(unknown) =
        filters.iter().find(|filter| !names.iter().any(|name| name.contains(*filter)))
    {
        eprintln!("no workload matches {unknown:?}; there are: {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    let selects = |filter: &str, name: &str| {
        if names.contains(&filter) { name == filter } else { name.contains(filter) }
    };
    workloads.retain(|workload| {
        filters.is_empty() || filters.iter().any(|filter| selects(filter, workload.name))
    });
    let is_kv = |workload: &Workload| matches!(workload.kind, Kind::Kv { .. });
    if workloads.iter().any(is_kv)
        && let Err(reason) = kv::prepare()
    {
        eprintln!("skipping the kv workloads: {reason}");
        workloads.retain(|workload| !is_kv(workload));
    }

    let start = Instant::now();
    subject::move_to_load_core();
    let cells: Vec<Cell> = workloads.iter().flat_map(Workload::run).collect();
    report::print_tables(&cells);
    let (csv, svg) = (target_folder().join("versus.csv"), target_folder().join("versus.svg"));
    fs::write(&csv, report::csv(&cells)).unwrap();
    fs::write(&svg, chart::from_csv(&fs::read_to_string(&csv).unwrap())).unwrap();
    eprintln!("wrote {} and {} after {:.0?}", csv.display(), svg.display(), start.elapsed());
    ExitCode::SUCCESS
}
