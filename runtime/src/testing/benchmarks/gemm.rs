//! The benchmarks of a `gemm!` or a `grouped_gemm!`.

use criterion::Throughput;
use tilewright_dsl::GemmFamily;

use super::subject::{Benchmark, Contender, Prepared, Subject};
use crate::GemmVariant;
use crate::device::Device;
use crate::ops::gemm::Family;
use crate::testing::timed::Operands;

const SIMULATED_SHAPE: [usize; 3] = [24, 32, 256];

/// The marker of a GEMM family's [`Benchmark`].
pub enum OfGemm {}

impl<F: GemmFamily> Benchmark<OfGemm> for F {
    fn subject() -> Subject {
        Subject {
            name: F::NAME,
            shape_form: "[M, N, K]",
            shape_lens: 3..=3,
            usual_shapes: &[&[4096, 4096, 4096], &[1024, 1024, 1024], &[16, 4096, 4096]],
            simulated_shape: &SIMULATED_SHAPE,
            throughput: |shape| Throughput::Elements(2 * shape.iter().product::<usize>() as u64),
            contenders: F::variants().iter().map(|variant| contender(Family::of::<F>(), variant)).collect(),
        }
    }
}

fn contender(family: Family, variant: &'static GemmVariant) -> Contender {
    let prepare = move |device: &Device, shape: &[usize]| {
        let operands = Operands::new(device, family, variant, [shape[0], shape[1], shape[2]])?;
        Ok(Prepared { input_bytes: operands.input_bytes(), queue: Box::new(move || operands.queue()) })
    };
    Contender { name: variant.name, arch: variant.tile.arch, prepare: Box::new(prepare) }
}
