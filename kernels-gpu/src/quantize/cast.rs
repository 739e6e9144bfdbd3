//! Scales and rounds a tensor, its transpose or both, in one pass over it.

use tilewright_dsl::instruction::{copy, memory, vector, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{DType, Packed, Plain};

use super::amax::{Found, State};
use super::fp4;
use super::rule::{self, NvScale};
use super::run::{Run, array};
use super::tile::{self, SIDE, Source, Tile, block_max, rolled};

/// The kinds of scale: one for the tensor, an `f32` for each block, MXFP8's and NVFP4's.
pub const PER_TENSOR: u32 = 0;
pub const PER_BLOCK: u32 = 1;
pub const MX: u32 = 2;
pub const NV: u32 = 3;

/// Philox's usual number of rounds.
const ROUNDS: usize = 10;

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
    pub keys: [[u32; 2]; ROUNDS],
}

// SAFETY: it is made of integers, and those of 32 bits come in even numbers.
unsafe impl Plain for Job {}

/// The key of each of Philox's rounds.
pub fn round_keys(seed: u64) -> [[u32; 2]; ROUNDS] {
    let key = |first: u32, step: u32, round: usize| first.wrapping_add(step.wrapping_mul(round as u32));
    array(|round| [key(seed as u32, 0x9E37_79B9, round), key((seed >> 32) as u32, 0xBB67_AE85, round)])
}

impl Job {
    #[inline(always)]
    fn scale(&self, amax: f32) -> f32 {
        let (epsilon, largest) = (f32::from_bits(self.epsilon), if self.is_e5m2 != 0 { 57_344.0 } else { 448.0 });
        let amax = if amax < epsilon { epsilon } else { amax };
        rule::fp8_scale(amax, largest, f32::from_bits(self.cap), self.is_power_of_two != 0)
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
    let (tile, leads) = (Tile::<T>::new(&mut shared, &job.source, thread::block_idx_x()), thread::thread_idx_x() == 0);
    let is_first = leads & (thread::block_idx_x() == 0);
    wait();
    if tile.plane >= job.source.extents[0] {
        return;
    }
    let is_delayed = SCALES == PER_TENSOR && job.is_delayed != 0;
    // SAFETY: the caller's promise. Every branch is the whole block's.
    unsafe {
        tile.load(&job.source);
        let (found, mut scale) = match SCALES {
            PER_TENSOR if is_delayed => (Found::default(), memory::load_global(job.state as *const f32)),
            PER_TENSOR => (Found::default(), job.scale(State::take(job.state, is_first).maxima[0])),
            NV => (State::take(job.state, is_first), 1.0),
            _ => (Found::default(), 1.0),
        };
        copy::wait_all();
        if is_delayed || SCALES == PER_BLOCK && job.has_squares != 0 {
            let amax = block_max(&mut shared, tile.own_amax());
            match SCALES {
                PER_TENSOR => memory::reduce_max_if(leads, (job.state + 4) as *mut u32, amax),
                _ => scale = job.scale(f32::from_bits(amax)),
            }
        } else {
            thread::sync_threads();
        }
        write_copy::<T, SCALES>(job, tile, false, found, scale, is_first);
        write_copy::<T, SCALES>(job, tile, true, found, scale, is_first);
    }
}

/// `scale` is that of the tensor, or of a square.
#[inline(always)]
unsafe fn write_copy<T: Float, const SCALES: u32>(
    job: &Job,
    tile: Tile<T>,
    is_column: bool,
    found: Found,
    scale: f32,
    is_first: bool,
) {
    let (axis, [_, rows, cols]) = (usize::from(is_column), job.source.extents);
    let (target, extents) = (&job.targets[axis], [rows, cols]);
    if (target.data | target.inverse) == 0 {
        return;
    }
    let nv = NvScale::new(if target.transforms != 0 { found.maxima[1] } else { found.maxima[0] });
    // SAFETY: the caller's promise.
    unsafe {
        if matches!(SCALES, PER_TENSOR | NV) && is_first {
            memory::store_global(target.inverse as *mut f32, if SCALES == NV { nv.inverse } else { 1.0 / scale });
        }
        rolled!(turn in 2 => {
            let number = tile.corner[axis] + tile::line(turn);
            let starts = array(|half| tile.corner[1 - axis] + tile::run_start(half));
            let exists = array(|half| (number < extents[axis]) & (starts[half] < extents[1 - axis]));
            let (line, runs) = (Line { job, target, plane: tile.plane, number, starts, exists }, tile.runs(is_column, turn));
            match SCALES {
                PER_TENSOR => line.write_fp8(runs, [scale; 2]),
                PER_BLOCK => line.write_block(runs, scale),
                MX => line.write_mx(runs),
                _ => {
                    let mut of_squares = [0; 2];
                    if job.has_squares != 0 {
                        let others = tile.runs(is_column, turn ^ 1);
                        of_squares = array(|half| lanes_max(runs[half].amax().max(others[half].amax()), [4, 8, 16]));
                    }
                    if T::DTYPE == DType::F16 {
                        let wide = [Run::<f32>::of_values(runs[0].values()), Run::of_values(runs[1].values())];
                        line.write_nv(wide, of_squares, nv, found.call);
                    } else {
                        line.write_nv(runs, of_squares, nv, found.call);
                    }
                }
            }
        });
    }
}

/// The largest value among the lanes whose numbers differ only in these bits.
#[inline(always)]
unsafe fn lanes_max<const N: usize>(mut value: u32, bits: [u32; N]) -> u32 {
    for &bit in &bits {
        // SAFETY: the caller's promise that the whole warp is here.
        value = value.max(unsafe { warp::shuffle_xor(value, bit) });
    }
    value
}

/// Where a thread's two runs go. The methods that write need the whole warp, and a live target.
struct Line<'a> {
    job: &'a Job,
    target: &'a Target,
    plane: u32,
    number: u32,
    starts: [u32; 2],
    exists: [bool; 2],
}

