//! The simulator as a device. Work runs as it is queued, which is one of the orders that streams allow.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tilewright_sim::{Config, ElementType, Gpu, Launch, Module, Summary, Swizzle, TensorMap};

use super::{Backend, Command, Handle, Kernel, Recorded, TensorMapSpec, Usage, inspection};
use crate::device::simulator_cost::SimulatorCost;
use crate::device::simulator_options::SimulatorOptions;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::{Compiled, DType, rounding};

const PATIENCE: Duration = Duration::from_secs(60);
const MAX_SUMMARIES: usize = 64;

/// Changes a kernel's PTX as it is loaded.
pub(crate) type Edit = Box<dyn Fn(&str) -> String + Send + Sync>;

pub(crate) struct Simulator {
    usage: Usage,
    edit: Option<Edit>,
    options: SimulatorOptions,
    gpu: Mutex<Gpu>,
    longest_estimate: Mutex<Duration>,
    summaries: Mutex<VecDeque<(&'static str, Summary)>>,
    modules: Table<Module>,
    events: Table<Instant>,
    graphs: Table<Arc<[Recorded]>>,
}

/// The objects by handle, and the last handle given out.
struct Table<T>(Mutex<(HashMap<usize, T>, usize)>);

impl<T: Clone> Table<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn insert(&self, value: T) -> Handle {
        let (values, last) = &mut *lock(&self.0);
        *last += 1;
        values.insert(*last, value);
        Handle(*last)
    }

    fn get(&self, handle: Handle) -> T {
        lock(&self.0).0[&handle.0].clone()
    }

    fn remove(&self, handle: Handle) -> Option<T> {
        lock(&self.0).0.remove(&handle.0)
    }
}

fn refused(reason: impl ToString) -> Error {
    Error::Simulator { reason: reason.to_string() }
}

impl Simulator {
    pub fn new(options: SimulatorOptions, edit: Option<Edit>) -> Self {
        let config = Config::default().sm_count(options.sm_count).memory_bytes(options.memory_bytes).seed(options.seed);
        let config = config.card(options.card).profile(options.profile || inspection::is_recording());
        let step_limit = options.step_limit.or(options.unlimited.then_some(u64::MAX));
        let gpu = Gpu::new(step_limit.map_or(config, |limit| config.step_limit(limit)).checks(options.checks));
        Self {
            usage: Usage::default(),
            edit,
            options,
            gpu: Mutex::new(gpu),
            longest_estimate: Mutex::default(),
            summaries: Mutex::default(),
            modules: Table::new(),
            events: Table::new(),
            graphs: Table::new(),
        }
    }

    fn launch(&self, kernel: &Kernel, launch: Launch, parameter: &[u64]) -> Result<()> {
        let Compiled { name, shared_bytes, uses_pdl, declared_at, folders, .. } = *kernel.compiled;
        let bytes: Vec<u8> =
            parameter.iter().flat_map(|word| word.to_le_bytes()).take(kernel.parameter_bytes).collect();
        let parameters: &[&[u8]] = if bytes.is_empty() { &[] } else { &[&bytes] };
        let launch = launch.shared_bytes(shared_bytes).uses_pdl(uses_pdl);
        let outcome = lock(&self.gpu).launch(&self.modules.get(kernel.handle), name, &launch, parameters);
        print!("{}", outcome.as_ref().map_or_else(|finding| finding.printed(), |summary| &summary.printed));
        let summary = outcome.map_err(|mut finding| {
            if let Some((file, Ok(line))) = declared_at.rsplit_once(':').map(|(file, line)| (file, line.parse())) {
                finding.set_declaration(file, line);
            }
            if let Some([own, dsl]) = folders {
                finding.add_source_folder("tilewright-dsl", dsl);
                finding.add_source_folder("", own);
            }
            Error::Fault { kernel: name, finding }
        })?;
        inspection::record(kernel.compiled, &summary)?;
        let mut summaries = lock(&self.summaries);
        if summaries.len() == MAX_SUMMARIES {
            summaries.pop_front();
        }
        summaries.push_back((name, summary));
        Ok(())
    }
}

impl Backend for Simulator {
    fn allocate(&self, _: Handle, bytes: u64) -> Result<u64> {
        lock(&self.gpu).alloc(bytes).map_err(|refusal| match refusal.free {
            free if bytes <= free => Error::OutOfHostMemory { requested_bytes: bytes.into() },
            free => Error::OutOfMemory {
                requested_bytes: bytes.into(),
                available_bytes: free,
                place: self.options.description().name,
            },
        })
    }

    fn free(&self, _: Handle, address: u64) -> Result<()> {
        lock(&self.gpu).free(address).map_err(refused)
    }

    fn usage(&self) -> &Usage {
        &self.usage
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(lock(&self.gpu).free_bytes())
    }

