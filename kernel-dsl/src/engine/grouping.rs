//! The choice of a GEMM's scheduler, as a type: `gemm!` has no groups, and `grouped_gemm!` has them along M or K.

use core::marker::PhantomData;

use crate::element::Multiplicand;
use crate::parameter::Parameters;
use crate::pipeline::block::Block;
use crate::schedule::grouped::{AlongK, AlongM};
use crate::schedule::groups::Groups;
use crate::schedule::work::Scheduler;
use crate::tensor::tiling::Tiling;

/// How a GEMM is divided into groups.
pub trait Grouping {
    /// The kernel parameters that describe the groups. They come last.
    type Groups: Parameters;

    fn scheduler<T: Tiling>(block: &Block<T>, groups: Self::Groups) -> impl Scheduler + use<Self, T>;
}

/// D = A B.
pub struct Ungrouped;

/// D\[rows of g\] = A\[rows of g\] B\[g\].
pub struct GroupsAlongM;

/// D\[g\] = A\[columns of g\] B\[rows of g\], where A's elements are `E`.
pub struct GroupsAlongK<E, const BLOCK_SCALED: bool>(PhantomData<E>);

impl Grouping for Ungrouped {
    type Groups = ();

    #[inline(always)]
    fn scheduler<T: Tiling>(block: &Block<T>, (): ()) -> impl Scheduler + use<T> {
        block.persistent()
    }
}

impl Grouping for GroupsAlongM {
    type Groups = (Groups,);

    #[inline(always)]
    fn scheduler<T: Tiling>(block: &Block<T>, (groups,): (Groups,)) -> impl Scheduler + use<T> {
        AlongM::<T>::new(block.partition, groups)
    }
}

impl<E: Multiplicand, const BLOCK_SCALED: bool> Grouping for GroupsAlongK<E, BLOCK_SCALED> {
    type Groups = (Groups,);

    #[inline(always)]
    fn scheduler<T: Tiling>(block: &Block<T>, (groups,): (Groups,)) -> impl Scheduler + use<E, BLOCK_SCALED, T> {
        AlongK::<T, BLOCK_SCALED>::new::<E>(block.partition, groups)
    }
}
