//! The forward pass, softmax(scores) V, computed one tile of keys at a time.

use core::f32::consts::LN_2;
use core::hint::select_unpredictable;

use super::head::{Head, Job, Pattern};
use crate::chain::{Band, Panel, Panels, PanelsMut, ROWS, RowParts, Rows, Sequences, Team, TeamTile};
use crate::element::Operand;
use crate::instruction::float::{self, fma};
use crate::view::Scatter;

/// Q, K, V, the output, each query's log-sum-exp as \[batch, heads, queries\], and the sequences of queries and of keys.
pub type Problem<E, const D: u32> =
    (Panels<E>, Panels<E>, Panels<E>, PanelsMut<D, E>, Scatter<f32, 3>, Sequences, Sequences, Job);

/// The state of an online softmax over the keys seen so far.
struct Softmax {
    /// The factor that turns a score into a base-2 exponent.
    scale: f32,
    /// Each row's running maximum exponent, which is subtracted before `exp2`. It starts finite, so that a row whose
    /// keys are all hidden so far gets weights of zero, not NaN.
    maxima: Rows,
    sums: RowParts,
}

impl Softmax {
    /// Adds a tile of scores. Returns their unnormalised weights, and the factor that rescales each row's accumulator.
    #[inline(always)]
    fn take<const KEYS: u32>(&mut self, scores: Band<KEYS>) -> (Band<KEYS>, Rows) {
        let largest = scores.fold_rows(f32::max);
        let maxima = self.maxima.zip(largest, |max, largest| max.max(largest * self.scale));
        let factors = self.maxima.zip(maxima, |old, new| float::exp2_approx(old - new));
        let weights = scores.map_rows(maxima, |score, max| float::exp2_approx(fma(score, self.scale, -max)));
        let kept = self.sums.scaled(factors);
        (self.maxima, self.sums) = (maxima, kept.zip(weights.fold_parts(|a, b| a + b), |a, b| a + b));
        (weights, factors)
    }
}

/// The head of a tile of queries.
#[inline(always)]
pub(super) fn head_of<'a, P: Pattern>(
    tile: TeamTile,
    job: Job,
    keys: Sequences,
    arguments: &'a P::Arguments,
) -> Head<'a, P> {
    let (sequence, queries) = (tile.sequence(), tile.span());
    Head { arguments, scale: job.scale, sequence, number: tile.across(), queries, keys: keys.span(sequence, job.keys) }
}

#[inline(always)]
pub fn kernel<P: Pattern, E: Operand, const D: u32>(team: Team, problem: Problem<E, D>, arguments: P::Arguments) {
    // The accumulator of the widest head leaves room for half as many keys, and its panels for one stage of Q.
    if const { D == 256 } {
        attend::<P, E, D, { ROWS / 2 }, 1>(team, problem, &arguments);
    } else {
        attend::<P, E, D, ROWS, 2>(team, problem, &arguments);
    }
}

#[inline(always)]
fn attend<P: Pattern, E: Operand, const D: u32, const KEYS: u32, const QUERY_STAGES: u32>(
    mut team: Team,
    (q, k, v, y, log_sums, _, of_keys, job): Problem<E, D>,
    arguments: &P::Arguments,
) {
    let (mut feed_q, mut take_q) = team.ring::<Panel<ROWS, D, E>, QUERY_STAGES>();
    let (mut feed_k, mut take_k) = team.ring::<Panel<KEYS, D, E>, 2>();
    let (mut feed_v, mut take_v) = team.ring::<Panel<KEYS, D, E>, 2>();
    let tiles = team.tiles();
    team.split(
        |loader| {
            tiles.for_each(|tile| {
                let head = head_of::<P>(tile, job, of_keys, arguments);
                let (key_tiles, col) = (head.key_tiles::<KEYS>(tile), job.share.divide(head.number).0 * D);
                feed_q.load(loader, q, tile.corner(head.number * D));
                let (k, v) = (key_tiles.clip(k, head.keys), key_tiles.clip(v, head.keys));
                let corner = |number| [head.keys.plane, head.keys.start + key_tiles.first_key(number), col];
                // The members multiply each tile of K a step before that tile of V, so K is loaded a step ahead.
                feed_k.load(loader, k, corner(0));
                for number in 0..key_tiles.count {
                    if number + 1 < key_tiles.count {
                        feed_k.load(loader, k, corner(number + 1));
                    }
                    feed_v.load(loader, v, corner(number));
                }
            });
        },
        |member| {
            tiles.for_each(|tile| {
                let head = head_of::<P>(tile, job, of_keys, arguments);
                head.check_mask(member, tile);
                let (key_tiles, q) = (head.key_tiles::<KEYS>(tile), take_q.next(member));
                let scores_of = |products: Band<KEYS>, number: u32| {
                    let score = |product, [row, col]: [u32; 2]| {
                        head.score(product, tile.row() + row, key_tiles.first_key(number) + col)
                    };
                    let scores = products.map_at(member, |product, at| score(product, at).value);
                    head.mask((member, tile), (&key_tiles, number), scores, f32::NEG_INFINITY)
                };
                let (maxima, sums) = (Rows::all(f32::MIN), RowParts::new(member, 0.0));
                let mut softmax = Softmax { scale: head.exponent_scale(), maxima, sums };
                let products = member.run(q.times_transposed(take_k.next(member)));
                let mut weights = softmax.take(scores_of(products, 0)).0.round();
                let mut acc = Band::<D>::zero(member);
                for number in 1..key_tiles.count {
                    let ((next, factors), summed) = member.overlap_in_turn(
                        q.times_transposed(take_k.next(member)),
                        acc.plus(&weights, take_v.next(member)),
                        |products| softmax.take(scores_of(products, number)),
                    );
                    (weights, acc) = (next.round(), summed.map_rows(factors, |sum, factor| sum * factor));
                }
                drop(q);
                let acc = member.run(acc.plus(&weights, take_v.next(member)));

                // A query that sees no key gets zeros, and a log-sum-exp of minus infinity.
                let totals = softmax.sums.merge(|a, b| a + b);
                let inverses = totals.map(|total| select_unpredictable(total == 0.0, 0.0, float::recip_approx(total)));
                acc.map_rows(inverses, |sum, inverse| sum * inverse).store(member, &y, tile);
                let logs = softmax.maxima.zip(totals, |max, total| (max + float::log2_approx(total)) * LN_2);
                member.rows().zip(logs, |row, log| {
                    let (query, span) = (tile.row() + row, head.queries);
                    log_sums.store_if(
                        member.leads_rows() & (query < span.len),
                        [span.plane, head.number, span.start + query],
                        log,
                    );
                });
            });
        },
    );
}
