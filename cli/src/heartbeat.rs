//! Periodic progress messages for long runs on the simulator, in a terminal or in a log.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use tilewright::Device;

use crate::console;

const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Wipes any progress bar, which then draws itself again below the new line.
const CLEAR_LINE: &str = "\r\x1b[2K";

/// Starts progress messages for a command that runs on `device`, a simulator.
pub fn of_device(device: Device) {
    start(move |_, _| match device.longest_estimate().as_secs() {
        0 => String::new(),
        seconds => format!("; the estimate is {} on an idle core", time(seconds as f64)),
    });
}

/// Starts progress messages for a single launch, which may be an endless loop.
pub fn of_launch(step_limit: u64) {
    start(move |steps, seconds| {
        let left = time(step_limit.saturating_sub(steps) as f64 * seconds / steps.max(1) as f64);
        format!("; a kernel that never ends is stopped in about {left}, at --step-limit {step_limit}")
    });
}

/// Prints a line periodically until the process ends. `outlook` gives its ending, from the steps and seconds so far.
fn start(outlook: impl Fn(u64, f64) -> String + Send + 'static) {
    let (started, clear) = (Instant::now(), if io::stderr().is_terminal() { CLEAR_LINE } else { "" });
    thread::spawn(move || {
        loop {
            thread::sleep((started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            // A command that is writing its results, perhaps to a pager, is not simulating.
            drop(io::stdout().lock());
            let (steps, seconds) = (tilewright_sim::total_steps(), started.elapsed().as_secs_f64());
            let (millions, outlook) = (steps as f64 / 1e6, outlook(steps, seconds));
            console::tell(format_args!(
                "{clear}tilewright: simulated {millions:.1} million steps in {}{outlook}",
                time(seconds)
            ));
        }
    });
}

fn time(seconds: f64) -> String {
    if seconds < 120.0 { format!("{seconds:.0} s") } else { format!("{:.0} min", seconds / 60.0) }
}
