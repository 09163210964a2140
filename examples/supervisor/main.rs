//! Keeps a program running: restarts it, kills it on a timeout, forwards signals to it, and
//! takes commands on standard input. `docs/process.md` is the guide.
//!
//! ```sh
//! cargo run --features process --example supervisor -- --timeout 5 sh -c 'date; sleep 60'
//! ```

mod options;
mod orders;

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use aeloop::process::{Child, Command};
use aeloop::signal::SignalKind;
use aeloop::time::sleep;
use futures::{FutureExt, Stream, StreamExt, select_biased};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpgid, kill_process_group};

use options::Options;
use orders::Order;

fn main() -> ExitCode {
    match run(lexopt::Parser::from_env()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("supervisor: {error}");
            ExitCode::FAILURE
        }
    }
}

pub fn run(arguments: lexopt::Parser) -> Result<(), Box<dyn Error>> {
    let options = Options::parse(arguments)?;
    aeloop::run(async {
        // Subscribe first, so that no signal can end the supervisor and leave the program behind.
        let orders = &mut orders::orders()?;
        // Failing to start is fatal only the first time. Later, an upgrade may be under way.
        let mut started = Ok(start(&options)?);
        loop {
            let next = match started {
                Ok(child) => supervise(child, &options, orders).await?,
                Err(error) => {
                    say(error);
                    Next::StartAfter(options.delay)
                }
            };
            started = match next {
                Next::Start => start(&options),
                Next::StartAfter(delay) if rest(delay, orders).await => start(&options),
                Next::StartAfter(_) | Next::Quit => return Ok(()),
            };
        }
    })
}

/// What follows the end of the program.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Start,
    /// `Duration::MAX` waits for an order.
    StartAfter(Duration),
    Quit,
}

fn start(options: &Options) -> Result<Child, String> {
    let child = Command::new(&options.program)
        .args(&options.arguments)
        .stdin(Stdio::null())
        // In a group of its own it gets Ctrl-C once, from us, and its children can be reached.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("cannot start {:?}: {error}", options.program))?;
    say(format_args!("started process {}", child.id().unwrap_or_default()));
    Ok(child)
}

/// Serves orders until the program has ended.
async fn supervise(
    mut child: Child,
    options: &Options,
    orders: &mut (impl Stream<Item = Order> + Unpin),
) -> io::Result<Next> {
    let id = child.id().unwrap_or_default();
    // This is the run's timeout at first, and the grace period once the program is asked to end.
    let mut deadline = sleep(options.timeout).fuse();
    let mut after_end = None;
    loop {
        let (signal, next) = select_biased! {
            status = child.wait().fuse() => {
                say(format_args!("process {id} ended ({})", status?));
                return Ok(after_end.unwrap_or(Next::StartAfter(options.delay)));
            }
            () = &mut deadline => match after_end {
                Some(next) => (Signal::KILL, next),
                None => {
                    say(format_args!("process {id} timed out"));
                    (Signal::TERM, Next::StartAfter(options.delay))
                }
            },
            order = orders.next().fuse() => match order.unwrap_or(Order::Quit) {
                Order::Interrupt(_) if after_end == Some(Next::Quit) => (Signal::KILL, Next::Quit),
                Order::Interrupt(signal) => (signal, Next::Quit),
                Order::Quit => (Signal::TERM, Next::Quit),
                Order::Stop => (Signal::TERM, Next::StartAfter(Duration::MAX)),
                Order::Restart => (Signal::TERM, Next::Start),
                Order::Start if after_end.is_some() => (Signal::TERM, Next::Start),
                Order::Start | Order::Status => {
                    let state = if after_end.is_some() { "ending" } else { "running" };
                    say(format_args!("process {id} is {state}"));
                    continue;
                }
                Order::Forward(kind) => {
                    match child.signal(kind) {
                        Ok(()) => say(format_args!("sent signal {}", kind.as_raw_value())),
                        Err(error) => say(format_args!("cannot send that signal: {error}")),
                    }
                    continue;
                }
                Order::Say(text) => {
                    say(text);
                    continue;
                }
            },
        };
        if after_end.is_none() {
            deadline = sleep(options.grace).fuse();
        }
        if after_end.is_none() || signal == Signal::KILL {
            signal_group(&child, signal);
        }
        after_end = after_end.filter(|&planned| planned == Next::Quit).or(Some(next));
    }
}

/// While a child has an id it has not been reaped, so the group's number is still its own.
fn signal_group(child: &Child, signal: Signal) {
    let Some(id) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) else { return };
    // The program may be outside its group, which may then be empty.
    let is_outside = getpgid(Some(id)) != Ok(id);
    if let Err(error) = kill_process_group(id, signal)
        && error != Errno::SRCH
    {
        say(format_args!("cannot signal the program's group: {error}"));
    }
    // A member of the group has had the signal, and only SIGKILL is harmless to get twice.
    if (is_outside || signal == Signal::KILL)
        && let Err(error) = child.signal(SignalKind::from_raw(signal.as_raw()))
    {
        say(format_args!("cannot signal the program: {error}"));
    }
}

/// Serves orders while nothing runs. Returns whether to start the program again.
async fn rest(delay: Duration, orders: &mut (impl Stream<Item = Order> + Unpin)) -> bool {
    let (mut pause, mut is_stopped) = (sleep(delay).fuse(), delay == Duration::MAX);
    loop {
        select_biased! {
            order = orders.next().fuse() => match order.unwrap_or(Order::Quit) {
                Order::Start | Order::Restart => return true,
                Order::Quit | Order::Interrupt(_) => return false,
                Order::Stop => (pause, is_stopped) = (sleep(Duration::MAX).fuse(), true),
                Order::Status if !is_stopped => say("the program is about to restart"),
                Order::Status | Order::Forward(_) => say("the program is not running"),
                Order::Say(text) => say(text),
            },
            () = &mut pause => return true,
        }
    }
}

/// One write, so that the program's output cannot split the line. A closed output is no
/// reason to stop supervising.
fn say(text: impl Display) {
    let _ = io::stdout().write_all(format!("supervisor: {text}\n").as_bytes());
}
