//! The data of a grouped case.

use tilewright::recipe::Pass;
use tilewright::reference::{GroupedCheck, Report};
use tilewright::simulator_cost::{MmaKind, SimulatedTiling, SimulatorCost};
use tilewright::{DType, Device, GroupedGemm, Result, Stream, Tensor};

use super::{GroupForm, GroupedCase};
use crate::harness::side::{Operands, Side};

/// The reference check's budget, which covers a few rows and columns of a few groups.
const CHECKED_MULTIPLY_ADDS: u64 = 1 << 23;
const MAX_SETS: usize = 64;

/// A grouped case with its data on the device. In a set, `a`, `b` and `d` are the pass's operands and its output.
pub struct GroupedProblem {
    pub(super) case: GroupedCase,
    pub(super) sets: Vec<Operands>,
    sizes: Tensor<i32>,
    portable: bool,
}

/// The shapes of a pass's operands and output, and of the operands' scales.
fn shapes(case: &GroupedCase) -> ([Vec<usize>; 3], [Vec<usize>; 2]) {
    let [groups, rows, n, k] = case.shape;
    let tokens = case.sizes().into_iter().map(|size| size as usize).sum::<usize>().max(groups.saturating_mul(rows));
    let (x, w, y) = (vec![tokens, k], vec![groups, n, k], vec![tokens, n]);
    match case.pass {
        _ if case.form == GroupForm::Masked => {
            let buffers = |width| vec![groups, case.capacity(), width];
            ([buffers(k), w, buffers(n)], [buffers(1), vec![groups, n, 1]])
        }
        Pass::Fprop => ([x, w, y], [vec![tokens, 1], vec![groups, n, 1]]),
        Pass::Dgrad => ([y, w, x], [vec![tokens, 1], vec![groups, 1, k]]),
        Pass::Wgrad => ([y, x, w], [vec![groups, 1, n], vec![groups, 1, k]]),
    }
}

