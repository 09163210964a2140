//! One to three connections, used in every way and from every place, against peers that stall,
//! finish and reset.
//!
//! A Unix socket delivers at once, so there every byte is accounted for. On TCP only the checks
//! that hold at any timing are made. The clock is manual, and jumps only when the loop is idle.

mod callbacks;
mod link;
pub mod peer;
mod relay;
mod tasks;
mod world;

use std::rc::Rc;
use std::time::Duration;

use aeloop::{Builder, EventLoop};
use fastrand::Rng;
use futures::FutureExt;

use super::each_seed;
use crate::common::{LATE, ms};
use peer::Family;
use world::{World, survive};

#[test]
fn unix_connections_account_for_every_byte_and_waiter() {
    each_seed(250, |builder, rng| run(builder, rng, Family::Unix));
}

#[test]
fn tcp_connections_keep_order_and_never_pass_a_part_for_the_whole() {
    each_seed(60, |builder, rng| run(builder, rng, Family::Tcp));
}

fn run(builder: Builder, rng: Rng, family: Family) {
    let (el, world) = World::new(builder, rng, family);
    for _ in 0..world.below(120) {
        world.refuel();
        match world.below(20) {
            0 => check_at_rest(&world),
            1..=5 => survive(|| world.take_turn()),
            _ => survive(|| world.act()),
        }
        check_totals(&world);
    }
    world.is_calm.set(true);
    if world.one_in(5) {
        cut_short(el, &world)
    } else {
        wind_down(el, &world)
    }

    for link in &world.links {
        link.peer.read_to_end();
        link.check_output();
        assert!(link.writer().with_fd(|_| Ok(())).is_err(), "a connection keeps its descriptor");
    }
    let missing = world.links.iter().map(|link| link.accepted.get() - link.peer.arrived()).sum();
    match family {
        Family::Unix => assert_eq!(world.lost.get(), missing, "bytes reported, and missing"),
        Family::Tcp => assert!(world.lost.get() <= missing, "bytes were reported, and arrived"),
    }
    assert_eq!(Rc::strong_count(&world), 1, "a handler or task was never dropped");
}

fn check_totals(world: &World) {
    let (stats, links) = (world.el.stats(), world.links.iter());
    assert_eq!(stats.buffered_bytes, links.clone().map(|link| link.writer().buffered()).sum());
    let most = links.clone().map(|link| link.unconsumed()).sum();
    // Callbacks close by themselves once both sides have finished.
    let open = links.filter(|link| !(link.peer.has_finished.get() && link.writer().is_closed()));
    let least = open.filter(|link| link.keeps_input()).map(|link| link.unconsumed()).sum();
    assert!((least..=most).contains(&stats.input_bytes), "{stats:?}: not {least} to {most}");
    world.check_bound();
}

/// An idle loop has left nothing undone.
fn check_at_rest(world: &Rc<World>) {
    world.come_to_rest();
    if world.family == Family::Unix {
        world.links.iter().for_each(|link| link.check_handlers_are_up_to_date());
        world.check_no_task_missed_its_wake();
    }
}

/// Both sides finish, and read all that there is.
fn wind_down(el: EventLoop, world: &Rc<World>) {
    let ends: Vec<_> = world.links.iter().map(|link| link.writer().closed()).collect();
    world.links.iter().for_each(|link| link.peer.finish());
    let mut idle_rounds = 0;
    while el.stats().watches + el.stats().tasks > 0 || world.links.iter().any(|it| it.has_owner()) {
        let progress = || (el.stats().task_polls, el.stats().events);
        let before = progress();
        let mut has_read = false;
        for link in &world.links {
            has_read |= link.peer.read(usize::MAX);
            link.wind_down_callbacks();
            world.wind_down_tasks(link);
        }
        world.refuel();
        el.turn().unwrap();
        if !has_read && progress() == before {
            idle_rounds += 1;
            assert!(idle_rounds < 10_000, "stranded: {:?}", el.stats());
            el.advance(ms(1));
            if world.family == Family::Tcp && idle_rounds > 20 {
                std::thread::sleep(ms(1));
            }
        }
    }
    assert!(ends.into_iter().all(|end| end.now_or_never().is_some()), "an end was never told");
    let stats = el.stats();
    assert_eq!((stats.buffered_bytes, stats.input_bytes), (0, 0));
    assert_eq!(stats.timers, world.timers.get(), "a connection left a timer");
    el.advance(LATE);
    el.run().unwrap();
}

/// The loop ends in the middle of everything.
fn cut_short(el: EventLoop, world: &Rc<World>) {
    let writers = || world.links.iter().map(|link| link.writer());
    let ends: Vec<_> = writers().map(|writer| (writer.closed(), writer.flushed())).collect();
    world.links.iter().for_each(|link| link.give_up_input());
    let lost_before = world.lost.get();
    assert_eq!(el.shutdown(Duration::ZERO).unwrap(), world.lost.get() - lost_before);
    for (closed, flushed) in ends {
        assert!(closed.now_or_never().and(flushed.now_or_never()).is_some(), "a waiter is left");
    }
    world.links.iter().for_each(|link| link.drop_owners());
}
