//! Publish and subscribe. A subscriber is a cloned `Writer`: no channel, and no task.

use std::collections::HashMap;
use std::rc::Rc;

use aeloop::Limits;
use aeloop::net::Writer;

use crate::client;
use crate::commands::{Arguments, Next};
use crate::db::Result;
use crate::server::{ClientId, Server};

/// A subscriber that stops reading is dropped once this much is unsent.
const SUBSCRIBER_LIMITS: Limits = client::LIMITS.hard(32 << 20);

#[derive(Default)]
pub struct Channels(HashMap<Vec<u8>, HashMap<ClientId, Writer>>);

impl Channels {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn leave(&mut self, channel: &[u8], id: ClientId) {
        if self.0.get_mut(channel).is_some_and(|all| all.remove(&id).is_some() && all.is_empty()) {
            self.0.remove(channel);
        }
    }
}

pub fn publish(server: &mut Server, _: ClientId, arguments: Arguments) -> Result<Next> {
    let (channel, reply) = (arguments[0], &mut server.reply);
    reply.array(3).bulk(b"message").bulk(channel).bulk(arguments[1]);
    // One copy serves every subscriber, however long the slowest takes.
    let message = Rc::<[u8]>::from(reply.as_bytes());
    let subscribers = server.channels.0.get(channel).into_iter().flat_map(HashMap::values);
    let receivers =
        subscribers.filter(|writer| writer.write_shared(message.clone()).is_ok()).count();
    reply.clear();
    reply.integer(receivers);
    Ok(Next::Continue)
}

pub fn subscribe(server: &mut Server, id: ClientId, channels: Arguments) -> Result<Next> {
    let client = &mut server.clients[id];
    client.writer.set_limits(SUBSCRIBER_LIMITS);
    for channel in channels {
        client.channels.insert(channel.to_vec());
        server.channels.0.entry(channel.to_vec()).or_default().insert(id, client.writer.clone());
        server.reply.array(3).bulk(b"subscribe").bulk(channel).integer(client.channels.len());
    }
    Ok(Next::Continue)
}

/// Ends a client's subscriptions without a reply for each.
pub fn leave_all(server: &mut Server, id: ClientId) {
    let client = &mut server.clients[id];
    for channel in std::mem::take(&mut client.channels) {
        server.channels.leave(&channel, id);
    }
    client.writer.set_limits(client::LIMITS);
}

pub fn unsubscribe(server: &mut Server, id: ClientId, named: Arguments) -> Result<Next> {
    let client = &mut server.clients[id];
    let channels: Vec<Vec<u8>> = match named {
        [] => client.channels.iter().cloned().collect(),
        _ => named.iter().map(|channel| channel.to_vec()).collect(),
    };
    if channels.is_empty() {
        server.reply.array(3).bulk(b"unsubscribe").null().integer(0);
    }
    for channel in &channels {
        client.channels.remove(channel);
        server.channels.leave(channel, id);
        server.reply.array(3).bulk(b"unsubscribe").bulk(channel).integer(client.channels.len());
    }
    if client.channels.is_empty() {
        client.writer.set_limits(client::LIMITS);
    }
    Ok(Next::Continue)
}
