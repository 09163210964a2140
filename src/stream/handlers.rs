//! A connection's callbacks, and which of them is called when.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use super::input::checked;
use super::{CloseCause, Conn, Event, Fault, Side};
use crate::event_loop::{Callback, Handle};
use crate::insight::Work;
use crate::sys::Events;
use crate::unwind::FirstPanic;

/// How many times in a row a data handler may consume nothing and set a successor, which is then
/// called at once. A handler that sets itself again on a partial request would otherwise loop.
const MAX_SUCCESSORS: u8 = 4;

type DataFn = dyn FnMut(&Handle, &[u8]) -> io::Result<usize>;
type NoticeFn = dyn FnMut(&Handle);
type CloseFn = dyn FnMut(&Handle, CloseCause);
type Slot<F> = Cell<Option<Rc<Callback<F>>>>;

#[derive(Default)]
pub(crate) struct Handlers {
    on_data: Slot<DataFn>,
    pub(crate) on_drain: Slot<NoticeFn>,
    pub(crate) on_eof: Slot<NoticeFn>,
    pub(crate) on_close: Slot<CloseFn>,
    /// The loop refers to a connection weakly, so one with callbacks owns itself.
    _keep_alive: Option<Rc<Conn>>,
    /// The error for `on_close`: the data handler returned it, or the peer closed with input
    /// unconsumed. Neither is a `Fault`, because the connection still closes gracefully.
    error: Cell<Option<io::Error>>,
    /// The data handler has yet to see the unconsumed input.
    has_unseen_input: Cell<bool>,
    is_drain_due: Cell<bool>,
    /// The connection is in the loop's queue of sources to dispatch without an event.
    is_injected: Cell<bool>,
    /// The connection is in the outbox's list of those to read first.
    is_listed_as_resumed: Cell<bool>,
    /// A turn nested in the data handler has had an event for this connection.
    has_nested_event: Cell<bool>,
    /// The low bits of the number of the last turn with a read.
    read_in_turn: Cell<u16>,
    /// The same for the last turn with a read, or in which unconsumed input was shown again.
    served_in_turn: Cell<u16>,
}

#[inline]
fn cloned<T: Clone>(cell: &Cell<Option<T>>) -> Option<T> {
    let value = cell.take();
    cell.set(value.clone());
    value
}

impl Conn {
    #[inline]
    pub(crate) fn handlers(&self) -> Option<Rc<Handlers>> {
        cloned(&self.handlers)
    }

    /// Cheaper than `handlers`, as it counts no reference. `f` must not run user code.
    #[inline]
    fn with_handlers<R>(&self, f: impl FnOnce(&Handlers) -> R) -> Option<R> {
        let handlers = self.handlers.take()?;
        let result = f(&handlers);
        self.handlers.set(Some(handlers));
        Some(result)
    }

    /// Whether input is unconsumed, or a reader further up the stack may yet leave some.
    fn may_have_input(&self) -> bool {
        self.unconsumed() > 0 || self.input.is_in_use()
    }

    /// Moves the connection from its two halves to callbacks.
    pub(crate) fn start_callbacks(&self, on_data: Rc<Callback<DataFn>>) {
        if self.el().is_closed() {
            return;
        }
        // A client usually sends its request as soon as it has connected. Reading before the
        // socket is registered lets a short connection end without ever being registered.
        let is_first_read_due = self.side == Side::Server
            && self.registration.interest().is_empty()
            && self.input.is_worth_reading()
            && !self.may_have_input();
        self.input.is_first_read_due.set(is_first_read_due);
        // Marking this turn as read puts the first read off until the next turn. A read that waited
        // for an event would come no sooner.
        let turn = self.el().turns() as u16;
        let read_in_turn = if is_first_read_due { turn } else { turn.wrapping_sub(1) };
        self.handlers.set(Some(Rc::new(Handlers {
            on_data: Cell::new(Some(on_data)),
            _keep_alive: self.me.upgrade(),
            has_unseen_input: Cell::new(self.may_have_input()),
            read_in_turn: Cell::new(read_in_turn),
            served_in_turn: Cell::new(read_in_turn),
            ..Handlers::default()
        })));
        self.apply(Event::ToCallbacks);
    }

    /// Moves the connection from callbacks to two halves. Returns the old handlers, to be
    /// dropped once the halves exist.
    pub(crate) fn stop_callbacks(&self) -> io::Result<Option<Rc<Handlers>>> {
        let refuse = |message| Err(io::Error::new(ErrorKind::NotConnected, message));
        match self.state() {
            state if state.is_closing() || state.is_over() => {
                self.check_fault().and(refuse("the connection is closed"))
            }
            state if state.has_callbacks() => Ok(self.take_handlers(Event::ToHalves)),
            _ => refuse("the connection already belongs to a stream"),
        }
    }

