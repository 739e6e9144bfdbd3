//! Ampere's matrix multiplication by one warp, and the loads that feed it.

use super::SharedAddr;

/// The rows of every `mma.sync`. It has 8 columns, and is 32 bytes deep.
pub const ROWS: u32 = 16;

macro_rules! products {
    ($($(#[$doc:meta])* $name:ident = $form:literal;)*) => {
        instructions! {$(
            $(#[$doc])*
            pub unsafe fn $name(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2]) {
                collective!(asm!(
                    concat!(
                        "mma.sync.aligned.", $form, " {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, ",
                        "{{{0}, {1}, {2}, {3}}};",
                    ),
                    inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
                    in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3],
                    in(reg32) b[0], in(reg32) b[1],
                    options(nomem, nostack),
                ))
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
    /// `ldmatrix.x4`: loads four 8x8 matrices of 16-bit values. Lane `8 * m + r` addresses row `r` of matrix `m`.
    pub unsafe fn load_matrices(row: SharedAddr) -> [u32; 4] {
        collective!(load_vector!("ldmatrix.sync.aligned.m8n8.x4.shared.b16", reg32 row.0, nostack))
    }

    /// As [`load_matrices`], with each matrix transposed.
    pub unsafe fn load_matrices_transposed(row: SharedAddr) -> [u32; 4] {
        collective!(load_vector!("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", reg32 row.0, nostack))
    }
}
