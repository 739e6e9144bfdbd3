//! The ranking that `explain` returns.

use std::fmt;

use super::timings::{Label, Timed};
use super::variant::{Estimate, Variant};
use crate::GemmVariant;

/// The ranked candidates for a problem on one device, and the excluded variants. Its text may change in any release.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation<V: Variant = GemmVariant> {
    /// The selected candidate, then timed ones by measured time, then the rest by modelled time. Never empty.
    pub candidates: Vec<Candidate<V>>,
    /// The family's other variants.
    pub excluded: Vec<Excluded<V>>,
    /// Whether timings from tuning made the choice, and not the cost model.
    pub is_tuned: bool,
    /// Notes on the selected candidate's copies and padding, and on any problem with the tuning file.
    pub notes: Vec<String>,
}

/// One way to compute a problem.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate<V: Variant = GemmVariant> {
    /// The kernel.
    pub variant: &'static V,
    /// Whether a GEMM is computed as Dᵀ = Bᵀ Aᵀ.
    pub swapped: bool,
    /// For a convolution: the taps and channels of x in a tile, and the images, rows and columns of dy in a stage. Empty for a GEMM.
    pub cut: String,
    /// The number of K-splits, or 1. A GEMM splits only the tiles of its last wave.
    pub split: u32,
    /// The time by the cost model, including any copies of operands.
    pub modelled_us: f64,
    /// The time that tuning measured, if the kernel has not changed since.
    pub measured_us: Option<f64>,
    /// Where the time goes: the waves, the limiting resource, and any copies.
    pub reason: String,
    pub(crate) choice: V::Choice,
    pub(crate) workload: V::Workload,
}

/// A variant that is not a candidate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Excluded<V: Variant = GemmVariant> {
    /// The kernel.
    pub variant: &'static V,
    /// Why the variant cannot be used.
    pub reason: String,
}

impl<V: Variant> Candidate<V> {
    pub(super) fn new(estimate: Estimate<V>) -> Self {
        let Estimate { choice, workload, us: modelled_us } = estimate;
        let Label { swapped, split, cut, .. } = choice.label();
        let (variant, reason) = (V::variant_of(&choice), V::describe(&estimate));
        Self { variant, swapped, cut, split, modelled_us, measured_us: None, reason, choice, workload }
    }

    /// All that the cost model knows of this candidate, for fitting the model.
    #[doc(hidden)]
    pub fn workload(&self) -> String {
        format!("{:?}", self.workload)
    }
}

/// The variant's name, followed by the swap, the cut and the split if there are any.
impl<V: Variant> fmt::Display for Candidate<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.variant.name(), if self.swapped { ", swapped" } else { "" })?;
        if !self.cut.is_empty() {
            write!(f, ", {}", self.cut)?;
        }
        if self.split > 1 { write!(f, ", split {}", self.split) } else { Ok(()) }
    }
}
