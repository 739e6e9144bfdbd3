//! What a kernel can take, and how it travels from the host.
//!
//! A kernel has one by-value parameter: an array of 64-bit words. [`Reader`] takes it apart on the device, in the
//! order in which the host's [`Writer`] put it together.

use crate::descriptor::Order;
use crate::instruction::bulk::TensorMap;
use crate::instruction::note;
use crate::tile::Partition;
use crate::{DType, Element};

/// A kernel parameter's type as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A number.
    Scalar(DType),
    /// `&[T]`.
    Slice(DType),
    /// [`DisjointSlice`](crate::DisjointSlice).
    DisjointSlice(DType),
    /// `*const T` or `*mut T`.
    Pointer(DType),
    /// [`Lhs`](crate::tile::Lhs).
    Lhs(DType, Order),
    /// [`Rhs`](crate::tile::Rhs).
    Rhs(DType, Order),
    /// [`Output`](crate::tile::Output).
    Output,
    /// [`Scale`](crate::epilogue::Scale).
    Scale,
    /// [`PerRow`](crate::epilogue::PerRow).
    PerRow(DType),
    /// [`PerColumn`](crate::epilogue::PerColumn).
    PerColumn(DType),
    /// [`AbsMax`](crate::epilogue::AbsMax).
    AbsMax,
    /// What a [`Block`](crate::tile::Block) learns from its launch.
    #[doc(hidden)]
    Partition,
}

const MAP_WORDS: usize = 16;
/// Tensor maps are 64-aligned.
const MAP_ALIGN_WORDS: usize = 8;

/// The words of a parameter array that holds these lists, one after another.
#[doc(hidden)]
pub const fn words(lists: &[&[Kind]]) -> usize {
    let (mut total, mut list) = (0usize, 0);
    while list < lists.len() {
        let mut index = 0;
        while index < lists[list].len() {
            total = match lists[list][index] {
                Kind::Scalar(_) | Kind::Pointer(_) | Kind::Scale | Kind::AbsMax => total + 1,
                Kind::Slice(_) | Kind::DisjointSlice(_) | Kind::PerRow(_) | Kind::PerColumn(_) => total + 2,
                Kind::Lhs(..) | Kind::Rhs(..) => total.next_multiple_of(MAP_ALIGN_WORDS) + MAP_WORDS + 2,
                Kind::Partition => total + Partition::WORDS,
                Kind::Output => total.next_multiple_of(MAP_ALIGN_WORDS) + MAP_WORDS + 8,
            };
            index += 1;
        }
        list += 1;
    }
    if total == 0 { MAP_ALIGN_WORDS } else { total.next_multiple_of(MAP_ALIGN_WORDS) }
}

/// An output matrix, apart from its tensor map.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct OutputLayout {
    pub address: u64,
    pub shape: [u32; 2],
    /// In elements: between rows, columns and planes.
    pub strides: [u64; 3],
    pub format: OutputFormat,
    /// Whether the tensor map is valid. TMA cannot describe every matrix.
    pub mapped: bool,
}

/// The element type of an output, which each launch chooses.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OutputFormat(u32);

impl OutputFormat {
    pub const F32: Self = Self(0);
    pub const F16: Self = Self(1);
    pub const BF16: Self = Self(2);

    pub fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F32 => Some(Self::F32),
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::BF16),
            _ => None,
        }
    }
}

/// Builds a parameter array on the host.
#[doc(hidden)]
pub struct Writer {
    words: [u64; Self::CAPACITY],
    len: usize,
}

impl Default for Writer {
    fn default() -> Self {
        Self { words: [0; Self::CAPACITY], len: 0 }
    }
}

impl Writer {
    /// Enough for the longest tuple of the largest kind. It is also the driver's limit of 4 KB.
    const CAPACITY: usize = 512;

    pub fn word(&mut self, word: u64) {
        self.words[self.len] = word;
        self.len += 1;
    }

    pub fn slice(&mut self, address: u64, len: u64) {
        self.word(address);
        self.word(len);
    }

    fn map(&mut self, map: &[u64; MAP_WORDS]) {
        let start = self.len.next_multiple_of(MAP_ALIGN_WORDS);
        self.len = start + MAP_WORDS;
        self.words[start..self.len].copy_from_slice(map);
    }

    /// `planes` is 1 for a matrix that a whole batch shares, and 0 for one with no elements.
    pub fn operand(&mut self, map: &[u64; MAP_WORDS], extent: u32, planes: u32) {
        self.map(map);
        self.word(extent.into());
        self.word(planes.into());
    }

    pub fn partition(&mut self, partition: Partition) {
        partition.to_words().into_iter().for_each(|word| self.word(word));
    }

