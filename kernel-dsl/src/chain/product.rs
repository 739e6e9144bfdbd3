//! The two products of a chain, and the ways to run them. Sums exist for their author only after their wait.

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

/// Between groups of 8 rows of a panel.
const GROUP_BYTES: u32 = 8 * LINE_BYTES;

/// A product that has not started. A [`Member`] runs it.
pub trait Product: sealed::Sealed {
    /// What it gives.
    type Sums;

    /// Makes the compiler finish its inputs here, ahead of the fence.
    #[doc(hidden)]
    fn pin(&mut self);

    /// # Safety
    ///
    /// The whole member calls it, once, after a fence.
    #[doc(hidden)]
    unsafe fn start(&mut self, member: &Member);

    /// # Safety
    ///
    /// It has been waited for.
    #[doc(hidden)]
    unsafe fn finish(self) -> Self::Sums;
}

/// What work beside a product can give: a band, a value for each row, or a pair of those.
pub trait Outcome: sealed::Sealed {
    /// Makes the compiler finish it here. LLVM would otherwise put the work off until after the wait.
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

/// A Bᵀ, of two panels.
#[must_use = "nothing is multiplied until a member runs it"]
pub struct Cross<'a, B, const COLS: u32, const DEPTH: u32> {
    a: &'a Held<Panel<ROWS, DEPTH>>,
    b: B,
    sums: Band<COLS>,
}

/// Sums + A B, of a band and a panel.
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
    /// These sums plus `a` times `b`.
    #[inline(always)]
    pub fn plus<const DEPTH: u32, B: AsPanel<DEPTH, COLS>>(self, a: &Rounded<DEPTH>, b: B) -> Plus<B, COLS, DEPTH> {
        Plus { a: *a, b, sums: self }
    }
}

/// `bf16`, and whether B's rows run along N.
struct Bf16Inputs<const IS_B_ROW_MAJOR: bool>;

impl<const IS_B_ROW_MAJOR: bool> Inputs for Bf16Inputs<IS_B_ROW_MAJOR> {
    type A = bf16;
    type B = bf16;
    const TRANSPOSE_A: bool = false;
    const TRANSPOSE_B: bool = IS_B_ROW_MAJOR;
}

/// A step along the rows of a panel that has so many.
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
        // SAFETY: both stages are full until this is dropped, and the caller's promise.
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
        // SAFETY: the stage is full until this is dropped, and the caller's promise.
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
    /// The registers of one instruction's A.
    #[inline(always)]
    pub(super) fn step(&self, step: u32) -> [u32; 4] {
        let first = 4 * step as usize;
        [self.0[first], self.0[first + 1], self.0[first + 2], self.0[first + 3]]
    }
}

/// Two products, with one wait.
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
        // SAFETY: the caller's promise.
        unsafe {
            self.0.start(member);
            self.1.start(member);
        }
    }

    #[inline(always)]
    unsafe fn finish(self) -> Self::Sums {
        // SAFETY: the caller's promise.
        unsafe { (self.0.finish(), self.1.finish()) }
    }
}

impl Member {
    /// Runs a product, or a pair of them, and waits for it.
    #[inline(always)]
    #[track_caller]
    pub fn run<P: Product>(&self, mut product: P) -> P::Sums {
        product.pin();
        // SAFETY: the whole member is here, and the product is private until its wait.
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

    /// Runs two products, and has `work` use the first one's sums while the tensor cores are busy with the second.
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

    /// The same, and the members also start their products in turn, so that one works while the other multiplies. Every
    /// member must call it equally often.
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
        // SAFETY: the whole member is here, and each product is private until its wait. Groups end in order, so one that
        // `work` runs only makes the last wait pass at once.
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
