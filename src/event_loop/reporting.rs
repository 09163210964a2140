//! Reading the counters, and passing reports on.

use std::io::{self, Write};
use std::time::Duration;

use super::{Core, Handle};
use crate::insight::{Report, Stats};

/// # Counters
impl Handle {
    /// Reads the loop's counters.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// el.block_on(aeloop::task::yield_now());
    /// assert_eq!(el.stats().task_polls, 2);
    /// # std::io::Result::Ok(())
    /// ```
    #[must_use]
    pub fn stats(&self) -> Stats {
        let Core { counters, files, outbox, .. } = &*self.core;
        let current_run =
            self.core.running_since.get().map_or(Duration::ZERO, |since| since.elapsed());
        Stats {
            turns: counters.turns.get(),
            events: counters.events.get(),
            task_polls: counters.task_polls.get(),
            writes: outbox.writes.get(),
            sends: outbox.sends.get(),
            control_calls: files.borrow().control_calls(),
            tasks: self.tasks().table.unfinished(),
            timers: self.timers().len(),
            watches: files.borrow().len(),
            buffered_bytes: outbox.unsent(),
            input_bytes: outbox.unconsumed(),
            busy: (counters.running.get() + current_run).saturating_sub(counters.idle.get()),
            idle: counters.idle.get(),
        }
    }

    /// Reports lost output. If nobody listens to reports, the first loss goes to standard error.
    pub(crate) fn report_unsent(&self, bytes: usize, error: io::Error) {
        self.outbox().lost.update(|lost| lost.wrapping_add(bytes));
        let report = Report::Unsent { bytes, error };
        let is_heard = self.config().on_report.is_some()
            || log::log_enabled!(target: "aeloop", log::Level::Warn);
        if is_heard || self.core.has_printed_loss.replace(true) {
            return self.report(report);
        }
        let advice = "to see further reports, use `Builder::on_report` or install a logger";
        // If standard error fails too, there is nowhere left to report it.
        let _ = io::stderr().write_all(format!("aeloop: {report} ({advice})\n").as_bytes());
    }

    pub(crate) fn report(&self, report: Report) {
        match &self.config().on_report {
            Some(on_report) => on_report(&report),
            None => log::warn!(target: "aeloop", "{report}"),
        }
    }
}