impl Line<'_> {
    #[inline(always)]
    fn data(&self, half: usize, per_byte: u32) -> u64 {
        let [plane_bytes, line_bytes] = self.target.data_strides_bytes;
        let line = self.target.data + u64::from(self.plane) * plane_bytes + u64::from(self.number) * line_bytes;
        line + u64::from(self.starts[0] / per_byte) + u64::from(half as u32 * SIDE / 2 / per_byte)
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
            vector::store_four_if(self.exists[0], self.data(0, 1), words[0]);
            vector::store_four_if(self.exists[1], self.data(1, 1), words[1]);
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

    /// `least_maxima` are those of the squares that the runs lie in, or zeros.
    #[inline(always)]
    unsafe fn write_nv<T: Float>(&self, mut runs: [Run<T>; 2], least_maxima: [u32; 2], nv: NvScale, call: u32) {
        if self.target.transforms != 0 {
            runs = [fp4::transform(runs[0]), fp4::transform(runs[1])];
        }
        // SAFETY: the caller's promise.
        unsafe {
            self.write_nv_run(0, runs[0], least_maxima[0], nv, call);
            self.write_nv_run(1, runs[1], least_maxima[1], nv, call);
        }
    }

    #[inline(always)]
    unsafe fn write_nv_run<T: Float>(&self, half: usize, run: Run<T>, least_amax: u32, nv: NvScale, call: u32) {
        let ((stored, scale), block) =
            (nv.of_block(f32::from_bits(run.amax().max(least_amax))), self.starts[half] / 16);
        let pairs = if self.job.is_stochastic != 0 {
            let counter = [block | self.target.stream, self.number, self.plane, call];
            fp4::stochastic(run.values(), scale, fp4::philox(counter, &self.job.keys))
        } else {
            fp4::nearest(run.values(), scale)
        };
        // SAFETY: the block is this thread's.
        unsafe {
            memory::store_global_if(self.exists[half], self.scale(self.number, block) as *mut e4m3, stored);
            vector::store_two_if(self.exists[half], self.data(half, 2), fp4::pack(pairs, run));
        }
    }
}
