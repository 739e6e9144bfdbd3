//! Scales and rounds a tensor, its transpose or both, in one pass over it.

use tilewright_dsl::instruction::{copy, hint, memory, special, vector, warp};
use tilewright_dsl::prelude::*;
use tilewright_dsl::{DType, Packed, Plain, SharedArray};

use super::amax::{PerGroup, Scaling};
use super::dice::Keys;
use super::history::{Ledger, Scratch};
use super::nv::{self, Factors};
use super::prelude::Prelude;
use super::rule::{self, NvScale};
use super::run::{Run, array};
use super::tile::{self, BlockMax, SIDE, Source, Tile, rolled};

/// The kinds of scale: one for the tensor, an `f32` for each block, MXFP8's and NVFP4's.
pub const PER_TENSOR: u32 = 0;
pub const PER_BLOCK: u32 = 1;
pub const MX: u32 = 2;
pub const NV: u32 = 3;

/// The registers that leave room for five blocks on an SM, so that some load while others store.
const FIVE_BLOCKS_AN_SM: u32 = 48;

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
    /// Where the inverse of each group's tensor scale goes, or 0.
    pub inverse: u64,
    pub transforms: u32,
    /// Joins the random counter's first word, so that the copies draw different bits.
    pub stream: u32,
}

impl Target {
    /// Stores the inverse of its tensor scale, if this is its group's first tile. One thread of the block calls it.
    #[inline(always)]
    unsafe fn store_inverse<T: Float>(&self, tile: Tile<T>, inverse: f32) {
        let to = (self.inverse as *mut f32).wrapping_add(tile.group as usize);
        // SAFETY: the caller's promise that the target is live.
        unsafe { memory::store_global_if(tile.is_first & (self.inverse != 0), to, inverse) }
    }
}

/// Floats travel as their bits.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub source: Source,
    pub prelude: Prelude,
    /// Those whose lines are the source's rows, and its columns.
    pub targets: [Target; 2],
    pub scaling: Scaling,
    /// Words to raise to each group's amax, unless that is infinite or NaN.
    pub record: PerGroup,
    /// Histories to take snapshots of, if the source is their layer's weight.
    pub ledger: Ledger,
    /// The `f32` that an amax is scaled to.
    pub goal: u32,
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
        let epsilon = f32::from_bits(self.epsilon);
        let amax = if amax < epsilon { epsilon } else { amax };
        rule::fp8_scale(amax, f32::from_bits(self.goal), f32::from_bits(self.cap), self.is_power_of_two != 0)
    }

    /// The scale of a loading tile's tensor or group, and an amax that is at least the tile's. It ends the load, and is a barrier.
    #[inline(always)]
    unsafe fn tensor_scale<T: Float>(&self, shared: &mut SharedMemory, tile: Tile<T>) -> [f32; 2] {
        let (exists, leads) = (tile.group < self.source.groups, thread::thread_idx_x() == 0);
        let settled = shared.array::<f32, 2>();
        let (block_max, of_history) = (BlockMax::new(shared), Scratch::new(shared));
        // SAFETY: the caller's promise. Every branch around a barrier is the whole block's, and one follows the leader's writes.
        unsafe {
            if thread::thread_idx_x() < warp::LANES {
                let given = self.scaling.given(tile.group, exists);
                let found = self.scaling.found(0, tile.group, exists & (given == 0.0));
                if leads {
                    let scale = if given != 0.0 { given } else { self.scale(found) };
                    settled.write(0, scale);
                    settled.write(1, found);
                    self.targets[0].store_inverse(tile, 1.0 / scale);
                    self.targets[1].store_inverse(tile, 1.0 / scale);
                }
            }
            copy::wait_all();
            self.prelude.apply(tile, self.source.extents);
            let amax = if self.scaling.given.address != 0 {
                f32::from_bits(block_max.of(tile.own_amax()))
            } else {
                thread::sync_threads();
                settled.read(1)
            };
            let records = leads & exists & (self.record.address != 0) & rule::is_usable(amax);
            memory::reduce_max_if(records, self.record.at(tile.group), amax.to_bits());
            if tile.is_first & (self.ledger.histories != 0) {
                self.ledger.open::<T>(of_history, &self.source, tile.group, amax);
            }
            [settled.read(0), amax]
        }
    }
}

