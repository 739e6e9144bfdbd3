//! Which bytes a tiled or im2col TMA copy (`cp.async.bulk.tensor`) moves, and where to.

use std::ops::Range;

use crate::tensor_map::{ElementType, MAX_RANK, MapFields, OobFill, Swizzle};

/// The unit of alignment, and the piece that a swizzle moves whole.
const CHUNK_BYTES: u32 = 16;
const SHARED_ALIGNMENT: u32 = 128;
/// Repeated, these 16 bits are a NaN in every float type.
pub(crate) const OOB_NAN: u16 = 0x7FF7;

/// The bits of an f32 that tf32 lacks.
const TF32_DROPPED: u32 = 0x1FFF;

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// Global to shared.
    Load,
    /// Shared to global, plain or reducing.
    Store,
}

/// A copy on which the GPU would fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum IllegalCopy {
    #[error("the copy has {coordinates} coordinates, but its tensor map has rank {rank}")]
    Rank { coordinates: usize, rank: usize },
    #[error("a tiled copy needs a tiled tensor map, and an im2col copy an im2col one")]
    Mode,
    #[error("the first pixel is at {coordinate} along dimension {axis}, outside the bounding box {first} to {last}")]
    OutsideBoundingBox { axis: usize, coordinate: i32, first: i64, last: i64 },
    #[error("the box is at shared address {0:#x}, which is not a multiple of 128")]
    SharedAlignment(u32),
    #[error("the box starts {0} bytes along dimension 0, which is not a multiple of 16")]
    InnerAlignment(i64),
    #[error("the box starts at {coordinate} along dimension {axis}; only loads take negative coordinates")]
    NegativeStore { axis: usize, coordinate: i32 },
    #[error("a box of a padded 4-bit or 6-bit type is only loaded, and from a multiple of 128 along dimension 0")]
    Padded,
    #[error("a box of {bytes} bytes at shared address {address:#x} cannot fit in shared memory")]
    TooLarge { address: u32, bytes: u64 },
}

/// Whole elements that are contiguous both in shared and in global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    /// `None` outside the tensor, where a load [fills](TiledCopy::fill) the bytes. A store skips such bytes.
    pub global: Option<u64>,
    pub shared: u32,
    pub bytes: u32,
}

/// One box of a tensor map, and its place in shared memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TiledCopy {
    map: MapFields,
    direction: Direction,
    corner: [i64; MAX_RANK],
    /// Elements copied along each dimension.
    counts: [u32; MAX_RANK],
    /// What an im2col copy adds to each pixel's coordinates.
    offsets: [u16; MAX_RANK],
    shared: u32,
}

impl TiledCopy {
    /// `map` must have passed [`MapFields::check`]. `shared` is an address within one block's shared memory.
    pub fn new(map: &MapFields, direction: Direction, coordinates: &[i32], shared: u32) -> Result<Self, IllegalCopy> {
        if map.corners.is_some() { Err(IllegalCopy::Mode) } else { Self::of_box(map, direction, coordinates, shared) }
    }

    /// A column of pixels, which starts at `coordinates` and wraps around within the map's bounding box.
    pub fn im2col(
        map: &MapFields,
        direction: Direction,
        coordinates: &[i32],
        offsets: &[u16],
        shared: u32,
    ) -> Result<Self, IllegalCopy> {
        map.corners.ok_or(IllegalCopy::Mode)?;
        let mut copy = Self::of_box(map, direction, coordinates, shared)?;
        copy.counts[map.rank - 1] = map.box_dims[map.rank - 1];
        for (axis, &offset) in (1..map.rank - 1).zip(offsets) {
            let ([first, last], coordinate) = (map.bounding_box(axis), coordinates[axis]);
            if !(first..=last).contains(&coordinate.into()) {
                return Err(IllegalCopy::OutsideBoundingBox { axis, coordinate, first, last });
            }
            copy.offsets[axis] = offset & (u16::MAX >> (16 - map.corner_bits()));
        }
        Ok(copy)
    }

