//! One tensor's recipe and state.

use super::quantized::Form;
use super::{Copies, Quantized, Recipe, Role};
use crate::{Device, Error, Result, Stream, Tensor};

/// Quantises one tensor of a layer, step after step. All its state is on the device.
#[derive(Debug)]
pub struct Quantizer {
    recipe: Recipe,
    role: Role,
    stream: Stream,
}

impl Quantizer {
    /// A quantiser at its first step.
    pub fn new(device: &Device, recipe: Recipe, role: Role) -> Result<Self> {
        recipe.check()?;
        Ok(Self { recipe, role, stream: device.stream() })
    }

    /// Queues its work on this stream, and not the device's own.
    #[must_use]
    pub fn on(self, stream: &Stream) -> Self {
        Self { stream: stream.clone(), ..self }
    }

    /// Room for the copies of a tensor of this shape.
    pub fn allocate(&self, shape: &[usize], copies: Copies) -> Result<Quantized> {
        Quantized::allocate(&self.stream, Form::of(self.recipe, self.role), shape, copies)
    }

    /// Quantises `x` into `to`.
    pub fn quantize_into<T>(&self, _x: &Tensor<T>, _to: &Quantized) -> Result<()> {
        Err(Error::NotCompiled { kernel: "quantize" })
    }

    /// Quantises `x` into new memory.
    pub fn quantize<T>(&self, x: &Tensor<T>, copies: Copies) -> Result<Quantized> {
        let to = self.allocate(x.shape(), copies)?;
        self.quantize_into(x, &to).map(|()| to)
    }

    /// Ends a step.
    pub fn update(&self) -> Result<()> {
        Self::update_all(&[self])
    }

    /// Ends a step of each.
    pub fn update_all(_quantizers: &[&Self]) -> Result<()> {
        Err(Error::NotCompiled { kernel: "update_scales" })
    }

    /// The delayed scale.
    pub fn scale(&self) -> Option<&Tensor<f32>> {
        None
    }

    /// The delayed history.
    pub fn amax_history(&self) -> Option<&Tensor<f32>> {
        None
    }
}
