//! Measures how close quantising and dequantising (widening) come to the speed of a copy.

use tilewright::recipe::{Copies, Quantized, Quantizer, Recipe, Role, Scaled};
use tilewright::{DType, Result, Tensor};

use crate::bench::Bench;
use crate::harness::timing;

/// 15,872 tokens of a hidden size of 4096, and of an MLP four times as wide.
const SHAPES: [[usize; 2]; 2] = [[15_872, 4096], [15_872, 16_384]];
/// The sets of tensors together are this many times the size of the L2.
const L2_MULTIPLE: usize = 8;
const MAX_SETS: usize = 64;
/// A graph moves at least this much, which takes a few milliseconds.
const GRAPH_BYTES: usize = 4 << 30;
const CHECKED_LINES: usize = 32;

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    /// From bf16 to these copies.
    Quantize(Role, Copies),
    /// From an input's rowwise copy to bf16.
    Widen,
}

/// One case of the quantisation suite.
#[derive(Clone, Copy, Debug)]
pub struct QuantizeCase {
    /// The rows and columns.
    pub shape: [usize; 2],
    /// The recipe.
    pub recipe: Recipe,
    /// The conversion that is timed.
    pub conversion: Conversion,
}

/// A case and the driver's copy of its bf16 tensor, timed in turn.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QuantizeResults {
    /// The median time of a call, if its result was right.
    pub us: Option<f64>,
    /// The bytes that a call reads and writes, any amax pass included.
    pub bytes: usize,
    /// The bytes that the copy reads and writes per microsecond.
    pub copy_bytes_per_us: f64,
}

impl QuantizeCase {
    /// Every recipe on two large tensors. A role other than the input's appears where it takes another path.
    pub fn suite() -> Vec<Self> {
        let cases = |shape, recipe: Recipe| {
            let both = |role| Conversion::Quantize(role, Copies::Both);
            let mut conversions = vec![Conversion::Quantize(Role::Input, Copies::Rowwise), both(Role::Input)];
            match recipe {
                Recipe::Block(_) => conversions.extend([both(Role::Weight), Conversion::Widen]),
                Recipe::Mxfp8(_) => conversions.push(Conversion::Widen),
                Recipe::Nvfp4(_) => conversions.extend([both(Role::Weight), both(Role::Gradient), Conversion::Widen]),
                _ => {}
            }
            conversions.into_iter().map(move |conversion| Self { shape, recipe, conversion })
        };
        SHAPES.into_iter().flat_map(|shape| Recipe::ALL.into_iter().flat_map(move |it| cases(shape, it))).collect()
    }

    /// Such as `15872x4096-input-both`. It leaves out the recipe.
    pub fn name(&self) -> String {
        let [rows, cols] = self.shape;
        match self.conversion {
            Conversion::Quantize(role, copies) => format!("{rows}x{cols}-{role}-{copies:?}").to_lowercase(),
            Conversion::Widen => format!("{rows}x{cols}-widen"),
        }
    }

    fn bytes(&self, x: &Tensor, quantized: &Quantized) -> usize {
        let bytes = |tensor: &Tensor| tensor.len() * tensor.dtype().bytes();
        let has_amax_pass = matches!(self.recipe, Recipe::Current(_) | Recipe::Nvfp4(_));
        let passes = 1 + usize::from(has_amax_pass && self.conversion != Conversion::Widen);
        let copies = quantized.rowwise().into_iter().chain(quantized.columnwise());
        passes * bytes(x) + copies.flat_map(Scaled::tensors).map(bytes).sum::<usize>()
    }
}

struct Set {
    x: Tensor,
    quantized: Quantized,
    /// Where the copy and the widening write.
    wide: Tensor,
}

