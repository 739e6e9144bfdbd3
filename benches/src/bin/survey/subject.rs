//! The GEMMs of a survey: what a line of a timings file describes, and seeded random ones.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use tilewright::recipe::Pass;
use tilewright::{Candidate, DType, DeviceDescription, Gemm, Order, Tensor};
use tilewright_benches::{Case, GroupedCase, GroupedProblem, Precision};

/// One GEMM with a bf16 output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    /// M, N and K; or for a grouped GEMM the groups, the rows of each, and the layer's N and K.
    pub shape: Vec<usize>,
    /// `forward`, `dgrad` or `wgrad`, which gives the operands' layouts; or `col-major`, for two column-major operands.
    pub pass: String,
    /// `bf16`, `e4m3` or `e4m3-fast`; or `block`, for e4m3 with 1x128 scales in A and 128x128 scales in B.
    pub dtype: String,
}

/// A subject as the benchmark suites know it.
pub enum AnyCase {
    Dense(Case),
    /// The case in e4m3, to which [`block_scales`] are added.
    Block(Case),
    Grouped(GroupedCase),
}

const COL_MAJOR: &str = "col-major";
const BLOCK: &str = "block";

/// The block scales of A and B, in the quantisers' layout. `make` gives a row-major `f32` matrix of a shape.
pub fn block_scales(
    [m, n, k]: [usize; 3],
    make: impl Fn([usize; 2]) -> tilewright::Result<Tensor>,
) -> tilewright::Result<[Tensor<f32>; 2]> {
    let of_a = make([k.div_ceil(128), m.next_multiple_of(4)])?.narrow(1, ..m)?;
    Ok([of_a.t().typed()?, make([n.div_ceil(128), k.div_ceil(128)])?.t().typed()?])
}

/// About 3 ms in bf16. A GEMM of several waves that overflows the L2 already behaves as larger ones do.
const MAX_FLOPS: f64 = 2e12;
/// Smaller operands would need thousands of sets to exceed the L2.
const MIN_VALUES: usize = 1 << 19;

impl Subject {
    fn new(shape: &[usize], pass: Pass, precision: Precision) -> Self {
        Self { shape: shape.to_vec(), pass: pass.name().to_owned(), dtype: precision.name().to_owned() }
    }

    /// `None` for a layout that no pass has.
    pub fn of(case: &Case) -> Option<Self> {
        let pass = Pass::ALL.into_iter().find(|&pass| Case::layouts_of(pass) == case.layouts)?;
        Some(Self::new(&case.shape, pass, case.precision))
    }

    pub fn of_grouped(case: &GroupedCase) -> Self {
        Self::new(&case.shape, case.pass, case.precision)
    }

    pub fn case(&self) -> anyhow::Result<AnyCase> {
        if let (&[m, n, k], BLOCK) = (&self.shape[..], self.dtype.as_str()) {
            return Ok(AnyCase::Block(Case::new([m, n, k], Precision::E4m3)));
        }
        let precision: Precision = self.dtype.parse().map_err(anyhow::Error::msg)?;
        match (&self.shape[..], Pass::ALL.into_iter().find(|pass| pass.name() == self.pass)) {
            (&[m, n, k], pass) if pass.is_some() || self.pass == COL_MAJOR => {
                let mut case = Case::new([m, n, k], precision);
                case.layouts = pass.map_or((Order::ColMajor, Order::ColMajor), Case::layouts_of);
                Ok(AnyCase::Dense(case))
            }
            (&[groups, rows, n, k], Some(pass)) => {
                Ok(AnyCase::Grouped(GroupedCase::new([groups, rows, n, k], pass, precision)))
            }
            _ => anyhow::bail!("{self:?} needs a shape of 3 or 4 sizes, and a pass of forward, dgrad or wgrad"),
        }
    }

    /// The selector's candidates for this GEMM on `card`, which need not be present.
    pub fn candidates(&self, card: &DeviceDescription) -> anyhow::Result<Vec<Candidate>> {
        match self.case()? {
            AnyCase::Dense(case) => Ok(case.candidates(card, false)?),
            AnyCase::Block(Case { shape: shape @ [m, n, k], .. }) => {
                let [of_a, of_b] = block_scales(shape, |shape| Tensor::placeholder(DType::F32, shape))?;
                let (a, b) = (Tensor::placeholder(DType::E4M3, [m, k])?, Tensor::placeholder(DType::E4M3, [n, k])?.t());
                let d = Tensor::placeholder(DType::BF16, [m, n])?;
                Ok(Gemm::new(&a, &b).block_scales(&of_a, &of_b).explain_for(&d, card)?.candidates)
            }
            AnyCase::Grouped(case) => {
                let problem = GroupedProblem::of_placeholders(case)?;
                let set = &problem.sets()[0];
                Ok(problem.gemm(set, &set.d.device().stream()).explain_for(&set.d, card)?.candidates)
            }
        }
    }

