//! Hopper's warpgroup matrix multiplication.

use super::SharedAddr;
#[cfg(target_arch = "nvptx64")]
use super::intrinsic;
use crate::element::{DType, Element, Multiplicand};

/// The rows of every wgmma.
pub const ROWS: u32 = 64;

/// The depth of every wgmma in bytes, whatever its element type.
pub const DEPTH_BYTES: u32 = 32;

/// Where wgmma finds an operand in shared memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Descriptor {
    pub(super) low: u32,
    pub(super) high: u32,
}

impl Descriptor {
    /// An operand in the 128-byte swizzle. `stride_bytes` is the stride between groups of 8 rows. `leading_bytes` is
    /// the stride between 128-byte-wide boxes, which matters only if M or N is the contiguous axis.
    #[inline(always)]
    pub fn swizzled(start: SharedAddr, leading_bytes: u32, stride_bytes: u32) -> Self {
        Self::new(start, 128, leading_bytes, stride_bytes)
    }

    /// An operand in lines of `line_bytes`: 32, 64 or 128 with the swizzle of that width, or 16 with none.
    #[inline(always)]
    pub fn new(start: SharedAddr, line_bytes: u32, leading_bytes: u32, stride_bytes: u32) -> Self {
        let mode = (8 - line_bytes.ilog2()) % 4;
        Self { low: (start.0 & 0x3FFFF) >> 4 | (leading_bytes >> 4) << 16, high: stride_bytes >> 4 | mode << 30 }
    }

    /// The same layout, starting `bytes` further on.
    #[inline(always)]
    pub fn offset(self, bytes: u32) -> Self {
        Self { low: self.low + (bytes >> 4), ..self }
    }
}

/// The types and layouts of a wgmma's operands.
pub trait Inputs {
    /// The elements of A.
    type A: Multiplicand;
    /// The elements of B.
    type B: Multiplicand;
    /// Whether M, not K, is A's contiguous axis. Only 16-bit types allow it.
    const TRANSPOSE_A: bool;
    /// Whether N, not K, is B's contiguous axis. Only 16-bit types allow it.
    const TRANSPOSE_B: bool;
}

/// The width of a wgmma: 8 to 256 columns, in steps of 8.
pub struct Columns<const N: u32>;

/// The instruction of one width.
pub trait Wgmma {
    /// The N of the instruction's shape.
    const COLS: u32;
    /// A thread's registers of the 64 x `COLS` accumulator.
    type Registers: Registers;

    /// `wgmma.mma_async`: starts `sums = a * b`, plus the old sums if `accumulate`. With `i8` inputs, the sums'
    /// bits are those of `i32`s.
    unsafe fn multiply<I: Inputs>(sums: &mut [f32], a: Descriptor, b: Descriptor, accumulate: bool);

    /// The same for fp8 and 16-bit types with A in registers, laid out as for `mma.sync` and in use until the wait.
    unsafe fn multiply_registers<I: Inputs>(sums: &mut [f32], a: [u32; 4], b: Descriptor, accumulate: bool);
}

/// An array of `f32` that lives in registers, so every index into it must fold to a constant.
pub trait Registers: Copy + AsRef<[f32]> + AsMut<[f32]> {
    /// All zeros.
    const ZERO: Self;
}

impl<const COUNT: usize> Registers for [f32; COUNT] {
    const ZERO: Self = [0.0; COUNT];
}

instructions! {
    /// `wgmma.fence`: needed before the first wgmma, and after any other access to its registers.
    pub unsafe fn fence() {
        located!(intrinsic::wgmma_fence())
    }

    /// `wgmma.commit_group`: groups the wgmmas since the last commit.
    pub unsafe fn commit() {
        located!(intrinsic::wgmma_commit())
    }

    /// `wgmma.wait_group`: waits until at most `PENDING` groups are running. [`pin`] the accumulator before reading it.
    pub unsafe fn wait<const PENDING: u32>() {
        collective!(asm!("wgmma.wait_group.sync.aligned {};", const PENDING, options(nostack)))
    }

    /// Keeps the compiler from moving accesses to `sums` across this point: it cannot know that a wait produces them.
    pub fn pin(sums: &mut [f32]) {
        for sum in sums {
            on_device!(asm!("// tilewright.pin {}", inout(reg32) *sum, options(nomem, nostack)))
        }
    }
}

/// The fraction bits of an fp8 type, from which an instruction's name for it follows.
pub(super) const fn fraction_bits(dtype: DType) -> u32 {
    if matches!(dtype, DType::E4M3) { 3 } else { 2 }
}

