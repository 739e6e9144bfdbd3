//! The backward pass for dK and dV. Scores are transposed here: a row is a key, and a column is a query.

use core::hint::select_unpredictable;

use super::head::{Head, Job, Pattern, is_plain, step_queries};
use crate::chain::{Band, Held, Member, Panel, Panels, PanelsMut, ROWS, Sequences, Take, Team, TeamTile, Values};
use crate::element::Operand;
use crate::instruction::float::{self, fma};
use crate::instruction::wgmma::ROWS as MEMBER_ROWS;
use crate::view::View;

/// Q, K, V, the output's gradient, the statistics, dK, dV, and the sequences of keys and of queries.
pub type Problem<E, const D: u32> = (
    Panels<E>,
    Panels<E>,
    Panels<E>,
    Panels<E>,
    View<f32, 3>,
    PanelsMut<D, E>,
    PanelsMut<D, E>,
    Sequences,
    Sequences,
    Job,
);

/// Hopper has enough shared memory to load the next tile's K and V while the current tile finishes.
const KEY_STAGES: u32 = if ROWS == 128 { 2 } else { 1 };

#[inline(always)]
pub fn kernel<P: Pattern, E: Operand, const D: u32>(team: Team, problem: Problem<E, D>, arguments: P::Arguments) {
    const STAGES: u32 = KEY_STAGES + 1;
    if const { D == 256 } {
        key_gradients::<P, E, D, 32, 64, 1, { 2 * KEY_STAGES - 1 }>(team, problem, &arguments);
    } else if const { step_queries::<P>(D) == 32 } {
        key_gradients::<P, E, D, 32, 64, KEY_STAGES, 3>(team, problem, &arguments);
    } else if const { step_queries::<P>(D) == 64 } {
        key_gradients::<P, E, D, 64, 128, KEY_STAGES, STAGES>(team, problem, &arguments);
    } else {
        key_gradients::<P, E, D, 128, 256, KEY_STAGES, STAGES>(team, problem, &arguments);
    }
}

/// The number of leading indices below `len` for which `holds` does, by binary search.
#[inline(always)]
fn partition_point(len: u32, holds: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = (low + high) / 2;
        (low, high) = if holds(middle) { (middle + 1, high) } else { (low, middle) };
    }
    low
}

/// The consumers' ends of the rings that carry one step of `COLS` queries. `LEN` is twice `COLS`.
struct Steps<E: Operand, const D: u32, const COLS: u32, const LEN: u32, const STAGES: u32> {
    q: Take<Panel<COLS, D, E>, STAGES>,
    dy: Take<Panel<COLS, D, E>, STAGES>,
    statistics: Take<Values<LEN>, STAGES>,
}

