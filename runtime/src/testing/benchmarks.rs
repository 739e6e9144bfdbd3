//! criterion benchmarks of a family's variants.

use std::cell::LazyCell;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use tilewright_dsl::GemmFamily;
use tilewright_dsl::parameter::Kind;

use super::case::groups::GroupedCall;
use super::values::Values;
use crate::device::{Device, Graph, Tensor};
use crate::error::Result;
use crate::launch::{SCALE_SIDE, Value};
use crate::ops::gemm::{Family, Gemm};
use crate::ops::weights::QuantizedWeights;
use crate::{DType, GemmVariant, GroupAxis, Order, ScaleBlock};

const USUAL_SHAPES: [[usize; 3]; 3] = [[4096, 4096, 4096], [1024, 1024, 1024], [16, 4096, 4096]];
const SIMULATED_SHAPE: [usize; 3] = [24, 32, 64];
const GROUPS: usize = 8;
/// The fewest launches in a graph, so that the gap between two graph replays is negligible.
const MIN_LAUNCHES: usize = 16;
const MAX_SETS: usize = 256;

/// Makes the `main` of a benchmark that times every variant of these `gemm!` and `grouped_gemm!` families, under criterion. It
/// needs the cargo feature `criterion`, and `harness = false`.
///
/// Write `tilewright::benchmarks!(BiasGelu);`, or with your own M, N and K,
/// `tilewright::benchmarks!(BiasGelu, Plain; [8192, 3072, 768], [16, 3072, 768]);`.
///
/// Inputs are random, in enough sets to exceed twice the L2. The output is bf16, and groups are 8 equal shares of M or K. An
/// element of throughput is one floating-point operation. Without a GPU each variant runs once, and is not timed.
#[macro_export]
macro_rules! benchmarks {
    ($($family:ty),+ $(; $($shape:expr),+)? $(,)?) => {
        fn main() -> $crate::Result<()> {
            $crate::testing::Benchmarks::new(&[$($($shape),+)?])$(.of::<$family>())+.run()
        }
    };
}

#[doc(hidden)]
pub struct Benchmarks {
    shapes: Vec<[usize; 3]>,
    families: Vec<Family>,
}

impl Benchmarks {
    pub fn new(shapes: &[[usize; 3]]) -> Self {
        Self { shapes: if shapes.is_empty() { &USUAL_SHAPES } else { shapes }.to_vec(), families: Vec::new() }
    }

    pub fn of<F: GemmFamily>(mut self) -> Self {
        self.families.push(Family::of::<F>());
        self
    }

    pub fn run(self) -> Result<()> {
        let device = Device::best()?;
        let all = || self.families.iter().flat_map(|&family| family.variants.iter().map(move |it| (family, it)));
        if device.description().is_simulated {
            for (family, variant) in all() {
                Set::new(&device, family, variant, SIMULATED_SHAPE)?.queue()?;
                device.synchronize()?;
                println!("{} runs, and is NOT TIMED: there is no GPU", variant.name);
            }
            return Ok(());
        }
        let brief = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100));
        let mut criterion = brief.measurement_time(Duration::from_millis(400)).configure_from_args();
        for &shape @ [m, n, k] in &self.shapes {
            let mut group = criterion.benchmark_group(format!("{m}x{n}x{k}"));
            group.throughput(Throughput::Elements((2 * m * n * k) as u64)).sampling_mode(SamplingMode::Flat);
            for (family, variant) in all() {
                if variant.compiled.is_some_and(|it| !device.description().runs(it.arch)) {
                    println!("{} is NOT TIMED: this GPU cannot run it", variant.name);
                    continue;
                }
                // Lazy, so that what the filter leaves out costs nothing.
                let graph = LazyCell::new(|| capture(&device, family, variant, shape));
                group.bench_function(variant.name, |bencher| {
                    let graph = graph.as_ref().unwrap_or_else(|error| panic!("{error}"));
                    bencher.iter_custom(|count| time(&device, graph, count).unwrap_or_else(|error| panic!("{error}")));
                });
            }
        }
        criterion.final_summary();
        Ok(())
    }
}

/// Captures launches that rotate through enough inputs to exceed twice the L2. Returns the graph and the launch count.
fn capture(device: &Device, family: Family, variant: &GemmVariant, shape: [usize; 3]) -> Result<(Graph, u64)> {
    let (mut sets, mut bytes) = (Vec::new(), 0);
    while bytes <= 2 * device.description().l2_bytes && sets.len() < MAX_SETS {
        let set = Set::new(device, family, variant, shape)?;
        bytes += set.a.span_bytes() + set.weights.as_ref().map_or(set.b.span_bytes(), |it| it.bytes() as u64);
        sets.push(set);
    }
    let launches = MIN_LAUNCHES.next_multiple_of(sets.len());
    Ok((device.stream().capture(|| sets.iter().cycle().take(launches).try_for_each(Set::queue))?, launches as u64))
}

fn time(device: &Device, (graph, captured): &(Graph, u64), launches: u64) -> Result<Duration> {
    let (replays, start) = (launches.div_ceil(*captured).max(1), device.stream().event()?);
    (0..replays).try_for_each(|_| graph.launch())?;
    Ok(device.stream().event()?.since(&start)?.mul_f64(launches as f64 / (replays * captured) as f64))
}

