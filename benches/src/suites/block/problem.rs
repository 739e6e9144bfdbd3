//! The data of a block-scaled case, in the layouts that DeepGEMM and cuBLASLt need.

use tilewright::recipe::Pass;
use tilewright::reference::{GemmCheck, GroupedCheck, Report};
use tilewright::{DType, Device, Gemm, GroupedGemm, Result, Stream, Tensor};

use super::suite::{BlockCase, Form, SIDE};
use crate::harness::side::{Operands, Side};

/// The reference check's budget, which covers a few rows and columns of a few groups.
const CHECKED_MULTIPLY_ADDS: u64 = 1 << 23;

/// A case with its data on the device. A set holds x, w and y, or in wgrad dy, x and dw.
pub struct BlockProblem {
    pub(super) case: BlockCase,
    pub(super) sets: Vec<Operands>,
    /// The operands' scales, which all sets share.
    pub(super) scales: [Tensor<f32>; 2],
    sizes: Tensor<i32>,
    portable: bool,
}

impl BlockProblem {
    /// Makes enough sets of standard normal inputs to exceed twice the L2.
    pub fn new(device: &Device, case: BlockCase, portable: bool) -> Result<Self> {
        let ([groups, _, n, k], sizes, description) = (case.shape, case.sizes(), device.description());
        let tokens = if case.form == Form::Masked { case.capacity() } else { sizes.iter().sum() };
        let experts = if case.form == Form::Dense { &[][..] } else { &[groups] };
        let buffers = if case.form == Form::Masked { experts } else { &[] };
        let random =
            |dtype, batch: &[usize], shape: [usize; 2], seed| device.random(dtype, [batch, &shape].concat(), seed);
        let blocks = |len: usize| len.div_ceil(SIDE);
        let scales = if case.pass == Pass::Wgrad {
            [random(DType::F32, &[], [blocks(tokens), n], 0)?, random(DType::F32, &[], [blocks(tokens), k], 1)?]
        } else {
            let of_x = random(DType::F32, buffers, [blocks(k), tokens], 0)?;
            [of_x.t(), random(DType::F32, experts, [blocks(n), blocks(k)], 1)?]
        };
        let set = |seed: u64| {
            let (a, b, d) = if case.pass == Pass::Wgrad {
                let by_tokens = |width, seed| random(DType::E4M3, &[], [width, tokens], seed).map(|it| it.t());
                (by_tokens(n, seed)?, by_tokens(k, seed + 1)?, device.empty(DType::F32, [experts, &[n, k]].concat())?)
            } else {
                let y = device.empty(DType::BF16, [buffers, &[tokens, n]].concat())?;
                (random(DType::E4M3, buffers, [tokens, k], seed)?, random(DType::E4M3, experts, [n, k], seed + 1)?, y)
            };
            Ok(Operands { a, b, d, scales: None })
        };
        let mut sets = vec![set(2)?];
        let cache_bytes = if description.is_simulated { 0 } else { description.l2_bytes };
        for number in 0..2 * cache_bytes / (sets[0].a.span_bytes() + sets[0].b.span_bytes()) {
            sets.push(set(4 + 2 * number)?);
        }
        let sizes = device.upload(&sizes.iter().map(|&size| size as i32).collect::<Vec<_>>(), [groups])?;
        Ok(Self { case, sets, scales: [scales[0].typed()?, scales[1].typed()?], sizes, portable })
    }

    /// A dense case's operands, or their scales, as those of D = A B.
    pub(super) fn posed<T>(&self, [first, second]: [&Tensor<T>; 2]) -> [Tensor<T>; 2] {
        if self.case.pass == Pass::Wgrad { [first.t(), second.clone()] } else { [first.clone(), second.t()] }
    }

    fn with_dense<T>(&self, set: &Operands, work: impl FnOnce(Gemm<'_>) -> Result<T>) -> Result<T> {
        let ([a, b], [of_a, of_b]) = (self.posed([&set.a, &set.b]), self.posed(self.scales.each_ref()));
        let gemm = Gemm::new(&a, &b).block_scales(&of_a, &of_b).portable(self.portable);
        work(if self.case.pass == Pass::Wgrad { gemm.plus(1.0, &set.d) } else { gemm })
    }

    fn grouped<'a>(&'a self, set: &'a Operands) -> GroupedGemm<'a> {
        let gemm = match (self.case.form, self.case.pass) {
            (Form::Masked, _) => GroupedGemm::masked(&set.a, &set.b, &self.sizes).expected_rows(self.case.shape[1]),
            (_, Pass::Wgrad) => GroupedGemm::wgrad(&set.a, &set.b, &self.sizes).add_to_output(true),
            _ => GroupedGemm::forward(&set.a, &set.b, &self.sizes),
        };
        gemm.block_scales(&self.scales[0], &self.scales[1]).portable(self.portable)
    }

    /// The stock GEMM, with this variant or else the selector's. The side is named for the variant and its K-splits.
    pub fn side(&self, variant: Option<&'static str>) -> Result<Side<'_>> {
        let (first, is_dense) = (&self.sets[0], self.case.form == Form::Dense);
        let plan = if is_dense {
            self.with_dense(first, |gemm| variant.map_or(gemm, |name| gemm.variant(name)).plan(&first.d))?
        } else {
            let gemm = self.grouped(first);
            variant.map_or(gemm, |name| gemm.variant(name)).plan(&first.d)?
        };
        let split = if plan.split() > 1 { format!(", split {}", plan.split()) } else { String::new() };
        Ok(Side::new(format!("{}{split}", plan.variant().name), move |stream, set| {
            if is_dense {
                self.with_dense(set, |gemm| gemm.on(stream).launch(&plan, &set.d))
            } else {
                self.grouped(set).on(stream).launch(&plan, &set.d)
            }
        }))
    }

    /// Returns a function that runs a side on the first set, and checks a sample of the result.
    pub(super) fn checker<'a>(&'a self, stream: &'a Stream) -> Result<impl Fn(&Side) -> Result<Report> + 'a> {
        let set = &self.sets[0];
        // A forward pass overwrites NaNs, and a wgrad adds to 3.004.
        let reset = move || stream.fill(&set.d, if self.case.pass == Pass::Wgrad { 0x40 } else { 0xFF });
        reset()?;
        let check: Box<dyn Fn() -> Result<Report>> = if self.case.form == Form::Dense {
            let check = self.with_dense(set, |gemm| GemmCheck::of(&gemm))?.budget(CHECKED_MULTIPLY_ADDS).zero_mean();
            Box::new(move || check.check(&set.d))
        } else {
            let check = GroupedCheck::of(&self.grouped(set), &set.d)?.budget(CHECKED_MULTIPLY_ADDS).zero_mean();
            Box::new(move || check.check(&set.d))
        };
        Ok(move |side: &Side| reset().and_then(|()| side.launch(stream, set)).and_then(|()| check()))
    }
}
