//! How long a shutdown waits for output that the barrier holds.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use aeloop::time::sleep;
use aeloop::{EventLoop, Limits};

use crate::common::*;

#[test]
fn a_shutdown_waits_for_a_commit_that_a_timer_or_a_task_can_make() {
    type Committer = fn(&EventLoop, Rc<Cell<bool>>);
    let committers: [Committer; 2] = [
        |el, durable| _ = after(el, ms(20), move |_| durable.set(true)),
        |el, durable| _ = el.spawn(async move { (sleep(ms(20)).await, durable.set(true)) }),
    ];
    for commit_later in committers {
        each_builder(move |builder| {
            let (el, durable) = (builder.output_barrier(true).build().unwrap(), Rc::default());
            commit_later(&el, Rc::clone(&durable));
            el.before_sleep(move |el| _ = durable.get() || (el.hold_output(), true).1);
            let (stream, peer) = local_stream();
            stream.writer().write_all(b"+OK").unwrap();
            assert_eq!((el.shutdown(LATE).unwrap(), available(&peer)), (0, b"+OK".to_vec()));
        });
    }
}

#[test]
fn a_shutdown_waits_for_a_commit_only_until_its_timeout_and_not_for_its_own_timers() {
    for has_timer in [false, true] {
        each_builder(move |builder| {
            let builder = builder.output_barrier(true).limits(Limits::new().drain_timeout(LATE));
            let ((el, _), start) = (with_losses(builder), Instant::now());
            el.before_sleep(|el| el.hold_output());
            has_timer.then(|| after(&el, LATE, |_| {}));
            let (stream, _peer) = local_stream();
            stream.writer().write_all(b"+OK").unwrap();
            drop(stream);
            assert_eq!(el.shutdown(if has_timer { ms(30) } else { LATE }).unwrap(), 3);
            assert!(!has_timer || start.elapsed() >= ms(30));
        });
    }
}
