//! The standard epilogue, computed in `f64`.

use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::ops::gemm::{Activation, Options};

/// The scales and alpha take five roundings, and the two additions one each.
const ROUNDINGS: f64 = 8.0 / (1 << 24) as f64;
/// The error of an approximate activation, as a fraction of 1 + |output|.
const ACTIVATION_SLACK: f64 = 1.0 / (1 << 17) as f64;
/// An upper bound on the derivative of every activation.
const STEEPEST: f64 = 1.13;

/// The values of a tensor that broadcasts to the output.
pub(crate) struct Broadcast {
    values: Vec<f64>,
    extents: [usize; 3],
}

impl Broadcast {
    pub fn read(tensor: &Tensor) -> Result<Self> {
        Ok(Self { values: tensor.to_f64()?, extents: tensor.extents() })
    }

    /// The value at a batch index, row and column.
    pub fn at(&self, at: [usize; 3]) -> &f64 {
        let step = |index, (at, size): (usize, usize)| index * size + if size == 1 { 0 } else { at };
        &self.values[at.into_iter().zip(self.extents).fold(0, step)]
    }
}

pub(super) struct Fusion {
    alpha: f64,
    factors: Vec<Broadcast>,
    /// The bias and C, each after its coefficient.
    terms: Vec<(f64, Broadcast)>,
    activation: Option<Activation>,
    output_scale: f64,
    /// The amax tensor, and its value before the GEMM ran.
    amax: Option<(Tensor, f64)>,
    /// Whether other groups raise the amax too, so that this one's results give only a lower bound.
    pub shares_amax: bool,
}

/// The range in which the amax of the results seen so far must lie.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct AmaxRange {
    least: f64,
    most: f64,
    pub is_nan: bool,
}

impl AmaxRange {
    pub fn merge(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), most: self.most.max(other.most), is_nan: self.is_nan | other.is_nan }
    }
}

pub(super) fn single(tensor: &Tensor) -> Result<f64> {
    match tensor.to_f64()?[..] {
        [value] => Ok(value),
        _ => Err(Error::shape(format!("a scale or an amax is a single value, not {:?}", tensor.shape()))),
    }
}

impl Fusion {
    /// Reads the options' tensors to the host. Returns `None` if the GEMM has no fused options.
    pub fn read(options: &Options<'_>) -> Result<Option<Self>> {
        if options.first_fused().is_none() {
            return Ok(None);
        }
        let terms = [(1.0, options.bias), (options.beta.into(), options.c)].into_iter();
        let terms = terms.filter_map(|(weight, term)| Some(Broadcast::read(term?).map(|term| (weight, term))));
        Ok(Some(Self {
            alpha: options.alpha.into(),
            factors: options.broadcast_scales.into_iter().flatten().map(Broadcast::read).collect::<Result<_>>()?,
            terms: terms.collect::<Result<_>>()?,
            activation: options.activation,
            output_scale: options.output_scale.map_or(Ok(1.0), single)?,
            amax: options.amax.map(|amax| single(amax).map(|before| (amax.clone(), before))).transpose()?,
            shares_amax: false,
        }))
    }

    /// An epilogue that only adds the row-major matrix `values`.
    pub fn adding(values: Vec<f64>, [rows, cols]: [usize; 2]) -> Self {
        let terms = vec![(1.0, Broadcast { values, extents: [1, rows, cols] })];
        Self {
            alpha: 1.0,
            factors: Vec::new(),
            terms,
            activation: None,
            output_scale: 1.0,
            amax: None,
            shares_amax: false,
        }
    }

    pub fn check_shapes(&self, output: [usize; 3]) -> Result<()> {
        let mut shapes = self.factors.iter().chain(self.terms.iter().map(|(_, term)| term)).map(|it| it.extents);
        match shapes.find(|shape| shape.iter().zip(output).any(|(&size, whole)| size != 1 && size != whole)) {
            Some(shape) => Err(Error::shape(format!("an option of shape {shape:?} does not broadcast to {output:?}"))),
            None => Ok(()),
        }
    }

    /// The activation's input and its error bound, from a sum, its terms' total magnitude and its error bound `reach`.
    pub fn before_activation(&self, at: [usize; 3], sum: f64, magnitude: f64, reach: f64) -> (f64, f64) {
        let factor = self.factors.iter().fold(self.alpha, |product, factor| product * factor.at(at));
        let (mut value, mut magnitude) = (sum * factor, magnitude * factor.abs());
        for term in self.terms.iter().map(|(weight, term)| weight * term.at(at)) {
            value += term;
            magnitude += if term.is_finite() { term.abs() } else { 0.0 };
        }
        (value, reach * factor.abs() + ROUNDINGS * magnitude)
    }

    fn activate(&self, value: f64) -> f64 {
        self.activation.map_or(value, |activation| activation.exact(value))
    }

    /// Applies the activation and the output scale.
    pub fn finish(&self, value: f64) -> f64 {
        self.activate(value) * self.output_scale
    }

    /// The error of [`finish`](Self::finish) on the device, as a fraction of 1 + |output|.
    pub fn slack(&self) -> f64 {
        if self.activation.is_none_or(|activation| activation == Activation::Relu) { 0.0 } else { ACTIVATION_SLACK }
    }

    /// Updates the expected amax with one input of the activation, whose error bound is `reach`.
    pub fn include(&self, amax_range: &mut AmaxRange, value: f64, reach: f64) {
        if self.amax.is_some() {
            let magnitude = self.activate(value).abs();
            let error = if magnitude.is_finite() { STEEPEST * reach + self.slack() * (1.0 + magnitude) } else { 0.0 };
            amax_range.least = amax_range.least.max(magnitude - error);
            amax_range.most = amax_range.most.max(magnitude + error);
            amax_range.is_nan |= magnitude.is_nan();
        }
    }

    /// Whether the device's amax is correct, if there is one. A sample of the results gives only a lower bound.
    pub fn judge_amax(&self, amax_range: AmaxRange, is_whole: bool) -> Result<Option<bool>> {
        let Some((amax, before)) = &self.amax else { return Ok(None) };
        let found = single(amax)?;
        Ok(Some(if amax_range.is_nan || before.is_nan() {
            found.is_nan()
        } else if is_whole && !self.shares_amax {
            (amax_range.least.max(*before)..=amax_range.most.max(*before)).contains(&found)
        } else {
            found.is_nan() || found >= amax_range.least.max(*before)
        }))
    }
}
