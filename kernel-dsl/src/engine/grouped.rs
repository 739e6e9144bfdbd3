//! The kernels behind `grouped_gemm!`: the dense one, in another order of work.

use super::dense::{Problem, product};
use crate::Operand;
use crate::epilogue::Epilogue;
use crate::tile::{Block, Groups, Layout, Lhs, Multiplier, Multiplies, Rhs, Tiling};

/// D\[rows of g\] = epilogue(A\[rows of g\] B\[g\]).
#[inline(always)]
pub fn along_m<T: Tiling, M: Multiplier<T>, E: Epilogue, A: Operand, LA: Layout, B: Operand, LB: Layout>(
    block: Block<T>,
    problem: Problem<A, LA, B, LB>,
    arguments: E::Arguments,
    (groups,): (Groups,),
) where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    let scheduler = block.along_m(groups);
    product::<T, M, E, A, LA, B, LB>(block, scheduler, problem, arguments);
}

/// D\[g\] = epilogue(A\[columns of g\] B\[rows of g\]).
#[inline(always)]
pub fn along_k<T: Tiling, M: Multiplier<T>, E: Epilogue, A: Operand, LA: Layout, B: Operand, LB: Layout>(
    block: Block<T>,
    problem: Problem<A, LA, B, LB>,
    arguments: E::Arguments,
    (groups,): (Groups,),
) where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    let scheduler = block.along_k::<A>(groups);
    product::<T, M, E, A, LA, B, LB>(block, scheduler, problem, arguments);
}
