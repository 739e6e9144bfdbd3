//! `tilewright gemm`.

mod inputs;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use tilewright::reference::{GemmCheck, Report};
use tilewright::{Accumulation, DType, Gemm, Tensor};

use self::inputs::{InputType, Inputs};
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
    /// What A's values are to be multiplied by
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = scale)]
    scale_a: Option<f32>,
    /// What B's values are to be multiplied by
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = scale)]
    scale_b: Option<f32>,
    /// Use this variant instead of the selector's choice
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Compare D with the f64 reference
    #[arg(long)]
    check: bool,
    /// Write D to FILE.npy or FILE.safetensors[:NAME]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OutputType {
    F32,
    F16,
    Bf16,
}

fn scale(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|scale: &f32| scale.is_finite()).ok_or("a scale is a finite f32, as in 0.25")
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
    };

    let device = global.open_device()?;
    inputs.fit(&device, d_type)?;
    let ([a, b], d) = (inputs.load(&device)?, device.empty(d_type, [m, n])?);
    let [a_scale, b_scale] = [arguments.scale_a, arguments.scale_b].map(|scale| scale.unwrap_or(1.0));
    let scales = [device.upload(&[a_scale], [1])?, device.upload(&[b_scale], [1])?];
    let mut gemm = Gemm::new(&a, &b).accumulation(accumulation).portable(global.portable);
    if arguments.scale_a.or(arguments.scale_b).is_some() {
        gemm = gemm.scales(&scales[0], &scales[1]);
    }
    if let Some(variant) = &arguments.variant {
        gemm = gemm.variant(variant);
    }
    let plan = gemm.plan(&d)?;
    gemm.launch(&plan, &d)?;
    device.synchronize()?;

    let check = GemmCheck::new(&a, &b).scale(f64::from(a_scale) * f64::from(b_scale)).accumulation(accumulation);
    let check = if inputs.is_random() { check.zero_mean() } else { check };
    let report = arguments.check.then(|| check.check(&d)).transpose()?;
    if let Some(destination) = &destination {
        destination.write(&d)?;
    }

    let (card, variant) = (&device.description().name, plan.variant().name);
    let [a_type, b_type] = [a_type, b_type].map(|dtype| if inputs.is_tf32 { "tf32" } else { dtype.name() });
    let written = arguments.output.as_ref().map(|path| path.to_string_lossy());
    if global.json {
        console::print_json(&json!({
            "device": card,
            "m": m, "n": n, "k": k,
            "dtype": a_type, "dtype_b": b_type, "out_dtype": d_type.name(),
            "fast": arguments.fast,
            "variant": variant,
            "workspace_bytes": plan.workspace_bytes(),
            "notes": plan.notes(),
            "check": report.as_ref().map(report_json),
            "output": written,
        }))?;
    } else {
        let mut rows = Vec::new();
        let mut say = |label: &str, value: String| rows.push([label.to_owned(), value]);
        say("product", format!("D[{m}, {n}] {d_type} = A[{m}, {k}] {a_type} x B[{k}, {n}] {b_type}"));
        say("device", card.clone());
        say("variant", variant.to_owned());
        plan.notes().into_iter().for_each(|note| say("note", note));
        match written {
            Some(path) => say("wrote", path.into_owned()),
            None => {
                corner(&d)?.into_iter().enumerate().for_each(|(row, line)| say(if row == 0 { "D" } else { "" }, line))
            }
        }
        report.iter().for_each(|report| say("check", report.to_string()));
        console::print_table(&rows)?;
    }
    Ok(if report.is_none_or(|report| report.passed) { Verdict::Passed } else { Verdict::CheckFailed })
}

/// The first rows and columns of a matrix, as lines of text.
fn corner(matrix: &Tensor) -> Result<Vec<String>> {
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
        "worst": report.worst.map(|worst| json!({
            "row": worst.row, "col": worst.col, "found": worst.found, "expected": worst.expected,
            "error": worst.error, "bound": worst.bound,
        })),
    })
}
