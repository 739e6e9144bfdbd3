//! Runs one convolution, and checks its output.

use super::InFamily;
use super::case::Case;
use crate::device::{Device, Stream, Tensor};
use crate::ops::conv::{ConvWgrad, WgradPlan};
use crate::reference::WgradCheck;
use crate::testing::Failure;
use crate::testing::guarded::{Guarded, Maker, POISON, Role};
use crate::testing::trial::{CHECKED_MULTIPLY_ADDS, verdict};
use crate::testing::values::{Pattern, Values};
use crate::{DType, WgradVariant};

#[derive(Clone, Copy)]
pub(super) struct Subject {
    pub family: InFamily,
    pub variant: &'static WgradVariant,
    /// Whether `variant` is forced. Otherwise the selector chooses among the variants of the same precision.
    pub is_forced: bool,
}

impl Subject {
    fn dtypes(self, case: &Case) -> [DType; 3] {
        [self.variant.inputs.0, self.variant.inputs.1, case.output]
    }

    fn wgrad<'a>(self, case: &Case, x: &'a Tensor, dy: &'a Tensor) -> ConvWgrad<'a> {
        let wgrad = (self.family)(ConvWgrad::new(x, dy, case.convolution())).accumulation(self.variant.accumulation);
        let wgrad = case.split.map_or(wgrad, |parts| wgrad.split(parts)).add_to_output(case.accumulates);
        if self.is_forced { wgrad.variant(self.variant.name) } else { wgrad.portable(self.variant.tile.is_portable()) }
    }

    /// The plan that a trial would have, without making any values.
    pub fn plan(self, device: &Device, case: &Case) -> crate::Result<WgradPlan> {
        let tensor = |index: usize| {
            let (dtype, shape) = (self.dtypes(case)[index], case.shapes()[index]);
            let (strides, offset) = case.views[index].layout(dtype, shape);
            let span = shape.iter().zip(strides).map(|(size, stride)| size * stride).sum::<usize>();
            device.empty(dtype, [offset + span])?.as_strided(shape, strides, offset)
        };
        self.wgrad(case, &tensor(0)?, &tensor(1)?).plan(&tensor(2)?)
    }

    pub fn trial(self, device: &Device, case: &Case) -> Result<(), Failure> {
        let (maker, mut values) = (Maker { device, guards: case.guards, planes: None }, Values(case.seed));
        let mut make = |index: usize, name, role, pattern| {
            let (dtype, shape) = (self.dtypes(case)[index], case.shapes()[index]);
            let (strides, offset) = case.views[index].layout(dtype, shape);
            let words = values.floats(dtype, pattern, if role == Role::Written { 0 } else { shape.iter().product() });
            maker.make_strided((name, role), dtype, (&shape, &strides, offset), words)
        };
        let (x, dy) = (make(0, "x", Role::Read, case.pattern)?, make(1, "dy", Role::Read, case.pattern)?);
        let dw = make(2, "dW", if case.accumulates { Role::Updated } else { Role::Written }, Pattern::Normal)?;
        let [of_x, of_dy] = case.scales.map(|scale| scale.map(|value| maker.scale(value)).transpose());
        let scales = [of_x?, of_dy?];
        let [of_x, of_dy] = scales.each_ref().map(|scale| scale.as_ref().map(|it| it.matrix.typed()).transpose());
        let (of_x, of_dy) = (of_x?, of_dy?);

        let wgrad = self.wgrad(case, &x.matrix, &dy.matrix);
        let wgrad = of_x.as_ref().map_or(wgrad, |scale| wgrad.scale_x(scale));
        let wgrad = of_dy.as_ref().map_or(wgrad, |scale| wgrad.scale_dy(scale));
        let plan = wgrad.plan(&dw.matrix)?;
        let run = || -> Result<(), Failure> {
            let check = WgradCheck::of(&wgrad, &dw.matrix)?.plan(&plan).budget(CHECKED_MULTIPLY_ADDS);
            let stream = poisoned_stream(device, plan.workspace_bytes())?;
            wgrad.on(&stream).launch(&plan, &dw.matrix)?;
            [&dw, &dy, &x].into_iter().chain(scales.iter().flatten()).try_for_each(Guarded::verify)?;
            let check = if case.is_exact() { check.exact() } else { check };
            verdict(&if case.is_zero_mean() { check.zero_mean() } else { check }.check(&dw.matrix)?)
        };
        run().map_err(|failure| {
            let ([x, dy, _], name, parts) = (case.shapes(), plan.variant().name, plan.split());
            format!("{failure}\nfrom `{name}` with {parts} K-splits, x {x:?}, dy {dy:?}, {}", case.convolution()).into()
        })
    }
}

/// A stream whose workspace is filled with NaN. The simulator already poisons new memory, and detects its use.
fn poisoned_stream(device: &Device, workspace_bytes: usize) -> crate::Result<Stream> {
    let stream = device.new_stream()?;
    if !device.description().is_simulated {
        stream.workspace(workspace_bytes)?.write(&vec![POISON; workspace_bytes])?;
        device.stream().synchronize()?;
    }
    Ok(stream)
}
