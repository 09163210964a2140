//! Writes rows to the two CSV files, and reads them back.

use std::fmt::Write;

use super::{Calls, Cell, Figure, Row, Sample, UnderLoad, figure};
use crate::workloads::{self, Workload};

/// A line for each runtime on each workload, with its medians.
pub fn summary(rows: &[Row]) -> String {
    let mut csv = String::from(
        "workload,runtime,median,unit,ratio,ratio_low,ratio_high,rounds,\
         thousands_per_second,p50_us,p99_us,system_calls,busy_percent,waits\n",
    );
    for row in rows {
        let Workload { name, unit, .. } = &row.workload;
        for cell in &row.cells {
            let (runtime, median, ratio) = (cell.runtime, cell.median(), row.ratio(cell));
            let bounds = ratio.interval.map(|[low, high]| format!("{low:.3},{high:.3}"));
            let (ratio, bounds) = (ratio.median, bounds.unwrap_or(",".into()));
            let load = cell.load_figures().map(|value| value.map(figure).unwrap_or_default());
            write!(csv, "{name},{runtime},{median:.2},{unit},{ratio:.3},{bounds},").unwrap();
            writeln!(csv, "{},{}", cell.samples.len(), load.join(",")).unwrap();
        }
    }
    csv
}

/// The units and figures of the lines that a workload has in the file of samples.
fn series(workload: &Workload) -> Vec<(&'static str, Figure)> {
    let mut series = vec![(workload.unit, Figure::Value)];
    if workload.arrivals().is_some() {
        series.extend([("p50-us", Figure::P50), ("p99-us", Figure::P99)]);
    }
    series
}

/// Every sample. Samples in the same place on their lines are of the same round.
pub fn samples(rows: &[Row]) -> String {
    let four_digits = |value: f64| {
        let decimals = 3.0 - value.abs().max(1.0).log10().floor();
        format!("{value:.*}", decimals as usize)
    };
    let mut csv = String::from("workload,runtime,unit,samples\n");
    for Row { workload, cells } in rows {
        for cell in cells {
            for (unit, figure) in series(workload) {
                let values = Vec::from_iter(cell.values(figure).into_iter().map(four_digits));
                writeln!(csv, "{},{},{unit},{}", workload.name, cell.runtime, values.join(" "))
                    .unwrap();
            }
        }
    }
    csv
}

/// Returns the rest of the line that begins with `fields`.
fn find<'a>(csv: &'a str, fields: &[&str]) -> Option<&'a str> {
    let start = fields.join(",") + ",";
    csv.lines().find_map(|line| line.strip_prefix(&start))
}

fn read_cell(
    workload: &Workload,
    runtime: &'static str,
    summary: &str,
    samples: &str,
) -> Option<Cell> {
    let values = |unit| -> Option<Vec<f64>> {
        let line = find(samples, &[&workload.name, runtime, unit])?;
        Some(line.split(' ').map(|value| value.parse().unwrap()).collect())
    };
    // The load's figures follow the median, the unit, the ratio, its interval and the rounds.
    let mut fields = find(summary, &[&workload.name, runtime])?.split(',').skip(6);
    let [thousands, p50, p99, all, busy, waits] =
        [(); 6].map(|()| fields.next()?.parse::<f64>().ok());

    // Where a figure has no line of samples, each round gets the median.
    let (each_p50, each_p99) = (values("p50-us"), values("p99-us"));
    let under_load = |round: usize| {
        Some(UnderLoad {
            per_second: thousands? * 1000.0,
            p50: each_p50.as_ref().map(|values| values[round]).or(p50)?,
            p99: each_p99.as_ref().map(|values| values[round]).or(p99)?,
            busy: busy?,
        })
    };
    let sample = |(round, value)| Sample { under_load: under_load(round), ..Sample::of(value) };
    let samples = values(workload.unit)?.into_iter().enumerate().map(sample).collect();
    Some(Cell { runtime, samples, calls: Calls { all, waits } })
}

/// The rows that the two files hold. Another build's aeloop is left out.
pub fn read(summary: &str, samples: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    for workload in workloads::all() {
        let cell = |&runtime| read_cell(&workload, runtime, summary, samples);
        let cells: Vec<_> = workload.runtimes.iter().filter_map(cell).collect();
        if !cells.is_empty() {
            rows.push(Row { workload, cells });
        }
    }
    rows
}
