//! The two kinds of GEMM in a chain, and the ways to run them. An accumulator is readable only after its wait.

use super::band::{Band, Rounded};
use super::mma_sync;
use super::panel::{AsPanel, LINE_BYTES, Panel, STEP};
use super::ring::{Held, sealed};
use super::rows::Rows;
use super::team::{Member, ROWS};
use crate::instruction::special::is_hopper;
use crate::instruction::wgmma::{self, Columns, Descriptor, Inputs, Wgmma, WgmmaOfRegisters};
use crate::instruction::{SharedAddr, hint};
use crate::narrow_float::bf16;

/// The stride between groups of 8 rows of a panel.
const GROUP_BYTES: u32 = 8 * LINE_BYTES;

/// A GEMM that has not been issued yet. A [`Member`] runs it.
#[doc(alias = "GEMM")]
pub trait Product: sealed::Sealed {
    /// The resulting accumulator, or pair of accumulators.
    type Sums;

    /// Makes the compiler compute the GEMM's register inputs here, ahead of the wgmma fence.
    #[doc(hidden)]
    fn pin(&mut self);

    /// # Safety
    ///
    /// The whole warpgroup calls it, once, after a wgmma fence.
    #[doc(hidden)]
    unsafe fn start(&mut self, member: &Member);

    /// # Safety
    ///
    /// The wgmmas that `start` issued have been waited for.
    #[doc(hidden)]
    unsafe fn finish(self) -> Self::Sums;
}

/// A result of work that overlaps a GEMM: a [`Band`], a [`Rows`], or a pair of results.
pub trait Outcome: sealed::Sealed {
    /// Makes the compiler compute the result here. LLVM would otherwise sink the work below the wgmma wait.
    #[doc(hidden)]
    fn pin(&mut self);
}

impl<const COLS: u32> sealed::Sealed for Band<COLS> {}
impl sealed::Sealed for Rows {}

impl<const COLS: u32> Outcome for Band<COLS> {
    #[inline(always)]
    fn pin(&mut self) {
        if const { is_hopper() } {
            wgmma::pin(&mut self.0[..Self::LEN]);
        }
    }
}

impl Outcome for Rows {
    #[inline(always)]
    fn pin(&mut self) {
        wgmma::pin(&mut self.0);
    }
}

impl<R: Outcome, S: Outcome> Outcome for (R, S) {
    #[inline(always)]
    fn pin(&mut self) {
        self.0.pin();
        self.1.pin();
    }
}

/// The GEMM A Bᵀ, where A and B are panels in shared memory.
#[must_use = "nothing is multiplied until a member runs it"]
pub struct Cross<'a, B, const COLS: u32, const DEPTH: u32> {
    a: &'a Held<Panel<ROWS, DEPTH>>,
    b: B,
    sums: Band<COLS>,
}

/// The GEMM C + A B, where C and A are in registers and B is a panel in shared memory.
#[must_use = "nothing is multiplied until a member runs it"]
pub struct Plus<B, const COLS: u32, const DEPTH: u32> {
    a: Rounded<DEPTH>,
    b: B,
    sums: Band<COLS>,
}

impl<const DEPTH: u32> Held<Panel<ROWS, DEPTH>> {
    /// This panel times the transpose of `b`. Each member gets its own rows.
    #[inline(always)]
    pub fn times_transposed<const COLS: u32, B: AsPanel<COLS, DEPTH>>(&self, b: B) -> Cross<'_, B, COLS, DEPTH> {
        Cross { a: self, b, sums: Band([0.0; _]) }
    }
}

impl<const COLS: u32> Band<COLS> {
    /// The GEMM that adds `a` times `b` to this accumulator.
    #[inline(always)]
    pub fn plus<const DEPTH: u32, B: AsPanel<DEPTH, COLS>>(self, a: &Rounded<DEPTH>, b: B) -> Plus<B, COLS, DEPTH> {
        Plus { a: *a, b, sums: self }
    }
}

/// The wgmma operand types of a chain: `bf16`, with an N-major B if `IS_B_ROW_MAJOR`.
struct Bf16Inputs<const IS_B_ROW_MAJOR: bool>;

impl<const IS_B_ROW_MAJOR: bool> Inputs for Bf16Inputs<IS_B_ROW_MAJOR> {
    type A = bf16;
    type B = bf16;
    const TRANSPOSE_A: bool = false;
    const TRANSPOSE_B: bool = IS_B_ROW_MAJOR;
}

/// The wgmma descriptor of K step `step` in a K-major panel of `rows` rows.
#[inline(always)]
fn along_rows(first: SharedAddr, rows: u32, step: u32) -> Descriptor {
    let (boxes, bytes) = (2 * STEP * step / LINE_BYTES, 2 * STEP * step % LINE_BYTES);
    Descriptor::swizzled(first, 16, GROUP_BYTES).offset(boxes * rows * LINE_BYTES + bytes)
}

impl<B, const COLS: u32, const DEPTH: u32> sealed::Sealed for Cross<'_, B, COLS, DEPTH> {}
impl<B, const COLS: u32, const DEPTH: u32> sealed::Sealed for Plus<B, COLS, DEPTH> {}
impl<P, Q> sealed::Sealed for (P, Q) {}