/// One wgmma over the listed groups of four registers. A is a descriptor, or four registers in brackets.
macro_rules! wgmma {
    ($sums:ident [$a:ident] $b:ident $accumulate:ident $groups:tt $n:literal $types:literal $tail:literal $($constants:tt)*) => {
        wgmma!(@with "" "{{{a0}, {a1}, {a2}, {a3}}}" $sums $b $accumulate $groups $n $types $tail
            a0 = in(reg32) $a[0], a1 = in(reg32) $a[1], a2 = in(reg32) $a[2], a3 = in(reg32) $a[3], $($constants)*)
    };
    ($sums:ident $a:ident $b:ident $accumulate:ident $groups:tt $n:literal $types:literal $tail:literal $($constants:tt)*) => {
        wgmma!(@with "mov.b64 a, {{{a_low}, {a_high}}}; " "a" $sums $b $accumulate $groups $n $types $tail
            a_low = in(reg32) $a.low, a_high = in(reg32) $a.high, $($constants)*)
    };
    (@with $prelude:literal $a:literal $sums:ident $b:ident $accumulate:ident [$($group:literal)*] $n:literal
        $types:literal $tail:literal $($operands:tt)*) => {
        asm!(
            concat!(
                "{{ .reg .pred p; .reg .b64 a, b; setp.ne.u32 p, {accumulate}, 0; ",
                $prelude, "mov.b64 b, {{{b_low}, {b_high}}}; ",
                "wgmma.mma_async.sync.aligned.m64n", $n, $types, " {{{}, {}, {}, {}",
                $(wgmma!(@more $group),)*
                "}}, ", $a, ", b, p", $tail, "; }}",
            ),
            inout(reg32) $sums[0], inout(reg32) $sums[1], inout(reg32) $sums[2], inout(reg32) $sums[3],
            $(
                inout(reg32) $sums[4 * $group], inout(reg32) $sums[4 * $group + 1],
                inout(reg32) $sums[4 * $group + 2], inout(reg32) $sums[4 * $group + 3],
            )*
            $($operands)*
            b_low = in(reg32) $b.low, b_high = in(reg32) $b.high,
            accumulate = in(reg32) u32::from($accumulate),
            options(nostack),
        )
    };
    (@more $group:literal) => { ", {}, {}, {}, {}" };
}

/// Implements each `width:groups`, every one with a group of registers more than the last.
macro_rules! widths {
    ([$($group:literal)*]) => {};
    ([$($group:literal)*] $n:literal:$groups:literal $($rest:tt)*) => {
        impl Wgmma for Columns<$n> {
            const COLS: u32 = $n;
            type Registers = [f32; 4 * $groups];

            #[inline(always)]
            #[track_caller]
            unsafe fn multiply<I: Inputs>(sums: &mut [f32], a: Descriptor, b: Descriptor, accumulate: bool) {
                collective! {
                    let Some(sums) = sums.first_chunk_mut::<{ 4 * $groups }>() else { panic!("too few sums") };
                    if const { I::A::DTYPE.is_fp8() } {
                        wgmma!(sums a b accumulate [$($group)*] $n "k32.f32.e{ea}m{ma}.e{eb}m{mb}" ", 1, 1"
                            ea = const 7 - fraction_bits(I::A::DTYPE), ma = const fraction_bits(I::A::DTYPE),
                            eb = const 7 - fraction_bits(I::B::DTYPE), mb = const fraction_bits(I::B::DTYPE),)
                    } else if const { matches!(I::A::DTYPE, DType::I8) } {
                        wgmma!(sums a b accumulate [$($group)*] $n "k32.s32.s8.s8" "")
                    } else if const { matches!(I::A::DTYPE, DType::F32) } {
                        wgmma!(sums a b accumulate [$($group)*] $n "k8.f32.tf32.tf32" ", 1, 1")
                    } else if const { matches!(I::A::DTYPE, DType::F16) } {
                        wgmma!(sums a b accumulate [$($group)*] $n "k16.f32.f16.f16" ", 1, 1, {ta}, {tb}"
                            ta = const I::TRANSPOSE_A as u32, tb = const I::TRANSPOSE_B as u32,)
                    } else {
                        wgmma!(sums a b accumulate [$($group)*] $n "k16.f32.bf16.bf16" ", 1, 1, {ta}, {tb}"
                            ta = const I::TRANSPOSE_A as u32, tb = const I::TRANSPOSE_B as u32,)
                    }
                }
            }

            #[inline(always)]
            #[track_caller]
            unsafe fn multiply_registers<I: Inputs>(sums: &mut [f32], a: [u32; 4], b: Descriptor, accumulate: bool) {
                collective! {
                    let Some(sums) = sums.first_chunk_mut::<{ $n / 2 }>() else { panic!("too few sums") };
                    if const { I::A::DTYPE.is_fp8() } {
                        wgmma!(sums [a] b accumulate [$($group)*] $n "k32.f32.e{ea}m{ma}.e{eb}m{mb}" ", 1, 1"
                            ea = const 7 - fraction_bits(I::A::DTYPE), ma = const fraction_bits(I::A::DTYPE),
                            eb = const 7 - fraction_bits(I::B::DTYPE), mb = const fraction_bits(I::B::DTYPE),)
                    } else if const { matches!(I::A::DTYPE, DType::F16) } {
                        wgmma!(sums [a] b accumulate [$($group)*] $n "k16.f32.f16.f16" ", 1, 1, {tb}"
                            tb = const I::TRANSPOSE_B as u32,)
                    } else {
                        wgmma!(sums [a] b accumulate [$($group)*] $n "k16.f32.bf16.bf16" ", 1, 1, {tb}"
                            tb = const I::TRANSPOSE_B as u32,)
                    }
                }
            }
        }
        widths!([$($group)* $groups] $($rest)*);
    };
}

widths! {
    []
    8:1 16:2 24:3 32:4 40:5 48:6 56:7 64:8 72:9 80:10 88:11 96:12 104:13 112:14 120:15 128:16
    136:17 144:18 152:19 160:20 168:21 176:22 184:23 192:24 200:25 208:26 216:27 224:28 232:29 240:30 248:31 256:32
}
