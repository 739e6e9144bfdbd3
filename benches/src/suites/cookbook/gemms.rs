//! The cookbook's gathered, LoRA and int8 GEMMs.

use serde_json::json;
use tilewright::reference::{GemmCheck, GroupedCheck};
use tilewright::{Arch, DType, Gemm, GroupedGemm, Result, Stream, Tensor};
use tilewright_cookbook::{GatheredExperts, Int8Scaled, LoraTile, PortableLoraTile, lora};

use super::{Launch, Peer, Prepared, dot, is_close, spelled};

/// A square, and the up and down projections of Llama 3 8B.
pub(super) const SHAPES: [[usize; 3]; 3] = [[8192, 8192, 8192], [8192, 14_336, 4096], [8192, 4096, 14_336]];
const CHECKED_MULTIPLY_ADDS: u64 = 1 << 26;
/// The experts that each token is routed to, unless there are fewer than four times as many.
const TOP_K: usize = 8;

/// Experts that gather their tokens.
#[derive(Clone, Copy, Debug)]
pub struct GatherCase {
    /// The number of experts.
    pub groups: usize,
    /// Each expert's tokens, outputs and inputs.
    pub shape: [usize; 3],
    /// Whether the pass is wgrad, and not the forward one.
    pub is_wgrad: bool,
}

impl GatherCase {
    /// The gate and up projections of Mixtral, DeepSeek-V3 and Qwen3-30B-A3B, in both passes.
    pub(super) fn suite() -> impl Iterator<Item = Self> {
        let models = [(8, [2048, 28_672, 4096]), (32, [1024, 4096, 7168]), (128, [2048, 1536, 2048])];
        [false, true]
            .into_iter()
            .flat_map(move |is_wgrad| models.map(|(groups, shape)| Self { groups, shape, is_wgrad }))
    }

    pub(super) fn name(&self) -> String {
        format!("gather{}-{}x{}", if self.is_wgrad { "_wgrad" } else { "" }, self.groups, spelled(self.shape))
    }

