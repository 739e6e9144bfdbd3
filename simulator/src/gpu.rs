//! The simulated device.

use std::io::Write;
use std::sync::{Arc, Once, Weak};

use crate::config::{Config, Launch};
use crate::finding::{Allowance, Finding};
use crate::machine::Job;
use crate::memory::global::{BadAddress, Heap, OutOfMemory, Region, Regions};
use crate::module::Module;
use crate::program::{Program, Variable};
use crate::summary::Summary;

/// A simulated GPU and its global memory.
#[derive(Debug)]
pub struct Gpu {
    config: Config,
    allowances: Vec<Allowance>,
    heap: Heap,
    /// The `.global` and `.const` variables of each module that has run here.
    variables: Vec<(Weak<Program>, Regions)>,
}

impl Gpu {
    /// A device with nothing allocated.
    pub fn new(config: Config) -> Self {
        Self { config, allowances: Vec::new(), heap: Heap::new(config.memory_bytes), variables: Vec::new() }
    }

    /// Leaves the findings that `allowance` names out of every later launch.
    pub fn allow(&mut self, allowance: Allowance) {
        self.allowances.push(allowance);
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
        self.heap.free_bytes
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
        let target = usize::try_from(bytes).ok().and_then(|len| self.heap.regions.get_mut(address, len, false));
        target.ok_or(BadAddress { address, bytes })
    }

    /// Runs `entry` to its end. `params` holds the little-endian bytes of each parameter.
    ///
    /// The error holds [all the launch's findings](Finding::all). After one, memory keeps whatever the kernel had written, and the device can still be used. The
    /// module's own variables keep their values from one launch on this device to the next.
    pub fn launch(
        &mut self,
        module: &Module,
        entry: &str,
        launch: &Launch,
        params: &[&[u8]],
    ) -> Result<Summary, Box<Finding>> {
        self.launch_until(module, entry, launch, params, &|| false)
    }

    /// [`launch`](Self::launch), which gives up once `is_cancelled` returns true. That is asked many times a second.
    pub fn launch_until(
        &mut self,
        module: &Module,
        entry: &str,
        launch: &Launch,
        params: &[&[u8]],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Summary, Box<Finding>> {
        warn_if_unoptimised();
        let program = &module.0;
        self.variables.retain(|(owner, _)| owner.strong_count() > 0);
        let known = self.variables.iter().position(|(owner, _)| owner.as_ptr() == Arc::as_ptr(program));
        let index = known.unwrap_or_else(|| {
            self.variables.push((Arc::downgrade(program), Regions(program.variables.iter().map(initialise).collect())));
            self.variables.len() - 1
        });
        let job =
            Job { program, entry, launch, params, config: &self.config, allowances: &self.allowances, is_cancelled };
        job.run(&mut self.heap, &mut self.variables[index].1)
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
    Region::initialised(variable.address, bytes)
}
