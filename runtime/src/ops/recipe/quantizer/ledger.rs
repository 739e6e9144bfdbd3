//! Delayed scaling for a layer whose caller never says where a step ends. The kernels' `quantize::history` has the rules.

use std::mem::offset_of;

use tilewright_kernels::quantize::history::{self, History, Snapshot};

use super::Quantizer;
use crate::DType;
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::ops::recipe::{AmaxRule, DelayedScaling, Recipe, Role};

const WORD_BYTES: usize = size_of::<u32>();

/// A layer's histories, and the snapshots that one forward pass leaves for its backward pass. Not a stable interface.
#[derive(Clone, Debug)]
pub struct Ledger {
    settings: DelayedScaling,
    histories: Tensor,
    snapshots: Tensor,
}

/// The earlier steps that a history holds beside the newest.
fn ring_len(settings: DelayedScaling) -> usize {
    if settings.amax_rule == AmaxRule::MostRecent { 0 } else { settings.history_len.saturating_sub(1) }
}

impl Ledger {
    /// The 32-bit words of one group's snapshot.
    pub const SNAPSHOT_WORDS: usize = size_of::<Snapshot>() / WORD_BYTES;

    /// The 32-bit words of one group's history.
    pub fn history_words(settings: DelayedScaling) -> usize {
        size_of::<History>() / WORD_BYTES + 2 * ring_len(settings)
    }

    /// `histories` and `snapshots` must each be contiguous, with one row of 32-bit words for each group.
    pub fn new(settings: DelayedScaling, histories: &Tensor<i32>, snapshots: &Tensor<i32>) -> Result<Self> {
        let groups = snapshots.shape().first().copied().unwrap_or(0);
        for (tensor, words) in [(histories, Self::history_words(settings)), (snapshots, Self::SNAPSHOT_WORDS)] {
            if tensor.shape() != [groups, words] || !tensor.is_row_major() {
                let reason = format!("its state must be a contiguous [{groups}, {words}], not {tensor:?}");
                return Err(Error::BadRecipe { recipe: "delayed", reason });
            }
        }
        Ok(Self { settings, histories: histories.erase(), snapshots: snapshots.erase() })
    }

    /// Connects a stateless quantiser to this state. The weight's quantiser must run before the input's.
    pub fn attach(&self, mut quantizer: Quantizer) -> Result<Quantizer> {
        if quantizer.group_count() != self.snapshots.shape()[0] {
            let (wanted, found) = (quantizer.group_count(), self.snapshots.shape()[0]);
            let reason = format!("the layer has {wanted} groups, but its state has {found}");
            return Err(Error::BadRecipe { recipe: "delayed", reason });
        }
        let column = |rows: &Tensor, offset_bytes| {
            rows.reinterpret(DType::F32, [rows.shape()[0]], [rows.shape()[1]], offset_bytes)?.typed().map(Some)
        };
        let links = &mut quantizer.links;
        match quantizer.role {
            Role::Weight => links.opens = Some(self.clone()),
            Role::Input => {
                links.scales = column(&self.snapshots, offset_of!(Snapshot, scales))?;
                links.record = column(&self.snapshots, offset_of!(Snapshot, input_amax))?;
            }
            Role::Gradient => {
                links.scales = column(&self.snapshots, offset_of!(Snapshot, scales) + WORD_BYTES)?;
                links.record = column(&self.histories, offset_of!(History, newest) + WORD_BYTES)?;
                links.commits = Some(self.clone());
            }
        }
        Ok(quantizer)
    }

    pub(crate) fn tensors(&self) -> [&Tensor; 2] {
        [&self.histories, &self.snapshots]
    }

    /// The ledger as a kernel argument.
    pub(crate) fn layout(&self) -> history::Ledger {
        history::Ledger {
            histories: self.histories.address(),
            snapshots: self.snapshots.address(),
            ring_len: ring_len(self.settings) as u32,
            goals: [Role::Input, Role::Gradient].map(|role| Recipe::Delayed(self.settings).goal(role).to_bits()),
            unused: 0,
        }
    }
}
