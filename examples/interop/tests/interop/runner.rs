//! How a test runs.

use aeloop::Handle;
use aeloop_interop::Result;

/// Runs `test` as a task, with a time limit and without a tokio runtime.
pub fn run(test: impl AsyncFn(&Handle) -> Result + Clone + Send + 'static) {
    crate::common::each_builder(move |builder| {
        let el = builder.propagate_panics(true).build().unwrap();
        el.before_sleep(|_| assert!(tokio::runtime::Handle::try_current().is_err()));
        el.block_on(test(&el)).unwrap();
    });
}
