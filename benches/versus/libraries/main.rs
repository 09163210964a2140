//! The servers of `versus` that need other people's libraries, or aeloop's bridge to tokio.
//! `versus` builds and starts this program.

// `cargo test` builds every example, on every system.
#[cfg(target_os = "linux")]
mod servers;

#[cfg(target_os = "linux")]
fn main() {
    servers::serve();
}

#[cfg(not(target_os = "linux"))]
fn main() {
    panic!("the benchmark runs only on Linux");
}
