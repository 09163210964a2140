//! The result tables of `docs/performance.md`.

use std::iter::once;

use super::{Row, families, figure, latency};
use crate::programs::OTHER;
use crate::workloads::DEPTHS;

/// A rival below this is listed as a loss.
const LEVEL: f64 = 0.97;

pub struct Table {
    pub title: &'static str,
    /// Empty if the table has no lines.
    pub text: String,
}

impl Table {
    pub fn new(
        title: &'static str,
        headings: &[&str],
        align: &str,
        lines: Vec<Vec<String>>,
    ) -> Self {
        if lines.is_empty() {
            return Self { title, text: String::new() };
        }
        let (rule, headings) = (format!("{align}|").repeat(headings.len()), headings.join(" | "));
        let lines: String =
            lines.iter().map(|line| format!("| {} |\n", line.join(" | "))).collect();
        Self { title, text: format!("| Workload | {headings} |\n|---|{rule}\n{lines}") }
    }

    pub fn with_heading(&self) -> String {
        if self.text.is_empty() {
            return String::new();
        }
        format!("### {}\n\n{}\n", self.title, self.text)
    }
}

pub fn with_commas(value: f64) -> String {
    let mut text = figure(value);
    if value >= 999.5 {
        for place in (1..text.len()).rev().skip(2).step_by(3) {
            text.insert(place, ',');
        }
    }
    text
}

fn name(row: &Row) -> String {
    match row.workload.depth() {
        Some(depth) => format!("`{}`, {depth} deep", row.workload.name),
        None => format!("`{}`", row.workload.name),
    }
}

fn cost(row: &Row) -> String {
    let unit = row.workload.unit.split('/').next().unwrap();
    let unit = if unit == "us" { "µs" } else { unit.trim_start_matches("cpu-") };
    let spread = row.cells[0].spread().map(|spread| format!(" <sub>±{spread:.1}%</sub>"));
    format!("{} {unit}{}", with_commas(row.cells[0].median()), spread.unwrap_or_default())
}

fn ratio_or_blank(row: &Row, runtime: &str) -> String {
    row.cell(runtime).map(|cell| row.ratio(cell).markdown()).unwrap_or_default()
}

/// Every runtime that these rows have, with aeloop's first and tokio's next.
pub fn runtimes<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<&'static str> {
    let mut runtimes = Vec::new();
    for cell in rows.into_iter().flat_map(|row| &row.cells) {
        if !runtimes.contains(&cell.runtime) {
            runtimes.push(cell.runtime);
        }
    }
    runtimes.sort_by_key(|name| (!name.starts_with("aeloop"), !name.starts_with("tokio")));
    runtimes
}

pub fn headings(runtimes: &[&'static str]) -> Vec<&'static str> {
    runtimes.iter().map(|name| name.trim_start_matches("aeloop-")).collect()
}

fn section(rows: &[Row]) -> Table {
    let runtimes = runtimes(rows);
    let line = |row| {
        let ratios = runtimes[1..].iter().map(|runtime| ratio_or_blank(row, runtime));
        [name(row), cost(row)].into_iter().chain(ratios).collect()
    };
    let headings = headings(&runtimes);
    Table::new(rows[0].workload.section.title(), &headings, "--:", rows.iter().map(line).collect())
}

fn depths(rows: &[Row]) -> Table {
    let mut lines = Vec::new();
    for (family, members) in families(rows) {
        for runtime in ["tokio", "tokio-tuned"] {
            let at = |depth| {
                let row = members.iter().find(|row| row.workload.depth() == Some(depth));
                row.map(|row| ratio_or_blank(row, runtime)).unwrap_or_default()
            };
            lines.push(once(format!("`{family}`, {runtime}")).chain(DEPTHS.map(at)).collect());
        }
    }
    let headings = DEPTHS.map(|depth| format!("{depth} deep"));
    Table::new("By depth", &headings.each_ref().map(String::as_str), "--:", lines)
}

fn in_overview(rows: &[Row]) -> impl Iterator<Item = &Row> {
    rows.iter().filter(|row| row.workload.section.is_in_overview())
}

fn from_the_client(rows: &[Row]) -> Table {
    let line = |row: &Row| {
        let rival = row.cell("tokio").or_else(|| row.cell("raw"))?;
        let text = |value: Option<f64>| value.map_or("-".into(), with_commas);
        let pairs = row.cells[0].load_figures().into_iter().zip(rival.load_figures());
        let pairs = pairs.map(|(ours, theirs)| format!("{} / {}", text(ours), text(theirs)));
        Some(once(name(row)).chain(pairs).collect())
    };
    Table::new(
        "From the client's side",
        &[
            "Thousands a second",
            "p50, µs",
            "p99, µs",
            "System calls each",
            "Server busy, %",
            "Waits each",
        ],
        "--:",
        in_overview(rows).filter(|row| row.cells[0].has_load()).filter_map(line).collect(),
    )
}

pub fn losses(rows: &[Row]) -> Table {
    let line = |row: &Row| {
        let ahead = row.rivals().filter(|cell| row.ratio(cell).median < LEVEL);
        let ahead: Vec<_> =
            ahead.map(|cell| format!("{} {}", cell.runtime, row.ratio(cell).markdown())).collect();
        (!ahead.is_empty()).then(|| vec![name(row), ahead.join(", ")])
    };
    let heading = format!("Rivals below {LEVEL}x");
    Table::new("Losses", &[&heading], "---", in_overview(rows).filter_map(line).collect())
}

/// The cost of another build's aeloop over this one's.
pub fn other_build(rows: &[Row]) -> Table {
    let line = |row: &Row| {
        let ratio = row.ratio(row.cell(OTHER)?);
        let remark = if ratio.median < LEVEL { "this build is slower" } else { "" };
        Some(vec![name(row), ratio.markdown(), remark.to_owned()])
    };
    Table::new("The other build", &["other", ""], "--:", rows.iter().filter_map(line).collect())
}

/// The tables that have a heading of the same title in `docs/performance.md`.
pub fn results(rows: &[Row]) -> Vec<Table> {
    let sections = rows.chunk_by(|first, second| first.workload.section == second.workload.section);
    let sections = sections.filter(|rows| rows[0].workload.section.is_in_overview());
    let mut tables: Vec<_> = sections.map(section).collect();
    tables.extend([depths(rows), from_the_client(rows)]);
    tables.extend([latency::against_tokio(rows), latency::spinning(rows)]);
    tables.retain(|table| !table.text.is_empty());
    tables
}
