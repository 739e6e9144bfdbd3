//! The list of a transformer's kernels.

use tilewright_dsl::descriptor::{Arch, Compiled};
use tilewright_dsl::{GemmFamily, Kernel};

use crate::attention::{forward, keys, queries};
use crate::gemm::mlp::{FusedGelu, FusedGeluGradient};
use crate::layers::{activation, adamw, copy, deltas, embedding, loss, norm, rotary, sums};

// Each file of kernels is a crate of its own on the device, so the two cannot share one constant.
const _: () = assert!(deltas::GROUP_ROWS == crate::attention::job::STATISTICS_ROWS);

/// The compiled code of each transformer kernel, or `None` for a kernel that was not built for the device.
pub fn kernels() -> impl Iterator<Item = Option<&'static Compiled>> {
    macro_rules! compiled {
        ($arch:expr; $($kernel:ty),* $(,)?) => { [$(<$kernel>::compiled_for($arch)),*] };
    }
    let attention = [Arch::Sm90a, Arch::Sm80].map(|arch| {
        compiled![
            arch;
            forward::attend<64>,
            forward::attend<128>,
            queries::query_gradients<64>,
            queries::query_gradients<128>,
            keys::key_gradients<64>,
            keys::key_gradients<128>,
        ]
    });
    let others = compiled![
        Arch::Sm80;
        activation::swiglu,
        activation::swiglu_gradient,
        activation::gelu,
        activation::gelu_gradient,
        adamw::adamw,
        copy::copy_view,
        copy::round_scaled,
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
    gemms.map(|variant| variant.compiled).chain(attention.into_iter().flatten()).chain(others)
}
