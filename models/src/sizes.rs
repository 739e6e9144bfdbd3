//! A model given by its sizes alone.

use anyhow::{Result, ensure};

use crate::layer::{Heads, Layer, Mlp};
use crate::linear::Routing;
use crate::model::{MAX_LAYERS, Model};

/// A stack of identical layers, each self-attention and then an MLP or a mixture of experts.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The hidden size.
    pub hidden: usize,
    /// The width of the MLP, or of each expert.
    pub mlp: usize,
    /// Whether the MLP has a gate, as SwiGLU does.
    pub is_gated: bool,
    /// The attention heads. Without them, attention is as wide as the hidden size.
    pub heads: Option<Heads>,
    /// The number of layers.
    pub layers: usize,
    /// The size of the vocabulary. Without one, the model has no embeddings and no LM head.
    pub vocabulary: Option<usize>,
    /// The experts that replace each MLP.
    pub routing: Option<Routing>,
}

impl Sizes {
    /// Builds the model. Errors name the flags of the `tilewright` command.
    pub fn model(self) -> Result<Model> {
        let Self { hidden, layers, heads, .. } = self;
        ensure!(layers <= MAX_LAYERS, "`--layers` is {layers}, but at most {MAX_LAYERS} are read");
        let mlp = Mlp { width: self.mlp, is_gated: self.is_gated };
        // Heads that fill the hidden size give the same GEMM shapes, however many they are.
        let attention = Layer::default().attention(hidden, heads.unwrap_or(Heads::new(1, 1, hidden)?));
        let layer = Layer { heads, ..attention };
        let layer = match self.routing {
            Some(routing @ Routing { experts, chosen }) => {
                ensure!(chosen <= experts, "`--top-k` is {chosen}, but there are only {experts} experts");
                layer.router(hidden, routing).experts(hidden, routing, mlp)
            }
            None => layer.mlp("mlp", hidden, mlp),
        };
        let mut model = Model { family: "custom".to_owned(), hidden, layers: vec![layer; layers], ..Model::default() };
        match self.vocabulary {
            Some(vocabulary) => model = model.with_vocabulary(vocabulary, hidden, Some(false)),
            None => model.left_out.push("the embeddings and the LM head, as `--vocab` is not given".to_owned()),
        }
        model.checked()
    }
}
