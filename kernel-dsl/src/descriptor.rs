//! What the macros and the builder record about a kernel, for the host to read.
//!
//! Descriptors are the one source of truth: the selector, the property tests and the benchmarks iterate over them.
//! Only generated code builds them, so they may gain fields.

use core::fmt;

pub use crate::arch::Arch;
use crate::element::DType;
use crate::instruction::warp::{LANES, WARPGROUP_THREADS, WARPGROUP_WARPS};
pub use crate::weight_format::WeightFormat;

/// Which axis of a matrix is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Each row is contiguous.
    RowMajor,
    /// Each column is contiguous.
    ColMajor,
}

/// The accuracy that a GEMM may give up for speed. 16-bit inputs always accumulate in `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accumulation {
    /// Full accuracy: fp8 sums are added into `f32` registers every 128 elements of K; `f32` inputs are not rounded.
    #[default]
    Promoted,
    /// Fast accumulation: fp8 sums stay in the tensor cores, which keep 13 fraction bits. The error grows with K.
    Fast,
    /// `f32` inputs go through the tensor cores, which drop all but 10 of their fraction bits. Sums are `f32`.
    Tf32,
}

/// The axis of D\[M, N\] = A\[M, K\] B\[K, N\] that a grouped GEMM divides into groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupAxis {
    /// Each group has its own rows of A and D, and its own B: the forward pass and the input's gradient.
    M,
    /// Each group has its own range of K, and its own D: the weight's gradient.
    K,
}

/// One of a GEMM's two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The left operand, A\[M, K\].
    A,
    /// The right operand, B\[K, N\].
    B,
}

/// The order of the axes of a batch of images: N images, H rows, W columns and C channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ImageLayout {
    /// Channels last.
    #[default]
    Nhwc,
    /// The batch last.
    Chwn,
    /// Each channel of an image is a matrix.
    Nchw,
}

impl ImageLayout {
    /// Puts values for N, H, W and C into this layout's order.
    pub fn arrange<T: Copy>(self, [n, h, w, c]: [T; 4]) -> [T; 4] {
        match self {
            Self::Nhwc => [n, h, w, c],
            Self::Chwn => [c, h, w, n],
            Self::Nchw => [n, c, h, w],
        }
    }

    /// The inverse of [`arrange`](Self::arrange): puts values in this layout's order into the order N, H, W, C.
    pub fn to_nhwc<T: Copy>(self, arranged: [T; 4]) -> [T; 4] {
        match (self, arranged) {
            (Self::Nhwc, [n, h, w, c]) | (Self::Chwn, [c, h, w, n]) | (Self::Nchw, [n, c, h, w]) => [n, h, w, c],
        }
    }
}

impl fmt::Display for ImageLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nhwc => "nhwc",
            Self::Chwn => "chwn",
            Self::Nchw => "nchw",
        })
    }
}

/// One kernel as the builder compiled it.
#[non_exhaustive]
pub struct Compiled {
    /// The name of its one entry point.
    pub name: &'static str,
    /// The instruction set.
    pub arch: Arch,
    /// The threads of a block, or `None` if the launch chooses.
    pub threads: Option<u32>,
    /// The blocks of a cluster, along x.
    pub cluster_blocks: u32,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// The accumulators of a tile, each of which has partial sums of its own under split-K.
    pub accumulators: u32,
    /// Whether it uses programmatic dependent launch (PDL), and so may start before the stream's previous kernel ends.
    pub uses_pdl: bool,
    /// Where its author declared it, as `file:line`.
    pub declared_at: &'static str,
    /// The PTX, passed through `ptx_deltas::encode` and compressed with zlib.
    #[doc(hidden)]
    pub zlib_ptx: &'static [u8],
    /// The build-time folders of the kernel's crate and of this crate, where reports look for source lines.
    #[doc(hidden)]
    pub folders: Option<[&'static str; 2]>,
}

impl Compiled {
    #[doc(hidden)]
    pub const fn new(
        (name, declared_at): (&'static str, &'static str),
        arch: Arch,
        (threads, cluster_blocks, shared_bytes): (Option<u32>, u32, u32),
        uses_pdl: bool,
        zlib_ptx: &'static [u8],
    ) -> Self {
        let (accumulators, folders) = (1, None);
        Self {
            name,
            arch,
            threads,
            cluster_blocks,
            shared_bytes,
            accumulators,
            uses_pdl,
            declared_at,
            zlib_ptx,
            folders,
        }
    }

    #[doc(hidden)]
    pub const fn with_accumulators(self, accumulators: u32) -> Self {
        Self { accumulators, ..self }
    }

