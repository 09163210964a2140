//! A connection's states, and what each event does to them. There is no socket, clock or
//! `Cell` here, so `tests/lifecycle.rs` can walk all of it.

use rustix::io::Errno;

/// Why a connection failed, in a form that can be returned again and again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fault {
    Os(Errno),
    Aborted,
    Reset,
    OutputLimit,
    InputLimit,
    MaxBuffered,
    DrainTimeout,
    ReaderPanicked,
    /// The `as_ref` of a value given to `write_shared` panicked, or returned fewer bytes.
    SharedValue,
    LoopClosed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Sending {
    Open,
    /// Takes no more writes, and sends FIN after the last byte.
    Draining,
    FinSent,
    /// The peer has everything, or the loop no longer waits for that.
    Done,
    HandedOver,
    Failed(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Receiving {
    Open,
    /// The peer's FIN has come, perhaps behind unread input.
    PeerClosed,
    /// All the input before the FIN has been read.
    Ended,
    /// `on_eof` is running, and may still hand the connection to a task.
    InEofHandler,
    /// `on_eof` has returned.
    EofHandled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Owner {
    Halves,
    OneHalf,
    Callbacks { is_paused_by_user: bool, pauses_when_full: bool },
    Loop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    ShutdownWrite,
    Close,
    HalfDropped {
        writes: bool,
    },
    ToCallbacks,
    ToHalves,
    PauseReading(bool),
    PauseWhenFull(bool),
    EofHandlerStarted,
    EofHandlerReturned,
    CallbacksDropped,

    /// The output has reached the high mark, or has fallen to the low one.
    Full(bool),
    FinSent,
    PeerClosed,
    InputEnded,
    HungUp,
    Failed {
        fault: Fault,
        loses_output: bool,
    },
    /// Closing the descriptor can cost the peer nothing, or the wait for that is over.
    Delivered,
    /// The socket stays in use outside this loop: after `into_std`, or in the parent of a fork.
    HandedOver,
}

bitflags::bitflags! {
    /// What must be done once, because the state has changed. The socket's interest and the
    /// handler calls that are due are not listed here, as they are derived from the state.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(super) struct Actions: u16 {
        /// Give up the output, and report what that loses.
        const DROP_OUTPUT = 1;
        const DROP_INPUT = 1 << 1;
        /// Shut the socket down, so that the peer sees a clean end.
        const SHUT_DOWN = 1 << 2;
        /// Reset the connection now.
        const RESET = 1 << 3;
        /// Reset the connection when its descriptor closes. Until then the input can be read.
        const RESET_LATER = 1 << 4;
        /// List the connection for the flush, which sends the FIN.
        const FLUSH = 1 << 5;
        /// Start the lingering close, or check whether it is over.
        const WAIT_FOR_PEER = 1 << 6;
        const CALL_HANDLERS = 1 << 7;
        const WAKE_READER = 1 << 8;
        const WAKE_WRITER = 1 << 9;
        /// Stop waiting for the peer. The descriptor closes with its last owner.
        const RELEASE = 1 << 10;
        /// A pause has ended, so show the data handler the unconsumed input again.
        const SHOW_INPUT_AGAIN = 1 << 11;
        /// Call `on_drain` with the next file handlers.
        const CALL_ON_DRAIN = 1 << 12;
        /// Read before other connections' handlers can fill the output again.
        const READ_FIRST = 1 << 13;
    }
}

/// ```text
/// sending    Open ──▶ Draining ──▶ FinSent
///              └─────────┴────────────┴──────▶ Done, HandedOver or Failed
/// receiving  Open ──▶ PeerClosed ──▶ Ended ──▶ InEofHandler ──▶ EofHandled
/// owner      Loop ◀── OneHalf ◀── Halves ◀──▶ Callbacks
///              ▲──────────────────────────────────┘
/// ```
///
/// The invariants:
///
/// 1. Sending and receiving only move right, except that new callbacks get `on_eof` again.
///    The first fault is the cause of the failure.
/// 2. A closing connection takes no writes, and gives no input to anyone.
/// 3. A connection that only the loop owns is closing.
/// 4. Output is given up only with a fault. The peer then sees a reset, except after `abort`.
/// 5. A system error ends sending only: input that has arrived can still be read.
/// 6. A connection is released once sending is done or has failed, and it has no callbacks.
/// 7. Once the user has closed or dropped a connection, it needs no further call from the
///    user: the peer's close or the drain timeout releases it.
/// 8. With `pause_when_full`, no data handler is called while the output is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lifecycle {
    sending: Sending,
    receiving: Receiving,
    owner: Owner,
    /// No more input is wanted.
    is_closing: bool,
    /// The output has reached the high mark, and has not yet fallen to the low one.
    is_full: bool,
    /// The kernel has reported a hang-up. It would repeat that for ever, so the loop stops asking
    /// for hang-ups after the first.
    has_hung_up: bool,
}

impl Lifecycle {
    pub(super) const NEW: Self = Self {
        sending: Sending::Open,
        receiving: Receiving::Open,
        owner: Owner::Halves,
        is_closing: false,
        is_full: false,
        has_hung_up: false,
    };

    pub(super) fn on(&mut self, event: Event) -> Actions {
        let before = *self;
        let mut actions = self.step(event);
        let have_both_finished = self.receiving == Receiving::EofHandled && !self.is_writable();
        if self.owner == Owner::Loop || have_both_finished {
            self.is_closing = true;
        }
        if self.is_closing && self.is_writable() {
            self.sending = Sending::Draining;
        }
        if self.has_stopped() {
            self.is_full = false;
        }

        if self.is_closing && !before.is_closing {
            actions |= Actions::DROP_INPUT | Actions::WAKE_READER;
        }
        if self.sending != before.sending {
            actions |= Actions::WAKE_WRITER;
            actions.set(Actions::FLUSH, self.is_draining());
        }
        if self.is_closing && !self.has_stopped() && self.progress() != before.progress() {
            actions |= Actions::WAIT_FOR_PEER;
        }
        if self.awaits_resume() && !before.awaits_resume() {
            actions |= Actions::CALL_HANDLERS;
        }
        if self.is_released() && !before.is_released() {
            actions |= Actions::RELEASE;
        }
        let has_resumed = before.is_paused() && self.has_callbacks() && !self.is_paused();
        if has_resumed {
            actions |= Actions::SHOW_INPUT_AGAIN;
        }
        if before.is_full && !self.is_full && self.has_callbacks() {
            // After a failure only paused callbacks need `on_drain`: they may resume in it.
            actions.set(Actions::CALL_ON_DRAIN, self.fault().is_none() || self.is_paused_by_user());
            actions.set(Actions::READ_FIRST, has_resumed && self.reads_for_callbacks());
        }
        actions
    }

    /// The event's own effect. `on` adds what follows from it.
    fn step(&mut self, event: Event) -> Actions {
        use Owner::*;
        match (event, self.owner) {
            (Event::HalfDropped { writes }, Halves) => {
                self.owner = OneHalf;
                if writes {
                    return self.step(Event::ShutdownWrite);
                }
            }
            (Event::HalfDropped { .. }, OneHalf) | (Event::CallbacksDropped, Callbacks { .. }) => {
                self.owner = Loop;
            }
            (Event::ToCallbacks, Halves) => {
                self.owner = Callbacks { is_paused_by_user: false, pauses_when_full: false };
            }
            (Event::PauseReading(is_paused_by_user), Callbacks { pauses_when_full, .. })
            | (Event::PauseWhenFull(pauses_when_full), Callbacks { is_paused_by_user, .. }) => {
                self.owner = Callbacks { is_paused_by_user, pauses_when_full };
            }
            (Event::ToHalves, Callbacks { .. }) => {
                self.owner = Halves;
                self.receiving = self.receiving.min(Receiving::Ended);
            }
            (Event::EofHandlerStarted, _) if self.is_eof_due() => {
                self.receiving = Receiving::InEofHandler;
            }
            (Event::EofHandlerReturned, _) if self.receiving == Receiving::InEofHandler => {
                self.receiving = Receiving::EofHandled;
            }

            (Event::Full(is_full), _) => self.is_full = is_full,
            (Event::ShutdownWrite, _) if self.is_writable() => self.sending = Sending::Draining,
            (Event::Close, _) => self.is_closing = true,
            (Event::FinSent, _) if self.is_draining() => self.sending = Sending::FinSent,
            (Event::PeerClosed, _) => {
                self.receiving = self.receiving.max(Receiving::PeerClosed);
                return Actions::WAKE_READER;
            }
            (Event::InputEnded, _) => self.receiving = self.receiving.max(Receiving::Ended),
            (Event::HungUp, _) => self.has_hung_up = true,

            (_, _) if self.has_stopped() => {}
            (Event::Failed { fault, loses_output }, _) => return self.fail(fault, loses_output),
            (Event::Delivered, _) => (self.sending, self.is_closing) = (Sending::Done, true),
            (Event::HandedOver, _) => (self.sending, self.is_closing) = (Sending::HandedOver, true),
            _ => {}
        }
        Actions::empty()
    }

    fn fail(&mut self, fault: Fault, loses_output: bool) -> Actions {
        self.sending = Sending::Failed(fault);
        match fault {
            Fault::Os(_) => {}
            Fault::LoopClosed => self.receiving = self.receiving.max(Receiving::Ended),
            _ => self.is_closing = true,
        }
        let signal_to_peer = match fault {
            Fault::Aborted => Actions::SHUT_DOWN,
            Fault::Reset | Fault::OutputLimit | Fault::MaxBuffered => Actions::RESET,
            Fault::Os(_) if loses_output => Actions::RESET_LATER,
            _ if loses_output => Actions::RESET,
            Fault::InputLimit | Fault::ReaderPanicked | Fault::SharedValue => Actions::SHUT_DOWN,
            Fault::Os(_) | Fault::DrainTimeout | Fault::LoopClosed => Actions::empty(),
        };
        signal_to_peer | Actions::DROP_OUTPUT | Actions::WAKE_READER
    }

    /// The facts that a lingering close depends on.
    fn progress(self) -> (bool, Sending, bool) {
        (self.is_closing, self.sending, self.has_input_ended())
    }

    #[inline]
    pub(super) fn fault(self) -> Option<Fault> {
        match self.sending {
            Sending::Failed(fault) => Some(fault),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn is_writable(self) -> bool {
        self.sending == Sending::Open
    }

    #[inline]
    pub(super) fn is_draining(self) -> bool {
        self.sending == Sending::Draining
    }

    /// Whether the connection has closed, has sent its FIN, and waits for the peer to get it all.
    pub(super) fn is_lingering(self) -> bool {
        self.is_closing && self.has_sent_fin()
    }

    /// Whether sending is over for good, so that the socket is no longer watched.
    #[inline]
    pub(super) fn has_stopped(self) -> bool {
        matches!(self.sending, Sending::Done | Sending::HandedOver | Sending::Failed(_))
    }

    pub(super) fn is_released(self) -> bool {
        self.has_stopped() && !self.has_callbacks()
    }

    pub(super) fn has_sent_fin(self) -> bool {
        self.sending == Sending::FinSent
    }

    pub(super) fn is_handed_over(self) -> bool {
        self.sending == Sending::HandedOver
    }

    #[inline]
    pub(super) fn is_full(self) -> bool {
        self.is_full
    }

    #[inline]
    pub(super) fn is_paused(self) -> bool {
        let pauses_when_full =
            matches!(self.owner, Owner::Callbacks { pauses_when_full: true, .. });
        self.is_paused_by_user() || (pauses_when_full && self.is_full)
    }

    #[inline]
    fn is_paused_by_user(self) -> bool {
        matches!(self.owner, Owner::Callbacks { is_paused_by_user: true, .. })
    }

    /// Whether the present callbacks have been given the end of the peer's input.
    pub(super) fn has_delivered_eof(self) -> bool {
        self.receiving > Receiving::Ended
    }

    pub(super) fn has_one_half(self) -> bool {
        self.owner == Owner::OneHalf
    }

    #[inline]
    pub(super) fn is_closing(self) -> bool {
        self.is_closing
    }

    pub(super) fn has_hung_up(self) -> bool {
        self.has_hung_up
    }

    #[inline]
    pub(super) fn has_input_ended(self) -> bool {
        self.receiving >= Receiving::Ended
    }

    pub(super) fn is_peer_closed(self) -> bool {
        self.receiving > Receiving::Open || self.is_closing || self.has_stopped()
    }

    #[inline]
    pub(super) fn has_callbacks(self) -> bool {
        matches!(self.owner, Owner::Callbacks { .. })
    }

    /// Whether a data handler may be called.
    #[inline]
    pub(super) fn shows_input(self) -> bool {
        self.has_callbacks() && !self.is_paused() && !self.is_closing
    }

    /// Whether the loop reads for a data handler, in which case a read finds any error.
    #[inline]
    pub(super) fn reads_for_callbacks(self) -> bool {
        self.shows_input() && !self.has_input_ended()
    }

    /// Whether a failed connection may still have input, which a pause keeps from its handler.
    pub(super) fn awaits_resume(self) -> bool {
        self.is_paused() && self.has_stopped() && !self.is_over()
    }

    pub(super) fn is_eof_due(self) -> bool {
        self.shows_input() && self.receiving == Receiving::Ended && !self.has_stopped()
    }

    /// Whether `on_close` is due: the last byte has been sent or never will be, and no more input
    /// will be read.
    #[inline]
    pub(super) fn is_over(self) -> bool {
        match self.sending {
            Sending::Open | Sending::Draining => false,
            Sending::FinSent | Sending::Done | Sending::HandedOver => self.is_closing,
            Sending::Failed(_) => self.is_closing || self.has_input_ended(),
        }
    }

    /// Whether `Writer::closed` completes. While the loop still reads for a data handler it does
    /// not, so that the handler first gets the input that came before the end.
    pub(super) fn has_ended(self, has_output: bool) -> bool {
        let is_finished = self.has_sent_fin() && (self.is_closing || self.has_input_ended());
        !self.reads_for_callbacks()
            && (self.has_stopped() || is_finished || (self.has_hung_up && !has_output))
    }
}
