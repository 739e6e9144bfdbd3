//! The data of a weight gradient.

use std::sync::Arc;

use tilewright::reference::{Report, WgradCheck};
use tilewright::simulator_cost::{MmaKind, SimulatorCost};
use tilewright::{ConvWgrad, DType, Device, Result, Stream, Tensor, WgradPlan};

use super::WgradCase;
use crate::harness::problem::{CHECKED_MULTIPLY_ADDS, FP8_SCALES};
use crate::harness::side::{Operands, Side};

const MAX_SETS: usize = 128;

/// A case with its data on the device. In a set, `a` is x, `b` is dy and `d` is dW.
pub struct WgradProblem {
    pub(super) case: WgradCase,
    pub(super) sets: Vec<Operands>,
    portable: bool,
}

/// An f16 gradient in an allocation that would also hold it in f32, which the peer may prefer to write.
fn gradient(device: &Device, shape: [usize; 4]) -> Result<Tensor> {
    let len: usize = shape.iter().product();
    device.empty(DType::F16, [2 * len])?.narrow(0, ..len)?.reshape(shape)
}

impl WgradProblem {
    /// Makes enough sets of standard normal inputs to exceed twice the L2.
    pub fn new(device: &Device, case: WgradCase, portable: bool) -> Result<Self> {
        let (dtype, description) = (case.precision.dtype(), device.description());
        let [x, dy] = [case.x, case.dy()?].map(|shape| case.convolution.layout.arrange(shape));
        let dw = case.convolution.gradient_shape(&x, &dy)?;
        let ([n, p, q, filters], weights) = (case.dy()?, dw[1..].iter().product());
        let multiplier = MmaKind::new(dtype, case.precision.accumulation(), portable);
        let products = SimulatorCost::wgrad(multiplier, [weights, filters], n as f64 * p as f64 * q as f64);
        device.admit_work(SimulatorCost::elementwise(&x) + SimulatorCost::elementwise(&dy) + products)?;
        let cache_bytes = if description.is_simulated { 0.0 } else { description.l2_bytes as f64 };
        let count = ((2.0 * cache_bytes / case.input_bytes().max(1.0)) as usize + 1).min(MAX_SETS);
        let [x_scale, dy_scale] = FP8_SCALES.map(|scale| device.upload(&[scale], [1]));
        let scales = Some([x_scale?, dy_scale?]).filter(|_| dtype.is_fp8());
        let set = |index: u64| {
            let (a, b) = (device.random(dtype, x, 2 * index)?, device.random(dtype, dy, 2 * index + 1)?);
            Ok(Operands { a, b, d: gradient(device, dw)?, scales: scales.clone() })
        };
        Ok(Self { case, sets: (0..count as u64).map(set).collect::<Result<_>>()?, portable })
    }

    /// The sets of tensors that launches cycle through. There is at least one.
    pub fn sets(&self) -> &[Operands] {
        &self.sets
    }

    /// The stock operation on one of the sets.
    pub fn wgrad<'a>(&self, set: &'a Operands, stream: &'a Stream) -> ConvWgrad<'a> {
        let wgrad = ConvWgrad::new(&set.a, &set.b, self.case.convolution).portable(self.portable).on(stream);
        let wgrad = wgrad.accumulation(self.case.precision.accumulation());
        set.scales.as_ref().map_or(wgrad, |[x, dy]| wgrad.scale_x(x).scale_dy(dy))
    }

    /// The plan of this variant, or else of the selector's.
    pub fn plan(&self, variant: Option<&str>) -> Result<Arc<WgradPlan>> {
        let (first, stream) = (&self.sets[0], self.sets[0].d.device().stream());
        let wgrad = self.wgrad(first, &stream);
        variant.map_or(wgrad, |variant| wgrad.variant(variant)).plan(&first.d).map(Arc::new)
    }

    /// A side that launches `plan`, and is named for its variant.
    pub fn side(&self, plan: Arc<WgradPlan>) -> Side<'_> {
        Side::new(plan.variant().name, move |stream, set| self.wgrad(set, stream).launch(&plan, &set.d))
    }

    /// The product of the scales of x and dy.
    pub(super) fn scale(&self) -> f64 {
        self.sets[0].scales.as_ref().map_or(1.0, |_| FP8_SCALES.iter().product::<f32>().into())
    }

    /// Runs a side on the first set, into a new gradient full of NaN.
    pub fn result(&self, stream: &Stream, side: &Side) -> Result<Tensor> {
        let first = &self.sets[0];
        let d = gradient(stream.device(), std::array::from_fn(|axis| first.d.shape()[axis]))?;
        stream.fill(&d.as_strided([2 * d.len()], [1], 0)?, 0xFF)?;
        side.launch(stream, &Operands { d: d.clone(), ..first.clone() })?;
        stream.synchronize().map(|()| d)
    }

    /// Checks a sample of the first set's gradient. With one of our plans, it uses that plan's tighter bound.
    pub fn check(&self, dw: &Tensor, plan: Option<&WgradPlan>) -> Result<Report> {
        let stream = dw.device().stream();
        let check = WgradCheck::of(&self.wgrad(&self.sets[0], &stream), dw)?.budget(CHECKED_MULTIPLY_ADDS).zero_mean();
        plan.into_iter().fold(check, WgradCheck::plan).check(dw)
    }
}
