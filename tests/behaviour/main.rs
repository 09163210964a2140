//! The behaviour of the public API, a file per topic, each test on both back ends.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod async_io;
mod barrier;
mod blocking;
mod bound;
mod budget;
mod connecting;
mod connection;
mod copy;
mod deadlines;
mod fairness;
mod flush_early;
mod flushing;
mod half_close;
mod handler_calls;
mod handover;
mod held_at_shutdown;
mod host;
mod input;
mod insight;
mod join_set;
mod linger;
mod models;
mod output;
mod proxy;
mod raw_calls;
mod resets;
mod run;
mod sockets;
mod spin;
mod tasks;
mod teardown;
mod threads;
mod time;
mod turn;
mod udp;
mod unsent;
mod watch;
