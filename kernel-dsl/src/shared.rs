//! The block's shared memory.

use core::marker::PhantomData;

use crate::element::Element;
use crate::instruction::{SharedAddr, memory, note};
use crate::parameter::{Context, Kind, Reader};

/// The allocator of the block's shared memory. A per-thread kernel gets it as its first parameter.
///
/// The builder adds up what a kernel takes, so each size must be known at compile time.
pub struct SharedMemory {
    used_bytes: u32,
}

impl SharedMemory {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { used_bytes: 0 }
    }

    /// Allocates `bytes` bytes. `align` is a power of two, up to 1024.
    #[inline(always)]
    #[track_caller]
    pub fn allocate(&mut self, bytes: u32, align: u32) -> SharedAddr {
        let start = self.used_bytes.next_multiple_of(align);
        self.used_bytes = start.saturating_add(bytes);
        note::shared_bytes(self.used_bytes);
        memory::shared_base() + start
    }

    /// Allocates an uninitialised array.
    #[inline(always)]
    #[track_caller]
    pub fn array<T: Element, const LEN: usize>(&mut self) -> SharedArray<T, LEN> {
        let bytes = u32::try_from(size_of::<T>().saturating_mul(LEN)).unwrap_or(u32::MAX);
        SharedArray { start: self.allocate(bytes, 16), element: PhantomData }
    }
}

/// An array that all threads of a block see.
#[derive(Clone, Copy)]
pub struct SharedArray<T, const LEN: usize> {
    start: SharedAddr,
    element: PhantomData<T>,
}

impl<T: Element, const LEN: usize> SharedArray<T, LEN> {
    /// Reads an element.
    ///
    /// # Safety
    ///
    /// `index` is below `LEN`, the element was written, and a barrier separates this from other threads' writes.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn read(self, index: u32) -> T {
        // SAFETY: the caller guarantees that the element is in bounds, initialised and free of races.
        unsafe { memory::load_shared(self.start + index * size_of::<T>() as u32) }
    }

    /// Writes an element.
    ///
    /// # Safety
    ///
    /// `index` is below `LEN`, and a barrier separates this from other threads' accesses to the element.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn write(self, index: u32, value: T) {
        // SAFETY: the caller guarantees that the element is in bounds and free of races.
        unsafe { memory::store_shared(self.start + index * size_of::<T>() as u32, value) }
    }
}

// SAFETY: `KINDS` is empty, and `enter` reads no words.
unsafe impl Context for SharedMemory {
    #[inline(always)]
    unsafe fn enter(_: &mut Reader<'_>, _: &[Kind]) -> Self {
        Self::new()
    }
}
