//! Tilewright's benchmark suites and the peers that they are timed beside: cuBLASLt, cuDNN, PyTorch and DeepGEMM. `tilewright bench`,
//! `tilewright profile` and the criterion benchmarks all use this crate. It is not a stable interface.
//!
//! Every *side* (an implementation to time) gets the same random data, in enough sets to exceed the L2, and is checked
//! first. Several launches of each are captured in a graph, the replays are interleaved, and the median counts.
//!
//! ```
//! use std::time::Duration;
//! use tilewright_benches::{Bench, Case, Precision, Problem, Side};
//!
//! let device = tilewright::Device::best()?;
//! let problem = Problem::new(&device, Case::new([64, 64, 64], Precision::Bf16))?;
//! let lazy = Side::new("lazy", |_stream, _operands| Ok(()));
//! let bench = Bench::new(&device).budget(Duration::from_millis(10));
//! let results = bench.compare(&problem, &[problem.side(None)?, lazy])?;
//! assert!(results.sides[0].us.is_some());
//! assert!(results.sides[1].us.is_none(), "a wrong result is not timed");
//! # Ok::<(), tilewright::Error>(())
//! ```

mod bench;
mod harness;
mod peers;
mod suites;
#[cfg(test)]
mod tests;

pub use bench::{Bench, Measurement, Results, Rival};
pub use harness::case::{Case, Precision};
pub use harness::problem::Problem;
pub use harness::side::{Operands, Side};
pub use harness::summary::Summary;
pub use peers::cublaslt::Peer;
pub use peers::torch::Torch;
pub use suites::block::{BlockCase, BlockProblem, Form};
pub use suites::cookbook::{CookbookCase, CookbookResults, ForwardConv, FusedCase, Fusion, GatherCase, LocalCase};
pub use suites::dense::Suite;
pub use suites::grouped::{GroupForm, GroupedCase, GroupedProblem, GroupedResults};
pub use suites::host::HostCall;
#[cfg(feature = "layers")]
pub use suites::layer::{LayerCase, LayerResults, Step, Subject};
pub use suites::linear::{LinearCase, LinearTimes, RecipeTimes, Untimed, estimate_linear, linear_errors};
pub use suites::q4::{Q4Case, Q4Results};
pub use suites::quantize::{Conversion, QuantizeCase, QuantizeResults};
pub use suites::rows::{RowFunction, RowsCase, RowsResults};
pub use suites::wgrad::{
    CudnnPeer, PlanCounts, WgradCase, WgradProblem, WgradResults, WgradTiming, random_convolutions,
};
