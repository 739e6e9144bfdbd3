//! Times the tile-level `matmul` in turn with the stock GEMM and cuBLASLt, on the `large` suite's forward cases.

use own_kernels::tiles::matmul;
use tilewright::{Device, bf16, e4m3};
use tilewright_benches::{Bench, Case, Precision, Problem, Side, Suite};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::cuda(0)?;
    let (bench, wide, narrow) =
        (Bench::new(&device), device.kernel::<matmul<bf16>>()?, device.kernel::<matmul<e4m3>>()?);
    println!("{}", device.description().name);
    let suits = |case: &Case| case.precision != Precision::E4m3 && *case == Case::new(case.shape, case.precision);
    for case in Suite::Large.cases().into_iter().filter(suits) {
        let problem = Problem::new(&device, case)?;
        let own = Side::new("matmul", |stream, set| match &set.scales {
            None => wide.on(stream).launch_tiles((&set.a, &set.b, &set.d, None, None)),
            Some([a, b]) => narrow.on(stream).launch_tiles((&set.a, &set.b, &set.d, a, b)),
        });
        let results = bench.compare(&problem, &[own, problem.side(None)?])?;
        let [own, stock] = [0, 1].map(|side| results.sides[side].us.ok_or("a result is wrong"));
        let (own, stock, peer) = (own?, stock?, results.peer_us?);
        let (name, precision) = (case.name(), case.precision);
        println!("{name:>18} {precision:>9}: {own:7.1} µs, {:.3}x stock, {:.3}x cuBLASLt", stock / own, peer / own);
    }
    Ok(())
}