    fn of_box(map: &MapFields, direction: Direction, coordinates: &[i32], shared: u32) -> Result<Self, IllegalCopy> {
        if coordinates.len() != map.rank {
            return Err(IllegalCopy::Rank { coordinates: coordinates.len(), rank: map.rank });
        }
        if !shared.is_multiple_of(SHARED_ALIGNMENT) {
            return Err(IllegalCopy::SharedAlignment(shared));
        }
        let mut copy =
            Self { map: *map, direction, corner: [0; MAX_RANK], counts: [1; MAX_RANK], offsets: [0; MAX_RANK], shared };
        for (axis, &coordinate) in coordinates.iter().enumerate() {
            if direction == Direction::Store && coordinate < 0 {
                return Err(IllegalCopy::NegativeStore { axis, coordinate });
            }
            copy.corner[axis] = coordinate.into();
            copy.counts[axis] = map.box_dims[axis].div_ceil(if axis == 0 { 1 } else { map.element_strides[axis] });
        }
        if map.element.is_padded() && (coordinates[0] % 128 != 0 || direction == Direction::Store) {
            return Err(IllegalCopy::Padded);
        }
        if copy.corner[0] * i64::from(map.element.bits()) % i64::from(8 * CHUNK_BYTES) != 0 {
            return Err(IllegalCopy::InnerAlignment(copy.inner_start()));
        }
        let bytes = copy.counts[1..].iter().fold(u64::from(copy.pitch()), |bytes, &count| bytes * u64::from(count));
        if u64::from(shared) + bytes > u64::from(u32::MAX - SHARED_ALIGNMENT) {
            return Err(IllegalCopy::TooLarge { address: shared, bytes });
        }
        Ok(copy)
    }

    /// The bytes that a load completes on its mbarrier: the whole box, however much of it lies outside the tensor.
    pub fn transaction_bytes(&self) -> u32 {
        self.rows() * self.row_bytes()
    }

    /// The bytes of the box that lie inside the tensor.
    pub fn global_bytes(&self) -> usize {
        let [from, to] = self.inside();
        (0..self.rows()).filter(|&row| self.row_address(row).is_some()).count() * (to - from) as usize
    }

    /// The bytes of a row that lie within the tensor's dimension 0.
    fn inside(&self) -> [u32; 2] {
        let tensor_bytes = self.map.dims[0] as i64 * i64::from(self.map.element.bits()) / 8;
        [0, tensor_bytes].map(|edge| (edge - self.inner_start()).clamp(0, self.row_bytes().into()) as u32)
    }

    /// A range of shared memory that holds every segment.
    pub fn shared_span(&self) -> Range<u32> {
        self.shared..self.shared + self.rows() * self.pitch()
    }

    /// Writes what a load gives for a segment inside the tensor. A tf32 map rounds finite values to nearest even.
    pub fn load(&self, segment: &mut [u8], source: &[u8]) {
        segment.copy_from_slice(source);
        if matches!(self.map.element, ElementType::Tf32 | ElementType::Tf32Ftz) {
            for word in segment.as_chunks_mut().0.iter_mut().filter(|word| f32::from_le_bytes(**word).is_finite()) {
                let bits = u32::from_le_bytes(*word);
                let below_half = TF32_DROPPED / 2 + u32::from(bits & (TF32_DROPPED + 1) != 0);
                *word = ((bits + below_half) & !TF32_DROPPED).to_le_bytes();
            }
        }
    }

    /// Writes what a load gives for a segment outside the tensor.
    pub fn fill(&self, segment: &mut [u8]) {
        match self.map.oob_fill {
            OobFill::Zero => segment.fill(0),
            OobFill::Nan => segment.as_chunks_mut().0.fill(OOB_NAN.to_le_bytes()),
        }
    }

