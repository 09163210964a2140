//! Seeded random runs, checked against simple models. `AELOOP_SEEDS=N` runs more.

mod bound;
mod connection;
mod output;
mod reentrancy;
mod timers;

use aeloop::Builder;
use fastrand::Rng;

fn each_seed(usual: u64, run: fn(Builder, Rng)) {
    let seeds = std::env::var("AELOOP_SEEDS")
        .map_or(usual, |count| count.trim().parse().expect("AELOOP_SEEDS"));
    // The time limit is for a usual run, so a longer one is made of several.
    for first in (0..seeds).step_by(usual as usize) {
        crate::common::each_builder(move |builder| {
            for seed in first..seeds.min(first + usual) {
                let _on_failure = crate::common::on_drop(|| {
                    if std::thread::panicking() {
                        eprintln!("failed with seed {seed}");
                    }
                });
                run(builder.clone(), Rng::with_seed(seed));
            }
        });
    }
}
