//! How a layer is shared out among ranks, and how their products are summed.

use std::ops::Range;

use tilewright::collective::{Communicator, Reduction};
use tilewright::{Tensor, WeightFormat};

use crate::error::require;
use crate::rows::Matrix;
use crate::{Context, Error, ParallelMode, Result};

/// The side of a block of fp8 scales. Cuts prefer its multiples, and runs of rows that are summed apart are such multiples.
const SCALE_BLOCK: usize = 128;
/// With fewer of those for each rank, cutting at them would be too uneven.
const LEAST_SCALE_BLOCKS: usize = 8;
const MOST_RUNS: usize = 4;
/// While sums run beside it, a product leaves them one SM in so many.
const SMS_FOR_EACH_SPARE: u32 = 8;

/// The part of a whole tensor that one rank holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Share {
    /// The whole tensor's.
    pub whole_shape: Vec<usize>,
    /// The axis that is cut.
    pub axis: usize,
    /// What the rank has of that, one range after another: three for fused queries, keys and values, and two for a gated MLP.
    pub ranges: Vec<Range<usize>>,
}

impl Share {
    pub(crate) fn shape(&self) -> Vec<usize> {
        let mut shape = self.whole_shape.clone();
        shape[self.axis] = self.ranges.iter().map(Range::len).sum();
        shape
    }

    /// Its values, from all in row-major order.
    #[doc(hidden)]
    pub fn gather<T: Copy>(&self, whole: &[T]) -> Vec<T> {
        let inner: usize = self.whole_shape[self.axis + 1..].iter().product();
        let runs = whole.chunks_exact((self.whole_shape[self.axis] * inner).max(1));
        runs.flat_map(|run| self.ranges.iter().flat_map(move |range| &run[range.start * inner..range.end * inner]))
            .copied()
            .collect()
    }

    /// The views of a whole tensor, each with the view of the rank's own that has the same values.
    pub(crate) fn views<T>(&self, whole: &Tensor<T>, own: &Tensor<T>) -> Result<Vec<[Tensor<T>; 2]>> {
        let mut end = 0;
        let pair = |range: &Range<usize>| {
            end += range.len();
            Ok([whole.narrow(self.axis, range.clone())?, own.narrow(self.axis, end - range.len()..end)?])
        };
        self.ranges.iter().map(pair).collect()
    }
}

/// A rank's part in one product.
#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub mode: ParallelMode,
    /// Of the outputs or of the inputs.
    pub ranges: Vec<Range<usize>>,
    pub ranks: Communicator,
}

/// A rank's range of a layer's inner size.
pub(crate) struct Cut {
    range: Range<usize>,
    ranks: Communicator,
}

impl Cut {
    /// Of `count` things that cannot be cut. The first ranks get the odd ones.
    pub fn of_units(context: &Context, layer: &'static str, count: usize, what: &str) -> Result<Self> {
        let reason =
            "it is to be parallel, but the context has no ranks; give it some with `Context::among`".to_owned();
        let ranks = context.ranks.clone().ok_or(Error::BadLayer { layer, reason })?;
        let (rank, size) = (ranks.rank(), ranks.size());
        require!(count >= size, BadLayer(layer), "it has {count} {what}, too few to give one to each of {size} ranks");
        let edge = |rank: usize| rank * (count / size) + rank.min(count % size);
        Ok(Self { range: edge(rank)..edge(rank + 1), ranks })
    }

    /// Of `len` features, at the edges of quantisation blocks.
    pub fn of_features(context: &Context, layer: &'static str, len: usize) -> Result<Self> {
        let size = context.ranks.as_ref().map_or(1, Communicator::size);
        let is_long = len >= size * LEAST_SCALE_BLOCKS * SCALE_BLOCK || len.is_multiple_of(size * SCALE_BLOCK);
        let unit = if is_long { SCALE_BLOCK } else { WeightFormat::BLOCK };
        let Self { range, ranks } =
            Self::of_units(context, layer, len.div_ceil(unit), &format!("blocks of {unit} in {len} features"))?;
        Ok(Self { range: range.start * unit..len.min(range.end * unit), ranks })
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// For a side made of sections, each with its start and the features that it has for each unit.
    pub fn shard(&self, mode: ParallelMode, sections: &[[usize; 2]]) -> Shard {
        let range = |&[start, each]: &[usize; 2]| start + self.range.start * each..start + self.range.end * each;
        Shard { mode, ranges: sections.iter().map(range).collect(), ranks: self.ranks.clone() }
    }
}

/// Some rows of a product, and where they go.
pub(crate) struct Run {
    pub rows: Range<usize>,
    pub to: Matrix,
    /// What the product must leave free.
    pub spare_sms: u32,
}

/// A matrix of this shape that `product` fills, summed over the ranks if there are any.
///
/// A tall one is made in runs of rows, and each is summed on another stream while the next is multiplied.
pub(crate) fn summed(
    context: &Context,
    ranks: Option<&Communicator>,
    shape @ [rows, _]: [usize; 2],
    product: impl Fn(Run) -> Result<()>,
) -> Result<Matrix> {
    let (all, stream): (Matrix, _) = (context.empty(shape)?, &context.stream);
    // A graph has one stream.
    let count = (rows / context.overlap_rows).min(MOST_RUNS) * usize::from(!stream.is_capturing());
    let Some(ranks) = ranks.filter(|_| count > 1) else {
        product(Run { rows: 0..rows, to: all.clone(), spare_sms: 0 })?;
        ranks.map(|ranks| ranks.all_reduce(stream, &all, Reduction::Sum)).transpose()?;
        return Ok(all);
    };
    let (step, side) = (rows.div_ceil(count).next_multiple_of(SCALE_BLOCK), ranks.side_stream());
    for start in (0..rows).step_by(step) {
        let (rows, spare_sms) =
            (start..rows.min(start + step), context.device().description().sm_count / SMS_FOR_EACH_SPARE);
        let to = all.narrow(0, rows.clone())?;
        product(Run { rows, to: to.clone(), spare_sms: if start > 0 { spare_sms } else { 0 } })?;
        side.wait_for(stream)?;
        ranks.all_reduce(side, &to, Reduction::Sum)?;
    }
    stream.wait_for(side)?;
    Ok(all)
}
