//! A bounded soak: 10,000 connections with churn, resets and stalled readers, beside
//! a million timers and a million tasks. It fails on a wrong or lost byte, on a leak,
//! on memory that grows, and on a cost per operation that doubles with ten times the size.
//! It also fails if an eviction under the memory bound costs more among more connections.
//!
//! `cargo bench -p aeloop-benches --bench soak`

mod clients;
mod eviction;
#[path = "../process.rs"]
mod process;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::process::Command;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{env, fs};

use aeloop::net::{TcpListener, TcpStream};
use aeloop::time::{TimerId, sleep, timeout};
use aeloop::{EventLoop, Handle, Limits, Report};
use futures::AsyncWriteExt;
use rustix::time::{ClockId, clock_gettime};

const CONNECTIONS: usize = 10_000;
/// Timers, and tasks, for each connection.
const CROWD: usize = 100;
const ROUNDS: usize = 5;
const TIME_LIMIT: Duration = Duration::from_secs(60);
const PHASES: [&str; 3] = ["timer", "task", "connection"];

fn main() {
    process::raise_descriptor_limit(2 * eviction::MANY as u64 + 1000);
    if let [_, flag, address, count] = &env::args().collect::<Vec<_>>()[..]
        && flag == "--clients"
    {
        return clients::run(address.parse().unwrap(), count.parse().unwrap());
    }
    eviction::check();
    let [small, large] = [CONNECTIONS / 10, CONNECTIONS].map(soak);
    for (phase, (small, large)) in PHASES.into_iter().zip(small.into_iter().zip(large)) {
        println!(
            "{phase:>10}: {small:.0} ns each, {large:.0} ns at ten times the size: {:.2}x",
            large / small
        );
    }
    assert!(
        (0..PHASES.len()).all(|phase| large[phase] <= 2.0 * small[phase]),
        "a cost more than doubled"
    );
    println!("passed");
}

/// Returns the median CPU time of each of `PHASES`, per timer, task or connection.
fn soak(connections: usize) -> [f64; 3] {
    // Clients that reset lose replies, which is their own doing. They check the rest.
    let on_report = |report: &Report| assert!(matches!(report, Report::Unsent { .. }), "{report}");
    let el = EventLoop::builder()
        .limits(Limits::new().hard(256 << 10))
        .on_report(on_report)
        .build()
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    clients::shrink_buffers(&listener);
    let (address, mut from_a_task) = (listener.local_addr().unwrap().to_string(), false);
    let accepting = listener.on_accept(move |_, stream, _| {
        from_a_task = !from_a_task;
        if from_a_task {
            drop(aeloop::spawn(echo_in_a_task(stream)))
        } else {
            echo_in_callbacks(stream)
        }
    });
    accepting.unwrap();

    let holdings = || {
        let stats = el.stats();
        (
            stats.tasks,
            stats.timers,
            stats.watches,
            stats.buffered_bytes,
            fs::read_dir("/dev/fd").unwrap().count(),
        )
    };
    let (at_start, mut costs, mut memory) = (holdings(), Vec::new(), Vec::new());
    for number in 1..=ROUNDS {
        costs.push(round(&el, &address, connections));
        // SAFETY: it has no preconditions. How much freed memory glibc would keep varies by run.
        #[cfg(target_env = "gnu")]
        unsafe {
            libc::malloc_trim(0)
        };
        memory.push(process::resident_memory(std::process::id()));
        println!(
            "{connections} connections, round {number}: {} KiB resident",
            memory[number - 1] >> 10
        );
        assert_eq!(
            holdings(),
            at_start,
            "tasks, timers, watches, buffered bytes or descriptors leaked"
        );
    }
    // The allocator takes two rounds to settle.
    assert!(memory[ROUNDS - 1] <= memory[1] + memory[1] / 20 + (2 << 20), "memory keeps growing");
    [0, 1, 2].map(|phase| {
        costs.sort_by(|first, second| first[phase].total_cmp(&second[phase]));
        costs[ROUNDS / 2][phase]
    })
}