/// The tensors of one launch. A is \[M, K\] and B is \[K, N\], as in a dense GEMM, and their scales match.
struct Set<'a> {
    family: Family,
    variant: &'a GemmVariant,
    a: Tensor,
    b: Tensor,
    d: Tensor,
    weights: Option<QuantizedWeights>,
    scales: Option<[Tensor<f32>; 2]>,
    sizes: Tensor<i32>,
    arguments: Vec<Option<Tensor>>,
}

impl<'a> Set<'a> {
    fn new(device: &Device, family: Family, variant: &'a GemmVariant, [m, n, k]: [usize; 3]) -> Result<Self> {
        let planes = |axis| if variant.groups == Some(axis) { &[GROUPS][..] } else { &[] };
        let (of_b, of_d) = (planes(GroupAxis::M), [planes(GroupAxis::K), &[m, n]].concat());
        let matrix = |dtype, planes: &[usize], [rows, cols]: [usize; 2], order, seed| match order {
            Order::RowMajor => device.random(dtype, [planes, &[rows, cols]].concat(), seed),
            Order::ColMajor => device.random(dtype, [planes, &[cols, rows]].concat(), seed).map(|it| it.t()),
        };
        let a = matrix(variant.inputs.0, &[], [m, k], variant.layouts.0, 1)?;
        let b = matrix(variant.inputs.1, of_b, [k, n], variant.layouts.1, 2)?;
        let scales = variant.tile.scales.map(|block| -> Result<_> {
            let (deep, wide) =
                (k.div_ceil(SCALE_SIDE), if block == ScaleBlock::Square { n.div_ceil(SCALE_SIDE) } else { n });
            let of_a = matrix(DType::F32, &[], [m, deep], Order::ColMajor, 3)?;
            Ok([of_a.typed()?, matrix(DType::F32, of_b, [deep, wide], Order::RowMajor, 4)?.typed()?])
        });
        let argument = |kind: &Kind| match *kind {
            Kind::Scale | Kind::AbsMax => Some(device.random(DType::F32, [1], 5)),
            Kind::PerRow(dtype) => Some(device.random(dtype, [m], 5)),
            Kind::PerColumn(dtype) => Some(device.random(dtype, [n], 5)),
            Kind::Output | Kind::Spread => Some(device.random(DType::BF16, &of_d, 5)),
            _ => None,
        };
        let shared = if variant.groups == Some(GroupAxis::K) { k } else { m };
        Ok(Self {
            weights: variant.tile.weights.map(|format| QuantizedWeights::quantize(&b.t(), format)).transpose()?,
            scales: scales.transpose()?,
            sizes: device
                .upload(&std::array::from_fn::<_, GROUPS, _>(|at| ((shared + at) / GROUPS) as i32), [GROUPS])?,
            arguments: family.kinds.iter().map(|kind| argument(kind).transpose()).collect::<Result<_>>()?,
            d: device.empty(DType::BF16, &of_d)?,
            family,
            variant,
            a,
            b,
        })
    }

    fn queue(&self) -> Result<()> {
        let Self { family, variant, a, b, d, weights, scales, sizes, .. } = self;
        let arguments = std::array::from_fn(|at| match (family.kinds.get(at), self.arguments.get(at)) {
            (Some(&Kind::Scalar(dtype)), _) => Value::Word(Values(1).scalar(dtype)),
            (_, Some(Some(tensor))) => Value::Tensor(tensor),
            _ => Value::Absent,
        });
        let Some(axis) = variant.groups else {
            let gemm = weights.as_ref().map_or(Gemm::new(a, b), |weights| Gemm::quantized(a, weights));
            let gemm =
                Gemm { family: *family, arguments, ..gemm }.variant(variant.name).accumulation(variant.accumulation);
            return scales.as_ref().map_or(gemm, |[a, b]| gemm.block_scales(a, b)).run_into(d);
        };
        let call = if axis == GroupAxis::M { GroupedCall::FORWARD } else { GroupedCall::WGRAD };
        let (operands, scales) = (call.pose([a, b]), scales.as_ref().map(|both| call.pose(both.each_ref())));
        let mut gemm = call.product(&operands, weights.as_ref(), sizes);
        gemm.given = Gemm { family: *family, arguments, ..gemm.given };
        let gemm = gemm.variant(variant.name).accumulation(variant.accumulation);
        scales.as_ref().map_or(gemm, |[a, b]| gemm.block_scales(a, b)).run_into(d)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_kind_of_family_has_operands_that_it_multiplies() -> Result<()> {
        let (device, plain) = (Device::best()?, [Family::stock(), Family::stock_grouped()]);
        let others = [plain.map(Family::with_block_scales), [false, true].map(Family::stock_quantized)];
        let mut kinds = HashSet::new();
        for family in plain.into_iter().chain(others.into_iter().flatten()) {
            let runs =
                family.variants.iter().filter(|it| it.compiled.is_some_and(|it| device.description().runs(it.arch)));
            for variant in runs.filter(|it| kinds.insert((it.groups, it.tile.scales, it.tile.weights))) {
                let set = Set::new(&device, family, variant, SIMULATED_SHAPE)?;
                device.stream().fill(&set.d, 0xFF)?;
                set.queue()?;
                let d: Vec<f32> = set.d.typed::<crate::bf16>()?.to_vec()?.iter().map(|it| it.to_f32()).collect();
                assert!(d.iter().all(|it| it.is_finite()) && d.iter().any(|&it| it != 0.0), "{}", variant.name);
            }
        }
        assert!(kinds.len() >= 9, "{kinds:?}");
        Ok(())
    }
}
