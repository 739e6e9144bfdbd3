//! The `Module` trait: named parameters, quantisers and recipes.

use tilewright::recipe::{Quantizer, Recipe};
use tilewright::{QuantizedWeights, WeightBlocks};

use crate::error::require;
use crate::frozen::Frozen;
use crate::projection::Projection;
use crate::{Context, Error, Parameter, Result};

/// A layer, or a model made of layers. Only [`parts`](Self::parts) needs writing.
///
/// ```
/// use tilewright_nn::{Context, LayerNorm, Linear, Module, Options, Parts};
///
/// struct Head {
///     norm: LayerNorm,
///     out: Linear,
/// }
///
/// impl Module for Head {
///     fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
///         parts.add("norm", &self.norm);
///         parts.add("out", &self.out);
///     }
/// }
///
/// let (context, options) = (Context::new(&tilewright::Device::best()?)?, Options::new());
/// let head = Head { norm: LayerNorm::new(&context, 8, options)?, out: Linear::new(&context, 8, 2, options)? };
/// let names: Vec<_> = head.parameters().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["norm.weight", "norm.bias", "out.weight", "out.bias"]);
/// # Ok::<(), tilewright_nn::Error>(())
/// ```
pub trait Module {
    /// Adds each submodule to `parts`, under a unique name.
    fn parts<'a>(&'a self, parts: &mut Parts<'a>);

    /// Each parameter with its name, as in `layernorm_mlp.fc1_weight`.
    fn parameters(&self) -> Vec<(String, &Parameter)> {
        Parts::of(self).parameters
    }

    /// Each [quantised weight](crate::Options::weight_format) with the name that it would have as a parameter.
    fn quantized_weights(&self) -> Vec<(String, QuantizedWeights)> {
        Parts::of(self).frozen().map(|(name, frozen)| (name, frozen.get())).collect()
    }

    /// Replaces the quantised weight `name`. The rows of `parts` are stacked in order to form the whole weight, since
    /// files store Q, K and V separately. The blocks may be in either format, and a rank keeps only its shard.
    ///
    /// Queries and keys with rotary positions need the option [`rotary_pairs`](crate::Options::rotary_pairs).
    fn load_quantized(&self, name: &str, parts: &[WeightBlocks]) -> Result<()> {
        let (all, reason) =
            (Parts::of(self), format!("it has no quantised weight named `{name}`; `quantized_weights` lists them"));
        let found = all.frozen().find(|(known, _)| known == name);
        let (_, frozen) = found.ok_or(Error::BadInput { layer: "a module", reason })?;
        require!(
            all.unnamed_rotary_pairs.iter().all(|known| known != name),
            BadInput("a module"),
            "`{name}` has rotary positions, and files pair a head's values in two ways; set the option `rotary_pairs` to \
             `Interleaved` for a GGUF file of Llama or Mistral, or to `Halves` for one of Qwen or Gemma, or for Hugging Face's order"
        );
        frozen.load(name, parts)
    }

    /// Each linear layer's three quantisers with their names, as in `layernorm_mlp.fc1_input`. There are none in bf16.
    fn quantizers(&self) -> Vec<(String, Quantizer)> {
        let named = |(prefix, projection): (String, &Projection)| {
            let quantizers = projection.quantizers().into_iter().flatten();
            quantizers.map(move |quantizer| (format!("{prefix}{}", quantizer.role()), quantizer))
        };
        Parts::of(self).projections.into_iter().flat_map(named).collect()
    }

    /// Runs the GEMMs of all linear layers under `recipe` from now on, with fresh scales. `None` means bf16.
    ///
    /// Each linear layer adds its index in the module to NVFP4's seed. Layers with quantised weights are unaffected.
    fn set_recipe(&self, context: &Context, recipe: Option<Recipe>) -> Result<()> {
        let mut projections = Parts::of(self).projections.into_iter().zip(0..);
        projections.try_for_each(|((_, projection), place)| projection.set_recipe(context, recipe, place))
    }

    /// Ends a step of delayed scaling, after the backward pass. [`AdamW::step`](crate::AdamW::step) calls it.
    fn update_scales(&self, context: &Context) -> Result<()> {
        let place = |(_, quantizer): (_, Quantizer)| quantizer.on(&context.stream).portable(context.is_portable);
        let quantizers: Vec<_> = self.quantizers().into_iter().map(place).collect();
        Ok(Quantizer::update_all(&quantizers.iter().collect::<Vec<_>>())?)
    }

    /// Frees every gradient, so that the next backward pass starts from zero. [`AdamW::step`](crate::AdamW::step) does so too.
    fn clear_gradients(&self) {
        self.parameters().into_iter().for_each(|(_, parameter)| drop(parameter.take_gradient()));
    }
}

/// The list that a [`Module`] fills.
#[derive(Debug)]
pub struct Parts<'a> {
    prefix: String,
    parameters: Vec<(String, &'a Parameter)>,
    projections: Vec<(String, &'a Projection)>,
    /// The QKV weights of layers that use RoPE and do not set the option `rotary_pairs`.
    unnamed_rotary_pairs: Vec<String>,
}

impl<'a> Parts<'a> {
    fn of(module: &'a (impl Module + ?Sized)) -> Self {
        let (prefix, parameters, projections, unnamed_rotary_pairs) = Default::default();
        let mut parts = Self { prefix, parameters, projections, unnamed_rotary_pairs };
        module.parts(&mut parts);
        parts
    }

    /// Adds a module, whose own names then follow `name` and a dot.
    pub fn add(&mut self, name: &str, module: &'a (impl Module + ?Sized)) {
        self.add_behind(&format!("{name}."), module);
    }

    pub(crate) fn add_behind(&mut self, prefix: &str, module: &'a (impl Module + ?Sized)) {
        let outer_len = self.prefix.len();
        self.prefix.push_str(prefix);
        module.parts(self);
        self.prefix.truncate(outer_len);
    }

    fn frozen(&self) -> impl Iterator<Item = (String, &'a Frozen)> {
        self.projections.iter().filter_map(|&(ref prefix, it)| Some((format!("{prefix}weight"), it.frozen.as_ref()?)))
    }

    pub(crate) fn parameter(&mut self, name: &str, parameter: impl Into<Option<&'a Parameter>>) {
        self.parameters.extend(parameter.into().map(|parameter| (format!("{}{name}", self.prefix), parameter)));
    }

    pub(crate) fn weight_and_bias(&mut self, weight: impl Into<Option<&'a Parameter>>, bias: Option<&'a Parameter>) {
        self.parameter("weight", weight);
        self.parameter("bias", bias);
    }

    pub(crate) fn with_unnamed_rotary_pairs(&mut self, weight: &str) {
        self.unnamed_rotary_pairs.push(format!("{}{weight}", self.prefix));
    }
}

impl Module for Projection {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.weight_and_bias(self.frozen.is_none().then_some(&self.weight), self.bias.as_ref());
        parts.projections.push((parts.prefix.clone(), self));
    }
}