    pub fn flops(&self) -> f64 {
        self.shape.iter().fold(2.0, |flops, &size| flops * size as f64)
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sizes: Vec<String> = self.shape.iter().map(usize::to_string).collect();
        write!(f, "{}-{} in {}", sizes.join("x"), self.pass, self.dtype)
    }
}

struct Draws(StdRng);

impl Draws {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).expect("there are choices")
    }

    /// A log-uniform size, rounded to a multiple of one of `steps`. The step is reduced if it is most of the size.
    fn size(&mut self, [least, most]: [f64; 2], steps: &[usize]) -> usize {
        let (size, step) = (self.0.random_range(least.ln()..most.ln()).exp(), self.one_of(steps));
        let step = step.min((size as usize).next_power_of_two() / 2).max(steps[0]);
        ((size / step as f64).round() as usize).max(1) * step
    }

    /// A layer's width. Most are multiples of a large power of two.
    fn width(&mut self, range: [f64; 2]) -> usize {
        self.size(range, &[16, 64, 128, 128, 256, 256, 512, 1024, 1024, 4096])
    }

    /// A forward pass at any batch size, with ragged edges.
    fn inference(&mut self) -> Subject {
        let shape = [
            self.size([1.0, 8192.0], &[1]),
            self.size([256.0, 16384.0], &[8, 512]),
            self.size([256.0, 16384.0], &[16, 512]),
        ];
        Subject::new(&shape, Pass::Fprop, self.one_of(&Precision::ALL))
    }

    /// One pass of a linear layer, a router or an output head. In fp8 every pass has the forward layout.
    fn training(&mut self) -> Subject {
        let precision =
            self.one_of(&[Precision::Bf16, Precision::Bf16, Precision::Bf16, Precision::E4m3, Precision::E4m3Fast]);
        let (is_fp8, pass) = (precision.dtype().is_fp8(), self.one_of(&Pass::ALL));
        let tokens = self.size([800.0, 36000.0], &[if is_fp8 { 16 } else { 8 }, 256, 1024, 4096, 16384]);
        let (hidden, range) =
            (self.width([450.0, 8500.0]), self.one_of(&[[450.0, 8500.0], [450.0, 40000.0], [40.0, 200_000.0]]));
        let other = self.width(range);
        let [outputs, inputs] = self.one_of(&[[other, hidden], [other, hidden], [hidden, other.min(32768)]]);
        let shape = Case::of_pass(pass, [tokens, outputs, inputs], precision).shape;
        Subject::new(&shape, if is_fp8 { Pass::Fprop } else { pass }, precision)
    }

    /// A GEMM of training or inference with block scales.
    fn block(&mut self) -> Subject {
        let draw = self.one_of(&[Self::training, Self::training, Self::inference]);
        let [m, n, k] = draw(self).shape[..] else { unreachable!("a dense GEMM has three sizes") };
        let subject = Subject::new(&[m, n.next_multiple_of(64), k.next_multiple_of(128)], Pass::Fprop, Precision::E4m3);
        Subject { dtype: BLOCK.to_owned(), ..subject }
    }

    /// A GEMM of training, in the one pair of layouts that no pass has.
    fn col_major(&mut self) -> Subject {
        Subject { pass: COL_MAJOR.to_owned(), dtype: Precision::Bf16.name().to_owned(), ..self.training() }
    }

    fn experts(&mut self) -> Subject {
        let shape = [
            self.size([1.5, 128.0], &[1]),
            self.size([100.0, 8192.0], &[16, 128, 512, 4096]),
            self.size([700.0, 20000.0], &[128, 256, 1024]),
            self.size([700.0, 10000.0], &[128, 256, 1024]),
        ];
        let (pass, precision) = self.one_of(&[
            (Pass::Fprop, Precision::Bf16),
            (Pass::Dgrad, Precision::Bf16),
            (Pass::Wgrad, Precision::Bf16),
            (Pass::Fprop, Precision::E4m3),
        ]);
        Subject::new(&shape, pass, precision)
    }
}

/// Of each twelve GEMMs, six are of training and three of inference. One is of a mixture of experts, one has block
/// scales, and one has column-major operands.
pub fn random(seed: u64) -> impl Iterator<Item = Subject> {
    let mut draws = Draws(StdRng::seed_from_u64(seed));
    let is_affordable = |subject: &Subject| match subject.shape[..] {
        [m, n, k] => subject.flops() <= MAX_FLOPS && (m + n) * k >= MIN_VALUES,
        _ => subject.flops() <= MAX_FLOPS,
    };
    (0..12).cycle().filter_map(move |turn| {
        let draw = match turn {
            1 | 5 | 9 => Draws::inference,
            7 => Draws::block,
            11 => Draws::col_major,
            3 => Draws::experts,
            _ => Draws::training,
        };
        std::iter::repeat_with(|| draw(&mut draws)).find(is_affordable)
    })
}