impl<E: Operand, const D: u32, const COLS: u32, const LEN: u32, const STAGES: u32> Steps<E, D, COLS, LEN, STAGES> {
    /// Adds one query head's share to dK, if `DK`, and to dV, if `DV`.
    #[inline(always)]
    fn add_head<P: Pattern, const DK: bool, const DV: bool>(
        &mut self,
        (member, tile, head): (&Member, TeamTile, &Head<'_, P>),
        [k, v]: [&Held<Panel<ROWS, D, E>>; 2],
        [mut dk, mut dv]: [Band<D>; 2],
    ) -> [Band<D>; 2] {
        // The steps that the loader brings, those that see any of this member's keys, and those that see them all.
        let (top, own, scale) = (tile.row(), tile.row() + member.first_row(), head.exponent_scale());
        let [first, end, own_first, own_end, whole_first, whole_end] =
            member.partition_points(head.queries.len.div_ceil(COLS), |step| {
                let (left, right) = (head.visible(step * COLS), head.visible(step * COLS + COLS - 1));
                let own_end = own + MEMBER_ROWS;
                [
                    right[1] <= top,
                    left[0] < top + ROWS,
                    right[1] <= own,
                    left[0] < own_end,
                    left[1] < own_end,
                    right[0] <= own,
                ]
            });
        for step in first..end {
            let (q, dy, statistics) = (self.q.next(member), self.dy.next(member), self.statistics.next(member));
            if (ROWS > MEMBER_ROWS) & ((step < own_first) | (step >= own_end)) {
                continue;
            }
            // Loads wait behind wgmma's own, so where registers allow, each statistic is loaded a GEMM ahead of its use.
            let loads_ahead = const { ROWS > MEMBER_ROWS && is_plain::<P>() && D + COLS <= 192 };
            let load_logs = || Band::<COLS>::zero(member).map_columns::<0, _>(&statistics, |_, log| log);
            let load_deltas = || Band::<COLS>::zero(member).map_columns::<1, _>(&statistics, |_, delta| delta);
            let logs = if loads_ahead { load_logs() } else { Band::zero(member) };
            // The softmax's weights, and their product with the score function's derivatives and with `factors`.
            let weigh = |products: Band<COLS>, factors: Option<Band<COLS>>| {
                let score = |product, [row, col]: [u32; 2]| head.score(product, step * COLS + col, top + row);
                let scores = products.map_at(member, |product, at| score(product, at).value);
                let logs = if loads_ahead { logs } else { load_logs() };
                let mut weights = scores.zip(logs, |score, log| float::exp2_approx(fma(score, scale, -log)));
                let mut scaled =
                    products.map_at(member, |product, at| score(product, at).derivative).zip(weights, |a, b| a * b);
                if let Some(factors) = factors {
                    scaled = scaled.zip(factors, |a, b| a * b);
                }
                if (step < whole_first) | (step >= whole_end) {
                    let mask = |value, [row, col]: [u32; 2]| {
                        let [start, end] = head.visible(step * COLS + col);
                        select_unpredictable((start <= top + row) & (top + row < end), value, 0.0)
                    };
                    (weights, scaled) = (weights.map_at(member, mask), scaled.map_at(member, mask));
                }
                (weights, scaled)
            };
            if !DK {
                let weights = weigh(member.run(k.times_transposed(q)), None).0;
                dv = member.run(dv.plus(&weights.round(), dy));
                continue;
            }
            let (products, dp) = (k.times_transposed(&q), v.times_transposed(&dy));
            let centred = |dp: Band<COLS>, deltas| dp.zip(deltas, |gradient, delta| gradient - delta);
            let (weights, ds) = if P::HAS_SCORE && DV {
                // There are no registers for both the weights and the derivatives to wait for dP.
                let (products, dp) = member.run((products, dp));
                weigh(products, Some(centred(dp, load_deltas())))
            } else {
                let mut deltas = Band::zero(member);
                let (scaled, dp) = member.overlap(products, dp, |products| {
                    let scaled = weigh(products, None).1;
                    deltas = if loads_ahead { load_deltas() } else { deltas };
                    scaled
                });
                let deltas = if loads_ahead { deltas } else { load_deltas() };
                (scaled, centred(dp, deltas).zip(scaled, |a, b| a * b))
            };
            let (weights, ds) = (weights.round(), ds.round());
            if DV {
                (dv, dk) = member.run((dv.plus(&weights, dy), dk.plus(&ds, q)));
            } else {
                dk = member.run(dk.plus(&ds, q));
            }
        }
        [dk, dv]
    }
}

#[inline(always)]
fn key_gradients<
    P: Pattern,
    E: Operand,
    const D: u32,
    const COLS: u32,
    const LEN: u32,
    const HELD: u32,
    const STAGES: u32,
>(
    mut team: Team,
    (q, k, v, dy, statistics, dk, dv, _, of_queries, job): Problem<E, D>,
    arguments: &P::Arguments,
) {
    let (mut feed_k, mut take_k) = team.ring::<Panel<ROWS, D, E>, HELD>();
    let (mut feed_v, mut take_v) = team.ring::<Panel<ROWS, D, E>, HELD>();
    let (mut feed_q, take_q) = team.ring::<Panel<COLS, D, E>, STAGES>();
    let (mut feed_dy, take_dy) = team.ring::<Panel<COLS, D, E>, STAGES>();
    let (mut feed_statistics, take_statistics) = team.ring::<Values<LEN>, STAGES>();
    let mut steps = Steps { q: take_q, dy: take_dy, statistics: take_statistics };
    // The two accumulators of the widest head do not fit together, so dV and dK each get a pass over the queries.
    let (tiles, passes, share) = (team.tiles(), if D == 256 { 2 } else { 1 }, job.share.value);
    let head_of = |tile: TeamTile, sharer: u32| {
        let (sequence, number) = (tile.sequence(), tile.across() * share + sharer);
        Head::<P> {
            arguments,
            scale: job.scale,
            sequence,
            number,
            queries: of_queries.span(sequence, job.queries),
            keys: tile.span(),
        }
    };
    team.split(
        |loader| {
            tiles.for_each(|tile| {
                feed_k.load(loader, k, tile.corner(tile.across() * D));
                feed_v.load(loader, v, tile.corner(tile.across() * D));
                for turn in 0..passes * share {
                    let head = head_of(tile, if turn < share { turn } else { turn - share });
                    let (count, [plane, number, of_head]) = (head.queries.len.div_ceil(COLS), head.statistics());
                    let [q, dy] = [q, dy].map(|matrix| matrix.ending_at(head.queries.start + head.queries.len));
                    let first = partition_point(count, |step| head.visible(step * COLS + COLS - 1)[1] <= tile.row());
                    for step in first..partition_point(count, |step| head.visible(step * COLS)[0] < tile.row() + ROWS) {
                        let corner = [plane, head.queries.start + step * COLS, number * D];
                        feed_q.load(loader, q, corner);
                        feed_dy.load(loader, dy, corner);
                        feed_statistics.load(loader, &statistics, [plane, number, of_head + step * LEN]);
                    }
                }
            });
        },
        |member| {
            tiles.for_each(|tile| {
                let (k, v, mut sums) = (take_k.next(member), take_v.next(member), [Band::<D>::zero(member); 2]);
                if const { D == 256 } {
                    for sharer in 0..share {
                        sums = steps.add_head::<P, false, true>((member, tile, &head_of(tile, sharer)), [&k, &v], sums);
                    }
                    sums[1].store(member, &dv, tile);
                    for sharer in 0..share {
                        sums = steps.add_head::<P, true, false>((member, tile, &head_of(tile, sharer)), [&k, &v], sums);
                    }
                    drop((k, v));
                } else {
                    for sharer in 0..share {
                        sums = steps.add_head::<P, true, true>((member, tile, &head_of(tile, sharer)), [&k, &v], sums);
                    }
                    drop((k, v));
                    sums[1].store(member, &dv, tile);
                }
                sums[0].map(|sum| sum * job.scale).store(member, &dk, tile);
            });
        },
    );
}
