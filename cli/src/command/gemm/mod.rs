//! `tilewright gemm`.

mod inputs;
mod options;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use tilewright::reference::{GemmCheck, Report};
use tilewright::{Accumulation, DType, Gemm, Tensor};

use self::inputs::{InputType, Inputs};
use self::options::{Flags, Options};
use crate::tensor_file::Destination;
use crate::{Global, Verdict, console, shape};

#[derive(clap::Args)]
pub struct Arguments {
    /// A[M,K], as FILE.npy or FILE.safetensors[:NAME]
    #[arg(long, value_name = "TENSOR")]
    a: Option<PathBuf>,
    /// B[K,N], likewise
    #[arg(long, value_name = "TENSOR")]
    b: Option<PathBuf>,
    /// A is held as [K,M]
    #[arg(long)]
    transpose_a: bool,
    /// B is held as [N,K], as the weight of a linear layer is
    #[arg(long)]
    transpose_b: bool,
    /// Multiply standard normal data of this size instead of files
    #[arg(long, value_name = "MxNxK", value_parser = shape::parse, conflicts_with_all = ["a", "b"])]
    shape: Option<[usize; 3]>,
    /// Multiply this many pairs of such matrices
    #[arg(long, value_name = "COUNT", conflicts_with_all = ["a", "b"])]
    batch: Option<usize>,
    /// The seed of that data
    #[arg(long, default_value_t = 0, conflicts_with_all = ["a", "b"])]
    seed: u64,
    /// Round the inputs to this type, unscaled [default: a file's own, or bf16]
    #[arg(long)]
    dtype: Option<InputType>,
    /// The type of B alone, to mix e4m3 and e5m2
    #[arg(long, value_name = "DTYPE")]
    dtype_b: Option<InputType>,
    /// The type of D
    #[arg(long, value_name = "DTYPE", default_value = "f32")]
    out_dtype: OutputType,
    /// Leave 8-bit sums in the tensor cores: faster, and less accurate as K grows
    #[arg(long)]
    fast: bool,
    /// Use this variant instead of the selector's choice
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Cut the tiles of the last wave into at most this many parts along K
    #[arg(long, value_name = "PARTS", value_parser = clap::value_parser!(u32).range(1..))]
    split: Option<u32>,
    /// Whether the kernel computes the transposed product
    #[arg(long, value_name = "BOOL")]
    swap: Option<bool>,
    /// Compare D with the f64 reference
    #[arg(long)]
    check: bool,
    /// Write D to FILE.npy or FILE.safetensors[:NAME]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: Flags,
}

#[derive(Clone, Copy, ValueEnum)]
enum OutputType {
    F32,
    F16,
    Bf16,
    E4m3,
    E5m2,
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let destination = arguments.output.as_deref().map(Destination::new).transpose()?;
    let inputs = Inputs::open(arguments)?;
    let ([m, n, k], [a_type, b_type]) = (inputs.shape, inputs.dtypes);
    ensure!(!arguments.fast || a_type.is_fp8(), "--fast is for e4m3 and e5m2; {a_type} always sums in f32");
    let accumulation = match (arguments.fast, inputs.is_tf32) {
        (true, _) => Accumulation::Fast,
        (_, true) => Accumulation::Tf32,
        _ => Accumulation::Promoted,
    };
    let d_type = match arguments.out_dtype {
        OutputType::F32 => DType::F32,
        OutputType::F16 => DType::F16,
        OutputType::Bf16 => DType::BF16,
        OutputType::E4m3 => DType::E4M3,
        OutputType::E5m2 => DType::E5M2,
    };

    let device = global.open_device()?;
    inputs.fit(&device, d_type)?;
    let ([a, b], d) = (inputs.load(&device)?, device.empty(d_type, inputs.batched([m, n]))?);
    let options = Options::load(&arguments.options, &device)?;
    let mut gemm = options.apply(Gemm::new(&a, &b).accumulation(accumulation).portable(global.portable));
    gemm = arguments.split.map_or(gemm, |parts| gemm.split(parts));
    gemm = arguments.swap.map_or(gemm, |swap| gemm.swap_operands(swap));
    if let Some(variant) = &arguments.variant {
        gemm = gemm.variant(variant);
    }
    let plan = gemm.plan(&d)?;
    let check = arguments.check.then(|| GemmCheck::of(&gemm)).transpose()?;
    gemm.launch(&plan, &d)?;
    device.synchronize()?;