    pub(super) fn take_handlers(&self, event: Event) -> Option<Rc<Handlers>> {
        let handlers = self.handlers.take()?;
        self.apply(event);
        Some(handlers)
    }

    pub(crate) fn set_data_handler(&self, handler: Rc<Callback<DataFn>>) {
        let Some(handlers) = self.handlers() else { return };
        let _replaced = handlers.on_data.replace(Some(handler));
        handlers.has_unseen_input.set(self.may_have_input());
        self.refresh();
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.apply_if_it_changes_state(Event::PauseReading(is_paused));
    }

    pub(crate) fn pause_when_full(&self, on: bool) {
        self.apply_if_it_changes_state(Event::PauseWhenFull(on));
    }

    /// Handlers often repeat these calls for every request, which should cost next to nothing.
    fn apply_if_it_changes_state(&self, event: Event) {
        let mut state = self.state();
        state.on(event);
        if state != self.state() {
            self.apply(event);
        }
    }

    pub(super) fn show_input_again(&self) {
        if let Some(handlers) = self.handlers() {
            handlers.has_unseen_input.set(self.may_have_input());
        }
    }

    pub(super) fn note_drained(&self) {
        if let Some(handlers) = self.handlers() {
            handlers.is_drain_due.set(cloned(&handlers.on_drain).is_some());
        }
    }

    /// Makes the next file step read this connection before it dispatches any event. Otherwise a
    /// publisher whose event comes first could fill this connection's output in every turn, and so
    /// pause it before it is ever read.
    pub(super) fn list_as_resumed(&self) {
        if let Some(handlers) = self.handlers()
            && !handlers.is_listed_as_resumed.replace(true)
        {
            let turn = self.el().turns();
            let turns_waited = (turn as u16).wrapping_sub(handlers.served_in_turn.get());
            let last_served = turn.saturating_sub(turns_waited.into());
            self.el().outbox().add_resumed(self.me.clone(), last_served);
        }
    }

    /// Whether a turn nested in the data handler would spin on input that it cannot deliver.
    #[inline]
    pub(super) fn would_spin_on_input(&self) -> bool {
        self.input.is_in_use()
            && self.handlers().is_some_and(|handlers| handlers.has_nested_event.get())
    }

    /// Whether a handler has to be called without any event. The answer is derived from the
    /// state each time, so that no pause or panic can lose a call.
    #[inline]
    pub(super) fn has_call_due(&self) -> bool {
        let state = self.state();
        let is_due = |handlers: &Handlers| {
            let has_input = handlers.has_unseen_input.get() || state.has_stopped();
            state.is_over()
                || state.is_eof_due()
                || self.input.is_first_read_due.get()
                || (has_input && state.shows_input())
                || handlers.due_drain().is_some()
        };
        !self.input.is_in_use() && self.with_handlers(is_due).unwrap_or(false)
    }

    /// Has `run_handlers` called in the next file step, whether or not the socket is ready.
    pub(super) fn run_handlers_soon(&self) {
        if self.el().is_closed() {
            drop(self.take_handlers(Event::CallbacksDropped));
        } else if self.handlers().is_some_and(|handlers| !handlers.is_injected.replace(true)) {
            self.el().inject(self.me.clone());
        }
    }

    /// Calls the handlers that are due. Any of them may hand the connection to a task, so each
    /// step looks the handlers up again.
    pub(super) fn run_handlers(&self, events: Events) {
        let Some(handlers) = self.handlers() else { return };
        if events.is_empty() {
            if self.is_first_read_early(&handlers) {
                return self.el().inject(self.me.clone());
            }
            handlers.is_injected.set(false);
        }
        handlers.is_listed_as_resumed.set(false);
        handlers.has_nested_event.set(self.input.is_in_use());
        scopeguard::defer! {
            self.input.is_first_read_due.set(false);
            self.refresh();
        }
        if self.input.is_in_use() {
            return;
        }
        if self.state().shows_input() && handlers.has_unseen_input.take() && self.unconsumed() > 0 {
            handlers.served_in_turn.set(self.el().turns() as u16);
            self.show(&[], |data| self.call_data_handler(data));
        }
        // There is one read per turn. Level triggering reports the rest in the next.
        let (state, turn) = (self.state(), self.el().turns() as u16);
        let may_be_readable = events.contains(Events::READ)
            || state.has_stopped()
            || self.input.is_first_read_due.get();
        if state.reads_for_callbacks()
            && may_be_readable
            && handlers.read_in_turn.replace(turn) != turn
        {
            handlers.served_in_turn.set(turn);
            // If the read fails, the fault has been recorded.
            let _ = self.read_and_show(|data| self.call_data_handler(data));
        }
        if self.state().is_eof_due() {
            self.deliver_eof();
        }
        if self.state().awaits_resume() {
            self.wait_for_resume();
        }
        if self.state().is_over() { self.deliver_close() } else { self.deliver_drain() }
    }

