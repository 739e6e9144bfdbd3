//! A kernel's one by-value parameter: an array of 64-bit words.
//!
//! [`Reader`] takes it apart on the device, in the order in which the host's [`Writer`] put it together. Tensor maps come
//! first, as they must be 64-aligned.

use super::kind::Kind;
use crate::data::Data;
use crate::element::DType;
use crate::instruction::bulk::TensorMap;
use crate::instruction::{hint, note, special, warp};

const MAP_WORDS: usize = 16;
/// Bytes in one line of the constant cache.
pub(crate) const CONSTANT_LINE_BYTES: u32 = 64;

/// Counts the tensor maps, and the total words, of a parameter array that holds `lists` one after another.
#[doc(hidden)]
pub const fn measure(lists: &[&[Kind]]) -> (usize, usize) {
    let (mut maps, mut words, mut list) = (0, 0, 0);
    while list < lists.len() {
        let mut index = 0;
        while index < lists[list].len() {
            maps += lists[list][index].is_mapped() as usize;
            words += lists[list][index].words();
            index += 1;
        }
        list += 1;
    }
    let words = padded(maps * MAP_WORDS + words);
    assert!(words <= Writer::CAPACITY, "a kernel's arguments take at most 2816 bytes: pass large arrays as tensors");
    (maps, words)
}

/// An array is never empty, and its size is a multiple of its alignment of 16 bytes.
const fn padded(words: usize) -> usize {
    if words == 0 { 2 } else { words.next_multiple_of(2) }
}

const fn pair(low: u32, high: u32) -> u64 {
    low as u64 | (high as u64) << 32
}

/// An output matrix, apart from its tensor map.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct OutputLayout {
    pub address: u64,
    pub shape: [u32; 2],
    /// The row, column and batch strides, in elements.
    pub strides: [u64; 3],
    pub format: Format,
    /// Whether the tensor map is valid. TMA cannot describe every matrix.
    pub mapped: bool,
}

/// A float type that each launch chooses, as a kernel's parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, crate::Parameter)]
pub struct Format(u32);

impl Format {
    /// `f32`.
    pub const F32: Self = Self(0);
    /// `f16`.
    pub const F16: Self = Self(1);
    /// `bf16`.
    pub const BF16: Self = Self(2);
    /// `e4m3`.
    pub const E4M3: Self = Self(3);
    /// `e5m2`.
    pub const E5M2: Self = Self(4);

    /// The format of `dtype`, if that is one of these.
    pub fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F32 => Some(Self::F32),
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::BF16),
            DType::E4M3 => Some(Self::E4M3),
            DType::E5M2 => Some(Self::E5M2),
            _ => None,
        }
    }
}

/// Builds a parameter array on the host.
#[doc(hidden)]
pub struct Writer {
    words: [u64; Self::CAPACITY],
    maps_written: usize,
    len: usize,
}

impl Writer {
    /// Enough words for a GEMM's parameters and the longest tuple of the largest kind.
    const CAPACITY: usize = 352;

    /// Starts an array that will hold `maps` tensor maps.
    #[inline]
    pub fn new(maps: usize) -> Self {
        Self { words: [0; Self::CAPACITY], maps_written: 0, len: maps * MAP_WORDS }
    }

    #[inline]
    pub fn word(&mut self, word: u64) {
        self.words[self.len] = word;
        self.len += 1;
    }

    #[inline]
    pub fn slice(&mut self, address: u64, len: u64) {
        self.word(address);
        self.word(len);
    }

    #[inline]
    pub fn packed(&mut self, halves: &[u32]) {
        halves.chunks(2).for_each(|halves| self.word(pair(halves[0], halves.get(1).copied().unwrap_or(0))));
    }

    /// Writes the halves that `fill` passes to its argument, as `words` words, whatever their number.
    #[inline]
    pub fn halves(&mut self, words: usize, fill: impl FnOnce(&mut dyn FnMut(u32))) {
        let (room, mut index) = (&mut self.words[self.len..][..words], 0);
        fill(&mut |half| {
            room[index / 2] |= u64::from(half) << (index % 2 * 32);
            index += 1;
        });
        self.len += words;
    }

    #[inline]
    pub fn map(&mut self, map: &[u64; MAP_WORDS]) {
        self.words[self.maps_written * MAP_WORDS..][..MAP_WORDS].copy_from_slice(map);
        self.maps_written += 1;
    }

    /// Writes A or B. `planes` is the batch size: 1 for a matrix that the batch shares, and 0 for an empty one.
    #[inline]
    pub fn operand(&mut self, map: &[u64; MAP_WORDS], [planes, extent, k]: [u32; 3]) {
        self.map(map);
        self.word(pair(extent, planes));
        self.word(k.into());
    }

    /// Writes a broadcast operand: its address (0 if absent), type, and strides in elements, each below 2^56.
    #[inline]
    pub fn spread(&mut self, address: u64, format: Format, [rows, cols, planes]: [u64; 3]) {
        for word in [address, rows, cols, planes << 8 | u64::from(format.0)] {
            self.word(word);
        }
    }

    #[inline]
    pub fn output(&mut self, map: &[u64; MAP_WORDS], layout: OutputLayout) {
        self.map(map);
        let OutputLayout { address, shape: [rows, cols], strides, format, mapped } = layout;
        self.spread(address, format, strides);
        self.word(pair(rows, cols));
        self.word(mapped.into());
    }

