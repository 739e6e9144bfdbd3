//! Launching `#[kernel]` functions with typed arguments.

mod any;
mod argument;
mod blocks;
mod broadcast;
mod call;
mod encode;
mod grid;
mod groups;
mod indirect;
mod matrix;
mod overlap;
mod region;
mod strided;
mod team;
mod tiled_scales;
pub(crate) mod weights;

use std::fmt;
use std::marker::PhantomData;

use tilewright_dsl::descriptor::{Arch, Compiled};
use tilewright_dsl::{Kernel, SafeKernel};

pub use self::any::AnyKernel;
pub(crate) use self::any::for_float;
pub use self::argument::{Argument, Arguments};
pub(crate) use self::argument::{MAX_ARGUMENTS, Value, Values};
pub(crate) use self::blocks::{Blocks, SCALE_SIDE};
#[cfg(feature = "testing")]
pub(crate) use self::call::Pairing;
pub(crate) use self::call::{Call, element, is_written, schema_of};
pub use self::grid::Grid;
pub(crate) use self::grid::MAX_EXTENT;
pub(crate) use self::groups::{Grouping, MAX_GROUPS};
pub(crate) use self::indirect::Addressing;
pub use self::indirect::IndirectMatrix;
pub(crate) use self::matrix::{ALIGN_BYTES, Lines, Obstacle, address};
pub(crate) use self::overlap::{gcd, may_overlap, overlaps_itself};
pub(crate) use self::region::shape_beside;
pub use self::tiled_scales::TiledScales;
use crate::device::{Device, Function, Stream};
use crate::error::Result;

/// The kernel `K`, loaded on a device. See [`Argument`] for what each type of parameter takes.
///
/// A launch checks what the types cannot: shapes, strides, and that nothing written overlaps another argument. It
/// neither allocates nor waits.
///
/// ```
/// use tilewright::{Device, Grid};
/// use tilewright_kernels::random::normal;
///
/// // #[kernel(for T in [f32, ..])] fn normal<T: Float>(values: DisjointSlice<T>, seed: u64)
/// let device = Device::best()?;
/// let values = device.zeros::<f32>([1000])?;
/// device.kernel::<normal<f32>>()?.launch(Grid::covering(1000), (&values, 7u64))?;
/// assert!(values.to_vec()?.iter().all(|&value| value != 0.0));
/// # Ok::<(), tilewright::Error>(())
/// ```
///
/// An argument of the wrong type does not compile:
///
/// ```compile_fail,E0277
/// # use tilewright::{Device, Grid};
/// # use tilewright_kernels::random::normal;
/// # let device = Device::best()?;
/// let values = device.zeros::<u32>([1000])?;
/// device.kernel::<normal<f32>>()?.launch(Grid::covering(1000), (&values, 7u64))?;
/// # Ok::<(), tilewright::Error>(())
/// ```
pub struct Launcher<K> {
    function: Function,
    stream: Stream,
    kernel: PhantomData<fn() -> K>,
}

impl Device {
    /// Loads a `#[kernel]` function, the first time that it is asked for. It launches on the default stream.
    ///
    /// If the kernel has an `arch` list, Hopper loads the `sm_90a` code, and other GPUs the `sm_80` code.
    pub fn kernel<K: Kernel>(&self) -> Result<Launcher<K>> {
        self.kernel_for(self.best_arch(false))
    }

    /// As [`kernel`](Self::kernel), but takes the code for `arch` if the kernel lists several architectures.
    pub fn kernel_for<K: Kernel>(&self, arch: Arch) -> Result<Launcher<K>> {
        Ok(Launcher {
            function: AnyKernel::of::<K>().load_for(self, arch)?,
            stream: self.stream(),
            kernel: PhantomData,
        })
    }

    /// The newest architecture that this device runs, or `sm_80` if the portable path is asked for.
    #[doc(hidden)]
    pub fn best_arch(&self, portable: bool) -> Arch {
        if !portable && self.description().runs(Arch::Sm90a) { Arch::Sm90a } else { Arch::Sm80 }
    }
}

impl<K: Kernel> Launcher<K> {
    /// The code that was loaded, with its architecture and any block size that it requires.
    pub fn compiled(&self) -> &'static Compiled {
        self.function.kernel().compiled
    }

    /// The same kernel, launching on `stream`.
    #[must_use]
    pub fn on(&self, stream: &Stream) -> Self {
        Self { function: self.function.clone(), stream: stream.clone(), kernel: PhantomData }
    }

    /// Queues the kernel, on a grid that follows from its output: its first `MatrixMut`, `Output`, `PanelsMut` or
    /// `DisjointSlice`.
    ///
    /// A per-thread kernel gets a thread for each element of that slice. For any other grid, call [`launch`](Self::launch).
    pub fn run<'a>(&self, arguments: impl Arguments<'a, K::Parameters>) -> Result<()>
    where
        K: SafeKernel,
    {
        self.queue(None, &arguments.values())
    }

    /// Queues a per-thread kernel on a grid.
    pub fn launch<'a>(&self, grid: Grid, arguments: impl Arguments<'a, K::Parameters>) -> Result<()>
    where
        K: SafeKernel,
    {
        self.queue(Some(grid), &arguments.values())
    }

    /// Queues a kernel that takes a `Block`. Its grid follows from its tile, its first `Output` and the device.
    ///
    /// Its `Lhs`, `Rhs`, `Output`, `PerRow` and `PerColumn` arguments must all agree on M and N, and each pair of operands
    /// on its K.
    pub fn launch_tiles<'a>(&self, arguments: impl Arguments<'a, K::Parameters>) -> Result<()>
    where
        K: SafeKernel,
    {
        self.run(arguments)
    }

    /// As [`launch`](Self::launch), for an `unsafe` kernel.
    ///
    /// # Safety
    ///
    /// `grid` and `arguments` must meet the safety conditions of the kernel function `K`.
    pub unsafe fn launch_unchecked<'a>(&self, grid: Grid, arguments: impl Arguments<'a, K::Parameters>) -> Result<()> {
        self.queue(Some(grid), &arguments.values())
    }

    /// As [`launch_tiles`](Self::launch_tiles), for an `unsafe` kernel.
    ///
    /// # Safety
    ///
    /// `arguments` must meet the safety conditions of the kernel function `K`.
    pub unsafe fn launch_tiles_unchecked<'a>(&self, arguments: impl Arguments<'a, K::Parameters>) -> Result<()> {
        self.queue(None, &arguments.values())
    }

    fn queue(&self, grid: Option<Grid>, values: &Values<'_>) -> Result<()> {
        AnyKernel::of::<K>().queue(&self.stream, &self.function, grid, values)
    }
}

impl<K> Clone for Launcher<K> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), stream: self.stream.clone(), kernel: PhantomData }
    }
}

impl<K> fmt::Debug for Launcher<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Launcher").field(&self.function).field(&self.stream).finish()
    }
}
