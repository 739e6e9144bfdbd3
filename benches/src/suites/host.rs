//! What a call costs the thread that makes it.

use std::time::{Duration, Instant};

use tilewright::recipe::Pass;
use tilewright::{Device, Gemm, Result, Tensor};

use crate::harness::case::{Case, Precision};
use crate::harness::problem::Problem;
use crate::harness::timing;
use crate::suites::grouped::{GroupedCase, GroupedProblem};

/// The driver's queue holds about a thousand launches, and a call that finds it full waits for the GPU.
const BATCH_CALLS: u64 = 64;
/// Few tiles and a long K give every variant the most K-splits to model, so selection is at its slowest.
const DEEP_SHAPE: [usize; 3] = [256, 256, 65536];

/// A call whose host time is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostCall {
    /// The choice of a variant for a problem that the device has not seen.
    FirstSelection,
    /// `Gemm::plan`.
    Plan,
    /// `Gemm::launch`, with a plan made before.
    PlannedLaunch,
    /// `Gemm::run_into`, for a problem seen before.
    UnplannedCall,
    /// The driver's share of a launch: the same kernel and parameter, with nothing of ours around the call.
    DriverLaunch,
    /// `GroupedGemm::run_into` for a forward pass seen before, with this many groups.
    GroupedCall(usize),
}

impl HostCall {
    /// The calls that can be timed on a device. On the simulator, a launch also runs its kernel.
    pub fn on(device: &Device) -> &'static [Self] {
        if device.description().is_simulated {
            &[Self::FirstSelection, Self::Plan]
        } else {
            use HostCall::*;
            &[FirstSelection, Plan, PlannedLaunch, UnplannedCall, DriverLaunch, GroupedCall(2), GroupedCall(1024)]
        }
    }

    /// Its name in reports.
    pub fn name(self) -> String {
        match self {
            Self::GroupedCall(groups) => return format!("grouped-call-{groups}"),
            Self::FirstSelection => "first-selection",
            Self::Plan => "plan",
            Self::PlannedLaunch => "planned-launch",
            Self::UnplannedCall => "unplanned-call",
            Self::DriverLaunch => "driver-launch",
        }
        .to_owned()
    }

    /// A GEMM so small that the GPU keeps up with the host.
    pub fn case(precision: Precision) -> Case {
        Case::new([256; 3], precision)
    }

    /// The host time of this many calls, without the waits between batches.
    pub fn total(self, problem: &Problem, calls: u64) -> Result<Duration> {
        let set = &problem.sets()[0];
        let stream = set.d.device().stream();
        let plan = problem.gemm(set, &stream).plan(&set.d)?;
        let replay = stream.record(|| problem.gemm(set, &stream).launch(&plan, &set.d))?;
        let (dtype, [m, n, k]) = (set.a.dtype(), DEEP_SHAPE);
        let (a, b) = (Tensor::placeholder(dtype, [m, k])?, Tensor::placeholder(dtype, [n, k])?.t());
        let deep = Gemm::new(&a, &b).accumulation(problem.case().precision.accumulation());
        let deep_d = Tensor::placeholder(set.d.dtype(), [m, n])?;
        let grouped = match self {
            Self::GroupedCall(groups) => {
                let case = GroupedCase::new([groups, 1, 64, 64], Pass::Fprop, problem.case().precision);
                Some(GroupedProblem::new(stream.device(), case, false)?)
            }
            _ => None,
        };
        let mut total = Duration::ZERO;
        for done in (0..calls).step_by(BATCH_CALLS as usize) {
            let start = Instant::now();
            for _ in 0..BATCH_CALLS.min(calls - done) {
                let gemm = problem.gemm(set, &stream);
                match self {
                    Self::FirstSelection => _ = std::hint::black_box(deep.select_afresh(&deep_d)),
                    Self::Plan => drop(std::hint::black_box(gemm.plan(&set.d)?)),
                    Self::PlannedLaunch => gemm.launch(&plan, &set.d)?,
                    Self::UnplannedCall => gemm.run_into(&set.d)?,
                    Self::DriverLaunch => replay()?,
                    Self::GroupedCall(_) => {
                        let grouped = grouped.as_ref().expect("it was made for this call");
                        grouped.gemm(&grouped.sets()[0], &stream).run_into(&grouped.sets()[0].d)?;
                    }
                }
            }
            total += start.elapsed();
            stream.synchronize()?;
        }
        Ok(total)
    }

    /// The microseconds of one call: the median over batches, for about `budget`.
    pub fn median_us(self, problem: &Problem, budget: Duration) -> Result<f64> {
        // The first call loads the kernel.
        self.total(problem, 1)?;
        let (start, mut batches) = (Instant::now(), Vec::new());
        while batches.len() < 5 || start.elapsed() < budget {
            batches.push(self.total(problem, BATCH_CALLS)?.as_secs_f64() * 1e6 / BATCH_CALLS as f64);
        }
        Ok(timing::median(&mut batches))
    }
}
