//! criterion benchmarks of kernels, and of a family's variants.

mod gemm;
mod kernel;
mod subject;
mod wgrad;

use std::cell::LazyCell;
use std::time::Duration;

use criterion::{Criterion, SamplingMode};

use self::subject::{Benchmark, Contender, Subject};
use crate::device::{Device, Graph};
use crate::error::{Error, Result};

/// The fewest launches in a graph, so that the gap between two graph replays is negligible.
const MIN_LAUNCHES: usize = 16;
const MAX_SETS: usize = 256;

/// Makes the `main` of a benchmark that times these safe `#[kernel]` instances, and every variant of these `gemm!`,
/// `grouped_gemm!` and `conv_wgrad!` families, under criterion. It needs the cargo feature `criterion`, and `harness = false`.
///
/// Write `tilewright::benchmarks!(softmax<bf16>, BiasGelu);`, or with your own shapes,
/// `tilewright::benchmarks!(BiasGelu, Narrow; [8192, 3072, 768], [64, 56, 56, 64, 64]);`. Each family takes the shapes of
/// its own length, and has three usual ones if there is none.
///
/// | Subject | Shape |
/// |---|---|
/// | `#[kernel]` | The output's `[rows, columns]`, from which the arguments follow as in a [`KernelTest`](crate::testing::KernelTest). Throughput is the bytes of all its tensors. A kernel that takes a `Block` has `[M, N, K]` |
/// | `gemm!`, `grouped_gemm!` | `[M, N, K]`. Groups are 8 equal shares of M or K |
/// | `conv_wgrad!` | `[N, H, W, C, K]`, and then optionally the filter's side (3) and the stride (1). The padding is half the side |
///
/// Inputs are random, in enough sets to exceed twice the L2. A GEMM's output is bf16, and an element of throughput is one
/// floating-point operation. Without a GPU each variant runs once, and is not timed.
#[macro_export]
macro_rules! benchmarks {
    ($($subject:ty),+ $(; $($shape:expr),+)? $(,)?) => {
        fn main() -> $crate::Result<()> {
            let benchmarks = $crate::testing::Benchmarks::new(&[$($(&$shape),+)?])$(.of::<$subject, _>())+;
            benchmarks.run(&$crate::Device::best()?)
        }
    };
}

#[doc(hidden)]
pub struct Benchmarks {
    shapes: Vec<Vec<usize>>,
    subjects: Vec<Subject>,
}

impl Benchmarks {
    pub fn new(shapes: &[&[usize]]) -> Self {
        Self { shapes: shapes.iter().map(|shape| shape.to_vec()).collect(), subjects: Vec::new() }
    }

    pub fn of<T: Benchmark<Marker>, Marker>(mut self) -> Self {
        self.subjects.push(T::subject());
        self
    }

    pub fn run(self, device: &Device) -> Result<()> {
        self.shapes.iter().try_for_each(|shape| self.check(shape))?;
        if device.description().is_simulated {
            return self.subjects.iter().try_for_each(|subject| run_once(device, subject));
        }
        let brief = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100));
        let mut criterion = brief.measurement_time(Duration::from_millis(400)).configure_from_args();
        let mut done = Vec::new();
        for shape in self.subjects.iter().flat_map(|subject| self.shapes_of(subject)) {
            if !done.contains(&shape) {
                done.push(shape);
                self.time_shape(device, &mut criterion, shape);
            }
        }
        criterion.final_summary();
        Ok(())
    }

    fn check(&self, shape: &[usize]) -> Result<()> {
        if shape.contains(&0) {
            return Err(Error::shape(format!("cannot benchmark the shape {shape:?}: each size must be at least 1")));
        }
        if self.subjects.iter().any(|subject| subject.shape_lens.contains(&shape.len())) {
            return Ok(());
        }
        let forms: Vec<_> = self.subjects.iter().map(|it| format!("`{}` takes {}", it.name, it.shape_form)).collect();
        Err(Error::shape(format!("cannot benchmark the shape {shape:?}: {}", forms.join("; "))))
    }

    fn shapes_of(&self, subject: &Subject) -> Vec<&[usize]> {
        let given = self.shapes.iter().map(Vec::as_slice).filter(|shape| subject.shape_lens.contains(&shape.len()));
        let given: Vec<_> = given.collect();
        if given.is_empty() { subject.usual_shapes.to_vec() } else { given }
    }

    /// Times every subject that has `shape`, as one group.
    fn time_shape(&self, device: &Device, criterion: &mut Criterion, shape: &[usize]) {
        let mut group = criterion.benchmark_group(shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x"));
        for subject in self.subjects.iter().filter(|subject| self.shapes_of(subject).contains(&shape)) {
            group.throughput((subject.throughput)(shape)).sampling_mode(SamplingMode::Flat);
            for contender in &subject.contenders {
                if !device.description().runs(contender.arch) {
                    println!("{} is NOT TIMED: this GPU cannot run it", contender.name);
                    continue;
                }
                // Lazy, so that what the filter leaves out costs nothing.
                let graph = LazyCell::new(|| capture(device, contender, shape));
                group.bench_function(contender.name, |bencher| {
                    let graph = graph.as_ref().unwrap_or_else(|error| panic!("{error}"));
                    bencher.iter_custom(|count| time(device, graph, count).unwrap_or_else(|error| panic!("{error}")));
                });
            }
        }
    }
}

/// Runs each contender on the simulator, from a graph as on a GPU.
fn run_once(device: &Device, subject: &Subject) -> Result<()> {
    for contender in &subject.contenders {
        let prepared = (contender.prepare)(device, subject.simulated_shape)?;
        device.stream().capture(&prepared.queue)?.launch()?;
        device.synchronize()?;
        println!("{} runs, and is NOT TIMED: there is no GPU", contender.name);
    }
    Ok(())
}

/// Captures launches that rotate through enough inputs to exceed twice the L2. Returns the graph and the launch count.
fn capture(device: &Device, contender: &Contender, shape: &[usize]) -> Result<(Graph, u64)> {
    let (mut sets, mut bytes) = (Vec::new(), 0);
    while bytes <= 2 * device.description().l2_bytes && sets.len() < MAX_SETS {
        let set = (contender.prepare)(device, shape)?;
        bytes += set.input_bytes;
        sets.push(set);
    }
    let launches = MIN_LAUNCHES.next_multiple_of(sets.len());
    let graph = device.stream().capture(|| sets.iter().cycle().take(launches).try_for_each(|set| (set.queue)()))?;
    Ok((graph, launches as u64))
}

fn time(device: &Device, (graph, captured): &(Graph, u64), launches: u64) -> Result<Duration> {
    let (replays, start) = (launches.div_ceil(*captured).max(1), device.stream().event()?);
    (0..replays).try_for_each(|_| graph.launch())?;
    Ok(device.stream().event()?.since(&start)?.mul_f64(launches as f64 / (replays * captured) as f64))
}
