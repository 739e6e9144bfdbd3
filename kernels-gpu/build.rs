//! Compiles the stock kernels. Each file is a crate of its own on the device, so an edit leaves the others cached.

const FILES: &[&str] = &[
    "src/dense/bf16.rs",
    "src/dense/f16.rs",
    "src/dense/fp8.rs",
    "src/dense/f32.rs",
    "src/dense/portable.rs",
    "src/grouped/bf16.rs",
    "src/grouped/f16.rs",
    "src/grouped/fp8.rs",
    "src/grouped/portable.rs",
    "src/column_sums.rs",
    "src/random.rs",
    "src/repack.rs",
    "src/sum_planes.rs",
    "src/transpose.rs",
];

fn main() -> Result<(), tilewright_codegen::Error> {
    for file in FILES {
        tilewright_codegen::Builder::new(file).build()?;
    }
    Ok(())
}