    pub fn output(&mut self, map: &[u64; MAP_WORDS], layout: OutputLayout) {
        self.map(map);
        let OutputLayout { address, shape: [rows, cols], strides, format, mapped } = layout;
        for word in
            [address, rows.into(), cols.into(), strides[0], strides[1], strides[2], format.0.into(), mapped.into()]
        {
            self.word(word);
        }
    }

    pub fn finish(&self) -> &[u64] {
        &self.words[..self.len.max(1).next_multiple_of(MAP_ALIGN_WORDS)]
    }
}

/// A parameter array on the device. rustc cannot align it above 16; the builder raises that to 64.
#[doc(hidden)]
#[repr(C, align(16))]
pub struct Words<const COUNT: usize>(pub [u64; COUNT]);

/// Takes a parameter array apart on the device. Its cursor folds to constants.
#[doc(hidden)]
pub struct Reader<'a> {
    words: &'a [u64],
    next: usize,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn new(words: &'a [u64]) -> Self {
        Self { words, next: 0 }
    }

    #[inline(always)]
    pub(crate) fn word(&mut self) -> u64 {
        self.next += 1;
        self.words[self.next - 1]
    }

    #[inline(always)]
    pub(crate) fn partition(&mut self) -> Partition {
        Partition::from_words(core::array::from_fn(|_| self.word()))
    }

    #[inline(always)]
    pub(crate) fn slice<T>(&mut self) -> (*mut T, usize) {
        (self.word() as *mut T, self.word() as usize)
    }

    #[inline(always)]
    fn map(&mut self) -> TensorMap {
        let start = self.next.next_multiple_of(MAP_ALIGN_WORDS);
        self.next = start + MAP_WORDS;
        TensorMap(note::parameters_address() + 8 * start as u64)
    }

    #[inline(always)]
    pub(crate) fn operand(&mut self) -> (TensorMap, u32, u32) {
        (self.map(), self.word() as u32, self.word() as u32)
    }

    #[inline(always)]
    pub(crate) fn output(&mut self) -> (TensorMap, OutputLayout) {
        let map = self.map();
        let layout = OutputLayout {
            address: self.word(),
            shape: [self.word() as u32, self.word() as u32],
            strides: [self.word(), self.word(), self.word()],
            format: OutputFormat(self.word() as u32),
            mapped: self.word() as u32 != 0,
        };
        (map, layout)
    }
}

/// A type that a kernel can take.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}`",
    label = "use a number, `&[T]`, `DisjointSlice<T>`, `Lhs`, `Rhs`, `Output` or a type from `epilogue`"
)]
pub trait Parameter: Sized {
    /// This type as a value.
    const KIND: Kind;

    /// # Safety
    ///
    /// The next words must be those that the runtime writes for [`Self::KIND`].
    #[doc(hidden)]
    unsafe fn read(words: &mut Reader<'_>) -> Self;
}

impl<T: Element> Parameter for T {
    const KIND: Kind = Kind::Scalar(T::DTYPE);

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        T::from_word(words.word())
    }
}

impl<T: Element> Parameter for &[T] {
    const KIND: Kind = Kind::Slice(T::DTYPE);

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let (start, len) = words.slice();
        // SAFETY: the runtime passes a live, contiguous tensor that no written argument overlaps, and never null.
        unsafe { core::slice::from_raw_parts(start, len) }
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T: Element> Parameter for $pointer {
            const KIND: Kind = Kind::Pointer(T::DTYPE);

            #[inline(always)]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                words.word() as Self
            }
        }
    )*};
}

pointers!(*const T, *mut T);

/// A tuple of up to 12 [`Parameter`]s.
pub trait Parameters: Sized {
    /// Their types as values.
    const KINDS: &'static [Kind];

    /// # Safety
    ///
    /// As for [`Parameter::read`].
    #[doc(hidden)]
    unsafe fn read(words: &mut Reader<'_>) -> Self;
}

/// Calls a macro once for each length of tuple, with a type name and a second name for each field.
#[doc(hidden)]
#[macro_export]
macro_rules! for_each_tuple {
    ($apply:ident) => {
        $crate::for_each_tuple!($apply: A A2 B B2 C C2 D D2 E E2 F F2 G G2 H H2 I I2 J J2 K K2 L L2);
    };
    ($apply:ident:) => {
        $apply!();
    };
    ($apply:ident: $first:ident $second:ident $($rest:ident)*) => {
        $apply!($first $second $($rest)*);
        $crate::for_each_tuple!($apply: $($rest)*);
    };
}

macro_rules! tuple {
    ($($name:ident $unused:ident)*) => {
        impl<$($name: Parameter),*> Parameters for ($($name,)*) {
            const KINDS: &'static [Kind] = &[$($name::KIND),*];

            #[inline(always)]
            #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple reads nothing")]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                // SAFETY: the caller's promise covers each field.
                ($(unsafe { $name::read(words) },)*)
            }
        }
    };
}

for_each_tuple!(tuple);