    /// Whether an injected call has come too soon: it is for the first read, which waits for the
    /// next turn.
    fn is_first_read_early(&self, handlers: &Handlers) -> bool {
        self.input.is_first_read_due.get()
            && handlers.read_in_turn.get() == self.el().turns() as u16
            && self.state().reads_for_callbacks()
    }

    /// The data handler, if it may be called now.
    #[inline]
    fn data_handler(&self) -> Option<Rc<Callback<DataFn>>> {
        if !self.state().shows_input() {
            return None;
        }
        self.with_handlers(|handlers| cloned(&handlers.on_data))?
    }

    /// Calls the handler for as long as it makes progress.
    fn call_data_handler(&self, data: &[u8]) -> usize {
        let (mut rest, mut successors) = (data, 0);
        while !rest.is_empty()
            && let Some(handler) = self.data_handler()
            && let Some(result) =
                handler.call(self.el(), Work::Handler, |handler| handler(self.el(), rest))
        {
            match result {
                Ok(0) => match self.data_handler() {
                    Some(next) if !Rc::ptr_eq(&next, &handler) && successors < MAX_SUCCESSORS => {
                        successors += 1;
                    }
                    Some(_) => {
                        self.check_input_limit(rest.len());
                        break;
                    }
                    None => {}
                },
                Ok(consumed) => (rest, successors) = (&rest[checked(consumed, rest)..], 0),
                Err(error) => self.close_for(error),
            }
        }
        // If a pause kept the handler from the rest, resuming shows it again.
        self.with_handlers(|handlers| handlers.has_unseen_input.set(false));
        data.len() - rest.len()
    }

    /// The close is graceful, so that a reply that explains the error still leaves.
    #[cold]
    fn close_for(&self, error: io::Error) {
        if let Some(handlers) = self.handlers() {
            let _replaced = handlers.error.replace(Some(error));
            self.close();
        } else {
            // A task has taken the connection, and must not see a clean end.
            self.fail_and_close(Fault::Aborted);
        }
    }

    fn deliver_eof(&self) {
        let Some(handlers) = self.handlers() else { return };
        let on_eof = handlers.on_eof.take();
        handlers.error.set(self.unconsumed_at_eof());
        scopeguard::defer!(self.apply(Event::EofHandlerReturned));
        self.apply(Event::EofHandlerStarted);
        match on_eof {
            Some(on_eof) => _ = on_eof.call(self.el(), Work::Handler, |on_eof| on_eof(self.el())),
            None => self.close(),
        }
    }

    /// If a failed connection that is paused has input, it gets the drain timeout to resume and
    /// read that. If it has none, it closes now.
    #[cold]
    fn wait_for_resume(&self) {
        let has_input = self.unconsumed() > 0 || self.kernel_holds_input();
        if has_input { self.wait_for_peer() } else { self.close() }
    }

    #[inline]
    fn deliver_drain(&self) {
        if let Some(on_drain) = self.with_handlers(Handlers::due_drain).flatten() {
            self.with_handlers(|handlers| handlers.is_drain_due.set(false));
            on_drain.call(self.el(), Work::Handler, |on_drain| on_drain(self.el()));
        }
    }

    fn deliver_close(&self) {
        let Some(handlers) = self.handlers() else { return };
        let cause = match (self.state().fault(), handlers.error.take()) {
            (Some(fault), _) => fault.cause(),
            (None, Some(error)) => CloseCause::Error(error),
            (None, None) if self.state().has_delivered_eof() => CloseCause::Peer,
            (None, None) => CloseCause::Local,
        };
        let mut panics = FirstPanic::default();
        panics.catch(|| drop(self.take_handlers(Event::CallbacksDropped)));
        if let Some(on_close) = handlers.on_close.take() {
            on_close.call(self.el(), Work::Handler, |on_close| on_close(self.el(), cause));
        }
        panics.resume();
    }
}

impl Handlers {
    /// `on_drain`, if it should be called now. If a turn nested in it drains the buffer again,
    /// that second call waits until the first has returned.
    #[inline]
    fn due_drain(&self) -> Option<Rc<Callback<NoticeFn>>> {
        if !self.is_drain_due.get() {
            return None;
        }
        cloned(&self.on_drain).filter(|on_drain| !on_drain.is_running())
    }
}
