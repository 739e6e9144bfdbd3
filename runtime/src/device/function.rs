//! Kernels that a device has loaded.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use rustc_hash::FxHashMap;

use crate::device::backend::{Backend, Kernel};
use crate::device::description::DeviceDescription;
use crate::device::ptx::ptx;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::{Compiled, TileSpec};

/// A kernel that is ready to launch on one device.
#[derive(Clone)]
pub(crate) struct Function(Arc<Loaded>);

struct Loaded {
    backend: Arc<dyn Backend>,
    kernel: Kernel,
    sm_count: u32,
    /// The cached occupancy query: the block size in the high 32 bits, and the resident blocks in the low 32.
    residency: AtomicU64,
}

impl Function {
    pub fn kernel(&self) -> &Kernel {
        &self.0.kernel
    }

    pub fn is_on(&self, backend: &Arc<dyn Backend>) -> bool {
        Arc::ptr_eq(&self.0.backend, backend)
    }

    /// How many blocks of `threads` threads the whole device runs at once. It counts whole clusters, at least one.
    ///
    /// If no block fits or the query fails, the launch that follows reports the error.
    pub fn resident_blocks(&self, threads: u32) -> u32 {
        let Loaded { backend, kernel, residency, .. } = &*self.0;
        let known = residency.load(Ordering::Relaxed);
        if known != 0 && known >> 32 == u64::from(threads) {
            return known as u32;
        }
        let blocks = backend.resident_blocks(kernel, threads).unwrap_or(0).max(kernel.compiled.cluster_blocks).max(1);
        residency.store(u64::from(threads) << 32 | u64::from(blocks), Ordering::Relaxed);
        blocks
    }

    /// The maximum number of clusters in a tile kernel's persistent grid. Room on an SM beyond the tile's blocks per SM
    /// is left free, so that with PDL the stream's next kernel can run its prologue there.
    pub fn resident_clusters(&self, tile: TileSpec) -> u32 {
        (self.resident_blocks(tile.threads()).min(self.0.sm_count * tile.blocks_an_sm()) / tile.cluster_blocks()).max(1)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.0.kernel.compiled.name).finish()
    }
}

/// A device's kernels, by the address of their descriptor.
#[derive(Default)]
pub(crate) struct Functions {
    loaded: RwLock<FxHashMap<usize, Function>>,
    /// A lock per kernel, held while the driver compiles it, so that it loads once and blocks no other kernel.
    loading: Mutex<FxHashMap<usize, Arc<Mutex<()>>>>,
}

impl Functions {
    pub fn get(
        &self,
        backend: &Arc<dyn Backend>,
        device: &DeviceDescription,
        compiled: &'static Compiled,
    ) -> Result<Function> {
        let key = std::ptr::from_ref(compiled).addr();
        let find = || self.loaded.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
        if let Some(function) = find() {
            return Ok(function);
        }
        let turn = lock(&self.loading).entry(key).or_default().clone();
        let _loading = lock(&turn);
        let function = find().map_or_else(|| load(backend.clone(), device, compiled), Ok)?;
        self.loaded.write().unwrap_or_else(PoisonError::into_inner).insert(key, function.clone());
        Ok(function)
    }
}

fn load(backend: Arc<dyn Backend>, description: &DeviceDescription, compiled: &'static Compiled) -> Result<Function> {
    let Compiled { name, arch, shared_bytes, .. } = *compiled;
    let bad = |reason| Error::BadKernel { kernel: name, reason };
    if !description.runs(arch) {
        let (device, compute_capability) = (description.name.clone(), description.compute_capability);
        return Err(Error::WrongArch { kernel: name, arch, device, compute_capability });
    }
    if shared_bytes > description.shared_bytes_per_block {
        let (device, limit) = (&description.name, description.shared_bytes_per_block);
        return Err(bad(format!("it needs {shared_bytes} bytes of shared memory, but {device} allows {limit}")));
    }
    let ptx = ptx(compiled);
    let parameter_bytes =
        parameter_bytes(&ptx).ok_or_else(|| bad("its PTX has no entry point with a single parameter".to_owned()))?;
    let kernel = Kernel { handle: backend.load(compiled, &ptx)?, compiled, parameter_bytes };
    Ok(Function(Arc::new(Loaded { backend, kernel, sm_count: description.sm_count, residency: AtomicU64::new(0) })))
}

/// The size of the entry point's parameter. The driver reads that many bytes, however few the launch supplies.
fn parameter_bytes(ptx: &str) -> Option<usize> {
    let declaration = ptx.split_once(".entry ")?.1.split_once('(')?.1.split_once(')')?.0.trim();
    if declaration.is_empty() {
        return Some(0);
    }
    let width = |word: &str| word.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.parse::<usize>().ok();
    let bits = declaration.split_whitespace().find_map(width).filter(|_| !declaration.contains(','))?;
    let count = match declaration.split_once('[') {
        Some((_, count)) => count.strip_suffix(']')?.parse().ok()?,
        None => 1,
    };
    Some(bits / 8 * count)
}

#[cfg(test)]
mod tests {
    use super::parameter_bytes;

    #[test]
    fn the_parameter_size_is_read_from_the_entry_point() {
        let size =
            |list: &str| parameter_bytes(&format!(".func f(.param .b32 x);\n.visible .entry k(\n{list}\n)\n{{}}"));
        assert_eq!(size(".param .align 64 .b8 k_param_0[448]"), Some(448));
        assert_eq!(size(".param .u64 .ptr .align 1 k_param_0"), Some(8));
        assert_eq!(size(""), Some(0));
        assert_eq!(size(".param .u64 a,\n.param .u32 b"), None);
    }
}
