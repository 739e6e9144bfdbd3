//! Every kernel that comes with the library.

use tilewright_dsl::Kernel;
use tilewright_kernels::column_sums::column_sums;
use tilewright_kernels::random::normal;
use tilewright_kernels::reduce_split_k::reduce_split_k;
use tilewright_kernels::repack::repack;
use tilewright_kernels::transpose::{transpose_bytes, transpose_groups};

use crate::ops::stock::{block_scaled_variants, gemm_variants, grouped_variants, quantized_variants, wgrad_variants};
use crate::ops::{conv, recipe, weights};
use crate::{Compiled, bf16, e4m3, e5m2, f16};

/// Every stock kernel, the variants of the products first.
pub fn kernels() -> Vec<&'static Compiled> {
    let others = [
        <repack<u8>>::compiled(),
        <repack<u16>>::compiled(),
        <repack<u32>>::compiled(),
        transpose_bytes::compiled(),
        <transpose_groups<u8>>::compiled(),
        <transpose_groups<u32>>::compiled(),
        <column_sums<f32>>::compiled(),
        <column_sums<f16>>::compiled(),
        <column_sums<bf16>>::compiled(),
        <column_sums<e4m3>>::compiled(),
        <column_sums<e5m2>>::compiled(),
        <reduce_split_k<f32>>::compiled(),
        <reduce_split_k<f16>>::compiled(),
        <reduce_split_k<bf16>>::compiled(),
        <reduce_split_k<e4m3>>::compiled(),
        <reduce_split_k<e5m2>>::compiled(),
        <normal<f32>>::compiled(),
        <normal<f16>>::compiled(),
        <normal<bf16>>::compiled(),
        <normal<e4m3>>::compiled(),
        <normal<e5m2>>::compiled(),
    ];
    let products = [gemm_variants(), grouped_variants(), block_scaled_variants(), quantized_variants()];
    let products = products.into_iter().flatten().map(|variant| variant.compiled);
    let others = weights::kernels().into_iter().chain(others);
    let gradients = wgrad_variants().iter().map(|variant| variant.compiled).chain(conv::helper_kernels());
    let layers = cfg_select! {
        feature = "layers" => tilewright_kernels::transformer::kernels(),
        _ => [],
    };
    products.chain(gradients).chain(recipe::quantizing_kernels()).chain(layers).chain(others).flatten().collect()
}

/// The version of the rustc that compiled the stock kernels.
pub fn built_with() -> &'static str {
    tilewright_kernels::BUILT_WITH
}
