//! Callbacks, tasks and their destructors add, remove and replace one another at
//! random, and nest turns. The model: what was removed never runs, nothing runs
//! inside itself, what is live gets its turn, and everything drops exactly once.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use aeloop::net::Connection;
use aeloop::task::{JoinHandle, yield_now};
use aeloop::time::TimerId;
use aeloop::{Handle, HookId, Watch};
use fastrand::Rng;

use crate::common::*;

#[derive(Default)]
struct Status {
    removed: Cell<bool>,
    running: Cell<bool>,
    calls: Cell<u32>,
    drops: Cell<u32>,
}

enum Control {
    Timer(TimerId),
    Hook(HookId),
    Watch(Watch<UnixStream>),
    Connection(Connection),
    Task(JoinHandle<()>),
}

struct World {
    el: Handle,
    rng: RefCell<Rng>,
    /// How many more random acts there may be.
    fuel: Cell<u32>,
    depth: Cell<u32>,
    live: RefCell<Vec<(Control, Rc<Status>)>>,
    all: RefCell<Vec<Rc<Status>>>,
    peers: RefCell<Vec<UnixStream>>,
}

/// What each callback or task owns.
struct Actor(Rc<World>, Rc<Status>);

impl Actor {
    fn run(&self) {
        let Self(world, status) = self;
        assert!(!status.removed.get(), "ran after its removal");
        assert!(!status.running.replace(true), "ran inside itself");
        status.calls.set(status.calls.get() + 1);
        world.act();
        status.running.set(false);
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        self.1.drops.set(self.1.drops.get() + 1);
        self.0.act();
    }
}

impl World {
    fn pick(&self, count: usize) -> usize {
        self.rng.borrow_mut().usize(0..count)
    }

    fn actor(self: &Rc<Self>) -> (Actor, Rc<Status>) {
        let status = Rc::<Status>::default();
        self.all.borrow_mut().push(Rc::clone(&status));
        (Actor(Rc::clone(self), Rc::clone(&status)), status)
    }

    fn act(self: &Rc<Self>) {
        if self.fuel.get() == 0 || self.depth.get() > 8 {
            return;
        }
        self.fuel.set(self.fuel.get() - 1);
        self.depth.set(self.depth.get() + 1);
        match self.pick(10) {
            0..4 => self.add(),
            4..7 => self.remove(false),
            7..9 => self.remove(true),
            _ => drop(self.el.turn()),
        }
        self.depth.set(self.depth.get() - 1);
    }

    fn socket(&self) -> UnixStream {
        let (ours, theirs) = readable_pair();
        self.peers.borrow_mut().push(theirs);
        ours
    }

    fn add(self: &Rc<Self>) {
        let (el, (actor, status)) = (&self.el, self.actor());
        let control = match self.pick(6) {
            0 => Control::Timer(
                el.add_timer(Duration::ZERO, move |_, _| (actor.run(), Some(Duration::ZERO)).1),
            ),
            1 => Control::Hook(el.before_sleep(move |_| actor.run())),
            2 => Control::Hook(el.after_sleep(move |_| actor.run())),
            3 => Control::Task(el.spawn(async move {
                loop {
                    actor.run();
                    yield_now().await;
                }
            })),
            // These two fail once the loop is closing.
            4 => match el.watch(self.socket()) {
                Ok(watch) => return self.set_handler(Control::Watch(watch), actor),
                Err(_) => return,
            },
            _ => match aeloop::net::UnixStream::from_std(self.socket()) {
                Ok(stream) => {
                    return self
                        .set_handler(Control::Connection(stream.on_data(|_, _, _| Ok(0))), actor);
                }
                Err(_) => return,
            },
        };
        self.live.borrow_mut().push((control, status));
    }

    fn set_handler(&self, control: Control, actor: Actor) {
        let status = Rc::clone(&actor.1);
        match &control {
            Control::Watch(watch) => drop(watch.on_readable(move |_, _, _| actor.run())),
            Control::Connection(conn) => {
                conn.on_data(move |_, _, data| (actor.run(), Ok(data.len())).1)
            }
            _ => unreachable!(),
        }
        self.live.borrow_mut().push((control, status));
    }

    fn remove(self: &Rc<Self>, replace: bool) {
        let count = self.live.borrow().len();
        let Some(index) = (count > 0).then(|| self.pick(count)) else { return };
        let (control, status) = self.live.borrow_mut().swap_remove(index);
        status.removed.set(true);
        match control {
            Control::Watch(_) | Control::Connection(_) if replace => {
                self.set_handler(control, self.actor().0)
            }
            Control::Watch(watch) => watch.remove(),
            Control::Connection(conn) => conn.close(),
            Control::Timer(id) => _ = self.el.cancel_timer(id),
            Control::Hook(id) => _ = self.el.remove_hook(id),
            Control::Task(task) => task.abort(),
        }
    }

    fn feed(&self) {
        self.peers.borrow_mut().retain(|mut peer| peer.write(b"x").is_ok());
    }
}

#[test]
fn any_callback_or_destructor_may_change_any_other() {
    super::each_seed(60, |builder, rng| {
        let (el, reports) = with_reports(builder.manual_clock(true));
        let world = Rc::new(World {
            el: el.handle(),
            rng: rng.into(),
            fuel: 300.into(),
            depth: 0.into(),
            live: RefCell::default(),
            all: RefCell::default(),
            peers: RefCell::default(),
        });
        while world.fuel.get() > 0 {
            world.add();
            world.feed();
            el.turn().unwrap();
        }

        // With no more changes, one turn serves everything that is live.
        el.turn().unwrap();
        el.turn().unwrap();
        world.all.borrow().iter().for_each(|status| status.calls.set(0));
        world.feed();
        el.turn().unwrap();
        for status in world.all.borrow().iter() {
            let expected = if status.removed.get() { (0, 1) } else { (1, 0) };
            assert_eq!((status.calls.get(), status.drops.get()), expected);
        }

        world.fuel.set(100);
        drop(el);
        assert!(world.all.borrow().iter().all(|status| status.drops.get() == 1));
        assert_eq!(reports.take(), [""; 0]);
        assert_eq!(Rc::strong_count(&world), 1);
    });
}
