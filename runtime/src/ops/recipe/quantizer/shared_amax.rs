//! Amax all-reduces, for tensors that are sharded across ranks.

use std::sync::atomic::Ordering;

use super::Quantizer;
use crate::DType;
use crate::collective::{Communicator, Reduction};
use crate::device::Tensor;
use crate::error::Result;

fn words(tensor: &Tensor, count: usize) -> Result<Tensor> {
    tensor.reinterpret(DType::U32, [count], [1], 0)
}

/// The ranks that all-reduce between the amax kernel and the cast. Delayed scaling skips this after its first update.
pub(crate) fn sharing_now(quantizer: &Quantizer) -> Option<&Communicator> {
    let is_delayed = quantizer.links.scales.is_some() && quantizer.has_updated.load(Ordering::Relaxed);
    quantizer.ranks.as_ref().filter(|_| !is_delayed)
}

/// All-reduces this step's amaxes before an update, with one collective for each communicator and stream.
pub(crate) fn share_delayed(quantizers: &[&Quantizer]) -> Result<()> {
    let mut waiting: Vec<_> =
        quantizers.iter().filter_map(|it| Some((it.ranks.as_ref()?, &it.stream, it.amax_history()?))).collect();
    while let Some(&(ranks, stream, _)) = waiting.first() {
        let together =
            waiting.extract_if(.., |other| other.0.side_stream() == ranks.side_stream() && other.1 == stream);
        let amaxes = together.map(|(.., history)| words(history.as_any(), 1)).collect::<Result<Vec<_>>>()?;
        let all = stream.empty(DType::U32, [amaxes.len()])?;
        amaxes.iter().enumerate().try_for_each(|(at, amax)| stream.copy(amax, &all.narrow(0, at..=at)?))?;
        ranks.all_reduce(stream, &all, Reduction::Max)?;
        amaxes.iter().enumerate().try_for_each(|(at, amax)| stream.copy(&all.narrow(0, at..=at)?, amax))?;
    }
    Ok(())
}
