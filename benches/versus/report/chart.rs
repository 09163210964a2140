//! Draws the ratios and the latencies, on logarithmic scales.

use std::fmt::Write;

use super::{Cell, Figure, Row, families, figure, latency};
use crate::workloads::{DEPTHS, Section};

const WIDTH: f64 = 760.0;
const BLUE: &str = "#2f6fb3";
const ORANGE: &str = "#c9701a";
const GREEN: &str = "#2c8a4b";
const PURPLE: &str = "#8a4fb0";
const COLOURS: [&str; 4] = [BLUE, ORANGE, GREEN, PURPLE];
const SMALL: &str = r#"font-size="11""#;
const BOLD: &str = r#"font-weight="bold""#;
const CENTRED: &str = r#"font-size="11" text-anchor="middle""#;

/// Text is kept apart, to be drawn over the shapes.
#[derive(Default)]
struct Canvas {
    shapes: String,
    labels: String,
}

impl Canvas {
    /// The keys take their colours from `COLOURS`, in order.
    fn titled(title: &str, keys: &[&str]) -> Self {
        let mut canvas = Self::default();
        canvas.label(16.0, 24.0, r#"font-size="15" font-weight="bold""#, title);
        let mut x = 16.0;
        for (key, colour) in keys.iter().zip(COLOURS) {
            canvas.label(x, 46.0, &format!(r#"fill="{colour}""#), &format!("■ {key}"));
            x += 28.0 + 7.0 * key.len() as f64;
        }
        canvas
    }

    fn label(&mut self, x: f64, y: f64, style: &str, text: &str) {
        writeln!(self.labels, r#"<text x="{x:.0}" y="{y:.0}" {style}>{text}</text>"#).unwrap();
    }

    fn line(&mut self, [from, to]: [(f64, f64); 2], colour: &str, width: u8) {
        let path = format!("M{:.1} {:.1}L{:.1} {:.1}", from.0, from.1, to.0, to.1);
        writeln!(self.shapes, r#"<path d="{path}" stroke="{colour}" stroke-width="{width}"/>"#)
            .unwrap();
    }

    fn grid_line(&mut self, ends: [(f64, f64); 2], ratio: f64) {
        self.line(ends, if ratio == 1.0 { "#555" } else { "#e2e2e2" }, 1);
    }

    fn finish(self, height: f64) -> String {
        let Self { shapes, labels } = self;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
             font-family=\"sans-serif\" font-size=\"13\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{shapes}{labels}</svg>\n"
        )
    }
}

/// A bar that would leave the scale stops at its end, and its label has the figure.
fn x_of(ratio: f64) -> f64 {
    330.0 + ratio.clamp(0.25, 40.0).log2() * 58.0
}

fn draw_bar(canvas: &mut Canvas, y: f64, colour: &str, row: &Row, rival: &Cell) {
    let ratio = row.ratio(rival);
    canvas.line([(x_of(1.0), y), (x_of(ratio.median), y)], colour, 11);
    let [low, high] = ratio.interval.unwrap_or([ratio.median; 2]);
    canvas.line([(x_of(low), y), (x_of(high), y)], "#111", 1);
    let text = format!("{}x {}", figure(ratio.median), rival.runtime);
    let style = format!(r#"{SMALL} fill="{colour}""#);
    canvas.label(x_of(high.max(1.0)) + 5.0, y + 4.0, &style, &text);
}

/// Returns the height that it took.
fn draw_workload(canvas: &mut Canvas, top: f64, row: &Row) -> f64 {
    let cheaper = |a: &&Cell, b: &&Cell| row.ratio(a).median.total_cmp(&row.ratio(b).median);
    let best = row.rivals().min_by(cheaper).filter(|best| best.runtime != "tokio");
    let bars = [(row.cell("tokio"), BLUE), (best, ORANGE)];
    let mut height = 6.0;
    for (rival, colour) in bars.into_iter().filter_map(|(rival, colour)| Some((rival?, colour))) {
        draw_bar(canvas, top + height + 3.0, colour, row, rival);
        height += 12.0;
    }
    let depth = row.workload.depth().map(|depth| format!(", {depth} deep")).unwrap_or_default();
    let height = f64::max(height, 18.0);
    canvas.label(24.0, top + height / 2.0 + 4.0, "", &format!("{}{depth}", row.workload.name));
    height
}

/// For each workload, aeloop against tokio and against its best rival.
pub fn overview(rows: &[Row]) -> String {
    let mut canvas = Canvas::titled(
        "Cost on another runtime, as a multiple of aeloop's",
        &["tokio, written the plain way", "the best rival, if another (left of 1x, aeloop loses)"],
    );
    let mut y = 56.0;
    let sections = rows.chunk_by(|first, second| first.workload.section == second.workload.section);
    for rows in sections.filter(|rows| rows[0].workload.section.is_in_overview()) {
        canvas.label(16.0, y + 20.0, BOLD, rows[0].workload.section.title());
        let (top, mut bars) = (y + 26.0, Canvas::default());
        y = rows.iter().fold(top, |y, row| y + draw_workload(&mut bars, y, row));
        for ratio in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0] {
            canvas.grid_line([(x_of(ratio), top), (x_of(ratio), y)], ratio);
            canvas.label(x_of(ratio), top - 6.0, CENTRED, &format!("{ratio}x"));
        }
        canvas.shapes += &bars.shapes;
        canvas.labels += &bars.labels;
    }
    canvas.label(16.0, y + 22.0, SMALL, "A thin black line is the 95% interval of the median.");
    canvas.finish(y + 34.0)
}

const PANELS_ACROSS: usize = 3;
const PANEL_WIDTH: f64 = 248.0;
const PANEL_HEIGHT: f64 = 240.0;

fn draw_family(canvas: &mut Canvas, (left, top): (f64, f64), name: &str, rows: &[&Row]) {
    let x_of = |depth: usize| left + 58.0 + (depth as f64).log2() * 26.0;
    let y_of = |ratio: f64| top + 162.0 - ratio.clamp(0.25, 64.0).log2() * 22.0;
    canvas.label(left + 36.0, top + 18.0, BOLD, name);
    for ratio in [0.25, 1.0, 4.0, 16.0, 64.0] {
        let y = y_of(ratio);
        canvas.grid_line([(left + 36.0, y), (left + PANEL_WIDTH - 14.0, y)], ratio);
        let style = format!(r#"{SMALL} text-anchor="end""#);
        canvas.label(left + 32.0, y + 4.0, &style, &format!("{ratio}x"));
    }
    for depth in DEPTHS {
        canvas.label(x_of(depth), top + 228.0, CENTRED, &format!("{depth} deep"));
    }
    for (runtime, colour, label_offset) in [("tokio", BLUE, -9.0), ("tokio-tuned", ORANGE, 17.0)] {
        let mut previous = None;
        for row in rows {
            let Some(ratio) = row.cell(runtime).map(|cell| row.ratio(cell)) else { continue };
            let (x, y) = (x_of(row.workload.depth().unwrap()), y_of(ratio.median));
            if let Some(previous) = previous.replace((x, y)) {
                canvas.line([previous, (x, y)], colour, 2);
            }
            canvas.line([(x - 3.0, y), (x + 3.0, y)], colour, 6);
            if let Some([low, high]) = ratio.interval {
                canvas.line([(x, y_of(low)), (x, y_of(high))], "#111", 1);
            }
            let style = format!(r#"{CENTRED} fill="{colour}""#);
            canvas.label(x, y + label_offset, &style, &format!("{}x", figure(ratio.median)));
        }
    }
}

/// For each pipelined workload, how the gain grows with the depth.
pub fn by_depth(rows: &[Row]) -> String {
    let mut canvas = Canvas::titled(
        "Cost on tokio as a multiple of aeloop's, by requests in flight on each connection",
        &["tokio, written the plain way", "tokio, batched by hand (below 1x, aeloop loses)"],
    );
    let families = families(rows);
    for (index, (name, rows)) in families.iter().enumerate() {
        let (column, line) = ((index % PANELS_ACROSS) as f64, (index / PANELS_ACROSS) as f64);
        let corner = (10.0 + column * PANEL_WIDTH, 60.0 + line * PANEL_HEIGHT);
        draw_family(&mut canvas, corner, name, rows);
    }
    canvas.finish(64.0 + families.len().div_ceil(PANELS_ACROSS) as f64 * PANEL_HEIGHT)
}

/// The runtimes of the chart of latency, and their keys.
const CURVES: [(&str, &str); 4] = [
    ("tokio", "tokio"),
    ("aeloop", "aeloop"),
    ("aeloop-early", "aeloop with flush_early"),
    ("aeloop-spin", "aeloop with spin_before_sleep"),
];

fn draw_latencies(canvas: &mut Canvas, left: f64, figure: Figure, rows: &[&Row]) {
    let rate = |row: &Row| f64::from(row.workload.arrivals().unwrap().per_second);
    let highest_rate = rows.iter().map(|row| rate(row)).fold(0.0, f64::max);
    let x_of = |row: &Row| left + 40.0 + rate(row) / highest_rate * 184.0;
    let y_of = |micros: f64| 370.0 - (micros.clamp(50.0, 3200.0) / 50.0).log2() * 46.0;
    for micros in [50, 100, 200, 400, 800, 1600, 3200] {
        let y = y_of(micros.into());
        canvas.line([(left + 40.0, y), (left + PANEL_WIDTH - 14.0, y)], "#e2e2e2", 1);
        let style = format!(r#"{SMALL} text-anchor="end""#);
        // A point that would leave the scale stops at its top.
        let text = if micros == 3200 { format!("{micros}+") } else { micros.to_string() };
        canvas.label(left + 36.0, y + 4.0, &style, &text);
    }
    for row in rows {
        canvas.label(x_of(row), 388.0, CENTRED, &(rate(row) / 1000.0).to_string());
    }
    for ((runtime, _), colour) in CURVES.into_iter().zip(COLOURS) {
        let mut previous = None;
        for row in rows {
            let Some(cell) = row.cell(runtime) else { continue };
            let (x, y) = (x_of(row), y_of(cell.median_of(figure)));
            if let Some(previous) = previous.replace((x, y)) {
                canvas.line([previous, (x, y)], colour, 2);
            }
            canvas.line([(x - 2.5, y), (x + 2.5, y)], colour, 5);
        }
    }
}

/// How latency grows with the rate of requests, in a panel for each of its figures.
pub fn by_load(rows: &[Row]) -> String {
    let title = "Latency in µs of a handler that computes for 50 µs, by load (lower is better)";
    let mut canvas = Canvas::titled(title, &CURVES.map(|(_, key)| key));
    let rows: Vec<_> = rows.iter().filter(|row| row.workload.section == Section::Rates).collect();
    for (column, (name, figure)) in latency::FIGURES.into_iter().enumerate() {
        let left = 10.0 + column as f64 * PANEL_WIDTH;
        canvas.label(left + 40.0, 80.0, BOLD, name);
        draw_latencies(&mut canvas, left, figure, &rows);
    }
    canvas.label(WIDTH / 2.0, 408.0, CENTRED, "thousands of requests a second");
    canvas.finish(420.0)
}
