//! A broadcast chat over `async-tungstenite`, which takes aeloop's streams as they are.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;

use aeloop::net::TcpStream;
use async_tungstenite::tungstenite::Message;
use futures::channel::mpsc;
use futures::{StreamExt, TryStreamExt, future};

use crate::Result;

/// A member who falls this many messages behind is dropped from the room.
const BACKLOG: usize = 256;

/// Sends each member's messages to all members. Clones are the same room.
#[derive(Clone, Debug, Default)]
pub struct Room {
    members: Rc<RefCell<Vec<mpsc::Sender<Message>>>>,
}

impl Room {
    /// Answers the WebSocket handshake, and serves the member until it leaves.
    pub async fn admit(self, stream: TcpStream) -> Result {
        let (outgoing, mut incoming) = async_tungstenite::accept_async(stream).await?.split();
        let (member, backlog) = mpsc::channel(BACKLOG);
        self.members.borrow_mut().push(member);

        let hear = backlog.map(Ok).forward(outgoing);
        let speak = pin!(async {
            while let Some(message) = incoming.try_next().await? {
                if message.is_text() || message.is_binary() {
                    self.broadcast(&message);
                    // One read can bring more messages than a backlog holds, so let members send.
                    aeloop::task::yield_now().await;
                }
            }
            Ok(())
        });
        Ok(future::select(speak, hear).await.factor_first().0?)
    }

    fn broadcast(&self, message: &Message) {
        self.members.borrow_mut().retain_mut(|member| member.try_send(message.clone()).is_ok());
    }
}