    /// Calls `visit` with each segment, row by row, until it fails.
    pub fn try_for_each_segment<E>(&self, mut visit: impl FnMut(Segment) -> Result<(), E>) -> Result<(), E> {
        let (row_bytes, inside) = (self.row_bytes(), self.inside());
        for row in 0..self.rows() {
            let global = self.row_address(row);
            let [from, to] = if global.is_some() { inside } else { [0, 0] };
            if self.map.element.is_padded() {
                self.try_for_each_padded(row, global.filter(|_| from < to), &mut visit)?;
                continue;
            }
            let mut offset = 0;
            for (end, global) in [(from, None), (to, global), (row_bytes, None)] {
                while offset < end {
                    let piece_end = match self.map.swizzle {
                        Swizzle::None => end,
                        _ => end.min((offset + 1).next_multiple_of(CHUNK_BYTES)),
                    };
                    if global.is_some() || self.direction == Direction::Load {
                        visit(Segment {
                            global: global.map(|address| address.wrapping_add(offset.into())),
                            shared: self.map.swizzle.apply(self.shared + row * self.pitch() + offset),
                            bytes: piece_end - offset,
                        })?;
                    }
                    offset = piece_end;
                }
            }
        }
        Ok(())
    }

    /// The segments of a row of a padded type, which is wholly inside the tensor or outside. Its padding is filled.
    fn try_for_each_padded<E>(
        &self,
        row: u32,
        global: Option<u64>,
        visit: &mut impl FnMut(Segment) -> Result<(), E>,
    ) -> Result<(), E> {
        let bytes = CHUNK_BYTES * self.map.element.bits() / 8;
        (0..self.pitch() / CHUNK_BYTES).try_for_each(|chunk| {
            let shared = self.map.swizzle.apply(self.shared + row * self.pitch() + chunk * CHUNK_BYTES);
            visit(Segment {
                global: global.map(|address| address.wrapping_add((chunk * bytes).into())),
                shared,
                bytes,
            })?;
            visit(Segment { global: None, shared: shared + bytes, bytes: CHUNK_BYTES - bytes })
        })
    }

    /// Where a row of the box starts, unless an outer coordinate is outside the tensor. Addresses wrap, and maps of
    /// ragged tensors rely on it.
    fn row_address(&self, mut row: u32) -> Option<u64> {
        let mut address = self.map.address.wrapping_add_signed(self.inner_start());
        for axis in 1..self.map.rank {
            let coordinate;
            (coordinate, row) = self.step(axis, row);
            let coordinate = u64::try_from(coordinate).ok().filter(|&coordinate| coordinate < self.map.dims[axis])?;
            address = address.wrapping_add(coordinate.wrapping_mul(self.map.strides[axis]));
        }
        Some(address)
    }

    /// The coordinate after so many steps along a dimension, and the steps that this carries into the next.
    #[inline]
    fn step(&self, axis: usize, steps: u32) -> (i64, u32) {
        let (start, stride) = (self.corner[axis], i64::from(self.map.element_strides[axis]));
        if self.map.corners.is_none() {
            return (start + i64::from(steps % self.counts[axis]) * stride, steps / self.counts[axis]);
        }
        let (steps, offset) = (i64::from(steps), i64::from(self.offsets[axis]));
        if axis == self.map.rank - 1 {
            return (start + steps * stride, 0);
        }
        let [first, last] = self.map.bounding_box(axis);
        let [first_lap, lap] = [start, first].map(|from| (last - from) / stride + 1);
        match steps - first_lap {
            ..0 => (start + steps * stride + offset, 0),
            rest => (first + rest % lap * stride + offset, (1 + rest / lap) as u32),
        }
    }

    fn inner_start(&self) -> i64 {
        self.corner[0] * i64::from(self.map.element.bits()) / 8
    }

    fn rows(&self) -> u32 {
        self.counts[1..].iter().product()
    }

