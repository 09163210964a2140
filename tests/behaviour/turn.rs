//! The order of a turn, when it sleeps, and turns inside turns.

use std::cell::Cell;
use std::io::Read;
use std::rc::Rc;
use std::time::{Duration, Instant};

use aeloop::task::yield_now;
use aeloop::time::sleep;
use aeloop::{Flags, Handle};
use futures::channel::oneshot;
use futures::future::pending;

use crate::common::*;

#[test]
fn a_turn_runs_its_steps_in_order() {
    each_loop(|el| {
        let log = Log::new();
        let (stream, peer) = local_stream();
        let peer = Rc::new(peer);
        stream.writer().write_all(b"x").unwrap();
        el.spawn(with!(log => async move { log.push("task") }));
        let posted = std::sync::Arc::new(std::sync::Mutex::new(None));
        el.remote()
            .post(with!(posted => move |el| *posted.lock().unwrap() = Some(el.stats().task_polls)))
            .unwrap();
        after(
            &el,
            Duration::ZERO,
            with!(log, posted => move |_| {
                assert_eq!(*posted.lock().unwrap(), None);
                log.push("timer");
            }),
        );
        let (ready, _peer) = readable_pair();
        el.watch(ready)
            .unwrap()
            .on_readable(with!(log => move |_, _, _| log.push("file")))
            .unwrap();
        el.after_sleep(with!(log, peer => move |_| {
            assert_eq!(available(&*peer), b"x");
            log.push("after");
        }));
        el.before_sleep(with!(log, peer => move |_| {
            assert_eq!(available(&*peer), b"");
            log.push("first hook");
        }));
        el.before_sleep(with!(log => move |_| log.push("second hook")));

        assert_eq!(el.turn().unwrap(), 4);
        assert_eq!(log.take(), ["first hook", "second hook", "after", "file", "timer", "task"]);
        assert_eq!(*posted.lock().unwrap(), Some(0));
    });
}

#[test]
fn whatever_a_hook_does_on_an_idle_loop_takes_effect() {
    let actions: [fn(&Handle, oneshot::Sender<()>); 5] = [
        |el, _| el.stop(),
        |_, wake_task| wake_task.send(()).unwrap(),
        |el, _| drop(el.spawn(async { Handle::current().stop() })),
        |el, _| _ = after(el, ms(1), Handle::stop),
        |el, _| {
            let (stream, peer) = local_stream();
            el.watch(peer).unwrap().on_readable(|el, _, _| el.stop()).unwrap();
            stream.writer().write_all(b"x").unwrap();
        },
    ];
    for action in actions {
        each_builder(move |builder| {
            let el = builder.build().unwrap();
            let (sender, woken) = oneshot::channel();
            el.spawn(async { woken.await.map(|()| Handle::current().stop()) });
            let late = after(&el, LATE, |_| unreachable!());
            el.run_until_idle().unwrap();
            let mut sender = Some(sender);
            el.before_sleep(move |el| {
                sender.take().into_iter().for_each(|sender| action(el, sender))
            });
            el.run().unwrap();
            assert!(el.cancel_timer(late), "`run` ended by a stop");
        });
    }
}

#[test]
fn a_hook_that_always_wakes_a_task_does_not_skip_the_poll() {
    each_loop(|el| {
        el.before_sleep(|el| drop(el.spawn(async {})));
        let (mut stream, mut peer) = local_stream();
        el.block_on(async {
            sleep(ms(10)).await;
            futures::join!(stream.consume_with(|data| Ok(data.len())), async { fill(&mut peer) })
                .0
                .unwrap();
        });
        assert!(el.stats().events > 0);
    });
}

#[test]
fn a_task_spawned_from_anywhere_runs_before_the_loop_blocks() {
    each_loop(|el| {
        let log = Log::new();
        let spawn = with!(log => move |from| drop(aeloop::spawn(with!(log => async move { log.push(from) }))));
        after(&el, LATE, |_| unreachable!());
        spawn("between turns");
        let (ready, _peer) = readable_pair();
        let watch = el.watch(ready).unwrap();
        watch
            .on_readable(with!(spawn => move |_, watch, _| (spawn("handler"), watch.remove()).1))
            .unwrap();
        after(&el, Duration::ZERO, with!(spawn => move |_| spawn("timer")));
        let guard = on_drop(move || spawn("destructor"));
        el.spawn(async move { drop(guard) });
        run_until(&el, || log.len() == 4);
        assert_eq!(log.take(), ["between turns", "handler", "timer", "destructor"]);
    });
}

