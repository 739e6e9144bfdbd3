//! Column sums for bias and gain gradients. One kernel writes partial sums, and a second adds them in a fixed order.

use core::ops::Range;

use tilewright_dsl::instruction::hint;
use tilewright_dsl::prelude::*;

/// The loads that a thread keeps in flight: of rows of dy alone, of rows of both dy and x, and of partial sums.
const ROWS_AT_ONCE: usize = 8;
const PAIRS_AT_ONCE: usize = 3;
const PARTS_AT_ONCE: usize = 64;

/// The start and end row of `group`. Sizes are clamped to `rows`, as in a grouped GEMM.
#[inline(always)]
fn group_rows(sizes: View<i32>, group: u32, rows: u32) -> (u32, u32) {
    (0..group + 1).fold((0, 0), |(_, end), group| (end, rows.min(end + sizes.load([group]).max(0) as u32)))
}

/// Calls `add` with what `load` gives for every `step`-th of `rows`, in order. Beyond the end, `load` gets `u32::MAX`.
#[inline(always)]
fn in_batches<const LEN: usize, T: Copy>(rows: Range<u32>, step: u32, load: impl Fn(u32) -> T, mut add: impl FnMut(T)) {
    let mut first = rows.start;
    while first < rows.end {
        hint::keep_loop_rolled();
        let mut batch = [load(first); LEN];
        for (at, loaded) in batch.iter_mut().enumerate().skip(1) {
            *loaded = load(Some(first + at as u32 * step).filter(|&index| index < rows.end).unwrap_or(u32::MAX));
        }
        batch.iter().copied().for_each(&mut add);
        first += LEN as u32 * step;
    }
}

/// Writes partial column sums, \[groups, `count`, cols\]: part `p` of a group sums its rows `p`, `p + count`, ... of
/// `dy`. Without `sizes`, all rows are one group. Any `weighted` gets the same sums of `dy` times the normalised `x`.
#[kernel(arch: [sm_80])]
pub fn sum_rows(
    row: Row<8>,
    dy: Table<bf16>,
    x: Option<Table<bf16>>,
    moments: Option<View<f32, 2>>,
    sizes: Option<View<i32>>,
    count: u32,
    parts: MatrixMut<f32>,
    weighted: Option<MatrixMut<f32>>,
) {
    let ([group, part], moments) = (row.coordinates(), moments.unwrap_or_default());
    let (start, end) = sizes.map_or((0, dy.rows()), |sizes| group_rows(sizes, group, dy.rows()));
    let (mut plain_sums, mut weighted_sums, own) = (row.splat(0.0), row.splat(0.0), start + part..end);
    if let Some(x) = x {
        let moment = |index, which| moments.load([index, which]);
        let load = |index| (row.load(dy.get(index)), row.load(x.get(index)), moment(index, 0), moment(index, 1));
        in_batches::<PAIRS_AT_ONCE, _>(own, count, load, |(dy, x, mean, inverse)| {
            plain_sums += dy;
            weighted_sums = dy.mul_add((x - mean) * inverse, weighted_sums);
        });
    } else {
        in_batches::<ROWS_AT_ONCE, _>(own, count, |index| row.load(dy.get(index)), |dy| plain_sums += dy);
    }
    row.store(parts, plain_sums);
    row.store(weighted, weighted_sums);
}

/// Sums `parts`, \[groups, count, cols\], into `sums`, \[groups, cols\], or adds them to it if `keeps`.
#[kernel]
pub fn add_parts(parts: View<f32, 3>, mut sums: DisjointSlice<f32>, keeps: bool) {
    let [_, count, cols] = parts.shape();
    for (index, total) in sums.iter_mut() {
        let (group, col) = ((index / cols.max(1) as usize) as u32, (index % cols.max(1) as usize) as u32);
        let mut sum = 0.0;
        for batch in 0..count.div_ceil(PARTS_AT_ONCE as u32) {
            let mut values = [0.0; PARTS_AT_ONCE];
            for (step, value) in values.iter_mut().enumerate() {
                *value = parts.load([group, batch * PARTS_AT_ONCE as u32 + step as u32, col]);
            }
            values.iter().for_each(|value| sum += value);
        }
        *total = if keeps { sum + *total } else { sum };
    }
}
