//! Strided tensors of any shape, whose every access is checked: gathers, scatters and atomics.
//!
//! A per-thread kernel calls these types' own methods. A kernel over rows or tiles may read a [`View`] so too, and
//! otherwise uses the methods of its [`Region`](crate::region::Region), which take a whole tile of indices.
//!
//! ```
//! use tilewright_dsl::prelude::*;
//!
//! /// A 3x3 box filter that treats the pixels beyond the edge as zeros, with one thread for each pixel.
//! #[kernel]
//! pub fn blur(image: View<f32, 2>, mut blurred: DisjointSlice<f32>) {
//!     let width = image.shape()[1] as usize;
//!     for (index, pixel) in blurred.iter_mut() {
//!         let (row, col) = ((index / width) as u32, (index % width) as u32);
//!         let near = |step: u32| image.load([(row + step / 3).wrapping_sub(1), (col + step % 3).wrapping_sub(1)]);
//!         *pixel = (0..9).map(near).sum::<f32>() / 9.0;
//!     }
//! }
//! ```
//!
//! A tensor with fewer than `RANK` axes gets leading axes of size 1.

#![allow(clippy::needless_range_loop, reason = "LLVM does not always unroll a slice's iterator")]

use core::ffi::CStr;
use core::marker::PhantomData;
use core::ops::Deref;

use crate::element::{Element, Number};
use crate::instruction::{atomic, memory, system};
use crate::misuse::{self, THREAD_WRITE_IN_REGION};
use crate::parameter::{Access, Extent, Kind, Optional, Parameter, Reader};
use crate::tensor::piece::{PIECE_BYTES, Piece};

pub(crate) const OUT_OF_BOUNDS: &CStr = c"an index is negative, or beyond the end of its tensor's axis";

/// A tensor that any thread may read at any index. The default one is empty, and so loads only zeros.
#[derive(Clone, Copy)]
pub struct View<T, const RANK: usize = 1> {
    address: u64,
    shape: [u32; RANK],
    strides_bytes: [u64; RANK],
    element: PhantomData<*const T>,
}

impl<T, const RANK: usize> Default for View<T, RANK> {
    #[inline(always)]
    fn default() -> Self {
        Self { address: 0, shape: [0; RANK], strides_bytes: [0; RANK], element: PhantomData }
    }
}

impl<T: Element, const RANK: usize> View<T, RANK> {
    /// The size of each axis.
    #[inline(always)]
    pub fn shape(&self) -> [u32; RANK] {
        self.shape
    }

    /// The part at `index` along `axis`, which keeps that axis with a size of 1, or of 0 if the index is out of bounds.
    /// Accesses to the part then skip that axis's arithmetic.
    #[inline(always)]
    pub fn select(mut self, axis: usize, index: u32) -> Self {
        self.address = self.address.wrapping_add(u64::from(index).wrapping_mul(self.strides_bytes[axis]));
        self.shape[axis] = (index < self.shape[axis]).into();
        self
    }

    /// The address of the element at `index`, and whether that element exists.
    #[inline(always)]
    pub(crate) fn locate(&self, index: [u32; RANK]) -> (*mut T, bool) {
        let (mut address, mut exists) = (self.address, true);
        for axis in (0..RANK).rev() {
            address = address.wrapping_add(u64::from(index[axis]).wrapping_mul(self.strides_bytes[axis]));
            exists &= index[axis] < self.shape[axis];
        }
        (address as *mut T, exists)
    }

    /// The address of the element at `index`, and whether `len` contiguous elements of the last axis start there.
    #[inline(always)]
    pub(crate) fn locate_run(&self, index: [u32; RANK], len: u32) -> (*const T, bool) {
        let ((at, exists), room) = (self.locate(index), self.shape[RANK - 1].wrapping_sub(index[RANK - 1]));
        (at, exists & (len <= room) & (self.strides_bytes[RANK - 1] == size_of::<T>() as u64))
    }

    #[inline(always)]
    #[track_caller]
    fn checked(&self, index: [u32; RANK]) -> *mut T {
        let (at, exists) = self.locate(index);
        system::fail_if(!exists, OUT_OF_BOUNDS);
        at
    }

    /// The element at `index`. An index out of bounds stops the kernel.
    #[inline(always)]
    #[track_caller]
    pub fn at(&self, index: [u32; RANK]) -> T {
        // SAFETY: the element is inside a live tensor.
        unsafe { memory::load_global(self.checked(index)) }
    }

