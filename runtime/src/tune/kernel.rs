//! Tuning over several instances of a `#[kernel]`.

use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use tilewright_dsl::SafeKernel;
use tilewright_dsl::descriptor::Form;

use super::{stand_ins, timing};
use crate::device::{Device, Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{AnyKernel, Arguments, Grid, Value};
use crate::select::timings::{Key, Label, Store, Timed};
use crate::{Arch, DType};

/// The GPU time for all instances together.
const BUDGET: Duration = Duration::from_millis(400);
/// The fewest launches in a graph, so that the gap between two graphs does not count.
const MIN_LAUNCHES: usize = 16;
const MAX_SETS: usize = 64;

/// A tuple of up to 12 safe kernels that take the same parameters, such as instances of one generic kernel.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of kernels to choose from",
    label = "give a tuple of safe kernels whose parameters have the same types, such as `(scale<8>, scale<16>)`"
)]
pub trait Instances {
    /// The parameters that they share.
    type Parameters;

    #[doc(hidden)]
    fn list() -> Vec<&'static AnyKernel>;
}

macro_rules! tuple {
    () => {};
    ($first:ident $unused:ident $($other:ident $also_unused:ident)*) => {
        impl<$first: SafeKernel, $($other: SafeKernel<Parameters = $first::Parameters>),*> Instances for ($first, $($other,)*) {
            type Parameters = $first::Parameters;

            fn list() -> Vec<&'static AnyKernel> {
                vec![AnyKernel::of::<$first>(), $(AnyKernel::of::<$other>()),*]
            }
        }
    };
}

tilewright_dsl::for_each_tuple!(tuple);

/// Interchangeable kernels, of which each launch takes the one that [`tune`](Self::tune) found fastest for its tensors'
/// types, shapes and strides. Untuned, it takes the first. The timings last, in the same file as a GEMM's.
pub struct Choice<I> {
    instances: Vec<Instance>,
    stream: Stream,
    grid: Option<Grid>,
    list: PhantomData<fn() -> I>,
}

#[derive(Clone, Copy)]
struct Instance(&'static AnyKernel, Arch);

impl Timed for Instance {
    fn label(&self) -> Label {
        let Self(kernel, arch) = *self;
        Label {
            variant: kernel.name,
            compiled: (kernel.compiled_as)(Form::Aligned, arch),
            swapped: false,
            split: 1,
            cut: String::new(),
        }
    }
}

/// What [`Choice::tune`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTuning {
    /// Each instance's name and microseconds, the fastest first.
    pub times: Vec<(&'static str, f64)>,
    /// The file that now holds the timings.
    pub file: Option<PathBuf>,
    /// Why there is no such file, or what was wrong with it.
    pub note: Option<String>,
}

impl Device {
    /// Loads a tuple of interchangeable kernels, to run the fastest: `device.choice::<(scale<8>, scale<16>)>()`.
    pub fn choice<I: Instances>(&self) -> Result<Choice<I>> {
        let loaded =
            |kernel: &'static AnyKernel| kernel.load(self, false).map(|_| Instance(kernel, self.best_arch(false)));
        let instances = I::list().into_iter().map(loaded).collect::<Result<_>>()?;
        Ok(Choice { instances, stream: self.stream(), grid: None, list: PhantomData })
    }
}

impl<I: Instances> Choice<I> {
    /// The same kernels, launching on `stream`.
    #[must_use]
    pub fn on(&self, stream: &Stream) -> Self {
        Self { instances: self.instances.clone(), stream: stream.clone(), ..*self }
    }

    /// The same per-thread kernels, launching on `grid` and not on the one that their output gives.
    #[must_use]
    pub fn grid(self, grid: Grid) -> Self {
        Self { grid: Some(grid), ..self }
    }

    /// Queues the fastest instance, as [`Launcher::run`](crate::Launcher::run) does.
    pub fn run<'a>(&self, arguments: impl Arguments<'a, I::Parameters>) -> Result<()> {
        let values = arguments.values();
        self.best(&values).run(&self.stream, self.grid, &values)
    }

    /// The name of the instance that [`run`](Self::run) would take.
    pub fn chosen<'a>(&self, arguments: impl Arguments<'a, I::Parameters>) -> &'static str {
        self.best(&arguments.values()).name
    }

    /// Times every instance on copies of these tensors, which stay as they are, and stores the times. It waits for the
    /// device. The simulator is refused, as its times mean nothing.
    pub fn tune<'a>(&self, arguments: impl Arguments<'a, I::Parameters>) -> Result<KernelTuning> {
        let (values, device) = (arguments.values(), self.stream.device());
        self.instances.iter().try_for_each(|instance| instance.0.call(&values, None).map(drop))?;
        let refusal = || Error::CannotTune { reason: "times on the simulator mean nothing; use a GPU".to_owned() };
        let store = Store::of(device, device.description()).ok_or_else(refusal)?;
        let times = self.time(&values)?.into_iter().map(|us| (us * 1e3).round().max(1.0) / 1e3);
        let mut times: Vec<_> = self.instances.iter().copied().zip(times).collect();
        times.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (file, note) = store.remember(&self.key(&values), &times);
        Ok(KernelTuning { times: times.into_iter().map(|(instance, us)| (instance.0.name, us)).collect(), file, note })
    }

    fn best(&self, values: &[Value<'_>]) -> &'static AnyKernel {
        let device = self.stream.device();
        let store = Store::of(device, device.description()).filter(|store| !store.is_empty());
        store.and_then(|store| store.timings(&self.key(values)).winner(&self.instances)).unwrap_or(self.instances[0]).0
    }

    /// The key of these tensors' timings. Its spelling is part of the tuning file's format.
    fn key(&self, values: &[Value<'_>]) -> Key {
        let (first, mut problem) = (self.instances[0].0, String::new());
        for (name, tensor) in first.names.iter().zip(values).filter_map(|(name, value)| Some((name, tensor(value)?))) {
            let _ = write!(problem, "{name}={}{:?}/{:?} ", tensor.dtype(), tensor.shape(), tensor.strides());
        }
        Key::new(self.stream.device().description(), &format!("kernel {}", first.function), problem.trim_end())
    }

    /// Each instance's microseconds, on copies of the tensors in enough sets to exceed twice the L2.
    fn time(&self, values: &[Value<'_>]) -> Result<Vec<f64>> {
        let (stream, description) = (&self.stream, self.stream.device().description());
        let bytes = values.iter().filter_map(tensor).map(Tensor::span_bytes).sum::<u64>().max(1);
        let count = if description.is_simulated { 1 } else { (2 * description.l2_bytes / bytes + 1) as usize };
        let copy = |value| tensor(value).map(|model| copy_of(stream, model)).transpose();
        let sets =
            (0..count.min(MAX_SETS)).map(|_| values.iter().map(copy).collect()).collect::<Result<Vec<Vec<_>>>>()?;
        let launches = if description.is_simulated { 1 } else { MIN_LAUNCHES.next_multiple_of(sets.len()) };
        let capture = |Instance(kernel, _): &Instance| {
            kernel.load_all(stream.device())?;
            stream.capture(|| {
                sets.iter().cycle().take(launches).try_for_each(|set| {
                    let values =
                        set.iter().zip(values).map(|(copy, &value)| copy.as_ref().map_or(value, Value::Tensor));
                    kernel.run(stream, self.grid, &values.collect::<Vec<_>>())
                })
            })
        };
        timing::medians(stream, &self.instances.iter().map(capture).collect::<Result<Vec<_>>>()?, launches, BUDGET)
    }
}

fn tensor<'a>(value: &Value<'a>) -> Option<&'a Tensor> {
    if let Value::Tensor(tensor) = value { Some(tensor) } else { None }
}

/// A tensor with the values, shape, strides and alignment of `model`. Random values would not be valid indices.
fn copy_of(stream: &Stream, model: &Tensor) -> Result<Tensor> {
    let copy = stand_ins::uninitialised(model)?;
    let bytes = |tensor: &Tensor| tensor.reinterpret(DType::U8, [tensor.span_bytes() as usize], [1], 0);
    stream.copy(&bytes(model)?, &bytes(&copy)?).map(|()| copy)
}

impl<I> fmt::Debug for Choice<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.instances.iter().map(|instance| instance.0.name)).finish()
    }
}

