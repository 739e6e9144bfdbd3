//! Compiles the kernels. Each file is a crate of its own on the device, so an edit leaves the others cached.

const TIMED: &[&str] = &[
    "softmax",
    "rms_norm",
    "swiglu",
    "log_sum_exp",
    "fp8_output",
    "gathered_experts",
    "lora",
    "int8",
    "conv",
    "local_attention",
];
const OTHERS: &[&str] = &[
    "rms_norm_backward",
    "cross_entropy",
    "rotary",
    "transpose",
    "column_sums",
    "histogram",
    "swiglu_backward",
    "scattered_experts",
];

fn main() -> Result<(), tilewright_codegen::Error> {
    for file in TIMED.iter().chain(if cfg!(feature = "all") { OTHERS } else { &[] }) {
        // The folder `prebuilt` exists only in a package.
        tilewright_codegen::Builder::new(format!("src/kernels/{file}.rs")).prebuilt("prebuilt").build()?;
    }
    Ok(())
}