    /// The element at `index`, or `None` if the index is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn get(&self, index: [u32; RANK]) -> Option<T> {
        self.locate(index).1.then_some(self.load(index))
    }

    /// A masked load: the element at `index`, or zero if the index is out of bounds. It has no branch, so a thread can
    /// have many in flight.
    #[inline(always)]
    #[track_caller]
    pub fn load(&self, index: [u32; RANK]) -> T {
        self.load_if(true, index)
    }

    /// As [`load`](Self::load), with a mask of your own too.
    #[inline(always)]
    #[track_caller]
    pub fn load_if(&self, is_wanted: bool, index: [u32; RANK]) -> T {
        let (at, exists) = self.locate(index);
        // SAFETY: the load happens only inside a live tensor.
        unsafe { memory::load_global_if(is_wanted & exists, at) }
    }

    /// The tensor with its last axis divided into vectors of `LEN` elements, which are loaded 16 bytes at a time.
    ///
    /// It is `None` unless that axis is contiguous and every vector is aligned. As with `chunks_exact`, the elements
    /// after the last whole vector are left out.
    #[inline(always)]
    pub fn vectors<const LEN: usize>(&self) -> Option<Vectors<T, RANK, LEN>> {
        const { assert!(LEN.is_power_of_two(), "a vector's length is a power of two") };
        let (mut divided, bytes) = (*self, size_of::<[T; LEN]>() as u64);
        (divided.shape[RANK - 1], divided.strides_bytes[RANK - 1]) = (self.shape[RANK - 1] / LEN as u32, bytes);
        let offsets = divided.strides_bytes.iter().fold(self.address, |all, stride| all | stride);
        let is_contiguous = self.strides_bytes[RANK - 1] == size_of::<T>() as u64;
        (is_contiguous & offsets.is_multiple_of(bytes.min(PIECE_BYTES.into()))).then_some(Vectors(divided))
    }
}

/// A [`View`] whose last index counts vectors of `LEN` elements.
#[derive(Clone, Copy, Default)]
pub struct Vectors<T, const RANK: usize, const LEN: usize>(View<T, RANK>);

impl<T: Element, const RANK: usize, const LEN: usize> Vectors<T, RANK, LEN> {
    /// A masked load: the vector at `index`, or zeros if the index is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn load(&self, index: [u32; RANK]) -> [T; LEN] {
        self.load_if(true, index)
    }

    /// As [`load`](Self::load), with a mask of your own too.
    #[inline(always)]
    #[track_caller]
    pub fn load_if(&self, is_wanted: bool, index: [u32; RANK]) -> [T; LEN] {
        let ((at, exists), mut elements) = (self.0.locate(index), [T::default(); LEN]);
        let (len, mut piece) = (LEN.min(PIECE_BYTES as usize / size_of::<T>()), Piece::default());
        for index in 0..LEN {
            if index.is_multiple_of(len) {
                let bytes = (len * size_of::<T>()) as u32;
                // SAFETY: the load happens only inside a live tensor, whose alignment `vectors` checked.
                piece = unsafe { Piece::load(is_wanted & exists, at.wrapping_add(index) as u64, bytes) };
            }
            elements[index] = piece.get(index % len);
        }
        elements
    }
}

/// A tensor that any thread may write, and read, at any index.
///
/// Each element must have one owner. If two threads touch an element and one writes it, a GPU keeps either value, and
/// the simulator reports the race at both lines. Prefer a [`MatrixMut`](crate::region::MatrixMut) or a
/// [`DisjointSlice`](crate::DisjointSlice), whose types rule that out.
#[derive(Clone, Copy)]
pub struct Scatter<T, const RANK: usize = 1> {
    view: View<T, RANK>,
    in_region: u32,
}

impl<T, const RANK: usize> Deref for Scatter<T, RANK> {
    type Target = View<T, RANK>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.view
    }
}

#[inline(always)]
#[track_caller]
fn require_thread_level(in_region: u32) {
    misuse::refuse_if::<THREAD_WRITE_IN_REGION>(in_region != 0);
}

impl<T: Element, const RANK: usize> Scatter<T, RANK> {
    /// Sets the element at `index`. An index out of bounds stops the kernel.
    #[inline(always)]
    #[track_caller]
    pub fn set(&self, index: [u32; RANK], value: T) {
        require_thread_level(self.in_region);
        // SAFETY: the element is inside a live tensor, to which no Rust reference points.
        unsafe { memory::store_global(self.checked(index), value) }
    }

    /// A masked store: sets the element at `index`, or does nothing if the index is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn store(&self, index: [u32; RANK], value: T) {
        self.store_if(true, index, value);
    }

    /// As [`store`](Self::store), with a mask of your own too.
    #[inline(always)]
    #[track_caller]
    pub fn store_if(&self, is_wanted: bool, index: [u32; RANK], value: T) {
        require_thread_level(self.in_region);
        let (at, exists) = self.locate(index);
        // SAFETY: the store happens only inside a live tensor, to which no Rust reference points.
        unsafe { memory::store_global_if(is_wanted & exists, at, value) }
    }

    /// As [`View::vectors`], for stores.
    #[inline(always)]
    #[track_caller]
    pub fn vectors_mut<const LEN: usize>(&self) -> Option<VectorsMut<T, RANK, LEN>> {
        require_thread_level(self.in_region);
        self.vectors::<LEN>().map(|Vectors(view)| VectorsMut(view))
    }
}

