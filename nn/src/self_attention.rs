//! The first half of a transformer layer: x + proj(attention(qkv(norm(x)))).

use std::ops::Range;

use tilewright::{Tensor, bf16};

use crate::attention::Heads;
use crate::launch::rotary::rotate;
use crate::layer::Passes;
use crate::parallel::Cut;
use crate::projection::{self, Beside, Mode, Projection};
use crate::rows::{self, Matrix};
use crate::{
    Attention, Context, KvCache, LayerNormLinear, Module, Options, ParallelMode, Parts, Result, RotaryPairs, attention,
    norm_linear,
};

#[derive(Debug)]
pub(crate) struct SelfAttention {
    /// The fused QKV projection. Its weight's rows are all queries, then all keys, then all values.
    pub qkv: LayerNormLinear,
    attention: Attention,
    proj: Projection,
    /// RoPE's frequencies: each pair's angle from one position to the next, in units of 2^-64 of a turn.
    rates: Option<Tensor<u64>>,
    pairs: Option<RotaryPairs>,
}

pub(crate) struct Kept {
    /// The batch size and the sequence length.
    outer: [usize; 2],
    qkv: norm_linear::Kept,
    attention: attention::Kept,
    proj: projection::Kept,
}

impl SelfAttention {
    pub fn new(
        context: &Context,
        layer: &'static str,
        hidden_size: usize,
        attention: Attention,
        options: Options,
    ) -> Result<Self> {
        let Heads { heads, groups, head_size, .. } = attention.0;
        let half = head_size / 2;
        let rates = options.rotary_base.map(|base| {
            let rate = |pair: usize| base.powf(-(pair as f64) / half as f64) / std::f64::consts::TAU * 2f64.powi(64);
            context.device().upload(&(0..half).map(|pair| rate(pair) as u64).collect::<Vec<_>>(), [half])
        });
        let ([width, shared_width], each) = (attention.widths(), heads / groups * head_size);
        let cut = options
            .set_parallel_mode
            .then(|| Cut::of_units(context, layer, groups, "heads of keys and values"))
            .transpose()?;
        let sections = [[0, each], [width, head_size], [width + shared_width, head_size]];
        let shard = |mode, count: usize| cut.as_ref().map(|cut| cut.shard(mode, &sections[..count]));
        let (shape, own_groups) = ([width + 2 * shared_width, hidden_size], cut.as_ref().map_or(groups, Cut::len));
        options.check(layer, &[("the size of all queries, keys and values", shape[0])])?;
        Ok(Self {
            qkv: LayerNormLinear::sharded(context, shape, shard(ParallelMode::Column, 3), options)?,
            attention: Attention(Heads { heads: heads / groups * own_groups, groups: own_groups, ..attention.0 }),
            proj: Projection::new(context, &[hidden_size, width], shard(ParallelMode::Row, 1), options)?,
            rates: rates.transpose()?,
            pairs: options.rotary_pairs,
        })
    }

    /// The elements per token of Q, and of K (or V).
    pub fn widths(&self) -> [usize; 2] {
        self.attention.widths()
    }

    fn apply_rope(&self, context: &Context, qkv: &Matrix, positions: Range<usize>, is_backward: bool) -> Result<()> {
        let heads = self.attention.0.heads + self.attention.0.groups;
        let pairs = self.pairs.unwrap_or(RotaryPairs::Halves);
        self.rates.as_ref().map_or(Ok(()), |rates| rotate(context, qkv, heads, rates, pairs, positions, is_backward))
    }

    /// Splits `qkv` into a view of Q, and a view of K and V together.
    fn split(&self, qkv: &Matrix, outer: [usize; 2]) -> Result<[Tensor<bf16>; 2]> {
        halves(&rows::unflatten(qkv, &outer)?, self.widths()[0])
    }

    /// With a cache, x continues the cached sequences, and its keys and values are appended.
    pub fn run(
        &self,
        context: &Context,
        mode: Mode,
        x: &Matrix,
        outer: [usize; 2],
        cache: Option<&mut KvCache>,
    ) -> Result<(Matrix, Kept)> {
        let (all, qkv) = self.qkv.run(context, mode, x, &outer)?;
        let first = cache.as_ref().map_or(0, |cache| cache.len());
        self.apply_rope(context, &all, first..first + outer[1], false)?;
        let [q, new] = self.split(&all, outer)?;
        let [k, v] = halves(&cache.map_or(Ok(new.clone()), |cache| cache.push(context, &new))?, self.widths()[1])?;
        let (mixed, attention) = self.attention.run(context, [&q, &k, &v], None)?;
        let mixed = mixed.reshape([x.shape()[0], self.widths()[0]])?;
        let (y, proj) = self.proj.forward(context, mode, self.proj.input(&mixed), Beside::Residual(x))?;
        Ok((y, Kept { outer, qkv, attention, proj }))
    }

    pub fn run_back(&self, context: &Context, kept: Kept, dy: &Matrix) -> Result<Matrix> {
        let Kept { outer, qkv, attention, proj } = kept;
        let ([width, shared_width], of_mixed) = (self.widths(), self.proj.backward(context, proj, dy)?);
        let all = context.empty([dy.shape()[0], width + 2 * shared_width])?;
        {
            let ([dq, rest], of_mixed) = (self.split(&all, outer)?, of_mixed);
            let [dk, dv] = halves(&rest, shared_width)?;
            attention.run_back(context, &rows::unflatten(&of_mixed, &outer)?, [&dq, &dk, &dv])?;
        }
        self.apply_rope(context, &all, 0..outer[1], true)?;
        self.qkv.run_back_beside(context, qkv, all, Some(dy))
    }
}

/// The first `cols` of each row, and the others.
fn halves(x: &Tensor<bf16>, cols: usize) -> Result<[Tensor<bf16>; 2]> {
    Ok([x.narrow(2, ..cols)?, x.narrow(2, cols..)?])
}

impl Module for SelfAttention {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.add("layernorm_qkv", &self.qkv);
        if self.rates.is_some() && self.pairs.is_none() {
            parts.with_unnamed_rotary_pairs("layernorm_qkv.weight");
        }
        parts.add("proj", &self.proj);
    }
}
