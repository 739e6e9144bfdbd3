//! An `f64` reference on the CPU, and the error bound within which a device's result must match it.
//!
//! ```
//! use tilewright::{Device, bf16, reference::GemmCheck};
//!
//! let device = Device::best()?;
//! let a = device.upload(&[1.0, 2.0, 3.0, 4.0].map(bf16::from_f32), [2, 2])?;
//! let check = GemmCheck::new(&a, &a);
//! assert!(check.check(&device.upload(&[7.0f32, 10.0, 15.0, 22.0], [2, 2])?)?.passed);
//! assert!(!check.check(&device.upload(&[7.0f32, 10.0, 15.0, 22.001], [2, 2])?)?.passed);
//! # Ok::<(), tilewright::Error>(())
//! ```
//!
//! # The bound
//!
//! A tensor-core instruction adds n exact products to its accumulator. It aligns these n + 1 terms to their largest
//! exponent, truncates each to F fraction bits, adds them exactly, and truncates the result to R fraction bits. No term
//! and no partial sum exceeds S = Σ |a| |b|, so one instruction is off by less than ((n + 1) 2^-F + 2^-R) S.
//!
//! | Inputs | n | F | R | Instructions per accumulator | Error of the sum |
//! |---|---|---|---|---|---|
//! | f32, by fused multiply-adds | 1 | | | K | 6 K 2^-25 S |
//! | tf32, whose inputs each lose under 2^-10 | 8 | 25 | 23 | ⌈K / 8⌉ | (2^-9 + 13 ⌈K / 8⌉ 2^-25) S |
//! | f16, bf16 | 16 | 25 | 23 | ⌈K / 16⌉ | 21 ⌈K / 16⌉ 2^-25 S |
//! | 8-bit, promoted | 32 | 13 | 13 | at most 4, each accumulator with its own part of S | 136 · 2^-13 S |
//! | 8-bit, fast | 32 | 13 | 13 | ⌈K / 32⌉ | 34 ⌈K / 32⌉ 2^-13 S |
//!
//! Those are Hopper's figures. Ampere and Ada have half the n, and F = 24 where Hopper has 25. Blackwell keeps all the bits of
//! its narrow types, so fp8, MXFP8, MXFP4 and NVFP4 count there as f16.
//!
//! - Quantised weights count as f16 or bf16. Where they [may be rounded](crate::Gemm::quantized), that adds 2^-11 S or 2^-8 S.
//! - A subnormal input is aligned by its type's least exponent, so in S it counts as the least normal value.
//! - Adding partial sums and scaling take at most ⌈K / 128⌉ + 4 roundings of 2^-24 S, and underflow K 2^-149.
//! - Options add at most 8 roundings of 2^-24 of the scaled S, the bias and beta C together, and an activation 2^-17.
//! - Both ends of that range go through the scale, the epilogue and the output's rounding. A result must lie between.
//! - A NaN or an infinity must appear exactly where the reference has one, unless S is large enough to overflow `f32`.
//!
//! This is the worst case, and for fp8 with a long K it is wide: see [`GemmCheck::zero_mean`].
//!
//! # A convolution's sums
//!
//! An element of a weight gradient has K = N P Q terms. A kernel pads them with zeros to whole boxes of pixels, and
//! divides them into K-splits, so an instruction may hold just one term. A zero is not truncated and sets no exponent,
//! and an accumulator already has only R bits. So an instruction of zeros adds no error, and L others that hold J terms
//! in all are off by less than ((J + L) 2^-F + L 2^-R) S. At worst, each term has an instruction to itself:
//!
//! | Inputs | L | J | Error of the sum |
//! |---|---|---|---|
//! | f32, f16, bf16; and tf32, with its 2^-9 S | K | K | 6 K 2^-25 S |
//! | 8-bit, promoted | min(K, 4) | min(K, 128) | at most 136 · 2^-13 S |
//! | 8-bit, fast | K | K | 3 K 2^-13 S |
//!
//! Adding partial sums and scaling take at most K + 4 roundings, as adding a zero is exact.
//!
//! [`WgradCheck::plan`] narrows this to the K-splits that ran: L is at most the instructions of one split, and a term
//! passes through one addition per split and promotion. Fast accumulation over a long K needs this for a useful bound.

mod bound;
mod check;
mod dot;
mod factors;
mod fusion;
mod grouped;
mod judge;
pub(crate) mod microscaled;
mod report;
mod sample;
mod sums;
#[cfg(test)]
mod tests;
mod wgrad;

pub use self::check::GemmCheck;
use self::dot::dot;
#[cfg(feature = "testing")]
pub(crate) use self::fusion::Broadcast;
pub use self::grouped::GroupedCheck;
pub use self::report::{Comparison, Report};
pub use self::wgrad::WgradCheck;
use crate::device::Tensor;
use crate::error::{Error, Result};

/// The `f64` product of A\[M, K\] and B\[K, N\], row-major. A batch's results follow one another.
pub fn product<A, B>(a: &Tensor<A>, b: &Tensor<B>) -> Result<Vec<f64>> {
    let ((planes, [m, n, k]), mut product) = (problem_shape(a.as_any(), b.as_any())?, Vec::new());
    let count = (m as u128 * n as u128).saturating_mul(planes as u128);
    let refusal = |_| Error::OutOfHostMemory { requested_bytes: count.saturating_mul(8) };
    product.try_reserve_exact(usize::try_from(count).unwrap_or(usize::MAX)).map_err(refusal)?;
    for plane in 0..planes {
        let (rows, cols) = (a.plane(plane)?.to_f64()?, b.plane(plane)?.t().to_f64()?);
        product.extend((0..m * n).map(|index| dot(&rows[index / n * k..][..k], &cols[index % n * k..][..k])));
    }
    Ok(product)
}

/// The batch, and M, N and K.
fn problem_shape(a: &Tensor, b: &Tensor) -> Result<(usize, [usize; 3])> {
    let ([a_planes, m, k], [b_planes, b_k, n]) = (a.extents(), b.extents());
    let (a, b, planes) = (a.shape(), b.shape(), if a_planes == 1 { b_planes } else { a_planes });
    if k == b_k && [1, planes].contains(&b_planes) && [a, b].iter().all(|shape| matches!(shape.len(), 2 | 3)) {
        return Ok((planes, [m, n, k]));
    }
    Err(Error::shape(format!("A is {a:?} and B is {b:?}; a product takes [M, K] and [K, N], or batches of them")))
}

/// Samples about 128 rows by 128 columns, the edges included, of a matrix or of a batch's last matrix.
pub(crate) fn sample_of(tensor: &Tensor) -> Result<Vec<f64>> {
    let [planes, m, n] = tensor.extents();
    let [rows, cols] = sample::choose([m, n, 1], 1 << 21, 1);
    sample::fetch(&tensor.plane(planes - 1)?, &rows, cols.into_iter())
}
