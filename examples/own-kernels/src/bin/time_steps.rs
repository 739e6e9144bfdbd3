//! Times the tutorial's steps in turn with the stock GEMM and cuBLASLt.

use own_kernels::launch::{STEPS, step};
use tilewright::Device;
use tilewright_benches::{Bench, Case, Precision, Problem, Side};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::cuda(0)?;
    let (bench, problem) = (Bench::new(&device), Problem::new(&device, Case::new([4096; 3], Precision::Bf16))?);
    let own = |name| Side::new(name, move |stream, set| step(name, stream, [&set.a, &set.b.t(), &set.d]));
    println!("{}, {}", device.description().name, problem.case().name());
    // Each step is timed alone, as the slow steps would let the GPU cool down for the others.
    for side in STEPS.map(own).into_iter().chain([problem.side(None)?]) {
        let results = bench.compare(&problem, std::slice::from_ref(&side))?;
        let (us, peer_us) = (results.sides[0].us.ok_or("a result is wrong")?, results.peer_us?);
        println!("{:>40}: {us:9.1} µs, {:.4}x cuBLASLt", side.name(), peer_us / us);
    }
    Ok(())
}
