//! The state that every callback and task shares.

use std::cell::RefCell;
use std::rc::Rc;

use slab::Slab;

use crate::aof::Aof;
use crate::blocking::Parked;
use crate::client::Client;
use crate::db::Db;
use crate::pubsub::Channels;
use crate::reply::Reply;

pub type Shared = Rc<RefCell<Server>>;
pub type ClientId = usize;

#[derive(Default)]
pub struct Server {
    pub db: Db,
    pub aof: Option<Aof>,
    pub clients: Slab<Client>,
    pub parked: Parked,
    pub channels: Channels,
    /// Reused for each reply.
    pub reply: Reply,
    pub commands: u64,
}

impl Server {
    pub fn new(db: Db, aof: Option<Aof>) -> Self {
        Self { db, aof, ..Self::default() }
    }

    /// Makes the changes so far durable. After one failure it always fails.
    pub fn commit(&mut self) -> Result<(), String> {
        match (&mut self.aof, &mut self.db.journal) {
            (Some(aof), Some(journal)) => aof.commit(journal),
            _ => Ok(()),
        }
    }

    pub fn remove_client(&mut self, id: ClientId) {
        for channel in self.clients.remove(id).channels {
            self.channels.leave(&channel, id);
        }
    }
}
