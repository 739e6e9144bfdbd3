//! The routing of a mixture of experts: each token's top-k *choices*, a stable counting sort of them by expert, and the
//! sum of each token's results.
//!
//! The sort cuts the choices into chunks, and has a thread for each chunk and each bin. There is a bin for each expert,
//! and a last one for the choices of no expert, whose number is the count of experts.

use core::ops::Range;

use tilewright_dsl::instruction::{hint, system};
use tilewright_dsl::prelude::*;

/// The loads that a thread keeps in flight.
const LOADS_AT_ONCE: usize = 16;

/// How each token chooses among the experts.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Router {
    pub top_k: u32,
    /// Whether a token's weights are divided by their sum.
    pub normalizes: bool,
}

/// Writes each token's likeliest experts in descending order, and their probabilities. A tie goes to the lower expert.
#[kernel(arch: [sm_80])]
pub fn choose(row: Row<8>, logits: Matrix<bf16>, router: Router, choices: Scatter<i32, 2>, weights: Scatter<f32, 2>) {
    let logits = row.load(logits);
    let odds = (logits - logits.max()).exp();
    // The logits decide, as distinct ones may underflow to the same odds. No expert is chosen twice.
    let (mut left, mut ranks) = (logits.maximum(f32::MIN), row.splat(router.top_k));
    for rank in 0..hint::opaque(router.top_k) {
        hint::keep_loop_rolled();
        let expert = left.argmax();
        let is_chosen = row.columns().eq(expert);
        (left, ranks) = (is_chosen.select(f32::NEG_INFINITY, left), is_chosen.select(rank, ranks));
        row.scatter(choices, (row.index(), rank), expert as i32);
    }
    let counted = if router.normalizes { router.top_k } else { u32::MAX };
    let inverse = ranks.lt(counted).select(odds, 0.0).sum().recip();
    for rank in 0..hint::opaque(router.top_k) {
        hint::keep_loop_rolled();
        row.scatter(weights, (row.index(), rank), ranks.eq(rank).select(odds, 0.0).sum() * inverse);
    }
}

/// Replaces the logits by their gradient, given that of the weights that `choose` wrote.
#[kernel(arch: [sm_80])]
pub fn choose_gradient(
    row: Row<8>,
    logits: MatrixMut<bf16>,
    router: Router,
    choices: View<i32, 2>,
    of_weights: View<f32, 2>,
) {
    let scores = row.load(&logits);
    let odds = (scores - scores.max()).exp();
    let (mut counted, mut slopes) = (if router.normalizes { row.splat(0.0) } else { odds }, row.splat(0.0));
    for rank in 0..hint::opaque(router.top_k) {
        hint::keep_loop_rolled();
        let is_chosen = row.columns().eq(choices.at([row.index(), rank]) as u32);
        (counted, slopes) =
            (is_chosen.select(odds, counted), is_chosen.select(of_weights.at([row.index(), rank]), slopes));
    }
    let shares = counted * counted.sum().recip();
    row.store(logits, shares * (slopes - (shares * slopes).sum()));
}

/// Copies each token to its `rows` of `table`. Unlike a gather by row, this reads each token once.
#[kernel(arch: [sm_80])]
pub fn permute(row: Row<16>, x: Matrix<bf16>, rows: View<i32, 2>, table: TableMut<bf16>) {
    let values = row.load(x);
    for rank in 0..rows.shape()[1] {
        hint::keep_loop_rolled();
        row.store(table.row(rows.at([row.index(), rank])), values);
    }
}

/// Each token's sum of its `rows` of `table`, in their order, plus any `plus`.
#[kernel(arch: [sm_80])]
pub fn combine(row: Row<16>, rows: View<i32, 2>, table: Table<bf16>, plus: Option<Matrix<bf16>>, y: MatrixMut<bf16>) {
    let mut sums = row.load(plus);
    for rank in 0..rows.shape()[1] {
        hint::keep_loop_rolled();
        sums += row.load(table.row(rows.at([row.index(), rank])));
    }
    row.store(y, sums);
}

/// The sizes of a sort.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Sort {
    pub bins: u32,
    pub chunks: u32,
    pub chunk_len: u32,
    pub top_k: u32,
}

impl Sort {
    /// A thread's chunk and bin. The threads of a warp mostly share a chunk, and so their loads.
    #[inline(always)]
    fn chunk_and_bin(&self, thread: u32) -> [u32; 2] {
        [thread / self.bins.max(1), thread % self.bins.max(1)]
    }

    #[inline(always)]
    fn span(&self, chunk: u32, choices: View<i32>) -> Range<u32> {
        chunk * self.chunk_len..choices.shape()[0].min((chunk + 1) * self.chunk_len)
    }
}

/// Calls `visit` with each of `indices` and what `load` gives for it, in order. `load` also gets indices beyond the end.
#[inline(always)]
fn scan<T: Copy>(indices: Range<u32>, load: impl Fn(u32) -> T, mut visit: impl FnMut(u32, T)) {
    let mut first = indices.start;
    while first < indices.end {
        hint::keep_loop_rolled();
        let mut batch = [load(first); LOADS_AT_ONCE];
        for (at, loaded) in batch.iter_mut().enumerate().skip(1) {
            *loaded = load(first + at as u32);
        }
        for (at, &loaded) in batch.iter().enumerate() {
            if first + (at as u32) < indices.end {
                visit(first + at as u32, loaded);
            }
        }
        first += LOADS_AT_ONCE as u32;
    }
}

/// Writes `up_to`, \[chunks, bins\]: how many of each chunk's choices lie in each bin or in a lower one.
#[kernel]
pub fn count_choices(choices: View<i32>, sort: Sort, mut up_to: DisjointSlice<u32>) {
    for (thread, total) in up_to.iter_mut() {
        let ([chunk, bin], mut count) = (sort.chunk_and_bin(thread as u32), 0);
        let span = sort.span(chunk, choices);
        scan(span.clone(), |index| choices.load([index]) as u32, |_, choice| count += u32::from(choice <= bin));
        let has_all = count == span.end.saturating_sub(span.start);
        system::fail_if(bin + 1 == sort.bins && !has_all, c"a token has chosen an expert that does not exist");
        *total = count;
    }
}

/// Gives each choice its row, and each row its token and its weight. It also writes each expert's count of rows.
#[kernel]
pub fn place_choices(
    choices: View<i32>,
    weights: View<f32>,
    sort: Sort,
    up_to: View<u32, 2>,
    sizes: Scatter<i32>,
    rows: Scatter<i32>,
    tokens: Scatter<i32>,
    row_weights: Scatter<f32>,
) {
    let [chunk, bin] = sort.chunk_and_bin(thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x());
    if chunk >= sort.chunks {
        return;
    }
    let (mut row, mut size) = (0, 0);
    let counts = |other| [up_to.load([other, bin.wrapping_sub(1)]), up_to.load([other, bin])];
    scan(0..sort.chunks, counts, |other, [below, through]| {
        row += if other < chunk { through } else { below };
        size += through - below;
    });
    if chunk == 0 {
        sizes.store([bin], size as i32);
    }
    let choice = |index| (choices.load([index]) as u32, weights.load([index]));
    scan(sort.span(chunk, choices), choice, |index, (expert, weight)| {
        if expert == bin {
            rows.store([index], row as i32);
            tokens.store([row], (index / sort.top_k.max(1)) as i32);
            row_weights.store([row], weight);
            row += 1;
        }
    });
}