#[test]
fn run_returns_when_no_work_is_left() {
    each_loop(|el| {
        el.before_sleep(|_| {});
        let (mut stream, _peer) = local_stream();
        // Leaves read interest armed, with nobody waiting.
        el.block_on(aeloop::time::timeout(ms(1), stream.consume_with(|_| Ok(0)))).unwrap_err();
        let task = el.spawn(sleep(ms(5)));
        el.run().unwrap();
        assert!(task.is_finished());
        assert_eq!(el.process_events(Flags::FULL_TURN).unwrap(), 0);
    });
}

#[test]
fn a_stop_does_not_shorten_other_waits() {
    each_loop(|el| {
        el.stop();
        after(&el, ms(5), |_| {});
        assert_eq!(el.process_events(Flags::TIMERS).unwrap(), 1);
        assert_sleeps(&el);
    });
}

#[test]
fn looping_on_timers_alone_does_not_spin_on_a_ready_descriptor() {
    each_loop(|el| {
        let log = Log::new();
        let (ready, _peer) = readable_pair();
        el.watch(ready)
            .unwrap()
            .on_readable(with!(log => move |_, _, _| log.push("file")))
            .unwrap();
        after(&el, ms(30), |_| {});
        let turns = turns_during(&el, || while el.process_events(Flags::TIMERS).unwrap() == 0 {});
        assert!(turns <= 2, "{turns} turns");
        assert_eq!(el.process_events(Flags::FILES).unwrap(), 1);
        assert_eq!(log.take(), ["file"]);
    });
}

#[test]
fn a_nested_turn_passes_by_running_callbacks_without_spinning() {
    each_loop(|el| {
        let log = Log::new();
        let nest = with!(log => move |el: &Handle, name| {
            log.push(name);
            assert_sleeps(el);
        });
        let (ready, _peer) = readable_pair();
        let watch = el.watch(ready).unwrap();
        watch.on_readable(with!(nest => move |el, _, _| nest(el, "handler"))).unwrap();
        el.turn().unwrap();
        el.turn().unwrap();
        watch.remove();
        assert_eq!(log.take(), ["handler", "handler"]);

        let timer = el.add_timer(
            Duration::ZERO,
            with!(nest => move |el, id| {
                el.reset_timer(id, Duration::ZERO);
                nest(el, "timer");
                None
            }),
        );
        el.turn().unwrap();
        assert!(el.cancel_timer(timer));
        let hook = el.before_sleep(with!(nest => move |el| nest(el, "hook")));
        el.turn().unwrap();
        el.remove_hook(hook);
        let task = el.spawn(std::future::poll_fn(move |cx| {
            cx.waker().wake_by_ref();
            nest(&Handle::current(), "task");
            std::task::Poll::<()>::Pending
        }));
        el.process_events(Flags::TASKS).unwrap();
        assert!(!task.is_finished());
        assert_eq!(log.take()[..3], ["timer", "hook", "task"]);
    });
}

#[test]
fn a_nested_turn_leaves_the_outer_batch_whole() {
    each_loop(|el| {
        let (log, nested) = (Log::new(), Rc::new(Cell::new(false)));
        let pairs: Vec<_> = (0..3).map(|_| readable_pair()).collect();
        for (index, (ready, _)) in pairs.iter().enumerate() {
            let handler = with!(log, nested => move |el: &Handle, watch: &aeloop::Watch<_>, _| {
                let _ = Read::read(&mut watch.get_ref(), &mut [0]);
                log.push(index);
                if !nested.replace(true) {
                    assert_eq!(el.turn().unwrap(), 2);
                }
            });
            el.watch(ready.try_clone().unwrap()).unwrap().on_readable(handler).unwrap();
        }
        assert_eq!(el.turn().unwrap(), 3);
        assert_eq!(log.len(), 5);
    });
}

