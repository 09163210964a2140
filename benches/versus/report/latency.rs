//! The tables of the open-loop rows. Their ratios are tokio's latency over each form of aeloop's.

use std::iter::once;

use super::markdown::{Table, headings, runtimes, with_commas};
use super::{Figure, Ratio, Row, figure};
use crate::workloads::Section;

pub const FIGURES: [(&str, Figure); 3] =
    [("p50", Figure::P50), ("mean", Figure::Value), ("p99", Figure::P99)];

fn ratio(row: &Row, runtime: &str, figure: Figure) -> Option<Ratio> {
    Some(Ratio::of(figure, row.cell("tokio")?, row.cell(runtime)?))
}

/// Over all three figures of the rows whose handlers compute.
fn geometric_mean(rows: &[&Row], runtime: &str) -> Option<f64> {
    let mut logarithms = Vec::new();
    for row in rows.iter().filter(|row| row.workload.arrivals().unwrap().computes()) {
        for (_, figure) in FIGURES {
            logarithms.push(ratio(row, runtime, figure)?.median.ln());
        }
    }
    let count = logarithms.len();
    (count > 0).then(|| (logarithms.iter().sum::<f64>() / count as f64).exp())
}

pub fn against_tokio(rows: &[Row]) -> Table {
    let rows: Vec<_> = rows.iter().filter(|row| row.workload.section == Section::Latency).collect();
    let mut forms = runtimes(rows.iter().copied());
    forms.retain(|runtime| runtime.starts_with("aeloop") && *runtime != "aeloop-spin");
    let mut lines = Vec::new();
    for row in &rows {
        let Some(tokio) = row.cell("tokio") else { continue };
        for (label, figure) in FIGURES {
            let name = format!("`{}`, {label}", row.workload.name);
            let latency = format!("{} µs", with_commas(tokio.median_of(figure)));
            let ratios = forms.iter().map(|form| ratio(row, form, figure));
            let ratios = ratios.map(|ratio| ratio.map(Ratio::markdown).unwrap_or_default());
            lines.push([name, latency].into_iter().chain(ratios).collect());
        }
    }
    if geometric_mean(&rows, "aeloop").is_some() {
        let means = forms.iter().map(|form| geometric_mean(&rows, form));
        let means = means.map(|mean| mean.map(|mean| format!("**{}x**", figure(mean))));
        let start = ["geometric mean of the rows that compute".to_owned(), String::new()];
        lines.push(start.into_iter().chain(means.map(Option::unwrap_or_default)).collect());
    }
    let headings: Vec<_> = once("tokio").chain(headings(&forms)).collect();
    Table::new(Section::Latency.title(), &headings, "--:", lines)
}

/// What spinning gains, and what it costs.
pub fn spinning(rows: &[Row]) -> Table {
    let line = |row: &Row| {
        let mut line = vec![format!("`{}`", row.workload.name)];
        for (_, figure) in FIGURES {
            line.push(ratio(row, "aeloop-spin", figure)?.markdown());
        }
        for runtime in ["aeloop-spin", "aeloop", "tokio"] {
            line.push(figure(row.cell(runtime)?.median_of(Figure::Busy)));
        }
        Some(line)
    };
    let headings = ["p50", "mean", "p99", "Busy with spin, %", "Without, %", "tokio, %"];
    Table::new("Spinning", &headings, "--:", rows.iter().filter_map(line).collect())
}
