//! Shows the progress of training.

use anyhow::Result;
use indicatif::ProgressBar;

use crate::console;

/// The approximate number of progress lines that each run prints.
const LINES: usize = 10;

/// A progress bar, drawn only if standard error is a terminal.
pub struct Progress(ProgressBar);

impl Progress {
    /// `steps` is the total over all runs.
    pub fn new(steps: usize) -> Result<Self> {
        console::progress_bar(steps, "{bar:30} {pos}/{len} steps, {eta} left").map(Self)
    }

    pub fn resumed(&self, run: &str, steps: usize) {
        self.0.inc(steps as u64);
        self.0.reset_eta();
        self.0.suspend(|| console::tell(format_args!("{run:8} resumed after step {steps}")));
    }

    pub fn step(&self, run: &str, done: usize, steps: usize, loss: f32) {
        self.0.inc(1);
        if done == 1 || done == steps || done.is_multiple_of(steps.div_ceil(LINES)) {
            self.0.suspend(|| console::tell(format_args!("{run:8} step {done:4}/{steps}  loss {loss:.4}")));
        }
    }
}
