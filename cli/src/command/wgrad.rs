//! `tilewright wgrad`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tilewright::recipe::Role;
use tilewright::reference::WgradCheck;
use tilewright::{ConvWgrad, Convolution, Tensor};

use crate::convolution::{ConvolutionFlags, Layer, NAMES, NO_WEIGHTS};
use crate::epilogue::{finite, scale_or_one, start};
use crate::estimate::Estimate;
use crate::outcome::{Outcome, save};
use crate::precision::{PrecisionFlags, RecipeFlag, StoredScales};
use crate::tensor_file::{Destination, TensorFile};
use crate::{Global, Verdict, recipe, shape};

#[derive(clap::Args)]
#[command(mut_arg("filter", |filter| filter.required(true)))]
#[command(mut_arg("dtype_b", |dtype| dtype.help("The type of DY alone, to mix e4m3 and e5m2")))]
pub struct Arguments {
    /// The convolution's input, with its axes in the layout's order, as FILE.npy, FILE.npz[:NAME] or FILE.safetensors[:NAME]
    #[arg(long, value_name = "TENSOR")]
    x: Option<PathBuf>,
    /// The gradient of the convolution's output, in the same layout and formats as --x
    #[arg(long, value_name = "TENSOR")]
    dy: Option<PathBuf>,
    /// Use standard normal data instead of files: N images of H by W with C channels, and K filters
    #[arg(long, value_name = "NxHxWxCxK", value_parser = shape::parse_convolution, conflicts_with_all = ["x", "dy"])]
    shape: Option<[usize; 5]>,
    /// The seed of the random data
    #[arg(long, default_value_t = 0, conflicts_with_all = ["x", "dy"])]
    seed: u64,
    #[command(flatten)]
    convolution: ConvolutionFlags,
    #[command(flatten)]
    precision: PrecisionFlags,
    #[command(flatten)]
    recipe: RecipeFlag,
    /// The scale that multiplies X, in place of any scale stored with it
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = finite)]
    scale_a: Option<f32>,
    /// The scale that multiplies DY, in place of any scale stored with it
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = finite)]
    scale_b: Option<f32>,
    /// Add to this existing gradient, [K,R,S,C/groups]
    #[arg(long, value_name = "TENSOR")]
    c: Option<PathBuf>,
    /// Use this variant instead of the selector's choice
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Split-K: divide the reduction over pixels into at most this many K-splits
    #[arg(long, value_name = "PARTS", value_parser = clap::value_parser!(u32).range(1..))]
    split: Option<u32>,
    /// Compare DW with a direct f64 convolution
    #[arg(long)]
    check: bool,
    /// Write DW[K,R,S,C/groups] to FILE.npy, FILE.npz[:NAME] or FILE.safetensors[:NAME], whose other tensors are kept
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Arguments {
    /// The layer, and the files of X and DY unless those are random.
    fn open(&self) -> Result<(Layer, Option<[TensorFile; 2]>)> {
        match (self.shape, &self.x, &self.dy) {
            (Some(shape), ..) => Ok((self.convolution.with_shape(shape)?, None)),
            (None, Some(x), Some(dy)) => {
                let x = TensorFile::open_operand(x, self.scale_a.map(|_| "--scale-a"))?;
                let dy = TensorFile::open_operand(dy, self.scale_b.map(|_| "--scale-b"))?;
                Ok((self.convolution.with_operands(x.axes(), dy.axes())?, Some([x, dy])))
            }
            _ => bail!("give both --x and --dy, or --shape for random data"),
        }
    }
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let destination = arguments.output.as_deref().map(Destination::new).transpose()?;
    let (layer, mut files) = arguments.open()?;
    let shapes = layer.shapes();
    let mut precision =
        arguments.precision.resolve(NAMES, files.as_ref(), arguments.recipe.recipe, Some(NO_WEIGHTS))?;
    ensure!(!precision.output.is_fp8(), "a gradient has an --out-dtype of f32, f16 or bf16, not {}", precision.output);

    let stored = StoredScales::take(files.as_mut(), [None; 2], &arguments.precision, &mut precision)?;
    let recipe = recipe::of(precision)?;

    let device = global.open_device()?;
    precision.fit(&device, NAMES, shapes)?;
    let estimate =
        Estimate { precision, is_portable: global.portable, is_random: files.is_none(), is_checked: arguments.check };
    device.admit_work(estimate.wgrad(&layer)).context("with its copies, and its channels padded to whole tiles")?;
    let dw = start("--c", arguments.c.as_deref(), precision.output, shapes[2], &device)?;
    let ([x, dy], _) = precision.load(&device, files.as_ref(), [shapes[0], shapes[1]], arguments.seed)?;
    let [stored_x, stored_dy] = stored.load(&device, |_, scales| scales.clone())?.epilogue;
    let scaled = |tensor: Tensor, role, flag, stored: Option<Tensor<f32>>| match recipe {
        Some(recipe) => recipe::images(recipe, &tensor, role),
        None => Ok((tensor, scale_or_one(flag, stored.as_ref(), &device)?)),
    };
    let (x, of_x) = scaled(x, Role::Input, arguments.scale_a, stored_x)?;
    let (dy, of_dy) = scaled(dy, Role::Gradient, arguments.scale_b, stored_dy)?;
    let mut wgrad = ConvWgrad::new(&x, &dy, layer.convolution).accumulation(precision.accumulation);
    wgrad = wgrad.scale_x(&of_x).scale_dy(&of_dy).add_to_output(arguments.c.is_some()).portable(global.portable);
    wgrad = arguments.split.map_or(wgrad, |parts| wgrad.split(parts));
    wgrad = arguments.variant.as_deref().map_or(wgrad, |variant| wgrad.variant(variant));
    let plan = wgrad.plan(&dw)?;
    let check = arguments.check.then(|| WgradCheck::of(&wgrad, &dw)).transpose()?;
    wgrad.launch(&plan, &dw)?;
    device.synchronize()?;

    let check = check.map(|check| if files.is_none() { check.zero_mean() } else { check });
    let report = check.map(|check| check.plan(&plan).check(&dw)).transpose()?;
    let is_saved = save(destination.as_ref().map(|it| (it, &dw)).as_slice(), report.as_ref())?;

    let Convolution { filter, stride, dilation, padding, groups, layout, .. } = layer.convolution;
    let outcome = Outcome {
        equation: layer.equation(precision),
        precision,
        entries: json!({
            "x": shapes[0], "dy": shapes[1], "dw": shapes[2], "layout": layout.to_string(), "filter": filter,
            "stride": stride, "pad": padding.as_flattened(), "dilation": dilation, "groups": groups, "split": plan.split(),
        }),
        plan: plan.into(),
        result: (NAMES[2], &dw),
        destination: destination.as_ref().filter(|_| is_saved),
        report,
        rows: Vec::new(),
    };
    outcome.print(global)
}
