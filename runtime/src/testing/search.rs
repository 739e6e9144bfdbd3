//! Where cases run, how they are seeded, and the search for the simplest that fails.

use std::fmt::{Debug, Display};
use std::io::{Write, stderr};
use std::str::FromStr;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use super::Failure;
use crate::device::{Device, SimulatorOptions};
use crate::{Arch, Card};

const SHRINK_MILLISECONDS: u32 = 20_000;

fn setting<T: FromStr>(name: &str) -> Result<Option<T>, Failure> {
    let parse = |text: String| text.parse().map_err(|_| format!("{name} is `{text}`, and must be a whole number"));
    Ok(std::env::var(name).ok().map(parse).transpose()?)
}

pub(super) fn asked_cases() -> Result<Option<u32>, Failure> {
    setting("TILEWRIGHT_TEST_CASES")
}

/// Seeds each variant by its name, so that its cases stay the same when other variants are added.
pub(super) fn seed(name: &str) -> Result<u64, Failure> {
    let start = setting("TILEWRIGHT_TEST_SEED")?.unwrap_or(0);
    Ok(name.bytes().fold(start, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)))
}

/// The GPU, or simulators so small that small problems keep them busy, each with its own order of warps.
///
/// They are of the simulated card that was asked for, unless that does not run `arch`.
pub(super) fn devices(sm_counts: &[u32], cluster_blocks: u32, arch: Option<Arch>) -> Result<Vec<Device>, Failure> {
    let best = Device::best()?;
    let Some(asked) = best.description().simulated_card() else { return Ok(vec![best]) };
    let runs = |card: &Card| arch.is_none_or(|arch| arch.runs_on(card.compute_capability()));
    let card = [asked].into_iter().chain(Card::ALL).find(runs).unwrap_or(asked);
    let options =
        |(seed, sm_count): (u64, &u32)| SimulatorOptions::of(card).sm_count(cluster_blocks.max(*sm_count)).seed(seed);
    Ok((0..).zip(sm_counts).map(options).map(Device::simulator_with).collect())
}

pub(super) fn describe(failure: &dyn Display, device: &Device, case: &dyn Debug) -> Failure {
    let description = device.description();
    format!("{failure}\non {} with {} SMs, for {case:?}", description.name, description.sm_count).into()
}

/// Tries `count` drawn cases, each on one of the devices.
pub(super) fn run<C: Debug>(
    devices: &[Device],
    cases: impl Strategy<Value = C>,
    count: u32,
    seed: u64,
    trial: impl Fn(&Device, &C) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: u32::MAX - 1,
        max_shrink_time: SHRINK_MILLISECONDS,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&(0..devices.len(), cases), |(device, case)| {
        trial(&devices[device], &case).map_err(|failure| TestCaseError::fail(failure.to_string()))
    });
    match outcome {
        Ok(()) => Ok(()),
        Err(TestError::Fail(failure, (index, case))) => Err(describe(&failure, &devices[index], &case)),
        Err(other) => Err(other.to_string().into()),
    }
}

/// Drops the variants that `TILEWRIGHT_ONLY` kept out of the build, and reports them as skipped.
pub(super) fn retain_built<V>(family: &str, variants: &mut Vec<&V>, is_built: impl Fn(&V) -> bool) {
    let all = variants.len();
    if std::env::var_os("TILEWRIGHT_ONLY").is_some_and(|only| !only.is_empty()) {
        variants.retain(|variant| is_built(variant));
    }
    if let left_out @ 1.. = all - variants.len() {
        report_skipped(&format!("TILEWRIGHT_ONLY leaves out {left_out} of {all} variants of `{family}`"));
    }
}

pub(super) fn report_skipped(reason: &str) {
    // The test harness would hide `eprintln!`.
    _ = writeln!(stderr(), "\nSKIPPED: {reason}");
}
