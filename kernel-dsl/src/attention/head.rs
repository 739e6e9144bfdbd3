//! One head of one sequence: which keys its queries see, and what their scores become.

use core::f32::consts::LOG2_E;
use core::ops::Range;

use super::score::Score;
use crate::chain::{Band, Member, Panels, ROWS, Span, TeamTile};
use crate::divisor::Divisor;
use crate::instruction::special::is_hopper;
use crate::instruction::system;
use crate::parameter::Parameters;

/// The statistics of a sequence start at a multiple of this many queries.
const STATISTICS_ROWS: u32 = 128;

/// The query that a `mask` is asked about.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QueryAt {
    /// The number of the sequence in the batch.
    pub batch: u32,
    /// The query's head.
    pub head: u32,
    /// The query's position among the keys. The last query stands at the last key, as when decoding from a KV cache.
    pub query: i32,
    /// The number of queries in the sequence.
    pub queries: i32,
    /// The number of keys in the sequence.
    pub keys: i32,
}

/// The query and the key that a score belongs to. It dereferences to the query's position.
#[derive(Clone, Copy, Debug)]
pub struct ScoreAt {
    of_query: QueryAt,
    /// The key's position in its sequence.
    pub key: i32,
}

impl core::ops::Deref for ScoreAt {
    type Target = QueryAt;

    #[inline(always)]
    fn deref(&self) -> &QueryAt {
        &self.of_query
    }
}

impl ScoreAt {
    /// The position of the query and the key with these indices, in a sequence with these numbers of each.
    #[doc(hidden)]
    #[inline(always)]
    pub fn new([batch, head]: [u32; 2], [query, key]: [u32; 2], [queries, keys]: [u32; 2]) -> Self {
        let (queries, keys) = (queries as i32, keys as i32);
        Self {
            of_query: QueryAt { batch, head, query: query as i32 + (keys - queries), queries, keys },
            key: key as i32,
        }
    }
}

/// A family's `mask:` and `score:` clauses.
pub trait Pattern {
    /// The family's arguments.
    type Arguments: Parameters;
    /// Whether there is a score function. If not, the softmax scale rides in the exponent's FMA.
    const HAS_SCORE: bool;

    /// The keys that a query sees.
    fn mask(arguments: &Self::Arguments, at: QueryAt) -> Range<i32>;
    /// What a score becomes ahead of the softmax.
    fn score(arguments: &Self::Arguments, score: Score, at: ScoreAt) -> Score;
}

/// Q is \[batch, queries, heads x D\], and K and V are \[batch, keys, KV heads x D\]. Lengths are from 1 to 2^30.
#[derive(Clone, Copy, Debug, crate::Parameter)]
pub struct Job {
    /// The rows of one matrix of Q.
    pub queries: u32,
    /// The rows of one matrix of K.
    pub keys: u32,
    /// The softmax scale, which is positive.
    pub scale: f32,
    /// The number of query heads that share one KV head (grouped-query attention).
    pub share: Divisor,
}

/// The length of one head's backward statistics, for a matrix of `queries` rows that holds this many sequences.
pub const fn statistics_len(queries: usize, sequences: usize) -> usize {
    2 * STATISTICS_ROWS as usize * (queries / STATISTICS_ROWS as usize + sequences)
}

/// One query head of one sequence.
pub(super) struct Head<'a, P: Pattern> {
    pub arguments: &'a P::Arguments,
    pub scale: f32,
    pub sequence: u32,
    pub number: u32,
    pub queries: Span,
    pub keys: Span,
}

/// The tiles of `KEYS` keys that a tile of queries attends to. There is always one, though it may be wholly masked.
pub(super) struct KeyTiles<const KEYS: u32> {
    /// The first key that any query of the tile sees, at which the first tile starts, and the end of those keys.
    start: u32,
    end: u32,
    pub count: u32,
    /// The keys that every query of the tile sees.
    seen_by_all: [u32; 2],
}

impl<const KEYS: u32> KeyTiles<KEYS> {
    /// The first key of tile `number`.
    #[inline(always)]
    pub fn first_key(&self, number: u32) -> u32 {
        self.start + number * KEYS
    }

    /// K or V, reading as zero beyond these keys of the sequence `keys`.
    #[inline(always)]
    pub fn clip<E>(&self, matrix: Panels<E>, keys: Span) -> Panels<E> {
        matrix.ending_at(keys.start + self.end)
    }
}

