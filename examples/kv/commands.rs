//! The table of commands, and those that concern the connection or the server.

use std::borrow::Cow;
use std::time::Duration;

use crate::blocking::{self, Wait};
use crate::db::{Db, End, Result};
use crate::reply::Reply;
use crate::server::{ClientId, Server};
use crate::{data, pubsub, request};

/// What follows a command's name.
pub type Arguments<'a> = &'a [&'a [u8]];

/// What becomes of the connection after a command.
pub enum Next {
    Continue,
    Park(Wait),
    Close,
}

/// A command that fails has written no reply.
enum Run {
    Data(fn(&mut Db, Arguments, &mut Reply) -> Result),
    Server(fn(&mut Server, ClientId, Arguments) -> Result<Next>),
}

const ANY: usize = usize::MAX;

/// The name, and the fewest and most arguments.
static COMMANDS: &[(&str, usize, usize, Run)] = &[
    ("get", 1, 1, Run::Data(data::get)),
    ("set", 2, ANY, Run::Data(data::set)),
    ("incr", 1, 1, Run::Data(data::incr)),
    ("incrby", 2, 2, Run::Data(data::incr)),
    ("lpush", 2, ANY, Run::Data(|db, rest, reply| data::push(End::Left, db, rest, reply))),
    ("rpush", 2, ANY, Run::Data(|db, rest, reply| data::push(End::Right, db, rest, reply))),
    ("lpop", 1, ANY, Run::Data(|db, rest, reply| data::pop(End::Left, db, rest, reply))),
    ("rpop", 1, ANY, Run::Data(|db, rest, reply| data::pop(End::Right, db, rest, reply))),
    ("llen", 1, 1, Run::Data(data::llen)),
    ("del", 1, ANY, Run::Data(data::del)),
    ("unlink", 1, ANY, Run::Data(data::unlink)),
    ("exists", 1, ANY, Run::Data(data::exists)),
    ("expire", 2, ANY, Run::Data(data::expire)),
    ("pexpireat", 2, ANY, Run::Data(data::pexpireat)),
    ("ttl", 1, 1, Run::Data(data::ttl)),
    ("dbsize", 0, 0, Run::Data(data::dbsize)),
    ("flushall", 0, ANY, Run::Data(data::flushall)),
    ("blpop", 2, ANY, Run::Server(blocking::blpop)),
    ("publish", 2, 2, Run::Server(pubsub::publish)),
    ("subscribe", 1, ANY, Run::Server(pubsub::subscribe)),
    ("unsubscribe", 0, ANY, Run::Server(pubsub::unsubscribe)),
    ("ping", 0, 1, Run::Server(ping)),
    ("echo", 1, 1, Run::Server(echo)),
    ("quit", 0, ANY, Run::Server(quit)),
    ("reset", 0, 0, Run::Server(reset)),
    ("info", 0, ANY, Run::Server(info)),
    ("debug", 1, ANY, Run::Server(debug)),
    // What clients send on connecting.
    ("command", 0, ANY, Run::Server(command)),
    ("config", 1, ANY, Run::Server(config)),
    ("client", 1, ANY, Run::Server(client)),
    ("select", 1, 1, Run::Server(select)),
    // A web page can post to a local port, and its body must not run as commands.
    ("post", 0, ANY, Run::Server(|_, _, _| Ok(Next::Close))),
    ("host:", 0, ANY, Run::Server(|_, _, _| Ok(Next::Close))),
];

/// Runs a request, and leaves its reply in `server.reply`.
pub fn execute(server: &mut Server, id: ClientId, request: &[&[u8]]) -> Next {
    let Some((name, arguments)) = request.split_first() else { return Next::Continue };
    server.commands += 1;
    server.db.update_time();
    let result = look_up(name, arguments).and_then(|(name, run)| {
        let is_subscriber = !server.clients[id].channels.is_empty();
        if is_subscriber && !matches!(name, "subscribe" | "unsubscribe" | "ping" | "quit" | "reset")
        {
            let allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
            let message = format!("only {allowed} are allowed in this context");
            return Err(format!("ERR Can't execute '{name}': {message}").into());
        }
        match run {
            Run::Server(run) => return run(server, id, arguments),
            Run::Data(run) => run(&mut server.db, arguments, &mut server.reply)?,
        }
        if matches!(name, "lpush" | "rpush") {
            server.parked.serve(&mut server.db, arguments[0]);
        }
        Ok(Next::Continue)
    });
    result.unwrap_or_else(|error| {
        server.reply.error(&error);
        Next::Continue
    })
}

/// Runs a command from the log.
pub fn replay(db: &mut Db, request: &[&[u8]]) -> Result {
    let (name, arguments) = request.split_first().ok_or("an empty command")?;
    match look_up(name, arguments)? {
        (_, Run::Data(run)) => run(db, arguments, &mut Reply::default()),
        (name, Run::Server(_)) => Err(format!("'{name}' does not belong in a log").into()),
    }
}

fn look_up(name: &[u8], arguments: Arguments) -> Result<(&'static str, &'static Run)> {
    match COMMANDS.iter().find(|(known, ..)| name.eq_ignore_ascii_case(known.as_bytes())) {
        Some((name, min, max, run)) if (*min..=*max).contains(&arguments.len()) => Ok((name, run)),
        Some((name, ..)) => Err(wrong_arity(name)),
        None => {
            let first = arguments.iter().take(8).map(|text| format!("'{}' ", quoted(text)));
            let (name, first) = (quoted(name), first.collect::<String>());
            Err(format!("ERR unknown command '{name}', with args beginning with: {first}").into())
        }
    }
}

pub fn wrong_arity(name: &str) -> Cow<'static, str> {
    format!("ERR wrong number of arguments for '{name}' command").into()
}

