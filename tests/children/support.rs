//! Both ways of watching children, and what the system says of them.

use std::fs;
use std::process::Stdio;
use std::time::Instant;

use aeloop::process::{Child, Command};
use aeloop::{Builder, EventLoop, Handle};
use rustix::process::{Pid, Resource, Rlimit, WaitId, WaitIdOptions, getrlimit, setrlimit, waitid};

use crate::common::{each_builder, in_child_process, ms, refuse};

/// Runs `test` in a process of its own, on each back end, with pidfds and then without.
pub fn each_way_with(test: impl Fn(Builder) + Clone + Send + 'static) {
    in_child_process(|| {
        each_builder(test.clone());
        if deny_pidfds() {
            eprintln!("now without pidfds");
            each_builder(test);
        }
    });
}

pub fn each_way(test: fn(EventLoop)) {
    each_way_with(move |builder| test(builder.build().unwrap()));
}

/// Has `pidfd_open` fail as on an old kernel, for this thread and those that it starts.
/// Returns whether it could: qemu-user has no seccomp.
pub fn deny_pidfds() -> bool {
    refuse(libc::SYS_pidfd_open, libc::ENOSYS)
}

pub fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

/// A child that ends when the returned pipe is dropped, and its id.
pub fn held_child() -> (Child, std::io::PipeWriter, Pid) {
    let (reader, writer) = std::io::pipe().unwrap();
    let child = Command::new("cat").stdin(reader).stdout(Stdio::null()).spawn().unwrap();
    let pid = pid(&child);
    (child, writer, pid)
}

pub fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().unwrap().cast_signed()).unwrap()
}

/// Blocks until the child is a zombie, and leaves it one.
pub fn await_zombie(pid: Pid) {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), options)).unwrap();
}

/// Zombies count.
pub fn has_children() -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
    waitid(WaitId::All, options).is_ok()
}

pub fn run_until_childless(el: &Handle) {
    eventually(|| el.turn().is_ok() && !has_children());
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < ms(30_000), "it never happened");
        std::thread::sleep(ms(1));
    }
}

/// How many `fd`s or `task`s this process has.
pub fn count(what: &str) -> usize {
    fs::read_dir(format!("/proc/self/{what}")).unwrap().count()
}

/// Returns the previous limit. `None` is the highest allowed.
pub fn limit_descriptors(limit: Option<u64>) -> Option<u64> {
    let old = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.or(old.maximum), ..old }).unwrap();
    old.current
}

/// Returns the previous disposition.
pub fn set_disposition(signal: libc::c_int, action: libc::sighandler_t) -> libc::sighandler_t {
    assert!(matches!(action, libc::SIG_DFL | libc::SIG_IGN));
    // SAFETY: neither of those is code.
    unsafe { libc::signal(signal, action) }
}