/// Adds the CPU time of `work`, in nanoseconds, to `account`.
fn charge<T>(account: &mut f64, work: impl FnOnce() -> T) -> T {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let start = now();
    let result = work();
    *account += (now() - start).as_nanos() as f64;
    result
}

fn round(el: &Handle, address: &str, connections: usize) -> [f64; 3] {
    let (crowd, [mut timer_cost, mut task_cost, mut connection_cost]) =
        (connections * CROWD, [0.0; 3]);
    let (fired, finished) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
    let timers = charge(&mut timer_cost, || arm_timers(el, crowd, &fired));
    let wakers = charge(&mut task_cost, || park_tasks(el, crowd, &finished));
    assert_eq!((el.stats().timers, el.stats().tasks), (crowd, crowd));

    charge(&mut connection_cost, || serve_clients(el, address, connections));

    charge(&mut timer_cost, || end_timers(el, timers));
    charge(&mut task_cost, || {
        el.block_on(async { wakers.into_iter().for_each(Waker::wake) });
        el.run_until_idle().unwrap();
    });
    assert_eq!((fired.get(), finished.get()), (crowd / 2, crowd));
    [timer_cost / crowd as f64, task_cost / crowd as f64, connection_cost / connections as f64]
}

fn arm_timers(el: &Handle, count: usize, fired: &Rc<Cell<usize>>) -> Vec<TimerId> {
    let mut rng = fastrand::Rng::with_seed(1);
    let arm = |_| {
        let fired = Rc::clone(fired);
        el.add_timer(Duration::from_millis(rng.u64(600_000..1_200_000)), move |_, _| {
            fired.set(fired.get() + 1);
            None
        })
    };
    (0..count).map(arm).collect()
}

/// Cancels half, and brings the other half forward to fire.
fn end_timers(el: &Handle, timers: Vec<TimerId>) {
    for pair in timers.chunks(2) {
        assert!(el.cancel_timer(pair[0]) && el.reset_timer(pair[1], Duration::ZERO));
    }
    el.run_until_idle().unwrap();
}

fn park_tasks(el: &Handle, count: usize, finished: &Rc<Cell<usize>>) -> Vec<Waker> {
    let wakers = Rc::new(RefCell::new(Vec::with_capacity(count)));
    for _ in 0..count {
        let (mut wakers, finished) = (Some(Rc::clone(&wakers)), Rc::clone(finished));
        el.spawn(poll_fn(move |cx| {
            let Some(wakers) = wakers.take() else {
                finished.set(finished.get() + 1);
                return Poll::Ready(());
            };
            wakers.borrow_mut().push(cx.waker().clone());
            Poll::Pending
        }));
    }
    el.run_until_idle().unwrap();
    wakers.take()
}

fn serve_clients(el: &Handle, address: &str, connections: usize) {
    let mut command = Command::new(env::current_exe().unwrap());
    let mut clients =
        command.args(["--clients", address, &connections.to_string()]).spawn().unwrap();
    let mut peak = 0;
    let served = el.block_on(timeout(TIME_LIMIT, async {
        while clients.try_wait().unwrap().is_none() || el.stats().watches > 1 {
            peak = peak.max(el.stats().watches);
            sleep(Duration::from_millis(5)).await;
        }
    }));
    clients.kill().unwrap();
    assert!(
        served.is_ok() && clients.wait().unwrap().success(),
        "the clients failed, or were not all served"
    );
    assert!(peak > connections, "only {peak} connections were open at once");
}

async fn echo_in_a_task(stream: TcpStream) -> std::io::Result<()> {
    let (mut read, mut write) = stream.into_split();
    let writer = write.writer();
    while read.consume_with(|data| writer.write_all(data).map(|()| data.len())).await? > 0 {
        write.drained().await?;
    }
    write.close().await
}

fn echo_in_callbacks(stream: TcpStream) {
    let conn = stream.on_data(|_, conn, data| {
        conn.write_all(data)?;
        if conn.is_full() {
            conn.pause_reading();
        }
        Ok(data.len())
    });
    conn.on_drain(|_, conn| conn.resume_reading());
}
