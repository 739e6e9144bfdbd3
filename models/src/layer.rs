//! A layer, and the blocks that layers are made of. Projections of one input are fused, as training frameworks do.

use anyhow::{Result, ensure};

use crate::linear::{Linear, Routing, Sharding};
use crate::window::Window;

/// One transformer layer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layer {
    /// `encoder` or `decoder`, in a model that has both.
    pub stack: Option<&'static str>,
    /// The layer's linears, in the order in which they run.
    pub linears: Vec<Linear>,
    /// The heads of its self-attention, if it has any.
    pub heads: Option<Heads>,
    /// The number of values that one token adds to the layer's KV cache.
    pub cached_values: usize,
    /// How far back its attention looks.
    pub window: Window,
}

/// The heads of multi-head or grouped-query attention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heads {
    /// The query heads.
    pub queries: usize,
    /// The key-value heads.
    pub keys: usize,
    /// The head dimension.
    pub size: usize,
}

/// The width of an MLP, and whether a gate of the same width stands beside its first matrix.
#[derive(Clone, Copy)]
pub(crate) struct Mlp {
    pub width: usize,
    pub is_gated: bool,
}

impl Heads {
    /// Refuses query heads that do not divide among the key-value heads.
    pub fn new(queries: usize, keys: usize, size: usize) -> Result<Self> {
        ensure!(queries.is_multiple_of(keys), "{queries} attention heads cannot share {keys} key-value heads equally");
        Ok(Self { queries, keys, size })
    }

    /// Heads that divide the hidden size among them.
    pub fn across(hidden: usize, queries: usize, keys: usize) -> Result<Self> {
        ensure!(
            hidden.is_multiple_of(queries),
            "the hidden size {hidden} does not divide by {queries} attention heads, and no head size is given"
        );
        Self::new(queries, keys, hidden / queries)
    }

    pub(crate) fn query_width(self) -> usize {
        self.queries * self.size
    }

    pub(crate) fn key_width(self) -> usize {
        self.keys * self.size
    }
}

impl Mlp {
    fn linears(self, block: &str, hidden: usize) -> [Linear; 2] {
        let (first, matrices) = if self.is_gated { ("gate_up", 2) } else { ("up", 1) };
        [
            Linear::new(format!("{block}.{first}"), hidden, matrices * self.width, Sharding::Columns),
            Linear::new(format!("{block}.down"), self.width, hidden, Sharding::Rows),
        ]
    }
}

impl Layer {
    /// Self-attention and then an MLP.
    pub(crate) fn plain(hidden: usize, heads: Heads, mlp: Mlp) -> Self {
        Self::default().attention(hidden, heads).mlp("mlp", hidden, mlp)
    }

    /// Appends a linear.
    pub fn linear(mut self, name: impl Into<String>, inputs: usize, outputs: usize, sharding: Sharding) -> Self {
        self.linears.push(Linear::new(name, inputs, outputs, sharding));
        self
    }

    pub(crate) fn attention(self, hidden: usize, heads: Heads) -> Self {
        let cached_values = 2 * heads.key_width();
        Self { heads: Some(heads), cached_values, ..self }
            .linear("attn.qkv", hidden, heads.query_width() + cached_values, Sharding::Columns)
            .linear("attn.out", heads.query_width(), hidden, Sharding::Rows)
    }

    pub(crate) fn cross_attention(mut self, hidden: usize, heads: Heads) -> Self {
        let of_encoder = Linear::new("cross_attn.kv", hidden, 2 * heads.key_width(), Sharding::Columns);
        self = self.linear("cross_attn.q", hidden, heads.query_width(), Sharding::Columns);
        self.linears.push(Linear { reads_encoder: true, ..of_encoder });
        self.linear("cross_attn.out", heads.query_width(), hidden, Sharding::Rows)
    }

    pub(crate) fn mlp(mut self, block: &str, hidden: usize, mlp: Mlp) -> Self {
        self.linears.extend(mlp.linears(block, hidden));
        self
    }

    pub(crate) fn router(self, hidden: usize, routing: Routing) -> Self {
        self.linear("experts.router", hidden, routing.experts, Sharding::Replicated)
    }

    pub(crate) fn experts(mut self, hidden: usize, routing: Routing, mlp: Mlp) -> Self {
        self.linears.extend(mlp.linears("experts", hidden).map(|linear| Linear { routing: Some(routing), ..linear }));
        self
    }

    /// An encoder sees its whole input at once, and so caches nothing.
    pub(crate) fn uncached(self) -> Self {
        Self { cached_values: 0, ..self }
    }

    pub(crate) fn in_encoder(mut self) -> Self {
        self.linears.iter_mut().for_each(|linear| linear.reads_encoder = true);
        self.uncached().in_stack("encoder")
    }

    pub(crate) fn in_stack(mut self, stack: &'static str) -> Self {
        self.linears.iter_mut().for_each(|linear| linear.name = format!("{stack}.{}", linear.name));
        Self { stack: Some(stack), ..self }
    }

    /// Lists the layer's blocks, as in `attn + experts + shared_experts`.
    pub fn label(&self) -> String {
        let mut blocks: Vec<_> = self.linears.iter().filter_map(|linear| linear.name.rsplit('.').nth(1)).collect();
        blocks.dedup();
        self.stack.map_or(String::new(), |stack| format!("{stack}: ")) + &blocks.join(" + ")
    }

    pub(crate) fn shard(&self, ranks: usize) -> Result<Self> {
        let divide = |Heads { queries, keys, size }| {
            ensure!(queries.is_multiple_of(ranks), "its {queries} attention heads do not divide by {ranks}");
            ensure!(keys.is_multiple_of(ranks), "its {keys} key-value heads do not divide by {ranks}");
            Ok(Heads { queries: queries / ranks, keys: keys / ranks, size })
        };
        let heads = self.heads.map(divide).transpose()?;
        let linears = self.linears.iter().map(|linear| linear.shard(ranks)).collect::<Result<_>>()?;
        Ok(Self { heads, linears, ..self.clone() })
    }
}
