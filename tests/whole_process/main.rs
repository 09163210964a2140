//! What depends on the whole process: its descriptors, signals and threads, and `fork`. Each
//! test runs in a process of its own. The `process` feature's tests are in `children`.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod descriptors;
mod fork;
#[cfg(target_os = "linux")]
mod interrupts;
#[cfg(feature = "signal")]
mod signals;
mod sigpipe;
#[cfg(target_os = "linux")]
mod threads;
#[cfg(target_os = "linux")]
mod valgrind;
mod wakers;