#[cfg(test)]
mod tests {
    use tilewright_dsl::Kernel;
    use tilewright_kernels::repack::copy;

    use super::*;

    /// A second name for `copy<u16>`.
    struct Other;

    // SAFETY: everything but the name is that of `copy<u16>`.
    unsafe impl Kernel for Other {
        type Parameters = <copy<u16> as Kernel>::Parameters;
        const NAME: &'static str = "other";
        const FUNCTION: &'static str = "copy";
        const NAMES: &'static [&'static str] = copy::<u16>::NAMES;
        const REGION: Option<tilewright_dsl::descriptor::RegionSpec> = copy::<u16>::REGION;
        const TILE: Option<crate::TileSpec> = None;
        const IS_CHAIN: bool = false;

        fn compiled() -> Option<&'static crate::Compiled> {
            copy::<u16>::compiled()
        }

        fn compiled_as(form: Form, arch: Arch) -> Option<&'static crate::Compiled> {
            copy::<u16>::compiled_as(form, arch)
        }
    }

    // SAFETY: it is `copy<u16>`, which is safe.
    unsafe impl SafeKernel for Other {}

    #[test]
    fn the_fastest_instance_is_remembered_for_its_shapes_alone() -> Result<()> {
        let folder = tempfile::TempDir::new().unwrap();
        let start = || {
            let device = Device::simulator();
            Store::open(Some(folder.path().join("tuning.json"))).attach_to(&device);
            let tensors = (device.upload(&[7u16; 24], [3, 8])?, device.zeros::<u16>([3, 8])?);
            Result::Ok((device.choice::<(copy<u16>, Other)>()?, tensors))
        };
        let (choice, (x, y)) = start()?;
        let tuning = choice.tune((&x, &y))?;
        assert!(tuning.times.len() == 2 && tuning.file.is_some(), "{tuning:?}");
        assert_eq!((choice.chosen((&x, &y)), y.to_vec()?), (tuning.times[0].0, vec![0; 24]));

        // The simulator's times decide nothing, so these make the second instance win.
        let store = Store::of(x.device(), x.device().description()).unwrap();
        store.remember(
            &choice.key(&[(&x).into(), (&y).into()]),
            &[(choice.instances[0], 9.0), (choice.instances[1], 1.0)],
        );
        let (later, (x, y)) = start()?;
        assert_eq!(later.chosen((&x, &y)), "other");
        assert_eq!(later.chosen((&x.narrow(0, ..2)?, &y.narrow(0, ..2)?)), "copy_u16");
        later.run((&x, &y))?;
        assert_eq!(y.to_vec()?, [7; 24]);
        Ok(())
    }
}
