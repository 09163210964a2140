//! What the test binaries share.

#![allow(dead_code, unused_macros, reason = "each binary uses its own part")]

use std::cell::RefCell;
use std::fmt::Debug;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::rc::Rc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, net, panic, thread};

use aeloop::net::TcpStream;
use aeloop::time::TimerId;
use aeloop::{Backend, Builder, EventLoop, Flags, Handle, Report};
use socket2::SockRef;

/// Names the emulator that these tests run under, if any.
const RUNNER: &str = "AELOOP_TEST_RUNNER";
pub const LATE: Duration = Duration::from_secs(3600);
pub const MIB: usize = 1 << 20;

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn backends() -> &'static [Backend] {
    match cfg!(mio_unsupported_force_poll_poll) {
        true => &[Backend::Rearm],
        false => &[Backend::Native, Backend::Rearm],
    }
}

/// Only a hang takes this long.
fn time_limit() -> Duration {
    let is_emulated = cfg!(miri) || env::var_os(RUNNER).is_some();
    Duration::from_secs(if is_emulated { 600 } else { 60 })
}

/// Runs `test` on a thread with a 2 MiB stack, and fails if it hangs.
pub fn with_time_limit<T: Send + 'static>(
    name: String,
    test: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (alive, ended) = mpsc::channel::<()>();
    let builder = thread::Builder::new().name(name.clone()).stack_size(2 * MIB);
    let thread = builder.spawn(move || (test(), drop(alive)).0).unwrap();
    assert_ne!(ended.recv_timeout(time_limit()), Err(RecvTimeoutError::Timeout), "{name} hangs");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

pub fn each_builder(test: impl Fn(Builder) + Clone + Send + 'static) {
    for &backend in backends() {
        let (name, test) = (format!("{} on {backend:?}", test_name()), test.clone());
        with_time_limit(name, move || test(EventLoop::builder().backend(backend)));
    }
}

pub fn each_loop(test: fn(EventLoop)) {
    each_builder(move |builder| test(builder.build().unwrap()));
}

fn test_name() -> String {
    thread::current().name().unwrap().to_owned()
}

/// Starts this test binary, under its emulator if it has one.
pub fn this_program() -> Command {
    let program = env::current_exe().unwrap();
    let Some(runner) = env::var_os(RUNNER) else { return Command::new(program) };
    let mut command = Command::new(runner);
    command.arg(program);
    command
}

/// Runs the calling test again in a process of its own, for tests that change
/// limits or signals, or count what the whole process holds.
pub fn in_child_process(test: impl FnOnce()) {
    const MARKER: &str = "AELOOP_TEST_CHILD";
    if env::var_os(MARKER).is_some() {
        return test();
    }
    let mut child = this_program();
    let output =
        child.args(["--exact", &test_name(), "--nocapture"]).env(MARKER, "1").output().unwrap();
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{}\n{stdout}{stderr}",
        output.status
    );
}

/// For a test that opens hundreds of descriptors, as macOS's default limit is 256. It runs in
/// a process of its own, with a soft limit of at least 1,024 if the hard limit allows.
pub fn with_many_descriptors(test: impl FnOnce()) {
    in_child_process(|| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is valid for both calls.
        unsafe {
            assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
            limit.rlim_cur = limit.rlim_cur.max(1024).min(limit.rlim_max);
            assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
        }
        test();
    });
}

/// Makes a system call fail with `errno`, on this thread and those that it starts, as a sandbox
/// would. Returns whether it could: qemu-user has no seccomp.
#[cfg(target_os = "linux")]
pub fn refuse(call: libc::c_long, errno: i32) -> bool {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    install_filter(&mut [
        filter_step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        filter_step(BPF_JMP | BPF_JEQ, call as u32, 1),
        filter_step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        filter_step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ])
}

/// One instruction of a seccomp filter. A comparison that fails skips `skip` instructions.
#[cfg(target_os = "linux")]
pub fn filter_step(code: u32, value: u32, skip: u8) -> libc::sock_filter {
    libc::sock_filter { code: code as u16, jt: 0, jf: skip, k: value }
}

/// Returns whether the system has seccomp.
#[cfg(target_os = "linux")]
pub fn install_filter(steps: &mut [libc::sock_filter]) -> bool {
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let [off, on, filter]: [libc::c_ulong; 3] = [0, 1, libc::SECCOMP_MODE_FILTER.into()];
    // SAFETY: the program and its steps outlive the calls, which copy them.
    let is_installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, off, off, off) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, filter, &raw const program) == 0
    };
    assert!(is_installed || !cfg!(target_arch = "x86_64"), "seccomp was refused");
    is_installed
}

/// A record of what happened, in order, that closures can share.
pub struct Log<T = &'static str>(Rc<RefCell<Vec<T>>>);