    fn row_bytes(&self) -> u32 {
        self.counts[0] * self.map.element.bits() / 8
    }

    /// A row narrower than its swizzle still takes the swizzle's whole width.
    fn pitch(&self) -> u32 {
        self.map.element.shared_bytes(self.counts[0]).max(self.map.swizzle.width())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection::vec, prelude::*, sample::select};

    use super::{Direction::*, *};
    use crate::tensor_map::{ElementType, TensorMap};

    const BASE: u64 = 0x10_0000;

    fn fields(map: TensorMap) -> MapFields {
        MapFields::from_bytes(&map.encode().unwrap()).unwrap()
    }

    /// 3 rows of 10 bf16, 32 bytes apart, in boxes of 2 rows by 16.
    fn small() -> TensorMap {
        TensorMap::new(ElementType::Bf16, BASE, &[10, 3], &[32], &[16, 2])
    }

    fn segments(copy: &TiledCopy) -> Vec<(Option<u64>, u32, u32)> {
        let mut segments = Vec::new();
        let Ok(()) = copy.try_for_each_segment::<std::convert::Infallible>(|segment| {
            segments.push((segment.global, segment.shared, segment.bytes));
            Ok(())
        });
        segments
    }

    #[test]
    fn a_load_fills_what_is_outside_and_signals_the_whole_box() {
        let copy = TiledCopy::new(&fields(small()), Load, &[-8, -1], 128).unwrap();
        assert_eq!(segments(&copy), [(None, 128, 32), (None, 160, 16), (Some(BASE), 176, 16)]);
        assert_eq!((copy.transaction_bytes(), copy.shared_span()), (64, 128..192));
    }

    #[test]
    fn a_tf32_map_rounds_what_it_loads_to_nearest_even() {
        let map = fields(TensorMap::new(ElementType::Tf32, BASE, &[4], &[], &[4]));
        let (source, mut loaded) = ([0x3F80_1000u32, 0x3F80_3000, 0xBF80_1001, 0x7FFF_FFFF], [[0; 4]; 4]);
        let copy = TiledCopy::new(&map, Load, &[0], 0).unwrap();
        copy.load(loaded.as_flattened_mut(), source.map(u32::to_le_bytes).as_flattened());
        assert_eq!(loaded.map(u32::from_le_bytes), [0x3F80_0000, 0x3F80_4000, 0xBF80_2000, 0x7FFF_FFFF]);
    }

    #[test]
    fn a_store_is_clipped_to_the_element() {
        let copy = TiledCopy::new(&fields(small()), Store, &[0, 2], 0).unwrap();
        assert_eq!(segments(&copy), [(Some(BASE + 64), 0, 20)]);
    }

    #[test]
    fn the_swizzle_acts_on_the_shared_address() {
        let copy = TiledCopy::new(&fields(small().swizzle(Swizzle::Bytes32)), Store, &[0, 2], 128).unwrap();
        assert_eq!(segments(&copy), [(Some(BASE + 64), 144, 16), (Some(BASE + 80), 128, 4)]);
    }

    #[test]
    fn addresses_wrap_as_ragged_maps_need() {
        let (big, stride, offset, length) = (1 << 30, 16, 5, 1);
        let (dims, strides) = ([16, big, (1 << 31) - 1, (1 << 31) - 1], [stride, (1 << 34) - stride, stride]);
        let map = fields(TensorMap::new(ElementType::U8, BASE, &dims, &strides, &[16, 2, 1, 1]));
        let copy = TiledCopy::new(&map, Load, &[0, big as i32 - length, big as i32, offset + length], 0).unwrap();
        assert_eq!(segments(&copy), [(Some(BASE + 5 * 16), 0, 16), (None, 16, 16)]);
    }

