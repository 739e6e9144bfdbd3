//! Times the cookbook's softmax and RMSNorm, beside PyTorch and a copy.

use serde_json::json;
use tilewright::{DType, Result, Tensor, bf16};
use tilewright_cookbook::{rms_norm, softmax};

use crate::bench::{Bench, Rival};
use crate::harness::timing;
use crate::peers::torch::Torch;

/// Head sizes, hidden sizes and vocabularies, and odd widths beside them.
const WIDTHS: [usize; 14] =
    [128, 197, 512, 1000, 1023, 2048, 4096, 5121, 8192, 16_384, 32_768, 50_257, 131_071, 131_072];
/// The most elements of each tensor, which is then over twice the size of any L2.
const ELEMENTS: usize = 1 << 26;
const SETS: usize = 2;
const LAPS: usize = 8;
/// About the seconds of one side's turn: an untimed replay, and a timed one.
const TURN_SECONDS: f64 = 2.5e-3;
const MIN_ROUNDS: usize = 5;
const EPSILON: f32 = 1e-6;
/// Rounding to bf16 is within 2^-8 of the value.
const MAX_RELATIVE_ERROR: f64 = 0.004;

/// A function of each row of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFunction {
    /// The cookbook's `softmax`.
    Softmax,
    /// The cookbook's `rms_norm`.
    RmsNorm,
}

impl RowFunction {
    fn name(self) -> &'static str {
        match self {
            Self::Softmax => "softmax",
            Self::RmsNorm => "rms_norm",
        }
    }

    fn exact(self, x: &[f64], weight: &[f64]) -> Vec<f64> {
        match self {
            Self::Softmax => {
                let sum: f64 = x.iter().map(|value| value.exp()).sum();
                x.iter().map(|value| value.exp() / sum).collect()
            }
            Self::RmsNorm => {
                let square = x.iter().map(|value| value * value).sum::<f64>() / x.len() as f64;
                x.iter()
                    .zip(weight)
                    .map(|(value, weight)| value * weight / (square + f64::from(EPSILON)).sqrt())
                    .collect()
            }
        }
    }
}

/// One case of the `rows` suite, in bf16.
#[derive(Clone, Copy, Debug)]
pub struct RowsCase {
    /// What is timed.
    pub function: RowFunction,
    /// The rows and columns.
    pub shape: [usize; 2],
}

/// A case and its peers, timed in turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RowsResults {
    /// The median time of a launch, if its result was right.
    pub us: Option<f64>,
    /// The driver's copy of x to y, and the faster of PyTorch eager and compiled if it takes part.
    pub rivals: Vec<Rival>,
}

impl RowsCase {
    /// The name in reports of the driver's device-to-device copy.
    pub const COPY: &str = "copy";

    /// Both functions at every width.
    pub fn suite() -> Vec<Self> {
        let of = |function| WIDTHS.map(|cols| Self { function, shape: [ELEMENTS / cols, cols] });
        [RowFunction::Softmax, RowFunction::RmsNorm].into_iter().flat_map(of).collect()
    }

    /// Such as `softmax-16384x4096`.
    pub fn name(&self) -> String {
        format!("{}-{}x{}", self.function.name(), self.shape[0], self.shape[1])
    }

    /// The bytes of x and y.
    pub fn bytes(&self) -> usize {
        2 * self.shape[0] * self.shape[1] * DType::BF16.bytes()
    }

    /// Whether y is right in its first rows, which have every alignment, and in its last.
    fn is_right(&self, [x, y]: &[Tensor; 2], weight: &Tensor) -> Result<bool> {
        let (rows, weight) = (self.shape[0], weight.to_f64()?);
        for row in (0..rows.min(8)).chain(rows.checked_sub(1)) {
            let [x, y] = [x, y].map(|tensor| tensor.narrow(0, row..=row)?.to_f64());
            let is_close = |(exact, found): (&f64, &f64)| (found - exact).abs() <= MAX_RELATIVE_ERROR * exact.abs();
            if !self.function.exact(&x?, &weight).iter().zip(&y?).all(is_close) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Bench {
    /// Checks a case on a sample, and times it. It needs a GPU.
    pub fn rows(&self, case: RowsCase, portable: bool, mut torch: Option<&mut Torch>) -> Result<RowsResults> {
        let (stream, device) = (&self.stream, self.stream.device());
        let arch = device.best_arch(portable);
        let softmax = device.kernel_for::<softmax<bf16>>(arch)?.on(stream);
        let rms_norm = device.kernel_for::<rms_norm<bf16>>(arch)?.on(stream);
        let weight = device.random(DType::BF16, [case.shape[1]], 0)?;
        // The driver copies a round number of bytes 50% faster than any other, so the copy takes whole buffers.
        let buffer =
            |seed| Ok([device.random(DType::BF16, [ELEMENTS], seed as u64)?, device.empty(DType::BF16, [ELEMENTS])?]);
        let buffers = (1..=SETS).map(buffer).collect::<Result<Vec<_>>>()?;
        let matrix = |buffer: &Tensor| buffer.as_strided(case.shape, [case.shape[1], 1], 0);
        let sets = buffers.iter().map(|[x, y]| Ok([matrix(x)?, matrix(y)?])).collect::<Result<Vec<_>>>()?;
        let launch = |[x, y]: &[Tensor; 2]| match case.function {
            RowFunction::Softmax => softmax.run((x, y)),
            RowFunction::RmsNorm => rms_norm.run((x, &weight, EPSILON, y)),
        };
        stream.fill(&sets[0][1], 0xFF)?;
        launch(&sets[0])?;
        let is_right = case.is_right(&sets[0], &weight)?;

        let copy = |[x, y]: &[Tensor; 2]| stream.copy(x, y);
        let graphs = [timing::repeated(stream, &sets, LAPS, launch)?, timing::repeated(stream, &buffers, LAPS, copy)?];
        let request = json!({
            "do": "prepare-rows", "function": case.function.name(), "shape": case.shape, "epsilon": EPSILON, "sets": SETS,
            "laps": LAPS,
        });
        let of_torch =
            torch.as_mut().map(|torch| torch.prepare(request, "launches").map_err(|error| error.to_string()));
        let rounds = ((self.budget.as_secs_f64() / (3.0 * TURN_SECONDS)) as usize).clamp(MIN_ROUNDS, 1000);
        let turns_us = self.beside_torch(&graphs, torch.filter(|_| matches!(of_torch, Some(Ok(_)))), rounds, true)?;
        let us = |side: usize| turns_us[side] / (SETS * LAPS) as f64;
        let copy_us = us(1) * sets[0][0].len() as f64 / ELEMENTS as f64;
        let mut rivals = vec![Rival { name: RowsCase::COPY, us: Ok(copy_us), host_us: None }];
        rivals.extend(of_torch.map(|prepared| Rival { name: Torch::NAME, us: prepared.map(|_| us(2)), host_us: None }));
        Ok(RowsResults { us: is_right.then_some(us(0)), rivals })
    }
}
