//! Walks every state and event of the library's own `lifecycle.rs`, against the invariants
//! that it states.

#[path = "../src/stream/lifecycle.rs"]
#[allow(dead_code, reason = "some questions are only the connection's")]
mod lifecycle;

use std::collections::HashSet;

use lifecycle::{Actions, Event, Fault, Lifecycle};
use rustix::io::Errno;

const FAULTS: [Fault; 10] = [
    Fault::Os(Errno::PIPE),
    Fault::Aborted,
    Fault::Reset,
    Fault::OutputLimit,
    Fault::InputLimit,
    Fault::MaxBuffered,
    Fault::DrainTimeout,
    Fault::ReaderPanicked,
    Fault::SharedValue,
    Fault::LoopClosed,
];

fn events() -> Vec<Event> {
    use Event::*;
    let mut events = vec![ShutdownWrite, Close, ToCallbacks, ToHalves, CallbacksDropped];
    events.extend([EofHandlerStarted, EofHandlerReturned]);
    events.extend([FinSent, PeerClosed, InputEnded, HungUp, Delivered, HandedOver]);
    for flag in [false, true] {
        events.extend([
            HalfDropped { writes: flag },
            PauseReading(flag),
            PauseWhenFull(flag),
            Full(flag),
        ]);
        events.extend(FAULTS.map(|fault| Failed { fault, loses_output: flag }));
    }
    events
}

fn after(mut state: Lifecycle, events: &[Event]) -> Lifecycle {
    for &event in events {
        state.on(event);
    }
    state
}

/// Checks each step from each state that can be reached.
fn each_step(check: impl Fn(Lifecycle, Event, Actions, Lifecycle) -> bool) {
    let (mut seen, mut next) = (HashSet::from([Lifecycle::NEW]), vec![Lifecycle::NEW]);
    while let Some(old) = next.pop() {
        for event in events() {
            let mut new = old;
            let actions = new.on(event);
            assert!(check(old, event, actions, new), "{old:?}\n{event:?}\n{actions:?}\n{new:?}");
            if seen.insert(new) {
                next.push(new);
            }
        }
    }
    assert!(seen.len() > 300, "only {} states were reached", seen.len());
}

#[test]
fn nothing_moves_back_and_the_first_fault_is_the_cause() {
    let sending = |state: Lifecycle| {
        let stages = [state.is_writable(), state.is_draining(), state.has_sent_fin()];
        stages.iter().position(|&stage| stage).unwrap_or(3)
    };
    let marks = |s: Lifecycle| {
        [s.is_closing(), s.is_peer_closed(), s.has_input_ended(), s.has_hung_up(), s.is_over()]
    };
    each_step(|old, event, _, new| {
        let fault = match event {
            Event::Failed { fault, .. } if !old.has_stopped() => Some(fault),
            _ => old.fault(),
        };
        sending(old) <= sending(new)
            && (sending(new) == 3) == new.has_stopped()
            && marks(old).into_iter().zip(marks(new)).all(|(old, new)| old <= new)
            && new.fault() == fault
    });
}

#[test]
fn a_closing_connection_takes_no_writes_and_gives_no_input() {
    each_step(|old, _, actions, new| {
        let begins = new.is_closing() && !old.is_closing();
        actions.contains(Actions::DROP_INPUT) == begins
            && (!begins || actions.contains(Actions::WAKE_READER))
            && !(new.is_closing() && (new.is_writable() || new.shows_input() || new.is_eof_due()))
    });
}

#[test]
fn a_connection_whose_last_owner_goes_is_closing() {
    each_step(|old, event, _, new| match event {
        Event::HalfDropped { .. } if old.has_one_half() => new.is_closing(),
        Event::HalfDropped { writes: true } if new.has_one_half() => !new.is_writable(),
        Event::CallbacksDropped if old.has_callbacks() => new.is_closing() && !new.has_callbacks(),
        _ => true,
    });
}

