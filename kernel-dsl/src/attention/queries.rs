//! The backward pass for dQ. It also writes the statistics that the kernel for dK and dV reads.

use core::f32::consts::LOG2_E;
use core::hint::select_unpredictable;

use super::forward::head_of;
use super::head::{Job, Pattern, step_queries};
use crate::chain::{Band, Panel, Panels, PanelsMut, ROWS, RowParts, Sequences, Team};
use crate::element::Operand;
use crate::instruction::float::{self, fma};
use crate::view::{Scatter, View};

/// Q, K, V, the output, its gradient, the log-sum-exps, the statistics, dQ, and the sequences of queries and of keys.
pub type Problem<E, const D: u32> = (
    Panels<E>,
    Panels<E>,
    Panels<E>,
    Panels<E>,
    Panels<E>,
    View<f32, 3>,
    Scatter<f32, 3>,
    PanelsMut<D, E>,
    Sequences,
    Sequences,
    Job,
);

/// A tile of K is held across two GEMMs, so its ring gets one stage more than V's where shared memory allows.
const EXTRA_STAGE: u32 = (ROWS == 128) as u32;

#[inline(always)]
pub fn kernel<P: Pattern, E: Operand, const D: u32>(team: Team, problem: Problem<E, D>, arguments: P::Arguments) {
    if const { D == 256 } {
        query_gradients::<P, E, D, { ROWS / 2 }, { 1 + EXTRA_STAGE }, 1>(team, problem, &arguments);
    } else {
        query_gradients::<P, E, D, ROWS, { 2 + EXTRA_STAGE }, 2>(team, problem, &arguments);
    }
}

#[inline(always)]
fn query_gradients<P: Pattern, E: Operand, const D: u32, const KEYS: u32, const K_STAGES: u32, const V_STAGES: u32>(
    mut team: Team,
    (q, k, v, y, dy, log_sums, statistics, dq, _, of_keys, job): Problem<E, D>,
    arguments: &P::Arguments,
) {
    let (mut feed_q, mut take_q) = team.ring::<Panel<ROWS, D, E>, 1>();
    let (mut feed_dy, mut take_dy) = team.ring::<Panel<ROWS, D, E>, 1>();
    // The tile's own rows of y pass through this ring too, ahead of the keys.
    let (mut feed_k, mut take_k) = team.ring::<Panel<KEYS, D, E>, K_STAGES>();
    let (mut feed_v, mut take_v) = team.ring::<Panel<KEYS, D, E>, V_STAGES>();
    let tiles = team.tiles();
    team.split(
        |loader| {
            tiles.for_each(|tile| {
                let head = head_of::<P>(tile, job, of_keys, arguments);
                let (key_tiles, col) = (head.key_tiles::<KEYS>(tile), job.share.divide(head.number).0 * D);
                let (own, y_panels) = (tile.corner(head.number * D), ROWS / KEYS);
                // Q and dy must wait for the previous tile to finish, so the first keys go before them if they fit.
                let keys_go_first = y_panels < K_STAGES;
                for part in 0..y_panels {
                    feed_k.load(loader, y, [own[0], own[1] + part * KEYS, own[2]]);
                    if part == 0 && !keys_go_first {
                        feed_dy.load(loader, dy, own);
                        feed_q.load(loader, q, own);
                    }
                }
                let (k, v) = (key_tiles.clip(k, head.keys), key_tiles.clip(v, head.keys));
                for number in 0..key_tiles.count {
                    let corner = [head.keys.plane, head.keys.start + key_tiles.first_key(number), col];
                    feed_k.load(loader, k, corner);
                    feed_v.load(loader, v, corner);
                    if keys_go_first && number == 0 {
                        feed_dy.load(loader, dy, own);
                        feed_q.load(loader, q, own);
                    }
                }
            });
        },
        |member| {
            tiles.for_each(|tile| {
                let head = head_of::<P>(tile, job, of_keys, arguments);
                head.check_mask(member, tile);
                let (span, queries) = (head.queries, member.rows().map(|row| tile.row() + row));
                let logs = queries
                    .map(|query| log_sums.load_if(query < span.len, [span.plane, head.number, span.start + query]));

                // Delta, rowsum(y * dy), is the diagonal of dy yᵀ.
                let (dy, mut deltas) = (take_dy.next(member), RowParts::new(member, 0.0));
                for part in 0..ROWS / KEYS {
                    let products = member.run(dy.times_transposed(take_k.next(member)));
                    let diagonal =
                        |product, [row, col]: [u32; 2]| select_unpredictable(row == part * KEYS + col, product, 0.0);
                    deltas = deltas.zip(products.map_at(member, diagonal).fold_parts(|a, b| a + b), |a, b| a + b);
                }
                // Padding, and a query that saw no key, get an infinite log-sum-exp and so weights of zero.
                let logs = logs.zip(queries, |log, query| {
                    select_unpredictable((query < span.len) & (log != f32::NEG_INFINITY), log * LOG2_E, f32::INFINITY)
                });
                let deltas = deltas
                    .merge(|a, b| a + b)
                    .zip(queries, |delta, query| select_unpredictable(query < span.len, delta, 0.0));
                queries.zip(logs.zip(deltas, |log, delta| (log, delta)), |query, (log, delta)| {
                    let ([plane, number, first], group) = (head.statistics(), const { step_queries::<P>(D) });
                    let is_stored = member.leads_rows() & (query / group * group < span.len);
                    let at = first + query / group * 2 * group + query % group;
                    statistics.store_if(is_stored, [plane, number, at], log);
                    statistics.store_if(is_stored, [plane, number, at + group], delta);
                });

                let (key_tiles, scale) = (head.key_tiles::<KEYS>(tile), head.exponent_scale());
                let (q, mut acc) = (take_q.next(member), Band::<D>::zero(member));
                for number in 0..key_tiles.count {
                    let k = take_k.next(member);
                    let weigh = |products: Band<KEYS>| {
                        let score = |product, [row, col]: [u32; 2]| {
                            head.score(product, tile.row() + row, key_tiles.first_key(number) + col)
                        };
                        let scores = products.map_at(member, |product, at| score(product, at).value);
                        let weights = scores.map_rows(logs, |score, log| float::exp2_approx(fma(score, scale, -log)));
                        let derivatives = products.map_at(member, |product, at| score(product, at).derivative);
                        head.mask((member, tile), (&key_tiles, number), weights.zip(derivatives, |a, b| a * b), 0.0)
                    };
                    let (weights, dp) =
                        member.overlap(q.times_transposed(&k), dy.times_transposed(take_v.next(member)), weigh);
                    let ds = dp.map_rows(deltas, |gradient, delta| gradient - delta).zip(weights, |a, b| a * b);
                    acc = member.run(acc.plus(&ds.round(), k));
                }
                drop((q, dy));
                acc.map(|sum| sum * job.scale).store(member, &dq, tile);
            });
        },
    );
}
