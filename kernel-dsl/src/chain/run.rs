//! The ways to run a chain's GEMMs. An accumulator is readable only after its wait.

use super::band::{Band, Rounded};
use super::ring::sealed;
use super::rows::Rows;
use super::team::Member;
use crate::instruction::special::is_hopper;
use crate::instruction::{hint, wgmma};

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

/// A result of work that overlaps a GEMM: a [`Band`], a [`Rounded`], a [`Rows`], or a pair of results.
pub trait Outcome: sealed::Sealed {
    /// Makes the compiler compute the result here. LLVM would otherwise sink the work below the wgmma wait.
    #[doc(hidden)]
    fn pin(&mut self);
}

impl<const COLS: u32> sealed::Sealed for Band<COLS> {}
impl<const COLS: u32, E> sealed::Sealed for Rounded<COLS, E> {}
impl sealed::Sealed for Rows {}
impl<P, Q> sealed::Sealed for (P, Q) {}

impl<const COLS: u32> Outcome for Band<COLS> {
    #[inline(always)]
    fn pin(&mut self) {
        if const { is_hopper() } {
            wgmma::pin(&mut self.0[..Self::LEN]);
        }
    }
}

impl<const COLS: u32, E> Outcome for Rounded<COLS, E> {
    #[inline(always)]
    fn pin(&mut self) {
        for word in &mut self.0[..Self::LEN] {
            *word = hint::opaque(*word);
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
        // SAFETY: whole warpgroups hold members, and `split` begins and ends the order.
        unsafe { self.issue_order().wait() };
        // SAFETY: as above.
        self.overlap_and(first, second, || unsafe { self.issue_order().pass() }, work)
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
