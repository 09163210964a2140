//! BLPOP parks a client, never the loop. A task suits the wait, because any of three
//! things can end it: an element, the timeout, or a disconnect.

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::time::Duration;

use aeloop::net::{TcpStream, Writer};
use aeloop::time::timeout;
use futures::channel::oneshot;
use futures::future::select;

use crate::commands::{Arguments, Next};
use crate::db::{Db, End, Result};
use crate::reply::Reply;
use crate::request::float;
use crate::server::{ClientId, Server, Shared};

/// Tickets only grow, so the smallest in a queue came first.
type Ticket = u64;

#[derive(Default)]
pub struct Parked {
    waiters: HashMap<Ticket, Waiter>,
    queues: HashMap<Vec<u8>, BTreeSet<Ticket>>,
    last_ticket: Ticket,
}

struct Waiter {
    keys: Vec<Vec<u8>>,
    writer: Writer,
    served: oneshot::Sender<()>,
}

/// A client's place in the queues.
pub struct Wait {
    ticket: Ticket,
    timeout: Duration,
    served: oneshot::Receiver<()>,
}

pub fn blpop(server: &mut Server, id: ClientId, arguments: Arguments) -> Result<Next> {
    let (seconds, keys) = arguments.split_last().expect("the arity was checked");
    let timeout = match float(seconds).ok_or("ERR timeout is not a float or out of range")? {
        0.0 => Duration::MAX,
        ..0.0 => return Err("ERR timeout is negative".into()),
        seconds => Duration::try_from_secs_f64(seconds).or(Err("ERR timeout is out of range"))?,
    };
    for key in keys {
        if server.db.list(key)?.is_some() {
            pop_into(&mut server.db, key, &mut server.reply);
            return Ok(Next::Continue);
        }
    }

    let (parked, (sender, served)) = (&mut server.parked, oneshot::channel());
    parked.last_ticket += 1;
    let keys: Vec<Vec<u8>> = keys.iter().map(|key| key.to_vec()).collect();
    for key in &keys {
        parked.queues.entry(key.clone()).or_default().insert(parked.last_ticket);
    }
    let writer = server.clients[id].writer.clone();
    parked.waiters.insert(parked.last_ticket, Waiter { keys, writer, served: sender });
    Ok(Next::Park(Wait { ticket: parked.last_ticket, timeout, served }))
}

fn pop_into(db: &mut Db, key: &[u8], reply: &mut Reply) {
    reply.array(2).bulk(key);
    db.pop(key, End::Left, 1, |element| _ = reply.bulk(element));
}

impl Wait {
    /// Returns whether the client got its reply, rather than went away.
    pub async fn finish(self, shared: &Shared, stream: &mut TcpStream) -> bool {
        let _ = timeout(self.timeout, select(self.served, pin!(stream.peer_closed()))).await;
        // An element and the timeout can come in one turn, so ask the queues whether it was served.
        let Some(Waiter { writer, .. }) = shared.borrow_mut().parked.remove(self.ticket) else {
            return true;
        };
        !writer.is_peer_closed()
            && writer.write_all(Reply::default().null_array().as_bytes()).is_ok()
    }

    pub fn cancel(self, shared: &Shared) {
        shared.borrow_mut().parked.remove(self.ticket);
    }
}

impl Parked {
    pub fn count(&self) -> usize {
        self.waiters.len()
    }

    /// Hands a list's elements to those who wait for it, before any other command runs.
    pub fn serve(&mut self, db: &mut Db, key: &[u8]) {
        while let Some(&ticket) = self.queues.get(key).and_then(BTreeSet::first)
            && let Ok(Some(_)) = db.list(key)
        {
            // This asks the kernel, so it sees a disconnect that no poll has reported yet.
            if self.waiters[&ticket].writer.is_peer_closed() {
                self.leave_queue(key, ticket);
            } else if let Some(waiter) = self.remove(ticket) {
                let mut reply = Reply::default();
                pop_into(db, key, &mut reply);
                let _ = reply.send_to(&waiter.writer);
                let _ = waiter.served.send(());
            }
        }
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.waiters.remove(&ticket)?;
        waiter.keys.iter().for_each(|key| self.leave_queue(key, ticket));
        Some(waiter)
    }

    fn leave_queue(&mut self, key: &[u8], ticket: Ticket) {
        if self.queues.get_mut(key).is_some_and(|queue| queue.remove(&ticket) && queue.is_empty()) {
            self.queues.remove(key);
        }
    }
}