    #[test]
    fn the_fill_is_zero_or_nan() {
        let filled = |oob_fill| {
            let mut bytes = [1; 4];
            TiledCopy::new(&fields(small().oob_fill(oob_fill)), Load, &[0, 0], 0).unwrap().fill(&mut bytes);
            bytes
        };
        assert_eq!(filled(OobFill::Zero), [0; 4]);
        let nan = filled(OobFill::Nan);
        assert!(f32::from_le_bytes(nan).is_nan() && half::f16::from_le_bytes([nan[0], nan[1]]).is_nan());
    }

    #[test]
    fn copies_that_fault_on_the_gpu_are_refused() {
        let refusal = |direction, at: &[i32], shared| TiledCopy::new(&fields(small()), direction, at, shared).err();
        assert_eq!(refusal(Load, &[0], 0), Some(IllegalCopy::Rank { coordinates: 1, rank: 2 }));
        assert_eq!(refusal(Load, &[0, 0], 64), Some(IllegalCopy::SharedAlignment(64)));
        assert_eq!(refusal(Load, &[3, 0], 0), Some(IllegalCopy::InnerAlignment(6)));
        assert_eq!(refusal(Store, &[0, -1], 0), Some(IllegalCopy::NegativeStore { axis: 1, coordinate: -1 }));
        let huge = fields(TensorMap::new(ElementType::U8, BASE, &[256; 5], &[256; 4], &[256; 5]));
        let too_large = IllegalCopy::TooLarge { address: 0, bytes: 1 << 40 };
        assert_eq!(TiledCopy::new(&huge, Load, &[0; 5], 0).err(), Some(too_large));
    }

    proptest! {
        #[test]
        fn segments_cover_the_box_as_a_walk_by_bytes_does(
            element in select(vec![ElementType::U8, ElementType::F16, ElementType::F64]),
            swizzle in select(vec![Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128]),
            (inner_dim, inner_chunk) in (1..100u64, -2..3i32),
            outer in vec((1..6u64, 1..50u64, 1..5u32, 1..3u32, -1..3i32), 0..MAX_RANK),
            shared in (0..8u32).prop_map(|line| 128 * line),
        ) {
            let size = element.bits() / 8;
            let row_bytes = if swizzle == Swizzle::None { 48 } else { swizzle.width() };
            let (mut dims, mut strides, mut box_dims) = (vec![inner_dim], vec![], vec![row_bytes / size]);
            let (mut steps, mut corner) = (vec![1], vec![inner_chunk * 16 / size as i32]);
            let within = |at: i32, dim: u64| u64::try_from(at).ok().filter(|&at| at < dim);
            let mut expected: Vec<_> = (0..row_bytes as i32)
                .map(|byte| within(16 * inner_chunk + byte, inner_dim * u64::from(size)).map(|at| BASE + at))
                .collect();
            for (dim, stride, extent, step, start) in outer {
                dims.push(dim);
                strides.push(16 * stride);
                box_dims.push(extent);
                steps.push(step);
                corner.push(start);
                let layer = |at| expected.iter().map(move |&byte| Some(byte? + within(at, dim)? * 16 * stride));
                expected = (start..start + extent as i32).step_by(step as usize).flat_map(layer).collect();
            }
            let map = TensorMap::new(element, BASE, &dims, &strides, &box_dims).element_strides(&steps);
            let copy = TiledCopy::new(&fields(map.swizzle(swizzle)), Load, &corner, shared).unwrap();
            prop_assert_eq!(copy.transaction_bytes() as usize, expected.len());

            let mut moved = BTreeMap::new();
            for (global, shared, bytes) in segments(&copy) {
                for byte in 0..bytes {
                    prop_assert!(copy.shared_span().contains(&(shared + byte)));
                    let source = global.map(|address| address + u64::from(byte));
                    prop_assert!(moved.insert(swizzle.apply(shared + byte), source).is_none());
                }
            }
            prop_assert_eq!(moved, (shared..).zip(expected).collect::<BTreeMap<_, _>>());
        }
    }
}
