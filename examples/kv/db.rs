//! The keys, their expiry, and the journal of changes that the log is made of.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem;
use std::time::{Duration, Instant, SystemTime};

use crate::reply::Reply;

/// The error is a whole Redis error, code first.
pub type Result<T = ()> = std::result::Result<T, Cow<'static, str>>;
/// Milliseconds since 1970.
pub type Millis = i64;

const WRONG_TYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";

pub enum Value {
    String(Vec<u8>),
    List(VecDeque<Vec<u8>>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Left,
    Right,
}

pub struct Entry {
    pub value: Value,
    pub expiry: Option<Millis>,
}

#[derive(Default)]
pub struct Db {
    entries: HashMap<Vec<u8>, Entry>,
    expiries: BTreeSet<(Millis, Vec<u8>)>,
    /// The time of the running command. It stays zero while the log loads, so that
    /// nothing expires then: the log has a DEL wherever a key did.
    pub now: Millis,
    /// The changes that are not in the log yet, if there is a log.
    pub journal: Option<Reply>,
    pub expired: u64,
    pub lazily_freed: u64,
}

impl Db {
    pub fn update_time(&mut self) {
        self.now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis;
    }

    pub fn record(&mut self, command: &str, arguments: &[&[u8]]) {
        if let Some(journal) = &mut self.journal {
            journal.array(1 + arguments.len()).bulk(command.as_bytes());
            arguments.iter().for_each(|argument| _ = journal.bulk(argument));
        }
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&mut self, key: &[u8]) -> Option<&mut Entry> {
        let is_due = |expiry: &Millis| *expiry < self.now;
        if self.expiries.first().is_some_and(|(first, _)| is_due(first))
            && self.entries.get(key)?.expiry.as_ref().is_some_and(is_due)
        {
            self.expire(key);
        }
        self.entries.get_mut(key)
    }

    pub fn string(&mut self, key: &[u8]) -> Result<Option<&mut Vec<u8>>> {
        match self.get(key).map(|entry| &mut entry.value) {
            None => Ok(None),
            Some(Value::String(string)) => Ok(Some(string)),
            Some(_) => Err(WRONG_TYPE.into()),
        }
    }

    /// A list is never empty.
    pub fn list(&mut self, key: &[u8]) -> Result<Option<&mut VecDeque<Vec<u8>>>> {
        match self.get(key).map(|entry| &mut entry.value) {
            None => Ok(None),
            Some(Value::List(list)) => Ok(Some(list)),
            Some(_) => Err(WRONG_TYPE.into()),
        }
    }

    /// This writes nothing to the journal, so the caller must.
    pub fn insert(&mut self, key: &[u8], value: Value) {
        let old = self.entries.insert(key.to_vec(), Entry { value, expiry: None });
        self.unlist(key, old.and_then(|entry| entry.expiry));
    }

    /// This writes nothing to the journal, so the caller must.
    pub fn set_expiry(&mut self, key: &[u8], expiry: Millis) {
        if let Some(entry) = self.entries.get_mut(key) {
            let old = entry.expiry.replace(expiry);
            self.unlist(key, old);
            self.expiries.insert((expiry, key.to_vec()));
        }
    }

    fn unlist(&mut self, key: &[u8], expiry: Option<Millis>) {
        if let Some(expiry) = expiry {
            self.expiries.remove(&(expiry, key.to_vec()));
        }
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Value> {
        let entry = self.entries.remove(key)?;
        self.unlist(key, entry.expiry);
        self.record("DEL", &[key]);
        Some(entry.value)
    }

    /// Takes up to `count` elements off a list.
    pub fn pop(&mut self, key: &[u8], end: End, count: usize, mut take: impl FnMut(&[u8])) {
        let Ok(Some(list)) = self.list(key) else { return };
        let next = || if end == End::Left { list.pop_front() } else { list.pop_back() };
        std::iter::from_fn(next).take(count).for_each(|element| take(&element));
        if list.is_empty() {
            self.remove(key);
        } else if count > 0 {
            let command = if end == End::Left { "LPOP" } else { "RPOP" };
            self.record(command, &[key, itoa::Buffer::new().format(count).as_bytes()]);
        }
    }

    /// Returns everything, for the caller to drop where it likes.
    pub fn clear(&mut self) -> impl Send + use<> {
        self.record("FLUSHALL", &[]);
        (mem::take(&mut self.entries), mem::take(&mut self.expiries))
    }

    /// Freeing a large value would stall the loop, so another thread does it.
    pub fn free_lazily(&mut self, garbage: impl Send + 'static) {
        self.lazily_freed += 1;
        aeloop::task::spawn_blocking(move || drop(garbage));
    }

    fn expire(&mut self, key: &[u8]) {
        self.remove(key);
        self.expired += 1;
    }

    /// Active expiry. What does not fit in the budget waits for the next tick.
    pub fn expire_some(&mut self, budget: Duration) {
        self.update_time();
        let start = Instant::now();
        while let Some((_, key)) = self.expiries.first().filter(|(expiry, _)| *expiry < self.now)
            && start.elapsed() < budget
        {
            self.expire(&key.clone());
        }
    }
}