#[test]
fn block_on_survives_a_nested_turn_that_finds_it_woken() {
    each_loop(|el| {
        let (sender, receiver) = oneshot::channel();
        after(&el, ms(1), |el| {
            sender.send(7).unwrap();
            el.block_on(yield_now());
        });
        el.spawn(pending::<()>());
        assert_eq!(el.block_on(receiver), Ok(7));
    });
}

#[test]
fn a_panicking_callback_unwinds_and_leaves_the_loop_usable() {
    each_loop(|el| {
        let log = Log::new();
        let turn = || panic_text(|| drop(el.turn()));
        let hook = el.before_sleep(|_| panic!("hook"));
        assert_eq!([turn(), turn()], ["hook", "hook"]);
        el.remove_hook(hook);

        let (ready, _peer) = readable_pair();
        let watch = el.watch(ready).unwrap();
        watch.on_readable(|_, _, _| panic!("handler")).unwrap();
        assert_eq!([turn(), turn()], ["handler", "handler"]);
        watch.remove();

        after(&el, Duration::ZERO, |_| panic!("timer"));
        after(&el, Duration::ZERO, with!(log => move |_| log.push("next timer")));
        el.remote().post(|_| panic!("posted")).unwrap();
        assert_eq!([turn(), turn()], ["timer", "posted"]);
        assert_eq!(panic_text(|| el.block_on(async { panic!("main") })), "main");
        el.run().unwrap();
        assert_eq!(log.take(), ["next timer"]);
        assert_eq!((el.stats().tasks, el.stats().timers), (0, 0));
    });
}

#[test]
fn hooks_may_add_and_remove_hooks() {
    each_loop(|el| {
        let (log, doomed) = (Log::new(), Rc::new(Cell::new(Vec::new())));
        let first = el.before_sleep(with!(log, doomed => move |el| {
            log.push("first");
            doomed.take().into_iter().for_each(|hook| assert!(el.remove_hook(hook)));
            el.before_sleep(with!(log => move |_| log.push("added")));
        }));
        doomed.set(vec![first, el.before_sleep(|_| unreachable!())]);
        el.turn().unwrap();
        assert_eq!(log.take(), ["first"]);
        el.turn().unwrap();
        assert_eq!(log.take(), ["added"]);
        assert!(!el.remove_hook(first));
    });
}

#[test]
fn ids_of_one_loop_mean_nothing_to_another() {
    each_builder(|builder| {
        let loops = [(); 2].map(|()| builder.clone().build().unwrap());
        let [(timer, hook), _] =
            loops.each_ref().map(|el| (after(el, LATE, |_| {}), el.before_sleep(|_| {})));
        assert!(
            !loops[1].cancel_timer(timer)
                && !loops[1].reset_timer(timer, LATE)
                && !loops[1].remove_hook(hook)
        );
        assert!(panic_text(|| drop(sleep(LATE))).contains("`Handle::enter`"));

        drop(loops);
        let next = builder.build().unwrap();
        let _ = (after(&next, LATE, |_| {}), next.before_sleep(|_| {}));
        assert!(!next.cancel_timer(timer) && !next.remove_hook(hook));
    });
}

#[test]
fn the_cached_time_stands_still_within_a_turn() {
    each_loop(|el| {
        let (start, log) = (Instant::now(), Log::new());
        after(
            &el,
            ms(5),
            with!(log => move |el| {
                log.push(el.cached_now());
                std::thread::sleep(ms(2));
                log.push(el.cached_now());
                log.push(el.now());
            }),
        );
        el.run().unwrap();
        let times = log.take();
        assert!(times[0] > start && times[0] == times[1] && times[2] >= times[1] + ms(2));
    });
}

#[test]
fn a_turn_does_not_wait_for_a_timer_that_it_cannot_run() {
    each_loop(|el| {
        after(&el, ms(1), |el| assert_eq!(el.process_events(Flags::FULL_TURN).unwrap(), 0));
        assert_eq!(el.process_events(Flags::FILES | Flags::TASKS).unwrap(), 0);
        el.run().unwrap();
    });
}
