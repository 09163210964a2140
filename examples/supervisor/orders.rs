//! What the supervisor is told to do, by typed lines and by signals.

use std::io;

use aeloop::signal::{SignalKind, signal};
use futures::io::BufReader;
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, Stream, StreamExt, stream};
use rustix::process::Signal;

const HELP: &str = "the commands are status, stop, start, restart, signal NAME, help and quit";
const LONGEST_LINE: usize = 1024;
const SIGNALS: [(&str, Signal); 11] = [
    ("hup", Signal::HUP),
    ("int", Signal::INT),
    ("quit", Signal::QUIT),
    ("kill", Signal::KILL),
    ("usr1", Signal::USR1),
    ("usr2", Signal::USR2),
    ("alrm", Signal::ALARM),
    ("term", Signal::TERM),
    ("stop", Signal::STOP),
    ("cont", Signal::CONT),
    ("winch", Signal::WINCH),
];

#[derive(Clone)]
pub enum Order {
    Status,
    Stop,
    Start,
    Restart,
    Forward(SignalKind),
    Quit,
    /// One of the signals that end the supervisor.
    Interrupt(Signal),
    Say(String),
}

/// The stream goes on after standard input has ended, because signals can still come.
pub fn orders() -> io::Result<impl Stream<Item = Order> + Unpin> {
    let forwarded = [Signal::HUP, Signal::USR1, Signal::USR2].map(|raw| (raw, forward(raw)));
    let ending = [Signal::INT, Signal::TERM, Signal::QUIT].map(|raw| (raw, Order::Interrupt(raw)));
    let mut sources = vec![typed().boxed_local()];
    for (raw, order) in forwarded.into_iter().chain(ending) {
        let deliveries = signal(SignalKind::from_raw(raw.as_raw()))?;
        sources.push(deliveries.map(move |()| order.clone()).boxed_local());
    }
    Ok(stream::select_all(sources))
}

fn forward(signal: Signal) -> Order {
    Order::Forward(SignalKind::from_raw(signal.as_raw()))
}

/// A stream keeps a half-read line when a wait for its next item is given up.
fn typed() -> impl Stream<Item = Order> {
    stream::unfold(Some(BufReader::new(aeloop::io::stdin())), async |input| {
        let mut input = input?;
        match next_order(&mut input).await {
            Ok(order) => Some((order?, Some(input))),
            Err(error) => Some((Order::Say(format!("cannot read commands: {error}")), None)),
        }
    })
}

async fn next_order(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Order>> {
    let mut is_too_long = false;
    loop {
        let mut line = Vec::new();
        let length = input.take(LONGEST_LINE as u64).read_until(b'\n', &mut line).await?;
        if length == LONGEST_LINE && !line.ends_with(b"\n") {
            is_too_long = true;
        } else if is_too_long {
            return Ok(Some(Order::Say(format!("that line is too long; {HELP}"))));
        } else if length == 0 || !line.trim_ascii().is_empty() {
            return Ok((length > 0).then(|| parse(&String::from_utf8_lossy(&line))));
        }
    }
}

fn parse(line: &str) -> Order {
    match line.to_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
        ["status"] => Order::Status,
        ["stop"] => Order::Stop,
        ["start"] => Order::Start,
        ["restart"] => Order::Restart,
        ["quit" | "exit"] => Order::Quit,
        ["help" | "?"] => Order::Say(HELP.into()),
        ["signal", ref rest @ ..] => parse_signal(rest).unwrap_or_else(|| {
            let names = SIGNALS.map(|(name, _)| name.to_uppercase()).join(", ");
            Order::Say(format!("signal takes a number, or one of {names}"))
        }),
        _ => Order::Say(format!("unknown command {:?}; {HELP}", line.trim())),
    }
}

fn parse_signal(words: &[&str]) -> Option<Order> {
    let [name] = words else { return None };
    let name = name.trim_start_matches('-');
    match SIGNALS.iter().find(|(known, _)| *known == name.strip_prefix("sig").unwrap_or(name)) {
        Some((_, signal)) => Some(forward(*signal)),
        None => name.parse().ok().map(SignalKind::from_raw).map(Order::Forward),
    }
}
