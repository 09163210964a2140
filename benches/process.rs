//! What both benchmarks need of the system.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn raise_descriptor_limit(needed: u64) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    assert!(
        maximum.is_none_or(|limit| limit >= needed),
        "this needs {needed} descriptors: raise `ulimit -Hn`"
    );
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

/// Resident bytes of heap and stack. Code and the kernel's socket buffers are not in it.
pub fn resident_memory(pid: u32) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = rollup.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
}
