//! Random tensors that take the place of a caller's while candidates are timed.

use crate::device::Tensor;
use crate::error::Result;

const MAX_SETS: usize = 256;
const ALLOCATION_BYTES: usize = 256;

/// `count` tensors with the shape, strides and alignment of `model`. They are random if there is a seed.
fn stand_ins(model: &Tensor, count: usize, seed: Option<u64>) -> Result<Vec<Tensor>> {
    let (device, dtype) = (model.device(), model.dtype());
    let lead_bytes = model.address() as usize % ALLOCATION_BYTES;
    let pitch = (lead_bytes + model.span_bytes() as usize).next_multiple_of(ALLOCATION_BYTES) / dtype.bytes();
    let shape = [count, pitch];
    let all = seed.map_or_else(|| device.empty(dtype, shape), |seed| device.random(dtype, shape, seed))?;
    let view = |index| all.as_strided(model.shape(), model.strides(), index * pitch + lead_bytes / dtype.bytes());
    (0..count).map(view).collect()
}

/// One random tensor with the shape, strides and alignment of `model`.
pub(super) fn stand_in(model: &Tensor, seed: u64) -> Result<Tensor> {
    Ok(stand_ins(model, 1, Some(seed))?.remove(0))
}

/// As [`stand_in`], with no values yet.
pub(super) fn uninitialised(model: &Tensor) -> Result<Tensor> {
    Ok(stand_ins(model, 1, None)?.remove(0))
}

/// Stand-ins for two inputs and an output, in enough sets to exceed twice the L2.
pub(super) fn sets([a, b, d]: [&Tensor; 3]) -> Result<Vec<[Tensor; 3]>> {
    let description = d.device().description();
    let cache_bytes = if description.is_simulated { 0 } else { description.l2_bytes };
    // With a small K, the outputs would otherwise fill the memory long before the inputs fill the cache.
    let set_bytes = (a.span_bytes() + b.span_bytes()).max(d.span_bytes() / 4).max(1);
    let count = ((2 * cache_bytes / set_bytes) as usize + 1).min(MAX_SETS);
    let (a, b) = (stand_ins(a, count, Some(1))?, stand_ins(b, count, Some(2))?);
    Ok(a.into_iter().zip(b).zip(stand_ins(d, count, None)?).map(|((a, b), d)| [a, b, d]).collect())
}
