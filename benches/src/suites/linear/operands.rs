//! A linear layer's tensors in bf16, and our GEMMs on them.

use tilewright::recipe::Pass;
use tilewright::{DType, Gemm, GroupedGemm, Result, Stream, Tensor};

use super::LinearCase;

/// The rows sampled at each end of a result, and the most columns sampled.
const SAMPLE: [usize; 2] = [16, 2048];

/// Standard normal x, W and dy, and room for the results.
pub(super) struct Operands {
    pub case: LinearCase,
    pub stream: Stream,
    /// x, W and dy.
    pub inputs: [Tensor; 3],
    /// The rows of each expert.
    pub sizes: Option<Tensor<i32>>,
    outputs: [Tensor; 3],
}

impl Operands {
    pub fn new(stream: &Stream, case: LinearCase, seed: u64) -> Result<Self> {
        let (device, tokens) = (stream.device(), case.rows.saturating_mul(case.groups()));
        let (x, y) = ([tokens, case.inputs], [tokens, case.outputs]);
        let w: Vec<usize> = case.experts.into_iter().chain([case.outputs, case.inputs]).collect();
        let random = |shape: &[usize], which: u64| device.random(DType::BF16, shape, 3 * seed + which);
        let empty = |shape: &[usize]| device.empty(DType::BF16, shape);
        Ok(Self {
            case,
            stream: stream.clone(),
            inputs: [random(&x, 0)?, random(&w, 1)?, random(&y, 2)?],
            sizes: case
                .experts
                .map(|experts| device.upload(&vec![case.rows as i32; experts], [experts]))
                .transpose()?,
            outputs: [empty(&y)?, empty(&x)?, empty(&w)?],
        })
    }

    pub fn output(&self, pass: Pass) -> &Tensor {
        let [y, dx, dw] = &self.outputs;
        match pass {
            Pass::Fprop => y,
            Pass::Dgrad => dx,
            Pass::Wgrad => dw,
        }
    }

    /// Queues our bf16 GEMM for `pass`.
    pub fn multiply(&self, pass: Pass) -> Result<()> {
        let ([x, w, dy], output, portable) = (&self.inputs, self.output(pass), self.case.portable);
        let Some(sizes) = &self.sizes else {
            let [a, b] = factors(pass, self.inputs.clone());
            return Gemm::new(&a, &b).portable(portable).on(&self.stream).run_into(output);
        };
        let gemm = match pass {
            Pass::Fprop => GroupedGemm::forward(x, w, sizes),
            Pass::Dgrad => GroupedGemm::dgrad(dy, w, sizes),
            Pass::Wgrad => GroupedGemm::wgrad(dy, x, sizes),
        };
        gemm.portable(portable).on(&self.stream).run_into(output)
    }

    /// Runs `product` over an output full of NaN, and reads a sample of its result.
    pub fn sample(&self, pass: Pass, product: impl FnOnce() -> Result<()>) -> Result<Vec<f64>> {
        let (output, [m, n, _]) = (self.output(pass), self.case.shape(pass));
        self.stream.fill(output, 0xFF)?;
        product()?;
        let rows = m * self.case.groups();
        let (strip, taken) = (output.reshape([rows, n])?.narrow(1, ..n.min(SAMPLE[1]))?, rows.min(SAMPLE[0]));
        Ok([strip.narrow(0, ..taken)?.to_f64()?, strip.narrow(0, rows - taken..)?.to_f64()?].concat())
    }

    /// The RMS difference of two samples, divided by √K, which is the RMS of a result on standard normal data.
    pub fn distance(&self, pass: Pass, found: &[f64], expected: &[f64]) -> f64 {
        let squares: f64 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
        (squares / found.len() as f64 / self.case.shape(pass)[2] as f64).sqrt()
    }
}

/// A and B of a pass, as views of x, W and dy.
pub(super) fn factors(pass: Pass, [x, w, dy]: [Tensor; 3]) -> [Tensor; 2] {
    match pass {
        Pass::Fprop => [x, w.t()],
        Pass::Dgrad => [dy, w],
        Pass::Wgrad => [dy.t(), x],
    }
}
