//! The data of a case, which every side shares.

use tilewright::reference::{GemmCheck, Report};
use tilewright::simulator_cost::{MmaKind, SimulatedTiling, SimulatorCost};
use tilewright::{DType, Device, Gemm, Order, Result, Stream, Tensor};

use crate::harness::case::Case;
use crate::harness::side::{Operands, Side};

/// The reference check's budget, which covers about 128 rows by 128 columns of a large GEMM.
pub(crate) const CHECKED_MULTIPLY_ADDS: u64 = 1 << 26;
/// Bounds the length of a graph. Only a GEMM far smaller than the suites' then stays in the L2.
const MAX_SETS: usize = 1024;
/// The scales of A and B. They are not 1, so a side that ignores them fails its check.
pub(crate) const FP8_SCALES: [f32; 2] = [0.5, 0.25];

/// A case with its data on the device.
pub struct Problem {
    case: Case,
    sets: Vec<Operands>,
    check: GemmCheck<'static>,
    portable: bool,
}

/// `count` dense matrices in one allocation, each at a multiple of 256 bytes.
fn matrices(
    count: usize,
    ([rows, cols], order): ([usize; 2], Order),
    allocate: impl FnOnce([usize; 2]) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let pitch = rows.saturating_mul(cols).checked_next_multiple_of(256).unwrap_or(usize::MAX);
    let all = allocate([count, pitch])?;
    let strides = if order == Order::RowMajor { [cols, 1] } else { [1, rows] };
    (0..count).map(|index| all.as_strided([rows, cols], strides, index * pitch)).collect()
}

/// What one side costs the simulator, which launches it once to check it and once to time it.
pub(crate) fn launches(case: &Case, tiling: SimulatedTiling) -> SimulatorCost {
    let [m, n, k] = case.shape;
    tiling.gemm([1, m, n, k]) * 2.0
}

/// The simulator's cost of generating a case's inputs and timing the selector's choice.
pub(crate) fn work(case: &Case, portable: bool) -> SimulatorCost {
    let ([m, n, k], dtype) = (case.shape, case.precision.dtype());
    let tiling = SimulatedTiling::typical(MmaKind::new(dtype, case.precision.accumulation(), portable), dtype, [m, n]);
    SimulatorCost::elementwise(&[m, k]) + SimulatorCost::elementwise(&[k, n]) + launches(case, tiling)
}

impl Problem {
    /// Makes enough sets of standard normal inputs to exceed twice the L2.
    pub fn new(device: &Device, case: Case) -> Result<Self> {
        let ([m, n, k], dtype, description) = (case.shape, case.precision.dtype(), device.description());
        device.admit_work(work(&case, false))?;
        let input_bytes = m.saturating_add(n).saturating_mul(k).saturating_mul(dtype.bytes());
        let cache_bytes = if description.is_simulated { 0 } else { description.l2_bytes as usize };
        let count = (2 * cache_bytes / input_bytes.max(1) + 1).min(MAX_SETS);
        let d = matrices(count, ([m, n], Order::RowMajor), |shape| device.empty(DType::BF16, shape))?;
        let a = matrices(count, ([m, k], case.layouts.0), |shape| device.random(dtype, shape, 1))?;
        let b = matrices(count, ([k, n], case.layouts.1), |shape| device.random(dtype, shape, 2))?;

        let mut check = GemmCheck::new(&a[0], &b[0]).accumulation(case.precision.accumulation());
        let mut scales = None;
        if dtype.is_fp8() {
            scales = Some([device.upload(&FP8_SCALES[..1], [1])?, device.upload(&FP8_SCALES[1..], [1])?]);
            check = check.scale((FP8_SCALES[0] * FP8_SCALES[1]).into());
        }
        let sets = a.into_iter().zip(b).zip(d).map(|((a, b), d)| Operands { a, b, d, scales: scales.clone() });
        Ok(Self { case, sets: sets.collect(), check: check.budget(CHECKED_MULTIPLY_ADDS).zero_mean(), portable: false })
    }

    /// Has the stock operation choose only among the `sm_80` variants.
    #[must_use]
    pub fn portable(self, portable: bool) -> Self {
        Self { portable, ..self }
    }

    /// The case that this data belongs to.
    pub fn case(&self) -> &Case {
        &self.case
    }

    /// The sets of tensors that launches cycle through. There is at least one.
    pub fn sets(&self) -> &[Operands] {
        &self.sets
    }

    /// The stock operation on one of the sets.
    pub fn gemm<'a>(&self, set: &'a Operands, stream: &'a Stream) -> Gemm<'a> {
        let gemm = Gemm::new(&set.a, &set.b).accumulation(self.case.precision.accumulation());
        let gemm = gemm.portable(self.portable).on(stream);
        set.scales.as_ref().map_or(gemm, |[a, b]| gemm.scales(a, b))
    }

    /// The stock GEMM, with this variant or else the selector's. The side is named for the variant.
    pub fn side(&self, variant: Option<&str>) -> Result<Side<'_>> {
        let (first, stream) = (&self.sets[0], self.sets[0].d.device().stream());
        let gemm = self.gemm(first, &stream);
        let plan = variant.map_or(gemm, |variant| gemm.variant(variant)).plan(&first.d)?;
        Ok(Side::new(plan.variant().name, move |stream, set| self.gemm(set, stream).launch(&plan, &set.d)))
    }

    /// Runs a side on the first set, and checks a sample of the result.
    pub(crate) fn check(&self, stream: &Stream, side: &Side) -> Result<Report> {
        self.check.check(side.result(stream, &self.sets[0])?)
    }
}