impl<P: Pattern> Head<'_, P> {
    /// The factor that turns a modified score, or with no score function a product, into a base-2 exponent.
    #[inline(always)]
    pub fn exponent_scale(&self) -> f32 {
        if P::HAS_SCORE { LOG2_E } else { self.scale * LOG2_E }
    }

    /// A position, moved inside the sequence if it is padding, so that an author's table lookups stay in bounds.
    #[inline(always)]
    fn at(&self, query: u32, key: u32) -> ScoreAt {
        let lens = [self.queries.len, self.keys.len];
        ScoreAt::new([self.sequence, self.number], [query.min(lens[0] - 1), key.min(lens[1].max(1) - 1)], lens)
    }

    /// The start and the end of the keys that a query sees.
    #[inline(always)]
    pub fn visible(&self, query: u32) -> [u32; 2] {
        let (Range { start, end }, keys) = (P::mask(self.arguments, self.at(query, 0).of_query), self.keys.len);
        [(start.max(0) as u32).min(keys), (end.max(0) as u32).min(keys)]
    }

    /// What the score function makes of the product of a query and a key. With no such function, it is that product.
    #[inline(always)]
    pub fn score(&self, product: f32, query: u32, key: u32) -> Score {
        if P::HAS_SCORE {
            P::score(self.arguments, Score { value: product * self.scale, derivative: 1.0 }, self.at(query, key))
        } else {
            Score { value: product, derivative: 1.0 }
        }
    }

    #[inline(always)]
    pub fn key_tiles<const KEYS: u32>(&self, tile: TeamTile) -> KeyTiles<KEYS> {
        let (top, bottom) = (self.visible(tile.row()), self.visible(tile.row() + ROWS - 1));
        let (start, end) = (top[0], bottom[1]);
        KeyTiles {
            start,
            end,
            count: end.saturating_sub(start).div_ceil(KEYS).max(1),
            seen_by_all: [bottom[0], top[1]],
        }
    }

    /// Stops the kernel if the mask's range falls after any of this member's queries: whole tiles are skipped by the
    /// ranges at their edges alone.
    #[inline(always)]
    pub fn check_mask(&self, member: &Member, tile: TeamTile) {
        let mut falls = false;
        member.rows().map(|row| {
            let (own, next) = (self.visible(tile.row() + row), self.visible(tile.row() + row + 1));
            falls |= (next[0] < own[0]) | (next[1] < own[1]);
        });
        system::trap_if(falls); // Neither end of a mask's range of keys may fall from one query to the next.
    }

    /// Sets to `filler` the hidden entries of `values`, which belong to the queries of `tile` and key tile `number`.
    #[inline(always)]
    pub fn mask<const KEYS: u32>(
        &self,
        (member, tile): (&Member, TeamTile),
        (tiles, number): (&KeyTiles<KEYS>, u32),
        values: Band<KEYS>,
        filler: f32,
    ) -> Band<KEYS> {
        let first = tiles.first_key(number);
        if (tiles.seen_by_all[0] <= first) & (first + KEYS <= tiles.seen_by_all[1]) {
            return values;
        }
        let within = |[start, end]: [u32; 2]| [start as i32 - first as i32, end as i32 - first as i32];
        values.keep_columns(member.rows().map(|row| within(self.visible(tile.row() + row))), filler)
    }

    /// The index at which this head's statistics start. They come in groups of some queries: first
    /// the group's base-2 log-sum-exps, and then its deltas, rowsum(y * dy).
    #[inline(always)]
    pub fn statistics(&self) -> [u32; 3] {
        let Span { plane, start, .. } = self.queries;
        [plane, self.number, 2 * STATISTICS_ROWS * (start / STATISTICS_ROWS + self.sequence - plane)]
    }
}

/// Whether a family leaves the dK kernel registers to spare: it has no score function, and no argument but a flag.
pub(super) const fn is_plain<P: Pattern>() -> bool {
    !P::HAS_SCORE && size_of::<P::Arguments>() <= size_of::<bool>()
}

/// The queries in a step of the dK kernel, whose accumulators leave no registers for more.
pub(super) const fn step_queries<P: Pattern>(head_size: u32) -> u32 {
    match (head_size, is_hopper()) {
        (256, _) | (128, false) => 32,
        (64, true) if is_plain::<P>() => STATISTICS_ROWS,
        _ => 64,
    }
}