/// What NVFP4's tensor amaxes lead to. One thread works it out for its block, and it holds no register until it is needed.
#[derive(Clone, Copy)]
struct NvScales(SharedArray<f32, 5>);

impl NvScales {
    /// Where the number of the call is kept. Before it lies each target's [`NvScale`].
    const CALL: u32 = 4;

    /// It is a barrier.
    #[inline(always)]
    unsafe fn new<T: Float>(shared: &mut SharedMemory, job: &Job, tile: Tile<T>) -> Self {
        let (this, scaling) = (Self(shared.array()), &job.scaling);
        // SAFETY: the caller's promise that all the job names is live, and that the whole block is here.
        unsafe {
            if thread::thread_idx_x() < warp::LANES {
                let calls = memory::load_global_if(scaling.calls != 0, scaling.calls as *const u32);
                let found: [f32; 2] = array(|which| scaling.found(which, tile.group, tile.group < job.source.groups));
                if thread::thread_idx_x() == 0 {
                    // The launch before this one has counted the call.
                    this.0.write(Self::CALL, f32::from_bits(calls.wrapping_sub(u32::from(scaling.calls != 0))));
                    for (axis, target) in job.targets.iter().enumerate() {
                        let scale = NvScale::new(if target.transforms != 0 { found[1] } else { found[0] });
                        this.0.write(2 * axis as u32, scale.inverse);
                        this.0.write(2 * axis as u32 + 1, scale.sixth);
                        target.store_inverse(tile, scale.inverse);
                    }
                }
            }
            thread::sync_threads();
        }
        this
    }

    #[inline(always)]
    unsafe fn of_copy(self, axis: u32) -> NvScale {
        // SAFETY: `new` ends with a barrier, and the caller's `axis` is 0 or 1.
        unsafe { NvScale { inverse: self.0.read(2 * axis), sixth: self.0.read(2 * axis + 1) } }
    }
}

/// A block to a tile. It calls `wait` before it touches global memory.
///
/// # Safety
///
/// All that the job names is live and apart, and nothing else uses what it writes meanwhile. If the scales are [`PER_TENSOR`] or
/// [`NV`], [`super::amax`] has run.
#[inline(always)]
pub unsafe fn run<T: Float, const SCALES: u32>(mut shared: SharedMemory, job: Packed<Job>, wait: impl Fn()) {
    if const { SCALES == PER_TENSOR && special::has_fp8() && matches!(T::DTYPE, DType::BF16) } {
        hint::limit_registers::<FIVE_BLOCKS_AN_SM>();
    }
    let job = &job.get();
    let tile = Tile::<T>::new(Tile::<T>::room(&mut shared), &job.source, thread::block_idx_x());
    wait();
    if tile.plane >= job.source.extents[0] {
        return;
    }
    // SAFETY: the caller's promise. Every branch around a barrier is the whole block's.
    unsafe {
        let tile = tile.within_group(&job.source);
        tile.load(&job.source);
        if SCALES == NV {
            let scales = NvScales::new(&mut shared, job, tile);
            let factors = Factors::fill(&mut shared, |axis| scales.of_copy(axis));
            copy::wait_all();
            job.prelude.apply(tile, job.source.extents);
            thread::sync_threads();
            let call = scales.0.read(NvScales::CALL).to_bits();
            nv::write_copy(job, tile, false, scales.of_copy(0), factors, call);
            return nv::write_copy(job, tile, true, scales.of_copy(1), factors, call);
        }
        let (mut scale, mut amax) = (1.0, 0.0);
        if SCALES == PER_TENSOR {
            [scale, amax] = job.tensor_scale(&mut shared, tile);
        } else {
            copy::wait_all();
            job.prelude.apply(tile, job.source.extents);
            let block_max = BlockMax::new(&mut shared);
            if SCALES == PER_BLOCK && job.has_squares != 0 {
                amax = f32::from_bits(block_max.of(tile.own_amax()));
                scale = job.scale(amax);
            } else {
                thread::sync_threads();
            }
        }
        write_copy::<T, SCALES>(job, tile, false, scale, amax);
        write_copy::<T, SCALES>(job, tile.renumbered(&job.source, thread::block_idx_x()), true, scale, amax);
    }
}