impl<B: AsPanel<COLS, DEPTH>, const COLS: u32, const DEPTH: u32> Product for Cross<'_, B, COLS, DEPTH> {
    type Sums = Band<COLS>;

    #[inline(always)]
    fn pin(&mut self) {
        self.sums.pin();
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn start(&mut self, member: &Member) {
        let (a, b) = (self.a.data, self.b.held().data);
        // SAFETY: both stages are full until `self` is dropped, and the caller's whole warpgroup has fenced.
        unsafe {
            if const { !is_hopper() } {
                return mma_sync::cross::<COLS, DEPTH>(&mut self.sums, member, a, b);
            }
            for step in 0..DEPTH / STEP {
                let (a, b) = (along_rows(a + member.first_row() * LINE_BYTES, ROWS, step), along_rows(b, COLS, step));
                if const { COLS == 64 } {
                    Columns::<64>::multiply::<Bf16Inputs<false>>(&mut self.sums.0, a, b, step > 0);
                } else {
                    Columns::<128>::multiply::<Bf16Inputs<false>>(&mut self.sums.0, a, b, step > 0);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(mut self) -> Band<COLS> {
        self.sums.pin();
        self.sums
    }
}

impl<B: AsPanel<DEPTH, COLS>, const COLS: u32, const DEPTH: u32> Product for Plus<B, COLS, DEPTH> {
    type Sums = Band<COLS>;

    #[inline(always)]
    fn pin(&mut self) {
        self.sums.pin();
        for word in &mut self.a.0[..DEPTH as usize / 4] {
            *word = hint::opaque(*word);
        }
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn start(&mut self, _: &Member) {
        let b = self.b.held().data;
        // SAFETY: the stage is full until `self` is dropped, and the caller's whole warpgroup has fenced.
        unsafe {
            if const { !is_hopper() } {
                return mma_sync::plus(&mut self.sums, &self.a, b);
            }
            for step in 0..DEPTH / STEP {
                let b = Descriptor::swizzled(b, DEPTH * LINE_BYTES, GROUP_BYTES).offset(step * STEP * LINE_BYTES);
                if const { COLS == 64 } {
                    Columns::<64>::multiply_registers::<Bf16Inputs<true>>(&mut self.sums.0, self.a.step(step), b, true);
                } else {
                    Columns::<128>::multiply_registers::<Bf16Inputs<true>>(
                        &mut self.sums.0,
                        self.a.step(step),
                        b,
                        true,
                    );
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(mut self) -> Band<COLS> {
        self.sums.pin();
        self.sums
    }
}

impl<const COLS: u32> Rounded<COLS> {
    #[inline(always)]
    pub(super) fn step(&self, step: u32) -> [u32; 4] {
        let first = 4 * step as usize;
        [self.0[first], self.0[first + 1], self.0[first + 2], self.0[first + 3]]
    }
}

/// Two GEMMs that share one wait.
impl<P: Product, Q: Product> Product for (P, Q) {
    type Sums = (P::Sums, Q::Sums);

    #[inline(always)]
    fn pin(&mut self) {
        self.0.pin();
        self.1.pin();
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn start(&mut self, member: &Member) {
        // SAFETY: the caller's contract covers both GEMMs.
        unsafe {
            self.0.start(member);
            self.1.start(member);
        }
    }

    #[inline(always)]
    unsafe fn finish(self) -> Self::Sums {
        // SAFETY: the caller's contract covers both GEMMs.
        unsafe { (self.0.finish(), self.1.finish()) }
    }
}

impl Member {
    /// Runs a GEMM, or a pair of them, and waits for the result.
    #[inline(always)]
    #[track_caller]
    pub fn run<P: Product>(&self, mut product: P) -> P::Sums {
        product.pin();
        // SAFETY: the whole warpgroup is here, and nothing touches the accumulator before the wait.
        unsafe {
            if const { is_hopper() } {
                wgmma::fence();
            }
            product.start(self);
            if const { is_hopper() } {
                wgmma::commit();
                wgmma::wait::<0>();
            }
            product.finish()
        }
    }

    /// Runs two GEMMs, and calls `work` on the first one's result while the tensor cores compute the second.
    #[inline(always)]
    #[track_caller]
    pub fn overlap<P: Product, Q: Product, R: Outcome>(
        &self,
        first: P,
        second: Q,
        work: impl FnOnce(P::Sums) -> R,
    ) -> (R, Q::Sums) {
        self.overlap_and(first, second, || {}, work)
    }

    /// As [`overlap`](Self::overlap), in ping-pong: the members issue their GEMMs in turn, so that one runs `work`
    /// while the other multiplies. Every member must call it equally often.
    #[inline(always)]
    #[track_caller]
    pub fn overlap_in_turn<P: Product, Q: Product, R: Outcome>(
        &self,
        first: P,
        second: Q,
        work: impl FnOnce(P::Sums) -> R,
    ) -> (R, Q::Sums) {
        self.wait_for_turn();
        self.overlap_and(first, second, || self.pass_turn(), work)
    }

    #[inline(always)]
    #[track_caller]
    fn overlap_and<P: Product, Q: Product, R: Outcome>(
        &self,
        mut first: P,
        mut second: Q,
        once_started: impl FnOnce(),
        work: impl FnOnce(P::Sums) -> R,
    ) -> (R, Q::Sums) {
        if const { !is_hopper() } {
            return (work(self.run(first)), self.run(second));
        }
        first.pin();
        second.pin();
        // SAFETY: the whole warpgroup is here, and nothing touches an accumulator before its wait. Wgmma groups
        // complete in order, so a GEMM that `work` runs only makes the last wait pass at once.
        unsafe {
            wgmma::fence();
            first.start(self);
            wgmma::commit();
            second.start(self);
            wgmma::commit();
            once_started();
            wgmma::wait::<1>();
            let mut result = work(first.finish());
            result.pin();
            // ptxas would otherwise move the wait ahead of the work.
            hint::end_block(self.warp);
            wgmma::wait::<0>();
            (result, second.finish())
        }
    }
}
