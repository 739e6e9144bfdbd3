//! The two kinds of GEMM in a chain: with A in shared memory, and with A in registers.

use core::marker::PhantomData;

use super::band::{Band, Rounded};
use super::mma_sync;
use super::panel::{AsPanel, LINE_BYTES, Panel};
use super::ring::{Held, sealed};
use super::run::{Outcome, Product};
use super::team::{Member, ROWS};
use crate::element::Operand;
use crate::instruction::SharedAddr;
use crate::instruction::float::fma;
use crate::instruction::special::is_hopper;
use crate::instruction::wgmma::{Columns, DEPTH_BYTES, Descriptor, Inputs, Wgmma};
use crate::mma::mma_sync::widening_factor;
use crate::narrow_float::bf16;

/// The stride between groups of 8 rows of a panel.
const GROUP_BYTES: u32 = 8 * LINE_BYTES;

/// The wgmma operand types of a chain: two of `E`, with an N-major B if `IS_B_ROW_MAJOR`.
struct Both<E, const IS_B_ROW_MAJOR: bool>(PhantomData<E>);

impl<E: Operand, const IS_B_ROW_MAJOR: bool> Inputs for Both<E, IS_B_ROW_MAJOR> {
    type A = E;
    type B = E;
    const TRANSPOSE_A: bool = false;
    const TRANSPOSE_B: bool = IS_B_ROW_MAJOR;
}

/// What a GEMM of `E` adds to. The tensor cores keep too few bits of fp8 sums, so those start from zero, and are
/// promoted into the earlier accumulator at the end.
struct Target<const COLS: u32, E> {
    sums: Band<COLS>,
    earlier: Band<COLS>,
    has_earlier: bool,
    element: PhantomData<E>,
}

impl<const COLS: u32, E: Operand> Target<COLS, E> {
    const PROMOTES: bool = E::DTYPE.is_fp8();

    #[inline(always)]
    fn new(earlier: Band<COLS>, has_earlier: bool) -> Self {
        let sums = if Self::PROMOTES { Band([0.0; _]) } else { earlier };
        Self { sums, earlier, has_earlier, element: PhantomData }
    }

    /// Whether K step `step` adds to the registers, and does not overwrite them.
    #[inline(always)]
    fn accumulates(&self, step: u32) -> bool {
        step > 0 || (self.has_earlier && !Self::PROMOTES)
    }

    #[inline(always)]
    fn finish(mut self) -> Band<COLS> {
        self.sums.pin();
        let factor = if is_hopper() { 1.0 } else { widening_factor::<Both<E, false>>() };
        if Self::PROMOTES && self.has_earlier {
            self.sums.zip(self.earlier, |sum, earlier| fma(sum, factor, earlier))
        } else {
            self.sums.map(|sum| sum * factor)
        }
    }
}

/// The GEMM A Bᵀ, where A and B are panels in shared memory.
#[must_use = "nothing is multiplied until a member runs it"]
pub struct Cross<'a, B, const COLS: u32, const DEPTH: u32, E: Operand = bf16> {
    a: &'a Held<Panel<ROWS, DEPTH, E>>,
    b: B,
    target: Target<COLS, E>,
}

/// The GEMM C + A B, or C + A Bᵀ unless `IS_B_ROW_MAJOR`, where C and A are in registers and B is a panel.
#[must_use = "nothing is multiplied until a member runs it"]
pub struct Plus<B, const COLS: u32, const DEPTH: u32, E = bf16, const IS_B_ROW_MAJOR: bool = true> {
    a: Rounded<DEPTH, E>,
    /// The panel is held until the GEMM has read it at `b_data`.
    _b: B,
    b_data: SharedAddr,
    target: Target<COLS, E>,
}

impl<const DEPTH: u32, E: Operand> Held<Panel<ROWS, DEPTH, E>> {
    /// This panel times the transpose of `b`. Each member gets its own rows.
    #[inline(always)]
    pub fn times_transposed<const COLS: u32, B: AsPanel<COLS, DEPTH, E>>(&self, b: B) -> Cross<'_, B, COLS, DEPTH, E> {
        Cross { a: self, b, target: Target::new(Band([0.0; _]), false) }
    }
}

impl<B, const COLS: u32, const DEPTH: u32, E: Operand> Cross<'_, B, COLS, DEPTH, E> {
    /// The GEMM that adds this one to an existing accumulator, so that a loop can sum over a long K.
    #[inline(always)]
    pub fn onto(self, sums: Band<COLS>) -> Self {
        Self { target: Target::new(sums, true), ..self }
    }
}

