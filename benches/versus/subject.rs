//! The process under measurement. It runs on another core than the load.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use perf_event::Builder;
use perf_event::events::Tracepoint;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub const FLAG: &str = "--subject";
const LOAD_CORE: &str = "VERSUS_LOAD_CORE";
const WAITS: [&str; 3] = [
    "syscalls/sys_enter_epoll_wait",
    "syscalls/sys_enter_epoll_pwait",
    "syscalls/sys_enter_epoll_pwait2",
];

/// The subject's core and the load's.
static CORES: LazyLock<[usize; 2]> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).unwrap();
    let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    assert!(cores.len() >= 2, "the benchmark needs two cores");
    [cores[0], cores[1]]
});

fn move_to(core: usize) {
    let mut cores = CpuSet::new();
    cores.set(core);
    sched_setaffinity(None, &cores).unwrap();
}

pub fn move_to_load_core() {
    move_to(env::var(LOAD_CORE).map_or_else(|_| CORES[1], |core| core.parse().unwrap()));
}

pub struct Subject {
    child: Child,
    /// A result, or the address that it listens on. A TLS server adds its certificate.
    pub first_line: String,
}

impl Subject {
    pub fn start(program: &Path, workload: &str, runtime: &str) -> Self {
        Self::spawn(Command::new(program).args([FLAG, workload, runtime]))
    }

    pub fn spawn(command: &mut Command) -> Self {
        // A child inherits the core of the thread that starts it.
        move_to(CORES[0]);
        let child = command.env(LOAD_CORE, CORES[1].to_string()).stdout(Stdio::piped()).spawn();
        move_to_load_core();
        let mut subject = Self { child: child.unwrap(), first_line: String::new() };
        BufReader::new(subject.child.stdout.as_mut().unwrap())
            .read_line(&mut subject.first_line)
            .unwrap();
        assert_eq!(subject.first_line.pop(), Some('\n'), "{command:?} failed");
        subject
    }

    pub fn address(&self) -> SocketAddr {
        self.first_line.split(' ').next().unwrap().parse().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// User and system time of all its threads.
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        let nanos = threads.filter_map(|thread| {
            let schedstat = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
            schedstat.split(' ').next()?.parse::<u64>().ok()
        });
        Duration::from_nanos(nanos.sum())
    }

    /// The most that it has had resident, in bytes. The kernel's socket buffers are not in it.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }

    /// Counts its system calls from now on. It needs tracefs, and the right to use it.
    pub fn count_system_calls(&self) -> Option<Counter> {
        self.count(&["raw_syscalls/sys_enter"])
    }

    /// Counts those of its system calls that ask epoll for events, whether or not they block.
    pub fn count_waits(&self) -> Option<Counter> {
        self.count(&WAITS)
    }

    fn count(&self, tracepoints: &[&str]) -> Option<Counter> {
        let mut counters = Vec::new();
        for tracepoint in tracepoints {
            let id = fs::read_to_string(format!("/sys/kernel/tracing/events/{tracepoint}/id"));
            let mut builder = Builder::new(Tracepoint::with_id(id.ok()?.trim().parse().ok()?));
            builder.exclude_kernel(false).enabled(true);
            for thread in fs::read_dir(format!("/proc/{}/task", self.pid())).ok()? {
                let thread = thread.ok()?.file_name().to_str()?.parse().ok()?;
                counters.push(builder.observe_pid(thread).build().ok()?);
            }
        }
        Some(Counter(counters))
    }
}

/// A count of events in all the threads of a subject.
pub struct Counter(Vec<perf_event::Counter>);

impl Counter {
    pub fn total(mut self) -> u64 {
        self.0.iter_mut().map(|counter| counter.read().unwrap()).sum()
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
