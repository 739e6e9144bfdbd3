//! Chooses the kernel variant for a problem, in the same way for dense GEMMs, grouped GEMMs and convolutions.
//!
//! 1. `eligibility` says whether a variant can compute the problem on the device at all, and why not.
//! 2. The operation, through [`Variant`], lists the ways to run each eligible variant, and `cost` models their times.
//! 3. `selection` takes the fastest, unless `timings` has measurements from tuning. `cache` remembers the choice.

mod cache;
pub(crate) mod cost;
mod eligibility;
mod explanation;
mod selection;
pub(crate) mod timings;
mod variant;
pub(crate) mod verified;

pub(crate) use self::cache::ChoiceCache;
pub(crate) use self::eligibility::{Capabilities, Requirements};
pub use self::explanation::{Candidate, Excluded, Explanation};
pub(crate) use self::selection::{Detour, Selection};
pub use self::variant::Variant;
pub(crate) use self::variant::{Estimate, Search};
