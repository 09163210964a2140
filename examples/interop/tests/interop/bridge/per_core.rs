//! How the example with an axum server on each core ends.

#[path = "../../../examples/axum_per_core.rs"]
#[expect(dead_code, reason = "the example's `main`")]
mod example;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::{self, Command};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::common::{in_child_process, ms, panic_text, with_time_limit};

const LOOPS: usize = 3;
const ANY_PORT: &str = "127.0.0.1:0";

#[test]
fn after_sigterm_it_finishes_its_requests_and_succeeds() {
    let test = || {
        let address = Mutex::new(ANY_PORT.to_owned());
        let serve = async |stop| example::serve(&address, stop).await;
        thread::scope(|scope| {
            let server = scope.spawn(|| example::on_threads(LOOPS, serve));
            while *address.lock().unwrap() == ANY_PORT {
                thread::sleep(ms(1));
            }
            let mut client = TcpStream::connect(&*address.lock().unwrap()).unwrap();
            // The first reply shows that the server has read both requests.
            let get = |delay| format!("GET /sleep/{delay} HTTP/1.1\r\nhost: x\r\n\r\n");
            client.write_all((get(0) + &get(500)).as_bytes()).unwrap();
            client.read_exact(&mut [0]).unwrap();

            let terminate = ["-c", r#"kill -TERM "$0""#, &process::id().to_string()];
            assert!(Command::new("sh").args(terminate).status().unwrap().success());
            assert!(io::read_to_string(client).unwrap().ends_with("slept 500 ms\n"));
            server.join().unwrap().unwrap();
        });
    };
    in_child_process(|| with_time_limit("the server".into(), test));
}

/// Serves on all loops but one, which calls `fail`.
fn run_with_one(fail: fn() -> io::Result<()>) -> io::Result<()> {
    let (address, has_failed) = (Mutex::new(ANY_PORT.to_owned()), AtomicBool::new(false));
    example::on_threads(LOOPS, async |stop| {
        if has_failed.swap(true, Ordering::Relaxed) {
            example::serve(&address, stop).await
        } else {
            fail()
        }
    })
}

#[test]
fn a_loop_that_fails_or_panics_stops_the_others_and_the_result_says_so() {
    let test = || {
        let error = run_with_one(|| Err(io::Error::other("broken"))).unwrap_err();
        assert_eq!(error.to_string(), "broken");
        assert!(panic_text(|| drop(run_with_one(|| panic!("broken")))).contains("a loop panicked"));
    };
    in_child_process(|| with_time_limit("the server".into(), test));
}
