//! The C library: programs in `capi/`, built with the system's C compiler, and Rust on their loop.

#![cfg(all(feature = "capi", not(mio_unsupported_force_poll_poll)))]

#[macro_use]
mod common;
#[path = "capi/bindings.rs"]
mod bindings;
#[path = "capi/callbacks.rs"]
mod callbacks;
#[path = "capi/fork.rs"]
mod fork;
#[path = "capi/handle.rs"]
mod handle;
#[cfg(target_os = "linux")]
#[path = "capi/programs.rs"]
mod programs;
#[path = "capi/settings.rs"]
mod settings;
