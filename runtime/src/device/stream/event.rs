//! Timing on the device's own clock.

use std::time::Duration;

use crate::device::backend::Handle;
use crate::device::handle::Device;
use crate::error::Result;

/// A point in a stream's work, made by [`Stream::event`](crate::Stream::event).
#[derive(Debug)]
pub struct Event {
    pub(super) device: Device,
    pub(super) handle: Handle,
}

impl Event {
    /// Whether the work before the event has finished. This does not block.
    pub(crate) fn has_passed(&self) -> Result<bool> {
        self.device.backend().has_passed(self.handle)
    }

    /// Waits for both events, and gives the time from `start` to this one; zero if this one came first.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        self.device.require("an event", start.device == self.device)?;
        self.device.backend().elapsed(start.handle, self.handle)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.device.backend().destroy_event(self.handle);
    }
}
