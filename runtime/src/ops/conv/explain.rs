//! Explains the selector's choice for a weight gradient.

use super::{ConvWgrad, NAMES};
use crate::WgradVariant;
use crate::device::{DeviceDescription, Tensor};
use crate::error::Result;
use crate::select::{Detour, Explanation};

impl ConvWgrad<'_> {
    /// Ranks the candidates for the gradient into `dw`, with reasons. It loads and runs nothing.
    pub fn explain<D>(&self, dw: &Tensor<D>) -> Result<Explanation<WgradVariant>> {
        self.explain_for(dw, self.x.device().description())
    }

    /// Like [`explain`](Self::explain), for a device that need not be present. The tensors may be placeholders.
    pub fn explain_for<D>(&self, dw: &Tensor<D>, device: &DeviceDescription) -> Result<Explanation<WgradVariant>> {
        self.check(dw.as_any())?;
        let selection = self.selection(dw.dtype());
        selection.explain(device, |candidate| {
            let packs = NAMES.iter().zip(candidate.choice.packs(&selection.problem));
            packs
                .filter_map(|(name, pack)| Some(Detour { note: pack?.describe(name), brief: format!("copies {name}") }))
                .collect()
        })
    }
}
