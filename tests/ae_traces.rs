//! Runs the scenarios recorded from Redis's `ae` (see `ae/trace-format.md`) on each
//! back end. `AE_TRACES=folder` runs that folder's `.trace` files instead.

mod common;
#[path = "ae/runner.rs"]
mod runner;

use std::path::PathBuf;
use std::{env, fs, panic};

#[test]
fn every_trace_matches_ae() {
    let own = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/ae/traces");
    let folder = env::var_os("AE_TRACES").map_or_else(own, PathBuf::from);
    let entries =
        fs::read_dir(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "trace"));
    paths.sort();
    assert!(!paths.is_empty(), "no .trace file in {}", folder.display());

    let mut failed = Vec::new();
    for path in &paths {
        for &backend in common::backends() {
            let name = format!("{} on {backend:?}", path.display());
            let text = fs::read_to_string(path).unwrap();
            let check =
                || common::with_time_limit(name.clone(), move || runner::check(&text, backend));
            if panic::catch_unwind(check).is_err() {
                failed.push(name);
            }
        }
    }
    println!("ran {} traces", paths.len());
    assert!(failed.is_empty(), "these traces differ from ae: {failed:#?}");
}

#[test]
fn a_trace_that_differs_fails() {
    let text = "timer t 0 T\nprocess time\n---\ntimer T\nprocessed 2\n";
    let message = common::panic_text(|| runner::check(text, Default::default()));
    assert!(message.contains("processed 1"), "{message}");
}

#[test]
fn line_ends_and_spacing_do_not_matter() {
    let text = "\r\n  # note\r\ntimer  t\t0 T \r\n\r\nprocess time\r\n--- \r\ntimer T\r\nprocessed 1\r\n\r\n";
    runner::check(text, Default::default());
}
