//! A tensor that is learnt.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tilewright::recipe::Quantizer;
use tilewright::{DType, Tensor, bf16};

use crate::error::require;
use crate::{Context, Result, Share, launch};

/// `bf16` values, and their gradient in `f32`, which takes memory only from a backward pass until it is cleared.
#[derive(Debug)]
pub struct Parameter {
    value: Tensor<bf16>,
    /// Shared with the graphs that fill it.
    gradient: Arc<Mutex<Option<Tensor<f32>>>>,
    share: Option<Share>,
    /// Of the input, the weight and the gradient, in the linear layer whose weight it is.
    quantizers: Mutex<Option<[Quantizer; 3]>>,
}

impl Parameter {
    pub(crate) fn normal(context: &Context, shape: &[usize], deviation: f32) -> Result<Self> {
        let (parameter, seed) = (Self::zeros(context, shape)?, context.draw_seed());
        if deviation != 0.0 {
            let unit = context.device().random(DType::F32, shape, seed)?.typed()?;
            launch::copy::round_scaled(context, &unit, deviation, &parameter.value)?;
        }
        Ok(parameter)
    }

    pub(crate) fn zeros(context: &Context, shape: &[usize]) -> Result<Self> {
        Ok(Self {
            value: context.stream.zeros(shape)?,
            gradient: Arc::default(),
            quantizers: Mutex::default(),
            share: None,
        })
    }

    pub(crate) fn ones(context: &Context, len: usize) -> Result<Self> {
        Ok(Self {
            value: context.device().upload(&vec![bf16::from_f32(1.0); len], [len])?,
            gradient: Arc::default(),
            quantizers: Mutex::default(),
            share: None,
        })
    }

    /// A rank's own part of it, in new memory.
    pub(crate) fn cut(self, context: &Context, axis: usize, ranges: &[Range<usize>]) -> Result<Self> {
        let share = Share { whole_shape: self.value.shape().to_vec(), axis, ranges: ranges.to_vec() };
        let value = context.empty(share.shape())?;
        share
            .views(&self.value, &value)?
            .iter()
            .try_for_each(|[from, to]| launch::copy::copy_view(context, from, to))?;
        Ok(Self { value, gradient: Arc::default(), quantizers: Mutex::default(), share: Some(share) })
    }

    /// What it is of the whole parameter, if that is shared out among ranks.
    pub fn share(&self) -> Option<&Share> {
        self.share.as_ref()
    }

    /// Writes the row-major values of the whole parameter, or a rank's share of them. A linear layer's delayed scales suited its
    /// old weight, and start afresh.
    pub fn load(&self, whole: &[bf16]) -> Result<()> {
        let Some(share) = &self.share else { return self.replace(whole) };
        let (shape, given) = (&share.whole_shape, whole.len());
        require!(
            shape.iter().product::<usize>() == given,
            BadInput("a parameter"),
            "the whole has shape {shape:?}, and {given} values were given"
        );
        self.replace(&share.gather(whole))
    }

    /// As [`load`](Self::load), of this rank's own values.
    pub(crate) fn replace(&self, values: &[bf16]) -> Result<()> {
        self.value.write(values)?;
        Ok(self.quantizers().iter().flatten().try_for_each(Quantizer::forget_history)?)
    }

    pub(crate) fn quantizers(&self) -> MutexGuard<'_, Option<[Quantizer; 3]>> {
        self.quantizers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its row-major values.
    pub fn value(&self) -> &Tensor<bf16> {
        &self.value
    }

    /// The sum over the backward passes since it was last cleared, if there was one.
    pub fn gradient(&self) -> Option<Tensor<f32>> {
        self.slot().clone()
    }

    /// Clears the gradient, and returns it.
    pub fn take_gradient(&self) -> Option<Tensor<f32>> {
        self.slot().take()
    }

    fn slot(&self) -> MutexGuard<'_, Option<Tensor<f32>>> {
        self.gradient.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `work` is told whether the gradient holds anything yet. It adds to it if so, and else writes all of it.
    pub(crate) fn accumulate(
        &self,
        context: &Context,
        work: impl FnOnce(&Tensor<f32>, bool) -> Result<()>,
    ) -> Result<()> {
        let mut slot = self.slot();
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

    /// The gradient, for work that adds to some of it.
    pub(crate) fn gradient_or_zeros(&self, context: &Context) -> Result<Tensor<f32>> {
        let mut slot = self.slot();
        if let Some(gradient) = &*slot {
            return self.replays_add_to(context, gradient).map(|()| gradient.clone());
        }
        let gradient = slot.insert(context.stream.zeros(self.value.shape())?);
        self.replays_overwrite(context, gradient).map(|()| gradient.clone())
    }

    /// Makes each replay of the graph that is being captured hand this gradient to the parameter, as a step takes it away.
    fn replays_overwrite(&self, context: &Context, gradient: &Tensor<f32>) -> Result<()> {
        let (slot, gradient) = (self.gradient.clone(), gradient.clone());
        Ok(context.stream.before_each_replay(move || {
            *slot.lock().unwrap_or_else(PoisonError::into_inner) = Some(gradient.clone());
            Ok(())
        })?)
    }

    /// Makes each replay check that this gradient is still the parameter's.
    fn replays_add_to(&self, context: &Context, gradient: &Tensor<f32>) -> Result<()> {
        let (slot, address) = (self.gradient.clone(), gradient.address());
        let reason = "the graph adds to a gradient that has been cleared since; capture it after `clear_gradients`";
        Ok(context.stream.before_each_replay(move || {
            let current = slot.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(Tensor::address);
            if current == Some(address) { Ok(()) } else { Err(reason.to_owned()) }
        })?)
    }
}
