//! An output that many threads write without a race.

use crate::element::Element;
use crate::parameter::{Kind, Parameter, Reader};
use crate::thread::{self, ThreadIndex};

/// A mutable slice in which element `i` belongs to thread `i % thread::count()`.
pub struct DisjointSlice<T> {
    start: *mut T,
    len: usize,
}

impl<T: Element> DisjointSlice<T> {
    /// The elements in the whole slice.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// This thread's element, if the slice is that long.
    #[inline(always)]
    pub fn get_mut(&mut self, index: ThreadIndex) -> Option<&mut T> {
        // SAFETY: it is in bounds, no other thread has this index, and this thread's borrow is exclusive.
        (index.get() < self.len).then(|| unsafe { &mut *self.start.add(index.get()) })
    }

    /// All of this thread's elements with their indices, so that a grid of any size covers the slice.
    #[inline(always)]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (usize, &mut T)> {
        let (mut next, step) = (thread::index_1d().get(), thread::count());
        core::iter::from_fn(move || {
            let index = next;
            next += step;
            // SAFETY: as in `get_mut`, and each index is yielded once.
            (index < self.len).then(|| (index, unsafe { &mut *self.start.add(index) }))
        })
    }
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl<T: Element> Parameter for DisjointSlice<T> {
    const KIND: Kind = Kind::DisjointSlice(T::DTYPE);

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let (start, len) = words.slice();
        Self { start, len }
    }
}
