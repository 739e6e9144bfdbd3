//! The list of a transformer's kernels.

use tilewright_dsl::descriptor::Compiled;
use tilewright_dsl::{GemmFamily, Kernel};

use crate::attention::{forward, keys, queries};
use crate::gemm::mlp::{FusedGelu, FusedGeluGradient};
use crate::layers::{activation, adamw, deltas, embedding, loss, norm, rotary, scale, sums};

// Each file of kernels is a crate of its own on the device, so the two cannot share one constant.
const _: () = assert!(deltas::GROUP_ROWS == crate::attention::job::STATISTICS_ROWS);

/// The compiled code of each transformer kernel that was built for the device.
pub fn kernels() -> impl Iterator<Item = &'static Compiled> {
    macro_rules! compiled {
        ($($kernel:ty),* $(,)?) => { [$(<$kernel>::modules()),*] };
    }
    let others = compiled![
        forward::attend<64>,
        forward::attend<128>,
        queries::query_gradients<64>,
        queries::query_gradients<128>,
        keys::key_gradients<64>,
        keys::key_gradients<128>,
        activation::swiglu,
        activation::swiglu_gradient,
        activation::gelu,
        activation::gelu_gradient,
        adamw::adamw,
        scale::round_scaled,
        deltas::attention_statistics,
        embedding::embed,
        embedding::embed_gradient,
        loss::cross_entropy,
        norm::normalize,
        norm::normalize_gradient,
        rotary::rotate,
        sums::sum_rows,
        sums::add_parts,
    ];
    let gemms = FusedGelu::variants().iter().chain(FusedGeluGradient::variants());
    gemms.filter_map(|variant| variant.compiled).chain(others.into_iter().flatten().flatten())
}
