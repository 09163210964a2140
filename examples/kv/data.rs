//! The commands that need only the keys. Loading the log runs these too.

use std::collections::VecDeque;

use crate::commands::{Arguments, quoted, wrong_arity};
use crate::db::{Db, End, Millis, Result, Value};
use crate::reply::Reply;
use crate::request;

const SYNTAX: &str = "ERR syntax error";
/// Below these sizes, freeing a value is quicker than handing it to another thread.
const LARGE_LIST: usize = 64;
const LARGE_STRING: usize = 1 << 20;

pub fn integer(bytes: &[u8]) -> Result<i64> {
    Ok(request::integer(bytes).ok_or("ERR value is not an integer or out of range")?)
}

/// The time that an amount counts from, and the milliseconds in each of its steps.
type Unit = (Millis, i64);

fn expiry((base, scale): Unit, amount: i64) -> Option<Millis> {
    amount.checked_mul(scale)?.checked_add(base)
}

pub fn get(db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    match db.string(arguments[0])? {
        Some(value) => reply.bulk(value),
        None => reply.null(),
    };
    Ok(())
}

pub fn set(db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    let (key, value, mut options) = (arguments[0], arguments[1], arguments[2..].iter());
    let (mut must_exist, mut unit, mut amount) = (None, None, None);
    while let Some(option) = options.next() {
        let conflicts = match &option.to_ascii_uppercase()[..] {
            b"NX" => must_exist.replace(false) == Some(true),
            b"XX" => must_exist.replace(true) == Some(false),
            name => {
                let named = match name {
                    b"EX" => (db.now, 1000),
                    b"PX" => (db.now, 1),
                    b"PXAT" => (0, 1),
                    _ => return Err(SYNTAX.into()),
                };
                amount = options.next();
                amount.is_none() || *unit.get_or_insert(named) != named
            }
        };
        if conflicts {
            return Err(SYNTAX.into());
        }
    }
    let mut expires_at = None;
    if let (Some(unit), Some(amount)) = (unit, amount) {
        let amount = integer(amount)?;
        let time = expiry(unit, amount).filter(|_| amount > 0);
        expires_at = Some(time.ok_or("ERR invalid expire time in 'set' command")?);
    }
    if must_exist.is_some_and(|must_exist| must_exist != db.get(key).is_some()) {
        reply.null();
        return Ok(());
    }

    db.insert(key, Value::String(value.to_vec()));
    match expires_at {
        Some(time) => {
            db.set_expiry(key, time);
            db.record("SET", &[key, value, b"PXAT", time.to_string().as_bytes()]);
        }
        None => db.record("SET", &[key, value]),
    }
    reply.status("OK");
    Ok(())
}

/// INCR, and INCRBY, which libraries send for it.
pub fn incr(db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    let step = arguments.get(1).map_or(Ok(1), |step| integer(step))?;
    match db.string(arguments[0])? {
        Some(value) => {
            let next = integer(value)?.checked_add(step);
            let next = next.ok_or("ERR increment or decrement would overflow")?;
            itoa::Buffer::new().format(next).as_bytes().clone_into(value);
            reply.integer(next);
        }
        None => {
            db.insert(arguments[0], Value::String(step.to_string().into()));
            reply.integer(step);
        }
    }
    db.record(if arguments.len() == 1 { "INCR" } else { "INCRBY" }, arguments);
    Ok(())
}

pub fn exists(db: &mut Db, keys: Arguments, reply: &mut Reply) -> Result {
    reply.integer(keys.iter().filter(|key| db.get(key).is_some()).count());
    Ok(())
}

pub fn del(db: &mut Db, keys: Arguments, reply: &mut Reply) -> Result {
    let removed = keys.iter().filter(|key| db.get(key).is_some() && db.remove(key).is_some());
    reply.integer(removed.count());
    Ok(())
}

pub fn unlink(db: &mut Db, keys: Arguments, reply: &mut Reply) -> Result {
    let take = |key: &&[u8]| db.get(key).is_some().then(|| db.remove(key))?;
    let values: Vec<Value> = keys.iter().filter_map(take).collect();
    reply.integer(values.len());
    let is_large = |value: &Value| match value {
        Value::String(string) => string.len() >= LARGE_STRING,
        Value::List(list) => list.len() > LARGE_LIST,
    };
    if values.iter().any(is_large) {
        db.free_lazily(values);
    }
    Ok(())
}

pub fn expire(db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    expire_at((db.now, 1000), db, arguments, reply)
}

pub fn pexpireat(db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    expire_at((0, 1), db, arguments, reply)
}

fn expire_at(unit: Unit, db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    if let Some(option) = arguments.get(2) {
        return Err(format!("ERR Unsupported option {}", quoted(option)).into());
    }
    let time = expiry(unit, integer(arguments[1])?);
    let time = time.ok_or("ERR invalid expire time in 'expire' command")?;
    let key = arguments[0];
    let exists = db.get(key).is_some();
    if time <= db.now {
        db.remove(key);
    } else if exists {
        db.set_expiry(key, time);
        db.record("PEXPIREAT", &[key, time.to_string().as_bytes()]);
    }
    reply.integer(u8::from(exists));
    Ok(())
}

pub fn ttl(db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    reply.integer(match db.get(arguments[0]).map(|entry| entry.expiry) {
        None => -2,
        Some(None) => -1,
        Some(Some(time)) => (time - db.now).saturating_add(500) / 1000,
    });
    Ok(())
}

pub fn push(end: End, db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    let key = arguments[0];
    let extend = |list: &mut VecDeque<Vec<u8>>| {
        for element in arguments[1..].iter().map(|element| element.to_vec()) {
            if end == End::Left { list.push_front(element) } else { list.push_back(element) }
        }
        list.len()
    };
    reply.integer(db.list(key)?.map(extend).unwrap_or_else(|| {
        let mut list = VecDeque::new();
        let length = extend(&mut list);
        db.insert(key, Value::List(list));
        length
    }));
    db.record(if end == End::Left { "LPUSH" } else { "RPUSH" }, arguments);
    Ok(())
}

pub fn pop(end: End, db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    let count = match arguments {
        [_] => None,
        [_, count] => {
            let count = request::integer(count).and_then(|count| usize::try_from(count).ok());
            Some(count.ok_or("ERR value is out of range, must be positive")?)
        }
        _ => return Err(wrong_arity(if end == End::Left { "lpop" } else { "rpop" })),
    };
    match (db.list(arguments[0])?, count) {
        (None, None) => _ = reply.null(),
        (None, Some(_)) => _ = reply.null_array(),
        (Some(list), Some(count)) => _ = reply.array(count.min(list.len())),
        (Some(_), None) => {}
    }
    db.pop(arguments[0], end, count.unwrap_or(1), |element| _ = reply.bulk(element));
    Ok(())
}

pub fn llen(db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    reply.integer(db.list(arguments[0])?.map_or(0, |list| list.len()));
    Ok(())
}

pub fn dbsize(db: &mut Db, _: Arguments, reply: &mut Reply) -> Result {
    reply.integer(db.size());
    Ok(())
}

pub fn flushall(db: &mut Db, arguments: Arguments, reply: &mut Reply) -> Result {
    match arguments {
        [] => drop(db.clear()),
        [mode] if mode.eq_ignore_ascii_case(b"sync") => drop(db.clear()),
        [mode] if mode.eq_ignore_ascii_case(b"async") => {
            let everything = db.clear();
            db.free_lazily(everything);
        }
        _ => return Err(SYNTAX.into()),
    }
    reply.status("OK");
    Ok(())
}
