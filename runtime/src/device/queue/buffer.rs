//! Device memory that is freed only after the work of every stream that used it.

use std::sync::{Arc, Mutex};

use super::dependency::Dependencies;
use crate::device::backend::Queue;
use crate::error::Result;
use crate::sync::lock;

pub(crate) struct Buffer {
    pub address: u64,
    pub bytes: u64,
    /// The stream that the buffer was allocated on, and will be freed on. Empty and borrowed buffers have none.
    home: Option<Arc<Queue>>,
    /// The other streams that have used the buffer.
    visitors: Mutex<Vec<Arc<Queue>>>,
    /// The all-reduces that the buffer's values may depend on.
    pub dependencies: Dependencies,
}

impl Buffer {
    pub fn allocate(queue: &Arc<Queue>, bytes: u64) -> Result<Arc<Self>> {
        if bytes == 0 {
            return Ok(Self::borrow(0, 0));
        }
        let address = queue.backend.allocate(queue.handle, bytes)?;
        queue.backend.usage().add(bytes);
        Ok(Self::new(address, bytes, Some(queue.clone())))
    }

    pub fn borrow(address: u64, bytes: u64) -> Arc<Self> {
        Self::new(address, bytes, None)
    }

    fn new(address: u64, bytes: u64, home: Option<Arc<Queue>>) -> Arc<Self> {
        Arc::new(Self { address, bytes, home, visitors: Mutex::default(), dependencies: Dependencies::default() })
    }

    /// Notes that work on `queue` is about to use this memory.
    #[inline]
    pub fn use_on(&self, queue: &Arc<Queue>) -> Result<()> {
        if self.home.as_ref().is_some_and(|home| Arc::ptr_eq(home, queue)) {
            return Ok(());
        }
        let mut visitors = lock(&self.visitors);
        if !visitors.iter().any(|visitor| Arc::ptr_eq(visitor, queue)) {
            // The allocation, and the work that first filled it, may still be queued on the home stream.
            if let Some(home) = &self.home {
                queue.backend.wait(queue.handle, home.handle)?;
            }
            visitors.push(queue.clone());
        }
        Ok(())
    }

    /// Makes later work on `queue` wait for every stream that has used this memory.
    pub fn settle_on(&self, queue: &Arc<Queue>) -> Result<()> {
        let visitors = lock(&self.visitors);
        let mut others = self.home.iter().chain(&*visitors).filter(|other| !Arc::ptr_eq(other, queue));
        others.try_for_each(|other| queue.backend.wait(queue.handle, other.handle))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // If the home stream cannot wait for the others, leak the memory rather than free it under a running kernel.
        if let Some(home) = &self.home
            && self.settle_on(home).is_ok()
        {
            let _ = home.backend.free(home.handle, self.address);
            home.backend.usage().remove(self.bytes);
        }
    }
}
