//! The GEMM families, and the kernels that prepare their operands or reduce their results.

#[doc(hidden)]
pub mod column_sums;
#[cfg(feature = "dense")]
pub mod dense;
#[cfg(feature = "grouped")]
pub mod grouped;
#[cfg(feature = "layers")]
#[doc(hidden)]
pub mod mlp;
#[cfg(feature = "native")]
pub mod native;
#[doc(hidden)]
pub mod reduce_split_k;
#[doc(hidden)]
pub mod repack;
#[cfg(feature = "scaled")]
pub mod scaled;
#[doc(hidden)]
pub mod slabs;
#[doc(hidden)]
pub mod tiled_scales;
#[doc(hidden)]
pub mod transpose;
#[cfg(feature = "weights")]
pub mod weights;