/// `scale` and `amax` are those of the tensor, or of a 128x128 block.
#[inline(always)]
unsafe fn write_copy<T: Float, const SCALES: u32>(job: &Job, tile: Tile<T>, is_column: bool, scale: f32, amax: f32) {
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
                PER_TENSOR => line.write_fp8(runs, [scale; 2], amax.to_bits()),
                PER_BLOCK => line.write_block(runs, scale, amax.to_bits()),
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
        // A piece is padded to a whole tile in the columnwise copy.
        let padded_rows = if job.source.pieces != 0 { u32::MAX } else { rows };
        let (lines, first, len) =
            if is_column { (cols, tile.padded_row, padded_rows) } else { (tile.rows_end, tile.corner[1], cols) };
        let number = tile.corner[axis] + within;
        let starts = array(|half| first + tile::run_start(half));
        let exists = array(|half| (number < lines) & (starts[half] < len));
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

    /// `amax` is the bits of a bound on the runs' magnitudes.
    #[inline(always)]
    unsafe fn write_fp8<T: Float>(&self, mut runs: [Run<T>; 2], scales: [f32; 2], amax: u32) {
        if amax >= f32::INFINITY.to_bits() {
            runs = [runs[0].without_infinities(), runs[1].without_infinities()];
        }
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
    unsafe fn write_block<T: Float>(&self, runs: [Run<T>; 2], of_square: f32, mut amax: u32) {
        // SAFETY: the thread that has a block's first value stores its scale.
        unsafe {
            let (scale, line, is_top) = if self.job.has_squares != 0 {
                (of_square, self.number / SIDE, self.number.is_multiple_of(SIDE))
            } else {
                amax = lanes_max(runs[0].amax().max(runs[1].amax()), [1, 2]);
                (self.job.scale(f32::from_bits(amax)), self.number, true)
            };
            let stores = self.exists[0] & is_top & self.starts[0].is_multiple_of(SIDE);
            memory::store_global_if(stores, self.scale(line, self.starts[0] / SIDE) as *mut f32, 1.0 / scale);
            self.write_fp8(runs, [scale; 2], amax);
        }
    }

    #[inline(always)]
    unsafe fn write_mx<T: Float>(&self, runs: [Run<T>; 2]) {
        let inverse_largest = if self.job.is_e5m2 != 0 { 1.0 / 57_344.0 } else { 1.0 / 448.0 };
        let (mut scales, mut most) = ([0.0; 2], 0);
        // SAFETY: the thread that has a block's first value stores its scale.
        unsafe {
            for (half, scale) in scales.iter_mut().enumerate() {
                let amax = lanes_max(runs[half].amax(), [1]);
                let exponent = rule::mx_exponent(f32::from_bits(amax), inverse_largest);
                most = most.max(amax);
                let stores = self.exists[half] & self.starts[half].is_multiple_of(32);
                let to = self.scale(self.number, self.starts[half] / 32);
                memory::store_global_if(stores, to as *mut u8, exponent as u8);
                *scale = rule::mx_scale(exponent);
            }
            self.write_fp8(runs, scales, most);
        }
    }
}
