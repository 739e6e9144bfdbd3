//! The list of a transformer's kernels.

use tilewright_dsl::attention::AttentionFamily;
use tilewright_dsl::descriptor::Compiled;
use tilewright_dsl::{GemmFamily, Kernel};

use crate::attention::Attention;
use crate::gemm::mlp::{FusedGelu, FusedGeluGradient};
use crate::layers::{adamw, embedding, gelu, loss, norm, rotary, routing, scale, sums, swiglu};
use crate::{decoding, random};

/// The compiled code of each transformer kernel that was built for the device.
pub fn kernels() -> impl Iterator<Item = &'static Compiled> {
    macro_rules! compiled {
        ($($kernel:ty),* $(,)?) => { [$(<$kernel>::modules()),*] };
    }
    let others = compiled![
        swiglu::swiglu,
        swiglu::swiglu_gradient,
        swiglu::sum_parts_by_choice,
        gelu::gelu,
        gelu::gelu_gradient,
        adamw::adamw,
        scale::round_scaled,
        embedding::embed,
        embedding::embed_gradient,
        routing::permute,
        routing::combine,
        routing::choose,
        routing::choose_gradient,
        routing::count_choices,
        routing::place_choices,
        loss::cross_entropy,
        norm::normalize,
        norm::normalize_gradient,
        rotary::rotate,
        rotary::rotate_by_tables,
        sums::sum_rows,
        sums::add_parts,
        decoding::add_and_normalize,
        decoding::place_heads,
        decoding::attend<64>,
        decoding::attend<128>,
        decoding::attend<256>,
        decoding::merge_splits,
        random::sample,
    ];
    let gemms = FusedGelu::variants().iter().chain(FusedGeluGradient::variants());
    let attention = Attention::variants().iter().flat_map(|variant| variant.compiled).flatten();
    gemms.filter_map(|variant| variant.compiled).chain(attention).chain(others.into_iter().flatten().flatten())
}
