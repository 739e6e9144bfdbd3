//! `tilewright grouped`.

mod options;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tilewright::GroupAxis;
use tilewright::recipe::{Pass, Recipe};
use tilewright::reference::GroupedCheck;

use self::options::{Flags, Options};
use crate::estimate::Estimate;
use crate::groups::{GroupFlags, Groups, pass};
use crate::outcome::{Outcome, save};
use crate::precision::{PrecisionFlags, RecipeFlag, StoredScales};
use crate::shape::{self, OpenShape};
use crate::tensor_file::{Destination, TensorFile};
use crate::{Global, Verdict, console, recipe};

#[derive(clap::Args)]
#[command(mut_arg("pass", |pass| pass.required(true)))]
pub struct Arguments {
    #[command(flatten)]
    groups: GroupFlags,
    /// X[T,K], or X[G,R,K] for the masked form, as FILE.npy, FILE.npz[:NAME], FILE.safetensors[:NAME], FILE.gguf:NAME or MODEL_FOLDER:NAME
    #[arg(long, value_name = "TENSOR")]
    x: Option<PathBuf>,
    /// W[G,N,K], in any format that --x takes
    #[arg(long, value_name = "TENSOR")]
    w: Option<PathBuf>,
    /// DY[T,N], in any format that --x takes
    #[arg(long, value_name = "TENSOR")]
    dy: Option<PathBuf>,
    /// Multiply standard normal data instead of files. T, or R if masked, is by default the least that holds the groups
    #[arg(long, value_name = "[Tx]NxK", value_parser = shape::parse_open, conflicts_with_all = ["x", "w", "dy"])]
    shape: Option<OpenShape>,
    /// The seed of the random data
    #[arg(long, default_value_t = 0, conflicts_with_all = ["x", "w", "dy"])]
    seed: u64,
    #[command(flatten)]
    precision: PrecisionFlags,
    #[command(flatten)]
    recipe: RecipeFlag,
    /// Use this variant instead of the selector's choice
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Split-K: divide each tile of the last wave into at most this many splits of the reduction axis
    #[arg(long, value_name = "PARTS", value_parser = clap::value_parser!(u32).range(1..))]
    split: Option<u32>,
    /// Compare the results with the f64 reference
    #[arg(long)]
    check: bool,
    /// Write the result to FILE.npy, FILE.npz[:NAME] or FILE.safetensors[:NAME], whose other tensors are kept
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: Flags,
}

impl Arguments {
    fn given(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        [("X", &self.x), ("W", &self.w), ("DY", &self.dy)]
            .into_iter()
            .filter_map(|(name, it)| Some((name, it.as_ref()?)))
    }

    /// The groups, and the files of the two operands unless those are random.
    fn open(&self, pass: Pass) -> Result<(Groups, Option<[TensorFile; 2]>)> {
        if let Some(shape) = self.shape {
            return Ok((self.groups.with_shape(shape)?, None));
        }
        let [first, second, _] = pass::tensors(pass);
        let [Some(a), Some(b)] = [first, second].map(|name| self.given().find(|it| it.0 == name)) else {
            let [first, second] = [first, second].map(str::to_lowercase);
            bail!("--pass {} takes both --{first} and --{second}, or --shape for random data", pass.name());
        };
        let [of_a, of_b] = self.options.scales.given();
        let open = |path, scale_flag| TensorFile::open_operand(path, scale_flag)?.up_to_batch();
        let files = [open(a.1, of_a)?, open(b.1, of_b)?];
        Ok((self.groups.with_files(&files)?, Some(files)))
    }

