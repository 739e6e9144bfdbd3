//! `tilewright gemm`.

mod inputs;
mod options;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tilewright::Gemm;
use tilewright::recipe::Pass;
use tilewright::reference::GemmCheck;

use self::inputs::{Inputs, NAMES};
use self::options::{Flags, Options};
use crate::outcome::{Outcome, save};
use crate::precision::{PrecisionFlags, RecipeFlag};
use crate::tensor_file::Destination;
use crate::{Global, Verdict, recipe, shape};

#[derive(clap::Args)]
pub struct Arguments {
    /// A[M,K], as FILE.npy, FILE.npz[:NAME], FILE.safetensors[:NAME], FILE.gguf:NAME or MODEL_FOLDER:NAME
    #[arg(long, value_name = "TENSOR")]
    a: Option<PathBuf>,
    /// B[K,N], in any format that --a takes
    #[arg(long, value_name = "TENSOR")]
    b: Option<PathBuf>,
    /// A is stored as [K,M]
    #[arg(long)]
    transpose_a: bool,
    /// B is stored as [N,K], as the weight of a linear layer is
    #[arg(long)]
    transpose_b: bool,
    /// Multiply standard normal data of this size instead of files
    #[arg(long, value_name = "MxNxK", value_parser = shape::parse, conflicts_with_all = ["a", "b"])]
    shape: Option<[usize; 3]>,
    /// With --shape, run a batch of this many GEMMs
    #[arg(long, value_name = "COUNT", conflicts_with_all = ["a", "b"])]
    batch: Option<usize>,
    /// The seed of the random data
    #[arg(long, default_value_t = 0, conflicts_with_all = ["a", "b"])]
    seed: u64,
    #[command(flatten)]
    precision: PrecisionFlags,
    #[command(flatten)]
    recipe: RecipeFlag,
    /// Use this variant instead of the selector's choice
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Split-K: divide each tile of the last wave into at most this many K-splits
    #[arg(long, value_name = "PARTS", value_parser = clap::value_parser!(u32).range(1..))]
    split: Option<u32>,
    /// Whether to swap the operands, so that the kernel computes D^T = B^T A^T
    #[arg(long, value_name = "BOOL")]
    swap: Option<bool>,
    /// Compare D with the f64 reference
    #[arg(long)]
    check: bool,
    /// Write D to FILE.npy, FILE.npz[:NAME] or FILE.safetensors[:NAME], whose other tensors are kept
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: Flags,
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let destination = arguments.output.as_deref().map(Destination::new).transpose()?;
    let inputs = Inputs::open(arguments)?;
    let ([m, n, k], precision) = (inputs.shape, inputs.precision);

    let device = global.open_device()?;
    inputs.fit(&device, global.portable, arguments.check)?;
    let (([a, b], weights), d) = (inputs.load(&device)?, device.empty(precision.output, inputs.batched([m, n]))?);
    let stored = inputs.load_scales(&device)?;
    let options = Options::load(&arguments.options, &stored.epilogue, &device)?;
    let factors =
        precision.recipe.map(|recipe| recipe::factors(recipe, Pass::Fprop, [&a, &b.t()], None, global.portable));
    let factors = factors.transpose()?.map(|factors| factors.transposed(1));
    let [first, second] = factors.as_ref().map_or([&a, &b], |factors| factors.operands.each_ref());
    let gemm = weights.as_ref().map_or(Gemm::new(first, second), |weights| Gemm::quantized(first, weights));
    let mut gemm = options.apply(gemm.accumulation(precision.accumulation).portable(global.portable));
    gemm = stored.blocks.as_ref().map_or(gemm, |[a, b]| gemm.block_scales(a, b));
    gemm = factors.as_ref().map_or(gemm, |factors| factors.scale(gemm));
    gemm = arguments.split.map_or(gemm, |parts| gemm.split(parts));
    gemm = arguments.swap.map_or(gemm, |swap| gemm.swap_operands(swap));
    gemm = arguments.variant.as_deref().map_or(gemm, |variant| gemm.variant(variant));
    let plan = gemm.plan(&d)?;
    let check = arguments.check.then(|| GemmCheck::of(&gemm)).transpose()?;
    gemm.launch(&plan, &d)?;
    device.synchronize()?;

    let check = check.map(|check| if inputs.is_random() { check.zero_mean() } else { check });
    let (report, amax) = (check.map(|check| check.check(&d)).transpose()?, options.amax()?);
    let is_saved = save(destination.as_ref().map(|it| (it, &d)).as_slice(), report.as_ref())?;

    let outcome = Outcome {
        equation: precision.equation(NAMES, [a.shape(), b.shape(), d.shape()]),
        precision,
        plan: plan.into(),
        result: (NAMES[2], &d),
        destination: destination.as_ref().filter(|_| is_saved),
        report,
        entries: json!({ "m": m, "n": n, "k": k, "batch": inputs.batch, "amax": amax }),
        rows: amax.iter().map(|amax| ("amax", amax.to_string())).collect(),
    };
    outcome.print(global)
}