    let check = check.map(|check| if inputs.is_random() { check.zero_mean() } else { check });
    let (report, amax) = (check.map(|check| check.check(&d)).transpose()?, options.amax()?);
    if let Some(destination) = &destination {
        destination.write(&d)?;
    }

    let (card, variant) = (&device.description().name, plan.variant().name);
    let [a_type, b_type] = [a_type, b_type].map(|dtype| if inputs.is_tf32 { "tf32" } else { dtype.name() });
    let written = arguments.output.as_ref().map(|path| path.to_string_lossy());
    if global.json {
        console::print_json(&json!({
            "device": card,
            "m": m, "n": n, "k": k, "batch": inputs.batch,
            "dtype": a_type, "dtype_b": b_type, "out_dtype": d_type.name(),
            "fast": arguments.fast,
            "variant": variant,
            "workspace_bytes": plan.workspace_bytes(),
            "notes": plan.notes(),
            "amax": amax,
            "check": report.as_ref().map(report_json),
            "output": written,
        }))?;
    } else {
        let mut rows = Vec::new();
        let mut say = |label: &str, value: String| rows.push([label.to_owned(), value]);
        say("product", format!("D{:?} {d_type} = A{:?} {a_type} x B{:?} {b_type}", d.shape(), a.shape(), b.shape()));
        say("device", card.clone());
        say("variant", variant.to_owned());
        plan.notes().into_iter().for_each(|note| say("note", note));
        match written {
            Some(path) => say("wrote", path.into_owned()),
            None => {
                corner(&d)?.into_iter().enumerate().for_each(|(row, line)| say(if row == 0 { "D" } else { "" }, line))
            }
        }
        amax.iter().for_each(|amax| say("amax", amax.to_string()));
        report.iter().for_each(|report| say("check", report.to_string()));
        console::print_table(&rows)?;
    }
    Ok(if report.is_none_or(|report| report.passed) { Verdict::Passed } else { Verdict::CheckFailed })
}

/// The first rows and columns of a matrix, or of the first in a batch, as lines of text.
fn corner(matrix: &Tensor) -> Result<Vec<String>> {
    let matrix = match *matrix.shape() {
        [0, _, _] => return Ok(Vec::new()),
        [_, m, n] => &matrix.narrow(0, ..1)?.reshape([m, n])?,
        _ => matrix,
    };
    let (m, n) = (matrix.shape()[0], matrix.shape()[1]);
    let (rows, cols) = (m.min(4), n.min(6));
    let values = matrix.narrow(0, ..rows)?.narrow(1, ..cols)?.to_f64()?;
    let cell = |value: &f64| match value.abs() {
        0.0 | 1e-2..1e6 => format!("{value:>12.4} "),
        _ => format!("{value:>12.4e} "),
    };
    let line = |row: &[f64]| row.iter().map(cell).chain((cols < n).then(|| " ...".to_owned())).collect();
    let more = (rows < m && cols > 0).then(|| format!("{:>12}", "..."));
    Ok(values.chunks(cols.max(1)).map(line).chain(more).collect())
}

fn report_json(report: &Report) -> Value {
    json!({
        "passed": report.passed,
        "checked": report.checked,
        "total": report.total,
        "failed": report.failed,
        "rms_relative_error": report.rms_relative_error,
        "rms_limit": report.rms_limit,
        "amax_passed": report.amax_passed,
        "worst": report.worst.map(|worst| json!({
            "batch": worst.batch, "row": worst.row, "col": worst.col, "found": worst.found, "expected": worst.expected,
            "error": worst.error, "bound": worst.bound,
        })),
    })
}
