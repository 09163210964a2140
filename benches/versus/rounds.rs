//! Runs one workload. Each round samples every runtime once, in a new order.

use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::time::Instant;

use crate::programs::{OTHER, OtherBuild};
use crate::report::{self, Cell, Row, Sample};
use crate::subject::Subject;
use crate::workloads::{Kind, Workload};
use crate::{kv, load};

/// New processes now and then keep one lucky memory layout from deciding a row.
const ROUNDS_PER_SERVER: usize = 5;

#[derive(Clone, Copy)]
struct Round {
    number: usize,
    counts_calls: bool,
}

/// Takes one sample.
type Sampler<'a> = Box<dyn FnMut(Round) -> Sample + 'a>;

struct Entrant {
    label: &'static str,
    program: PathBuf,
    /// What that program calls it.
    runtime: &'static str,
}

impl Entrant {
    fn sampler<'a>(&'a self, workload: &'a Workload) -> Sampler<'a> {
        let start = move || Subject::start(&self.program, &workload.name, self.runtime);
        match workload.kind {
            Kind::Micro(_) | Kind::CTimers => {
                Box::new(move |_| Sample::of(start().first_line.parse().unwrap()))
            }
            Kind::Memory(traffic) => Box::new(move |_| load::memory(traffic, start())),
            Kind::Socket(traffic) => {
                let mut session = load::Session::new(traffic, start());
                Box::new(move |round| session.sample(round.counts_calls))
            }
            Kind::Latency(arrivals) => {
                let mut session = load::arrivals::Session::new(arrivals, start());
                Box::new(move |round| session.sample(round.number as u64))
            }
            Kind::Kv { pipeline } => {
                Box::new(move |_| kv::sample(&self.program, self.runtime, pipeline))
            }
        }
    }
}

fn entrants(workload: &Workload, other: Option<&OtherBuild>) -> Vec<Entrant> {
    let of_this_build =
        |runtime| Entrant { label: runtime, program: workload.program(runtime).path(), runtime };
    let mut entrants: Vec<_> = workload.runtimes.iter().copied().map(of_this_build).collect();
    if let Some(program) = other.and_then(|other| other.program_for(workload)) {
        entrants.insert(1, Entrant { label: OTHER, program, runtime: "aeloop" });
    }
    entrants
}

pub fn run(workload: Workload, other: Option<&OtherBuild>) -> Row {
    let (start, entrants) = (Instant::now(), entrants(&workload, other));
    let mut cells: Vec<_> = entrants.iter().map(|entrant| Cell::new(entrant.label)).collect();
    let (mut samplers, mut order) = (Vec::new(), Vec::from_iter(0..cells.len()));
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..workload.rounds {
        if stderr().is_terminal() {
            eprint!("{}: round {} of {}\r", workload.name, round + 1, workload.rounds);
        }
        if round % ROUNDS_PER_SERVER == 0 {
            samplers.clear();
            samplers.extend(entrants.iter().map(|entrant| entrant.sampler(&workload)));
        }
        rng.shuffle(&mut order);
        for &index in &order {
            cells[index]
                .samples
                .push(samplers[index](Round { number: round, counts_calls: false }));
        }
    }
    // Counting slows system calls down, so it has a round of its own.
    if matches!(workload.kind, Kind::Socket(_)) {
        for (cell, sampler) in cells.iter_mut().zip(&mut samplers) {
            cell.calls = sampler(Round { number: workload.rounds, counts_calls: true }).calls;
        }
    }
    drop(samplers);
    let row = Row { workload, cells };
    report::print(&row, start.elapsed());
    row
}