/// The start of a client's text, for an error.
pub fn quoted(text: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&text[..text.len().min(128)])
}

/// Checks that the first argument is one of `known`, and returns those after it.
fn subcommand<'a>(arguments: Arguments<'a>, known: &[&str]) -> Result<Arguments<'a>> {
    match known.iter().any(|known| arguments[0].eq_ignore_ascii_case(known.as_bytes())) {
        true => Ok(&arguments[1..]),
        false => {
            let (name, known) = (quoted(arguments[0]), known.join(", "));
            Err(format!("ERR unknown subcommand '{name}'. There is only: {known}.").into())
        }
    }
}

fn ping(server: &mut Server, id: ClientId, arguments: Arguments) -> Result<Next> {
    match (server.clients[id].channels.is_empty(), arguments.first().copied()) {
        (true, None) => server.reply.status("PONG"),
        (true, Some(text)) => server.reply.bulk(text),
        (false, text) => server.reply.array(2).bulk(b"pong").bulk(text.unwrap_or_default()),
    };
    Ok(Next::Continue)
}

fn echo(server: &mut Server, _: ClientId, arguments: Arguments) -> Result<Next> {
    server.reply.bulk(arguments[0]);
    Ok(Next::Continue)
}

fn quit(server: &mut Server, _: ClientId, _: Arguments) -> Result<Next> {
    server.reply.status("OK");
    Ok(Next::Close)
}

/// A connection's only state in this server is its subscriptions, so only those are reset.
fn reset(server: &mut Server, id: ClientId, _: Arguments) -> Result<Next> {
    pubsub::leave_all(server, id);
    server.reply.status("RESET");
    Ok(Next::Continue)
}