impl<T: Debug> Log<T> {
    pub fn new() -> Self {
        Self(Rc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.borrow_mut().push(entry);
    }

    pub fn take(&self) -> Vec<T> {
        self.0.take()
    }

    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

/// `with!(a, b => |x| ..)` is a `move` closure or block with its own clones of `a` and `b`.
macro_rules! with {
    ($($name:ident),+ => $body:expr) => {{
        $(let $name = $name.clone();)+
        $body
    }};
}

/// Calls `action` once, after `delay`.
pub fn after(el: &Handle, delay: Duration, action: impl FnOnce(&Handle) + 'static) -> TimerId {
    let mut action = Some(action);
    el.add_timer(delay, move |el, _| {
        action.take()?(el);
        None
    })
}

/// Takes blocking turns until `is_done`.
pub fn run_until(el: &Handle, mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        el.process_events(Flags::FULL_TURN).unwrap();
    }
}

/// Takes non-blocking turns, reading from `peer`, until `length` bytes have come.
pub fn receive(el: &Handle, mut peer: impl Read, length: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < length {
        el.turn().unwrap();
        bytes.extend(available(&mut peer));
    }
    bytes
}

/// Calls its closure when it is dropped.
pub fn on_drop<F: FnOnce()>(action: F) -> impl Drop + use<F> {
    scopeguard::guard((), |()| action())
}

pub fn with_reports(builder: Builder) -> (EventLoop, Log<String>) {
    let reports = Log::new();
    let el = builder.on_report(with!(reports => move |report| reports.push(report.to_string())));
    (el.build().unwrap(), reports)
}

/// Builds a loop that logs the size of each loss of output.
pub fn with_losses(builder: Builder) -> (EventLoop, Log<usize>) {
    let losses = Log::new();
    let el = builder.on_report(with!(losses => move |report| match report {
        Report::Unsent { bytes, .. } => losses.push(*bytes),
        other => panic!("unexpected report: {other}"),
    }));
    (el.build().unwrap(), losses)
}

/// Two non-blocking std sockets.
pub fn unix_pair() -> (UnixStream, UnixStream) {
    let (first, second) = UnixStream::pair().unwrap();
    first.set_nonblocking(true).unwrap();
    second.set_nonblocking(true).unwrap();
    (first, second)
}

/// A socket with one unread byte, and its peer.
pub fn readable_pair() -> (UnixStream, UnixStream) {
    let (ours, mut theirs) = unix_pair();
    theirs.write_all(b"x").unwrap();
    (ours, theirs)
}

/// A stream on the current loop, and its non-blocking peer. What one sends, the
/// other can read at once, which TCP does not promise.
pub fn local_stream() -> (aeloop::net::UnixStream, UnixStream) {
    let (ours, theirs) = unix_pair();
    SockRef::from(&ours).set_send_buffer_size(64 << 10).unwrap();
    (aeloop::net::UnixStream::from_std(ours).unwrap(), theirs)
}

/// Two blocking std sockets with small buffers.
pub fn tcp_pair() -> (net::TcpStream, net::TcpStream) {
    let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let theirs = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let ours = listener.accept().unwrap().0;
    for socket in [&ours, &theirs] {
        socket.set_nodelay(true).unwrap();
        SockRef::from(socket).set_send_buffer_size(64 << 10).unwrap();
        SockRef::from(socket).set_recv_buffer_size(128 << 10).unwrap();
    }
    (ours, theirs)
}

/// A stream on the current loop, and its blocking peer.
pub fn tcp_stream() -> (TcpStream, net::TcpStream) {
    let (ours, theirs) = tcp_pair();
    (TcpStream::from_std(ours).unwrap(), theirs)
}

/// Closes a TCP socket with a reset.
pub fn reset(socket: impl AsFd) {
    SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
}

/// How much a TCP socket has sent that its peer has not acknowledged. A FIN counts as a byte.
#[cfg(target_os = "linux")]
pub fn unacknowledged(socket: impl AsFd) -> usize {
    use std::os::fd::AsRawFd;
    let mut bytes: libc::c_int = 0;
    // SAFETY: the descriptor is open, and the request writes one `int`.
    assert_eq!(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut bytes) }, 0);
    bytes as usize
}

/// Writes until the kernel takes no more.
pub fn fill(mut socket: impl Write) {
    while socket.write(&[0; 4096]).is_ok() {}
    while socket.write(&[0]).is_ok() {}
}

/// Reads what a non-blocking socket has now.
pub fn available(mut socket: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
    }
    bytes
}

/// Reads a blocking socket to its end on another thread.
pub fn read_in_background(mut socket: impl Read + Send + 'static) -> thread::JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        socket.read_to_end(&mut bytes).unwrap();
        bytes
    })
}

/// Bytes in which any loss, repeat or swap shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

pub fn turns_during(el: &Handle, run: impl FnOnce()) -> u64 {
    let before = el.stats().turns;
    run();
    el.stats().turns - before
}

/// Spinning shows only in the count of turns. A few settle what is pending.
#[track_caller]
pub fn assert_sleeps(el: &Handle) {
    let turns = turns_during(el, || el.block_on(aeloop::time::sleep(ms(30))));
    assert!(turns <= 8, "the loop took {turns} turns for one sleep");
}

pub fn panic_text(run: impl FnOnce()) -> String {
    let payload = panic::catch_unwind(panic::AssertUnwindSafe(run)).expect_err("no panic");
    match payload.downcast::<String>() {
        Ok(text) => *text,
        Err(payload) => payload.downcast::<&str>().unwrap().to_string(),
    }
}
