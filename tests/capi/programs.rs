//! Builds and runs the C programs. `.ci/capi` varies that through the environment:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `AELOOP_C_LIBRARY` | linker arguments, in place of the example's library |
//! | `AELOOP_C_FLAGS` | more compiler arguments |
//! | `AELOOP_C_RUNNER` | a command to run each program under |
//! | `AELOOP_C_COMPLETE` | a test that lacks a tool fails, rather than being left out |

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, process, thread};

use scopeguard::ScopeGuard;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// Where the examples are. A filtered `cargo test` does not build them.
static EXAMPLES: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(SCRATCH).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--all-features", "--example", "c_server", "--example", "kv"]);
    succeed(cargo.arg("--target-dir").arg(target).current_dir(ROOT));
    target.join("debug/examples")
});

fn words(variable: &str) -> Vec<String> {
    env::var(variable).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{complaint}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

fn leave_out(reason: &str) {
    assert!(env::var_os("AELOOP_C_COMPLETE").is_none(), "{reason}");
    // Unlike `eprintln`, this shows though the test passes.
    let _ = writeln!(io::stderr(), "left out {}: {reason}", thread::current().name().unwrap());
}

fn works(command: &str, arguments: &[&str]) -> bool {
    let output = Command::new(command).args(arguments).stdin(Stdio::null()).output();
    output.is_ok_and(|output| output.status.success())
}

/// A built program, which is removed when this is dropped.
struct Program(PathBuf);

impl Program {
    /// `None` under `--target`, where the C compiler would not match Rust's processor or sanitizer.
    fn build(source: &str, libraries: &[&str]) -> Option<Self> {
        Self::try_build(source, libraries).map(|linked| linked.unwrap_or_else(|e| panic!("{e}")))
    }

    /// Like `build`, but returns the linker's complaint if it has one.
    fn try_build(source: &str, libraries: &[&str]) -> Option<Result<Self, String>> {
        if Path::new(SCRATCH).parent()?.file_name()?.to_str()?.contains("-linux-") {
            leave_out("the tests were built with `--target`");
            return None;
        }
        let name = Path::new(source).file_stem().unwrap().to_str().unwrap();
        let program = Path::new(SCRATCH).join(format!("{name}-{}", process::id()));
        let object = scopeguard::guard(program.with_extension("o"), |o| _ = fs::remove_file(o));
        let compiler = || Command::new(if source.ends_with(".cpp") { "c++" } else { "cc" });
        succeed(
            compiler()
                .args(["-c", "-g", "-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror"])
                .args(words("AELOOP_C_FLAGS"))
                .args(["-Isrc/capi", source, "-o"])
                .arg(&*object)
                .current_dir(ROOT),
        );
        let mut linker = compiler();
        linker.arg(&*object).arg("-o").arg(&program).args(libraries);
        match words("AELOOP_C_LIBRARY") {
            given if given.is_empty() => linker.arg(EXAMPLES.join("libc_server.a")),
            given => linker.args(given),
        };
        let output = linker.args(["-lpthread", "-ldl", "-lm"]).output().unwrap();
        if !output.status.success() {
            return Some(Err(format!("{linker:?}: {}", String::from_utf8_lossy(&output.stderr))));
        }
        Some(Ok(Self(program)))
    }

    fn command(&self) -> Command {
        let mut command = Command::new("env");
        command.args(words("AELOOP_C_RUNNER")).arg(&self.0);
        command
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn passes(source: &str) {
    if let Some(program) = Program::build(source, &[]) {
        succeed(&mut program.command());
    }
}

/// It is killed when it is dropped.
type Server = ScopeGuard<Child, fn(Child)>;

/// Also returns the first line that the server printed.
fn start(command: &mut Command) -> (Server, String) {
    let kill: fn(Child) = |mut server| _ = (server.kill(), server.wait());
    let mut server = scopeguard::guard(command.stdout(Stdio::piped()).spawn().unwrap(), kill);
    let mut line = String::new();
    BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (server, line)
}

#[test]
fn every_trace_matches_ae() {
    let Some(runner) = Program::build("tests/capi/traces.c", &[]) else { return };
    let own = || Path::new(ROOT).join("tests/ae/traces");
    let folder = env::var_os("AE_TRACES").map_or_else(own, PathBuf::from);
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension() == Some("trace".as_ref())).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let expected: Vec<_> = lines.skip_while(|line| line != "---").skip(1).collect();
        let printed = succeed(runner.command().arg(&path));
        assert_eq!(printed.lines().collect::<Vec<_>>(), expected, "{}", path.display());
    }
}

#[test]
fn file_events_follow_ae() {
    passes("tests/capi/files.c");
}

#[test]
fn time_follows_ae() {
    passes("tests/capi/time.c");
}

#[test]
fn threads_share_a_loop() {
    passes("tests/capi/threads.c");
}

#[test]
fn a_forked_child_may_take_a_loop_over() {
    passes("tests/capi/fork.c");
}

#[test]
fn threads_edit_a_loop_that_is_parked_in_a_callback() {
    passes("tests/capi/parked.c");
}

#[test]
fn threads_forks_and_resizes_leave_the_start_of_a_loop_to_the_program() {
    passes("tests/capi/privdata.c");
}

#[cfg(target_env = "gnu")]
#[test]
fn cancelling_a_thread_inside_ae_main_aborts_the_process() {
    use std::os::unix::process::ExitStatusExt;

    let Some(program) = Program::build("tests/capi/cancel.c", &[]) else { return };
    let output = program.command().output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output:?}");
    succeed(program.command().arg("--disable-cancellation"));
}