impl Bench {
    /// Checks a case on a sample, and times it. It needs a GPU.
    pub fn quantize(&self, case: QuantizeCase, portable: bool) -> Result<QuantizeResults> {
        let (stream, device) = (&self.stream, self.stream.device());
        let (role, copies) = match case.conversion {
            Conversion::Quantize(role, copies) => (role, copies),
            Conversion::Widen => (Role::Input, Copies::Rowwise),
        };
        let quantizer = Quantizer::new(device, case.recipe, role)?.portable(portable);
        let x_bytes = (2 * case.shape[0] * case.shape[1]).max(1);
        let set = |seed: usize| {
            let x = device.random(DType::BF16, case.shape, seed as u64)?;
            let (quantized, wide) = (quantizer.quantize(&x, copies)?, device.empty(DType::BF16, case.shape)?);
            quantizer.update().map(|()| Set { x, quantized, wide })
        };
        let count = (L2_MULTIPLE * device.description().l2_bytes as usize).div_ceil(x_bytes).clamp(2, MAX_SETS);
        let sets = (0..count).map(set).collect::<Result<Vec<_>>>()?;
        let launch = |set: &Set| match (case.conversion, set.quantized.rowwise()) {
            (Conversion::Widen, Some(rowwise)) => rowwise.queue_widening(stream, &set.wide, portable),
            _ => quantizer.quantize_into(&set.x, &set.quantized),
        };
        launch(&sets[0])?;
        let is_right = is_close(case, &sets[0])?;

        let launches = GRAPH_BYTES.div_ceil(2 * x_bytes).min(MAX_SETS).next_multiple_of(count);
        let in_turn = || sets.iter().cycle().take(launches);
        let graphs = [
            stream.capture(|| in_turn().try_for_each(launch))?,
            stream.capture(|| in_turn().try_for_each(|set| stream.copy(&set.x, &set.wide)))?,
        ];
        let times = timing::medians(stream, &graphs, launches, self.budget)?;
        Ok(QuantizeResults {
            us: is_right.then_some(times[0]),
            bytes: case.bytes(&sets[0].x, &sets[0].quantized),
            copy_bytes_per_us: 2.0 * x_bytes as f64 / times[1],
        })
    }
}

/// Whether the first rows of each result are within their format's error of x. The property tests check every bit.
fn is_close(case: QuantizeCase, set: &Set) -> Result<bool> {
    let top = |tensor: &Tensor| tensor.narrow(0, ..tensor.shape()[0].min(CHECKED_LINES));
    let is_fp4 = matches!(case.recipe, Recipe::Nvfp4(_));
    let copies = [(set.quantized.rowwise(), set.x.clone()), (set.quantized.columnwise(), set.x.t())];
    for (copy, x) in copies.iter().filter_map(|(copy, x)| Some(((*copy)?, x))) {
        let (mut expected, lines) = (top(x)?.to_f64()?, copy.top(CHECKED_LINES)?);
        let mut found = lines.to_f64()?;
        if case.conversion == Conversion::Widen {
            let scale = copy.scales().of_tensor().map_or(Ok(vec![1.0]), Tensor::to_f64)?[0];
            found = top(&set.wide)?.to_f64()?.into_iter().map(|value| value * scale).collect();
        }
        if copy.is_transformed() {
            expected =
                expected.chunks(x.shape()[1].max(1)).flat_map(|line| line.chunks(16)).flat_map(hadamard).collect();
        }
        let error: f64 = found.iter().zip(&expected).map(|(found, expected)| (found - expected).powi(2)).sum();
        // Normal values have a relative RMS error of 0.03 in e4m3, 0.05 in e5m2, and up to 0.14 in E2M1.
        let allowed =
            expected.iter().map(|value| value * value).sum::<f64>() * if is_fp4 { 0.2f64 } else { 0.07 }.powi(2);
        if error.is_nan() || error > allowed {
            return Ok(false);
        }
    }
    Ok(true)
}

fn hadamard(run: &[f64]) -> [f64; 16] {
    let sign = |i: usize, j: usize| if ((i & j).count_ones() + (0xD7E8 >> i)) & 1 == 0 { 0.25 } else { -0.25 };
    std::array::from_fn(|j| run.iter().enumerate().map(|(i, value)| value * sign(i, j)).sum())
}
