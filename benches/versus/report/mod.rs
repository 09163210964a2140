//! Samples, and the tables and files made of them.

mod chart;
mod csv;
mod latency;
mod markdown;
mod publish;
mod statistics;

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::target_folder;
use crate::workloads::Workload;
use markdown::Table;
pub use publish::publish;
pub use statistics::{median, quantile};

pub struct Sample {
    /// Lower is better.
    pub value: f64,
    pub under_load: Option<UnderLoad>,
    pub calls: Calls,
}

/// The system calls for each message, if they were counted.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub all: Option<f64>,
    /// Those that ask epoll for events.
    pub waits: Option<f64>,
}

/// One of the numbers in a sample.
#[derive(Clone, Copy)]
enum Figure {
    Value,
    PerSecond,
    P50,
    P99,
    Busy,
}

/// What the load saw.
#[derive(Clone, Copy)]
pub struct UnderLoad {
    pub per_second: f64,
    /// In microseconds, as is `p99`.
    pub p50: f64,
    pub p99: f64,
    /// The percentage of the time that the server ran. Far below 100, it waited for the load.
    pub busy: f64,
}

impl Sample {
    pub fn of(value: f64) -> Self {
        Self { value, under_load: None, calls: Calls::default() }
    }

    fn get(&self, figure: Figure) -> f64 {
        let under_load = || self.under_load.expect("the workload has no load");
        match figure {
            Figure::Value => self.value,
            Figure::PerSecond => under_load().per_second,
            Figure::P50 => under_load().p50,
            Figure::P99 => under_load().p99,
            Figure::Busy => under_load().busy,
        }
    }
}

/// One runtime on one workload.
pub struct Cell {
    pub runtime: &'static str,
    /// One for each round.
    pub samples: Vec<Sample>,
    pub calls: Calls,
}

impl Cell {
    pub fn new(runtime: &'static str) -> Self {
        Self { runtime, samples: Vec::new(), calls: Calls::default() }
    }

    fn values(&self, figure: Figure) -> Vec<f64> {
        self.samples.iter().map(|sample| sample.get(figure)).collect()
    }

    fn median_of(&self, figure: Figure) -> f64 {
        median(self.values(figure))
    }

    fn median(&self) -> f64 {
        self.median_of(Figure::Value)
    }

    fn has_load(&self) -> bool {
        self.samples[0].under_load.is_some()
    }

    /// Half the interquartile range, as a percentage of the median.
    fn spread(&self) -> Option<f64> {
        let values = &mut self.values(Figure::Value);
        let range = quantile(values, 0.75) - quantile(values, 0.25);
        (values.len() > 1).then(|| range / self.median().abs() * 50.0)
    }

    /// Thousands a second, p50, p99, system calls each, the busy percentage, and waits each.
    fn load_figures(&self) -> [Option<f64>; 6] {
        if !self.has_load() {
            return [None; 6];
        }
        [
            Some(self.median_of(Figure::PerSecond) / 1000.0),
            Some(self.median_of(Figure::P50)),
            Some(self.median_of(Figure::P99)),
            self.calls.all,
            Some(self.median_of(Figure::Busy)),
            self.calls.waits,
        ]
    }
}

/// A runtime's cost over aeloop's. Above 1, aeloop is ahead.
#[derive(Clone, Copy)]
struct Ratio {
    median: f64,
    interval: Option<[f64; 2]>,
}

impl Ratio {
    /// A virtual machine's speed can halve for seconds at a time, so a sample is compared only
    /// with the other's of the same round.
    fn of(figure: Figure, theirs: &Cell, ours: &Cell) -> Self {
        let pairs = theirs.values(figure).into_iter().zip(ours.values(figure));
        let ratios: Vec<_> = pairs.map(|(theirs, ours)| theirs / ours).collect();
        Self { median: median(ratios.clone()), interval: statistics::interval_of_median(ratios) }
    }

    fn markdown(self) -> String {
        let interval = self.interval_text().map(|interval| format!(" <sub>{interval}</sub>"));
        format!("{}x{}", markdown::with_commas(self.median), interval.unwrap_or_default())
    }

