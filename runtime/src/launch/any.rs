//! A `#[kernel]` with its type erased, so that instances can be listed in a table.

use tilewright_dsl::Kernel;
use tilewright_dsl::descriptor::{Arch, Compiled, Form, RegionSpec, TileSpec};
use tilewright_dsl::parameter::{Kind, Parameters};

use super::argument::Value;
use super::call::Call;
use super::grid::Grid;
use super::groups::Grouping;
use crate::device::{Device, Function, Stream};
use crate::error::{Error, Result};

/// What [`Kernel`] says of an instance, as a value.
#[derive(Debug)]
pub struct AnyKernel {
    pub(crate) name: &'static str,
    pub(crate) function: &'static str,
    pub(crate) names: &'static [&'static str],
    pub(crate) kinds: &'static [Kind],
    pub(crate) region: Option<RegionSpec>,
    pub(crate) tile: Option<TileSpec>,
    pub(crate) is_chain: bool,
    pub(crate) compiled_as: fn(Form, Arch) -> Option<&'static Compiled>,
    modules: fn() -> [Option<&'static Compiled>; 6],
}

impl AnyKernel {
    pub(crate) fn of<K: Kernel>() -> &'static Self {
        const {
            &Self {
                name: K::NAME,
                function: K::FUNCTION,
                names: K::NAMES,
                kinds: K::Parameters::KINDS,
                region: K::REGION,
                tile: K::TILE,
                is_chain: K::IS_CHAIN,
                compiled_as: K::compiled_as,
                modules: K::modules,
            }
        }
    }

    /// The code of each architecture and form that was built.
    pub(crate) fn modules(&self) -> impl Iterator<Item = &'static Compiled> + use<> {
        (self.modules)().into_iter().flatten()
    }

    pub(crate) fn load(&self, device: &Device, portable: bool) -> Result<Function> {
        self.load_for(device, device.best_arch(portable))
    }

    pub(crate) fn load_for(&self, device: &Device, arch: Arch) -> Result<Function> {
        // A cluster reduces a row with `st.async`, which a driver before CUDA 12.1 cannot load.
        let is_too_new = self.region.is_some() && device.description().driver_version.is_some_and(|it| it < (12, 1));
        self.load_as(device, Form::Aligned, if is_too_new { Arch::Sm80 } else { arch })
    }

    pub(super) fn load_as(&self, device: &Device, form: Form, arch: Arch) -> Result<Function> {
        device.function((self.compiled_as)(form, arch).ok_or(Error::NotCompiled { kernel: self.name })?)
    }

    /// Loads the other forms too, if there are any, so that no launch has to.
    pub(crate) fn load_all(&self, device: &Device) -> Result<()> {
        let arch = self.load(device, false)?.kernel().compiled.arch;
        let mut others = [Form::Skewed, Form::Strided].into_iter().filter_map(|form| (self.compiled_as)(form, arch));
        others.try_for_each(|compiled| device.function(compiled).map(drop))
    }

    /// The checked call with these arguments.
    pub(crate) fn call<'a>(&self, values: &[Value<'a>], groups: Option<Grouping<'a>>) -> Result<Call<'a>> {
        let mut call = Call::new(self.name, self.names);
        call.extend(self.kinds, values);
        groups.into_iter().for_each(|groups| call.add_groups(groups));
        match self.region {
            Some(region) => call.check_region(region),
            None => call.check(),
        }
        .map(|()| call)
    }

    /// Checks the arguments, and queues `function`, which is this kernel's. Without a `grid`, the output gives one.
    pub(crate) fn queue(
        &self,
        stream: &Stream,
        function: &Function,
        grid: Option<Grid>,
        values: &[Value<'_>],
    ) -> Result<()> {
        let call = self.call(values, None)?;
        let misuse = |reason: &str| Err(Error::BadKernel { kernel: self.name, reason: reason.to_owned() });
        match (grid, self.region, self.tile) {
            _ if self.is_chain => call.launch_team(stream, function, grid),
            (Some(grid), None, None) => call.launch(stream, function, grid),
            (Some(_), Some(_), _) => misuse("it takes a `Row` or a `Tile`, so its output sets its grid; call `run`"),
            (Some(_), _, Some(_)) => {
                misuse("it takes a `Block`, so its tile sets its grid; call `run` or `launch_tiles`")
            }
            (None, Some(region), _) => call.launch_regions(stream, self, function, region),
            (None, _, Some(tile)) => call.launch_tiles(stream, function, tile),
            (None, None, None) => match call.tensors().find(|(_, kind, _)| matches!(kind, Kind::DisjointSlice(_))) {
                Some((_, _, output)) => call.launch(stream, function, Grid::covering(output.len())),
                None => {
                    misuse("it has no `Row`, `Tile`, `Block` or `DisjointSlice`, so it needs a grid; call `launch`")
                }
            },
        }
    }

    /// Loads the best code for the stream's device, and then does as [`queue`](Self::queue).
    pub(crate) fn run(&self, stream: &Stream, grid: Option<Grid>, values: &[Value<'_>]) -> Result<()> {
        self.queue(stream, &self.load(stream.device(), false)?, grid, values)
    }

    /// As [`run`](Self::run), for a per-thread kernel whose last parameter is its groups.
    pub(crate) fn run_grouped(
        &self,
        stream: &Stream,
        grid: Grid,
        values: &[Value<'_>],
        groups: Grouping<'_>,
    ) -> Result<()> {
        self.call(values, Some(groups))?.launch(stream, &self.load(stream.device(), false)?, grid)
    }
}

/// The instance of a kernel that is generic over the five float types, for a `DType`. Any other type gets `f32`'s.
macro_rules! for_float {
    ($kernel:ident, $dtype:expr) => {
        match $dtype {
            $crate::DType::F16 => $crate::launch::AnyKernel::of::<$kernel<$crate::f16>>(),
            $crate::DType::BF16 => $crate::launch::AnyKernel::of::<$kernel<$crate::bf16>>(),
            $crate::DType::E4M3 => $crate::launch::AnyKernel::of::<$kernel<$crate::e4m3>>(),
            $crate::DType::E5M2 => $crate::launch::AnyKernel::of::<$kernel<$crate::e5m2>>(),
            _ => $crate::launch::AnyKernel::of::<$kernel<f32>>(),
        }
    };
}
pub(crate) use for_float;