    /// Each expert's tokens, in rising order as a sort by expert leaves them: one from each run of `run` tokens.
    fn routing(&self, run: usize) -> Vec<i32> {
        let token = |at: usize| {
            at % self.shape[0] * run + ((at as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize % run
        };
        (0..self.groups * self.shape[0]).map(|at| token(at) as i32).collect()
    }

    pub(super) fn prepare(self, stream: &Stream, portable: bool) -> Result<Prepared> {
        let (device, Self { groups, shape: [m, n, k], is_wgrad }) = (stream.device(), self);
        let (rows, run) = (groups * m, (groups / TOP_K).max(4));
        let (tokens, sizes) =
            (device.upload(&self.routing(run), [rows])?, device.upload(&vec![m as i32; groups], [groups])?);
        let (of_rows, of_groups) = (vec![rows, n], vec![groups, n, k]);
        let (of_other, of_output) = if is_wgrad { (of_rows, of_groups) } else { (of_groups, of_rows) };
        let (other, output) = (device.random(DType::BF16, of_other, 1)?, device.empty(DType::BF16, of_output)?);
        let side = |x: Tensor, tokens: Option<Tensor<i32>>| {
            let (other, sizes, stream) = (other.clone(), sizes.clone(), stream.clone());
            move |then: &mut dyn FnMut(GroupedGemm<'_>) -> Result<()>| {
                let gemm = if is_wgrad {
                    GroupedGemm::wgrad(&other, &x, &sizes)
                } else {
                    GroupedGemm::forward(&x, &other, &sizes)
                };
                let gemm = gemm.portable(portable).on(&stream);
                then(tokens.as_ref().map_or(gemm, |tokens| gemm.gather_x(tokens).family::<GatheredExperts>(())))
            }
        };
        let gathered = side(device.random(DType::BF16, [m * run, k], 2)?, Some(tokens));
        let plain = side(device.random(DType::BF16, [rows, k], 2)?, None);
        let (mut variant, mut is_right) = ("", false);
        gathered(&mut |gemm| {
            variant = gemm.plan(&output)?.variant().name;
            gemm.run_into(&output)?;
            is_right = GroupedCheck::of(&gemm, &output)?.budget(CHECKED_MULTIPLY_ADDS).check(&output)?.passed;
            Ok(())
        })?;
        let of_plain = output.clone();
        let peer = Peer::Plain(Box::new(move || plain(&mut |gemm| gemm.run_into(&of_plain))));
        Ok(Prepared { variant, is_right, launch: Box::new(move || gathered(&mut |gemm| gemm.run_into(&output))), peer })
    }
}

pub(super) fn prepare_lora(stream: &Stream, [m, n, k]: [usize; 3], rank: usize, portable: bool) -> Result<Prepared> {
    let device = stream.device();
    let [x, weight, down, up, y] = [[m, k], [n, k], [m, rank], [n, rank], [m, n]]
        .map(|shape| device.random(DType::BF16, shape, shape[0] as u64 + 1));
    let (tensors, own) = ([x?, weight?.t(), down?, up?.t(), y?], stream.clone());
    let [x, weight, down, up, y] = tensors.clone();
    let is_portable = device.best_arch(portable) == Arch::Sm80;
    let launch: Launch = Box::new(move || {
        let arguments: (_, _, _, _, _) = tensors.each_ref().into();
        match is_portable {
            true => own.device().kernel::<lora<PortableLoraTile>>()?.on(&own).run(arguments),
            false => own.device().kernel::<lora<LoraTile>>()?.on(&own).run(arguments),
        }
    });
    launch()?;
    let row = |matrix: &Tensor, row: usize| matrix.narrow(0, row..=row)?.to_f64();
    let (of_x, of_down, cols) = (row(&x, m - 1)?, row(&down, m - 1)?, n - n.min(64)..n);
    let exact = cols.clone().map(|col| Ok(dot(&of_x, &row(&weight.t(), col)?) + dot(&of_down, &row(&up.t(), col)?)));
    let is_right = is_close(&row(&y, m - 1)?[cols], &exact.collect::<Result<Vec<_>>>()?, 1.0 / 4096.0);
    let own = stream.clone();
    let peer = Peer::Plain(Box::new(move || Gemm::new(&x, &weight).portable(portable).on(&own).run_into(&y)));
    Ok(Prepared { variant: if is_portable { "PortableLoraTile" } else { "LoraTile" }, is_right, launch, peer })
}

pub(super) fn prepare_int8(stream: &Stream, shape @ [m, n, k]: [usize; 3], portable: bool) -> Result<Prepared> {
    let (device, own) = (stream.device(), stream.clone());
    let (x, weight, y) = (
        device.random(DType::I8, [m, k], 1)?,
        device.random(DType::I8, [n, k], 2)?.t(),
        device.empty(DType::BF16, [m, n])?,
    );
    let (of_rows, of_columns) = (device.random(DType::F32, [m], 3)?, device.random(DType::F32, [n], 4)?);
    let gemm = Gemm::new(&x, &weight).family::<Int8Scaled>((&of_rows, &of_columns)).portable(portable).on(stream);
    let (plan, scales) = (gemm.plan(&y)?, [of_rows.to_f64()?, of_columns.to_f64()?]);
    gemm.launch(&plan, &y)?;
    let scaled = |sum, row: usize, col: usize| sum * scales[0][row] * scales[1][col];
    let is_right =
        GemmCheck::new(&x, &weight).budget(CHECKED_MULTIPLY_ADDS).epilogue(&scaled, 2f64.powi(-20)).check(&y)?.passed;
    let variant = plan.variant().name;
    let launch = move || {
        Gemm::new(&x, &weight)
            .family::<Int8Scaled>((&of_rows, &of_columns))
            .portable(portable)
            .on(&own)
            .launch(&plan, &y)
    };
    Ok(Prepared {
        variant,
        is_right,
        launch: Box::new(launch),
        peer: Peer::Torch(json!({ "do": "prepare-int8", "shape": shape })),
    })
}