impl<const COLS: u32> Band<COLS> {
    /// The GEMM that adds `a` times `b` to this accumulator. It takes 16-bit types.
    #[inline(always)]
    pub fn plus<const DEPTH: u32, E: Operand, B: AsPanel<DEPTH, COLS, E>>(
        self,
        a: &Rounded<DEPTH, E>,
        b: B,
    ) -> Plus<B, COLS, DEPTH, E> {
        const { assert!(size_of::<E>() == 2, "tensor cores read fp8 only with K contiguous: use `plus_transposed`") };
        Plus { a: *a, b_data: b.held().data, _b: b, target: Target::new(self, true) }
    }

    /// The GEMM that adds `a` times the transpose of `b` to this accumulator.
    #[inline(always)]
    pub fn plus_transposed<const DEPTH: u32, E: Operand, B: AsPanel<COLS, DEPTH, E>>(
        self,
        a: &Rounded<DEPTH, E>,
        b: B,
    ) -> Plus<B, COLS, DEPTH, E, false> {
        Plus { a: *a, b_data: b.held().data, _b: b, target: Target::new(self, true) }
    }
}

/// The tensor-core instructions that cover a K of `depth`.
const fn steps<E>(depth: u32) -> u32 {
    depth * size_of::<E>() as u32 / DEPTH_BYTES
}

/// The wgmma descriptor of K step `step` in a K-major panel of `rows` rows.
#[inline(always)]
fn along_rows(first: SharedAddr, rows: u32, step: u32) -> Descriptor {
    let (boxes, bytes) = (step * DEPTH_BYTES / LINE_BYTES, step * DEPTH_BYTES % LINE_BYTES);
    Descriptor::swizzled(first, 16, GROUP_BYTES).offset(boxes * rows * LINE_BYTES + bytes)
}

/// Calls a function of the wgmma that is `$cols` wide.
macro_rules! of_width {
    ($cols:ident, $($call:tt)*) => {
        if const { $cols == 32 } {
            Columns::<32>::$($call)*
        } else if const { $cols == 64 } {
            Columns::<64>::$($call)*
        } else if const { $cols == 128 } {
            Columns::<128>::$($call)*
        } else {
            Columns::<256>::$($call)*
        }
    };
}

impl<B, const COLS: u32, const DEPTH: u32, E: Operand> sealed::Sealed for Cross<'_, B, COLS, DEPTH, E> {}
impl<B, const COLS: u32, const DEPTH: u32, E, const ROW_MAJOR: bool> sealed::Sealed
    for Plus<B, COLS, DEPTH, E, ROW_MAJOR>
{
}

impl<B: AsPanel<COLS, DEPTH, E>, const COLS: u32, const DEPTH: u32, E: Operand> Product
    for Cross<'_, B, COLS, DEPTH, E>
{
    type Sums = Band<COLS>;

    #[inline(always)]
    fn pin(&mut self) {
        self.target.sums.pin();
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn start(&mut self, member: &Member) {
        let (a, b, steps) = (self.a.data, self.b.held().data, const { steps::<E>(DEPTH) });
        // SAFETY: both stages are full until `self` is dropped, and the caller's whole warpgroup has fenced.
        unsafe {
            if const { !is_hopper() } {
                let a = |step| mma_sync::load_a(member, a, step);
                return mma_sync::multiply::<Both<E, false>, COLS>(&mut self.target.sums, a, b, steps);
            }
            for step in 0..steps {
                let (a, b) = (along_rows(a + member.first_row() * LINE_BYTES, ROWS, step), along_rows(b, COLS, step));
                let accumulates = self.target.accumulates(step);
                of_width!(COLS, multiply::<Both<E, false>>(&mut self.target.sums.0, a, b, accumulates));
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(self) -> Band<COLS> {
        self.target.finish()
    }
}

impl<B, const COLS: u32, const DEPTH: u32, E: Operand, const ROW_MAJOR: bool> Product
    for Plus<B, COLS, DEPTH, E, ROW_MAJOR>
{
    type Sums = Band<COLS>;

    #[inline(always)]
    fn pin(&mut self) {
        self.target.sums.pin();
        self.a.pin();
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn start(&mut self, _: &Member) {
        let (b, steps) = (self.b_data, const { steps::<E>(DEPTH) });
        // SAFETY: the stage is full until `self` is dropped, and the caller's whole warpgroup has fenced.
        unsafe {
            if const { !is_hopper() } {
                let a = |step| self.a.step(step);
                return mma_sync::multiply::<Both<E, ROW_MAJOR>, COLS>(&mut self.target.sums, a, b, steps);
            }
            for step in 0..steps {
                let b = if ROW_MAJOR {
                    Descriptor::swizzled(b, DEPTH * LINE_BYTES, GROUP_BYTES).offset(step * 16 * LINE_BYTES)
                } else {
                    along_rows(b, COLS, step)
                };
                let (a, accumulates) = (self.a.step(step), self.target.accumulates(step));
                of_width!(COLS, multiply_registers::<Both<E, ROW_MAJOR>>(&mut self.target.sums.0, a, b, accumulates));
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(self) -> Band<COLS> {
        self.target.finish()
    }
}
