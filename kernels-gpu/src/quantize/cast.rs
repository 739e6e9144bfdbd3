//! Scales and rounds a tensor, its transpose or both, in one pass over it.

use tilewright_dsl::instruction::{copy, memory, vector, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Packed, Plain, SharedArray};

use super::amax::State;
use super::dice::Keys;
use super::nv::{self, Factors};
use super::prelude::Prelude;
use super::rule::{self, NvScale};
use super::run::{Run, array};
use super::tile::{self, SIDE, Source, Tile, block_max, rolled};

/// The kinds of scale: one for the tensor, an `f32` for each block, MXFP8's and NVFP4's.
pub const PER_TENSOR: u32 = 0;
pub const PER_BLOCK: u32 = 1;
pub const MX: u32 = 2;
pub const NV: u32 = 3;

/// A copy. Its lines start at multiples of 16 bytes, and have room for whole runs.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Target {
    /// 0 if the copy is not wanted, or is empty.
    pub data: u64,
    /// Between planes and lines.
    pub data_strides_bytes: [u64; 2],
    pub scales: u64,
    /// Between planes, lines of blocks, and blocks.
    pub scale_strides_bytes: [u64; 3],
    /// Where the inverse of the tensor's scale goes, or 0.
    pub inverse: u64,
    pub transforms: u32,
    /// Joins the random counter's first word, so that the copies draw different bits.
    pub stream: u32,
}

/// Floats travel as their bits.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub source: Source,
    pub prelude: Prelude,
    /// Those whose lines are the source's rows, and its columns.
    pub targets: [Target; 2],
    /// What [`super::amax`] left, or the delayed scale with the history behind it.
    pub state: u64,
    pub is_delayed: u32,
    pub is_e5m2: u32,
    pub has_squares: u32,
    pub is_power_of_two: u32,
    pub is_stochastic: u32,
    pub epsilon: u32,
    /// What stands for a scale that overflows.
    pub cap: u32,
    pub unused: u32,
    pub keys: Keys,
}

// SAFETY: it is made of integers, and those of 32 bits come in even numbers.
unsafe impl Plain for Job {}

impl Job {
    #[inline(always)]
    fn scale(&self, amax: f32) -> f32 {
        let (epsilon, largest) = (f32::from_bits(self.epsilon), if self.is_e5m2 != 0 { 57_344.0 } else { 448.0 });
        let amax = if amax < epsilon { epsilon } else { amax };
        rule::fp8_scale(amax, largest, f32::from_bits(self.cap), self.is_power_of_two != 0)
    }
}

/// What the whole tensor's largest magnitude leads to. One thread works it out for its block.
#[derive(Clone, Copy)]
struct Whole(SharedArray<f32, 5>);

impl Whole {
    /// Where the number of the call is kept. Before it lie the fp8 scale, or each target's [`NvScale`].
    const CALL: u32 = 4;

    #[inline(always)]
    unsafe fn nv_scale(self, axis: u32) -> NvScale {
        // SAFETY: the caller's promise that a barrier has followed `settle`.
        unsafe { NvScale { inverse: self.0.read(2 * axis), sixth: self.0.read(2 * axis + 1) } }
    }

    /// Also writes the copies' inverse scales, if this is the grid's first block.
    #[inline(always)]
    unsafe fn settle<const SCALES: u32>(self, job: &Job) {
        let is_first = thread::block_idx_x() == 0;
        let store_inverse = |axis: usize, inverse: f32| {
            let to = job.targets[axis].inverse;
            // SAFETY: the caller's promise that the targets are live.
            unsafe { memory::store_global_if(is_first & (to != 0), to as *mut f32, inverse) }
        };
        // SAFETY: the caller's promise that the state is live, and that a barrier follows.
        unsafe {
            if SCALES == NV {
                let found = State::take(job.state, is_first);
                self.0.write(Self::CALL, f32::from_bits(found.call));
                for axis in 0..2 {
                    let amax = if job.targets[axis].transforms != 0 { found.maxima[1] } else { found.maxima[0] };
                    let scale = NvScale::new(amax);
                    self.0.write(2 * axis as u32, scale.inverse);
                    self.0.write(2 * axis as u32 + 1, scale.sixth);
                    store_inverse(axis, scale.inverse);
                }
            } else {
                let scale = match job.is_delayed {
                    0 => job.scale(State::take(job.state, is_first).maxima[0]),
                    _ => memory::load_global(job.state as *const f32),
                };
                self.0.write(0, scale);
                store_inverse(0, 1.0 / scale);
                store_inverse(1, 1.0 / scale);
            }
        }
    }
}

