//! Compiles the stock kernels. Each file is a crate of its own on the device, so an edit leaves the others cached.

use tilewright_codegen::{Arch, Builder};

const DENSE: &[&str] = &["dense/bf16", "dense/f16", "dense/fp8", "dense/f32", "dense/portable"];
const GROUPED: &[&str] = &["grouped/bf16", "grouped/f16", "grouped/fp8", "grouped/portable"];
const SCALED: &[&str] = &["scaled/dense", "scaled/grouped"];
const WGRAD: &[&str] = &["wgrad/half", "wgrad/fp8", "wgrad/portable"];
const PER_THREAD: &[&str] = &["column_sums", "random", "repack", "sum_planes", "transpose"];

fn main() -> Result<(), tilewright_codegen::Error> {
    let wanted = [
        (PER_THREAD, true),
        (DENSE, cfg!(feature = "dense")),
        (GROUPED, cfg!(feature = "grouped")),
        (SCALED, cfg!(feature = "scaled")),
        (WGRAD, cfg!(feature = "wgrad")),
        (&["mlp"], cfg!(feature = "layers")),
    ];
    for file in wanted.into_iter().filter(|&(_, is_wanted)| is_wanted).flat_map(|(files, _)| files) {
        Builder::new(format!("src/{file}.rs")).build()?;
    }
    if cfg!(feature = "layers") {
        Builder::new("src/layers/mod.rs").unroll(true).build()?;
    }
    let compiled_twice = [
        ("around_wgrad", cfg!(feature = "wgrad")),
        ("quantize", cfg!(feature = "recipes")),
        ("attention", cfg!(feature = "layers")),
    ];
    for (folder, _) in compiled_twice.into_iter().filter(|&(_, is_wanted)| is_wanted) {
        for (file, arch) in [("portable", Arch::Sm80), ("hopper", Arch::Sm90a)] {
            Builder::new(format!("src/{folder}/{file}.rs")).arch(arch).unroll(true).build()?;
        }
    }
    Ok(())
}
