//! The scenario language of `trace-format.md`, on the public API.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use aeloop::time::TimerId;
use aeloop::{Backend, EventLoop, Flags, Handle, HookId, Ready, Watch};
use socket2::SockRef;

use crate::common;

/// Panics unless the scenario prints the trace that follows it.
pub fn check(text: &str, backend: Backend) {
    let lines: Vec<Vec<String>> = text
        .lines()
        .map(|line| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
        .filter(|words| words.first().is_some_and(|first| !first.starts_with('#')))
        .collect();
    let divider = lines.iter().position(|words| words == &["---"]).expect("no `---` line");
    if !cfg!(target_os = "linux") && lines.iter().any(|words| words == &["linux-only"]) {
        return;
    }
    let (bodies, script): (Vec<_>, Vec<_>) =
        lines[..divider].iter().cloned().partition(|words| words[0] == "on");

    let el = EventLoop::builder().backend(backend).build().unwrap();
    let runner = Rc::new(Runner {
        el: el.handle(),
        owner: RefCell::new(Some(el)),
        bodies,
        state: RefCell::default(),
    });
    let _destroy = common::on_drop(|| drop(runner.owner.take()));
    for command in &script {
        runner.execute(command, &Call::default());
    }
    let expected: Vec<String> = lines[divider + 1..].iter().map(|words| words.join(" ")).collect();
    assert_eq!(runner.state.borrow().printed, expected);
}

/// The scenario closes descriptors itself, as a C library would.
struct Endpoint {
    watch: Watch<RawFd>,
    file: File,
}

#[derive(Clone)]
struct Timer {
    id: TimerId,
    finalized: Rc<Cell<u32>>,
}

/// What `self` and `return` refer to.
#[derive(Default)]
struct Call {
    endpoint: Option<String>,
    timer: Option<Timer>,
    result: Cell<Option<Duration>>,
}

#[derive(Default)]
struct State {
    endpoints: HashMap<String, Rc<Endpoint>>,
    timers: HashMap<String, Timer>,
    hooks: HashMap<String, HookId>,
    calls: HashMap<String, u32>,
    mark: Option<Instant>,
    printed: Vec<String>,
}

struct Runner {
    el: Handle,
    owner: RefCell<Option<EventLoop>>,
    /// The `on` lines.
    bodies: Vec<Vec<String>>,
    state: RefCell<State>,
}

impl Runner {
    fn print(&self, line: String) {
        self.state.borrow_mut().printed.push(line);
    }

    fn call(self: &Rc<Self>, handler: &str, entry_line: String, call: &Call) {
        self.print(entry_line);
        let count = *self
            .state
            .borrow_mut()
            .calls
            .entry(handler.into())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        for body in &self.bodies {
            if body[1] == handler && (body[2] == "*" || number(&body[2]) == count as usize) {
                self.execute(&body[3..], call);
            }
        }
    }

    fn execute(self: &Rc<Self>, command: &[String], call: &Call) {
        let words: Vec<&str> = command.iter().map(String::as_str).collect();
        let el = &self.el;
        let timer = |name: &str| match name {
            "self" => call.timer.clone().expect("`self` outside a timer"),
            _ => self.state.borrow().timers[name].clone(),
        };
        match words[..] {
            ["linux-only"] => {}
            ["pair", first, second] => {
                let sockets = common::unix_pair();
                self.open(first, sockets.0.into());
                self.open(second, sockets.1.into());
            }
            ["pipe", reader, writer] => {
                let ends = io::pipe().unwrap();
                self.open(reader, ends.0.into());
                self.open(writer, ends.1.into());
            }
            ["timer", name, delay, handler] => self.add_timer(name, millis(delay), handler.into()),
            ["return", "nomore"] => call.result.set(None),
            ["return", delay] => call.result.set(Some(millis(delay))),
            ["cancel", name] => {
                let result = if el.cancel_timer(timer(name).id) { "ok" } else { "missing" };
                self.print(format!("cancel {name} {result}"));
            }
            ["id", name] => self.print(format!("id {name} {}", timer(name).id.as_u64())),
            ["finalized", name] => {
                self.print(format!("finalized {name} {}", timer(name).finalized.get()))
            }
            [phase @ ("before" | "after"), handler] => self.set_hook(phase, handler.into()),
            ["dontwait", switch @ ("on" | "off")] => el.set_dont_wait(switch == "on"),
            ["process", ref flags @ ..] => {
                let count = el.process_events(flags.iter().copied().map(flag).collect()).unwrap();
                self.print(format!("processed {count}"));
            }
            ["main"] => {
                el.run().unwrap();
                self.print("stopped".into());
            }
            ["stop"] => el.stop(),
            ["destroy"] => drop(self.owner.take()),
            ["sleep", time] => thread::sleep(millis(time)),
            ["mark"] => self.state.borrow_mut().mark = Some(Instant::now()),
            ["elapsed", time] => {
                let has_passed =
                    self.state.borrow().mark.expect("no `mark` yet").elapsed() >= millis(time);
                self.print(format!("elapsed {time} {}", if has_passed { "yes" } else { "no" }));
            }
            [verb, shown, ref arguments @ ..] => {
                self.execute_on_endpoint(verb, shown, arguments, call)
            }
            _ => panic!("unknown command {words:?}"),
        }
    }

    fn execute_on_endpoint(
        self: &Rc<Self>,
        verb: &str,
        shown: &str,
        arguments: &[&str],
        call: &Call,
    ) {
        let name = if shown == "self" {
            call.endpoint.as_deref().expect("`self` outside a handler")
        } else {
            shown
        };
        let endpoint = self.state.borrow().endpoints.get(name).cloned();
        let endpoint = endpoint.unwrap_or_else(|| panic!("`{verb} {shown}`: no such endpoint"));
        let (watch, mut file) = (&endpoint.watch, &endpoint.file);
        let report = |result: String| self.print(format!("{verb} {shown} {result}"));
        match (verb, arguments) {
            ("send", [count]) => file.write_all(&vec![0; number(count)]).unwrap(),
            ("send-later", [count, delay]) => {
                let (mut file, bytes, delay) =
                    (file.try_clone().unwrap(), vec![0; number(count)], millis(delay));
                thread::spawn(move || {
                    thread::sleep(delay);
                    file.write_all(&bytes)
                });
            }
            ("write", [count]) => report(outcome(file.write(&vec![0; number(count)]))),
            ("read", [count]) => report(match file.read(&mut vec![0; number(count)]) {
                Ok(0) => "eof".into(),
                result => outcome(result),
            }),
            ("fill", []) => common::fill(file),
            ("drain", []) => drop(file.read_to_end(&mut Vec::new())),
            ("shutdown", []) => SockRef::from(file).shutdown(Shutdown::Write).unwrap(),
            ("close", []) => {
                watch.remove();
                self.state.borrow_mut().endpoints.remove(name);
            }
            ("add", [mask, handler]) => {
                self.add_handler(watch, name.into(), mask, handler.to_string())
            }
            ("del", [mask]) => {
                watch.clear(directions(mask));
                watch.set_barrier(watch.barrier() && !mask.contains('b'));
            }
            ("mask", []) => report(mask_text(watch.interest(), watch.barrier())),
            ("wait", [mask, time]) => {
                report(mask_text(
                    aeloop::wait(file, directions(mask), millis(time)).unwrap(),
                    false,
                ));
            }
            _ => panic!("unknown command `{verb} {shown}` {arguments:?}"),
        }
    }

    fn open(&self, name: &str, fd: OwnedFd) {
        rustix::io::ioctl_fionbio(&fd, true).unwrap();
        let endpoint =
            Endpoint { watch: self.el.watch_raw(fd.as_raw_fd()).unwrap(), file: fd.into() };
        self.state.borrow_mut().endpoints.insert(name.into(), Rc::new(endpoint));
    }

    fn add_handler(
        self: &Rc<Self>,
        watch: &Watch<RawFd>,
        endpoint: String,
        mask: &str,
        handler: String,
    ) {
        let runner = Rc::clone(self);
        let on_ready = move |_: &Handle, _: &Watch<RawFd>, ready| {
            let call = Call { endpoint: Some(endpoint.clone()), ..Call::default() };
            runner.call(&handler, format!("file {handler} {}", mask_text(ready, false)), &call);
        };
        if !directions(mask).is_empty() {
            watch.on_ready(directions(mask), on_ready).unwrap();
        }
        watch.set_barrier(watch.barrier() || mask.contains('b'));
    }

    fn add_timer(self: &Rc<Self>, name: &str, delay: Duration, handler: String) {
        let finalized = Rc::new(Cell::new(0));
        let counter = scopeguard::guard(Rc::clone(&finalized), |count| count.set(count.get() + 1));
        let runner = Rc::clone(self);
        let id = self.el.add_timer(delay, move |_, id| {
            let call = Call {
                timer: Some(Timer { id, finalized: Rc::clone(&counter) }),
                ..Call::default()
            };
            runner.call(&handler, format!("timer {handler}"), &call);
            call.result.get()
        });
        self.state.borrow_mut().timers.insert(name.into(), Timer { id, finalized });
    }

    /// ae has one slot per hook.
    fn set_hook(self: &Rc<Self>, phase: &str, handler: String) {
        let previous = self.state.borrow_mut().hooks.remove(phase);
        previous.map(|previous| self.el.remove_hook(previous));
        if handler != "-" {
            let (runner, entry_line) = (Rc::clone(self), format!("{phase} {handler}"));
            let hook =
                move |_: &Handle| runner.call(&handler, entry_line.clone(), &Call::default());
            let id = if phase == "before" {
                self.el.before_sleep(hook)
            } else {
                self.el.after_sleep(hook)
            };
            self.state.borrow_mut().hooks.insert(phase.into(), id);
        }
    }
}

fn number(text: &str) -> usize {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a number"))
}

fn millis(text: &str) -> Duration {
    common::ms(number(text) as u64)
}

fn flag(name: &str) -> Flags {
    match name {
        "file" => Flags::FILES,
        "time" => Flags::TIMERS,
        "dontwait" => Flags::DONT_WAIT,
        "before" => Flags::BEFORE_SLEEP,
        "after" => Flags::AFTER_SLEEP,
        _ => panic!("unknown flag {name:?}"),
    }
}

fn directions(mask: &str) -> Ready {
    let mut ready = Ready::empty();
    ready.set(Ready::READABLE, mask.contains('r'));
    ready.set(Ready::WRITABLE, mask.contains('w'));
    ready
}

fn mask_text(ready: Ready, barrier: bool) -> String {
    let letters = [
        (ready.contains(Ready::READABLE), 'r'),
        (ready.contains(Ready::WRITABLE), 'w'),
        (barrier, 'b'),
    ];
    let text: String =
        letters.into_iter().filter_map(|(is_set, letter)| is_set.then_some(letter)).collect();
    if text.is_empty() { "-".into() } else { text }
}

fn outcome(result: io::Result<usize>) -> String {
    match result {
        Ok(count) => count.to_string(),
        Err(error) if error.kind() == ErrorKind::WouldBlock => "again".into(),
        Err(_) => "error".into(),
    }
}
