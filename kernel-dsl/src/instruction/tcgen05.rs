//! Tensor memory and its matrix multiplication, on `sm_100a`.
//!
//! `is_pair` chooses `.cta_group::2`. It must fold to a constant, and be the same throughout a kernel.

use super::SharedAddr;
use super::wgmma::{Descriptor, Inputs};
use crate::element::{DType, Element};

/// The columns of an SM's tensor memory. Each has 128 lanes of 32 bits.
pub const COLUMNS: u32 = 512;

/// The bit that turns the high word of a wgmma's descriptor into one for tcgen05.
const DESCRIPTOR_VERSION: u32 = 1 << 14;

/// An address in tensor memory: the lane in the high 16 bits, and the column in the low ones.
#[derive(Clone, Copy, Debug)]
pub struct TensorAddr(pub u32);

impl TensorAddr {
    /// The address this many lanes and columns further on.
    #[inline(always)]
    pub fn offset(self, lanes: u32, columns: u32) -> Self {
        Self(self.0 + (lanes << 16) + columns)
    }
}

/// The block scales of one `tcgen05.mma`.
#[derive(Clone, Copy)]
pub struct Scales {
    /// Whether they are MX scales, and not NVFP4's.
    pub is_mx: bool,
    /// Where [`copy_scales`] has put A's.
    pub of_a: TensorAddr,
    /// Where it has put B's.
    pub of_b: TensorAddr,
    /// The first byte of each word that the instruction uses.
    pub byte: u32,
}

/// The operands of one `tcgen05.mma`, which is 32 bytes deep.
#[derive(Clone, Copy)]
pub struct Product {
    /// The accumulator. With `i8` inputs it holds `i32`s, and otherwise `f32`s.
    pub sums: TensorAddr,
    /// M and N. Those of a pair cover both blocks.
    pub shape: [u32; 2],
    /// A, as wgmma would take it.
    pub a: Descriptor,
    /// B, likewise.
    pub b: Descriptor,
    /// Whether the product is added to the old sums.
    pub accumulates: bool,
}

/// The fields of an instruction descriptor that give the operands' types and layouts, and the shape.
#[inline(always)]
fn describe<I: Inputs>([rows, cols]: [u32; 2]) -> u32 {
    let code = |dtype| match dtype {
        DType::F16 | DType::E4M3 => 0,
        DType::F32 => 2,
        _ => 1,
    };
    let layouts = u32::from(I::TRANSPOSE_A) << 15 | u32::from(I::TRANSPOSE_B) << 16;
    code(I::A::DTYPE) << 7 | code(I::B::DTYPE) << 10 | layouts | (cols / 8) << 17 | (rows / 16) << 24
}

/// As `asm!`, with the `.cta_group` between two pieces of text.
macro_rules! grouped {
    ($is_pair:ident, $before:expr, $after:expr, $($operands:tt)*) => {
        if $is_pair {
            asm!(concat!($before, ".cta_group::2", $after), $($operands)* options(nostack))
        } else {
            asm!(concat!($before, ".cta_group::1", $after), $($operands)* options(nostack))
        }
    };
}

/// One `tcgen05.mma`. `$scales` goes between the instruction descriptor and the predicate.
macro_rules! mma {
    ($is_pair:ident, $kind:literal, $product:ident, $instruction:ident, $scales:literal $($operands:tt)*) => {
        grouped!(
            $is_pair,
            "{{ .reg .pred p; .reg .b64 a, b; setp.ne.u32 p, {}, 0; mov.b64 a, {{{}, {}}}; mov.b64 b, {{{}, {}}}; \
             tcgen05.mma",
            concat!(".kind::", $kind, " [{}], a, b, {}, ", $scales, "p; }}"),
            in(reg32) u32::from($product.accumulates),
            in(reg32) $product.a.low, in(reg32) $product.a.high | DESCRIPTOR_VERSION,
            in(reg32) $product.b.low, in(reg32) $product.b.high | DESCRIPTOR_VERSION,
            in(reg32) $product.sums.0,
            in(reg32) $instruction,
            $($operands)*
        )
    };
    ($is_pair:ident, $kind:literal, $product:ident, $instruction:ident scaled by $scales:ident) => {
        mma!($is_pair, $kind, $product, $instruction, "[{}], [{}], " in(reg32) $scales.of_a.0, in(reg32) $scales.of_b.0,)
    };
}