    #[doc(hidden)]
    #[cfg(not(target_arch = "nvptx64"))]
    pub const fn built_in(self, folder: &'static str) -> Self {
        Self { folders: Some([folder, env!("CARGO_MANIFEST_DIR")]), ..self }
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").field("name", &self.name).field("arch", &self.arch).finish_non_exhaustive()
    }
}

/// The part of the output that one thread group owns: a [`Row`](crate::region::Row) or a [`Tile`](crate::region::Tile).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RegionSpec {
    /// A tile's rows and columns, or `None` for a whole row.
    pub tile: Option<[u32; 2]>,
    /// The values that each thread holds.
    pub values: u32,
}

/// One of the ways in which a kernel over rows or tiles is compiled. Any other kernel has only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Form {
    /// Every row of every tensor is a whole number of aligned vectors.
    Aligned,
    /// Rows are contiguous, and have a few elements before and after their aligned vectors. Only a `Row` has this form.
    Skewed,
    /// It accesses single elements, so it takes any strides.
    Strided,
}

impl Form {
    /// Whether the form takes rows that are too long for registers. The loop over their passes costs about 30 registers,
    /// so Hopper, whose clusters hold much longer rows, has it in one form only.
    #[inline(always)]
    pub const fn has_passes(self, is_hopper: bool) -> bool {
        matches!((self, is_hopper), (Self::Strided, _) | (Self::Skewed, false))
    }
}

/// The shape and pipeline of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TileSpec {
    /// Rows of the output that a block computes at a time.
    pub rows: u32,
    /// Columns of the output that a block computes at a time.
    pub cols: u32,
    /// Slots in the ring of shared memory that operands pass through.
    pub stages: u32,
    /// Warpgroups that multiply.
    pub consumers: u32,
    /// Blocks that share operands, along M and along N. On `sm_100a`, `[2, 1]` is a CTA pair.
    pub cluster: [u32; 2],
    /// Whether its two consumers take whole tiles in turn, so that one stores while the other multiplies. Otherwise
    /// the consumers share each tile's rows.
    pub ping_pong: bool,
    /// Whether one warpgroup both loads and multiplies. Without a producer's registers, two blocks fit on an SM.
    pub unified: bool,
    /// Whether it has the dynamic tile scheduler, with which a cluster draws its next tile from a counter.
    pub is_dynamic: bool,
    /// Whether a launch may make each tile's K-splits one cluster, which adds them in distributed shared memory.
    pub splits_in_cluster: bool,
    /// The instruction set.
    pub arch: Arch,
    /// The staging buffers that each consumer warp has for its stores.
    #[doc(hidden)]
    pub buffers: u32,
    /// Bytes of shared memory in one stage, which the macros compute.
    #[doc(hidden)]
    pub patch_bytes: u32,
    /// Whether its family supports pacing. Those for quantised weights and for convolutions do not.
    #[doc(hidden)]
    pub supports_pacing: bool,
    /// The finest block scaling of B that the tile takes, if it is block-scaled. With `Line` or `Square`, A may have either.
    pub scales: Option<ScaleBlock>,
    /// The operand that the tile loads from computed addresses: gathered rows, or a convolution's im2col matrix.
    pub gather: Option<Side>,
    /// The format of B, if that is quantised. The consumers then share the tile's columns, not its rows.
    pub weights: Option<WeightFormat>,
    /// The values of K in a stage, if the tile has quantised weights or microscaled inputs.
    #[doc(hidden)]
    pub depth: u32,
}

/// The granularity of block scaling: the elements that share one scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleBlock {
    /// 1x128: 128 elements along K, in one row of A or column of B. A kernel for `Line` also takes `Square` scales.
    Line,
    /// 128x128: 128 elements along K, in 128 neighbouring rows of A or columns of B.
    Square,
    /// 1x32, with a power of two (ue8m0) as the scale: MXFP8 and MXFP4.
    Mx,
    /// 1x16, with an e4m3 scale: NVFP4.
    Nv,
}

impl ScaleBlock {
    /// The values along K that share a scale.
    #[inline(always)]
    pub const fn depth(self) -> u32 {
        match self {
            Self::Line | Self::Square => 128,
            Self::Mx => 32,
            Self::Nv => 16,
        }
    }
}

impl TileSpec {
    /// The blocks of a cluster.
    #[inline(always)]
    pub const fn cluster_blocks(&self) -> u32 {
        self.cluster[0] * self.cluster[1]
    }

    /// The threads of a block.
    #[inline(always)]
    pub const fn threads(&self) -> u32 {
        (self.consumers + !self.unified as u32) * WARPGROUP_THREADS
    }

    /// The blocks to run on each SM, if they fit. A lone warpgroup cannot keep the tensor cores busy while it loads.
    #[doc(hidden)]
    pub const fn blocks_an_sm(&self) -> u32 {
        1 + self.unified as u32
    }

    /// Whether the accumulator leaves enough registers for the standard epilogue's bias, activation and so on.
    #[inline(always)]
    pub const fn has_room_to_fuse(&self) -> bool {
        self.rows * self.cols / (self.tile_warps() * LANES) <= 128
    }

