//! What a row and a tile have in common: where each of a thread's values lies, and the kernel's entry point.

use core::cell::Cell;

use super::division::Division;
use crate::descriptor::{Form, RegionSpec};
use crate::element::Number;
use crate::instruction::{note, special, warp};
use crate::misuse::{self, COLLECTIVE_IN_CLOSURE};
use crate::parameter::{Kind, Reader};

/// What changes while a thread runs a kernel. It lies on the entry point's stack, and folds away into registers.
#[derive(Default)]
pub struct State {
    /// 1 while an author's elementwise closure runs, and otherwise 0.
    pub(super) in_closure: Cell<u32>,
    /// The reductions that have gone through shared memory.
    pub(super) exchanges: Cell<u32>,
    /// For a row of several chunks: the reductions that this run of the kernel function has met, the number whose
    /// results are known, and the bits of the next one's result so far.
    pub(super) met: Cell<u32>,
    pub(super) known: Cell<u32>,
    pub(super) running: Cell<u64>,
}

/// A region's place in the output.
#[derive(Clone, Copy)]
pub struct Frame {
    /// The index of its first row along each leading axis, and over all of them.
    pub(super) index: [u32; 4],
    pub(super) flat_row: u32,
    /// The columns of the whole output.
    pub(super) cols: u32,
    /// The elements in a vector, which is 1 in the strided form. It must fold to a constant.
    pub(super) vector: u32,
    /// 1 in the skewed form, and otherwise 0. It must fold to a constant too.
    pub(super) is_skewed: u32,
    /// 1 if this run's stores and atomics take effect, which they do in only one of a long row's passes.
    pub(super) commits: u32,
    pub(super) state: *const State,
}

impl Frame {
    #[inline(always)]
    pub(super) fn state(&self) -> &State {
        // SAFETY: the state outlives the kernel function, which a frame cannot leave: it is neither returned nor `Send`.
        unsafe { &*self.state }
    }

    /// Makes the builder refuse a kernel that gets here inside an elementwise closure.
    #[inline(always)]
    #[track_caller]
    pub(super) fn require_converged(&self) {
        misuse::refuse_if::<COLLECTIVE_IN_CLOSURE>(self.state().in_closure.get() != 0);
    }
}

/// How a kernel's form accesses memory.
#[derive(Clone, Copy)]
pub struct Vectors {
    pub(super) len: u32,
    pub(super) are_skewed: bool,
    pub(super) has_passes: bool,
}

/// Where one of a thread's values lies.
#[derive(Clone, Copy)]
pub struct Place {
    /// The row within the region, and the column within the whole output.
    pub(super) row: u32,
    pub(super) col: u32,
    /// Whether that is inside the output. All places of one vector agree.
    pub(super) exists: bool,
}

/// A thread's registers for one [`Values`](super::Values): `N` in vectors, then two for a row's unaligned ends.
#[derive(Clone, Copy)]
pub struct Slots<T, const N: usize> {
    body: [T; N],
    ends: [T; 2],
}

/// [`Slots`] of any length.
pub trait Registers<T>: Copy {
    fn filled(value: T) -> Self;
    fn get(&self, slot: usize) -> T;
    fn set(&mut self, slot: usize, value: T);
}

impl<T: Copy, const N: usize> Registers<T> for Slots<T, N> {
    #[inline(always)]
    fn filled(value: T) -> Self {
        Self { body: [value; N], ends: [value; 2] }
    }

    #[inline(always)]
    fn get(&self, slot: usize) -> T {
        if slot < N { self.body[slot] } else { self.ends[(slot - N) % 2] }
    }

    #[inline(always)]
    fn set(&mut self, slot: usize, value: T) {
        if slot < N { self.body[slot] = value } else { self.ends[(slot - N) % 2] = value }
    }
}

/// How a region's elements are spread over its threads' registers.
///
/// # Safety
///
/// Only this crate implements it: no element of the output has two places that exist, in any thread of the launch.
pub unsafe trait Layout: Copy {
    #[doc(hidden)]
    const SPEC: RegionSpec;
    /// The slots that can hold an element.
    #[doc(hidden)]
    const SLOTS: usize;
    /// Whether the registers are laid out as the tensor cores leave them.
    #[doc(hidden)]
    const IS_STRIP: bool = false;
    #[doc(hidden)]
    type Registers<T: Copy>: Registers<T>;

    #[doc(hidden)]
    fn frame(&self) -> &Frame;
    #[doc(hidden)]
    fn place(&self, slot: usize) -> Place;
    /// Whether this is the one thread that acts for the whole region.
    #[doc(hidden)]
    fn leads(&self) -> bool;
    /// Starts to fetch into the L2 what a later region will load from the same tensor.
    #[doc(hidden)]
    #[inline(always)]
    fn prefetch(&self, _start: u64, _row_bytes: u64, _element_bytes: u32) {}
    /// Combines each thread's `own` value, in a fixed order, and gives all threads the result.
    #[doc(hidden)]
    #[track_caller]
    fn combine<T: Number>(&self, own: T, identity: T, combine: &impl Fn(T, T) -> T) -> T;
}

/// A region that a `#[kernel]` can take as its first parameter.
pub trait Launched: Layout {
    /// Runs the kernel function `body` on this thread's region.
    ///
    /// # Safety
    ///
    /// Every thread calls it once, in a launch that matches `division`.
    #[doc(hidden)]
    unsafe fn run(division: &Division, vectors: Vectors, state: &State, body: impl Fn(Self));
}

/// The entry point of a kernel over rows or tiles. `body` reads the kernel's arguments, and calls the kernel function.
///
/// # Safety
///
/// Every thread calls it once, before anything else. The words start with the launch's [`Division`], and `vector` is
/// the one that the host checked its tensors against, unless the form is the strided one.
#[inline(always)]
pub unsafe fn enter<G: Launched>(mut words: Reader<'_>, form: Form, vector: u32, body: impl Fn(G, &mut Reader<'_>)) {
    let division = words.clone().data();
    let vectors = Vectors {
        len: if matches!(form, Form::Strided) { 1 } else { vector },
        are_skewed: matches!(form, Form::Skewed),
        has_passes: form.has_passes(const { special::is_hopper() }),
    };
    words.defer(Kind::Division);
    words.in_region = 1;
    note::uses_pdl();
    // SAFETY: the caller guarantees that the launch matches.
    unsafe {
        G::run(
            &division,
            vectors,
            &State::default(),
            #[inline(always)]
            |region| body(region, &mut words.clone()),
        );
    }
}

/// The value of the lane whose number differs from this one's in the bits of `lanes`.
///
/// # Safety
///
/// All lanes of `members` make the call, and that lane is one of them.
#[inline(always)]
#[track_caller]
pub(super) unsafe fn exchange<T: Number>(members: u32, value: T, lanes: u32) -> T {
    // SAFETY: the caller guarantees that the members are here.
    unsafe {
        let low = warp::shuffle_xor_among(members, value.to_word() as u32, lanes);
        let high = if size_of::<T>() == 8 {
            warp::shuffle_xor_among(members, (value.to_word() >> 32) as u32, lanes)
        } else {
            0
        };
        T::from_word(u64::from(high) << 32 | u64::from(low))
    }
}
