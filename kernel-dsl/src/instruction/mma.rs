//! Matrix multiplication by one warp, and the loads that feed it.

use super::SharedAddr;
use super::wgmma::{Inputs, fraction_bits};
use crate::element::Element;

/// The rows of every `mma.sync`. It has 8 columns, and is 32 bytes deep.
pub const ROWS: u32 = 16;

/// One `mma.sync`. `$tail` follows its usual operands.
macro_rules! mma {
    ($form:literal, $sums:ident $a:ident $b:ident, $tail:literal $($operands:tt)*) => {
        asm!(
            concat!(
                "mma.sync.aligned.", $form, " {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, ",
                "{{{0}, {1}, {2}, {3}}}", $tail, ";",
            ),
            inout(reg32) $sums[0], inout(reg32) $sums[1], inout(reg32) $sums[2], inout(reg32) $sums[3],
            in(reg32) $a[0], in(reg32) $a[1], in(reg32) $a[2], in(reg32) $a[3],
            in(reg32) $b[0], in(reg32) $b[1],
            $($operands)*
            options(nomem, nostack),
        )
    };
    ($form:literal, $sums:ident $a:ident $b:ident scaled by $scales:ident $($operands:tt)*) => {
        mma!($form, $sums $a $b, ", {of_a}, {{{byte}, 0}}, {of_b}, {{{byte}, 0}}"
            of_a = in(reg32) $scales.of_a, of_b = in(reg32) $scales.of_b, byte = in(reg16) $scales.byte, $($operands)*)
    };
}

/// One lane's block scales for an `mma.sync` on `sm_120a`. Each word holds four that follow each other along K.
#[derive(Clone, Copy)]
pub struct Scales {
    /// Those of row `lane / 4 + 8 * (lane % 2)` of A.
    pub of_a: u32,
    /// Those of column `lane / 4` of B.
    pub of_b: u32,
    /// The first byte of each word that the instruction uses.
    pub byte: u16,
}

macro_rules! products {
    ($($(#[$doc:meta])* $name:ident = $form:literal;)*) => {
        instructions! {$(
            $(#[$doc])*
            pub unsafe fn $name(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
                collective!(mma!($form, sums a b, ""))
            }
        )*}
    };
}

products! {
    /// `mma.sync.m16n8k16` on `f16`: `sums += a * b`.
    multiply_f16 = "m16n8k16.row.col.f32.f16.f16.f32";
    /// `mma.sync.m16n8k16` on `bf16`.
    multiply_bf16 = "m16n8k16.row.col.f32.bf16.bf16.f32";
    /// `mma.sync.m16n8k8` on `tf32`.
    multiply_tf32 = "m16n8k8.row.col.f32.tf32.tf32.f32";
    /// `mma.sync.m16n8k32` on `i8`. The sums' bits are those of `i32`s.
    multiply_i8 = "m16n8k32.row.col.s32.s8.s8.s32";
}

instructions! {
    /// `mma.sync.m16n8k32` on fp8. On Ada the sums keep 13 fraction bits.
    pub unsafe fn multiply_fp8<I: Inputs>(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
        collective!(mma!("m16n8k32.row.col.f32.e{ea}m{ma}.e{eb}m{mb}.f32", sums a b, ""
            ea = const 7 - fraction_bits(I::A::DTYPE), ma = const fraction_bits(I::A::DTYPE),
            eb = const 7 - fraction_bits(I::B::DTYPE), mb = const fraction_bits(I::B::DTYPE),))
    }

    /// `mma.sync.m16n8k32` on MXFP8, which uses one byte of `scales`.
    pub unsafe fn multiply_mxfp8<I: Inputs>(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2], scales: Scales) {
        collective!(mma!(
            "m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e{ea}m{ma}.e{eb}m{mb}.f32.ue8m0",
            sums a b scaled by scales
            ea = const 7 - fraction_bits(I::A::DTYPE), ma = const fraction_bits(I::A::DTYPE),
            eb = const 7 - fraction_bits(I::B::DTYPE), mb = const fraction_bits(I::B::DTYPE),))
    }

    /// `mma.sync.m16n8k64` on MXFP4, which uses two bytes of `scales`.
    pub unsafe fn multiply_mxfp4(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2], scales: Scales) {
        collective!(mma!(
            "m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0",
            sums a b scaled by scales))
    }

    /// `mma.sync.m16n8k64` on NVFP4, which uses all four bytes of `scales`.
    pub unsafe fn multiply_nvfp4(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2], scales: Scales) {
        collective!(mma!(
            "m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3",
            sums a b scaled by scales))
    }

    /// `ldmatrix.x4`: loads four 8x8 matrices of 16-bit values. Lane `8 * m + r` addresses row `r` of matrix `m`.
    pub unsafe fn load_matrices(row: SharedAddr) -> [u32; 4] {
        collective!(load_vector!("ldmatrix.sync.aligned.m8n8.x4.shared.b16", reg32 row.0, nostack))
    }

    /// As [`load_matrices`], with each matrix transposed.
    pub unsafe fn load_matrices_transposed(row: SharedAddr) -> [u32; 4] {
        collective!(load_vector!("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", reg32 row.0, nostack))
    }
}
