//! The simulated device.

use std::io::Write;
use std::sync::{Arc, Once, Weak};

use crate::finding::Finding;
use crate::launch::Launch;
use crate::machine::{self, Storage};
use crate::memory::global::{BadAddress, Heap, OutOfMemory, Region, Regions};
use crate::module::Module;
use crate::program::{Program, Variable};
use crate::summary::Summary;

/// The properties of a simulated device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    pub(crate) sm_count: u32,
    pub(crate) memory_bytes: u64,
    pub(crate) step_limit: u64,
    pub(crate) seed: u64,
    pub(crate) checks: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { sm_count: 4, memory_bytes: 8 << 30, step_limit: 2_000_000_000, seed: 0, checks: true }
    }
}

impl Config {
    /// Sets the number of multiprocessors, and so how many blocks are resident at once. The default is 4.
    #[must_use]
    pub fn sm_count(self, sm_count: u32) -> Self {
        Self { sm_count, ..self }
    }

    /// Sets the size of global memory. The default is 8 GiB; only what is allocated takes host memory.
    #[must_use]
    pub fn memory_bytes(self, memory_bytes: u64) -> Self {
        Self { memory_bytes, ..self }
    }

    /// Sets how many warp instructions a launch may run. The default is two billion.
    ///
    /// Tensor-core instructions and bulk copies count as several, by their size.
    #[must_use]
    pub fn step_limit(self, step_limit: u64) -> Self {
        Self { step_limit, ..self }
    }

    /// Chooses the schedule. Seed 0, the default, runs warps in turn; others shuffle them.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets whether races, missing fences and uses of unwritten memory are looked for, which they are by default.
    ///
    /// Bad addresses, illegal operands and deadlocks are found either way.
    #[must_use]
    pub fn checks(self, checks: bool) -> Self {
        Self { checks, ..self }
    }
}

/// A simulated Hopper GPU and its global memory.
#[derive(Debug)]
pub struct Gpu {
    config: Config,
    heap: Heap,
    /// The `.global` and `.const` variables of each module that has run here.
    variables: Vec<(Weak<Program>, Regions)>,
}

impl Gpu {
    /// A device with nothing allocated.
    pub fn new(config: Config) -> Self {
        Self { config, heap: Heap::new(config.memory_bytes), variables: Vec::new() }
    }

    /// Allocates `bytes` of global memory, filled with `0xFF`, and returns its address, a multiple of 256.
    pub fn alloc(&mut self, bytes: u64) -> Result<u64, OutOfMemory> {
        self.heap.alloc(bytes)
    }

    /// Frees the allocation that starts at `address`. Its addresses are never handed out again.
    pub fn free(&mut self, address: u64) -> Result<(), BadAddress> {
        self.heap.free(address)
    }

    /// The bytes that can still be allocated.
    pub fn free_bytes(&self) -> u64 {
        self.heap.free_bytes()
    }

    /// Copies `bytes` to the device.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), BadAddress> {
        self.bytes_mut(address, bytes.len() as u64).map(|target| target.copy_from_slice(bytes))
    }

    /// Copies from the device into `bytes`.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), BadAddress> {
        if !bytes.is_empty() {
            let source = self.heap.regions.get(address, bytes.len());
            bytes.copy_from_slice(source.ok_or(BadAddress { address, bytes: bytes.len() as u64 })?);
        }
        Ok(())
    }

    /// Sets `len` bytes to `byte`.
    pub fn fill(&mut self, address: u64, byte: u8, len: u64) -> Result<(), BadAddress> {
        self.bytes_mut(address, len).map(|target| target.fill(byte))
    }

    fn bytes_mut(&mut self, address: u64, bytes: u64) -> Result<&mut [u8], BadAddress> {
        if bytes == 0 {
            return Ok(&mut []);
        }
        let target = usize::try_from(bytes).ok().and_then(|len| self.heap.regions.get_mut(address, len));
        target.ok_or(BadAddress { address, bytes })
    }

    /// Runs `entry` to its end. `params` holds the little-endian bytes of each parameter.
    ///
    /// After a finding, memory keeps whatever the kernel had written, and the device can still be used. The
    /// module's own variables keep their values from one launch on this device to the next.
    pub fn launch(
        &mut self,
        module: &Module,
        entry: &str,
        launch: &Launch,
        params: &[&[u8]],
    ) -> Result<Summary, Box<Finding>> {
        warn_if_unoptimised();
        let program = &module.0;
        self.variables.retain(|(owner, _)| owner.strong_count() > 0);
        let known = self.variables.iter().position(|(owner, _)| owner.as_ptr() == Arc::as_ptr(program));
        let index = known.unwrap_or_else(|| {
            self.variables.push((Arc::downgrade(program), Regions(program.variables.iter().map(initialise).collect())));
            self.variables.len() - 1
        });
        let storage = Storage { heap: &mut self.heap.regions, variables: &mut self.variables[index].1 };
        machine::run(program, entry, launch, params, &self.config, storage)
    }
}

fn warn_if_unoptimised() {
    static WARNING: Once = Once::new();
    if env!("OPT_LEVEL") == "0" {
        let text = "tilewright: the simulator was built without optimisation, and is over 15 times slower for it. \
                    Add to your workspace's Cargo.toml:\n\n[profile.dev.package.\"*\"]\nopt-level = 3\n";
        // Written directly, because the test harness hides what a passing test prints.
        WARNING.call_once(|| drop(writeln!(std::io::stderr(), "{text}")));
    }
}

fn initialise(variable: &Variable) -> Region {
    let mut bytes = vec![0; variable.bytes as usize];
    bytes.iter_mut().zip(&variable.initial).for_each(|(byte, initial)| *byte = *initial);
    Region { base: variable.address, bytes, written: Vec::new() }
}