    fn interval_text(self) -> Option<String> {
        self.interval.map(|[low, high]| format!("{}–{}", figure(low), figure(high)))
    }
}

pub struct Row {
    pub workload: Workload,
    /// aeloop's is the first.
    pub cells: Vec<Cell>,
}

impl Row {
    fn cell(&self, runtime: &str) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.runtime == runtime)
    }

    fn rivals(&self) -> impl Iterator<Item = &Cell> {
        self.cells.iter().filter(|cell| !cell.runtime.starts_with("aeloop"))
    }

    fn ratio(&self, cell: &Cell) -> Ratio {
        Ratio::of(Figure::Value, cell, &self.cells[0])
    }
}

/// Three significant digits, or all the whole ones.
fn figure(value: f64) -> String {
    match value.abs() {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

pub fn print(row: &Row, took: Duration) {
    const HEADINGS: [&str; 10] = [
        "median", "spread", "ratio", "95%", "k/s", "p50 us", "p99 us", "syscalls", "busy %",
        "waits",
    ];
    let width = if row.cells[0].has_load() { HEADINGS.len() } else { 4 };
    let print_line = |name: &str, columns: Vec<Option<String>>| {
        print!("| {name:<22} |");
        for text in &columns[..width] {
            print!(" {:>9} |", text.as_deref().unwrap_or("-"));
        }
        println!();
    };
    let Workload { name, unit, rounds, .. } = &row.workload;
    println!("\n### {name} ({unit}; {rounds} rounds in {took:.1?})\n");
    print_line("runtime", HEADINGS.map(|heading| Some(heading.into())).into());
    println!("|------------------------|{}", "----------:|".repeat(width));
    for cell in &row.cells {
        let ratio = row.ratio(cell);
        let mut columns = vec![
            Some(figure(cell.median())),
            cell.spread().map(|spread| format!("±{spread:.1}%")),
            Some(format!("{}x", figure(ratio.median))),
            ratio.interval_text().filter(|_| cell.runtime != "aeloop"),
        ];
        columns.extend(cell.load_figures().map(|value| value.map(figure)));
        print_line(cell.runtime, columns);
    }
}

/// The name and the text of each CSV file and chart.
fn data_files(rows: &[Row]) -> [(&'static str, String); 5] {
    [
        ("versus.csv", csv::summary(rows)),
        ("samples.csv", csv::samples(rows)),
        ("versus.svg", chart::overview(rows)),
        ("depth.svg", chart::by_depth(rows)),
        ("latency.svg", chart::by_load(rows)),
    ]
}

fn write(folder: &Path, name: &str, text: &str) -> Result<(), String> {
    let path = folder.join(name);
    fs::write(&path, text).map_err(|error| format!("{}: {error}", path.display()))
}

/// Prints the tables that sum up several rows, and writes every table and chart to `target/`.
pub fn finish(rows: &[Row]) -> Result<(), String> {
    let other_build = markdown::other_build(rows);
    println!();
    for table in [&latency::against_tokio(rows), &latency::spinning(rows), &other_build] {
        print!("{}", table.with_heading());
    }
    let mut tables = markdown::results(rows);
    tables.extend([markdown::losses(rows), other_build]);
    write(
        target_folder(),
        "versus.md",
        &String::from_iter(tables.iter().map(Table::with_heading)),
    )?;
    for (name, text) in data_files(rows) {
        write(target_folder(), name, &text)?;
    }
    Ok(())
}

/// The rows of each family, from the shallowest.
fn families(rows: &[Row]) -> Vec<(&'static str, Vec<&Row>)> {
    let mut families: Vec<(_, Vec<&Row>)> = Vec::new();
    for row in rows {
        let Some(family) = row.workload.family else { continue };
        match families.iter_mut().find(|(name, _)| *name == family) {
            Some((_, members)) => members.push(row),
            None => families.push((family, vec![row])),
        }
    }
    for (_, members) in &mut families {
        members.sort_by_key(|row| row.workload.depth());
    }
    families
}