/// A block to a tile. It calls `wait` before it touches global memory.
///
/// # Safety
///
/// The source, the targets and the state are live and apart, and nothing else uses the state meanwhile.
#[inline(always)]
pub unsafe fn run<T: Float, const SCALES: u32>(mut shared: SharedMemory, job: Packed<Job>, wait: impl Fn()) {
    let job = &job.get();
    let (tile, whole) = (Tile::<T>::new(&mut shared, &job.source, thread::block_idx_x()), Whole(shared.array()));
    let leads = thread::thread_idx_x() == 0;
    wait();
    if tile.plane >= job.source.extents[0] {
        return;
    }
    // SAFETY: the caller's promise. Every branch around a barrier is the whole block's.
    unsafe {
        tile.load(&job.source);
        if matches!(SCALES, PER_TENSOR | NV) && leads {
            whole.settle::<SCALES>(job);
        }
        if SCALES == NV {
            thread::sync_threads();
            let factors = Factors::fill(&mut shared, |axis| whole.nv_scale(axis));
            copy::wait_all();
            job.prelude.apply(tile, job.source.extents);
            thread::sync_threads();
            let call = whole.0.read(Whole::CALL).to_bits();
            nv::write_copy(job, tile, false, whole.nv_scale(0), factors, call);
            return nv::write_copy(job, tile, true, whole.nv_scale(1), factors, call);
        }
        copy::wait_all();
        job.prelude.apply(tile, job.source.extents);
        let mut scale = 1.0;
        if SCALES == PER_TENSOR && job.is_delayed != 0 {
            memory::reduce_max_if(leads, (job.state + 4) as *mut u32, block_max(&mut shared, tile.own_amax()));
        } else if SCALES == PER_BLOCK && job.has_squares != 0 {
            scale = job.scale(f32::from_bits(block_max(&mut shared, tile.own_amax())));
        } else {
            thread::sync_threads();
        }
        if SCALES == PER_TENSOR {
            scale = whole.0.read(0);
        }
        write_copy::<T, SCALES>(job, tile, false, scale);
        write_copy::<T, SCALES>(job, tile, true, scale);
    }
}

/// `scale` is that of the tensor, or of a 128x128 block.
#[inline(always)]
unsafe fn write_copy<T: Float, const SCALES: u32>(job: &Job, tile: Tile<T>, is_column: bool, scale: f32) {
    if job.targets[usize::from(is_column)].data == 0 {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        rolled!(turn in 2 => {
            let within = tile::line(turn);
            let line = Line::new(job, tile, is_column, within);
            let runs = [tile.run(is_column, within, 0), tile.run(is_column, within, 1)];
            match SCALES {
                PER_TENSOR => line.write_fp8(runs, [scale; 2]),
                PER_BLOCK => line.write_block(runs, scale),
                _ => line.write_mx(runs),
            }
        });
    }
}

/// The largest value among the lanes whose numbers differ only in these bits.
#[inline(always)]
pub(super) unsafe fn lanes_max<const N: usize>(mut value: u32, bits: [u32; N]) -> u32 {
    for &bit in &bits {
        // SAFETY: the caller's promise that the whole warp is here.
        value = value.max(unsafe { warp::shuffle_xor(value, bit) });
    }
    value
}

