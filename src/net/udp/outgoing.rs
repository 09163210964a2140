//! The sending side of a `UdpSocket`: whether a datagram is queued, and waiting on the queue.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::UdpSocket;
use super::sender::Sender;
use crate::io::{Direction, Ticket, WaitQueue, Waiter};
use crate::sys::datagram;

/// Holds the socket's sender, if it has one. When this is dropped, the sender goes on until its
/// queue has left.
#[derive(Default)]
pub(super) struct SenderSlot(RefCell<Option<Rc<Sender>>>);

impl SenderSlot {
    pub(super) fn get(&self) -> Option<Rc<Sender>> {
        self.0.borrow().clone()
    }

    /// Returns the sender only if it has datagrams queued.
    pub(super) fn busy(&self) -> Option<Rc<Sender>> {
        self.get().filter(|sender| !sender.is_empty())
    }

    /// Sends what may be sent, and drops the sender if that leaves it empty.
    pub(super) fn release(&self) {
        let Some(sender) = self.get() else { return };
        sender.send();
        let released = self.0.borrow_mut().take_if(|sender| sender.is_empty());
        if let Some(sender) = released {
            sender.room_waiters.wake_all();
        }
    }
}

impl Drop for SenderSlot {
    fn drop(&mut self) {
        if let Some(sender) = self.0.take() {
            sender.finish();
        }
    }
}

/// A future's place in one of the sender's wait queues. It keeps that place until it is cleared
/// or dropped, so a send that is woken in vain stays first.
#[derive(Default)]
pub(super) struct Place(Cell<Option<(Rc<WaitQueue>, Ticket)>>);

impl Place {
    fn wait_in<T>(&self, queue: &Rc<WaitQueue>, cx: &Context<'_>) -> Poll<T> {
        let ticket = match self.0.take() {
            Some((known, ticket)) if Rc::ptr_eq(&known, queue) => ticket,
            // If the place was in another queue, that queue's sender has been released and has
            // woken all its waiters, so there is no old entry to remove.
            _ => queue.new_ticket(),
        };
        queue.insert(ticket, cx.waker());
        self.0.set(Some((Rc::clone(queue), ticket)));
        Poll::Pending
    }

    fn has_waited(&self) -> bool {
        let place = self.0.take();
        let has_waited = place.is_some();
        self.0.set(place);
        has_waited
    }

    /// Leaves the queue. If this future had been woken, it is now the next one's turn.
    fn clear(&self) {
        if let Some((queue, ticket)) = self.0.take()
            && !queue.remove(ticket)
        {
            queue.wake_first();
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.clear();
    }
}

impl UdpSocket {
    pub(super) fn has_barrier(&self) -> bool {
        self.el().config().output_barrier
    }

    /// Returns the sender, and makes one if the socket has none.
    pub(super) fn sender(&self) -> io::Result<Rc<Sender>> {
        if let Some(sender) = self.sender.get() {
            return Ok(sender);
        }
        let sender = Sender::new(self.el(), self.io.get_ref())?;
        sender.set_segmenting(self.is_segmenting.get());
        self.sender.0.replace(Some(Rc::clone(&sender)));
        Ok(sender)
    }

    /// An unbatched socket queues too while older datagrams are queued, to keep their order.
    fn is_queueing(&self) -> bool {
        self.is_batched.get() || self.sender.busy().is_some()
    }

    pub(super) async fn send_datagram(
        &self,
        buf: &[u8],
        peer: Option<SocketAddr>,
    ) -> io::Result<usize> {
        // Under the barrier, a datagram either waits for a commit here or is held in the queue.
        // One that has not waited here must be queued, even if batching ends in the meantime.
        let must_queue = self.has_barrier() && self.is_queueing();
        if self.has_barrier() && !must_queue {
            self.el().next_commit().await?;
        }
        let (waiter, place) = (self.io.waiter(Direction::Write), Place::default());
        poll_fn(|cx| self.poll_send_datagram(cx, (&waiter, &place), buf, peer, must_queue)).await
    }

    /// The `Waiter` waits for the kernel, and the `Place` for room in the queue.
    pub(super) fn poll_send_datagram(
        &self,
        cx: &mut Context<'_>,
        (waiter, place): (&Waiter, &Place),
        buf: &[u8],
        peer: Option<SocketAddr>,
        must_queue: bool,
    ) -> Poll<io::Result<usize>> {
        let sent = if must_queue || self.is_queueing() {
            if let Some(sender) = self.sender.get()
                && (sender.is_full() || (sender.is_room_promised.get() && !place.has_waited()))
            {
                return place.wait_in(&sender.room_waiters, cx);
            }
            waiter.poll_io(cx, || self.sender()?.push(buf, peer))
        } else {
            waiter.poll_io(cx, || match datagram::send_one(self.io.get_ref(), buf, peer) {
                Err(error) if datagram::is_full(&error) => Err(ErrorKind::WouldBlock.into()),
                result => result,
            })
        };
        if sent.is_ready() {
            place.clear();
        }
        sent
    }

    /// Waits until no datagram is queued.
    pub(super) async fn queue_emptied(&self) {
        let place = Place::default();
        poll_fn(|cx| {
            self.send_queued();
            match self.sender.busy() {
                Some(sender) => place.wait_in(&sender.progress_waiters, cx),
                None => Poll::Ready(()),
            }
        })
        .await;
    }

    /// Waits until the datagrams that are queued at this call have gone. Later ones may remain.
    pub(super) fn earlier_datagrams_sent(&self) -> impl Future<Output = ()> + use<> {
        self.send_queued();
        let pending = self.sender.busy().map(|sender| (sender.mark(), sender));
        let place = Place::default();
        poll_fn(move |cx| match &pending {
            Some((mark, sender)) if !sender.has_reached(*mark) => {
                place.wait_in(&sender.progress_waiters, cx)
            }
            _ => Poll::Ready(()),
        })
    }

    /// Sends what the barrier and the kernel allow of the queue, without waiting for the flush.
    pub(super) fn send_queued(&self) {
        if let Some(sender) = self.sender.busy() {
            sender.send_quietly();
        }
    }
}
