//! The backward pass for dK and dV. Scores are transposed here: a row is a key, and a column is a query.

use tilewright_dsl::Packed;
use tilewright_dsl::chain::{Band, Panel, Panels, ROWS, Team, Values};
use tilewright_dsl::instruction::float;
use tilewright_dsl::prelude::*;

use super::job::{Job, STATISTICS_ROWS, for_each_tile};

/// Queries per step. The dK and dV accumulators leave no registers for more.
const COLS: u32 = STATISTICS_ROWS;
/// Hopper has enough shared memory to load the next tile's K and V while the current tile finishes.
const KEY_STAGES: u32 = if ROWS == 128 { 2 } else { 1 };
const QUERY_STAGES: u32 = KEY_STAGES + 1;

/// The index of the first query tile that attends to `key`, and the total number of query tiles.
#[inline(always)]
fn panels(job: &Job, key: u32) -> (u32, u32) {
    let count = job.queries.div_ceil(COLS);
    ((key.saturating_sub(job.lead) / COLS).min(count), count)
}

/// # Safety
///
/// `statistics` holds what `attention_statistics` wrote for this problem. `dk` and `dv` are valid as \[batch, keys, KV
/// heads x D\] with row stride `job.pitch`, and overlap neither an input nor each other.
#[kernel(arch: [sm_80, sm_90a], for D in [64, 128])]
pub unsafe fn key_gradients<const D: u32>(
    mut team: Team,
    q: Panels,
    k: Panels,
    v: Panels,
    dy: Panels,
    statistics: *const f32,
    dk: *mut bf16,
    dv: *mut bf16,
    job: Packed<Job>,
) {
    let (mut feed_k, mut take_k) = team.ring::<Panel<ROWS, D>, KEY_STAGES>();
    let (mut feed_v, mut take_v) = team.ring::<Panel<ROWS, D>, KEY_STAGES>();
    let (mut feed_q, mut take_q) = team.ring::<Panel<COLS, D>, QUERY_STAGES>();
    let (mut feed_dy, mut take_dy) = team.ring::<Panel<COLS, D>, QUERY_STAGES>();
    let (mut feed_statistics, mut take_statistics) = team.ring::<Values<{ 2 * COLS }>, QUERY_STAGES>();
    team.split(
        |loader| {
            for_each_tile(job, |tile| {
                let job = job.get();
                feed_k.load(loader, k, [tile.plane, tile.row, tile.head * D]);
                feed_v.load(loader, v, [tile.plane, tile.row, tile.head * D]);
                let ((first, count), share) = (panels(&job, tile.row), job.share.value);
                for sharer in 0..share {
                    for panel in first..count {
                        let corner = [tile.plane, panel * COLS, (tile.head * share + sharer) * D];
                        feed_q.load(loader, q, corner);
                        feed_dy.load(loader, dy, corner);
                        let from = job.statistics(statistics, tile.number * share + sharer, panel);
                        // SAFETY: the caller's promise.
                        unsafe { feed_statistics.load(loader, from) };
                    }
                }
            });
        },
        |member| {
            for_each_tile(job, |tile| {
                let (job, k, v) = (job.get(), take_k.next(member), take_v.next(member));
                let (own_key, scale) = (tile.row + member.first_row(), job.exponent_scale());
                let ((first, _), (own_first, count)) = (panels(&job, tile.row), panels(&job, own_key));
                let (mut dk_acc, mut dv_acc) = (Band::<D>::zero(member), Band::<D>::zero(member));
                for _ in 0..job.share.value {
                    for _ in first..own_first {
                        drop((take_q.next(member), take_dy.next(member), take_statistics.next(member)));
                    }
                    for panel in own_first..count {
                        let (q, dy, statistics) =
                            (take_q.next(member), take_dy.next(member), take_statistics.next(member));
                        let (weights, dp) =
                            member.overlap(k.times_transposed(&q), v.times_transposed(&dy), |mut scores| {
                                let last_key = panel * COLS + job.lead;
                                if last_key < own_key + 63 {
                                    let first = member.rows().map(|row| (tile.row + row) as i32 - last_key as i32);
                                    scores = scores.fill_before(first, f32::NEG_INFINITY);
                                }
                                scores.map_columns::<0, _>(&statistics, |score, log| {
                                    float::exp2_approx(math::fma(score, scale, -log))
                                })
                            });
                        let dp = dp.map_columns::<1, _>(&statistics, |gradient, delta| gradient - delta);
                        let ds = dp.zip(weights, |a, b| a * b).round();
                        (dv_acc, dk_acc) = member.run((dv_acc.plus(&weights.round(), dy), dk_acc.plus(&ds, q)));
                    }
                }
                drop((k, v));
                let (dk_acc, rows) = (dk_acc.map(|sum| sum * f32::from_bits(job.scale)), job.keys - tile.row);
                // SAFETY: the caller guarantees the outputs' sizes, and only this block writes this tile.
                unsafe {
                    dv_acc.store(member, job.corner::<D>(dv, tile, job.keys), job.pitch, rows);
                    dk_acc.store(member, job.corner::<D>(dk, tile, job.keys), job.pitch, rows);
                }
            });
        },
    );
}
