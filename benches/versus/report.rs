//! Samples, their statistics, and the tables and CSV made of them.

use std::fmt::Write;

pub struct Sample {
    /// Lower is better.
    pub value: f64,
    pub per_second: Option<f64>,
    /// The median and the 99th percentile, in microseconds.
    pub latency: Option<[f64; 2]>,
    pub calls: Option<f64>,
}

impl Sample {
    pub fn of(value: f64) -> Self {
        Self { value, per_second: None, latency: None, calls: None }
    }
}

/// One runtime on one workload.
pub struct Cell {
    pub workload: &'static str,
    pub runtime: &'static str,
    pub unit: &'static str,
    pub samples: Vec<Sample>,
    pub calls: Option<f64>,
}

pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

pub fn median(mut values: Vec<f64>) -> f64 {
    quantile(&mut values, 0.5)
}

/// A virtual machine's speed can halve for seconds at a time, and plain medians would
/// then compare one runtime's slow samples with another's fast ones. This scales all
/// the samples of a round alike, so that each round has the pace of the median one.
pub fn even_out_rounds(cells: &mut [Cell]) {
    let pace = |round: usize| {
        let logs = cells.iter().map(|cell| cell.samples[round].value.ln());
        (logs.sum::<f64>() / cells.len() as f64).exp()
    };
    let paces: Vec<f64> = (0..cells[0].samples.len()).map(pace).collect();
    let usual = median(paces.clone());
    for (sample, pace) in cells.iter_mut().flat_map(|cell| cell.samples.iter_mut().zip(&paces)) {
        sample.value *= usual / pace;
    }
}

impl Cell {
    fn median_of(&self, field: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        self.samples.iter().map(field).collect::<Option<_>>().map(median)
    }

    fn values(&self) -> Vec<f64> {
        self.samples.iter().map(|sample| sample.value).collect()
    }

    fn median(&self) -> f64 {
        median(self.values())
    }

    /// Half the interquartile range, as a percentage of the median.
    fn spread(&self) -> f64 {
        let values = &mut self.values();
        (quantile(values, 0.75) - quantile(values, 0.25)) / self.median().abs() * 50.0
    }
}

fn figure(value: Option<f64>) -> String {
    match value {
        None => "-".into(),
        Some(value) if value.abs() < 10.0 => format!("{value:.2}"),
        Some(value) if value.abs() < 100.0 => format!("{value:.1}"),
        Some(value) => format!("{value:.0}"),
    }
}

fn print_row(columns: &[String]) {
    let (name, figures) = columns.split_first().unwrap();
    println!(
        "| {name:<16} |{}",
        figures.iter().fold(String::new(), |row, figure| format!("{row} {figure:>9} |"))
    );
}

/// Prints Markdown. A ratio above 1 means that aeloop, the first row, is ahead.
pub fn print_tables(cells: &[Cell]) {
    for cells in cells.chunk_by(|first, second| first.workload == second.workload) {
        let ours = &cells[0];
        let headings =
            ["runtime", "median", "spread", "ratio", "k/s", "p50 us", "p99 us", "syscalls"];
        let width = if ours.samples[0].latency.is_some() { headings.len() } else { 4 };
        println!("\n### {} ({})\n", ours.workload, ours.unit);
        print_row(&headings.map(String::from)[..width]);
        println!("|------------------|{}", "----------:|".repeat(width - 1));
        for cell in cells {
            let columns = [
                cell.runtime.into(),
                figure(Some(cell.median())),
                if cell.samples.len() > 1 {
                    format!("±{:.1}%", cell.spread())
                } else {
                    "-".into()
                },
                format!("{:.2}x", cell.median() / ours.median()),
                figure(cell.median_of(|sample| Some(sample.per_second? / 1000.0))),
                figure(cell.median_of(|sample| Some(sample.latency?[0]))),
                figure(cell.median_of(|sample| Some(sample.latency?[1]))),
                figure(cell.calls),
            ];
            print_row(&columns[..width]);
        }
    }
}

pub fn csv(cells: &[Cell]) -> String {
    let mut csv = String::from("workload,runtime,median,unit\n");
    for cell in cells {
        writeln!(csv, "{},{},{:.2},{}", cell.workload, cell.runtime, cell.median(), cell.unit)
            .unwrap();
    }
    csv
}