/// A [`Scatter`] whose last index counts vectors of `LEN` elements.
#[derive(Clone, Copy)]
pub struct VectorsMut<T, const RANK: usize, const LEN: usize>(View<T, RANK>);

impl<T: Element, const RANK: usize, const LEN: usize> VectorsMut<T, RANK, LEN> {
    /// A masked store: sets the vector at `index`, or does nothing if the index is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn store(&self, index: [u32; RANK], elements: [T; LEN]) {
        self.store_if(true, index, elements);
    }

    /// As [`store`](Self::store), with a mask of your own too.
    #[inline(always)]
    #[track_caller]
    pub fn store_if(&self, is_wanted: bool, index: [u32; RANK], elements: [T; LEN]) {
        let ((at, exists), mut piece) = (self.0.locate(index), Piece::default());
        let len = LEN.min(PIECE_BYTES as usize / size_of::<T>());
        for index in 0..LEN {
            piece.put(index % len, elements[index]);
            if (index + 1).is_multiple_of(len) {
                let (to, bytes) = (at.wrapping_add(index + 1 - len) as u64, (len * size_of::<T>()) as u32);
                // SAFETY: the store happens only inside a live tensor, whose alignment `vectors_mut` checked.
                unsafe { core::mem::take(&mut piece).store(is_wanted & exists, to, bytes) };
            }
        }
    }
}

/// A tensor that any number of threads may update at one index. It keeps the values that it had before the launch.
///
/// The updates are relaxed, and their order varies, so a sum of floats may differ in its last bits between runs. Each
/// method returns the value before its update, and stops the kernel on an index out of bounds.
#[derive(Clone, Copy)]
pub struct Atomics<T, const RANK: usize = 1> {
    pub(crate) view: View<T, RANK>,
    in_region: u32,
}

impl<T: Number, const RANK: usize> Atomics<T, RANK> {
    /// The size of each axis.
    #[inline(always)]
    pub fn shape(&self) -> [u32; RANK] {
        self.view.shape
    }

    #[inline(always)]
    #[track_caller]
    fn checked(&self, index: [u32; RANK]) -> *mut T {
        require_thread_level(self.in_region);
        self.view.checked(index)
    }

    /// Adds `value` to the element at `index`.
    #[inline(always)]
    #[track_caller]
    pub fn add(&self, index: [u32; RANK], value: T) -> T {
        // SAFETY: the element is inside a live tensor that only atomics touch.
        unsafe { atomic::add_if(true, self.checked(index), value) }
    }

    /// Raises the element at `index` to `value`. Floats compare as `total_cmp` does.
    #[inline(always)]
    #[track_caller]
    pub fn max(&self, index: [u32; RANK], value: T) -> T {
        // SAFETY: the element is inside a live tensor that only atomics touch.
        unsafe { atomic::max_if(true, self.checked(index), value) }
    }

    /// Lowers the element at `index` to `value`. Floats compare as `total_cmp` does.
    #[inline(always)]
    #[track_caller]
    pub fn min(&self, index: [u32; RANK], value: T) -> T {
        // SAFETY: the element is inside a live tensor that only atomics touch.
        unsafe { atomic::min_if(true, self.checked(index), value) }
    }

    /// Sets the element at `index` to `new`, if its bits are those of `current`.
    #[inline(always)]
    #[track_caller]
    pub fn compare_and_swap(&self, index: [u32; RANK], current: T, new: T) -> T {
        // SAFETY: the element is inside a live tensor that only atomics touch.
        unsafe { atomic::compare_and_swap(self.checked(index), current, new) }
    }
}

#[inline(always)]
fn read<T, const RANK: usize>(words: &mut Reader<'_>) -> View<T, RANK> {
    const { assert!(RANK >= 1 && RANK <= 5, "a tensor has one to five axes") };
    let mut view = View { address: words.word(), ..View::default() };
    for axis in 0..RANK {
        (view.shape[axis], view.strides_bytes[axis]) = (words.word() as u32, words.word());
    }
    view
}

macro_rules! parameters {
    ($($name:ident<$bound:ident> $access:ident |$words:ident| $read:expr;)*) => {$(
        // SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
        unsafe impl<T: $bound, const RANK: usize> Parameter for $name<T, RANK> {
            const KIND: Kind = Kind::Tensor(T::DTYPE, Extent::Free(RANK as u8), Access::$access);

            #[inline(always)]
            unsafe fn read($words: &mut Reader<'_>) -> Self {
                $read
            }
        }

        // SAFETY: the first word is the address.
        unsafe impl<T: $bound, const RANK: usize> Optional for $name<T, RANK> {
            type Element = T;
        }
    )*};
}

parameters! {
    View<Element> Read |words| read(words);
    Scatter<Element> Write |words| Self { view: read(words), in_region: words.in_region };
    Atomics<Number> Atomic |words| Self { view: read(words), in_region: words.in_region };
}
