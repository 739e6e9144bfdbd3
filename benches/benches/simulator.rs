//! The simulator's speed on a 512³ bf16 product and on ten times the work, with and without checking.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use tilewright::{Device, Gemm, SimulatorOptions, bf16};

/// The base shape, ten times its K, and ten times its output.
const SHAPES: [[usize; 3]; 3] = [[512, 512, 512], [512, 512, 5120], [2560, 1024, 512]];

/// The process's peak resident memory, where the system says it.
fn peak_memory() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).map(|peak| peak.trim().to_owned())
}

fn main() -> tilewright::Result<()> {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(1))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let mut group = criterion.benchmark_group("simulator");
    group.sampling_mode(SamplingMode::Flat);
    for [m, n, k] in SHAPES {
        for (name, checks) in [("unchecked", false), ("checked", true)] {
            let device = Device::simulator_with(SimulatorOptions::default().checks(checks));
            let values = |len: usize| (0..len).map(|index| bf16::from_f32((index % 251) as f32 / 97.0 - 1.3));
            let matrix = |rows, cols| device.upload(&values(rows * cols).collect::<Vec<_>>(), [rows, cols]);
            let (a, b, d) = (matrix(m, k)?, matrix(k, n)?, device.zeros::<bf16>([m, n])?);
            group.throughput(Throughput::Elements((m * n * k) as u64));
            group.bench_function(BenchmarkId::new(name, format!("{m}x{n}x{k}")), |bencher| {
                bencher.iter(|| Gemm::new(&a, &b).run_into(&d).expect("the product runs"));
            });
        }
    }
    group.finish();
    // The peak never falls, so it belongs to one case only if a filter chose that case.
    if let Some(peak) = peak_memory() {
        println!("peak memory: {peak}");
    }
    criterion.final_summary();
    Ok(())
}