fn info(server: &mut Server, _: ClientId, _: Arguments) -> Result<Next> {
    let el = aeloop::Handle::current();
    let stats = el.stats();
    let lines = [
        "# Server".into(),
        format!("multiplexing_api:{}", el.backend_name()),
        format!("connected_clients:{}", server.clients.len()),
        format!("blocked_clients:{}", server.parked.count()),
        format!("pubsub_channels:{}", server.channels.count()),
        format!("total_commands_processed:{}", server.commands),
        format!("expired_keys:{}", server.db.expired),
        format!("lazyfreed_objects:{}", server.db.lazily_freed),
        format!("aof_fsyncs:{}", server.aof.as_ref().map_or(0, |aof| aof.fsyncs)),
        "\r\n# Loop".into(),
        format!("turns:{}", stats.turns),
        format!("events:{}", stats.events),
        format!("task_polls:{}", stats.task_polls),
        format!("writes:{}", stats.writes),
        format!("sends:{}", stats.sends),
        format!("control_calls:{}", stats.control_calls),
        format!("tasks:{}", stats.tasks),
        format!("timers:{}", stats.timers),
        format!("watches:{}", stats.watches),
        format!("buffered_bytes:{}", stats.buffered_bytes),
        format!("busy_usec:{}", stats.busy.as_micros()),
        format!("idle_usec:{}\r\n", stats.idle.as_micros()),
    ];
    server.reply.bulk(lines.join("\r\n").as_bytes());
    Ok(Next::Continue)
}

/// Blocks the loop on purpose, so that the stall monitor has something to report.
fn debug(server: &mut Server, _: ClientId, arguments: Arguments) -> Result<Next> {
    let [seconds] = subcommand(arguments, &["SLEEP"])? else {
        return Err(wrong_arity("debug|sleep"));
    };
    let pause = request::float(seconds).and_then(|time| Duration::try_from_secs_f64(time).ok());
    std::thread::sleep(pause.ok_or("ERR value is not a valid number of seconds")?);
    server.reply.status("OK");
    Ok(Next::Continue)
}

/// redis-cli asks for the text of its hints, and copes with an empty reply.
fn command(server: &mut Server, _: ClientId, arguments: Arguments) -> Result<Next> {
    if !arguments.is_empty() {
        subcommand(arguments, &["DOCS"])?;
    }
    server.reply.array(0);
    Ok(Next::Continue)
}

fn config(server: &mut Server, _: ClientId, arguments: Arguments) -> Result<Next> {
    let names = subcommand(arguments, &["GET"])?;
    if names.is_empty() {
        return Err(wrong_arity("config|get"));
    }
    let mut settings =
        vec![("save", ""), ("appendonly", if server.aof.is_some() { "yes" } else { "no" })];
    settings.retain(|(key, _)| names.iter().any(|name| name.eq_ignore_ascii_case(key.as_bytes())));
    server.reply.array(2 * settings.len());
    for (key, value) in settings {
        server.reply.bulk(key.as_bytes()).bulk(value.as_bytes());
    }
    Ok(Next::Continue)
}

/// Client libraries send their names on connecting. No command reads them, so they are not kept.
fn client(server: &mut Server, _: ClientId, arguments: Arguments) -> Result<Next> {
    let is_name = arguments[0].eq_ignore_ascii_case(b"setname");
    let (what, value) = match (is_name, subcommand(arguments, &["SETINFO", "SETNAME"])?) {
        (true, [name]) => ("Client names".into(), name),
        (true, _) => return Err(wrong_arity("client|setname")),
        (false, [field, value]) => match &field.to_ascii_lowercase()[..] {
            b"lib-name" | b"lib-ver" => (quoted(field), value),
            _ => return Err(format!("ERR Unrecognized option '{}'", quoted(field)).into()),
        },
        (false, _) => return Err(wrong_arity("client|setinfo")),
    };
    if !value.iter().all(u8::is_ascii_graphic) {
        let rule = "cannot contain spaces, newlines or special characters";
        return Err(format!("ERR {what} {rule}.").into());
    }
    server.reply.status("OK");
    Ok(Next::Continue)
}

fn select(server: &mut Server, _: ClientId, arguments: Arguments) -> Result<Next> {
    if data::integer(arguments[0])? != 0 {
        return Err("ERR DB index is out of range".into());
    }
    server.reply.status("OK");
    Ok(Next::Continue)
}
