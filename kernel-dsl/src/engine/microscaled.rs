//! The dense and grouped GEMM kernel for MXFP8, MXFP4 and NVFP4.

use super::dense::{self, scaled_epilogue};
use super::grouping::Grouping;
use super::mainloop::{Loader, mainloop_with};
use crate::epilogue::Epilogue;
use crate::load::microscales::Microscales;
use crate::mma::multiplier::Multiplier;
use crate::mma::tensor_memory::WithIssuer;
pub use crate::narrow_float::e2m1x2;
use crate::packed::Packed;
use crate::pipeline::block::{Block, Consumer};
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

/// The block scales: the parameter that follows the epilogue's arguments, ahead of any groups.
pub type Scales = (Packed<Microscales>,);

/// As [`dense::gemm`], with block scales that the tensor cores apply.
#[inline(always)]
pub fn gemm<T: Tiling, G: Grouping, M: Multiplier<T>, E: Epilogue, A, B>(
    block: Block<T>,
    (a, b, d, scale_a, scale_b): dense::Problem<A, B>,
    arguments: E::Arguments,
    (scales,): Scales,
    groups: G::Groups,
) where
    (A, B): Loader<T>,
{
    let (scheduler, d) = (G::scheduler(&block, groups), Output { is_stored: E::HAS_OUTPUT.into(), ..d });
    let prepare = |consumer: &Consumer<T>| scaled_epilogue::<T, E>(consumer, scale_a, scale_b, arguments);
    mainloop_with(block, scheduler, &(a, b), &WithIssuer(scales), d, |consumer, _| M::zero(consumer), prepare);
}