/// A pass's first or second operand. In fp8 its reduction axis is contiguous, as a quantiser's columnwise copy has it.
fn operand_of(
    case: &GroupedCase,
    operand: usize,
    shape: &[usize],
    make: impl FnOnce(&[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    if !case.precision.dtype().is_fp8() || !matches!((case.pass, operand), (Pass::Dgrad, 1) | (Pass::Wgrad, _)) {
        return make(shape);
    }
    let mut stored = shape.to_vec();
    stored.swap(shape.len() - 2, shape.len() - 1);
    Ok(make(&stored)?.t())
}

impl GroupedProblem {
    /// Makes enough sets of standard normal inputs to exceed twice the L2.
    pub fn new(device: &Device, case: GroupedCase, portable: bool) -> Result<Self> {
        let ([groups, rows, n, k], dtype, description) = (case.shape, case.precision.dtype(), device.description());
        let ([a, b, d], scales) = shapes(&case);
        let tiling =
            SimulatedTiling::typical(MmaKind::new(dtype, case.precision.accumulation(), portable), dtype, [rows, n]);
        device.admit_work(
            SimulatorCost::elementwise(&a) + SimulatorCost::elementwise(&b) + tiling.gemm([groups, rows, n, k]),
        )?;
        let (mut sets, mut cached_bytes) = (Vec::new(), 0);
        while sets.is_empty()
            || (!description.is_simulated && cached_bytes <= 2 * description.l2_bytes && sets.len() < MAX_SETS)
        {
            let seed = 4 * sets.len() as u64;
            let scale =
                |operand: usize| device.random(DType::F32, &scales[operand], seed + 2 + operand as u64)?.typed();
            let random = |operand: usize, shape: &[usize]| {
                operand_of(&case, operand, shape, |stored| device.random(dtype, stored, seed + operand as u64))
            };
            let set = Operands {
                a: random(0, &a)?,
                b: random(1, &b)?,
                d: device.empty(DType::BF16, &d)?,
                scales: if dtype.is_fp8() { Some([scale(0)?, scale(1)?]) } else { None },
            };
            cached_bytes += set.a.span_bytes() + set.b.span_bytes();
            sets.push(set);
        }
        Ok(Self { case, sets, sizes: device.upload(&case.sizes(), [groups])?, portable })
    }

    /// One set with no memory, which can be explained and not run.
    pub fn of_placeholders(case: GroupedCase) -> Result<Self> {
        let (([a, b, d], scales), dtype) = (shapes(&case), case.precision.dtype());
        let scale = |operand: usize| Tensor::placeholder(DType::F32, &scales[operand])?.typed();
        let set = Operands {
            a: operand_of(&case, 0, &a, |stored| Tensor::placeholder(dtype, stored))?,
            b: operand_of(&case, 1, &b, |stored| Tensor::placeholder(dtype, stored))?,
            d: Tensor::placeholder(DType::BF16, d)?,
            scales: if dtype.is_fp8() { Some([scale(0)?, scale(1)?]) } else { None },
        };
        let sizes = Tensor::placeholder(DType::I32, [case.shape[0]])?.typed()?;
        Ok(Self { case, sets: vec![set], sizes, portable: false })
    }

    /// The same data in equal groups.
    pub fn unskewed(&self) -> Result<Self> {
        let case = GroupedCase { form: GroupForm::Equal, ..self.case };
        let sizes = self.sizes.device().upload(&case.sizes(), self.sizes.shape())?;
        Ok(Self { case, sets: self.sets.clone(), sizes, portable: self.portable })
    }

    /// The sets of tensors that launches cycle through. There is at least one.
    pub fn sets(&self) -> &[Operands] {
        &self.sets
    }

    /// The stock operation on one of the sets.
    pub fn gemm<'a>(&'a self, set: &'a Operands, stream: &'a Stream) -> GroupedGemm<'a> {
        let gemm = match self.case.pass {
            _ if self.case.form == GroupForm::Masked => {
                GroupedGemm::masked(&set.a, &set.b, &self.sizes).expected_rows(self.case.shape[1])
            }
            Pass::Fprop => GroupedGemm::forward(&set.a, &set.b, &self.sizes),
            Pass::Dgrad => GroupedGemm::dgrad(&set.a, &set.b, &self.sizes),
            Pass::Wgrad if self.case.is_padded() => GroupedGemm::wgrad(&set.a, &set.b, &self.sizes).padded(),
            Pass::Wgrad => GroupedGemm::wgrad(&set.a, &set.b, &self.sizes),
        };
        let gemm = gemm.accumulation(self.case.precision.accumulation()).portable(self.portable).on(stream);
        set.scales.as_ref().map_or(gemm, |[first, second]| gemm.scales(first, second))
    }

    /// The stock grouped GEMM, with this variant or else the selector's. The side is named for the variant.
    pub fn side(&self, variant: Option<&str>) -> Result<Side<'_>> {
        let (first, stream) = (&self.sets[0], self.sizes.device().stream());
        let gemm = self.gemm(first, &stream);
        let plan = variant.map_or(gemm, |variant| gemm.variant(variant)).plan(&first.d)?;
        Ok(Side::new(plan.variant().name, move |stream, set| self.gemm(set, stream).launch(&plan, &set.d)))
    }

    /// Returns a function that runs a side on the first set, over an output of NaNs, and checks a sample of the result.
    pub fn checker<'a>(&'a self, stream: &'a Stream) -> Result<impl Fn(&Side) -> Result<Report> + 'a> {
        let set = &self.sets[0];
        // A masked GEMM must leave these NaNs in its unused rows.
        stream.fill(&set.d, 0xFF)?;
        let check = GroupedCheck::of(&self.gemm(set, stream), &set.d)?.budget(CHECKED_MULTIPLY_ADDS).zero_mean();
        Ok(move |side: &Side| check.check(side.result(stream, set)?))
    }
}
