//! How tasks read: the calls that they poll, and their wait for input.

use std::future::poll_fn;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use super::{Offer, ReadTarget};
use crate::event_loop::Cost;
use crate::event_loop::guest::ReadEpoch;
use crate::stream::{Conn, Event, Waiters};
use crate::sys::{self, Events};

impl Conn {
    #[inline]
    pub(crate) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut (impl ReadTarget + ?Sized),
    ) -> Poll<io::Result<usize>> {
        self.el().tasks().budgeted(cx, Cost::SystemCall, |cx| {
            let length = if buffer.room() == 0 {
                Some(0)
            } else if self.input.is_in_use() {
                None
            } else if self.unconsumed() == 0 {
                self.recv(buffer)?
            } else {
                Some(self.show(&[], |data| buffer.copy_from(data)))
            };
            length.map_or_else(|| self.wait_for(cx, Events::READ), |length| Poll::Ready(Ok(length)))
        })
    }

    /// Starts a call of `consume_with`. It is shown the unconsumed input at once, even if the
    /// previous call consumed none of that input.
    #[inline]
    pub(crate) fn begin_consuming(&self) {
        self.input.was_refused.set(false);
    }

    #[inline]
    pub(crate) fn poll_consume_with(
        &self,
        cx: &mut Context<'_>,
        mut consume: impl FnMut(&[u8]) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut refusal = None;
            let consume = |data: &[u8]| {
                consume(data).unwrap_or_else(|error| {
                    refusal = Some(error);
                    0
                })
            };
            let offer = self.el().tasks().budgeted(cx, Cost::SystemCall, |cx| {
                let offer = if self.input.is_in_use() {
                    Offer::NothingNew
                } else if self.input.was_refused.get() || self.unconsumed() == 0 {
                    self.read_and_show(consume)?
                } else {
                    Offer::Consumed(self.show(&[], consume))
                };
                match offer {
                    Offer::NothingNew => self.wait_for::<io::Result<_>>(cx, Events::READ),
                    offer => Poll::Ready(Ok(offer)),
                }
            });
            if let Some(error) = refusal {
                return Poll::Ready(Err(error));
            }
            match ready!(offer)? {
                Offer::Consumed(0) | Offer::NothingNew => {
                    self.input.was_refused.set(true);
                    self.check_input_limit(self.unconsumed());
                }
                Offer::Consumed(bytes) => return Poll::Ready(Ok(bytes)),
                Offer::Eof => return Poll::Ready(self.unconsumed_at_eof().map_or(Ok(0), Err)),
            }
        }
    }

    pub(crate) async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.el().tasks().spend(Cost::SystemCall).await;
        loop {
            if let Some(length) = self.peek_now(buffer)? {
                return Ok(length);
            }
            self.wait_for_input().await?;
        }
    }

    /// For `peek` and `read_with`, of which several may wait at once. Returns false if no event
    /// has come, but the loop's last poll is stale, so that the caller should ask the kernel.
    pub(in crate::stream) async fn wait_for_input(&self) -> io::Result<bool> {
        let mut arrival = pin!(self.extra().input_waiters.borrow_mut().add());
        self.add_interest(Events::READ);
        let epoch = ReadEpoch::default();
        epoch.catch_up(self.el());
        poll_fn(|cx| match arrival.as_mut().poll(cx) {
            Poll::Pending if epoch.catch_up(self.el()) => Poll::Ready(Ok(false)),
            polled => polled.map_ok(|()| true),
        })
        .await
    }

    fn peek_now(&self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        if self.input.is_in_use() {
            return Ok(None);
        }
        let kept =
            self.extra.get().map_or(Ok(0), |extra| extra.in_buf.borrow().bytes().read(buffer))?;
        if kept == buffer.len() {
            return Ok(Some(kept));
        }
        // Always ask the kernel: a caller that wants more bytes may peek again before any event.
        self.input.is_worth_reading.set(true);
        let peek = || sys::socket::peek(self.socket.as_fd(), &mut buffer[kept..]);
        let length = self.receive(0, peek);
        if kept > 0 { Ok(Some(kept + length.ok().flatten().unwrap_or(0))) } else { length }
    }

    pub(crate) fn poll_peer_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.el().tasks().budgeted(cx, Cost::SystemCall, |cx| {
            let is_stale = self.input.catch_up(self.el());
            if self.state().is_peer_closed() || (is_stale && self.is_peer_closed()) {
                Poll::Ready(())
            } else {
                self.wait_for(cx, Events::PEER_CLOSED)
            }
        })
    }

    #[inline]
    fn wait_for<T>(&self, cx: &Context<'_>, event: Events) -> Poll<T> {
        self.reader.set(Some(cx.waker().clone()));
        self.add_interest(event);
        Poll::Pending
    }

    #[inline]
    fn add_interest(&self, event: Events) {
        // While another reader has the input, read interest would only make a nested turn spin.
        // `show` wakes this task when that reader has finished.
        if event == Events::READ && self.input.is_in_use() {
            return;
        }
        self.input.wants_data.update(|wanted| wanted || event == Events::READ);
        if !self.input.interest.get().contains(event) {
            self.input.interest.update(|interest| interest | event);
            self.sync_interest();
        }
    }

    #[inline]
    pub(in crate::stream) fn wake_readers(&self) {
        let reader = self.reader.take();
        if let Some(extra) = self.extra.get() {
            Waiters::complete_all(&extra.input_waiters, None);
        }
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    #[inline]
    pub(in crate::stream) fn note_input_events(&self, events: Events) {
        let input = &self.input;
        if events.contains(Events::PEER_CLOSED) {
            input.interest.update(|interest| interest - Events::PEER_CLOSED);
            self.apply(Event::PeerClosed);
        }
        if events.contains(Events::READ) {
            input.is_worth_reading.set(true);
            if !self.state().has_callbacks() {
                self.note_readable_for_tasks();
            }
        }
    }

    /// Wakes the waiting reader. If there is none, and nobody reads, the event would repeat for
    /// ever, so read interest is dropped. On a busy loop that waits until the tasks have had
    /// their chance: dropping it sooner would cost two `epoll_ctl` calls for each request.
    #[inline]
    fn note_readable_for_tasks(&self) {
        let (input, tasks) = (&self.input, self.el().tasks());
        let is_awaited = input.wants_data.take();
        if is_awaited {
            self.wake_readers();
        }
        match input.unread_event.get() {
            Some(mark) if !is_awaited => {
                if tasks.has_passed(mark) {
                    input.interest.update(|interest| interest - Events::READ);
                    self.sync_interest();
                }
            }
            _ => input.unread_event.set(Some(tasks.mark_queue())),
        }
    }
}
