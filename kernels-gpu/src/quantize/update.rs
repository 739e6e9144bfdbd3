//! Ends a step of delayed scaling: computes each new scale, and shifts the amax history by one.

use tilewright_dsl::prelude::*;

use super::rule;
use super::tile::{THREADS, rolled};

pub const MAX_TENSORS: usize = 8;

/// One tensor's settings.
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct Delayed {
    pub groups: u32,
    pub history_len: u32,
    /// The value that the amax is mapped to.
    pub goal: f32,
    /// Whether that amax is the latest, and not the history's maximum.
    pub takes_latest: bool,
}

/// A tensor's state: one scale per group, then each group's history: this step's amax, then oldest to newest.
type State = Option<Scatter<f32>>;

/// `blockIdx.x` selects the tensor, and `blockIdx.y` the group within it.
#[kernel(pdl, arch: [sm_80, sm_90a])]
pub fn update_scales(
    mut shared: SharedMemory,
    settings: [Delayed; MAX_TENSORS],
    a: State,
    b: State,
    c: State,
    d: State,
    e: State,
    f: State,
    g: State,
    h: State,
) {
    let (mut own, mut state) = (settings[0], a);
    for (index, other) in [a, b, c, d, e, f, g, h].iter().enumerate() {
        if index as u32 == thread::block_idx_x() {
            (own, state) = (settings[index], *other);
        }
    }
    let (thread, group, len) = (thread::thread_idx_x(), thread::block_idx_y(), own.history_len);
    let mut buffer = shared.buffer::<f32, { THREADS as usize }>();
    let Some(state) = state.filter(|_| group < own.groups) else { return };
    let slot = |index: u32| [own.groups + group * len + index];
    let latest = state.at(slot(0));
    // A tensor that was unused or all zeros keeps its scale and its history.
    if latest == 0.0 {
        return;
    }
    // The casts record only finite amaxes, but the history may have been written from elsewhere.
    let usable = |amax: f32| if rule::is_usable(amax) { amax } else { 0.0 };
    let mut most = usable(latest);
    rolled!(sweep in len.div_ceil(THREADS) => {
        let index = sweep * THREADS + thread;
        let next = state.load_if(index + 1 < len, slot(index + 1));
        most = most.max(usable(next));
        thread::sync_threads();
        let moved = if index + 1 == len { latest } else { next };
        state.store_if(index < len, slot(index), if index == 0 { 0.0 } else { moved });
    });
    let maxima = buffer.fill(|maxima| maxima.set(thread, most));
    if thread == 0 {
        let amax = if own.takes_latest { latest } else { (0..THREADS).map(|at| maxima.at(at)).fold(0.0, f32::max) };
        state.store_if(rule::is_usable(amax), [group], rule::fp8_scale(amax, own.goal, f32::MAX, false));
    }
}
