//! The `host`, `dense`, `grouped` and `wgrad` suites as criterion benchmarks: `cargo bench -p tilewright-benches -- FILTER`.
//!
//! The cases, their data, the checks and the peer are those of `tilewright bench`. Criterion times one side after the
//! other, which suits following one side from commit to commit; for a ratio to a peer use `tilewright bench`, which
//! makes them take turns.

use std::cell::LazyCell;
use std::time::Duration;

use criterion::{Bencher, Criterion, SamplingMode, Throughput};
use tilewright::Device;
use tilewright_benches::{
    Bench, Case, CudnnPeer, GroupedCase, GroupedProblem, HostCall, Peer, Precision, Problem, Suite, WgradCase,
    WgradProblem,
};

fn main() -> tilewright::Result<()> {
    let device = Device::best()?;
    // Short enough for the two sides of every dense case to take under three minutes.
    let mut criterion = Criterion::default()
        .sample_size(10)
        .nresamples(10_000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(300))
        .configure_from_args();
    host(&mut criterion, &device);
    if device.description().is_simulated {
        eprintln!("there is no GPU to time, so only planning on the host was measured");
    } else {
        gemm(&mut criterion, &device, &Suite::Dense.cases());
        grouped(&mut criterion, &device, &GroupedCase::suite());
        wgrad(&mut criterion, &device, &WgradCase::suite());
    }
    criterion.final_summary();
    Ok(())
}

/// Times what each kind of call costs the host.
fn host(criterion: &mut Criterion, device: &Device) {
    let mut group = criterion.benchmark_group("host");
    group.throughput(Throughput::Elements(1));
    let problem = LazyCell::new(|| Problem::new(device, HostCall::case(Precision::Bf16)).expect("making the data"));
    for call in HostCall::on(device) {
        group.bench_function(call.name(), |bencher| {
            let problem = &*problem;
            bencher.iter_custom(|calls| call.total(problem, calls).expect("calling"));
        });
    }
}

/// Times the stock GEMM and cuBLASLt on each case. An element of throughput is one floating-point operation.
fn gemm(criterion: &mut Criterion, device: &Device, cases: &[Case]) {
    let bench = Bench::new(device);
    if let Err(missing) = bench.peer() {
        eprintln!("timing Tilewright alone: {missing}");
    }
    for &case in cases {
        let mut group = criterion.benchmark_group(format!("gemm/{}/{}", case.precision, case.name()));
        group.throughput(Throughput::Elements(case.flops() as u64)).sampling_mode(SamplingMode::Flat);
        // Lazy, so that a case which the filter leaves out costs nothing.
        let problem = LazyCell::new(|| Problem::new(device, case).expect("making the data"));
        let ours = LazyCell::new(|| {
            let side = problem.side(None).expect("planning");
            let report = bench.check(&problem, &side).expect("checking");
            assert!(report.passed, "{report}");
            bench.timer(problem.sets(), &side).expect("capturing")
        });
        group.bench_function("tilewright", |bencher| replay(bencher, &*ours));
        if bench.peer().is_ok() {
            let peer = LazyCell::new(|| {
                let side = bench.peer_side(&problem).expect("timing the heuristics").expect("choosing an algorithm");
                bench.timer(problem.sets(), &side).expect("capturing")
            });
            group.bench_function(Peer::NAME, |bencher| replay(bencher, &*peer));
        }
    }
}

/// Times the stock grouped GEMM on each case: its kernel on the device, and apart from that its call on the host.
fn grouped(criterion: &mut Criterion, device: &Device, cases: &[GroupedCase]) {
    let (bench, stream) = (Bench::new(device), device.stream());
    for &case in cases {
        let mut group = criterion.benchmark_group(format!("grouped/{}/{}", case.precision, case.name()));
        group.throughput(Throughput::Elements(case.flops() as u64)).sampling_mode(SamplingMode::Flat);
        let problem = LazyCell::new(|| GroupedProblem::new(device, case, false).expect("making the data"));
        let ours = LazyCell::new(|| {
            let side = problem.side(None).expect("planning");
            let report = problem.checker(&stream).and_then(|check| check(&side)).expect("checking");
            assert!(report.passed, "{report}");
            bench.timer(problem.sets(), &side).expect("capturing")
        });
        group.bench_function("kernel", |bencher| replay(bencher, &*ours));
        group.throughput(Throughput::Elements(1)).bench_function("host", |bencher| {
            let problem = &*problem;
            // A few calls stand for all, as each also keeps the GPU busy for far longer than the host.
            bencher.iter_custom(|calls| {
                Duration::from_secs_f64(bench.grouped_host_us(problem, 9).expect("calling") * 1e-6 * calls as f64)
            });
        });
    }
}

/// Times the stock weight gradient on each case, and cuDNN's in f16. An element of throughput is one floating-point
/// operation.
fn wgrad(criterion: &mut Criterion, device: &Device, cases: &[WgradCase]) {
    let (bench, stream) = (Bench::new(device), device.stream());
    let mut cudnn = CudnnPeer::open(device).inspect_err(|missing| eprintln!("timing Tilewright alone: {missing}")).ok();
    for &case in cases {
        let mut group = criterion.benchmark_group(format!("wgrad/{}/{}", case.precision, case.name()));
        group.throughput(Throughput::Elements(case.flops() as u64)).sampling_mode(SamplingMode::Flat);
        let problem = LazyCell::new(|| WgradProblem::new(device, case, false).expect("making the data"));
        let ours = LazyCell::new(|| {
            let plan = problem.plan(None).expect("planning");
            let side = problem.side(plan.clone());
            let report =
                problem.result(&stream, &side).and_then(|dw| problem.check(&dw, Some(&plan))).expect("checking");
            assert!(report.passed, "{report}");
            bench.timer(problem.sets(), &side).expect("capturing")
        });
        group.bench_function("tilewright", |bencher| replay(bencher, &*ours));
        // In fp8 it has no plan for some cases, and criterion cannot skip a benchmark that it has begun.
        if let Some(cudnn) = cudnn.as_mut().filter(|_| case == case.baseline()) {
            let peer = LazyCell::new(|| {
                cudnn.prepare(&[case], CudnnPeer::DEFAULT_PATIENCE);
                let side = cudnn.fastest(&stream, &problem).expect("choosing a plan");
                bench.timer(problem.sets(), &side).expect("capturing")
            });
            group.bench_function(CudnnPeer::F16, |bencher| replay(bencher, &*peer));
        }
    }
}

fn replay(bencher: &mut Bencher, timer: &impl Fn(u64) -> tilewright::Result<Duration>) {
    bencher.iter_custom(|launches| timer(launches).expect("replaying"));
}
