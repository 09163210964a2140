//! The kv example against redis-server, under redis-benchmark.

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::report::Sample;
use crate::subject::Subject;
use crate::target_folder;

const TESTS: [&str; 5] = ["set", "get", "incr", "lpush", "lpop"];

pub fn prepare() -> Result<(), String> {
    for program in ["redis-server", "redis-benchmark"] {
        Command::new(program)
            .arg("--version")
            .output()
            .map_err(|error| format!("{program}: {error}"))?;
    }
    let mut build = Command::new(env!("CARGO"));
    let status =
        build.args(["build", "--release", "--package", "aeloop", "--example", "kv"]).status();
    status
        .is_ok_and(|status| status.success())
        .then_some(())
        .ok_or_else(|| "the example did not build".into())
}

pub fn sample(runtime: &str, pipeline: usize) -> Sample {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let port = address.port().to_string();
    let options = ["--port", &port, "--bind", "127.0.0.1"];
    let server = match runtime {
        "aeloop" => {
            Subject::spawn(Command::new(target_folder().join("release/examples/kv")).args(options))
        }
        _ => Subject::spawn(Command::new(runtime).args(options).args([
            "--save",
            "",
            "--dir",
            env!("CARGO_TARGET_TMPDIR"),
        ])),
    };
    let start = Instant::now();
    while TcpStream::connect(address).is_err() {
        assert!(start.elapsed() < Duration::from_secs(10), "{runtime} does not listen");
        std::thread::sleep(Duration::from_millis(5));
    }

    let requests = if pipeline == 1 { 10_000 } else { 100_000 };
    let cpu_before = server.cpu_time();
    let mut benchmark = Command::new("redis-benchmark");
    benchmark.args(["-h", "127.0.0.1", "-p", &port, "-q", "-t", &TESTS.join(",")]);
    let output = benchmark
        .args(["-n", &requests.to_string(), "-P", &pipeline.to_string()])
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Sample::of((server.cpu_time() - cpu_before).as_nanos() as f64 / (requests * TESTS.len()) as f64)
}
