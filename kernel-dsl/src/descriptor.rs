//! What the macros and the builder record about a kernel, for the host to read.
//!
//! Descriptors are the one source of truth: the selector, the property tests and the benchmarks iterate over them.
//! Only generated code builds them, so they may gain fields.

use core::fmt;

use crate::element::DType;
use crate::instruction::warp::{LANES, WARPGROUP_THREADS, WARPGROUP_WARPS};

/// The instruction set that a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arch {
    /// Every GPU from Ampere on.
    Sm80,
    /// Hopper alone (H100, H200).
    Sm90a,
}

impl Arch {
    /// The name that ptxas knows.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sm80 => "sm_80",
            Self::Sm90a => "sm_90a",
        }
    }

    /// Whether a GPU of this compute capability runs it.
    pub const fn runs_on(self, (major, minor): (u32, u32)) -> bool {
        match self {
            Self::Sm80 => major >= 8,
            Self::Sm90a => major == 9 && minor == 0,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Which axis of a matrix is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Each row is contiguous.
    RowMajor,
    /// Each column is contiguous.
    ColMajor,
}

/// What accuracy a product may give up for speed. 16-bit inputs always sum in `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accumulation {
    /// None. 8-bit products are added into true `f32` sums after every 128 of K, and `f32` inputs are used whole.
    #[default]
    Promoted,
    /// 8-bit sums are left in the tensor cores, which keep 13 fraction bits. The error grows with K.
    Fast,
    /// `f32` inputs go through the tensor cores, which drop all but 10 of their fraction bits. Sums are `f32`.
    Tf32,
}

/// The axis of D\[M, N\] = A\[M, K\] B\[K, N\] that the groups of a grouped product share out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupAxis {
    /// Each group has its own rows of A and D, and its own B: the forward pass and the input's gradient.
    M,
    /// Each group has its own part of the sum, and its own D: the weight's gradient.
    K,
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

    /// The values for N, H, W and C, from those in this layout's order.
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
    /// Whether it waits for the previous kernel of its stream by itself, and so may be launched before that ends.
    pub uses_pdl: bool,
    /// Where its author declared it, as `file:line`.
    pub declared_at: &'static str,
    /// The PTX, as a zlib stream of what `ptx_deltas::encode` makes of it.
    #[doc(hidden)]
    pub zlib_ptx: &'static [u8],
    /// The folders of its crate and of this one when they were built, where reports look for source lines.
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

/// The shape and pipeline of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TileSpec {
    /// Rows of the output that a block computes at a time.
    pub rows: u32,
    /// Columns of the same.
    pub cols: u32,
    /// Slots in the ring of shared memory that operands pass through.
    pub stages: u32,
    /// Warpgroups that multiply.
    pub consumers: u32,
    /// Blocks that share operands, along M and along N.
    pub cluster: [u32; 2],
    /// Whether its two consumers take whole tiles in turn, so that one stores while the other multiplies. Otherwise
    /// the consumers share each tile's rows.
    pub ping_pong: bool,
    /// Whether its one consumer loads its own stages. With no producer's registers, two blocks fit an SM.
    pub unified: bool,
    /// The instruction set.
    pub arch: Arch,
    /// The strips of output that a warp can have on their way out.
    #[doc(hidden)]
    pub buffers: u32,
    /// Bytes of shared memory in one stage, which the macros compute.
    #[doc(hidden)]
    pub patch_bytes: u32,
    /// Whether its family supports pacing. Those for quantised weights and for convolutions do not.
    #[doc(hidden)]
    pub supports_pacing: bool,
    /// If each 128 values along K have a scale, the blocks of B that it takes. Those of A may be of either kind.
    pub scales: Option<ScaleBlock>,
    /// The format of B, if that is quantised. The consumers then share the tile's columns, not its rows.
    pub weights: Option<WeightFormat>,
    /// With those, the values of K in a stage.
    #[doc(hidden)]
    pub depth: u32,
}

/// How ggml, and so a GGUF file, stores quantised weights. A block is 32 neighbours along K: an `f16` scale, and then codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum WeightFormat {
    /// 16 bytes, of which byte j holds the codes of values j and j + 16, the first in its low bits. A value is scale · (code − 8).
    Q4_0,
    /// 32 signed bytes. A value is scale · code.
    Q8_0,
}

impl WeightFormat {
    /// The values of a block.
    pub const BLOCK: usize = 32;
    #[doc(hidden)]
    pub const ALL: [Self; 2] = [Self::Q4_0, Self::Q8_0];

    /// The size of a block.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::Q4_0 => 18,
            Self::Q8_0 => 34,
        }
    }

    /// A value's share of its block's bytes.
    #[doc(hidden)]
    pub const fn value_bytes(self) -> f64 {
        self.block_bytes() as f64 / Self::BLOCK as f64
    }

    /// As a family's `inputs` spell it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Q4_0 => "q4_0",
            Self::Q8_0 => "q8_0",
        }
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The values of an 8-bit matrix that share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleBlock {
    /// 128 along K, in one row of A or column of B. A kernel that takes these takes squares too.
    Line,
    /// The same in 128 neighbouring rows or columns.
    Square,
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

    /// The blocks that share an SM, if they fit. A lone warpgroup cannot keep the tensor cores busy while it loads.
    #[doc(hidden)]
    pub const fn blocks_an_sm(&self) -> u32 {
        1 + self.unified as u32
    }

    /// Whether its sums leave registers for the steps of the standard epilogue: a bias, an activation and so on.
    #[inline(always)]
    pub const fn has_room_to_fuse(&self) -> bool {
        self.rows * self.cols / (self.tile_warps() * LANES) <= 128
    }

    /// Whether it also applies vectors and an activation to its sums where they lie, and then stores through TMA.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn fuses_in_registers(&self) -> bool {
        self.has_room_to_fuse() && !self.is_portable() && self.rows * self.cols >= 128 * 128
    }

    /// Whether it runs on every GPU from Ampere on.
    #[inline(always)]
    pub const fn is_portable(&self) -> bool {
        matches!(self.arch, Arch::Sm80)
    }

    /// The warps that hold one tile's sums.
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
        arch: Arch::Sm90a,
        buffers: 0,
        patch_bytes: 0,
        supports_pacing: false,
        scales: None,
        weights: None,
        depth: 0,
    };
}

/// One precision, layout and tile of a `gemm!` or a `grouped_gemm!`. Names and counts of variants may change in any release.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GemmVariant {
    /// A name that is unique in its crate.
    pub name: &'static str,
    /// The element types of A and B. Quantised [weights](TileSpec::weights) are decoded to A's.
    pub inputs: (DType, DType),
    /// The layouts of A\[M, K\] and B\[K, N\].
    pub layouts: (Order, Order),
    /// How it sums. Always `Promoted` for 16-bit inputs.
    pub accumulation: Accumulation,
    /// What its groups share out, if it has any.
    pub groups: Option<GroupAxis>,
    /// Its tile.
    pub tile: TileSpec,
    /// Its code, or `None` if no build script compiled its crate for the device.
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
    /// The layout in which it reads both.
    pub layout: ImageLayout,
    /// How it sums. Always `Promoted` for 16-bit inputs.
    pub accumulation: Accumulation,
    /// Its tile: rows for pairs of a filter tap and a channel of x, and columns for the channels of dy.
    pub tile: TileSpec,
    /// Its code, or `None` if no build script compiled its crate for the device.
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