    #[inline]
    pub fn finish(&self) -> &[u64] {
        &self.words[..padded(self.len)]
    }
}

/// A parameter array on the device. rustc cannot align it above 16; the builder raises that to 64.
#[doc(hidden)]
#[repr(C, align(16))]
pub struct Words<const COUNT: usize>(pub [u64; COUNT]);

/// Takes a parameter array apart on the device. Its cursor folds to constants.
#[doc(hidden)]
#[derive(Clone)]
pub struct Reader<'a> {
    words: &'a [u64],
    maps_read: usize,
    next: usize,
    /// 1 in a kernel over rows or tiles, and 0 in any other.
    pub(crate) in_region: u32,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn new(words: &'a [u64], maps: usize) -> Self {
        Self { words, maps_read: 0, next: maps * MAP_WORDS, in_region: 0 }
    }

    /// Turns programmatic dependent launch (PDL) on. While the previous kernel ends, each warp prefetches one line of the
    /// parameters, on which the kernel would otherwise miss one after another.
    #[inline(always)]
    pub fn use_pdl(&self) {
        if const { special::is_hopper() } {
            let offset_bytes = special::thread_idx_x() / warp::LANES * CONSTANT_LINE_BYTES;
            hint::keep(note::parameter_half(offset_bytes.min(size_of_val(self.words) as u32 - 4)));
        }
        note::uses_pdl();
    }

    #[inline(always)]
    pub(crate) fn data<T: Data>(&mut self) -> T {
        let (words, mut index) = (&self.words[self.next..][..const { Kind::Data(&T::SCHEMA).words() }], 0);
        self.next += words.len();
        T::read(&mut || {
            index += 1;
            (words[(index - 1) / 2] >> ((index - 1) % 2 * 32)) as u32
        })
    }

    #[inline(always)]
    pub(crate) fn word(&mut self) -> u64 {
        self.next += 1;
        self.words[self.next - 1]
    }

    /// Passes over the words of a parameter of this kind, to read them where they are needed.
    #[inline(always)]
    pub(crate) fn defer(&mut self, kind: Kind) -> Deferred {
        self.next += kind.words();
        Deferred((self.next - kind.words()) as u32)
    }

    #[inline(always)]
    pub(crate) fn slice<T>(&mut self) -> (*mut T, usize) {
        (self.word() as *mut T, self.word() as usize)
    }

    #[inline(always)]
    fn map(&mut self) -> TensorMap {
        self.maps_read += 1;
        TensorMap(note::parameters_address() + (8 * MAP_WORDS * (self.maps_read - 1)) as u64)
    }

    #[inline(always)]
    fn pair(&mut self) -> [u32; 2] {
        let word = self.word();
        [word as u32, (word >> 32) as u32]
    }

    /// The words of the next tensor map, which is not consumed. An `sm_80` kernel reads a `PlainMap` from them.
    #[inline(always)]
    pub(crate) fn peek_map(&self) -> &[u64] {
        &self.words[self.maps_read * MAP_WORDS..]
    }

    #[inline(always)]
    pub(crate) fn operand(&mut self) -> (TensorMap, [u32; 3]) {
        let [extent, planes] = self.pair();
        (self.map(), [planes, extent, self.word() as u32])
    }

    /// The next tensor map, and its words for an `sm_80` kernel to read instead.
    #[inline(always)]
    pub(crate) fn images(&mut self) -> (TensorMap, Deferred) {
        (self.map(), Deferred((MAP_WORDS * (self.maps_read - 1)) as u32))
    }

    #[inline(always)]
    pub(crate) fn output(&mut self) -> (TensorMap, Deferred) {
        (self.map(), self.defer(Kind::Output))
    }
}

/// Words that are loaded from the parameter array where they are used. If loaded at the kernel's start, they and the
/// values derived from them would hold registers throughout.
#[derive(Clone, Copy)]
pub(crate) struct Deferred(u32);

impl Deferred {
    #[inline(always)]
    pub fn word(self, index: u32) -> u64 {
        note::parameter_word(self.0 + index)
    }

    #[inline(always)]
    pub fn first_byte(self) -> u32 {
        8 * self.0
    }

    /// A small index that is unique among the kernel's parameters of this kind.
    #[inline(always)]
    pub fn number(self, kind: Kind) -> u32 {
        self.0 / kind.words() as u32
    }

    /// The address of a broadcast operand or an output.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.word(0)
    }

    /// The row, column and batch strides of a broadcast operand or an output, in elements.
    #[inline(always)]
    pub fn strides(self) -> [u64; 3] {
        [self.word(1), self.word(2), self.word(3) >> 8]
    }

    /// The element type of a broadcast operand or an output.
    #[inline(always)]
    pub fn format(self) -> Format {
        Format(u32::from(self.word(3) as u8))
    }

    #[inline(always)]
    pub fn shape(self) -> [u32; 2] {
        let word = self.word(4);
        [word as u32, (word >> 32) as u32]
    }

    /// Whether an output's tensor map is valid.
    #[inline(always)]
    pub fn is_mapped(self) -> bool {
        self.word(5) as u32 != 0
    }
}
