//! Draws the CSV: for each workload, aeloop against tokio and against its best rival.

use std::fmt::Write;

const LEFT: f64 = 250.0;
const PER_DOUBLING: f64 = 75.0;
const TOP: f64 = 70.0;
const ROW: f64 = 34.0;
const COLOURS: [&str; 2] = ["#2f6fb3", "#d9822b"];

struct Record<'a> {
    workload: &'a str,
    runtime: &'a str,
    median: f64,
}

fn x_of(ratio: f64) -> f64 {
    LEFT + ratio.clamp(0.5, 40.0).log2() * PER_DOUBLING
}

pub fn from_csv(csv: &str) -> String {
    let parse = |line| {
        let fields: Vec<&str> = str::split(line, ',').collect();
        Record { workload: fields[0], runtime: fields[1], median: fields[2].parse().unwrap() }
    };
    let records: Vec<Record<'_>> = csv.lines().skip(1).map(parse).collect();
    let workloads: Vec<_> =
        records.chunk_by(|first, second| first.workload == second.workload).collect();
    let bottom = TOP + ROW * workloads.len() as f64;

    let mut shapes = String::new();
    let mut labels = String::new();
    let mut label = |x: f64, y: f64, style: &str, text: &str| {
        writeln!(labels, r#"<text x="{x:.0}" y="{y:.0}" {style}>{text}</text>"#).unwrap();
    };
    label(
        16.0,
        24.0,
        r#"font-size="15" font-weight="bold""#,
        "Cost on another runtime, as a multiple of aeloop's",
    );
    label(16.0, 46.0, &format!(r#"fill="{}""#, COLOURS[0]), "■ tokio, written the plain way");
    label(
        230.0,
        46.0,
        &format!(r#"fill="{}""#, COLOURS[1]),
        "■ the best of all rivals (left of 1x, aeloop loses)",
    );
    for ratio in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0] {
        let (x, colour) = (x_of(ratio), if ratio == 1.0 { "#333" } else { "#ddd" });
        writeln!(shapes, r#"<path d="M{x} {}V{bottom}" stroke="{colour}"/>"#, TOP - 6.0).unwrap();
        label(x, bottom + 16.0, r#"text-anchor="middle""#, &format!("{ratio}x"));
    }
    for (row, records) in workloads.iter().enumerate() {
        let (ours, top) = (&records[0], TOP + ROW * row as f64);
        let rivals = || records.iter().filter(|record| !record.runtime.starts_with("aeloop"));
        let tokio = rivals().find(|record| record.runtime == "tokio");
        let best = rivals().min_by(|first, second| first.median.total_cmp(&second.median));
        label(16.0, top + 17.0, "", ours.workload);
        for (bar, rival) in
            [tokio, best].into_iter().enumerate().filter_map(|(bar, rival)| Some((bar, rival?)))
        {
            let (ratio, y) = (rival.median / ours.median, top + 13.0 * bar as f64);
            let (x, colour) = (x_of(ratio), COLOURS[bar]);
            writeln!(shapes, r#"<path d="M{LEFT} {y}H{x:.1}v12H{LEFT}z" fill="{colour}"/>"#)
                .unwrap();
            label(
                x.max(LEFT) + 5.0,
                y + 10.0,
                r#"font-size="11""#,
                &format!("{ratio:.2}x {}", rival.runtime),
            );
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"760\" height=\"{}\" font-family=\"sans-serif\" \
         font-size=\"13\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{shapes}{labels}</svg>\n",
        bottom + 30.0
    )
}
