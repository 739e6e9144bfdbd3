//! The handle of a GPU or of the simulator.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::device::backend::cuda::{Cuda, Current};
use crate::device::backend::simulator::{Edit, Simulator};
use crate::device::backend::{Backend, Queue, TensorMapSpec};
use crate::device::description::DeviceDescription;
use crate::device::function::{Function, Functions};
use crate::device::queue::{StreamState, refuse_if_capturing};
use crate::device::simulator_cost::SimulatorCost;
use crate::device::simulator_options::SimulatorOptions;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::{Compiled, Summary};

/// A GPU, or the simulator. Clones are cheap, name the same device, and work on any thread.
#[derive(Clone)]
pub struct Device(Arc<State>);

struct State {
    id: u64,
    description: DeviceDescription,
    default_stream: Arc<StreamState>,
    functions: Functions,
}

impl Device {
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
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let default_stream = StreamState::new(Queue::new(backend)?);
        Ok(Self(Arc::new(State { id, description, default_stream, functions: Functions::default() })))
    }

    /// The device's name and properties.
    pub fn description(&self) -> &DeviceDescription {
        &self.0.description
    }

    /// The memory that is still free.
    pub fn free_bytes(&self) -> Result<u64> {
        self.backend().free_bytes()
    }

    /// The memory that the device's tensors and its streams' workspaces hold.
    pub fn held_bytes(&self) -> u64 {
        self.backend().usage().held_bytes()
    }

    /// The peak of [`held_bytes`](Self::held_bytes) since the last call of this method.
    pub fn take_peak_bytes(&self) -> u64 {
        self.backend().usage().take_peak_bytes()
    }

    /// Sets the memory pool's release threshold: how much freed memory is kept for later tensors, 1 GiB by default. The
    /// excess returns to the driver at each synchronisation, and is slow to allocate again.
    pub fn keep_freed_bytes(&self, bytes: u64) -> Result<()> {
        self.backend().keep_freed_bytes(bytes)
    }

    /// Waits for every stream, and reports any invalid group size that a grouped GEMM on the default stream found.
    pub fn synchronize(&self) -> Result<()> {
        refuse_if_capturing("wait for the device")?;
        self.backend().synchronize(None)?;
        self.report_faults()
    }

    /// The name and the counters of each kernel that the simulator has run since the last call, oldest first.
    ///
    /// The simulator keeps the last 64. A GPU returns none.
    pub fn take_summaries(&self) -> Vec<(&'static str, Summary)> {
        self.backend().take_summaries()
    }

    /// Returns the loaded kernel, loading it at the first request.
    pub(crate) fn function(&self, compiled: &'static Compiled) -> Result<Function> {
        self.0.functions.get(self.backend(), self.description(), compiled)
    }

    /// Preloads kernels on several threads. Errors are dropped: a kernel that fails reports its error when it is used.
    #[doc(hidden)]
    pub fn load(&self, kernels: impl IntoIterator<Item = &'static Compiled>) {
        let by_address: BTreeMap<_, _> = kernels.into_iter().map(|it| (std::ptr::from_ref(it).addr(), it)).collect();
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(by_address.len());
        let waiting = Mutex::new(by_address.into_values());
        let next = || lock(&waiting).next_back();
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| std::iter::from_fn(next).for_each(|compiled| drop(self.function(compiled))));
            }
        });
    }

    /// The bytes of a tensor map, to pass in a kernel's parameter.
    pub(crate) fn tensor_map(&self, spec: &TensorMapSpec) -> Result<[u64; 16]> {
        if !(1..=5).contains(&spec.rank) || !matches!(spec.swizzle_bytes, 0 | 32 | 64 | 128) {
            return Err(Error::shape(format!("a tensor map has rank 1 to 5 and swizzle 0, 32, 64 or 128: {spec:?}")));
        }
        self.backend().tensor_map(spec)
    }

    /// On the simulator, refuses work that is estimated to take over a minute. A GPU accepts any work.
    #[doc(hidden)]
    pub fn admit_work(&self, work: SimulatorCost) -> Result<()> {
        self.backend().admit(work)
    }

    /// The longest estimate that [`admit_work`](Self::admit_work) has accepted. On a GPU it is zero.
    #[doc(hidden)]
    pub fn longest_estimate(&self) -> Duration {
        self.backend().longest_estimate()
    }

    /// Makes this GPU's context current on the calling thread until the guard is dropped, for calls into other libraries.
    #[doc(hidden)]
    pub fn enter(&self) -> Result<Option<Current>> {
        self.backend().enter()
    }

    /// Refuses `what` unless it is on this device.
    #[inline]
    pub(crate) fn require(&self, what: &'static str, is_on_this_device: bool) -> Result<()> {
        if is_on_this_device {
            return Ok(());
        }
        Err(Error::WrongDevice { what, device: self.description().name.clone() })
    }

    /// A number that no other device of this process has had.
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(super) fn default_stream_state(&self) -> &Arc<StreamState> {
        &self.0.default_stream
    }

    /// Reports, once, an invalid group size that a grouped GEMM on the default stream found.
    pub(super) fn report_faults(&self) -> Result<()> {
        self.0.default_stream.report_faults(&self.0.default_stream)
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
