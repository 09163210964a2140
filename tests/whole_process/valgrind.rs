//! Valgrind unmaps the vDSO, so its address must come from libc and not from the kernel.

use std::io::Write;

use aeloop::EventLoop;

use crate::common::*;

#[test]
fn a_loop_runs_under_valgrind() {
    if std::env::var_os("AELOOP_UNDER_VALGRIND").is_some() {
        let el = EventLoop::new().unwrap();
        return el.block_on(aeloop::time::sleep(ms(1)));
    }
    let under_valgrind = |arguments: &[&str]| {
        let mut valgrind = std::process::Command::new("timeout");
        valgrind
            .args(["60", "valgrind", "-q", "--tool=none"])
            .arg(std::env::current_exe().unwrap());
        valgrind.args(arguments).env("AELOOP_UNDER_VALGRIND", "1").output().unwrap()
    };
    // A sanitizer's build or another processor's, which `--target` names, is not for Valgrind.
    let is_cross = env!("CARGO_TARGET_TMPDIR").contains("-linux-");
    if is_cross || !under_valgrind(&["--list"]).status.success() {
        return writeln!(std::io::stderr(), "left out: Valgrind cannot run these tests").unwrap();
    }
    let output = under_valgrind(&["--exact", "valgrind::a_loop_runs_under_valgrind"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}
