//! Devices, and making tensors on them.

mod cards;
mod description;
mod name;
mod random;
mod work;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::description::{DeviceDescription, SimulatorOptions};
pub use self::name::DeviceName;
pub use self::work::{Multiplier, Tiling, Work};
use crate::backend::cuda::Cuda;
use crate::backend::simulator::{Edit, Simulator};
use crate::backend::{Backend, Command, Queue, lock};
use crate::function::Functions;
use crate::stream::StreamState;
use crate::tensor::{bytes_of, check_length};
use crate::tuning::Choices;
use crate::{Compiled, DType, Element, Error, Function, Result, Stream, Summary, Tensor, TensorMapSpec};

/// A GPU, or the simulator. Clones are cheap, name the same device, and work on any thread.
#[derive(Clone)]
pub struct Device(Arc<State>);

struct State {
    description: DeviceDescription,
    default_stream: Arc<StreamState>,
    functions: Functions,
    choices: Choices,
}

impl Device {
    /// The device that `TILEWRIGHT_DEVICE` names. By default that is a GPU that runs the stock kernels, or else the
    /// simulator, which is then said once on standard error. A driver that is broken or too old is an error.
    pub fn best() -> Result<Self> {
        DeviceName::from_env()?.open()
    }

    /// The GPU with this number, in its primary context. It stays open until the process ends.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        static OPEN: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
        let mut open = lock(&OPEN);
        if let Some(device) = open.get(&ordinal) {
            return Ok(device.clone());
        }
        let (cuda, description) = Cuda::open(ordinal)?;
        let device = Self::new(Arc::new(cuda), description)?;
        open.insert(ordinal, device.clone());
        Ok(device)
    }

    /// A new simulated H100, with memory of its own.
    pub fn simulator() -> Self {
        Self::simulator_with(SimulatorOptions::default())
    }

    /// A new simulated GPU with these settings.
    pub fn simulator_with(options: SimulatorOptions) -> Self {
        Self::simulate(options, None)
    }

    /// A simulated GPU that passes the PTX of each kernel through `edit`, for tests that plant a fault.
    #[doc(hidden)]
    #[cfg(feature = "testing")]
    pub fn simulator_editing(options: SimulatorOptions, edit: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self::simulate(options, Some(Box::new(edit)))
    }

    fn simulate(options: SimulatorOptions, edit: Option<Edit>) -> Self {
        Self::new(Arc::new(Simulator::new(options, edit)), options.description())
            .expect("simulated streams cannot fail")
    }

    fn new(backend: Arc<dyn Backend>, description: DeviceDescription) -> Result<Self> {
        let default_stream = StreamState::new(backend)?;
        Ok(Self(Arc::new(State {
            description,
            default_stream,
            functions: Functions::default(),
            choices: Choices::default(),
        })))
    }

    /// Its name and properties.
    pub fn description(&self) -> &DeviceDescription {
        &self.0.description
    }

    /// The memory that is still free.
    pub fn free_bytes(&self) -> Result<u64> {
        self.backend().free_bytes()
    }

    /// The memory that its tensors and its streams' workspaces hold.
    pub fn held_bytes(&self) -> u64 {
        self.backend().usage().held_bytes()
    }

    /// The most that they have held at once since the last call.
    pub fn take_peak_bytes(&self) -> u64 {
        self.backend().usage().take_peak_bytes()
    }

    /// Sets how much freed memory is kept for later tensors: 1 GiB by default. The rest goes back to the driver whenever the
    /// host waits, and takes time to get again.
    pub fn keep_freed_bytes(&self, bytes: u64) -> Result<()> {
        self.backend().keep_freed_bytes(bytes)
    }

    /// The stream that copies, and operations that name no other, are queued on.
    pub fn stream(&self) -> Stream {
        Stream::new(self.clone(), self.0.default_stream.clone())
    }

    /// A stream whose work may overlap that of the others.
    pub fn new_stream(&self) -> Result<Stream> {
        Ok(Stream::new(self.clone(), StreamState::new(self.backend().clone())?))
    }

    /// Waits for the work of every stream, and reports a bad group size that the default one met.
    pub fn synchronize(&self) -> Result<()> {
        crate::stream::refuse_if_capturing("wait for the device")?;
        self.backend().synchronize(None)?;
        self.stream().report_faults()
    }

    /// The name and the counters of each kernel that the simulator has run since the last call, oldest first.
    ///
    /// It keeps the last 64. A GPU keeps none.
    pub fn take_summaries(&self) -> Vec<(&'static str, Summary)> {
        self.backend().take_summaries()
    }

    /// A row-major tensor of these values.
    pub fn upload<T: Element>(&self, values: &[T], shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        self.upload_bytes(T::DTYPE, bytes_of(values), shape)?.typed()
    }

    /// A row-major tensor of these little-endian elements.
    pub fn upload_bytes(&self, dtype: DType, bytes: &[u8], shape: impl AsRef<[usize]>) -> Result<Tensor> {
        check_length(dtype, shape.as_ref(), bytes.len())?;
        let tensor = self.empty(dtype, shape)?;
        if !bytes.is_empty() {
            self.backend().write(self.queue().handle, tensor.address(), bytes)?;
        }
        Ok(tensor)
    }

    /// A row-major tensor of zeros.
    pub fn zeros<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        let tensor = self.empty(T::DTYPE, shape)?;
        if !tensor.is_empty() {
            let fill = Command::Fill { address: tensor.address(), byte: 0, bytes: tensor.span_bytes() };
            self.backend().submit(self.queue().handle, &fill)?;
        }
        tensor.typed()
    }

    /// A row-major tensor whose values are unspecified. It starts at a multiple of 256 bytes.
    pub fn empty(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::allocate(self, self.queue(), dtype, shape.as_ref())
    }

    /// Loads a kernel, the first time that it is asked for.
    pub(crate) fn function(&self, compiled: &'static Compiled) -> Result<Function> {
        self.0.functions.get(self, compiled)
    }

    /// Loads kernels on several threads. One that fails does so again, with its error, when it is used.
    pub(crate) fn load(&self, kernels: impl IntoIterator<Item = &'static Compiled>) {
        self.0.functions.load_all(self, kernels.into_iter().collect());
    }

    /// The bytes of a tensor map, to pass in a kernel's parameter.
    pub(crate) fn tensor_map(&self, spec: &TensorMapSpec) -> Result<[u64; 16]> {
        if !(1..=5).contains(&spec.rank) || !matches!(spec.swizzle_bytes, 0 | 32 | 64 | 128) {
            return Err(Error::shape(format!("a tensor map has rank 1 to 5 and swizzle 0, 32, 64 or 128: {spec:?}")));
        }
        self.backend().tensor_map(spec)
    }

    /// Refuses a problem that would take this device over about a minute only because it is simulated.
    #[doc(hidden)]
    pub fn admit_work(&self, work: Work) -> Result<()> {
        self.backend().admit(work)
    }

    /// The longest estimate that [`admit_work`](Self::admit_work) has accepted. On a GPU it is zero.
    #[doc(hidden)]
    pub fn longest_estimate(&self) -> Duration {
        self.backend().longest_estimate()
    }

    pub(crate) fn choices(&self) -> &Choices {
        &self.0.choices
    }

    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.0.default_stream.queue
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.queue().backend
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.description().name).finish()
    }
}