#[test]
fn output_is_given_up_only_with_a_fault_and_never_looks_complete() {
    let resets = Actions::RESET | Actions::RESET_LATER;
    each_step(|old, event, actions, new| {
        let signals = actions & (resets | Actions::SHUT_DOWN);
        let (Event::Failed { fault, loses_output }, false) = (event, old.has_stopped()) else {
            return signals.is_empty() && !actions.contains(Actions::DROP_OUTPUT);
        };
        // A write that a limit refused is missing from the output too.
        let is_incomplete =
            loses_output || matches!(fault, Fault::OutputLimit | Fault::MaxBuffered);
        let is_reset_wanted = fault == Fault::Reset || (is_incomplete && fault != Fault::Aborted);
        // A reset now would destroy the input that a system error leaves readable.
        let keeps_input = !(matches!(fault, Fault::Os(_)) && signals.contains(Actions::RESET));
        // A task may keep the descriptor open, so our own decision must reach the peer at once.
        let is_our_decision =
            !matches!(fault, Fault::Os(_) | Fault::DrainTimeout | Fault::LoopClosed);
        let is_at_once = signals.intersects(Actions::SHUT_DOWN | Actions::RESET);

        actions.contains(Actions::DROP_OUTPUT | Actions::WAKE_READER)
            && new.fault() == Some(fault)
            && signals.iter().count() <= 1
            && signals.intersects(resets) == is_reset_wanted
            && keeps_input
            && is_at_once == (is_our_decision || (loses_output && !matches!(fault, Fault::Os(_))))
    });
}

#[test]
fn a_system_error_ends_sending_only() {
    each_step(|old, event, _, new| match event {
        Event::Failed { fault: Fault::Os(_), .. }
            if !old.is_closing() && !old.has_input_ended() =>
        {
            // A failure empties the buffer, which ends a pause for being full.
            let emptied = after(old, &[Event::Full(false)]);
            !new.is_over()
                && new.reads_for_callbacks() == emptied.reads_for_callbacks()
                && new.awaits_resume() == emptied.is_paused()
                && new.has_ended(false) != new.reads_for_callbacks()
        }
        _ => true,
    });
}

#[test]
fn a_connection_is_released_once_and_after_that_nothing_is_sent_awaited_or_called() {
    let calls = Actions::CALL_HANDLERS | Actions::CALL_ON_DRAIN | Actions::READ_FIRST;
    let work = Actions::FLUSH | Actions::WAIT_FOR_PEER | Actions::RELEASE | calls;
    each_step(|old, event, actions, new| {
        let is_inert =
            !(new.is_writable() || new.is_draining() || new.is_lingering() || new.has_callbacks());
        let is_said =
            actions.contains(Actions::RELEASE) == (new.is_released() && !old.is_released());
        // A failed stream can still be given callbacks, which then learn the cause.
        let stays_released = new.is_released() && !actions.intersects(work);
        (is_inert || !new.is_released())
            && is_said
            && (!old.is_released() || stays_released || event == Event::ToCallbacks)
    });
}

#[test]
fn a_full_connection_that_pauses_is_shown_nothing_and_is_read_first_once_it_drains() {
    each_step(|_, _, _, state| {
        let mut full = after(state, &[Event::PauseWhenFull(true), Event::Full(true)]);
        let is_shown_while_full = full.is_full() && full.shows_input();
        let was_full = full.is_full();
        let actions = full.on(Event::Full(false));
        let read_first = Actions::READ_FIRST | Actions::SHOW_INPUT_AGAIN | Actions::CALL_ON_DRAIN;
        !is_shown_while_full
            && actions.contains(read_first) == (was_full && full.reads_for_callbacks())
    });
}

#[test]
fn the_two_reasons_for_a_pause_are_independent() {
    use Event::*;
    let is_paused =
        |events: &[Event]| after(after(Lifecycle::NEW, &[ToCallbacks]), events).is_paused();
    assert!(!is_paused(&[Full(true)]) && !is_paused(&[PauseWhenFull(true)]));
    assert!(is_paused(&[Full(true), PauseWhenFull(true), PauseReading(false)]));
    assert!(is_paused(&[PauseReading(true), PauseWhenFull(true), Full(true), Full(false)]));
    assert!(!is_paused(&[
        PauseReading(true),
        PauseWhenFull(true),
        Full(true),
        ToHalves,
        ToCallbacks
    ]));
}

#[test]
fn whatever_a_state_waits_for_has_been_asked_for() {
    each_step(|old, _, actions, new| {
        let begins = |is: fn(Lifecycle) -> bool| is(new) && !is(old);
        let has_more_to_wait_for = begins(Lifecycle::is_closing)
            || begins(Lifecycle::is_lingering)
            || (new.is_closing() && begins(Lifecycle::has_input_ended));
        let has_moved = begins(Lifecycle::is_draining)
            || begins(Lifecycle::has_sent_fin)
            || begins(Lifecycle::has_stopped);
        actions.contains(Actions::FLUSH) == begins(Lifecycle::is_draining)
            && actions.contains(Actions::WAKE_WRITER) == has_moved
            && actions.contains(Actions::CALL_HANDLERS) == begins(Lifecycle::awaits_resume)
            && actions.contains(Actions::WAIT_FOR_PEER)
                == (has_more_to_wait_for && !new.has_stopped())
    });
}

