//! Kernels over rows, tiles and views that use what the cookbook does not, and some that race.

use tilewright_dsl::prelude::*;

/// Which way to round.
#[derive(Clone, Copy, Debug, PartialEq, Parameter)]
#[allow(missing_docs)]
pub enum Rounding {
    Down,
    Up,
}

/// A field of each kind.
#[derive(Clone, Copy, Debug, Parameter)]
#[allow(missing_docs)]
pub struct Settings {
    pub bounds: [f32; 2],
    pub negates: bool,
    pub first: usize,
    pub shift: i8,
    pub rounding: Rounding,
}

/// Uses every field of `settings`, and an optional bias.
#[kernel(arch: [sm_80])]
pub fn adjust(row: Row<8>, x: Matrix<f32>, bias: Option<PerColumn<bf16>>, settings: Settings, y: MatrixMut<i16>) {
    let clipped = (row.load(x) + row.load(bias)).clamp(settings.bounds[0], settings.bounds[1]);
    let signed = if settings.negates { -clipped } else { clipped };
    let whole = if settings.rounding == Rounding::Up { signed.ceil() } else { signed.floor() }.cast::<i32>();
    row.store(y, row.columns().ge(settings.first as u32).select(whole + i32::from(settings.shift), 0));
}

/// The first column of each row's greatest value, and the row's sum in 64 bits.
#[kernel]
pub fn arg_max(row: Row<4>, x: Matrix<i8>, places: PerRowMut<u32>, sums: PerRowMut<i64>) {
    let values = row.load(x);
    row.store(places, values.argmax());
    row.store(sums, (values.cast::<i64>() << 33).sum());
}

/// Scales each row to fill an `i8`. It also counts the positive values, and finds the least.
#[kernel(arch: [sm_80])]
pub fn quantize_rows(row: Row<8>, x: Matrix<bf16>, q: MatrixMut<i8>, positives: PerRowMut<f32>, least: PerRowMut<u32>) {
    let values = row.load(x);
    row.store(q, (values * (127.0 / values.abs().max())).round_ties_even().cast::<i32>());
    row.store(positives, values.gt(0.0).cast::<f32>().sum());
    row.store(least, values.argmin());
}

/// Reduces a tile along both axes and as a whole, and stores its transpose.
#[kernel]
pub fn tile_extremes(
    tile: Tile<32, 64, 8>,
    x: Matrix<f16>,
    centred: TransposedMut<f32>,
    of_rows: PerRowMut<f32>,
    of_columns: PerColumnMut<f32>,
    largest: Atomics<f32>,
) {
    let values = tile.load(x);
    let (row_max, column_min) = (values.each_row().max(), values.each_column().min());
    tile.store(of_rows, row_max);
    tile.store(of_columns, column_min);
    tile.store(centred, row_max - column_min);
    tile.atomic_max(largest, 0, values.max());
}

/// `y[row, col] = x[row, indices[row, col]]`.
#[kernel(arch: [sm_80])]
pub fn gather_columns(row: Row<4>, x: View<f32, 2>, indices: Matrix<i64>, y: MatrixMut<f32>) {
    row.store(y, row.gather(x, (row.index(), row.load(indices)))); // Gathers.
}

/// `y[targets[row]] = x[row]`. It races if two rows have one target.
#[kernel(arch: [sm_80])]
pub fn scatter_rows(row: Row<8>, x: Matrix<bf16>, targets: PerRow<u32>, y: TableMut<bf16>) {
    row.store(y.row(row.load(targets)), row.load(x)); // Owns a row.
}

/// Only the first `threads` threads of a row reach its reduction.
#[kernel]
pub fn sum_under_a_branch(row: Row<4>, x: Matrix<f32>, threads: u32, sums: PerRowMut<f32>) {
    let values = row.load(x);
    if thread::thread_idx_x() < threads {
        row.store(sums, values.sum()); // Reduces.
    }
}

/// Only half of the block reaches the buffer's barrier.
#[kernel]
pub fn fill_under_a_branch(mut shared: SharedMemory, mut y: DisjointSlice<u32>) {
    let (mut buffer, lane) = (shared.buffer::<u32, 64>(), thread::thread_idx_x());
    let mut value = 0;
    if lane % 2 == 0 {
        value = buffer.fill(|slots| slots.set(lane, lane)).at(62 - lane); // Diverges.
    }
    thread::sync_threads();
    y.iter_mut().for_each(|(_, y)| *y = value);
}

/// Reads an element that no thread has set.
#[kernel]
pub fn read_unset(mut shared: SharedMemory, mut y: DisjointSlice<u32>) {
    let (mut buffer, lane) = (shared.buffer::<u32, 128>(), thread::thread_idx_x());
    let value = buffer.fill(|slots| slots.set(lane, lane)).at(lane + 1); // Reads.
    y.iter_mut().for_each(|(_, y)| *y = value);
}

/// Declares the kernel `functions`, and the names of its outputs.
macro_rules! functions {
    ($($name:ident)*) => {
        /// The float methods that [`functions`] applies, in order.
        pub const FUNCTIONS: &[&str] = &[$(stringify!($name)),*];

        /// Writes each method's results to a row of `y`.
        #[kernel]
        pub fn functions(x: View<f32>, y: Scatter<f32, 2>) {
            let index = thread::index_1d().get() as u32;
            let value = x.load([index]);
            for (row, result) in (0..).zip([$(value.$name()),*]) {
                y.store([row, index], result);
            }
        }
    };
}

functions!(sqrt rsqrt exp2 exp_m1 ln ln_1p log2 log10 sin cos tanh erf round);

gemm! {
    /// An epilogue that takes a struct, a `bool` and a `usize`.
    pub Adjusted {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 64] }],
        epilogue: |sum, at, settings: Settings, squashes: bool, from: usize| {
            let sum = if at.col as usize >= from { sum * settings.bounds[1] } else { sum };
            if squashes { sum.tanh() } else { sum }
        },
        reference: |sum, at, settings, squashes, from| {
            let sum = if at.col as f64 >= from { sum * f64::from(settings.bounds[1]) } else { sum };
            if squashes { sum.tanh() } else { sum }
        },
    }
}
