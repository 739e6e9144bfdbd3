//! Dense and grouped GEMMs with the tensor-core instructions of Ada and of both Blackwells.
//!
//! They have run only on the simulator. Their tiles are the usual ones of CUTLASS and DeepGEMM, and not measured choices.

mod sm100a;
mod sm120a;
mod sm89;

use tilewright_dsl::GemmFamily;
use tilewright_dsl::descriptor::GemmVariant;

/// The variants for every architecture and precision.
pub fn variants() -> impl Iterator<Item = &'static GemmVariant> {
    let dense = [sm89::Dense::variants(), sm100a::Dense::variants(), sm120a::Dense::variants()];
    let grouped = [sm89::Grouped::variants(), sm100a::Grouped::variants(), sm120a::Grouped::variants()];
    dense.into_iter().chain(grouped).flatten()
}
