//! A tensor that is learnt.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use tilewright::recipe::Quantizer;
use tilewright::{DType, Tensor, bf16};
use tilewright_kernels::layers::scale::round_scaled;

use crate::error::require;
use crate::{Context, Result, Share, launch};

/// `bf16` values, and their gradient in `f32`, which takes memory only from a backward pass until it is cleared.
#[derive(Debug)]
pub struct Parameter {
    value: Tensor<bf16>,
    /// Shared with the graphs that fill it.
    gradient: Arc<Mutex<Option<Tensor<f32>>>>,
    share: Option<Share>,
    /// If this is a linear layer's weight: that layer's quantisers of x, W and dy.
    quantizers: Mutex<Option<[Quantizer; 3]>>,
}

impl Parameter {
    fn new(value: Tensor<bf16>) -> Self {
        Self { value, gradient: Arc::default(), share: None, quantizers: Mutex::default() }
    }

    pub(crate) fn normal(context: &Context, shape: &[usize], deviation: f32) -> Result<Self> {
        let (parameter, seed) = (Self::zeros(context, shape)?, context.draw_seed());
        if deviation != 0.0 {
            let unit = context.device().random(DType::F32, shape, seed)?;
            context.kernel::<round_scaled>()?.run((&unit, deviation, &parameter.value))?;
        }
        Ok(parameter)
    }

    pub(crate) fn zeros(context: &Context, shape: &[usize]) -> Result<Self> {
        Ok(Self::new(context.stream.zeros(shape)?))
    }

    pub(crate) fn ones(context: &Context, len: usize) -> Result<Self> {
        Ok(Self::new(context.device().upload(&vec![bf16::from_f32(1.0); len], [len])?))
    }

    /// Copies this rank's shard of the parameter into new memory.
    pub(crate) fn cut(self, context: &Context, axis: usize, ranges: &[Range<usize>]) -> Result<Self> {
        let share = Share { whole_shape: self.value.shape().to_vec(), axis, ranges: ranges.to_vec() };
        let mut shape = share.whole_shape.clone();
        shape[axis] = ranges.iter().map(Range::len).sum();
        let value = context.empty(shape)?;
        let mut filled = 0;
        for range in ranges {
            let to = value.narrow(axis, filled..filled + range.len())?;
            launch::copy::copy_view(context, &self.value.narrow(axis, range.clone())?, &to)?;
            filled += range.len();
        }
        Ok(Self { share: Some(share), ..Self::new(value) })
    }

    /// Which part of the whole parameter this rank holds, if the parameter is sharded.
    pub fn share(&self) -> Option<&Share> {
        self.share.as_ref()
    }

    /// Loads the row-major values of the whole parameter, of which a rank keeps its shard. Loading a linear layer's
    /// weight also resets that layer's delayed scales.
    pub fn load(&self, whole: &[bf16]) -> Result<()> {
        let Some(share) = &self.share else { return self.replace(whole) };
        let (shape, given) = (&share.whole_shape, whole.len());
        require!(
            shape.iter().product::<usize>() == given,
            BadInput("a parameter"),
            "the unsharded parameter has shape {shape:?}, but {given} values were given; pass all of its values"
        );
        self.replace(&share.gather(whole))
    }

    /// As [`load`](Self::load), but `values` are only this rank's shard.
    pub(crate) fn replace(&self, values: &[bf16]) -> Result<()> {
        self.value.write(values)?;
        Ok(self.quantizers().iter().flatten().try_for_each(Quantizer::forget_history)?)
    }

    pub(crate) fn quantizers(&self) -> MutexGuard<'_, Option<[Quantizer; 3]>> {
        tilewright::lock(&self.quantizers)
    }

    /// The parameter's row-major values.
    pub fn value(&self) -> &Tensor<bf16> {
        &self.value
    }

    /// The gradient accumulated since it was last cleared, or `None` if no backward pass has run since.
    pub fn gradient(&self) -> Option<Tensor<f32>> {
        tilewright::lock(&self.gradient).clone()
    }

    /// Clears the gradient, and returns it.
    pub fn take_gradient(&self) -> Option<Tensor<f32>> {
        tilewright::lock(&self.gradient).take()
    }

    /// Calls `work(gradient, keeps)`, which must add to the gradient if `keeps`, and otherwise overwrite all of it.
    pub(crate) fn accumulate(
        &self,
        context: &Context,
        work: impl FnOnce(&Tensor<f32>, bool) -> Result<()>,
    ) -> Result<()> {
        let mut slot = tilewright::lock(&self.gradient);
        match &*slot {
            Some(gradient) => work(gradient, true).and_then(|()| self.replays_add_to(context, gradient)),
            None => {
                let gradient = context.empty(self.value.shape())?;
                work(&gradient, false)?;
                self.replays_overwrite(context, slot.insert(gradient))
            }
        }
    }

    /// Finishes a column reduction, and adds the result to the gradient.
    pub(crate) fn add_sums(&self, context: &Context, partial: &launch::sums::Partial) -> Result<()> {
        self.accumulate(context, |gradient, keeps| partial.finish(context, gradient, keeps))
    }

    /// The gradient, zero-filled if there is none yet, for kernels that add to only some of its rows.
    pub(crate) fn gradient_or_zeros(&self, context: &Context) -> Result<Tensor<f32>> {
        let mut slot = tilewright::lock(&self.gradient);
        if let Some(gradient) = &*slot {
            return self.replays_add_to(context, gradient).map(|()| gradient.clone());
        }
        let gradient = slot.insert(context.stream.zeros(self.value.shape())?);
        self.replays_overwrite(context, gradient).map(|()| gradient.clone())
    }

    /// Makes each replay of the graph being captured reinstall this gradient, which an optimiser step clears.
    fn replays_overwrite(&self, context: &Context, gradient: &Tensor<f32>) -> Result<()> {
        let (slot, gradient) = (self.gradient.clone(), gradient.clone());
        Ok(context.stream.before_each_replay(move || {
            *tilewright::lock(&slot) = Some(gradient.clone());
            Ok(())
        })?)
    }

    /// Makes each replay check that this gradient is still the parameter's.
    fn replays_add_to(&self, context: &Context, gradient: &Tensor<f32>) -> Result<()> {
        let (slot, address) = (self.gradient.clone(), gradient.address());
        let reason = "the graph adds to a gradient that has been cleared since; capture it after `clear_gradients`";
        Ok(context.stream.before_each_replay(move || {
            let current = tilewright::lock(&slot).as_ref().map(Tensor::address);
            if current == Some(address) { Ok(()) } else { Err(reason.to_owned()) }
        })?)
    }
}
