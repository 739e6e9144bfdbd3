//! Compiles the stock kernels. Each file is a crate of its own on the device, so an edit leaves the others cached.

use tilewright_codegen::Builder;

/// Whether a cargo feature is on, a folder of `src`, and the files in it that the feature needs.
type Files = (bool, &'static str, &'static [&'static str]);

const PLAIN: &[Files] = &[
    (true, "", &["random"]),
    (cfg!(feature = "dense"), "gemm/dense/", &["half", "fp8", "f32", "portable"]),
    (cfg!(feature = "grouped"), "gemm/grouped/", &["half", "fp8", "portable"]),
    (cfg!(feature = "scaled"), "gemm/scaled/", &["dense", "grouped"]),
    (cfg!(feature = "native"), "gemm/native/", &["sm89", "sm100a", "sm120a"]),
    (cfg!(feature = "weights"), "gemm/weights/", &["dense", "grouped", "other_formats"]),
    (cfg!(feature = "wgrad"), "conv/wgrad/", &["half", "fp8", "portable"]),
    (cfg!(feature = "layers"), "", &["attention", "gemm/mlp"]),
];

/// Files whose per-thread kernels need [`Builder::unroll`] to keep their parameters and arrays in registers.
const UNROLLED: &[Files] = &[
    (true, "gemm/", &["column_sums", "repack", "reduce_split_k", "tiled_scales", "transpose"]),
    (cfg!(feature = "weights"), "gemm/", &["slabs"]),
    // A user's own `conv_wgrad!` needs these, with or without the stock variants.
    (true, "conv/", &["pack", "sum/mod"]),
    (cfg!(feature = "recipes"), "quantize/", &["mod"]),
    (cfg!(feature = "layers"), "", &["layers/mod", "decoding"]),
];

fn main() -> Result<(), tilewright_codegen::Error> {
    for (list, unrolls) in [(PLAIN, false), (UNROLLED, true)] {
        for (_, folder, files) in list.iter().filter(|(is_on, ..)| *is_on) {
            for file in *files {
                // The folder `prebuilt` exists only in a package.
                Builder::new(format!("src/{folder}{file}.rs")).unroll(unrolls).prebuilt("prebuilt").build()?;
            }
        }
    }
    Ok(())
}