#[test]
fn from_every_state_a_close_leads_to_the_release() {
    each_step(|_, _, _, state| {
        let timeout = Event::Failed { fault: Fault::DrainTimeout, loses_output: true };
        [&[Event::FinSent, Event::Delivered][..], &[timeout]].into_iter().all(|ending| {
            let over = after(after(state, &[Event::Close]), ending);
            over.is_over()
                && over.has_ended(true)
                && after(over, &[Event::CallbacksDropped]).is_released()
        })
    });
}

#[test]
fn each_set_of_callbacks_is_told_of_the_peers_end_once_and_not_while_paused() {
    use Event::*;
    let is_due =
        |events: &[Event]| after(after(Lifecycle::NEW, &[ToCallbacks]), events).is_eof_due();
    assert!(!is_due(&[PeerClosed]) && is_due(&[InputEnded]));
    assert!(!is_due(&[InputEnded, EofHandlerStarted, InputEnded]));
    assert!(!is_due(&[InputEnded, EofHandlerStarted, EofHandlerReturned, InputEnded]));
    assert!(!is_due(&[InputEnded, PauseReading(true)]));
    assert!(is_due(&[
        InputEnded,
        PauseReading(true),
        EofHandlerStarted,
        EofHandlerReturned,
        PauseReading(false)
    ]));
    assert!(is_due(&[InputEnded, EofHandlerStarted, ToHalves, EofHandlerReturned, ToCallbacks]));
    let in_handler = after(Lifecycle::NEW, &[ToCallbacks, InputEnded, EofHandlerStarted]);
    assert!(!after(in_handler, &[ShutdownWrite]).is_closing());
    assert!(after(in_handler, &[ShutdownWrite, EofHandlerReturned]).is_closing());
    let handled = after(in_handler, &[EofHandlerReturned]);
    assert!(!handled.is_closing() && after(handled, &[ShutdownWrite]).is_closing());
}

#[test]
fn a_half_close_alone_is_not_the_end() {
    use Event::*;
    let has_ended =
        |events: &[Event], has_output| after(Lifecycle::NEW, events).has_ended(has_output);
    assert!(!has_ended(&[InputEnded], false) && !has_ended(&[ShutdownWrite, FinSent], false));
    assert!(has_ended(&[ShutdownWrite, FinSent, InputEnded], false));
    assert!(!has_ended(&[Close], true) && has_ended(&[Close, FinSent], false));
    assert!(!has_ended(&[HungUp], true) && has_ended(&[HungUp], false));
    assert!(
        after(Lifecycle::NEW, &[HandedOver]).is_handed_over() && !Lifecycle::NEW.is_handed_over()
    );
}

#[test]
fn each_owner_is_reached_and_only_running_callbacks_read() {
    use Event::*;
    let owner = |events: &[Event]| {
        let state = after(Lifecycle::NEW, events);
        [
            state.has_one_half(),
            state.has_callbacks(),
            state.is_paused(),
            state.reads_for_callbacks(),
        ]
    };
    assert_eq!(owner(&[]), [false; 4]);
    assert_eq!(owner(&[HalfDropped { writes: false }]), [true, false, false, false]);
    assert_eq!(owner(&[ToCallbacks]), [false, true, false, true]);
    assert_eq!(owner(&[ToCallbacks, InputEnded]), [false, true, false, false]);
    assert_eq!(owner(&[ToCallbacks, PauseReading(true)]), [false, true, true, false]);
}

#[test]
fn every_end_counts_as_the_peers_and_a_hang_up_is_remembered() {
    use Event::*;
    let failed = |fault| Failed { fault, loses_output: false };
    assert!(!after(Lifecycle::NEW, &[ShutdownWrite, FinSent]).is_peer_closed());
    for end in [PeerClosed, InputEnded, Close, failed(Fault::Os(Errno::PIPE))] {
        let state = after(Lifecycle::NEW, &[end]);
        assert!(state.is_peer_closed() && !state.has_hung_up(), "{end:?}");
    }
    assert!(after(Lifecycle::NEW, &[HungUp]).has_hung_up());
    // What a reader left unconsumed can still be read once the loop has gone.
    let orphan = after(Lifecycle::NEW, &[failed(Fault::LoopClosed)]);
    assert!(orphan.has_input_ended() && !orphan.is_closing());
}
