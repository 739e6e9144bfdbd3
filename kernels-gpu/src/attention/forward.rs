//! The forward pass, softmax(scale Q Kᵀ) V, computed one tile of keys at a time.

use tilewright_dsl::Packed;
use tilewright_dsl::chain::{Band, Panel, Panels, ROWS, RowParts, Rows, Team};
use tilewright_dsl::instruction::{float, memory};
use tilewright_dsl::prelude::*;

use super::job::{Job, for_each_tile};

/// The state of an online softmax over the keys seen so far.
struct Softmax {
    /// The factor that turns a score into a base-2 exponent.
    scale: f32,
    /// Each row's running maximum exponent, which is subtracted before `exp2`.
    maxima: Rows,
    sums: RowParts,
}

impl Softmax {
    /// Adds a tile of scores. Returns their unnormalised weights, and the factor that rescales each row's accumulator.
    #[inline(always)]
    fn take(&mut self, scores: Band<ROWS>) -> (Band<ROWS>, Rows) {
        let largest = scores.fold_rows(f32::max);
        let maxima = self.maxima.zip(largest, |max, largest| max.max(largest * self.scale));
        let factors = self.maxima.zip(maxima, |old, new| float::exp2_approx(old - new));
        let weights = scores.map_rows(maxima, |score, max| float::exp2_approx(math::fma(score, self.scale, -max)));
        let kept = self.sums.scaled(factors);
        (self.maxima, self.sums) = (maxima, kept.zip(weights.fold_parts(|a, b| a + b), |a, b| a + b));
        (weights, factors)
    }
}

/// Writes the attention output, and each query's base-2 log-sum-exp to `log_sums`.
///
/// # Safety
///
/// `output` is valid as \[batch, queries, heads x D\] with row stride `job.pitch`, and `log_sums` as a contiguous
/// \[batch, heads, queries\]. Neither overlaps another argument.
#[kernel(arch: [sm_80, sm_90a], for D in [64, 128])]
pub unsafe fn attend<const D: u32>(
    mut team: Team,
    q: Panels,
    k: Panels,
    v: Panels,
    output: *mut bf16,
    log_sums: *mut f32,
    job: Packed<Job>,
) {
    let (mut feed_q, mut take_q) = team.ring::<Panel<ROWS, D>, 2>();
    let (mut feed_k, mut take_k) = team.ring::<Panel<ROWS, D>, 2>();
    let (mut feed_v, mut take_v) = team.ring::<Panel<ROWS, D>, 2>();
    team.split(
        |loader| {
            for_each_tile(job, |tile| {
                let job = job.get();
                feed_q.load(loader, q, [tile.plane, tile.row, tile.head * D]);
                for panel in 0..job.key_panels(tile) {
                    let corner = [tile.plane, panel * ROWS, job.share.divide(tile.head).0 * D];
                    feed_k.load(loader, k, corner);
                    feed_v.load(loader, v, corner);
                }
            });
        },
        |member| {
            for_each_tile(job, |tile| {
                let (job, q) = (job.get(), take_q.next(member));
                let mut softmax = Softmax {
                    scale: job.exponent_scale(),
                    maxima: Rows::all(f32::NEG_INFINITY),
                    sums: RowParts::new(member, 0.0),
                };
                let scores = member.run(q.times_transposed(take_k.next(member)));
                let mut weights = softmax.take(job.mask(member, tile, 0, scores)).0.round();
                let mut acc = Band::<D>::zero(member);
                for panel in 1..job.key_panels(tile) {
                    let ((next, factors), summed) = member.overlap_in_turn(
                        q.times_transposed(take_k.next(member)),
                        acc.plus(&weights, take_v.next(member)),
                        |scores| softmax.take(job.mask(member, tile, panel, scores)),
                    );
                    (weights, acc) = (next.round(), summed.map_rows(factors, |sum, factor| sum * factor));
                }
                drop(q);
                let acc = member.run(acc.plus(&weights, take_v.next(member)));

                let totals = softmax.sums.merge(|a, b| a + b);
                let acc = acc.map_rows(totals.map(float::recip_approx), |sum, inverse| sum * inverse);
                let rows = job.queries - tile.row;
                let first = log_sums.wrapping_add(tile.number as usize * job.queries as usize + tile.row as usize);
                let logs = softmax.maxima.zip(totals, |max, total| max + float::log2_approx(total));
                // SAFETY: the caller guarantees the outputs' sizes, and only this block writes this tile.
                unsafe {
                    acc.store(member, job.corner::<D>(output, tile, job.queries), job.pitch, rows);
                    member.rows().zip(logs, |row, log| {
                        memory::store_global_if(
                            member.leads_rows() & (row < rows),
                            first.wrapping_add(row as usize),
                            log,
                        );
                    });
                }
            });
        },
    );
}
