//! The list of a transformer's kernels.

use tilewright_dsl::attention::AttentionFamily;
use tilewright_dsl::descriptor::Compiled;
use tilewright_dsl::{GemmFamily, Kernel};

use crate::attention::Attention;
use crate::gemm::mlp::{FusedGelu, FusedGeluGradient};
use crate::layers::{activation, adamw, embedding, loss, norm, rotary, scale, sums};

/// The compiled code of each transformer kernel that was built for the device.
pub fn kernels() -> impl Iterator<Item = &'static Compiled> {
    macro_rules! compiled {
        ($($kernel:ty),* $(,)?) => { [$(<$kernel>::modules()),*] };
    }
    let others = compiled![
        activation::swiglu,
        activation::swiglu_gradient,
        activation::gelu,
        activation::gelu_gradient,
        adamw::adamw,
        scale::round_scaled,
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
    let attention = Attention::variants().iter().flat_map(|variant| variant.compiled).flatten();
    gemms.filter_map(|variant| variant.compiled).chain(attention).chain(others.into_iter().flatten().flatten())
}
