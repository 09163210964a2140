//! A queue of futures that wait on a connection. Unlike a half's one waker, it holds any number.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;

use futures_channel::oneshot::{self, Sender};

use super::Fault;

/// Each entry waits for a position in the output, and the entries are in that order. A dropped
/// sender completes its future with `Ok`.
#[derive(Default)]
pub(super) struct Waiters(VecDeque<(u64, Sender<Fault>)>);

impl Waiters {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a queue whose futures all complete together.
    pub(super) fn add(&mut self) -> impl Future<Output = io::Result<()>> + use<> {
        self.add_at(0)
    }

    pub(super) fn add_at(&mut self, position: u64) -> impl Future<Output = io::Result<()>> + use<> {
        if self.0.len() == self.0.capacity() {
            // Remove the futures that were dropped. Doubling the room keeps these sweeps rare.
            self.0.retain(|(_, sender)| !sender.is_canceled());
            self.0.reserve(self.0.len());
        }
        let (sender, receiver) = oneshot::channel();
        self.0.push_back((position, sender));
        async { receiver.await.map_or(Ok(()), |fault: Fault| Err(fault.error())) }
    }

    /// Takes out the entries whose position has been `reached`.
    pub(super) fn take_up_to(&mut self, reached: u64) -> Self {
        match self.0.partition_point(|&(position, _)| position <= reached) {
            all if all == self.0.len() => std::mem::take(self),
            some => Self(self.0.drain(..some).collect()),
        }
    }

    /// Empties `queue`, and then completes its futures, whose wakers may add to it again.
    #[inline]
    pub(super) fn complete_all(queue: &RefCell<Self>, fault: Option<Fault>) {
        if !queue.borrow().is_empty() {
            queue.take().complete(fault);
        }
    }

    /// Completes every future, with the error if there is a `fault`.
    pub(super) fn complete(self, fault: Option<Fault>) {
        for (_, sender) in self.0 {
            if let Some(fault) = fault {
                // This fails only if the future has been dropped.
                let _ = sender.send(fault);
            }
        }
    }
}
