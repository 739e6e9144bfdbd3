//! What can be chosen about a layer, apart from its sizes.

use tilewright::WeightFormat;

use crate::Result;
use crate::error::require;

/// How tensor parallelism shards a linear layer's weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParallelMode {
    /// By output features. Each rank takes all of x and gives its own columns of y. The backward pass all-reduces dx.
    Column,
    /// By input features. Each rank takes its own columns of x, and the forward pass all-reduces y.
    Row,
}

/// How a layer normalises its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Normalization {
    /// As [`LayerNorm`](crate::LayerNorm).
    LayerNorm,
    /// As [`RMSNorm`](crate::RMSNorm).
    RMSNorm,
}

/// The activation between an MLP's two linear layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// GELU, in its tanh form.
    Gelu,
    /// SiLU of the first half of each row, times the second half. fc1's output is twice as wide.
    SwiGlu,
}

/// Which pairs of a head's values RoPE rotates together. Weights work only with the pairing that they were stored for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RotaryPairs {
    /// Value `i` of a head's first half, and value `i` of its second: Hugging Face's Llama, and GGUF files of Qwen and Gemma.
    #[doc(alias = "neox", alias = "rotate_half")]
    Halves,
    /// Values `2 * i` and `2 * i + 1`: GGUF files of Llama and Mistral, and Meta's own checkpoints.
    #[doc(alias = "rotary_interleaved")]
    Interleaved,
}

tilewright::settings! {
    /// A layer reads the options that concern it, so one value can serve a whole model.
    Options {
        /// Whether linear layers have a bias, which starts at 0. On by default.
        bias: bool = true,
        /// The standard deviation of the normal initial weights. 0.023 by default; 0 is quick, if they will be loaded.
        init_std: f32 = 0.023,
        /// The kind of norm. LayerNorm by default.
        normalization: Normalization = Normalization::LayerNorm,
        /// What a norm adds to the variance. 1e-5 by default.
        eps: f32 = 1e-5,
        /// Whether a norm multiplies by 1 + its weight, which then starts at 0. Off by default.
        zero_centered_gamma: bool = false,
        /// The MLP's activation. GELU by default.
        activation: Activation = Activation::Gelu,
        /// Whether a mixture of experts divides each token's routing weights by their sum. On by default.
        norm_topk_prob: bool = true,
        /// Whether attention has a causal mask. On by default.
        causal: bool = true,
        /// The number of key-value heads, for grouped-query attention. By default, one for each query head.
        num_gqa_groups: Option<usize> = None,
        /// The size of a head: 64, 128 or 256. By default the hidden size over the number of heads.
        kv_channels: Option<usize> = None,
        /// The factor on attention's scores. 1 / √(head size) by default.
        softmax_scale: Option<f32> = None,
        /// Applies rotary position embeddings (RoPE) with this base, often 10,000. Off by default.
        rotary_base: Option<f64> = None,
        /// The pairs that RoPE rotates. If unset, it uses halves, and [`load_quantized`](crate::Module::load_quantized)
        /// refuses QKV weights, as GGUF files have either pairing.
        rotary_pairs: Option<RotaryPairs> = None,
        /// Shards a `Linear` or `LayerNormLinear` over the [context's ranks](crate::Context::among). Off by default.
        parallel_mode: Option<ParallelMode> = None,
        /// Shards an MLP or a transformer layer, whose input and output stay whole on every rank. Off by default.
        set_parallel_mode: bool = false,
        /// Stores the weights of linear layers quantised. Such weights are frozen, and are not parameters: see
        /// [`Module::load_quantized`](crate::Module::load_quantized). Off by default.
        weight_format: Option<WeightFormat> = None,
    }
}

/// The limit on a layer's sizes. Kernels index a row in 31 bits, and a gated MLP's rows are twice as wide.
pub(crate) const MAX_SIZE: usize = 1 << 28;

impl Options {
    /// Checks the options, and that each of the layer's named `sizes` is in range.
    pub(crate) fn check(&self, layer: &'static str, sizes: &[(&str, usize)]) -> Result<()> {
        for (name, size) in sizes {
            require!(
                (1..=MAX_SIZE).contains(size),
                BadLayer(layer),
                "{name} is {size}, and must be from 1 to {MAX_SIZE}"
            );
        }
        for (name, value) in [("init_std", self.init_std), ("eps", self.eps)] {
            require!(
                value >= 0.0 && value.is_finite(),
                BadLayer(layer),
                "{name} is {value}, and must be finite and at least 0"
            );
        }
        if let Some(scale) = self.softmax_scale {
            require!(
                scale > 0.0 && scale.is_normal(),
                BadLayer(layer),
                "softmax_scale is {scale}, and must be finite and above 0"
            );
        }
        if let Some(base) = self.rotary_base {
            require!(
                base >= 1.0 && base.is_finite(),
                BadLayer(layer),
                "rotary_base is {base}, and must be finite and at least 1"
            );
        }
        Ok(())
    }
}