    /// Whether the standard epilogue can run on the accumulator's registers, and so keep the TMA store.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn fuses_in_registers(&self) -> bool {
        self.has_room_to_fuse() && !self.uses_mma_sync() && self.rows * self.cols >= 128 * 128
    }

    /// Whether it runs on every GPU from Ampere on.
    #[inline(always)]
    pub const fn is_portable(&self) -> bool {
        matches!(self.arch, Arch::Sm80)
    }

    /// Whether TMA loads its operands. Otherwise `cp.async` does.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn uses_tma(&self) -> bool {
        self.arch.has_tma()
    }

    /// Whether each warp multiplies by itself. Such a tile is stored through its last stage, and without TMA.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn uses_mma_sync(&self) -> bool {
        matches!(self.arch, Arch::Sm80 | Arch::Sm89 | Arch::Sm120a)
    }

    /// Whether one thread multiplies it with `tcgen05.mma`, into tensor memory.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn uses_tensor_memory(&self) -> bool {
        matches!(self.arch, Arch::Sm100a)
    }

    /// Whether two blocks multiply their tiles as one, each holding half of B.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn is_pair(&self) -> bool {
        self.uses_tensor_memory() && self.cluster[0] == 2
    }

    /// Whether its inputs are MXFP8, MXFP4 or NVFP4, whose scales the tensor cores apply.
    #[inline(always)]
    pub const fn is_microscaled(&self) -> bool {
        matches!(self.scales, Some(ScaleBlock::Mx | ScaleBlock::Nv))
    }

    /// The columns of B that a block holds in a stage.
    #[inline(always)]
    pub(crate) const fn staged_cols(&self) -> u32 {
        if self.is_pair() { self.cols / 2 } else { self.cols }
    }

    /// The warps that hold one tile's accumulator.
    #[inline(always)]
    pub(crate) const fn tile_warps(&self) -> u32 {
        WARPGROUP_WARPS * if self.ping_pong { 1 } else { self.consumers }
    }

    /// Bytes of shared memory in one stage.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn stage_bytes(&self) -> u32 {
        self.patch_bytes
    }

    /// The value that generated code starts from, since it cannot write a literal of a non-exhaustive struct.
    #[doc(hidden)]
    pub const BLANK: Self = Self {
        rows: 0,
        cols: 0,
        stages: 0,
        consumers: 1,
        cluster: [1, 1],
        ping_pong: false,
        unified: false,
        is_dynamic: false,
        splits_in_cluster: false,
        arch: Arch::Sm90a,
        buffers: 0,
        patch_bytes: 0,
        supports_pacing: false,
        scales: None,
        gather: None,
        weights: None,
        depth: 0,
    };
}

/// One compiled kernel of a `gemm!` or `grouped_gemm!`. Names and counts of variants may change in any release.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GemmVariant {
    /// A name that is unique in its crate.
    pub name: &'static str,
    /// The element types of A and B. Quantised [weights](TileSpec::weights) are decoded to A's. A `U8` is two fp4 values.
    pub inputs: (DType, DType),
    /// The layouts of A\[M, K\] and B\[K, N\].
    pub layouts: (Order, Order),
    /// The accumulation mode. Always `Promoted` for 16-bit inputs.
    pub accumulation: Accumulation,
    /// The axis that is divided into groups, for a grouped GEMM.
    pub groups: Option<GroupAxis>,
    /// The tile's shape and pipeline.
    pub tile: TileSpec,
    /// The variant's code, or `None` if no build script compiled its crate for the device.
    pub compiled: Option<&'static Compiled>,
}

impl GemmVariant {
    #[doc(hidden)]
    pub const fn new(
        name: &'static str,
        inputs: (DType, DType),
        layouts: (Order, Order),
        accumulation: Accumulation,
        groups: Option<GroupAxis>,
        tile: TileSpec,
        compiled: Option<&'static Compiled>,
    ) -> Self {
        Self { name, inputs, layouts, accumulation, groups, tile, compiled }
    }
}

/// One precision, layout and tile of a `conv_wgrad!`. Names and counts of variants may change in any release.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WgradVariant {
    /// A name that is unique in its crate.
    pub name: &'static str,
    /// The element types of x and dy.
    pub inputs: (DType, DType),
    /// The layout of x and dy.
    pub layout: ImageLayout,
    /// The accumulation mode. Always `Promoted` for 16-bit inputs.
    pub accumulation: Accumulation,
    /// Its tile: rows for pairs of a filter tap and a channel of x, and columns for the channels of dy.
    pub tile: TileSpec,
    /// The variant's code, or `None` if no build script compiled its crate for the device.
    pub compiled: Option<&'static Compiled>,
}

impl WgradVariant {
    #[doc(hidden)]
    pub const fn new(
        name: &'static str,
        inputs: (DType, DType),
        layout: ImageLayout,
        accumulation: Accumulation,
        tile: TileSpec,
        compiled: Option<&'static Compiled>,
    ) -> Self {
        Self { name, inputs, layout, accumulation, tile, compiled }
    }
}
