//! Checks the arguments of a weight gradient.

use super::sum::OUTPUTS;
use super::{ConvWgrad, NAMES};
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::launch::{may_overlap, overlaps_itself};

const SCALE_NAMES: [&str; 2] = ["the scale of x", "the scale of dy"];

impl ConvWgrad<'_> {
    pub(super) fn check(&self, dw: &Tensor) -> Result<()> {
        let (kernel, device) = (self.family, self.x.device());
        let bad = |argument: &str, reason| Err(Error::BadArgument { kernel, argument: argument.to_owned(), reason });
        let expected = self.convolution.gradient_shape(self.x.shape(), self.dy.shape())?;
        if dw.shape() != expected {
            return bad("dW", format!("is {:?}, but must be {expected:?}, which is [K, R, S, C / groups]", dw.shape()));
        }
        if !OUTPUTS.contains(&dw.dtype()) {
            return bad("dW", format!("holds {}, but must hold f32, f16 or bf16", dw.dtype()));
        }
        if overlaps_itself(dw) {
            return bad("dW", format!("has the strides {:?}, so its elements may share an address", dw.strides()));
        }
        let scales = || SCALE_NAMES.into_iter().zip(self.scales).filter_map(|(name, scale)| Some((name, scale?)));
        if let Some((name, scale)) = scales().find(|(_, scale)| scale.len() != 1) {
            return bad(name, format!("is {:?}, but must be a single value", scale.shape()));
        }
        let inputs = || NAMES.into_iter().zip([self.x, self.dy]).chain(scales());
        device.require("a tensor", inputs().map(|(_, tensor)| tensor).chain([dw]).all(|it| it.device() == device))?;
        device.require("the stream", self.stream.is_none_or(|stream| stream.device() == device))?;
        match inputs().find(|(_, tensor)| may_overlap(dw, tensor)) {
            Some((name, _)) => Err(Error::Overlap { kernel, written: "dW".to_owned(), other: name.to_owned() }),
            None => Ok(()),
        }
    }
}