/// Where a thread's two runs go. The methods that write need the whole warp, and a live target.
pub(super) struct Line<'a> {
    pub job: &'a Job,
    pub target: &'a Target,
    plane: u32,
    pub number: u32,
    pub starts: [u32; 2],
    pub exists: [bool; 2],
}

impl<'a> Line<'a> {
    /// The line `within` a tile.
    #[inline(always)]
    pub fn new<T>(job: &'a Job, tile: Tile<T>, is_column: bool, within: u32) -> Self {
        let (axis, [_, rows, cols]) = (usize::from(is_column), job.source.extents);
        let (number, extents) = (tile.corner[axis] + within, [rows, cols]);
        let starts = array(|half| tile.corner[1 - axis] + tile::run_start(half));
        let exists = array(|half| (number < extents[axis]) & (starts[half] < extents[1 - axis]));
        Self { job, target: &job.targets[axis], plane: tile.plane, number, starts, exists }
    }

    #[inline(always)]
    fn data(&self, half: usize) -> u64 {
        let [plane_bytes, line_bytes] = self.target.data_strides_bytes;
        let line = self.target.data + u64::from(self.plane) * plane_bytes + u64::from(self.number) * line_bytes;
        line + u64::from(self.starts[0]) + u64::from(half as u32 * SIDE / 2)
    }

    #[inline(always)]
    fn scale(&self, line: u32, block: u32) -> u64 {
        let [planes, lines, blocks] = self.target.scale_strides_bytes;
        self.target.scales + u64::from(self.plane) * planes + u64::from(line) * lines + u64::from(block) * blocks
    }

    #[inline(always)]
    unsafe fn write_fp8<T: Float>(&self, runs: [Run<T>; 2], scales: [f32; 2]) {
        let words = if self.job.is_e5m2 != 0 {
            [runs[0].to_fp8::<true>(scales[0]), runs[1].to_fp8::<true>(scales[1])]
        } else {
            [runs[0].to_fp8::<false>(scales[0]), runs[1].to_fp8::<false>(scales[1])]
        };
        // SAFETY: the runs are this thread's.
        unsafe {
            vector::store_four_if(self.exists[0], self.data(0), words[0]);
            vector::store_four_if(self.exists[1], self.data(1), words[1]);
        }
    }

    #[inline(always)]
    unsafe fn write_block<T: Float>(&self, runs: [Run<T>; 2], of_square: f32) {
        // SAFETY: the thread that has a block's first value stores its scale.
        unsafe {
            let (scale, line, is_top) = if self.job.has_squares != 0 {
                (of_square, self.number / SIDE, self.number.is_multiple_of(SIDE))
            } else {
                let amax = lanes_max(runs[0].amax().max(runs[1].amax()), [1, 2]);
                (self.job.scale(f32::from_bits(amax)), self.number, true)
            };
            let stores = self.exists[0] & is_top & self.starts[0].is_multiple_of(SIDE);
            memory::store_global_if(stores, self.scale(line, self.starts[0] / SIDE) as *mut f32, 1.0 / scale);
            self.write_fp8(runs, [scale; 2]);
        }
    }

    #[inline(always)]
    unsafe fn write_mx<T: Float>(&self, runs: [Run<T>; 2]) {
        let inverse_largest = if self.job.is_e5m2 != 0 { 1.0 / 57_344.0 } else { 1.0 / 448.0 };
        let mut scales = [0.0; 2];
        // SAFETY: the thread that has a block's first value stores its scale.
        unsafe {
            for (half, scale) in scales.iter_mut().enumerate() {
                let exponent = rule::mx_exponent(f32::from_bits(lanes_max(runs[half].amax(), [1])), inverse_largest);
                let stores = self.exists[half] & self.starts[half].is_multiple_of(32);
                let to = self.scale(self.number, self.starts[half] / 32);
                memory::store_global_if(stores, to as *mut u8, exponent as u8);
                *scale = rule::mx_scale(exponent);
            }
            self.write_fp8(runs, scales);
        }
    }
}
