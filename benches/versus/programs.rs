//! The programs that are measured, and how each is built.
//!
//! A feature of aeloop is on only in the program that needs it, so no other row pays for it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::workloads::Workload;
use crate::{LIST_INTRODUCTION, target_folder};

/// The label of another build's aeloop.
pub const OTHER: &str = "aeloop-other";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    Versus,
    Libraries,
    CEcho,
    CTimers,
    ListTimers,
    Kv,
    Redis,
}

fn run(command: &mut Command) -> Result<(), String> {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} failed with {status}")),
        Err(error) => Err(format!("cannot run {command:?}: {error}")),
    }
}

fn cargo(arguments: &str) -> Result<(), String> {
    let mut cargo = Command::new(env!("CARGO"));
    // `cargo bench` sets these for this program. ring's build script watches them, so passing
    // them on would rebuild ring here, and again in the next `cargo bench`.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments.split(' '));
    run(cargo.args(["--release", "--target-dir"]).arg(target_folder()))
}

impl Program {
    fn name(self) -> &'static str {
        match self {
            Self::Versus => "versus",
            Self::Libraries => "libraries",
            Self::CEcho => "c-echo",
            Self::CTimers => "c-timers",
            Self::ListTimers => "list-timers",
            Self::Kv => "kv",
            Self::Redis => "redis-server",
        }
    }

    pub fn path(self) -> PathBuf {
        match self {
            Self::Versus => env::current_exe().unwrap(),
            Self::Libraries | Self::Kv => {
                target_folder().join("release/examples").join(self.name())
            }
            Self::CEcho | Self::CTimers | Self::ListTimers => {
                Path::new(env!("CARGO_TARGET_TMPDIR")).join(self.name())
            }
            Self::Redis => self.name().into(),
        }
    }

    pub fn build(self) -> Result<(), String> {
        match self {
            Self::Versus | Self::Redis => Ok(()),
            Self::Libraries => {
                cargo("build -p aeloop-benches --example libraries --features libraries")
            }
            Self::Kv => cargo("build -p aeloop --example kv"),
            Self::CEcho => self.compile_on_aeloop("echo.c"),
            Self::CTimers => self.compile_on_aeloop("timers.c"),
            Self::ListTimers => self.compile("timers.c", Path::new("linear_list.c")),
        }
    }

    fn compile_on_aeloop(self, source: &str) -> Result<(), String> {
        cargo("rustc -p aeloop --lib --features capi --crate-type staticlib")?;
        self.compile(source, &target_folder().join("release/libaeloop.a"))
    }

    fn compile(self, source: &str, event_loop: &Path) -> Result<(), String> {
        let mut compiler = Command::new("cc");
        compiler.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/versus/c"));
        compiler.args(["-O2", "-Wall", "-I../../../src/capi", source]).arg(event_loop);
        run(compiler.args(["-lpthread", "-ldl", "-lm", "-o"]).arg(self.path()))
    }

    /// Where it is, in a build whose `versus` was kept at `path`.
    fn kept_path(self, path: &str) -> PathBuf {
        if self == Self::Versus { path.into() } else { format!("{path}-{}", self.name()).into() }
    }

    pub fn keep(self, path: &str) -> Result<(), String> {
        if matches!(self, Self::Redis | Self::ListTimers) {
            return Ok(());
        }
        let copied = fs::copy(self.path(), self.kept_path(path));
        copied.map(drop).map_err(|error| format!("VERSUS_KEEP={path}: {error}"))
    }
}

/// A build of this benchmark on another version of aeloop.
pub struct OtherBuild {
    path: String,
    workloads: Vec<String>,
}

impl OtherBuild {
    pub fn open(path: String) -> Result<Self, String> {
        let output = Command::new(&path).arg("?").output();
        let output = output.map_err(|error| format!("VERSUS_OTHER={path}: {error}"))?;
        let message = String::from_utf8_lossy(&output.stderr);
        let Some((_, names)) = message.split_once(LIST_INTRODUCTION) else {
            return Err(format!("VERSUS_OTHER={path} is not a build of this benchmark"));
        };
        Ok(Self { workloads: names.trim().split(", ").map(String::from).collect(), path })
    }

    pub fn program_for(&self, workload: &Workload) -> Option<PathBuf> {
        let program = workload.program("aeloop").kept_path(&self.path);
        if self.workloads.contains(&workload.name) && program.exists() {
            return Some(program);
        }
        eprintln!("{OTHER} has no {}", workload.name);
        None
    }
}
