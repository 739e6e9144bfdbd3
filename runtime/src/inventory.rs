//! Every kernel that comes with the library.

use tilewright_dsl::Kernel;
use tilewright_kernels::column_sums::column_sums;
use tilewright_kernels::random::normal;
use tilewright_kernels::reduce_split_k::reduce_split_k;
use tilewright_kernels::repack::repack;
use tilewright_kernels::slabs::{blocks_to_slabs, decode_slabs, values_to_blocks};
use tilewright_kernels::transpose::{transpose_bytes, transpose_groups};

use crate::ops::stock::{block_scaled_variants, gemm_variants, grouped_variants, quantized_variants, wgrad_variants};
use crate::ops::{conv, recipe};
use crate::{Compiled, bf16, e4m3, e5m2, f16};

/// The code of a generic `#[kernel]`, for each of these types.
macro_rules! instances {
    ($kernel:ident: $($element:ty),*) => { [$(<$kernel<$element>>::compiled()),*] };
}

/// Every stock kernel, the GEMM variants first.
pub fn kernels() -> Vec<&'static Compiled> {
    let others = [
        &[blocks_to_slabs::compiled()][..],
        &instances!(decode_slabs: f32, f16, bf16),
        &instances!(values_to_blocks: f32, f16, bf16),
        &instances!(repack: u8, u16, u32),
        &[transpose_bytes::compiled()],
        &instances!(transpose_groups: u8, u32),
        &instances!(column_sums: f32, f16, bf16, e4m3, e5m2),
        &instances!(reduce_split_k: f32, f16, bf16, e4m3, e5m2),
        &instances!(normal: f32, f16, bf16, e4m3, e5m2),
    ]
    .concat();
    let products = [gemm_variants(), grouped_variants(), block_scaled_variants(), quantized_variants()];
    let products = products.into_iter().flatten().map(|variant| variant.compiled);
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
