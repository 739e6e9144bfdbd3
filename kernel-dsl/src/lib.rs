//! Tiled tensor-core GPU kernels in safe Rust: what a kernel author writes against.
//!
//! A [`kernel`](macro@kernel) function works on the rows or tiles of a [`region`], on tensor-core [`tile`](mod@tile)s or
//! [`chain`]s, or as single [`thread`]s with checked [`view`]s. Families ([`gemm!`], [`grouped_gemm!`], [`conv_wgrad!`],
//! [`attention!`]) stand above those, and [`instruction`]s below.
//! A kernel crate compiles for the host like any other; its build script has `tilewright-codegen` compile it to PTX.
//!
//! ```
//! use tilewright_dsl::prelude::*;
//!
//! gemm! {
//!     /// A GEMM with a fused bias and GELU.
//!     pub BiasGelu {
//!         inputs: [(bf16, bf16), (e4m3, e4m3)],
//!         layouts: [(RowMajor, ColMajor)],
//!         tiles: [
//!             { shape: [128, 256], stages: 4, cluster: [2, 1] },
//!             { shape: [64, 128] },
//!         ],
//!         epilogue: |sum, at, bias: PerColumn<bf16>| math::gelu(sum + bias.get(at)),
//!         reference: |sum, at, bias| math::exact::gelu(sum + bias[at.col]),
//!     }
//! }
//!
//! assert_eq!(BiasGelu::variants().len(), 4);
//! ```
#![no_std]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(abi_unadjusted, asm_experimental_arch, link_llvm_intrinsics, rustc_attrs, stdarch_nvptx),
    allow(internal_features)
)]

// `reference:` clauses need the methods of `f64` that only `std` has.
#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

// The derive names this crate as its users do.
extern crate self as tilewright_dsl;

mod arch;
#[cfg(not(target_arch = "nvptx64"))]
mod array;
pub mod attention;
pub mod chain;
pub mod data;
pub mod descriptor;
mod divisor;
mod element;
pub mod engine;
pub mod epilogue;
pub mod instruction;
mod kernel;
mod load;
pub mod math;
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub mod mirror;
#[doc(hidden)]
pub mod misuse;
mod mma;
mod narrow_float;
mod number;
mod packed;
#[cfg(target_arch = "nvptx64")]
mod panic;
pub mod parameter;
mod pipeline;
mod print;
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub mod ptx_deltas;
pub mod region;
mod schedule;
mod shared;
mod store;
#[doc(hidden)]
pub mod strip_epilogue;
mod task;
mod tensor;
pub mod thread;
pub mod tile;
pub mod view;
pub mod weight_format;

#[cfg(not(target_arch = "nvptx64"))]
pub use array::{Array, Hosted};
pub use divisor::Divisor;
pub use element::{DType, Element, Float, Multiplicand, Number, Operand};
#[cfg(not(target_arch = "nvptx64"))]
pub use kernel::StripEpilogue;
pub use kernel::{GemmFamily, Kernel, SafeKernel, WgradFamily};
pub use narrow_float::{bf16, e4m3, e5m2, f16, tf32};
pub use packed::{Packed, Plain};
#[doc(hidden)]
pub use parameter::Context;
#[doc(hidden)]
pub use print::print_formatted;
pub use shared::{Filled, Filling, SharedArray, SharedBuffer, SharedMemory};
pub use tensor::disjoint::DisjointSlice;
pub use tilewright_macros::{Parameter, attention, conv_wgrad, gemm, grouped_gemm, kernel, tile};

/// What most kernels use.
pub mod prelude {
    pub use tilewright_macros::{Parameter, attention, conv_wgrad, gemm, grouped_gemm, kernel, tile};

    pub use crate::attention::{AttentionFamily, Score};
    pub use crate::epilogue::{AbsMax, Epilogue, PerColumn, PerRow, Scale, Spread};
    pub use crate::math::FloatMethods;
    pub use crate::region::{
        DoubleWide, DoubleWideMut, HalfWideMut, Matrix, MatrixMut, PerColumnMut, PerRowMut, Region, Row, Strip, Table,
        TableMut, Tile, Transposed, TransposedMut, Values,
    };
    pub use crate::tile::{
        Accumulator, Block, Claim, ColMajor, Fragments, Gathered, Im2col, IntegerAccumulator, Layout, Lhs, Multiplier,
        Multiplies, Output, Position, PromotedAccumulator, Rhs, RowMajor, Tiling,
    };
    pub use crate::view::{Atomics, Scatter, View};
    pub use crate::{
        DisjointSlice, Element, Float, GemmFamily, Number, Operand, SharedMemory, WgradFamily, bf16, e4m3, e5m2, f16,
        math, tf32, thread,
    };
}