instructions! {
    /// `tcgen05.alloc`: waits for `columns`, a power of two from 32, and writes their address to `slot`.
    pub unsafe fn allocate(is_pair: bool, slot: SharedAddr, columns: u32) {
        collective!(grouped!(
            is_pair, "tcgen05.alloc", ".sync.aligned.shared::cta.b32 [{}], {};", in(reg32) slot.0, in(reg32) columns,
        ))
    }

    /// `tcgen05.relinquish_alloc_permit`: promises that the block allocates no more.
    pub unsafe fn stop_allocating(is_pair: bool) {
        collective!(grouped!(is_pair, "tcgen05.relinquish_alloc_permit", ".sync.aligned;",))
    }

    /// `tcgen05.dealloc`, which must precede the block's exit.
    pub unsafe fn free(is_pair: bool, start: TensorAddr, columns: u32) {
        collective!(grouped!(
            is_pair, "tcgen05.dealloc", ".sync.aligned.b32 {}, {};", in(reg32) start.0, in(reg32) columns,
        ))
    }

    /// `tcgen05.fence::before_thread_sync`: goes ahead of an arrival that hands tensor memory to another thread.
    pub fn fence_before_sync() {
        located!(asm!("tcgen05.fence::before_thread_sync;", options(nostack)))
    }

    /// `tcgen05.fence::after_thread_sync`: follows a wait, ahead of the tcgen05 instructions that depend on it.
    pub fn fence_after_sync() {
        located!(asm!("tcgen05.fence::after_thread_sync;", options(nostack)))
    }

    /// `tcgen05.mma` on 16-bit floats, fp8, tf32 or `i8`. One thread starts it, for a pair the even block's.
    pub unsafe fn multiply<I: Inputs>(is_pair: bool, product: Product) {
        let sum_type = if const { I::A::DTYPE.is_float() } { 1 } else { 2 };
        let instruction = describe::<I>(product.shape) | sum_type << 4;
        located!(match const { I::A::DTYPE } {
            DType::F16 | DType::BF16 => mma!(is_pair, "f16", product, instruction, ""),
            DType::F32 => mma!(is_pair, "tf32", product, instruction, ""),
            DType::I8 => mma!(is_pair, "i8", product, instruction, ""),
            _ => mma!(is_pair, "f8f6f4", product, instruction, ""),
        })
    }

    /// As [`multiply`], on MXFP8, MXFP4 or NVFP4.
    pub unsafe fn multiply_scaled<I: Inputs>(is_pair: bool, product: Product, scales: Scales) {
        let is_mx = scales.is_mx;
        let instruction = describe::<I>(product.shape) | scales.byte << 4 | u32::from(is_mx) << 23 | scales.byte << 29;
        located!(match (const { I::A::DTYPE.is_fp8() }, is_mx) {
            (true, _) => mma!(is_pair, "mxf8f6f4.block_scale.scale_vec::1X", product, instruction scaled by scales),
            (_, true) => mma!(is_pair, "mxf4.block_scale.scale_vec::2X", product, instruction scaled by scales),
            _ => mma!(is_pair, "mxf4nvf4.block_scale.scale_vec::4X", product, instruction scaled by scales),
        })
    }

    /// `tcgen05.cp.32x128b.warpx4`: copies a 512-byte tile of scales into four columns, in each block of a pair.
    pub unsafe fn copy_scales(is_pair: bool, to: TensorAddr, from: SharedAddr) {
        let tile = Descriptor::new(from, 16, 0, 128);
        located!(grouped!(
            is_pair,
            "{{ .reg .b64 tile; mov.b64 tile, {{{}, {}}}; tcgen05.cp",
            ".32x128b.warpx4 [{}], tile; }}",
            in(reg32) tile.low, in(reg32) tile.high | DESCRIPTOR_VERSION, in(reg32) to.0,
        ))
    }

    /// `tcgen05.commit`: arrives on `barrier`, in each block of a pair, once this thread's MMAs and copies have ended.
    pub unsafe fn commit(is_pair: bool, barrier: SharedAddr) {
        located!(if is_pair {
            asm!(
                "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [{}], {};",
                in(reg32) barrier.0,
                in(reg16) 0b11u16,
                options(nostack),
            )
        } else {
            asm!(
                "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [{}];",
                in(reg32) barrier.0,
                options(nostack),
            )
        })
    }

    /// `tcgen05.ld.16x256b.x2`: starts loading 16 lanes by 16 columns, in the layout of two `mma.sync` accumulators.
    pub unsafe fn load(from: TensorAddr, sums: &mut [f32; 8]) {
        collective!(asm!(
            "tcgen05.ld.sync.aligned.16x256b.x2.b32 {{{}, {}, {}, {}, {}, {}, {}, {}}}, [{}];",
            out(reg32) sums[0], out(reg32) sums[1], out(reg32) sums[2], out(reg32) sums[3],
            out(reg32) sums[4], out(reg32) sums[5], out(reg32) sums[6], out(reg32) sums[7],
            in(reg32) from.0,
            options(nostack),
        ))
    }

    /// `tcgen05.wait::ld`: waits for the warp's loads. [`pin`](super::wgmma::pin) their registers before reading them.
    pub unsafe fn wait_for_loads() {
        collective!(asm!("tcgen05.wait::ld.sync.aligned;", options(nostack)))
    }
}