    fn tell_what_is_unused(&self, groups: &Groups) {
        let (names, pass, spare) = (pass::tensors(groups.pass), groups.pass.name(), groups.used_rows()..groups.rows);
        for (name, _) in self.given().filter(|(name, _)| !names.contains(name)) {
            console::tell(format_args!("note: --{} is ignored, as --pass {pass} takes no {name}", name.to_lowercase()));
        }
        if !groups.is_masked && !spare.is_empty() {
            let fate = if groups.pass == Pass::Wgrad { "add nothing to" } else { "are zero in" };
            console::tell(format_args!(
                "note: the sizes sum to {} of {} rows; the remaining {} {fate} {}",
                spare.start,
                spare.end,
                spare.len(),
                names[2]
            ));
        }
    }
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let pass = arguments.groups.pass.context("give --pass")?;
    arguments.options.check(pass)?;
    let destination = arguments.output.as_deref().map(Destination::new).transpose()?;
    let bias_destination = arguments.options.bias_gradient.as_deref().map(Destination::new).transpose()?;
    if let (Some(first), Some(second)) = (&destination, &bias_destination) {
        ensure!(!first.shares_file_with(second), "-o {first} and --bias-gradient {second} are one file; name two");
    }
    let (groups, mut files) = arguments.open(pass)?;
    let (names, shapes) = (pass::tensors(pass), groups.shapes());
    let shapes = shapes.each_ref().map(Vec::as_slice);
    let obstacle = arguments.recipe.obstacle().or(groups.weights_obstacle());
    let mut precision = arguments.precision.resolve(names, files.as_ref(), arguments.recipe.recipe, obstacle)?;
    let stored = StoredScales::take(files.as_mut(), groups.summed_axes(), &arguments.precision, &mut precision)?;
    let recipe = recipe::of(precision)?;
    precision.accumulation = recipe.map_or(precision.accumulation, |recipe| recipe.accumulation(pass));
    if let (Pass::Wgrad, Some(Recipe::Nvfp4(_))) = (pass, recipe) {
        for (at, size) in groups.sizes.iter().enumerate() {
            ensure!(size % 16 == 0, "group {at} has {size} rows, but nvfp4's wgrad needs a multiple of 16; pad it");
        }
    }
    ensure!(
        recipe.is_none() || bias_destination.is_none(),
        "--bias-gradient sums DY unquantised; run it without --recipe"
    );

    let device = global.open_device()?;
    precision.fit(&device, names, shapes)?;
    let estimate =
        Estimate { precision, is_portable: global.portable, is_random: files.is_none(), is_checked: arguments.check };
    device.admit_work(estimate.grouped(&groups)).context("with each group padded to whole tiles")?;
    let stored = stored.load(&device, |operand, scales| groups.orient_one(operand, scales))?;
    let options = Options::load(&arguments.options, &groups, &stored.epilogue, &device)?;
    let result = arguments.options.start_result(&groups, precision.output, &device)?;
    let (operands, weights) = precision.load(&device, files.as_ref(), [shapes[0], shapes[1]], arguments.seed)?;
    let operands = groups.orient(operands);
    let sizes = device.upload(&groups.sizes, [groups.sizes.len()])?;
    let axis = Some(if pass == Pass::Wgrad { GroupAxis::K } else { GroupAxis::M });
    let factors = recipe.map(|it| recipe::factors(it, pass, operands.each_ref(), axis, global.portable)).transpose()?;
    let mut gemm = groups
        .gemm(factors.as_ref().map_or(&operands, |it| &it.operands), weights.as_ref(), &sizes)
        .accumulation(precision.accumulation)
        .portable(global.portable);
    gemm = options.apply(arguments.split.map_or(gemm, |parts| gemm.split(parts)));
    gemm = stored.blocks.as_ref().map_or(gemm, |[a, b]| gemm.block_scales(a, b));
    gemm = factors.as_ref().map_or(gemm, |factors| factors.scale_groups(gemm));
    gemm = arguments.variant.as_deref().map_or(gemm, |variant| gemm.variant(variant));
    let plan = gemm.plan(&result)?;
    arguments.tell_what_is_unused(&groups);
    let check = arguments.check.then(|| GroupedCheck::of(&gemm, &result)).transpose()?;
    gemm.launch(&plan, &result)?;
    device.synchronize()?;

    let check = check.map(|check| if files.is_none() { check.zero_mean() } else { check });
    let report = check.map(|check| check.check(&result)).transpose()?;
    let bias_gradient = bias_destination.as_ref().zip(options.bias_gradient.as_ref().map(|it| it.as_any()));
    let outputs: Vec<_> = destination.iter().map(|it| (it, &result)).chain(bias_gradient).collect();
    let is_saved = save(&outputs, report.as_ref())?;

    let bias_file = bias_destination.as_ref().filter(|_| is_saved).map(Destination::to_string);
    let outcome = Outcome {
        equation: groups.equation(precision),
        precision,
        plan: plan.into(),
        result: (names[2], &result),
        destination: destination.as_ref().filter(|_| is_saved),
        report,
        entries: json!({
            "pass": pass.name(), "masked": groups.is_masked, "groups": groups.sizes.len(), "sizes": groups.sizes,
            "rows": groups.rows, "n": groups.n, "k": groups.k, "bias_gradient": bias_file,
        }),
        rows: bias_file.into_iter().map(|file| ("wrote", file)).collect(),
    };
    outcome.print(global)
}