#[test]
fn valkey_8_does_not_link() {
    let Some(linked) = Program::try_build("tests/capi/valkey.c", &[]) else { return };
    let complaint = linked.err().expect("the program has linked");
    for function in ["aePoll", "aeSetCustomPollProc", "aeSetPollProtect"] {
        assert!(complaint.contains(function), "{complaint}");
    }
    assert!(!complaint.contains("aeCreateEventLoop"), "{complaint}");
}

fn compiles(arguments: &[&str]) {
    let options = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Isrc/capi"];
    succeed(Command::new("cc").args(options).args(arguments).current_dir(ROOT));
}

#[test]
fn the_header_puts_privdata_where_redis_8_has_it() {
    compiles(&["-xc", "tests/capi/layout.h"]);
    if cfg!(target_arch = "x86_64") {
        compiles(&["-m32", "-ffreestanding", "-xc", "tests/capi/layout.h"]);
        // As on 32-bit Arm, where a `long long` is aligned to eight bytes.
        compiles(&["-m32", "-malign-double", "-ffreestanding", "-xc", "tests/capi/layout.h"]);
    }
}

#[test]
fn the_header_includes_monotonic_h_where_there_is_one() {
    compiles(&["-std=c99", "-Itests/capi/clock", "tests/capi/clock/user.c"]);
    compiles(&["-std=c99", "-xc", "src/capi/ae.h"]);
}

#[test]
fn the_header_serves_cpp() {
    if !works("c++", &["--version"]) {
        return leave_out("there is no C++ compiler");
    }
    passes("tests/capi/header.cpp");
}

#[test]
fn a_loop_makes_only_the_system_calls_that_ae_makes() {
    if !works("strace", &["true"]) {
        return leave_out("strace is missing, or may not trace");
    }
    let Some(program) = Program::build("tests/capi/calls.c", &[]) else { return };
    // Where the clock is not in the vDSO, reading it is a system call, for ae too.
    let options = ["-o", "/dev/stdout", "-e", "trace=!%memory,clock_gettime"];
    let trace = succeed(Command::new("strace").args(options).arg(&program.0));
    let names = trace.lines().filter_map(|line| Some(line.split_once('(')?.0));
    let mut counts = BTreeMap::new();
    for name in names.skip_while(|&name| name != "chdir").skip(1).take_while(|&n| n != "chdir") {
        *counts.entry(name.replace("pwait", "wait")).or_insert(0) += 1;
    }
    let expected = [("epoll_ctl", 202), ("epoll_wait", 200), ("read", 100), ("write", 100)];
    assert_eq!(counts, expected.map(|(name, count)| (name.to_owned(), count)).into());
}

#[test]
fn the_adapter_of_hiredis_carries_megabytes_to_and_from_kv() {
    if !works("cc", &["-E", "-include", "hiredis/async.h", "-xc", "-"]) {
        return leave_out("the headers of hiredis (Debian's libhiredis-dev) are missing");
    }
    let Some(client) = Program::build("tests/capi/hiredis.c", &["-lhiredis"]) else { return };
    let (_kv, banner) = start(Command::new(EXAMPLES.join("kv")).args(["--port", "0"]));
    succeed(client.command().arg(banner.trim().rsplit(':').next().unwrap()));
}

#[test]
fn the_example_echoes_in_c_and_reports_from_a_task() {
    let Some(program) = Program::build("examples/c_server/server.c", &[]) else { return };
    let (mut server, banner) = start(program.command().args(["0", "0"]));
    let connect = |address: &str| {
        let stream = TcpStream::connect(address.trim_end_matches(',')).unwrap();
        stream.set_read_timeout(Some(crate::common::ms(60_000))).unwrap();
        stream
    };
    let addresses: Vec<_> = banner.split_whitespace().filter(|word| word.contains(':')).collect();

    // More than the socket buffers hold, so that the server has to wait for room.
    let (sent, mut client) = (crate::common::pattern(8 << 20), connect(addresses[0]));
    let mut echoed = vec![0; sent.len()];
    thread::scope(|scope| {
        let (mut writer, sent) = (client.try_clone().unwrap(), &sent);
        scope.spawn(move || writer.write_all(sent).unwrap());
        thread::sleep(crate::common::ms(100));
        client.read_exact(&mut echoed).unwrap();
    });
    assert!(echoed == sent);
    drop(client);
    let status = || io::read_to_string(connect(addresses[1])).unwrap();
    assert_eq!(status(), "connections 1\nbytes 8388608\n");

    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(server.id() as libc::pid_t, libc::SIGTERM) }, 0);
    assert!(server.wait().unwrap().success());
}

#[test]
fn the_example_names_each_c_function_that_stalls_the_loop() {
    let Some(program) = Program::build("tests/capi/with_rust.c", &["-rdynamic"]) else { return };
    let output = program.command().output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let static_function = String::from_utf8(output.stdout).unwrap();
    let reports = String::from_utf8(output.stderr).unwrap();

    let expected = [
        "the hook slowBeforeSleep ",
        "the hook slowAfterSleep ",
        "the handler slowReader ",
        &format!("the handler {} (with_rust-", static_function.trim()),
        "the timer slowTimer ",
        "the timer slowFinalizer ",
    ];
    let mut lines = reports.lines();
    for start in expected {
        // On a busy machine, Rust's task may stall in between.
        let line = lines.find(|line| line.starts_with(start));
        assert!(line.is_some_and(|line| line.contains("c_server/lib.rs")), "{start}: {reports}");
    }
    assert!(lines.any(|line| line.contains("too late")), "{reports}");
}
