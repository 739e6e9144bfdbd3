//! Tensor parallelism: how a layer is sharded across ranks, and how their GEMM outputs are all-reduced.

use std::ops::Range;

use tilewright::WeightFormat;
use tilewright::collective::{Communicator, Reduction};

use crate::error::require;
use crate::rows::Matrix;
use crate::{Context, Error, ParallelMode, Result};

/// The side of an fp8 scale block. Row chunks start at multiples of it, and so do shards where possible.
const SCALE_BLOCK: usize = 128;
/// With fewer scale blocks than this for each rank, sharding at block boundaries would be too uneven.
const MIN_SCALE_BLOCKS: usize = 8;
const MAX_ROW_CHUNKS: usize = 4;
/// A GEMM that overlaps an all-reduce leaves one SM in this many free for it.
const SMS_FOR_EACH_SPARE: u32 = 8;

/// A shard: the part of a whole tensor that one rank holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "shard")]
pub struct Share {
    /// The shape of the unsharded tensor.
    pub whole_shape: Vec<usize>,
    /// The sharded axis.
    pub axis: usize,
    /// The rank's ranges along `axis`, stored one after another: three for a fused QKV, and two for a gated MLP.
    pub ranges: Vec<Range<usize>>,
}

impl Share {
    /// Extracts the shard's values from the row-major values of the whole tensor.
    #[doc(hidden)]
    pub fn gather<T: Copy>(&self, whole: &[T]) -> Vec<T> {
        let inner: usize = self.whole_shape[self.axis + 1..].iter().product();
        let runs = whole.chunks_exact((self.whole_shape[self.axis] * inner).max(1));
        runs.flat_map(|run| self.ranges.iter().flat_map(move |range| &run[range.start * inner..range.end * inner]))
            .copied()
            .collect()
    }
}

/// A rank's shard of one linear layer.
#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub mode: ParallelMode,
    /// The rank's output features if column-parallel, or its input features if row-parallel.
    pub ranges: Vec<Range<usize>>,
    pub ranks: Communicator,
}

/// A rank's range of a layer's inner size.
pub(crate) struct Cut {
    range: Range<usize>,
    ranks: Communicator,
}

impl Cut {
    /// Divides `count` indivisible units, such as heads, among the ranks. The first ranks get the remainder.
    pub fn of_units(context: &Context, layer: &'static str, count: usize, what: &str) -> Result<Self> {
        let reason =
            "tensor parallelism is on, but the context has no ranks; create it with `Context::among`".to_owned();
        let ranks = context.ranks.clone().ok_or(Error::BadLayer { layer, reason })?;
        let (rank, size) = (ranks.rank(), ranks.size());
        require!(count >= size, BadLayer(layer), "it has {count} {what}, too few to give one to each of {size} ranks");
        let edge = |rank: usize| rank * (count / size) + rank.min(count % size);
        Ok(Self { range: edge(rank)..edge(rank + 1), ranks })
    }

    /// Divides `len` features among the ranks, at the boundaries of quantisation blocks.
    pub fn of_features(context: &Context, layer: &'static str, len: usize) -> Result<Self> {
        let size = context.ranks.as_ref().map_or(1, Communicator::size);
        let is_long = len >= size * MIN_SCALE_BLOCKS * SCALE_BLOCK || len.is_multiple_of(size * SCALE_BLOCK);
        let unit = if is_long { SCALE_BLOCK } else { WeightFormat::Q4_0.block_len() };
        let Self { range, ranks } =
            Self::of_units(context, layer, len.div_ceil(unit), &format!("blocks of {unit} in {len} features"))?;
        Ok(Self { range: range.start * unit..len.min(range.end * unit), ranks })
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// The shard of an axis made of `sections`, such as Q, K and V. Each is its start and its features per unit.
    pub fn shard(&self, mode: ParallelMode, sections: &[[usize; 2]]) -> Shard {
        let range = |&[start, each]: &[usize; 2]| start + self.range.start * each..start + self.range.end * each;
        Shard { mode, ranges: sections.iter().map(range).collect(), ranks: self.ranks.clone() }
    }
}

/// The rows of a GEMM that one launch computes, and their destination.
pub(crate) struct RowChunk {
    pub rows: Range<usize>,
    pub to: Matrix,
    /// The SMs that the GEMM must leave free for a concurrent all-reduce.
    pub spare_sms: u32,
}

/// Allocates a matrix of `shape`, has `product` fill it, and all-reduces it over `ranks` if there are any.
///
/// A tall matrix is computed in row chunks. Each is all-reduced on a side stream during the next chunk's GEMM.
pub(crate) fn summed(
    context: &Context,
    ranks: Option<&Communicator>,
    shape @ [rows, _]: [usize; 2],
    product: impl Fn(RowChunk) -> Result<()>,
) -> Result<Matrix> {
    let (all, stream): (Matrix, _) = (context.empty(shape)?, &context.stream);
    // A graph is captured from one stream, so nothing overlaps during a capture.
    let count = (rows / context.overlap_rows).min(MAX_ROW_CHUNKS) * usize::from(!stream.is_capturing());
    let Some(ranks) = ranks.filter(|_| count > 1) else {
        product(RowChunk { rows: 0..rows, to: all.clone(), spare_sms: 0 })?;
        ranks.map(|ranks| ranks.all_reduce(stream, &all, Reduction::Sum)).transpose()?;
        return Ok(all);
    };
    let (step, side) = (rows.div_ceil(count).next_multiple_of(SCALE_BLOCK), ranks.side_stream());
    for start in (0..rows).step_by(step) {
        let (rows, spare_sms) =
            (start..rows.min(start + step), context.device().description().sm_count / SMS_FOR_EACH_SPARE);
        let to = all.narrow(0, rows.clone())?;
        product(RowChunk { rows, to: to.clone(), spare_sms: if start > 0 { spare_sms } else { 0 } })?;
        side.wait_for(stream)?;
        ranks.all_reduce(side, &to, Reduction::Sum)?;
    }
    stream.wait_for(side)?;
    Ok(all)
}
