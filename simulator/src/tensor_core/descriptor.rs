//! Matrix descriptors: where in shared memory an operand of `wgmma` or `tcgen05` lies.
//!
//! A group of eight rows of A or columns of B is sixteen aligned chunks of 16 bytes. If M or N is the contiguous axis of
//! 8-bit values, it is 32 chunks of 8 bytes.

use std::ops::Range;

use super::{LINE_BYTES, Line};
use crate::tensor_map::Swizzle;

const CHUNK_BYTES: u32 = 16;
const GROUP_BYTES: u32 = 8 * LINE_BYTES as u32;

/// A descriptor that leads outside the block's shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "matrix descriptor {descriptor:#018x} reads 16 bytes at shared address {address:#x}, \
     but the block has {shared_bytes} bytes of shared memory"
)]
pub(crate) struct OperandOutOfRange {
    pub descriptor: u64,
    pub address: u32,
    pub shared_bytes: usize,
}

/// A decoded descriptor, with the operand's orientation from the instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedOperand {
    descriptor: u64,
    start: u32,
    leading_bytes: u32,
    stride_bytes: u32,
    /// How far past its natural boundary the swizzle pattern starts.
    base_offset_bytes: u32,
    swizzle: Swizzle,
    mn_major: bool,
    chunk_bytes: u32,
}

impl SharedOperand {
    /// An operand of `tcgen05`, whose descriptor differs from `wgmma`'s in its top bits.
    pub fn of_tcgen05(descriptor: u64, mn_major: bool, element_bytes: usize) -> Result<Self, String> {
        let fault = match (descriptor >> 46 & 7, descriptor >> 52 & 0x1FF, descriptor >> 61) {
            (1, 0, 0 | 2 | 4 | 6) => {
                let chunk_bytes = if mn_major { 8 * element_bytes as u32 } else { CHUNK_BYTES };
                return Ok(Self { chunk_bytes, ..Self::new(descriptor, mn_major) });
            }
            (1, 0, _) => "its swizzle, in bits 61 to 63, must be 0, 2, 4 or 6",
            (1, ..) => "its bits 52 to 60 must be 0",
            _ => "its bits 46 to 48 must be 1, which they are not in a `wgmma` descriptor",
        };
        Err(format!("the matrix descriptor is {descriptor:#018x}; {fault}"))
    }

    /// An operand of `wgmma`.
    pub fn new(descriptor: u64, mn_major: bool) -> Self {
        let field = |shift: u32| ((descriptor >> shift) as u32 & 0x3FFF) << 4;
        Self {
            descriptor,
            start: field(0),
            leading_bytes: field(16),
            stride_bytes: field(32),
            base_offset_bytes: ((descriptor >> 49) as u32 & 7) << 7,
            swizzle: [Swizzle::None, Swizzle::Bytes128, Swizzle::Bytes64, Swizzle::Bytes32]
                [(descriptor >> 62) as usize],
            mn_major,
            chunk_bytes: CHUNK_BYTES,
        }
    }

    /// K-major, chunks 0 to 7 start the group's lines and 8 to 15 end them. MN-major, chunk k has element k of each.
    #[inline]
    fn chunk_address(self, group: u32, chunk: u32) -> u32 {
        let Self { leading_bytes: leading, stride_bytes: stride, .. } = self;
        let width = self.swizzle.width();
        let (half, row) = (chunk / 8, chunk % 8);
        let across = group * self.chunk_bytes;
        let offset = if self.swizzle == Swizzle::None {
            across / CHUNK_BYTES * stride + across % CHUNK_BYTES + half * leading
        } else if self.mn_major {
            (across >> width.ilog2()) * leading + (across & (width - 1)) + half * stride
        } else {
            group * stride + half * CHUNK_BYTES
        };
        let address = self.start + offset + row * width;
        self.swizzle.apply(address.wrapping_sub(self.base_offset_bytes)).wrapping_add(self.base_offset_bytes)
    }

    /// Lines `8 * group` to `8 * group + 7`.
    pub fn read_group(self, group: u32, shared: &[u8]) -> Result<[Line; 8], OperandOutOfRange> {
        self.read_start(group, GROUP_BYTES, shared)
    }

    /// As [`read_group`](Self::read_group), for the group's first `bytes`. Half of a K-major group is half of each line.
    #[inline]
    pub fn read_start(self, group: u32, bytes: u32, shared: &[u8]) -> Result<[Line; 8], OperandOutOfRange> {
        let mut lines = [[0; LINE_BYTES]; 8];
        for chunk in 0..(bytes / self.chunk_bytes) as usize {
            let address = self.chunk_address(group, chunk as u32);
            let (address, skipped) = (address - address % CHUNK_BYTES, (address % CHUNK_BYTES) as usize);
            let bytes: &[u8; CHUNK_BYTES as usize] = (shared.get(address as usize..).and_then(<[u8]>::first_chunk))
                .ok_or(OperandOutOfRange { descriptor: self.descriptor, address, shared_bytes: shared.len() })?;
            if self.chunk_bytes < CHUNK_BYTES {
                lines.iter_mut().zip(&bytes[skipped..]).for_each(|(line, &element)| line[chunk] = element);
            } else if self.mn_major {
                for (line, element) in lines.iter_mut().zip(bytes.as_chunks::<2>().0) {
                    line[2 * chunk..][..2].copy_from_slice(element);
                }
            } else {
                lines[chunk % 8][bytes.len() * (chunk / 8)..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(lines)
    }

    /// The bytes of these groups, as ascending ranges with gaps between them.
    pub fn footprint(self, groups: Range<u32>) -> Vec<Range<u32>> {
        self.footprint_of_starts(groups, GROUP_BYTES)
    }

    /// As [`footprint`](Self::footprint), for the first `bytes` of each group.
    pub fn footprint_of_starts(self, groups: Range<u32>, bytes: u32) -> Vec<Range<u32>> {
        let chunks = |group| (0..bytes / self.chunk_bytes).map(move |chunk| self.chunk_address(group, chunk));
        let mut ranges: Vec<_> = groups.flat_map(chunks).map(|address| address..address + self.chunk_bytes).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = next.end;
            }
            touches
        });
        ranges
    }
}
