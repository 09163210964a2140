//! The opt-in modes of aeloop. The end of a runtime's name chooses one for the whole process.

use std::sync::OnceLock;
use std::time::Duration;

use aeloop::{Builder, EventLoop};

const SPIN: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Debug)]
enum Mode {
    Default,
    FlushEarly,
    Spin,
}

static MODE: OnceLock<Mode> = OnceLock::new();

/// Takes the mode from a name such as `aeloop-callbacks-early`, and returns the rest of the name.
pub fn choose(runtime: &str) -> &str {
    let (server, mode) = match runtime.rsplit_once('-') {
        Some((server, "early")) => (server, Mode::FlushEarly),
        Some((server, "spin")) => (server, Mode::Spin),
        _ => (runtime, Mode::Default),
    };
    MODE.set(mode).unwrap();
    server
}

/// A builder in the mode that was chosen.
pub fn builder() -> Builder {
    match MODE.get().unwrap() {
        Mode::Default => EventLoop::builder(),
        Mode::FlushEarly => EventLoop::builder().flush_early(true),
        Mode::Spin => EventLoop::builder().spin_before_sleep(SPIN),
    }
}
