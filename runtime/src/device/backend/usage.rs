//! The current and peak bytes that a device's tensors hold.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub(crate) struct Usage {
    held_bytes: AtomicU64,
    peak_bytes: AtomicU64,
}

impl Usage {
    pub fn add(&self, bytes: u64) {
        self.peak_bytes.fetch_max(self.held_bytes.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    pub fn remove(&self, bytes: u64) {
        self.held_bytes.fetch_sub(bytes, Relaxed);
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes.load(Relaxed)
    }

    pub fn take_peak_bytes(&self) -> u64 {
        self.peak_bytes.swap(self.held_bytes(), Relaxed)
    }
}
