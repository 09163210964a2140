//! `axum::serve` on both cores, which it shares with the load.

use std::net::TcpListener;
use std::thread;

use aeloop::compat;
use axum::Router;
use rustix::net::sockopt;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

const CORES: usize = 2;

/// Lets this thread, and those that it starts, run on the load's core too.
fn use_both_cores() {
    let mut cores = sched_getaffinity(None).unwrap();
    cores.set(std::env::var("VERSUS_LOAD_CORE").unwrap().parse().unwrap());
    sched_setaffinity(None, &cores).unwrap();
}

/// Runs a loop for each core. The address is printed once they all listen, so that the kernel
/// spreads the load's connections over them.
pub fn on_loops(router: &Router) {
    use_both_cores();
    thread::scope(|scope| {
        let (bound, addresses) = std::sync::mpsc::channel();
        let mut address = "127.0.0.1:0".parse().unwrap();
        for _ in 0..CORES {
            let bound = bound.clone();
            scope.spawn(move || {
                compat::tokio::run(async {
                    let listener = aeloop::net::TcpListener::bind_reuseport(address).unwrap();
                    sockopt::set_tcp_nodelay(&listener, true).unwrap();
                    bound.send(listener.local_addr().unwrap()).unwrap();
                    axum::serve(compat::axum::listener(listener), router.clone()).await.unwrap();
                });
            });
            address = addresses.recv().unwrap();
        }
        println!("{address}");
    });
}

pub fn on_tokio(listener: TcpListener, router: Router) {
    use_both_cores();
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(CORES).enable_all().build().unwrap().block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        axum::serve(listener, router).await.unwrap();
    });
}