    fn write(&self, _: Handle, address: u64, bytes: &[u8]) -> Result<()> {
        lock(&self.gpu).write(address, bytes).map_err(refused)
    }

    fn read(&self, _: Handle, address: u64, bytes: &mut [u8]) -> Result<()> {
        lock(&self.gpu).read(address, bytes).map_err(refused)
    }

    fn load(&self, compiled: &'static Compiled, ptx: &str) -> Result<Handle> {
        let module = self.edit.as_ref().map_or_else(|| Module::parse(ptx), |edit| Module::parse(&edit(ptx)));
        let module = module.map_err(|error| Error::BadKernel { kernel: compiled.name, reason: error.to_string() })?;
        Ok(self.modules.insert(module))
    }

    /// Assumes one block per SM, as register usage is unknown without ptxas.
    fn resident_blocks(&self, kernel: &Kernel, _: u32) -> Result<u32> {
        let cluster = kernel.compiled.cluster_blocks.max(1);
        Ok(self.options.sm_count / cluster * cluster)
    }

    fn tensor_map(&self, spec: &TensorMapSpec) -> Result<[u64; 16]> {
        let element = match spec.dtype {
            DType::F16 => ElementType::F16,
            DType::BF16 => ElementType::Bf16,
            DType::F32 => ElementType::F32,
            DType::F64 => ElementType::F64,
            DType::I32 => ElementType::I32,
            DType::I64 => ElementType::I64,
            DType::U16 | DType::I16 => ElementType::U16,
            DType::U32 => ElementType::U32,
            DType::U64 => ElementType::U64,
            _ => ElementType::U8,
        };
        let swizzle = match spec.swizzle_bytes {
            0 => Swizzle::None,
            32 => Swizzle::Bytes32,
            64 => Swizzle::Bytes64,
            _ => Swizzle::Bytes128,
        };
        let (dims, strides) = (&spec.dims[..spec.rank], &spec.strides_bytes[..spec.rank - 1]);
        let map = TensorMap::new(element, spec.address, dims, strides, &spec.box_dims[..spec.rank]);
        let bytes =
            map.element_strides(&spec.element_strides[..spec.rank]).swizzle(swizzle).encode().map_err(refused)?;
        Ok(std::array::from_fn(|index| rounding::word(&bytes[8 * index..][..8])))
    }

    fn admit(&self, work: SimulatorCost) -> Result<()> {
        let time = work.time();
        if time > PATIENCE && !self.options.unlimited {
            return Err(Error::TooSlowToSimulate {
                multiply_adds: work.multiply_adds(),
                estimated_seconds: time.as_secs(),
            });
        }
        let mut longest = lock(&self.longest_estimate);
        *longest = time.max(*longest);
        Ok(())
    }

    fn longest_estimate(&self) -> Duration {
        *lock(&self.longest_estimate)
    }

    fn take_summaries(&self) -> Vec<(&'static str, Summary)> {
        lock(&self.summaries).drain(..).collect()
    }

    fn create_stream(&self) -> Result<Handle> {
        Ok(Handle(0))
    }

    fn destroy_stream(&self, _: Handle) {}

    fn submit(&self, stream: Handle, command: &Command<&[u64]>) -> Result<()> {
        match *command {
            Command::Launch { ref kernel, grid, block, cluster_blocks, parameter } => {
                let launch = Launch::new(grid, block);
                self.launch(kernel, cluster_blocks.map_or(launch, |blocks| launch.cluster([blocks, 1, 1])), parameter)
            }
            Command::Fill { address, byte, bytes } => lock(&self.gpu).fill(address, byte, bytes).map_err(refused),
            Command::Copy { from, to, bytes } => {
                let mut values = vec![0; bytes as usize];
                self.read(stream, from, &mut values).and_then(|()| self.write(stream, to, &values))
            }
            Command::Foreign(ref call) => call(stream),
        }
    }

    fn wait(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    fn synchronize(&self, _: Option<Handle>) -> Result<()> {
        Ok(())
    }

    fn record_event(&self, _: Handle) -> Result<Handle> {
        Ok(self.events.insert(Instant::now()))
    }

    fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration> {
        Ok(self.events.get(end).saturating_duration_since(self.events.get(start)))
    }

    fn destroy_event(&self, event: Handle) {
        self.events.remove(event);
    }

    fn create_graph(&self, commands: Vec<Recorded>) -> Result<Handle> {
        Ok(self.graphs.insert(commands.into()))
    }

    fn launch_graph(&self, stream: Handle, graph: Handle) -> Result<()> {
        self.graphs.get(graph).iter().try_for_each(|command| self.submit(stream, &command.convert()))
    }

    fn destroy_graph(&self, graph: Handle) {
        self.graphs.remove(graph);
    }
}
