//! The block's shared memory.

use core::marker::PhantomData;

use crate::element::Element;
use crate::instruction::{SharedAddr, barrier, memory, note, system, warp};
use crate::parameter::{Context, Kind, Reader};

/// The allocator of the block's shared memory. A per-thread kernel gets it as its first parameter.
///
/// The builder adds up what a kernel takes, so each size must be known at compile time.
pub struct SharedMemory {
    base: SharedAddr,
    used_bytes: u32,
}

impl SharedMemory {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { base: memory::shared_base(), used_bytes: 0 }
    }

    /// As [`new`](Self::new), with a base that ptxas keeps in one uniform register. Short of registers, it would
    /// otherwise compute the base again from a slow special register, or spill each allocation's address.
    ///
    /// # Safety
    ///
    /// The whole warp calls it.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn uniform() -> Self {
        // SAFETY: the whole warp is here.
        Self { base: SharedAddr(unsafe { warp::broadcast(memory::shared_base().0) }), used_bytes: 0 }
    }

    /// Allocates `bytes` bytes. `align` is a power of two, up to 1024.
    #[inline(always)]
    #[track_caller]
    pub fn allocate(&mut self, bytes: u32, align: u32) -> SharedAddr {
        let start = self.used_bytes.next_multiple_of(align);
        self.used_bytes = start.saturating_add(bytes);
        note::shared_bytes(self.used_bytes);
        self.base + start
    }

    /// Allocates a buffer that safe code fills and then reads.
    #[inline(always)]
    #[track_caller]
    pub fn buffer<T: Element, const LEN: usize>(&mut self) -> SharedBuffer<T, LEN> {
        SharedBuffer { array: self.array(), was_filled: false }
    }

    /// Allocates an uninitialised array, for `unsafe` code that places its own barriers.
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

/// Shared memory that owns its barriers: the block's threads [`fill`](Self::fill) it, and only then can they read it.
///
/// ```
/// use tilewright_dsl::prelude::*;
///
/// /// Reverses each run of 256 values. Launch it with blocks of 256 threads.
/// #[kernel]
/// pub fn reverse(mut shared: SharedMemory, x: &[f32], mut y: DisjointSlice<f32>) {
///     let (index, lane) = (thread::index_1d(), thread::thread_idx_x());
///     let mut buffer = shared.buffer::<f32, 256>();
///     let run = buffer.fill(|run| run.set(lane, x.get(index.get()).copied().unwrap_or(0.0)));
///     if let Some(y) = y.get_mut(index) {
///         *y = run.at(255 - lane);
///     }
/// }
/// ```
pub struct SharedBuffer<T, const LEN: usize> {
    array: SharedArray<T, LEN>,
    was_filled: bool,
}

/// A [`SharedBuffer`] that is being filled. It cannot be read.
pub struct Filling<'a, T, const LEN: usize>(&'a SharedArray<T, LEN>);

/// A [`SharedBuffer`] after its barrier. It cannot be written.
#[derive(Clone, Copy)]
pub struct Filled<'a, T, const LEN: usize>(&'a SharedArray<T, LEN>);

impl<T: Element, const LEN: usize> SharedBuffer<T, LEN> {
    /// Waits for the block's earlier reads of the buffer, runs `write`, and waits for the block's writes. Elements that
    /// no thread sets keep their values.
    ///
    /// Every thread of the block must make the call. The simulator reports a thread that does not, two threads that set
    /// one element, and a read of an element that was never set.
    #[inline(always)]
    #[track_caller]
    pub fn fill(&mut self, write: impl FnOnce(&Filling<'_, T, LEN>)) -> Filled<'_, T, LEN> {
        // SAFETY: a missed barrier can only leave stale values in the buffer, and any bits are a `T`.
        unsafe {
            if core::mem::replace(&mut self.was_filled, true) {
                barrier::sync_block();
            }
            write(&Filling(&self.array));
            barrier::sync_block();
        }
        Filled(&self.array)
    }
}

#[inline(always)]
#[track_caller]
fn check_index(index: u32, len: usize) {
    system::fail_if(index as usize >= len, c"an index is beyond the end of a shared buffer");
}

impl<T: Element, const LEN: usize> Filling<'_, T, LEN> {
    /// Sets an element. An index out of bounds stops the kernel.
    #[inline(always)]
    #[track_caller]
    pub fn set(&self, index: u32, value: T) {
        check_index(index, LEN);
        // SAFETY: the index is in bounds, and barriers separate this write from every read.
        unsafe { self.0.write(index, value) }
    }
}

impl<T: Element, const LEN: usize> Filled<'_, T, LEN> {
    /// Reads an element. An index out of bounds stops the kernel.
    #[inline(always)]
    #[track_caller]
    pub fn at(self, index: u32) -> T {
        check_index(index, LEN);
        // SAFETY: the index is in bounds, and barriers separate this read from every write.
        unsafe { self.0.read(index) }
    }
}

// SAFETY: `KINDS` is empty, and `enter` reads no words.
unsafe impl Context for SharedMemory {
    #[inline(always)]
    unsafe fn enter(_: &mut Reader<'_>, _: &[Kind]) -> Self {
        Self::new()
    }
}
