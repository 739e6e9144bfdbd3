//! The backward pass for dQ.

use tilewright_dsl::Packed;
use tilewright_dsl::chain::{Band, Panel, Panels, ROWS, Team};
use tilewright_dsl::instruction::{float, memory};
use tilewright_dsl::prelude::*;

use super::job::{Job, STATISTICS_ROWS, for_each_tile};

/// A tile of K is held across two GEMMs, so its ring gets a third stage where shared memory allows.
const KEY_STAGES: u32 = if ROWS == 128 { 3 } else { 2 };

/// # Safety
///
/// `statistics` holds what `attention_statistics` wrote for this problem. `dq` is valid as \[batch, queries, heads x
/// D\] with row stride `job.pitch`, and overlaps no input.
#[kernel(arch: [sm_80, sm_90a], for D in [64, 128])]
pub unsafe fn query_gradients<const D: u32>(
    mut team: Team,
    q: Panels,
    k: Panels,
    v: Panels,
    dy: Panels,
    statistics: *const f32,
    dq: *mut bf16,
    job: Packed<Job>,
) {
    let (mut feed_q, mut take_q) = team.ring::<Panel<ROWS, D>, 1>();
    let (mut feed_dy, mut take_dy) = team.ring::<Panel<ROWS, D>, 1>();
    let (mut feed_k, mut take_k) = team.ring::<Panel<ROWS, D>, KEY_STAGES>();
    let (mut feed_v, mut take_v) = team.ring::<Panel<ROWS, D>, 2>();
    team.split(
        |loader| {
            for_each_tile(job, |tile| {
                let job = job.get();
                for panel in 0..job.key_panels(tile) {
                    let corner = [tile.plane, panel * ROWS, job.share.divide(tile.head).0 * D];
                    feed_k.load(loader, k, corner);
                    feed_v.load(loader, v, corner);
                    // Q and dy must wait for the previous tile to finish, so the first K and V loads go before them.
                    if panel == 0 {
                        feed_q.load(loader, q, [tile.plane, tile.row, tile.head * D]);
                        feed_dy.load(loader, dy, [tile.plane, tile.row, tile.head * D]);
                    }
                }
            });
        },
        |member| {
            for_each_tile(job, |tile| {
                let job = job.get();
                let statistic = |which: u32| {
                    member.rows().map(|row| {
                        let query = tile.row + row;
                        let group = job.statistics(statistics, tile.number, query / STATISTICS_ROWS);
                        let at = group.wrapping_add((which * STATISTICS_ROWS + query % STATISTICS_ROWS) as usize);
                        // SAFETY: the caller's promise.
                        unsafe { memory::load_global_if(query < job.queries, at) }
                    })
                };
                let (log_sums, deltas, scale) = (statistic(0), statistic(1), job.exponent_scale());
                let (q, dy, mut dq_acc) = (take_q.next(member), take_dy.next(member), Band::<D>::zero(member));
                for panel in 0..job.key_panels(tile) {
                    let k = take_k.next(member);
                    let (weights, dp) =
                        member.overlap(q.times_transposed(&k), dy.times_transposed(take_v.next(member)), |scores| {
                            let scores = job.mask(member, tile, panel, scores);
                            scores.map_rows(log_sums, |score, log| float::exp2_approx(math::fma(score, scale, -log)))
                        });
                    let ds = dp.map_rows(deltas, |gradient, delta| gradient - delta).zip(weights, |a, b| a * b);
                    dq_acc = member.run(dq_acc.plus(&ds.round(), k));
                }
                drop((q, dy));
                let (dq_acc, corner) =
                    (dq_acc.map(|sum| sum * f32::from_bits(job.scale)), job.corner::<D>(dq, tile, job.queries));
                // SAFETY: the caller guarantees the size of `dq`, and only this block writes this tile.
                unsafe { dq_acc.store(member, corner, job.pitch, job.queries - tile.row) };
            });
        },
    );
}
