//! Every kernel that comes with the library.

use tilewright_kernels::random::normal;
use tilewright_kernels::slabs::blocks_to_slabs;

use crate::launch::{AnyKernel, for_float};
use crate::ops::stock::{
    block_scaled_variants, gemm_variants, grouped_variants, native_variants, quantized_variants, wgrad_variants,
};
use crate::ops::{conv, gemm, recipe, tiled_scales, weights};
use crate::{Compiled, DType};

const FLOATS: [DType; 5] = [DType::F32, DType::F16, DType::BF16, DType::E4M3, DType::E5M2];

/// Every stock kernel, the GEMM variants first.
pub fn kernels() -> Vec<&'static Compiled> {
    let gemms = [gemm_variants(), grouped_variants(), block_scaled_variants(), quantized_variants(), native_variants()];
    let gemms = gemms.into_iter().flatten().map(|variant| variant.compiled);
    let variants = gemms.chain(wgrad_variants().iter().map(|variant| variant.compiled)).flatten();
    let others = conv::helper_kernels()
        .chain(recipe::quantizing_kernels())
        .chain(tiled_scales::kernels())
        .chain([AnyKernel::of::<blocks_to_slabs>()])
        .chain(FLOATS.into_iter().flat_map(weights::converting_kernels).flatten())
        .chain(gemm::copying_kernels().into_iter().flatten().chain(gemm::padding_kernels()))
        .chain(FLOATS.map(gemm::summing_kernel).into_iter().chain(FLOATS.map(gemm::reduction_kernel)))
        .chain(FLOATS.map(|dtype| for_float!(normal, dtype)));
    let layers = cfg_select! {
        feature = "layers" => tilewright_kernels::transformer::kernels(),
        _ => [],
    };
    variants.chain(others.flat_map(AnyKernel::modules)).chain(layers).collect()
}

/// The version of the rustc that compiled the stock kernels.
pub fn built_with() -> &'static str {
    tilewright_kernels::BUILT_WITH
}
