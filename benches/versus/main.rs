//! aeloop against other single-threaded runtimes. `docs/performance.md` has the method.
//!
//! `cargo bench -p aeloop-benches --bench versus -- [WORKLOAD]...` runs the workloads
//! named, or all of them. Part of a name, such as `timer`, stands for all that have it.
//! `depth` stands for every pipelined workload at every depth.
//!
//! With `--publish` ahead of the names it measures nothing. It puts those rows of the last run
//! into the tables, charts and CSV files of `docs/`, and leaves the other rows as they are.
//!
//! | Variable | Effect |
//! |---|---|
//! | `VERSUS_RUNTIMES=tokio,raw` | only these run beside aeloop |
//! | `VERSUS_ROUNDS=20` | every workload has this many rounds |
//! | `VERSUS_KEEP=/tmp/before` | copies this build's programs to that path, and beside it |
//! | `VERSUS_OTHER=/tmp/before` | the aeloop of a kept build runs too, as `aeloop-other` |

mod handler;
mod kv;
mod listener;
mod load;
mod micro;
mod mode;
#[path = "../process.rs"]
mod process;
mod programs;
mod report;
mod rounds;
mod runtimes;
mod servers;
mod subject;
mod workloads;

use std::env;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use programs::{OtherBuild, Program};
use report::Row;
use workloads::{Kind, Workload};

/// A kept build is asked for its workloads by provoking the message that has this.
const LIST_INTRODUCTION: &str = "there are: ";

fn target_folder() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn select(workloads: &mut Vec<Workload>, filters: &[String]) -> Result<(), String> {
    let names: Vec<_> = workloads.iter().map(|workload| workload.name.clone()).collect();
    let selects = |filter: &String, workload: &Workload| match filter.as_str() {
        "depth" => workload.family.is_some(),
        _ if names.contains(filter) => workload.name == *filter,
        _ => workload.name.contains(filter),
    };
    let filters: Vec<_> = filters.iter().map(|filter| filter.trim().to_lowercase()).collect();
    if let Some(unknown) =
        filters.iter().find(|filter| !workloads.iter().any(|known| selects(filter, known)))
    {
        let names = names.join(", ");
        return Err(format!("no workload matches {unknown:?}; {LIST_INTRODUCTION}{names}"));
    }
    workloads.retain(|workload| {
        filters.is_empty() || filters.iter().any(|filter| selects(filter, workload))
    });
    Ok(())
}

/// aeloop always stays, since every ratio is to it.
fn restrict_runtimes(workloads: &mut [Workload], list: &str) -> Result<(), String> {
    let list = list.to_lowercase();
    let wanted: Vec<_> = list.split([',', ' ']).filter(|name| !name.is_empty()).collect();
    let mut known: Vec<_> = workloads::all().into_iter().flat_map(|row| row.runtimes).collect();
    known.push(programs::OTHER);
    known.sort_unstable();
    known.dedup();
    if let Some(unknown) = wanted.iter().find(|name| !known.contains(name)) {
        return Err(format!("VERSUS_RUNTIMES has {unknown:?}; there are: {}", known.join(", ")));
    }
    for workload in workloads {
        workload.runtimes.retain(|runtime| *runtime == "aeloop" || wanted.contains(runtime));
    }
    Ok(())
}

fn build_programs(workloads: &[Workload]) -> Result<(), String> {
    let mut programs = vec![Program::Versus];
    for workload in workloads {
        programs.extend(workload.runtimes.iter().map(|runtime| workload.program(runtime)));
    }
    programs.sort_unstable();
    programs.dedup();
    programs.iter().try_for_each(|program| program.build())?;
    let Some(path) = setting("VERSUS_KEEP") else { return Ok(()) };
    programs.iter().try_for_each(|program| program.keep(&path))
}

fn compare(filters: &[String]) -> Result<(), String> {
    let mut workloads = workloads::all();
    select(&mut workloads, filters)?;
    if let Some(list) = setting("VERSUS_RUNTIMES") {
        restrict_runtimes(&mut workloads, &list)?;
    }
    if let Some(text) = setting("VERSUS_ROUNDS") {
        let rounds = text.parse().ok().filter(|&rounds| rounds > 0);
        let rounds = rounds.ok_or(format!("VERSUS_ROUNDS is {text:?}, not a positive number"))?;
        for workload in &mut workloads {
            workload.rounds = rounds;
        }
    }
    let other = setting("VERSUS_OTHER").map(OtherBuild::open).transpose()?;
    let is_kv = |workload: &Workload| matches!(workload.kind, Kind::Kv { .. });
    if workloads.iter().any(is_kv)
        && let Err(reason) = kv::find_redis()
    {
        eprintln!("skipping the kv workloads: {reason}");
        workloads.retain(|workload| !is_kv(workload));
    }
    build_programs(&workloads)?;

    let start = Instant::now();
    subject::move_to_load_core();
    let rows: Vec<Row> =
        workloads.into_iter().map(|workload| rounds::run(workload, other.as_ref())).collect();
    report::finish(&rows)?;
    eprintln!("wrote the results to {} after {:.0?}", target_folder().display(), start.elapsed());
    Ok(())
}

fn publish(filters: &[String]) -> Result<(), String> {
    let mut workloads = workloads::all();
    select(&mut workloads, filters)?;
    report::publish(&workloads)
}

/// Runs one runtime's side of a workload, in the process that is measured.
fn be_subject(name: &str, runtime: &str) {
    let runtime = mode::choose(runtime);
    match workloads::all().iter().find(|known| known.name == name).unwrap().kind {
        Kind::Micro(micro) => println!("{}", micro::run(micro, runtime)),
        Kind::Socket(traffic) | Kind::Memory(traffic) => servers::serve(traffic, runtime),
        Kind::Latency(_) => servers::computing::serve(runtime),
        Kind::CTimers | Kind::Kv { .. } => unreachable!("{name} has programs of its own"),
    }
}

fn main() -> ExitCode {
    process::raise_descriptor_limit(10_100);
    let arguments: Vec<String> =
        env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let result = match &arguments[..] {
        [flag, name, runtime] if flag == subject::FLAG => {
            be_subject(name, runtime);
            Ok(())
        }
        [flag, filters @ ..] if flag == "--publish" => publish(filters),
        filters => compare(filters),
    };
    if let Err(reason) = result {
        eprintln!("{reason}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
